//! The Redis driver on real servers.

mod bad_day;
mod cluster;
mod connecting;
mod errors;
mod failover;
mod handle;
mod lease;
mod prefix;
mod sentinel;
mod subscriptions;

use std::time::{Duration, Instant};

use futures::future::join_all;
use millpond::{CloseReason, Pool};
use millpond_redis::redis::aio::ConnectionLike;
use millpond_redis::redis::{self, AsyncCommands, Cmd, FromRedisValue, RedisResult, Value};
use millpond_redis::{ErrorExt, Outcome, Redis, RedisPool, Role};
use testbed::*;

/// With one slot, the next borrower gets the same connection unless it was closed. With an
/// endless window, no ping hides a fault or adds a round trip.
fn pool_of(size: usize, redis: Redis) -> RedisPool {
    let pool = Pool::builder(redis).max_size(size).ping_window(Duration::MAX);
    pool.acquire_timeout(PATIENCE).ping_timeout(PATIENCE).build().unwrap().into()
}

fn at(url: impl AsRef<str>) -> Redis {
    Redis::from_url(url).unwrap()
}

fn command(line: &str) -> Cmd {
    Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).take()
}

async fn try_run(on: &mut impl ConnectionLike, line: &str) -> RedisResult<Value> {
    command(line).query_async(on).await
}

async fn run<T: FromRedisValue>(on: &mut impl ConnectionLike, line: &str) -> T {
    command(line).query_async(on).await.unwrap_or_else(|error| panic!("{line}: {error}"))
}

/// A connection of the client's own, to see the server's side.
async fn observer(url: impl AsRef<str>) -> redis::aio::MultiplexedConnection {
    let config =
        redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let client = redis::Client::open(url.as_ref()).unwrap();
    client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

async fn info_has(on: &mut impl ConnectionLike, line: &str) -> bool {
    run::<String>(on, "INFO").await.lines().any(|other| other == line)
}

fn replica_of(primary: &RedisServer) -> RedisServer {
    RedisServer::with_config(&format!("replicaof 127.0.0.1 {}", primary.port()))
}

async fn serves(on: &mut impl ConnectionLike, server: &RedisServer) -> bool {
    info_has(on, &format!("tcp_port:{}", server.port())).await
}

/// One of the server's counters, such as `total_connections_received`.
async fn counter(on: &mut impl ConnectionLike, name: &str) -> u64 {
    run::<redis::InfoDict>(on, "INFO").await.get(name).unwrap()
}

/// How often the server has run this command.
async fn calls(on: &mut impl ConnectionLike, name: &str) -> u64 {
    let stats: String = run(on, "INFO commandstats").await;
    let line = stats.split_once(&format!("cmdstat_{name}:calls="));
    line.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
}

/// A pool with the default settings.
fn default_pool(redis: Redis) -> RedisPool {
    Pool::builder(redis).build().unwrap().into()
}
