//! What a pool's connections share, and how each of them reaches a server.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use millpond::Timer;
use millpond_driver::{Ability, Hosts, Monitors, Placement, Stream};
use socket2::TcpKeepalive;
use tokio::sync::OnceCell;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::inspector::{Identity, Inspector};
use super::line::Line;
use crate::config::{Config, Host, Security, Target};
use crate::session::{Cleanup, Lessons, Schema};
use crate::wire::Pump;
use crate::{Error, Result};

/// Whether the server is a standby, the session is read-only, and the login has taken a role; the
/// search path and the role; and whether it has had a temporary table, as a pooler's may have.
pub(super) const STANDING: &str = "SELECT pg_catalog.pg_is_in_recovery(), \
    pg_catalog.current_setting('transaction_read_only') = 'on', CURRENT_USER <> SESSION_USER, \
    pg_catalog.current_setting('search_path'), pg_catalog.current_setting('role'), \
    pg_catalog.pg_my_temp_schema() <> 0";
/// PgBouncer gives these the client's values by `SET`, which cleaning would undo.
const SET_BY_POOLER: [&str; 5] =
    ["client_encoding", "DateStyle", "TimeZone", "standard_conforming_strings", "application_name"];
/// A pooler in session mode leaves a client waiting while it has no session to spare.
const WAIT_FOR_SESSION: Duration = Duration::from_millis(500);

pub(crate) struct Shared {
    pub(super) config: Arc<Config>,
    pub(super) hosts: Hosts,
    pub(super) schema: Arc<Schema>,
    pub(super) lessons: Arc<Lessons>,
    servers: Vec<Arc<Server>>,
}

/// One host of the URL.
pub(super) struct Server {
    pub(super) host: Host,
    config: Arc<Config>,
    security: OnceCell<Option<Security>>,
    /// Set once a pooler at this host has been seen to keep each client on one session.
    keeps_sessions: OnceCell<()>,
    pub(super) monitors: Monitors<Inspector>,
}

/// The way by which a session was reached. Its name may lead elsewhere by now.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) address: Option<IpAddr>,
    pub(super) tries_tls: bool,
}

impl Shared {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        let config = Arc::new(config);
        let server = |host: &Host| {
            let (host, config, monitors) = (host.clone(), config.clone(), Monitors::default());
            Arc::new(Server {
                host,
                config,
                security: OnceCell::new(),
                keeps_sessions: OnceCell::new(),
                monitors,
            })
        };
        Arc::new(Self {
            hosts: Hosts::new(config.hosts.len(), config.choice()),
            schema: Schema::new().into(),
            lessons: Arc::default(),
            servers: config.hosts.iter().map(server).collect(),
            config,
        })
    }

    pub(super) async fn dial(&self) -> Result<((Client, Line), Placement)> {
        let mut failures = match self.hosts.connect(|host| self.servers[host].clone().open()).await
        {
            Ok(opened) => return Ok(opened),
            Err(failures) => failures,
        };
        let may_pass = |error: &Error| !error.is_permanent(self.config.provider.is_some());
        if failures.len() == 1 || !failures.iter().any(|(_, error)| may_pass(error)) {
            return Err(failures.swap_remove(0).1);
        }
        let account = |(host, error): (usize, Error)| {
            let (host, error) = (self.config.hosts[host].to_string(), error.to_string());
            if error.starts_with(&host) { error } else { format!("{host}: {error}") }
        };
        let accounts: Vec<_> = failures.into_iter().map(account).collect();
        Err(Error::not_connected(format!("no host will do: {}", accounts.join("; "))))
    }

    #[inline]
    pub(super) fn search(&self) {
        self.hosts.search(|host| {
            let opening = self.servers[host].clone().open();
            async move { opening.await.map_or(Ability::Nothing, |(_, ability)| ability) }
        });
    }
}

impl Server {
    async fn open(self: Arc<Self>) -> Result<((Client, Line), Ability)> {
        let limit = self.config.login.get_connect_timeout().copied().unwrap_or(Duration::MAX);
        let late = || Error::not_connected(format!("{}: no login within {limit:?}", self.host));
        Timer::new().timeout(limit, self.establish()).await.ok_or_else(late)?
    }

    async fn establish(self: &Arc<Self>) -> Result<((Client, Line), Ability)> {
        let (client, mut pump, route) = self.log_in(self.host.address).await?;
        let rows = ask(&client, &mut pump, &format!("{STANDING}, {}", Identity::COLUMNS)).await?;
        let identity = rows.first().and_then(|row| Identity::read(row, 6));
        let identity =
            identity.ok_or_else(|| Error::not_connected("the server did not identify itself"))?;
        // A pooler makes up the id that it gives at the login.
        let is_pooled = !pump.wire().key.starts_with(&identity.process.to_be_bytes());
        let is_shared = self.config.has_transaction_pooler;
        if is_shared && !self.config.setup.is_empty() {
            return Err(Error::NeedsSession(
                "behind a pooler in transaction mode, set-up statements would reach its other clients; \
                 use `ALTER ROLE .. SET` instead",
            ));
        } else if is_pooled && !is_shared {
            let check = self.check_pooler(&client, &mut pump, route, identity.process);
            self.keeps_sessions.get_or_try_init(|| check).await?;
        }

        let reported = |name| Some((name, pump.parameter(name)?.to_owned()));
        let settings: Vec<_> =
            SET_BY_POOLER.into_iter().filter(|_| is_pooled).filter_map(reported).collect();
        let cleanup = Cleanup::new(is_true(&rows, 2), &settings, &self.config.setup, is_shared);
        let standing = if self.config.setup.is_empty() {
            rows
        } else {
            self.set_up(&client, &mut pump).await?
        };
        let ability = self.ability(&standing)?;
        let mut wire = pump.wire();
        (wire.cleanup, wire.is_shared, wire.repeats_statements) = (cleanup, is_shared, is_shared);
        wire.cleanup.remedies.has_temp_schema = is_true(&standing, 5);
        let shown = |column| standing.first()?.try_get(column).ok()?.map(Vec::from);
        wire.scope = (3..5).filter_map(shown).collect();
        drop(wire);
        let identity = (!is_shared).then_some(identity);
        let line = Line::new(pump, self.clone(), route, identity, is_pooled);
        Ok(((client, line), ability))
    }

    /// Runs the set-up statements, and asks for the session's [`STANDING`] after them.
    async fn set_up(&self, client: &Client, pump: &mut Pump) -> Result<Vec<SimpleQueryRow>> {
        // The line ends close any comment. Only a new transaction shows a new default.
        let sql = format!("{}\n;BEGIN; COMMIT; {STANDING}", self.config.setup.join("\n;"));
        match pump.drive(client.simple_query(&sql)).await {
            Ok(messages) => Ok(rows_of(messages).last().into_iter().collect()),
            Err(error) if pump.wire().loss().is_none() => Err(Error::SetUp(error)),
            Err(error) => Err(Error::NotConnected(pump.cause(error))),
        }
    }

    /// How well a session suits, from its answer to [`STANDING`].
    pub(super) fn ability(&self, standing: &[SimpleQueryRow]) -> Result<Ability> {
        let (is_standby, is_read_only) = (is_true(standing, 0), is_true(standing, 1));
        let problem = match self.config.target {
            Target::ReadWrite if is_read_only => "is read-only",
            Target::ReadOnly if !is_read_only => "is not read-only",
            Target::Primary if is_standby => "is a standby",
            Target::Standby if !is_standby => "is not a standby",
            // The host that is preferred takes the rank of a writable one.
            Target::PreferStandby => {
                return Ok(if is_standby { Ability::Writes } else { Ability::Reads });
            }
            _ => return Ok(if is_read_only { Ability::Reads } else { Ability::Writes }),
        };
        Err(Error::not_connected(format!(
            "{} {problem}, against `target_session_attrs`",
            self.host
        )))
    }

    /// Fails if the pooler moves clients among sessions. Such a one gives our idle session to a
    /// second client, or us another.
    async fn check_pooler(
        &self,
        client: &Client,
        pump: &mut Pump,
        route: Route,
        own: i32,
    ) -> Result<()> {
        const WHO: &str = "SELECT pg_catalog.pg_backend_pid()";
        let is_own = |rows: Vec<SimpleQueryRow>| {
            rows.first().and_then(|row| row.get(0)) == Some(&own.to_string())
        };
        // If it will not let a second client in, the first can still notice a move.
        let mut second = self.log_in(route.address).await.ok();
        for _ in 0..8 {
            let mut is_shared = false;
            if let Some((other, pump, _)) = &mut second {
                match Timer::new().timeout(WAIT_FOR_SESSION, ask(other, pump, WHO)).await {
                    Some(Ok(rows)) => is_shared = is_own(rows),
                    _ => second = None,
                }
            }
            if is_shared || !is_own(ask(client, pump, WHO).await?) {
                return Err(Error::NeedsSession(
                    "the host is a pooler in transaction mode, so a lease cannot have a session of its own; \
                     use its session mode, or accept that by adding `pgbouncer=true` to the URL",
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn log_in(&self, address: Option<IpAddr>) -> Result<(Client, Pump, Route)> {
        let mut login = self.config.login.clone();
        if let Some(provider) = &self.config.provider {
            let given = provider.ask().await.map_err(Error::not_connected)?;
            given.user.into_iter().for_each(|user| _ = login.user(user));
            login.password(given.password);
        }
        let mut route = Route { address, tries_tls: true };
        let stream = self.reach(&mut route).await.map_err(Error::not_connected)?;
        let has_tls = stream.peer_certificate().is_some();
        let is_optional =
            self.security.get().is_some_and(|it| it.as_ref().is_some_and(|it| it.is_optional));
        let (client, pump) = match Pump::log_in(stream, login.clone()).await {
            // As libpq does, for a server whose rules admit this client only without TLS.
            Err(refusal)
                if has_tls
                    && is_optional
                    && refusal.code().is_some_and(|it| it.code() == "28000") =>
            {
                route.tries_tls = false;
                let stream = self.reach(&mut route).await.map_err(Error::not_connected)?;
                Pump::log_in(stream, login).await.map_err(|_| refusal)?
            }
            outcome => outcome?,
        };
        Ok((client, pump, route))
    }

    /// Opens a stream, and notes the way that worked.
    pub(super) async fn reach(&self, route: &mut Route) -> io::Result<Stream> {
        if let Some(path) = self.host.socket() {
            return Stream::unix(path).await;
        }
        let security =
            self.security.get_or_try_init(async || Security::new(&self.config.tls)).await?;
        let stream = self.connect(route).await?;
        let Some(security) = security.as_ref().filter(|_| route.tries_tls) else {
            return Ok(stream);
        };
        match security.negotiate(&self.host.name, stream).await {
            Err(_) if security.is_optional => {
                route.tries_tls = false;
                self.connect(route).await
            }
            outcome => outcome,
        }
    }

    async fn connect(&self, route: &mut Route) -> io::Result<Stream> {
        let name = route.address.map_or_else(|| self.host.name.clone(), |it| it.to_string());
        let stream = Stream::tcp(&name, self.host.port).await?;
        let (socket, given) = (stream.socket(), &self.config.login);
        route.address = socket.peer_addr()?.as_socket().map(|peer| peer.ip());

        let mut keepalive = TcpKeepalive::new();
        if given.get_keepalives_idle() != tokio_postgres::Config::new().get_keepalives_idle() {
            keepalive = keepalive.with_time(given.get_keepalives_idle());
        }
        keepalive = given
            .get_keepalives_interval()
            .into_iter()
            .fold(keepalive, TcpKeepalive::with_interval);
        keepalive =
            given.get_keepalives_retries().into_iter().fold(keepalive, TcpKeepalive::with_retries);
        socket.set_tcp_keepalive(&keepalive)?;
        socket.set_keepalive(given.get_keepalives())?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(given.get_tcp_user_timeout().copied())?;
        Ok(stream)
    }
}

/// The rows of a query of the driver's own.
pub(super) async fn ask(
    client: &Client,
    pump: &mut Pump,
    sql: &str,
) -> Result<Vec<SimpleQueryRow>> {
    let messages = pump.drive(client.simple_query(sql)).await;
    let messages = messages.map_err(|error| Error::NotConnected(pump.cause(error)))?;
    Ok(rows_of(messages).collect())
}

pub(super) fn rows_of(messages: Vec<SimpleQueryMessage>) -> impl Iterator<Item = SimpleQueryRow> {
    let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
    messages.into_iter().filter_map(row)
}

fn is_true(rows: &[SimpleQueryRow], column: usize) -> bool {
    rows.first().is_some_and(|row| matches!(row.try_get(column), Ok(Some("t"))))
}
