//! The ways by which a statement reaches code. Only the leases that may have done so pay for a remedy.

use super::*;

const CODE: &str = "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN PREPARE p AS SELECT; RETURN 1; END';
    CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM f(); RETURN NULL; END';
    INSERT INTO t VALUES (1)";

/// A pool whose one connection has read the catalogue, and made up for the time before that.
async fn informed(postgres: Postgres) -> PostgresPool {
    let pool = pool_of(1, postgres);
    for _ in 0..3 {
        text(&pool, "1").await;
    }
    pool
}

#[tokio::test]
async fn code_is_found_behind_whatever_can_call_it() {
    let insert = "INSERT INTO t DEFAULT VALUES";
    let trigger = "CREATE TRIGGER a AFTER INSERT ON t EXECUTE FUNCTION tell()";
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
        CREATE FUNCTION own(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN EXECUTE ''SELECT '' || $1; END';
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
