//! Situations in which other PostgreSQL pools and clients have been reported to fail.

use super::*;

#[tokio::test]
async fn copy_that_fails_while_data_still_flows_leaves_no_session_stuck() {
    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    for url in [db.url.clone(), bouncer.url(&db.url) + "?pgbouncer=true"] {
        let (pool, rows) = (pool_of(2, at(url)), "x\n".repeat(100_000));
        for _ in 0..3 {
            let import = pool.transaction(async |tx| {
                let mut sink = tx.copy_in("COPY t FROM STDIN").await?;
                sink.send_all(&mut futures::stream::repeat(rows.as_bytes()).take(20).map(Ok))
                    .await?;
                sink.finish().await
            });
            assert_eq!(code(within(PATIENCE, import).await.unwrap()), "22P02");
            let both = async { tokio::join!(text(&pool, "1"), text(&pool, "2")) };
            assert_eq!(within(PATIENCE, both).await.unwrap(), ("1".into(), "2".into()));
        }
    }
}

#[tokio::test]
async fn copy_whose_session_is_ended_fails_and_so_does_its_rollback() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut tx = pool.begin().await.unwrap();
    let mut sink = tx.copy_in("COPY t FROM STDIN").await.unwrap();
    db.end_sessions().await;
    let rows = "1\n".repeat(5000);
    let mut endless = futures::stream::repeat(rows.as_bytes()).map(Ok);
    assert!(within(PATIENCE, sink.send_all(&mut endless)).await.unwrap().is_err());
    drop(sink);
    assert!(tx.rollback().await.is_err());
    assert_eq!(text(&pool, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn copy_goes_on_while_a_trigger_floods_it_with_notices() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION chat() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', repeat('x', 8000); RETURN NEW; END $$;
        CREATE TRIGGER chat BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION chat()",
    )
    .await;
    let (pool, row) = (db.pool_of(1), format!("{:>8000}\n", 1));
    let mut sink = pool.copy_in("COPY t FROM STDIN").await.unwrap();
    sink.send_all(&mut futures::stream::repeat(row.as_bytes()).take(2000).map(Ok)).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 2000);
}

#[tokio::test]
async fn copy_through_the_wrong_method_fails_and_leaves_the_lease_usable() {
    let db = Database::new().await;
    db.run("INSERT INTO t SELECT generate_series(1, 100000)").await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    assert!(lease.execute("COPY t TO STDOUT", &[]).await.is_err());
    assert!(lease.batch_execute("COPY t TO STDOUT; SELECT 1").await.is_err());
    assert!(lease.copy_out("COPY t FROM STDIN").await.is_err());
    assert!(lease.copy_in::<_, &[u8]>("COPY t TO STDOUT").await.is_err());
    assert!(lease.copy_in::<_, &[u8]>("TABLE t").await.is_err());
    assert_eq!(text(&mut lease, "SELECT count(*) FROM t").await, "100000");
}

#[tokio::test]
async fn role_that_the_account_takes_at_its_login_survives_cleaning() {
    let db = Database::new().await;
    db.run("GRANT pg_monitor TO $role; ALTER ROLE $role SET ROLE pg_monitor").await;
    let pool = pool_of(1, at(db.url.replace("postgres@", &format!("{}@", db.name))));
    for _ in 0..2 {
        assert_eq!(text(&pool, "current_user").await, "pg_monitor");
        pool.acquire().await.unwrap().batch_execute("SET ROLE NONE").await.unwrap();
    }
}

#[tokio::test]
async fn next_borrower_is_unharmed_when_the_last_ones_role_is_dropped() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut lease = pool.with_tenant(Tenant::new().role(&db.name)).acquire().await.unwrap();
    let process = text(&mut lease, PROCESS).await;
    db.run("DROP OWNED BY $role; DROP ROLE $role").await;
    drop(lease);
    assert_eq!(text(&pool, "current_user || pg_backend_pid()").await, format!("postgres{process}"));
}

#[tokio::test]
async fn quiet_subscription_outlasts_the_servers_idle_limit_and_holds_up_no_close() {
    let db = Database::new().await;
    let pool = pool_of(1, at(db.url.clone() + "?options=-c%20idle_session_timeout%3D2500"));
    let mut subscription = pool.listen(["news"]).await.unwrap();
    assert!(within(ms(3000), subscription.recv()).await.is_none());
    let (ended, ()) = tokio::join!(within(PATIENCE, subscription.recv()), pool.close());
    assert!(ended.unwrap().is_none());
    eventually!(db.sessions("true").await == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_call_fails_while_migrations_run_beside_a_busy_pool() {
    let db = Database::new().await;
    db.run("INSERT INTO t VALUES (1)").await;
    let (pool, done) = (db.pool_of(4), AtomicUsize::new(0));
    let reads = [0; 4].map(AtomicUsize::new);
    let migrate = async {
        for n in 0..100 {
            db.run(&format!("ALTER TABLE t ADD c{n} int")).await;
            // Bursts, with room between them for each reader to end its call.
            if n % 4 == 3 {
                let before = reads.each_ref().map(|count| count.load(SeqCst));
                eventually!((0..4).all(|reader| reads[reader].load(SeqCst) > before[reader]));
            }
        }
        done.store(1, SeqCst);
    };
    let readers = join_all((0..4).map(async |reader| {
        while done.load(SeqCst) == 0 {
            let lease = pool.acquire().await.unwrap();
            if reader % 2 == 0 {
                lease.batch_execute("BEGIN").await.unwrap();
            }
            assert_eq!(lease.query_one("TABLE t", &[]).await.unwrap().get::<_, i32>(0), 1);
            reads[reader].fetch_add(1, SeqCst);
        }
    }));
    tokio::join!(migrate, readers);
}

#[tokio::test]
async fn stop_that_is_never_confirmed_costs_the_connection_rather_than_a_later_statement() {
    let db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    // A port that takes connections and never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let pool = pool_of(1, at(proxy.url(&db.url) + "?sslmode=disable"));
    let process = text(&pool, PROCESS).await;
    proxy.redirect(mute.local_addr().unwrap().port());
    let before = proxy.accepted();
    db.cancel_asleep(pool.batch_execute("SELECT pg_sleep(0.9)")).await;
    eventually!(proxy.accepted() > before && db.sleepers().await == 0);
    proxy.redirect(SERVER.port());
    assert_ne!(text(&pool, PROCESS).await, process);
}
