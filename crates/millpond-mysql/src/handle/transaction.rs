//! Transactions that bring their own lease.

use std::ops::{Deref, DerefMut};

use millpond::Lease;
use millpond_driver::Attempts;
use mysql_async::TxOpts;

use crate::connection::Afterwards;
use crate::{Connection, Error, MySql, MySqlPool, Result};

/// A transaction that owns its lease, so that it can be returned or kept in a struct. It derefs to
/// its [`Connection`], and is rolled back if it is dropped.
///
/// ```no_run
/// # async fn demo(pool: millpond_mysql::MySqlPool) -> millpond_mysql::Result<()> {
/// let mut tx = pool.begin().await?;
/// tx.exec_drop("UPDATE stock SET count = count - 1 WHERE item = ?", (7,)).await?;
/// tx.commit().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct OwnedTransaction(Lease<MySql>);

impl MySqlPool {
    /// Begins a transaction on a lease of its own.
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<OwnedTransaction>> + Send {
        self.begin_with(TxOpts::default())
    }

    /// The same, with options such as the isolation level.
    #[track_caller]
    pub fn begin_with(
        &self,
        options: TxOpts,
    ) -> impl Future<Output = Result<OwnedTransaction>> + Send {
        let acquire = self.acquire();
        async move {
            let mut lease = acquire.await?;
            lease.open_level(&options).await?;
            Ok(OwnedTransaction(lease))
        }
    }

    /// Acquires a lease, runs `work` in a transaction, and commits if that returns `Ok`.
    ///
    /// If the server rolls it back after a deadlock, it starts over, up to eight times in all. So
    /// `work` should do nothing outside the database that cannot be repeated. Its error may be any
    /// type that converts from this driver's.
    ///
    /// ```no_run
    /// # async fn pay(pool: millpond_mysql::MySqlPool) -> millpond_mysql::Result<()> {
    /// pool.transaction(async |tx| {
    ///     tx.exec_drop("UPDATE account SET cents = cents - ? WHERE id = ?", (5, 1)).await?;
    ///     tx.exec_drop("UPDATE account SET cents = cents + ? WHERE id = ?", (5, 2)).await
    /// })
    /// .await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    /// It is rolled back, unless the commit was already on its way.
    #[track_caller]
    pub fn transaction<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, E> + Clone,
    ) -> impl Future<Output = Result<T, E>> {
        self.transaction_with(TxOpts::default(), work)
    }

    /// The same, with options such as the isolation level.
    #[track_caller]
    pub fn transaction_with<T, E: From<Error>>(
        &self,
        options: TxOpts,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, E> + Clone,
    ) -> impl Future<Output = Result<T, E>> {
        let acquire = self.acquire();
        async move {
            let (mut lease, mut attempts) = (acquire.await?, Attempts::default());
            loop {
                let (outcome, lost_deadlock) =
                    lease.attempt(&options, Afterwards::LeaseEnds, work.clone()).await;
                if !(lost_deadlock && attempts.again().await) {
                    return outcome;
                }
            }
        }
    }
}

impl OwnedTransaction {
    /// Commits, and returns the lease. It fails if the server has ended the transaction.
    ///
    /// # Cancel safety
    /// If dropped midway, it may or may not have committed.
    pub async fn commit(mut self) -> Result<()> {
        self.0.commit_level(1, Afterwards::LeaseEnds).await
    }

    /// Rolls back now, and returns the lease.
    ///
    /// # Cancel safety
    /// It is rolled back in any case.
    pub async fn rollback(mut self) -> Result<()> {
        self.0.roll_back_level(1).await
    }
}

impl Deref for OwnedTransaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for OwnedTransaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}
