//! The item: a connection that one borrower has to itself.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use millpond::Condition;
use millpond::Timer;
use millpond_driver::Failover;
use redis::aio::ConnectionLike;
use redis::{Cmd, FromRedisValue, Pipeline, RedisFuture, RedisResult, ToRedisArgs, Value, cmd};

use crate::Redis;
use crate::errors::{io_error, no_reply};
use crate::handshake::is_only_forbidden;
use crate::request::{Answer, Audience, Replies, Request};
use crate::session::Session;
use crate::wire::Wire;

/// An exclusive connection. It is a [`ConnectionLike`], so all of the client's commands,
/// pipelines and scripts work on `&mut *lease`.
///
/// # Cancel safety
/// A cancelled command may still run, and its reply is skipped. Cancelling a blocking command
/// closes the socket at once, so that it cannot swallow an element later; the lease then only
/// gives errors.
pub struct Connection {
    link: Link,
    timer: Timer,
    reply_timeout: Duration,
    connected: Instant,
    /// A borrower's reply has just shown the socket to be open.
    just_answered: bool,
}

/// The wire, or why it is gone, and the session on it.
struct Link {
    wire: Result<Wire, Loss>,
    session: Session,
}

#[derive(Clone, Copy)]
enum Loss {
    Failed,
    Interrupted,
}

impl Connection {
    pub(crate) fn new(wire: Wire, redis: &Redis) -> Self {
        let session = Session::new(redis.info.redis_settings().db(), redis.prefix.clone());
        Self {
            link: Link { wire: Ok(wire), session },
            timer: Timer::new(),
            reply_timeout: redis.reply_timeout,
            connected: Instant::now(),
            just_answered: false,
        }
    }

    /// Runs an optimistic transaction: watches `keys`, lets `plan` read them and return the
    /// writes, and runs those atomically. If a watched key has changed by then, it starts over.
    ///
    /// ```no_run
    /// # use millpond_redis::redis::{self, AsyncCommands};
    /// # async fn double(connection: &mut millpond_redis::Connection) -> redis::RedisResult<()> {
    /// let (doubled,): (i64,) = connection
    ///     .transaction("n", async |connection| {
    ///         let n: i64 = connection.get("n").await?;
    ///         Ok(redis::pipe().set("n", n * 2).ignore().get("n").clone())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// The writes happen all together or not at all. The keys stay watched until the lease ends.
    pub async fn transaction<T: FromRedisValue>(
        &mut self,
        keys: impl ToRedisArgs,
        plan: impl AsyncFnOnce(&mut Self) -> RedisResult<Pipeline> + Clone,
    ) -> RedisResult<T> {
        let watch = cmd("WATCH").arg(keys).take();
        loop {
            watch.exec_async(self).await?;
            let outcome = match plan.clone()(self).await {
                Ok(writes) if writes.is_empty() => Ok(Some(Value::Array(Vec::new()))),
                Ok(mut writes) => writes.atomic().query_async::<Option<Value>>(self).await,
                Err(error) => Err(error),
            };
            // Without an `EXEC`, the keys would go on to abort this lease's next transaction.
            if self.link.session.is_watching {
                _ = cmd("UNWATCH").exec_async(self).await;
            }
            if let Some(replies) = outcome? {
                return Ok(T::from_redis_value(replies)?);
            }
        }
    }

    pub(crate) async fn exchange(&mut self, request: Request) -> RedisResult<Answer> {
        let limit = self.reply_timeout.saturating_add(request.wait.unwrap_or_default());
        let mut exchange = Exchange { blocks: request.wait.is_some(), link: &mut self.link };
        let answer = self.timer.timeout(limit, exchange.link.ask(request)).await;
        exchange.blocks = false;
        self.just_answered = true;
        answer.unwrap_or_else(|| Err(exchange.link.fail(no_reply(limit))))
    }

    /// Queues a request whose replies the caller collects with [`poll_reply`](Self::poll_reply).
    pub(crate) fn send(&mut self, request: Request) {
        self.just_answered = true;
        self.link.send(request);
    }

    pub(crate) fn poll_reply(
        &mut self,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<Value>> {
        match (self.link.poll_reply(cx), deadline) {
            (Poll::Pending, Some(deadline)) => {
                ready!(self.timer.poll_until(deadline, cx));
                Poll::Ready(Err(self.link.fail(no_reply(self.reply_timeout))))
            }
            (reply, _) => reply,
        }
    }

    pub(crate) fn has_met_demotion(&mut self, failover: &Failover) -> bool {
        let refused = &mut self.link.session.was_refused_a_write;
        *refused = *refused && failover.is_demotion(self.connected);
        *refused
    }

    pub(crate) fn condition(&mut self, failover: &Failover) -> Condition {
        if self.has_met_demotion(failover) {
            return Condition::RetireAll;
        }
        // That spares the system call at return, and never the one before lending.
        let is_known_open = std::mem::take(&mut self.just_answered);
        match &self.link.wire {
            Err(Loss::Failed) => Condition::Broken,
            // Not `Broken`, which would cast doubt on the other connections.
            Err(Loss::Interrupted) => Condition::Dirty,
            Ok(_) if !self.link.session.is_clean() => Condition::Dirty,
            Ok(wire) if wire.is_drained() && (is_known_open || wire.is_open()) => Condition::Clean,
            Ok(_) => Condition::Broken,
        }
    }

    pub(crate) async fn verify(&mut self) -> RedisResult<()> {
        self.link.wire.iter_mut().for_each(Wire::trim);
        match self.link.ask(Request::command(&cmd("PING"), None, Audience::Lease)?).await?.last {
            Value::ServerError(error) if !is_only_forbidden(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Reads the replies that nobody waited for, and undoes what can be undone.
    pub(crate) async fn undo(&mut self) -> RedisResult<()> {
        if self.link.wire.is_err() || self.link.session.is_tainted {
            return Ok(());
        }
        while self.link.session.owed() > 0 {
            poll_fn(|cx| self.link.poll_reply(cx)).await?;
        }
        let undoing = self.link.session.undoing();
        if !undoing.is_empty() {
            self.link.ask(Request::pipeline(&undoing, None, Audience::Lease)?).await?;
        }
        Ok(())
    }

    /// Waits for the server to hang up, so that it never counts this client beside its successor.
    pub(crate) async fn quit(self) {
        if let Ok(mut wire) = self.link.wire {
            wire.queue(cmd("QUIT").get_packed_command());
            while poll_fn(|cx| wire.poll_reply(cx))
                .await
                .is_ok_and(|reply| !matches!(reply, Value::ServerError(_)))
            {}
        }
    }
}

impl Link {
    fn send(&mut self, request: Request) {
        if let Ok(wire) = &mut self.wire {
            self.session.expect(request.replies, &request.steps);
            wire.queue(request.bytes);
        }
    }

    async fn ask(&mut self, request: Request) -> RedisResult<Answer> {
        let (mut abandoned, mut replies) = (self.session.owed(), Replies::expect(request.replies));
        self.send(request);
        poll_fn(|cx| {
            loop {
                let reply = ready!(self.poll_reply(cx))?;
                if abandoned > 0 {
                    abandoned -= 1;
                } else if let Some(answer) = replies.add(reply) {
                    return Poll::Ready(Ok(answer));
                }
            }
        })
        .await
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Value>> {
        let wire = self.wire.as_mut().map_err(|loss| {
            let when = match loss {
                Loss::Failed => "an earlier command failed",
                Loss::Interrupted => "a blocking command was cancelled",
            };
            io_error(
                io::ErrorKind::NotConnected,
                format!("this connection closed when {when}; acquire another"),
            )
        })?;
        let mut reply = ready!(wire.poll_reply(cx)).map_err(|error| self.fail(error))?;
        self.session.observe(&mut reply);
        Poll::Ready(Ok(reply))
    }

    fn fail(&mut self, error: redis::RedisError) -> redis::RedisError {
        self.wire = Err(Loss::Failed);
        error
    }
}

/// Hangs up if it is dropped while a command blocks. Nothing else stops that command.
struct Exchange<'link> {
    link: &'link mut Link,
    blocks: bool,
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if self.blocks {
            self.link.wire = Err(Loss::Interrupted);
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            let request =
                Request::command(command, self.link.session.prefix.as_deref(), Audience::Lease)?;
            Ok(self.exchange(request).await?.last)
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let request =
                Request::pipeline(pipeline, self.link.session.prefix.as_deref(), Audience::Lease)?;
            self.exchange(request).await?.select(offset, count)
        })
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
