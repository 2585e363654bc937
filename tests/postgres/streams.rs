//! Row streams and `COPY`.

use super::*;

const ENDLESS: &str = "SELECT generate_series(1, 2000000000)";

#[tokio::test]
async fn dropped_stream_is_stopped_and_its_connection_kept() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    pool.query_raw(ENDLESS, [0; 0]).await.unwrap().next().await.unwrap().unwrap();
    let mut lease = pool.acquire().await.unwrap();
    lease
        .copy_out(&format!("COPY ({ENDLESS}) TO STDOUT"))
        .await
        .unwrap()
        .next()
        .await
        .unwrap()
        .unwrap();
    assert_eq!(text(&mut lease, "1").await, "1");
    assert_eq!(pool.pool().stats().closed.total(), 0);
}

#[tokio::test]
async fn dropped_stream_loses_no_write_and_aborts_no_transaction() {
    let db = Database::new().await;
    db.run("CREATE FUNCTION put(int) RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES ($1) RETURNING n'").await;
    let pool = db.pool_of(1);
    let slow = "SELECT put(n), repeat('x', 50000), pg_sleep(0.15) FROM generate_series(1, 4) n";
    pool.query_raw(slow, [0; 0]).await.unwrap().next().await.unwrap().unwrap();
    let mut tx = pool.begin().await.unwrap();
    tx.query_raw(slow, [0; 0]).await.unwrap().next().await.unwrap().unwrap();
    tx.commit().await.unwrap();
    assert_eq!(db.numbers().await, [1, 1, 2, 2, 3, 3, 4, 4]);
}

#[tokio::test]
async fn stream_of_the_handle_returns_its_lease_at_its_end_or_its_error() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut rows =
        pool.query_raw("SELECT 1 / n FROM generate_series($1::int, 0) n", [-2]).await.unwrap();
    assert_eq!(rows.by_ref().map(|row| row.is_ok()).collect::<Vec<_>>().await, [true, true, false]);
    assert_eq!(text(&pool, "1").await, "1");
    assert!(rows.next().await.is_none());
}

#[tokio::test]
async fn copy_works_both_ways_as_text_and_as_binary() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut sink = pool.copy_in("COPY t FROM STDIN").await.unwrap();
    let many = "1\n".repeat(1000);
    sink.send_all(&mut futures::stream::repeat(many.as_bytes()).take(200).map(Ok)).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 200_000);
    let out = pool.copy_out("COPY (DELETE FROM t RETURNING n) TO STDOUT").await.unwrap();
    assert_eq!(out.try_collect::<Vec<_>>().await.unwrap().concat(), many.repeat(200).as_bytes());

    let mut copy = pool.copy_in_binary("COPY t FROM STDIN BINARY", &[Type::INT4]).await.unwrap();
    copy.write(&[&7]).await.unwrap();
    assert_eq!(copy.finish().await.unwrap(), 1);
    let rows = pool.copy_out_binary("COPY t TO STDOUT BINARY", &[Type::INT4]).await.unwrap();
    assert_eq!(rows.map_ok(|row| row.get::<i32>(0)).try_collect::<Vec<i32>>().await.unwrap(), [7]);
}

#[tokio::test]
async fn copy_that_is_refused_or_abandoned_writes_nothing_and_keeps_the_connection() {
    let db = Database::new().await;
    db.run("ALTER TABLE t ADD UNIQUE (n) INITIALLY DEFERRED; CREATE VIEW v AS SELECT 1 n").await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    // Before the copy starts, before its first row, at a row, and at its commit.
    for (table, data, expected) in [
        ("no", "", "42P01"),
        ("v", "1\n", "42809"),
        ("t", "x\n", "22P02"),
        ("t", "1\n1\n", "23505"),
    ] {
        let copy = async {
            let mut sink = lease.copy_in(&format!("COPY {table} FROM STDIN")).await?;
            sink.send(data.as_bytes()).await?;
            sink.finish().await
        };
        assert_eq!(code(copy.await), expected);
    }
    assert_eq!(code(lease.batch_execute("COPY t FROM STDIN").await), "57014");
    assert_eq!(code(lease.execute("COPY t FROM STDIN", &[]).await), "57014");
    let mut copy = lease.copy_in_binary("COPY t FROM STDIN BINARY", &[Type::INT4]).await.unwrap();
    assert!(copy.write(&[&"text"]).await.is_err() && copy.finish().await.is_err());
    let rows: String = (0..9999).map(|n| format!("{n}\n")).collect();
    lease.copy_in("COPY t FROM STDIN").await.unwrap().send(rows.as_bytes()).await.unwrap();
    drop(lease);
    assert_eq!(value::<i64>(&pool, "SELECT count(*) FROM t").await, 0);
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn connection_that_has_grown_for_a_huge_value_is_not_kept() {
    let db = Database::new().await;
    let (pool, huge) = (db.pool_of(1), "x".repeat(17 << 20));
    let echo: String = pool.query_one_scalar("SELECT $1::text", &[&huge]).await.unwrap();
    assert!(echo == huge);
    eventually!(db.sessions("true").await == 0);
}

#[tokio::test]
async fn stream_of_a_simple_query_has_run_when_it_is_given_and_can_be_dropped() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    drop(pool.simple_query_raw("INSERT INTO t VALUES (1)").await.unwrap());
    drop(pool.simple_query_raw(ENDLESS).await.unwrap());
    let messages = pool.simple_query_raw("TABLE t; SELECT 1 / 0").await.unwrap();
    assert_eq!(messages.map(|it| it.is_ok()).collect::<Vec<_>>().await, [true, true, true, false]);
    assert_eq!(code(pool.simple_query_raw("SELEC").await), "42601");
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![1], 1));
}

#[tokio::test]
async fn dropped_stream_of_a_text_keeps_its_later_statements_and_the_transaction_that_it_begins() {
    let db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    // Enough for the server to send the first rows, and then longer than the grace.
    let slow = "SELECT generate_series(1, 10000); SELECT pg_sleep(0.6)";
    drop(lease.simple_query_raw(&format!("BEGIN; {slow}")).await.unwrap());
    lease.batch_execute("INSERT INTO t VALUES (1); COMMIT").await.unwrap();
    assert_eq!(db.numbers().await, [1]);
    drop(lease.simple_query_raw(&format!("{slow}; TRUNCATE t")).await.unwrap());
    assert_eq!(text(&mut lease, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn portal_gives_its_rows_in_parts_between_other_statements() {
    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    let numbers = |rows: Vec<Row>| rows.iter().map(|row| row.get(0)).collect::<Vec<i32>>();
    for url in [db.url.clone(), bouncer.url(&db.url) + "?pgbouncer=true"] {
        let pool = pool_of(1, at(url));
        let mut tx = pool.begin().await.unwrap();
        let count = tx.bind("SELECT generate_series(1, $1)", &[&7]).await.unwrap();
        let write = tx.bind_raw("INSERT INTO t VALUES ($1) RETURNING n", [9]).await.unwrap();
        assert_eq!(numbers(tx.query_portal(&count, 2).await.unwrap()), [1, 2]);
        assert_eq!(text(&mut tx, "SELECT count(*) FROM t").await, "0");
        assert_eq!(numbers(tx.query_portal(&write, 5).await.unwrap()), [9]);
        let rows = tx.query_portal_raw(&count, 2).await.unwrap();
        assert_eq!(numbers(rows.try_collect().await.unwrap()), [3, 4]);
        assert_eq!(numbers(tx.query_portal(&count, 0).await.unwrap()), [5, 6, 7]);
        assert_eq!(numbers(tx.query_portal(&count, 1).await.unwrap()), []);
        drop(write);
        assert_eq!(text(&mut tx, "SELECT count(*) FROM pg_cursors WHERE name <> ''").await, "1");
        tx.rollback().await.unwrap();

        let lease = pool.acquire().await.unwrap();
        assert_eq!(code(lease.query_portal(&count, 1).await), "34000");
        assert!(matches!(lease.bind("SELECT", &[]).await, Err(Error::BadInput(_))));
        assert_eq!(pool.pool().stats().created, 1);
    }
}
