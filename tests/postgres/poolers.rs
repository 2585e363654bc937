//! Behind PgBouncer.

use super::*;

#[tokio::test]
async fn session_mode_gives_clean_sessions_and_stops_cancelled_statements() {
    let db = Database::new().await;
    db.run("CREATE DATABASE latin TEMPLATE template0 ENCODING latin1").await;
    // With one session, there is none to spare for a second client.
    let bouncer = PgBouncer::start(&SERVER, "session", 1);
    let state = "concat_ws(' ', length('é'), current_setting('application_name'), current_user)";
    let latin =
        pool_of(1, at(bouncer.url(&db.url).replace(&db.name, "latin?application_name=shop")));
    latin
        .acquire()
        .await
        .unwrap()
        .batch_execute("SET application_name = x; SET ROLE pg_monitor")
        .await
        .unwrap();
    assert_eq!(text(&latin, state).await, "1 shop postgres");

    let pool = pool_of(1, at(bouncer.url(&db.url)));
    let process = text(&pool, PROCESS).await;
    db.cancel_asleep(pool.batch_execute(SLEEP)).await;
    pool.batch_execute("SELECT pg_sleep(2)").await.unwrap();
    assert_eq!(text(&pool, PROCESS).await, process);
}

#[tokio::test]
async fn transaction_mode_is_refused_at_connect_time_with_what_to_change() {
    let db = Database::new().await;
    for sessions in [1, 4] {
        let bouncer = PgBouncer::start(&SERVER, "transaction", sessions);
        let url = bouncer.url(&db.url);
        for (postgres, advice) in [
            (at(&url), "pgbouncer=true"),
            (at(&url).transaction_pooler(true).setup("SET a.b = 1"), "ALTER ROLE"),
        ] {
            let error = pool_of(4, postgres).acquire().await.unwrap_err();
            assert!(error.to_string().contains(advice) && !error.is_timeout(), "{error}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn transaction_mode_once_accepted_gives_right_results() {
    let db = Database::new().await;
    db.run("CREATE TYPE mood AS ENUM ('glad')").await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 2);
    let pool = pool_of(6, at(bouncer.url(&db.url) + "?pgbouncer=true"));
    let stranger = bare(&bouncer.url(&db.url)).await;
    stranger.batch_execute("SET search_path = nowhere").await.unwrap();
    let callers = (1..=12).map(async |n| {
        let own = pool.with_tenant(Tenant::new().role(&db.name).set("app.n", n));
        let read = "SELECT current_setting('app.n')::int, current_user::text, 'glad'::mood";
        for _ in 0..5 {
            let row = own.query_one(read, &[]).await.unwrap();
            assert_eq!((row.get(0), row.get(1)), (n, &*db.name));
            let work = own.transaction(async |tx| {
                tx.execute(INSERT, &[&n]).await?;
                tx.batch_execute("INSERT INTO t VALUES (-current_setting('app.n')::int)").await
            });
            work.await.unwrap();
            let mut sink = own.copy_in("COPY t FROM STDIN").await.unwrap();
            sink.send(&b"0\n"[..]).await.unwrap();
            sink.finish().await.unwrap();
            let left = "SELECT 1 / (current_user = 'postgres' AND coalesce(current_setting('app.n', true), '') = '')::int";
            stranger.batch_execute(left).await.unwrap();
        }
    });
    join_all(callers).await;
    assert_eq!(text(&pool, "SELECT count(*) || ' ' || sum(n) FROM t").await, "180 0");

    let lease = pool.acquire().await.unwrap();
    for sql in [
        "SET TIME ZONE 1",
        "SELECT pg_advisory_lock(1)",
        "CREATE TEMP TABLE scratch ()",
        "LISTEN news",
    ] {
        assert!(matches!(lease.batch_execute(sql).await, Err(Error::NeedsSession(_))), "{sql}");
    }
    assert!(matches!(pool.listen(["news"]).await, Err(Error::NeedsSession(_))));
    db.cancel_asleep(lease.batch_execute(SLEEP)).await;
    lease.batch_execute("BEGIN; SET LOCAL TIME ZONE 1; COMMIT").await.unwrap();
}

#[tokio::test]
async fn silent_connection_in_transaction_mode_gives_its_slot_back_once_its_caller_has_left() {
    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 2);
    let proxy = Proxy::to(bouncer.port());
    let pool = pool_of(1, at(proxy.url(&bouncer.url(&db.url)) + "?pgbouncer=true"));
    assert_eq!(text(&pool, "1").await, "1");
    eventually!(pool.pool().stats().idle == 1);
    proxy.silence();
    assert!(within(ms(100), pool.execute("SELECT", &[])).await.is_none());
    assert_eq!(text(&pool, "2").await, "2");
}

#[tokio::test]
async fn migration_between_the_two_trips_of_a_statement_does_not_change_its_values() {
    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    let proxy = Proxy::to(bouncer.port());
    let pool = pool_of(1, at(proxy.url(&bouncer.url(&db.url)) + "?pgbouncer=true"));
    let lease = pool.acquire().await.unwrap();
    let mut insert = Box::pin(lease.execute(INSERT, &[&7]));
    let before = proxy.round_trips();
    // It is described, and its values are sent only at the next poll.
    proxy.delay(ms(50));
    assert!(poll_once(&mut insert).is_pending());
    eventually!(proxy.round_trips() > before);
    sleep(ms(200)).await;
    db.run("ALTER TABLE t ALTER n TYPE float4").await;
    // Had the migration come first, the value would not fit its parameter.
    let expected = if insert.await.is_ok() { "7" } else { "0" };
    drop(lease);
    assert_eq!(text(&pool, "SELECT coalesce(sum(n), 0) FROM t").await, expected);
}
