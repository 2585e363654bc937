//! Drives the client's connection and the wire from the caller's own task.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Wake, Waker};

use millpond_driver::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{AsyncMessage, Client, Config, Connection, Notification};

use super::{FULL, Wire, consume};
use crate::config::Security;
use crate::{Error, Result};

/// The turns after which a long reply lets other tasks run.
const TURNS: usize = 128;

pub(super) type SharedWire = Mutex<Wire>;

pub(super) fn lock(wire: &SharedWire) -> MutexGuard<'_, Wire> {
    wire.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Pump {
    wire: Arc<SharedWire>,
    /// Dropped once it fails, which is what makes the client's calls fail rather than hang.
    connection: Option<Box<Connection<Tap, Tap>>>,
    /// The client's two halves wake each other through this flag. Only the socket wakes the task.
    woken: Arc<Flag>,
    waker: Waker,
    /// Kept only for a subscription.
    pub(crate) notifications: Option<VecDeque<Notification>>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Pump {
    /// Logs in over a stream that has whatever TLS it is to have.
    pub(crate) async fn log_in(stream: Stream, mut login: Config) -> Result<(Client, Self)> {
        // Told that TLS is direct, the client sends nothing for it, and takes the channel binding.
        let binding = Security::channel_binding(&stream);
        login.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        let (wire, woken) = (Arc::new(Mutex::new(Wire::new(stream))), Arc::<Flag>::default());
        let (tap, waker) = (Tap { wire: wire.clone(), binding }, woken.clone().into());
        let mut pump = Self { wire, connection: None, woken, waker, notifications: None };
        match pump.drive(login.connect_raw(tap, AlreadySecured)).await {
            Ok((client, connection)) => {
                pump.connection = Some(connection.into());
                Ok((client, pump))
            }
            Err(error) => Err(Error::NotConnected(pump.cause(error))),
        }
    }

    pub(crate) fn wire(&self) -> MutexGuard<'_, Wire> {
        lock(&self.wire)
    }

    pub(super) fn downgrade(&self) -> Weak<SharedWire> {
        Arc::downgrade(&self.wire)
    }

    /// A setting that the server has reported.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.connection.as_ref()?.parameter(name)
    }

    /// Of a lost connection, the client knows only that it has closed.
    pub(crate) fn cause(&self, error: tokio_postgres::Error) -> crate::error::Cause {
        match self.wire().loss() {
            Some(loss) if error.code().is_none() => loss.into(),
            _ => error.into(),
        }
    }

    /// Runs one of the client's calls.
    pub(crate) async fn drive<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        self.until(|pump| call.as_mut().poll(&mut Context::from_waker(&pump.waker))).await
    }

    /// Waits until every request has its answer, or the connection is lost.
    pub(crate) async fn drain(&mut self) {
        self.until(|pump| if pump.is_drained() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Takes one turn without waiting.
    pub(crate) fn nudge(&mut self) {
        self.turn(&mut Context::from_waker(Waker::noop()));
    }

    /// Takes one turn, which also shows a close that the runtime has heard of, and says whether
    /// there is nothing to wait for.
    pub(crate) fn is_drained_now(&mut self) -> bool {
        self.nudge();
        self.is_drained()
    }

    fn is_drained(&self) -> bool {
        let wire = self.wire();
        wire.loss().is_some() || (!wire.is_busy() && wire.from_client.is_empty())
    }

    /// The next notification, or `None` if the connection is lost.
    pub(crate) async fn notification(&mut self) -> Option<Notification> {
        self.until(|pump| match pump.notifications.as_mut().and_then(VecDeque::pop_front) {
            None if pump.connection.is_some() => Poll::Pending,
            next => Poll::Ready(next),
        })
        .await
    }

    async fn until<T>(&mut self, mut check: impl FnMut(&mut Self) -> Poll<T>) -> T {
        poll_fn(|cx| {
            for _ in 0..TURNS {
                if let Poll::Ready(output) = check(self) {
                    return Poll::Ready(output);
                } else if !self.turn(cx) {
                    return Poll::Pending;
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    /// Lets the client read and write, and then the socket. Says whether anything happened.
    fn turn(&mut self, cx: &mut Context<'_>) -> bool {
        let mut has_news = false;
        while let Some(connection) = &mut self.connection
            && let Poll::Ready(message) =
                connection.poll_message(&mut Context::from_waker(&self.waker))
        {
            has_news = true;
            match message {
                Some(Ok(AsyncMessage::Notification(notification))) => {
                    if let Some(all) = &mut self.notifications {
                        all.push_back(notification);
                    }
                }
                Some(Ok(AsyncMessage::Notice(notice))) => {
                    let (severity, text) = (notice.severity(), notice.message());
                    tracing::info!(target: "millpond::notice", severity, "{text}");
                }
                Some(Ok(_)) => {}
                ended => {
                    let error = ended.and_then(Result::err);
                    self.wire()
                        .lose(error.map_or("the client has ended".into(), |it| it.to_string()));
                    self.connection = None;
                }
            }
        }
        self.wire().advance(cx) | self.woken.0.swap(false, Relaxed) | has_news
    }
}

/// The client's end of the wire. It needs no waker, since the pump turns again whenever bytes move.
struct Tap {
    wire: Arc<SharedWire>,
    binding: Option<Vec<u8>>,
}

impl AsyncRead for Tap {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut wire = lock(&self.wire);
        if wire.to_client.is_empty() && wire.loss().is_none() {
            return Poll::Pending;
        }
        let count = wire.to_client.len().min(buffer.remaining());
        buffer.put_slice(&wire.to_client[..count]);
        consume(&mut wire.to_client, count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut wire = lock(&self.wire);
        if wire.from_client.len() >= FULL {
            return Poll::Pending;
        }
        wire.from_client.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl TlsStream for Tap {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

struct AlreadySecured;

impl TlsConnect<Tap> for AlreadySecured {
    type Stream = Tap;
    type Error = Infallible;
    type Future = Ready<Result<Tap, Infallible>>;

    fn connect(self, tap: Tap) -> Self::Future {
        ready(Ok(tap))
    }
}
