//! Views of the state: stats, errors and the report.

use std::sync::Arc;
use std::time::Duration;

use super::{Effect, State};
use crate::error::{Cause, Scene};
use crate::{Error, ErrorKind, Holder, Report, SlotReport, SlotState, Stats};

const HOLDERS_NAMED: usize = 5;

/// An older backend error would mislead as the source of a new failure.
const CAUSE_RELEVANT_FOR: Duration = Duration::from_secs(60);

impl<T, Reply> State<T, Reply> {
    pub(crate) fn stats(&self) -> Stats {
        let count = |state| self.slots.count(state);
        Stats {
            max_size: self.slots.max(),
            size: self.slots.len(),
            idle: count(SlotState::Idle),
            leased: count(SlotState::Leased),
            creating: count(SlotState::Creating),
            checking: count(SlotState::Pinging) + count(SlotState::Resetting),
            closing: count(SlotState::Closing),
            waiting: self.queue.len(),
            waits: self.queue.joins(),
            ..self.counters.clone()
        }
    }

    /// The report, and the last error with its age, which is to be worded off the lock.
    pub(crate) fn report(&self) -> (Report, Option<(Duration, Cause)>) {
        let slots = self.slots.iter().map(|(id, slot)| SlotReport {
            slot: id,
            state: slot.state(),
            age: self.now - slot.reserved,
            holder: slot.card.holder(self.now),
        });
        let queue =
            self.queue.iter().map(|waiter| Holder::at(waiter.caller, self.now - waiter.since));
        let report = Report {
            name: self.settings.name.clone(),
            stats: self.stats(),
            slots: slots.collect(),
            queue: queue.collect(),
            last_error: None,
        };
        (report, self.last_error.clone().map(|(at, cause)| (self.now - at, cause)))
    }

    pub(super) fn note_error(&mut self, cause: Cause) {
        let earlier = self.last_error.replace((self.now, cause));
        self.effects.list.extend(earlier.map(|(_, cause)| Effect::Forget(cause)));
    }

    /// What keeps the waiters from being served.
    pub(crate) fn obstacle(&self) -> ErrorKind {
        let Stats { leased, creating, checking, closing, max_size, .. } = self.stats();
        if leased >= max_size {
            ErrorKind::AllLeased
        } else if self.outage.is_some() {
            ErrorKind::BackendFailing
        } else if creating > 0 || checking + closing >= leased {
            ErrorKind::Connecting
        } else {
            ErrorKind::AllLeased
        }
    }

    /// An error that names the longest holders, which takes a pass over the slots.
    pub(crate) fn error(&self, kind: ErrorKind, timeout: Option<Duration>) -> Error {
        let mut held: Vec<_> = (self.slots.iter())
            .filter_map(|(_, slot)| Some((slot.card.held_since()?, &slot.card)))
            .collect();
        held.sort_unstable_by_key(|&(since, _)| since);
        let longest = held.iter().take(HOLDERS_NAMED).filter_map(|(_, card)| card.holder(self.now));
        Error { kind, timeout, scene: self.scene(longest.collect()) }
    }

    /// An error in constant time, for callers who did not wait.
    pub(super) fn refusal(&self, kind: ErrorKind) -> Error {
        Error { kind, timeout: None, scene: self.scene(Vec::new()) }
    }

    fn scene(&self, holders: Vec<Holder>) -> Arc<Scene> {
        let cause = (self.last_error.as_ref())
            .filter(|(at, _)| self.outage.is_some() || self.now - *at < CAUSE_RELEVANT_FOR)
            .map(|(_, cause)| cause.clone());
        Arc::new(Scene { name: self.settings.name.clone(), stats: self.stats(), holders, cause })
    }
}
