use std::sync::{Arc, Mutex};

use millpond_redis::{Credentials, Role};

use super::*;

fn replica_of(primary: &RedisServer) -> RedisServer {
    RedisServer::with_config(&format!("replicaof 127.0.0.1 {}", primary.port()))
}

async fn serves(on: &mut impl ConnectionLike, server: &RedisServer) -> bool {
    info_has(on, &format!("tcp_port:{}", server.port())).await
}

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
async fn sentinel_failover_is_followed() {
    let mut primary = RedisServer::start();
    let replica = replica_of(&primary);
    eventually!(info_has(&mut observer(replica.url()).await, "master_link_status:up").await);
    let sentinels = [(); 3].map(|()| RedisServer::sentinel(&primary));
    for sentinel in &sentinels {
        let mut sentinel = observer(sentinel.url()).await;
        eventually!(run::<String>(&mut sentinel, "INFO").await.contains("slaves=1,sentinels=3"));
    }
    let hosts =
        sentinels.each_ref().map(|sentinel| format!("127.0.0.1:{}", sentinel.port())).join(",");
    let url = format!("redis+sentinel://127.0.0.1:{},{hosts}/main/2", free_port());
    let mut pool = pool_of(4, at(&url));
    assert!(serves(&mut pool, &primary).await);
    assert!(serves(&mut pool_of(1, at(&url).role(Role::Replica)), &replica).await);
    let mut replicated = redis::pipe();
    replicated.set("k", "before").ignore().add_command(command("WAIT 1 0"));
    assert_eq!(replicated.query_async::<(u8,)>(&mut pool).await.unwrap(), (1,));

    primary.kill();
    eventually!(try_run(&mut pool, "SET other after").await.is_ok());
    assert!(serves(&mut pool, &replica).await);
    assert_eq!(run::<String>(&mut pool, "GET k").await, "before");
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
