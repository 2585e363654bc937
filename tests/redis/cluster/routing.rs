use futures::TryStreamExt;

use super::*;

#[tokio::test]
async fn each_key_goes_straight_to_its_node_after_the_prefix() {
    let cluster = RedisCluster::start();
    let keys = ["a", "b", "c", "{a}x", "x{b}", "{}{a}", "{{a}}", "x{}y}", "{a", "}a{", "", "é"];
    for prefix in ["", "app:", "{tenant}:", "open{"] {
        let mut pool = default_pool(at(cluster.url()).prefix(prefix));
        for key in keys {
            let () = pool.set(key, key).await.unwrap();
            let mut lease = pool.acquire_for(key).await.unwrap();
            assert_eq!(lease.get::<_, String>(key).await.unwrap(), key);
            let owner = cluster.owner(cluster.slot(&format!("{prefix}{key}")));
            assert!(serves(&mut lease, &cluster.nodes[owner]).await, "{prefix}{key}");
        }
    }
    assert_eq!(errors(&cluster, "MOVED"), 0);
}

#[tokio::test]
async fn pipelines_and_plain_multi_key_commands_span_nodes_and_the_rest_is_refused_unsent() {
    let cluster = RedisCluster::start();
    let mut pool = RedisPool::connect(cluster.url()).await.unwrap();
    let mut pipeline = redis::pipe();
    for line in [
        "MSET a 1 b 2 c 3 a 4",
        "INCR b",
        "ECHO 7",
        "DBSIZE",
        "EXISTS a b c a none",
        "TOUCH a c",
        "DEL a none c",
    ] {
        pipeline.add_command(command(line));
    }
    let counts: ((), u8, u8, u8, u8, u8, u8) = pipeline.query_async(&mut pool).await.unwrap();
    assert_eq!(counts, ((), 3, 7, 3, 4, 2, 2));
    assert_eq!(
        run::<Vec<Option<u8>>>(&mut pool, "MGET a b none b").await,
        [None, Some(3), None, Some(3)]
    );
    assert_eq!(run::<u8>(&mut pool, "UNLINK a b").await, 1);

    for line in
        ["RENAME a b", "MSETNX a 1 b 2", "EVAL return(1) 2 a b", "BLPOP a b 1", "PUBSUB NUMPAT"]
    {
        let error = redis::pipe()
            .set("c", 1)
            .add_command(command(line))
            .exec_async(&mut pool)
            .await
            .unwrap_err();
        assert_eq!(error.outcome(), Outcome::NotRun, "{error}");
    }
    let error =
        redis::pipe().atomic().set("a", 1).set("b", 1).exec_async(&mut pool).await.unwrap_err();
    assert!(error.to_string().contains("different hash slots"), "{error}");
    assert_eq!((run::<u8>(&mut pool, "DBSIZE").await, errors(&cluster, "CROSSSLOT")), (0, 0));

    let mut tagged = redis::pipe();
    tagged.incr("{a}1", 1).incr("{a}2", 2).add_command(command("WAIT 0 1"));
    assert_eq!(tagged.query_async::<(u8, u8, u8)>(&mut pool).await.unwrap(), (1, 2, 0));
    let refusal = pool.subscribe("__keyevent@0__:expired").await.unwrap_err();
    assert!(refusal.to_string().contains("nodes"), "{refusal}");
}

#[tokio::test]
async fn scans_and_scripts_cover_every_primary_even_a_new_one() {
    let mut cluster = RedisCluster::start();
    let mut pool = default_pool(at(cluster.url()).prefix("app:"));
    let script = redis::Script::new("return redis.call('INCR', KEYS[1])");
    let mut expected: Vec<_> = (0..300).map(|number| format!("k{number}")).collect();
    for key in &expected {
        assert_eq!(script.key(key).invoke_async::<u8>(&mut pool).await.unwrap(), 1);
    }
    let new = cluster.add_node();
    cluster.move_slot(cluster.slot("app:k7"), new);
    sleep(ms(1100)).await;

    let mut scanned: Vec<String> = pool.scan().await.unwrap().try_collect().await.unwrap();
    let mut listed: Vec<String> = pool.keys("k*").await.unwrap();
    [&mut expected, &mut scanned, &mut listed].into_iter().for_each(|keys| keys.sort());
    assert!(scanned == expected && listed == expected);
    let exists = format!("SCRIPT EXISTS {}", script.get_hash());
    assert_eq!(run::<(bool,)>(&mut pool, &exists).await, (false,));
    assert_eq!(script.key("k7").invoke_async::<u8>(&mut pool).await.unwrap(), 2);

    let mut plain = RedisPool::connect(cluster.url()).await.unwrap();
    assert_eq!(run::<u16>(&mut plain, "DBSIZE").await, 300);
    run::<()>(&mut plain, "FLUSHDB").await;
    assert!(cluster.running().all(|node| cluster.run::<u8>(node, "DBSIZE") == 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn any_lease_reaches_any_key_and_runs_transactions() {
    let cluster = RedisCluster::start();
    let mut pool = pool_of(2, at(cluster.url()));
    let tasks = (0..6).map(|task| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for key in ["a", "b", "c"].repeat(10) {
                let lease =
                    if task % 2 == 0 { pool.acquire().await } else { pool.acquire_for(key).await };
                add_one(&mut lease.unwrap(), key).await.unwrap();
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(run::<Vec<u8>>(&mut pool, "MGET a b c").await, [60; 3]);

    let mut lease = pool.acquire_for("a").await.unwrap();
    for line in ["INCR a", "WAIT 0 1", "INCR b", "WATCH c", "MULTI", "INCR c"] {
        run::<()>(&mut lease, line).await;
    }
    assert_eq!(try_run(&mut lease, "INCR a").await.unwrap_err().outcome(), Outcome::NotRun);
    run::<()>(&mut pool, "SET c 0").await;
    assert_eq!(run::<Value>(&mut lease, "EXEC").await, Value::Nil);
    assert_eq!(try_run(&mut lease, "WAIT 0 1").await.unwrap_err().outcome(), Outcome::NotRun);
    run::<()>(&mut lease, "WATCH b").await;
    drop(lease);
    eventually!(pool.pool().stats().leased == 0);
}

#[tokio::test]
async fn settings_login_and_controls_cover_every_node() {
    let cluster = RedisCluster::with_config(3, false, "user app on >secret ~* +@all");
    let seeds =
        format!("app:secret@127.0.0.1:{},127.0.0.1:{}", free_port(), cluster.nodes[1].port());
    let pool =
        Pool::builder(at(seeds).client_name("orders")).name("cache").max_size(3).build().unwrap();
    let mut handle = RedisPool::from(pool.clone());
    let clients = |node| cluster.run::<String>(node, "CLIENT LIST").matches("name=orders").count();
    run::<()>(&mut handle, "MSET a 1 b 1 c 1").await;
    let nodes = handle.nodes().await.unwrap();
    for (node, server) in nodes.iter().zip(&cluster.nodes) {
        assert_full_capacity(node).await;
        assert_eq!(run::<String>(&mut node.acquire().await.unwrap(), "ACL WHOAMI").await, "app");
        assert!(pool.report().to_string().contains(&format!("cache/127.0.0.1:{}", server.port())));
    }
    assert_eq!((nodes.len(), pool.stats().size), (3, 10));

    pool.resize(1).unwrap();
    eventually!(pool.stats().size == 4 && nodes.iter().all(|node| node.stats().max_size == 1));
    pool.invalidate();
    eventually!(pool.stats().size == 0);
    let held = handle.acquire_for("a").await.unwrap();
    let error = pool.close_within(ms(50)).await.unwrap_err();
    assert!(error.to_string().contains(file!()), "{error}");
    drop(held);
    pool.close().await;
    assert_eq!(try_run(&mut handle, "GET a").await.unwrap_err().outcome(), Outcome::NotRun);
    eventually!(cluster.running().map(clients).sum::<usize>() == 0);
}

#[tokio::test]
async fn nodes_that_announce_no_host_or_stand_behind_a_tunnel_are_reached() {
    let unknown =
        RedisCluster::with_config(2, false, "cluster-preferred-endpoint-type unknown-endpoint");
    let mut pool = RedisPool::connect(unknown.url()).await.unwrap();
    run::<()>(&mut pool, "MSET a 1 b 2").await;
    unknown.move_slot(unknown.slot("a"), 0);
    assert_eq!(run::<u8>(&mut pool, "GET a").await, 1);
    for node in unknown.running() {
        unknown.run::<()>(node, "CONFIG SET cluster-preferred-endpoint-type hostname");
    }
    assert_eq!(
        run::<u8>(&mut RedisPool::connect(unknown.url()).await.unwrap(), "EXISTS a b c d e").await,
        2
    );

    let lone = RedisCluster::with_config(1, false, "");
    let tunnel = Proxy::to(lone.nodes[0].port());
    let mut pool = RedisPool::connect(tunnel.url(&lone.url())).await.unwrap();
    run::<()>(&mut pool, "SET a 1").await;
    assert!(pool.nodes().await.unwrap()[0].name().ends_with(&tunnel.port().to_string()));
}

#[tokio::test]
async fn tls_reaches_nodes_that_are_announced_by_their_addresses() {
    let files = Certificates::generate();
    let (authority, certificate, key) = (files.authority(), files.certificate(), files.key());
    let lines = format!(
        "tls-ca-cert-file {authority}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no"
    );
    let cluster = RedisCluster::with_config(2, false, &lines);
    let ports = [free_port(), free_port()];
    for (node, port) in ports.iter().enumerate() {
        cluster.run::<()>(node, &format!("CONFIG SET tls-port {port} cluster-announce-tls-port {port} cluster-announce-port {port}"));
    }
    let has_both = |node| {
        ports.iter().all(|port| {
            format!("{:?}", cluster.run::<Value>(node, "CLUSTER SLOTS"))
                .contains(&format!("int({port})"))
        })
    };
    eventually!(cluster.running().all(has_both));
    let url = format!("rediss://localhost:{}?ssl_ca_certs={authority}", ports[0]);
    run::<()>(&mut RedisPool::connect(url).await.unwrap(), "MSET a 1 b 2").await;
    assert!(cluster.running().all(|node| cluster.run::<u8>(node, "DBSIZE") == 1));
}
