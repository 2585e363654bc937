//! The client's result types, without their `Debug`, which prints the password.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;
use mysql_async::prelude::{FromRow, Protocol};
use mysql_async::{FromRowError, QueryResult, Result, ResultSetStream, Row};

/// Rows that are still to be read. It derefs to the client's [`QueryResult`] or
/// [`ResultSetStream`], and has their methods that take `self`.
///
/// # Cancel safety
/// Rows that are left unread are skipped by the lease's next call, or on its return.
pub struct Rows<Source>(pub(crate) Source);

impl<'lease, P: Protocol + Unpin> Rows<QueryResult<'lease, 'static, P>> {
    /// Skips all that is left.
    pub async fn drop_result(self) -> Result<()> {
        self.0.drop_result().await
    }

    /// Collects this result set, and skips the others.
    pub async fn collect_and_drop<R: FromRow + Send + 'static>(self) -> Result<Vec<R>> {
        self.0.collect_and_drop().await
    }

    /// The same, with an error instead of a panic for a row of another type.
    pub async fn try_collect_and_drop<R: FromRow + Send + 'static>(
        self,
    ) -> Result<Vec<std::result::Result<R, FromRowError>>> {
        self.0.try_collect_and_drop().await
    }

    /// Visits this result set, and skips the others.
    pub async fn for_each_and_drop<F: FnMut(Row)>(self, visit: F) -> Result<()> {
        self.0.for_each_and_drop(visit).await
    }

    /// Maps this result set, and skips the others.
    pub async fn map_and_drop<F: FnMut(Row) -> U, U>(self, map: F) -> Result<Vec<U>> {
        self.0.map_and_drop(map).await
    }

    /// Folds this result set, and skips the others.
    pub async fn reduce_and_drop<T: FromRow + Send + 'static, F: FnMut(U, T) -> U, U>(
        self,
        init: U,
        fold: F,
    ) -> Result<U> {
        self.0.reduce_and_drop(init, fold).await
    }

    /// Streams this result set, and skips the others.
    pub async fn stream_and_drop<T: FromRow + Unpin + Send + 'static>(
        self,
    ) -> Result<Option<Rows<ResultSetStream<'lease, 'lease, 'static, T, P>>>> {
        Ok(self.0.stream_and_drop().await?.map(Rows))
    }
}

impl<Source: Stream + Unpin> Stream for Rows<Source> {
    type Item = Source::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.0).poll_next(cx)
    }
}

impl<Source> Deref for Rows<Source> {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.0
    }
}

impl<Source> DerefMut for Rows<Source> {
    fn deref_mut(&mut self) -> &mut Source {
        &mut self.0
    }
}

impl<Source> fmt::Debug for Rows<Source> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}
