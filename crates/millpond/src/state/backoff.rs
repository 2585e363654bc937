//! Whether creates are failing, and when to try again.

use std::time::Duration;

use crate::settings::Settings;
use crate::time::Time;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Backoff {
    outage: Option<Outage>,
    outage_timeout: Duration,
    /// An outage that nobody has tested for this long says nothing about the backend any more.
    forgotten_after: Duration,
}

/// A run of failed creates.
struct Outage {
    since: Time,
    pause: Duration,
    retry_at: Time,
    status: Status,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Failing {
        is_permanent: bool,
        /// A caller has been refused since the last failure. It left no waiter behind to cause
        /// the next try, so the pool owes one.
        owes_probe: bool,
    },
    /// A create has succeeded. If another fails right away, the outage goes on where it left off:
    /// a server that accepts and then hangs up must not be dialled flat out.
    Ended,
}

impl Backoff {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            outage: None,
            outage_timeout: settings.outage_timeout.unwrap_or(settings.acquire_timeout),
            forgotten_after: settings.acquire_timeout.max(LONGEST_PAUSE),
        }
    }

    pub(super) fn handle_success(&mut self) {
        if let Some(outage) = &mut self.outage {
            outage.status = Status::Ended;
        }
    }

    /// `jitter` is a random number from 0 to 1.
    pub(super) fn handle_failure(&mut self, now: Time, is_permanent: bool, jitter: f64) {
        self.outage
            .take_if(|old| old.status == Status::Ended && now >= old.retry_at + LONGEST_PAUSE);
        let status = Status::Failing { is_permanent, owes_probe: false };
        let first = Outage { since: now, pause: FIRST_PAUSE / 2, retry_at: now, status };
        let outage = self.outage.get_or_insert(first);
        outage.status = status;
        // Creates that began together fail together, and count as one step.
        if now >= outage.retry_at {
            outage.pause = LONGEST_PAUSE.min(outage.pause * 2);
            outage.retry_at = now + outage.pause.mul_f64(0.5 + jitter / 2.0);
        }
    }

    /// Notes that a caller was refused because [`is_down`](Self::is_down).
    pub(super) fn handle_refusal(&mut self) {
        if let Some(Outage { status: Status::Failing { owes_probe, .. }, .. }) = &mut self.outage {
            *owes_probe = true;
        }
    }

    /// Call only while no create is running.
    pub(super) fn forget_if_stale(&mut self, now: Time) {
        self.outage.take_if(|outage| now > outage.retry_at + self.forgotten_after);
    }

    pub(super) fn is_failing(&self) -> bool {
        self.current().is_some()
    }

    pub(super) fn is_permanent(&self) -> bool {
        matches!(self.status(), Status::Failing { is_permanent: true, .. })
    }

    #[inline]
    pub(super) fn owes_probe(&self) -> bool {
        matches!(self.status(), Status::Failing { owes_probe: true, .. })
    }

    /// While creates fail, the earliest time for the next.
    #[inline]
    pub(super) fn retry_at(&self) -> Option<Time> {
        self.current().map(|outage| outage.retry_at)
    }

    /// While creates fail, the time at which they will have done so for `outage_timeout`.
    pub(super) fn down_at(&self) -> Option<Time> {
        self.current().map(|outage| outage.since + self.outage_timeout)
    }

    /// Whether creates have failed for `outage_timeout`, and the pool has kept trying. If a retry
    /// fell due and nobody needed it, the backend may well be back.
    #[inline]
    pub(super) fn is_down(&self, now: Time) -> bool {
        self.retry_at().is_some_and(|retry_at| now < retry_at || self.owes_probe())
            && self.down_at().is_some_and(|down_at| now >= down_at)
    }

    #[inline]
    fn current(&self) -> Option<&Outage> {
        self.outage.as_ref().filter(|outage| outage.status != Status::Ended)
    }

    #[inline]
    fn status(&self) -> Status {
        self.outage.as_ref().map_or(Status::Ended, |outage| outage.status)
    }
}
