//! The handle that takes commands with no lease in sight.

use std::fmt;
use std::io;
use std::sync::Arc;

use futures::channel::oneshot;
use millpond::Timer;
use millpond::{Lease, Pool};
use redis::aio::{ConnectionLike, PubSub};
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};

use crate::Redis;
use crate::errors::{bad_settings, io_error, no_connection};
use crate::line::Line;
use crate::prefix::Prefix;
use crate::request::{Answer, Audience, Request};

/// A cloneable handle that is itself a [`ConnectionLike`]: `pool.get("k").await`.
///
/// Commands and pipelines from all clones are pipelined together over one lease, which is held
/// only while they are in flight. A blocking command takes a lease of its own. One that would
/// change the connection's state is refused: use [`acquire`](Self::acquire) for those.
///
/// # Cancel safety
/// A cancelled command runs once or not at all.
#[derive(Clone)]
pub struct RedisPool(Arc<Line>);

impl RedisPool {
    /// Makes a pool with the default settings, and checks that it can connect.
    ///
    /// # Cancel safety
    /// Dropping the future closes the pool.
    pub async fn connect(url: impl AsRef<str>) -> RedisResult<Self> {
        let pool = Pool::builder(Redis::from_url(url)?).build().map_err(bad_settings)?;
        pool.warm_up().await.map_err(no_connection)?;
        Ok(pool.into())
    }

    /// Gets a connection of your own, as [`Pool::acquire`] does.
    ///
    /// # Cancel safety
    /// As [`Pool::acquire`].
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = RedisResult<Lease<Redis>>> + Send {
        futures::TryFutureExt::map_err(self.pool().acquire(), no_connection)
    }

    /// Opens a dedicated pub/sub connection with the pool's address, login and TLS settings. It
    /// is outside the pool: it takes no slot, and is not reconnected. Channels get no prefix.
    ///
    /// # Cancel safety
    /// Dropping the future closes the connection once it is made.
    pub async fn pubsub(&self) -> RedisResult<PubSub> {
        let (pool, (caller, opened)) = (self.pool().clone(), oneshot::channel());
        // The client needs tokio for this, which the caller may not be in.
        self.pool().spawn(async move {
            let open = async {
                let (stream, login) = pool.resource().open().await?;
                PubSub::new(&login, stream).await
            };
            _ = caller.send(Timer::new().timeout(pool.resource().reply_timeout, open).await);
        });
        let timed_out =
            || Err(io_error(io::ErrorKind::TimedOut, "no pub/sub connection within reply_timeout"));
        opened.await.ok().flatten().unwrap_or_else(timed_out)
    }

    /// The pool underneath, for its stats, `close` and the rest.
    pub fn pool(&self) -> &Pool<Redis> {
        &self.0.pool
    }

    fn prefix(&self) -> Option<&Prefix> {
        self.pool().resource().prefix.as_deref()
    }

    async fn send(&self, request: Request) -> RedisResult<Answer> {
        match request.wait {
            None => self.0.submit(request).await,
            // Boxed, or every command's future would be as large as this one.
            Some(_) => Box::pin(self.send_alone(request)).await,
        }
    }

    async fn send_alone(&self, request: Request) -> RedisResult<Answer> {
        let mut lease = self.acquire().await?;
        Lease::set_holder(&lease, request.name.clone());
        lease.exchange(request).await
    }
}

impl From<Pool<Redis>> for RedisPool {
    fn from(pool: Pool<Redis>) -> Self {
        Self(Arc::new(Line::new(pool)))
    }
}

impl ConnectionLike for RedisPool {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            Ok(self.send(Request::command(command, self.prefix(), Audience::Anyone)?).await?.last)
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            self.send(Request::pipeline(pipeline, self.prefix(), Audience::Anyone)?)
                .await?
                .select(offset, count)
        })
    }

    fn get_db(&self) -> i64 {
        self.pool().resource().info.redis_settings().db()
    }
}

impl fmt::Debug for RedisPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisPool").field(self.pool()).finish()
    }
}
