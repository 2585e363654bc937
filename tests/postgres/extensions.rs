//! What a library or a language keeps in the server's process.

use super::functions::each_way;
use super::*;

const LINK: &str = r#"CREATE SCHEMA "far away"; CREATE EXTENSION dblink SCHEMA "far away";
    CREATE FUNCTION link() RETURNS text LANGUAGE sql SECURITY DEFINER AS $$
        SELECT "far away".dblink_connect(own) || "far away".dblink_connect('named', own)
        FROM format('host=127.0.0.1 user=postgres port=%s dbname=%s application_name=link',
            inet_server_port(), current_database()) own $$"#;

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
    let pool = pool_of(1, at(db.url.replace("postgres@", &format!("{}@", db.name))));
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
    // The driver goes by a language's name, so this one can stand in for PL/Python.
    db.run(
        "CREATE LANGUAGE snake HANDLER plpgsql_call_handler;
        CREATE FUNCTION keep() RETURNS int LANGUAGE snake AS 'DECLARE GD int := 1; BEGIN RETURN GD; END';
        CREATE FUNCTION explains() RETURNS void LANGUAGE plpgsql AS $$ BEGIN LOAD 'auto_explain'; END $$",
    )
    .await;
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
