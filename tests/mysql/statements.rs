use super::*;

#[tokio::test]
async fn cached_statement_is_as_if_prepared_now_and_a_handle_keeps_its_meaning() {
    let (mut db, mut other) = (Database::new().await, Database::new().await);
    let (pool, insert) = (db.pool_of(1), "INSERT INTO t (n) VALUES (?)");
    let switch = format!("USE {}", other.name);
    pool.exec_drop(insert, (1,)).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    let handle = lease.prep(insert).await.unwrap();
    lease.query_drop(&switch).await.unwrap();
    lease.exec_drop(insert, (2,)).await.unwrap();
    lease.exec_drop(&handle, (3,)).await.unwrap();
    drop(lease);

    pool.exec_drop(&handle, (4,)).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    let raw = lease.raw().await.unwrap();
    raw.query_drop(&switch).await.unwrap();
    raw.exec_drop(insert, (5,)).await.unwrap();
    assert_eq!((db.numbers().await, other.numbers().await), (vec![1, 3, 4], vec![2, 5]));
}

#[tokio::test]
async fn cache_causes_no_error_under_the_servers_limit_on_statements() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let run = async |pool: &MySqlPool, n: u32| {
        assert_eq!(pool.exec_first(format!("SELECT {n}"), ()).await.unwrap(), Some(n));
    };
    // The limit comes after this pool has filled its caches, and before the other connects.
    let early = db.pool_of(4);
    join_all((100..140).map(|n| run(&early, n))).await;
    db.run("SET GLOBAL max_prepared_stmt_count = 20").await;
    for n in 0..30 {
        run(&early, n).await;
    }
    early.close().await;
    eventually!(status(&mut db.admin, "Prepared_stmt_count").await == 0);
    let late = db.pool_of(8);
    join_all((0..300).map(|n| run(&late, n))).await;
    eventually!(status(&mut db.admin, "Prepared_stmt_count").await <= 10);
}

#[tokio::test]
async fn variables_are_put_back_in_one_round_trip_and_the_cache_survives() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    let pool = pool_of(1, at(proxy.url(&db.url)).setup("SET time_zone = '+01:00'"));
    let read = async || pool.exec_first("SELECT @v IS NULL, @@time_zone", ()).await.unwrap();
    let new: Option<(bool, String)> = read().await;
    let of_user = ["SET @v = 1", "SELECT @v := 2"].into_iter().filter(|_| SERVER.is_mariadb());
    for sql in of_user.chain(["SET SESSION time_zone = '+09:00'"]) {
        let mut lease = pool.acquire().await.unwrap();
        lease.query_drop("SELECT 1").await.unwrap();
        let before = proxy.round_trips();
        lease.query_drop(sql).await.unwrap();
        drop(lease);
        assert_eq!((read().await, proxy.round_trips() - before), (new.clone(), 3), "{sql}");
    }
}

#[tokio::test]
async fn variable_of_an_earlier_lease_gives_no_type_to_a_later_one() {
    let mut db = Database::new().await;
    let (pool, read) = (db.pool_of(1), "SELECT COALESCE(@v, 1), CHARSET(@v)");
    let new: Option<(Value, Value)> = db.admin.exec_first(read, ()).await.unwrap();
    for set in ["SET @v = 5", "SET @v = 'text'", "SET @v = 1.5"] {
        pool.acquire().await.unwrap().query_drop(set).await.unwrap();
        assert_eq!(pool.exec_first(read, ()).await.unwrap(), new, "{set}");
    }
}

#[tokio::test]
async fn small_cache_closes_what_it_drops() {
    let db = Database::new().await;
    for size in [0, 2] {
        let pool = pool_of(1, at(format!("{}?stmt_cache_size={size}", db.url)));
        for name in ["a", "b", "c"].repeat(3) {
            // To the client, the first is one statement whatever the name.
            for sql in [format!("SELECT :{name}"), format!("SELECT :{name} {name}")] {
                assert_eq!(pool.exec_first(sql, params! { name => 7 }).await.unwrap(), Some(7));
            }
        }
        let mut lease = pool.acquire().await.unwrap();
        let (prepared, closed) =
            (prepares(&mut lease).await, count(&mut lease, "Com_stmt_close").await);
        assert!(prepared > 2 && prepared <= closed + size, "{prepared} {closed}");
    }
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

    let (mut lease, mut kept) = (pool.acquire().await.unwrap(), Vec::new());
    for count in 3..8 {
        let handle = lease.prep("SELECT * FROM t").await.unwrap();
        assert_eq!(handle.columns().len(), count, "on one lease, with {} kept", kept.len());
        kept.extend((count == 5).then_some(handle));
        db.run(format!("ALTER TABLE t ADD extra{count} INT")).await;
    }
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
async fn texts_that_differ_only_in_parameter_names_keep_their_types_apart() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut fresh = Conn::from_url(format!("{}?prefer_socket=false", db.url)).await.unwrap();
    pool.exec_drop("SELECT :a + 1", mysql_async::params! { "a" => 2.5 }).await.unwrap();
    let right: Option<Value> = fresh.exec_first("SELECT ? + 1", ("4",)).await.unwrap();
    assert_eq!(pool.exec_first("SELECT ? + 1", ("4",)).await.unwrap(), right);
}

#[tokio::test]
async fn placing_an_order_costs_its_statements_and_no_round_trip_for_its_id() {
    let mut db = Database::new().await;
    db.run("CREATE TABLE orders (id SERIAL, item INT, count INT); INSERT INTO orders VALUES ()")
        .await;
    let (pool, proxy) = db.proxied().await;
    let place = async || {
        let before = proxy.round_trips();
        let order = pool.transaction(async |tx| {
            let take = "UPDATE orders SET count = count - ? WHERE item = ? AND count >= ?";
            tx.exec_drop(take, (1, 2, 1)).await?;
            tx.exec_drop("INSERT INTO orders (item, count) VALUES (?, ?)", (2, 1)).await?;
            tx.exec_drop("SELECT item, count FROM orders WHERE id = ?", (1,)).await
        });
        order.await.unwrap();
        eventually!(pool.pool().stats().idle == 1);
        proxy.round_trips() - before
    };
    // A pause adds a check of the connection, so the best of a few counts.
    assert_eq!([place().await, place().await, place().await, place().await].iter().min(), Some(&5));
}
