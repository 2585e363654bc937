//! Calls whose caller has left.

use super::*;

#[tokio::test]
async fn cancelled_statement_is_stopped_and_its_connection_kept() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let process = text(&pool, PROCESS).await;
    db.cancel_asleep(pool.execute("INSERT INTO t SELECT 1 FROM pg_sleep(1000)", &[])).await;
    eventually!(db.sleepers().await == 0);

    let mut lease = pool.acquire().await.unwrap();
    db.cancel_asleep(lease.batch_execute(SLEEP)).await;
    let tx = lease.transaction().await.unwrap();
    tx.execute(INSERT, &[&1]).await.unwrap();
    db.cancel_asleep(tx.batch_execute(SLEEP)).await;
    let error = tx.commit().await.unwrap_err();
    assert!(
        matches!(error, Error::TransactionEnded { code: Some(SqlState::QUERY_CANCELED), .. }),
        "{error}"
    );
    assert_eq!((text(&mut lease, PROCESS).await, db.numbers().await), (process, vec![]));
}

#[tokio::test]
async fn token_stops_only_the_call_that_its_own_lease_is_waiting_for() {
    let db = Database::new().await;
    let (pool, slow) = (db.pool_of(1), "SELECT pg_sleep(0.5)");
    let mut lease = pool.acquire().await.unwrap();
    let (process, token) = (text(&mut lease, PROCESS).await, lease.cancel_token());
    let cancel = async || {
        eventually!(db.sleepers().await > 0);
        token.cancel_query();
    };
    assert_eq!(code(tokio::join!(lease.execute(SLEEP, &[]), cancel()).0), "57014");
    let rows = async { lease.query_raw(SLEEP, [0; 0]).await?.try_collect::<Vec<_>>().await };
    assert_eq!(code(tokio::join!(rows, cancel()).0), "57014");
    token.cancel_query();
    lease.batch_execute(slow).await.unwrap();
    drop(lease);

    let mut next = pool.acquire().await.unwrap();
    let call = next.batch_execute(slow);
    tokio::join!(call, async {
        sleep(ms(100)).await;
        token.cancel_query()
    })
    .0
    .unwrap();
    assert_eq!(text(&mut next, PROCESS).await, process);
}

#[tokio::test]
async fn short_cancelled_reads_cost_no_connection() {
    let db = Database::new().await;
    let (pool, proxy) = db.proxied(4).await;
    for _ in 0..100 {
        within(ms(2), pool.execute("SELECT pg_sleep(0.015)", &[])).await;
    }
    assert_full_capacity(pool.pool()).await;
    assert_eq!((pool.pool().stats().created, pool.pool().stats().closed.total()), (4, 0));
    assert!(proxy.accepted() < 14, "only a read that a busy machine has held up is stopped");
}

#[tokio::test(flavor = "multi_thread")]
async fn stop_that_races_the_end_of_its_statement_hits_nobody_else() {
    let db = Database::new().await;
    let (pool, proxy) = db.proxied(6).await;
    proxy.delay(ms(5));
    let racers = (0..24).map(async |n| {
        let lease = pool.acquire().await.unwrap();
        let sql = format!("SELECT pg_sleep({})", 0.19 + f64::from(n) * 0.002);
        assert!(within(ms(1), lease.batch_execute(&sql)).await.is_none());
        // The second caller leaves while the stop is on its way.
        within(ms(203), lease.batch_execute("")).await;
        lease.batch_execute("SELECT pg_sleep(0.05)").await.unwrap();
    });
    join_all(racers).await;
    assert_eq!(pool.pool().stats().closed.total(), 0);
}

#[tokio::test]
async fn cancelled_work_that_commits_in_parts_runs_to_its_end_even_as_the_pool_closes() {
    let db = Database::new().await;
    let parts =
        "INSERT INTO t VALUES (1); COMMIT; PERFORM pg_sleep(0.5); INSERT INTO t VALUES (-1);";
    db.run(&format!("CREATE PROCEDURE pay() LANGUAGE plpgsql AS 'BEGIN {parts} END'")).await;
    for sql in ["CALL pay()", &parts.replace("PERFORM", "SELECT")] {
        let pool = db.pool_of(1);
        db.cancel_asleep(pool.batch_execute(sql)).await;
        pool.close().await;
        assert_eq!(db.numbers().await.iter().sum::<i32>(), 0, "{sql}");
    }
    assert_eq!(db.numbers().await.len(), 4);
}

#[tokio::test]
async fn statement_timeout_stops_the_statement_even_at_the_accounts_connection_limit() {
    let db = Database::new().await;
    db.run("ALTER ROLE $role CONNECTION LIMIT 1").await;
    let url = db.url_of_role();
    let pool = pool_of(1, at(url).statement_timeout(ms(300)));
    let error = pool.batch_execute(SLEEP).await.unwrap_err();
    assert!(error.is_timeout() && error.outcome() == Outcome::Unknown, "{error}");
    drop(pool.acquire().await.unwrap());
    assert_eq!((db.sleepers().await, pool.pool().stats().created), (0, 1));
}

#[tokio::test]
async fn statement_that_an_administrator_stops_stays_stopped() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for (how, outcome) in [("cancel", Outcome::Refused), ("terminate", Outcome::Unknown)] {
        pool.prepare(SLEEP).await.unwrap();
        let stop = async {
            eventually!(db.sleepers().await == 1);
            db.sessions(&format!("CASE WHEN datname = current_database() AND wait_event = 'PgSleep' THEN pg_{how}_backend(pid) END")).await
        };
        assert_eq!(tokio::join!(pool.execute(SLEEP, &[]), stop).0.unwrap_err().outcome(), outcome);
    }
}

#[tokio::test]
async fn slow_cleaning_is_not_taken_for_the_last_borrowers_statement_and_stopped() {
    let db = Database::new().await;
    let pool = pool_of(1, at(&db.url).setup("SELECT pg_sleep(0.7)"));
    let process = text(&pool, PROCESS).await;
    eventually!(db.sleepers().await == 1);
    assert_eq!(text(&pool, PROCESS).await, process);
}

#[tokio::test]
async fn token_stops_a_stream_whose_rows_keep_coming() {
    let db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    let token = lease.cancel_token();
    let sql = "SELECT repeat('x', 10000), pg_sleep(0.01) FROM generate_series(1, 300)";
    let rows = lease.query_raw(sql, [0; 0]).await.unwrap();
    token.cancel_query();
    assert_eq!(code(rows.try_collect::<Vec<_>>().await.map(|rows| rows.len())), "57014");
}

#[tokio::test]
async fn token_stops_a_call_for_which_a_connection_stands_in() {
    let db = Database::new().await;
    let pool = informed(at(&db.url).setup("SELECT pg_sleep(0.6)")).await;
    let mut lease = pool.acquire().await.unwrap();
    let token = lease.cancel_token();
    let cancel = async {
        sleep(ms(100)).await;
        token.cancel_query();
    };
    let call = lease.execute("INSERT INTO t SELECT 1 FROM pg_sleep(2)", &[]);
    assert_eq!(code(tokio::join!(call, cancel).0), "57014");
}

#[tokio::test]
async fn token_stops_a_call_that_waits_behind_a_dropped_one() {
    let db = Database::new().await;
    db.run("CREATE PROCEDURE slow() LANGUAGE sql AS 'SELECT pg_sleep(2)'").await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    let token = lease.cancel_token();
    db.cancel_asleep(lease.batch_execute("CALL slow()")).await;
    let cancel = async {
        sleep(ms(100)).await;
        token.cancel_query();
    };
    assert_eq!(code(tokio::join!(lease.execute(INSERT, &[&1]), cancel).0), "57014");
}

#[tokio::test]
async fn lease_behind_a_pooler_goes_on_after_a_token_that_came_too_late() {
    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "session", 2);
    let mut lease = informed(at(bouncer.url(&db.url))).await.acquire().await.unwrap();
    let token = lease.cancel_token();
    tokio::join!(biased; lease.batch_execute("SELECT 1"), async { token.cancel_query() })
        .0
        .unwrap();
    assert_eq!(text(&mut lease, "2").await, "2");
}
