//! Subscriptions that outlive their connections.

mod feed;
mod topics;

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::join_all;
use futures::{FutureExt, Stream};
use millpond::Timer;
use redis::{Msg, RedisError, RedisResult, ToRedisArgs};
use tokio::sync::mpsc;

use super::RedisPool;
use crate::error::executor_ended;
use feed::{Feeds, TICK};
use topics::Kind;

/// Events that wait for the subscriber. Beyond these, the server keeps them, up to its own limit.
const BUFFER: usize = 256;

/// What a [`Subscription`] yields.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Somebody has published this.
    Message(Msg),
    /// A connection is lost, and messages are being missed. It is made again by itself.
    Interrupted(RedisError),
    /// It is subscribed again, and messages may have been missed. Whatever was derived from them
    /// can now be loaded afresh. On a cluster, each node's channels come back with one of these.
    Resumed,
}

/// A stream of messages that goes on after a restart or a failover, and says when it had a gap.
///
/// It has a connection of its own, outside the pool's slots. It ends when the pool is closed.
/// Channels get no prefix.
///
/// ```no_run
/// use futures::StreamExt;
/// use millpond_redis::{Event, RedisPool};
///
/// # async fn listen(pool: RedisPool) -> millpond_redis::redis::RedisResult<()> {
/// let mut prices = pool.subscribe("prices").await?;
/// while let Some(event) = prices.next().await {
///     match event {
///         Event::Message(message) => println!("{}", message.get_payload::<String>()?),
///         Event::Resumed => println!("some may be missing"),
///         _ => {}
///     }
/// }
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// No event is lost. Cancelled subscribing may still take effect.
pub struct Subscription {
    feeds: Arc<Feeds>,
    events: mpsc::Receiver<Event>,
    /// Those that came while a confirmation was awaited.
    early: VecDeque<Event>,
    /// Wakes a quiet stream to look whether its pool is closed.
    timer: Timer,
    next_look: Instant,
}

impl RedisPool {
    /// A [`Subscription`] to these channels, once the server has confirmed them.
    ///
    /// # Cancel safety
    /// Dropping the future ends the subscription.
    pub async fn subscribe(&self, channels: impl ToRedisArgs) -> RedisResult<Subscription> {
        let mut subscription = self.subscription();
        subscription.subscribe(channels).await.map(|()| subscription)
    }

    /// A [`Subscription`] to nothing yet, to which patterns or sharded channels can be added.
    pub fn subscription(&self) -> Subscription {
        let (sender, events) = mpsc::channel(BUFFER);
        let feeds = Feeds::new(self.clone(), sender);
        Subscription {
            feeds,
            events,
            early: VecDeque::new(),
            timer: Timer::new(),
            next_look: Instant::now(),
        }
    }
}

impl Subscription {
    /// Adds channels, and waits until the server has confirmed them.
    pub async fn subscribe(&mut self, channels: impl ToRedisArgs) -> RedisResult<()> {
        self.join(Kind::Channel, channels.to_redis_args()).await
    }

    /// Adds patterns, and waits until the server has confirmed them.
    pub async fn psubscribe(&mut self, patterns: impl ToRedisArgs) -> RedisResult<()> {
        self.join(Kind::Pattern, patterns.to_redis_args()).await
    }

    /// Adds sharded channels, and waits until the server has confirmed them.
    pub async fn ssubscribe(&mut self, channels: impl ToRedisArgs) -> RedisResult<()> {
        self.join(Kind::Shard, channels.to_redis_args()).await
    }

    /// Drops channels. Messages that are on their way still arrive.
    pub fn unsubscribe(&mut self, channels: impl ToRedisArgs) {
        self.feeds.leave(Kind::Channel, channels.to_redis_args());
    }

    /// Drops patterns. Messages that are on their way still arrive.
    pub fn punsubscribe(&mut self, patterns: impl ToRedisArgs) {
        self.feeds.leave(Kind::Pattern, patterns.to_redis_args());
    }

    /// Drops sharded channels. Messages that are on their way still arrive.
    pub fn sunsubscribe(&mut self, channels: impl ToRedisArgs) {
        self.feeds.leave(Kind::Shard, channels.to_redis_args());
    }

    async fn join(&mut self, kind: Kind, names: Vec<Vec<u8>>) -> RedisResult<()> {
        let mut confirmations =
            join_all(names.into_iter().map(|name| self.feeds.join((kind, name))));
        let outcomes = poll_fn(|cx| {
            // A confirmation comes behind the messages that were published before it.
            while let Poll::Ready(Some(event)) = self.events.poll_recv(cx) {
                self.early.push_back(event);
            }
            confirmations.poll_unpin(cx)
        });
        outcomes.await.into_iter().try_for_each(|it| it.unwrap_or_else(|_| Err(executor_ended())))
    }
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.early.pop_front() {
            return Poll::Ready(Some(event));
        }
        let Self { feeds, events, timer, next_look, .. } = &mut *self;
        let event = events.poll_recv(cx);
        while event.is_pending() && timer.poll_until(*next_look, cx).is_ready() {
            if feeds.pool.pool().is_closed() {
                events.close();
                return Poll::Ready(None);
            }
            *next_look = Instant::now() + TICK;
        }
        event
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
