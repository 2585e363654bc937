//! Opens a connection: dials, and logs in as far as the other end allows.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use millpond::Timer;
use millpond_driver::Stream;
use redis::RedisResult;

use super::handshake::{Manner, handshake};
use super::{Greeting, Mode, Wire};
use crate::config::{Address, Config};
use crate::error::{before_sending, io_kind, not_sent};

/// A connection that is logged in and set up.
pub(crate) async fn open(config: &Config, address: &Address) -> RedisResult<(Wire, Greeting)> {
    let login = config.current_login().await.map_err(before_sending)?;
    let attempt = async |manner| {
        let mut wire = Wire::new(dial(config, address).await?, config.max_reply_size);
        let greeting = handshake(&mut wire, config, &login, manner).await;
        RedisResult::Ok(greeting.map(|greeting| (wire, greeting)))
    };
    let was_hung_up =
        |outcome: &RedisResult<_>| outcome.as_ref().is_err_and(|it| it.is_connection_dropped());

    let manner = if config.is_strict_proxy.load(Relaxed) { Manner::Plain } else { Manner::Full };
    let mut opened = attempt(manner).await?;
    // Proxies such as twemproxy hang up on `HELLO`. So may a server that is restarting, which is
    // why the full handshake gets a second try before the plain one becomes the rule.
    if manner == Manner::Full && was_hung_up(&opened) {
        opened = attempt(Manner::Plain).await?;
        if opened.is_ok() {
            match attempt(Manner::Full).await? {
                again if was_hung_up(&again) => config.is_strict_proxy.store(true, Relaxed),
                again => opened = again,
            }
        }
    }
    if opened.as_ref().is_ok_and(|(_, greeting)| is_stranger(config, address, greeting)) {
        let problem = format!("{address}: the server there is no node of this cluster");
        return Err(not_sent(io::ErrorKind::Other, problem));
    }
    opened.map_err(|error| {
        if crate::error::is_rejection(&error) {
            return error;
        }
        let problem = error.to_string().replace("; the command may have run", "");
        not_sent(io_kind(&error), format!("{address}: {problem}"))
    })
}

/// Whatever a seed leads to is the cluster, by the user's word. Addresses that were learned may
/// have changed hands.
fn is_stranger(config: &Config, address: &Address, greeting: &Greeting) -> bool {
    let is_learned =
        config.is_node || (config.service.is_none() && !config.addresses.contains(address));
    let has_foreign_id =
        || greeting.node_id.as_ref().is_some_and(|id| config.roster.is_stranger(address, id));
    is_learned && (greeting.mode != Mode::Cluster || has_foreign_id())
}

/// A stream on which nothing has been said yet.
pub(crate) async fn dial(config: &Config, address: &Address) -> RedisResult<Stream> {
    let dialing = async {
        match (address, &config.tls) {
            (Address::Unix(path), _) => Ok(Stream::unix(path).await?),
            (Address::Tcp(host, port), None) => Ok(tcp(config, host, *port).await?),
            (Address::Tcp(host, port), Some(tls)) => {
                tls.secure(host, || tcp(config, host, *port)).await
            }
        }
    };
    let limit = config.connect_timeout;
    let late =
        || Err(not_sent(io::ErrorKind::TimedOut, format!("{address}: no answer in {limit:?}")));
    Timer::new().timeout(limit, dialing).await.unwrap_or_else(late).map_err(before_sending)
}

async fn tcp(config: &Config, host: &str, port: u16) -> io::Result<Stream> {
    let stream = Stream::tcp(host, port).await?;
    if let Some(keepalive) = config.tcp.keepalive() {
        stream.socket().set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    stream.socket().set_tcp_user_timeout(config.tcp.user_timeout())?;
    Ok(stream)
}
