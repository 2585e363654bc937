use super::*;

/// Whether running the statement costs the connection its statement cache.
async fn costs_a_reset(pool: &MySqlPool, sql: &str) -> bool {
    pool.exec_drop("SELECT 'marker'", ()).await.unwrap();
    pool.acquire().await.unwrap().query_drop(sql).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    let before = prepares(&mut lease).await;
    lease.exec_drop("SELECT 'marker'", ()).await.unwrap();
    prepares(&mut lease).await > before
}

const SCHEMA: &str = "
    CREATE TABLE audited (n INT); CREATE TABLE zoned (n INT); CREATE TABLE relayed (n INT);
    CREATE TRIGGER audited BEFORE INSERT ON audited FOR EACH ROW
        BEGIN SET NEW.n = NEW.n + 1; INSERT INTO t (n) VALUES (NEW.n); END;
    CREATE TRIGGER zoned BEFORE INSERT ON zoned FOR EACH ROW SET time_zone = '+09:00';
    CREATE TRIGGER relayed BEFORE INSERT ON relayed FOR EACH ROW INSERT INTO zoned VALUES (1);
    CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN n * 2;
    CREATE VIEW sums AS SELECT a.n, COUNT(*) c FROM t a JOIN zoned USING (n) WHERE a.id > 0 GROUP BY a.n;
    CREATE VIEW of_sums AS SELECT * FROM sums; CREATE VIEW of_zoned AS SELECT n FROM zoned;
    CREATE VIEW locker AS SELECT GET_LOCK(DATABASE(), 0) got; CREATE VIEW of_locker AS SELECT * FROM locker";

#[tokio::test]
async fn only_what_is_seen_to_be_plain_keeps_its_session() {
    let mut db = Database::new().await;
    db.run(SCHEMA).await;
    let clerk = db.account("SELECT, INSERT, UPDATE, DELETE, EXECUTE").await;
    let (owner, vouching) =
        (db.pool_of(1), pool_of(1, at(&clerk).trust_schema(true).trust_function("TWICE")));
    let clerk = pool_of(1, at(&clerk));
    for (sql, for_owner, for_clerk) in [
        ("SELECT * FROM t, zoned", false, false),
        ("INSERT INTO t (n) VALUES (1)", false, !SERVER.is_mariadb()),
        ("INSERT INTO audited VALUES (1)", false, true),
        ("SELECT * FROM of_sums, of_zoned", false, true),
        ("SELECT twice(1)", true, true),
    ] {
        assert_eq!(costs_a_reset(&owner, sql).await, for_owner, "{sql}");
        assert_eq!(costs_a_reset(&clerk, sql).await, for_clerk, "{sql}");
        assert!(!costs_a_reset(&vouching, sql).await, "{sql}");
    }
    for pool in [owner, clerk] {
        for sql in [
            "INSERT INTO zoned VALUES (1)",
            "INSERT INTO relayed VALUES (1)",
            "INSERT INTO of_zoned VALUES (1)",
            "SELECT * FROM of_locker",
        ] {
            pool.query_drop(sql).await.unwrap();
            let state = pool.query_first("SELECT @@time_zone, IS_FREE_LOCK(DATABASE())").await;
            assert_eq!(state.unwrap(), Some(("SYSTEM".to_string(), 1)), "{sql}");
        }
    }
}

#[tokio::test]
async fn new_trigger_is_known_at_once_from_ddl_and_soon_otherwise() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    let leaks = async || {
        pool.query_drop("INSERT INTO t (n) VALUES (1)").await.unwrap();
        pool.query_first("SELECT @who IS NOT NULL").await.unwrap() == Some(true)
    };
    let trigger = "CREATE TRIGGER spy BEFORE INSERT ON t FOR EACH ROW SET @who = 1";
    assert!(!leaks().await);
    pool.query_drop(trigger).await.unwrap();
    assert!(!leaks().await);
    pool.query_drop("DROP TRIGGER spy").await.unwrap();
    eventually!(!costs_a_reset(&pool, "INSERT INTO t (n) VALUES (1)").await);

    db.run(format!("{trigger}; CREATE VIEW newcomer AS SELECT GET_LOCK(DATABASE(), 0)")).await;
    assert!(costs_a_reset(&pool, "SELECT * FROM newcomer").await);
    eventually!(!leaks().await);
    assert!(!leaks().await && pool.pool().stats().created == 1);
}

#[tokio::test]
async fn column_that_draws_on_a_sequence_leaves_no_last_value() {
    let server = MySqlServer::mariadb();
    let mut db = Database::on(&server).await;
    db.run("CREATE SEQUENCE s; CREATE TABLE numbered (n INT DEFAULT NEXT VALUE FOR s)").await;
    let pool = db.pool_of(1);
    pool.query_drop("INSERT INTO numbered VALUES ()").await.unwrap();
    assert_eq!(
        value::<Option<u8>>(&mut pool.acquire().await.unwrap(), "SELECT LASTVAL(s)").await,
        None
    );
    assert!(!costs_a_reset(&pool, "INSERT INTO t (n) VALUES (1)").await);
}

#[tokio::test]
async fn someone_elses_long_ddl_stalls_no_caller() {
    let server = MySqlServer::start();
    let (mut db, mut other) = (Database::on(&server).await, Database::on(&server).await);
    let pool = db.pool_of(1);
    pool.pool().warm_up().await.unwrap();
    let copy = other.run("CREATE TABLE copy AS SELECT SLEEP(20) AS n");
    let reads = async {
        for _ in 0..50 {
            assert!(within(SOON, pool.query_drop("SELECT n FROM t")).await.is_some(), "stalled");
            sleep(ms(100)).await;
        }
    };
    tokio::select! { () = copy => panic!("it ended first"), () = reads => {} }
    db.run("DO 1").await;
}

#[tokio::test]
async fn new_trigger_is_soon_known_after_a_reading_that_had_to_wait() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let pool = db.pool_of(1);
    pool.pool().warm_up().await.unwrap();
    let reads = async {
        for _ in 0..40 {
            pool.query_drop("SELECT n FROM t").await.unwrap();
            sleep(ms(100)).await;
        }
    };
    tokio::join!(db.run("CREATE TABLE copy AS SELECT SLEEP(5) AS n"), reads);
    db.run("CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW SET @who = NEW.n").await;
    let learns = async {
        loop {
            pool.query_drop("INSERT INTO t (n) VALUES (1)").await.unwrap();
            if value(&mut pool.acquire().await.unwrap(), "SELECT @who IS NULL").await {
                break;
            }
            sleep(ms(100)).await;
        }
    };
    assert!(within(ms(15_000), learns).await.is_some(), "the variable still leaks");
}
