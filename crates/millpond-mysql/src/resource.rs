//! The resource: how to reach the server, and what the pool asks about a connection.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use millpond::{CloseReason, Condition, Resource};
use millpond_driver::{Credentials, Provider, Role};
use mysql_async::Opts;

use crate::config::{Config, address};
use crate::connection::Shared;
use crate::{Connection, Error, Result};

/// Connections to a MySQL or MariaDB server, as a [`Resource`].
///
/// ```
/// use std::time::Duration;
/// use millpond_mysql::{MySql, MySqlPool, millpond::Pool};
///
/// let mysql = MySql::from_url("mysql://app:secret@db1,db2/shop")?
///     .setup("SET time_zone = '+00:00'")
///     .statement_timeout(Duration::from_secs(30))
///     .trust_function("slugify");
/// let pool = MySqlPool::from(Pool::builder(mysql).max_size(8).build()?);
/// # assert_eq!(pool.pool().stats().max_size, 8);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct MySql {
    config: Config,
    /// Made at the first connect, when the setters have had their say.
    shared: OnceLock<Arc<Shared>>,
}

impl MySql {
    /// Reads a URL such as `mysql://user:password@host:3306/database?ssl-mode=VERIFY_IDENTITY`.
    /// It may list several hosts, as in `@db1,db2:3307/`.
    ///
    /// # Errors
    /// Names the part at fault.
    pub fn from_url(url: impl AsRef<str>) -> Result<Self> {
        Ok(Self { config: Config::from_url(url.as_ref())?, shared: OnceLock::new() })
    }

    /// Takes the client's own options, apart from `prefer_socket`.
    ///
    /// Their `init` and then their `setup` queries become [set-up queries](Self::setup). The sizes
    /// and times that they set for the client's pool become the defaults of `Pool::builder`.
    pub fn from_opts(opts: impl Into<Opts>) -> Self {
        Self { config: Config::from_opts(opts.into()), shared: OnceLock::new() }
    }

    /// Adds a query to run on each new session and after each reset, in the order added.
    pub fn setup(mut self, query: impl Into<String>) -> Self {
        self.config.setup.push(query.into());
        self
    }

    /// Turns TLS on with these options: a private authority, or a client certificate. A mode in the
    /// URL still decides what is checked.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: mysql_async::SslOpts) -> Self {
        self.config.tls.set(tls);
        self
    }

    /// Fails a statement once its caller has waited this long for it. The statement is then
    /// treated as cancelled. Default: no limit.
    pub fn statement_timeout(mut self, limit: Duration) -> Self {
        self.config.statement_timeout = limit;
        self
    }

    /// Vouches that no trigger or view touches the session, so that the catalogue is never read.
    /// It saves resets where the account may not see them. Default: off.
    pub fn trust_schema(mut self, trust: bool) -> Self {
        self.config.trusts_schema = trust;
        self
    }

    /// Vouches that the stored function of this name, in any database, leaves the session as it
    /// was, so that calling it costs no reset.
    pub fn trust_function(mut self, name: impl Into<String>) -> Self {
        self.config.trusted_functions.push(name.into());
        self
    }

    /// Resets the session after every lease that ran a statement. That covers a trigger in the few
    /// seconds before the driver learns of it, and costs the statement cache. Default: off.
    pub fn reset_after_every_lease(mut self, reset: bool) -> Self {
        self.config.reset_after_every_lease = reset;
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
    /// [`Role::Replica`] spreads over all. For a replica, a refused write retires nothing.
    pub fn role(mut self, role: Role) -> Self {
        self.config.role = role;
        self
    }
}

impl Resource for MySql {
    type Item = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        Connection::open(self.shared.get_or_init(|| Shared::new(self.config.clone())).clone()).await
    }

    async fn ping(&self, connection: &mut Connection) -> Result<()> {
        connection.verify().await
    }

    fn condition(&self, connection: &mut Connection) -> Condition {
        connection.condition()
    }

    async fn finish(&self, connection: &mut Connection) {
        connection.finish().await;
    }

    // These two finish first as well, for a resource that wraps this one and leaves `finish` out.

    async fn reset(&self, connection: &mut Connection) -> Result<Condition> {
        connection.finish().await;
        connection.clean().await
    }

    async fn close(&self, mut connection: Connection, reason: CloseReason) {
        connection.finish().await;
        if reason.may_answer() {
            connection.quit().await;
        }
    }

    fn settings(&self) -> millpond::Settings {
        self.config.settings.clone()
    }

    fn is_permanent(&self, error: &Error) -> bool {
        error.is_permanent(self.config.provider.is_some())
    }
}

/// The client's options would print the password.
impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySql")
            .field("hosts", &self.config.hosts.iter().map(address).collect::<Vec<_>>())
            .field("database", &self.config.hosts[0].db_name())
            .finish_non_exhaustive()
    }
}
