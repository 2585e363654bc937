//! The handle that takes commands with no lease in sight.

mod cluster;
mod node;
mod shared;
mod subscription;

use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use futures::FutureExt;
use futures::channel::oneshot;
use millpond::{Lease, Pool, Timer};
use redis::aio::{ConnectionLike, PubSub};
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, ToRedisArgs, Value};

use crate::analysis::{Answer, Audience, Call, Request, Spec};
use crate::error::{before_sending, no_connection, not_sent, refused};
use crate::{Redis, wire};
use cluster::Cluster;
use node::Node;
pub use subscription::{Event, Subscription};

/// A cloneable handle that is itself a [`ConnectionLike`].
///
/// Commands and pipelines from all clones are pipelined together over one lease, which is held
/// only while they are in flight. A blocking or very large one takes a lease of its own. One that
/// would change the connection's state is refused: use [`acquire`](Self::acquire) for those.
///
/// ```no_run
/// use millpond_redis::RedisPool;
/// use millpond_redis::redis::AsyncCommands;
///
/// # async fn demo() -> millpond_redis::redis::RedisResult<()> {
/// let mut pool = RedisPool::connect("redis://127.0.0.1").await?;
/// let visits: u64 = pool.incr("visits", 1).await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// A cancelled write runs once or not at all.
#[derive(Clone)]
pub struct RedisPool(Arc<Servers>);

struct Servers {
    /// The pool that the user built.
    root: Arc<Node>,
    cluster: OnceLock<Arc<Cluster>>,
}

impl RedisPool {
    /// Makes a pool with the default settings, and checks that it can connect.
    ///
    /// # Cancel safety
    /// Dropping the future closes the pool.
    pub async fn connect(url: impl AsRef<str>) -> RedisResult<Self> {
        let connecting = millpond_driver::connect(Redis::from_url(url)?);
        connecting.map_err(crate::error::bad_settings)?.await.map(Self::from).map_err(no_connection)
    }

    /// Gets a connection of your own, as [`Pool::acquire`] does. [`Connection`](crate::Connection)
    /// has an example.
    ///
    /// # Cancel safety
    /// As [`Pool::acquire`].
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = RedisResult<Lease<Redis>>> + Send {
        self.pool().acquire().map(|lease| {
            let mut lease = lease.map_err(no_connection)?;
            self.cluster().inspect(|cluster| cluster.adopt(&mut lease));
            Ok(lease)
        })
    }

    /// Gets a connection to the node that has `key`. Unless the server is a cluster, that is the
    /// same as [`acquire`](Self::acquire).
    ///
    /// ```no_run
    /// # use millpond_redis::redis::{self, AsyncCommands};
    /// # async fn double(pool: millpond_redis::RedisPool) -> redis::RedisResult<()> {
    /// let mut lease = pool.acquire_for("{cart:7}:total").await?;
    /// lease
    ///     .transaction("{cart:7}:total", async |connection| {
    ///         let total: i64 = connection.get("{cart:7}:total").await?;
    ///         Ok(redis::pipe().set("{cart:7}:due", total).ignore().clone())
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    /// As [`Pool::acquire`].
    #[track_caller]
    pub fn acquire_for<K: ToRedisArgs>(
        &self,
        key: K,
    ) -> impl Future<Output = RedisResult<Lease<Redis>>> + Send + use<'_, K> {
        let (key, caller, anywhere) = (key.to_redis_args(), Location::caller(), self.acquire());
        async move {
            // The first connection is what shows a cluster.
            let first = if self.cluster().is_none() { Some(anywhere.await?) } else { None };
            match (self.cluster(), first) {
                (Some(cluster), _) => {
                    cluster.acquire_for(key.first().map_or(&[], |key| key), caller).await
                }
                (None, Some(lease)) => Ok(lease),
                (None, None) => unreachable!("a cluster is never forgotten"),
            }
        }
    }

    /// The pool of each of a cluster's primaries, for commands that speak of one server, such as
    /// `INFO`. Its leases are plain connections to that node. Any other server gives the one pool.
    ///
    /// ```no_run
    /// # use millpond_redis::redis;
    /// # async fn memory(pool: millpond_redis::RedisPool) -> Result<(), Box<dyn std::error::Error>> {
    /// for node in pool.nodes().await? {
    ///     let info: String = redis::cmd("INFO").query_async(&mut node.acquire().await?).await?;
    ///     println!("{}: {info}", node.name());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn nodes(&self) -> RedisResult<Vec<Pool<Redis>>> {
        if self.cluster().is_none() {
            drop(self.acquire().await?);
        }
        let Some(cluster) = self.cluster() else { return Ok(vec![self.pool().clone()]) };
        Ok(cluster.current_primaries().await?.iter().map(|(_, node)| node.pool().clone()).collect())
    }

    /// Opens the client's own pub/sub connection, with the pool's address, login and TLS settings.
    /// It takes no slot, and unlike a [`Subscription`] it is not reconnected.
    ///
    /// # Cancel safety
    /// Dropping the future closes the connection once it is made.
    pub async fn pubsub(&self) -> RedisResult<PubSub> {
        let (pool, (caller, opened)) = (self.pool().clone(), oneshot::channel());
        // The client needs tokio for this, which the caller may not be in.
        self.pool().spawn(async move {
            let Redis { config, topology } = pool.resource();
            let open = async {
                let (_, site) = topology.connect(config).await?;
                let stream = wire::dial(config, site.address()).await?;
                PubSub::new(&config.current_login().await?, stream).await
            };
            _ = caller.send(Timer::new().timeout(config.reply_timeout, open).await);
        });
        let late =
            || Err(not_sent(io::ErrorKind::TimedOut, "no pub/sub connection within reply_timeout"));
        opened.await.ok().flatten().unwrap_or_else(late).map_err(before_sending)
    }

    /// Refuses new callers, ends blocking commands and subscriptions, and waits until every
    /// connection is back and closed, as [`Pool::close`] does.
    pub async fn close(&self) {
        self.pool().close().await;
    }

    /// The pool underneath, for its stats, `resize` and the rest. They cover all of a cluster's nodes.
    pub fn pool(&self) -> &Pool<Redis> {
        self.0.root.pool()
    }

    #[inline]
    fn cluster(&self) -> Option<&Arc<Cluster>> {
        let Servers { root, cluster } = &*self.0;
        let layout = root.pool().resource().topology.layout()?;
        Some(cluster.get_or_init(|| Cluster::start(root, layout)))
    }

    async fn call(&self, call: Call<'_>) -> RedisResult<Answer> {
        let (root, rules) = (&self.0.root, &self.0.root.config().rules);
        loop {
            let request = match Request::if_known(call, rules, Audience::Anyone)? {
                Some(request) => request,
                None => {
                    Box::pin(root.learn(call)).await?;
                    Request::new(call, rules, Audience::Anyone)?
                }
            };
            if let Some(cluster) = self.cluster() {
                return cluster.call(call, request).await;
            } else if root.lines.spreads() && call.commands().any(|it| Spec::of(it).has_cursor()) {
                let reason =
                    "means nothing on another replica, where the next page could go; use `acquire`";
                return Err(refused("a scan's cursor", reason));
            } else if let Some(answer) = root.send(request).await? {
                return Ok(answer);
            }
        }
    }
}

impl From<Pool<Redis>> for RedisPool {
    fn from(pool: Pool<Redis>) -> Self {
        Self(Arc::new(Servers { root: Arc::new(Node::new(pool)), cluster: OnceLock::new() }))
    }
}

impl ConnectionLike for RedisPool {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { Ok(self.call(Call::Command(command)).await?.last) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(
            async move { self.call(Call::Pipeline(pipeline)).await?.select(offset, count).await },
        )
    }

    fn get_db(&self) -> i64 {
        self.0.root.config().login.db()
    }
}

impl fmt::Debug for RedisPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisPool").field(self.pool()).finish()
    }
}
