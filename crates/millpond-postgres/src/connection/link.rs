//! A connection's state, and how it gets ready for a call.

use std::sync::Arc;

use futures::channel::oneshot;
use millpond::Timer;
use millpond_driver::Placement;
use tokio_postgres::Client;

use super::dial::Shared;
use super::line::{Fate, Line};
use super::transaction::Guard;
use crate::analysis::{Effects, Traits, traits_of_setting};
use crate::session::{Code, Reading, Statements};
use crate::wire::Status;
use crate::{Error, Result, Tenant};

pub(crate) struct Link {
    pub(super) shared: Arc<Shared>,
    pub(super) client: Client,
    pub(crate) line: Line,
    pub(super) placement: Placement,
    pub(super) statements: Statements,
    /// The schema's version when the cache was last emptied.
    pub(super) schema_version: u64,
    /// The database's code at that version.
    pub(super) code: Arc<Code>,
    /// Whether an earlier lease has run anything.
    pub(super) has_served: bool,
    pub(super) catalogue_turn: Option<Reading>,
    /// The settings by which the cached statements' literals were read.
    pub(super) reading: [Vec<u8>; 4],
    /// The search path and the role that a lease with no tenant starts from.
    pub(super) scope: Vec<Vec<u8>>,
    /// The session's user, as every lease finds it.
    pub(super) user: Vec<u8>,
    /// `None` if whatever is in flight is the driver's own, which is never stopped.
    pub(super) last_request: Option<Request>,
    /// Whether a statement got an error that a read-only host gives. The borrower may be the cause too.
    pub(super) doubts_host: bool,
    pub(super) lease: LeaseState,
}

/// What starts afresh with each lease.
#[derive(Default)]
pub(super) struct LeaseState {
    pub(super) is_used: bool,
    /// Whether the session may have anything of the borrower's, so that no other can stand in.
    pub(super) has_run: bool,
    /// Those of all its statements, and of its tenant's settings.
    pub(super) traits: Traits,
    /// Those of all the code that its statements may have run.
    pub(super) effects: Effects,
    /// Whether its open transaction may have changed what a name or a type means.
    pub(super) is_reshaping: bool,
    /// Whether it has surely made a temporary table.
    pub(super) has_made_temp: bool,
    /// Whether the server has dropped its plans during it.
    pub(super) has_new_plans: bool,
    /// Its calls while a reading of the catalogue was due.
    pub(super) early_calls: usize,
    /// Whether a function may have changed the search path or the role without being asked after.
    pub(super) may_have_strayed: bool,
    pub(super) tenant: Option<Arc<Tenant>>,
    pub(super) guard: Guard,
}

/// A request of the borrower, as far as it matters should its caller leave.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) traits: Traits,
    pub(super) is_in_transaction: bool,
    /// Whether it has begun to give rows. Its caller may then count on what it writes.
    pub(super) is_answering: bool,
}

impl Link {
    pub(super) async fn open(shared: Arc<Shared>) -> Result<Self> {
        let ((client, line), placement) = shared.dial().await?;
        let reading = line.pump.wire().reading.clone();
        let scope = std::mem::take(&mut line.pump.wire().scope);
        let user = line.pump.wire().user.clone();
        line.pump.wire().cleanup.remedies.lessons = shared.lessons.clone();
        Ok(Self {
            statements: Statements::new(shared.config.statements),
            schema_version: shared.schema.version(),
            code: shared.schema.code(),
            has_served: false,
            catalogue_turn: None,
            last_request: None,
            doubts_host: false,
            lease: LeaseState::default(),
            reading,
            scope,
            user,
            client,
            line,
            placement,
            shared,
        })
    }

    /// Replaces a connection that has failed before the lease did anything with it.
    pub(super) async fn reopen(&mut self) -> Result<()> {
        self.line.end_lost_session(self.fate());
        let (shared, (sender, opened)) = (self.shared.clone(), oneshot::channel());
        // In the background, since a socket is made within tokio.
        millpond::spawn_in_background(async move {
            let limit = shared.config.settings.create_timeout;
            _ = sender.send(Timer::new().timeout(limit, Self::open(shared)).await);
        });
        let late =
            || Error::not_connected("the connection was lost, and no other was made in time");
        let mut fresh =
            opened.await.ok().flatten().ok_or_else(late)?.map_err(|error| match error {
                Error::SetUp(_) | Error::NotConnected(_) => error,
                other => Error::not_connected(other),
            })?;
        fresh.lease = std::mem::take(&mut self.lease);
        fresh.line.token = self.line.token.take();
        *self = fresh;
        let mut wire = self.line.pump.wire();
        (wire.tenant, wire.owed.tenant) = (self.lease.tenant.clone(), true);
        wire.owed.begin = self.lease.guard.begin().map(Into::into);
        Ok(())
    }

    /// Takes the connection out of its rest, waits for whatever an earlier call left in flight, and
    /// rolls back a transaction that was dropped.
    pub(super) async fn settle(&mut self) {
        self.line.pump.wire().wake();
        loop {
            if !self.line.pump.is_drained_now() || self.line.is_stopping {
                let fate = self.fate();
                Box::pin(self.line.drain(fate)).await;
            }
            // If its caller had left, nobody has seen the error that aborted the transaction.
            if self.last_request.take().is_some() && self.lease.guard.is_open() {
                let wire = self.line.pump.wire();
                if let (Status::Aborted, Some(code)) = (wire.status, &wire.error) {
                    self.lease.guard.note_error(code);
                }
            }
            if !self.start_rollback() {
                return;
            }
        }
    }

    /// What becomes of the request in flight, now that nobody waits for it.
    pub(super) fn fate(&self) -> Fate {
        let Some(Request { traits, is_in_transaction, is_answering }) = self.last_request else {
            return Fate::RunsOn;
        };
        let will_be_undone = !self.lease.is_used || self.lease.guard.is_rolling_back();
        if traits.contains(Traits::ENDS_TRANSACTION) {
            Fate::RunsOn
        } else if is_in_transaction {
            if is_answering && !will_be_undone { Fate::RunsOn } else { Fate::Stopped }
        } else if traits.contains(Traits::HAS_PARTS)
            || (is_answering && traits.contains(Traits::WRITES))
        {
            Fate::RunsOn
        } else if is_answering {
            // A function that it calls may write.
            Fate::StoppedUnlessWriting
        } else {
            Fate::Stopped
        }
    }

    pub(crate) fn set_tenant(&mut self, tenant: Arc<Tenant>) -> Result<()> {
        let tenant = tenant.replacing(self.lease.tenant.as_deref());
        if tenant.role.as_deref() == Some("none") {
            return Err(Error::BadInput(
                "the role `none` would give the login's own rights".into(),
            ));
        }
        self.start_rollback();
        self.check_scope();
        let mut wire = self.line.pump.wire();
        // A rollback that is on its way has no status yet, and needs none.
        let is_ending = wire.is_busy() && self.lease.guard.has_rolled_back_all();
        let is_unsure = self.lease.has_run && (wire.is_busy() || wire.status != Status::Idle);
        if self.lease.guard.is_open() || (is_unsure && !is_ending) {
            return Err(Error::BreaksTransaction(
                "sets a tenant inside a transaction, or behind a cancelled call",
            ));
        }
        if self.lease.tenant.is_some() && self.lease.has_run {
            (wire.owed.cleaning, self.lease.has_run, self.has_served) = (true, false, true);
            wire.cleanup.remedies.effects |= self.lease.effects;
        }
        (wire.tenant, wire.owed.tenant) = (Some(tenant.clone()), true);
        // It was shown before this tenant, and would count as straying from it.
        wire.scope.clear();
        self.lease.traits.extend(tenant.settings.iter().map(|(name, _)| traits_of_setting(name)));
        (self.lease.tenant, self.lease.is_used) = (Some(tenant), true);
        Ok(())
    }

    /// Empties the cache, and the client's own of enums and composite types.
    pub(super) fn forget_statements(&mut self) {
        self.statements.clear();
        self.client.clear_type_cache();
    }

    /// Called when a statement is sent and again when its lease ends, by when it has committed.
    pub(super) fn note_changes(&mut self, traits: Traits) {
        if traits.contains(Traits::MIGRATES) {
            self.shared.schema.note_change();
        }
        if traits.intersects(Traits::RESHAPES | Traits::DEALLOCATES) {
            self.forget_statements();
        }
    }
}
