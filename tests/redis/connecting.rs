use futures::StreamExt;
use redis::{ConnectionAddr, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, TlsCertificates};

use super::*;

#[tokio::test]
async fn urls_work_as_people_type_them() {
    let server =
        RedisServer::with_config("requirepass \"p?ss/w#rd@:%\"\nuser app on >secret ~* +@all");
    let (port, socket) = (server.port(), server.socket());
    for (url, expected) in [
        (format!("redis://:p%3Fss%2Fw%23rd%40%3A%25@127.0.0.1:{port}"), "db=0 user=default"),
        (format!("redis://default:p?ss/w#rd@:%@127.0.0.1:{port}/2"), "db=2 user=default"),
        (
            format!("\u{feff} \"REDIS://app:secret@localhost:{port}/3/\"\r\n"),
            "db=3 user=app resp=2",
        ),
        (format!("app:secret@127.0.0.1:{port}?db=4&Protocol=RESP3"), "db=4 user=app resp=3"),
        (format!("valkey://127.0.0.1:{port}/?username=app&password=secret&"), "db=0 user=app"),
        (format!("redis+unix://{socket}?db=5&user=app&pass=secret"), "db=5 user=app flags=U"),
        (format!("unix:{socket}?user=app&pass=secret"), "flags=U"),
        (format!("unix://app:secret@{socket}"), "flags=U"),
        (format!("app:secret@{}", socket.replace('/', "%2F")), "flags=U"),
        (
            format!(
                "app:secret@127.0.0.1:{port}?family=0&health_check_interval=30&client_name=orders"
            ),
            "name=orders",
        ),
        (
            format!(
                "app:secret@127.0.0.1:{port}?ssl=False&socket_timeout=30&decode_responses=True"
            ),
            "db=0",
        ),
    ] {
        let info: String = run(&mut RedisPool::connect(&url).await.unwrap(), "CLIENT INFO").await;
        for field in expected.split(' ') {
            assert!(info.split_whitespace().any(|other| other == field), "{url}: {info}");
        }
    }
}

#[test]
fn bad_url_names_the_part_and_never_the_password() {
    for (url, part) in [
        ("", "host is missing"),
        ("http://:hunter2@h", "scheme `http`"),
        ("redis://:hunter2@", "host is missing"),
        ("redis://:hunter2@h:99999", "port"),
        ("redis://user:hunter2", "port"),
        ("redis://:hunter2@h h", "host"),
        ("redis://:hunter2@::1", "IPv6"),
        ("redis://:hunter2@h/zero", "database"),
        ("redis://:hunter2@h/1?db=2", "`db`"),
        ("redis://:hunter2@h?protocol=4", "protocol"),
        ("redis://h?passwrod=hunter2", "`passwrod`"),
        ("redis://h:1?password=hunter2@elsewhere", "unclear"),
        ("redis://:hunter2%ff@h", "password"),
        ("rediss://:hunter2@h#secure", "fragment"),
        ("rediss://:hunter2@h?ssl=false", "`ssl`"),
        ("rediss://:hunter2@h?ssl_cert_reqs=required#insecure", "contradicts"),
        ("redis://:hunter2@h?sll=true", "did you mean `ssl`"),
        ("redis://:hunter2@h?max_connections=9", "Pool::builder"),
        ("redis://h?sentinel_password=hunter2", "redis+sentinel"),
        ("rediss:hunter2@h", "scheme"),
        ("Valkeys:user:hunter2@h", "scheme"),
        ("rediss user:hunter2@h", "scheme"),
        ("rediss+sentinel:hunter2@h", "scheme"),
        ("rediss:/:hunter2@h", "scheme"),
        ("redis://rediss://:hunter2@h", "scheme"),
        ("redis+sentinel://:hunter2@a,b", "service"),
        ("unix://run/redis.sock", "path"),
        (&"h".repeat(20_000), "longer"),
    ] {
        let error = Redis::from_url(url).unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(text.contains(part) && !text.contains("hunter2"), "{url}: {text}");
    }
    assert!(format!("{:?}", at("redis://[::1]:7/3")).contains("::1"));
}

#[tokio::test]
async fn clients_own_options_work() {
    let server = RedisServer::with_config("requirepass hunter2");
    let login =
        RedisConnectionInfo::default().set_password("hunter2").set_db(7).set_lib_name("mine", "1");
    let address = ConnectionAddr::Unix(server.socket().into()).into_connection_info().unwrap();
    let pool = pool_of(1, Redis::from_info(address.set_redis_settings(login)).unwrap());
    let mut lease = pool.acquire().await.unwrap();
    assert!(run::<String>(&mut *lease, "CLIENT INFO").await.contains(" db=7 "));
    assert_eq!((lease.get_db(), pool.get_db()), (7, 7));
    assert!(
        !format!("{pool:?} {lease:?} {:?} {:?}", *lease, pool.pool().resource())
            .contains("hunter2")
    );
}

#[tokio::test]
async fn wrong_login_or_database_fails_without_a_wait_in_the_servers_words() {
    let server = RedisServer::with_config("requirepass right");
    let without_auth = RedisServer::with_config("rename-command AUTH \"\"");
    for (login, port, database, kind, words) in [
        (":hunter2@", server.port(), 0, ErrorKind::AuthenticationFailed, "WRONGPASS"),
        ("", server.port(), 0, ErrorKind::AuthenticationFailed, "NOAUTH"),
        (":right@", server.port(), 99, ErrorKind::InvalidClientConfig, "out of range"),
        (":hunter2@", without_auth.port(), 0, ErrorKind::AuthenticationFailed, "unknown command"),
    ] {
        let redis = at(format!("redis://{login}127.0.0.1:{port}/{database}"));
        let mut pool =
            RedisPool::from(Pool::builder(redis).acquire_timeout(Duration::MAX).build().unwrap());
        let error = try_run(&mut pool, "PING").await.unwrap_err();
        let text = format!("{error} {error:?} {}", pool.pool().report());
        assert!(
            error.kind() == kind && text.contains(words) && !text.contains("hunter2"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn refused_connection_names_the_address() {
    let address = format!("127.0.0.1:{}", free_port());
    let mut pool =
        RedisPool::from(Pool::builder(at(&address)).acquire_timeout(ms(500)).build().unwrap());
    let error = try_run(&mut pool, "PING").await.unwrap_err();
    assert!(error.is_connection_refusal() && error.to_string().contains(&address), "{error}");
}

#[tokio::test]
async fn full_server_is_retried_while_the_open_connection_serves() {
    let server = RedisServer::with_config("maxclients 1");
    let pool = pool_of(2, at(server.url()));
    let mut held = pool.acquire().await.unwrap();
    let (second, ()) = tokio::join!(pool.acquire(), async {
        eventually!(pool.pool().stats().failed_creates > 1);
        run::<()>(&mut *held, "CONFIG SET maxclients 10").await;
    });
    assert!(run::<bool>(&mut *second.unwrap(), "SETNX k v").await);
}

#[tokio::test]
async fn user_who_may_not_ping_still_connects() {
    let server = RedisServer::with_config("user app on >secret ~* +get");
    let pool =
        Pool::builder(at(format!("app:secret@127.0.0.1:{}", server.port()))).ping_window(ms(0));
    let mut pool = RedisPool::from(pool.build().unwrap());
    for _ in 0..2 {
        assert_eq!(run::<Value>(&mut pool, "GET k").await, Value::Nil);
    }
    assert_eq!(pool.pool().stats().closed.total(), 0);
}

#[tokio::test]
async fn tls_checks_the_servers_certificate_and_presents_its_own() {
    let (files, port) = (Certificates::generate(), free_port());
    let (authority, certificate, key) = (files.authority(), files.certificate(), files.key());
    let server = RedisServer::with_config(&format!(
        "tls-port {port}\ntls-ca-cert-file {authority}\ntls-cert-file {certificate}\ntls-key-file {key}"
    ));
    let read = |path: &str| std::fs::read(path).unwrap();
    let trusting = |host: &str, authority: &str| {
        let client_tls = Some(redis::ClientTlsConfig {
            client_cert: read(&certificate),
            client_key: read(&key),
        });
        let certificates = TlsCertificates { client_tls, root_cert: Some(read(authority)) };
        at(format!("rediss://{host}:{port}")).tls_certificates(certificates)
    };

    let mut pool = pool_of(1, trusting("localhost", &authority).unwrap());
    let large = "x".repeat(3 << 20);
    let () = pool.set("k", &large).await.unwrap();
    assert!(run::<String>(&mut pool, "GET k").await == large);
    assert_eq!(pool.pool().stats().created, 1);
    run::<()>(&mut observer(server.url()).await, "CLIENT KILL TYPE normal").await;
    assert_eq!(run::<usize>(&mut pool, "STRLEN k").await, large.len());
    pool.pubsub().await.unwrap().subscribe("news").await.unwrap();

    let stranger = Certificates::generate();
    for redis in [trusting("127.0.0.1", &authority), trusting("localhost", &stranger.authority())] {
        let error = pool_of(1, redis.unwrap()).acquire().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidClientConfig
                && error.to_string().contains("certificate"),
            "{error}"
        );
    }
    let own = format!("ssl_certfile={certificate}&ssl_keyfile={key}");
    for url in [
        format!("localhost:{port}?ssl=true&ssl_cert_reqs=required&ssl_ca_certs={authority}&{own}"),
        format!("REDIS_URL='rediss://127.0.0.1:{port}?{own}#insecure'"),
        format!("redis://127.0.0.1:{port}?ssl_cert_reqs=CERT_NONE&{own}"),
        format!(
            "rediss://127.0.0.1:{port}?ssl_check_hostname=false&ssl_ca_certs={authority}&{own}"
        ),
    ] {
        run::<()>(&mut RedisPool::connect(&url).await.unwrap(), "PING").await;
    }
    let untrusted = format!("ssl_check_hostname=false&ssl_ca_certs={}", stranger.authority());
    for query in ["ssl=true", "sslmode=require", "ssl_cert_reqs=optional", &untrusted] {
        let error =
            RedisPool::connect(format!("localhost:{port}?{query}&{own}")).await.unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
    }
    assert!(trusting("localhost", &key).unwrap_err().to_string().contains("root certificate"));
}

#[tokio::test]
async fn connection_that_the_server_closed_is_never_lent() {
    let server = RedisServer::start();
    let mut killer = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let pool = pool_of(1, at(server.url()));
    for _ in 0..50 {
        run::<()>(&mut *pool.acquire().await.unwrap(), "INCR n").await;
        command("CLIENT KILL TYPE normal").exec(&mut killer).unwrap();
    }
    assert_eq!(pool.pool().stats().closed[CloseReason::Broken], 49);
}

#[tokio::test]
async fn keepalive_holds_connections_that_the_server_would_drop() {
    let server = RedisServer::with_config("timeout 1");
    let pool = Pool::builder(at(server.url())).min_size(3).keepalive(ms(300)).idle_timeout(ms(500));
    let pool = pool.ping_timeout(PATIENCE).build().unwrap();
    fill(&pool, 6).await;
    sleep(ms(2500)).await;
    eventually!(pool.stats().size == 3);
    fill(&pool, 3).await;
    assert_eq!((pool.stats().created, pool.stats().closed[CloseReason::Idle]), (6, 3));
}

#[test]
fn pubsub_has_the_pools_login_on_any_runtime() {
    let server = RedisServer::with_config("requirepass secret");
    smol::block_on(async {
        let mut pool =
            pool_of(1, at(format!(":secret@127.0.0.1:{}", server.port())).prefix("app:"));
        let mut pubsub = pool.pubsub().await.unwrap();
        pubsub.subscribe("news").await.unwrap();
        assert_eq!(run::<u8>(&mut pool, "PUBLISH news hello").await, 1);
        assert_eq!(pubsub.on_message().next().await.unwrap().get_payload_bytes(), b"hello");
    });
}

#[tokio::test]
async fn name_and_set_up_commands_hold_for_every_borrower() {
    let server = RedisServer::start();
    let pool =
        pool_of(1, at(server.url()).client_name("orders").setup(&command("CLIENT NO-EVICT on")));
    for _ in 0..2 {
        let mut lease = pool.acquire().await.unwrap();
        let info: String = run(&mut lease, "CLIENT INFO").await;
        assert!(info.contains(" name=orders ") && info.contains(" flags=e "), "{info}");
        run::<()>(&mut lease, "CLIENT SETNAME mine").await;
    }
}

#[tokio::test]
async fn set_up_that_cannot_work_fails_without_a_wait() {
    let server = RedisServer::start();
    let sentinel = RedisServer::sentinel(&server);
    let (url, sentinel) = (server.url(), format!("127.0.0.1:{}", sentinel.port()));
    for (redis, words) in [
        (at(&url).setup(&command("NONSENSE hunter2")), "NONSENSE"),
        (at(&url).setup(&command("SELECT 3")), "SELECT"),
        (at(&url).client_name("two words"), "name"),
        (at(format!("redis+sentinel://{sentinel}/other")), "no service `other`"),
        (at(format!("redis://{sentinel},{sentinel}")), "redis+sentinel"),
    ] {
        let pool = Pool::builder(redis).acquire_timeout(Duration::MAX).build().unwrap();
        let error = RedisPool::from(pool).acquire().await.unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn twemproxy_is_served() {
    let server = RedisServer::with_config("requirepass secret");
    let front = Front::twemproxy(&server, "secret");
    for user in ["", "default"] {
        let url = format!("redis://{user}:secret@127.0.0.1:{}?client_name=app", front.port());
        let mut pool = pool_of(4, at(url));
        // The table lacks this one, and the proxy would hang up if it were asked about it.
        assert!(try_run(&mut pool, "LOLWUT").await.is_ok());
        fill(pool.pool(), 4).await;
        run::<()>(&mut pool, "SET k v").await;
        assert_eq!(run::<String>(&mut pool.acquire().await.unwrap(), "GET k").await, "v");
        assert_eq!(pool.pool().stats().closed.total(), 0);
    }
}
