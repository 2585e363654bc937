use futures::StreamExt;

use super::*;

/// Cancels `call` once the server is running a statement that has `text`.
async fn cancel_when_running<T>(db: &mut Database, text: &str, call: impl Future<Output = T>) {
    tokio::select! {
        _ = call => panic!("it ended by itself"),
        () = async { eventually!(db.running(text).await > 0) } => {}
    }
}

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
                _ => lease.raw().await?.query_drop(slow).await,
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
    for (sql, is_kept) in [
        ("SELECT id + 100, n, 'x' FROM t LIMIT 5", true),
        ("SELECT a.id + 100, a.n, 'x' FROM t a, t b, t c, t d", false),
    ] {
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
        assert_eq!((value::<u8>(&mut next, "SELECT 7").await, next.id() == id), (7, is_kept));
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
