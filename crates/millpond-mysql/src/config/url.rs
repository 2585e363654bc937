//! What the parts of a MySQL URL mean.

use std::time::Duration;

use millpond::Settings;
use millpond_driver::{Parameter, TlsMode, Url, UrlError, flag, ignore};
use mysql_async::{Compression, Opts, OptsBuilder};

use super::tls::Wishes;
use super::{Config, Tls};

/// What the parameters have said so far.
#[derive(Default)]
struct Draft {
    opts: OptsBuilder,
    tls: Wishes,
    settings: Settings,
    setup: Vec<String>,
    user: Option<String>,
    password: Option<String>,
    database: Option<String>,
    socket: Option<String>,
    statements: Option<usize>,
}

type Applied = Result<(), &'static str>;

#[rustfmt::skip]
const PARAMETERS: &[Parameter<Draft>] = &[
    ("user username", |it, value| once(&mut it.user, value)),
    ("password", |it, value| once(&mut it.password, value)),
    ("database dbname", |it, value| once(&mut it.database, value)),
    ("socket unix_socket socket_path", |it, value| once(&mut it.socket, value.trim_matches(['(', ')']))),

    ("ssl-mode", |it, value| value.parse().map(|mode| it.tls.modes.push(mode))),
    ("ssl tls use_ssl", tls),
    ("require_ssl", |it, value| flag(value).map(|on| it.tls.is_wanted |= on)),
    ("sslaccept", |it, value| match &*value.to_lowercase() {
        "strict" => tls(it, r#"{"rejectUnauthorized":true}"#),
        "accept_invalid_certs" => tls(it, "skip-verify"),
        _ => Err("is not strict or accept_invalid_certs"),
    }),
    ("verify_ca ssl_verify_cert verify_server_certificate", |it, value| flag(value).map(|on| it.tls.checks_authority = Some(on))),
    ("verify_identity ssl_verify_identity ssl_check_hostname", |it, value| flag(value).map(|on| it.tls.checks_name = Some(on))),
    ("built_in_roots", |it, value| flag(value).map(|on| it.tls.spurns_built_in_roots = !on)),
    ("ssl-ca sslrootcert", |it, value| file(value).map(|path| it.tls.authority = Some(path))),
    ("ssl-cert", |it, value| file(value).map(|path| it.tls.certificate = Some(path))),
    ("ssl-key", |it, value| file(value).map(|path| it.tls.key = Some(path))),

    ("charset character_encoding encoding", charset),
    ("collation connection_collation", collation),
    ("timezone", time_zone),

    ("stmt_cache_size statement-cache-capacity", |it, value| number(value).map(|size| it.statements = Some(size))),
    ("compression compress use_compression", compression),
    ("tcp_keepalive", |it, value| number(value).map(|ms| it.set(|opts| opts.tcp_keepalive(Some(Duration::from_millis(ms)))))),
    ("tcp_nodelay", |it, value| flag(value).map(|on| it.set(|opts| opts.tcp_nodelay(on)))),
    ("max_allowed_packet", |it, value| number(value).map(|size| it.set(|opts| opts.max_allowed_packet(Some(size))))),
    ("wait_timeout", |it, value| number(value).map(|span| it.set(|opts| opts.wait_timeout(Some(span))))),
    ("secure_auth", |it, value| flag(value).map(|on| it.set(|opts| opts.secure_auth(on)))),
    ("client_found_rows", |it, value| flag(value).map(|on| it.set(|opts| opts.client_found_rows(on)))),
    ("enable_cleartext_plugin allow_cleartext_passwords", |it, value| flag(value).map(|on| it.set(|opts| opts.enable_cleartext_plugin(on)))),
    ("prefer_socket", |_, value| if flag(value)? { Err("would be ignored; give `socket` instead") } else { Ok(()) }),

    ("pool_max connection_limit pool", |it, value| number(value).map(|size| it.settings.max_size = size)),
    ("pool_min", |it, value| number(value).map(|size| it.settings.min_size = size)),
    ("pool_timeout", |it, value| seconds(value).map(|span| it.settings.acquire_timeout = span)),
    ("connect_timeout", connect_timeout),
    ("inactive_connection_ttl conn_ttl", |it, value| seconds(value).map(|span| it.settings.idle_timeout = span)),
    ("abs_conn_ttl", |it, value| seconds(value).map(|span| it.settings.max_lifetime = span)),
    ("ttl_check_interval abs_conn_ttl_jitter reset_connection", |_, _| Err("would be ignored, since the pool does this by itself")),

    // From JDBC, Go, Node.js, PHP and Ruby.
    ("server_version server_timezone use_unicode allow_public_key_retrieval auto_reconnect reconnect \
      allow_multi_queries multi_statements multiple_statements rewrite_batched_statements cache_prep_stmts \
      use_server_prep_stmts zero_date_time_behavior enabled_tls_protocols use_legacy_datetime_code \
      parse_time loc interpolate_params allow_native_passwords date_strings support_big_numbers \
      big_number_strings", ignore),
];

impl Config {
    pub(crate) fn from_url(text: &str) -> Result<Self, UrlError> {
        let url = Url::parse(text)?;
        // What follows a `+` names a client in Python.
        let scheme = url.scheme.split('+').next().unwrap_or_default();
        let may_ask_for_tls = ["ssl", "tls"].iter().any(|word| url.scheme.contains(word));
        if !matches!(scheme, "" | "mysql" | "mysql2" | "mariadb") || may_ask_for_tls {
            return Err(UrlError::new(format!(
                "the scheme `{}` is not mysql or mariadb",
                url.scheme
            )));
        } else if url.fragment.is_some() {
            return Err(UrlError::new("a fragment (`#...`) has no meaning here"));
        }
        let database = Some(url.path.trim_start_matches('/')).filter(|name| !name.is_empty());
        if database.is_some_and(|name| name.contains('/')) {
            return Err(UrlError::new("the database has a `/` in its name"));
        }
        let mut draft = Draft {
            user: url.user.clone(),
            password: url.password.clone(),
            database: database.map(Into::into),
            ..Draft::default()
        };
        url.read_parameters(PARAMETERS, &mut draft)?;
        if url.hosts.is_empty() && draft.socket.is_none() {
            return Err(UrlError::new("the host is missing"));
        } else if url.hosts.len() > 1 && draft.socket.is_some() {
            return Err(UrlError::new("`socket` cannot go with several hosts"));
        }

        let opts = draft.opts.user(draft.user).pass(draft.password).db_name(draft.database);
        let mut config = Self::from_opts(opts.socket(draft.socket).into());
        let shared = OptsBuilder::from_opts(config.hosts[0].clone());
        let hosts = url.hosts.iter().map(|host| match host.name.starts_with('/') {
            true => Opts::from(shared.clone().socket(Some(&host.name))),
            false => {
                shared.clone().ip_or_hostname(&host.name).tcp_port(host.port.unwrap_or(3306)).into()
            }
        });
        if !url.hosts.is_empty() {
            config.hosts = hosts.collect();
        }
        Ok(Self {
            tls: Tls::from_wishes(draft.tls).map_err(UrlError::new)?,
            statements: draft.statements.unwrap_or(config.statements),
            setup: draft.setup,
            settings: draft.settings,
            ..config
        })
    }
}

impl Draft {
    fn set(&mut self, change: impl FnOnce(OptsBuilder) -> OptsBuilder) {
        self.opts = change(std::mem::take(&mut self.opts));
    }
}

fn once(place: &mut Option<String>, value: &str) -> Applied {
    let is_new = place.replace(value.into()).is_none_or(|earlier| earlier == value);
    if is_new { Ok(()) } else { Err("is given twice") }
}

fn number<N: std::str::FromStr>(value: &str) -> Result<N, &'static str> {
    value.parse().map_err(|_| "is not a whole number")
}

/// Zero means no limit, in every client that has these.
fn seconds(value: &str) -> Result<Duration, &'static str> {
    let seconds = number(value.trim_end_matches('s'))?;
    Ok(if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds) })
}

/// JDBC and Node.js give milliseconds under this name, and the others seconds.
fn connect_timeout(draft: &mut Draft, value: &str) -> Applied {
    let span = seconds(value)?;
    draft.settings.create_timeout =
        if span >= Duration::from_secs(500) && span != Duration::MAX { span / 1000 } else { span };
    Ok(())
}

fn file(value: &str) -> Result<std::path::PathBuf, &'static str> {
    let path = std::path::PathBuf::from(value);
    if path.is_file() { Ok(path) } else { Err("names no file") }
}

fn tls(draft: &mut Draft, value: &str) -> Applied {
    let wishes = &mut draft.tls;
    match &*value.to_lowercase().replace([' ', '"', '\''], "") {
        "{rejectunauthorized:true}" => wishes.checks_name = Some(true),
        "{rejectunauthorized:false}" | "skip-verify" => wishes.modes.push(TlsMode::Required),
        "{}" => wishes.is_wanted = true,
        other => match (flag(other), other.parse()) {
            (Ok(true), _) => wishes.is_wanted = true,
            (Ok(false), _) => wishes.modes.push(TlsMode::Off),
            (_, Ok(mode)) => wishes.modes.push(mode),
            _ => return Err("is not true or false; give `ssl-mode` and `ssl-ca` for more"),
        },
    }
    Ok(())
}

/// Every session speaks utf8mb4, which has all of the older `utf8`.
fn charset(_: &mut Draft, value: &str) -> Applied {
    let is_utf8 = |name: &str| matches!(name, "utf8" | "utf-8" | "utf8mb3" | "utf8mb4");
    match value.to_lowercase().split(',').all(is_utf8) {
        true => Ok(()),
        false => Err("can only be utf8 or utf8mb4; add a set-up query for another"),
    }
}

fn collation(draft: &mut Draft, value: &str) -> Applied {
    match value.to_lowercase().split_once('_') {
        Some(("utf8" | "utf8mb3" | "utf8mb4", order)) if is_made_of(order, "_") => {
            draft.setup.push(format!("SET collation_connection = 'utf8mb4_{order}'"));
            Ok(())
        }
        _ => Err("is not one of utf8mb4's; add a set-up query for another"),
    }
}

fn time_zone(draft: &mut Draft, value: &str) -> Applied {
    let zone = match value.trim_matches(['\'', '"']) {
        local if local.eq_ignore_ascii_case("local") => return Ok(()),
        // A server knows these names only if its time zone tables are loaded.
        "Z" | "z" | "UTC" | "utc" => "+00:00",
        zone if is_made_of(zone, "+-:/_") => zone,
        _ => return Err("is not a zone such as %2B08:00 or Europe/Paris"),
    };
    draft.setup.push(format!("SET time_zone = '{zone}'"));
    Ok(())
}

/// Keeps a value from breaking out of the string that it is put in.
fn is_made_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

fn compression(draft: &mut Draft, value: &str) -> Applied {
    let level = match (&*value.to_lowercase(), value.parse()) {
        (_, Ok(level @ 0..=9)) => Some(Compression::new(level)),
        ("fast", _) => Some(Compression::fast()),
        ("best", _) => Some(Compression::best()),
        (other, _) => flag(other)?.then(Compression::default),
    };
    draft.set(|opts| opts.compression(level));
    Ok(())
}
