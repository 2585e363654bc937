//! What a function or a view does to the session, with no sign of it in the statement.

use super::*;

/// Makes the code before the pool, through it, or from outside while it is in use.
async fn each_way(make: &str, check: impl AsyncFn(&Database, &PostgresPool)) {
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
            sleep(ms(3100)).await;
            text(&pool, "1").await;
        }
        check(&db, &pool).await;
        // The text that made the code may have cost a connection.
        assert!(pool.pool().stats().created <= if way == 1 { 2 } else { 1 });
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
async fn account_that_may_not_read_the_catalogue_is_served() {
    let db = Database::new().await;
    db.run("REVOKE ALL ON pg_proc, pg_rewrite, pg_prepared_statements FROM PUBLIC").await;
    let pool = pool_of(1, at(db.url.replace("postgres@", &format!("{}@", db.name))));
    for n in 0..3 {
        pool.acquire().await.unwrap().execute(INSERT, &[&n]).await.unwrap();
    }
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![0, 1, 2], 1));
}
