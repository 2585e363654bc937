//! What the parts of a MySQL URL mean.

use millpond_driver::{Url, UrlError};
use mysql_async::{Opts, OptsBuilder};

use crate::{Error, MySql};

/// These configure the client's own pool, which is not in use.
const POOL_PARAMETERS: &[&str] = &[
    "inactive_connection_ttl",
    "ttl_check_interval",
    "conn_ttl",
    "abs_conn_ttl",
    "abs_conn_ttl_jitter",
    "reset_connection",
];

impl MySql {
    /// Reads a URL such as `mysql://user:password@host:3306/database`.
    ///
    /// It may list several hosts, as in `@db1,db2:3307/`. It takes the client's parameters,
    /// such as `socket`, `stmt_cache_size` and `require_ssl`, and also `ssl-mode`.
    ///
    /// # Errors
    /// Names the part at fault, or a parameter that would be ignored.
    pub fn from_url(url: impl AsRef<str>) -> Result<Self, Error> {
        let mut url = Url::parse(url.as_ref())?;
        if !matches!(&*url.scheme, "" | "mysql" | "mariadb") {
            return Err(fault(format!("the scheme `{}` is not mysql or mariadb", url.scheme)));
        }
        if url.fragment.is_some() {
            return Err(fault("a fragment (`#...`) has no meaning here"));
        }
        let database = url.path.trim_start_matches('/').to_owned();
        if database.contains('/') {
            return Err(fault("the database has a `/` in its name"));
        }
        let user = url.user.take().or_else(|| url.take("user"));
        let password = url.password.take().or_else(|| url.take("password"));
        let socket = url.take("socket");
        if url.hosts.is_empty() && socket.is_none() {
            return Err(fault("the host is missing"));
        }
        if url.hosts.len() > 1 && socket.is_some() {
            return Err(fault("`socket` cannot go with several hosts"));
        }
        let opts = OptsBuilder::from_opts(client_parameters(&url)?)
            .user(user)
            .pass(password)
            .db_name(Some(database).filter(|name| !name.is_empty()))
            .socket(socket);

        let mut mysql = Self::from_opts(opts);
        let shared = OptsBuilder::from_opts(mysql.hosts[0].clone());
        let hosts = url.hosts.iter().map(|host| {
            shared.clone().ip_or_hostname(&host.name).tcp_port(host.port.unwrap_or(3306)).into()
        });
        if !url.hosts.is_empty() {
            mysql.hosts = hosts.collect();
        }
        Ok(mysql)
    }
}

/// Has the client read the parameters, in a URL that holds no secret for its errors to quote.
fn client_parameters(url: &Url) -> Result<Opts, Error> {
    let mut query = String::new();
    for (name, value) in &url.parameters {
        let value = value.to_lowercase();
        query += &match (&**name, &*value.replace('-', "_")) {
            (name, _) if name.starts_with("pool_") || POOL_PARAMETERS.contains(&name) => {
                return Err(fault(format!(
                    "`{name}` would be ignored; set this on `Pool::builder` or `MySql` instead"
                )));
            }
            ("prefer_socket", "true") => {
                return Err(fault("`prefer_socket` would be ignored; give `socket` instead"));
            }
            ("charset", "utf8mb4") | ("ssl-mode" | "ssl_mode" | "sslmode", "disabled") => continue,
            ("charset", _) => {
                return Err(fault("`charset` can only be utf8mb4; add a set-up query for another"));
            }
            ("ssl-mode" | "ssl_mode" | "sslmode", mode) => match mode {
                "required" => "require_ssl=true&verify_ca=false&verify_identity=false&".into(),
                "verify_ca" => "require_ssl=true&verify_identity=false&".into(),
                "verify_identity" => "require_ssl=true&".into(),
                _ => {
                    return Err(fault(format!(
                        "`{name}` is not DISABLED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"
                    )));
                }
            },
            _ if !value.chars().all(char::is_alphanumeric) => {
                return Err(fault(format!("`{name}` is unknown, or has a bad value")));
            }
            _ => format!("{name}={value}&"),
        };
    }
    let opts = Opts::from_url(&format!("mysql://localhost?{query}"))
        .map_err(|error| fault(error.to_string()))?;
    if opts.ssl_opts().is_some() && !cfg!(feature = "tls") {
        return Err(fault("TLS needs millpond-mysql's `tls` feature"));
    }
    Ok(opts)
}

fn fault(problem: impl Into<String>) -> Error {
    UrlError::new(problem).into()
}
