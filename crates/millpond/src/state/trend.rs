//! Watches a queue that does not empty, to learn how long a lease takes and to notice when
//! borrowers are being cancelled.
//!
//! It times no lease. While callers wait, every item is busy, so the mean time of a lease is the
//! number of items divided by the rate at which waiters are served.
//!
//! Under overload the wait grows until it meets the callers' deadline. There it stays, and leases
//! become shorter than they were while it grew, because they are cut off. A queue that copes does
//! not do that: if its leases get shorter, so does its wait.

use std::time::Duration;

use super::queue::Queue;
use crate::time::{CLOCK_LAG, Time};

/// A sample lasts at least this long, and for this many leases of each item.
const SAMPLE_TIME: Duration = Duration::from_millis(80);
const SAMPLE_LEASES: u64 = 3;
/// Leases count as cut off once they are below this share of their usual time.
const CUT_OFF: f64 = 0.93;
/// A pause is made only if the wait is this many times as long, so that it adds little.
const WAIT_PER_PAUSE: u32 = 3;
/// The time between pauses, in pauses. It doubles with each that finds no overload.
const FIRST_REST: u32 = 10;
const LONGEST_REST: u32 = 640;

#[derive(Default)]
pub(super) struct Trend {
    /// The mean of the latest sample.
    lease_time: Duration,
    /// The share of the callers in that sample for whom there was no item.
    excess: f64,
    /// Present for as long as the queue has not been seen empty.
    backlog: Option<Backlog>,
}

struct Backlog {
    sample_began: Time,
    served_before_sample: u64,
    joined_before_sample: u64,
    longest_wait: Duration,
    /// The mean time of a lease while the wait was growing.
    usual_lease_time: Option<Duration>,
    next_pause: Time,
    rest: u32,
}

impl Trend {
    pub(super) fn lease_time(&self) -> Duration {
        self.lease_time
    }

    pub(super) fn excess(&self) -> f64 {
        self.excess
    }

    /// Takes a reading. If leases seem to be cut off, it returns the length of a pause that would
    /// show it.
    pub(super) fn poll_pause<Reply>(
        &mut self,
        now: Time,
        queue: &Queue<Reply>,
        items: usize,
    ) -> Option<Duration> {
        let Some(oldest) = queue.oldest() else {
            self.backlog = None;
            return None;
        };
        let (wait, served, joined) = (now - oldest.since, queue.served(), queue.joined());
        let backlog = self.backlog.get_or_insert(Backlog {
            sample_began: now,
            served_before_sample: served,
            joined_before_sample: joined,
            longest_wait: Duration::ZERO,
            usual_lease_time: None,
            next_pause: now,
            rest: FIRST_REST,
        });
        let (elapsed, leases) = (now - backlog.sample_began, served - backlog.served_before_sample);
        if elapsed < SAMPLE_TIME || leases < SAMPLE_LEASES * items.max(4) as u64 {
            return None;
        }
        (backlog.sample_began, backlog.served_before_sample) = (now, served);
        let arrivals = joined - std::mem::replace(&mut backlog.joined_before_sample, joined);
        self.excess = 1.0 - leases as f64 / arrivals.max(leases) as f64;
        self.lease_time = elapsed.mul_f64(items as f64 / leases as f64);

        let usual = *backlog.usual_lease_time.get_or_insert(self.lease_time);
        let is_shorter = self.lease_time < usual.mul_f64(CUT_OFF);
        if wait > backlog.longest_wait + CLOCK_LAG {
            backlog.longest_wait = wait;
            backlog.usual_lease_time = Some((3 * usual + self.lease_time) / 4);
            return None;
        }
        // If leases are cut off, the oldest waiter has about as long left as they now last.
        let pause = usual.min(2 * self.lease_time) + CLOCK_LAG / 2;
        let stays_long = wait >= (backlog.longest_wait * 7 / 8).max(WAIT_PER_PAUSE * pause);
        (is_shorter && stays_long && now >= backlog.next_pause).then_some(pause)
    }

    pub(super) fn handle_pause(&mut self, now: Time, pause: Duration) {
        if let Some(backlog) = &mut self.backlog {
            backlog.next_pause = now + pause * backlog.rest;
            backlog.rest = LONGEST_REST.min(backlog.rest * 2);
        }
    }

    pub(super) fn handle_overload_found(&mut self) {
        if let Some(backlog) = &mut self.backlog {
            backlog.rest = FIRST_REST;
        }
    }
}
