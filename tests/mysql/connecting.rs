use mysql_async::{OptsBuilder, SslOpts};

use super::*;

#[tokio::test]
async fn urls_work_as_people_type_them() {
    let mut db = Database::new().await;
    let (name, port, socket) = (db.name.clone(), SERVER.port(), SERVER.socket());
    db.run(format!("CREATE USER {name}@localhost IDENTIFIED BY 'p/ss@w#rd'; GRANT ALL ON {name}.* TO {name}@localhost")).await;
    for (url, by_tcp) in [
        (format!("jdbc:mysql://{name}:p%2Fss%40w%23rd@127.0.0.1:{port}/{name}"), true),
        (format!(" 'MariaDB://{name}:p/ss@w#rd@localhost:{port}/{name}/'\n"), true),
        (
            format!(
                "{name}:p/ss@w#rd@localhost:{port}/{name}?charset=UTF8MB4&ssl-mode=DISABLED&tcp_nodelay=True"
            ),
            true,
        ),
        (format!("mysql://{name}:p/ss@w#rd@/{name}?socket={socket}"), false),
    ] {
        let pool = MySqlPool::connect(&url).await.unwrap();
        let own = "SELECT user, db, INSTR(host, ':') > 0 FROM information_schema.processlist WHERE id = CONNECTION_ID()";
        assert_eq!(
            pool.query_first(own).await.unwrap(),
            Some((name.clone(), name.clone(), by_tcp)),
            "{url}"
        );
        let mut lease = pool.acquire().await.unwrap();
        assert!(!format!("{:?}", lease.query_iter("SELECT 1").await).contains("ss@w"));
        assert!(
            !format!("{:?}", lease.exec_stream::<u8, _, _>("SELECT 1", ()).await).contains("ss@w")
        );
        assert_eq!(
            lease.raw().await.unwrap().opts().tcp_keepalive(),
            Some(Duration::from_secs(60))
        );
        assert!(
            !format!("{pool:?} {lease:?} {:?} {:?}", *lease, pool.pool().resource())
                .contains("ss@w")
        );
    }
}

#[test]
fn bad_url_names_the_part_and_never_the_password() {
    for (rest, part) in [
        ("", "host is missing"),
        ("h:0", "port"),
        ("h/a/b", "database"),
        ("h/my@db", "unclear"),
        ("h?a@b", "unclear"),
        ("h?password=a&hunter2", "no `=`"),
        ("h?reset_connection=false", "`reset_connection` would be ignored"),
        ("h?sslmod=required", "did you mean `ssl-mode`?"),
        ("h?ssl=true&ssl-mode=DISABLED", "turns TLS off"),
        ("h?timezone=UTC';DROP", "`timezone`"),
        ("h/db&ssl-mode=REQUIRED", "parameters follow a `?`"),
        ("h?prefer_socket=true", "`prefer_socket`"),
        ("h?stmt_cache_size=many", "stmt_cache_size"),
        ("h?pwd=hunter2", "pwd"),
        ("h?charset=latin1", "`charset`"),
        ("h?ssl-mode=sometimes", "`ssl-mode`"),
        ("a,b?socket=/s", "`socket`"),
    ] {
        let error = MySql::from_url(format!("mysql://u:hunter2@{rest}")).unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(text.contains(part) && !text.contains("hunter2"), "{rest}: {text}");
    }
    assert!(MySql::from_url("postgres://h").unwrap_err().to_string().contains("scheme `postgres`"));
}

#[tokio::test]
async fn set_up_runs_in_the_order_given_also_after_a_reset() {
    let append = |letter| format!("SET @order = CONCAT(@order, '{letter}')");
    let opts = OptsBuilder::from_opts(&*Database::new().await.url)
        .after_connect(|conn| conn.query_drop("SET @order = 'a'"))
        .init(vec![append('b'), append('c')])
        .setup(vec![append('d'), append('e')]);
    let pool = pool_of(1, MySql::from_opts(opts).setup(append('f')));
    for _ in 0..2 {
        assert_eq!(pool.query_first("SELECT @order").await.unwrap(), Some("abcdef".to_string()));
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn wrong_password_database_or_set_up_fails_without_a_wait() {
    let (url, mut db) = (SERVER.url(), Database::new().await);
    let locked = db.account("SELECT").await;
    db.run(format!("ALTER USER {}@localhost ACCOUNT LOCK", db.name)).await;
    for (mysql, words) in [
        (at(locked), "locked"),
        (at(&url).setup("SELECT 1 FROM missing"), "set-up query failed"),
        (at(&url).setup("DO missing()"), "does not exist"),
        (at(url.replace("root", "root:hunter2")), "Access denied"),
        (at(url.replace("/app", "/nowhere")), "Unknown database"),
        (at(&url).setup("SET nonsense = 1"), "Unknown system variable"),
    ] {
        let pool = Pool::builder(mysql).acquire_timeout(Duration::MAX).build().unwrap();
        let error = pool.acquire().await.unwrap_err();
        assert!(
            error.to_string().contains(words) && !format!("{error:?}").contains("hunter2"),
            "{error}"
        );
        assert!(std::error::Error::source(&error).unwrap().is::<Error>());
    }
}

#[tokio::test]
async fn full_server_is_retried_and_closing_aborts_no_client() {
    let server = MySqlServer::with_options(&["--max-connections=10"]);
    let mut db = Database::on(&server).await;
    let pool = db.pool_of(20);
    let naps = join_all((0..60).map(|_| pool.query_first::<u8, _>("SELECT SLEEP(0.05)"))).await;
    assert!(naps.into_iter().all(|nap| nap.is_ok()));
    eventually!({
        join_all((0..20).map(|_| pool.query_drop("SELECT SLEEP(0.05)"))).await;
        pool.pool().report().last_error.is_some_and(|error| error.contains("Too many connections"))
    });
    db.run("SET GLOBAL max_connections = 100").await;
    assert_full_capacity(pool.pool()).await;

    Lease::discard(pool.acquire().await.unwrap());
    drop(Lease::detach(pool.acquire().await.unwrap()));
    pool.pool().close().await;
    eventually!(status(&mut db.admin, "Threads_connected").await == 1);
    assert_eq!(status(&mut db.admin, "Aborted_clients").await, 0);
}

#[tokio::test]
async fn tls_checks_the_servers_certificate() {
    let files = Certificates::generate();
    let options =
        [format!("--ssl-cert={}", files.certificate()), format!("--ssl-key={}", files.key())];
    let server = MySqlServer::with_options(&[&options[0], &options[1]]);
    let url = |host| server.url().replace("127.0.0.1", host);
    let trusting = SslOpts::default()
        .with_root_certs(vec![std::path::PathBuf::from(files.authority()).into()]);

    let (by_address, authority) = (|rest: &str| at(url("127.0.0.1") + rest), files.authority());

    for mysql in [
        at(url("localhost")).tls(trusting.clone()),
        at(format!("{}?ssl-ca={authority}&sslaccept=strict", url("localhost"))),
        by_address("?ssl-mode=REQUIRED"),
        by_address("?sslmode=require").tls(SslOpts::default()),
        by_address("?ssl-mode=PREFERRED"),
        by_address("?ssl-mode=VERIFY_CA").tls(trusting.clone()),
        by_address(&format!("?ssl-mode=VERIFY_CA&ssl-ca={authority}")),
        by_address("?useSSL=true&verifyServerCertificate=false"),
    ] {
        let pool = pool_of(1, mysql);
        for _ in 0..2 {
            let (_, cipher): (String, String) =
                pool.query_first("SHOW STATUS LIKE 'Ssl_cipher'").await.unwrap().unwrap();
            assert_ne!(cipher, "");
        }
    }
    let stranger = Certificates::generate();
    for mysql in [
        at(url("127.0.0.1")).tls(trusting.clone()),
        at(url("localhost") + "?ssl-mode=VERIFY_IDENTITY"),
        by_address("?ssl-mode=VERIFY_IDENTITY")
            .tls(trusting.with_danger_accept_invalid_certs(true)),
        by_address(&format!("?ssl-mode=VERIFY_CA&ssl-ca={}", stranger.authority())),
        by_address("?tls=true"),
        by_address("?useSSL=true"),
        by_address("?sslaccept=strict"),
        by_address(r#"?ssl={"rejectUnauthorized":true}"#),
    ] {
        let error = pool_of(1, mysql).acquire().await.unwrap_err();
        assert!(!error.is_timeout() && error.to_string().contains("certificate"), "{error}");
    }
}

#[tokio::test]
async fn urls_work_as_providers_and_other_clients_write_them() {
    let (port, socket) = (SERVER.port(), SERVER.socket().replace('/', "%2F"));
    for url in [
        format!(
            "mysql2://root@127.0.0.1:{port}/app?charset=utf8&serverVersion=8.0&timezone=%2B08:00"
        ),
        format!(
            "DATABASE_URL=mysql+pymysql://root@{socket}/app?time_zone='%2B08:00'&ssl-mode=PREFERRED"
        ),
        format!(
            "jdbc:mysql://127.0.0.1:{port}/app?user=root&useSSL=false&timezone=+08:00&useUnicode=true"
        ),
    ] {
        let pool = MySqlPool::connect(format!("{url}&collation=utf8_bin")).await.unwrap();
        let seen = pool
            .query_first("SELECT CONCAT_WS(' ', @@time_zone, COLLATION('a'), DATABASE())")
            .await;
        assert_eq!(seen.unwrap(), Some("+08:00 utf8mb4_bin app".to_string()), "{url}");
    }
    // MySQL has TLS by default, and MariaDB has none.
    MySqlPool::connect(SERVER.url() + "?ssl-mode=PREFERRED").await.unwrap();
    assert_eq!(
        MySqlPool::connect(SERVER.url() + "?ssl-mode=REQUIRED").await.is_ok(),
        !SERVER.is_mariadb()
    );
}

#[tokio::test]
async fn first_answer_costs_one_round_trip_more_than_on_the_bare_client() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    let url = format!("{}?prefer_socket=false", proxy.url(&db.url));
    let mut bare = Conn::from_url(&url).await.unwrap();
    bare.exec_drop("SELECT n FROM t", ()).await.unwrap();
    let theirs = proxy.round_trips();
    let mut lease = pool_of(1, at(&url)).acquire().await.unwrap();
    lease.exec_drop("SELECT n FROM t", ()).await.unwrap();
    assert_eq!(proxy.round_trips() - theirs, theirs + 1);
}
