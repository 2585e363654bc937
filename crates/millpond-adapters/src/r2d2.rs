//! The adapter for r2d2's managers.

use std::error::Error;

use millpond::{Condition, Resource};
use r2d2::ManageConnection;

/// An r2d2 manager as a [`Resource`]. Its `is_valid` is both the ping and the reset.
///
/// The manager is called on threads that are meant to block. From async code, use the connections
/// through [`run_blocking`](millpond::Pool::run_blocking).
///
/// ```
/// let manager = r2d2_sqlite::SqliteConnectionManager::memory();
/// let pool = millpond::Pool::builder(millpond_adapters::R2d2::new(manager)).build()?;
/// pool.acquire_blocking()?.execute("CREATE TABLE t (n INT)", [])?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct R2d2<M>(M);

impl<M: ManageConnection> R2d2<M> {
    /// Wraps a manager.
    pub fn new(manager: M) -> Self {
        Self(manager)
    }

    /// The manager.
    pub fn manager(&self) -> &M {
        &self.0
    }
}

impl<M: ManageConnection<Error: Error + Send + Sync>> Resource for R2d2<M> {
    type Item = M::Connection;
    type Error = M::Error;

    async fn create(&self) -> Result<M::Connection, M::Error> {
        self.0.connect()
    }

    async fn ping(&self, connection: &mut M::Connection) -> Result<(), M::Error> {
        self.0.is_valid(connection)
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

    fn is_blocking(&self) -> bool {
        true
    }
}
