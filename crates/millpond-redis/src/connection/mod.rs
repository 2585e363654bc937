//! The item: a connection that one borrower has to itself.

mod link;
mod transaction;
mod watchdog;

use std::fmt;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};

use crate::analysis::{Answer, Audience, Call, Request};
use crate::session::Session;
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
}

impl Connection {
    pub(crate) fn new(link: Link) -> Self {
        Self { link }
    }

    fn session(&self) -> &Session {
        &self.link.session
    }

    async fn call(&mut self, call: Call<'_>) -> RedisResult<Answer> {
        let link = &mut self.link;
        let request = match Request::if_known(call, &link.session.rules, Audience::Lease)? {
            Some(request) => request,
            None => {
                // Boxed, or every command's future would be as large as this one.
                Box::pin(link.learn(call)).await?;
                Request::new(call, &link.session.rules, Audience::Lease)?
            }
        };
        let _span = link.site.address().span(&request, link.session.database);
        let answer = link.exchange(request, || false).await;
        link.just_answered = true;
        answer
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
        self.session().database
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("database", &self.get_db()).finish_non_exhaustive()
    }
}
