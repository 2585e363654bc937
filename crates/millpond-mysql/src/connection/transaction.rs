//! Transactions that commit whole or not at all: a guard, and a closure form.
//!
//! Two things can break one behind the borrower's back. The server may end it, as after a deadlock,
//! and would then commit each later statement by itself; so those fail. And some statements commit
//! what came before them; so they are refused once there is something to commit. A procedure can
//! end it and begin another, which only the loss of a savepoint shows; so one is made before it.

use std::ops::{Deref, DerefMut};

use mysql_async::TxOpts;

use super::Connection;
use super::between_leases::FORGET_ID;
use super::exchange::{Request, Want};
use super::link::{Loss, Purpose};
use crate::analysis::{Class, Kind, Traits};
use crate::error::{DEADLOCK, spares_transaction};
use crate::{Error, Result};

/// The state of a lease's [`Transaction`]s.
#[derive(Default)]
pub(super) struct Guard {
    /// How many are open, one inside the other.
    depth: usize,
    /// The outermost one's statements, unless it is a savepoint in the borrower's own `BEGIN`.
    begin: Option<Vec<String>>,
    state: State,
    /// The depth of the outermost one that was dropped, and is yet to be rolled back.
    dropped: Option<usize>,
    has_suspended_autocommit: bool,
    /// The savepoint `millpond_1` was made before a statement that may have ended the transaction.
    has_witness: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Intact,
    /// A statement has failed, perhaps with this code, and only the server knows what that undid.
    InDoubt(Option<u16>),
    /// A statement was let commit while there was nothing to commit.
    ToBeginAgain,
    Ended(Option<u16>),
}

impl Guard {
    pub(super) fn is_open(&self) -> bool {
        self.depth > 0
    }

    pub(super) fn is_settled(&self) -> bool {
        self.state == State::Intact && self.dropped.is_none()
    }

    /// Whether a statement of this class has to pass [`Connection::admit`].
    pub(super) fn minds(&self, class: Class) -> bool {
        let ends = Traits::COMMITS | Traits::ROLLS_BACK | Traits::DROPS_SAVEPOINTS;
        self.is_open() && class.has(ends | Traits::OPAQUE)
    }

    pub(super) fn note_error(&mut self, code: Option<u16>) {
        if self.is_open() && self.state == State::Intact {
            self.state = match code {
                Some(DEADLOCK) => State::Ended(code),
                _ => State::InDoubt(code),
            };
        }
    }

    pub(super) fn note_end(&mut self) {
        if self.is_open() && self.state == State::Intact {
            self.state = State::Ended(None);
        }
    }
}

/// An open transaction, which derefs to its [`Connection`]. If it is dropped, it is rolled back
/// before the lease's next statement, or when the lease ends. One that is begun inside another is
/// a savepoint.
///
/// ```no_run
/// # use millpond_mysql::{Connection, Result, mysql_async::TxOpts};
/// # async fn demo(lease: &mut Connection) -> Result<()> {
/// let mut tx = lease.start_transaction(TxOpts::default()).await?;
/// tx.exec_drop("DELETE FROM visit WHERE pet = ?", (7,)).await?;
/// tx.exec_drop("DELETE FROM pet WHERE id = ?", (7,)).await?;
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
    /// Begins a transaction, in one round trip whatever the options. Inside another, it is a
    /// savepoint, which takes no options.
    ///
    /// # Cancel safety
    /// As for any other call.
    pub async fn start_transaction(&mut self, options: TxOpts) -> Result<Transaction<'_>> {
        let depth = self.open_level(&options).await?;
        Ok(Transaction { connection: self, depth })
    }

    /// Runs `work` in a transaction, which is committed if it returns `Ok` and rolled back if not.
    /// Its error may be any type that converts from this driver's.
    ///
    /// ```no_run
    /// # async fn pay(lease: &mut millpond_mysql::Connection) -> millpond_mysql::Result<()> {
    /// lease
    ///     .transaction(async |tx| {
    ///         tx.exec_drop("UPDATE account SET cents = cents - ? WHERE id = ?", (5, 1)).await?;
    ///         tx.exec_drop("UPDATE account SET cents = cents + ? WHERE id = ?", (5, 2)).await
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    /// It is rolled back, unless the commit was already on its way.
    pub async fn transaction<T, E: From<Error>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.attempt(&TxOpts::default(), Afterwards::LeaseGoesOn, work).await.0
    }

    /// The same, and says whether it failed after a deadlock had rolled it back.
    pub(crate) async fn attempt<T, E: From<Error>>(
        &mut self,
        options: &TxOpts,
        afterwards: Afterwards,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> (Result<T, E>, bool) {
        let mut transaction = match self.start_transaction(options.clone()).await {
            Ok(transaction) => transaction,
            Err(error) => return (Err(error.into()), false),
        };
        let (mut outcome, depth) = (work(&mut transaction).await, transaction.depth);
        if outcome.is_ok() {
            match transaction.commit_level(depth, afterwards).await {
                Ok(()) => return (outcome, false),
                Err(error) => outcome = Err(error.into()),
            }
        }
        let lost_deadlock = transaction.guard.state == State::Ended(Some(DEADLOCK));
        // The work's error is the one to tell. A rollback that fails is tried again later.
        _ = transaction.rollback().await;
        (outcome, lost_deadlock)
    }

    pub(crate) async fn open_level(&mut self, options: &TxOpts) -> Result<usize> {
        self.begin(Class::plain(Kind::Begin)).await?;
        if self.ledger.is_in_doubt && self.ledger.transaction.is_some() && !self.guard.is_open() {
            self.confirm_status().await?;
        }
        let depth = self.guard.depth + 1;
        match self.ledger.transaction {
            Some(open) if open.is_explicit || depth > 1 => {
                if *options != TxOpts::default() {
                    return Err(Error::BreaksTransaction(
                        "sets options inside a transaction, where it is only a savepoint",
                    ));
                }
                self.control(SAVEPOINT, format!("SAVEPOINT millpond_{depth}")).await?;
            }
            Some(open) if open.has_work => {
                return Err(Error::BreaksTransaction(
                    "would commit this lease's earlier writes; commit or roll back those first",
                ));
            }
            _ => {
                let begin = self
                    .baseline
                    .batched(&opening(options).iter().map(String::as_str).collect::<Vec<_>>());
                self.send_begin(&begin).await?;
                self.guard.begin = Some(begin);
            }
        }
        self.guard.depth = depth;
        Ok(depth)
    }

    async fn send_begin(&mut self, statements: &[String]) -> Result<()> {
        // An isolation level that is left over would wait for the next borrower's transaction.
        let earlier = self.ledger.traits;
        self.ledger.traits.set(Traits::DIRTY, self.ledger.is_dirty() || statements.len() > 1);
        for sql in statements {
            let begun = self.control(Class::plain(Kind::Begin), sql.as_str()).await;
            begun.inspect_err(|_| self.ledger.traits |= Traits::DIRTY)?;
        }
        self.ledger.traits = earlier;
        self.ledger
            .traits
            .set(Traits::FORBIDS_WRITES, statements.iter().any(|it| it.contains("ONLY")));
        Ok(())
    }

    pub(crate) async fn commit_level(
        &mut self,
        depth: usize,
        afterwards: Afterwards,
    ) -> Result<()> {
        self.catch_up().await?;
        if depth == 1 && self.guard.begin.is_some() {
            if std::mem::take(&mut self.guard.has_witness) {
                self.release(1).await.map_err(Error::before_sending)?;
            }
            if afterwards == Afterwards::LeaseEnds
                && self.ledger.made_id
                && self.baseline.can_batch()
            {
                self.commit_and_forget_id().await?;
            } else {
                self.control(Class::plain(Kind::End), self.baseline.ending(true)).await?;
            }
            (self.guard.depth, self.guard.state, self.guard.begin) = (0, State::Intact, None);
            // It has committed, whatever becomes of this.
            _ = self.restore_autocommit().await;
        } else {
            self.release(depth).await?;
            self.guard.depth = depth - 1;
        }
        Ok(())
    }

    /// Spares the round trip that would clear the insert id on return. Only the commit's reply is
    /// the borrower's business.
    async fn commit_and_forget_id(&mut self) -> Result<()> {
        let sql = format!("{}; {FORGET_ID}", self.baseline.ending(true));
        self.control_wanting(Class::plain(Kind::End), sql, Want::Columns).await?;
        self.ledger.has_warnings |= self.get_warnings() > 0;
        self.ledger.made_id = self.skip_reply().await.is_err();
        Ok(())
    }

    async fn release(&mut self, depth: usize) -> Result<()> {
        match self.control(SAVEPOINT, format!("RELEASE SAVEPOINT millpond_{depth}")).await {
            // The savepoint has gone with its transaction.
            Err(Error::Client(_)) => {
                self.guard.state = State::Ended(None);
                Err(Error::TransactionEnded { code: None })
            }
            outcome => outcome,
        }
    }

    pub(crate) async fn roll_back_level(&mut self, depth: usize) -> Result<()> {
        self.drop_level(depth);
        let unread = self.skip_reply().await;
        self.roll_back_dropped().await.and(unread)
    }

    fn drop_level(&mut self, depth: usize) {
        if self.guard.depth >= depth {
            (self.guard.depth, self.guard.dropped) = (depth - 1, Some(depth));
        }
    }

    /// Makes sure that the next statement runs where the borrower believes it does.
    pub(super) async fn settle_guard(&mut self) -> Result<()> {
        self.roll_back_dropped().await?;
        self.resolve_doubt().await?;
        match self.guard.state {
            State::Ended(code) => Err(Error::TransactionEnded { code }),
            _ => Ok(()),
        }
    }

    async fn roll_back_dropped(&mut self) -> Result<()> {
        let Some(depth) = self.guard.dropped else { return Ok(()) };
        if depth == 1 && self.guard.begin.is_some() {
            self.control(Class::plain(Kind::End), self.baseline.ending(false)).await?;
            self.restore_autocommit().await?;
        } else if !matches!(self.guard.state, State::Ended(_)) {
            let undo = format!("ROLLBACK TO SAVEPOINT millpond_{depth}");
            match self.control(SAVEPOINT, undo).await {
                Ok(()) => self.guard.state = State::Intact,
                // The savepoint has gone with its transaction.
                Err(Error::Client(_)) => self.guard.state = State::Ended(None),
                Err(error) => return Err(error),
            }
        }
        self.guard.dropped = None;
        if depth == 1 {
            self.guard = Guard::default();
        }
        Ok(())
    }

    async fn resolve_doubt(&mut self) -> Result<()> {
        let state = self.guard.state;
        let is_harmless =
            |code| spares_transaction(code) && !self.ledger.traits.contains(Traits::OPAQUE);
        match state {
            State::Intact | State::Ended(_) => return Ok(()),
            State::InDoubt(code) if code.is_some_and(is_harmless) => {
                self.ledger.is_in_doubt = false
            }
            _ if self.ledger.is_in_doubt => self.confirm_status().await?,
            _ => {}
        }
        self.guard.state = match state {
            _ if self.ledger.transaction.is_some() => State::Intact,
            State::InDoubt(code) => State::Ended(code),
            _ => {
                self.send_begin(&self.guard.begin.clone().unwrap_or_default()).await?;
                State::Intact
            }
        };
        Ok(())
    }

    pub(super) async fn confirm_status(&mut self) -> Result<()> {
        self.start(Request::Ping, Want::Nothing, Purpose::Ping)?;
        let confirmed = self.wait().await.and_then(|reply| Ok(reply.outcome?));
        confirmed.map_err(Error::before_sending)
    }

    /// Gets ready for a statement that could end the transaction, or refuses it.
    pub(super) async fn admit(&mut self, class: Class) -> Result<()> {
        let has_work = self.ledger.transaction.is_some_and(|open| open.has_work);
        if class.has(Traits::ROLLS_BACK) && class.has(Traits::DIRTY) {
            return Err(Error::BreaksTransaction(
                "would go on after rolling back the transaction that it is in",
            ));
        } else if class.has(Traits::COMMITS) {
            return self.admit_commit(class, has_work).await;
        } else if class.has(Traits::DROPS_SAVEPOINTS) {
            self.guard.has_witness = false;
            return Ok(());
        }
        // A function cannot end a transaction, and a level that is a savepoint has its witness.
        // Making one would change what a statement that looks back sees, as raw access may.
        let is_outermost = self.guard.depth == 1 && self.guard.begin.is_some();
        let may_end = class.kind == Kind::Other && !class.has(Traits::LOOKS_BACK);
        if has_work && is_outermost && may_end && !self.guard.has_witness {
            self.control(SAVEPOINT, "SAVEPOINT millpond_1").await.map_err(Error::before_sending)?;
            self.guard.has_witness = true;
        }
        Ok(())
    }

    /// Lets a statement commit only if there is nothing to commit, as at the start of a migration.
    async fn admit_commit(&mut self, class: Class, has_work: bool) -> Result<()> {
        if matches!(class.kind, Kind::Begin | Kind::End | Kind::SetsState) {
            return Err(Error::BreaksTransaction("would end the transaction that it is in"));
        } else if has_work || class.has(Traits::COMMITS_OWN_WORK) {
            return Err(Error::BreaksTransaction(
                "could commit the transaction's earlier writes; run it before them, or after the transaction",
            ));
        }
        // Otherwise a write that follows in the same text would commit by itself.
        if self.ledger.autocommit {
            self.control(SETS_AUTOCOMMIT, "SET autocommit = 0")
                .await
                .map_err(Error::before_sending)?;
            self.guard.has_suspended_autocommit = true;
        }
        self.guard.state = State::ToBeginAgain;
        Ok(())
    }

    async fn restore_autocommit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.guard.has_suspended_autocommit) {
            let restored = self.control(SETS_AUTOCOMMIT, "SET autocommit = 1").await;
            // The borrower's later writes would never be committed.
            restored.inspect_err(|_| self.lose(Loss::Retired))?;
        }
        Ok(())
    }
}

/// What follows a commit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Afterwards {
    LeaseGoesOn,
    LeaseEnds,
}

const SAVEPOINT: Class = Class { kind: Kind::Savepoint, traits: Traits::WORKS };
const SETS_AUTOCOMMIT: Class = Class { kind: Kind::Other, traits: Traits::DIRTY };

fn opening(options: &TxOpts) -> Vec<String> {
    let isolation =
        options.isolation_level().map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level}"));
    let access = options.readonly().map(|only| if only { "READ ONLY" } else { "READ WRITE" });
    let snapshot = options.consistent_snapshot().then_some("WITH CONSISTENT SNAPSHOT");
    let traits: Vec<_> = access.into_iter().chain(snapshot).collect();
    isolation.into_iter().chain([format!("START TRANSACTION {}", traits.join(", "))]).collect()
}

impl Transaction<'_> {
    /// Commits, or releases the savepoint. It fails if the server has ended the transaction.
    ///
    /// # Cancel safety
    /// If dropped midway, it may or may not have committed.
    pub async fn commit(self) -> Result<()> {
        self.connection.commit_level(self.depth, Afterwards::LeaseGoesOn).await
    }

    /// Rolls back now.
    ///
    /// # Cancel safety
    /// It is rolled back in any case.
    pub async fn rollback(self) -> Result<()> {
        self.connection.roll_back_level(self.depth).await
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.connection.drop_level(self.depth);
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
