//! What the server's plans keep from one lease to the next, and a new session would work out anew.

use super::functions::each_way;
use super::*;

#[tokio::test]
async fn result_of_a_function_that_only_claims_to_be_immutable_does_not_stay_in_a_plan() {
    let make = "CREATE FUNCTION shop() RETURNS text STABLE LANGUAGE sql AS $$ SELECT current_setting('app.shop') $$;
        CREATE FUNCTION wrapper() RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN shop(); END';
        CREATE FUNCTION total() RETURNS int8 IMMUTABLE RETURN (SELECT count(*) FROM public.t)";
    each_way(make, async |_, pool| {
        for n in 1..4 {
            let own = pool.with_tenant(Tenant::new().set("app.shop", n));
            assert_eq!(text(&own, "wrapper()").await, n.to_string());
        }
        for n in 1..4 {
            pool.execute(INSERT, &[&n]).await.unwrap();
            assert_eq!(text(pool, "total()").await, n.to_string());
        }
    })
    .await;
}

#[tokio::test]
async fn temporary_table_that_a_function_makes_hides_the_lasting_one_from_cached_statements() {
    let db = Database::new().await;
    db.run("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'CREATE TEMP TABLE t (n int)'").await;
    let pool = db.pool_of(1);
    for _ in 0..3 {
        pool.execute(INSERT, &[&1]).await.unwrap();
        let lease = pool.acquire().await.unwrap();
        lease.execute("SELECT f()", &[]).await.unwrap();
        lease.execute(INSERT, &[&2]).await.unwrap();
    }
    assert_eq!(db.numbers().await, [1; 3]);
}

#[tokio::test]
async fn temporary_table_hides_the_lasting_one_from_the_plans_of_functions() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION add(n int) RETURNS void LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (n); END';
        CREATE FUNCTION hide() RETURNS void LANGUAGE sql AS 'CREATE TEMP TABLE t (n int)'",
    )
    .await;
    let pool = db.pool_of(1);
    for hide in ["CREATE TEMP TABLE t (n int)", "SELECT hide()"].repeat(2) {
        for before in [None, Some("SELECT"), Some("BEGIN")] {
            pool.batch_execute("SELECT add(1)").await.unwrap();
            let lease = pool.acquire().await.unwrap();
            for sql in before.into_iter().chain([hide, "SELECT add(2); COMMIT"]) {
                lease.batch_execute(sql).await.unwrap();
            }
        }
    }
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![1; 12], 1));
}

#[tokio::test]
async fn immutable_function_that_reads_a_table_or_the_time_is_found() {
    let mut stale = Vec::new();
    for body in [
        "RETURN (SELECT sum(n * k) FROM unnest(ARRAY[1]) k, t)",
        "RETURN (SELECT sum(n) FROM ONLY public.t)",
        "r := 't'; EXECUTE format('SELECT sum(n) FROM %I WHERE true', r) INTO r; RETURN r",
        "RETURN transaction_timestamp()",
        "RETURN current_time",
        "RETURN gen_random_uuid()",
    ] {
        let db = Database::new().await;
        db.run(&format!(
            "CREATE FUNCTION f() RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ DECLARE r text; BEGIN {body}; END $$;
            INSERT INTO t VALUES (1)"
        ))
        .await;
        let pool = informed(at(&db.url)).await;
        let first = text(&pool, "f()").await;
        db.run("INSERT INTO t VALUES (1)").await;
        if text(&pool, "f()").await == first {
            stale.push(body);
        }
    }
    assert_eq!(stale, [""; 0]);
}

#[tokio::test]
async fn immutable_function_is_known_to_the_lease_that_made_it() {
    let db = Database::new().await;
    let mut lease = informed(at(&db.url)).await.acquire().await.unwrap();
    lease.batch_execute(SHOP).await.unwrap();
    for n in 1..3 {
        lease.set_tenant(Tenant::new().set("app.shop", n)).unwrap();
        assert_eq!(text(&mut lease, "shop()").await, n.to_string());
    }
}

#[tokio::test]
async fn temporary_table_after_an_audited_write_hides_the_lasting_one() {
    let db = Database::new().await;
    db.run(AUDIT).await;
    db.run("CREATE FUNCTION add(n int) RETURNS void LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (n); END'").await;
    let steps = ["SELECT add(1)", "CREATE TEMP TABLE t (n int)", "SELECT add(2)"];
    let client = bare(&db.url).await;
    for sql in steps {
        client.batch_execute(sql).await.unwrap();
    }
    assert_eq!(db.numbers().await, [1]);
    let pool = informed(at(&db.url)).await;
    for _ in 0..2 {
        let lease = pool.acquire().await.unwrap();
        for sql in steps {
            lease.batch_execute(sql).await.unwrap();
        }
    }
    assert_eq!(db.numbers().await, [1; 3]);
}

#[tokio::test]
async fn literal_in_a_function_is_read_by_each_tenants_clock() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION opening() RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN RETURN '2020-01-01 09:00'::timestamptz; END $$;
        CREATE FUNCTION today() RETURNS date LANGUAGE plpgsql AS $$ BEGIN RETURN 'today'::date; END $$",
    )
    .await;
    let pool = informed(at(&db.url)).await;
    let sql = "SELECT concat_ws(' ', opening(), today())";
    for zone in ["Pacific/Kiritimati", "Pacific/Pago_Pago"] {
        let client = bare(&db.url).await;
        client.batch_execute(&format!("SET TIME ZONE '{zone}'")).await.unwrap();
        let fresh: String = client.query_one_scalar(sql, &[]).await.unwrap();
        let own = pool.with_tenant(Tenant::new().set("timezone", zone));
        assert_eq!(value::<String>(&own, sql).await, fresh);
    }
}

#[tokio::test]
async fn temporary_table_hides_the_lasting_one_in_a_session_that_a_pooler_has_used_before() {
    let db = Database::new().await;
    db.run("CREATE FUNCTION add() RETURNS void LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (1); END'").await;
    let bouncer = PgBouncer::start(&SERVER, "session", 1);
    bare(&bouncer.url(&db.url)).await.batch_execute("CREATE TEMP TABLE other ()").await.unwrap();
    let lease = pool_of(1, at(bouncer.url(&db.url))).acquire().await.unwrap();
    for sql in ["SELECT add()", "CREATE TEMP TABLE t (n int)", "SELECT add()"] {
        lease.batch_execute(sql).await.unwrap();
    }
    assert_eq!(db.numbers().await, [1]);
}
