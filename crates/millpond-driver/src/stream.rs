//! A connection's bytes, over TCP, a Unix socket or TLS.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millpond::Timer;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{Handle, is_rt_shutdown_err};

/// How long one of a name's addresses has to answer before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// A call may wait without limit, and only keepalive would notice a vanished server. It also
/// stops a NAT from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// An open connection. Make it within tokio, as in a pool's `create`; any executor can poll it.
///
/// ```
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// let server = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let stream = millpond_driver::Stream::tcp("127.0.0.1", server.local_addr()?.port()).await?;
/// assert!(stream.is_open());
/// # Ok::<_, std::io::Error>(()) })?;
/// # Ok::<_, std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream(pub(crate) Kind);

#[derive(Debug)]
pub(crate) enum Kind {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(tokio::net::UnixStream),
    #[cfg(feature = "tls")]
    Tls(Box<tokio_rustls::client::TlsStream<Stream>>),
}

impl Stream {
    /// Connects to whichever of the host's addresses answers first, with `TCP_NODELAY` and
    /// keepalive on. An error names the host.
    ///
    /// # Cancel safety
    /// Dropping the future ends every attempt.
    pub async fn tcp(host: &str, port: u16) -> io::Result<Self> {
        let connecting = async {
            let addresses = tokio::net::lookup_host((host, port)).await?;
            let stream = race(addresses, TcpStream::connect, is_refusal).await?;
            // Drivers write whole requests, so Nagle's algorithm would only add delay.
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
            Ok(Self(Kind::Tcp(stream)))
        };
        connecting.await.map_err(|error| at(format_args!("{host}:{port}"), error))
    }

    /// Connects to a Unix socket. An error names the path.
    ///
    /// # Cancel safety
    /// Dropping the future ends the attempt.
    pub async fn unix(path: impl AsRef<std::path::Path>) -> io::Result<Self> {
        #[cfg(unix)]
        let stream = tokio::net::UnixStream::connect(&path).await.map(Kind::Unix);
        #[cfg(not(unix))]
        let stream = Err(io::ErrorKind::Unsupported.into());
        stream.map(Self).map_err(|error| at(path.as_ref().display(), error))
    }

    /// Whether the socket is open and has nothing to read, as an idle one should. It asks the
    /// kernel, since the runtime may not have heard of a close yet.
    pub fn is_open(&self) -> bool {
        let peeked = self.socket().peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The socket underneath, for its options and addresses.
    pub fn socket(&self) -> SockRef<'_> {
        match &self.0 {
            Kind::Tcp(stream) => stream.into(),
            #[cfg(unix)]
            Kind::Unix(stream) => stream.into(),
            #[cfg(feature = "tls")]
            Kind::Tls(stream) => stream.get_ref().0.socket(),
        }
    }

    /// The server's own certificate in DER form, if this is a TLS stream.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        match &self.0 {
            #[cfg(feature = "tls")]
            Kind::Tls(stream) => Some(stream.get_ref().1.peer_certificates()?.first()?),
            _ => None,
        }
    }

    /// A socket fails once the runtime that it was made in has ended, though the connection is
    /// sound. It may carry the calls of other runtimes, so it then moves to the one that polls it.
    #[inline]
    fn poll_io<T>(
        &mut self,
        mut poll: impl FnMut(Pin<&mut dyn Io>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match poll(self.io()) {
            Poll::Ready(Err(error))
                if is_rt_shutdown_err(&error) && Handle::try_current().is_ok() =>
            {
                self.move_to_current_runtime()?;
                poll(self.io())
            }
            outcome => outcome,
        }
    }

    #[cold]
    pub(crate) fn move_to_current_runtime(&mut self) -> io::Result<()> {
        let socket = self.socket().try_clone()?;
        match &mut self.0 {
            Kind::Tcp(stream) => *stream = TcpStream::from_std(socket.into())?,
            #[cfg(unix)]
            Kind::Unix(stream) => *stream = tokio::net::UnixStream::from_std(socket.into())?,
            #[cfg(feature = "tls")]
            Kind::Tls(stream) => stream.get_mut().0.move_to_current_runtime()?,
        }
        Ok(())
    }

    fn io(&mut self) -> Pin<&mut dyn Io> {
        match &mut self.0 {
            Kind::Tcp(stream) => Pin::new(stream),
            #[cfg(unix)]
            Kind::Unix(stream) => Pin::new(stream),
            #[cfg(feature = "tls")]
            Kind::Tls(stream) => Pin::new(stream),
        }
    }
}

/// Connects to the first of a name's addresses that answers. Each has a short head start, and
/// then the next is tried beside it. If all fail, the error is the first that `is_informative`, or
/// else the last.
pub async fn race<T, E: From<io::Error>, Connecting: Future<Output = Result<T, E>>>(
    addresses: impl IntoIterator<Item = SocketAddr>,
    connect: impl Fn(SocketAddr) -> Connecting,
    is_informative: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let (mut timer, mut attempts, mut failure) = (Timer::new(), FuturesUnordered::new(), None);
    let mut addresses = addresses.into_iter();
    loop {
        let next = addresses.next();
        attempts.extend(next.map(&connect));
        match timer.timeout(next.map_or(Duration::MAX, |_| HEAD_START), attempts.next()).await {
            Some(Some(Ok(connection))) => return Ok(connection),
            Some(Some(Err(_))) if failure.as_ref().is_some_and(&is_informative) => {}
            Some(Some(Err(error))) => failure = Some(error),
            Some(None) => {
                let none = || io::Error::new(io::ErrorKind::NotFound, "the name has no address");
                return Err(failure.unwrap_or_else(|| none().into()));
            }
            None => {}
        }
    }
}

/// A refusal says more than the lack of a route for the other IP version.
fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}

pub(crate) fn at(place: impl std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{place}: {error}"))
}

trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll_io(|io| io.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_io(|io| io.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().io().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().io().poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;

    #[tokio::test]
    async fn silent_first_address_does_not_hold_up_the_second() {
        // A listener whose backlog is full drops further attempts without a word.
        let full = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        full.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        full.listen(0).unwrap();
        let silent = full.local_addr().unwrap().as_socket().unwrap();
        let connect = || std::net::TcpStream::connect_timeout(&silent, HEAD_START).ok();
        let _backlog: Vec<_> = std::iter::from_fn(connect).collect();

        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let answering = server.local_addr().unwrap();
        let stream = race([silent, answering], TcpStream::connect, is_refusal).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), answering);
    }
}
