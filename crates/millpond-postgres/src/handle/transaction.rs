//! Transactions that bring their own lease.

use std::ops::{Deref, DerefMut};

use millpond::Lease;

use crate::{Connection, Error, Postgres, PostgresPool, Result, TransactionOptions};

/// A transaction that owns its lease, so that it can be returned or kept in a struct. It derefs to
/// its [`Connection`], and is rolled back if it is dropped.
///
/// ```no_run
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let tx = pool.begin().await?;
/// tx.execute("UPDATE stock SET count = count - 1 WHERE item = $1", &[&7]).await?;
/// tx.commit().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct OwnedTransaction(Lease<Postgres>);

impl PostgresPool {
    /// Begins a transaction on a lease of its own. The server hears of it with its first statement.
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<OwnedTransaction>> + Send {
        self.begin_with(TransactionOptions::new())
    }

    /// The same, with options such as the isolation level.
    #[track_caller]
    pub fn begin_with(
        &self,
        options: TransactionOptions,
    ) -> impl Future<Output = Result<OwnedTransaction>> + Send {
        let acquire = self.acquire();
        async move {
            let mut lease = acquire.await?;
            lease.link().open_level(options).await.map(|_| OwnedTransaction(lease))
        }
    }

    /// Acquires a lease, runs `work` in a transaction, and commits if that returns `Ok`.
    ///
    /// After a deadlock or a serialization failure it starts over, up to eight times in all. So
    /// `work` should do nothing outside the database that cannot be repeated. Its error may be any
    /// type that converts from this driver's.
    ///
    /// ```no_run
    /// async fn pay(pool: &millpond_postgres::PostgresPool, to: &str) -> millpond_postgres::Result<u64> {
    ///     pool.transaction(async |tx| {
    ///         tx.execute("UPDATE account SET cents = cents - 5 WHERE name = 'till'", &[]).await?;
    ///         tx.execute("UPDATE account SET cents = cents + 5 WHERE name = $1", &[&to]).await
    ///     })
    ///     .await
    /// }
    /// # fn spawned(pool: millpond_postgres::PostgresPool, to: String) {
    /// #     tokio::spawn(async move { pay(&pool, &to).await });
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
        self.transaction_with(TransactionOptions::new(), work)
    }

    /// The same, with options such as the isolation level.
    #[track_caller]
    pub fn transaction_with<T, E: From<Error>>(
        &self,
        options: TransactionOptions,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, E> + Clone,
    ) -> impl Future<Output = Result<T, E>> {
        let acquire = self.acquire();
        async move { acquire.await?.in_transaction_with(options, work).await }
    }
}

impl OwnedTransaction {
    /// Commits, and returns the lease. If an error has aborted it, it rolls back and fails.
    ///
    /// # Cancel safety
    /// If dropped midway, it may or may not have committed.
    pub async fn commit(mut self) -> Result<()> {
        self.link().commit_level(1).await
    }

    /// Rolls back, waits until that is done, and returns the lease.
    ///
    /// # Cancel safety
    /// It is rolled back in any case.
    pub async fn rollback(mut self) -> Result<()> {
        self.link().roll_back_level(1).await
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
