//! One type for "wherever the caller wants this to run".

use futures::future::Either;
use millpond::Lease;

use crate::connection::{Call, Held, Reply, query_methods, stream_methods};
use crate::{Connection, Error, OwnedTransaction, Postgres, PostgresPool, Result, Transaction};

/// The handle, a lease or a transaction, so that one function serves them all. It takes the place
/// of the client's `GenericClient`.
///
/// ```no_run
/// use millpond_postgres::{Executor, PostgresPool, Result};
///
/// async fn rename(db: impl Into<Executor<'_>>, id: i32, name: &str) -> Result<bool> {
///     Ok(db.into().execute("UPDATE pet SET name = $1 WHERE id = $2", &[&name, &id]).await? > 0)
/// }
///
/// # fn demo(pool: PostgresPool, name: String) { tokio::spawn(async move {
/// rename(&pool, 1, &name).await?;
/// let mut tx = pool.begin().await?;
/// rename(&mut tx, 2, &name).await?;
/// tx.commit().await
/// # }); }
/// ```
#[derive(Debug)]
pub struct Executor<'a>(Either<&'a PostgresPool, &'a mut Connection>);

impl Executor<'_> {
    /// As [`PostgresPool::transaction`] on the handle, and [`Connection::in_transaction`]
    /// otherwise, which inside a transaction is a savepoint.
    pub async fn transaction<T, E: From<Error>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        match &mut self.0 {
            Either::Left(pool) => pool.transaction(work).await,
            Either::Right(connection) => connection.in_transaction(work).await,
        }
    }

    #[track_caller]
    fn call<'a>(&'a self, call: Call<'a>) -> impl Future<Output = Result<Reply>> + Send {
        match &self.0 {
            Either::Left(pool) => Either::Left(pool.call(call)),
            Either::Right(connection) => Either::Right(connection.call(call)),
        }
    }

    #[track_caller]
    fn hold(&mut self) -> impl Future<Output = Result<Held<'_>>> + Send {
        let way = match &mut self.0 {
            Either::Left(pool) => Either::Left(pool.hold()),
            Either::Right(connection) => Either::Right(Held::Borrowed(connection)),
        };
        async move {
            match way {
                Either::Left(holding) => holding.await,
                Either::Right(held) => Ok(held),
            }
        }
    }
}

query_methods!(Executor<'_>);
stream_methods!(Executor<'_>, 'a, 'a, mut);

impl<'a> From<&'a PostgresPool> for Executor<'a> {
    fn from(pool: &'a PostgresPool) -> Self {
        Self(Either::Left(pool))
    }
}

/// So that one function can pass its executor on to several others.
impl<'a> From<&'a mut Executor<'_>> for Executor<'a> {
    fn from(executor: &'a mut Executor<'_>) -> Self {
        match &mut executor.0 {
            Either::Left(pool) => Self(Either::Left(pool)),
            Either::Right(connection) => Self(Either::Right(connection)),
        }
    }
}

macro_rules! from_connections {
    ($($Source:ty),*) => {$(
        impl<'a> From<&'a mut $Source> for Executor<'a> {
            fn from(source: &'a mut $Source) -> Self {
                Self(Either::Right(source))
            }
        }
    )*};
}
from_connections!(Connection, Lease<Postgres>, Transaction<'_>, OwnedTransaction);
