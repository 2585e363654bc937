//! The task that keeps the map up to date, and notices nodes that are in trouble.
//!
//! It has a connection of its own, so it never waits behind callers, nor they behind it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use millpond::Timer;
use millpond_driver::{Ability, Hosts, Role};
use redis::cmd;

use super::Cluster;
use crate::analysis::Request;
use crate::config::Address;
use crate::handle::node::Node;
use crate::topology::Layout;
use crate::wire::{self, Wire};

/// How often the nodes are looked at, which is also the shortest pause between refreshes.
const TICK: Duration = Duration::from_millis(250);
/// The pause between refreshes while nothing is amiss.
const CALM_PAUSE: Duration = Duration::from_secs(10);
/// The limits on the node that answered last, and on all the others together.
const SOURCE_LIMIT: Duration = Duration::from_millis(500);
const SEARCH_LIMIT: Duration = Duration::from_secs(4);
/// How many known nodes are tried before the seeds.
const FIRST_FEW: usize = 3;
/// How long a healthy node with no slots keeps its pool. It may be receiving its first.
const LINGER: Duration = Duration::from_secs(3);

struct Refresher {
    layout: Layout,
    /// The node that answered last.
    source: Option<(Address, Wire)>,
    timer: Timer,
}

pub(super) async fn keep_fresh(cluster: Weak<Cluster>, layout: Layout) {
    let mut refresher = Refresher { layout, source: None, timer: Timer::new() };
    let mut due = Instant::now();
    while let Some(cluster) = cluster.upgrade().filter(|it| !it.root.pool().is_closed()) {
        let is_troubled = look_at_nodes(&cluster);
        if cluster.wants_refresh.swap(false, Relaxed) || is_troubled || Instant::now() >= due {
            refresher.refresh(&cluster, is_troubled).await;
            due = Instant::now() + CALM_PAUSE.mul_f64(0.75 + fastrand::f64() / 2.0);
        }
        close_unused_nodes(&cluster);
        drop(cluster);
        refresher.timer.timeout(TICK, std::future::pending::<()>()).await;
    }
}

impl Refresher {
    async fn refresh(&mut self, cluster: &Cluster, is_troubled: bool) {
        let started = Instant::now();
        let Some(layout) = self.ask(cluster).await else { return };
        // A node that is cut off from the rest would go on telling the old story.
        if is_troubled && layout == self.layout {
            self.source = None;
        }
        cluster.map_mut().apply(&layout);
        cluster.mapped_at.send_replace(Some(started));
        self.layout = layout;
        let root = cluster.root.pool().resource();
        let healthy =
            cluster.map().primaries().into_iter().filter(|it| !it.1.is_avoided.load(Relaxed));
        let mut addresses: Vec<_> =
            healthy.take(FIRST_FEW).map(|it| it.1.address().clone()).collect();
        addresses.extend(root.config.addresses.iter().cloned());
        root.topology.relist(addresses);
    }

    async fn ask(&mut self, cluster: &Cluster) -> Option<Layout> {
        let known = self.known_nodes(cluster);
        if let Some((address, mut wire)) = self.source.take().filter(|it| known.contains(&it.0))
            && let Some(Ok(Some(layout))) =
                self.timer.timeout(SOURCE_LIMIT, Layout::ask(&mut wire, &address)).await
        {
            self.source = Some((address, wire));
            return Some(layout);
        }
        // The seeds' names still lead to the cluster after every node has moved.
        let config = cluster.root.config();
        let (first, rest) = known.split_at(known.len().min(FIRST_FEW));
        let candidates: Vec<_> = first.iter().chain(&config.addresses).chain(rest).collect();
        let ask = |index: usize| {
            let address: &Address = candidates[index];
            async move {
                let (mut wire, _) = wire::open(config, address).await.map_err(drop)?;
                let layout = Layout::ask(&mut wire, address).await.map_err(drop)?.ok_or(())?;
                Ok::<_, ()>(((layout, address.clone(), wire), Ability::Writes))
            }
        };
        let race = Hosts::new(candidates.len(), Role::Primary);
        let ((layout, address, wire), _) =
            self.timer.timeout(SEARCH_LIMIT, race.connect(ask)).await?.ok()?;
        self.source = Some((address, wire));
        Some(layout)
    }

    /// In a random order, with those in trouble last.
    fn known_nodes(&self, cluster: &Cluster) -> Vec<Address> {
        let mut known: Vec<_> = self.layout.members.addresses.iter().collect();
        fastrand::shuffle(&mut known);
        let members = &cluster.map().members;
        known.sort_by_key(|address| {
            members.get(address).is_some_and(|it| it.node.is_avoided.load(Relaxed))
        });
        known.into_iter().cloned().collect()
    }
}

/// What a node's pools have done so far, and whether callers are waiting for it to answer.
#[derive(Clone, Copy, Default)]
pub(super) struct Activity {
    acquires: u64,
    failed_creates: u64,
    is_awaited: bool,
}

impl Activity {
    fn of(node: &Node) -> Self {
        node.with_guests().map(|it| it.pool().stats()).fold(Self::default(), |sum, stats| Self {
            acquires: sum.acquires + stats.acquires,
            failed_creates: sum.failed_creates + stats.failed_creates,
            is_awaited: sum.is_awaited
                || (stats.waiting > 0 && stats.creating + stats.checking > 0),
        })
    }
}

/// Returns whether any has been failing or silent since the last look.
fn look_at_nodes(cluster: &Cluster) -> bool {
    let nodes: Vec<_> = cluster.map().members.values().map(|it| it.node.clone()).collect();
    let mut has_trouble = false;
    for node in nodes {
        let now = Activity::of(&node);
        let mut map = cluster.map_mut();
        let Some(member) = map.members.get_mut(node.address()) else { continue };
        let before = std::mem::replace(&mut member.activity, now);
        let has_failed = now.failed_creates > before.failed_creates;
        let is_primary = map.is_primary(&node);
        drop(map);
        let is_stuck = now.is_awaited && now.acquires == before.acquires;
        if node.config().is_troubled.swap(false, Relaxed) || has_failed || is_stuck {
            has_trouble = true;
            avoid(&node);
            if !is_primary {
                node.with_guests().for_each(|node| node.lines.send_back());
            }
        }
    }
    has_trouble
}

/// Keeps what other nodes can do away from this one, until it answers again.
pub(super) fn avoid(node: &Arc<Node>) {
    if node.is_avoided.swap(true, Relaxed) {
        return;
    }
    let (pool, node) = (node.pool().clone(), Arc::downgrade(node));
    pool.spawn(async move {
        loop {
            Timer::new().timeout(2 * TICK, std::future::pending::<()>()).await;
            let Some(node) = node.upgrade().filter(|node| !node.pool().is_closed()) else { return };
            let reply = node.send(Request::own(&cmd("PING"))).await;
            if reply
                .is_ok_and(|reply| reply.is_some_and(|it| !super::detour::has_no_data(&it.last)))
            {
                return node.is_avoided.store(false, Relaxed);
            }
        }
    });
}

/// Closing a pool also frees the callers that wait for it, who then find the new owner.
fn close_unused_nodes(cluster: &Cluster) {
    let unused: Vec<_> = {
        let map = cluster.map();
        let members = map.members.values().map(|it| (it.node.clone(), it.named_at));
        members.filter(|(node, _)| !map.is_primary(node) && !map.is_replica(node)).collect()
    };
    for (node, named_at) in unused {
        let is_spent = named_at.elapsed() >= LINGER
            && node.with_guests().all(|it| it.pool().stats().leased == 0);
        let has_failed = node.is_avoided.load(Relaxed) && named_at.elapsed() >= TICK;
        if !is_spent && !has_failed {
            continue;
        }
        let mut map = cluster.map_mut();
        // A redirect may have named it meanwhile.
        if map.members.get(node.address()).is_some_and(|member| member.named_at == named_at) {
            map.members.remove(node.address());
            drop(map);
            node.with_guests().for_each(|it| _ = it.pool().close().now_or_never());
        }
    }
}
