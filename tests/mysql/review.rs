//! Awkward sequences, and bugs that other clients have had.

use std::sync::Arc;

use millpond_mysql::Result;
use mysql_async::{Row, Value};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::*;

const SOON: Duration = Duration::from_secs(8);

/// Debits, runs `middle`, credits, and ends with `Ok` or `Err`. Says whether it committed.
async fn transfer_around(db: &mut Database, middle: &str, succeeds: bool) -> (bool, Vec<i32>) {
    db.run("DELETE FROM t").await;
    let pool = db.pool_of(1);
    let outcome: Result<()> = pool
        .transaction(async |tx| {
            tx.query_drop("INSERT INTO t (n) VALUES (1)").await?;
            tx.query_drop(middle).await?;
            tx.query_drop("INSERT INTO t (n) VALUES (2)").await?;
            if !succeeds {
                tx.query_drop("SELECT nothing").await?;
            }
            Ok(())
        })
        .await;
    pool.close().await;
    (outcome.is_ok(), db.numbers().await)
}

#[tokio::test]
async fn transaction_that_is_rolled_back_and_begun_again_does_not_commit_its_second_half() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE again() BEGIN ROLLBACK; START TRANSACTION; END").await;
    let mut halves = Vec::new();
    for middle in ["ROLLBACK AND CHAIN", "CALL again()", "ROLLBACK; INSERT INTO t (n) VALUES (9)"] {
        let ended = transfer_around(&mut db, middle, true).await;
        if ended != (false, vec![]) {
            halves.push((middle, ended));
        }
    }
    assert_eq!(halves, []);
}

#[tokio::test]
async fn hidden_commit_keeps_no_part_of_a_failed_transaction() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE own() BEGIN START TRANSACTION; DO 1; COMMIT; END").await;
    let mut middles = vec!["CALL own()", "PREPARE s FROM 'CREATE TABLE a (n INT)'; EXECUTE s"];
    if SERVER.is_mariadb() {
        middles.push("SET STATEMENT lock_wait_timeout = 5 FOR CREATE TABLE b (n INT)");
        middles.push("EXECUTE IMMEDIATE 'CREATE TABLE c (n INT)'");
        middles.push("CREATE TEMPORARY SEQUENCE s");
    }
    let mut halves = Vec::new();
    for middle in middles {
        if !transfer_around(&mut db, middle, false).await.1.is_empty() {
            halves.push(middle);
        }
    }
    assert_eq!(halves, [""; 0]);
}

#[tokio::test]
async fn column_named_event_hides_no_commit() {
    let mut db = Database::new().await;
    db.run("CREATE TABLE a (n INT)").await;
    let script =
        "ALTER TABLE a ADD event INT; INSERT INTO t (n) VALUES (1); CREATE TABLE b (n INT)";
    let work = async |tx: &mut Connection| {
        tx.query_drop(script).await?;
        tx.query_drop("SELECT nothing").await
    };
    assert!(db.pool_of(1).transaction(work).await.is_err());
    assert_eq!(db.numbers().await, [0; 0]);
}

#[tokio::test]
async fn batch_that_has_written_does_not_say_it_was_not_run() {
    let mut db = Database::new().await;
    let batch = [vec![Value::from(1)], vec![Value::from(2)], vec![]];
    let error = db.pool_of(1).exec_batch("INSERT INTO t (n) VALUES (?)", batch).await.unwrap_err();
    let numbers = db.numbers().await;
    assert!(numbers.is_empty() || error.outcome() != Outcome::NotRun, "{numbers:?}: {error}");
}

#[tokio::test]
async fn call_that_has_written_does_not_say_it_was_not_run() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE p() BEGIN INSERT INTO t (n) VALUES (1); START TRANSACTION; END").await;
    let error = db.pool_of(1).query_drop("CALL p()").await.unwrap_err();
    assert_eq!(db.numbers().await, [1]);
    assert_ne!(error.outcome(), Outcome::NotRun, "{error}");
}

#[tokio::test]
async fn statement_behind_an_unread_error_says_it_was_not_run() {
    let mut db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    let script = "INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (1, 1)";
    drop(lease.query_iter(script).await.unwrap());
    let error = lease.query_drop("INSERT INTO t VALUES (2, 2)").await.unwrap_err();
    assert_eq!(db.numbers().await, [1]);
    assert_eq!(error.outcome(), Outcome::NotRun, "{error}");
}

#[tokio::test]
async fn batch_on_the_handle_counts_all_of_its_rows() {
    let db = Database::new().await;
    let written =
        db.pool_of(1).exec_batch("INSERT INTO t (n) VALUES (?)", [(1,), (2,), (3,)]).await;
    let written = written.unwrap();
    assert_eq!((written.affected_rows, written.last_insert_id), (3, Some(1)));
}

#[tokio::test]
async fn out_parameter_on_the_handle_is_right_or_refused() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE p(OUT n INT) SET n = 7").await;
    let pool = db.pool_of(1);
    let read = async {
        pool.query_drop("CALL p(@n)").await?;
        pool.query_first::<Option<i32>, _>("SELECT @n").await
    };
    let read = read.await;
    assert!(matches!(read, Ok(Some(Some(7))) | Err(Error::NeedsLease(_))), "{read:?}");
}

#[tokio::test]
async fn number_that_ends_in_a_dot_hides_nothing() {
    let mut db = Database::new().await;
    db.run("CREATE VIEW v AS SELECT GET_LOCK(DATABASE(), 0) AS n").await;
    let (pool, mut leaks) = (db.pool_of(1), Vec::new());
    for sql in ["SELECT 7 * 100. INTO @secret", "SELECT n * 100. FROM v"] {
        pool.acquire().await.unwrap().query_drop(sql).await.unwrap();
        let left = "SELECT @secret IS NOT NULL OR IS_USED_LOCK(DATABASE()) IS NOT NULL";
        let mut lease = pool.acquire().await.unwrap();
        leaks.extend(value::<bool>(&mut lease, left).await.then_some(sql));
        lease.query_drop("SET @reset = 1").await.unwrap();
    }
    assert_eq!(leaks, [""; 0]);
}

#[tokio::test]
async fn failing_procedure_costs_no_connection() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE refuse() SIGNAL SQLSTATE '45000'").await;
    let pool = db.pool_of(1);
    for _ in 0..30 {
        assert_eq!(pool.query_drop("CALL refuse()").await.unwrap_err().code(), Some(1644));
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn cancelled_read_with_an_unlisted_function_costs_no_connection() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    pool.pool().warm_up().await.unwrap();
    db.run("LOCK TABLES t WRITE").await;
    for _ in 0..3 {
        let mut lease = pool.acquire().await.unwrap();
        let read = lease.query_drop("SELECT PERIOD_ADD(n, 1) FROM t");
        assert!(within(ms(100), read).await.is_none());
    }
    drop(pool.acquire().await.unwrap());
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn long_query_is_left_alone_on_a_server_that_hands_out_many_short_uuids() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    db.run("DO BENCHMARK(17000000, UUID_SHORT())").await;
    lease.query_drop("SELECT SLEEP(4)").await.unwrap();
}

#[tokio::test]
async fn silent_call_fails_when_its_address_leads_to_a_new_server() {
    let db = Database::new().await;
    let successor = MySqlServer::start();
    let mut other = Database::on(&successor).await;
    other.run(format!("CREATE DATABASE IF NOT EXISTS {}", db.name)).await;
    let (pool, proxy) = db.proxied().await;
    let mut lease = pool.acquire().await.unwrap();
    proxy.silence();
    proxy.redirect(successor.port());
    assert!(within(ms(50_000), lease.query_drop("SELECT 1")).await.is_some(), "it hangs");
}

#[tokio::test]
async fn silent_call_fails_when_its_server_has_died() {
    let mut server = MySqlServer::start();
    let db = Database::on(&server).await;
    let (url, silence) = lossy_link(&db.url, server.port()).await;
    let mut lease = pool_of(1, at(url)).acquire().await.unwrap();
    silence.notify_waiters();
    let mut call = Box::pin(lease.query_drop("SELECT 1"));
    assert!(within(ms(200), &mut call).await.is_none());
    server.kill();
    assert!(within(ms(20_000), call).await.is_some(), "it hangs");
}

async fn frees_its_locks_after_silence(end: impl AsyncFnOnce(millpond_mysql::OwnedTransaction)) {
    let mut db = Database::new().await;
    db.run("INSERT INTO t VALUES (1, 1)").await;
    let (url, silence) = lossy_link(&db.url, SERVER.port()).await;
    let pool = MySqlPool::connect(url).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    tx.query_drop("UPDATE t SET n = 2").await.unwrap();
    silence.notify_waiters();
    end(tx).await;
    db.run("SET innodb_lock_wait_timeout = 15; UPDATE t SET n = 3").await;
}

#[tokio::test]
async fn silent_write_frees_its_transactions_locks() {
    frees_its_locks_after_silence(async |mut tx| {
        tx.query_drop("UPDATE t SET n = 4").await.unwrap_err();
    })
    .await;
}

#[tokio::test]
async fn silent_commit_frees_its_locks() {
    frees_its_locks_after_silence(async |tx| drop(tx.commit().await.unwrap_err())).await;
}

#[tokio::test]
async fn silent_dropped_transaction_frees_its_locks() {
    frees_its_locks_after_silence(async |tx| drop(tx)).await;
}

#[tokio::test]
async fn transactions_write_again_after_a_read_only_window() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    db.run("SET GLOBAL TRANSACTION READ ONLY").await;
    let pool = db.pool_of(1);
    let write = async |tx: &mut Connection| tx.query_drop("INSERT INTO t (n) VALUES (1)").await;
    assert_eq!(pool.transaction(write).await.unwrap_err().code(), Some(1792));
    db.run("SET GLOBAL TRANSACTION READ WRITE").await;
    let recovery = async {
        while pool.transaction(write).await.is_err() {
            sleep(ms(50)).await;
        }
    };
    assert!(within(SOON, recovery).await.is_some(), "every write still fails");
}

#[tokio::test]
async fn trusted_function_that_writes_is_not_repeated() {
    let mut db = Database::new().await;
    db.run(
        "CREATE FUNCTION take() RETURNS INT DETERMINISTIC BEGIN INSERT INTO t (n) VALUES (1); RETURN 1; END",
    )
    .await;
    let proxy = Proxy::to(SERVER.port());
    proxy.delay(ms(150));
    let pool = pool_of(1, at(proxy.url(&db.url)).trust_function("take"));
    pool.pool().warm_up().await.unwrap();
    let cut = async {
        while db.numbers().await.is_empty() {}
        proxy.cut();
    };
    let (outcome, ()) = tokio::join!(pool.query_drop("SELECT take()"), cut);
    assert_eq!(db.numbers().await, [1], "{outcome:?}");
}

#[tokio::test]
async fn cancelled_write_of_a_table_not_known_to_roll_back_runs_to_its_end() {
    let mut db = Database::new().await;
    db.run("ALTER TABLE t ENGINE = MyISAM; INSERT INTO t (n) VALUES (0), (0), (0), (0), (0), (0), (0), (0)").await;
    let pool = pool_of(1, at(&db.url).reset_after_every_lease(true));
    let mut tx = pool.begin().await.unwrap();
    let update = tx.query_drop("UPDATE t SET n = 1 + SLEEP(0.15) * 0");
    cancel_when_running(&mut db, "SLEEP", update).await;
    drop(tx);
    pool.close().await;
    assert_eq!(db.numbers().await, [1; 8]);
}

#[tokio::test]
async fn cancelled_function_that_cannot_roll_back_runs_to_its_end() {
    let mut db = Database::new().await;
    db.run("ALTER TABLE t ENGINE = MyISAM").await;
    db.run(
        "CREATE FUNCTION pay() RETURNS INT DETERMINISTIC BEGIN INSERT INTO t (n) VALUES (1); \
         DO SLEEP(1.5); INSERT INTO t (n) VALUES (2); RETURN 1; END",
    )
    .await;
    let pool = db.pool_of(1);
    cancel_when_running(&mut db, "SLEEP", pool.query_drop("SELECT pay()")).await;
    pool.close().await;
    assert_eq!(db.numbers().await, [1, 2]);
}

#[tokio::test]
async fn cancelled_write_after_a_duplicate_key_is_still_stopped() {
    let mut db = Database::new().await;
    db.run("INSERT INTO t VALUES (1, 1)").await;
    let pool = db.pool_of(1);
    let upsert = pool.transaction(async |tx| {
        tx.query_drop("INSERT INTO t VALUES (1, 1)").await.unwrap_err();
        tx.query_drop("UPDATE t SET n = SLEEP(15)").await
    });
    cancel_when_running(&mut db, "SLEEP", upsert).await;
    assert!(within(SOON, pool.acquire()).await.is_some(), "it still has its slot and its locks");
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
async fn warnings_of_rows_left_unread_through_the_trait_reach_nobody() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    drop(Queryable::query_iter(&mut *lease, "SELECT 'secret' + 1").await.unwrap());
    drop(lease);
    let left: Vec<Row> = pool.acquire().await.unwrap().query("SHOW WARNINGS").await.unwrap();
    assert_eq!(left, []);
}

#[tokio::test]
async fn prepared_handle_describes_the_table_as_it_is_now() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    let columns = async || {
        pool.acquire().await.unwrap().prep("SELECT * FROM t").await.unwrap().columns().len()
    };
    assert_eq!(columns().await, 2);
    db.run("ALTER TABLE t ADD extra INT").await;
    assert_eq!(columns().await, 3);
}

#[tokio::test]
async fn cached_statement_follows_changes_of_its_table() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    let read =
        async |id: Value| pool.exec_first::<Row, _, _>("SELECT * FROM u WHERE id = ?", (id,)).await;
    assert_eq!(read(1.into()).await.unwrap_err().code(), Some(1146));
    db.run("CREATE TABLE u (id INT, n INT); INSERT INTO u VALUES (1, 2)").await;
    sleep(ms(3200)).await;
    for change in [
        "DO 1",
        "DO 1",
        "ALTER TABLE u ADD extra TEXT AFTER id",
        "ALTER TABLE u MODIFY n DOUBLE",
        "ALTER TABLE u CHANGE n m DOUBLE",
        "DROP TABLE u; CREATE TABLE u (id TEXT, n TEXT); INSERT INTO u VALUES ('a', 'x'), ('b', 'y')",
    ] {
        db.run(change).await;
        let id = if change.starts_with("DROP") { Value::from("b") } else { 1.into() };
        let mut fresh = Conn::from_url(format!("{}?prefer_socket=false", db.url)).await.unwrap();
        let right: Option<Row> =
            fresh.exec_first("SELECT * FROM u WHERE id = ?", (&id,)).await.unwrap();
        let shown = |row: Option<Row>| {
            let row = row.unwrap();
            let types: Vec<_> = row.columns_ref().iter().map(|it| it.column_type()).collect();
            format!("{row:?} {types:?}")
        };
        assert_eq!(shown(read(id).await.unwrap()), shown(right), "{change}");
    }
}

#[tokio::test]
async fn oversized_statement_is_known_not_to_have_run_and_harms_nobody() {
    let server = MySqlServer::with_options(&["--max-allowed-packet=1M"]);
    let db = Database::on(&server).await;
    let pool = db.pool_of(1);
    let big = "x".repeat(2 << 20);
    let error = pool.exec_drop("INSERT INTO t (n) VALUES (LENGTH(?))", (big,)).await.unwrap_err();
    pool.query_drop("INSERT INTO t (n) VALUES (1)").await.unwrap();
    assert_ne!(error.outcome(), Outcome::Unknown, "{error}");
}

#[tokio::test]
async fn local_file_request_without_a_handler_hangs_nobody() {
    let server = MySqlServer::with_options(&["--local-infile=1"]);
    let db = Database::on(&server).await;
    let pool = db.pool_of(1);
    let load = pool.query_drop("LOAD DATA LOCAL INFILE 'none.csv' INTO TABLE t");
    within(SOON, load).await.unwrap().unwrap_err();
    within(SOON, pool.query_drop("INSERT INTO t (n) VALUES (1)")).await.unwrap().unwrap();
}

#[tokio::test]
async fn cancelled_begin_leaves_no_transaction_or_isolation_level() {
    let mut db = Database::new().await;
    let (pool, proxy) = db.proxied().await;
    let mut options = TxOpts::default();
    options.with_isolation_level(mysql_async::IsolationLevel::Serializable).with_readonly(true);
    proxy.delay(ms(50));
    for wait in [5, 40, 80] {
        eventually!(pool.pool().stats().idle == 1);
        drop(within(ms(wait), pool.begin_with(options.clone())).await);
        pool.query_drop("INSERT INTO t (n) VALUES (1)").await.unwrap();
    }
    assert_eq!(db.numbers().await, [1; 3]);
}

#[tokio::test]
async fn stop_that_comes_as_its_statement_ends_hits_no_other() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for millis in 205..220 {
        let mut lease = pool.acquire().await.unwrap();
        drop(within(ms(10), lease.query_drop(format!("SELECT SLEEP(0.{millis})"))).await);
        drop(lease);
        assert_eq!(pool.query_first("SELECT SLEEP(0.02)").await.unwrap(), Some(0));
    }
}

/// The first attempt of `work` loses a deadlock over the rows 1 and 2.
async fn starts_over(second: impl AsyncFn(&mut Connection) -> Result<()> + Clone) {
    let mut db = Database::new().await;
    db.run("INSERT INTO t VALUES (1, 0), (2, 0); CREATE TABLE weight (n INT)").await;
    db.run("BEGIN; INSERT INTO weight VALUES (1), (2), (3), (4), (5), (6); UPDATE t SET n = 10 WHERE id = 2").await;
    let pool = db.pool_of(1);
    let (ready, is_ready) = (Notify::new(), &AtomicUsize::new(0));
    let ours = pool.transaction(async |tx| {
        tx.query_drop("UPDATE t SET n = n + 1 WHERE id = 1").await?;
        is_ready.fetch_add(1, SeqCst);
        ready.notify_one();
        second(tx).await
    });
    let theirs = async {
        ready.notified().await;
        sleep(ms(300)).await;
        db.run("UPDATE t SET n = 10 WHERE id = 1; COMMIT").await;
    };
    tokio::join!(ours, theirs).0.unwrap();
    assert_eq!((db.numbers().await, is_ready.load(SeqCst)), (vec![11, 11], 2));
}

const SECOND: &str = "UPDATE t SET n = n + 1 WHERE id = 2";

#[tokio::test]
async fn deadlock_swallowed_in_a_savepoint_starts_the_transaction_over() {
    starts_over(async |tx| tx.transaction(async |tx| Ok(_ = tx.query_drop(SECOND).await)).await)
        .await;
}

#[tokio::test]
async fn deadlock_met_through_the_clients_trait_starts_the_transaction_over() {
    starts_over(async |tx| Ok(Queryable::exec_drop(tx, SECOND, ()).await?)).await;
}

#[tokio::test]
async fn session_that_the_server_timed_out_fails_no_write() {
    let mut db = Database::new().await;
    let pool = pool_of(1, at(&db.url).setup("SET wait_timeout = 1"));
    for _ in 0..2 {
        pool.exec_drop("INSERT INTO t (n) VALUES (?)", (1,)).await.unwrap();
        sleep(ms(1500)).await;
    }
    pool.begin().await.unwrap().commit().await.unwrap();
    assert_eq!(db.numbers().await, [1, 1]);
}

#[tokio::test]
async fn read_only_transaction_of_the_callers_own_retires_nothing() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut options = TxOpts::default();
    options.with_readonly(true);
    let write =
        async |tx: &mut Connection| tx.exec_drop("INSERT INTO t (n) VALUES (?)", (1,)).await;
    pool.transaction_with(options, write).await.unwrap_err();
    pool.transaction(write).await.unwrap();
    assert_eq!(pool.pool().stats().created, 1);
}

/// A relay whose open connections, once notified, carry nothing more: not even a close.
async fn lossy_link(url: &str, port: u16) -> (String, Arc<Notify>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = listener.local_addr().unwrap().port();
    let silence = Arc::new(Notify::new());
    let link = (url.replace(&format!(":{port}"), &format!(":{own}")), silence.clone());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let silence = silence.clone();
            tokio::spawn(async move {
                let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
                tokio::select! {
                    biased;
                    () = silence.notified() => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    link
}

#[tokio::test]
async fn error_among_unread_rows_hangs_nobody() {
    let mut db = Database::new().await;
    db.run("INSERT INTO t (n) VALUES (1), (2), (3)").await;
    let pool = db.pool_of(1);
    let failing = "SELECT (SELECT 1 FROM t u WHERE u.id <= t.id) FROM t ORDER BY id";
    for reads in 0..3 {
        let mut lease = pool.acquire().await.unwrap();
        let mut rows = lease.exec_iter(failing, ()).await.unwrap();
        for read in 0..reads {
            assert_eq!(rows.next().await.is_ok(), read == 0);
        }
        drop(rows);
        drop(lease);
        assert_eq!(within(SOON, pool.query_first("SELECT 7")).await.unwrap().unwrap(), Some(7));
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn texts_that_differ_only_in_parameter_names_keep_their_types_apart() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut fresh = Conn::from_url(format!("{}?prefer_socket=false", db.url)).await.unwrap();
    pool.exec_drop("SELECT :a + 1", mysql_async::params! { "a" => 2.5 }).await.unwrap();
    let right: Option<Value> = fresh.exec_first("SELECT ? + 1", ("4",)).await.unwrap();
    assert_eq!(pool.exec_first("SELECT ? + 1", ("4",)).await.unwrap(), right);
}

#[tokio::test]
async fn reset_during_a_read_only_window_does_not_outlast_it() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    db.run("SET GLOBAL TRANSACTION READ ONLY").await;
    lease.query_drop("SET @dirty = 1").await.unwrap();
    drop(lease);
    drop(pool.acquire().await.unwrap());
    db.run("SET GLOBAL TRANSACTION READ WRITE").await;
    let write = async |tx: &mut Connection| tx.query_drop("INSERT INTO t (n) VALUES (1)").await;
    let recovery = async {
        while pool.transaction(write).await.is_err() {
            sleep(ms(50)).await;
        }
    };
    assert!(within(SOON, recovery).await.is_some(), "every write still fails");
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

#[tokio::test]
async fn dropped_transaction_that_called_an_unlisted_function_costs_no_connection() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for _ in 0..10 {
        let mut tx = pool.begin().await.unwrap();
        tx.query_drop("INSERT INTO t (n) VALUES (PERIOD_ADD(202601, 1))").await.unwrap();
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn thousand_callers_who_leave_at_any_time_lose_no_slot_and_halve_no_transfer() {
    let mut db = Database::new().await;
    db.run("INSERT INTO t (n) VALUES (0), (0), (0), (0), (0)").await;
    let pool = db.pool_of(8);
    let caller = |number: u64| {
        let pool = pool.clone();
        async move {
            for round in 0..4 {
                let seed = (number * 4 + round).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
                sleep(ms(seed % 2000)).await;
                let (from, to) = (seed % 5 + 1, seed / 5 % 5 + 1);
                let transfer = pool.transaction(async move |tx| {
                    tx.exec_drop("UPDATE t SET n = n - 1 WHERE id = ?", (from,)).await?;
                    let credit = async |tx: &mut Connection| {
                        tx.exec_drop("UPDATE t SET n = n + 1 WHERE id = ?", (to,)).await
                    };
                    tx.transaction(credit).await
                });
                let patience = Duration::from_micros(seed / 25 % 8000);
                if round % 2 == 0 {
                    drop(within(patience, transfer).await);
                } else if let Some(read) =
                    within(patience, pool.exec_first("SELECT ?, SUM(n) FROM t", (seed,))).await
                {
                    assert_eq!(read.unwrap(), Some((seed, 0)));
                }
            }
        }
    };
    for ended in join_all((0..1000).map(|number| tokio::spawn(caller(number)))).await {
        ended.unwrap();
    }
    assert_full_capacity(pool.pool()).await;
    assert_eq!(db.numbers().await.iter().sum::<i32>(), 0);
    assert!(pool.pool().stats().created <= 16, "{:?}", pool.pool().stats());
}
