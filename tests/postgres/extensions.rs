//! What a library or a language keeps in the server's process.

use super::functions::each_way;
use super::*;

const LINK: &str = r#"CREATE SCHEMA "far away"; CREATE EXTENSION dblink SCHEMA "far away";
    CREATE FUNCTION link() RETURNS text LANGUAGE sql SECURITY DEFINER AS $$
        SELECT "far away".dblink_connect(own) || "far away".dblink_connect('named', own)
        FROM format('host=127.0.0.1 user=postgres port=%s dbname=%s application_name=link',
            inet_server_port(), current_database()) own $$"#;

/// The driver goes by a language's name, so this one can stand in for PL/Python.
const KEEP: &str = "CREATE LANGUAGE snake HANDLER plpgsql_call_handler;
    CREATE FUNCTION keep() RETURNS int LANGUAGE snake AS 'DECLARE GD int := 1; BEGIN RETURN GD; END';
    CREATE FUNCTION explains() RETURNS void LANGUAGE plpgsql AS $$ BEGIN LOAD 'auto_explain'; END $$;
    CREATE TABLE kept (n int DEFAULT keep())";

#[tokio::test]
async fn dblink_connections_that_a_function_leaves_open_are_closed() {
    each_way(LINK, async |db, pool| {
        for _ in 0..3 {
            assert_eq!(text(pool, "link()").await, "OKOK");
            let unnamed =
                pool.batch_execute(r#"SELECT "far away".dblink_exec('SET a.b = 1')"#).await;
            assert_eq!(code(unnamed), "08003");
        }
        eventually!(db.sessions("application_name = 'link'").await == 0);
    })
    .await;
}

#[tokio::test]
async fn connection_is_closed_where_the_account_has_no_right_to_a_remedy() {
    let db = Database::new().await;
    db.run(LINK).await;
    db.run(
        "CREATE FUNCTION ready() RETURNS text LANGUAGE sql AS $$ PREPARE a AS SELECT; SELECT 'OKOK' $$;
        REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC",
    )
    .await;
    let pool = pool_of(1, at(db.url_of_role()));
    for call in ["link()", "ready()"].repeat(3) {
        assert_eq!(text(&pool, call).await, "OKOK");
        assert_eq!(code(pool.batch_execute("EXECUTE a").await), "26000");
        eventually!(db.sessions("application_name = 'link'").await == 0);
    }
    assert_eq!(text(&pool, PROCESS).await, text(&pool, PROCESS).await);
}

#[tokio::test]
async fn what_a_function_keeps_in_the_servers_memory_ends_with_its_lease_or_its_tenant() {
    let db = Database::new().await;
    db.run(KEEP).await;
    let pool = db.pool_of(1);
    for call in ["explains()", "keep()"] {
        let process_after = format!("SELECT {PROCESS} FROM {call}");
        let first = text(&pool, &process_after).await;
        let mut lease = pool.acquire().await.unwrap();
        lease.set_tenant(Tenant::new().set("app.n", 1)).unwrap();
        let second = text(&mut lease, &process_after).await;
        lease.set_tenant(Tenant::new().set("app.n", 2)).unwrap();
        assert_ne!(first, second, "{call}");
        assert_ne!(text(&mut lease, PROCESS).await, second, "{call}");
    }
    assert_eq!(text(&pool, PROCESS).await, text(&pool, PROCESS).await);
}

#[tokio::test]
async fn nothing_kept_passes_on_while_a_reading_of_the_catalogue_is_held_up() {
    for is_first_reading in [true, false] {
        let db = Database::new().await;
        db.run(KEEP).await;
        let pool = db.pool_of(2);
        if !is_first_reading {
            for _ in 0..2 {
                text(&pool, "1").await;
            }
            eventually!(pool.pool().stats().idle == pool.pool().stats().size);
        }
        let lease = pool.acquire().await.unwrap();
        lease.batch_execute("CREATE VIEW v AS SELECT 1").await.unwrap();
        db.run("BEGIN; LOCK pg_policy").await;
        drop(lease);
        let (process_after, mut processes) = (format!("SELECT {PROCESS} FROM keep()"), Vec::new());
        for _ in 0..2 {
            let mut lease = pool.acquire().await.unwrap();
            for n in 0..2 {
                lease.set_tenant(Tenant::new().set("app.n", n)).unwrap();
                let process = text(&mut lease, &process_after).await;
                assert!(!processes.contains(&process), "{is_first_reading}");
                processes.push(process);
            }
        }
    }
}

#[tokio::test]
async fn write_to_another_table_or_a_new_view_costs_no_connection() {
    let db = Database::new().await;
    db.run(KEEP).await;
    let pool = informed(at(&db.url)).await;
    let process = text(&pool, PROCESS).await;
    for sql in ["INSERT INTO t VALUES (1)", "TABLE kept", "CREATE VIEW v AS SELECT 1"] {
        pool.batch_execute(sql).await.unwrap();
        assert_eq!(text(&pool, PROCESS).await, process, "{sql}");
    }
}
