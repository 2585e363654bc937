//! Opens the socket: TCP, Unix or TLS.

use std::io;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, RedisResult};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::Redis;
use crate::errors::{bad_settings, io_error};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    fn socket(&self) -> SockRef<'_>;
}

impl Stream for TcpStream {
    fn socket(&self) -> SockRef<'_> {
        self.into()
    }
}

#[cfg(unix)]
impl Stream for tokio::net::UnixStream {
    fn socket(&self) -> SockRef<'_> {
        self.into()
    }
}

impl Redis {
    pub(crate) async fn dial(&self, address: &ConnectionAddr) -> RedisResult<Box<dyn Stream>> {
        let at_address = |error: io::Error| io_error(error.kind(), format!("{address}: {error}"));
        let settings = self.info.tcp_settings();
        Ok(match address {
            ConnectionAddr::Tcp(host, port) => {
                Box::new(tcp(host, *port, settings).await.map_err(at_address)?)
            }
            #[cfg(feature = "tls")]
            ConnectionAddr::TcpTls { host, port, .. } => {
                let socket = tcp(host, *port, settings).await.map_err(at_address)?;
                Box::new(self.tls.secure(host, socket).await?)
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Box::new(tokio::net::UnixStream::connect(path).await.map_err(at_address)?)
            }
            _ => {
                return Err(bad_settings(format!(
                    "{address} is a kind of address that this build cannot dial"
                )));
            }
        })
    }
}

async fn tcp(host: &str, port: u16, settings: &TcpSettings) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    // Commands are batched before they are written, so Nagle's algorithm would only add delay.
    stream.set_nodelay(true)?;
    // A blocking command may wait without limit, and only this would notice a vanished server.
    let default = TcpKeepalive::new().with_time(Duration::from_secs(60));
    stream.socket().set_tcp_keepalive(settings.keepalive().unwrap_or(&default))?;
    #[cfg(target_os = "linux")]
    stream.socket().set_tcp_user_timeout(settings.user_timeout())?;
    Ok(stream)
}
