//! The resource: how to reach the server, and what the pool asks about a connection.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use millpond::{CloseReason, Condition, Resource, Settings};
use millpond_driver::{Credentials, Provider, Role};

use crate::config::Config;
use crate::connection::Shared;
use crate::{Connection, Error, Result};

/// Connections to a PostgreSQL server, as a [`Resource`].
///
/// ```
/// use std::time::Duration;
/// use millpond_postgres::{Postgres, PostgresPool, millpond::Pool};
///
/// let postgres = Postgres::from_url("postgres://app:secret@db1,db2/shop")?
///     .setup("SET TIME ZONE 'UTC'")
///     .statement_timeout(Duration::from_secs(30));
/// let pool = PostgresPool::from(Pool::builder(postgres).max_size(8).build()?);
/// # assert_eq!(pool.pool().stats().max_size, 8);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct Postgres {
    config: Config,
    /// Made at the first connect, when the setters have had their say.
    shared: OnceLock<Arc<Shared>>,
}

impl Postgres {
    /// Reads a URL such as `postgres://user:password@host:5432/database?sslmode=verify-full`, or
    /// pairs such as `host=db user=app`. It may list several hosts, as in `@db1,db2:5433/`.
    ///
    /// # Errors
    /// Names the part at fault.
    pub fn from_url(url: impl AsRef<str>) -> Result<Self> {
        Ok(Self { config: Config::from_url(url.as_ref())?, shared: OnceLock::new() })
    }

    /// Takes the client's own settings. Its `SslMode::Require` checks the certificate and its name.
    ///
    /// # Errors
    /// If they name no host, or their lists of hosts, addresses and ports do not pair up.
    pub fn from_config(config: tokio_postgres::Config) -> Result<Self> {
        Ok(Self { config: Config::from_client(config)?, shared: OnceLock::new() })
    }

    /// Adds statements to run on each new session, in the order added. Cleaning undoes them, so
    /// they run again in its transaction, at no extra round trip; `PREPARE` and `LOAD` run once.
    pub fn setup(mut self, statements: impl Into<String>) -> Self {
        self.config.setup.push(statements.into());
        self
    }

    /// Turns TLS on with a private authority or a client certificate. A mode in the URL still
    /// decides what is checked; without one, the certificate and its name are.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, certificates: crate::Certificates) -> Self {
        self.config.tls.set(certificates);
        self
    }

    /// Fails a statement once its caller has waited this long for it. The statement is then
    /// treated as cancelled. Default: no limit.
    pub fn statement_timeout(mut self, limit: Duration) -> Self {
        self.config.statement_timeout = limit;
        self
    }

    /// How many prepared statements each connection keeps. Default: 256.
    pub fn statement_cache_size(mut self, statements: usize) -> Self {
        self.config.statements = statements;
        self
    }

    /// Accepts a pooler in transaction mode, as `pgbouncer=true` in the URL does. Session state
    /// then lasts for one transaction, and statements that set it for longer are refused.
    pub fn transaction_pooler(mut self, is_accepted: bool) -> Self {
        self.config.has_transaction_pooler = is_accepted;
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
        self.config.provider = Some(Provider::new(provider).into());
        self
    }

    /// Among several hosts, [`Role::Primary`] takes the first that is writable, and
    /// [`Role::Replica`] spreads over all that `target_session_attrs` allows.
    pub fn role(mut self, role: Role) -> Self {
        self.config.role = role;
        self
    }
}

impl Resource for Postgres {
    type Item = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        Connection::open(self.shared.get_or_init(|| Shared::new(self.config.clone())).clone()).await
    }

    async fn ping(&self, connection: &mut Connection) -> Result<()> {
        connection.link().ping().await
    }

    fn condition(&self, connection: &mut Connection) -> Condition {
        connection.link().condition()
    }

    async fn finish(&self, connection: &mut Connection) {
        connection.link().finish().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<Condition> {
        connection.link().reset().await
    }

    async fn close(&self, mut connection: Connection, reason: CloseReason) {
        if reason.may_answer() {
            connection.link().quit().await;
        }
    }

    fn settings(&self) -> Settings {
        self.config.settings.clone()
    }

    fn is_permanent(&self, error: &Error) -> bool {
        error.is_permanent(self.config.provider.is_some())
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres")
            .field("hosts", &self.config.hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
            .field("database", &self.config.login.get_dbname())
            .finish_non_exhaustive()
    }
}
