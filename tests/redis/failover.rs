use std::sync::{Arc, Mutex};

use millpond_redis::Credentials;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_refused_write_moves_the_pool_to_where_the_address_now_leads() {
    for write in ["SET k v", "EVAL return(redis.call('SET','k','v')) 0"] {
        let (old, new) = (RedisServer::start(), RedisServer::start());
        let proxy = Proxy::to(old.port());
        let mut pool = pool_of(4, at(proxy.url(&old.url())));
        fill(pool.pool(), 4).await;
        let mut held = pool.acquire().await.unwrap();
        run::<()>(&mut *held, &format!("REPLICAOF 127.0.0.1 {}", new.port())).await;
        proxy.redirect(new.port());

        assert!(try_run(&mut pool, write).await.unwrap_err().to_string().contains("read only"));
        run::<()>(&mut *pool.acquire().await.unwrap(), write).await;
        run::<()>(&mut pool, write).await;
        assert!(serves(&mut *held, &old).await);
        drop(held);
        for lease in join_all((0..4).map(|_| pool.acquire())).await {
            assert!(serves(&mut *lease.unwrap(), &new).await);
        }
        assert_eq!(pool.pool().stats().closed[CloseReason::Invalidated], 4);
    }
}

#[tokio::test]
async fn pool_meant_for_a_replica_does_not_churn() {
    let primary = RedisServer::start();
    let (replica, demoted) = (replica_of(&primary), RedisServer::start());
    let declared = pool_of(1, at(demoted.url()).role(Role::Replica));
    run::<()>(&mut declared.clone(), &format!("REPLICAOF 127.0.0.1 {}", primary.port())).await;
    eventually!(info_has(&mut observer(replica.url()).await, "master_link_status:up").await);
    for mut pool in [declared, pool_of(1, at(replica.url()))] {
        for _ in 0..5 {
            assert_eq!(try_run(&mut pool, "SET k v").await.unwrap_err().code(), Some("READONLY"));
        }
        assert_eq!(pool.pool().stats().created, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rotated_password_fails_no_acquire() {
    let server = RedisServer::with_config("user app on >p0 ~* +@all");
    let current = Arc::new(Mutex::new(0));
    let provided = current.clone();
    let redis = at(server.url()).credentials(move || {
        let password = format!("p{}", provided.lock().unwrap());
        async { Ok::<_, std::io::Error>(Credentials::new("app", password)) }
    });
    let (pool, mut admin) = (pool_of(4, redis), observer(server.url()).await);
    for version in 1..20 {
        let rotate = async {
            run::<()>(&mut admin, &format!("ACL SETUSER app resetpass >p{version}")).await;
            *current.lock().unwrap() = version;
        };
        pool.pool().invalidate();
        let (leases, ()) = tokio::join!(join_all((0..4).map(|_| pool.acquire())), rotate);
        for lease in leases {
            assert_eq!(run::<String>(&mut *lease.unwrap(), "ACL WHOAMI").await, "app");
        }
        assert!(run::<String>(&mut admin, "CLIENT LIST").await.matches("user=app").count() <= 4);
    }
}

#[tokio::test]
async fn failing_provider_is_the_cause() {
    let redis =
        at(format!("127.0.0.1:{}", free_port())).credentials(|| async { Err("vault is sealed") });
    let error = Pool::builder(redis).build().unwrap().acquire_within(ms(500)).await.unwrap_err();
    assert!(error.to_string().contains("credentials provider failed: vault is sealed"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn haproxy_leads_the_pool_to_the_new_primary() {
    let old = RedisServer::start();
    let new = replica_of(&old);
    let front = Front::haproxy_for_redis(&[&old, &new]);
    let mut pool = pool_of(4, at(format!("127.0.0.1:{}", front.port())));
    eventually!(try_run(&mut pool, "SET k v").await.is_ok());
    fill(pool.pool(), 4).await;
    run::<()>(&mut observer(new.url()).await, "REPLICAOF NO ONE").await;
    run::<()>(&mut observer(old.url()).await, &format!("REPLICAOF 127.0.0.1 {}", new.port())).await;
    eventually!(try_run(&mut pool, "SET k v").await.is_ok() && serves(&mut pool, &new).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_server_turning_read_only_harms_no_read_and_is_not_flooded() {
    let server = RedisServer::start();
    let (pool, mut admin) = (default_pool(at(server.url())), observer(server.url()).await);
    run::<()>(&mut pool.clone(), "SET k v").await;
    run::<()>(&mut admin, &format!("REPLICAOF 127.0.0.1 {}", free_port())).await;
    let started = Instant::now();
    let callers = (0..10).map(async |_| {
        while started.elapsed() < ms(1500) {
            let mut lease = pool.acquire().await.unwrap();
            assert_eq!(try_run(&mut lease, "SET k w").await.unwrap_err().code(), Some("READONLY"));
            assert_eq!(run::<String>(&mut pool.clone(), "GET k").await, "v");
        }
    });
    join_all(callers).await;
    assert!(counter(&mut admin, "total_connections_received").await < 50);
    run::<()>(&mut admin, "REPLICAOF NO ONE").await;
    run::<()>(&mut pool.clone(), "SET k w").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn host_that_cannot_write_is_left_for_one_that_can_whatever_it_says() {
    for fault in ["REPLICAOF 127.0.0.1 {}", "CONFIG SET min-replicas-to-write 1"] {
        let (first, second) = (RedisServer::start(), RedisServer::start());
        let mut pool = pool_of(2, at(format!("{},127.0.0.1:{}", first.url(), second.port())));
        assert!(serves(&mut pool, &first).await);
        run::<()>(&mut pool, &fault.replace("{}", &free_port().to_string())).await;
        assert_eq!(try_run(&mut pool, "SET k v").await.unwrap_err().outcome(), Outcome::Refused);
        run::<()>(&mut pool, "SET k v").await;
        assert!(serves(&mut pool, &second).await);
    }
}

#[tokio::test]
async fn stale_replica_is_passed_over_or_else_kept_for_what_it_can_do() {
    let lines = format!("replicaof 127.0.0.1 {}\nreplica-serve-stale-data no", free_port());
    let (stale, healthy) = (RedisServer::with_config(&lines), RedisServer::start());
    let both = at(format!("{},127.0.0.1:{}", stale.url(), healthy.port())).role(Role::Replica);
    assert!(serves(&mut pool_of(2, both), &healthy).await);

    let mut alone = pool_of(1, at(stale.url()));
    assert_eq!(try_run(&mut alone, "GET k").await.unwrap_err().code(), Some("MASTERDOWN"));
    run::<()>(&mut alone, "REPLICAOF NO ONE").await;
    run::<()>(&mut alone, "SET k v").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replica_pool_spreads_and_goes_back_to_a_host_that_returns() {
    let (first, mut second) = (RedisServer::start(), RedisServer::start());
    let url = format!("{},127.0.0.1:{}", first.url(), second.port());
    let pool = default_pool(at(url).role(Role::Replica));
    let burst = || join_all((0..16).map(async |_| try_run(&mut pool.clone(), "GET k").await));
    let has_share = async |url| calls(&mut observer(url).await, "get").await > 20;
    eventually!(
        burst().await.iter().all(Result::is_ok)
            && has_share(first.url()).await
            && has_share(second.url()).await
    );
    second.kill();
    eventually!(burst().await.iter().all(Result::is_ok));
    second.restart();
    eventually!(burst().await.iter().all(Result::is_ok) && has_share(second.url()).await);
}

#[tokio::test]
async fn restarted_server_gets_the_login_and_the_database_again() {
    let mut server = RedisServer::with_config("requirepass secret");
    let mut pool = default_pool(at(format!(":secret@127.0.0.1:{}/4", server.port())));
    run::<()>(&mut pool, "SET k v").await;
    server.restart();
    assert!(run::<String>(&mut pool, "CLIENT INFO").await.contains(" db=4 "));
}

/// A script stands for a cloud server, which answers so once a token has expired.
#[tokio::test]
async fn connection_whose_login_has_expired_is_replaced() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()));
    for code in ["NOAUTH", "WRONGPASS"] {
        let script = format!("return redis.error_reply('{code} the token has expired')");
        assert!(redis::cmd("EVAL").arg(script).arg(0).exec_async(&mut pool).await.is_err());
        run::<()>(&mut pool, "PING").await;
    }
    assert_eq!(pool.pool().stats().created, 3);
}

/// phpredis 2074: each page came from another replica, where the cursor meant nothing.
#[tokio::test]
async fn handle_that_spreads_over_hosts_leaves_cursors_to_leases() {
    let servers = [(); 2].map(|()| RedisServer::start());
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", servers[0].port(), servers[1].port());
    let mut pool = default_pool(at(hosts).role(Role::Replica));
    for line in ["SCAN 0", "hscan k 0", "SSCAN k 0", "ZSCAN k 0"] {
        let error = try_run(&mut pool, line).await.unwrap_err();
        assert!(error.to_string().contains("`acquire`"), "{error}");
        run::<()>(&mut pool.acquire().await.unwrap(), line).await;
    }
}
