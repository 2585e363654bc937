//! Transitions that act on the whole pool: warm up, resize, invalidate, close.

use std::time::Duration;

use super::State;
use super::slots::Slot;
use crate::{BuildError, CloseReason, Error, ErrorKind};

/// How a warm-up stands.
pub(crate) enum Warmth {
    Done(Result<(), Error>),
    /// It has this many items, and should give up if it gets no more for this long.
    Rising {
        items: usize,
        patience: Duration,
    },
}

impl<T, Reply> State<T, Reply> {
    pub(crate) fn start(&mut self) {
        self.stir();
        self.balance();
    }

    /// Counts a warm-up in, and returns the failures so far, which it is not to blame on itself.
    pub(crate) fn begin_warm_up(&mut self) -> u64 {
        self.warming += 1;
        self.start();
        self.counters.failed_creates
    }

    pub(crate) fn end_warm_up(&mut self) {
        self.warming -= 1;
        self.stir();
    }

    pub(crate) fn warmth(&self, earlier_failures: u64) -> Warmth {
        let outage =
            self.outage.as_ref().filter(|_| self.counters.failed_creates > earlier_failures);
        let (items, timeout) = (self.slots.live(), self.settings.acquire_timeout);
        match outage {
            _ if self.closed => Warmth::Done(Err(self.refusal(ErrorKind::Closed))),
            _ if items >= self.floor() => Warmth::Done(Ok(())),
            Some(outage) if outage.permanent => {
                Warmth::Done(Err(self.refusal(ErrorKind::BackendFailing)))
            }
            Some(_) => Warmth::Rising { items, patience: timeout },
            // A slow create gets all of its time, so that the error can give its verdict.
            None => Warmth::Rising {
                items,
                patience: timeout.saturating_add(self.settings.create_timeout),
            },
        }
    }

    pub(crate) fn resize(&mut self, max_size: usize) -> Result<(), BuildError> {
        self.settings.check_max_size(max_size)?;
        self.slots.resize(max_size);
        while self.is_oversize()
            && let Some(entry) = self.idle.pop_front()
        {
            self.start_close(entry, CloseReason::Resized);
        }
        self.start();
        Ok(())
    }

    pub(crate) fn invalidate(&mut self) {
        self.retire(CloseReason::Invalidated, |_| true);
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn runtime_ended(&mut self) {
        self.retire(CloseReason::RuntimeEnded, |slot| slot.origin.has_ended());
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.fail_waiters(ErrorKind::Closed, false);
        self.retire(CloseReason::PoolClosed, |_| true);
        self.announce();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.slots.len() == 0
    }

    /// Closes the chosen items: idle ones now, and the rest when they next come by.
    fn retire(&mut self, reason: CloseReason, chosen: impl Fn(&Slot) -> bool) {
        for slot in self.slots.iter_mut().filter(|slot| chosen(slot)) {
            slot.retired.get_or_insert(reason);
            // The fast path does not see `retired`, but it lets no item of a past era through.
            self.era.0 += 1;
        }
        for entry in std::mem::take(&mut self.idle) {
            match self.slots[entry.slot].retired {
                Some(reason) => self.start_close(entry, reason),
                None => self.idle.push_back(entry),
            }
        }
        self.start();
    }
}
