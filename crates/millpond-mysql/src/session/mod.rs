//! What a session holds, what a new one is like, and how to get from one to the other.

mod baseline;
mod catalogue;
mod grants;
mod ledger;
mod statements;
mod tables;
mod types;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Result, Row};

pub(crate) use baseline::{Baseline, Identity, Probe, Resets};
pub(crate) use catalogue::{Catalogue, Known, Turn};
pub(crate) use ledger::{Ledger, Status};
pub(crate) use statements::{Budget, Missing, Statements};
pub(crate) use tables::all_roll_back;
pub(crate) use types::Types;

use crate::error::is_lost;

/// Runs the driver's own queries, and gives the rows of each, or `None` if the server refused it.
///
/// They go in one round trip. A server or a proxy that will not have that gets them one by one.
pub(crate) async fn ask<const N: usize>(
    conn: &mut Conn,
    queries: [&str; N],
) -> Result<[Option<Vec<Row>>; N]> {
    let (mut answers, mut answered) = ([const { None }; N], 0);
    let together = async {
        let mut results = conn.query_iter(queries.join(";")).await?;
        // The client holds back an error that follows a result, until the next read.
        while answered < N && (results.columns().is_some() || results.next().await?.is_some()) {
            answers[answered] = Some(results.collect().await?);
            answered += 1;
        }
        results.drop_result().await
    };
    unless_refused(together.await)?;
    for (answer, query) in answers.iter_mut().zip(queries).skip(answered).filter(|_| N > 1) {
        *answer = unless_refused(conn.query(query).await)?;
    }
    Ok(answers)
}

pub(crate) fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ Error::Server(_)) if !is_lost(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// A column as bytes, or `None` if it is `NULL` or missing.
pub(crate) fn bytes(row: &Row, column: usize) -> Option<&[u8]> {
    if let mysql_async::Value::Bytes(bytes) = row.as_ref(column)? { Some(bytes) } else { None }
}

pub(crate) fn text(row: &Row, column: usize) -> &str {
    bytes(row, column).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
}
