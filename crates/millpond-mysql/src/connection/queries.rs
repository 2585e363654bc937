//! The client's query methods under their usual names. As inherent methods they get to see the
//! SQL, which the client's trait hides from its implementors.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use mysql_async::prelude::{AsQuery, FromRow};
use mysql_async::{OkPacket, Params, Row};

use super::exchange::Want;
use super::link::Link;
use super::{Call, Connection, Input, RowStream, Rows};
use crate::Result;
use crate::analysis::Class;

/// Defines the methods that read a whole reply, for a type that has a `fold` like the one below.
/// `$done` makes the result of those that return no rows from a [`Written`].
macro_rules! query_methods {
    ($Done:ty, $done:expr $(, $mut:tt)?) => {
        /// Runs a query, and collects its first result set.
        #[track_caller]
        pub fn query<T, Q>(&$($mut)? self, query: Q) -> impl Future<Output = Result<Vec<T>>> + Send
        where
            T: FromRow + Send + 'static,
            Q: AsQuery,
        {
            self.query_map(query, std::convert::identity)
        }

        /// Runs a query, and gives its first row.
        #[track_caller]
        pub fn query_first<T, Q>(&$($mut)? self, query: Q) -> impl Future<Output = Result<Option<T>>> + Send
        where
            T: FromRow + Send + 'static,
            Q: AsQuery,
        {
            self.fold(query, Input::Text, Want::FirstRow, None, |_, row| Some(row), |row, _| row)
        }

        /// Runs a query, and maps each row.
        #[track_caller]
        pub fn query_map<T, F, Q, U>(&$($mut)? self, query: Q, mut map: F) -> impl Future<Output = Result<Vec<U>>> + Send
        where
            T: FromRow + Send + 'static,
            F: FnMut(T) -> U + Send,
            Q: AsQuery,
            U: Send,
        {
            self.query_fold(query, Vec::new(), move |mut all, row| {
                all.push(map(row));
                all
            })
        }

        /// Runs a query, and folds its rows.
        #[track_caller]
        pub fn query_fold<T, F, Q, U>(&$($mut)? self, query: Q, init: U, fold: F) -> impl Future<Output = Result<U>> + Send
        where
            T: FromRow + Send + 'static,
            F: FnMut(U, T) -> U + Send,
            Q: AsQuery,
            U: Send,
        {
            self.fold(query, Input::Text, Want::FirstSet, init, fold, |folded, _| folded)
        }

        /// Runs a query for what it changes.
        #[track_caller]
        pub fn query_drop<Q: AsQuery>(&$($mut)? self, query: Q) -> impl Future<Output = Result<$Done>> + Send {
            self.fold(query, Input::Text, Want::Nothing, (), |(), _: Row| {}, |(), it| ($done)(it))
        }

        /// Runs a prepared statement, and collects its first result set.
        #[track_caller]
        pub fn exec<T, S, P>(&$($mut)? self, statement: S, params: P) -> impl Future<Output = Result<Vec<T>>> + Send
        where
            T: FromRow + Send + 'static,
            S: AsQuery,
            P: Into<Params>,
        {
            self.exec_map(statement, params, std::convert::identity)
        }

        /// Runs a prepared statement, and gives its first row.
        #[track_caller]
        pub fn exec_first<T, S, P>(&$($mut)? self, statement: S, params: P) -> impl Future<Output = Result<Option<T>>> + Send
        where
            T: FromRow + Send + 'static,
            S: AsQuery,
            P: Into<Params>,
        {
            let input = Input::Params(params.into());
            self.fold(statement, input, Want::FirstRow, None, |_, row| Some(row), |row, _| row)
        }

        /// Runs a prepared statement, and maps each row.
        #[track_caller]
        pub fn exec_map<T, S, P, U, F>(&$($mut)? self, statement: S, params: P, mut map: F) -> impl Future<Output = Result<Vec<U>>> + Send
        where
            T: FromRow + Send + 'static,
            S: AsQuery,
            P: Into<Params>,
            U: Send,
            F: FnMut(T) -> U + Send,
        {
            self.exec_fold(statement, params, Vec::new(), move |mut all, row| {
                all.push(map(row));
                all
            })
        }

        /// Runs a prepared statement, and folds its rows.
        #[track_caller]
        pub fn exec_fold<T, S, P, U, F>(&$($mut)? self, statement: S, params: P, init: U, fold: F) -> impl Future<Output = Result<U>> + Send
        where
            T: FromRow + Send + 'static,
            S: AsQuery,
            P: Into<Params>,
            U: Send,
            F: FnMut(U, T) -> U + Send,
        {
            let input = Input::Params(params.into());
            self.fold(statement, input, Want::FirstSet, init, fold, |folded, _| folded)
        }

        /// Runs a prepared statement for what it changes.
        #[track_caller]
        pub fn exec_drop<S, P>(&$($mut)? self, statement: S, params: P) -> impl Future<Output = Result<$Done>> + Send
        where
            S: AsQuery,
            P: Into<Params>,
        {
            let input = Input::Params(params.into());
            self.fold(statement, input, Want::Nothing, (), |(), _: Row| {}, |(), it| ($done)(it))
        }

        /// Runs a prepared statement once for each set of parameters. They are collected first,
        /// so that a batch which is cancelled can still run to its end.
        // Boxed, since a future that names the iterator's type is often not provably `Send`.
        #[track_caller]
        pub fn exec_batch<'a, S, P, I>(&'a $($mut)? self, statement: S, batch: I) -> futures::future::BoxFuture<'a, Result<$Done>>
        where
            S: AsQuery + 'a,
            P: Into<Params>,
            I: IntoIterator<Item = P>,
        {
            let input = Input::Batch(batch.into_iter().map(Into::into).collect());
            Box::pin(self.fold(statement, input, Want::Nothing, (), |(), _: Row| {}, |(), it| ($done)(it)))
        }
    };
}
pub(crate) use query_methods;

/// For what these do when cancelled, see [the type's notes](Connection#cancel-safety).
impl Connection {
    query_methods!((), |_| (), mut);

    pub(crate) async fn fold<T: FromRow, U: Send, O>(
        &mut self,
        query: impl AsQuery,
        input: Input,
        want: Want,
        init: U,
        mut step: impl FnMut(U, T) -> U + Send,
        finish: impl FnOnce(U, Written) -> O + Send,
    ) -> Result<O> {
        let (sql, mut folded) = (query.as_query(), Some(init));
        let mut call = Call { sql: &sql, input, want, is_alone: false };
        let written = self.fold_call(&mut call, &mut folded, &mut step).await?;
        Ok(finish(folded.expect("each step puts it back"), written))
    }

    /// `folded` is left as it was if no row comes.
    pub(crate) async fn fold_call<T: FromRow, U>(
        &mut self,
        call: &mut Call<'_>,
        folded: &mut Option<U>,
        step: &mut impl FnMut(U, T) -> U,
    ) -> Result<Written> {
        if matches!(&call.input, Input::Batch(batch) if batch.is_empty()) {
            // The client would only prepare, which leaves no status to read.
            return Box::pin(self.prep(call.sql)).await.map(|_| Written::default());
        }
        let mut sink = |row| *folded = folded.take().map(|it| step(it, mysql_async::from_row(row)));
        let written = self.run(call, &mut sink).await?.unwrap_or_else(|| Written {
            affected_rows: self.affected_rows(),
            last_insert_id: self.last_insert_id(),
        });
        if call.is_alone && self.ledger.transaction.is_some() {
            Box::pin(self.settle()).await?;
        }
        Ok(written)
    }

    pub(crate) async fn open_rows(
        &mut self,
        sql: &[u8],
        input: Input,
        is_alone: bool,
    ) -> Result<()> {
        self.run(&mut Call { sql, input, want: Want::Columns, is_alone }, &mut drop).await.map(drop)
    }

    /// Runs a query, and leaves its result sets to be read.
    pub async fn query_iter<Q: AsQuery>(&mut self, query: Q) -> Result<Rows<'_>> {
        self.open_rows(&query.as_query(), Input::Text, false).await?;
        Ok(Rows::new(self))
    }

    /// Runs a query, and streams its first result set.
    pub async fn query_stream<T, Q>(&mut self, query: Q) -> Result<RowStream<'_, T>>
    where
        T: FromRow + Send + 'static,
        Q: AsQuery,
    {
        self.open_rows(&query.as_query(), Input::Text, false).await?;
        Ok(RowStream::new(self))
    }

    /// Runs a prepared statement, and leaves its result sets to be read.
    pub async fn exec_iter<S, P>(&mut self, statement: S, params: P) -> Result<Rows<'_>>
    where
        S: AsQuery,
        P: Into<Params> + Send,
    {
        self.open_rows(&statement.as_query(), Input::Params(params.into()), false).await?;
        Ok(Rows::new(self))
    }

    /// Runs a prepared statement, and streams its first result set.
    pub async fn exec_stream<T, S, P>(
        &mut self,
        statement: S,
        params: P,
    ) -> Result<RowStream<'_, T>>
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params> + Send,
    {
        self.open_rows(&statement.as_query(), Input::Params(params.into()), false).await?;
        Ok(RowStream::new(self))
    }

    /// Prepares a statement now. The `exec` methods do so by themselves, and cache it.
    pub async fn prep<Q: AsQuery>(&mut self, query: Q) -> Result<Statement> {
        let sql = query.as_query();
        self.begin(Class::NONE).await?;
        self.statements.forget(&sql);
        let prepared = self.statement(&sql, self.classify(&sql), None).await?;
        Ok(Statement { sql: self.statements.hand_out(&sql, &prepared), prepared })
    }

    /// Frees a statement on the server before the cache would, along with the next call.
    pub async fn close(&mut self, statement: Statement) -> Result<()> {
        self.begin(Class::NONE).await?;
        self.statements.close_handle(&statement.sql);
        Ok(())
    }

    /// Checks that the server answers.
    pub async fn ping(&mut self) -> Result<()> {
        self.begin(Class::NONE).await?;
        self.confirm_status().await
    }

    /// The status that ended this lease's last statement.
    pub fn last_ok_packet(&self) -> Option<&OkPacket<'static>> {
        match &self.link {
            Link::Ready(raw) if self.ledger.has_run => raw.last_ok_packet(),
            _ => None,
        }
    }

    /// The id that this lease's last statement made.
    pub fn last_insert_id(&self) -> Option<u64> {
        self.last_ok_packet()?.last_insert_id()
    }

    /// The rows that this lease's last statement changed.
    pub fn affected_rows(&self) -> u64 {
        self.last_ok_packet().map_or(0, OkPacket::affected_rows)
    }

    /// How many warnings this lease's last statement gave.
    pub fn get_warnings(&self) -> u16 {
        self.last_ok_packet().map_or(0, OkPacket::warnings)
    }

    /// The server's summary of this lease's last statement.
    pub fn info(&self) -> Cow<'_, str> {
        self.last_ok_packet().and_then(OkPacket::info_str).unwrap_or_default()
    }
}

/// What a write did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The rows that it changed.
    pub affected_rows: u64,
    /// The first id that it made.
    pub last_insert_id: Option<u64>,
}

/// A prepared statement. It derefs to the client's, for its columns and parameters, and keeps
/// its text, so it works after a reset and on any other lease.
#[derive(Clone, Debug)]
pub struct Statement {
    sql: Arc<[u8]>,
    prepared: mysql_async::Statement,
}

impl Deref for Statement {
    type Target = mysql_async::Statement;

    fn deref(&self) -> &Self::Target {
        &self.prepared
    }
}

impl AsQuery for Statement {
    fn as_query(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.sql)
    }
}

impl AsQuery for &Statement {
    fn as_query(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.sql)
    }
}
