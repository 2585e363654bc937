//! Events that move an item: made, returned, pinged, reset and closed.

use std::sync::Arc;
use std::time::Duration;

use super::State;
use super::effects::{Effect, Job};
use super::entry::Entry;
use super::freshness::{Fitness, Freshness};
use crate::error::{CallFailure, Cause, CreateFailure};
use crate::observe::SlotState;
use crate::resource::{CloseReason, Condition};
use crate::time::{CLOCK_LAG, Time};

/// An item that is found dead this soon after it was made, and unused, counts as a failed create.
const JUST_MADE: Duration = Duration::from_millis(50);

/// What is to become of an item that comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Keep,
    Reset,
    Close(CloseReason),
}

impl From<Condition> for Verdict {
    #[inline]
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::Clean => Self::Keep,
            Condition::Dirty => Self::Reset,
            Condition::Broken => Self::Close(CloseReason::Broken),
            Condition::RetireAll => Self::Close(CloseReason::Invalidated),
        }
    }
}

/// The runtime that a new item's sockets belong to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MadeOn {
    /// One that outlives the pool.
    LastingRuntime,
    /// That of the callers, and why it cannot be used any more, if so.
    CallersRuntime { lost: Option<CloseReason> },
}

impl<T, Reply> State<T, Reply> {
    pub(crate) fn handle_created(&mut self, slot: usize, contents: T, made_on: MadeOn) {
        if let MadeOn::CallersRuntime { lost: Some(reason) } = made_on {
            self.slots.retire(slot, reason);
        }
        let (now, expires) = (self.now, self.choose_expiry());
        let holder = self.slots.fill(slot, expires, made_on != MadeOn::LastingRuntime, now);
        let freshness = Freshness::new(self.epoch, now, self.settings.ping_window, expires);
        self.backoff.handle_success();
        self.counters.created += 1;
        self.announce_progress();
        let entry = Entry { contents, slot, holder, freshness, created: now, last_used: now };
        self.take_checked(Box::new(entry));
    }

    /// Up to a tenth early, so that items that were made together do not all close together.
    fn choose_expiry(&mut self) -> Time {
        let longest = self.settings.max_lifetime;
        let spread = longest / 10;
        // A lagging clock must not stretch the lifetime either.
        let cut = spread.mul_f64(self.rng.f64()).max(CLOCK_LAG.min(spread));
        self.now + (longest - cut)
    }

    pub(crate) fn handle_create_failed(&mut self, slot: usize, failure: CreateFailure) {
        self.slots.free(slot);
        self.back_off(failure);
    }

    /// The waiter to send a clean item to, if that is all that `handle_return` would do with it.
    #[inline]
    pub(crate) fn poll_next_holder(&mut self, entry: &Entry<T>) -> Option<Reply> {
        // A fresh item cannot be a retired one, since retiring starts a new epoch.
        if self.judge(entry) == Fitness::Fresh && !self.slots.has_surplus() {
            self.choose_waiter(entry)
        } else {
            None
        }
    }

    pub(crate) fn handle_return(&mut self, entry: Box<Entry<T>>, verdict: Verdict) {
        match (verdict, self.reason_to_retire(&entry)) {
            (Verdict::Close(reason), _) => self.close_and_doubt_others(entry, reason),
            (_, Some(reason)) => self.start_close(entry, reason),
            (Verdict::Reset, None) => self.start_reset(entry),
            (Verdict::Keep, None) if self.judge(&entry) == Fitness::Fresh => self.offer(entry),
            (Verdict::Keep, None) => self.make_idle(entry),
        }
    }

    pub(super) fn handle_dead_before_use(&mut self, entry: Box<Entry<T>>) {
        let was_just_made = entry.holder.leases() == 0 && self.now < entry.created + JUST_MADE;
        self.close_and_doubt_others(entry, CloseReason::Broken);
        if was_just_made {
            self.back_off(CreateFailure::transient(Arc::new(CallFailure::Unfit)));
        }
    }

    /// `outcome` is the condition that the ping left the item in.
    pub(crate) fn handle_pinged(
        &mut self,
        mut entry: Box<Entry<T>>,
        outcome: Result<Condition, Cause>,
    ) {
        if !matches!(outcome, Ok(Condition::Clean)) {
            return self.take_after_call(entry, outcome, CloseReason::PingFailed);
        }
        let (window, expires) = (self.settings.ping_window, entry.freshness.expires());
        entry.freshness = Freshness::new(self.epoch, self.now, window, expires);
        self.take_checked(entry);
    }

    pub(crate) fn handle_reset(&mut self, entry: Box<Entry<T>>, outcome: Result<Condition, Cause>) {
        self.take_after_call(entry, outcome, CloseReason::ResetFailed);
    }

    /// An item has begun, or has ceased, to wait for work that its borrower left running.
    pub(crate) fn handle_finishing(&mut self, slot: usize, is_finishing: bool) {
        self.slots.set_finishing(slot, is_finishing);
    }

    pub(crate) fn handle_closed(&mut self, slot: usize) {
        self.slots.free(slot);
        self.announce_progress();
    }

    pub(crate) fn handle_detached(&mut self, slot: usize) {
        self.counters.detached += 1;
        self.handle_closed(slot);
    }

    /// Whether a holder that could keep its item should hand it back.
    pub(crate) fn wants_back(&self, entry: &Entry<T>) -> bool {
        let waiters_depend_on_leases = self.spare_slots() < 0
            || self.backoff.is_failing()
            || self.slots.expected().total() == 0;
        (!self.queue.is_empty() && waiters_depend_on_leases)
            || self.reason_to_retire(entry).is_some()
    }

    #[inline]
    pub(super) fn judge(&self, entry: &Entry<T>) -> Fitness {
        entry.freshness.judge(self.epoch, self.now)
    }

    #[inline]
    fn reason_to_retire(&self, entry: &Entry<T>) -> Option<CloseReason> {
        if self.is_closed {
            Some(CloseReason::PoolClosed)
        } else if let Some(reason) = self.slots[entry.slot].retired() {
            Some(reason)
        } else if self.judge(entry) == Fitness::Expired {
            Some(CloseReason::Expired)
        } else {
            self.slots.has_surplus().then_some(CloseReason::Resized)
        }
    }

    /// Takes in an item that was made or pinged just now, which satisfies even a window of zero.
    fn take_checked(&mut self, entry: Box<Entry<T>>) {
        match self.reason_to_retire(&entry) {
            Some(reason) => self.start_close(entry, reason),
            None => self.offer(entry),
        }
    }

    fn take_after_call(
        &mut self,
        entry: Box<Entry<T>>,
        outcome: Result<Condition, Cause>,
        if_failed: CloseReason,
    ) {
        let verdict = match outcome {
            // A second reset would do no better than the one that it has just had.
            Ok(Condition::Dirty) => Verdict::Close(CloseReason::Dirty),
            Ok(condition) => condition.into(),
            Err(cause) => {
                self.note_error(cause);
                Verdict::Close(if_failed)
            }
        };
        self.handle_return(entry, verdict);
    }

    /// Sends a fresh item to the next waiter, or else leaves it idle.
    #[inline]
    pub(super) fn offer(&mut self, entry: Box<Entry<T>>) {
        let Some(reply) = self.choose_waiter(&entry) else { return self.make_idle(entry) };
        self.slots.set_state(entry.slot, SlotState::Leased, self.now);
        self.effects.push(Effect::Answer(reply, Ok(entry)));
    }

    /// The waiter is the item's holder from now on, so it is named even if nobody polls it.
    #[inline]
    fn choose_waiter(&mut self, entry: &Entry<T>) -> Option<Reply> {
        let (caller, reply) = self.overload.poll_next(&mut self.queue, self.now)?;
        entry.holder.set(caller, self.now);
        Some(reply)
    }

    #[inline]
    fn make_idle(&mut self, entry: Box<Entry<T>>) {
        entry.holder.clear();
        self.slots.set_state(entry.slot, SlotState::Idle, self.now);
        self.idle.insert(entry);
    }

    /// Closes an item, and acts on what its fate says about the others.
    fn close_and_doubt_others(&mut self, entry: Box<Entry<T>>, reason: CloseReason) {
        // A retired item may belong to a server that the newer items have already left.
        let is_like_the_others = self.slots[entry.slot].retired().is_none();
        self.start_close(entry, reason);
        if is_like_the_others && reason == CloseReason::Invalidated {
            self.handle_invalidate();
        } else if is_like_the_others && !reason.may_answer() {
            self.epoch.advance();
            while let Some(suspect) = self.idle.pop_most_recent() {
                self.start_ping(suspect);
            }
        }
    }

    pub(super) fn start_ping(&mut self, entry: Box<Entry<T>>) {
        self.slots.set_state(entry.slot, SlotState::Pinging, self.now);
        self.effects.push(Effect::Start(Job::Ping(entry)));
    }

    fn start_reset(&mut self, entry: Box<Entry<T>>) {
        self.slots.set_state(entry.slot, SlotState::Resetting, self.now);
        entry.holder.count_reset();
        self.effects.push(Effect::Start(Job::Reset(entry)));
    }

    pub(super) fn start_close(&mut self, entry: Box<Entry<T>>, reason: CloseReason) {
        self.slots.set_state(entry.slot, SlotState::Closing, self.now);
        self.counters.closed.count(reason);
        self.effects.push(Effect::Start(Job::Close(entry, reason)));
    }
}
