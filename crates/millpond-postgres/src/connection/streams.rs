//! Replies that are read piece by piece.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, FusedStream};
use futures::{Stream, StreamExt};
use millpond::Lease;
use tokio_postgres::binary_copy::{BinaryCopyOutRow, BinaryCopyOutStream};
use tokio_postgres::types::{BorrowToSql, Type};
use tokio_postgres::{Error as ClientError, Row, SimpleQueryMessage};

use super::queries::Owned;
use super::{Call, Connection, Link, Params, Reply, Want};
use crate::{Postgres, Result};

/// The connection of a stream or a sink, which therefore cannot outlive its lease.
pub(crate) enum Held<'a> {
    Borrowed(&'a mut Connection),
    Owned(Lease<Postgres>),
}

impl Held<'_> {
    pub(super) fn link(&mut self) -> &mut Link {
        match self {
            Self::Borrowed(connection) => connection.link(),
            Self::Owned(lease) => lease.link(),
        }
    }

    /// Waits for one step of a stream or a sink.
    pub(super) async fn step<T>(
        &mut self,
        step: impl Future<Output = Result<T, ClientError>>,
        is_last: fn(&Result<T, ClientError>) -> bool,
    ) -> Result<T> {
        let link = self.link();
        let outcome =
            link.line.wait(link.shared.config.statement_timeout, pin!(step), is_last).await;
        link.judge(outcome).inspect_err(|error| link.note_error(error))
    }
}

/// The rows of a query, or the data of a `COPY .. TO STDOUT`, as they arrive. It borrows its lease,
/// or on the handle owns one until its end, and needs no pinning.
///
/// ```no_run
/// use futures::TryStreamExt;
///
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let mut rows = pool.query_raw("SELECT name FROM pet WHERE age > $1", [3]).await?;
/// while let Some(row) = rows.try_next().await? {
///     println!("{}", row.try_get::<_, &str>(0)?);
/// }
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// It may be dropped at any time. A statement that has written, or whose transaction goes on, then
/// runs to its end; any other is stopped.
#[must_use = "a stream does nothing unless it is polled"]
pub struct RowStream<'a, T = Row>(Option<State<'a, T>>);

pub(super) type Source<T> = BoxStream<'static, Result<T, ClientError>>;
type Next<'a, T> = Result<Option<(T, State<'a, T>)>>;
type Item<T> = Option<Result<T, ClientError>>;

enum State<'a, T> {
    Open(Source<T>, Held<'a>),
    Waiting(BoxFuture<'a, Next<'a, T>>),
}

impl<'a, T> RowStream<'a, T> {
    fn new(held: Held<'a>, source: Source<T>) -> Self {
        Self(Some(State::Open(source, held)))
    }
}

/// Waits for the item that `polled` did not give, or after the last one for the end of the reply.
async fn wait<'a, T>(
    polled: Poll<Item<T>>,
    mut source: Source<T>,
    mut held: Held<'a>,
) -> Next<'a, T> {
    // At its end the source is dropped, so that the rest of the reply does not wait for it.
    let next = async {
        let item = if let Poll::Ready(item) = polled { item } else { source.next().await };
        item.transpose().map(|item| item.zip(Some(source)))
    };
    let item = held.step(next, |item| !matches!(item, Ok(Some(_)))).await?;
    Ok(item.map(|(item, source)| (item, State::Open(source, held))))
}

impl<T: Send + 'static> Stream for RowStream<'_, T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        if let Some(State::Open(source, _)) = &mut self.0 {
            // Most rows have arrived with an earlier one.
            let polled = source.poll_next_unpin(&mut Context::from_waker(Waker::noop()));
            if let Poll::Ready(Some(Ok(item))) = polled {
                return Poll::Ready(Some(Ok(item)));
            } else if let Some(State::Open(source, held)) = self.0.take() {
                self.0 = Some(State::Waiting(Box::pin(wait(polled, source, held))));
            }
        }
        let Some(State::Waiting(waiting)) = &mut self.0 else { return Poll::Ready(None) };
        let outcome = ready!(waiting.as_mut().poll(cx));
        self.0 = None;
        let keep = |(item, state)| {
            self.0 = Some(state);
            item
        };
        Poll::Ready(outcome.map(|next| next.map(keep)).transpose())
    }
}

impl<T: Send + 'static> FusedStream for RowStream<'_, T> {
    fn is_terminated(&self) -> bool {
        self.0.is_none()
    }
}

impl<T> fmt::Debug for RowStream<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream").finish_non_exhaustive()
    }
}

impl<'a> Held<'a> {
    pub(super) async fn open(&mut self, call: Call<'_>) -> Result<Reply> {
        let is_alone = matches!(self, Self::Owned(_));
        self.link().call(Call { is_alone, ..call }).await
    }

    pub(crate) async fn query_raw(
        mut self,
        (sql, types): (&str, &[Type]),
        params: Owned<impl BorrowToSql + Sync>,
    ) -> Result<RowStream<'a>> {
        let params = params.list();
        let reply = self
            .open(Call { types, ..Call::new(sql, Params::Plain(&params), Want::RowStream) })
            .await?;
        Ok(self.stream(reply))
    }

    pub(super) fn stream(self, reply: Reply) -> RowStream<'a> {
        match reply {
            Reply::RowStream(rows) => RowStream::new(self, rows),
            _ => unreachable!("rows were wanted"),
        }
    }

    pub(crate) async fn simple_query_raw(
        mut self,
        sql: &str,
    ) -> Result<RowStream<'a, SimpleQueryMessage>> {
        match self.open(Call::new(sql, Params::Plain(&[]), Want::SimpleStream)).await? {
            Reply::SimpleStream(messages) => Ok(RowStream::new(self, messages)),
            _ => unreachable!("messages were wanted"),
        }
    }

    async fn start_copy_out(&mut self, sql: &str) -> Result<tokio_postgres::CopyOutStream> {
        match self.open(Call::new(sql, Params::Plain(&[]), Want::CopyOut)).await? {
            Reply::CopyOut(data) => Ok(*data),
            _ => unreachable!("a copy was wanted"),
        }
    }

    pub(crate) async fn copy_out(mut self, sql: &str) -> Result<RowStream<'a, Bytes>> {
        let data = self.start_copy_out(sql).await?;
        Ok(RowStream::new(self, data.boxed()))
    }

    pub(crate) async fn copy_out_binary(
        mut self,
        sql: &str,
        types: &[Type],
    ) -> Result<RowStream<'a, BinaryCopyOutRow>> {
        let rows = BinaryCopyOutStream::new(self.start_copy_out(sql).await?, types);
        Ok(RowStream::new(self, rows.boxed()))
    }
}

/// Gives the methods to a type that has `fn hold(self) -> impl Future<Output = Result<Held>>`.
macro_rules! stream_methods {
    ($Type:ty, $this:lifetime, $held:lifetime $(, $mut:tt)?) => { const _: () = {
        use bytes::{Buf, Bytes};
        use tokio_postgres::binary_copy::BinaryCopyOutRow;
        use tokio_postgres::types::{BorrowToSql, Type};
        use $crate::connection::Owned;
        use $crate::{BinaryCopyIn, CopyInSink, Result, RowStream, ToStatement};

        impl $Type {
            /// Runs a statement with parameters from an iterator, and streams its rows.
            #[track_caller]
            pub fn query_raw<$this, S, P, I>(&$this $($mut)? self, statement: &S, params: I)
                -> impl Future<Output = Result<RowStream<$held>>> + Send
            where
                S: ToStatement + ?Sized,
                P: BorrowToSql + Send + Sync,
                I: IntoIterator<Item = P>,
            {
                let (held, statement, params) = (self.hold(), statement.text_and_types(), Owned::new(params));
                async move { held.await?.query_raw(statement, params).await }
            }

            /// As `query_raw`, with a type for each parameter.
            #[track_caller]
            pub fn query_typed_raw<$this, P, I>(&$this $($mut)? self, sql: &str, params: I)
                -> impl Future<Output = Result<RowStream<$held>>> + Send
            where
                P: BorrowToSql + Send + Sync,
                I: IntoIterator<Item = (P, Type)>,
            {
                let (held, (params, types)): (_, (Vec<P>, Vec<Type>)) = (self.hold(), params.into_iter().unzip());
                async move { held.await?.query_raw((sql, &types), Owned::new(params)).await }
            }

            /// As `simple_query`, and streams its messages.
            #[track_caller]
            pub fn simple_query_raw<$this>(&$this $($mut)? self, sql: &str)
                -> impl Future<Output = Result<RowStream<$held, tokio_postgres::SimpleQueryMessage>>> + Send
            {
                let held = self.hold();
                async move { held.await?.simple_query_raw(sql).await }
            }

            /// Runs a `COPY .. TO STDOUT`, and streams its data.
            #[track_caller]
            pub fn copy_out<$this, S: ToStatement + ?Sized>(&$this $($mut)? self, statement: &S)
                -> impl Future<Output = Result<RowStream<$held, Bytes>>> + Send
            {
                let (held, (sql, _)) = (self.hold(), statement.text_and_types());
                async move { held.await?.copy_out(sql).await }
            }

            /// Runs a `COPY .. TO STDOUT (FORMAT binary)` of columns of these types, and streams its rows.
            #[track_caller]
            pub fn copy_out_binary<$this>(&$this $($mut)? self, sql: &str, types: &[Type])
                -> impl Future<Output = Result<RowStream<$held, BinaryCopyOutRow>>> + Send
            {
                let held = self.hold();
                async move { held.await?.copy_out_binary(sql, types).await }
            }

            /// Starts a `COPY .. FROM STDIN`, and gives the sink for its data.
            #[track_caller]
            pub fn copy_in<$this, S: ToStatement + ?Sized, T: Buf>(&$this $($mut)? self, statement: &S)
                -> impl Future<Output = Result<CopyInSink<$held, T>>> + Send
            {
                let (held, (sql, _)) = (self.hold(), statement.text_and_types());
                async move { held.await?.copy_in(sql).await }
            }

            /// Starts a `COPY .. FROM STDIN (FORMAT binary)` of columns of these types.
            #[track_caller]
            pub fn copy_in_binary<$this>(&$this $($mut)? self, sql: &str, types: &[Type])
                -> impl Future<Output = Result<BinaryCopyIn<$held>>> + Send
            {
                let held = self.hold();
                async move { held.await?.copy_in_binary(sql, types).await }
            }
        }
    }; };
}
pub(crate) use stream_methods;

stream_methods!(Connection, 'a, 'a, mut);

impl Connection {
    fn hold(&mut self) -> impl Future<Output = Result<Held<'_>>> + Send {
        std::future::ready(Ok(Held::Borrowed(self)))
    }
}
