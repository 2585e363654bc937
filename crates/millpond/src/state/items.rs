//! Transitions that move an item: returned, pinged, reset, closed.

use super::slots::CHECK_PATIENCE;
use super::{Effect, Entry, Job, State};
use crate::error::Cause;
use crate::time::TICK;
use crate::{CloseReason, Condition, SlotState};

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

impl<T, Reply> State<T, Reply> {
    /// The waiter to pass a clean item to, if that is all that `take_back` would do.
    #[inline]
    pub(crate) fn heir_of(&mut self, entry: &Entry<T>) -> Option<Reply> {
        // Being fresh rules out being retired, since retiring starts a new era.
        if self.stirred && self.is_fresh(entry) && !self.is_oversize() {
            self.queue.pop()
        } else {
            None
        }
    }

    pub(crate) fn take_back(&mut self, mut entry: Box<Entry<T>>, verdict: Verdict) {
        self.stir();
        // A ping outlasts the reset that follows it, or one that soils its item would never end.
        let was_verified = verdict == Verdict::Keep
            && std::mem::take(&mut entry.awaits_lending)
            && entry.era == self.era;
        match (verdict, self.reason_to_retire(&entry)) {
            (Verdict::Close(reason), _) => self.condemn(entry, reason),
            (_, Some(reason)) => self.start_close(entry, reason),
            (Verdict::Reset, None) => self.start_reset(entry),
            (Verdict::Keep, None) if was_verified || self.is_fresh(&entry) => self.place(entry),
            (Verdict::Keep, None) => self.shelve(entry),
        }
        self.balance();
    }

    pub(crate) fn pinged(&mut self, entry: Box<Entry<T>>, outcome: Result<(), Cause>) {
        match outcome {
            Ok(()) => self.admit(entry),
            Err(cause) => self.check_failed(entry, CloseReason::PingFailed, cause),
        }
    }

    pub(crate) fn was_reset(&mut self, entry: Box<Entry<T>>, outcome: Result<Condition, Cause>) {
        match outcome {
            Ok(Condition::Dirty) => self.take_back(entry, Verdict::Close(CloseReason::Dirty)),
            Ok(condition) => self.take_back(entry, condition.into()),
            Err(cause) => self.check_failed(entry, CloseReason::ResetFailed, cause),
        }
    }

    pub(crate) fn was_closed(&mut self, slot: usize) {
        self.slots.free(slot);
        self.stir();
        self.announce();
        self.balance();
    }

    pub(crate) fn detach(&mut self, slot: usize) {
        self.counters.detached += 1;
        self.was_closed(slot);
    }

    /// Whether a holder that could keep its item should hand it back.
    pub(crate) fn wants_back(&self, entry: &Entry<T>) -> bool {
        // A waiter that the backend cannot serve needs it as much as one that the pool cannot.
        let awaited = !self.queue.is_empty()
            && (self.is_spoken_for(0)
                || self.outage.is_some()
                || self.slots.prompt_checks() + self.slots.prompt_creates() == 0);
        awaited || self.reason_to_retire(entry).is_some()
    }

    /// Takes in an item that was just made or pinged, which is proof enough for any window.
    pub(super) fn admit(&mut self, mut entry: Box<Entry<T>>) {
        entry.era = self.era;
        entry.verified = self.now;
        entry.window_ends = self.now + self.settings.ping_window.saturating_sub(TICK);
        self.stir();
        match self.reason_to_retire(&entry) {
            Some(reason) => self.start_close(entry, reason),
            None => self.place(entry),
        }
        self.balance();
    }

    /// Gives a verified item to the oldest waiter, or else leaves it idle.
    pub(super) fn place(&mut self, entry: Box<Entry<T>>) {
        let Some(oldest) = self.queue.pop() else { return self.shelve(entry) };
        self.slots.set_state(entry.slot, SlotState::Leased, self.now);
        self.effects.list.push(Effect::Answer(oldest, Ok(entry)));
    }

    fn shelve(&mut self, entry: Box<Entry<T>>) {
        self.slots.set_state(entry.slot, SlotState::Idle, self.now);
        // A keepalive ping is not use, so its item goes back where it was.
        if self.idle.back().is_some_and(|top| top.last_used > entry.last_used) {
            let index = self.idle.partition_point(|other| other.last_used <= entry.last_used);
            self.idle.insert(index, entry);
        } else {
            self.idle.push_back(entry);
        }
    }

    pub(super) fn reason_to_retire(&self, entry: &Entry<T>) -> Option<CloseReason> {
        if self.closed {
            Some(CloseReason::PoolClosed)
        } else if let Some(reason) = self.slots[entry.slot].retired {
            Some(reason)
        } else if self.now >= entry.expires {
            Some(CloseReason::Expired)
        } else {
            self.is_oversize().then_some(CloseReason::Resized)
        }
    }

    fn check_failed(&mut self, entry: Box<Entry<T>>, reason: CloseReason, cause: Cause) {
        self.note_error(cause);
        self.take_back(entry, Verdict::Close(reason));
    }

    /// Closes an item, and draws the conclusion for the others.
    pub(super) fn condemn(&mut self, entry: Box<Entry<T>>, reason: CloseReason) {
        // A retired item speaks of a server that its successors may have left already.
        let speaks_for_all = self.slots[entry.slot].retired.is_none();
        self.start_close(entry, reason);
        if speaks_for_all && reason == CloseReason::Invalidated {
            self.invalidate();
        } else if speaks_for_all && !reason.may_answer() {
            self.era.0 += 1;
            while let Some(suspect) = self.idle.pop_back() {
                self.start_ping(suspect);
            }
        }
    }

    pub(super) fn start_ping(&mut self, entry: Box<Entry<T>>) {
        self.slots.set_state(entry.slot, SlotState::Pinging, self.now);
        self.effects.list.push(Effect::Run(Job::Ping(entry)));
    }

    fn start_reset(&mut self, entry: Box<Entry<T>>) {
        self.slots.set_state(entry.slot, SlotState::Resetting, self.now);
        // Quick resets add up. Given other items, callers work while these are cleaned.
        if self.behind_resets >= CHECK_PATIENCE && !entry.awaits_lending {
            self.slots.write_off(entry.slot);
        }
        self.effects.list.push(Effect::Run(Job::Reset(entry)));
    }

    pub(super) fn start_close(&mut self, entry: Box<Entry<T>>, reason: CloseReason) {
        self.slots.set_state(entry.slot, SlotState::Closing, self.now);
        self.counters.closed.count(reason);
        self.effects.list.push(Effect::Run(Job::Close(entry, reason)));
    }
}
