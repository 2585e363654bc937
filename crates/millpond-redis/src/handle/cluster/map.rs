//! The slots, and a pool for each node that has some.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use millpond::Pool;
use millpond_driver::Role;

use super::refresh::Activity;
use crate::Redis;
use crate::config::{Address, Config};
use crate::handle::node::Node;
use crate::topology::{Layout, SLOTS};

pub(super) struct Map {
    root: Pool<Redis>,
    /// For each slot, its place in `shards`.
    owners: Vec<Option<u16>>,
    /// Never empty.
    shards: Vec<Shard>,
    pub(super) members: HashMap<Address, Member>,
}

struct Shard {
    primary: Arc<Node>,
    /// Empty unless the pool reads from replicas.
    replicas: Vec<Arc<Node>>,
}

pub(super) struct Member {
    pub(super) node: Arc<Node>,
    /// When a layout or a redirect last named it.
    pub(super) named_at: Instant,
    /// As of the last look.
    pub(super) activity: Activity,
}

impl Map {
    pub(super) fn new(root: &Pool<Redis>, layout: &Layout) -> Self {
        let (owners, shards, members) = Default::default();
        let mut map = Self { root: root.clone(), owners, shards, members };
        map.apply(layout);
        map
    }

    pub(super) fn apply(&mut self, layout: &Layout) {
        (self.owners, self.shards) = (vec![None; SLOTS.into()], Vec::new());
        let config = &self.root.resource().config;
        config.roster.replace(layout.members.clone());
        let reads_replicas = config.role == Role::Replica;
        for stretch in &layout.stretches {
            let shard = self.shard(&stretch.primary);
            let replicas = stretch.replicas.iter().filter(|_| reads_replicas);
            self.shards[usize::from(shard)].replicas = replicas.map(|it| self.node(it)).collect();
            stretch.slots.clone().for_each(|slot| self.owners[usize::from(slot)] = Some(shard));
        }
    }

    /// Follows a `MOVED`.
    pub(super) fn point(&mut self, slot: u16, address: &Address) -> Arc<Node> {
        self.owners[usize::from(slot)] = Some(self.shard(address));
        self.node(address)
    }

    fn shard(&mut self, address: &Address) -> u16 {
        let primary = self.node(address);
        let known = self.shards.iter().position(|shard| Arc::ptr_eq(&shard.primary, &primary));
        known.unwrap_or_else(|| {
            self.shards.push(Shard { primary, replicas: Vec::new() });
            self.shards.len() - 1
        }) as u16
    }

    /// The node at this address, which gets a pool if it is new.
    pub(super) fn node(&mut self, address: &Address) -> Arc<Node> {
        let member = self.members.entry(address.clone()).or_insert_with(|| {
            let config = Config::clone(&self.root.resource().config);
            let (addresses, is_troubled) = (vec![address.clone()], Arc::default());
            let resource = Redis::new(Config { addresses, is_troubled, is_node: true, ..config });
            let node = Arc::new(Node::new(self.root.branch(&address.to_string(), resource)));
            Member { node, named_at: Instant::now(), activity: Activity::default() }
        });
        member.named_at = Instant::now();
        member.node.clone()
    }

    /// A healthy replica if one will do, or else the primary. With no slot, any healthy primary.
    #[inline]
    pub(super) fn route(&self, slot: Option<u16>, may_use_replica: bool) -> Arc<Node> {
        let is_healthy = |node: &&Arc<Node>| !node.is_avoided.load(Relaxed);
        let Some(owner) = slot.and_then(|slot| self.owners[usize::from(slot)]) else {
            let primaries = self.shards.iter().map(|shard| &shard.primary);
            let healthy = from_anywhere(primaries).find(is_healthy);
            return healthy.unwrap_or(&self.shards[0].primary).clone();
        };
        let Shard { primary, replicas } = &self.shards[usize::from(owner)];
        if may_use_replica && !replicas.is_empty() {
            return from_anywhere(replicas.iter()).find(is_healthy).unwrap_or(primary).clone();
        }
        primary.clone()
    }

    /// Each primary that has slots, with the lowest of them, in that order.
    pub(super) fn primaries(&self) -> Vec<(u16, Arc<Node>)> {
        let mut is_listed = vec![false; self.shards.len()];
        let first_of = |(slot, owner): (u16, &Option<u16>)| {
            let owner = usize::from((*owner)?);
            let is_first = !std::mem::replace(&mut is_listed[owner], true);
            is_first.then(|| (slot, self.shards[owner].primary.clone()))
        };
        (0..).zip(&self.owners).filter_map(first_of).collect()
    }

    pub(super) fn is_primary(&self, node: &Arc<Node>) -> bool {
        self.shards.iter().any(|shard| Arc::ptr_eq(&shard.primary, node))
    }

    pub(super) fn is_replica(&self, node: &Arc<Node>) -> bool {
        self.shards.iter().flat_map(|shard| &shard.replicas).any(|it| Arc::ptr_eq(it, node))
    }
}

/// All the items, from a random one on.
fn from_anywhere<I: ExactSizeIterator + Clone>(items: I) -> impl Iterator<Item = I::Item> {
    let count = items.len();
    items.cycle().skip(fastrand::usize(..count)).take(count)
}
