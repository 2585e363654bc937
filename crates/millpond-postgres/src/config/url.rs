//! What a URL's parts and parameters mean.

use std::net::IpAddr;
use std::time::Duration;

use millpond_driver::{Parameter, Role, TlsMode, UrlError, flag, ignore};
use tokio_postgres::config::ChannelBinding;

use super::{Config, Host, PORT, Target, pairs};

struct Reading {
    config: Config,
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    ports: Vec<u16>,
    options: Vec<String>,
}

type Applied = Result<(), &'static str>;

#[allow(clippy::unit_arg, reason = "it keeps each parameter to a line")]
const TABLE: &[Parameter<Reading>] = &[
    ("host", |to, value| Ok(to.names = list(value).map(Into::into).collect())),
    ("hostaddr", |to, value| {
        let addresses = list(value).map(str::parse).collect::<Result<_, _>>();
        addresses.map(|all| to.addresses = all).map_err(|_| "is not a list of IP addresses")
    }),
    ("port", |to, value| list(value).map(port).collect::<Result<_, _>>().map(|all| to.ports = all)),
    ("user username", |to, value| Ok(_ = to.config.login.user(value))),
    ("password", |to, value| Ok(_ = to.config.login.password(value))),
    ("dbname database", |to, value| Ok(_ = to.config.login.dbname(value))),
    ("application_name", |to, value| Ok(_ = to.config.login.application_name(value))),
    ("fallback_application_name", |to, value| {
        let name = to.config.login.get_application_name().unwrap_or(value).to_owned();
        Ok(_ = to.config.login.application_name(name))
    }),
    ("options", |to, value| Ok(to.options.push(options(value)))),
    ("search_path currentSchema", |to, value| to.set("search_path", value)),
    ("schema", |to, value| to.set("search_path", &format!("\"{}\"", value.replace('"', "\"\"")))),
    ("timezone", |to, value| to.set("TimeZone", value)),
    ("statement_timeout", |to, value| to.set("statement_timeout", value)),
    ("lock_timeout", |to, value| to.set("lock_timeout", value)),
    ("idle_in_transaction_session_timeout", |to, value| {
        to.set("idle_in_transaction_session_timeout", value)
    }),
    ("client_encoding charset", |_, value| match &*value.to_lowercase() {
        "utf8" | "utf-8" | "unicode" | "auto" => Ok(()),
        _ => Err("can only be UTF8, which Rust's strings are"),
    }),
    // Hosts.
    ("target_session_attrs targetServerType", |to, value| {
        to.config.target = match &*value.to_lowercase().replace(['-', '_'], "") {
            "any" | "preferprimary" => Target::Any,
            "readwrite" => Target::ReadWrite,
            "readonly" => Target::ReadOnly,
            "primary" | "master" => Target::Primary,
            "standby" | "secondary" => Target::Standby,
            "preferstandby" | "prefersecondary" => Target::PreferStandby,
            _ => {
                return Err(
                    "is not any, read-write, read-only, primary, standby or prefer-standby",
                );
            }
        };
        Ok(())
    }),
    ("load_balance_hosts", |to, value| {
        let spreads = value == "random" || (value != "disable" && flag(value)?);
        Ok(to.config.role = if spreads { Role::Replica } else { Role::Primary })
    }),
    ("pgbouncer", |to, value| flag(value).map(|on| to.config.has_transaction_pooler = on)),
    // Sockets. A time of zero leaves the default.
    ("connect_timeout", |to, value| timed(value, |it| _ = to.config.login.connect_timeout(it))),
    ("keepalives tcpKeepAlive", |to, value| {
        flag(value).map(|on| _ = to.config.login.keepalives(on))
    }),
    ("keepalives_idle", |to, value| timed(value, |it| _ = to.config.login.keepalives_idle(it))),
    ("keepalives_interval", |to, value| {
        timed(value, |it| _ = to.config.login.keepalives_interval(it))
    }),
    ("keepalives_count keepalives_retries", |to, value| {
        number(value)
            .map(|count| _ = (count > 0).then(|| to.config.login.keepalives_retries(count)))
    }),
    ("tcp_user_timeout", |to, value| {
        timed(value, |it| _ = to.config.login.tcp_user_timeout(it / 1000))
    }),
    // TLS.
    ("sslmode", |to, value| {
        let mode = if value == "no-verify" { Ok(TlsMode::Required) } else { value.parse() };
        let mode =
            mode.map_err(|_| "is not disable, allow, prefer, require, verify-ca or verify-full");
        mode.map(|mode| to.config.tls.ask_for(mode))
    }),
    ("ssl requiressl", |to, value| {
        let by_flag = flag(value).map(|on| if on { TlsMode::Required } else { TlsMode::Off });
        by_flag.or_else(|_| value.parse()).map(|mode| to.config.tls.ask_for(mode))
    }),
    ("sslaccept", |to, value| match value {
        "strict" => Ok(to.config.tls.ask_for(TlsMode::VerifyName)),
        "accept_invalid_certs" => Ok(()),
        _ => Err("is not strict or accept_invalid_certs"),
    }),
    ("sslrootcert ssl-ca", |to, value| match value {
        "system" => Ok(to.config.tls.ask_for(TlsMode::VerifyName)),
        path => file(path).map(|pem| to.config.tls.authority = Some(pem)),
    }),
    ("sslcert", |to, path| file(path).map(|pem| to.config.tls.certificate = Some(pem))),
    ("sslkey", |to, path| file(path).map(|pem| to.config.tls.key = Some(pem))),
    ("sslnegotiation", |to, value| match value {
        "postgres" | "direct" => Ok(to.config.tls.is_direct = value == "direct"),
        _ => Err("is not postgres or direct"),
    }),
    ("channel_binding", |to, value| {
        to.config.login.channel_binding(match value {
            "disable" => ChannelBinding::Disable,
            "prefer" => ChannelBinding::Prefer,
            "require" => ChannelBinding::Require,
            _ => return Err("is not disable, prefer or require"),
        });
        Ok(())
    }),
    ("gssencmode", |_, value| match value {
        "disable" | "prefer" => Ok(()),
        _ => Err("cannot be met, as the client has no GSSAPI"),
    }),
    // To ignore one of these would be to check less, or to log in otherwise, than was asked.
    (
        "sslcrl sslcrldir sslpassword require_auth requirepeer ssl_min_protocol_version passfile \
         service replication",
        |_, _| Err("is not supported"),
    ),
    // The pool.
    ("statement_cache_size statement-cache-capacity prepared_statement_cache_size", |to, value| {
        number(value).map(|count| to.config.statements = count as usize)
    }),
    ("connection_limit pool_max_conns pool_size pool", |to, value| {
        number(value).map(|count| to.config.settings.max_size = count as usize)
    }),
    ("pool_min_conns", |to, value| number(value).map(|n| to.config.settings.min_size = n as usize)),
    ("pool_timeout", |to, value| {
        to.config.settings.acquire_timeout = Duration::MAX;
        timed(value, |limit| to.config.settings.acquire_timeout = limit)
    }),
    (
        "sslsni sslcompression krbsrvname gsslib supa workaround uselibpqcompat serverVersion \
         prepareThreshold reWriteBatchedInserts stringtype binary_parameters prepared_statements \
         default_query_exec_mode",
        ignore,
    ),
];

impl Config {
    pub(crate) fn from_url(text: &str) -> Result<Self, UrlError> {
        let mut url = pairs::parse(text)?;
        // SQLAlchemy adds its client's name, as in `postgresql+asyncpg`.
        let scheme = url.scheme.split('+').next().unwrap_or_default();
        if !["", "postgres", "postgresql", "pgsql", "postgis"].contains(&scheme) {
            return Err(UrlError::new("the scheme is not `postgres` or `postgresql`"));
        } else if url.fragment.is_some() {
            return Err(UrlError::new("it has a `#`; write one in a name or a value as %23"));
        }
        let mut login = tokio_postgres::Config::new();
        url.user.iter().for_each(|user| _ = login.user(user));
        url.password.iter().for_each(|password| _ = login.password(password));
        url.path.strip_prefix('/').into_iter().for_each(|name| _ = login.dbname(name));
        let mut reading = Reading {
            config: Self::new(login),
            names: url.hosts.iter().map(|host| host.name.clone()).collect(),
            addresses: Vec::new(),
            ports: url.hosts.iter().map(|host| host.port.unwrap_or(PORT)).collect(),
            options: Vec::new(),
        };
        // To libpq, an empty value is one that was left out.
        url.parameters.retain(|(_, value)| !value.is_empty());
        url.read_parameters(TABLE, &mut reading)?;

        let Reading { mut config, names, addresses, ports, options } = reading;
        config.hosts = Host::pair_up(names, &addresses, &ports)?;
        config.tls.check().map_err(UrlError::new)?;
        if !options.is_empty() {
            config.login.options(options.join(" "));
        }
        Ok(config)
    }
}

impl Reading {
    /// Adds a start-up option, which cleaning goes back to.
    fn set(&mut self, name: &str, value: &str) -> Applied {
        let escape =
            |c: char| (c == '\\' || c.is_whitespace()).then_some('\\').into_iter().chain([c]);
        self.options
            .push(format!("-c {name}={}", value.chars().flat_map(escape).collect::<String>()));
        Ok(())
    }
}

/// Web libraries write a space as `+`, and no option starts with `-c+`.
fn options(value: &str) -> String {
    if value.starts_with("-c+") {
        value.replace("+-c+", " -c ").replace("-c+", "-c ")
    } else {
        value.into()
    }
}

fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim)
}

fn port(value: &str) -> Result<u16, &'static str> {
    match value.parse() {
        Ok(port @ 1..) => Ok(port),
        _ if value.is_empty() => Ok(PORT),
        _ => Err("is not a number from 1 to 65535"),
    }
}

fn number(value: &str) -> Result<u32, &'static str> {
    value.parse().map_err(|_| "is not a whole number")
}

fn timed(value: &str, set: impl FnOnce(Duration)) -> Applied {
    number(value).map(|count| _ = (count > 0).then(|| set(Duration::from_secs(count.into()))))
}

fn file(path: &str) -> Result<Vec<u8>, &'static str> {
    std::fs::read(path).map_err(|_| "names a file that cannot be read")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(text: &str) -> String {
        let config = Config::from_url(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        config.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn hosts_are_read_as_libpq_reads_them() {
        for (text, expected) in [
            ("postgresql://a,b:5433/db", "a:5432 b:5433"),
            ("host=a,b port=6000", "a:6000 b:6000"),
            ("host = a,b  port = 1,", "a:1 b:5432"),
            ("postgres://u:p@/db?host=/cloudsql/a:b:c", "/cloudsql/a:b:c/.s.PGSQL.5432"),
            ("postgres://%2Frun%2Fpg:6000/db", "/run/pg/.s.PGSQL.6000"),
            ("postgres://a:1/db?host=b", "b:1"),
            ("hostaddr=127.0.0.1", "127.0.0.1:5432"),
            ("export DATABASE_URL='postgresql+asyncpg://u:p@a/db'\n", "a:5432"),
            (
                "jdbc:postgresql://a/db?user=u&password=p&currentSchema=s&ApplicationName=x",
                "a:5432",
            ),
            ("postgres://u.ref:p@a:6543/db?pgbouncer=true&supa=base-pooler.x", "a:6543"),
        ] {
            assert_eq!(hosts(text), expected);
        }
    }

    #[test]
    fn pairs_keep_quotes_spaces_and_backslashes_in_a_password() {
        let config = Config::from_url(r"host=a password='it\'s a \\ b://;=' user=u").unwrap();
        assert_eq!(config.login.get_password(), Some(&br"it's a \ b://;="[..]));
        assert_eq!(config.login.get_user(), Some("u"));
    }

    #[test]
    fn faults_are_named_and_the_password_is_not() {
        for (text, expected) in [
            ("postgres://u:secret@/db", "names no host"),
            ("password=secret", "names no host"),
            ("mysql://u:secret@h", "scheme"),
            ("postgres://u:secret@h?sslmod=require", "did you mean `sslmode`"),
            ("postgres://u:secret@h?sslmode=always", "verify-full"),
            ("postgres://u:secret@h?sslmode=disable&ssl=true", "turns TLS off"),
            ("postgres://u:secret@h?sslrootcert=/no/such/file", "cannot be read"),
            ("postgres://u:secret@h?sslcrl=list", "not supported"),
            ("host=h password=my secret", "single quotes"),
            ("host=h password='secret", "closing quote"),
            ("Host=h;Password=secret;SslMode=Require", "not by `;`"),
            ("host=a,b,c port=1,2 password=secret", "one for each host"),
        ] {
            let message = Config::from_url(text).err().expect(text).to_string();
            assert!(message.contains(expected) && !message.contains("secret"), "{text}: {message}");
        }
    }
}
