//! The ways by which a statement reaches code. Only the leases that may have done so pay for a remedy.

use super::*;

const CODE: &str = "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN PREPARE p AS SELECT; RETURN 1; END';
    CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM f(); RETURN NULL; END';
    INSERT INTO t VALUES (1)";

#[tokio::test]
async fn code_is_found_behind_whatever_can_call_it() {
    let insert = "INSERT INTO t DEFAULT VALUES";
    let trigger = "CREATE TRIGGER a AFTER INSERT ON t EXECUTE FUNCTION tell()";
    let owned = "CREATE TABLE owner (n int UNIQUE); INSERT INTO owner VALUES (1);
        ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES owner (n)";
    let long = "x".repeat(70);
    let ways = [
        ("CREATE FUNCTION \"Ré sumé\"() RETURNS int LANGUAGE sql AS 'SELECT F()'", "SELECT \"Ré sumé\"()"),
        ("CREATE FUNCTION \"?\"() RETURNS int RETURN f()", "SELECT \"?\"()"),
        (&format!("CREATE FUNCTION {long}() RETURNS int RETURN f()"), &format!("SELECT {long}()")),
        ("CREATE FUNCTION g(a int = f()) RETURNS int LANGUAGE sql AS 'SELECT a'", "SELECT g()"),
        ("CREATE VIEW a AS SELECT f(); CREATE VIEW b AS TABLE a", "TABLE b"),
        ("CREATE VIEW a AS SELECT query_to_xml('SELECT f()', true, true, '')::text", "TABLE a"),
        ("ALTER TABLE t ALTER n SET DEFAULT f()", insert),
        ("ALTER TABLE t ADD CHECK (f() = 1) NOT VALID", insert),
        ("CREATE RULE a AS ON INSERT TO t DO ALSO SELECT f()", insert),
        (trigger, insert),
        (&format!("{trigger}; CREATE FUNCTION g() RETURNS void BEGIN ATOMIC {insert}; END"), "SELECT g()"),
        (&format!("{trigger}; CREATE VIEW v AS TABLE t"), "INSERT INTO v VALUES (1)"),
        (&format!("{trigger}; CREATE FUNCTION g(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('INSERT INTO %I VALUES (1)', name); END $$"), "SELECT g(chr(116))"),
        (
            "CREATE TABLE whole (n int) PARTITION BY LIST (n); ALTER TABLE whole ATTACH PARTITION t DEFAULT;
            CREATE TRIGGER a AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION tell()",
            "INSERT INTO whole VALUES (1)",
        ),
        (&format!("{owned} ON DELETE CASCADE; CREATE TRIGGER a AFTER DELETE ON t EXECUTE FUNCTION tell()"), "DELETE FROM owner"),
        (&format!("{owned}; CREATE TRIGGER a AFTER TRUNCATE ON t EXECUTE FUNCTION tell()"), "TRUNCATE owner CASCADE"),
        ("CREATE DOMAIN d AS int CHECK (f() = 1)", "SELECT 1::d"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY a ON t USING (f() = 1)", "SET ROLE $role; TABLE t"),
        ("CREATE FUNCTION g(int) RETURNS int RETURN f(); CREATE OPERATOR !! (FUNCTION = g, RIGHTARG = int)", "SELECT !! 1"),
        ("CREATE FUNCTION g(int) RETURNS int RETURN f(); CREATE AGGREGATE a(*) (SFUNC = g, STYPE = int)", "SELECT a(*)"),
        (
            "CREATE FUNCTION g() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM f(); END';
            CREATE EVENT TRIGGER a ON ddl_command_start EXECUTE FUNCTION g()",
            "DROP TABLE IF EXISTS other",
        ),
        (
            "CREATE FUNCTION g(text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE reverse($1); END';
            ALTER EXTENSION plpgsql ADD FUNCTION g",
            "SELECT g(reverse('PREPARE p AS SELECT'))",
        ),
        (
            "CREATE TABLE job AS SELECT 'PREPARE p AS SELECT';
            CREATE FUNCTION g() RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE (TABLE job); END';
            ALTER EXTENSION plpgsql ADD FUNCTION g",
            "SELECT g()",
        ),
        ("", "EXECUTE ready"),
    ];
    for (make, reach) in ways {
        let db = Database::new().await;
        db.run(&format!("{CODE}; {make}")).await;
        let pool = informed(at(&db.url).setup("PREPARE ready AS SELECT f()")).await;
        let lease = pool.acquire().await.unwrap();
        lease.batch_execute(&reach.replace("$role", &db.name)).await.unwrap();
        assert!(lease.batch_execute("EXECUTE p").await.is_ok(), "{make}");
        drop(lease);
        assert_eq!(code(pool.batch_execute("EXECUTE p").await), "26000", "{make}");
    }
}

#[tokio::test]
async fn policy_that_is_made_through_the_pool_is_known_at_once() {
    let db = Database::new().await;
    db.run(&format!("{CODE}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")).await;
    let pool = informed(at(&db.url)).await;
    pool.batch_execute("CREATE POLICY a ON t USING (f() = 1)").await.unwrap();
    let own = pool.with_tenant(Tenant::new().role(&db.name));
    for _ in 0..3 {
        assert_eq!(value::<i32>(&own, "TABLE t").await, 1);
    }
}

#[tokio::test]
async fn lease_that_reaches_no_such_code_pays_for_no_remedy() {
    let db = Database::new().await;
    db.run(&format!(
        "{CODE}; CREATE TRIGGER a AFTER INSERT ON t EXECUTE FUNCTION tell();
        CREATE FUNCTION shop() RETURNS text IMMUTABLE RETURN current_setting('app.shop');
        CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END';
        CREATE FUNCTION scratch() RETURNS void LANGUAGE sql AS 'CREATE TEMP TABLE t ()';
        CREATE FUNCTION own(int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN EXECUTE ''SELECT '' || $1; END';
        ALTER EXTENSION plpgsql ADD FUNCTION own; CREATE OPERATOR !! (FUNCTION = own, RIGHTARG = int);
        CREATE VIEW seeded AS SELECT setseed(0.5)::text"
    ))
    .await;
    // Bytes sent for a lease with two reads.
    let mut sizes = Vec::new();
    for db in [&db, &Database::new().await] {
        db.run("CREATE FUNCTION first() RETURNS int LANGUAGE sql AS 'SELECT min(n) FROM t'").await;
        let proxy = Proxy::to(SERVER.port());
        let (pool, mut size) = (informed(at(proxy.url(&db.url))).await, usize::MAX);
        for _ in 0..10 {
            let (before, lease) = (proxy.bytes_sent(), pool.acquire().await.unwrap());
            for _ in 0..2 {
                lease.execute("SELECT first() FROM t", &[]).await.unwrap();
            }
            size = size.min(proxy.bytes_sent() - before);
        }
        sizes.push(size);
    }
    // The statements' names differ in length.
    assert!(sizes[0].abs_diff(sizes[1]) < 30, "{sizes:?}");
}

/// The fewest round trips of a lease with three inserts.
async fn trips(make: &str) -> usize {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    db.run(make).await;
    let (pool, mut least) = (informed(at(proxy.url(&db.url))).await, usize::MAX);
    for _ in 0..8 {
        let lease = pool.acquire().await.unwrap();
        let before = proxy.round_trips();
        for n in 0..3 {
            lease.execute(INSERT, &[&n]).await.unwrap();
        }
        least = least.min(proxy.round_trips() - before);
    }
    least
}

#[tokio::test]
async fn audit_trigger_or_harmless_immutable_function_costs_writes_no_cache() {
    let slug = |body: &str| {
        format!(
            "CREATE FUNCTION slug(a text) RETURNS text IMMUTABLE LANGUAGE sql {body};
            ALTER TABLE t ADD title text, ADD made timestamptz DEFAULT now(); CREATE INDEX ON t (slug(title))"
        )
    };
    let log = "CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE LOG '%', now(); END $$;
        CREATE EVENT TRIGGER note ON ddl_command_end EXECUTE FUNCTION note()";
    let got = [
        trips(AUDIT).await,
        trips(&slug("AS 'SELECT left(a, 50) -- truncate it'")).await,
        trips(&slug("AS 'SELECT left(a, 50) -- good enough for now'")).await,
        trips(&format!("{}; {log}", slug("RETURN left(a, 50)"))).await,
    ];
    assert_eq!(got, [3; 4]);
}

#[tokio::test]
async fn temporary_table_with_a_column_named_extension_has_no_catalogue_read() {
    let mut resets = Vec::new();
    for make in ["TABLE f (suffix text)", "TABLE f (extension text)", "VIEW v AS SELECT 1"] {
        let db = Database::new().await;
        let pool = informed(at(&db.url)).await;
        let before = pool.pool().stats().resets;
        for _ in 0..10 {
            let lease = pool.acquire().await.unwrap();
            lease.batch_execute(&format!("CREATE TEMP {make}")).await.unwrap();
        }
        resets.push(pool.pool().stats().resets - before);
    }
    assert!(resets.iter().all(|&count| count < 3), "{resets:?}");
}
