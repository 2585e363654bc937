//! What users of other cluster clients have reported. Each test names its report.

use std::collections::HashSet;

use futures::TryStreamExt;

use super::*;

/// Pages through `line`, in which `_` stands for the cursor, and calls `between` after each page.
async fn scan_all(
    pool: &mut RedisPool,
    line: &str,
    mut between: impl FnMut(&HashSet<String>),
) -> HashSet<String> {
    let (mut cursor, mut seen) = (0_u64, HashSet::new());
    loop {
        let page: Vec<String>;
        (cursor, page) = run(pool, &line.replace('_', &cursor.to_string())).await;
        seen.extend(page);
        if cursor == 0 {
            return seen;
        }
        between(&seen);
    }
}

/// 100 keys on each of three nodes, named after the key `b`, `c` or `a` that they are beside.
async fn fill_nodes(pool: &mut RedisPool) {
    let keys = (0..100).flat_map(|n| ["a", "b", "c"].map(|tag| (format!("{{{tag}}}{n}"), n)));
    let () = pool.mset(&keys.collect::<Vec<_>>()).await.unwrap();
}

/// jedis 4557.
#[tokio::test(flavor = "multi_thread")]
async fn leases_that_fill_two_nodes_pools_still_reach_each_others_keys() {
    let cluster = RedisCluster::start();
    let mut pool = pool_of(2, at(cluster.url()));
    let mut leases = Vec::new();
    for (own, other) in [("a", "b"), ("a", "b"), ("b", "a"), ("b", "a")] {
        leases.push((pool.acquire_for(own).await.unwrap(), own, other));
    }
    let visits = leases.into_iter().map(async |(mut lease, own, other)| {
        run::<()>(&mut lease, &format!("INCR {other}")).await;
        add_one(&mut lease, other).await.unwrap();
        run::<()>(&mut lease, &format!("INCR {own}")).await;
    });
    within(PATIENCE / 2, join_all(visits)).await.unwrap();
    assert_eq!(run::<(u8, u8)>(&mut pool, "MGET a b").await, (6, 6));
    pool.pool().close_within(PATIENCE).await.unwrap();
}

/// redis-py-cluster 222 and valkey 4: a cursor means nothing on another server.
#[tokio::test(flavor = "multi_thread")]
async fn scan_of_a_set_is_whole_with_replicas_and_across_a_move() {
    let cluster = RedisCluster::with_replicas();
    let mut pool = default_pool(at(cluster.url()).role(Role::Replica).prefix("{b}"));
    let members: Vec<_> = (0..1000).map(|n| format!("m{n}")).collect();
    let () = pool.sadd("set", &members).await.unwrap();
    let mut has_moved = false;
    let seen = scan_all(&mut pool, "SSCAN set _ COUNT 50", |seen| {
        if seen.len() > 500 && !std::mem::replace(&mut has_moved, true) {
            cluster.move_slot(cluster.slot("b"), 1);
        }
    });
    assert_eq!(seen.await.len(), 1000);
    let seen: HashSet<String> = pool.sscan("set").await.unwrap().try_collect().await.unwrap();
    assert_eq!(seen.len(), 1000);
    assert_eq!(calls(&mut observer(cluster.nodes[3].url()).await, "sscan").await, 0);
}

/// redis 2702. The slot that moves is empty, so no key has an excuse.
#[tokio::test(flavor = "multi_thread")]
async fn scan_misses_no_node_when_their_order_changes() {
    let cluster = RedisCluster::start();
    let mut pool = default_pool(at(cluster.url()));
    fill_nodes(&mut pool).await;
    let (mut has_moved, other) = (false, pool.clone());
    let seen = scan_all(&mut pool, "SCAN _", |seen| {
        if seen.len() > 150 && !std::mem::replace(&mut has_moved, true) {
            cluster.move_slot(0, 2);
            let last = cluster.nodes[2].port().to_string();
            tokio::task::block_in_place(|| {
                tokio::runtime::Handle::current().block_on(async {
                    eventually!(other.nodes().await.unwrap()[0].name().ends_with(&last))
                })
            });
        }
    });
    assert_eq!(seen.await.len(), 300);
}

/// redis-py-cluster 204.
#[tokio::test(flavor = "multi_thread")]
async fn commands_for_every_primary_wait_for_the_one_that_takes_over() {
    let mut cluster = RedisCluster::with_replicas();
    let mut pool = pool_of(4, at(cluster.url()));
    fill_nodes(&mut pool).await;
    eventually!(cluster.run::<u8>(4, "DBSIZE") == 100);
    cluster.kill(1);
    let mut counting = pool.clone();
    let (seen, count) =
        tokio::join!(scan_all(&mut pool, "SCAN _", |_| ()), run::<u16>(&mut counting, "DBSIZE"));
    assert_eq!((seen.len(), count), (300, 300));
}

/// rueidis 92, lettuce 2853 and go-redis 1725.
#[tokio::test(flavor = "multi_thread")]
async fn flush_and_scripts_work_right_after_a_failover_with_a_replica_down() {
    let mut cluster = RedisCluster::with_replicas();
    let mut pool = default_pool(at(cluster.url()).role(Role::Replica));
    fill_nodes(&mut pool).await;
    cluster.kill(5);
    run::<()>(&mut pool, "DBSIZE").await;
    cluster.fail_over(3);
    eventually!(!cluster.is_primary(0));
    run::<()>(&mut pool, "FLUSHALL").await;
    assert_eq!(run::<u8>(&mut pool, "DBSIZE").await, 0);
    let script = redis::Script::new("return redis.call('INCR', KEYS[1])");
    for key in ["a", "b", "c"] {
        assert_eq!(script.key(key).invoke_async::<u8>(&mut pool).await.unwrap(), 1);
    }
}

/// redis 12743. The command in the middle stands for a cluster that recovers just then.
#[tokio::test]
async fn command_that_was_overtaken_in_its_pipeline_is_not_run_late() {
    let cluster = RedisCluster::with_config(1, false, "");
    let (mut pool, slot) = (default_pool(at(cluster.url())), cluster.slot("a"));
    cluster.run::<()>(0, &format!("CLUSTER DELSLOTS {slot}"));
    let recover = command(&format!("CLUSTER ADDSLOTS {slot}"));
    let mut pipeline = redis::pipe();
    pipeline.set("a", "first").add_command(recover).set("a", "last");
    let outcome = pipeline.exec_async(&mut pool).await;
    assert_eq!(run::<String>(&mut pool, "GET a").await, "last");
    assert_eq!(outcome.unwrap_err().outcome(), Outcome::Unknown);
}

/// ioredis 2075 and ered 38.
#[tokio::test]
async fn only_the_moved_part_of_a_pipeline_goes_again_and_only_once() {
    let cluster = RedisCluster::start();
    let (mut pool, mut pipeline) = (default_pool(at(cluster.url())), redis::pipe());
    pipeline.incr("b", 1).incr("f", 1).get("b");
    for round in 1..=5 {
        let counts: (u8, u8, u8) = pipeline.query_async(&mut pool).await.unwrap();
        assert_eq!(counts, (round, round, round));
        cluster.move_slot(cluster.slot("b"), usize::from(round % 3));
    }
}

/// redix 311, go-redis 1501 and StackExchange.Redis 2086.
#[tokio::test]
async fn commands_whose_key_is_not_their_first_word_need_no_redirect() {
    let cluster = RedisCluster::start();
    let mut pool = default_pool(at(cluster.url()));
    for key in ["a", "b", "c"] {
        for line in [
            "XGROUP CREATE {_}s g $ MKSTREAM",
            "XREADGROUP GROUP g me COUNT 1 STREAMS {_}s >",
            "XREAD COUNT 2 STREAMS {_}s {_}t 0 0",
            "XINFO GROUPS {_}s",
            "MEMORY USAGE {_}s",
            "OBJECT ENCODING {_}s",
            "LMPOP 2 _ {_}l LEFT",
            "ZUNION 2 _ {_}z",
            "SINTERCARD 1 _",
            "BITOP NOT _ {_}n",
        ] {
            run::<()>(&mut pool, &line.replace('_', key)).await;
        }
    }
    assert_eq!(errors(&cluster, "MOVED"), 0);
}

/// node-redis 2806 and lettuce 434: the node is gone before it could redirect anyone.
#[tokio::test(flavor = "multi_thread")]
async fn node_that_is_emptied_and_shut_down_unseen_is_forgotten() {
    let mut cluster = RedisCluster::with_config(2, false, "");
    let (new, slot) = (cluster.add_node(), cluster.slot("a"));
    cluster.move_slot(slot, new);
    let mut pool = pool_of(2, at(cluster.url()));
    run::<()>(&mut pool, "INCR a").await;
    cluster.move_slot(slot, 0);
    cluster.remove_node(new);
    assert_eq!(run::<u8>(&mut pool, "INCR a").await, 2);
    let port = cluster.nodes[new].port().to_string();
    eventually!(!pool.pool().report().to_string().contains(&port));
}

/// redis-operator 1782: a dead node's address is given to somebody else's server.
#[tokio::test(flavor = "multi_thread")]
async fn stranger_at_a_nodes_address_gets_no_command_and_is_not_believed() {
    let other_cluster = RedisCluster::with_config(1, false, "");
    for stranger in [&RedisServer::start(), &other_cluster.nodes[0]] {
        let cluster = RedisCluster::with_config(2, false, "");
        let address = Proxy::to(cluster.nodes[1].port());
        cluster.run::<()>(1, &format!("CONFIG SET cluster-announce-port {}", address.port()));
        let slots = || format!("{:?}", cluster.run::<Value>(0, "CLUSTER SLOTS"));
        eventually!(slots().contains(&format!("int({})", address.port())));
        let mut pool = default_pool(at(cluster.url()));
        run::<()>(&mut pool, "MSET a 1 b 1").await;

        address.redirect(stranger.port());
        address.cut();
        eventually!(address.open() == 0);
        let error = try_run(&mut pool, "INCR a").await.unwrap_err();
        assert!(error.to_string().contains("no node of this cluster"), "{error}");
        assert_eq!(run::<u8>(&mut pool, "INCR b").await, 2);
        assert_eq!(run::<u8>(&mut observer(stranger.url()).await, "DBSIZE").await, 0);
        address.redirect(cluster.nodes[1].port());
        eventually!(try_run(&mut pool, "INCR a").await == Ok(Value::Int(2)));
    }
}
