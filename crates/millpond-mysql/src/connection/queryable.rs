//! The client's traits, for code that is generic over them. They hide the SQL of prepared
//! statements, so every such use of them makes the session dirty.

use futures::future::BoxFuture;
use mysql_async::prelude::{AsQuery, Queryable, StatementLike, ToConnection};
use mysql_async::{
    BinaryProtocol, Conn, Params, QueryResult, Result, Statement, TextProtocol, ToConnectionResult,
};

use super::{Connection, Input, Raw};

/// Implements `Queryable` through `$conn`, which gives the client's connection for a call, as
/// `$again` does for its rows. `$note` sees each statement's error.
macro_rules! through_the_client {
    (|$self:ident| $conn:expr, $again:expr, $note:expr) => {
        fn prep<'a, Q: AsQuery + 'a>(&'a mut $self, query: Q) -> BoxFuture<'a, Result<Statement>> {
            Box::pin(async move { Conn::prep($conn, query).await })
        }

        fn close(&mut $self, statement: Statement) -> BoxFuture<'_, Result<()>> {
            Box::pin(async move { Conn::close($conn, statement).await })
        }

        fn exec_iter<'a: 's, 's, Q: StatementLike + 's, P: Into<Params>>(
            &'a mut $self,
            statement: Q,
            params: P,
        ) -> BoxFuture<'s, Result<QueryResult<'a, 'static, BinaryProtocol>>> {
            let params = params.into();
            Box::pin(async move {
                Conn::exec_iter($conn, statement, params).await.map(drop).inspect_err($note)?;
                Ok(QueryResult::new(&mut **$again))
            })
        }

        fn exec_batch<'a: 'b, 'b, S, P, I>(&'a mut $self, statement: S, batch: I) -> BoxFuture<'b, Result<()>>
        where
            S: StatementLike + 'b,
            I: IntoIterator<Item = P, IntoIter: Send> + Send + 'b,
            P: Into<Params> + Send,
        {
            Box::pin(async move { Conn::exec_batch($conn, statement, batch).await.inspect_err($note) })
        }
    };
}

// Not for `Transaction`: with the trait in scope, its methods would win over those behind the deref.
impl Queryable for Connection {
    through_the_client!(|self| self.raw().await?, self.link.ready()?, |it| self.note_error(it));

    fn ping(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { Ok(Connection::ping(self).await?) })
    }

    fn query_iter<'a, Q: AsQuery + 'a>(
        &'a mut self,
        query: Q,
    ) -> BoxFuture<'a, Result<QueryResult<'a, 'static, TextProtocol>>> {
        Box::pin(async move {
            self.open_rows(&query.as_query(), Input::Text, false).await?;
            if let Some(cursor) = &mut self.cursor {
                (cursor.is_binary, cursor.class) = (None, cursor.class.with_unseen_ids());
            }
            Ok(QueryResult::new(&mut **self.link.ready()?))
        })
    }
}

impl Queryable for Raw {
    through_the_client!(|self| self, self, |_| ());

    fn ping(&mut self) -> BoxFuture<'_, Result<()>> {
        Conn::ping(self)
    }

    fn query_iter<'a, Q: AsQuery + 'a>(
        &'a mut self,
        query: Q,
    ) -> BoxFuture<'a, Result<QueryResult<'a, 'static, TextProtocol>>> {
        Conn::query_iter(self, query)
    }
}

impl<'a> ToConnection<'a, 'static> for &'a mut Connection {
    fn to_connection(self) -> ToConnectionResult<'a, 'static> {
        ToConnectionResult::Mediate(Box::pin(async move { Ok(self.raw().await?.into()) }))
    }
}

impl<'a> From<&'a mut Raw> for mysql_async::Connection<'a, 'static> {
    fn from(raw: &'a mut Raw) -> Self {
        Self::from(&mut **raw)
    }
}
