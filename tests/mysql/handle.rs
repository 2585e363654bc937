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
        "CALL opens()",
    ] {
        let error = pool.query_drop(sql).await.unwrap_err();
        assert!(
            matches!(error, Error::NeedsLease(_)) && error.to_string().contains("`acquire`"),
            "{sql}"
        );
    }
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
    for sql in ["INSERT INTO t (n) VALUES (1)", "SELECT GET_LOCK('x', 0)"] {
        kill_all().await;
        let error = pool.query_drop(sql).await.unwrap_err();
        assert!(matches!(error, Error::OutcomeUnknown(_)) && error.to_string().contains("unknown"));
    }
    assert!(db.numbers().await.is_empty());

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
