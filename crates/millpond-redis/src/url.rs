//! What the parts of a Redis URL mean.

use millpond_driver::{Host, Url, UrlError};
use redis::{
    ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, RedisResult,
};

use crate::Redis;
use crate::errors::bad_settings;

#[derive(PartialEq)]
enum Route {
    Direct,
    Socket,
    Sentinel,
}

impl Redis {
    /// Reads one of these URLs. Only the host or the socket's path is needed.
    ///
    /// - `redis://user:password@host:6379/0?protocol=resp3`, or `rediss://` for TLS
    /// - `redis+unix:///run/redis.sock?db=0&user=name&password=secret`
    /// - `redis+sentinel://:password@host1:26379,host2:26379/service/0`, or `rediss+sentinel://`,
    ///   with `sentinel_user` and `sentinel_password` as parameters
    ///
    /// # Errors
    /// Names the part at fault.
    pub fn from_url(url: impl AsRef<str>) -> RedisResult<Self> {
        let mut url = Url::parse(url.as_ref()).map_err(bad_settings)?;
        if url.fragment.is_some() {
            return Err(fault("a fragment (`#...`) has no meaning here"));
        }
        let (route, tls) = match url.scheme.replace("valkey", "redis").as_str() {
            "unix" | "redis+unix" => (Route::Socket, false),
            "" if url.hosts.is_empty() && !url.path.is_empty() => (Route::Socket, false),
            "" | "redis" => (Route::Direct, false),
            "rediss" => (Route::Direct, true),
            "redis+sentinel" => (Route::Sentinel, false),
            "rediss+sentinel" => (Route::Sentinel, true),
            other => {
                return Err(fault(format!(
                    "the scheme `{other}` is not redis, rediss, redis+unix or redis+sentinel"
                )));
            }
        };
        let path = url.path.trim_start_matches('/').to_owned();
        let (service, database) = match route {
            Route::Direct => ("", &*path),
            Route::Socket => ("", ""),
            Route::Sentinel => path.split_once('/').unwrap_or((&path, "")),
        };
        let login = login(&mut url, database)?;
        let mut sentinel_login =
            |name| (route == Route::Sentinel).then(|| url.take(name)).flatten();
        let (user, password) =
            (sentinel_login("sentinel_user"), sentinel_login("sentinel_password"));
        if let Some((name, _)) = url.parameters.first() {
            return Err(fault(format!("the parameter `{name}` is unknown, or given twice")));
        }

        let default_port = if route == Route::Sentinel { 26379 } else { 6379 };
        let addresses: Vec<_> =
            url.hosts.iter().map(|host| address(host, default_port, tls)).collect();
        let first = match (&route, &addresses[..]) {
            (Route::Socket, []) if !path.is_empty() => ConnectionAddr::Unix(url.path.into()),
            (Route::Socket, _) => {
                return Err(fault(
                    "a socket needs a path and no host, as in redis+unix:///run/redis.sock",
                ));
            }
            (_, []) => return Err(fault("the host is missing")),
            (Route::Direct, [_, _, ..]) => {
                return Err(fault("several hosts need the scheme redis+sentinel"));
            }
            (Route::Sentinel, _) if service.is_empty() => {
                return Err(fault("the path lacks the service's name"));
            }
            (_, [first, ..]) => first.clone(),
        };
        let redis = Self::from_info(first.into_connection_info()?.set_redis_settings(login))?;
        if route != Route::Sentinel {
            return Ok(redis);
        }
        #[cfg(feature = "sentinel")]
        {
            let sentinels =
                crate::sentinel::Sentinels { addresses, service: service.into(), user, password };
            Ok(Self { sentinels: Some(sentinels), ..redis })
        }
        #[cfg(not(feature = "sentinel"))]
        {
            drop((user, password));
            Err(fault("this scheme needs millpond-redis's `sentinel` feature"))
        }
    }
}

/// Takes the login, database and protocol out of the URL.
fn login(url: &mut Url, in_path: &str) -> RedisResult<RedisConnectionInfo> {
    let mut login = RedisConnectionInfo::default();
    if let Some(user) =
        url.user.take().or_else(|| url.take("user")).or_else(|| url.take("username"))
    {
        login = login.set_username(user);
    }
    if let Some(password) =
        url.password.take().or_else(|| url.take("pass")).or_else(|| url.take("password"))
    {
        login = login.set_password(password);
    }
    if let Some(database) =
        Some(in_path.to_owned()).filter(|text| !text.is_empty()).or_else(|| url.take("db"))
    {
        let number: u32 = database.parse().map_err(|_| fault("the database is not a number"))?;
        login = login.set_db(number.into());
    }
    match url.take("protocol").map(|name| name.to_lowercase()).as_deref() {
        None | Some("2" | "resp2") => Ok(login),
        Some("3" | "resp3") => Ok(login.set_protocol(ProtocolVersion::RESP3)),
        Some(_) => Err(fault("the protocol is not resp2 or resp3")),
    }
}

fn address(Host { name, port }: &Host, default_port: u16, tls: bool) -> ConnectionAddr {
    let (host, port) = (name.clone(), port.unwrap_or(default_port));
    if tls {
        ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
    } else {
        ConnectionAddr::Tcp(host, port)
    }
}

fn fault(problem: impl Into<String>) -> redis::RedisError {
    bad_settings(UrlError::new(problem))
}
