use futures::StreamExt;

use super::*;

#[tokio::test]
async fn nobody_gets_a_cancelled_statements_row() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    for way in 0..3 {
        let mut lease = pool.acquire().await.unwrap();
        let slow = "SELECT SLEEP(100), 'A'";
        let call = async {
            match way {
                0 => lease.query_drop(slow).await,
                1 => lease.exec_drop(slow, ()).await,
                _ => Ok(lease.raw().await?.query_drop(slow).await?),
            }
        };
        cancel_when_running(&mut db, "SLEEP(100)", call).await;
        for _ in 0..2 {
            let error = lease.query_first::<(u8, String), _>("SELECT 0, 'B'").await.unwrap_err();
            assert!(error.to_string().contains("was cancelled"));
            assert!(lease.ping().await.is_err() && lease.raw().await.is_err());
        }
        drop(lease);
        assert_eq!(pool.query_first("SELECT 0, 'B'").await.unwrap(), Some((0, "B".to_string())));
        assert_eq!(db.running("SLEEP(100)").await, 0);
    }
}

#[tokio::test]
async fn cancelled_queries_do_not_pile_up_on_the_server() {
    let mut db = Database::new().await;
    let pool = db.pool_of(2);
    for turn in 0..20 {
        // Unlike `SLEEP`, this does not notice that its client has gone.
        let endless =
            pool.query_drop(format!("SELECT BENCHMARK(10000000000, SHA2('turn {turn}.', 256))"));
        cancel_when_running(&mut db, &format!("turn {turn}."), endless).await;
        assert!(db.running("BENCHMARK").await <= 2);
    }
    pool.pool().close().await;
    assert_eq!(db.running("BENCHMARK").await, 0);
}

#[tokio::test]
async fn transaction_cancelled_at_each_await_is_all_or_nothing() {
    let mut db = Database::new().await;
    let (pool, proxy) = db.proxied().await;
    proxy.delay(ms(1));
    for polls in 1.. {
        let mut work = Box::pin(async {
            let mut lease = pool.acquire().await.unwrap();
            let both = async |tx: &mut Connection| {
                tx.exec_drop("INSERT INTO t VALUES (1, 1)", ()).await?;
                tx.query_drop("INSERT INTO t VALUES (2, 1)").await
            };
            lease.transaction(both).await.unwrap();
        });
        let mut left = polls;
        let finished = std::future::poll_fn(|cx| {
            let poll = work.as_mut().poll(cx);
            left -= 1;
            if left == 0 { poll.is_ready().into() } else { poll.map(|()| true) }
        });
        let finished = finished.await;
        drop(work);
        pool.query_drop("INSERT INTO t VALUES (3, 2)").await.unwrap();
        let numbers = db.numbers().await;
        assert!(numbers == [1, 1, 2] || (numbers == [2] && !finished), "{numbers:?}");
        db.run("DELETE FROM t").await;
        if finished {
            return assert!(polls > 3);
        }
    }
}

#[tokio::test]
async fn abandoned_rows_are_drained_if_few_and_stopped_if_endless() {
    let mut db = Database::new().await;
    db.run(format!("INSERT INTO t (n) VALUES (0){}", ", (0)".repeat(999))).await;
    let pool = db.pool_of(1);
    for sql in
        ["SELECT id + 100, n, 'x' FROM t LIMIT 5", "SELECT a.id + 100, a.n, 'x' FROM t a, t b, t c"]
    {
        let mut lease = pool.acquire().await.unwrap();
        let id = lease.id();
        lease
            .exec_stream::<(u32, u8, String), _, _>(sql, ())
            .await
            .unwrap()
            .next()
            .await
            .unwrap()
            .unwrap();
        drop(lease);
        let mut next = pool.acquire().await.unwrap();
        assert_eq!((value::<u8>(&mut next, "SELECT 7").await, next.id()), (7, id));
        assert_eq!(db.running(sql).await, 0);
    }
}

#[tokio::test]
async fn session_that_reuses_the_id_after_a_restart_is_not_killed() {
    let mut server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    cancel_when_running(&mut db, "SLEEP(100)", lease.query_drop("SELECT SLEEP(100)")).await;
    server.restart();
    let mut bystander = loop {
        let conn = Conn::from_url(format!("{}?prefer_socket=false", db.url)).await.unwrap();
        assert!(conn.id() <= lease.id());
        if conn.id() == lease.id() {
            break conn;
        }
    };
    drop(lease);
    pool.pool().close().await;
    assert_eq!(status(&mut bystander, "Com_kill").await, 0);
}

#[tokio::test]
async fn unread_results_lose_no_write() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut tx = lease.start_transaction(TxOpts::default()).await.unwrap();
    tx.query_drop("INSERT INTO t (n) VALUES (1), (2)").await.unwrap();
    tx.exec_iter("SELECT id + 100, n, 'x' FROM t", ()).await.unwrap().next().await.unwrap();
    tx.commit().await.unwrap();
    lease
        .query_iter("INSERT INTO t (n) VALUES (3); DO SLEEP(0.2); INSERT INTO t (n) VALUES (4)")
        .await
        .unwrap();
    drop(lease);
    assert_eq!(pool.query::<u8, _>("SELECT n FROM t").await.unwrap(), [1, 2, 3, 4]);
    assert_eq!(db.numbers().await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn borrowers_work_ends_before_its_connection_closes_for_any_reason() {
    let mut db = Database::new().await;
    let script = "INSERT INTO t (n) VALUES (1); DO SLEEP(0.3); INSERT INTO t (n) VALUES (2)";
    for way in 0..3 {
        let pool = Pool::builder(at(&db.url)).ping_timeout(ms(50)).build().unwrap();
        let mut lease = pool.acquire_within(PATIENCE).await.unwrap();
        lease.query_iter(script).await.unwrap();
        match way {
            0 => pool.invalidate(),
            1 => drop(testbed::poll_once(&mut Box::pin(pool.close()))),
            _ => {}
        }
        if way < 2 {
            drop(lease)
        } else {
            Lease::discard(lease)
        }
        pool.close().await;
        assert_eq!(db.numbers().await, [1, 2], "{way}");
        db.run("DELETE FROM t").await;
    }
}

#[tokio::test]
async fn cancelled_work_that_cannot_roll_back_runs_to_its_end() {
    let mut db = Database::new().await;
    db.run("CREATE TABLE loose (n INT) ENGINE = MyISAM; INSERT INTO loose VALUES (0), (0), (0)")
        .await;
    db.run("CREATE PROCEDURE pay() BEGIN INSERT INTO t (n) VALUES (-5); DO SLEEP(0.6); INSERT INTO t (n) VALUES (5); END").await;
    let pool = db.pool_of(1);
    cancel_when_running(&mut db, "SLEEP(0.6)", pool.exec_drop("CALL pay()", ())).await;
    assert_eq!(pool.query::<i32, _>("SELECT n FROM t").await.unwrap(), [-5, 5]);

    let slow = "UPDATE loose SET n = n + 1 + SLEEP(0.2)";
    cancel_when_running(&mut db, slow, pool.query_drop(slow)).await;
    drop(pool.acquire().await.unwrap());
    cancel_when_running(&mut db, slow, pool.transaction(async |tx| tx.query_drop(slow).await))
        .await;
    assert_eq!(pool.query::<i32, _>("SELECT n FROM loose").await.unwrap(), [2, 2, 2]);
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn cancelled_write_in_a_transaction_is_stopped_and_keeps_its_connection() {
    let mut db = Database::new().await;
    let (pool, slow) = (db.pool_of(1), "INSERT INTO t (n) VALUES (SLEEP(100))");
    cancel_when_running(&mut db, slow, pool.transaction(async |tx| tx.query_drop(slow).await))
        .await;
    assert_eq!(pool.query_first("SELECT COUNT(*) FROM t").await.unwrap(), Some(0));
    assert_eq!((db.running(slow).await, pool.pool().stats().created), (0, 1));
}

#[tokio::test]
async fn statement_that_cannot_be_stopped_keeps_its_slot() {
    for limit in [0, 4] {
        let mut db = Database::new().await;
        let (url, name) = (db.account("SELECT, INSERT").await, db.name.clone());
        db.run(format!("ALTER USER {name}@localhost WITH MAX_USER_CONNECTIONS {limit}")).await;
        db.run("CREATE TABLE gate (n INT); INSERT INTO gate VALUES (0)").await;
        db.run("CREATE TRIGGER waits BEFORE INSERT ON t FOR EACH ROW UPDATE gate SET n = n + 1")
            .await;
        let pool = pool_of(4, at(url));
        fill(pool.pool(), 4).await;
        db.run("BEGIN; UPDATE gate SET n = 1").await;
        let insert =
            async |tx: &mut Connection| tx.query_drop("INSERT INTO t (n) VALUES (1)").await;
        // Long enough for the pool to look for them twice, and not find them in the process list.
        for _ in 0..6 {
            join_all((0..8).map(|_| within(ms(550), pool.transaction(insert)))).await;
            assert!(db.running("UPDATE gate").await <= 4);
        }
        assert_eq!((db.running("UPDATE gate").await, pool.pool().stats().created), (4, 4));
        db.run("COMMIT").await;
        assert_full_capacity(pool.pool()).await;
        assert!(db.numbers().await.is_empty());
    }
}

#[tokio::test]
async fn cancelled_short_reads_cost_no_connection() {
    let db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    let pool = pool_of(1, at(proxy.url(&db.url)));
    let mut cancelled = 0;
    while cancelled < 100 {
        let mut lease = pool.acquire().await.unwrap();
        let read = lease.query_drop("SELECT SLEEP(0.015)");
        cancelled += u8::from(within(ms(1), read).await.is_none());
    }
    assert_eq!(pool.query_first("SELECT 7").await.unwrap(), Some(7));
    // On a busy machine a read may outlast its grace, and the one extra connection is then opened.
    assert!(pool.pool().stats().created == 1 && proxy.accepted() <= 3);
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
