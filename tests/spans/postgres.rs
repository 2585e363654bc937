use futures::StreamExt;
use millpond_postgres::{PostgresPool, Tenant};
use testbed::PostgresServer;

use crate::LOG;

#[tokio::test]
async fn each_statement_has_a_span_without_its_values() {
    let (log, server) = (&*LOG, PostgresServer::start());
    let pool = PostgresPool::connect(server.url()).await.unwrap();
    let pool = pool.with_tenant(Tenant::new().set("app.token", "hidden"));
    pool.batch_execute("/* hidden */ create table t (word text)").await.unwrap();
    let tx = pool.begin().await.unwrap();
    tx.execute("INSERT INTO t VALUES ($1)", &[&"hidden"]).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(pool.query_raw("SELECT 'hidden'", [0; 0]).await.unwrap().count().await, 1);
    assert_eq!(pool.copy_out("COPY t TO STDOUT").await.unwrap().count().await, 1);
    pool.batch_execute("'hidden'").await.unwrap_err();

    let place = format!(
        r#"db.namespace="postgres" server.address="127.0.0.1" server.port={}"#,
        server.port()
    );
    let spans = log.lines_with(&place);
    let operations: Vec<_> = spans.iter().map(|span| span.split('"').nth(1).unwrap()).collect();
    assert_eq!(operations, ["CREATE", "INSERT", "COMMIT", "SELECT", "COPY", ""], "{spans:#?}");
    assert!(spans.iter().all(|span| span.contains("db.system.name=\"postgresql\"")), "{spans:?}");
    assert!(spans.iter().all(|span| !span.to_lowercase().contains("hidden")), "{spans:?}");
    assert!(!format!("{pool:?}").contains("hidden"));
}
