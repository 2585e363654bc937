//! Transactions: a guard, and a closure form.

use std::ops::{Deref, DerefMut};

use mysql_async::prelude::Queryable;
use mysql_async::{DriverError, Error, Result, TxOpts};

use crate::Connection;
use crate::connection::{Guard, ROLLBACK, Reading};
use crate::sql::{Class, Effect};

/// An open transaction, which derefs to its [`Connection`]. If it is dropped, it is rolled back
/// before the lease's next statement, or when the lease ends.
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction<'lease>(&'lease mut Connection);

impl Connection {
    /// Begins a transaction, in one round trip whatever the options.
    ///
    /// # Cancel safety
    /// As for any other call.
    pub async fn start_transaction(&mut self, options: TxOpts) -> Result<Transaction<'_>> {
        if self.guard == Guard::Open {
            return Err(DriverError::NestedTransaction.into());
        }
        let isolation = options
            .isolation_level()
            .map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level};"));
        let access = options.readonly().map(|only| if only { "READ ONLY" } else { "READ WRITE" });
        let snapshot = options.consistent_snapshot().then_some("WITH CONSISTENT SNAPSHOT");
        let traits: Vec<_> = access.into_iter().chain(snapshot).collect();
        let sql =
            format!("{}START TRANSACTION {}", isolation.unwrap_or_default(), traits.join(", "));

        let begun = self.control(Effect::Begin, &sql).await;
        // The isolation level would wait for the next transaction, whoever begins it.
        self.ledger.is_dirty |= begun.is_err();
        begun?;
        self.guard = Guard::Open;
        Ok(Transaction(self))
    }

    /// Runs `work` in a transaction, which is committed if it returns `Ok` and rolled back if not.
    ///
    /// ```no_run
    /// # use millpond_mysql::mysql_async::Result;
    /// # async fn pay(lease: &mut millpond_mysql::Connection) -> Result<()> {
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
        work: impl AsyncFnOnce(&mut Self) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mut transaction = self.start_transaction(TxOpts::default()).await?;
        let outcome = work(&mut transaction).await;
        match &outcome {
            Ok(_) => transaction.commit().await?,
            // The work's error is the one to tell. A rollback that fails is tried again later.
            Err(_) => _ = transaction.rollback().await,
        }
        outcome
    }

    pub(crate) async fn commit(&mut self) -> Result<()> {
        self.control(Effect::End, "COMMIT AND NO CHAIN NO RELEASE").await
    }

    async fn control(&mut self, effect: Effect, sql: &str) -> Result<()> {
        let class = Class::plain(effect);
        let outcome = self.begin(class).await?.query_drop(sql).await;
        self.end(class, Reading::Whole, outcome)
    }
}

impl Transaction<'_> {
    /// Commits.
    ///
    /// # Cancel safety
    /// If dropped midway, it may or may not have committed.
    pub async fn commit(self) -> Result<()> {
        self.0.commit().await?;
        self.0.guard = Guard::None;
        Ok(())
    }

    /// Rolls back now.
    ///
    /// # Cancel safety
    /// It is rolled back in any case.
    pub async fn rollback(self) -> Result<()> {
        self.0.control(Effect::End, ROLLBACK).await?;
        self.0.guard = Guard::None;
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.0.guard == Guard::Open {
            self.0.guard = Guard::Dropped;
        }
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.0
    }
}
