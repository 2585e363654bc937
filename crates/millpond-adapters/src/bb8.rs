//! The adapter for bb8's managers.

use std::error::Error;

use bb8::ManageConnection;
use millpond::{Condition, Resource};

/// A bb8 manager as a [`Resource`]. Its `is_valid` is both the ping and the reset.
///
/// ```
/// use diesel_async::{AsyncMysqlConnection, pooled_connection::AsyncDieselConnectionManager};
///
/// let manager = AsyncDieselConnectionManager::<AsyncMysqlConnection>::new("mysql://127.0.0.1/app");
/// let pool = millpond::Pool::builder(millpond_adapters::Bb8::new(manager)).build()?;
/// # Ok::<_, millpond::BuildError>(())
/// ```
#[derive(Debug)]
pub struct Bb8<M>(M);

impl<M: ManageConnection> Bb8<M> {
    /// Wraps a manager.
    pub fn new(manager: M) -> Self {
        Self(manager)
    }

    /// The manager.
    pub fn manager(&self) -> &M {
        &self.0
    }
}

impl<M: ManageConnection<Error: Error + Send + Sync>> Resource for Bb8<M> {
    type Item = M::Connection;
    type Error = M::Error;

    async fn create(&self) -> Result<M::Connection, M::Error> {
        self.0.connect().await
    }

    async fn ping(&self, connection: &mut M::Connection) -> Result<(), M::Error> {
        self.0.is_valid(connection).await
    }

    /// Managers also call a connection broken for an open transaction, which says nothing about
    /// the others. So it is `Dirty`, and stays so, which closes it alone.
    fn condition(&self, connection: &mut M::Connection) -> Condition {
        if self.0.has_broken(connection) { Condition::Dirty } else { Condition::Clean }
    }

    async fn reset(&self, connection: &mut M::Connection) -> Result<Condition, M::Error> {
        if self.0.has_broken(connection) {
            return Ok(Condition::Dirty);
        }
        self.ping(connection).await.map(|()| Condition::Clean)
    }

    fn resets_after_every_lease(&self) -> bool {
        true
    }
}
