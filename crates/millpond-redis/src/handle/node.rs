//! One pool, and the choice of connection for each request that it gets.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::Either;
use millpond::{Lease, Pool, Timer};
use redis::{RedisResult, Value, cmd};
use tokio::sync::{Mutex, Notify, Semaphore};

use super::shared::{Lines, Reply, submit};
use crate::Redis;
use crate::analysis::{Call, Request};
use crate::config::{Address, Config};
use crate::error::{before_sending, no_connection, not_sent, refused};

/// A request with more bytes or commands than this would hold up others, and gains nothing by
/// sharing a write.
const LARGE_BYTES: usize = 512 << 10;
const LARGE_COMMANDS: usize = 1024;
/// How often a blocking command that waits for its turn looks whether the pool has changed.
const RECHECK: Duration = Duration::from_millis(100);
const MOST_REDIALS: usize = 8;

pub(super) struct Node {
    pub(super) lines: Lines,
    blockers: Arc<Blockers>,
    /// See [`guests`](Self::guests).
    guests: OnceLock<Arc<Node>>,
    /// Subscriptions that have lost their connection take turns to dial.
    pub(super) redials: Semaphore,
    /// Set while a cluster's node is in trouble, so that it gets only what no other can do.
    pub(super) is_avoided: AtomicBool,
}

impl Node {
    pub(super) fn new(pool: Pool<Redis>) -> Self {
        let (blockers, guests, is_avoided) = Default::default();
        let (lines, redials) = (Lines::new(pool), Semaphore::new(MOST_REDIALS));
        Self { lines, blockers, guests, redials, is_avoided }
    }

    pub(super) fn pool(&self) -> &Pool<Redis> {
        self.lines.pool()
    }

    pub(super) fn config(&self) -> &Config {
        &self.pool().resource().config
    }

    pub(super) fn address(&self) -> &Address {
        &self.config().addresses[0]
    }

    /// A second pool for a cluster's node, for leases that hold a connection to another. If they
    /// waited for the first, two nodes' borrowers could each be waiting for the other's to finish.
    pub(super) fn guests(&self, root: &Pool<Redis>) -> &Arc<Self> {
        self.guests.get_or_init(|| {
            let name = format!("{}/guests", self.address());
            Self::new(root.branch(&name, Redis::new(self.config().clone()))).into()
        })
    }

    pub(super) fn with_guests(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.guests.get().map(Arc::as_ref))
    }

    /// Waits until a connection may be held for long without being the pool's last.
    pub(super) async fn admit_blocker(&self) -> RedisResult<Blocker> {
        self.blockers.admit(self.pool()).await
    }

    /// A request for the shared connection is queued at once. This is no `async fn`, since each of
    /// those keeps room for the request, and large futures are slow to allocate.
    pub(super) fn send(&self, request: Request) -> impl Future<Output = Reply> + Send {
        let config = self.config();
        let span = config.addresses[0].span(&request, config.login.db());
        let end_span = move |reply| {
            drop(span);
            reply
        };
        if request.wait.is_some()
            || request.bytes.len() > LARGE_BYTES
            || request.replies > LARGE_COMMANDS
        {
            return Either::Left(self.send_alone(request).boxed()).map(end_span);
        }
        Either::Right(submit(self.lines.choose(&request), request)).map(end_span)
    }

    async fn send_alone(&self, mut request: Request) -> Reply {
        let is_unawaited = std::mem::take(&mut request.is_unawaited);
        if is_unawaited && request.wait.is_some() {
            return Err(refused(&request.name, "blocks, so its reply must be waited for"));
        }
        // It must not overtake a command that its caller did not wait for.
        for line in self.lines.with_unawaited() {
            submit(line, Request::own(&cmd("PING"))).await.map_err(before_sending)?;
        }
        let _place = match request.wait {
            Some(_) => Some(self.admit_blocker().await?),
            None => None,
        };
        let mut lease = self.pool().acquire().await.map_err(no_connection)?;
        // The server has turned out to be one node of a cluster.
        if self.pool().resource().topology.layout().is_some() {
            return Ok(None);
        }
        Lease::set_holder(&lease, request.name.clone());
        let answer = lease.link.exchange(request, || self.pool().is_closed()).await?;
        lease.link.just_answered = true;
        Ok(Some(if is_unawaited { Value::Nil.into() } else { answer }))
    }

    /// Asks the server about the call's unknown commands.
    pub(super) async fn learn(&self, call: Call<'_>) -> RedisResult<()> {
        self.pool().acquire().await.map_err(no_connection)?.link.learn(call).await
    }
}

/// Keeps blocking commands from taking the last connection, which the command that would end
/// their waits may need.
#[derive(Default)]
struct Blockers {
    count: AtomicUsize,
    /// Held by the one that is next.
    turn: Mutex<()>,
    has_room: Notify,
}

pub(super) struct Blocker(Arc<Blockers>);

impl Blockers {
    async fn admit(self: &Arc<Self>, pool: &Pool<Redis>) -> RedisResult<Blocker> {
        let is_full = || match self.count.load(Relaxed) {
            0 => false,
            count => count + 1 >= pool.max_size() && !pool.is_closed(),
        };
        let admission = async {
            let _turn = self.turn.lock().await;
            while is_full() {
                Timer::new().timeout(RECHECK, self.has_room.notified()).await;
            }
            self.count.fetch_add(1, Relaxed);
            Blocker(self.clone())
        };
        let limit = pool.settings().acquire_timeout;
        Timer::new().timeout(limit, admission).await.ok_or_else(|| {
            let problem = format!(
                "pool {:?}: no turn within {limit:?}, as {} commands block already and one connection is kept for others; raise max_size",
                pool.name(),
                self.count.load(Relaxed)
            );
            not_sent(io::ErrorKind::TimedOut, problem)
        })
    }
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Relaxed);
        self.0.has_room.notify_one();
    }
}
