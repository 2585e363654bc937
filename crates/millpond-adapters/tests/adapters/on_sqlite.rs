use std::sync::{Arc, Barrier};

use r2d2_sqlite::SqliteConnectionManager;

use super::*;

#[tokio::test]
async fn tasks_and_threads_share_a_database_within_the_bound() {
    let folder = tempfile::tempdir().unwrap();
    let manager = SqliteConnectionManager::file(folder.path().join("app.db")).with_init(|sqlite| {
        sqlite.busy_timeout(PATIENCE)?;
        sqlite.execute_batch("PRAGMA synchronous = OFF")
    });
    let pool = Pool::builder(R2d2::new(manager)).max_size(3).acquire_timeout(PATIENCE);
    let pool = pool.ping_timeout(PATIENCE).build().unwrap();
    pool.run_blocking(|sqlite| sqlite.execute("CREATE TABLE t (n INT)", []))
        .await
        .unwrap()
        .unwrap();

    let mut writers = tokio::task::JoinSet::new();
    for n in 1..=50 {
        let pool = pool.clone();
        let insert = move |sqlite: &mut r2d2_sqlite::rusqlite::Connection| {
            sqlite.execute("INSERT INTO t VALUES (?)", [n]).unwrap()
        };
        match n % 2 {
            0 => writers.spawn(async move { pool.run_blocking(insert).await.unwrap() }),
            _ => writers.spawn_blocking(move || insert(&mut pool.acquire_blocking().unwrap())),
        };
    }
    assert_eq!(writers.join_all().await, [1; 50]);
    let sum =
        pool.run_blocking(|sqlite| sqlite.query_row("SELECT SUM(n) FROM t", [], |row| row.get(0)));
    assert_eq!(sum.await.unwrap(), Ok(1275));
    assert!(pool.stats().created <= 3);
}

#[tokio::test]
async fn connect_that_blocks_stalls_no_executor() {
    let barrier = Arc::new(Barrier::new(2));
    let in_connect = barrier.clone();
    let manager = SqliteConnectionManager::memory().with_init(move |_| {
        in_connect.wait();
        Ok(())
    });
    let pool = Pool::builder(R2d2::new(manager)).max_size(1).build().unwrap();
    assert!(tokio::time::timeout(ms(50), pool.acquire()).await.is_err());
    barrier.wait();
    assert_full_capacity(&pool).await;
}
