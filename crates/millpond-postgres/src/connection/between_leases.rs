//! What the pool does with a connection between leases: judge, ping, finish, clean and close it.

use std::pin::pin;
use std::time::{Duration, Instant};

use millpond::{Condition, Timer};
use millpond_driver::{Ability, Advice};
use tokio_postgres::SimpleQueryRow;

use super::dial::{STANDING, rows_of};
use super::line::Fate;
use super::link::Link;
use crate::analysis::Traits;
use crate::config::Target;
use crate::session::{Code, Schema};
use crate::wire::{Manner, Status};
use crate::{Error, Result};

/// Behind a pooler in transaction mode, nothing else would end a wait on a silent connection.
const READING_LIMIT: Duration = Duration::from_secs(10);

impl Link {
    /// A connection counts as clean while the cleaning is owed, as no statement can get past that.
    pub(crate) fn condition(&mut self) -> Condition {
        let has_just_returned = self.lease.is_used && self.end_lease();
        let (advice, mut wire) = (self.placement.advice(), self.line.pump.wire());
        let is_ready = wire.status == Status::Idle
            && !(wire.is_spent
                || self.doubts_host
                || self.reads_catalogue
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
        self.line.pump.notifications = None;
        let mut wire = self.line.pump.wire();
        let is_free = lease.has_run && !wire.is_busy() && !wire.is_spent && wire.loss().is_none();
        if lease.traits.contains(Traits::DEFINES_CODE) {
            self.shared.schema.note_new_code();
        }
        self.reads_catalogue |= is_free && self.shared.schema.claim_reading();
        // While one connection searches, the others serve on with every remedy. That one does without,
        // since a remedy that the server refuses would keep it from ever finding out.
        let unknown = if self.reads_catalogue { Code::empty() } else { Code::all() };
        wire.cleanup.code = self.shared.schema.code().unwrap_or(unknown);
        wire.end_lease(lease.has_run);
        !wire.is_resting()
    }

    /// Sees the borrower's last statement to its end. It also reads the catalogue, which on a large
    /// server takes longer than a reset may.
    pub(crate) async fn finish(&mut self) {
        // A lease that is discarded has not been through `condition`, and reads nothing.
        let reads_catalogue = self.reads_catalogue;
        if self.lease.is_used {
            self.end_lease();
        }
        let fate = self.fate();
        if !self.line.pump.wire().is_resting() {
            self.settle().await;
        }
        self.line.end_lost_session(fate);
        if reads_catalogue && self.may_stay() {
            let reading = Box::pin(async {
                if self.ping().await.is_ok() {
                    self.read_catalogue().await;
                }
            });
            if Timer::new().timeout(READING_LIMIT, reading).await.is_none() {
                // As if it had been refused, or every lease would pay for every remedy.
                self.shared.schema.note_code(Code::SETS_SCOPE);
                self.line.pump.wire().lose("reading the catalogue took too long");
                self.line.end_lost_session(Fate::Stopped);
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
        if self.reads_catalogue {
            self.read_catalogue().await;
        }
        Ok(Condition::Clean)
    }

    /// An account may have been denied it. A loss shows in the next `condition`.
    async fn read_catalogue(&mut self) {
        self.reads_catalogue = false;
        let started = Instant::now();
        let code = match self.ask(Code::QUERY).await {
            Ok(rows) => rows.first().map(Code::read).unwrap_or_default(),
            // The one remedy that needs no rights.
            Err(Error::Client(_)) => Code::SETS_SCOPE,
            Err(_) => return,
        };
        self.shared.schema.note_code(code);
        let rows = self.ask(Schema::CHECKSUM).await.unwrap_or_default();
        if let Some(checksum) = rows.first().and_then(|row| row.get(0)?.parse().ok()) {
            self.shared.schema.note_reading(checksum, started.elapsed());
        }
        // The cleaning that came before had no remedies. Code that is gone by now may have run too.
        let code = self.shared.schema.code().unwrap_or(Code::all());
        let mut wire = self.line.pump.wire();
        wire.owed.cleaning |= !wire.cleanup.code.contains(code);
        wire.cleanup.code |= code;
    }

    /// For a connection that never returns to its pool: proves it alive, and says whether its host
    /// is still the right one.
    pub(crate) async fn check_host(&mut self) -> Result<Advice> {
        self.report_on_host().await?;
        self.shared.search();
        Ok(self.placement.advice())
    }

    async fn report_on_host(&mut self) -> Result<()> {
        let standing = self.ask(STANDING).await?;
        if self.shared.config.target != Target::PreferStandby {
            let ability = self.line.contact.server.ability(&standing);
            self.placement.report(ability.unwrap_or(Ability::Nothing));
        }
        Ok(())
    }

    /// The rows of a query of the driver's own.
    async fn ask(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        self.settle().await;
        self.line.pump.wire().expect(Manner::Plain);
        let outcome =
            self.line.wait(Duration::MAX, pin!(self.client.simple_query(sql)), |_| true).await;
        Ok(rows_of(self.judge(outcome)?).collect())
    }

    /// Says goodbye, and waits until the session has ended.
    pub(crate) async fn quit(&mut self) {
        self.settle().await;
        self.line.pump.wire().send_goodbye();
        self.line.pump.drain().await;
    }
}
