//! Every decision of the pool, as a plain state machine: no futures, no clock and no user code.
//! A transition reads the time from `now`, and leaves what must be done in `effects`.
//!
//! Invariants, checked after each transition:
//! - Each slot holds a permit, so there are at most `max_size`, except while a shrink drains.
//! - The idle list holds exactly the idle slots' items, least recently used first.
//! - An item is idle beside a waiter only if every waiter can count on a prompt ping or reset.
//! - A closed pool has no waiter and no idle item.
//!
//! It is fair because a newcomer takes an item only while the queue is empty, and every other
//! item goes to the head of the queue.

mod callers;
mod control;
mod creates;
mod explain;
mod items;
mod queue;
mod slots;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use callers::{Patience, Progress, Request};
pub(crate) use control::Warmth;
pub(crate) use creates::Failure;
pub(crate) use items::Verdict;
pub(crate) use slots::Origin;

use crate::error::Cause;
use crate::holder::Card;
use crate::time::Time;
use crate::{CloseReason, Error, Holder, Settings, SlotState, Stats};
use creates::Outage;
use queue::Queue;
use slots::Slots;

/// `T` is an item, and `Reply` the way to a waiter.
#[repr(C)] // While callers take turns only the queue is written, and it lies next to the lock.
pub(crate) struct State<T, Reply> {
    queue: Queue<Reply>,
    now: Time,
    effects: Effects<T, Reply>,
    idle: VecDeque<Box<Entry<T>>>,
    slots: Slots,
    era: Era,
    closed: bool,
    /// Something has happened since the last survey, so another is due soon.
    stirred: bool,
    survey_at: Time,
    /// When the timer will next call `tick`.
    alarm: Time,
    outage: Option<Outage>,
    /// The one that a create last ended, in case its item proves dead.
    last_outage: Option<Outage>,
    last_error: Option<(Time, Cause)>,
    warming: usize,
    /// How long callers have waited behind resets, since the last survey.
    behind_resets: Duration,
    /// Only the counters are kept here; `stats` fills in the gauges.
    counters: Stats,
    settings: Settings,
    rng: fastrand::Rng,
}

/// An item, with what the fast path needs in order to judge it without the lock.
#[repr(align(128))] // Or two threads' items share a cache line.
pub(crate) struct Entry<T> {
    pub(crate) item: T,
    pub(crate) slot: usize,
    pub(crate) card: Arc<Card>,
    /// The era in which it was made or last passed a ping.
    pub(crate) era: Era,
    /// It is being reset between its verification and its lending.
    awaits_lending: bool,
    /// No borrower has had it yet.
    pub(crate) is_new: bool,
    pub(crate) last_used: Time,
    pub(crate) expires: Time,
    verified: Time,
    window_ends: Time,
}

impl<T> Entry<T> {
    #[inline]
    pub(crate) fn is_in_date(&self, now: Time) -> bool {
        now < self.window_ends && now < self.expires
    }
}

/// Advances whenever all items come under suspicion, which ends their ping windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Era(pub(crate) u64);

/// What to do once the lock is released.
pub(crate) struct Effects<T, Reply> {
    /// The timer is needed earlier than it was set for. Not in the list, which would allocate.
    pub(crate) rearm: bool,
    pub(crate) list: Vec<Effect<T, Reply>>,
}

impl<T, Reply> Default for Effects<T, Reply> {
    fn default() -> Self {
        Self { rearm: false, list: Vec::new() }
    }
}

pub(crate) enum Effect<T, Reply> {
    Answer(Reply, Result<Box<Entry<T>>, Error>),
    Run(Job<T>),
    /// A warm-up or a drain has moved on.
    Announce,
    Warn(Holder),
    /// Dropping the last handle to an error runs the resource's code.
    Forget(Cause),
}

/// Slow work. Whoever runs it must report back, or its slot is lost.
pub(crate) enum Job<T> {
    Create { slot: usize },
    Ping(Box<Entry<T>>),
    Reset(Box<Entry<T>>),
    Close(Box<Entry<T>>, CloseReason),
}

impl<T, Reply> State<T, Reply> {
    pub(crate) fn new(settings: Settings, rng: fastrand::Rng) -> Self {
        Self {
            now: Time(0),
            effects: Effects::default(),
            queue: Queue::new(),
            idle: VecDeque::new(),
            slots: Slots::new(settings.max_size),
            era: Era(0),
            closed: false,
            stirred: false,
            survey_at: Time::NEVER,
            alarm: Time::NEVER,
            outage: None,
            last_outage: None,
            last_error: None,
            warming: 0,
            behind_resets: Duration::ZERO,
            counters: Stats::default(),
            settings,
            rng,
        }
    }

    /// Starts a transition. Threads read the clock before they lock, so `now` may be behind.
    #[inline]
    pub(crate) fn begin(&mut self, now: Time) {
        if now > self.now {
            let waiters = u32::try_from(self.queue.len()).unwrap_or(u32::MAX);
            let waited = (now - self.now).saturating_mul(waiters);
            self.counters.time_waited = self.counters.time_waited.saturating_add(waited);
            if waiters > 0 && self.slots.count(SlotState::Resetting) > 0 {
                self.behind_resets += now - self.now;
            }
            self.now = now;
        }
    }

    /// Ends a transition.
    #[inline]
    pub(crate) fn finish(&mut self) -> Option<Effects<T, Reply>> {
        debug_assert_eq!(self.idle.len(), self.slots.count(SlotState::Idle));
        debug_assert!(self.idle.is_empty() || self.queue.len() <= self.slots.prompt_checks());
        debug_assert!(!self.closed || (self.queue.is_empty() && self.idle.is_empty()));
        (self.effects.rearm || !self.effects.list.is_empty())
            .then(|| std::mem::take(&mut self.effects))
    }

    /// The era, and whether its items may bypass the state machine. The survey that `stirred`
    /// promises is what finds them again.
    #[inline]
    pub(crate) fn gate(&self) -> (Era, bool) {
        (self.era, self.queue.is_empty() && self.stirred && !self.closed && !self.is_oversize())
    }

    /// Finds an item for each waiter that cannot count on one yet, and refills to `min_size`.
    #[inline]
    fn balance(&mut self) {
        if !self.closed && (!self.idle.is_empty() || self.slots.len() < self.slots.max()) {
            self.supply();
        }
    }

    fn supply(&mut self) {
        self.slots.write_off_slow_calls(self.now);
        // Creates do not count here: a ping is far quicker.
        while self.queue.len() > self.slots.prompt_checks()
            && let Some(entry) = self.idle.pop_back()
        {
            if self.now >= entry.expires {
                self.start_close(entry, CloseReason::Expired);
            } else if self.is_fresh(&entry) {
                self.place(entry);
            } else {
                self.start_ping(entry);
            }
        }
        self.start_creates();
        if !self.queue.is_empty() {
            self.wake_by(self.slots.next_slow_call());
        }
    }

    fn is_fresh(&self, entry: &Entry<T>) -> bool {
        entry.era == self.era && entry.is_in_date(self.now)
    }

    fn is_oversize(&self) -> bool {
        self.slots.live() > self.slots.max()
    }

    fn wake_by(&mut self, deadline: Time) {
        if deadline < self.alarm {
            self.alarm = deadline;
            self.effects.rearm = true;
        }
    }

    fn announce(&mut self) {
        if self.closed || self.warming > 0 {
            self.effects.list.push(Effect::Announce);
        }
    }
}
