use super::*;
use crate::subscriptions::next;

#[tokio::test(flavor = "multi_thread")]
async fn half_moved_slot_serves_every_kind_of_call() {
    let cluster = RedisCluster::start();
    let mut pool = default_pool(at(cluster.url()));
    run::<()>(&mut pool, "MSET {a}stays 0 {a}moved 0 b 0").await;
    let slot = cluster.slot("a");
    cluster.begin_move(slot, 0);
    cluster.move_key("{a}moved", 0);

    let script = redis::Script::new("return redis.call('INCR', KEYS[1])");
    let callers = (0..8).map(async |_| {
        let mut pool = pool.clone();
        for key in ["{a}stays", "{a}moved", "{a}new"] {
            run::<()>(&mut pool, &format!("INCR {key}")).await;
            redis::pipe()
                .incr(key, 1)
                .incr("b", 1)
                .incr(key, 1)
                .exec_async(&mut pool)
                .await
                .unwrap();
            redis::pipe().atomic().incr(key, 1).get(key).exec_async(&mut pool).await.unwrap();
            script.key(key).invoke_async::<()>(&mut pool).await.unwrap();
            let mut lease = pool.acquire_for(key).await.unwrap();
            add_one(&mut lease, key).await.unwrap();
            for line in ["MULTI", &format!("INCR {key}"), "EXEC"] {
                run::<()>(&mut lease, line).await;
            }
        }
    });
    join_all(callers).await;

    // The `GET` could be served at once, but must not overtake the write that has to wait.
    let (mut pipeline, mut waiting) = (redis::pipe(), pool.clone());
    pipeline
        .add_command(command("MSET {a}stays x {a}moved y"))
        .ignore()
        .get("{a}stays")
        .get("{a}new")
        .get("b");
    let refusals = errors(&cluster, "TRYAGAIN");
    let waiting =
        tokio::spawn(async move { pipeline.query_async::<(String, u8, u8)>(&mut waiting).await });
    eventually!(errors(&cluster, "TRYAGAIN") > refusals);
    assert_eq!(run::<u8>(&mut pool, "GET {a}stays").await, 8 * 7);
    assert_eq!(run::<u8>(&mut pool, "GET {a}moved").await, 8 * 7);
    cluster.end_move(slot, 0);
    assert_eq!(waiting.await.unwrap().unwrap(), ("x".into(), 8 * 7, 8 * 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_waits_on_a_slot_follows_it() {
    let cluster = RedisCluster::start();
    let mut pool = default_pool(at(cluster.url()));
    let mut news = pool.subscribe("plain").await.unwrap();
    news.ssubscribe(&["a", "b", "c", "d"]).await.unwrap();
    let mut popping = pool.clone();
    let popping =
        tokio::spawn(async move { run::<(String, String)>(&mut popping, "BLPOP {a}q 0").await });
    let mut lease = pool.acquire_for("a").await.unwrap();
    run::<()>(&mut lease, "WATCH a").await;
    eventually!(cluster.run::<String>(2, "INFO").contains("blocked_clients:1"));

    cluster.move_slot(cluster.slot("a"), 1);
    assert_eq!([next(&mut news).await, next(&mut news).await], ["interrupted", "resumed"]);
    for line in ["SPUBLISH a 1", "SPUBLISH b 2", "SPUBLISH d 3", "PUBLISH plain 4"] {
        run::<()>(&mut pool, line).await;
        assert!(line.ends_with(&next(&mut news).await));
    }
    run::<()>(&mut pool, "RPUSH {a}q job").await;
    assert_eq!(popping.await.unwrap().1, "job");

    // The old node cannot see this write, so its watch proves nothing.
    run::<()>(&mut pool, "SET a 5").await;
    let stale: Value = redis::pipe().atomic().set("a", 1).query_async(&mut lease).await.unwrap();
    assert_eq!((stale, add_one(&mut lease, "a").await.unwrap()), (Value::Nil, 6));
}

#[tokio::test]
async fn error_that_a_script_makes_up_is_no_redirect_and_a_stuck_move_is_an_error() {
    let cluster = RedisCluster::with_config(2, false, "");
    let mut pool = default_pool(at(cluster.url()).reply_timeout(ms(1000)));
    for words in ["TRYAGAIN later", "MOVED 1 127.0.0.1:1", "CLUSTERDOWN says I"] {
        let script =
            redis::Script::new("redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])");
        let error = script.key("a").arg(words).invoke_async::<()>(&mut pool).await.unwrap_err();
        assert_eq!(error.outcome(), Outcome::Refused);
    }
    assert_eq!(run::<u8>(&mut pool, "GET a").await, 3);

    cluster.begin_move(cluster.slot("a"), 0);
    let error = try_run(&mut pool, "MSET a 1 {a}new 2").await.unwrap_err();
    assert!(error.outcome() == Outcome::NotRun && error.is_timeout(), "{error}");
    assert!(errors(&cluster, "TRYAGAIN") < 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn pool_survives_every_node_changing_its_address() {
    let mut old = RedisCluster::with_config(2, false, "");
    let new = RedisCluster::with_config(2, false, "");
    // The proxy stands for the seed's name.
    let name = Proxy::to(old.nodes[0].port());
    let mut pool = default_pool(at(name.url(&old.url())));
    run::<()>(&mut pool, "MSET a 1 b 1").await;
    (0..2).for_each(|node| old.kill(node));
    name.redirect(new.nodes[1].port());
    eventually!(try_run(&mut pool, "MSET a 2 b 2").await.is_ok());
    assert_eq!(run::<u8>(&mut pool.acquire().await.unwrap(), "INCR a").await, 3);
    eventually!(pool.pool().report().branches.len() == 2);
}

/// `redis-cli --cluster del-node` leaves the node running, where no message reaches it any more.
#[tokio::test(flavor = "multi_thread")]
async fn subscription_leaves_a_node_that_is_taken_out_but_keeps_running() {
    let cluster = RedisCluster::with_config(2, false, "");
    let mut pool = default_pool(at(cluster.url()));
    let mut subscriptions = join_all((0..8).map(|_| pool.subscribe("news"))).await;
    let id: String = cluster.run(0, "CLUSTER MYID");
    cluster.run::<()>(0, "CLUSTER RESET SOFT");
    cluster.run::<()>(1, &format!("CLUSTER FORGET {id}"));
    cluster.run::<()>(1, "CLUSTER ADDSLOTSRANGE 0 8191");
    eventually!(try_run(&mut pool, "SET b 1").await.is_ok());
    eventually!(try_run(&mut pool, "PUBLISH news hello").await == Ok(Value::Int(8)));
    for subscription in subscriptions.iter_mut().map(|it| it.as_mut().unwrap()) {
        while next(subscription).await != "hello" {}
    }
}
