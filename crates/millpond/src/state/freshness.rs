//! The one rule for whether an item may be lent without a ping: [`Freshness::judge_with`].

use std::time::Duration;

use crate::time::{CLOCK_LAG, Time};

/// Advances whenever there is reason to doubt every item, as when one is found dead. An item that
/// was last checked in an earlier epoch is not fresh, wherever it is at the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(pub(crate) u64);

impl Epoch {
    pub(super) fn advance(&mut self) {
        self.0 += 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fitness {
    Fresh,
    NeedsPing,
    Expired,
}

/// When an item was last known to work. Only a create or a ping renews this: the pool cannot tell
/// whether a borrower's calls succeeded.
pub(crate) struct Freshness {
    epoch: Epoch,
    checked: Time,
    window_ends: Time,
    expires: Time,
}

impl Freshness {
    /// For an item that was made or pinged just now.
    pub(super) fn new(epoch: Epoch, now: Time, ping_window: Duration, expires: Time) -> Self {
        // The clock may lag, and a window must never end late.
        let window_ends = now + ping_window.saturating_sub(CLOCK_LAG);
        Self { epoch, checked: now, window_ends, expires }
    }

    /// An item is fresh if it is within its lifetime, and was checked in this epoch and within the
    /// ping window.
    ///
    /// The window counts as at least `least_window` long. That is for an item on its way to a
    /// waiter, which would otherwise never accept one under a window of zero.
    #[inline]
    pub(crate) fn judge_with(&self, epoch: Epoch, now: Time, least_window: Duration) -> Fitness {
        let is_in_window = || now < self.window_ends || now - self.checked < least_window;
        if now >= self.expires {
            Fitness::Expired
        } else if self.epoch == epoch && is_in_window() {
            Fitness::Fresh
        } else {
            Fitness::NeedsPing
        }
    }

    /// The same, with the window as it was set.
    #[inline]
    pub(crate) fn judge(&self, epoch: Epoch, now: Time) -> Fitness {
        self.judge_with(epoch, now, Duration::ZERO)
    }

    /// Has this one item pinged before its next use.
    pub(crate) fn end_window(&mut self) {
        self.window_ends = self.checked;
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn checked(&self) -> Time {
        self.checked
    }

    pub(super) fn expires(&self) -> Time {
        self.expires
    }
}
