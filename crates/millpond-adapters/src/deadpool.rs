//! The adapter for deadpool's managers.

use std::borrow::Cow;
use std::error::Error;
use std::time::{Duration, Instant};

use deadpool::managed::{Manager, Metrics, RecycleError};
use millpond::{CloseReason, Condition, Resource, Usage};

/// A deadpool manager as a [`Resource`]. Its `recycle` is both the ping and the reset.
///
/// ```
/// use diesel_async::{AsyncMysqlConnection, pooled_connection::AsyncDieselConnectionManager};
///
/// let manager = AsyncDieselConnectionManager::<AsyncMysqlConnection>::new("mysql://127.0.0.1/app");
/// let pool = millpond::Pool::builder(millpond_adapters::Deadpool::new(manager)).build()?;
/// # Ok::<_, millpond::BuildError>(())
/// ```
#[derive(Debug)]
pub struct Deadpool<M>(M);

/// Why a deadpool manager gave no connection, or did not keep one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeadpoolError<E> {
    /// The manager's own error.
    #[error("{0}")]
    Backend(#[from] E),
    /// `recycle` rejected the connection with this message.
    #[error("{0}")]
    Rejected(Cow<'static, str>),
}

impl<M: Manager> Deadpool<M> {
    /// Wraps a manager.
    pub fn new(manager: M) -> Self {
        Self(manager)
    }

    /// The manager.
    pub fn manager(&self) -> &M {
        &self.0
    }
}

impl<M> Resource for Deadpool<M>
where
    M: Manager<Type: 'static, Error: Error + Sync + 'static> + 'static,
{
    type Item = M::Type;
    type Error = DeadpoolError<M::Error>;

    async fn create(&self) -> Result<M::Type, Self::Error> {
        Ok(self.0.create().await?)
    }

    async fn ping(&self, item: &mut M::Type) -> Result<(), Self::Error> {
        let metrics = metrics(Usage::current().unwrap_or_default());
        self.0.recycle(item, &metrics).await.map_err(|error| match error {
            RecycleError::Backend(error) => DeadpoolError::Backend(error),
            RecycleError::Message(message) => DeadpoolError::Rejected(message),
        })
    }

    async fn reset(&self, item: &mut M::Type) -> Result<Condition, Self::Error> {
        match self.ping(item).await {
            Ok(()) => Ok(Condition::Clean),
            // Such as an open transaction, which says nothing about the other connections.
            Err(DeadpoolError::Rejected(_)) => Ok(Condition::Dirty),
            Err(error) => Err(error),
        }
    }

    async fn close(&self, mut item: M::Type, _: CloseReason) {
        self.0.detach(&mut item);
    }

    fn resets_after_every_lease(&self) -> bool {
        true
    }
}

/// A manager may decide by these whether a connection is too old, or needs a check.
fn metrics(usage: Usage) -> Metrics {
    let now = Instant::now();
    let ago = |span: Duration| now.checked_sub(span).unwrap_or(now);
    Metrics {
        created: ago(usage.age),
        recycled: (usage.leases > 0).then(|| ago(usage.idle)),
        recycle_count: usize::try_from(usage.leases.saturating_sub(1)).unwrap_or(usize::MAX),
    }
}
