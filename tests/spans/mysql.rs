use futures::StreamExt;
use millpond_mysql::MySqlPool;
use testbed::{MySqlServer, eventually};

use crate::LOG;

#[tokio::test]
async fn each_statement_has_a_span_without_its_values() {
    let (log, server) = (&*LOG, MySqlServer::start());
    let pool = MySqlPool::connect(server.url()).await.unwrap();
    pool.query_drop("/* hidden */ create table t (word TEXT)").await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    tx.exec_drop("INSERT INTO t VALUES (?)", ("hidden",)).await.unwrap();
    tx.commit().await.unwrap();
    let rows = pool.query_stream::<String, _>("SELECT 'hidden'").await.unwrap();
    assert_eq!(rows.count().await, 1);
    pool.query_drop("'hidden'").await.unwrap_err();

    let place =
        format!(r#"db.namespace="app" server.address="127.0.0.1" server.port={}"#, server.port());
    let spans = log.lines_with(&place);
    let operations: Vec<_> = spans.iter().map(|span| span.split('"').nth(1).unwrap()).collect();
    assert_eq!(operations, ["CREATE", "START", "INSERT", "COMMIT", "SELECT", ""], "{spans:#?}");
    assert!(spans.iter().all(|span| span.contains("db.system.name=\"m")), "{spans:?}");
    assert!(spans.iter().all(|span| !span.to_lowercase().contains("hidden")), "{spans:?}");
}

#[tokio::test]
async fn an_account_that_cannot_see_a_trigger_is_told_once_what_it_lacks() {
    let (log, server) = (&*LOG, MySqlServer::start());
    let schema = "CREATE TABLE t (n INT); CREATE VIEW v AS SELECT n FROM t;
        CREATE TRIGGER noted BEFORE INSERT ON t FOR EACH ROW SET @n = 1;
        CREATE USER clerk@localhost; GRANT SELECT, INSERT, CREATE ON app.* TO clerk@localhost";
    MySqlPool::connect(server.url()).await.unwrap().query_drop(schema).await.unwrap();
    let pool = MySqlPool::connect(server.url().replace("root", "clerk")).await.unwrap();
    let warnings = || log.lines_with("grant it TRIGGER and SHOW VIEW").len();
    eventually!(pool.query_drop("SELECT n FROM v").await.is_ok() && warnings() > 0);
    // Each of these has the catalogue read again.
    for n in 0..5 {
        pool.query_drop(format!("CREATE TABLE t{n} (n INT)")).await.unwrap();
    }
    pool.close().await;
    assert_eq!(warnings(), 1);
}
