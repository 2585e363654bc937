//! The handle: statements, errors and subscriptions.

use super::*;

#[tokio::test]
async fn handle_refuses_only_what_would_mislead_without_a_lease() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for sql in [
        "BEGIN",
        "begin; INSERT INTO t VALUES (1)",
        "COMMIT",
        "SET ROLE postgres",
        "SET a.b = 1; SET a.c = 2;",
        "SELECT set_config('a.b', '1', false)",
        "SELECT pg_try_advisory_lock(1)",
        "LISTEN news",
        "CREATE TEMP TABLE scratch (n int)",
        "LOCK t",
        "SELECT pg_try_advisory_xact_lock(1)",
        "SELECT n FROM t FOR NO KEY UPDATE",
    ] {
        assert!(matches!(pool.batch_execute(sql).await, Err(Error::NeedsLease(_))), "{sql}");
    }
    for sql in [
        "BEGIN; INSERT INTO t VALUES (2); COMMIT",
        "SET lock_timeout = '1s'; ALTER TABLE t ADD temp int",
        "UPDATE t SET temp = 1 WHERE 'BEGIN' <> '; SET x'",
        "SELECT pg_advisory_xact_lock(1); DELETE FROM t WHERE n = 9",
        "DELETE FROM t WHERE n = (SELECT 9 FROM t FOR UPDATE SKIP LOCKED) AND pg_try_advisory_xact_lock(1)",
        "CREATE TABLE temp (n int)",
        "NOTIFY news",
    ] {
        pool.batch_execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
    assert_eq!(db.numbers().await, [2]);
}

#[tokio::test]
async fn errors_say_what_became_of_the_call() {
    let db = Database::new().await;
    let (pool, proxy) = db.proxied(1).await;
    assert_eq!(pool.execute(INSERT, &[&"text"]).await.unwrap_err().outcome(), Outcome::NotRun);
    let refused = pool.execute("TABLE missing", &[]).await.unwrap_err();
    assert_eq!(
        (refused.outcome(), refused.code()),
        (Outcome::Refused, Some(&SqlState::UNDEFINED_TABLE))
    );
    assert!(refused.to_string().contains("\"missing\" does not exist"), "{refused}");
    assert_eq!(pool.query_one(INSERT, &[&1]).await.unwrap_err().outcome(), Outcome::Unknown);

    let cut = async {
        eventually!(db.sleepers().await == 1);
        proxy.cut();
    };
    assert_eq!(
        tokio::join!(pool.execute(SLEEP, &[]), cut).0.unwrap_err().outcome(),
        Outcome::Unknown
    );
    eventually!(db.sleepers().await == 0);
    pool.close().await;
    let closed = pool.execute(INSERT, &[&2]).await.unwrap_err();
    assert!(closed.pool_error().is_some() && closed.outcome() == Outcome::NotRun);
    assert_eq!(db.numbers().await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_call_can_be_spawned_with_borrowed_data() {
    async fn add(db: impl Into<Executor<'_>>, n: &i32) -> Result<u64> {
        db.into().transaction(async |tx| tx.execute(INSERT, &[n]).await).await
    }
    let db = Database::new().await;
    let (pool, channel) = (db.pool_of(2), String::from("news"));
    let task = tokio::spawn(async move {
        let (n, sql) = (1, format!("SELECT $1::{}", "int"));
        add(&pool, &n).await?;
        pool.transaction(async |tx| add(tx, &n).await).await?;
        let mut lease = pool.acquire().await?;
        lease.execute_raw(&sql, [&n]).await?;
        let mixed: [&(dyn tokio_postgres::types::ToSql + Sync); 1] = [&n];
        lease.query_raw(&sql, mixed).await?.try_collect::<Vec<_>>().await?;
        let typed = lease.query_typed_raw("SELECT $1", [(&n, Type::INT4)]).await?;
        assert_eq!(typed.try_collect::<Vec<_>>().await?[0].get::<_, i32>(0), n);
        assert_eq!(
            lease.prepare_typed_cached("SELECT $1", &[Type::INT2]).await?.params(),
            [Type::INT2]
        );
        lease.in_transaction(async |tx| tx.query_typed(&sql, &[(&n, Type::INT4)]).await).await?;
        let mut sink = lease.copy_in("COPY t FROM STDIN").await?;
        sink.send(&b"2\n"[..]).await?;
        sink.finish().await?;
        pool.listen([&channel]).await.map(drop)
    });
    task.await.unwrap().unwrap();
    assert_eq!(db.numbers().await, [1, 1, 2]);
}

async fn payload(subscription: &mut Subscription) -> String {
    match within(PATIENCE, subscription.recv()).await.unwrap() {
        Some(Event::Notification(heard)) => heard.payload().into(),
        other => format!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn subscription_survives_a_restart_and_silence_and_ends_with_its_pool() {
    let mut server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let (pool, channel) = (pool_of(1, at(proxy.url(&server.url()))), "Odd \"name\"; --");
    pool.acquire().await.unwrap().batch_execute("LISTEN other; NOTIFY other").await.unwrap();
    let mut subscription = pool.listen([channel]).await.unwrap();
    let url = server.url();
    let notify = async |text: &str| {
        bare(&url).await.execute("SELECT pg_notify($1, $2)", &[&channel, &text]).await.unwrap()
    };
    assert_eq!(text(&pool, "1").await, "1", "it takes no slot");
    notify("first").await;
    assert_eq!(payload(&mut subscription).await, "first");
    for fault in ["restart", "silence"] {
        if fault == "restart" {
            server.restart()
        } else {
            proxy.silence()
        }
        assert_eq!(payload(&mut subscription).await, "Some(Reconnected)");
        notify(fault).await;
        assert_eq!(payload(&mut subscription).await, fault);
    }
    assert!(matches!(pool.listen(["x".repeat(64)]).await, Err(Error::BadInput(_))));
    pool.close().await;
    assert_eq!(payload(&mut subscription).await, "None");
}

#[tokio::test]
async fn subscription_loses_nothing_when_it_is_read_late_or_its_reads_are_cancelled() {
    let db = Database::new().await;
    let mut subscription = db.pool_of(1).listen(["news"]).await.unwrap();
    assert!(within(ms(5), subscription.recv()).await.is_none());
    db.run("SELECT pg_notify('news', generate_series(1, 20000)::text)").await;
    for n in 1..=20_000 {
        assert_eq!(payload(&mut subscription).await, n.to_string());
    }
}
