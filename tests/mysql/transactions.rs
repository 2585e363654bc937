use millpond_mysql::Result;
use tokio::sync::Notify;

use super::*;

const INSERT: &str = "INSERT INTO t (n) VALUES (?)";

/// Makes `tx` lose a deadlock in its second statement, which `how` runs.
async fn lose_deadlock(
    db: &mut Database,
    tx: &mut Connection,
    how: usize,
) -> millpond_mysql::Result<()> {
    tx.query_drop("UPDATE duel SET n = n + 1 WHERE id = 1").await?;
    // The server rolls back the side that has changed less.
    db.run("BEGIN; UPDATE duel SET n = n + 1 WHERE id > 1").await;
    let second = "SELECT n FROM duel WHERE id = 2 FOR UPDATE";
    let own = async {
        match how {
            0 => tx.query_drop(second).await,
            1 => tx.exec_iter(second, ()).await?.drop_result().await,
            2 => Ok(Queryable::exec_drop(tx, second, ()).await?),
            _ => Ok(tx.raw().await?.query_drop(second).await?),
        }
    };
    tokio::join!(own, db.run("UPDATE duel SET n = n + 1 WHERE id = 1; ROLLBACK")).0
}

async fn with_duel() -> Database {
    let mut db = Database::new().await;
    let rows: Vec<_> = (1..30).map(|id| format!("({id}, 0)")).collect();
    db.run(format!(
        "CREATE TABLE duel (id INT PRIMARY KEY, n INT); INSERT INTO duel VALUES {}",
        rows.join(",")
    ))
    .await;
    db
}

#[tokio::test]
async fn transaction_that_the_server_has_ended_takes_no_more_statements_and_no_commit() {
    let mut db = with_duel().await;
    db.run("CREATE PROCEDURE undoes() ROLLBACK").await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    for how in 0..6 {
        let outcome = lease.transaction(async |tx| {
            tx.exec_drop(INSERT, (-5,)).await?;
            match how {
                4 => tx.query_drop("CALL undoes()").await?,
                5 => tx.query_drop("ROLLBACK").await?,
                _ => assert_eq!(
                    lose_deadlock(&mut db, tx, how).await.unwrap_err().code(),
                    Some(1213)
                ),
            }
            let credit = tx.exec_drop(INSERT, (5,)).await.unwrap_err();
            // Where the driver has not seen why it ended, it may have been committed.
            assert_eq!(credit.outcome(), if how < 3 { Outcome::NotRun } else { Outcome::Unknown });
            Ok(())
        });
        assert!(matches!(outcome.await, Err(Error::TransactionEnded { .. })), "{how}");
        assert!(db.numbers().await.is_empty());
    }
    lease.transaction(async |tx| tx.exec_drop(INSERT, (1,)).await).await.unwrap();
    assert_eq!(db.numbers().await, [1]);
}

#[tokio::test]
async fn lock_timeout_ends_a_transaction_only_where_the_server_says_so() {
    let server = MySqlServer::with_options(&["--innodb-rollback-on-timeout"]);
    for (mut db, is_ended) in [(Database::on(&server).await, true), (Database::new().await, false)]
    {
        let pool = pool_of(1, at(&db.url).setup("SET innodb_lock_wait_timeout = 1"));
        db.run("BEGIN; INSERT INTO t VALUES (1, 0)").await;
        let mut tx = pool.begin().await.unwrap();
        tx.query_drop("INSERT INTO t VALUES (2, 2)").await.unwrap();
        assert_eq!(
            tx.query_drop("INSERT INTO t VALUES (1, 1)").await.unwrap_err().code(),
            Some(1205)
        );
        assert_eq!(tx.query_drop("INSERT INTO t VALUES (3, 3)").await.is_err(), is_ended);
        assert_eq!(tx.commit().await.is_err(), is_ended);
        db.run("ROLLBACK").await;
        assert_eq!(db.numbers().await, if is_ended { vec![] } else { vec![2, 3] });
    }
}

#[tokio::test]
async fn nothing_commits_a_part_of_a_transaction() {
    let mut db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    lease.query_drop("BEGIN; INSERT INTO t (n) VALUES (1)").await.unwrap();
    lease.transaction(async |tx| tx.exec_drop(INSERT, (2,)).await).await.unwrap();
    lease.query_drop("ROLLBACK").await.unwrap();

    for sql in [
        "CREATE TABLE u (n INT)",
        "TRUNCATE t",
        "COMMIT",
        "BEGIN",
        "LOCK TABLES t READ",
        "SET autocommit = 1",
        "DO 1; DROP TABLE t",
    ] {
        let outcome = lease.transaction(async |tx| {
            tx.exec_drop(INSERT, (3,)).await?;
            tx.query_drop(sql).await
        });
        assert!(matches!(outcome.await, Err(Error::BreaksTransaction(_))), "{sql}");
    }
    let both = lease.transaction(async |tx| {
        tx.query_drop("INSERT INTO t (n) VALUES (4); DROP TABLE IF EXISTS u").await
    });
    assert!(matches!(both.await, Err(Error::BreaksTransaction(_))));

    lease.query_drop("SET autocommit = 0; INSERT INTO t (n) VALUES (5)").await.unwrap();
    assert!(matches!(
        lease.start_transaction(TxOpts::default()).await,
        Err(Error::BreaksTransaction(_))
    ));
    drop(lease);
    assert!(db.numbers().await.is_empty());
}

#[tokio::test]
async fn migration_works_and_its_writes_are_still_all_or_nothing() {
    let mut db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    for (n, commits) in [(1, false), (2, true)] {
        let mut tx = lease.start_transaction(TxOpts::default()).await.unwrap();
        tx.query_drop("SELECT COUNT(*) FROM t").await.unwrap();
        tx.query_drop("CREATE TABLE t (n INT)").await.unwrap_err();
        tx.query_drop(format!("CREATE TABLE u{n} (n INT)")).await.unwrap();
        tx.query_drop(format!("ALTER TABLE u{n} ADD m INT; INSERT INTO t (n) VALUES ({n})"))
            .await
            .unwrap();
        tx.exec_drop(INSERT, (n,)).await.unwrap();
        if commits {
            tx.commit().await.unwrap();
        }
    }
    lease.exec_drop(INSERT, (3,)).await.unwrap();
    assert_eq!(db.numbers().await, [2, 2, 3]);
}

#[tokio::test]
async fn nested_transaction_is_a_savepoint() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    for commits in [false, true] {
        let mut outer = pool.begin().await.unwrap();
        outer.transaction(async |tx| tx.exec_drop(INSERT, (1,)).await).await.unwrap();
        let failing = outer.transaction(async |tx| {
            tx.transaction(async |tx| tx.exec_drop(INSERT, (2,)).await).await?;
            tx.query_drop("SELECT nonsense").await
        });
        failing.await.unwrap_err();
        let mut dropped = outer.start_transaction(TxOpts::default()).await.unwrap();
        dropped.exec_drop(INSERT, (3,)).await.unwrap();
        drop(dropped);
        assert!(outer.start_transaction(TxOpts::new().with_readonly(true).clone()).await.is_err());
        outer.exec_drop(INSERT, (4,)).await.unwrap();
        if commits {
            outer.commit().await.unwrap();
        }
    }
    assert_eq!(db.numbers().await, [1, 4]);
}

#[tokio::test]
async fn handle_starts_a_transaction_over_after_a_deadlock_a_bounded_number_of_times() {
    let db = tokio::sync::Mutex::new(with_duel().await);
    let pool = db.lock().await.pool_of(1);
    for (deadlocks, runs, succeeds) in [(2, 3, true), (usize::MAX, 8, false)] {
        let tries = AtomicUsize::new(0);
        let options =
            TxOpts::new().with_isolation_level(mysql_async::IsolationLevel::ReadCommitted).clone();
        let outcome = pool.transaction_with(options, async |tx| {
            tx.exec_drop(INSERT, (1,)).await?;
            if tries.fetch_add(1, SeqCst) < deadlocks {
                lose_deadlock(&mut *db.lock().await, tx, 0).await?;
            }
            Ok::<_, Box<dyn std::error::Error>>(())
        });
        assert_eq!((outcome.await.is_ok(), tries.into_inner()), (succeeds, runs));
        assert_eq!(db.lock().await.numbers().await, [1]);
    }
}

#[tokio::test]
async fn commit_begins_no_other_transaction_whatever_the_completion_type() {
    let mut db = Database::new().await;
    let mut lease =
        pool_of(1, at(&db.url).setup("SET completion_type = 'CHAIN'")).acquire().await.unwrap();
    lease.transaction(async |tx| tx.exec_drop(INSERT, (1,)).await).await.unwrap();
    lease.exec_drop(INSERT, (2,)).await.unwrap();
    assert_eq!(db.numbers().await, [1, 2]);
}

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
    let mut middles = vec!["PREPARE s FROM 'CREATE TABLE a (n INT)'; EXECUTE s"];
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

/// The first attempt loses a deadlock over the rows 1 and 2, in `second`.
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
async fn dropped_transaction_that_called_an_unlisted_function_costs_no_connection() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for _ in 0..10 {
        let mut tx = pool.begin().await.unwrap();
        tx.query_drop("INSERT INTO t (n) VALUES (PERIOD_ADD(202601, 1))").await.unwrap();
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn handles_transaction_clears_its_insert_id_with_its_commit() {
    let mut db = Database::new().await;
    let pool = informed(db.pool_of(1)).await;
    let mut resets = Vec::new();
    for n in 0..5 {
        let before = pool.pool().stats().resets;
        let insert = async |tx: &mut Connection| {
            tx.exec_drop("INSERT INTO t (n) VALUES (?)", (n,)).await.map(|()| tx.last_insert_id())
        };
        assert!(pool.transaction(insert).await.unwrap().is_some());
        let mut lease = pool.acquire().await.unwrap();
        resets.push(pool.pool().stats().resets - before);
        assert_eq!(value::<u64>(&mut lease, "SELECT LAST_INSERT_ID()").await, 0);
    }
    // A reading of the catalogue may come in between.
    assert_eq!((resets.into_iter().min(), db.numbers().await), (Some(0), vec![0, 1, 2, 3, 4]));
}
