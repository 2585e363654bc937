use futures::TryStreamExt;
use mysql_async::IsolationLevel;

use super::*;

/// The same source must compile and agree on the client's connection and on a lease.
macro_rules! program {
    ($conn:ident) => {{
        $conn.query_drop("DELETE FROM t").await?;
        let rows = (1..=3).map(|n| params! { "id" => n, "n" => n * 10 });
        $conn.exec_batch("INSERT INTO t VALUES (:id, :n)", rows).await?;
        $conn.exec_batch("DELETE FROM t WHERE id = ?", Vec::<(u8,)>::new()).await?;
        let all = String::from("SELECT n FROM t ORDER BY id");
        let above = $conn.prep("SELECT n FROM t WHERE id > ? ORDER BY id").await?;
        let mut seen: Vec<i32> = $conn.query(&all).await?;
        seen.extend($conn.query_first::<i32, _>(&all).await?);
        seen.extend($conn.query_map(&all, |n: i32| -n).await?);
        seen.push($conn.query_fold(&all, 0, |sum, n: i32| sum + n).await?);
        seen.extend($conn.query_iter(&all).await?.collect::<i32>().await?);
        seen.extend($conn.query_stream::<i32, _>(&all).await?.try_collect::<Vec<_>>().await?);
        seen.extend($conn.exec::<i32, _, _>(&above, (1,)).await?);
        seen.extend(
            $conn
                .exec_first::<i32, _, _>(
                    "SELECT n FROM t WHERE id IN (:a, :a)",
                    params! { "a" => 2 },
                )
                .await?,
        );
        seen.extend($conn.exec_map(&above, (2,), |n: i32| n + seen.len() as i32).await?);
        seen.push(
            $conn.exec_fold(&above, (0,), above.num_params().into(), |sum, n: i32| sum + n).await?,
        );
        seen.extend(
            $conn.exec_iter(&above, (0,)).await?.next().await?.map(mysql_async::from_row::<i32>),
        );
        seen.extend(
            $conn.exec_stream::<i32, _, _>(&above, (1,)).await?.try_collect::<Vec<_>>().await?,
        );
        $conn.close(above).await?;
        $conn.ping().await?;
        let mut tx = $conn.start_transaction(TxOpts::default()).await?;
        tx.exec_drop("UPDATE t SET n = 0", ()).await?;
        seen.push(tx.affected_rows() as i32);
        drop(tx);
        seen.extend($conn.query::<i32, _>(all).await?);
        mysql_async::Result::Ok(seen)
    }};
}

#[tokio::test(flavor = "multi_thread")]
async fn code_for_the_client_runs_unchanged_on_a_lease() {
    let db = Database::new().await;
    let (pool, mut conn) = (db.pool_of(1), db.admin);
    let expected = async { program!(conn) }.await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    let seen = tokio::spawn(async move { program!(lease) }).await.unwrap().unwrap();
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn use_through_the_clients_traits_or_the_raw_connection_is_dirty() {
    async fn generic(conn: &mut impl Queryable) {
        let statement = conn.prep("SET @v = ?").await.unwrap();
        conn.exec_batch("DELETE FROM t WHERE id = ?", [(1,)]).await.unwrap();
        conn.exec_drop(&statement, (1,)).await.unwrap();
        conn.close(statement).await.unwrap();
    }
    let pool = Database::new().await.pool_of(1);
    for way in 0..3 {
        let mut lease = pool.acquire().await.unwrap();
        match way {
            0 => generic(&mut *lease).await,
            1 => generic(lease.raw().await.unwrap()).await,
            _ => "SET @v = ?".with((1,)).ignore(&mut *lease).await.unwrap(),
        }
        assert_eq!(value::<u8>(&mut lease, "SELECT @v").await, 1);
        drop(lease);
        assert_eq!(pool.query_first("SELECT @v IS NULL").await.unwrap(), Some(true));
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn closure_commits_on_ok_and_rolls_back_otherwise() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    let task = tokio::spawn(async move {
        let mut lease = pool.acquire().await.unwrap();
        let insert = String::from("INSERT INTO t (n) VALUES (?)");
        for n in [1, -2, 3] {
            let outcome = lease.transaction(async |tx| {
                tx.exec_drop(&insert, (n,)).await?;
                tx.start_transaction(TxOpts::default()).await?.commit().await?;
                Ok::<_, Box<dyn std::error::Error + Send + Sync>>(u8::try_from(n)?)
            });
            assert_eq!(outcome.await.is_ok(), n > 0);
        }
    });
    task.await.unwrap();
    assert_eq!(db.numbers().await, [1, 3]);
}

#[tokio::test]
async fn transaction_options_apply_to_that_transaction_alone() {
    let mut db = Database::new().await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut options = TxOpts::new();
    options.with_isolation_level(IsolationLevel::ReadCommitted).with_readonly(true);
    let mut tx = lease.start_transaction(options).await.unwrap();
    assert_eq!(value::<u8>(&mut tx, "SELECT COUNT(*) FROM t").await, 0);
    db.run("INSERT INTO t (n) VALUES (1)").await;
    assert_eq!(value::<u8>(&mut tx, "SELECT COUNT(*) FROM t").await, 1);
    assert!(tx.query_drop("DELETE FROM t").await.is_err());
    tx.rollback().await.unwrap();

    let options = TxOpts::new().with_consistent_snapshot(true).with_readonly(false).clone();
    let mut tx = lease.start_transaction(options).await.unwrap();
    db.run("INSERT INTO t (n) VALUES (2)").await;
    assert_eq!(value::<u8>(&mut tx, "SELECT COUNT(*) FROM t").await, 1);
    drop(tx);
    drop(lease);
    assert_eq!(
        pool.pool().stats().closed.total(),
        0,
        "one's own read-only transaction is no failover"
    );
}
