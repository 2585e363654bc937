//! Readings of the catalogue that are held up, lost or overtaken.

use super::*;

const PREPARES: &str =
    "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN PREPARE p AS SELECT 1; END'";
const KEEP: &str =
    "CREATE FUNCTION keep() RETURNS void LANGUAGE plpgsql AS $$ BEGIN LOAD 'auto_explain'; END $$";

#[tokio::test]
async fn search_that_takes_longer_than_a_reset_may_costs_no_connection() {
    let db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    let pool = Pool::builder(at(proxy.url(&db.url))).max_size(1).ping_timeout(ms(2000));
    let pool = PostgresPool::from(pool.acquire_timeout(PATIENCE).build().unwrap());
    let mut lease = pool.acquire().await.unwrap();
    let process = text(&mut lease, PROCESS).await;
    // A reading has four round trips.
    proxy.delay(ms(300));
    drop(lease);
    sleep(ms(2400)).await;
    proxy.delay(Duration::ZERO);
    assert_eq!(text(&pool, PROCESS).await, process);
}

#[tokio::test]
async fn one_connection_searches_while_the_others_serve_with_every_remedy() {
    let db = Database::new().await;
    db.run(PREPARES).await;
    let pool = db.pool_of(3);
    text(&pool, "1").await;
    fill(pool.pool(), 3).await;
    let lease = pool.acquire().await.unwrap();
    lease.batch_execute("ALTER FUNCTION f RENAME TO g").await.unwrap();
    db.run("BEGIN; LOCK pg_policy").await;
    drop(lease);
    for _ in 0..9 {
        pool.batch_execute("SELECT g()").await.unwrap();
    }
    assert!(db.sessions("wait_event_type = 'Lock'").await <= 1);
    assert_eq!(pool.pool().stats().created, 3);
}

#[tokio::test]
async fn statement_of_a_function_that_its_own_lease_drops_is_gone_for_the_next_borrower() {
    let db = Database::new().await;
    db.run(PREPARES).await;
    let pool = db.pool_of(1);
    text(&pool, "1").await;
    pool.batch_execute("SELECT f(); DROP FUNCTION f; CREATE VIEW v AS SELECT 1").await.unwrap();
    assert_eq!(code(pool.batch_execute("EXECUTE p").await), "26000");
}

#[tokio::test]
async fn statement_of_a_function_that_came_and_went_is_gone_for_the_next_borrower() {
    let db = Database::new().await;
    let pool = db.pool_of(2);
    text(&pool, "1").await;
    sleep(ms(500)).await;
    let (maker, user) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    maker.batch_execute(PREPARES).await.unwrap();
    db.run("BEGIN; LOCK pg_policy").await;
    drop(maker);
    user.batch_execute("SELECT f()").await.unwrap();
    db.run("COMMIT").await;
    pool.batch_execute("DROP FUNCTION f; CREATE VIEW v AS SELECT 1").await.unwrap();
    sleep(ms(500)).await;
    drop(user);
    for lease in [pool.acquire().await.unwrap(), pool.acquire().await.unwrap()] {
        assert_eq!(code(lease.batch_execute("EXECUTE p").await), "26000");
    }
}

#[tokio::test]
async fn nothing_that_a_new_function_keeps_passes_on_while_its_reading_is_held_up() {
    let db = Database::new().await;
    let pool = db.pool_of(2);
    text(&pool, "1").await;
    sleep(ms(500)).await;
    pool.batch_execute(KEEP).await.unwrap();
    let reader = pool.acquire().await.unwrap();
    reader.batch_execute("SELECT").await.unwrap();
    db.run("BEGIN; LOCK pg_policy").await;
    drop(reader);
    let first = text(&pool, &format!("SELECT {PROCESS} FROM keep()")).await;
    assert_ne!(text(&pool, PROCESS).await, first);
}

#[tokio::test]
async fn cold_pool_in_transaction_mode_passes_on_no_prepared_statement() {
    let db = Database::new().await;
    db.run(PREPARES).await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    let pool = pool_of(2, at(bouncer.url(&db.url) + "?pgbouncer=true"));
    for lease in &[pool.acquire().await.unwrap(), pool.acquire().await.unwrap()] {
        lease.batch_execute("SELECT f()").await.unwrap();
    }
}

#[tokio::test]
async fn reading_neither_waits_for_a_migration_nor_deadlocks_it() {
    let db = Database::new().await;
    db.run(
        "CREATE TABLE b (); CREATE FUNCTION count_t() RETURNS int8 RETURN (SELECT count(*) FROM t);
        CREATE FUNCTION count_b() RETURNS int8 RETURN (SELECT count(*) FROM b)",
    )
    .await;
    db.run("BEGIN; ALTER TABLE b ADD m int").await;
    let pool = db.pool_of(1);
    assert_eq!(text(&pool, PROCESS).await, text(&pool, PROCESS).await);
    db.run("ALTER TABLE t ADD m int; COMMIT").await;
}

#[tokio::test]
async fn lost_first_reading_lets_nothing_pass_and_is_made_again() {
    let db = Database::new().await;
    db.run(KEEP).await;
    let (pool, proxy) = db.proxied(1).await;
    let mut lease = pool.acquire().await.unwrap();
    text(&mut lease, "1").await;
    db.run("BEGIN; LOCK pg_policy").await;
    drop(lease);
    sleep(ms(200)).await;
    proxy.cut();
    db.run("COMMIT").await;
    let first = text(&pool, &format!("SELECT {PROCESS} FROM keep()")).await;
    assert_ne!(text(&pool, PROCESS).await, first);
    eventually!(text(&pool, PROCESS).await == text(&pool, PROCESS).await);
}

#[tokio::test]
async fn silent_first_reader_holds_up_nobody_else() {
    let db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    // In this mode nothing but the reading's own limit ends its wait.
    let pool = pool_of(2, at(proxy.url(&db.url) + "?pgbouncer=true"));
    let mut lease = pool.acquire().await.unwrap();
    text(&mut lease, "1").await;
    proxy.silence();
    drop(lease);
    for n in 0..5 {
        pool.execute(INSERT, &[&n]).await.unwrap();
    }
    assert_eq!(pool.pool().stats().created, 2);
}

#[tokio::test]
async fn leases_that_drop_their_transactions_have_the_catalogue_read() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    // So the rollback is still unanswered when its lease ends.
    proxy.delay(ms(1));
    let pool = informed(at(proxy.url(&db.url))).await;
    db.run(PREPARES).await;
    let run = async |sql| pool.acquire().await?.transaction().await?.batch_execute(sql).await;
    eventually!(run("SELECT f()").await.is_ok() && run("EXECUTE p").await.is_err());
}

#[tokio::test]
async fn plain_tables_that_are_made_all_the_time_let_the_reading_settle() {
    let db = Database::new().await;
    let pool = db.pool_of(4);
    let jobs = (0..3).map(async |n| {
        for _ in 0..50 {
            pool.batch_execute(&format!("CREATE TABLE job{n} (); DROP TABLE job{n}"))
                .await
                .unwrap();
        }
    });
    join_all(jobs).await;
    assert!(pool.pool().stats().resets < 25, "{:?}", pool.pool().stats());
}
