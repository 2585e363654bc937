//! One call of the borrower, from its text to its reply.

use std::pin::pin;
use std::time::Duration;

use millpond::Timer;
use millpond_driver::{Stall, call_span};
use tokio_postgres as client;
use tokio_postgres::error::SqlState;
use tracing::{Instrument, Span};

use super::link::{Link, Request};
use super::request::{Call, Reply, Want, request};
use crate::analysis::{Class, Traits, classify, operation};
use crate::session::Key;
use crate::wire::{Manner, Stage, Status, UNDO_SHIELD};
use crate::{Error, Result, Tenant};

/// The classes of error that a statement can get when its tables or types have changed.
const SCHEMA_ERRORS: [&str; 7] = ["08", "0A", "22", "26", "3F", "42", "XX"];
/// What a host that takes no writes says to a write, to `BEGIN READ WRITE` or `SERIALIZABLE`, and
/// to functions such as `pg_current_wal_lsn`.
const READ_ONLY_ERRORS: [SqlState; 3] = [
    SqlState::READ_ONLY_SQL_TRANSACTION,
    SqlState::FEATURE_NOT_SUPPORTED,
    SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
];
const GOODBYE_LIMIT: Duration = Duration::from_secs(1);
/// How often a statement is sent while each time it proves out of date.
const TRIES: usize = 8;
/// Enough for each of a cleaning's remedies to be refused once.
const REOPENS: usize = 4;

impl Link {
    pub(super) fn span(&self, sql: &str) -> Span {
        let (login, host) = (&self.shared.config.login, &self.line.contact.server.host);
        let database = || login.get_dbname().or(login.get_user()).unwrap_or_default();
        call_span("postgresql", || (operation(sql), database(), &host.name, host.port))
    }

    /// Runs a call. If it is the lease's first and surely did not run, a new connection may stand in.
    pub(crate) async fn call(&mut self, call: Call<'_>) -> Result<Reply> {
        self.line.start_call();
        let span = self.span(call.sql);
        let work = pin!(async {
            let (is_first, mut reopened) = (!self.lease.has_run, 0);
            loop {
                match self.attempt(call).await {
                    Err(Error::NotConnected(_))
                        if (is_first && reopened == 0)
                            || (self.line.pump.wire().has_failed_cleaning
                                && reopened < REOPENS) =>
                    {
                        reopened += 1;
                        Box::pin(self.reopen()).await?
                    }
                    outcome => return outcome,
                }
            }
        });
        work.instrument(span).await
    }

    async fn attempt(&mut self, call: Call<'_>) -> Result<Reply> {
        self.get_ready().await?;
        self.follow_catalogue();
        if !self.lease.has_run && self.line.pump.wire().is_spent {
            // The server may have no room for a new session until this one has gone.
            Box::pin(Timer::new().timeout(GOODBYE_LIMIT, self.quit())).await;
            return Err(Error::not_connected("the session has something that no cleaning undoes"));
        }
        self.follow_reshaping();
        let (typed, tenant) = (call.params.types(), self.lease.tenant.clone());
        let types = if typed.is_empty() { call.types } else { &typed };
        let scope = tenant.as_deref().map(Tenant::scope).unwrap_or_default();
        let key = Key { sql: call.sql, types, scope };
        let is_prepared = !matches!(call.want, Want::Simple | Want::SimpleStream | Want::Batch);
        let found = (is_prepared && call.want != Want::Prepared)
            .then(|| self.statements.get(key))
            .flatten();
        let class = found.as_ref().map_or_else(|| self.classify(call.sql), |&(_, class)| class);
        self.admit(call, class)?;

        // A portal's bind cannot be shielded.
        let may_cache =
            self.may_cache(class.traits) && is_prepared && !matches!(call.want, Want::Bound(_));
        if !matches!(call.want, Want::Prepared | Want::Cached) && self.expect_effects(class) {
            Box::pin(self.settle()).await;
        }
        let mut tries = 1;
        let mut cached = found.map(|(statement, _)| statement).filter(|_| may_cache);
        loop {
            let is_cached = cached.is_some();
            let carries_begin = self.line.pump.wire().owed.begin.is_some();
            let statement = match cached.take() {
                None if is_prepared => Some(Box::pin(self.prepare(key)).await?),
                cached => cached,
            };
            if let Some(statement) = statement.as_ref().filter(|_| may_cache && !is_cached) {
                self.statements.put(key, statement.clone(), class);
            }
            let statement = match (statement, call.want) {
                (Some(statement), Want::Prepared | Want::Cached) => {
                    return Ok(Reply::Statement(statement));
                }
                (statement, _) => statement,
            };
            let is_shielded = is_cached && self.line.pump.wire().status == Status::InTransaction;
            let manner = match call.want {
                Want::CopyIn => Manner::CopyIn,
                Want::Bound(portal) => Manner::Bind(portal),
                _ if is_shielded => Manner::Shielded,
                _ => Manner::Plain,
            };
            let outcome = self.send(call, statement.as_ref(), class.traits, manner).await;
            match outcome {
                Err(error) if self.may_be_out_of_date(&error, is_cached) && tries < TRIES => {
                    tries += 1;
                    self.statements.remove(key);
                    self.client.clear_type_cache();
                    Box::pin(self.undo_bind(&error, carries_begin)).await;
                }
                outcome => return outcome.inspect_err(|error| self.note_error(error)),
            }
        }
    }

    fn classify(&self, sql: &str) -> Class {
        let mut class = classify(sql);
        if class.traits.contains(Traits::RUNS_CODE) || !class.effects.is_empty() {
            class.effects = self.code.reach(sql, class.effects);
        }
        class
    }

    /// Fails unless a statement would now run where the borrower believes that it does.
    pub(super) async fn get_ready(&mut self) -> Result<()> {
        self.lease.is_used = true;
        self.settle().await;
        let wire = self.line.pump.wire();
        if let Some(loss) = wire.loss() {
            Err(Error::not_connected(format!("the connection is lost: {loss}")))
        } else if self.lease.guard.is_open()
            && wire.status == Status::Idle
            && wire.owed.begin.is_none()
        {
            Err(Error::TransactionEnded { code: None })
        } else {
            Ok(())
        }
    }

    /// Refuses a statement that would mislead.
    fn admit(&self, call: Call<'_>, Class { traits, needs_lease, .. }: Class) -> Result<()> {
        let (is_guarded, is_shared) =
            (self.lease.guard.is_open(), self.shared.config.has_transaction_pooler);
        let may_outlast_tenant = traits.intersects(Traits::ENDS_TRANSACTION | Traits::HAS_PARTS);
        Err(match needs_lease {
            _ if matches!(call.want, Want::Prepared | Want::Cached) => return Ok(()),
            _ if matches!(call.want, Want::Bound(_))
                && !is_guarded
                && self.line.pump.wire().status == Status::Idle =>
            {
                Error::BadInput("a portal ends with its transaction, so `bind` needs one".into())
            }
            _ if is_shared && traits.contains(Traits::SETS_SESSION) => Error::NeedsSession(
                "the statement sets session state, which a pooler in transaction mode would hand to \
                 other clients; use its form for one transaction, such as `SET LOCAL`",
            ),
            Some(reason) if call.is_alone => Error::NeedsLease(reason),
            _ if is_guarded && traits.contains(Traits::ENDS_TRANSACTION) => {
                Error::BreaksTransaction(
                    "would end the transaction that it is in; use `commit` or `rollback`",
                )
            }
            _ if is_shared && self.lease.tenant.is_some() && !is_guarded && may_outlast_tenant => {
                Error::NeedsSession(
                    "behind a pooler in transaction mode a tenant ends with its transaction, and the \
                     statement may go on after that; run it in one from `transaction`",
                )
            }
            _ => return Ok(()),
        })
    }

    async fn prepare(&mut self, key: Key<'_>) -> Result<client::Statement> {
        self.announce(Manner::Plain, Traits::empty());
        let limit = self.shared.config.statement_timeout;
        let outcome = self
            .line
            .wait(limit, pin!(self.client.prepare_typed(key.sql, key.types)), |_| true)
            .await;
        let statement = self.judge(outcome).map_err(|error| {
            self.note_error(&error);
            if error.is_timeout() { error } else { error.before_sending() }
        })?;
        self.line.pump.wire().claim();
        Ok(statement)
    }

    pub(super) async fn send(
        &mut self,
        call: Call<'_>,
        statement: Option<&client::Statement>,
        traits: Traits,
        manner: Manner,
    ) -> Result<Reply> {
        if self.line.is_cancelled() {
            return Err(Error::Cancelled);
        }
        self.announce(manner, traits);
        let runs_whole = statement.is_some() && matches!(manner, Manner::Plain | Manner::Shielded);
        self.watch_scope(call, runs_whole, traits);
        self.lease.traits |= traits;
        self.lease.is_reshaping |= traits.contains(Traits::RESHAPES);
        self.note_changes(traits);
        let limit = self.shared.config.statement_timeout;
        let is_last = |reply: &Result<Reply, _>| reply.as_ref().map_or(true, Reply::is_whole);
        let outcome =
            self.line.wait(limit, pin!(request(&self.client, call, statement)), is_last).await;
        let reply = self.judge(outcome)?;
        if let Some(request) = &mut self.last_request {
            request.is_answering = !reply.is_whole() && call.want != Want::CopyIn;
        }
        if call.is_alone && reply.is_whole() && self.line.pump.wire().status != Status::Idle {
            return Err(Error::OutcomeUnknown(
                "it left a transaction open, which is rolled back".into(),
            ));
        }
        Ok(reply)
    }

    /// Notes what is about to be sent, as its caller may not be there for the reply.
    fn announce(&mut self, manner: Manner, traits: Traits) {
        let mut wire = self.line.pump.wire();
        wire.expect(manner);
        wire.is_spent |= traits.contains(Traits::DEALLOCATES) && !wire.is_shared;
        wire.repeats_statements |= self.lease.traits.contains(Traits::DEALLOCATES);
        let is_in_transaction = wire.status != Status::Idle
            || wire.owed.begin.is_some()
            || traits.contains(Traits::BEGINS);
        self.last_request = Some(Request { traits, is_in_transaction, is_answering: false });
        self.lease.has_run = true;
        self.lease.guard.note_request();
    }

    /// Says what became of a call, by how far the wire saw it come.
    pub(super) fn judge<T>(&self, outcome: Result<Result<T, client::Error>, Stall>) -> Result<T> {
        let error = match outcome {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(error)) => error,
            Err(stall) => return Err(Error::OutcomeUnknown(stall.into())),
        };
        let wire = self.line.pump.wire();
        let (is_lost, stage) = (wire.loss().is_some(), wire.stage);
        // The server sends its earlier replies before an error, so what has none has not run. A
        // pooler that has lost its server makes up an error, and knows no more than we do.
        let is_told = wire.error.as_ref().is_some_and(|code| !code.code().starts_with("08"));
        drop(wire);
        Err(match stage {
            Stage::Unsent if !is_lost => Error::BadInput(error.into()),
            _ if !is_lost => Error::Client(error),
            Stage::Unsent => Error::NotConnected(self.line.pump.cause(error)),
            _ if is_told && stage < Stage::Running => {
                Error::NotConnected(self.line.pump.cause(error))
            }
            _ => Error::OutcomeUnknown(self.line.pump.cause(error)),
        })
    }

    pub(super) fn note_error(&mut self, error: &Error) {
        if let Error::Client(error) = error
            && let Some(code) = error.code()
        {
            self.doubts_host |= READ_ONLY_ERRORS.contains(code);
            self.lease.guard.note_error(code);
        }
    }

    /// Whether a statement failed before it ran, in a way that a change of the schema can cause.
    fn may_be_out_of_date(&self, error: &Error, is_cached: bool) -> bool {
        let wire = self.line.pump.wire();
        match (error, error.as_db_error()) {
            (Error::BadInput(_), _) => is_cached,
            (Error::Client(_), Some(refusal)) if wire.stage == Stage::Binding => match is_cached {
                true => SCHEMA_ERRORS.iter().any(|class| refusal.code().code().starts_with(class)),
                // Outside a transaction, no lock keeps a migration from following the prepare.
                false => {
                    wire.status == Status::Idle
                        && refusal.routine() == Some("RevalidateCachedQuery")
                }
            },
            _ => false,
        }
    }

    /// Takes back the abort of a transaction by such a failure.
    async fn undo_bind(&mut self, error: &Error, carried_begin: bool) {
        {
            let mut wire = self.line.pump.wire();
            if error.code() == Some(&SqlState::INVALID_SQL_STATEMENT_NAME) {
                // A function has run `DEALLOCATE`, so any statement may be gone.
                (wire.repeats_statements, wire.is_spent) = (true, true);
            }
            if error.code().is_some() && carried_begin {
                wire.send(&["ROLLBACK"]);
                wire.owed.begin = self.lease.guard.begin().map(Into::into);
            } else if error.code().is_some() && wire.status == Status::Aborted {
                wire.send(&UNDO_SHIELD);
            }
        }
        self.last_request = None;
        self.settle().await;
    }
}
