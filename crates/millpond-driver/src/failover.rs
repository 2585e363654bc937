use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Role;

/// How often a pool that has only ever met replicas looks for a primary, while writes are refused.
const RECHECK: Duration = Duration::from_secs(30);

/// Decides whether a write refused as read-only means that the primary has moved.
#[derive(Debug, Default)]
pub struct Failover {
    /// What the user asked for.
    pub role: Role,
    has_met_primary: AtomicBool,
}

impl Failover {
    /// Notes what a new connection found.
    pub fn connected(&self, writable: bool) {
        self.has_met_primary.fetch_or(writable, Relaxed);
    }

    /// Whether a refusal on a connection made at `connected` calls for
    /// [`Condition::RetireAll`](millpond::Condition::RetireAll).
    ///
    /// An address that has never led to a primary is probably a replica's, so it is not
    /// dialled again for every stray write.
    pub fn is_demotion(&self, connected: Instant) -> bool {
        self.role == Role::Primary
            && (self.has_met_primary.load(Relaxed) || connected.elapsed() >= RECHECK)
    }
}
