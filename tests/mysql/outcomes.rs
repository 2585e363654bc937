//! What an error says of whether its statement ran, and what it leaves behind.

use futures::StreamExt;

use super::*;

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
async fn oversized_statement_harms_nobody() {
    let server = MySqlServer::with_options(&["--max-allowed-packet=1M"]);
    let mut db = Database::on(&server).await;
    let pool = db.pool_of(1);
    let big = "x".repeat(2 << 20);
    pool.exec_drop("INSERT INTO t (n) VALUES (LENGTH(?))", (big,)).await.unwrap_err();
    pool.query_drop("INSERT INTO t (n) VALUES (1)").await.unwrap();
    assert_eq!(db.numbers().await, [1]);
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
async fn stream_gives_every_row_that_came_before_its_error() {
    let mut db = Database::new().await;
    db.run(format!("INSERT INTO t (n) VALUES (0){}", ", (0)".repeat(99))).await;
    let failing = "SELECT (SELECT id FROM t u WHERE u.id = t.id OR t.id > 40) FROM t ORDER BY id";
    let pool = db.pool_of(1);
    let owned: Vec<_> = pool.query_stream::<u8, _>(failing).await.unwrap().collect().await;
    let mut lease = pool.acquire().await.unwrap();
    let borrowed: Vec<_> = lease.query_stream::<u8, _>(failing).await.unwrap().collect().await;
    for mut rows in [owned, borrowed] {
        assert_eq!(rows.pop().unwrap().unwrap_err().code(), Some(1242));
        assert!(rows.into_iter().map(Result::unwrap).eq(1..=40));
    }
}
