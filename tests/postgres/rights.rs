//! Accounts that may not read the catalogue, or not use a remedy.

use super::*;

#[tokio::test]
async fn account_that_may_not_read_the_catalogue_is_served() {
    let db = Database::new().await;
    db.run(
        "REVOKE ALL ON pg_proc, pg_rewrite, pg_prepared_statements FROM PUBLIC;
        CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN PREPARE a AS SELECT 1; END'",
    )
    .await;
    let pool = pool_of(1, at(db.url_of_role()));
    for n in 0..3 {
        pool.execute("INSERT INTO t SELECT $1 FROM f()", &[&n]).await.unwrap();
    }
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![0, 1, 2], 1));
}

#[tokio::test]
async fn closed_catalogue_gives_no_tenant_the_result_of_another() {
    let db = Database::new().await;
    db.run(&format!("{SHOP}; REVOKE ALL ON pg_proc FROM PUBLIC")).await;
    let pool = informed(at(db.url_of_role())).await;
    assert_eq!(by_tenant(&pool, "shop()").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn latin_comment_in_a_function_gives_no_tenant_the_result_of_another() {
    let db = Database::new().await;
    db.run("CREATE DATABASE legacy TEMPLATE template0 ENCODING sql_ascii").await;
    let url = db.url.replace(&db.name, "legacy");
    let old = r"DO $$ BEGIN EXECUTE format('CREATE FUNCTION old() RETURNS int LANGUAGE sql AS %L', E'SELECT 1 -- caf\351'); END $$";
    bare(&url).await.batch_execute(&format!("{SHOP}; {old}")).await.unwrap();
    assert_eq!(by_tenant(&informed(at(url)).await, "shop()").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn closed_catalogue_and_closed_dblink_leave_the_pool_usable() {
    let db = Database::new().await;
    db.run("CREATE SCHEMA admin; CREATE EXTENSION dblink SCHEMA admin; REVOKE ALL ON pg_proc FROM PUBLIC").await;
    let pool = pool_of(1, at(db.url_of_role()));
    for _ in 0..10 {
        text(&pool, "1").await;
    }
    let mut processes = std::collections::HashSet::new();
    for _ in 0..5 {
        processes.insert(text(&pool, PROCESS).await);
    }
    assert_eq!(processes.len(), 1);
}

#[tokio::test]
async fn login_role_without_dblink_leaves_a_pooler_usable() {
    let db = Database::new().await;
    db.run(
        "CREATE SCHEMA admin; CREATE EXTENSION dblink SCHEMA admin;
        ALTER ROLE postgres IN DATABASE $role SET role = $role",
    )
    .await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    let pool = pool_of(1, at(bouncer.url(&db.url) + "?pgbouncer=true"));
    for _ in 0..4 {
        assert_eq!(text(&pool, "current_user").await, db.name);
    }
}

#[tokio::test]
async fn remedies_work_on_a_standby_for_an_ordinary_account() {
    let primary = PostgresServer::start();
    let db = Database::on(&primary).await;
    db.run(&format!(
        "{SHOP}; CREATE EXTENSION dblink;
        CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END'"
    ))
    .await;
    let standby = primary.standby();
    let url = db.url_of_role().replace(&primary.port().to_string(), &standby.port().to_string());
    let pool = informed(at(url)).await;
    let prepare = async || pool.execute("SELECT run($1)", &[&"PREPARE p AS SELECT"]).await.unwrap();
    prepare().await;
    let process = text(&pool, PROCESS).await;
    for _ in 0..3 {
        prepare().await;
    }
    assert_eq!(by_tenant(&pool, "shop()").await, ["1", "2", "3"]);
    assert_eq!(text(&pool, PROCESS).await, process);
}

#[tokio::test]
async fn account_without_blocks_loses_a_connection_only_if_something_was_prepared() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END';
        REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC",
    )
    .await;
    let pool = informed(at(db.url_of_role())).await;
    for (sql, is_kept) in [("SELECT", true), ("PREPARE a AS SELECT", false)] {
        let process = text(&pool, &format!("SELECT {PROCESS} FROM run('{sql}')")).await;
        assert_eq!(text(&pool, PROCESS).await == process, is_kept, "{sql}");
    }
}

#[tokio::test]
async fn account_without_blocks_or_catalogue_is_served_in_transaction_mode() {
    let db = Database::new().await;
    db.run("REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC; REVOKE ALL ON pg_proc FROM PUBLIC").await;
    let pool = pool_of(1, at(db.url_of_role() + "?pgbouncer=true"));
    for _ in 0..3 {
        text(&pool, "1").await;
    }
}

#[tokio::test]
async fn connection_that_is_given_up_on_purpose_is_replaced_at_the_accounts_limit() {
    let db = Database::new().await;
    db.run("ALTER ROLE $role CONNECTION LIMIT 1").await;
    let pool = pool_of(1, at(db.url_of_role()));
    let mut lease = pool.acquire().await.unwrap();
    lease.set_tenant(Tenant::new().set("app.n", 1)).unwrap();
    // The old session drops these as it ends.
    let scratch = (0..50).map(|n| format!("CREATE TEMP TABLE s{n} (word text);"));
    lease.batch_execute(&scratch.collect::<String>()).await.unwrap();
    lease.set_tenant(Tenant::new().set("app.n", 2)).unwrap();
    text(&mut lease, "1").await;
}
