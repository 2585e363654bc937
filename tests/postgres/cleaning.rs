//! What the next borrower gets, and tenants.

use super::*;

const STATE: &str = "concat_ws(' ', current_user, session_user, current_setting('TimeZone'), \
    current_setting('search_path'), current_setting('transaction_read_only'), to_regclass('scratch'), \
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()), \
    (SELECT count(*) FROM pg_cursors WHERE name = 'c'), (SELECT count(*) FROM pg_listening_channels()), \
    (SELECT count(*) FROM t))";

#[tokio::test]
async fn next_borrower_gets_the_same_connection_and_nothing_that_was_left_in_it() {
    let db = Database::new().await;
    db.run(
        "CREATE VIEW sly AS SELECT set_config('TimeZone', 'Japan', false), pg_try_advisory_lock(2)",
    )
    .await;
    let pool = db.pool_of(1);
    let (fresh, process) = (text(&pool, STATE).await, text(&pool, PROCESS).await);
    for sql in [
        "SET ROLE $role",
        "SET SESSION AUTHORIZATION $role",
        "SET search_path = nowhere",
        "SET default_transaction_read_only = on; SET default_transaction_isolation = serializable",
        "SET client_encoding = latin1",
        "SELECT * FROM sly",
        "CREATE TEMP TABLE scratch (n int)",
        "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
        "LISTEN news",
        "BEGIN; INSERT INTO t VALUES (1)",
        "SET ROLE $role; COMMIT; BEGIN; SELECT 1 / 0",
    ] {
        _ = pool.acquire().await.unwrap().batch_execute(&sql.replace("$role", &db.name)).await;
        // An error in the first statement must not take the cleaning back with it.
        let mut lease = pool.acquire().await.unwrap();
        assert_eq!(code(lease.batch_execute("SELECT 1 / 0").await), "22012");
        assert_eq!(text(&mut lease, STATE).await, fresh, "{sql}");
        assert_eq!(text(&mut lease, "length('é')").await, "1");
    }
    assert_eq!(text(&pool, PROCESS).await, process);
}

#[tokio::test]
async fn locks_are_freed_though_no_borrower_comes_or_the_next_one_runs_nothing() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let is_free = async || {
        db.admin
            .query_one_scalar::<bool, _>("SELECT pg_try_advisory_xact_lock(1)", &[])
            .await
            .unwrap()
    };
    for holds_next in [false, true] {
        let lease = pool.acquire().await.unwrap();
        lease.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
        sleep(ms(120)).await;
        assert!(!is_free().await, "a lease that is held keeps its lock");
        drop(lease);
        let _next = if holds_next { Some(pool.begin().await.unwrap()) } else { None };
        eventually!(is_free().await);
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn prepared_statement_and_seed_of_a_borrower_are_undone_on_the_same_connection() {
    let db = Database::new().await;
    let (pool, mut numbers) = (db.pool_of(1), Vec::new());
    for sql in
        ["SELECT setseed(0.5)", "SET seed = 0.5", "DO 'BEGIN SET seed TO 0.5; END'"].repeat(2)
    {
        let sql = format!("PREPARE p AS SELECT; {sql}");
        pool.acquire().await.unwrap().batch_execute(&sql).await.unwrap();
        let number = text(&pool, "random()").await;
        assert!(!numbers.contains(&number), "{sql}");
        numbers.push(number);
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn what_cleaning_cannot_undo_closes_the_connection() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for sql in ["LOAD 'auto_explain'", "DO $$ BEGIN LOAD 'auto_explain'; END $$", "DISCARD ALL"] {
        let mut lease = pool.acquire().await.unwrap();
        let process = text(&mut lease, PROCESS).await;
        lease.batch_execute(sql).await.unwrap();
        assert_eq!(text(&mut lease, PROCESS).await, process);
        drop(lease);
        assert_ne!(text(&pool, PROCESS).await, process, "{sql}");
    }
}

#[tokio::test]
async fn statement_behind_a_cleaning_that_fails_runs_once_on_a_new_connection() {
    let db = Database::new().await;
    db.run("CREATE FUNCTION wreck() RETURNS void LANGUAGE plpgsql AS 'BEGIN DEALLOCATE ALL; END'")
        .await;
    let pool = db.pool_of(1);
    let insert = "INSERT INTO t SELECT length(current_setting('TimeZone'))";
    for is_simple in [true, false] {
        // The first cleaning prepares the statements that the later ones rely on.
        let process = text(&pool, PROCESS).await;
        pool.acquire()
            .await
            .unwrap()
            .batch_execute("SET TIME ZONE 'Japan'; SELECT wreck()")
            .await
            .unwrap();
        let lease = pool.acquire().await.unwrap();
        let outcome = if is_simple {
            lease.batch_execute(insert).await
        } else {
            lease.execute(insert, &[]).await.map(drop)
        };
        outcome.unwrap();
        drop(lease);
        assert_ne!(text(&pool, PROCESS).await, process);
    }
    assert_eq!(db.numbers().await, [3, 3]);
}

#[tokio::test]
async fn set_up_and_start_up_settings_hold_for_every_borrower() {
    let db = Database::new().await;
    let url = format!("{}?options=-c%20role%3D{}&search_path=a,%20public", db.url, db.name);
    let setup = "SET TIME ZONE 'Japan'; PREPARE p AS SELECT 1; CREATE TEMP TABLE scratch (n int)";
    let pool = pool_of(1, at(url).setup(setup));
    let fresh = text(&pool, STATE).await;
    assert_eq!(fresh, format!("{} postgres Japan a, public off scratch 0 0 0 0", db.name));
    let dirty = "SET ROLE NONE; SET TIME ZONE 1; SET search_path = b; SET default_transaction_read_only = on";
    pool.acquire().await.unwrap().batch_execute(dirty).await.unwrap();
    assert_eq!(text(&pool, STATE).await, fresh);
    assert_eq!(value::<i32>(&pool, "EXECUTE p").await, 1);
    assert_eq!(db.sessions("true").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn tenants_see_only_their_own_rows_in_a_storm_of_cancels() {
    let db = Database::new().await;
    db.run(
        "INSERT INTO t SELECT generate_series(1, 8); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON t USING (n = nullif(current_setting('app.n', true), '')::int)",
    )
    .await;
    let pool = db.pool_of(2);
    let tasks = (0..=8).map(|n| {
        let (own, expected) = match n {
            0 => (pool.clone(), (1..=8).collect()),
            _ => (pool.with_tenant(Tenant::new().role(&db.name).set("app.n", n)), vec![n]),
        };
        tokio::spawn(async move {
            for turn in 0..60 {
                let read = || own.query_scalar::<i32, _>("SELECT n FROM t ORDER BY n", &[]);
                within(Duration::from_micros(turn * 40), read()).await;
                assert_eq!(read().await.unwrap(), expected);
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(pool.pool().stats().closed.total(), 0);
}

#[tokio::test]
async fn tenant_is_a_value_outlasts_a_rollback_and_leaves_nothing_to_the_next() {
    let db = Database::new().await;
    let (pool, odd) = (informed(at(&db.url)).await, "'; RESET ROLE; --\\ é");
    let mut lease = pool.acquire().await.unwrap();
    lease.set_tenant(Tenant::new().role(&db.name).set("app.who", odd)).unwrap();
    let mut tx = lease.transaction().await.unwrap();
    assert_eq!(code(tx.batch_execute("SELECT 1 / 0").await), "22012");
    assert!(matches!(tx.set_tenant(Tenant::new()), Err(Error::BreaksTransaction(_))));
    drop(tx);
    let who = "current_user || current_setting('app.who')";
    assert_eq!(text(&mut lease, who).await, format!("{}{odd}", db.name));
    lease.set_tenant(Tenant::new().set("app.other", 1)).unwrap();
    assert_eq!(text(&mut lease, who).await, db.name);
    assert!(matches!(lease.set_tenant(Tenant::new().role("none")), Err(Error::BadInput(_))));
}

#[tokio::test]
async fn nothing_runs_under_a_tenant_that_the_server_refuses() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for _ in 0..2 {
        let mut lease = pool.with_tenant(Tenant::new().role("missing")).acquire().await.unwrap();
        assert_eq!(code(lease.batch_execute("INSERT INTO t VALUES (1)").await), "22023");
        assert_eq!(code(lease.execute(INSERT, &[&1]).await), "22023");
        assert!(lease.copy_in::<_, &[u8]>("COPY t FROM STDIN").await.is_err());
        let tx = lease.transaction().await.unwrap();
        assert_eq!(code(tx.execute(INSERT, &[&1]).await), "22023");
        assert!(tx.commit().await.is_err());
        drop(lease);
        pool.execute(INSERT, &[&2]).await.unwrap();
    }
    assert_eq!((db.numbers().await, db.sessions("true").await), (vec![2, 2], 1));
}

#[tokio::test]
async fn later_tenant_that_names_no_role_does_not_bring_back_the_logins_rights() {
    let (db, who) = (Database::new().await, "SELECT current_user::text");
    let role = db.name.clone();
    let shop = db.pool_of(1).with_tenant(Tenant::new().role(&role));
    assert_eq!(text(&shop.with_tenant(Tenant::new().set("app.n", 1)), who).await, role);
    let mut lease = shop.acquire().await.unwrap();
    for n in 0..2 {
        lease.set_tenant(Tenant::new().set("app.n", n)).unwrap();
        assert_eq!(lease.query_one_scalar::<String, _>(who, &[]).await.unwrap(), role);
    }
}
