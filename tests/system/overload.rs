//! Overload on a real server, where a cancelled call keeps its slot until it has ended.

use std::time::Duration;

use futures::future::join_all;
use millpond::Pool;
use millpond_mysql::{MySql, MySqlPool};
use testbed::*;

/// In strict order, no call would be answered in time. The bar is low, as the machine may be busy.
#[tokio::test(flavor = "multi_thread")]
async fn mysql_answers_in_time_at_three_times_capacity() {
    let server = MySqlServer::start();
    let pool = Pool::builder(MySql::from_url(server.url()).unwrap()).max_size(4).build().unwrap();
    fill(&pool, 4).await;
    let (mysql, mut calls) = (MySqlPool::from(pool), Vec::new());
    let mut arrivals = tokio::time::interval(Duration::from_micros(1667));
    for _ in 0..2400 {
        arrivals.tick().await;
        let mysql = mysql.clone();
        let call = async move { mysql.query_drop("SELECT SLEEP(0.02)").await.is_ok() };
        calls.push(tokio::spawn(tokio::time::timeout(ms(350), call)));
    }
    let later_half = join_all(calls).await.split_off(1200);
    let served = later_half.into_iter().filter(|call| matches!(call, Ok(Ok(true)))).count();
    println!("{served} served, of a capacity of 400");
    assert!(served > 200 && mysql.pool().stats().passed_over > 0);
}
