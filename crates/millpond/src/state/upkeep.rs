//! What the timer does: it acts on the deadlines that have come, and inspects the slots.
//!
//! Lending and returning do not work out when an item will idle out, expire or need a keepalive
//! ping. Any use of the pool just schedules an inspection soon after. The inspection finds the
//! exact time at which an item next needs attention, so a pool that nobody uses sleeps until then.

use std::time::Duration;

use super::State;
use super::deadlines::Deadline;
use super::effects::Effect;
use super::freshness::Fitness;
use crate::resource::CloseReason;
use crate::time::Time;

/// The longest from a use of the pool to an inspection. Items stay in the threads' cells for this
/// long, and published metrics lag by as much.
const LONGEST_DELAY: Duration = Duration::from_millis(250);

/// The rest between inspections for each slot, which bounds their share of a core at any size.
const REST_PER_SLOT: Duration = Duration::from_micros(20);

impl<T, Reply> State<T, Reply> {
    /// Does what is due, and returns when to call again.
    pub(crate) fn handle_timer(&mut self) -> Time {
        // If nothing is due, the timer was only woken to read a deadline that has moved up.
        if self.now >= self.deadlines.earliest() {
            self.act_on_deadlines();
        }
        self.supply();
        self.deadlines.poll_moved_up();
        self.deadlines.earliest()
    }

    fn act_on_deadlines(&mut self) {
        let now = self.now;
        if self.deadlines.take_due(Deadline::AfterUse, now)
            || self.deadlines.take_due(Deadline::ItemDue, now)
        {
            self.inspect();
        }
        if self.deadlines.take_due(Deadline::Timeout, now) {
            self.time_out_waiters();
        }
        if self.deadlines.take_due(Deadline::Outage, now) {
            self.fail_waiters_if_backend_is_down();
        }
        if self.queue.is_empty() {
            self.deadlines.clear(Deadline::Timeout);
        }
        // `supply` acts on these three, and sets the first two again if they are still needed.
        self.deadlines.clear(Deadline::SlowCall);
        self.deadlines.clear(Deadline::Retry);
        self.deadlines.take_due(Deadline::EndOfPause, now);
    }

    #[cold]
    pub(super) fn schedule_inspection(&mut self) {
        let s = &self.settings;
        let shortest = s.idle_timeout.min(s.keepalive).min(s.max_lifetime).min(s.hold_warning);
        let delay = (shortest / 4).clamp(Duration::from_millis(1), LONGEST_DELAY);
        self.deadlines.set_by(Deadline::AfterUse, self.now + delay.max(self.rest()));
    }

    fn rest(&self) -> Duration {
        REST_PER_SLOT * self.slots.len() as u32
    }

    fn inspect(&mut self) {
        let next = self.mark_expiring().min(self.warn_of_long_leases()).min(self.inspect_idle());
        self.count_uses();
        self.slots.expected_mut().forget_waits();
        self.deadlines.clear(Deadline::AfterUse);
        self.deadlines.clear(Deadline::ItemDue);
        self.deadlines.set_by(Deadline::ItemDue, next.max(self.now + self.rest()));
    }

    /// An item that is about to expire stops counting towards `min_size`, so that its successor
    /// is ready in time.
    fn mark_expiring(&mut self) -> Time {
        if self.settings.min_size == 0 {
            return Time::NEVER;
        }
        let lead = self.settings.create_timeout.min(self.settings.max_lifetime / 10);
        self.slots.mark_expiring(self.now, lead)
    }

    fn warn_of_long_leases(&mut self) -> Time {
        let (holders, next) = self.slots.poll_long_leases(self.now, self.settings.hold_warning);
        self.effects.extend(holders.into_iter().map(Effect::WarnOfLongLease));
        next
    }

    /// Closes or pings the idle items that are due, least recently used first.
    fn inspect_idle(&mut self) -> Time {
        let mut next = Time::NEVER;
        for entry in self.idle.take_all() {
            let others = self.slots.lasting() - usize::from(!self.slots[entry.slot].is_expiring());
            let idles_out = if others >= self.fewest_items() {
                entry.last_used + self.settings.idle_timeout
            } else {
                Time::NEVER
            };
            let keepalive_due = entry.freshness.checked() + self.settings.keepalive;
            if self.judge(&entry) == Fitness::Expired {
                self.start_close(entry, CloseReason::Expired);
            } else if self.now >= idles_out {
                self.start_close(entry, CloseReason::Idle);
            } else if self.now >= keepalive_due {
                self.start_ping(entry);
            } else {
                next = next.min(entry.freshness.expires()).min(idles_out).min(keepalive_due);
                self.idle.insert(entry);
            }
        }
        next
    }
}
