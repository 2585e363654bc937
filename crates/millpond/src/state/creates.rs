//! When to create, how fast, and what a failure means for the waiters.

use std::sync::Arc;
use std::time::Duration;

use super::{Effect, Entry, Job, Origin, State};
use crate::error::{Cause, Unfinished};
use crate::time::{TICK, Time};
use crate::{CloseReason, ErrorKind, SlotState};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) permanent: bool,
}

/// A run of failed creates. While it lasts they are tried one at a time.
pub(super) struct Outage {
    since: Time,
    backoff: Duration,
    retry_at: Time,
    pub(super) permanent: bool,
}

impl<T, Reply> State<T, Reply> {
    pub(super) fn start_creates(&mut self) {
        let creating = self.slots.count(SlotState::Creating);
        let expected = self.slots.prompt_checks() + self.slots.prompt_creates();
        let for_waiters = self.queue.len().saturating_sub(expected);
        let for_floor = self.floor().saturating_sub(self.slots.lasting() + creating);
        let allowed = self.settings.max_concurrent_creates.saturating_sub(creating);
        let mut wanted = for_waiters.max(for_floor).min(allowed);
        if wanted == 0 {
            return;
        }
        if let Some(Outage { retry_at, .. }) = self.outage {
            if self.now < retry_at {
                return self.wake_by(retry_at);
            } else if creating == 0
                && self.now > retry_at + self.settings.acquire_timeout.max(LONGEST_BACKOFF)
            {
                // Nobody has tried for a while, so the next failure would not have "lasted".
                self.outage = None;
            } else {
                wanted = usize::from(self.slots.prompt_creates() == 0);
            }
        }
        for _ in 0..wanted {
            let Some(slot) = self.slots.reserve(self.now) else { break };
            self.effects.list.push(Effect::Run(Job::Create { slot }));
        }
    }

    /// The fewest items to keep.
    pub(super) fn floor(&self) -> usize {
        self.settings.min_size.max(self.warming.min(1))
    }

    pub(crate) fn created(&mut self, slot: usize, item: T, origin: Origin) {
        let longest = self.settings.max_lifetime;
        let spread = longest / 10;
        // At least a tick shorter where that fits, so that a lagging clock cannot stretch it.
        let cut = spread.mul_f64(self.rng.f64()).max(TICK.min(spread));
        let expires = self.now + (longest - cut);

        let record = &mut self.slots[slot];
        record.expires = expires;
        record.retired = record.retired.or(origin.has_ended().then_some(CloseReason::RuntimeEnded));
        record.origin = origin;
        let (card, era, now) = (record.card.clone(), self.era, self.now);
        let entry = Entry {
            item,
            slot,
            card,
            era,
            awaits_lending: false,
            is_new: true,
            last_used: now,
            expires,
            verified: now,
            window_ends: now,
        };

        self.last_outage = self.outage.take().or(self.last_outage.take());
        self.counters.created += 1;
        self.slots.set_state(slot, SlotState::Leased, now);
        self.announce();
        self.admit(Box::new(entry));
    }

    pub(crate) fn create_failed(&mut self, slot: usize, failure: Failure) {
        self.slots.free(slot);
        self.back_off(failure);
    }

    pub(super) fn was_just_made(&self, entry: &Entry<T>) -> bool {
        entry.is_new && self.now < entry.last_used + FIRST_BACKOFF
    }

    /// A server that accepts and then hangs up has not healed, and must not be dialled flat out.
    pub(super) fn died_at_birth(&mut self) {
        let resumed =
            self.last_outage.take().filter(|outage| self.now < outage.retry_at + LONGEST_BACKOFF);
        self.outage = self.outage.take().or(resumed);
        self.back_off(Failure { cause: Arc::new(Unfinished::Unfit), permanent: false });
    }

    fn back_off(&mut self, Failure { cause, permanent }: Failure) {
        self.counters.failed_creates += 1;
        self.note_error(cause);

        let now = self.now;
        let outage = self.outage.get_or_insert(Outage {
            since: now,
            backoff: FIRST_BACKOFF / 2,
            retry_at: now,
            permanent,
        });
        outage.permanent = permanent;
        // Creates that began together fail together, and count as one step of the backoff.
        if now >= outage.retry_at {
            outage.backoff = LONGEST_BACKOFF.min(outage.backoff * 2);
            outage.retry_at = now + outage.backoff.mul_f64(0.5 + self.rng.f64() / 2.0);
        }
        let has_lasted = now >= outage.since + self.settings.acquire_timeout;
        if self.slots.live() == 0 && (permanent || has_lasted) {
            self.fail_waiters(ErrorKind::BackendFailing, !permanent);
        }
        self.stir();
        self.announce();
        self.balance();
    }
}
