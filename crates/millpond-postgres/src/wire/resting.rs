//! A connection between two borrowers.
//!
//! The cleaning waits for the next borrower's first statement, where it costs no round trip. But
//! until then the last borrower's locks are held, so it goes by itself if nobody comes.

use std::sync::Weak;
use std::time::Duration;

use millpond::Timer;

use super::pump::{SharedWire, lock};
use super::{Owed, Pump, Wire};

/// The cleaning goes after one whole tick without a lease's end. Ticks cost a busy pool less than
/// a timer for each lease would.
const TICK: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Rest {
    /// Whether no caller is using the socket. A poll from elsewhere would take a caller's wake-up.
    is_resting: bool,
    has_just_begun: bool,
    is_watched: bool,
}

impl Pump {
    /// Lets the connection clean itself, until [`Wire::wake`].
    pub(crate) fn rest(&self) {
        let mut wire = self.wire();
        (wire.rest.is_resting, wire.rest.has_just_begun) = (true, true);
        if !wire.is_shared && !std::mem::replace(&mut wire.rest.is_watched, true) {
            millpond::spawn_in_background(watch(self.downgrade()));
        }
    }
}

async fn watch(wire: Weak<SharedWire>) {
    let mut timer = Timer::new();
    loop {
        timer.timeout(TICK, std::future::pending::<()>()).await;
        if !wire.upgrade().is_some_and(|wire| lock(&wire).tick()) {
            return;
        }
    }
}

impl Wire {
    pub(crate) fn wake(&mut self) {
        self.rest.is_resting = false;
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.rest.is_resting
    }

    /// Drops what the lease was owed. If it has run anything, the next one is owed a cleaning.
    pub(crate) fn end_lease(&mut self, has_run: bool) {
        self.tenant = None;
        self.scope.clear();
        self.owed = Owed { cleaning: self.owed.cleaning || has_run, ..Owed::default() };
        if let Some(flight) = self.flight.as_mut().filter(|_| has_run) {
            flight.is_left_over = true;
        }
    }

    /// Whether nothing speaks against lending it. Anything unread may be the server's goodbye.
    pub(crate) fn looks_alive(&mut self) -> bool {
        let is_open = |wire: &Self| wire.stream.as_ref().is_ok_and(|stream| stream.is_open());
        if !self.is_busy() && is_open(self) {
            return true;
        }
        self.nudge();
        if self.is_busy() { self.rest.is_resting && self.stream.is_ok() } else { is_open(self) }
    }

    /// Says whether another tick is needed.
    fn tick(&mut self) -> bool {
        let has_just_begun = std::mem::take(&mut self.rest.has_just_begun);
        if self.rest.is_resting && !has_just_begun {
            if self.owed.cleaning && !self.is_busy() {
                self.send_cleaning();
            }
            self.nudge();
        }
        let has_work = has_just_begun || (self.rest.is_resting && self.is_busy());
        self.rest.is_watched = has_work && self.stream.is_ok();
        self.rest.is_watched
    }
}
