//! Sessions that end, links that go silent, and primaries that move.

use super::*;

#[tokio::test]
async fn connection_that_the_server_has_closed_is_never_lent() {
    let db = Database::new().await;
    let pool = db.pool_of(3);
    fill(pool.pool(), 3).await;
    pool.execute(INSERT, &[&1]).await.unwrap();
    db.end_sessions().await;
    let lease = pool.acquire().await.unwrap();
    assert_eq!(db.sessions("true").await.min(1), 1, "it has a session before it is used");
    lease.execute(INSERT, &[&2]).await.unwrap();
    assert_eq!(db.numbers().await, [1, 2]);
}

#[tokio::test]
async fn lease_moves_to_a_new_session_only_before_its_first_statement() {
    let db = Database::new().await;
    let pool = db.pool_of(1).with_tenant(Tenant::new().set("app.n", 5));
    let tx = pool.begin().await.unwrap();
    db.end_sessions().await;
    tx.execute("INSERT INTO t VALUES (current_setting('app.n')::int)", &[]).await.unwrap();
    assert_eq!(db.numbers().await, [0; 0]);
    tx.commit().await.unwrap();

    let tx = pool.begin().await.unwrap();
    tx.execute(INSERT, &[&6]).await.unwrap();
    db.end_sessions().await;
    assert_eq!(tx.execute(INSERT, &[&7]).await.unwrap_err().outcome(), Outcome::NotRun);
    assert!(tx.is_closed() && tx.commit().await.is_err());
    assert_eq!(db.numbers().await, [5]);
}

#[tokio::test]
async fn silent_connections_fail_and_free_their_locks_while_a_long_query_is_left_alone() {
    let db = Database::new().await;
    let ((pool, proxy), healthy) = (db.proxied(4).await, db.pool_of(1));
    let transactions = join_all((0..4).map(async |_| {
        let tx = pool.begin().await.unwrap();
        tx.execute(INSERT, &[&1]).await.map(|_| tx).unwrap()
    }))
    .await;
    proxy.silence();
    let commits = join_all(transactions.into_iter().map(OwnedTransaction::commit));
    let (commits, long) =
        tokio::join!(within(PATIENCE, commits), healthy.batch_execute("SELECT pg_sleep(4)"));
    assert!(commits.unwrap().into_iter().all(|it| it.unwrap_err().outcome() == Outcome::Unknown));
    long.unwrap();
    eventually!(db.sessions("state = 'idle in transaction'").await == 0);
    assert_eq!(text(&pool, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn pool_finds_the_primary_and_follows_it_when_a_standby_is_promoted() {
    let primary = PostgresServer::start();
    let db = Database::on(&primary).await;
    let standby = primary.standby();
    let (old, new) = (primary.port().to_string(), standby.port().to_string());
    let both = |first: &str, second: &str, target: &str| {
        let pairs = format!(
            "host=127.0.0.1,127.0.0.1 port={first},{second} user=postgres dbname={}",
            db.name
        );
        pool_of(2, at(format!("{pairs} target_session_attrs={target}")))
    };
    for (target, expected, other) in [
        ("any", &old, &new),
        ("read-write", &old, &new),
        ("primary", &old, &new),
        ("read-only", &new, &old),
        ("standby", &new, &old),
        ("prefer-standby", &new, &old),
    ] {
        assert_eq!(
            text(&both(other, expected, target), "inet_server_port()").await,
            *expected,
            "{target}"
        );
    }
    assert_eq!(text(&both(&old, &old, "prefer-standby"), "inet_server_port()").await, old);

    let pools = [both(&old, &new, "any"), both(&old, &new, "read-write")];
    for pool in &pools {
        fill(pool.pool(), 2).await;
    }
    db.run("ALTER SYSTEM SET default_transaction_read_only = on").await;
    db.run("SELECT pg_reload_conf()").await;
    bare(&standby.url()).await.batch_execute("SELECT pg_promote()").await.unwrap();
    for pool in &pools {
        let write = "INSERT INTO t VALUES (inet_server_port()) RETURNING n::text";
        eventually!(
            pool.query_one_scalar::<String, _>(write, &[]).await.is_ok_and(|port| port == new)
        );
    }
}

#[tokio::test]
async fn only_server_that_turns_read_only_still_serves_reads_with_few_connects() {
    let db = Database::new().await;
    db.run("ALTER DATABASE $role SET default_transaction_read_only = on").await;
    let ((pool, proxy), started) = (db.proxied(2).await, std::time::Instant::now());
    for _ in 0..100 {
        assert_eq!(code(pool.execute(INSERT, &[&1]).await), "25006");
        assert_eq!(text(&pool, "1").await, "1");
    }
    assert!(proxy.accepted() as u64 <= 6 + 4 * started.elapsed().as_secs(), "{}", proxy.accepted());
    db.run("ALTER DATABASE $role RESET ALL").await;
    eventually!(pool.execute(INSERT, &[&1]).await.is_ok());
}

#[tokio::test]
async fn borrowers_own_read_only_transaction_casts_no_doubt_on_the_host() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let options = TransactionOptions::new().read_only(true);
    assert_eq!(
        code(pool.transaction_with(options, async |tx| tx.execute(INSERT, &[&1]).await).await),
        "25006"
    );
    pool.execute(INSERT, &[&2]).await.unwrap();
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn large_request_on_a_slow_link_is_not_taken_for_silence() {
    let db = Database::new().await;
    let ((pool, proxy), large) = (db.proxied(1).await, "x".repeat(1 << 20));
    // The socket's buffers take it at once, and then it moves at 32 KB a step.
    proxy.delay(ms(125));
    assert_eq!(
        pool.query_one_scalar::<i32, _>("SELECT length($1)", &[&large]).await.unwrap(),
        1 << 20
    );
}

#[tokio::test]
async fn session_that_goes_silent_in_a_leases_first_prepare_is_replaced() {
    let db = Database::new().await;
    let (pool, proxy) = db.proxied(1).await;
    db.run("BEGIN; LOCK t").await;
    let tx = pool.begin().await.unwrap();
    let silence = async {
        eventually!(
            db.admin
                .execute("SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted", &[])
                .await
                .unwrap()
                > 0
        );
        proxy.silence();
        db.run("COMMIT").await;
    };
    tokio::join!(tx.execute(INSERT, &[&1]), silence).0.unwrap();
    tx.commit().await.unwrap();
    eventually!(db.sessions("state <> 'idle'").await == 0);
    assert_eq!(db.numbers().await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn subscription_leaves_a_demoted_primary_that_stays_up() {
    let (old, new) = (PostgresServer::start(), PostgresServer::start());
    let pool = pool_of(
        2,
        at(format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}", old.port(), new.port())),
    );
    let admin = bare(&new.url()).await;
    let demote = async |server: &Client, is_demoted: bool| {
        server
            .batch_execute(&format!(
                "ALTER SYSTEM SET default_transaction_read_only = {is_demoted}"
            ))
            .await
            .unwrap();
        server.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    };
    demote(&admin, true).await;
    fill(pool.pool(), 2).await;
    let mut subscription = pool.listen(["news"]).await.unwrap();
    demote(&bare(&old.url()).await, true).await;
    // For a while there is no primary at all.
    within(ms(2000), subscription.recv()).await;
    demote(&admin, false).await;
    eventually!({
        admin.batch_execute("NOTIFY news").await.unwrap();
        matches!(within(ms(100), subscription.recv()).await, Some(Some(Event::Notification(_))))
    });
}
