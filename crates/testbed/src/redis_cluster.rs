use std::time::Instant;

use redis::{Cmd, FromRedisValue, RedisResult, Value};

use crate::{PATIENCE, RedisServer, free_port, ms};

/// A real cluster on loopback. Its methods block until every running node agrees.
pub struct RedisCluster {
    /// The primaries that it began with, then their replicas, then any that were added.
    pub nodes: Vec<RedisServer>,
    buses: Vec<u16>,
    /// Nodes that are frozen, killed or removed.
    absent: Vec<usize>,
    lines: String,
}

impl RedisCluster {
    /// Three primaries.
    pub fn start() -> Self {
        Self::with_config(3, false, "")
    }

    /// Three primaries, of which node `n` has node `n + 3` as its replica.
    pub fn with_replicas() -> Self {
        Self::with_config(3, true, "")
    }

    /// With more lines for each node's configuration file.
    pub fn with_config(primaries: usize, has_replicas: bool, lines: &str) -> Self {
        let (nodes, buses, absent) = Default::default();
        let mut cluster = Self { nodes, buses, absent, lines: lines.into() };
        for node in 0..primaries * (1 + usize::from(has_replicas)) {
            cluster.launch();
            cluster.run::<()>(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", node + 1));
            if node < primaries {
                let [first, end] = [node, node + 1].map(|node| node * 16384 / primaries);
                cluster.run::<()>(node, &format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            }
        }
        (0..cluster.nodes.len()).for_each(|node| cluster.introduce(node));
        cluster.settle();
        for replica in primaries..cluster.nodes.len() {
            let primary = replica - primaries;
            cluster.run::<()>(replica, &format!("CLUSTER REPLICATE {}", cluster.id(primary)));
        }
        // A replica is listed once it has received something.
        let is_listed = |node: &usize| {
            let port = format!("int({})", cluster.nodes[*node].port());
            let lists = |asked| {
                format!("{:?}", cluster.run::<Value>(asked, "CLUSTER SLOTS")).contains(&port)
            };
            cluster.running().all(lists)
        };
        wait_until("every node is listed", || cluster.running().all(|node| is_listed(&node)));
        cluster
    }

    fn launch(&mut self) {
        let bus = free_port();
        self.buses.push(bus);
        self.nodes.push(RedisServer::with_config(&format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 2000\nhz 50\n\
             cluster-require-full-coverage no\ncluster-allow-replica-migration no\n\
             cluster-replica-validity-factor 0\nrepl-ping-replica-period 1\n{}",
            self.lines
        )));
    }

    fn introduce(&self, node: usize) {
        let meet =
            format!("CLUSTER MEET 127.0.0.1 {} {}", self.nodes[node].port(), self.buses[node]);
        self.running().filter(|&other| other != node).for_each(|other| self.run(other, &meet));
    }

    /// Waits until every running node knows every other, and serves.
    pub fn settle(&self) {
        let ids: Vec<_> = self.running().map(|node| self.id(node)).collect();
        wait_until("the cluster has settled", || {
            self.running().all(|node| {
                let known: String = self.run(node, "CLUSTER NODES");
                let info: String = self.run(node, "CLUSTER INFO");
                ids.iter().all(|id| {
                    known.lines().any(|line| line.starts_with(id) && !line.contains("fail"))
                }) && info.contains("cluster_state:ok")
                    && info.contains("cluster_slots_ok:16384")
            })
        });
    }

    /// The URL of its first node.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// The nodes that are not frozen, killed or removed.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|node| !self.absent.contains(node))
    }

    /// Runs a command on one node.
    pub fn run<T: FromRedisValue>(&self, node: usize, line: &str) -> T {
        self.try_run(node, line).unwrap_or_else(|error| panic!("node {node}, {line}: {error}"))
    }

    fn try_run<T: FromRedisValue>(&self, node: usize, line: &str) -> RedisResult<T> {
        let client = redis::Client::open(format!("unix://{}", self.nodes[node].socket()))?;
        Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut client.get_connection()?)
    }

    fn id(&self, node: usize) -> String {
        self.run(node, "CLUSTER MYID")
    }

    /// Whether the node is a primary now.
    pub fn is_primary(&self, node: usize) -> bool {
        self.run::<String>(node, "INFO replication").contains("role:master")
    }

    /// The slot of a key.
    pub fn slot(&self, key: &str) -> u16 {
        self.run(self.running().next().unwrap(), &format!("CLUSTER KEYSLOT {key}"))
    }

    /// The running node that says it has this slot.
    pub fn owner(&self, slot: u16) -> usize {
        let has_slot = |&node: &usize| {
            let known: String = self.run(node, "CLUSTER NODES");
            let own = known.lines().find(|line| line.contains("myself")).unwrap();
            own.split(' ').skip(8).filter(|range| !range.starts_with('[')).any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                (first.parse().unwrap()..=last.parse().unwrap()).contains(&slot)
            })
        };
        let mut owner = None;
        wait_until("the slot has an owner", || {
            owner = self.running().find(has_slot);
            owner.is_some()
        });
        owner.unwrap()
    }

    /// Starts to move a slot.
    pub fn begin_move(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        self.run::<()>(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.run::<()>(from, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    /// Moves one key of a slot that is being moved.
    pub fn move_key(&self, key: &str, to: usize) {
        let line = format!("MIGRATE 127.0.0.1 {} {key} 0 30000", self.nodes[to].port());
        self.run::<()>(self.owner(self.slot(key)), &line);
    }

    /// Moves the slot's remaining keys, and then the slot.
    pub fn end_move(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        while let Some(key) =
            self.run::<Vec<String>>(from, &format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop()
        {
            self.move_key(&key, to);
        }
        let line = format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to));
        self.run::<()>(to, &line);
        // Replicas refuse this, and hear of it by gossip.
        for node in [from].into_iter().chain(self.running()) {
            _ = self.try_run::<()>(node, &line);
        }
    }

    /// Moves a slot with its keys, unless it is there already.
    pub fn move_slot(&self, slot: u16, to: usize) {
        if self.owner(slot) != to {
            self.begin_move(slot, to);
            self.end_move(slot, to);
        }
    }

    /// Has a replica take over from its primary, with no write lost.
    pub fn fail_over(&self, replica: usize) {
        self.wait_for_replica(replica);
        let mut asked: Option<Instant> = None;
        wait_until("the replica has taken over", || {
            // The server gives up after 5 s.
            if asked.is_none_or(|then| then.elapsed() > ms(5500)) {
                asked = Some(Instant::now());
                _ = self.try_run::<()>(replica, "CLUSTER FAILOVER");
            }
            self.is_primary(replica)
        });
    }

    /// Waits until a node follows its primary, and the cluster has settled.
    pub fn wait_for_replica(&self, node: usize) {
        let is_synced = || {
            let info = self.try_run::<String>(node, "INFO replication");
            info.is_ok_and(|info| info.contains("link_status:up"))
        };
        wait_until("the replica follows its primary", is_synced);
        self.settle();
    }

    /// Stops a node with its sockets open, or resumes it.
    pub fn freeze(&mut self, node: usize, frozen: bool) {
        self.nodes[node].freeze(frozen);
        self.absent.retain(|&other| other != node);
        self.absent.extend(frozen.then_some(node));
    }

    /// Kills a node.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].kill();
        self.absent.push(node);
    }

    /// Starts a killed node again.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart();
        self.absent.retain(|&other| other != node);
    }

    /// Adds a primary with no slots, and returns its number.
    pub fn add_node(&mut self) -> usize {
        self.launch();
        self.introduce(self.nodes.len() - 1);
        self.settle();
        self.nodes.len() - 1
    }

    /// Kills a node that has no slots, and has the others forget it.
    pub fn remove_node(&mut self, node: usize) {
        let line = format!("CLUSTER FORGET {}", self.id(node));
        self.kill(node);
        self.running().for_each(|other| _ = self.try_run::<()>(other, &line));
    }
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < 2 * PATIENCE, "never became true: {what}");
        std::thread::sleep(ms(25));
    }
}
