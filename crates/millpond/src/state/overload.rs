//! Which waiter is served next when there is more work than the pool can do.
//!
//! Callers have deadlines that the pool is not told, such as an HTTP timeout. In a long queue
//! that is served in order, each gets its item just before its deadline and is cancelled midway.
//! The backend is then fully busy, and nobody gets an answer.
//!
//! When the oldest waiter gives up, its wait shows how patient callers are. For a while after
//! that, the pool passes over waiters that are too close to that limit to finish. They keep their
//! place, and one that outlasts the limit is evidently more patient, and is served first again.
//!
//! No waiter need ever give up, though. If a cancelled borrower's item is free at once, it always
//! reaches the next waiter just in time to be wasted. [`Trend`] sees the signs of that, and the
//! pool then tests for it: it serves nobody for about as long as one lease lasts. A waiter that
//! gives up during that pause could not have finished anyway.

use std::time::Duration;

use super::queue::{Queue, Served};
use super::trend::Trend;
use crate::time::{CLOCK_LAG, Time};

/// How long the pool acts on one waiter's giving up.
const MEMORY: Duration = Duration::from_secs(1);
/// A shorter wait is too short for the coarse clock to measure.
const LEAST_PATIENCE: Duration = CLOCK_LAG.saturating_mul(2);

#[derive(Default)]
pub(super) struct Overload {
    order: Order,
    trend: Trend,
    passed_over: u64,
    last_passed_over: Option<Time>,
}

#[derive(Default)]
enum Order {
    #[default]
    OldestFirst,
    Paused {
        until: Time,
    },
    PassingOver {
        /// How long callers wait before they give up.
        patience: Duration,
        until: Time,
    },
}

impl Overload {
    /// Takes the waiter that is to get the next item out of the queue.
    #[inline]
    pub(super) fn poll_next<Reply>(
        &mut self,
        queue: &mut Queue<Reply>,
        now: Time,
    ) -> Option<Served<Reply>> {
        match self.order {
            Order::OldestFirst => queue.serve_oldest(),
            Order::Paused { .. } => None,
            Order::PassingOver { patience, .. } => self.pass_over(queue, patience, now),
        }
    }

    #[cold]
    fn pass_over<Reply>(
        &mut self,
        queue: &mut Queue<Reply>,
        patience: Duration,
        now: Time,
    ) -> Option<Served<Reply>> {
        let doomed = self.doomed_waits(patience);
        if doomed.contains(&(now - queue.oldest()?.since))
            && let Some(younger) = queue.serve_oldest_after(now.before(doomed.start))
        {
            self.passed_over += 1;
            self.last_passed_over = Some(now);
            return Some(younger);
        }
        queue.serve_oldest()
    }

    /// The waits at which a caller with this patience is about to give up.
    fn doomed_waits(&self, patience: Duration) -> std::ops::Range<Duration> {
        // Three times the mean, since leases vary. While nearly everyone can be served, a wider
        // margin would turn some away, and their retries would keep the overload going. Once most
        // must be turned away anyhow it costs nothing, and it allows for deadlines that differ.
        let extra = patience.mul_f64(self.trend.excess().powi(2) / 2.0);
        let needed = (3 * self.trend.lease_time() + CLOCK_LAG + extra).min(patience / 2);
        patience - needed..patience + needed
    }

    #[inline]
    pub(super) fn handle_give_up(&mut self, waited: Duration, was_oldest: bool, now: Time) {
        if waited < LEAST_PATIENCE {
            return;
        }
        let patience = match self.order {
            Order::Paused { .. } if was_oldest => {
                self.trend.handle_overload_found();
                waited
            }
            _ if was_oldest => waited,
            // The oldest may be a patient caller among impatient ones.
            Order::PassingOver { patience, .. }
                if self.doomed_waits(patience).contains(&waited) =>
            {
                patience
            }
            _ => return,
        };
        self.order = Order::PassingOver { patience, until: now + MEMORY };
    }

    /// Follows the clock. If it begins a pause, it returns when that ends.
    pub(super) fn handle_time<Reply>(
        &mut self,
        now: Time,
        queue: &Queue<Reply>,
        items: usize,
    ) -> Option<Time> {
        if let Order::Paused { until } | Order::PassingOver { until, .. } = self.order
            && now >= until
        {
            self.order = Order::OldestFirst;
        }
        let pause = self.trend.poll_pause(now, queue, items)?;
        if self.is_paused() || self.has_passed_over_within(MEMORY / 4, now) {
            return None;
        }
        self.trend.handle_pause(now, pause);
        self.order = Order::Paused { until: now + pause };
        Some(now + pause)
    }

    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        matches!(self.order, Order::Paused { .. })
    }

    /// While waiters are being passed over, how long callers have been seen to wait.
    pub(super) fn patience(&self, now: Time) -> Option<Duration> {
        let Order::PassingOver { patience, .. } = self.order else { return None };
        self.has_passed_over_within(MEMORY, now).then_some(patience)
    }

    fn has_passed_over_within(&self, span: Duration, now: Time) -> bool {
        self.last_passed_over.is_some_and(|last| now < last + span)
    }

    /// How often an item has gone to another waiter than the oldest.
    pub(super) fn passed_over(&self) -> u64 {
        self.passed_over
    }
}
