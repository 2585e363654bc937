//! The item: a connection that the borrower's own task drives.

mod between_leases;
mod caching;
mod calls;
mod cancel_token;
mod catalogue;
mod copy_in;
mod dial;
mod inspector;
mod line;
mod link;
mod portal;
mod queries;
mod request;
mod streams;
mod transaction;

use std::fmt;
use std::sync::Arc;

use tokio::sync::Mutex;

pub use cancel_token::CancelToken;
pub use copy_in::{BinaryCopyIn, CopyInSink};
pub(crate) use dial::Shared;
pub(crate) use link::Link;
pub use portal::Portal;
pub(crate) use queries::{Owned, query_methods};
pub use queries::{Statement, ToStatement};
pub(crate) use request::{Call, Params, Reply, Want};
pub use streams::RowStream;
pub(crate) use streams::{Held, stream_methods};
pub use transaction::{Transaction, TransactionBuilder, TransactionOptions};

use crate::{Result, Tenant};

/// An exclusive connection, with the methods of the client's `Client` under the same names.
///
/// Statements are prepared once and cached by their text. Calls that are made side by side run one
/// after the other, in the order in which they were first polled.
///
/// ```no_run
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let lease = pool.acquire().await?;
/// lease.batch_execute("SET TIME ZONE 'Asia/Tokyo'").await?; // Undone on return.
/// let row = lease.query_one("SELECT born::text FROM pet WHERE id = $1", &[&7]).await?;
/// println!("{}", row.try_get::<_, &str>(0)?);
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// A call that is dropped midway may or may not take effect, but never in part. If it is still
/// running 200 ms after the lease's next call or its end, it is stopped on the server, which aborts
/// the transaction that it is in. The connection is kept.
pub struct Connection(Mutex<Link>);

impl Connection {
    pub(crate) async fn open(shared: Arc<Shared>) -> Result<Self> {
        Ok(Self(Link::open(shared).await?.into()))
    }

    pub(crate) fn link(&mut self) -> &mut Link {
        self.0.get_mut()
    }

    pub(crate) async fn call(&self, call: Call<'_>) -> Result<Reply> {
        self.0.lock().await.call(call).await
    }

    /// Runs the rest of the lease as this tenant, at no round trip. To replace an earlier tenant,
    /// the session is cleaned first, so that nothing passes from one to the other.
    ///
    /// ```no_run
    /// # use millpond_postgres::{PostgresPool, Result, Tenant};
    /// # async fn demo(pool: PostgresPool, shop: &str) -> Result<()> {
    /// let mut lease = pool.acquire().await?;
    /// lease.set_tenant(Tenant::new().role("shopkeeper").set("app.shop", shop))?;
    /// lease.execute("DELETE FROM basket", &[]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Inside a transaction, whose rollback would undo it, and for the role `none`, which to the
    /// server means the login's own.
    pub fn set_tenant(&mut self, tenant: impl Into<Arc<Tenant>>) -> Result<()> {
        self.link().set_tenant(tenant.into())
    }

    /// Proves that the server still answers, in one round trip.
    pub async fn check_connection(&self) -> Result<()> {
        self.batch_execute("").await
    }

    /// Has every connection of the pool forget its statements and types now, rather than when it
    /// notices another client's migration.
    pub fn clear_type_cache(&mut self) {
        self.link().shared.schema.note_change();
    }

    /// Whether the connection is known to be lost.
    pub fn is_closed(&self) -> bool {
        self.0.try_lock().is_ok_and(|link| link.line.pump.wire().loss().is_some())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
