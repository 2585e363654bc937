//! One type for "wherever the caller wants this to run".

use futures::future::Either;
use millpond::Lease;
use mysql_async::prelude::{AsQuery, FromRow};
use mysql_async::{Params, Row};

use crate::connection::{Input, Want, query_methods};
use crate::{Connection, Error, MySql, MySqlPool, OwnedTransaction, Result, Transaction, Written};

/// The handle, a lease or a transaction, so that one function serves them all. Unlike the client's
/// `Queryable`, it shows the driver the SQL, and so keeps the statement cache.
///
/// ```no_run
/// use millpond_mysql::{Executor, MySqlPool, Result};
///
/// async fn rename(db: impl Into<Executor<'_>>, id: u64, name: &str) -> Result<bool> {
///     let mut db = db.into();
///     Ok(db.exec_drop("UPDATE pet SET name = ? WHERE id = ?", (name, id)).await?.affected_rows > 0)
/// }
///
/// # async fn demo(pool: MySqlPool) -> Result<()> {
/// rename(&pool, 1, "Rex").await?;
/// let mut tx = pool.begin().await?;
/// rename(&mut tx, 2, "Tom").await?;
/// tx.commit().await
/// # }
/// ```
#[derive(Debug)]
pub struct Executor<'a>(Target<'a>);

#[derive(Debug)]
enum Target<'a> {
    Handle(&'a MySqlPool),
    Connection(&'a mut Connection),
}

impl Executor<'_> {
    query_methods!(Written, std::convert::identity, mut);

    /// As [`MySqlPool::transaction`] on the handle, and [`Connection::transaction`] otherwise,
    /// which inside a transaction is a savepoint.
    pub async fn transaction<T, E: From<Error>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        match &mut self.0 {
            Target::Handle(pool) => pool.transaction(work).await,
            Target::Connection(connection) => connection.transaction(work).await,
        }
    }

    #[track_caller]
    fn fold<T: FromRow, U: Send, O>(
        &mut self,
        query: impl AsQuery,
        input: Input,
        want: Want,
        init: U,
        step: impl FnMut(U, T) -> U + Send,
        finish: impl FnOnce(U, Written) -> O + Send,
    ) -> impl Future<Output = Result<O>> + Send {
        match &mut self.0 {
            Target::Handle(pool) => Either::Left(pool.fold(query, input, want, init, step, finish)),
            Target::Connection(own) => {
                Either::Right(own.fold(query, input, want, init, step, finish))
            }
        }
    }
}

impl<'a> From<&'a MySqlPool> for Executor<'a> {
    fn from(pool: &'a MySqlPool) -> Self {
        Self(Target::Handle(pool))
    }
}

/// So that one function can pass its executor on to several others.
impl<'a> From<&'a mut Executor<'_>> for Executor<'a> {
    fn from(executor: &'a mut Executor<'_>) -> Self {
        Self(match &mut executor.0 {
            Target::Handle(pool) => Target::Handle(pool),
            Target::Connection(connection) => Target::Connection(connection),
        })
    }
}

macro_rules! from_connections {
    ($($Source:ty),*) => {$(
        impl<'a> From<&'a mut $Source> for Executor<'a> {
            fn from(source: &'a mut $Source) -> Self {
                Self(Target::Connection(source))
            }
        }
    )*};
}
from_connections!(Connection, Lease<MySql>, Transaction<'_>, OwnedTransaction);
