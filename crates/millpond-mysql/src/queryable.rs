//! The client's traits, for code that is generic over them. They hide the SQL of prepared
//! statements, so every such use of them makes the session dirty.

use futures::future::BoxFuture;
use mysql_async::prelude::{AsQuery, Queryable, StatementLike, ToConnection};
use mysql_async::{
    BinaryProtocol, Params, QueryResult, Result, Statement, TextProtocol, ToConnectionResult,
};

use crate::Connection;
use crate::connection::Reading;
use crate::sql::Class;

/// Runs a call of the client between the connection's `begin` and `end`.
macro_rules! unseen {
    ($connection:expr, $reading:ident, |$conn:ident| $call:expr) => {{
        let connection: &mut Connection = $connection;
        let $conn = connection.begin(Class::UNKNOWN).await?;
        let outcome = $call;
        connection.end(Class::UNKNOWN, Reading::$reading, outcome)
    }};
}

// Not for `Transaction`: with the trait in scope, its methods would win over those behind the deref.
impl Queryable for Connection {
    fn ping(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(Connection::ping(self))
    }

    fn query_iter<'a, Q: AsQuery + 'a>(
        &'a mut self,
        query: Q,
    ) -> BoxFuture<'a, Result<QueryResult<'a, 'static, TextProtocol>>> {
        Box::pin(async move { Ok(Connection::query_iter(self, query).await?.0) })
    }

    fn prep<'a, Q: AsQuery + 'a>(&'a mut self, query: Q) -> BoxFuture<'a, Result<Statement>> {
        Box::pin(async move { unseen!(self, Whole, |conn| conn.prep(query).await) })
    }

    fn close(&mut self, statement: Statement) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { unseen!(self, Whole, |conn| conn.close(statement).await) })
    }

    fn exec_iter<'a: 's, 's, Q: StatementLike + 's, P: Into<Params>>(
        &'a mut self,
        statement: Q,
        params: P,
    ) -> BoxFuture<'s, Result<QueryResult<'a, 'static, BinaryProtocol>>> {
        let params = params.into();
        Box::pin(async move {
            unseen!(self, FirstPacket, |conn| conn.exec_iter(statement, params).await.map(drop))?;
            Ok(QueryResult::new(self.conn_mut()))
        })
    }

    fn exec_batch<'a: 'b, 'b, S, P, I>(
        &'a mut self,
        statement: S,
        batch: I,
    ) -> BoxFuture<'b, Result<()>>
    where
        S: StatementLike + 'b,
        I: IntoIterator<Item = P, IntoIter: Send> + Send + 'b,
        P: Into<Params> + Send,
    {
        Box::pin(
            async move { unseen!(self, Batch, |conn| conn.exec_batch(statement, batch).await) },
        )
    }
}

impl<'a> ToConnection<'a, 'static> for &'a mut Connection {
    fn to_connection(self) -> ToConnectionResult<'a, 'static> {
        ToConnectionResult::Mediate(Box::pin(async move { Ok(self.raw().await?.into()) }))
    }
}
