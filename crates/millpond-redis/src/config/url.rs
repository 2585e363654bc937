//! What the parts of a Redis URL mean.

use std::sync::Arc;
use std::time::Duration;

use millpond_driver::{Host, Parameter, TlsMode, Url, UrlError, flag, ignore};
use redis::{ProtocolVersion, RedisConnectionInfo, RedisError, RedisResult};

use super::tls::{Files, Tls};
use super::{Address, Config, Service};
use crate::analysis::Rules;
use crate::error::bad_settings;

#[derive(PartialEq)]
enum Route {
    Direct,
    Socket,
    Sentinel,
}

/// What the URL has said so far. Nothing may be said twice in two ways.
#[derive(Default)]
struct Said {
    user: Option<String>,
    password: Option<String>,
    database: Option<u32>,
    protocol: Option<ProtocolVersion>,
    sentinel_user: Option<String>,
    sentinel_password: Option<String>,
    client_name: Option<String>,
    prefix: Option<String>,
    reply_timeout: Option<Duration>,
    connect_timeout: Option<Duration>,
    uses_tls: Option<bool>,
    checks_authority: Option<bool>,
    checks_name: Option<bool>,
    files: Files,
}

type Reading = Result<(), &'static str>;

#[rustfmt::skip]
const PARAMETERS: &[Parameter<Said>] = &[
    ("user username", |said, value| once(&mut said.user, value.into())),
    ("password pass", |said, value| once(&mut said.password, value.into())),
    ("db database", Said::database),
    ("protocol", Said::protocol),
    ("sentinel_user sentinel_username", |said, value| once(&mut said.sentinel_user, value.into())),
    ("sentinel_password", |said, value| once(&mut said.sentinel_password, value.into())),
    ("client_name connection_name", |said, value| once(&mut said.client_name, value.into())),
    ("key_prefix prefix", |said, value| once(&mut said.prefix, value.into())),
    ("socket_timeout read_timeout", |said, value| once(&mut said.reply_timeout, time(value, 1.0)?)),
    ("command_timeout", |said, value| once(&mut said.reply_timeout, time(value, 0.001)?)),
    ("socket_connect_timeout dial_timeout", |said, value| once(&mut said.connect_timeout, time(value, 1.0)?)),
    ("max_connections pool_size max_active_conns min_idle_conns max_idle_conns pool_timeout",
        |_, _| Err("is a setting of the pool; give it to `Pool::builder`")),

    ("ssl tls use_ssl", |said, value| once(&mut said.uses_tls, flag(value)?)),
    ("ssl_mode", Said::tls_mode),
    ("ssl_cert_reqs verify_peer", Said::verification),
    ("ssl_check_hostname", |said, value| once(&mut said.checks_name, flag(value)?)),
    ("skip_verify insecure_skip_verify", |said, value| once(&mut said.checks_authority, !flag(value)?)),
    ("ssl_ca_certs ssl_ca ssl_root_cert", |said, value| once(&mut said.files.authority, value.into())),
    ("ssl_certfile ssl_cert", |said, value| once(&mut said.files.certificate, value.into())),
    ("ssl_keyfile ssl_key", |said, value| once(&mut said.files.key, value.into())),

    ("family health_check_interval decode_responses encoding encoding_errors socket_keepalive
      retry_on_timeout retry_on_error keep_alive no_delay lazy_connect enable_ready_check
      enable_offline_queue max_retries max_retries_per_request min_retry_backoff max_retry_backoff
      connect_timeout write_timeout abort_connect allow_admin pool_fifo", ignore),
];

impl Config {
    pub(crate) fn from_url(text: &str) -> RedisResult<Self> {
        let url = Url::parse(text).map_err(bad_settings)?;
        let (route, is_secure) = route(&url)?;
        let path = url.path.trim_start_matches('/');
        let (service, database) = match route {
            Route::Direct => ("", path),
            Route::Socket => ("", ""),
            Route::Sentinel => path.split_once('/').unwrap_or((path, "")),
        };
        let (user, password) = (url.user.clone(), url.password.clone());
        let mut said =
            Said { user, password, uses_tls: is_secure.then_some(true), ..Said::default() };
        if !database.is_empty() {
            said.database(database).map_err(|problem| fault(format!("the database {problem}")))?;
        }
        match url.fragment.as_deref() {
            None => {}
            Some("insecure") => said.checks_authority = Some(false),
            Some(_) => return Err(fault("the only fragment with a meaning is `#insecure`")),
        }
        url.read_parameters(PARAMETERS, &mut said).map_err(bad_settings)?;

        let mut config = Self::new(addresses(&url, &route)?);
        config.tls = said.tls(&config.addresses)?;
        if route == Route::Sentinel {
            if service.is_empty() {
                return Err(fault("the path lacks the service's name"));
            } else if !cfg!(feature = "sentinel") {
                return Err(fault("this scheme needs millpond-redis's `sentinel` feature"));
            }
            let login = login(said.sentinel_user, said.sentinel_password);
            config.service = Some(Service { name: service.into(), login });
        } else if said.sentinel_user.or(said.sentinel_password).is_some() {
            return Err(fault("a login for the sentinels needs the scheme redis+sentinel"));
        }
        config.login = (login(said.user, said.password).set_db(said.database.unwrap_or(0).into()))
            .set_protocol(said.protocol.unwrap_or_default());
        config.client_name = said.client_name;
        config.rules = Arc::new(Rules::new(said.prefix.unwrap_or_default().as_bytes()));
        config.reply_timeout = said.reply_timeout.unwrap_or(config.reply_timeout);
        config.connect_timeout = said.connect_timeout.unwrap_or(config.connect_timeout);
        Ok(config)
    }
}

/// Where the URL leads, and whether its scheme asks for TLS.
fn route(url: &Url) -> RedisResult<(Route, bool)> {
    // `rediss:secret@host` and `redis://rediss://:secret@host` would both read as a user's name.
    let user = url.user.as_deref().unwrap_or_default().to_lowercase().replace("valkey", "redis");
    let is_doubled = url.password.as_ref().is_some_and(|password| password.starts_with('/'));
    let is_tls_word = |word| matches!(word, "rediss" | "tls" | "ssl");
    if (url.scheme.is_empty() || is_doubled)
        && user.split(|c: char| !c.is_ascii_alphabetic()).any(is_tls_word)
    {
        return Err(fault("the scheme is unclear; start the URL with it and `://`, once"));
    }
    Ok(match &*url.scheme.replace("valkey", "redis").replace('-', "+") {
        "unix" | "redis+unix" | "redis+socket" => (Route::Socket, false),
        "" if url.hosts.is_empty() && !url.path.is_empty() => (Route::Socket, false),
        "" | "redis" | "redis+cluster" => (Route::Direct, false),
        "rediss" | "rediss+cluster" | "redis+tls" | "redis+ssl" => (Route::Direct, true),
        "redis+sentinel" => (Route::Sentinel, false),
        "rediss+sentinel" => (Route::Sentinel, true),
        other => {
            return Err(fault(format!(
                "the scheme `{other}` is not redis, rediss, redis+unix or redis+sentinel"
            )));
        }
    })
}

fn addresses(url: &Url, route: &Route) -> RedisResult<Vec<Address>> {
    let default_port = if *route == Route::Sentinel { 26379 } else { 6379 };
    let address = |Host { name, port }: &Host| match name.starts_with('/') {
        true => Address::Unix(name.into()),
        false => Address::Tcp(name.clone(), port.unwrap_or(default_port)),
    };
    match (route, &url.hosts[..]) {
        (Route::Socket, []) if !url.path.is_empty() => Ok(vec![Address::Unix((&url.path).into())]),
        (Route::Socket, _) => {
            Err(fault("a socket needs a path and no host, as in redis+unix:///run/redis.sock"))
        }
        (_, []) => Err(fault("the host is missing")),
        (_, hosts) => Ok(hosts.iter().map(address).collect()),
    }
}

fn login(user: Option<String>, password: Option<String>) -> RedisConnectionInfo {
    let login = user.into_iter().fold(Default::default(), RedisConnectionInfo::set_username);
    password.into_iter().fold(login, RedisConnectionInfo::set_password)
}

impl Said {
    fn database(&mut self, value: &str) -> Reading {
        once(&mut self.database, value.parse().map_err(|_| "is not a number")?)
    }

    fn protocol(&mut self, value: &str) -> Reading {
        match &*value.to_lowercase() {
            "2" | "resp2" => once(&mut self.protocol, ProtocolVersion::RESP2),
            "3" | "resp3" => once(&mut self.protocol, ProtocolVersion::RESP3),
            _ => Err("is not resp2 or resp3"),
        }
    }

    /// `required` still verifies here, as `rediss://` does.
    fn tls_mode(&mut self, value: &str) -> Reading {
        let mode: TlsMode = value.parse()?;
        if mode == TlsMode::VerifyAuthority {
            once(&mut self.checks_name, false)?;
        }
        once(&mut self.uses_tls, mode != TlsMode::Off)
    }

    fn verification(&mut self, value: &str) -> Reading {
        match value.to_lowercase().trim_start_matches("cert_") {
            "none" => once(&mut self.checks_authority, false),
            "ca" => once(&mut self.checks_name, false),
            "required" | "optional" | "full" => once(&mut self.checks_authority, true),
            _ => Err("is not required or none"),
        }
    }

    /// Any word about certificates asks for TLS.
    fn tls(&self, addresses: &[Address]) -> RedisResult<Option<Tls>> {
        let is_implied =
            self.checks_authority.or(self.checks_name).is_some() || self.files != Files::default();
        if !self.uses_tls.unwrap_or(is_implied) {
            return Ok(None);
        } else if addresses.iter().any(|address| matches!(address, Address::Unix(_))) {
            return Err(fault("a Unix socket has no TLS"));
        }
        let mode = match (self.checks_authority, self.checks_name) {
            (Some(false), _) => TlsMode::Required,
            (_, Some(false)) => TlsMode::VerifyAuthority,
            _ => TlsMode::VerifyName,
        };
        Tls::new(mode, addresses[0].host_and_port().0)?.with_files(&self.files).map(Some)
    }
}

fn once<T: PartialEq>(place: &mut Option<T>, value: T) -> Reading {
    if place.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err("contradicts another part of the URL");
    }
    *place = Some(value);
    Ok(())
}

/// A number with `ms` or `s`, or in the parameter's own unit. Zero or less means no limit.
fn time(value: &str, seconds_per_unit: f64) -> Result<Duration, &'static str> {
    let (number, unit) = (value.strip_suffix("ms").map(|number| (number, 0.001)))
        .or(value.strip_suffix('s').map(|number| (number, 1.0)))
        .unwrap_or((value, seconds_per_unit));
    match number.parse::<f64>() {
        Ok(number) if number <= 0.0 => Some(Duration::MAX),
        parsed => parsed.ok().and_then(|number| Duration::try_from_secs_f64(number * unit).ok()),
    }
    .ok_or("is not a time, such as 5s or 250ms")
}

fn fault(problem: impl Into<String>) -> RedisError {
    bad_settings(UrlError::new(problem))
}
