use super::*;
use crate::subscriptions::next;

#[tokio::test(flavor = "multi_thread")]
async fn planned_failover_fails_nobody() {
    let cluster = RedisCluster::with_replicas();
    let mut pool = default_pool(at(cluster.url()));
    let mut popping = pool.clone();
    let popping =
        tokio::spawn(async move { run::<(String, String)>(&mut popping, "BLPOP {b}q 0").await });
    eventually!(cluster.run::<String>(0, "INFO").contains("blocked_clients:1"));
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let writers = (0..4).map(|writer| {
        let (mut pool, stopped) = (pool.clone(), stopped.clone());
        tokio::spawn(async move {
            let mut count = 0;
            while !*stopped.borrow() {
                match writer {
                    0 => run(&mut pool, "INCR b").await,
                    1 => redis::pipe().incr("b", 1).get("a").exec_async(&mut pool).await.unwrap(),
                    2 => redis::pipe().atomic().incr("b", 1).exec_async(&mut pool).await.unwrap(),
                    _ => _ = add_one(&mut pool.acquire().await.unwrap(), "b").await.unwrap(),
                }
                count += 1;
                sleep(ms(3)).await;
            }
            count
        })
    });
    let writers: Vec<_> = writers.collect();
    cluster.fail_over(3);
    run::<()>(&mut pool, "RPUSH {b}q job").await;
    assert_eq!(popping.await.unwrap().1, "job");
    stop.send_replace(true);
    let written: u32 = join_all(writers).await.into_iter().map(Result::unwrap).sum();
    assert_eq!(run::<u32>(&mut pool, "GET b").await, written);
}

#[tokio::test(flavor = "multi_thread")]
async fn frozen_primary_delays_only_its_own_keys_and_no_write_is_repeated() {
    let mut cluster = RedisCluster::with_replicas();
    let mut pool = default_pool(at(cluster.url()));
    run::<()>(&mut pool, "MSET a 0 b 0 c 0").await;
    redis::pipe().set("b", 0).add_command(command("WAIT 1 0")).exec_async(&mut pool).await.unwrap();
    let connections = |cluster: &RedisCluster| -> u64 {
        cluster.run::<redis::InfoDict>(1, "INFO").get("total_connections_received").unwrap()
    };
    let before = (connections(&cluster), Instant::now());

    cluster.freeze(0, true);
    let incr =
        |mut pool: RedisPool| tokio::spawn(async move { try_run(&mut pool, "INCR b").await });
    let stuck: Vec<_> = std::iter::repeat_n(pool.clone(), 50).map(incr).collect();
    let script = redis::Script::new("return redis.call('INCR', KEYS[1])");
    script.key("a").invoke_async::<()>(&mut pool).await.unwrap();
    run::<()>(&mut pool, "MGET a c").await;
    assert!(stuck.iter().all(|task| !task.is_finished()));

    // Only the silence can tell the pool to look for the new primary.
    eventually!(matches!(within(ms(300), try_run(&mut pool, "GET b")).await, Some(Ok(_))));
    run::<()>(&mut pool.acquire().await.unwrap(), "GET b").await;
    assert!(connections(&cluster) - before.0 < 10 + 4 * before.1.elapsed().as_secs());
    let acknowledged =
        join_all(stuck).await.into_iter().filter(|it| it.as_ref().unwrap().is_ok()).count();
    assert_eq!(run::<usize>(&mut pool, "GET b").await, acknowledged);
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_go_to_replicas_on_request_and_to_the_primary_while_one_is_down() {
    let mut cluster = RedisCluster::with_replicas();
    let mut pool = default_pool(at(cluster.url()).role(Role::Replica));
    redis::pipe().set("b", 1).add_command(command("WAIT 1 0")).exec_async(&mut pool).await.unwrap();
    assert_eq!(run::<u8>(&mut pool, "GET b").await, 1);
    let gets = async |url| calls(&mut observer(url).await, "get").await;
    assert_eq!((gets(cluster.url()).await, gets(cluster.nodes[3].url()).await), (0, 1));

    cluster.kill(3);
    for _ in 0..20 {
        assert_eq!(run::<u8>(&mut pool, "GET b").await, 1);
    }
    cluster.restart(3);
    eventually!({
        sleep(ms(50)).await;
        run::<()>(&mut pool, "GET b").await;
        gets(cluster.nodes[3].url()).await > 0
    });
}

#[tokio::test]
async fn dead_node_fails_only_its_own_part_and_says_what_may_have_run() {
    let mut cluster = RedisCluster::start();
    let pool = Pool::builder(at(cluster.url())).outage_timeout(ms(0)).build().unwrap();
    let mut pool = RedisPool::from(pool);
    run::<()>(&mut pool, "MSET a 0 b 0").await;
    cluster.kill(2);
    assert_eq!(try_run(&mut pool, "INCR a").await.unwrap_err().outcome(), Outcome::NotRun);
    let both = redis::pipe().incr("a", 1).incr("b", 1).exec_async(&mut pool).await;
    assert_eq!(both.unwrap_err().outcome(), Outcome::Unknown);
    assert!(try_run(&mut pool, "DBSIZE").await.is_err());
    for _ in 0..20 {
        run::<()>(&mut pool, "PING").await;
    }
    assert_eq!(run::<u8>(&mut pool, "GET b").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn sharded_channels_of_several_slots_come_back_after_their_primary_dies() {
    let mut cluster = RedisCluster::with_replicas();
    let mut pool = default_pool(at(cluster.url()));
    let mut news = pool.subscription();
    news.ssubscribe(&["b", "f", "j"]).await.unwrap();
    cluster.kill(0);

    assert_eq!([next(&mut news).await, next(&mut news).await], ["interrupted", "resumed"]);
    for channel in ["b", "f", "j"] {
        assert_eq!(cluster.owner(cluster.slot(channel)), 3);
        eventually!(
            try_run(&mut pool, &format!("SPUBLISH {channel} {channel}")).await == Ok(Value::Int(1))
        );
        assert_eq!(next(&mut news).await, channel);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_that_lists_no_nodes_is_found_by_its_redirects() {
    let cluster = RedisCluster::with_config(2, false, "user app on >secret ~* +@all -cluster");
    let mut pool = RedisPool::connect(cluster.url().replace("//", "//app:secret@")).await.unwrap();
    run::<()>(&mut pool, "MSET a 1 b 2").await;
    assert_eq!(run::<(u8, u8)>(&mut pool, "MGET a b").await, (1, 2));
    assert_eq!(try_run(&mut pool, "DBSIZE").await.unwrap_err().outcome(), Outcome::NotRun);

    let empty =
        RedisServer::with_config(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
    let mut pool = RedisPool::connect(empty.url()).await.unwrap();
    run::<()>(&mut pool, "CLUSTER ADDSLOTSRANGE 0 16383").await;
    eventually!(try_run(&mut pool, "SET a 1").await.is_ok());
}

#[tokio::test]
async fn split_write_that_only_some_nodes_refuse_is_not_called_refused() {
    let cluster = RedisCluster::start();
    let mut pool = default_pool(at(cluster.url()));
    cluster.run::<()>(0, "CONFIG SET maxmemory 1");
    assert_eq!(try_run(&mut pool, "MSET b 1 f 1").await.unwrap_err().code(), Some("OOM"));
    let error = try_run(&mut pool, "MSET a 1 b 1").await.unwrap_err();
    assert_eq!(run::<(Option<u8>, Option<u8>)>(&mut pool, "MGET a b").await, (Some(1), None));
    assert!(
        error.outcome() == Outcome::Unknown && error.to_string().contains("maxmemory"),
        "{error}"
    );
}
