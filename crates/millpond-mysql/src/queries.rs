//! The client's query methods under their usual names. As inherent methods they get to see the
//! SQL, which the client's trait hides from its implementors.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use mysql_async::prelude::{AsQuery, FromRow, Queryable};
use mysql_async::{
    BinaryProtocol, OkPacket, Params, QueryResult, Result, ResultSetStream, TextProtocol,
};

use crate::connection::Reading;
use crate::sql::{Class, Effect};
use crate::{Connection, Rows};

/// Runs `conn.$method(sql, arguments...)` between the connection's `begin` and `end`.
macro_rules! watched {
    ($self:ident, $reading:ident, $method:ident($sql:ident $(, $argument:expr)*) $(.$then:ident($with:expr))?) => {{
        let sql = $sql.as_query();
        let class = $self.classify(&sql);
        let outcome = $self.begin(class).await?.$method(&*sql $(, $argument)*).await $(.$then($with))?;
        $self.end(class, Reading::$reading, outcome)
    }};
}

/// For what these do when cancelled, see [the type's notes](Connection#cancel-safety).
impl Connection {
    /// Runs a query, and collects its first result set.
    pub async fn query<T, Q>(&mut self, query: Q) -> Result<Vec<T>>
    where
        T: FromRow + Send + 'static,
        Q: AsQuery,
    {
        watched!(self, Whole, query(query))
    }

    /// Runs a query, and gives its first row.
    pub async fn query_first<T, Q>(&mut self, query: Q) -> Result<Option<T>>
    where
        T: FromRow + Send + 'static,
        Q: AsQuery,
    {
        watched!(self, Whole, query_first(query))
    }

    /// Runs a query, and maps each row.
    pub async fn query_map<T, F, Q, U>(&mut self, query: Q, map: F) -> Result<Vec<U>>
    where
        T: FromRow + Send + 'static,
        F: FnMut(T) -> U + Send,
        Q: AsQuery,
        U: Send,
    {
        watched!(self, Whole, query_map(query, map))
    }

    /// Runs a query, and folds its rows.
    pub async fn query_fold<T, F, Q, U>(&mut self, query: Q, init: U, fold: F) -> Result<U>
    where
        T: FromRow + Send + 'static,
        F: FnMut(U, T) -> U + Send,
        Q: AsQuery,
        U: Send,
    {
        watched!(self, Whole, query_fold(query, init, fold))
    }

    /// Runs a query, and drops its result.
    pub async fn query_drop<Q: AsQuery>(&mut self, query: Q) -> Result<()> {
        watched!(self, Whole, query_drop(query))
    }

    /// Runs a query, and leaves its result sets to be read.
    pub async fn query_iter<Q: AsQuery>(
        &mut self,
        query: Q,
    ) -> Result<Rows<QueryResult<'_, 'static, TextProtocol>>> {
        watched!(self, FirstPacket, query_iter(query).map(drop))?;
        Ok(Rows(QueryResult::new(self.conn_mut())))
    }

    /// Runs a query, and streams its first result set.
    pub async fn query_stream<T, Q>(
        &mut self,
        query: Q,
    ) -> Result<Rows<ResultSetStream<'_, '_, 'static, T, TextProtocol>>>
    where
        T: FromRow + Unpin + Send + 'static,
        Q: AsQuery,
    {
        self.query_iter(query).await?.stream_and_drop().await?.ok_or_else(no_result_set)
    }

    /// Runs a prepared statement, and collects its first result set.
    pub async fn exec<T, S, P>(&mut self, statement: S, params: P) -> Result<Vec<T>>
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params> + Send,
    {
        watched!(self, Whole, exec(statement, params))
    }

    /// Runs a prepared statement, and gives its first row.
    pub async fn exec_first<T, S, P>(&mut self, statement: S, params: P) -> Result<Option<T>>
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params> + Send,
    {
        watched!(self, Whole, exec_first(statement, params))
    }

    /// Runs a prepared statement, and maps each row.
    pub async fn exec_map<T, S, P, U, F>(
        &mut self,
        statement: S,
        params: P,
        map: F,
    ) -> Result<Vec<U>>
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params> + Send,
        U: Send,
        F: FnMut(T) -> U + Send,
    {
        watched!(self, Whole, exec_map(statement, params, map))
    }

    /// Runs a prepared statement, and folds its rows.
    pub async fn exec_fold<T, S, P, U, F>(
        &mut self,
        statement: S,
        params: P,
        init: U,
        fold: F,
    ) -> Result<U>
    where
        T: FromRow + Send + 'static,
        S: AsQuery,
        P: Into<Params> + Send,
        U: Send,
        F: FnMut(U, T) -> U + Send,
    {
        watched!(self, Whole, exec_fold(statement, params, init, fold))
    }

    /// Runs a prepared statement, and drops its result.
    pub async fn exec_drop<S: AsQuery, P: Into<Params> + Send>(
        &mut self,
        statement: S,
        params: P,
    ) -> Result<()> {
        watched!(self, Whole, exec_drop(statement, params))
    }

    /// Runs a prepared statement once for each set of parameters.
    pub async fn exec_batch<S, P, I>(&mut self, statement: S, batch: I) -> Result<()>
    where
        S: AsQuery,
        P: Into<Params> + Send,
        I: IntoIterator<Item = P, IntoIter: Send> + Send,
    {
        let mut batch = batch.into_iter().peekable();
        if batch.peek().is_none() {
            // The client would only prepare, which leaves no status to read.
            return self.prep(statement).await.map(drop);
        }
        watched!(self, Batch, exec_batch(statement, batch))
    }

    /// Runs a prepared statement, and leaves its result sets to be read.
    pub async fn exec_iter<S, P>(
        &mut self,
        statement: S,
        params: P,
    ) -> Result<Rows<QueryResult<'_, 'static, BinaryProtocol>>>
    where
        S: AsQuery,
        P: Into<Params> + Send,
    {
        watched!(self, FirstPacket, exec_iter(statement, params).map(drop))?;
        Ok(Rows(QueryResult::new(self.conn_mut())))
    }

    /// Runs a prepared statement, and streams its first result set.
    pub async fn exec_stream<T, S, P>(
        &mut self,
        statement: S,
        params: P,
    ) -> Result<Rows<ResultSetStream<'_, '_, 'static, T, BinaryProtocol>>>
    where
        T: FromRow + Unpin + Send + 'static,
        S: AsQuery,
        P: Into<Params> + Send,
    {
        self.exec_iter(statement, params).await?.stream_and_drop().await?.ok_or_else(no_result_set)
    }

    /// Prepares a statement now. The `exec` methods do so by themselves, and cache it.
    pub async fn prep<Q: AsQuery>(&mut self, query: Q) -> Result<Statement> {
        let sql = query.as_query();
        let outcome = self.begin(NO_STATEMENT).await?.prep(&*sql).await;
        // An error stays in the session, as a failed read's does.
        let prepared = match outcome {
            Ok(_) => self.end_unseen(outcome),
            Err(_) => self.end(NO_STATEMENT, Reading::Whole, outcome),
        };
        Ok(Statement { prepared: prepared?, sql: sql.into() })
    }

    /// Frees a statement on the server before the cache would.
    pub async fn close(&mut self, statement: Statement) -> Result<()> {
        // Its handle may be from another session, so it is looked up by its text.
        let current = self.prep(statement).await?.prepared;
        let outcome = self.begin(NO_STATEMENT).await?.close(current).await;
        self.end_unseen(outcome)
    }

    /// Checks that the server answers.
    pub async fn ping(&mut self) -> Result<()> {
        let outcome = self.begin(NO_STATEMENT).await?.ping().await;
        self.end_unseen(outcome)
    }

    /// The status that ended this lease's last statement.
    pub fn last_ok_packet(&self) -> Option<&OkPacket<'static>> {
        self.conn().last_ok_packet().filter(|_| self.has_run())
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

    /// The session's id on the server.
    pub fn id(&self) -> u32 {
        self.conn().id()
    }

    /// The server's version.
    pub fn server_version(&self) -> (u16, u16, u16) {
        self.conn().server_version()
    }
}

pub(crate) const NO_STATEMENT: Class = Class::plain(Effect::Read);

fn no_result_set() -> mysql_async::Error {
    crate::error::other("the statement gave no result set")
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
