//! The statement cache.

use super::*;

const PREPARED: &str =
    "SELECT count(*) FROM pg_prepared_statements WHERE name NOT LIKE 'millpond%'";

#[tokio::test]
async fn cache_is_bounded_and_failed_or_cancelled_prepares_leave_nothing() {
    let db = Database::new().await;
    let pool = pool_of(1, at(&db.url).statement_cache_size(4));
    text(&pool, "1").await;
    let mut lease = pool.acquire().await.unwrap();
    for n in 0..30 {
        assert_eq!(value::<i32>(&mut lease, &format!("SELECT {n}")).await, n);
        assert_eq!(code(lease.prepare("SELEC").await), "42601");
        _ = poll_once(&mut Box::pin(lease.prepare("SELECT 'left'")));
    }
    assert_eq!(value::<i64>(&mut lease, PREPARED).await, 4);
}

#[tokio::test]
async fn cached_statements_survive_a_migration_from_outside_even_in_a_transaction() {
    let db = Database::new().await;
    let (pool, all) = (db.pool_of(1), "SELECT * FROM t");
    pool.execute(INSERT, &[&1]).await.unwrap();
    let handle = pool.prepare(all).await.unwrap();

    db.run("ALTER TABLE t ADD a int").await;
    assert_eq!(pool.query_one(&handle, &[]).await.unwrap().len(), 2);

    db.run("ALTER TABLE t ADD b int").await;
    let mut tx = pool.begin_with(TransactionOptions::new().read_only(true)).await.unwrap();
    assert_eq!(tx.query_one(all, &[]).await.unwrap().len(), 3);
    assert_eq!(text(&mut tx, "current_setting('transaction_read_only')").await, "on");
    tx.commit().await.unwrap();

    db.run("ALTER TABLE t ADD c int").await;
    let tx = pool.begin().await.unwrap();
    tx.execute(INSERT, &[&2]).await.unwrap();
    assert_eq!(tx.query(all, &[]).await.unwrap()[1].len(), 4);
    tx.commit().await.unwrap();
    assert_eq!(db.numbers().await, [1, 2]);

    db.run("ALTER TABLE t ALTER n TYPE int8").await;
    assert_eq!(pool.execute(INSERT, &[&i64::MAX]).await.unwrap(), 1);
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn cached_statement_survives_a_type_that_is_dropped_and_made_again() {
    let db = Database::new().await;
    let (pool, make) =
        (db.pool_of(1), "CREATE TYPE mood AS ENUM ('glad'); CREATE TABLE m (m mood)");
    for _ in 0..2 {
        db.run(&format!("DROP TABLE IF EXISTS m; DROP TYPE IF EXISTS mood; {make}")).await;
        let rows = pool
            .query("INSERT INTO m VALUES ($1::text::mood) RETURNING m", &[&"glad"])
            .await
            .unwrap();
        assert_eq!(rows[0].columns()[0].type_().name(), "mood");
    }
}

#[tokio::test]
async fn cached_statements_in_a_transaction_take_no_subtransaction_ids() {
    let db = Database::new().await;
    let tx = db.pool_of(1).begin().await.unwrap();
    for n in 0..5 {
        tx.execute(INSERT, &[&n]).await.unwrap();
    }
    assert_eq!(tx.execute("SELECT DISTINCT xmin::text FROM t", &[]).await.unwrap(), 1);
}

#[tokio::test]
async fn cached_statement_means_what_it_would_if_prepared_now() {
    let db = Database::new().await;
    db.run("CREATE SCHEMA closed; CREATE TABLE closed.t (); GRANT ALL ON closed.t TO $role").await;
    let pool = db.pool_of(1);
    assert_ne!(text(&pool, "'now'::timestamptz").await, text(&pool, "'now'::timestamptz").await);

    let midnight = "extract(epoch FROM '1970-01-01'::timestamptz)::int";
    assert_eq!(text(&pool, midnight).await, "0");
    assert_eq!(
        text(&pool.with_tenant(Tenant::new().set("TimeZone", "Japan")), midnight).await,
        "-32400"
    );
    assert_eq!(text(&pool, midnight).await, "0");

    pool.query("TABLE closed.t", &[]).await.unwrap();
    assert_eq!(
        code(pool.with_tenant(Tenant::new().role(&db.name)).query("TABLE closed.t", &[]).await),
        "42501"
    );
}

#[tokio::test]
async fn enums_work_after_discard_all_and_in_a_large_typed_query() {
    let db = Database::new().await;
    db.run("CREATE TYPE a AS ENUM ('x'); CREATE TYPE b AS ENUM ('y')").await;
    let lease = db.pool_of(1).acquire().await.unwrap();
    let many = "SELECT 'x'::a FROM generate_series(1, $1)";
    assert_eq!(lease.query_typed(many, &[(&100_000, Type::INT4)]).await.unwrap().len(), 100_000);
    lease.batch_execute("DISCARD ALL").await.unwrap();
    assert_eq!(
        lease.query_one("SELECT 'y'::b", &[]).await.unwrap().columns()[0].type_().name(),
        "b"
    );
}

#[tokio::test]
async fn calls_made_side_by_side_on_one_lease_run_in_order() {
    let db = Database::new().await;
    let lease = db.pool_of(1).acquire().await.unwrap();
    let count = "INSERT INTO t SELECT count(*) FROM t RETURNING n";
    let counts = join_all((0..5).map(|_| lease.query_one_scalar::<i32, _>(count, &[]))).await;
    assert_eq!(counts.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn cached_copy_follows_a_migration_from_outside() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for (migration, row) in [("", "1\n"), ("ALTER TABLE t ADD word text", "2\ttwo\n")] {
        db.run(&format!("TRUNCATE t; {migration}")).await;
        let mut tx = pool.begin().await.unwrap();
        let mut sink = tx.copy_in("COPY t FROM STDIN").await.unwrap();
        sink.send(row.as_bytes()).await.unwrap();
        sink.finish().await.unwrap();
        drop(sink);
        let out = tx.copy_out("COPY (TABLE t) TO STDOUT").await.unwrap();
        assert_eq!(out.try_collect::<Vec<_>>().await.unwrap().concat(), row.as_bytes());
        tx.commit().await.unwrap();
    }
}

#[tokio::test]
async fn clearing_the_type_cache_shows_another_clients_migration_at_once() {
    let db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    lease.execute(INSERT, &[&1]).await.unwrap();
    db.run("ALTER TABLE t ALTER n TYPE int8").await;
    lease.clear_type_cache();
    assert_eq!(lease.prepare_cached(INSERT).await.unwrap().params(), [Type::INT8]);
}

#[tokio::test]
async fn setting_that_a_parameter_names_costs_the_cache_though_its_value_is_a_literal() {
    let db = Database::new().await;
    db.run("CREATE SCHEMA other; CREATE TABLE other.t (n text)").await;
    let pool = db.pool_of(1);
    pool.execute(INSERT, &[&1]).await.unwrap();
    let lease = pool.acquire().await.unwrap();
    lease.execute("SELECT set_config($1, 'other', false)", &[&"search_path"]).await.unwrap();
    assert!(matches!(lease.execute(INSERT, &[&1]).await, Err(Error::BadInput(_))));
}

#[tokio::test]
async fn statement_gets_its_old_types_back_when_a_change_of_its_table_is_undone() {
    let db = Database::new().await;
    let lease = informed(at(&db.url)).await.acquire().await.unwrap();
    let parameter = async || lease.prepare_cached(INSERT).await.unwrap().params()[0].clone();
    for (change, undo) in [
        ("BEGIN; ALTER TABLE t ALTER n TYPE text", "ROLLBACK"),
        ("BEGIN; CREATE TEMP TABLE t (n text) ON COMMIT DROP", "COMMIT"),
        ("CREATE TEMP TABLE t (n text)", "DISCARD TEMP"),
        ("BEGIN; SAVEPOINT a; ALTER TABLE t ALTER n TYPE text", "ROLLBACK TO a"),
    ] {
        lease.batch_execute(change).await.unwrap();
        assert_eq!(parameter().await, Type::TEXT);
        lease.batch_execute(undo).await.unwrap();
        assert_eq!(parameter().await, Type::INT4, "{undo}");
    }
}
