use std::sync::LazyLock;

use diesel::dsl::sql;
use diesel::sql_types::{BigInt, Unsigned};
use diesel_async::pooled_connection::AsyncDieselConnectionManager;
use diesel_async::{
    AnsiTransactionManager, AsyncConnection, AsyncMysqlConnection, RunQueryDsl, TransactionManager,
};
use millpond::Resource;

use super::*;

static SERVER: LazyLock<MySqlServer> = LazyLock::new(MySqlServer::start);

fn url() -> String {
    SERVER.url()
}

async fn number(connection: &mut AsyncMysqlConnection, expression: &str) -> u64 {
    let cast = sql::<Unsigned<BigInt>>(&format!("CAST(({expression}) AS UNSIGNED)"));
    diesel::select(cast).get_result(connection).await.unwrap()
}

async fn execute(connection: &mut AsyncMysqlConnection, statement: String) {
    diesel::sql_query(statement).execute(connection).await.unwrap();
}

async fn suite(resource: impl Resource<Item = AsyncMysqlConnection>, table: &str) {
    let pool = Pool::builder(resource).max_size(1).ping_window(ms(0));
    let pool = pool.acquire_timeout(PATIENCE).ping_timeout(PATIENCE).build().unwrap();
    let session = async || number(&mut pool.acquire().await.unwrap(), "CONNECTION_ID()").await;
    let first = session().await;
    assert_eq!(session().await, first);

    let mut lease = pool.acquire().await.unwrap();
    execute(&mut lease, format!("CREATE TABLE {table} (n INT)")).await;
    AnsiTransactionManager::begin_transaction(&mut *lease).await.unwrap();
    execute(&mut lease, format!("INSERT INTO {table} VALUES (1)")).await;
    drop(lease);
    let count = format!("SELECT COUNT(*) FROM {table}");
    assert_eq!(number(&mut pool.acquire().await.unwrap(), &count).await, 0);
    assert_eq!(pool.stats().closed[CloseReason::Dirty], 1);

    let doomed = session().await;
    eventually!(pool.stats().idle == 1);
    let mut admin = AsyncMysqlConnection::establish(&url()).await.unwrap();
    execute(&mut admin, format!("KILL {doomed}")).await;
    let alive = format!("SELECT COUNT(*) FROM information_schema.processlist WHERE id = {doomed}");
    eventually!(number(&mut admin, &alive).await == 0);
    assert_ne!(session().await, doomed);
    pool.close_within(PATIENCE).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn deadpool_manager_lends_no_open_transaction_and_no_dead_session() {
    suite(Deadpool::new(AsyncDieselConnectionManager::new(url())), "by_deadpool").await;
}

#[tokio::test]
async fn bb8_manager_lends_no_open_transaction_and_no_dead_session() {
    suite(Bb8::new(AsyncDieselConnectionManager::new(url())), "by_bb8").await;
}

#[tokio::test]
async fn pools_error_has_the_managers_own_words() {
    let manager = AsyncDieselConnectionManager::<AsyncMysqlConnection>::new(url() + "_missing");
    let pool =
        Pool::builder(Deadpool::new(manager)).outage_timeout(ms(0)).acquire_timeout(PATIENCE);
    let error = pool.build().unwrap().acquire().await.unwrap_err();
    assert!(error.to_string().contains("app_missing"), "{error}");
}
