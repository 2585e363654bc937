//! What the pool does with a connection between leases: judge, ping, finish, clean and close it.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use millpond::Condition;
use millpond_driver::{Ability, Advice};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::dial::STANDING;
use super::link::Link;
use crate::analysis::Traits;
use crate::config::Target;
use crate::wire::{Manner, Status};
use crate::{Error, Result};

impl Link {
    /// A connection counts as clean while the cleaning is owed, as no statement can get past that.
    pub(crate) fn condition(&mut self) -> Condition {
        let has_just_returned = self.lease.is_used && self.end_lease();
        let (advice, mut wire) = (self.placement.advice(), self.line.pump.wire());
        let is_ready = wire.status == Status::Idle
            && !(wire.is_spent
                || self.doubts_host
                || self.needs_reading()
                || self.line.is_stopping)
            && if has_just_returned { !wire.is_busy() } else { wire.looks_alive() };
        let is_lost = wire.loss().is_some();
        drop(wire);
        match advice {
            Advice::LeaveAll => Condition::RetireAll,
            _ if is_lost => Condition::Broken,
            Advice::Stay if is_ready => {
                if has_just_returned {
                    self.last_request = None;
                    self.line.pump.rest();
                }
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
        (self.line.pump.notifications, self.line.token) = (None, None);
        let mut wire = self.line.pump.wire();
        let is_free = lease.has_run && !wire.is_busy() && !wire.is_spent && wire.loss().is_none();
        // A policy or a column's default can give code a new way to be reached.
        let has_attached_code = lease.traits.contains(Traits::MIGRATES)
            && !self.code.everywhere.contains(lease.effects);
        if lease.traits.contains(Traits::DEFINES_CODE) || has_attached_code {
            self.shared.schema.note_new_code(lease.effects);
        }
        if is_free {
            self.catalogue_turn = self.shared.schema.claim_reading();
        }
        self.has_served |= lease.has_run;
        wire.cleanup.remedies.effects |= lease.effects;
        if lease.early_calls > 0 && self.code.edition > 0 {
            // What it ran may be dropped again before any reading sees it.
            wire.cleanup.remedies.effects |= self.code.missed();
        }
        wire.end_lease(lease.has_run);
        !wire.is_resting()
    }

    /// Sees the borrower's last statement to its end. It also reads the catalogue, which on a large
    /// server takes longer than a reset may.
    pub(crate) async fn finish(&mut self) {
        // A lease that is discarded has not been through `condition`, and reads nothing.
        let may_read = !self.lease.is_used && self.has_served;
        if self.lease.is_used {
            self.end_lease();
        }
        let fate = self.fate();
        if !self.line.pump.wire().is_resting() {
            self.settle().await;
        }
        self.line.end_lost_session(fate);
        if may_read && self.may_stay() {
            // If its lease ended with a request in flight, it has not asked for the turn yet.
            self.catalogue_turn =
                self.catalogue_turn.take().or_else(|| self.shared.schema.claim_reading());
            if self.needs_reading() {
                Box::pin(self.read_catalogue()).await;
            }
        }
    }

    fn may_stay(&mut self) -> bool {
        !self.line.pump.wire().is_spent && self.placement.advice() == Advice::Stay
    }

    /// Proves the connection alive. A cleaning that is owed serves for that.
    pub(crate) async fn ping(&mut self) -> Result<()> {
        self.settle().await;
        self.line.pump.wire().send_cleaning();
        _ = self.line.wait(Duration::MAX, pin!(async {}), |()| true).await;
        let wire = self.line.pump.wire();
        wire.loss().map_or(Ok(()), |loss| Err(Error::not_connected(loss)))
    }

    pub(crate) async fn reset(&mut self) -> Result<Condition> {
        // For a resource that wraps this one and leaves `finish` out.
        self.settle().await;
        if !self.may_stay() {
            return Ok(Condition::Dirty);
        }
        self.ping().await?;
        if std::mem::take(&mut self.doubts_host) {
            // Now that the session is clean, only the host can be the cause.
            self.report_on_host().await?;
        }
        if self.needs_reading() {
            self.read_catalogue().await;
        }
        Ok(Condition::Clean)
    }

    /// For a connection that never returns to its pool: proves it alive, and says whether its host
    /// is still the right one.
    pub(crate) async fn check_host(&mut self) -> Result<Advice> {
        self.report_on_host().await?;
        self.shared.search();
        Ok(self.placement.advice())
    }

    async fn report_on_host(&mut self) -> Result<()> {
        let mut standing = Vec::new();
        self.ask(STANDING, |row| standing.push(row)).await?;
        if self.shared.config.target != Target::PreferStandby {
            let ability = self.line.contact.server.ability(&standing);
            self.placement.report(ability.unwrap_or(Ability::Nothing));
        }
        Ok(())
    }

    /// Runs a query of the driver's own, and hands on its rows as they come.
    pub(super) async fn ask(
        &mut self,
        sql: &str,
        mut take: impl FnMut(SimpleQueryRow),
    ) -> Result<()> {
        self.settle().await;
        self.line.pump.wire().expect(Manner::Plain);
        let asking = async {
            let mut messages = pin!(self.client.simple_query_raw(sql).await?);
            while let Some(message) = messages.try_next().await? {
                if let SimpleQueryMessage::Row(row) = message {
                    take(row);
                }
            }
            Ok(())
        };
        let outcome = self.line.wait(Duration::MAX, pin!(asking), |_| true).await;
        self.judge(outcome)
    }

    /// Says goodbye, and waits until the session has ended.
    pub(crate) async fn quit(&mut self) {
        self.settle().await;
        self.line.pump.wire().send_goodbye();
        self.line.pump.drain().await;
    }
}
