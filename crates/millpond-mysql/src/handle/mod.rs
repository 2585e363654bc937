//! The handle that runs one statement or one transaction at a time, with no lease in sight.

mod executor;
mod transaction;

use futures::TryFutureExt;
use millpond::{Lease, Pool};
use mysql_async::prelude::{AsQuery, FromRow};
use mysql_async::{Params, Row};

pub use executor::Executor;
pub use transaction::OwnedTransaction;

use crate::connection::{Call, Input, Want, query_methods};
use crate::{Error, MySql, Result, RowStream, Written};

/// A cloneable handle that runs each statement on a lease of its own.
///
/// A statement that would mislead without a lease is refused: one that begins or ends a
/// transaction, only sets session state, takes a lock or speaks of an earlier statement.
///
/// ```no_run
/// # async fn demo() -> millpond_mysql::Result<()> {
/// let pool = millpond_mysql::MySqlPool::connect("mysql://app:secret@127.0.0.1/shop").await?;
/// let written = pool.exec_drop("INSERT INTO pet (name) VALUES (?)", ("Rex",)).await?;
/// let names: Vec<String> = pool.query("SELECT name FROM pet").await?;
/// println!("{:?} is among {names:?}", written.last_insert_id);
/// pool.close().await;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// A cancelled read is stopped on the server. A cancelled write runs to its end, or not at all.
#[derive(Clone, Debug)]
pub struct MySqlPool(Pool<MySql>);

impl MySqlPool {
    /// Makes a pool with the default settings, and checks that it can connect.
    ///
    /// # Cancel safety
    /// Dropping the future closes the pool.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Ok(Self(millpond_driver::connect(MySql::from_url(url)?)?.await?))
    }

    /// Gets a connection of your own, as [`Pool::acquire`] does.
    ///
    /// # Cancel safety
    /// As [`Pool::acquire`].
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease<MySql>>> + Send {
        self.0.acquire().map_err(Error::Acquire)
    }

    /// Refuses new callers, and waits until every connection is back and closed, as
    /// [`Pool::close`] does.
    pub async fn close(&self) {
        self.0.close().await;
    }

    /// The pool underneath, for its stats, `resize` and the rest.
    pub fn pool(&self) -> &Pool<MySql> {
        &self.0
    }

    query_methods!(Written, std::convert::identity);

    /// Runs a query, and streams its first result set on a lease that the stream owns. An error
    /// up to the first row is returned here.
    #[track_caller]
    pub fn query_stream<T, Q>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<RowStream<'static, T>>> + Send
    where
        T: FromRow + Send + 'static,
        Q: AsQuery,
    {
        self.stream(query, Input::Text)
    }

    /// The same, for a prepared statement.
    #[track_caller]
    pub fn exec_stream<T, S, P>(
        &self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<RowStream<'static, T>>> + Send
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params>,
    {
        self.stream(statement, Input::Params(params.into()))
    }

    #[track_caller]
    fn stream<T: FromRow + Send + 'static>(
        &self,
        query: impl AsQuery,
        input: Input,
    ) -> impl Future<Output = Result<RowStream<'static, T>>> + Send {
        let acquire = self.acquire();
        async move {
            let mut lease = acquire.await?;
            lease.open_rows(&query.as_query(), input, true).await?;
            RowStream::owning(lease).await
        }
    }

    #[track_caller]
    fn fold<T: FromRow, U: Send, O>(
        &self,
        query: impl AsQuery,
        input: Input,
        want: Want,
        init: U,
        mut step: impl FnMut(U, T) -> U + Send,
        finish: impl FnOnce(U, Written) -> O + Send,
    ) -> impl Future<Output = Result<O>> + Send {
        // Made here, where the caller's line is known. They do nothing until polled.
        let (mut acquire, mut spare) = (self.acquire(), Some(self.acquire()));
        async move {
            let (sql, mut folded) = (query.as_query(), Some(init));
            let mut call = Call { sql: &sql, input, want, is_alone: true };
            loop {
                let outcome = acquire.await?.fold_call(&mut call, &mut folded, &mut step).await;
                match (outcome, spare.take()) {
                    // The server is away. Unlike a lease, the handle can wait for the pool to find one.
                    (Err(error @ Error::NotConnected(_)), Some(again)) if !error.is_timeout() => {
                        acquire = again
                    }
                    (outcome, _) => {
                        return Ok(finish(folded.expect("each step puts it back"), outcome?));
                    }
                }
            }
        }
    }
}

impl From<Pool<MySql>> for MySqlPool {
    fn from(pool: Pool<MySql>) -> Self {
        Self(pool)
    }
}
