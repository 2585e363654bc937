//! A statement whose rows are fetched some at a time, with other statements in between.

use std::fmt;

use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::types::{BorrowToSql, IsNull, ToSql, Type};
use tracing::Instrument;

use super::{Call, Connection, Held, Link, Owned, Params, Reply, RowStream, ToStatement, Want};
use crate::analysis::{Traits, classify};
use crate::wire::{Manner, PortalName};
use crate::{Result, Statement};

/// A statement with its parameters, which runs as far as its rows are fetched. It is from
/// [`Connection::bind`], and ends with its transaction or when it is dropped.
///
/// ```no_run
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let tx = pool.begin().await?;
/// let pets = tx.bind("SELECT name FROM pet WHERE age > $1", &[&3]).await?;
/// while let rows @ [_, ..] = &tx.query_portal(&pets, 100).await?[..] {
///     println!("{} more", rows.len());
/// }
/// tx.commit().await
/// # }
/// ```
pub struct Portal {
    name: PortalName,
    statement: Statement,
    traits: Traits,
}

impl Connection {
    /// Gives a statement its parameters, and does not run it yet.
    ///
    /// # Errors
    /// Outside a transaction.
    pub async fn bind<S: ToStatement + ?Sized>(
        &self,
        statement: &S,
        params: &[&(dyn ToSql + Sync)],
    ) -> Result<Portal> {
        let (mut link, (sql, types)) = (self.0.lock().await, statement.text_and_types());
        // Made first, so that it closes the portal if the caller leaves.
        let mut name = link.line.pump.name_portal();
        let reply =
            link.call(Call::new(statement, Params::Plain(params), Want::Bound(name.id))).await?;
        name.move_to(&link.line.pump);
        Ok(Portal { name, statement: reply.statement(sql, types)?, traits: classify(sql).traits })
    }

    /// As `bind`, with parameters from an iterator.
    pub async fn bind_raw<S, P>(
        &self,
        statement: &S,
        params: impl IntoIterator<Item = P>,
    ) -> Result<Portal>
    where
        S: ToStatement + ?Sized,
        P: BorrowToSql + Send + Sync,
    {
        let params = Owned::new(params);
        self.bind(statement, &params.list()).await
    }

    /// Fetches a portal's next rows: at most `max_rows`, or all if that is not above 0.
    pub async fn query_portal(&self, portal: &Portal, max_rows: i32) -> Result<Vec<Row>> {
        self.0.lock().await.fetch(portal, max_rows, Want::Rows).await?.rows()
    }

    /// As `query_portal`, and streams the rows.
    pub async fn query_portal_raw(
        &mut self,
        portal: &Portal,
        max_rows: i32,
    ) -> Result<RowStream<'_>> {
        let reply = self.link().fetch(portal, max_rows, Want::RowStream).await?;
        Ok(Held::Borrowed(self).stream(reply))
    }
}

impl Link {
    async fn fetch(&mut self, portal: &Portal, max_rows: i32, want: Want) -> Result<Reply> {
        self.line.start_call();
        self.get_ready().await?;
        // The client believes that it runs the statement, and the wire sends a fetch instead.
        let statement = &portal.statement.described;
        let params = vec![&Unsent as _; statement.params().len()];
        let call = Call::new(&portal.statement, Params::Plain(&params), want);
        let (manner, span) = (Manner::Fetch(portal.name.id, max_rows), self.span(call.sql));
        let outcome =
            self.send(call, Some(statement), portal.traits, manner).instrument(span).await;
        outcome.inspect_err(|error| self.note_error(error))
    }
}

/// Stands for a parameter of any type.
#[derive(Debug)]
struct Unsent;

impl ToSql for Unsent {
    fn to_sql(&self, _: &Type, _: &mut BytesMut) -> Result<IsNull, crate::error::Cause> {
        Ok(IsNull::Yes)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    tokio_postgres::types::to_sql_checked!();
}

impl fmt::Debug for Portal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Portal").finish_non_exhaustive()
    }
}
