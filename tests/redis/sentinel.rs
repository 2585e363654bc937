use futures::StreamExt;
use millpond_redis::Event;

use super::*;

/// A primary, its replica and one sentinel that knows both.
async fn watched_pair(lines: &str) -> (RedisServer, RedisServer, RedisServer) {
    let primary = RedisServer::with_config(lines);
    let replica = replica_of(&primary);
    eventually!(info_has(&mut observer(replica.url()).await, "master_link_status:up").await);
    let sentinel = RedisServer::sentinel(&primary);
    (primary, replica, sentinel)
}

fn through(sentinel: &RedisServer) -> String {
    format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port())
}

async fn fail_over(sentinel: &mut impl ConnectionLike) {
    eventually!(try_run(sentinel, "SENTINEL FAILOVER main").await.is_ok());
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
async fn planned_failover_is_heard_of_while_the_old_primary_still_takes_writes() {
    let (old, new, sentinel) = watched_pair("").await;
    let (mut pool, mut admin) =
        (default_pool(at(through(&sentinel))), observer(sentinel.url()).await);
    let mut held = pool.acquire().await.unwrap();
    let mut news = pool.subscribe("news").await.unwrap();
    let mut waiting = pool.clone();
    let waiting = tokio::spawn(async move { try_run(&mut waiting, "BLPOP q 0").await });
    let mut on_old = observer(old.url()).await;
    eventually!(info_has(&mut on_old, "blocked_clients:1").await);
    let writer = tokio::spawn({
        let mut pool = pool.clone();
        async move { while try_run(&mut pool, "INCR n").await.is_ok() {} }
    });

    fail_over(&mut admin).await;
    let named = "SENTINEL GET-MASTER-ADDR-BY-NAME main";
    eventually!(run::<(String, u16)>(&mut admin, named).await.1 == new.port());
    sleep(ms(500)).await;
    let writes = calls(&mut on_old, "incr").await;
    assert!(serves(&mut pool, &new).await);
    assert_eq!(try_run(&mut held, "INCR n").await.unwrap_err().outcome(), Outcome::NotRun);
    assert!(waiting.await.unwrap().unwrap_err().to_string().contains("another primary"));
    assert!(matches!(news.next().await, Some(Event::Interrupted(_))));
    assert!(matches!(news.next().await, Some(Event::Resumed)));
    assert_eq!(run::<u8>(&mut pool, "PUBLISH news hello").await, 1);
    assert!(info_has(&mut on_old, "role:master").await && !writer.is_finished());
    assert_eq!(calls(&mut on_old, "incr").await, writes);
    writer.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_that_is_stale_or_silent_is_not_followed() {
    let (_old, new, informed) = watched_pair("").await;
    let (other, silent) = (RedisServer::start(), RedisServer::sentinel(&new));
    let stale = RedisServer::sentinel(&other);
    silent.freeze(true);
    let mut admin = observer(informed.url()).await;
    fail_over(&mut admin).await;
    eventually!(run::<String>(&mut admin, "INFO").await.contains(&format!(":{},", new.port())));
    let hosts = [&silent, &stale, &informed].map(|it| format!("127.0.0.1:{}", it.port())).join(",");
    let mut pool = default_pool(at(format!("redis+sentinel://{hosts}/main")));
    assert!(serves(&mut pool, &new).await);

    // The primary needs no sentinel to go on serving.
    drop(informed);
    pool.pool().invalidate();
    assert!(serves(&mut pool, &new).await);
}

#[tokio::test]
async fn user_who_may_not_run_role_connects_and_closing_leaves_the_sentinel() {
    let (primary, _replica, sentinel) = watched_pair("user app on >secret ~* +@read +@write").await;
    let mut pool =
        RedisPool::connect(through(&sentinel).replace("//", "//app:secret@")).await.unwrap();
    run::<()>(&mut pool, "SET k v").await;
    assert_eq!(run::<String>(&mut observer(primary.url()).await, "GET k").await, "v");
    pool.pool().close().await;
    let mut admin = observer(sentinel.url()).await;
    eventually!(counter(&mut admin, "connected_clients").await == 1);
}

#[tokio::test]
async fn sentinels_work_with_tls_and_passwords() {
    let (files, port, sentinel_port) = (Certificates::generate(), free_port(), free_port());
    let (authority, certificate, key) = (files.authority(), files.certificate(), files.key());
    let tls = format!(
        "tls-ca-cert-file {authority}\ntls-cert-file {certificate}\ntls-key-file {key}\n\
         tls-replication yes\ntls-auth-clients no"
    );
    let _primary = RedisServer::with_config(&format!("{tls}\ntls-port {port}\nrequirepass data"));
    let lines =
        format!("{tls}\ntls-port {sentinel_port}\nrequirepass watch\nsentinel auth-pass main data");
    let _sentinel = RedisServer::sentinel_with_config(port, &lines);
    // The sentinel names 127.0.0.1, while the certificate is for localhost.
    let url =
        format!("rediss+sentinel://:data@localhost:{sentinel_port}/main?ssl_ca_certs={authority}");
    let mut pool = RedisPool::connect(format!("{url}&sentinel_password=watch")).await.unwrap();
    run::<()>(&mut pool, "SET k v").await;
    let error = RedisPool::connect(format!("{url}&sentinel_password=wrong")).await.unwrap_err();
    assert_eq!(error.code(), Some("WRONGPASS"));
}

#[tokio::test(flavor = "multi_thread")]
async fn replica_pool_uses_the_primary_only_while_its_replica_is_silent() {
    let (primary, replica, sentinel) = watched_pair("").await;
    let mut pool = default_pool(at(through(&sentinel)).role(Role::Replica));
    let mut is_on = async |server: &RedisServer| {
        let info = within(ms(300), command("INFO").query_async::<String>(&mut pool)).await;
        info.and_then(Result::ok)
            .is_some_and(|it| it.contains(&format!("tcp_port:{}", server.port())))
    };
    eventually!(is_on(&replica).await);
    replica.freeze(true);
    eventually!(is_on(&primary).await);
    replica.freeze(false);
    eventually!(is_on(&replica).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_to_a_sentinel_that_goes_silent_do_not_pile_up() {
    let primary = RedisServer::start();
    let sentinel = RedisServer::sentinel(&primary);
    let proxy = Proxy::to(sentinel.port());
    let mut pool = default_pool(at(proxy.url(&through(&sentinel))));
    run::<()>(&mut pool, "PING").await;
    proxy.silence();
    eventually!(proxy.accepted() == 2 && proxy.open() == 1);
    drop(pool);
    eventually!(proxy.open() == 0);
}
