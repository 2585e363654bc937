//! How long a large request may take to reach the server.
//!
//! The buffers of a socket or a tunnel take megabytes at once, and nothing shows how fast they
//! drain. Meanwhile the server waits for its client, just as it does on a silent connection.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::pump::{SharedWire, lock};
use super::{FULL, Pump};

/// The slowest link that is not taken for a silent one, in bytes a second.
const SLOWEST: f64 = 32_000.0;
/// What that link needs for the most that buffers hold.
const LONGEST: Duration = Duration::from_secs(180);

/// What one request has written so far.
#[derive(Default)]
pub(super) struct Upload {
    bytes: usize,
    arrives_by: Option<Instant>,
}

impl Upload {
    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        if bytes > 0 && self.bytes > FULL {
            let now = Instant::now();
            let start = self.arrives_by.map_or(now, |earlier| earlier.max(now));
            let end = start + Duration::from_secs_f64(bytes as f64 / SLOWEST);
            self.arrives_by = Some(end.min(now + LONGEST));
        }
    }
}

/// A view of a connection's uploads, for use while a call has the pump.
pub(crate) struct Uploads(Weak<SharedWire>);

impl Uploads {
    pub(crate) fn may_be_under_way(&self) -> bool {
        let end = self.0.upgrade().and_then(|wire| lock(&wire).flight.as_ref()?.upload.arrives_by);
        end.is_some_and(|end| Instant::now() < end)
    }
}

impl Pump {
    pub(crate) fn uploads(&self) -> Uploads {
        Uploads(self.downgrade())
    }
}
