//! Variables that the next lease's opening text puts back.

use super::*;

#[tokio::test]
async fn leases_that_open_by_setting_variables_put_back_the_last_ones_in_passing() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    let mysql = at(proxy.url(&db.url)).setup("SET div_precision_increment = 2");
    let pool = informed(pool_of(1, mysql)).await;
    let state = "SELECT CONCAT_WS(' ', @@time_zone, @@div_precision_increment, @@sql_select_limit)";
    let fresh: String = pool.query_first(state).await.unwrap().unwrap();
    let leave_variables = async || {
        let mut trips = Vec::new();
        for _ in 0..6 {
            let before = proxy.round_trips();
            let set = "SET time_zone = '+05:00', div_precision_increment = 9";
            pool.acquire().await.unwrap().query_drop(set).await.unwrap();
            eventually!(pool.pool().stats().idle == 1);
            trips.push(proxy.round_trips() - before);
        }
        (trips.into_iter().min().unwrap(), pool.acquire().await.unwrap())
    };

    let (trips, mut lease) = leave_variables().await;
    assert_eq!(trips, 1);
    lease.query_drop("SET sql_select_limit = @@sql_select_limit").await.unwrap();
    assert_eq!(value::<String>(&mut lease, state).await, fresh);
    drop(lease);

    let mut lease = leave_variables().await.1;
    assert!(lease.query_iter("SET time_zone = 'nowhere'").await.is_err());
    assert_eq!(value::<String>(&mut lease, state).await, fresh);
    drop(lease);

    let first = leave_variables().await.1.exec_first(state, ()).await.unwrap();
    assert_eq!(first.as_ref(), Some(&fresh));
    let first = leave_variables().await.1.raw().await.unwrap().query_first(state).await.unwrap();
    assert_eq!(first.as_ref(), Some(&fresh));
    let mut lease = leave_variables().await.1;
    let mut tx = lease.start_transaction(TxOpts::default()).await.unwrap();
    assert_eq!(value::<String>(&mut tx, state).await, fresh);
    assert_eq!(pool.pool().stats().created, 1);
}

/// Runs leases that open with `set`, until the last one's variables may be left to the next.
async fn open_often_with(pool: &MySqlPool, set: &str) {
    for _ in 0..4 {
        pool.acquire().await.unwrap().query_drop(set).await.unwrap();
    }
}

#[tokio::test]
async fn variable_that_cannot_be_put_back_costs_no_call_and_no_connection() {
    let pool = informed(Database::new().await.pool_of(1)).await;
    open_often_with(&pool, "SET time_zone = '+05:00'").await;
    // The column has the name of a setting that MariaDB lacks.
    open_often_with(&pool, "SET sql_select_limit = 1, @v = (SELECT 1 AS max_execution_time)").await;
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn lease_goes_on_with_a_new_connection_if_the_last_ones_variables_stay() {
    let mut db = Database::new().await;
    let fails_once_listed = "SET sql_select_limit = \
        (SELECT 9 UNION ALL SELECT 9 FROM t WHERE n = CONNECTION_ID())";
    let pool = pool_of(1, at(&db.url).trust_schema(true).setup(fails_once_listed));
    open_often_with(&pool, "SET time_zone = '+05:00'").await;
    let mut lease = pool.acquire().await.unwrap();
    db.run(format!("INSERT INTO t (n) VALUES ({})", lease.id())).await;
    lease.query_drop("SET div_precision_increment = 1").await.unwrap();
    let state = "SELECT @@time_zone, @@sql_select_limit, @@div_precision_increment";
    assert_eq!(value::<(String, u8, u8)>(&mut lease, state).await, ("SYSTEM".into(), 9, 1));
}

#[tokio::test]
async fn opening_text_may_fill_a_packet() {
    const PACKET: usize = 1 << 20;
    let url = format!("{}?max_allowed_packet={PACKET}", Database::new().await.url);
    let pool = pool_of(1, at(url).trust_schema(true));
    open_often_with(&pool, "SET time_zone = '+05:00'").await;
    let set = format!("SET sql_select_limit = LENGTH('{}')", "x".repeat(PACKET - 40));
    let mut lease = pool.acquire().await.unwrap();
    lease.query_drop(set).await.unwrap();
    let state: (String, usize) = value(&mut lease, "SELECT @@time_zone, @@sql_select_limit").await;
    assert_eq!(state, ("SYSTEM".into(), PACKET - 40));
}
