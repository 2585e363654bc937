//! `COPY .. FROM STDIN`.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use futures::{Sink, SinkExt};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};

use super::{Call, Held, Params, Reply, Want};
use crate::{Error, Result};

type ClientSink = tokio_postgres::CopyInSink<Bytes>;

/// The way in for the data of a `COPY .. FROM STDIN`. Nothing is copied unless it is finished or
/// closed. It borrows its lease, or on the handle owns one, and needs no pinning.
///
/// ```no_run
/// use futures::SinkExt;
///
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let mut sink = pool.copy_in("COPY pet (name, age) FROM STDIN (FORMAT csv)").await?;
/// sink.send("Rex,3\nTom,5\n".as_bytes()).await?;
/// assert_eq!(sink.finish().await?, 2);
/// # Ok(()) }
/// ```
#[must_use = "nothing is copied unless the sink is finished"]
pub struct CopyInSink<'a, T> {
    state: State<'a>,
    has_unflushed: bool,
    data: PhantomData<fn(T)>,
}

enum State<'a> {
    Open(Pin<Box<ClientSink>>, Held<'a>),
    Busy(BoxFuture<'a, Result<State<'a>>>),
    Finished(u64),
    Failed,
}

impl<'a, T> CopyInSink<'a, T> {
    /// Ends the copy, and returns the number of rows.
    ///
    /// # Cancel safety
    /// If dropped midway, all of the rows are copied or none.
    pub async fn finish(&mut self) -> Result<u64> {
        std::future::poll_fn(|cx| self.poll_finish(cx)).await
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<u64>> {
        loop {
            ready!(self.poll_idle(cx))?;
            if let State::Finished(rows) = self.state {
                return Poll::Ready(Ok(rows));
            }
            let (mut sink, mut held) = self.take()?;
            self.state = State::Busy(Box::pin(async move {
                held.step(async move { sink.as_mut().finish().await }, |_| true)
                    .await
                    .map(State::Finished)
            }));
        }
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let State::Busy(step) = &mut self.state {
            let next = ready!(step.as_mut().poll(cx));
            self.state = State::Failed;
            self.state = next?;
        }
        Poll::Ready(Ok(()))
    }

    fn take(&mut self) -> Result<(Pin<Box<ClientSink>>, Held<'a>)> {
        match std::mem::replace(&mut self.state, State::Failed) {
            State::Open(sink, held) => Ok((sink, held)),
            other => {
                self.state = other;
                Err(Error::BadInput("the copy has already ended".into()))
            }
        }
    }
}

impl<T: Buf> Sink<T> for CopyInSink<'_, T> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_idle(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, mut data: T) -> Result<()> {
        let ((mut sink, mut held), data) = (self.take()?, data.copy_to_bytes(data.remaining()));
        self.has_unflushed = true;
        self.state = State::Busy(Box::pin(async move {
            held.step(sink.feed(data), |_| false).await?;
            Ok(State::Open(sink, held))
        }));
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(self.poll_idle(cx))?;
        if std::mem::take(&mut self.has_unflushed) && matches!(self.state, State::Open(..)) {
            let (mut sink, mut held) = self.take()?;
            self.state = State::Busy(Box::pin(async move {
                held.step(sink.flush(), |_| false).await?;
                held.link().line.pump.nudge();
                Ok(State::Open(sink, held))
            }));
        }
        self.poll_idle(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_finish(cx).map_ok(drop)
    }
}

/// The way in for the rows of a binary `COPY .. FROM STDIN`. Nothing is copied unless it is finished.
///
/// ```no_run
/// use millpond_postgres::tokio_postgres::types::Type;
///
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let sql = "COPY pet (name, age) FROM STDIN (FORMAT binary)";
/// let mut copy = pool.copy_in_binary(sql, &[Type::TEXT, Type::INT4]).await?;
/// copy.write(&[&"Rex", &3]).await?;
/// assert_eq!(copy.finish().await?, 1);
/// # Ok(()) }
/// ```
#[must_use = "nothing is copied unless it is finished"]
pub struct BinaryCopyIn<'a> {
    /// Gone after a row that failed or was cancelled, of which a part may have been written.
    writer: Option<Pin<Box<BinaryCopyInWriter>>>,
    held: Held<'a>,
    columns: usize,
}

impl BinaryCopyIn<'_> {
    /// Adds a row. If that fails or is cancelled, the whole copy does.
    pub async fn write(&mut self, values: &[&(dyn ToSql + Sync)]) -> Result<()> {
        let mut writer = self.take()?;
        if values.len() != self.columns {
            let problem = format!("a row has {} values for {} columns", values.len(), self.columns);
            return Err(Error::BadInput(problem.into()));
        }
        match self.held.step(writer.as_mut().write(values), |_| false).await {
            Err(Error::Client(unfit)) => Err(Error::BadInput(unfit.into())),
            outcome => outcome.map(|()| self.writer = Some(writer)),
        }
    }

    /// Ends the copy, and returns the number of rows.
    ///
    /// # Cancel safety
    /// If dropped midway, all of the rows are copied or none.
    pub async fn finish(mut self) -> Result<u64> {
        let mut writer = self.take()?;
        self.held.step(async move { writer.as_mut().finish().await }, |_| true).await
    }

    fn take(&mut self) -> Result<Pin<Box<BinaryCopyInWriter>>> {
        self.writer.take().ok_or_else(|| Error::BadInput("an earlier row has failed".into()))
    }
}

impl<'a> Held<'a> {
    async fn start_copy_in(&mut self, sql: &str) -> Result<ClientSink> {
        match self.open(Call::new(sql, Params::Plain(&[]), Want::CopyIn)).await? {
            Reply::CopyIn(sink) => Ok(*sink),
            _ => unreachable!("a copy was wanted"),
        }
    }

    pub(crate) async fn copy_in<T>(mut self, sql: &str) -> Result<CopyInSink<'a, T>> {
        let sink = Box::pin(self.start_copy_in(sql).await?);
        Ok(CopyInSink { state: State::Open(sink, self), has_unflushed: false, data: PhantomData })
    }

    pub(crate) async fn copy_in_binary(
        mut self,
        sql: &str,
        types: &[Type],
    ) -> Result<BinaryCopyIn<'a>> {
        let writer = Box::pin(BinaryCopyInWriter::new(self.start_copy_in(sql).await?, types));
        Ok(BinaryCopyIn { writer: Some(writer), held: self, columns: types.len() })
    }
}

impl<T> fmt::Debug for CopyInSink<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyInSink").finish_non_exhaustive()
    }
}

impl fmt::Debug for BinaryCopyIn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BinaryCopyIn").finish_non_exhaustive()
    }
}
