//! What the user has asked for, by a URL, the client's settings and the setters.

mod pairs;
mod tls;
mod url;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use millpond::Settings;
use millpond_driver::{Provider, Role, UrlError};
use tokio_postgres::config::{self as client, LoadBalanceHosts, TargetSessionAttrs};

pub(crate) use tls::{Security, TlsWishes};

const PORT: u16 = 5432;
const STATEMENTS: usize = 256;

#[derive(Clone)]
pub(crate) struct Config {
    /// Never empty.
    pub(crate) hosts: Vec<Host>,
    /// The login, the start-up options and the socket's options.
    pub(crate) login: client::Config,
    pub(crate) tls: TlsWishes,
    pub(crate) target: Target,
    pub(crate) role: Role,
    pub(crate) provider: Option<Arc<Provider>>,
    pub(crate) setup: Vec<String>,
    pub(crate) statements: usize,
    pub(crate) statement_timeout: Duration,
    pub(crate) has_transaction_pooler: bool,
    /// What the URL says of the pool.
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Host {
    /// A name, an address, or a socket's folder.
    pub(crate) name: String,
    /// Where to connect instead of looking the name up.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

/// libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Config {
    fn new(login: client::Config) -> Self {
        Self {
            hosts: Vec::new(),
            tls: TlsWishes::from_client(&login),
            target: match login.get_target_session_attrs() {
                TargetSessionAttrs::ReadWrite => Target::ReadWrite,
                TargetSessionAttrs::ReadOnly => Target::ReadOnly,
                _ => Target::Any,
            },
            role: match login.get_load_balance_hosts() {
                LoadBalanceHosts::Random => Role::Replica,
                _ => Role::Primary,
            },
            login,
            provider: None,
            setup: Vec::new(),
            statements: STATEMENTS,
            statement_timeout: Duration::MAX,
            has_transaction_pooler: false,
            settings: Settings::default(),
        }
    }

    pub(crate) fn from_client(login: client::Config) -> Result<Self, UrlError> {
        let names = login.get_hosts().iter().map(|host| match host {
            client::Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            client::Host::Unix(folder) => folder.display().to_string(),
        });
        let hosts = Host::pair_up(names.collect(), login.get_hostaddrs(), login.get_ports())?;
        let config = Self { hosts, ..Self::new(login) };
        config.tls.check().map_err(UrlError::new)?;
        Ok(config)
    }

    /// How to choose among the hosts that the target allows.
    pub(crate) fn choice(&self) -> Role {
        match self.target {
            Target::Any => self.role,
            Target::ReadOnly | Target::Standby => Role::Replica,
            Target::ReadWrite | Target::Primary | Target::PreferStandby => Role::Primary,
        }
    }
}

impl Host {
    fn pair_up(
        mut names: Vec<String>,
        addresses: &[IpAddr],
        ports: &[u16],
    ) -> Result<Vec<Self>, UrlError> {
        if names.is_empty() {
            names = addresses.iter().map(ToString::to_string).collect();
        }
        let problem = if names.is_empty() || names.iter().any(String::is_empty) {
            "it names no host; for a Unix socket, give its folder, as in `host=/run/postgresql`"
        } else if !addresses.is_empty() && addresses.len() != names.len() {
            "`hostaddr` must have one address for each host"
        } else if ports.len() > 1 && ports.len() != names.len() {
            "`port` must have one number, or one for each host"
        } else {
            let host = |(index, name)| Self {
                name,
                address: addresses.get(index).copied(),
                port: ports.get(index).or(ports.first()).copied().unwrap_or(PORT),
            };
            return Ok(names.into_iter().enumerate().map(host).collect());
        };
        Err(UrlError::new(problem))
    }

    /// The path of its Unix socket, if it is one.
    pub(crate) fn socket(&self) -> Option<String> {
        let is_socket = self.name.starts_with('/') && self.address.is_none();
        is_socket.then(|| match self.name.contains("/.s.PGSQL.") {
            true => self.name.clone(),
            false => format!("{}/.s.PGSQL.{}", self.name.trim_end_matches('/'), self.port),
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.socket().unwrap_or_else(|| format!("{}:{}", self.name, self.port)))
    }
}
