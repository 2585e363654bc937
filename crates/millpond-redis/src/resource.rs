//! The resource: its settings, and what the pool asks about a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millpond::{CloseReason, Condition, Resource};
use millpond_driver::{Credentials, Provider, Role};
use redis::{Cmd, ErrorKind, IntoConnectionInfo, RedisError, RedisResult, cmd};

use crate::analysis::{self, Effect, Rules, Spec};
use crate::config::{Address, Config};
use crate::connection::{Connection, Link};
use crate::error::bad_settings;
use crate::topology::Topology;

/// Connections to Redis or Valkey, as a [`Resource`].
///
/// ```
/// use millpond_redis::millpond::Pool;
/// use millpond_redis::{Redis, RedisPool};
///
/// let redis = Redis::from_url("redis://127.0.0.1/2")?.client_name("orders").prefix("app:");
/// let pool = RedisPool::from(Pool::builder(redis).max_size(8).build()?);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct Redis {
    pub(crate) config: Arc<Config>,
    pub(crate) topology: Topology,
}

impl Redis {
    pub(crate) fn new(config: Config) -> Self {
        Self { config: config.into(), topology: Topology::default() }
    }

    fn with(self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Arc::unwrap_or_clone(self.config);
        change(&mut config);
        Self::new(config)
    }

    /// Reads one of these URLs. Only the host or the socket's path is needed.
    ///
    /// - `redis://user:password@host:6379/0?protocol=resp3`, or `rediss://` for TLS
    /// - `redis://host1:6379,host2:6379`, for a primary and its replicas, or a cluster's seeds
    /// - `redis+unix:///run/redis.sock?db=0&user=name&password=secret`
    /// - `redis+sentinel://:password@host1:26379,host2:26379/service/0`, or `rediss+sentinel://`,
    ///   with `sentinel_user` and `sentinel_password` as parameters
    ///
    /// # Errors
    /// Names the part at fault.
    pub fn from_url(url: impl AsRef<str>) -> RedisResult<Self> {
        Config::from_url(url.as_ref()).map(Self::new)
    }

    /// Takes the client's own options. `TCP_NODELAY` is always on, and so is TCP keepalive.
    ///
    /// # Errors
    /// If they ask for TLS in a way that this driver cannot honour.
    pub fn from_info(info: impl IntoConnectionInfo) -> RedisResult<Self> {
        Config::from_info(&info.into_connection_info()?).map(Self::new)
    }

    /// Puts `prefix` before every key, and takes it off the key names in replies. Commands whose
    /// keys cannot be located, or that reach beyond the prefix, are then refused.
    pub fn prefix(self, prefix: impl AsRef<[u8]>) -> Self {
        self.with(|config| config.rules = Rules::new(prefix.as_ref()).into())
    }

    /// The name that `CLIENT LIST` shows for each connection. It may not have spaces.
    pub fn client_name(self, name: impl Into<String>) -> Self {
        self.with(|config| config.client_name = Some(name.into()))
    }

    /// Adds a command that each new connection runs, as it is, before it is lent. If the server
    /// refuses it, callers fail at once.
    ///
    /// ```
    /// use millpond_redis::{Redis, redis::cmd};
    ///
    /// let redis = Redis::from_url("127.0.0.1")?.setup(cmd("CLIENT").arg("NO-EVICT").arg("on"));
    /// # Ok::<_, millpond_redis::redis::RedisError>(())
    /// ```
    pub fn setup(self, command: &Cmd) -> Self {
        self.with(|config| config.setup.push(command.clone()))
    }

    /// How long the server may be silent while a reply is awaited, on top of a blocking command's
    /// own wait. A reply that is arriving never times out. Default: 10 s. `Duration::MAX` means no
    /// limit.
    pub fn reply_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.reply_timeout = timeout)
    }

    /// The most memory that one reply may take, in bytes. A larger one is an error, and closes its
    /// connection. Default: 1 GiB.
    pub fn max_reply_size(self, bytes: usize) -> Self {
        self.with(|config| config.max_reply_size = bytes)
    }

    /// Asks `provider` for the login at each connect.
    pub fn credentials<Asking, E>(
        self,
        provider: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        self.with(|config| config.provider = Some(Provider::new(provider).into()))
    }

    /// With [`Role::Replica`], connections spread over the listed hosts or the sentinels' replicas,
    /// and a refused write retires nothing. On a cluster, the handle's reads go to replicas.
    pub fn role(self, role: Role) -> Self {
        self.with(|config| config.role = role)
    }

    /// Trusts a private authority instead of the system's, or presents a client certificate.
    ///
    /// # Errors
    /// If the address is not a TLS one, or the PEM data is unusable.
    #[cfg(feature = "tls")]
    pub fn tls_certificates(self, given: redis::TlsCertificates) -> RedisResult<Self> {
        let plain = || bad_settings("certificates were given, but the scheme is not `rediss`");
        let tls = self.config.tls.clone().ok_or_else(plain)?;
        let mut certificates = tls.certificates.clone();
        certificates.authority = given.root_cert.or(certificates.authority);
        let client = given.client_tls.map(|own| (own.client_cert, own.client_key));
        certificates.client = client.or(certificates.client);
        let tls = tls.with(certificates)?;
        Ok(self.with(|config| config.tls = Some(tls)))
    }

    fn check(&self) -> RedisResult<()> {
        if self.config.reply_timeout.is_zero() {
            return Err(bad_settings("reply_timeout is zero; Duration::MAX means no limit"));
        }
        // Each of these would leave a state that the driver takes for a borrower's.
        let is_unfit = |command: &&Cmd| {
            let effect = Spec::of(command).effect;
            let name = analysis::name(command);
            !matches!(effect, Effect::Read | Effect::Write | Effect::Taints)
                || matches!(&*name, "" | "RESET" | "QUIT" | "HELLO")
        };
        self.config.setup.iter().find(is_unfit).map_or(Ok(()), |command| {
            let name = analysis::name(command);
            Err(bad_settings(format!(
                "`{name}` cannot be a set-up command; the URL sets the database and the protocol"
            )))
        })
    }
}

impl Resource for Redis {
    type Item = Connection;
    type Error = RedisError;

    async fn create(&self) -> RedisResult<Connection> {
        self.check()?;
        let (wire, site) = self.topology.connect(&self.config).await?;
        Ok(Connection::new(Link::new(wire, site)))
    }

    /// Even an error shows that the server is there. The session judges what else it means.
    async fn ping(&self, connection: &mut Connection) -> RedisResult<()> {
        if connection.link.site.is_deposed() {
            return Ok(());
        }
        connection.link.ask(&cmd("PING")).await.map(drop)
    }

    fn condition(&self, connection: &mut Connection) -> Condition {
        connection.router = None;
        connection.link.condition()
    }

    async fn finish(&self, connection: &mut Connection) {
        connection.router = None;
        connection.link.finish().await;
    }

    async fn reset(&self, connection: &mut Connection) -> RedisResult<Condition> {
        connection.link.undo().await?;
        Ok(connection.link.condition())
    }

    async fn close(&self, connection: Connection, reason: CloseReason) {
        if reason.may_answer() {
            connection.link.quit().await;
        }
    }

    fn is_permanent(&self, error: &RedisError) -> bool {
        match error.kind() {
            ErrorKind::AuthenticationFailed => self.config.provider.is_none(),
            kind => kind == ErrorKind::InvalidClientConfig,
        }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.config.addresses.iter().map(Address::to_string).collect();
        f.debug_struct("Redis")
            .field("addresses", &addresses)
            .field("database", &self.config.login.db())
            .finish_non_exhaustive()
    }
}
