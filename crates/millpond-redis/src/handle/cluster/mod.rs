//! Redis Cluster: a pool for each node, and the way of each command to the right one.
//!
//! A command is sent again only after a reply which says that it has not run, or if it never left.
//! No lock is held while anything is awaited, so a node in trouble delays only its own keys.

mod bounds;
mod detour;
mod everywhere;
mod lease;
mod map;
mod order;
mod pipeline;
mod plan;
mod refresh;
mod scan;
mod trip;

use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use futures::FutureExt;
use millpond::{Lease, Timer};
use redis::{RedisError, RedisFuture, RedisResult, Value};
use tokio::sync::watch;

use super::node::Node;
use crate::Redis;
use crate::analysis::{Answer, Call, Request};
use crate::error::{no_connection, not_sent};
use crate::topology::{Layout, slot_of};
use detour::{Detour, Pace};
use lease::Roaming;
use map::Map;
use trip::Trip;

/// How old the map may be for a command that must reach every primary, and how long such a command
/// waits for a newer one.
const CURRENT: Duration = Duration::from_secs(1);

pub(super) struct Cluster {
    /// The user's own pool. Its connections go to any node.
    root: Arc<Node>,
    map: RwLock<Map>,
    /// When the question was put that the map is the answer to.
    mapped_at: watch::Sender<Option<Instant>>,
    wants_refresh: AtomicBool,
}

impl Cluster {
    pub(super) fn start(root: &Arc<Node>, layout: &Layout) -> Arc<Self> {
        let (mapped_at, wants_refresh) = Default::default();
        let map = Map::new(root.pool(), layout).into();
        let cluster = Arc::new(Self { root: root.clone(), map, mapped_at, wants_refresh });
        millpond::spawn_in_background(refresh::keep_fresh(
            Arc::downgrade(&cluster),
            layout.clone(),
        ));
        cluster
    }

    pub(super) fn call<'a>(&'a self, call: Call<'a>, request: Request) -> RedisFuture<'a, Answer> {
        Box::pin(Trip { cluster: self, own: None }.call(call, request))
    }

    /// Makes a lease of the user's own pool find its keys' nodes.
    pub(super) fn adopt(self: &Arc<Self>, lease: &mut Lease<Redis>) {
        lease.router = Some(Box::new(Roaming::new(self.clone(), None)));
    }

    pub(super) async fn acquire_for(
        self: &Arc<Self>,
        key: &[u8],
        caller: &Location<'_>,
    ) -> RedisResult<Lease<Redis>> {
        let (slot, mut pace) =
            (Some(plan::key_slot(key, &self.root.config().rules)), Pace::default());
        loop {
            let node = self.map().route(slot, false);
            match node.pool().acquire().await {
                Ok(mut lease) => {
                    Lease::set_holder(&lease, format!("{}:{}", caller.file(), caller.line()));
                    lease.router = Some(Box::new(Roaming::new(self.clone(), Some(node.clone()))));
                    return Ok(lease);
                }
                Err(error) => _ = self.reroute(no_connection(error), slot, &node)?,
            }
            pace.wait(self, None).await?;
        }
    }

    pub(super) fn node_for_channel(&self, channel: &[u8]) -> Arc<Node> {
        self.map().route(Some(slot_of(channel)), false)
    }

    /// Whether this answer to a subscription only says to try again, perhaps elsewhere.
    pub(super) fn follow_refusal(&self, error: &RedisError, from: &Arc<Node>) -> bool {
        let refusal =
            error.clone().into_server_errors().map(|all| Value::ServerError(all[0].1.clone()));
        let detour = refusal.and_then(|refusal| Detour::of(&refusal, None, from));
        detour.filter(|it| !matches!(it, Detour::Down)).map(|it| self.follow(&it, from)).is_some()
    }

    /// The primaries, each with its lowest slot. Nothing else would show that one is missing, so
    /// this alone waits for a refresh.
    pub(super) async fn current_primaries(&self) -> RedisResult<Vec<(u16, Arc<Node>)>> {
        let since = Instant::now().checked_sub(CURRENT);
        if *self.mapped_at.borrow() <= since {
            self.want_refresh();
            let mut news = self.mapped_at.subscribe();
            Timer::new().timeout(CURRENT, news.wait_for(|at| *at > since).map(drop)).await;
        }
        let first = self.root.pool().resource().topology.layout();
        if self.mapped_at.borrow().is_none() && first.is_some_and(|layout| layout.is_guess) {
            let problem = "the cluster has not listed its nodes; it may have no slots, or forbid CLUSTER SLOTS";
            return Err(not_sent(std::io::ErrorKind::Other, problem));
        }
        Ok(self.map().primaries())
    }

    pub(super) fn want_refresh(&self) {
        self.wants_refresh.store(true, Relaxed);
    }

    fn map(&self) -> RwLockReadGuard<'_, Map> {
        self.map.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn map_mut(&self) -> RwLockWriteGuard<'_, Map> {
        self.map.write().unwrap_or_else(PoisonError::into_inner)
    }
}
