//! The handle that runs one statement at a time, with no lease in sight.

use futures::future::BoxFuture;
use millpond::{Lease, Pool};
use mysql_async::prelude::{AsQuery, FromRow, Queryable};
use mysql_async::{Conn, Params};

use crate::connection::Reading;
use crate::error::is_lost;
use crate::sql::{Class, Effect};
use crate::{Connection, Error, MySql};

/// A cloneable handle that runs each statement on a lease of its own.
///
/// A plain read that finds its connection dead is tried once more, on a verified one. Nothing
/// else is ever repeated. Statements that begin or end a transaction, or only set session
/// state, are refused: use [`acquire`](Self::acquire) for those.
///
/// # Cancel safety
/// A cancelled statement is stopped on the server, and may or may not have taken effect.
#[derive(Clone, Debug)]
pub struct MySqlPool(Pool<MySql>);

/// What a write did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The rows that it changed.
    pub affected_rows: u64,
    /// The first id that it made.
    pub last_insert_id: Option<u64>,
}

type Reply<'conn, T> = BoxFuture<'conn, mysql_async::Result<T>>;

impl MySqlPool {
    /// Makes a pool with the default settings, and checks that it can connect.
    ///
    /// # Cancel safety
    /// Dropping the future closes the pool.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        let pool = Pool::builder(MySql::from_url(url)?).build().expect("the defaults are valid");
        pool.warm_up().await?;
        Ok(Self(pool))
    }

    /// Gets a connection of your own, as [`Pool::acquire`] does.
    ///
    /// # Cancel safety
    /// As [`Pool::acquire`].
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease<MySql>, millpond::Error>> + Send {
        self.0.acquire()
    }

    /// The pool underneath, for its stats, `close` and the rest.
    pub fn pool(&self) -> &Pool<MySql> {
        &self.0
    }

    /// Runs a query, and collects its first result set.
    #[track_caller]
    pub fn query<T, Q>(&self, query: Q) -> impl Future<Output = Result<Vec<T>, Error>> + Send
    where
        T: FromRow + Send + 'static,
        Q: AsQuery,
    {
        self.once(query, Params::Empty, |conn, sql, _| conn.query(sql))
    }

    /// Runs a query, and gives its first row.
    #[track_caller]
    pub fn query_first<T, Q>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<Option<T>, Error>> + Send
    where
        T: FromRow + Send + 'static,
        Q: AsQuery,
    {
        self.once(query, Params::Empty, |conn, sql, _| conn.query_first(sql))
    }

    /// Runs a query for what it changes.
    #[track_caller]
    pub fn query_drop<Q: AsQuery>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<Written, Error>> + Send {
        self.once(query, Params::Empty, |conn, sql, _| {
            Box::pin(async move { conn.query_drop(sql).await.map(|()| Written::on(conn)) })
        })
    }

    /// Runs a prepared statement, and collects its first result set.
    #[track_caller]
    pub fn exec<T, S, P>(
        &self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<Vec<T>, Error>> + Send
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params>,
    {
        self.once(statement, params.into(), |conn, sql, params| conn.exec(sql, params))
    }

    /// Runs a prepared statement, and gives its first row.
    #[track_caller]
    pub fn exec_first<T, S, P>(
        &self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<Option<T>, Error>> + Send
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params>,
    {
        self.once(statement, params.into(), |conn, sql, params| conn.exec_first(sql, params))
    }

    /// Runs a prepared statement for what it changes.
    #[track_caller]
    pub fn exec_drop<S, P>(
        &self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<Written, Error>> + Send
    where
        S: AsQuery,
        P: Into<Params>,
    {
        self.once(statement, params.into(), |conn, sql, params| {
            Box::pin(async move { conn.exec_drop(sql, params).await.map(|()| Written::on(conn)) })
        })
    }

    #[track_caller]
    fn once<T: Send>(
        &self,
        query: impl AsQuery,
        params: Params,
        call: impl for<'conn> Fn(&'conn mut Conn, &'conn [u8], Params) -> Reply<'conn, T> + Send + Sync,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        // Made here, where the caller's line is known. They do nothing until polled.
        let (first, second) = (self.0.acquire(), self.0.acquire());
        async move {
            let sql = query.as_query();
            let mut lease = first.await?;
            let class = lease.classify(&sql);
            refuse(class.effect)?;
            if class == Class::plain(Effect::Read) {
                match attempt(&mut lease, class, &sql, params.clone(), &call).await {
                    Err(Error::OutcomeUnknown(_)) => {}
                    outcome => return outcome,
                }
                // Its return ends the ping window of all the others.
                drop(lease);
                lease = second.await?;
            }
            attempt(&mut lease, class, &sql, params, &call).await
        }
    }
}

fn refuse(effect: Effect) -> Result<(), Error> {
    match effect {
        Effect::Begin | Effect::DirtyBegin => Err(Error::NeedsLease("begins a transaction")),
        Effect::End => Err(Error::NeedsLease("ends a transaction")),
        Effect::SetsState => {
            Err(Error::NeedsLease("only sets session state, which would be reset at once"))
        }
        Effect::Read | Effect::Write | Effect::Insert | Effect::Dirty => Ok(()),
    }
}

async fn attempt<T>(
    connection: &mut Connection,
    class: Class,
    sql: &[u8],
    params: Params,
    call: &impl for<'conn> Fn(&'conn mut Conn, &'conn [u8], Params) -> Reply<'conn, T>,
) -> Result<T, Error> {
    let explain =
        |error| if is_lost(&error) { Error::OutcomeUnknown(error) } else { Error::Client(error) };
    let outcome = call(connection.begin(class).await.map_err(explain)?, sql, params).await;
    let output = connection.end(class, Reading::Whole, outcome).map_err(explain)?;
    // Returning the lease would roll back what the caller believes done.
    if connection.ledger.in_transaction {
        if connection.autocommit() {
            return Err(Error::NeedsLease("left a transaction open, which is being rolled back"));
        }
        connection.commit().await.map_err(explain)?;
    }
    Ok(output)
}

impl Written {
    fn on(conn: &Conn) -> Self {
        Self { affected_rows: conn.affected_rows(), last_insert_id: conn.last_insert_id() }
    }
}

impl From<Pool<MySql>> for MySqlPool {
    fn from(pool: Pool<MySql>) -> Self {
        Self(pool)
    }
}
