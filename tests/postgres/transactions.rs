//! Transactions commit whole or not at all.

use super::*;

#[tokio::test]
async fn commit_of_an_aborted_transaction_fails() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let ignores_error = pool.transaction(async |tx| {
        tx.execute(INSERT, &[&1]).await?;
        _ = tx.execute("SELECT 1 / 0", &[]).await;
        Ok::<_, Error>(())
    });
    let error = ignores_error.await.unwrap_err();
    assert!(matches!(
        error,
        Error::TransactionEnded { code: Some(SqlState::DIVISION_BY_ZERO), .. }
    ));
    assert_eq!(db.numbers().await, [0; 0]);
}

#[tokio::test]
async fn no_statement_can_commit_a_part_of_a_transaction() {
    let db = Database::new().await;
    let tx = db.pool_of(1).begin().await.unwrap();
    tx.execute(INSERT, &[&1]).await.unwrap();
    for sql in [
        "COMMIT",
        "/* ; */ end",
        "SELECT 1; COMMIT AND CHAIN",
        "ROLLBACK; INSERT INTO t VALUES (2)",
    ] {
        assert!(matches!(tx.batch_execute(sql).await, Err(Error::BreaksTransaction(_))), "{sql}");
    }
    tx.rollback().await.unwrap();
    assert_eq!(db.numbers().await, [0; 0]);
}

#[tokio::test]
async fn transactions_nest_in_each_other_and_in_a_raw_begin() {
    let db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    let mut outer = lease.transaction().await.unwrap();
    for n in 1..=3 {
        let inner = outer.transaction().await.unwrap();
        inner.execute(INSERT, &[&n]).await.unwrap();
        match n {
            1 => drop(inner),
            2 => assert!(
                inner.batch_execute("SELEC").await.is_err() && inner.commit().await.is_err()
            ),
            _ => inner.commit().await.unwrap(),
        }
    }
    assert!(outer.build_transaction().read_only(true).start().await.is_err());
    outer.commit().await.unwrap();

    lease.batch_execute("BEGIN; INSERT INTO t VALUES (4)").await.unwrap();
    lease.in_transaction(async |tx| tx.execute(INSERT, &[&5]).await).await.unwrap();
    lease.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(db.numbers().await, [3]);
}

#[tokio::test]
async fn dropped_transaction_frees_its_locks_while_the_lease_is_still_held() {
    let db = Database::new().await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    lease.transaction().await.unwrap().execute(INSERT, &[&1]).await.unwrap();
    eventually!(db.sessions("state = 'idle'").await == 1);
    lease.execute(INSERT, &[&2]).await.unwrap();
    assert_eq!(db.numbers().await, [2]);
}

#[tokio::test]
async fn closure_starts_over_after_a_deadlock_or_a_serialization_failure() {
    let db = Database::new().await;
    let pool = db.pool_of(2);
    let lock = "SELECT pg_advisory_xact_lock($1::int)";
    for (level, first, second) in [
        (IsolationLevel::ReadCommitted, lock, "SELECT pg_advisory_xact_lock(1 - $1::int)"),
        (IsolationLevel::Serializable, "SELECT FROM t WHERE n <> $1", INSERT),
    ] {
        let (runs, both) = (AtomicUsize::new(0), tokio::sync::Barrier::new(2));
        let rival = async |n: i32| {
            let work = async |tx: &mut Connection| {
                tx.execute(first, &[&n]).await?;
                if runs.fetch_add(1, SeqCst) < 2 {
                    both.wait().await;
                }
                tx.in_transaction(async |inner| inner.execute(second, &[&n]).await).await
            };
            pool.transaction_with(TransactionOptions::new().isolation_level(level), work)
                .await
                .unwrap()
        };
        tokio::join!(rival(0), rival(1));
        assert!(runs.into_inner() > 2);
    }
    assert_eq!(db.numbers().await, [0, 1]);
}

#[tokio::test]
async fn commit_that_the_server_refuses_leaves_the_lease_outside_any_transaction() {
    let db = Database::new().await;
    db.run("ALTER TABLE t ADD UNIQUE (n) INITIALLY DEFERRED").await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    let twice =
        lease.in_transaction(async |tx| tx.batch_execute("INSERT INTO t VALUES (1), (1)").await);
    assert_eq!(code(twice.await), "23505");
    lease.in_transaction(async |tx| tx.execute(INSERT, &[&2]).await).await.unwrap();
    assert_eq!(db.numbers().await, [2]);
}

#[tokio::test]
async fn transaction_cancelled_at_any_await_is_whole_or_absent_and_leaves_none_open() {
    let db = Database::new().await;
    let (pool, proxy) = db.proxied(1).await;
    proxy.delay(ms(1));
    let mut lease = pool.acquire().await.unwrap();
    for n in 1..=30 {
        let work = lease.in_transaction(async |tx| {
            tx.execute(INSERT, &[&n]).await?;
            tx.in_transaction(async |inner| inner.execute(INSERT, &[&-n]).await).await
        });
        within(ms(n as u64 - 1), work).await.transpose().unwrap();
        lease.execute(INSERT, &[&0]).await.unwrap();
        let numbers = db.numbers().await;
        assert_eq!(numbers.iter().sum::<i32>(), 0);
        assert_eq!(numbers.iter().filter(|&&it| it == 0).count(), n as usize);
    }
}

#[tokio::test]
async fn closure_whose_commit_may_have_run_is_not_repeated() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.5); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    .await;
    let pool = pool_of(1, at(&db.url).statement_timeout(ms(1000)));
    let work = pool.transaction(async |tx| {
        let loses = "DO 'BEGIN RAISE deadlock_detected; END'";
        assert_eq!(
            code(tx.in_transaction(async |inner| inner.batch_execute(loses).await).await),
            "40P01"
        );
        tx.execute(INSERT, &[&1]).await
    });
    assert_eq!(work.await.unwrap_err().outcome(), Outcome::Unknown);
    pool.close().await;
    assert_eq!(db.numbers().await, [1]);
}

#[tokio::test]
async fn savepoint_whose_commit_is_cancelled_leaves_the_outer_transaction_usable() {
    let db = Database::new().await;
    let (pool, proxy) = db.proxied(1).await;
    proxy.delay(ms(20));
    let mut tx = pool.begin().await.unwrap();
    let inner = tx.transaction().await.unwrap();
    inner.execute(INSERT, &[&1]).await.unwrap();
    _ = poll_once(&mut Box::pin(inner.commit()));
    tx.execute(INSERT, &[&2]).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(db.numbers().await, [1, 2]);
}

#[tokio::test]
async fn savepoint_can_be_rolled_back_to_by_its_name_which_stays_a_name() {
    let db = Database::new().await;
    let mut tx = db.pool_of(1).begin().await.unwrap();
    for (name, in_sql) in [("Step", "Step"), ("a\"; COMMIT", "\"a\"\"; COMMIT\"")] {
        let inner = tx.savepoint(name).await.unwrap();
        inner.execute(INSERT, &[&1]).await.unwrap();
        inner.batch_execute(&format!("ROLLBACK TO {in_sql}")).await.unwrap();
        inner.execute(INSERT, &[&2]).await.unwrap();
        inner.commit().await.unwrap();
    }
    tx.savepoint("dropped").await.unwrap().execute(INSERT, &[&3]).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(db.numbers().await, [2, 2]);
}
