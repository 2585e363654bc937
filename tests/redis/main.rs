//! The Redis driver on real servers.

mod connecting;
mod failover;
mod handle;
mod lease;
mod prefix;

use std::time::{Duration, Instant};

use futures::future::join_all;
use millpond::{CloseReason, Pool};
use millpond_redis::redis::aio::ConnectionLike;
use millpond_redis::redis::{self, AsyncCommands, Cmd, FromRedisValue, RedisResult, Value};
use millpond_redis::{Redis, RedisPool};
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
