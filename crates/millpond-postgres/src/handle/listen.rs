//! `LISTEN` subscriptions that outlive their connection.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use millpond::{Lease, Pool, Timer};
use millpond_driver::Advice;
use tokio_postgres::Notification;

use crate::analysis::quote;
use crate::{Connection, Error, Postgres, PostgresPool, Result};

/// How long a subscription may be quiet before it checks its connection, its host and its pool.
const HEARTBEAT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(250);
/// The server cuts a longer name short, so that it would stand for other channels too.
const LONGEST_NAME: usize = 63;

/// What a [`Subscription`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Somebody has notified one of the channels.
    Notification(Notification),
    /// The connection was lost, and the subscription is in force again. What was sent in between
    /// is gone, so read the data that the notifications speak of.
    Reconnected,
}

/// The events on some channels, as a stream that ends when the pool is closed.
///
/// It has a connection of its own, which takes no slot. It reads only while it is polled, and
/// until then the server keeps what is sent.
///
/// ```no_run
/// use millpond_postgres::Event;
///
/// # async fn demo(pool: millpond_postgres::PostgresPool) -> millpond_postgres::Result<()> {
/// let mut jobs = pool.listen(["jobs"]).await?;
/// while let Some(event) = jobs.recv().await {
///     match event {
///         Event::Notification(job) => println!("new job {}", job.payload()),
///         _ => println!("look for jobs that came meanwhile"),
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "dropping a subscription ends it"]
pub struct Subscription(BoxStream<'static, Event>);

impl Subscription {
    /// The next event, or `None` once the pool is closed.
    ///
    /// # Cancel safety
    /// Dropping the future loses no event.
    pub async fn recv(&mut self) -> Option<Event> {
        self.0.next().await
    }
}

impl PostgresPool {
    /// Listens on these channels, and returns once that is in force. Names are exact, as for
    /// `pg_notify`; the statement `NOTIFY` puts one without quotes in lower case.
    ///
    /// # Errors
    /// If a name is empty or longer than 63 bytes, or behind a pooler in transaction mode.
    pub async fn listen(
        &self,
        channels: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Subscription> {
        let channels: Vec<String> = channels.into_iter().map(Into::into).collect();
        if channels.is_empty()
            || channels.iter().any(|name| !(1..=LONGEST_NAME).contains(&name.len()))
        {
            return Err(Error::BadInput(
                "give at least one channel, each with a name of 1 to 63 bytes".into(),
            ));
        }
        let connection = Some(subscribe(&self.pool, &channels).await?);
        let listener =
            Listener { pool: self.pool.clone(), channels, connection, timer: Timer::new() };
        let next =
            |mut listener: Box<Listener>| async move { Some((listener.next().await?, listener)) };
        Ok(Subscription(futures::stream::unfold(Box::new(listener), next).fuse().boxed()))
    }
}

struct Listener {
    pool: Pool<Postgres>,
    channels: Vec<String>,
    connection: Option<Connection>,
    timer: Timer,
}

impl Listener {
    async fn next(&mut self) -> Option<Event> {
        // Those that came with an earlier one need no timer, and no look at the pool.
        let pump = self.connection.as_mut().map(|connection| &mut connection.link().line.pump);
        if let Some(heard) = pump.and_then(|pump| pump.notifications.as_mut()?.pop_front()) {
            return Some(Event::Notification(heard));
        }
        self.boxed_wait().await
    }

    /// Otherwise each notification would pay for the room that connecting takes, on the stack too.
    #[inline(never)]
    fn boxed_wait(&mut self) -> BoxFuture<'_, Option<Event>> {
        Box::pin(self.wait())
    }

    async fn wait(&mut self) -> Option<Event> {
        while !self.pool.is_closed() {
            let Some(connection) = &mut self.connection else {
                self.timer.timeout(PAUSE, std::future::pending::<()>()).await;
                match subscribe(&self.pool, &self.channels).await {
                    Ok(connection) => self.connection = Some(connection),
                    Err(error) => tracing::warn!(%error, "a subscription could not be renewed yet"),
                }
                if self.connection.is_some() {
                    return Some(Event::Reconnected);
                }
                continue;
            };
            let link = connection.link();
            match self.timer.timeout(HEARTBEAT, link.line.pump.notification()).await {
                Some(Some(heard)) => return Some(Event::Notification(heard)),
                Some(None) => self.connection = None,
                None => match link.check_host().await {
                    // A loss shows on the next round, after whatever came before it.
                    Ok(Advice::Stay) | Err(_) => {}
                    Ok(Advice::Leave) => self.connection = None,
                    Ok(Advice::LeaveAll) => {
                        self.pool.invalidate();
                        self.connection = None;
                    }
                },
            }
        }
        None
    }
}

/// The pool makes the connection, with its choice of host and its pauses. It lets go only of one
/// that listens, so a host that refuses costs no connections.
async fn subscribe(pool: &Pool<Postgres>, channels: &[String]) -> Result<Connection> {
    let listen = |name: &String| format!("LISTEN {};", quote(name));
    let mut connection = pool.acquire().await?;
    // This has the session cleaned, and a dead one replaced, before notifications are kept.
    connection.check_connection().await?;
    connection.link().line.pump.notifications = Some(Default::default());
    connection.batch_execute(&channels.iter().map(listen).collect::<String>()).await?;
    Ok(Lease::detach(connection))
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
