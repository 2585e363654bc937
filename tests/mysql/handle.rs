use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_shot_writes_say_what_they_did() {
    let pool = MySqlPool::connect(Database::new().await.url).await.unwrap();
    let task = tokio::spawn(async move {
        let written = pool.exec_drop("INSERT INTO t (n) VALUES (?), (?)", (5, 6)).await.unwrap();
        assert_eq!((written.affected_rows, written.last_insert_id), (2, Some(1)));
        let written = pool.query_drop("UPDATE t SET n = 7 WHERE n = 6").await.unwrap();
        assert_eq!((written.affected_rows, written.last_insert_id), (1, None));
        assert_eq!(pool.query::<u8, _>("SELECT n FROM t").await.unwrap(), [5, 7]);
        assert_eq!(pool.exec::<u8, _, _>("SELECT n FROM t WHERE n > ?", (5,)).await.unwrap(), [7]);
        assert!(matches!(pool.query_drop("SELECT nonsense").await, Err(Error::Client(_))));
        assert!(matches!(pool.exec_drop("SELECT ?", ()).await, Err(Error::Client(_))));
        assert_eq!(
            pool.exec_first("SELECT ?", ("'; --",)).await.unwrap(),
            Some("'; --".to_string())
        );
    });
    task.await.unwrap();
}

#[tokio::test]
async fn statements_that_need_a_lease_are_refused() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE opens() BEGIN START TRANSACTION; INSERT INTO t (n) VALUES (1); END")
        .await;
    let pool = db.pool_of(1);
    for sql in [
        "begin",
        "/* */ START TRANSACTION",
        "COMMIT",
        "SET @a = 1",
        "USE app",
        "LOCK TABLES t READ",
        "CALL opens(@result)",
        "SELECT GET_LOCK('job', 0)",
        "DO RELEASE_LOCK('job')",
        "SELECT * FROM t FOR UPDATE SKIP LOCKED",
        "SELECT LAST_INSERT_ID()",
        "SELECT FOUND_ROWS()",
        "SHOW WARNINGS",
        "SAVEPOINT s",
        "FLUSH TABLES t WITH READ LOCK",
    ] {
        let error = pool.query_drop(sql).await.unwrap_err();
        assert!(
            matches!(error, Error::NeedsLease(_)) && error.to_string().contains("`acquire`"),
            "{sql}"
        );
    }
    let error = pool.query_drop("CALL opens()").await.unwrap_err();
    assert!(matches!(error, Error::LeftTransactionOpen) && error.to_string().contains("`acquire`"));
    pool.query_drop("SET @a = 2; INSERT INTO t (n) VALUES (@a)").await.unwrap();
    assert_eq!(db.numbers().await, [2]);
}

#[tokio::test]
async fn read_on_a_dead_connection_is_tried_once_more_and_nothing_else_is() {
    let mut db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    let pool = pool_of(4, at(proxy.url(&db.url)));
    let kill_all = async || {
        fill(pool.pool(), 4).await;
        proxy.cut();
        eventually!(proxy.open() == 0);
    };
    kill_all().await;
    assert_eq!(pool.exec_first("SELECT ?", (7,)).await.unwrap(), Some(7));
    for sql in ["INSERT INTO t (n) VALUES (SLEEP(0.5))", "SELECT @v := SLEEP(0.5)"] {
        let (lost, ()) = tokio::join!(pool.query_drop(sql), async {
            eventually!(db.running(sql).await == 1);
            proxy.cut();
        });
        let error = lost.unwrap_err();
        assert!(matches!(error, Error::OutcomeUnknown(_)) && error.to_string().contains("unknown"));
        assert_eq!(error.outcome(), Outcome::Unknown);
        eventually!(db.running(sql).await == 0);
    }
    assert_eq!(db.numbers().await, [0]);

    let id: u32 = pool.query_first("SELECT CONNECTION_ID()").await.unwrap().unwrap();
    db.run(format!("KILL {id}")).await;
    eventually!(db.admin.query_drop(format!("KILL {id}")).await.is_err());
    assert_ne!(pool.query_first("SELECT CONNECTION_ID()").await.unwrap(), Some(id));
}

#[tokio::test]
async fn one_shot_statement_is_held_under_its_callers_line() {
    let pool = Database::new().await.pool_of(1);
    let (slow, line) = (pool.query_drop("SELECT SLEEP(100)"), line!());
    let place = format!("{}:{line}", file!());
    tokio::select! {
        _ = slow => panic!("it ended by itself"),
        () = async { eventually!(pool.pool().report().slots.iter().flat_map(|slot| &slot.holder).any(|holder| holder.name == place)) } => {}
    }
    pool.pool().close().await;
}

#[tokio::test]
async fn read_that_an_administrator_kills_stays_dead() {
    let mut db = Database::new().await;
    let (pool, slow) = (db.pool_of(1), "SELECT BENCHMARK(10000000000, SHA2('killed', 256))");
    let id: u32 = pool.query_first("SELECT CONNECTION_ID()").await.unwrap().unwrap();
    let (killed, ()) = tokio::join!(pool.query_drop(slow), async {
        eventually!(db.running(slow).await == 1);
        sleep(ms(1500)).await;
        db.run(format!("KILL {id}")).await;
    });
    assert!(killed.is_err());
    eventually!(db.running(slow).await == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn owned_stream_reports_its_error_at_once_and_frees_its_lease_at_its_end() {
    use futures::TryStreamExt;
    let mut db = Database::new().await;
    db.run("INSERT INTO t (n) VALUES (1), (2), (3)").await;
    let pool = db.pool_of(1);
    for (sql, code) in
        [("SELECT nonsense", 1054), ("SELECT (SELECT a.n FROM t a WHERE a.n >= t.n) FROM t", 1242)]
    {
        assert_eq!(pool.query_stream::<u8, _>(sql).await.unwrap_err().code(), Some(code));
    }
    let mut rows = pool.exec_stream::<u8, _, _>("SELECT n FROM t WHERE n > ?", (1,)).await.unwrap();
    assert_eq!(rows.columns_ref()[0].name_str(), "n");
    let read =
        tokio::spawn(async move { ((&mut rows).try_collect::<Vec<_>>().await.unwrap(), rows) });
    let (numbers, _ended) = read.await.unwrap();
    assert_eq!(numbers, [2, 3]);
    drop(pool.query_stream::<u8, _>("SELECT n FROM t").await.unwrap());
    let none = pool.query_stream::<u8, _>("SELECT n FROM t WHERE FALSE").await.unwrap();
    assert!(none.try_collect::<Vec<_>>().await.unwrap().is_empty());
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_function_and_one_from_serve_the_handle_a_lease_and_a_transaction() {
    use millpond_mysql::Executor;
    #[derive(Debug)]
    struct Own(#[expect(dead_code, reason = "only printed")] Error);
    impl From<Error> for Own {
        fn from(error: Error) -> Self {
            Self(error)
        }
    }
    async fn add(db: impl Into<Executor<'_>>, numbers: &[u8]) -> Result<Vec<u8>, Own> {
        let mut db = db.into();
        db.exec_batch("INSERT INTO t (n) VALUES (?)", numbers.iter().map(|n| (n,))).await?;
        db.transaction(async |tx| tx.query_drop("UPDATE t SET n = n + 1").await).await?;
        Ok(db.exec_map("SELECT n FROM t WHERE n > ?", (0,), |n: u8| n).await?)
    }

    let pool = Database::new().await.pool_of(1);
    let task = tokio::spawn(async move {
        add(&pool, &[1]).await?;
        pool.transaction(async |tx| add(tx, &[1]).await).await?;
        let mut tx = pool.begin().await?;
        add(&mut tx, &[1]).await?;
        tx.commit().await?;
        let mut lease = pool.acquire().await?;
        Ok::<_, Own>((add(&mut lease, &[1]).await?, prepares(&mut lease).await))
    });
    assert_eq!(task.await.unwrap().unwrap(), (vec![5, 4, 3, 2], 2));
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
