//! Opens the socket: TCP, Unix or TLS.

use millpond_driver::Stream;
use redis::{ConnectionAddr, RedisResult};

use crate::Redis;
use crate::errors::bad_settings;

impl Redis {
    pub(crate) async fn dial(&self, address: &ConnectionAddr) -> RedisResult<Stream> {
        match address {
            ConnectionAddr::Tcp(host, port) => self.tcp(host, *port).await,
            #[cfg(feature = "tls")]
            ConnectionAddr::TcpTls { host, port, .. } => {
                self.tls.secure(host, self.tcp(host, *port).await?).await
            }
            ConnectionAddr::Unix(path) => Ok(Stream::unix(path).await?),
            _ => Err(bad_settings(format!(
                "{address} is a kind of address that this build cannot dial"
            ))),
        }
    }

    async fn tcp(&self, host: &str, port: u16) -> RedisResult<Stream> {
        let (stream, settings) = (Stream::tcp(host, port).await?, self.info.tcp_settings());
        if let Some(keepalive) = settings.keepalive() {
            stream.socket().set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        stream.socket().set_tcp_user_timeout(settings.user_timeout())?;
        Ok(stream)
    }
}
