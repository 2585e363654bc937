//! Every decision of the pool, as a plain state machine: no futures, no clock and no user code.
//!
//! A transition is [`State::begin`], one or more `handle_*` events, and [`State::end`]. An event
//! only records what happened. `end` then finds items for the waiters, so that no event can forget
//! to, and gives out the [`Effects`] to carry out once the lock is released.
//!
//! The components each own their fields, and know nothing of [`State`]:
//!
//! | Component | Answers |
//! |---|---|
//! | [`freshness`] | May this item be lent without a ping? |
//! | [`queue`] | Who is waiting? |
//! | [`overload`], [`trend`] | Which of them is served next? |
//! | [`slots`], [`idle`] | What is each item doing? |
//! | [`expected`] | Which calls in progress will soon give a waiter an item? |
//! | [`backoff`] | Are creates failing, and when is the next try? |
//! | [`deadlines`] | When is the timer needed? |
//!
//! The events join them up: [`callers`], [`items`], [`control`] and [`upkeep`]. [`supply`] decides
//! when a ping or a create starts, and [`views`] makes the stats, the report and the errors.
//!
//! It is fair because a newcomer takes an item only while the queue is empty. Every other item
//! goes to the oldest waiter, unless [`overload`] knows that waiter to be out of time.

mod backoff;
mod callers;
mod control;
mod deadlines;
mod effects;
mod entry;
mod expected;
mod freshness;
mod idle;
mod items;
mod overload;
mod queue;
mod slots;
mod supply;
#[cfg(test)]
mod tests;
mod trend;
mod upkeep;
mod views;

pub(crate) use callers::{Progress, Request, Wait};
pub(crate) use control::WarmUp;
pub(crate) use effects::{Effect, Effects, Job};
pub(crate) use entry::Entry;
pub(crate) use freshness::{Epoch, Fitness};
pub(crate) use items::{MadeOn, Verdict};

use crate::error::Cause;
use crate::observe::{SlotState, Stats};
use crate::settings::Settings;
use crate::time::Time;
use backoff::Backoff;
use deadlines::{Deadline, Deadlines};
use idle::IdleItems;
use overload::Overload;
use queue::Queue;
use slots::Slots;

/// `T` is what an [`Entry`] holds, and `Reply` is the way to answer a waiter.
// The order is fixed: while callers take turns, only the start of the queue is written, and this
// puts it in the same cache line as the lock.
#[repr(C)]
pub(crate) struct State<T, Reply> {
    queue: Queue<Reply>,
    now: Time,
    effects: Vec<Effect<T, Reply>>,
    idle: IdleItems<T>,
    slots: Slots,
    epoch: Epoch,
    is_closed: bool,
    deadlines: Deadlines,
    overload: Overload,
    backoff: Backoff,
    last_error: Option<(Time, Cause)>,
    /// How many calls of `warm_up` are waiting.
    warm_ups: usize,
    /// Only the counters are kept here. The gauges are read from the components.
    counters: Stats,
    settings: Settings,
    rng: fastrand::Rng,
}

impl<T, Reply> State<T, Reply> {
    pub(crate) fn new(settings: Settings, rng: fastrand::Rng) -> Self {
        Self {
            queue: Queue::new(),
            now: Time(0),
            effects: Vec::new(),
            idle: IdleItems::new(),
            slots: Slots::new(settings.max_size),
            epoch: Epoch(0),
            is_closed: false,
            deadlines: Deadlines::new(),
            overload: Overload::default(),
            backoff: Backoff::new(&settings),
            last_error: None,
            warm_ups: 0,
            counters: Stats::default(),
            settings,
            rng,
        }
    }

    /// Starts a transition. Threads read the clock before they lock, so `now` may be behind.
    #[inline]
    pub(crate) fn begin(&mut self, now: Time) {
        if now > self.now {
            self.advance_clock(now);
        }
        if !self.deadlines.is_set(Deadline::AfterUse) {
            self.schedule_inspection();
        }
    }

    /// Ends a transition, and gives out what it has decided to do.
    #[inline]
    pub(crate) fn end(&mut self) -> Option<Effects<T, Reply>> {
        self.supply();
        debug_assert_eq!(self.idle.len(), self.slots.count(SlotState::Idle));
        debug_assert!(
            self.idle.is_empty()
                || self.queue.len() <= self.slots.expected().checks()
                || self.overload.is_paused(),
            "an item is idle beside a waiter that has no other coming"
        );
        debug_assert!(!self.is_closed || (self.queue.is_empty() && self.idle.is_empty()));

        let wakes_timer = self.deadlines.poll_moved_up();
        (wakes_timer || !self.effects.is_empty())
            .then(|| Effects { wakes_timer, list: std::mem::take(&mut self.effects) })
    }

    /// The current epoch, and whether threads may keep and reuse its items without the lock.
    /// They may only while the timer is due to collect those items again.
    #[inline]
    pub(crate) fn gate(&self) -> (Epoch, bool) {
        let is_open = self.queue.is_empty()
            && self.deadlines.is_set(Deadline::AfterUse)
            && !self.is_closed
            && !self.slots.has_surplus();
        (self.epoch, is_open)
    }

    /// The coarse clock moves every few milliseconds, so this is off the hot path.
    #[cold]
    fn advance_clock(&mut self, now: Time) {
        let elapsed = now - std::mem::replace(&mut self.now, now);
        if !self.queue.is_empty() {
            let waiters = u32::try_from(self.queue.len()).unwrap_or(u32::MAX);
            let total = &mut self.counters.time_waited;
            *total = total.saturating_add(elapsed.saturating_mul(waiters));
            self.slots.note_wait(elapsed);
        }
        if let Some(until) = self.overload.handle_time(now, &self.queue, self.slots.live()) {
            self.deadlines.set_by(Deadline::EndOfPause, until);
        }
    }

    /// Tells warm-ups and drains, if there are any, that the number of items has changed.
    fn announce_progress(&mut self) {
        if self.is_closed || self.warm_ups > 0 {
            self.effects.push(Effect::AnnounceProgress);
        }
    }
}
