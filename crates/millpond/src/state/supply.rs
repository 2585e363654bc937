//! When a ping or a create starts, and what a failed create means for the callers.
//!
//! After every event, each waiter should have an item on its way. One that has none gets an idle
//! item, after a ping if that is not fresh, and failing that a create. Creates also keep the pool
//! at `min_size`, and probe a backend whose callers are being refused. They are limited by the free
//! slots, by `max_concurrent_creates`, and while they fail by the backoff.

use super::State;
use super::deadlines::Deadline;
use super::effects::{Effect, Job};
use super::freshness::Fitness;
use crate::error::{CreateFailure, ErrorKind};
use crate::observe::SlotState;
use crate::resource::CloseReason;
use crate::time::CLOCK_LAG;

impl<T, Reply> State<T, Reply> {
    #[inline]
    pub(super) fn supply(&mut self) {
        let has_item_or_slot = !self.idle.is_empty() || self.slots.len() < self.slots.max();
        let has_need = || {
            !self.queue.is_empty()
                || self.slots.lasting() < self.fewest_items()
                || self.backoff.owes_probe()
        };
        if has_item_or_slot && has_need() {
            self.meet_needs();
        }
    }

    #[inline(never)]
    fn meet_needs(&mut self) {
        if self.is_closed || self.overload.is_paused() {
            return;
        }
        self.slots.expected_mut().remove_slow(self.now);
        self.use_idle_items();
        self.start_creates();
        if !self.queue.is_empty() || self.backoff.owes_probe() {
            self.deadlines.set_by(Deadline::SlowCall, self.slots.expected().next_slow());
        }
    }

    fn use_idle_items(&mut self) {
        // A create in progress is no reason to hold back, since a ping is far quicker.
        while self.queue.len() > self.slots.expected().checks()
            && let Some(entry) = self.idle.pop_most_recent()
        {
            match self.judge(&entry) {
                Fitness::Fresh => self.offer(entry),
                Fitness::NeedsPing => self.start_ping(entry),
                Fitness::Expired => self.start_close(entry, CloseReason::Expired),
            }
        }
    }

    fn start_creates(&mut self) {
        let creating = self.slots.count(SlotState::Creating);
        let for_waiters = self.queue.len().saturating_sub(self.slots.expected().total());
        let for_min_size = self.fewest_items().saturating_sub(self.slots.lasting() + creating);
        let for_probe = usize::from(self.backoff.owes_probe());
        let allowed = self.settings.max_concurrent_creates.saturating_sub(creating);
        let mut wanted = for_waiters.max(for_min_size).max(for_probe).min(allowed);
        if wanted == 0 {
            return;
        }
        if creating == 0 {
            self.backoff.forget_if_stale(self.now);
        }
        if let Some(retry_at) = self.backoff.retry_at() {
            if self.now < retry_at {
                return self.deadlines.set_by(Deadline::Retry, retry_at);
            }
            // While creates fail, one runs at a time. One that hangs is no longer expected, so it
            // does not hold up the next.
            wanted = usize::from(self.slots.expected().creates() == 0);
        }
        for _ in 0..wanted {
            let Some(slot) = self.slots.reserve(self.now) else { break };
            self.effects.push(Effect::Start(Job::Create { slot }));
        }
    }

    /// `min_size`, but at least one during a warm-up.
    #[inline]
    pub(super) fn fewest_items(&self) -> usize {
        self.settings.min_size.max(self.warm_ups.min(1))
    }

    pub(super) fn back_off(&mut self, CreateFailure { cause, is_permanent }: CreateFailure) {
        self.counters.failed_creates += 1;
        self.note_error(cause);
        self.backoff.handle_failure(self.now, is_permanent, self.rng.f64());
        if let Some(down_at) = self.backoff.down_at().filter(|&at| at > self.now) {
            self.deadlines.set_by(Deadline::Outage, down_at + CLOCK_LAG);
        }
        if is_permanent && self.slots.live() == 0 {
            self.fail_waiters(&self.refusal(ErrorKind::BackendFailing), |_| true);
        }
        self.fail_waiters_if_backend_is_down();
        self.announce_progress();
    }

    /// While the pool has an item, callers can still be served by it.
    #[inline]
    pub(super) fn is_backend_down(&self) -> bool {
        self.backoff.is_down(self.now) && self.slots.live() == 0
    }

    /// A caller with a timeout of its own has asked to wait for all of it.
    pub(super) fn fail_waiters_if_backend_is_down(&mut self) {
        if self.is_backend_down() {
            let error = self.refusal(ErrorKind::BackendFailing);
            self.fail_waiters(&error, |waiter| !waiter.has_own_timeout);
        }
    }
}
