//! Views of the state: the stats, the report and the errors.

use std::sync::Arc;
use std::time::Duration;

use super::State;
use super::effects::Effect;
use crate::error::{Cause, Error, ErrorKind, Snapshot};
use crate::observe::{Holder, Report, SlotReport, SlotState, Stats};

const HOLDERS_NAMED: usize = 5;

/// An older backend error would mislead as the source of a new failure.
const CAUSE_RELEVANT_FOR: Duration = Duration::from_secs(60);

impl<T, Reply> State<T, Reply> {
    /// Brings `acquires` and `resets` up to date, which takes a pass over the slots.
    pub(crate) fn count_uses(&mut self) {
        self.counters.acquires = self.slots.count_leases();
        self.counters.resets = self.slots.count_resets();
    }

    pub(crate) fn stats(&self) -> Stats {
        let count = |state| self.slots.count(state);
        Stats {
            max_size: self.slots.max(),
            size: self.slots.len(),
            idle: count(SlotState::Idle),
            leased: count(SlotState::Leased),
            finishing: count(SlotState::Finishing),
            creating: count(SlotState::Creating),
            checking: count(SlotState::Pinging) + count(SlotState::Resetting),
            closing: count(SlotState::Closing),
            waiting: self.queue.len(),
            overloaded: self.overload.patience(self.now).is_some(),
            waits: self.queue.joined(),
            passed_over: self.overload.passed_over(),
            ..self.counters.clone()
        }
    }

    /// The report, and the last error with its age. Printing that error runs the resource's code,
    /// so it is left for after the lock is released.
    pub(crate) fn report(&mut self) -> (Report, Option<(Duration, Cause)>) {
        self.count_uses();
        let slots = self.slots.iter().map(|(id, slot)| SlotReport {
            slot: id,
            state: slot.state(),
            age: self.now - slot.reserved(),
            holder: slot.holder().and_then(|record| record.read(self.now)),
        });
        let queue =
            self.queue.iter().map(|waiter| Holder::at(waiter.caller, self.now - waiter.since));
        let report = Report {
            name: self.settings.name.clone(),
            stats: self.stats(),
            slots: slots.collect(),
            queue: queue.collect(),
            callers_give_up_after: self.overload.patience(self.now),
            last_error: None,
            branches: Vec::new(),
        };
        (report, self.last_error.clone().map(|(at, cause)| (self.now - at, cause)))
    }

    pub(super) fn note_error(&mut self, cause: Cause) {
        let earlier = self.last_error.replace((self.now, cause));
        self.effects.extend(earlier.map(|(_, cause)| Effect::DropError(cause)));
    }

    /// What keeps the waiters from being served.
    pub(crate) fn obstacle(&self) -> ErrorKind {
        let Stats { creating, checking, closing, max_size, .. } = self.stats();
        let in_use = self.slots.in_use();
        if in_use >= max_size {
            ErrorKind::AllLeased
        } else if self.backoff.is_failing() {
            ErrorKind::BackendFailing
        } else if creating > 0 || checking + closing >= in_use {
            ErrorKind::Connecting
        } else {
            ErrorKind::AllLeased
        }
    }

    /// An error that names the longest holders, which takes a pass over the slots.
    pub(crate) fn error(&self, kind: ErrorKind, timeout: Option<Duration>) -> Error {
        let records = self.slots.iter().filter_map(|(_, slot)| slot.holder());
        let mut held: Vec<_> =
            records.filter_map(|record| Some((record.held_since()?, record))).collect();
        held.sort_unstable_by_key(|&(since, _)| since);
        let longest = held.iter().take(HOLDERS_NAMED);
        let holders = longest.filter_map(|(_, record)| record.read(self.now)).collect();
        Error { kind, timeout, snapshot: self.snapshot(holders) }
    }

    /// An error in constant time, for callers who did not wait out a timeout.
    pub(super) fn refusal(&self, kind: ErrorKind) -> Error {
        Error { kind, timeout: None, snapshot: self.snapshot(Vec::new()) }
    }

    fn snapshot(&self, holders: Vec<Holder>) -> Arc<Snapshot> {
        let cause = (self.last_error.as_ref())
            .filter(|(at, _)| self.backoff.is_failing() || self.now - *at < CAUSE_RELEVANT_FOR)
            .map(|(_, cause)| cause.clone());
        let name = self.settings.name.clone();
        Arc::new(Snapshot { taken: self.now, name, stats: self.stats(), holders, cause })
    }
}
