//! Transactions that commit whole or not at all: a guard, and a closure form.
//!
//! `BEGIN` goes out with the first statement. A statement that would end the transaction is
//! refused, and so is the commit of one that is aborted, which the server would call a success.

use std::ops::{Deref, DerefMut};

use millpond_driver::Attempts;
use tokio_postgres::IsolationLevel;
use tokio_postgres::error::SqlState;

use tracing::Instrument;

use super::{Call, Connection, Link, Params, Want};
use crate::analysis::{Traits, quote};
use crate::wire::{Manner, Status};
use crate::{Error, Outcome, Result};

/// The state of a lease's [`Transaction`]s.
#[derive(Default)]
pub(super) struct Guard {
    /// Those that are open, from the outermost in.
    levels: Vec<Level>,
    /// The outermost one that was dropped, and is yet to be rolled back.
    dropped: Option<Level>,
    savepoints: u64,
    /// Whether the last request is the rollback of the outermost one.
    is_ending: bool,
    /// The error that last aborted the transaction.
    error: Option<SqlState>,
    /// Whether it has met a deadlock or a serialization failure.
    has_lost_race: bool,
}

enum Level {
    Begin(String),
    /// No name is used twice, so none can mean one that a cancelled call left behind.
    Savepoint(String),
}

impl Guard {
    pub(super) fn is_open(&self) -> bool {
        !self.levels.is_empty()
    }

    pub(super) fn is_rolling_back(&self) -> bool {
        self.dropped.is_some()
    }

    pub(super) fn has_rolled_back_all(&self) -> bool {
        self.is_ending
    }

    pub(super) fn note_request(&mut self) {
        self.is_ending = false;
    }

    pub(super) fn begin(&self) -> Option<&str> {
        if let Level::Begin(sql) = self.levels.first()? { Some(sql) } else { None }
    }

    pub(super) fn note_error(&mut self, code: &SqlState) {
        if *code != SqlState::IN_FAILED_SQL_TRANSACTION {
            self.has_lost_race |= matches!(
                *code,
                SqlState::T_R_DEADLOCK_DETECTED | SqlState::T_R_SERIALIZATION_FAILURE
            );
            self.error = Some(code.clone());
        }
    }
}

/// How to begin a transaction. What is not set is left to the server.
///
/// ```
/// use millpond_postgres::{IsolationLevel, TransactionOptions};
///
/// let report = TransactionOptions::new().isolation_level(IsolationLevel::RepeatableRead).read_only(true);
/// # let _ = report;
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct TransactionOptions {
    isolation_level: Option<IsolationLevel>,
    read_only: Option<bool>,
    deferrable: Option<bool>,
}

/// The same options, on their way to a [`Transaction`]. From [`Connection::build_transaction`].
#[derive(Debug)]
#[must_use = "it does nothing until it is started"]
pub struct TransactionBuilder<'lease> {
    connection: &'lease mut Connection,
    options: TransactionOptions,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $Type:ty,)*) => {
        impl TransactionOptions {$(
            $(#[$doc])*
            pub fn $name(self, $name: $Type) -> Self {
                Self { $name: Some($name), ..self }
            }
        )*}

        impl TransactionBuilder<'_> {$(
            $(#[$doc])*
            pub fn $name(self, $name: $Type) -> Self {
                Self { options: self.options.$name($name), ..self }
            }
        )*}
    };
}

setters! {
    /// Sets the isolation level.
    isolation_level: IsolationLevel,
    /// Forbids or allows writes.
    read_only: bool,
    /// Lets a serializable, read-only transaction wait at its start, so that it cannot fail later.
    deferrable: bool,
}

impl TransactionOptions {
    /// With nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// What follows `BEGIN`.
    fn modes(&self) -> String {
        let level = self.isolation_level.map(|level| match level {
            IsolationLevel::ReadUncommitted => " ISOLATION LEVEL READ UNCOMMITTED",
            IsolationLevel::ReadCommitted => " ISOLATION LEVEL READ COMMITTED",
            IsolationLevel::RepeatableRead => " ISOLATION LEVEL REPEATABLE READ",
            _ => " ISOLATION LEVEL SERIALIZABLE",
        });
        let access = self.read_only.map(|is_so| if is_so { " READ ONLY" } else { " READ WRITE" });
        let waits =
            self.deferrable.map(|is_so| if is_so { " DEFERRABLE" } else { " NOT DEFERRABLE" });
        [level, access, waits].into_iter().flatten().collect()
    }
}

impl<'lease> TransactionBuilder<'lease> {
    /// Begins the transaction. Inside another it is a savepoint, which takes no options.
    pub async fn start(self) -> Result<Transaction<'lease>> {
        let depth = self.connection.link().open_level(self.options).await?;
        Ok(Transaction { connection: self.connection, depth })
    }
}

/// An open transaction, which derefs to its [`Connection`]. If it is dropped, it is rolled back.
/// One that is begun inside another is a savepoint.
///
/// ```no_run
/// # async fn demo(lease: &mut millpond_postgres::Connection) -> millpond_postgres::Result<()> {
/// let tx = lease.transaction().await?;
/// tx.execute("DELETE FROM visit WHERE pet = $1", &[&7]).await?;
/// tx.execute("DELETE FROM pet WHERE id = $1", &[&7]).await?;
/// tx.commit().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction<'lease> {
    connection: &'lease mut Connection,
    depth: usize,
}

impl Connection {
    /// Begins a transaction, at no round trip: the server hears of it with its first statement.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        self.build_transaction().start().await
    }

    /// The same, and its start is a savepoint that `ROLLBACK TO` can name. Unless it needs quotes,
    /// the name is put in lower case, as it would be in SQL.
    pub async fn savepoint(&mut self, name: impl Into<String>) -> Result<Transaction<'_>> {
        let mut name = name.into();
        if name.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '$')) {
            name.make_ascii_lowercase();
        }
        let tx = self.transaction().await?;
        tx.batch_execute(&format!("SAVEPOINT {}", quote(&name))).await?;
        Ok(tx)
    }

    /// As `transaction`, with options such as the isolation level.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        TransactionBuilder { connection: self, options: TransactionOptions::new() }
    }

    /// Runs `work` in a transaction, which is committed if it returns `Ok` and rolled back if not.
    /// It starts over as [`PostgresPool::transaction`](crate::PostgresPool::transaction) does,
    /// unless it is a savepoint in another.
    ///
    /// ```no_run
    /// # async fn pay(lease: &mut millpond_postgres::Connection) -> millpond_postgres::Result<u64> {
    /// lease
    ///     .in_transaction(async |tx| {
    ///         tx.execute("UPDATE account SET cents = cents - 5 WHERE id = $1", &[&1]).await?;
    ///         tx.execute("UPDATE account SET cents = cents + 5 WHERE id = $1", &[&2]).await
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    /// It is rolled back, unless the commit was already on its way.
    pub async fn in_transaction<T, E: From<Error>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        self.in_transaction_with(TransactionOptions::new(), work).await
    }

    /// The same, with options such as the isolation level.
    pub async fn in_transaction_with<T, E: From<Error>>(
        &mut self,
        options: TransactionOptions,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let mut attempts = Attempts::default();
        loop {
            let mut tx = TransactionBuilder { connection: self, options }.start().await?;
            let mut may_repeat = tx.depth == 1 && tx.link().lease.guard.begin().is_some();
            let outcome = match work.clone()(&mut tx).await {
                Ok(output) => tx.commit().await.map(|()| output).map_err(|error| {
                    // A commit that may have run must not run twice.
                    may_repeat &= error.outcome() != Outcome::Unknown;
                    E::from(error)
                }),
                Err(error) => {
                    // The work's error is the one to tell.
                    _ = tx.rollback().await;
                    Err(error)
                }
            };
            may_repeat &= outcome.is_err() && self.link().lease.guard.has_lost_race;
            if !(may_repeat && attempts.again().await) {
                return outcome;
            }
        }
    }
}

impl Link {
    /// Returns the depth of the new transaction.
    pub(crate) async fn open_level(&mut self, options: TransactionOptions) -> Result<usize> {
        self.lease.is_used = true;
        if self.lease.has_run {
            self.get_ready().await?;
        } else if !self.line.pump.wire().is_resting() {
            self.settle().await;
        }
        let (guard, modes) = (&mut self.lease.guard, options.modes());
        let level = if !guard.is_open() && self.line.pump.wire().status == Status::Idle {
            let sql = format!("BEGIN{modes}");
            (guard.error, guard.has_lost_race) = (None, false);
            self.line.pump.wire().owed.begin = Some(sql.clone());
            Level::Begin(sql)
        } else if modes.is_empty() {
            guard.savepoints += 1;
            let name = format!("millpond_{}", guard.savepoints);
            self.call(Call::new(&format!("SAVEPOINT {name}"), Params::Plain(&[]), Want::Batch))
                .await?;
            Level::Savepoint(name)
        } else {
            return Err(Error::BreaksTransaction(
                "sets options inside a transaction, where it is only a savepoint",
            ));
        };
        self.lease.guard.levels.push(level);
        Ok(self.lease.guard.levels.len())
    }

    /// If it fails, the caller drops the level.
    pub(crate) async fn commit_level(&mut self, depth: usize) -> Result<()> {
        self.get_ready().await?;
        self.line.start_call();
        if self.line.pump.wire().status == Status::Aborted {
            return Err(Error::TransactionEnded { code: self.lease.guard.error.clone() });
        }
        let sql = match self.lease.guard.levels.get(depth - 1) {
            Some(Level::Begin(_)) => "COMMIT".into(),
            Some(Level::Savepoint(name)) => {
                let sql = format!("RELEASE {name}");
                // Should the caller leave now, a rollback to it would fail and abort the outer one.
                self.lease.guard.levels.truncate(depth - 1);
                sql
            }
            None => return Err(Error::TransactionEnded { code: None }),
        };
        // A transaction with no statement has never begun.
        if self.line.pump.wire().owed.begin.take().is_none() {
            let call = Call::new(&sql, Params::Plain(&[]), Want::Batch);
            let span = self.span(&sql);
            let outcome = self
                .send(call, None, Traits::ENDS_TRANSACTION, Manner::Plain)
                .instrument(span)
                .await;
            outcome.inspect_err(|error| self.note_error(error))?;
        } else if self.lease.guard.error.is_some() {
            // Its `BEGIN` or its tenant was refused, and with that every statement.
            return Err(Error::TransactionEnded { code: self.lease.guard.error.clone() });
        }
        self.lease.guard.levels.truncate(depth - 1);
        Ok(())
    }

    pub(crate) async fn roll_back_level(&mut self, depth: usize) -> Result<()> {
        self.drop_level(depth);
        self.get_ready().await
    }

    fn drop_level(&mut self, depth: usize) {
        let guard = &mut self.lease.guard;
        if guard.levels.len() >= depth {
            guard.dropped = guard.levels.drain(depth - 1..).next();
            self.start_rollback();
        }
    }

    /// Sends the rollback of a dropped transaction, unless it has to wait for a reply. Its locks
    /// are then freed even if the lease makes no further call. Says whether it has dealt with one.
    pub(super) fn start_rollback(&mut self) -> bool {
        if !self.lease.guard.is_rolling_back()
            || (self.lease.has_run && (self.line.is_stopping || !self.line.pump.is_drained_now()))
        {
            return false;
        }
        let mut wire = self.line.pump.wire();
        let (dropped, has_begun) = (self.lease.guard.dropped.take(), wire.status != Status::Idle);
        match dropped {
            Some(Level::Savepoint(name)) if has_begun => {
                wire.send(&[&format!("ROLLBACK TO {name}"), &format!("RELEASE {name}")]);
            }
            Some(Level::Begin(_)) => {
                (wire.owed.begin, self.lease.guard.is_ending) = (None, true);
                if has_begun {
                    wire.send(&["ROLLBACK"]);
                }
            }
            _ => {}
        }
        self.last_request = None;
        wire.nudge();
        true
    }
}

impl Transaction<'_> {
    /// Commits, or releases the savepoint. If an error has aborted it, it rolls back and fails.
    ///
    /// # Cancel safety
    /// If dropped midway, it may or may not have committed.
    pub async fn commit(self) -> Result<()> {
        self.connection.link().commit_level(self.depth).await
    }

    /// Rolls back, and waits until that is done.
    ///
    /// # Cancel safety
    /// It is rolled back in any case.
    pub async fn rollback(self) -> Result<()> {
        self.connection.link().roll_back_level(self.depth).await
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.connection.link().drop_level(self.depth);
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection
    }
}
