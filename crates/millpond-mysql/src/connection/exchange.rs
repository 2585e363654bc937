//! One exchange with the server, as a future that owns the client's connection.
//!
//! The client can finish a call only through that call's own future. This one borrows nothing, so
//! it stays in the [`Connection`](super::Connection) when the borrower's is dropped.

use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{
    BinaryProtocol, Conn, Error, Params, QueryResult, Result, Row, Statement, TextProtocol, Value,
};

use super::Written;
use super::raw::Raw;
use crate::error::other;

/// The most that is read ahead of the borrower.
const CHUNK_ROWS: usize = 256;
const CHUNK_BYTES: usize = 256 * 1024;
/// The same for a stream, whose rows should not wait for others. The server holds back more itself.
const FEW_ROWS: usize = 32;
const FEW_BYTES: usize = 2048;

pub(super) enum Request {
    Query(Vec<u8>),
    /// A text that starts with so many of the driver's own statements, which give no rows.
    QueryBehind(usize, Vec<u8>),
    Prepare(Vec<u8>),
    Execute(Statement, Params),
    /// MariaDB takes a batch in bulk, as one statement.
    Batch {
        statement: Statement,
        batch: Vec<Params>,
        is_bulk: bool,
    },
    Ping,
    /// Goes on reading the last statement's reply.
    Continue {
        is_binary: bool,
    },
    /// The same, where only the client knows if the rows are text or binary.
    SkipUnseen,
}

/// How much of a reply to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Want {
    /// No row, and only the first result set's columns.
    Columns,
    /// The next row, or the end of its result set.
    Row,
    /// A few rows of this result set.
    Few,
    /// Many rows of this result set.
    Rows,
    /// The same, and after its end, skip the other sets.
    FirstSet,
    /// The next row, and skip all the rest.
    FirstRow,
    /// Skip it all.
    Nothing,
}

pub(super) struct Reply {
    pub(super) rows: Vec<Row>,
    pub(super) is_set_over: bool,
    /// The server stopped at one of the driver's own statements, before the borrower's.
    pub(super) has_stopped_short: bool,
    pub(super) prepared: Option<Statement>,
    pub(super) totals: Option<Written>,
    pub(super) outcome: Result<()>,
}

/// Closes some statements first, which the server does not answer.
pub(super) async fn exchange(
    mut raw: Raw,
    to_close: Vec<Statement>,
    request: Request,
    want: Want,
) -> (Raw, Reply) {
    let mut reply = Reply {
        rows: Vec::new(),
        is_set_over: true,
        has_stopped_short: false,
        prepared: None,
        totals: None,
        outcome: Ok(()),
    };
    let (conn, so_far): (&mut Conn, _) = (&mut raw, &mut reply);
    let outcome = async move {
        for statement in to_close {
            conn.close(statement).await?;
        }
        match request {
            Request::Query(sql) => read(conn.query_iter(sql).await?, want, so_far).await,
            Request::QueryBehind(own, sql) => {
                let result = Box::pin(query_behind(conn, own, sql, &mut so_far.has_stopped_short));
                read(result.await?, want, so_far).await
            }
            Request::Execute(statement, params) => {
                read(conn.exec_iter(statement, params).await?, want, so_far).await
            }
            Request::Continue { is_binary: true } => {
                read(QueryResult::<BinaryProtocol>::new(conn), want, so_far).await
            }
            // The client skips rows before any command.
            Request::SkipUnseen if !is_drained(conn) => conn.ping().await,
            Request::Continue { .. } | Request::SkipUnseen => {
                read(QueryResult::<TextProtocol>::new(conn), want, so_far).await
            }
            Request::Prepare(sql) => conn.prep(sql).await.map(|it| so_far.prepared = Some(it)),
            Request::Batch { statement, batch, is_bulk: true } => {
                conn.exec_batch(statement, batch).await
            }
            Request::Batch { statement, batch, .. } => {
                Box::pin(one_by_one(conn, &statement, batch))
                    .await
                    .map(|it| so_far.totals = Some(it))
            }
            Request::Ping => conn.ping().await,
        }
    };
    reply.outcome = outcome.await;
    (raw, reply)
}

async fn query_behind<'conn>(
    conn: &'conn mut Conn,
    own: usize,
    sql: Vec<u8>,
    has_stopped_short: &mut bool,
) -> Result<QueryResult<'conn, 'static, TextProtocol>> {
    let mut note = |error: &Error| *has_stopped_short = matches!(error, Error::Server(_));
    let mut result = conn.query_iter(sql).await.inspect_err(&mut note)?;
    for _ in 0..own {
        result.next().await.inspect_err(&mut note)?;
    }
    // The client holds back the error of any statement but the first.
    if result.columns().is_none() {
        result.next().await?;
    }
    Ok(result)
}

async fn one_by_one(conn: &mut Conn, statement: &Statement, batch: Vec<Params>) -> Result<Written> {
    let mut totals = Written::default();
    for (done, params) in batch.into_iter().enumerate() {
        conn.exec_drop(statement, params).await.map_err(|error| match error {
            // By itself, this error would say that nothing has run.
            Error::Driver(cause) if done > 0 => {
                other(format!("the batch stopped after {done} rows: {cause}"))
            }
            error => error,
        })?;
        totals.affected_rows += conn.affected_rows();
        totals.last_insert_id = totals.last_insert_id.or(conn.last_insert_id());
    }
    Ok(totals)
}

async fn read<P: Protocol>(
    mut result: QueryResult<'_, '_, P>,
    want: Want,
    reply: &mut Reply,
) -> Result<()> {
    let (most, most_bytes) = match want {
        Want::Columns | Want::Nothing => (0, 0),
        Want::Row | Want::FirstRow => (1, usize::MAX),
        Want::Few => (FEW_ROWS, FEW_BYTES),
        Want::Rows | Want::FirstSet => (CHUNK_ROWS, CHUNK_BYTES),
    };
    let mut bytes = 0;
    reply.is_set_over = false;
    while !reply.is_set_over && reply.rows.len() < most && bytes < most_bytes {
        let row = result.next().await?;
        bytes += row.as_ref().map_or(0, size);
        reply.is_set_over = row.is_none();
        reply.rows.extend(row);
    }
    if matches!(want, Want::FirstRow | Want::Nothing)
        || (want == Want::FirstSet && reply.is_set_over)
    {
        reply.is_set_over = true;
        let mut skipped = 0_usize;
        while !result.is_empty() {
            result.next().await?;
            skipped += 1;
            // If the server sends faster than this reads, no timeout or stop would get its turn.
            if skipped.is_multiple_of(CHUNK_ROWS) {
                tokio::task::yield_now().await;
            }
        }
        result.drop_result().await?;
    }
    Ok(())
}

fn size(row: &Row) -> usize {
    let size =
        |column| if let Some(Value::Bytes(bytes)) = row.as_ref(column) { bytes.len() } else { 0 };
    (0..row.len()).map(size).sum()
}

/// Whether the server has no more to send. The client may still be holding back an error.
pub(super) fn is_drained(conn: &mut Conn) -> bool {
    QueryResult::<TextProtocol>::new(conn).is_empty()
}
