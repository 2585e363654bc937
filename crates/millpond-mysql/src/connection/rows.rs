//! Replies that the borrower reads at its own pace.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt;
use std::ops::DerefMut;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::stream::{BoxStream, Fuse, FusedStream, iter, try_unfold, unfold};
use futures::{Stream, StreamExt};
use mysql_async::prelude::FromRow;
use mysql_async::{Column, FromRowError, QueryResult, Row, TextProtocol};

use super::link::Link;
use super::{Connection, Want};
use crate::Result;
use crate::analysis::Class;

/// A statement whose reply has not all been read.
pub(super) struct Cursor {
    pub(super) class: Class,
    /// `None` if the client's own code is reading it.
    pub(super) is_binary: Option<bool>,
    /// Of `statement_timeout`.
    pub(super) time_left: Duration,
}

impl Cursor {
    pub(super) fn new(class: Class, is_binary: Option<bool>, time_left: Duration) -> Self {
        Self { class, is_binary, time_left }
    }
}

/// Result sets that are still to be read, with the methods of the client's [`QueryResult`].
///
/// ```no_run
/// # async fn demo(lease: &mut millpond_mysql::Connection) -> millpond_mysql::Result<()> {
/// let mut rows = lease.query_iter("SELECT 1; SELECT 'two'").await?;
/// assert_eq!(rows.collect::<u8>().await?, [1]);
/// assert_eq!(rows.collect_and_drop::<String>().await?, ["two"]);
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// Rows that are left unread are skipped by the lease's next call, or on its return.
pub struct Rows<'lease> {
    connection: &'lease mut Connection,
    /// Rows that have been read ahead, and `None` or an error where their set has ended.
    ahead: VecDeque<Result<Option<Row>>>,
    /// A stream has the current set, so the other methods start at the next.
    is_set_taken: bool,
    columns: Option<Arc<[Column]>>,
}

impl<'lease> Rows<'lease> {
    pub(super) fn new(connection: &'lease mut Connection) -> Self {
        Self {
            columns: connection.columns(),
            connection,
            ahead: VecDeque::new(),
            is_set_taken: false,
        }
    }

    async fn pull(&mut self, want: Want) -> Result<Option<Row>> {
        while self.ahead.is_empty() {
            let reply = self.connection.read_on(want).await?;
            self.ahead.extend(reply.rows.into_iter().map(|row| Ok(Some(row))));
            if reply.is_set_over || reply.outcome.is_err() {
                self.ahead.push_back(reply.outcome.map(|()| None).map_err(Into::into));
            }
        }
        let next = self.ahead.pop_front().unwrap_or(Ok(None));
        if !matches!(next, Ok(Some(_))) {
            (self.is_set_taken, self.columns) = (false, self.connection.columns());
        }
        next
    }

    async fn skip_taken_set(&mut self) -> Result<()> {
        while self.is_set_taken {
            self.pull(Want::Rows).await?;
        }
        Ok(())
    }

    /// The next row, or `None` at the end of each result set.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        self.skip_taken_set().await?;
        self.pull(Want::Row).await
    }

    /// Whether no row and no result set is left.
    pub fn is_empty(&self) -> bool {
        let has_more = self.connection.cursor.is_some() && self.columns.is_some();
        self.ahead.is_empty() && !has_more
    }

    /// The columns of this result set.
    pub fn columns(&self) -> Option<Arc<[Column]>> {
        self.columns.clone()
    }

    /// The same, and empty after the last set.
    pub fn columns_ref(&self) -> &[Column] {
        self.columns.as_deref().unwrap_or_default()
    }

    /// As [`Connection::last_insert_id`].
    pub fn last_insert_id(&self) -> Option<u64> {
        self.connection.last_insert_id()
    }

    /// As [`Connection::affected_rows`].
    pub fn affected_rows(&self) -> u64 {
        self.connection.affected_rows()
    }

    /// As [`Connection::info`].
    pub fn info(&self) -> Cow<'_, str> {
        self.connection.info()
    }

    /// As [`Connection::get_warnings`].
    pub fn warnings(&self) -> u16 {
        self.connection.get_warnings()
    }

    /// Folds this result set.
    pub async fn reduce<T, F, U>(&mut self, mut init: U, mut fold: F) -> Result<U>
    where
        T: FromRow + Send + 'static,
        F: FnMut(U, T) -> U,
    {
        self.skip_taken_set().await?;
        while let Some(row) = self.pull(Want::Rows).await? {
            init = fold(init, mysql_async::from_row(row));
        }
        Ok(init)
    }

    /// Visits this result set.
    pub async fn for_each<F: FnMut(Row)>(&mut self, mut visit: F) -> Result<()> {
        self.reduce((), |(), row| visit(row)).await
    }

    /// Maps this result set.
    pub async fn map<F: FnMut(Row) -> U, U>(&mut self, mut map: F) -> Result<Vec<U>> {
        let mut all = Vec::new();
        self.for_each(|row| all.push(map(row))).await?;
        Ok(all)
    }

    /// Collects this result set.
    pub async fn collect<R: FromRow + Send + 'static>(&mut self) -> Result<Vec<R>> {
        self.map(R::from_row).await
    }

    /// The same, with an error instead of a panic for a row of another type.
    pub async fn try_collect<R: FromRow + Send + 'static>(
        &mut self,
    ) -> Result<Vec<Result<R, FromRowError>>> {
        self.map(R::from_row_opt).await
    }

    /// Streams this result set, or gives `None` after the last.
    pub async fn stream<T: FromRow + Send + 'static>(
        &mut self,
    ) -> Result<Option<RowStream<'_, T>>> {
        let columns = self.take_set().await?;
        Ok(columns.map(|columns| RowStream::of_set(columns, self)))
    }

    /// The same, and the other sets are skipped.
    pub async fn stream_and_drop<T: FromRow + Send + 'static>(
        mut self,
    ) -> Result<Option<RowStream<'lease, T>>> {
        let columns = self.take_set().await?;
        Ok(columns.map(|columns| RowStream::of_set(columns, Box::new(self))))
    }

    async fn take_set(&mut self) -> Result<Option<Arc<[Column]>>> {
        self.skip_taken_set().await?;
        if self.columns.is_none() {
            // There may be an error in the place of the next set.
            return self.pull(Want::Row).await.map(|_| None);
        }
        self.is_set_taken = true;
        Ok(self.columns.clone())
    }

    /// Skips all that is left.
    pub async fn drop_result(self) -> Result<()> {
        self.ahead.into_iter().try_for_each(|ahead| ahead.map(drop))?;
        self.connection.skip_reply().await
    }

    /// Folds this result set, and skips the others.
    pub async fn reduce_and_drop<T, F, U>(mut self, init: U, fold: F) -> Result<U>
    where
        T: FromRow + Send + 'static,
        F: FnMut(U, T) -> U,
    {
        let folded = self.reduce(init, fold).await?;
        self.drop_result().await.map(|()| folded)
    }

    /// Visits this result set, and skips the others.
    pub async fn for_each_and_drop<F: FnMut(Row)>(mut self, visit: F) -> Result<()> {
        self.for_each(visit).await?;
        self.drop_result().await
    }

    /// Maps this result set, and skips the others.
    pub async fn map_and_drop<F: FnMut(Row) -> U, U>(mut self, map: F) -> Result<Vec<U>> {
        let all = self.map(map).await?;
        self.drop_result().await.map(|()| all)
    }

    /// Collects this result set, and skips the others.
    pub async fn collect_and_drop<R: FromRow + Send + 'static>(self) -> Result<Vec<R>> {
        self.map_and_drop(R::from_row).await
    }

    /// The same, with an error instead of a panic for a row of another type.
    pub async fn try_collect_and_drop<R: FromRow + Send + 'static>(
        self,
    ) -> Result<Vec<Result<R, FromRowError>>> {
        self.map_and_drop(R::from_row_opt).await
    }
}

impl Connection {
    fn columns(&mut self) -> Option<Arc<[Column]>> {
        let Link::Ready(raw) = &mut self.link else { return None };
        QueryResult::<TextProtocol>::new(&mut **raw).columns()
    }
}

/// The rows of one result set, as they arrive. One from the handle owns its lease, so it can be
/// returned from a function or sent as an HTTP body.
///
/// ```no_run
/// use futures::TryStreamExt;
///
/// # async fn demo(pool: millpond_mysql::MySqlPool) -> millpond_mysql::Result<()> {
/// let mut names = pool.query_stream::<String, _>("SELECT name FROM pet").await?;
/// while let Some(name) = names.try_next().await? {
///     println!("{name}");
/// }
/// # Ok(()) }
/// ```
#[must_use = "a stream does nothing until it is polled"]
pub struct RowStream<'a, T> {
    rows: Fuse<BoxStream<'a, Result<T>>>,
    columns: Arc<[Column]>,
}

impl<'a, T: FromRow + Send + 'static> RowStream<'a, T> {
    pub(super) fn new(connection: &'a mut Connection) -> Self {
        let rows = Rows::new(connection);
        Self::of_set(rows.columns().unwrap_or_default(), Box::new(rows))
    }

    fn of_set<'lease: 'a>(
        columns: Arc<[Column]>,
        rows: impl DerefMut<Target = Rows<'lease>> + Send + 'a,
    ) -> Self {
        let next = |mut rows: Box<dyn DerefMut<Target = Rows<'lease>> + Send + 'a>| async move {
            Ok(rows.pull(Want::Few).await?.map(|row| (T::from_row(row), rows)))
        };
        Self { rows: try_unfold(Box::new(rows) as _, next).boxed().fuse(), columns }
    }

    /// Reads the first row now, since that is where most errors show. The lease ends with the rows.
    pub(crate) async fn owning(
        mut lease: impl DerefMut<Target = Connection> + Send + 'a,
    ) -> Result<Self> {
        let columns = lease.columns().unwrap_or_default();
        let (mut first, has_more) = lease.next_owned_rows(Want::Row).await;
        let first = first.pop().transpose()?;
        let rest = unfold(has_more.then_some(lease), |lease| async move {
            let mut lease = lease?;
            let (rows, has_more) = lease.next_owned_rows(Want::Few).await;
            Some((iter(rows), has_more.then_some(lease)))
        });
        let rows = iter(first.map(Ok)).chain(rest.flatten()).map(|row| row.map(T::from_row));
        Ok(Self { rows: rows.boxed().fuse(), columns })
    }
}

impl Connection {
    /// Some rows, with any error after them, and whether there are more.
    async fn next_owned_rows(&mut self, want: Want) -> (Vec<Result<Row>>, bool) {
        let mut rows = Vec::new();
        let reading = async {
            let reply = self.read_on(want).await?;
            rows.extend(reply.rows.into_iter().map(Ok));
            reply.outcome?;
            if reply.is_set_over {
                self.skip_reply().await?;
                Box::pin(self.settle()).await?;
            }
            Ok(!reply.is_set_over)
        };
        let has_more = reading.await.map_err(|error| rows.push(Err(error)));
        (rows, has_more == Ok(true))
    }
}

impl<T> RowStream<'_, T> {
    /// The columns of its rows.
    pub fn columns(&self) -> Arc<[Column]> {
        self.columns.clone()
    }

    /// The same, by reference.
    pub fn columns_ref(&self) -> &[Column] {
        &self.columns
    }
}

impl<T> Stream for RowStream<'_, T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.rows.poll_next_unpin(cx)
    }
}

impl<T> FusedStream for RowStream<'_, T> {
    fn is_terminated(&self) -> bool {
        self.rows.is_terminated()
    }
}

impl fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for RowStream<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream").finish_non_exhaustive()
    }
}
