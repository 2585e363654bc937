//! What a pool's connections share, and how each of them reaches a server.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use millpond_driver::{Ability, Hosts, Monitor, Monitors, Placement};
use mysql_async::{Conn, DriverError, Error as ClientError, IoError, Opts, OptsBuilder, SslOpts};

use super::inspector::Inspector;
use super::raw::{Raw, Socket};
use crate::config::{Config, address};
use crate::error::other;
use crate::session::{Baseline, Budget, Catalogue, Resets, Statements};
use crate::{Error, Result};

pub(crate) struct Shared {
    pub(super) config: Arc<Config>,
    pub(super) hosts: Hosts,
    pub(super) catalogue: Arc<Catalogue>,
    servers: Vec<Arc<Server>>,
}

/// One host of the URL.
pub(super) struct Server {
    pub(super) opts: Opts,
    pub(super) budget: Arc<Budget>,
    pub(super) resets: Resets,
    config: Arc<Config>,
    /// The other way to connect, where the TLS mode allows one, and whether it worked last.
    fallback: Option<(Opts, AtomicBool)>,
    monitors: Monitors<Inspector>,
}

/// A new session.
pub(super) struct Dialled {
    pub(super) raw: Raw,
    pub(super) server: Arc<Server>,
    pub(super) monitor: Arc<Monitor<Inspector>>,
}

impl Shared {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        let config = Arc::new(config);
        Arc::new(Self {
            hosts: Hosts::new(config.hosts.len(), config.role),
            catalogue: Catalogue::new(&config),
            servers: config.hosts.iter().map(|opts| Server::new(opts, &config).into()).collect(),
            config,
        })
    }

    pub(super) async fn dial(&self) -> Result<(Dialled, Placement)> {
        let open = |host: usize| self.servers[host].clone().open();
        self.hosts.connect(open).await.map_err(|failures| self.summarize(failures))
    }

    #[inline]
    pub(super) fn search(&self) {
        self.hosts.search(|host| {
            let opening = self.servers[host].clone().open();
            async move { opening.await.map_or(Ability::Nothing, |(_, ability)| ability) }
        });
    }

    /// One error for all hosts, which is permanent only if each of theirs is.
    fn summarize(&self, mut failures: Vec<(usize, Error)>) -> Error {
        let login_may_change = self.config.provider.is_some();
        if (failures.len() == 1 || failures.iter().all(|(_, it)| it.is_permanent(login_may_change)))
            && let Some((_, error)) = failures.pop()
        {
            return error;
        }
        let accounts = failures.iter().map(|(host, error)| match error.client_error() {
            Some(ClientError::Io(IoError::Io(named))) => named.to_string(),
            _ => format!("{}: {error}", address(&self.config.hosts[*host])),
        });
        let accounts: Vec<_> = accounts.collect();
        Error::NotConnected(other(format!("no host will do: {}", accounts.join("; "))))
    }
}

impl Server {
    fn new(opts: &Opts, config: &Arc<Config>) -> Self {
        let with = |tls: Option<SslOpts>| -> Opts {
            let cache = Statements::client_capacity(config.statements);
            OptsBuilder::from_opts(opts.clone()).stmt_cache_size(cache).ssl_opts(tls).into()
        };
        // A Unix socket needs no TLS, and the client would ask for it and then not speak it.
        let tls = config.tls.client_opts().filter(|_| opts.socket().is_none());
        let fallback = match tls.clone() {
            Some(_) if config.tls.is_optional() => Some(with(None)),
            // The client skips the name check by looking for this word in the error, which only
            // has it if it is the name. It is not tried first, as some servers route by the name.
            Some(tls) if tls.skip_domain_validation() && !tls.accept_invalid_certs() => {
                Some(with(Some(tls.with_danger_tls_hostname_override(Some("NotValidForName")))))
            }
            _ => None,
        };
        Self {
            opts: with(tls),
            budget: Arc::default(),
            resets: Resets::default(),
            config: config.clone(),
            fallback: fallback.map(|opts| (opts, false.into())),
            monitors: Monitors::default(),
        }
    }

    async fn open(self: Arc<Self>) -> Result<(Dialled, Ability)> {
        let mut socket = self.log_in(None).await.map_err(Error::NotConnected)?;
        let baseline = Baseline::establish(&mut socket, self.config.clone(), &self.budget).await?;
        let ability = baseline.ability;
        if ability == Ability::Nothing {
            return Err(Error::NotConnected(other("the Galera node is not part of a cluster")));
        }
        let ip = socket.opts().resolved_ips().as_ref().and_then(|ips| ips.first().copied());
        let (monitor, raw) = (self.monitor(ip), Raw { socket, baseline: baseline.into() });
        Ok((Dialled { raw, server: self, monitor }, ability))
    }

    fn monitor(self: &Arc<Self>, ip: Option<IpAddr>) -> Arc<Monitor<Inspector>> {
        let server = self.clone();
        let log_in = move || {
            let server = server.clone();
            Box::pin(async move { server.log_in(ip).await }) as _
        };
        self.monitors.at(ip, || Inspector(Box::new(log_in)))
    }

    async fn log_in(&self, ip: Option<IpAddr>) -> mysql_async::Result<Socket> {
        let Some((fallback, is_preferred)) = &self.fallback else {
            return self.log_in_with(&self.opts, ip).await;
        };
        if !is_preferred.load(Relaxed) {
            match self.log_in_with(&self.opts, ip).await {
                Err(ClientError::Driver(DriverError::NoClientSslFlagFromServer)) => {}
                Err(error) if error.to_string().contains("not valid for name") => {}
                outcome => return outcome,
            }
        }
        let outcome = self.log_in_with(fallback, ip).await;
        is_preferred.store(outcome.is_ok(), Relaxed);
        outcome
    }

    async fn log_in_with(&self, opts: &Opts, ip: Option<IpAddr>) -> mysql_async::Result<Socket> {
        #[cfg(feature = "tls")]
        if opts.ssl_opts().is_some() {
            // The client uses rustls's default provider, and there is none once a program has
            // turned on a second. This changes nothing if the program has chosen.
            _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let mut login = OptsBuilder::from_opts(opts.clone());
        if let Some(provider) = &self.config.provider {
            let given = provider.ask().await?;
            login =
                login.user(given.user.or(opts.user().map(Into::into))).pass(Some(given.password));
        }
        let (name, port) = (opts.ip_or_hostname().trim_matches(['[', ']']), opts.tcp_port());
        let connecting = async {
            let addresses: Vec<_> = match ip.map(|ip| vec![ip]).or(opts.resolved_ips().clone()) {
                _ if opts.socket().is_some() => return Conn::new(login).await,
                Some(ips) => ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect(),
                None => tokio::net::lookup_host((name, port)).await?.collect(),
            };
            let connect = |to: SocketAddr| Conn::new(login.clone().resolved_ips(Some([to.ip()])));
            millpond_driver::race(addresses, connect, |error| !matches!(error, ClientError::Io(IoError::Io(io)) if io.raw_os_error().is_some())).await
        };
        connecting.await.map(Socket::new).map_err(|error| match error {
            ClientError::Io(IoError::Io(error)) => {
                io::Error::new(error.kind(), format!("{}: {error}", address(opts))).into()
            }
            error => error,
        })
    }
}
