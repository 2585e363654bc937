//! What the pool does with a connection between leases: judge, ping, finish, clean and close it.

use std::time::Duration;

use millpond::Condition;
use millpond_driver::{Ability, Advice};

use super::dial::{STANDING, ask};
use super::link::Link;
use crate::config::Target;
use crate::wire::Status;
use crate::{Error, Result};

impl Link {
    /// A connection counts as clean while the cleaning is owed, as no statement can get past that.
    pub(crate) fn condition(&mut self) -> Condition {
        let has_just_returned = self.lease.is_used && self.end_lease();
        let (advice, mut wire) = (self.placement.advice(), self.line.pump.wire());
        let is_ready = wire.status == Status::Idle
            && !(wire.is_spent || self.doubts_host || self.line.is_stopping)
            && if has_just_returned { !wire.is_busy() } else { wire.looks_alive() };
        let is_lost = wire.loss().is_some();
        drop(wire);
        match advice {
            Advice::LeaveAll => Condition::RetireAll,
            _ if is_lost => Condition::Broken,
            Advice::Stay if is_ready => {
                has_just_returned.then(|| self.line.pump.rest());
                Condition::Clean
            }
            _ => Condition::Dirty,
        }
    }

    /// Says whether the lease had taken the connection out of its rest.
    fn end_lease(&mut self) -> bool {
        let lease = std::mem::take(&mut self.lease);
        self.note_changes(lease.traits);
        self.shared.search();
        let mut wire = self.line.pump.wire();
        wire.end_lease(lease.has_run);
        !wire.is_resting()
    }

    /// Sees the borrower's last statement to its end.
    pub(crate) async fn finish(&mut self) {
        _ = self.lease.is_used && self.end_lease();
        let fate = self.fate();
        if !self.line.pump.wire().is_resting() {
            self.settle().await;
        }
        self.line.end_lost_session(fate);
    }

    /// Proves the connection alive. A cleaning that is owed serves for that.
    pub(crate) async fn ping(&mut self) -> Result<()> {
        self.settle().await;
        self.line.pump.wire().send_cleaning();
        _ = self.line.wait(Duration::MAX, async {}, |()| true).await;
        let wire = self.line.pump.wire();
        wire.loss().map_or(Ok(()), |loss| Err(Error::not_connected(loss)))
    }

    pub(crate) async fn reset(&mut self) -> Result<Condition> {
        // For a resource that wraps this one and leaves `finish` out.
        self.settle().await;
        if self.line.pump.wire().is_spent || self.placement.advice() != Advice::Stay {
            return Ok(Condition::Dirty);
        }
        self.ping().await?;
        if std::mem::take(&mut self.doubts_host)
            && self.shared.config.target != Target::PreferStandby
        {
            // Now that the session is clean, only the host can be the cause.
            let standing = ask(&self.client, &mut self.line.pump, STANDING).await?;
            self.placement
                .report(self.line.contact.server.ability(&standing).unwrap_or(Ability::Nothing));
        }
        Ok(Condition::Clean)
    }

    /// Says goodbye, and waits until the session has ended.
    pub(crate) async fn quit(&mut self) {
        self.settle().await;
        self.line.pump.wire().send_goodbye();
        self.line.pump.drain().await;
    }
}
