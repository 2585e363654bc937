//! The client's methods, written once for a lease, the handle and an executor.

use std::fmt;
use std::sync::Arc;

use bytes::BytesMut;
use tokio_postgres::types::{BorrowToSql, Format, FromSqlOwned, IsNull, ToSql, Type};
use tokio_postgres::{Column, Row, SimpleQueryMessage};

use super::{Call, Connection, Params, Reply, Want};
use crate::{Error, Result};

/// A statement that the server has checked and described. It stands for its text, so it works on
/// any lease and on the handle, and after a migration.
///
/// ```no_run
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let by_id = pool.prepare("SELECT name FROM pet WHERE id = $1").await?;
/// assert_eq!(by_id.columns()[0].name(), "name");
/// let name: String = pool.query_one_scalar(&by_id, &[&7]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Statement {
    sql: Arc<str>,
    types: Arc<[Type]>,
    pub(super) described: tokio_postgres::Statement,
}

impl Statement {
    /// The types of its parameters, when it was prepared.
    pub fn params(&self) -> &[Type] {
        self.described.params()
    }

    /// The columns of its rows, when it was prepared.
    pub fn columns(&self) -> &[Column] {
        self.described.columns()
    }
}

/// SQL text, or a [`Statement`].
pub trait ToStatement {
    /// The text, and the types that were named for its first parameters.
    fn text_and_types(&self) -> (&str, &[Type]);
}

impl ToStatement for str {
    fn text_and_types(&self) -> (&str, &[Type]) {
        (self, &[])
    }
}

impl ToStatement for String {
    fn text_and_types(&self) -> (&str, &[Type]) {
        (self, &[])
    }
}

impl ToStatement for Statement {
    fn text_and_types(&self) -> (&str, &[Type]) {
        (&self.sql, &self.types)
    }
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        statement: &'a (impl ToStatement + ?Sized),
        params: Params<'a>,
        want: Want,
    ) -> Self {
        let (sql, types) = statement.text_and_types();
        Self { sql, types, params, want, is_alone: false }
    }
}

const WANTED: &str = "a reply is of the kind that was wanted";

impl Reply {
    pub(crate) fn rows(self) -> Result<Vec<Row>> {
        if let Self::Rows(rows) = self { Ok(rows) } else { unreachable!("{WANTED}") }
    }

    pub(crate) fn optional(self) -> Result<Option<Row>> {
        if let Self::Row(row) = self { Ok(row) } else { unreachable!("{WANTED}") }
    }

    pub(crate) fn one(self) -> Result<Row> {
        Ok(self.optional()?.expect(WANTED))
    }

    pub(crate) fn count(self) -> Result<u64> {
        if let Self::Count(count) = self { Ok(count) } else { unreachable!("{WANTED}") }
    }

    pub(crate) fn messages(self) -> Result<Vec<SimpleQueryMessage>> {
        if let Self::Simple(messages) = self { Ok(messages) } else { unreachable!("{WANTED}") }
    }

    pub(crate) fn statement(self, sql: &str, types: &[Type]) -> Result<Statement> {
        let Self::Statement(described) = self else { unreachable!("{WANTED}") };
        Ok(Statement { sql: sql.into(), types: types.into(), described })
    }

    pub(crate) fn scalar<T: FromSqlOwned>(row: Row) -> Result<T> {
        if row.len() == 1 { Ok(row.try_get(0)?) } else { Err(Error::ColumnCount(row.len())) }
    }
}

/// A parameter from an iterator, in the form that a slice of parameters has.
struct Borrowed<P>(P);

/// The parameters of a `_raw` method.
pub(crate) struct Owned<P>(Vec<Borrowed<P>>);

impl<P: BorrowToSql + Sync> Owned<P> {
    pub(crate) fn new(params: impl IntoIterator<Item = P>) -> Self {
        Self(params.into_iter().map(Borrowed).collect())
    }

    pub(crate) fn list(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.0.iter().map(|param| param as _).collect()
    }
}

impl<P: BorrowToSql> ToSql for Borrowed<P> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, crate::error::Cause> {
        self.to_sql_checked(kind, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn to_sql_checked(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, crate::error::Cause> {
        self.0.borrow_to_sql().to_sql_checked(kind, out)
    }

    fn encode_format(&self, kind: &Type) -> Format {
        self.0.borrow_to_sql().encode_format(kind)
    }
}

impl<P: BorrowToSql> fmt::Debug for Borrowed<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.borrow_to_sql().fmt(f)
    }
}

/// Gives the methods to a type that has `fn call(&self, Call) -> impl Future<Output = Result<Reply>>`.
macro_rules! query_methods {
    ($Type:ty) => { const _: () = {
        use futures::{FutureExt, TryFutureExt};
        use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
        use tokio_postgres::{Row, SimpleQueryMessage};
        use $crate::connection::{Call, Params, Reply, Want};
        use $crate::{Result, Statement, ToStatement};

        impl $Type {
            query_methods! { @plain
                /// Runs a statement, and returns its rows.
                query -> Vec<Row>, Rows, Reply::rows;
                /// Runs a statement that must return exactly one row.
                query_one -> Row, One, Reply::one;
                /// Runs a statement that may return at most one row.
                query_opt -> Option<Row>, Optional, Reply::optional;
                /// Runs a statement, and returns how many rows it changed.
                execute -> u64, Count, Reply::count;
                /// As `query`, for the values of a single column.
                query_scalar<T> -> Vec<T>, Rows, |it: Reply| it.rows()?.into_iter().map(Reply::scalar).collect();
                /// As `query_one`, for the value of a single column.
                query_one_scalar<T> -> T, One, |it: Reply| Reply::scalar(it.one()?);
                /// As `query_opt`, for the value of a single column.
                query_opt_scalar<T> -> Option<T>, Optional, |it: Reply| it.optional()?.map(Reply::scalar).transpose();
            }
            query_methods! { @typed
                /// As `query`, with a type for each parameter.
                query_typed -> Vec<Row>, Rows, Reply::rows;
                /// As `query_one`, with a type for each parameter.
                query_typed_one -> Row, One, Reply::one;
                /// As `query_opt`, with a type for each parameter.
                query_typed_opt -> Option<Row>, Optional, Reply::optional;
                /// As `execute`, with a type for each parameter.
                execute_typed -> u64, Count, Reply::count;
            }

            /// Runs statements that have no parameters, and returns their rows as text.
            #[track_caller]
            pub fn simple_query<'a>(&'a self, sql: &'a str) -> impl Future<Output = Result<Vec<SimpleQueryMessage>>> + Send {
                self.call(Call::new(sql, Params::Plain(&[]), Want::Simple)).map(|reply| reply?.messages())
            }

            /// Runs statements that have no parameters, and drops their rows.
            #[track_caller]
            pub fn batch_execute<'a>(&'a self, sql: &'a str) -> impl Future<Output = Result<()>> + Send {
                self.call(Call::new(sql, Params::Plain(&[]), Want::Batch)).map_ok(drop)
            }

            /// Has the server check and describe a statement. Running a text caches it without this.
            #[track_caller]
            pub fn prepare<'a>(&'a self, sql: &'a str) -> impl Future<Output = Result<Statement>> + Send {
                self.prepare_typed(sql, &[])
            }

            /// The same, with the types of its first parameters.
            #[track_caller]
            pub fn prepare_typed<'a>(&'a self, sql: &'a str, types: &'a [Type]) -> impl Future<Output = Result<Statement>> + Send {
                let call = Call { types, ..Call::new(sql, Params::Plain(&[]), Want::Prepared) };
                self.call(call).map(move |reply| reply?.statement(sql, types))
            }

            /// As `prepare`, at no round trip if the statement is in the cache. Its description
            /// is then as old as that entry.
            #[track_caller]
            pub fn prepare_cached<'a>(&'a self, sql: &'a str) -> impl Future<Output = Result<Statement>> + Send {
                self.prepare_typed_cached(sql, &[])
            }

            /// The same, with the types of its first parameters.
            #[track_caller]
            pub fn prepare_typed_cached<'a>(&'a self, sql: &'a str, types: &'a [Type]) -> impl Future<Output = Result<Statement>> + Send {
                let call = Call { types, ..Call::new(sql, Params::Plain(&[]), Want::Cached) };
                self.call(call).map(move |reply| reply?.statement(sql, types))
            }
        }
    }; };
    (@plain $($(#[$doc:meta])* $name:ident $(<$T:ident>)? -> $Output:ty, $want:ident, $take:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<'a, $($T: FromSqlOwned,)? S: ToStatement + ?Sized>(
            &'a self,
            statement: &'a S,
            params: &'a [&'a (dyn ToSql + Sync)],
        ) -> impl Future<Output = Result<$Output>> + Send {
            self.call(Call::new(statement, Params::Plain(params), Want::$want)).map(|reply| reply.and_then($take))
        }
    )*};
    (@typed $($(#[$doc:meta])* $name:ident -> $Output:ty, $want:ident, $take:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<'a>(
            &'a self,
            sql: &'a str,
            params: &'a [(&'a (dyn ToSql + Sync), Type)],
        ) -> impl Future<Output = Result<$Output>> + Send {
            self.call(Call::new(sql, Params::Typed(params), Want::$want)).map(|reply| reply.and_then($take))
        }
    )*};
}
pub(crate) use query_methods;

query_methods!(Connection);

impl Connection {
    /// As `execute`, with parameters from an iterator.
    pub async fn execute_raw<S, P>(
        &self,
        statement: &S,
        params: impl IntoIterator<Item = P>,
    ) -> Result<u64>
    where
        S: ToStatement + ?Sized,
        P: BorrowToSql + Send + Sync,
    {
        let params = Owned::new(params);
        self.execute(statement, &params.list()).await
    }
}
