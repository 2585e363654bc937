//! What a function or a view does to the session, with no sign of it in the statement.

use super::*;

/// Makes the code before the pool, through it, or from outside while it is in use.
pub async fn each_way(make: &str, check: impl AsyncFn(&Database, &PostgresPool)) {
    for way in 0..3 {
        let db = Database::new().await;
        let (pool, make) = (db.pool_of(1), make.replace("$role", &db.name));
        if way > 0 {
            text(&pool, "1").await;
        }
        if way == 1 {
            pool.batch_execute(&make).await.unwrap();
        } else {
            db.run(&make).await;
        }
        if way == 2 {
            // A reading of the catalogue counts as a reset. The first may have come before the code.
            drop(pool.acquire().await.unwrap());
            let before = pool.pool().stats().resets;
            eventually!(text(&pool, "1").await == "1" && pool.pool().stats().resets > before);
        }
        check(&db, &pool).await;
        assert_eq!(pool.pool().stats().created, 1);
    }
}

#[tokio::test]
async fn statement_that_a_trigger_prepares_is_gone_for_the_next_borrower() {
    let make = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('Prepare %I AS SELECT 1', 'odd name'); RETURN NEW; END $$;
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()";
    each_way(make, async |_, pool| {
        for n in 0..3 {
            pool.execute(INSERT, &[&n]).await.unwrap();
        }
        assert_eq!(code(pool.batch_execute("EXECUTE \"odd name\"").await), "26000");
    })
    .await;
}

#[tokio::test]
async fn statements_of_the_set_up_outlast_those_of_a_function() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN PREPARE a AS SELECT 1; END'",
    )
    .await;
    let pool = pool_of(1, at(&db.url).setup("PREPARE z AS SELECT 2"));
    for _ in 0..3 {
        pool.batch_execute("SELECT f()").await.unwrap();
        assert_eq!(value::<i32>(&pool, "EXECUTE z").await, 2);
    }
}

#[tokio::test]
async fn seed_that_a_function_or_a_view_sets_does_not_decide_the_next_borrowers_numbers() {
    let check = async |_: &Database, pool: &PostgresPool| {
        let mut numbers = Vec::new();
        for _ in 0..2 {
            pool.batch_execute("TABLE seeded").await.unwrap();
            numbers.push(text(pool, "random()").await);
        }
        assert_ne!(numbers[0], numbers[1]);
    };
    let function =
        |body| format!("CREATE FUNCTION f() RETURNS int {body}; CREATE VIEW seeded AS SELECT f()");
    let makes = [
        "CREATE VIEW seeded AS SELECT setseed(0.5)::text".into(),
        function("LANGUAGE plpgsql AS 'BEGIN SET seed = 0.5; RETURN 1; END'"),
        function("RETURN length(setseed(0.5)::text)"),
    ];
    join_all(makes.iter().map(|make| each_way(make, check))).await;
}

#[tokio::test]
async fn statements_get_the_types_of_the_search_path_that_a_function_has_set() {
    let make = "CREATE SCHEMA other; CREATE TABLE other.t (n text);
        CREATE FUNCTION enter(name text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('search_path', name, false) $$";
    each_way(make, async |_, pool| {
        let parameter = async |lease: &Connection| {
            lease.prepare_cached(INSERT).await.unwrap().params()[0].clone()
        };
        for is_simple in [false, true, false] {
            let lease = pool.acquire().await.unwrap();
            assert_eq!(parameter(&lease).await, Type::INT4);
            if is_simple {
                lease.batch_execute("SELECT enter('other')").await.unwrap();
            } else {
                assert_eq!(lease.execute("SELECT enter($1)", &[&"other"]).await.unwrap(), 1);
            }
            assert_eq!(parameter(&lease).await, Type::TEXT);
            assert!(matches!(lease.execute(INSERT, &[&1]).await, Err(Error::BadInput(_))));
        }
    })
    .await;
}

#[tokio::test]
async fn role_that_a_function_takes_does_not_get_into_a_closed_schema_by_the_cache() {
    let make = "CREATE SCHEMA closed; CREATE TABLE closed.t (); GRANT ALL ON closed.t TO $role;
        CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN SET LOCAL ROLE $role; END'";
    each_way(make, async |_, pool| {
        pool.query("TABLE closed.t", &[]).await.unwrap();
        let tx = pool.begin().await.unwrap();
        tx.execute("SELECT f()", &[]).await.unwrap();
        assert_eq!(code(tx.query("TABLE closed.t", &[]).await), "42501");
    })
    .await;
}

#[tokio::test]
async fn statement_whose_name_a_function_puts_together_is_gone_for_the_next_borrower() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION f(n int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE 'PREPARE made_' || n || ' AS SELECT 1'; END $$",
    )
    .await;
    let pool = db.pool_of(1);
    for _ in 0..3 {
        pool.batch_execute("SELECT f(1)").await.unwrap();
    }
    assert_eq!(code(pool.batch_execute("EXECUTE made_1").await), "26000");
}

#[tokio::test]
async fn new_connection_to_a_pooler_does_not_meet_what_a_function_has_prepared_in_its_session() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN PREPARE a AS SELECT 1; END'",
    )
    .await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    let pool = pool_of(2, at(bouncer.url(&db.url) + "?pgbouncer=true"));
    text(&pool, "1").await;
    eventually!(pool.pool().stats().idle == pool.pool().stats().size);
    let leases = [pool.acquire().await.unwrap(), pool.acquire().await.unwrap()];
    for lease in leases.iter().cycle().take(4) {
        lease.batch_execute("SELECT f()").await.unwrap();
    }
    assert_eq!(code(leases[0].batch_execute("EXECUTE a").await), "26000");
}

#[tokio::test]
async fn other_ways_for_a_function_to_change_the_user_do_not_get_into_a_closed_schema() {
    for body in ["SET SESSION AUTHORIZATION $role", "PERFORM set_config(name, '$role', false)"] {
        let db = Database::new().await;
        db.run(&format!(
            "CREATE SCHEMA closed; CREATE TABLE closed.t (); GRANT ALL ON closed.t TO $role;
            CREATE FUNCTION f(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN {body}; END $$"
        ))
        .await;
        let pool = db.pool_of(1);
        pool.query("TABLE closed.t", &[]).await.unwrap();
        let lease = pool.acquire().await.unwrap();
        lease.execute("SELECT f('role')", &[]).await.unwrap();
        assert_eq!(code(lease.query("TABLE closed.t", &[]).await), "42501", "{body}");
    }
}

#[tokio::test]
async fn watching_the_role_costs_no_cache_after_a_later_tenant_or_a_text() {
    let db = Database::new().await;
    db.run("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'RESET ROLE'").await;
    let pool = db.pool_of(1);
    text(&pool, "1").await;
    // A statement that is prepared anew has another name.
    let own_name =
        "SELECT max(name) FROM pg_prepared_statements WHERE statement LIKE '%max(name)%' -- f()";
    for has_tenant in [false, true] {
        let mut lease = pool.acquire().await.unwrap();
        if has_tenant {
            text(&mut lease, "1").await;
            lease.set_tenant(Tenant::new().role(&db.name)).unwrap();
        } else {
            lease.batch_execute("SELECT").await.unwrap();
        }
        text(&mut lease, "2").await;
        let mut names = Vec::new();
        for _ in 0..3 {
            let mut tx = lease.transaction().await.unwrap();
            names.push(value::<String>(&mut tx, own_name).await);
            tx.commit().await.unwrap();
        }
        assert_eq!(names[1], names[2], "{has_tenant}");
    }
}

#[tokio::test]
async fn statement_that_a_temporary_function_prepares_is_gone_for_the_next_borrower() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let sql = "CREATE FUNCTION pg_temp.f() RETURNS void LANGUAGE plpgsql
        AS 'BEGIN PREPARE a AS SELECT 1; END'; SELECT pg_temp.f(); EXECUTE a";
    pool.batch_execute(sql).await.unwrap();
    assert_eq!(code(pool.batch_execute("EXECUTE a").await), "26000");
}

#[tokio::test]
async fn search_path_and_role_that_a_deferred_trigger_sets_count_for_the_next_statement() {
    let make = "CREATE SCHEMA other AUTHORIZATION $role; CREATE TABLE other.t (n text);
        CREATE SCHEMA closed; CREATE TABLE closed.t (); GRANT ALL ON closed.t TO $role;
        CREATE TABLE late (name text, value text);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
            PERFORM set_config(NEW.name, NEW.value, false); RETURN NEW; END';
        CREATE CONSTRAINT TRIGGER f AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION f()";
    each_way(make, async |db, pool| {
        for is_in_transaction in [false, true] {
            let after = async |name: &str, value: &str| {
                let mut lease = pool.acquire().await.unwrap();
                lease.prepare_cached(INSERT).await.unwrap();
                lease.query("TABLE closed.t", &[]).await.unwrap();
                let set = "INSERT INTO late VALUES ($1, $2)";
                if is_in_transaction {
                    let tx = lease.transaction().await.unwrap();
                    tx.execute(set, &[&name, &value]).await.unwrap();
                    tx.commit().await.unwrap();
                } else {
                    lease.execute(set, &[&name, &value]).await.unwrap();
                }
                lease
            };
            let statement = after("search_path", "other").await.prepare_cached(INSERT).await;
            assert_eq!(statement.unwrap().params(), [Type::TEXT]);
            let lease = after("role", &db.name).await;
            assert_eq!(code(lease.query("TABLE closed.t", &[]).await), "42501");
        }
    })
    .await;
}

#[tokio::test]
async fn setting_whose_name_a_format_fills_in_counts_for_the_cache() {
    let db = Database::new().await;
    db.run(
        "CREATE SCHEMA closed; CREATE TABLE closed.t (); GRANT ALL ON closed.t TO $role;
        CREATE FUNCTION put(name text, value text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('SET %I = %L', name, value); END $$",
    )
    .await;
    let pool = informed(at(&db.url)).await;
    pool.query("TABLE closed.t", &[]).await.unwrap();
    let lease = pool.acquire().await.unwrap();
    lease.execute("SELECT put('role', $1)", &[&db.name]).await.unwrap();
    assert_eq!(code(lease.query("TABLE closed.t", &[]).await), "42501");
}
