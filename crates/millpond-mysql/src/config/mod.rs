//! What the user has asked for, by a URL, the client's options and the setters.

mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use millpond::Settings;
use millpond_driver::{Provider, Role};
use mysql_async::{Opts, OptsBuilder, PoolOpts};

pub(crate) use tls::Tls;

/// The statements that a connection keeps, unless the user has chosen another number.
const STATEMENTS: usize = 256;

#[derive(Clone)]
pub(crate) struct Config {
    /// Never empty. Their TLS options and set-up queries are kept apart, below.
    pub(crate) hosts: Vec<Opts>,
    pub(crate) tls: Tls,
    pub(crate) setup: Vec<String>,
    pub(crate) provider: Option<Arc<Provider>>,
    pub(crate) role: Role,
    pub(crate) statements: usize,
    pub(crate) statement_timeout: Duration,
    pub(crate) reset_after_every_lease: bool,
    pub(crate) trusts_schema: bool,
    pub(crate) trusted_functions: Vec<String>,
    /// What the options say of the pool.
    pub(crate) settings: Settings,
}

impl Config {
    pub(crate) fn from_opts(opts: Opts) -> Self {
        let keepalive = opts.tcp_keepalive().unwrap_or(Duration::from_secs(60));
        let has_own_size = opts.stmt_cache_size() != mysql_async::DEFAULT_STMT_CACHE_SIZE;
        // Passing through the builder also makes the client resolve names without blocking.
        let host = OptsBuilder::from_opts(opts.clone())
            // The client would run these backwards.
            .init(Vec::<String>::new())
            .setup(Vec::<String>::new())
            .db_name(opts.db_name().filter(|name| !name.is_empty()))
            // It would swap even a remote host for a local socket of the same path.
            .prefer_socket(false)
            .tcp_keepalive(Some(keepalive));
        Self {
            hosts: vec![host.into()],
            tls: Tls::from_opts(&opts),
            setup: opts.init().iter().chain(opts.setup()).cloned().collect(),
            provider: None,
            role: Role::default(),
            statements: if has_own_size { opts.stmt_cache_size() } else { STATEMENTS },
            statement_timeout: Duration::MAX,
            reset_after_every_lease: false,
            trusts_schema: false,
            trusted_functions: Vec::new(),
            settings: pool_settings(&opts),
        }
    }
}

/// Carries over those of the client's pool options that the user has changed.
fn pool_settings(opts: &Opts) -> Settings {
    let (given, usual, mut settings) = (opts.pool_opts(), PoolOpts::default(), Settings::default());
    if given.constraints() != usual.constraints() {
        settings.min_size = given.constraints().min();
        settings.max_size = given.constraints().max();
    }
    if given.inactive_connection_ttl() != usual.inactive_connection_ttl() {
        settings.idle_timeout = given.inactive_connection_ttl();
    } else if let Some(idle) = opts.conn_ttl().filter(|idle| !idle.is_zero()) {
        settings.idle_timeout = idle;
    }
    if let Some(lifetime) = given.abs_conn_ttl() {
        settings.max_lifetime = lifetime;
    }
    settings
}

pub(crate) fn address(opts: &Opts) -> String {
    opts.socket()
        .map_or_else(|| format!("{}:{}", opts.ip_or_hostname(), opts.tcp_port()), Into::into)
}
