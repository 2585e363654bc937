//! The one table of times at which the pool has something to do. The timer sleeps until the
//! earliest.
//!
//! Events only ever move a deadline up. One that is no longer needed stays until the timer next
//! goes off, because a needless wake-up is cheaper than setting the timer for every caller.

use crate::time::Time;

#[derive(Clone, Copy)]
pub(super) enum Deadline {
    /// A waiter's timeout runs out.
    Timeout,
    /// A ping, reset or create has become too slow for a waiter to count on.
    SlowCall,
    /// The pause after a failed create is over.
    Retry,
    /// Creates have failed for `outage_timeout`.
    Outage,
    /// The pause that tests for overload is over.
    EndOfPause,
    /// The pool has been used since its slots were last inspected.
    AfterUse,
    /// The last inspection found that an item or a lease needs attention then.
    ItemDue,
}

pub(super) struct Deadlines {
    times: [Time; Deadline::ItemDue as usize + 1],
    /// The earliest time has changed since the timer last read it.
    has_moved_up: bool,
}

impl Deadlines {
    pub(super) fn new() -> Self {
        Self { times: std::array::from_fn(|_| Time::NEVER), has_moved_up: false }
    }

    /// Makes sure that this deadline comes no later than `time`.
    #[inline]
    pub(super) fn set_by(&mut self, deadline: Deadline, time: Time) {
        if time < self.times[deadline as usize] {
            self.has_moved_up |= time < self.earliest();
            self.times[deadline as usize] = time;
        }
    }

    #[inline]
    pub(super) fn is_set(&self, deadline: Deadline) -> bool {
        self.times[deadline as usize] != Time::NEVER
    }

    pub(super) fn clear(&mut self, deadline: Deadline) {
        self.times[deadline as usize] = Time::NEVER;
    }

    /// Clears this deadline if it has come, and says so.
    pub(super) fn take_due(&mut self, deadline: Deadline, now: Time) -> bool {
        let is_due = self.times[deadline as usize] <= now;
        if is_due {
            self.clear(deadline);
        }
        is_due
    }

    pub(super) fn earliest(&self) -> Time {
        self.times.into_iter().fold(Time::NEVER, Time::min)
    }

    /// Whether the timer has to be woken to read [`earliest`](Self::earliest) again.
    #[inline]
    pub(super) fn poll_moved_up(&mut self) -> bool {
        // Written only when set, so that other cores keep their copy of the cache line.
        self.has_moved_up && std::mem::take(&mut self.has_moved_up)
    }
}
