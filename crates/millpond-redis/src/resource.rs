//! The resource: how to reach the server, and what the pool asks about a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millpond::{CloseReason, Condition, Resource};
use millpond_driver::{Credentials, Failover, Provider, Role};
use redis::{
    ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    RedisResult,
};

use crate::Connection;
use crate::errors::bad_settings;
use crate::handshake::handshake;
use crate::prefix::Prefix;
use crate::wire::Wire;
use millpond_driver::Stream;

/// Connections to a Redis or Valkey server, as a [`Resource`].
pub struct Redis {
    pub(crate) info: ConnectionInfo,
    pub(crate) prefix: Option<Arc<Prefix>>,
    pub(crate) reply_timeout: Duration,
    pub(crate) provider: Option<Provider>,
    pub(crate) failover: Failover,
    #[cfg(feature = "sentinel")]
    pub(crate) sentinels: Option<crate::sentinel::Sentinels>,
    #[cfg(feature = "tls")]
    pub(crate) tls: crate::tls::Tls,
}

impl Redis {
    /// Takes the client's own options. `TCP_NODELAY` is always on, and so is TCP keepalive.
    ///
    /// # Errors
    /// If they ask for TLS in a way that this driver cannot honour.
    pub fn from_info(info: impl IntoConnectionInfo) -> RedisResult<Self> {
        let info = info.into_connection_info()?;
        if let ConnectionAddr::TcpTls { insecure, tls_params, .. } = info.addr() {
            if !cfg!(feature = "tls") {
                return Err(bad_settings("TLS needs millpond-redis's `tls` feature"));
            } else if *insecure || tls_params.is_some() {
                // The client keeps the contents of `tls_params` private.
                return Err(bad_settings(
                    "give `tls_certificates` instead of `insecure` or `tls_params`",
                ));
            }
        }
        Ok(Self {
            info,
            prefix: None,
            reply_timeout: Duration::from_secs(10),
            provider: None,
            failover: Failover::default(),
            #[cfg(feature = "sentinel")]
            sentinels: None,
            #[cfg(feature = "tls")]
            tls: Default::default(),
        })
    }

    /// Puts `prefix` before every key, and takes it off the key names in replies. Commands whose
    /// keys cannot be located, or that reach beyond the prefix, are then refused.
    pub fn prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.prefix = Prefix::new(prefix.as_ref()).map(Arc::new);
        self
    }

    /// How long a command or a pipeline may take, on top of a blocking command's own wait.
    /// Default: 10 s. `Duration::MAX` means no limit.
    pub fn reply_timeout(mut self, timeout: Duration) -> Self {
        self.reply_timeout = timeout;
        self
    }

    /// Asks `provider` for the login at each connect.
    pub fn credentials<Asking, E>(
        mut self,
        provider: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        self.provider = Some(Provider::new(provider));
        self
    }

    /// With [`Role::Replica`], Sentinel picks a replica, and a refused write retires nothing.
    pub fn role(mut self, role: Role) -> Self {
        self.failover.role = role;
        self
    }

    /// A socket to the right server, and the login for it.
    pub(crate) async fn open(&self) -> RedisResult<(Stream, RedisConnectionInfo)> {
        let mut login = self.info.redis_settings().clone();
        if let Some(provider) = &self.provider {
            let Credentials { user, password, .. } = provider.ask().await?;
            login = user
                .into_iter()
                .fold(login.set_password(password), RedisConnectionInfo::set_username);
        }
        #[cfg(feature = "sentinel")]
        if let Some(sentinels) = &self.sentinels {
            let address = sentinels.locate(self, &login).await?;
            return Ok((self.dial(&address).await?, login));
        }
        Ok((self.dial(self.info.addr()).await?, login))
    }
}

impl Resource for Redis {
    type Item = Connection;
    type Error = RedisError;

    async fn create(&self) -> RedisResult<Connection> {
        if self.reply_timeout.is_zero() {
            return Err(bad_settings("reply_timeout is zero; Duration::MAX means no limit"));
        }
        let (stream, login) = self.open().await?;
        let mut wire = Wire::new(stream);
        self.failover.connected(handshake(&mut wire, &login).await?);
        Ok(Connection::new(wire, self))
    }

    async fn ping(&self, connection: &mut Connection) -> RedisResult<()> {
        connection.verify().await
    }

    fn condition(&self, connection: &mut Connection) -> Condition {
        connection.condition(&self.failover)
    }

    async fn reset(&self, connection: &mut Connection) -> RedisResult<Condition> {
        connection.undo().await?;
        Ok(connection.condition(&self.failover))
    }

    async fn close(&self, connection: Connection, reason: CloseReason) {
        if reason.may_answer() {
            connection.quit().await;
        }
    }

    fn is_permanent(&self, error: &RedisError) -> bool {
        match error.kind() {
            ErrorKind::AuthenticationFailed => self.provider.is_none(),
            kind => kind == ErrorKind::InvalidClientConfig,
        }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis")
            .field("address", &self.info.addr().to_string())
            .field("database", &self.info.redis_settings().db())
            .finish_non_exhaustive()
    }
}
