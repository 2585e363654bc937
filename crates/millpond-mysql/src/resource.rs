//! The resource: how to reach the server, and what the pool asks about a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millpond::{CloseReason, Condition, Resource};
use millpond_driver::{Credentials, Failover, Provider, Role};
use mysql_async::{Error, Opts, OptsBuilder, Result};

use crate::Connection;
use crate::dial::address;
use crate::error::{is_misconfigured, is_refused_login};

/// Connections to a MySQL or MariaDB server, as a [`Resource`].
pub struct MySql {
    /// Never empty.
    pub(crate) hosts: Vec<Opts>,
    pub(crate) setup: Arc<[String]>,
    pub(crate) provider: Option<Provider>,
    pub(crate) failover: Failover,
    reset_after_every_lease: bool,
}

impl MySql {
    /// Takes the client's own options, apart from those for its pool and `prefer_socket`.
    ///
    /// Their `init` and then their `setup` queries become [set-up queries](Self::setup). TCP
    /// keepalive is 60 s unless they set it.
    pub fn from_opts(opts: impl Into<Opts>) -> Self {
        let opts = opts.into();
        let setup = opts.init().iter().chain(opts.setup()).cloned().collect();
        let keepalive = opts.tcp_keepalive().unwrap_or(Duration::from_secs(60));
        // Passing through the builder also makes the client resolve names without blocking.
        let opts = OptsBuilder::from_opts(opts)
            // The client would run these backwards.
            .init(Vec::<String>::new())
            .setup(Vec::<String>::new())
            // It would swap even a remote host for a local socket of the same path.
            .prefer_socket(false)
            .tcp_keepalive(Some(keepalive));
        Self {
            hosts: vec![opts.into()],
            setup,
            provider: None,
            failover: Failover::default(),
            reset_after_every_lease: false,
        }
    }

    /// Adds a query to run on each new session and after each reset, in the order added.
    pub fn setup(mut self, query: impl Into<String>) -> Self {
        self.setup = self.setup.iter().cloned().chain([query.into()]).collect();
        self
    }

    /// Sets the TLS options for every host: a private authority, or a client certificate.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: mysql_async::SslOpts) -> Self {
        self.hosts = self
            .hosts
            .into_iter()
            .map(|host| OptsBuilder::from_opts(host).ssl_opts(tls.clone()).into())
            .collect();
        self
    }

    /// Resets the session after every lease that ran a statement, for schemas whose views or
    /// triggers take locks or read variables. It costs the statement cache. Default: off.
    pub fn reset_after_every_lease(mut self, reset: bool) -> Self {
        self.reset_after_every_lease = reset;
        self
    }

    /// Asks `provider` for the login at each connect.
    pub fn credentials<Asking, E>(
        mut self,
        provider: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = std::result::Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        self.provider = Some(Provider::new(provider));
        self
    }

    /// Among several hosts, [`Role::Primary`] takes the first that is writable, and
    /// [`Role::Replica`] the first that answers. For a replica, a refused write retires nothing.
    pub fn role(mut self, role: Role) -> Self {
        self.failover.role = role;
        self
    }
}

impl Resource for MySql {
    type Item = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        self.connect().await
    }

    async fn ping(&self, connection: &mut Connection) -> Result<()> {
        connection.verify().await
    }

    fn condition(&self, connection: &mut Connection) -> Condition {
        connection.condition(&self.failover, self.reset_after_every_lease)
    }

    async fn reset(&self, connection: &mut Connection) -> Result<Condition> {
        connection.clean().await
    }

    async fn close(&self, connection: Connection, reason: CloseReason) {
        let host = connection.host;
        // If this fails, the server is out of reach, and the statement ends when it ends.
        if let Some(abandoned) = connection.hang_up(reason.may_answer()).await
            && let Ok(mut killer) = self.log_in(host).await
        {
            _ = abandoned.kill(&mut killer).await;
            _ = killer.disconnect().await;
        }
    }

    fn close_connects(&self, connection: &Connection) -> bool {
        connection.may_be_running()
    }

    fn is_permanent(&self, error: &Error) -> bool {
        is_misconfigured(error) || (is_refused_login(error) && self.provider.is_none())
    }
}

/// The client's options would print the password.
impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySql")
            .field("hosts", &self.hosts.iter().map(address).collect::<Vec<_>>())
            .field("database", &self.hosts[0].db_name())
            .finish_non_exhaustive()
    }
}
