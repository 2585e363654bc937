//! The calls in progress that waiters can count on for an item.
//!
//! A waiter with a ping or a create on its way needs nothing else started for it. But that call
//! may hang until its deadline, so it is counted on only for a short while.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::observe::SlotState;
use crate::time::Time;

/// How long a waiter counts on a ping or a reset.
const SLOW_CHECK: Duration = Duration::from_millis(50);
/// How long a waiter counts on a create.
const SLOW_CREATE: Duration = Duration::from_secs(1);

/// The time at which a call becomes slow, and its slot.
pub(super) type Call = (Time, usize);

#[derive(Default)]
pub(super) struct Expected {
    checks: BTreeSet<Call>,
    creates: BTreeSet<Call>,
    /// How long callers have lately waited for resets. A caller that dirties every lease waits
    /// for each reset, though none is slow. With a second item it could work meanwhile, so once
    /// these waits add up to a slow check, resets are not counted on.
    waited_for_resets: Duration,
}

impl Expected {
    /// Pings and resets.
    #[inline]
    pub(super) fn checks(&self) -> usize {
        self.checks.len()
    }

    pub(super) fn creates(&self) -> usize {
        self.creates.len()
    }

    pub(super) fn total(&self) -> usize {
        self.checks() + self.creates()
    }

    /// Counts on the call that a slot has just begun, if it is one that leads to an item.
    #[inline]
    pub(super) fn add(&mut self, slot: usize, state: SlotState, now: Time) -> Option<Call> {
        let (calls, limit) = match state {
            SlotState::Creating => (&mut self.creates, SLOW_CREATE),
            SlotState::Pinging => (&mut self.checks, SLOW_CHECK),
            SlotState::Resetting if self.waited_for_resets < SLOW_CHECK => {
                (&mut self.checks, SLOW_CHECK)
            }
            _ => return None,
        };
        let call = (now + limit, slot);
        calls.insert(call);
        Some(call)
    }

    pub(super) fn remove(&mut self, call: Call) {
        _ = self.checks.remove(&call) || self.creates.remove(&call);
    }

    pub(super) fn remove_slow(&mut self, now: Time) {
        for calls in [&mut self.checks, &mut self.creates] {
            while calls.first().is_some_and(|&(slow_at, _)| slow_at <= now) {
                calls.pop_first();
            }
        }
    }

    /// When the next call becomes slow.
    pub(super) fn next_slow(&self) -> Time {
        let firsts = [self.checks.first(), self.creates.first()];
        firsts.into_iter().flatten().map(|&(slow_at, _)| slow_at).fold(Time::NEVER, Time::min)
    }

    pub(super) fn add_wait_for_resets(&mut self, wait: Duration) {
        self.waited_for_resets += wait;
    }

    pub(super) fn forget_waits(&mut self) {
        self.waited_for_resets = Duration::ZERO;
    }
}
