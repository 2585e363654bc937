//! What the user has said about the server and its connections.

mod roster;
pub(crate) mod tls;
mod url;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use millpond_driver::{Credentials, Provider, Role, TlsMode, call_span};
use redis::io::tcp::TcpSettings;
use redis::{Cmd, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisResult};
use tracing::Span;

use crate::analysis::{Request, Rules};
use crate::error::bad_settings;
pub(crate) use roster::Members;
use roster::Roster;
use tls::Tls;

#[derive(Clone)]
pub(crate) struct Config {
    /// The servers, a cluster's seeds, or the sentinels. Never empty.
    pub(crate) addresses: Vec<Address>,
    pub(crate) service: Option<Service>,
    pub(crate) login: RedisConnectionInfo,
    pub(crate) provider: Option<Arc<Provider>>,
    pub(crate) tls: Option<Tls>,
    pub(crate) tcp: TcpSettings,
    pub(crate) role: Role,
    pub(crate) client_name: Option<String>,
    pub(crate) setup: Vec<Cmd>,
    pub(crate) rules: Arc<Rules>,
    pub(crate) connect_timeout: Duration,
    pub(crate) reply_timeout: Duration,
    pub(crate) max_reply_size: usize,
    /// Set once the address has proved to be a proxy that hangs up on commands it does not know.
    pub(crate) is_strict_proxy: Arc<AtomicBool>,
    /// Whether this is one node of a cluster, rather than what the user named.
    pub(crate) is_node: bool,
    /// Shared by all of a cluster's pools. Empty for any other server.
    pub(crate) roster: Arc<Roster>,
    /// Set when a connection fails or stalls. In a cluster, that calls for a new map.
    pub(crate) is_troubled: Arc<AtomicBool>,
}

/// What to ask the sentinels for, and their own login.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) login: RedisConnectionInfo,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Config {
    fn new(addresses: Vec<Address>) -> Self {
        Self {
            addresses,
            service: None,
            login: RedisConnectionInfo::default(),
            provider: None,
            tls: None,
            tcp: TcpSettings::default(),
            role: Role::Primary,
            client_name: None,
            setup: Vec::new(),
            rules: Arc::default(),
            connect_timeout: Duration::MAX,
            reply_timeout: Duration::from_secs(10),
            max_reply_size: 1 << 30,
            is_strict_proxy: Arc::default(),
            is_node: false,
            roster: Arc::default(),
            is_troubled: Arc::default(),
        }
    }

    pub(crate) fn from_info(info: &ConnectionInfo) -> RedisResult<Self> {
        let (address, tls) = match info.addr().clone() {
            ConnectionAddr::Tcp(host, port) => (Address::Tcp(host, port), None),
            ConnectionAddr::Unix(path) => (Address::Unix(path), None),
            ConnectionAddr::TcpTls { host, port, insecure, tls_params: None } => {
                let mode = if insecure { TlsMode::Required } else { TlsMode::VerifyName };
                let tls = Tls::new(mode, &host)?;
                (Address::Tcp(host, port), Some(tls))
            }
            // The client keeps the contents of `tls_params` private.
            _ => return Err(bad_settings("give `tls_certificates` instead of `tls_params`")),
        };
        let (login, tcp) = (info.redis_settings().clone(), info.tcp_settings().clone());
        Ok(Self { login, tcp, tls, ..Self::new(vec![address]) })
    }

    /// The login for the next connection.
    pub(crate) async fn current_login(&self) -> RedisResult<RedisConnectionInfo> {
        let login = self.login.clone();
        let Some(provider) = &self.provider else { return Ok(login) };
        let Credentials { user, password, .. } = provider.ask().await?;
        Ok(user.into_iter().fold(login.set_password(password), RedisConnectionInfo::set_username))
    }
}

impl Address {
    pub(crate) fn host_and_port(&self) -> (&str, u16) {
        match self {
            Self::Tcp(host, port) => (host, *port),
            Self::Unix(path) => (path.to_str().unwrap_or_default(), 0),
        }
    }

    /// The span of a request that goes here.
    #[inline]
    pub(crate) fn span(&self, request: &Request, database: i64) -> Span {
        let digits = &mut itoa::Buffer::new();
        call_span("redis", || {
            let (digits, (host, port)) = (digits, self.host_and_port());
            (request.operation(), digits.format(database), host, port)
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
