//! Events that act on the whole pool: warming up, resizing, retiring items and closing.

use std::time::Duration;

use super::State;
use super::entry::Entry;
use super::slots::Slot;
use crate::error::{Error, ErrorKind};
use crate::observe::SlotState;
use crate::resource::CloseReason;
use crate::settings::BuildError;

/// How a warm-up stands.
pub(crate) enum WarmUp {
    Done(Result<(), Error>),
    /// The pool has this many items. The warm-up fails if it gets no more within `limit`.
    Waiting {
        items: usize,
        limit: Duration,
    },
}

impl<T, Reply> State<T, Reply> {
    /// Returns the number of failed creates so far, which this warm-up is to ignore.
    pub(crate) fn handle_warm_up_start(&mut self) -> u64 {
        self.warm_ups += 1;
        self.counters.failed_creates
    }

    pub(crate) fn handle_warm_up_end(&mut self) {
        self.warm_ups -= 1;
    }

    pub(crate) fn poll_warm_up(&self, earlier_failures: u64) -> WarmUp {
        let is_failing =
            self.backoff.is_failing() && self.counters.failed_creates > earlier_failures;
        let (items, timeout) = (self.slots.live(), self.settings.acquire_timeout);
        if self.is_closed {
            WarmUp::Done(Err(self.refusal(ErrorKind::Closed)))
        } else if items >= self.fewest_items() {
            WarmUp::Done(Ok(()))
        } else if is_failing && self.backoff.is_permanent() {
            WarmUp::Done(Err(self.refusal(ErrorKind::BackendFailing)))
        } else if is_failing {
            WarmUp::Waiting { items, limit: timeout }
        } else {
            // A slow create gets all of its time, so that the error can say how it ended.
            WarmUp::Waiting { items, limit: timeout.saturating_add(self.settings.create_timeout) }
        }
    }

    pub(crate) fn handle_resize(&mut self, max_size: usize) -> Result<(), BuildError> {
        self.settings.check_max_size(max_size)?;
        self.slots.resize(max_size);
        while self.slots.has_surplus()
            && let Some(entry) = self.idle.pop_least_recent()
        {
            self.start_close(entry, CloseReason::Resized);
        }
        Ok(())
    }

    pub(crate) fn handle_invalidate(&mut self) {
        self.retire(CloseReason::Invalidated, |_| true);
    }

    /// The items that were made on the callers' runtime can no longer be used.
    pub(crate) fn handle_runtime_lost(&mut self, reason: CloseReason) {
        self.retire(reason, Slot::is_on_callers_runtime);
    }

    pub(crate) fn handle_close(&mut self) {
        self.is_closed = true;
        self.fail_waiters(&self.refusal(ErrorKind::Closed), |_| true);
        self.retire(CloseReason::PoolClosed, |_| true);
        self.announce_progress();
    }

    /// Gives out the idle items, for the user to look at off the lock. Each must come back through
    /// `handle_return`. Meanwhile waiters count on them as on items in a ping.
    pub(crate) fn take_idle_items(
        &mut self,
    ) -> impl Iterator<Item = Box<Entry<T>>> + use<T, Reply> {
        let entries = self.idle.take_all();
        for entry in &entries {
            self.slots.set_state(entry.slot, SlotState::Pinging, self.now);
        }
        entries.into_iter()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.slots.len() == 0
    }

    /// Closes the chosen items: idle ones now, and the rest when they next come back.
    fn retire(&mut self, reason: CloseReason, is_chosen: impl Fn(&Slot) -> bool) {
        let chosen: Vec<_> =
            self.slots.iter().filter_map(|(id, slot)| is_chosen(slot).then_some(id)).collect();
        if !chosen.is_empty() {
            // Without the lock, a thread cannot see that a slot is retired. It does see the epoch.
            self.epoch.advance();
        }
        for id in chosen {
            self.slots.retire(id, reason);
        }
        for entry in self.idle.take_all() {
            match self.slots[entry.slot].retired() {
                Some(reason) => self.start_close(entry, reason),
                None => self.idle.insert(entry),
            }
        }
    }
}
