//! The handle that runs one statement or one transaction at a time, with no lease in sight.

mod executor;
mod listen;
mod transaction;

use std::sync::Arc;

use futures::TryFutureExt;
use millpond::{Lease, Pool};

pub use executor::Executor;
pub use listen::{Event, Subscription};
pub use transaction::OwnedTransaction;

use crate::connection::{Call, Held, Reply, query_methods, stream_methods};
use crate::{Error, Postgres, Result, Tenant};

/// A cloneable handle that runs each statement on a lease of its own.
///
/// A statement that would mislead without a lease is refused: one that begins or ends a
/// transaction, only sets session state, or takes a session's lock.
///
/// ```no_run
/// # async fn demo() -> millpond_postgres::Result<()> {
/// let pool = millpond_postgres::PostgresPool::connect("postgres://app:secret@127.0.0.1/shop").await?;
/// pool.execute("INSERT INTO pet (name) VALUES ($1)", &[&"Rex"]).await?;
/// let names: Vec<String> = pool.query_scalar("SELECT name FROM pet", &[]).await?;
/// pool.close().await;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// A cancelled statement is stopped on the server, and takes effect whole or not at all.
#[derive(Clone, Debug)]
pub struct PostgresPool {
    pool: Pool<Postgres>,
    tenant: Option<Arc<Tenant>>,
}

impl PostgresPool {
    /// Makes a pool with the default settings, and checks that it can connect.
    ///
    /// # Cancel safety
    /// Dropping the future closes the pool.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Ok(millpond_driver::connect(Postgres::from_url(url)?)?.await?.into())
    }

    /// A handle on the same pool, whose every statement, transaction and lease has this [`Tenant`].
    pub fn with_tenant(&self, tenant: impl Into<Arc<Tenant>>) -> Self {
        let tenant = tenant.into().replacing(self.tenant.as_deref());
        Self { pool: self.pool.clone(), tenant: Some(tenant) }
    }

    /// Gets a connection of your own, as [`Pool::acquire`] does.
    ///
    /// # Cancel safety
    /// As [`Pool::acquire`].
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease<Postgres>>> + Send {
        let acquire = self.pool.acquire();
        async move {
            let mut lease = acquire.await?;
            self.tenant.iter().try_for_each(|tenant| lease.set_tenant(tenant.clone()))?;
            Ok(lease)
        }
    }

    /// Refuses new callers, and waits until every connection is back and closed, as
    /// [`Pool::close`] does.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// The pool underneath, for its stats, `resize` and the rest. Its own leases have no tenant.
    pub fn pool(&self) -> &Pool<Postgres> {
        &self.pool
    }

    #[track_caller]
    fn hold(&self) -> impl Future<Output = Result<Held<'static>>> + Send {
        self.acquire().map_ok(Held::Owned)
    }

    #[track_caller]
    fn call<'a>(&'a self, call: Call<'a>) -> impl Future<Output = Result<Reply>> + Send {
        // Made here, where the caller's line is known. They do nothing until polled.
        let (mut acquire, mut spare) = (self.acquire(), Some(self.acquire()));
        async move {
            loop {
                let outcome = acquire.await?.link().call(Call { is_alone: true, ..call }).await;
                match (outcome, spare.take()) {
                    // The server is away. Unlike a lease, the handle can wait for the pool to find one.
                    (Err(Error::NotConnected(_)), Some(again)) => acquire = again,
                    (outcome, _) => return outcome,
                }
            }
        }
    }
}

query_methods!(PostgresPool);
stream_methods!(PostgresPool, 'a, 'static);

impl From<Pool<Postgres>> for PostgresPool {
    fn from(pool: Pool<Postgres>) -> Self {
        Self { pool, tenant: None }
    }
}
