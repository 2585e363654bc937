//! The item: a connection that one borrower has to itself.

mod link;
mod transaction;
mod watchdog;

use std::fmt;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};

use crate::analysis::{Answer, Call};
use crate::session::Stage;
pub(crate) use link::Link;

/// An exclusive connection. It is a [`ConnectionLike`], and so is its lease, so all of the client's
/// commands, pipelines and scripts work on either.
///
/// ```no_run
/// # use millpond_redis::redis::{self, AsyncCommands};
/// # async fn copy(pool: millpond_redis::RedisPool) -> redis::RedisResult<()> {
/// let mut lease = pool.acquire().await?;
/// redis::cmd("SELECT").arg(3).exec_async(&mut lease).await?; // Undone on return.
/// lease.set("seen", true).await
/// # }
/// ```
///
/// # Cancel safety
/// A cancelled command may still run, and its reply is skipped. Cancelling a blocking command
/// closes the socket at once, so that it cannot swallow an element later; the lease then only
/// gives errors.
pub struct Connection {
    pub(crate) link: Link,
    /// Set while it is on loan from a cluster's handle.
    pub(crate) router: Option<Box<dyn Router>>,
}

/// Takes a lease's calls, when they may be for other servers than its own.
pub(crate) trait Router: Send + Sync {
    fn call<'a>(&'a mut self, home: &'a mut Link, call: Call<'a>) -> RedisFuture<'a, Answer>;

    fn stage(&self, home: &Link) -> Stage;
}

impl Connection {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, router: None }
    }

    fn stage(&self) -> Stage {
        self.router.as_ref().map_or(self.link.session.stage(), |router| router.stage(&self.link))
    }

    async fn call(&mut self, call: Call<'_>) -> RedisResult<Answer> {
        if let Some(router) = &mut self.router {
            return router.call(&mut self.link, call).await;
        }
        let request = self.link.prepare(call).await?;
        self.link.serve(request).await
    }
}

impl ConnectionLike for Connection {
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
        self.link.session.database
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("database", &self.get_db()).finish_non_exhaustive()
    }
}
