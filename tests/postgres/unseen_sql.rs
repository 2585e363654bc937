//! SQL that a function is handed as a value or takes from a table, so that no source shows it.

use super::functions::each_way;
use super::*;

const RUN: &str = "CREATE TABLE job (sql text);
    CREATE FUNCTION run() RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE (TABLE job); END'";
const BLOCK: &str = "DO 'BEGIN EXECUTE (TABLE job); END'";

async fn give(db: &Database, sql: &str) {
    db.run("DELETE FROM job").await;
    db.admin.execute("INSERT INTO job VALUES ($1)", &[&sql]).await.unwrap();
}

#[tokio::test]
async fn its_prepared_statement_and_its_seed_do_not_reach_the_next_borrower() {
    for sql in ["SELECT run()", BLOCK] {
        let db = Database::new().await;
        db.run(RUN).await;
        give(&db, "PREPARE p AS SELECT; SELECT setseed(0.5)").await;
        let (pool, mut numbers, mut processes) =
            (informed(at(&db.url)).await, Vec::new(), Vec::new());
        for _ in 0..4 {
            pool.batch_execute(sql).await.unwrap();
            let number = text(&pool, "random()").await;
            assert!(!numbers.contains(&number), "{sql}");
            numbers.push(number);
            processes.push(text(&pool, PROCESS).await);
        }
        assert_eq!(code(pool.batch_execute("EXECUTE p").await), "26000");
        assert_eq!(processes[0], processes[3], "only the first time costs a connection");
    }
}

#[tokio::test]
async fn its_dblink_connection_does_not_reach_the_next_borrower() {
    each_way(&format!("{RUN}; CREATE EXTENSION dblink"), async |db, pool| {
        give(db, &format!("SELECT dblink_connect('named', '{}')", db.url)).await;
        for _ in 0..3 {
            pool.batch_execute("SELECT run()").await.unwrap();
        }
        assert!(value::<bool>(pool, "SELECT dblink_get_connections() IS NULL").await);
    })
    .await;
}

#[tokio::test]
async fn its_search_path_and_its_temporary_table_count_for_cached_statements() {
    let make = format!("{RUN}; CREATE SCHEMA other; CREATE TABLE other.t (n text)");
    each_way(&make, async |db, pool| {
        let after_run = async || {
            pool.execute(INSERT, &[&1]).await.unwrap();
            let lease = pool.acquire().await.unwrap();
            lease.execute("SELECT run()", &[]).await.unwrap();
            lease
        };
        give(db, "SET search_path = other").await;
        assert_eq!(after_run().await.prepare_cached(INSERT).await.unwrap().params(), [Type::TEXT]);
        give(db, "CREATE TEMP TABLE t (n int)").await;
        for _ in 0..3 {
            after_run().await.execute(INSERT, &[&2]).await.unwrap();
        }
        assert_eq!(db.numbers().await, [1; 4]);
    })
    .await;
}

#[tokio::test]
async fn block_leaves_nothing_for_another_connection_to_a_poolers_session() {
    let db = Database::new().await;
    db.run("CREATE TABLE job AS SELECT 'PREPARE p AS SELECT'").await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    let pool = pool_of(2, at(bouncer.url(&db.url) + "?pgbouncer=true"));
    let leases = [pool.acquire().await.unwrap(), pool.acquire().await.unwrap()];
    leases[0].batch_execute(BLOCK).await.unwrap();
    assert_eq!(code(leases[1].batch_execute("EXECUTE p").await), "26000");
    let seeding = leases[0].batch_execute("SELECT setseed(0.5)").await;
    assert!(matches!(seeding, Err(Error::NeedsSession(_))));
}

#[tokio::test]
async fn failed_check_behind_a_dropped_first_call_does_not_end_the_lease() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END'",
    )
    .await;
    let proxy = Proxy::to(SERVER.port());
    let pool = informed(at(proxy.url(&db.url))).await;
    pool.execute("SELECT run($1)", &[&"PREPARE p AS SELECT"]).await.unwrap();
    let lease = pool.acquire().await.unwrap();
    proxy.delay(ms(20));
    assert!(within(ms(5), lease.batch_execute("SELECT 1")).await.is_none());
    lease.batch_execute("SELECT 2").await.unwrap();
}
