//! The example's store, and the same on sqlx and deadpool-redis.

use millpond::Pool;
use millpond_mysql::MySql;
use millpond_redis::Redis;
use redis::AsyncCommands;
use serde::{Deserialize, Serialize};

#[allow(dead_code, reason = "the export and the errors' details are not timed")]
#[path = "../../../../../examples/orders/store.rs"]
pub mod store;

const SIZE: usize = 16;

/// Each answer is JSON. A failure is a panic, which `wrk` counts.
pub trait Shop: Clone + Send + Sync + 'static {
    async fn open(mysql: &str, redis: &str) -> Self;
    fn place(&self, order: &[u8]) -> impl Future<Output = String> + Send;
    fn find(&self, id: u64) -> impl Future<Output = String> + Send;
}

impl Shop for store::Store {
    async fn open(mysql: &str, redis: &str) -> Self {
        let database = Pool::builder(MySql::from_url(mysql).unwrap()).max_size(SIZE);
        let cache = Pool::builder(Redis::from_url(redis).unwrap().prefix("orders:")).max_size(SIZE);
        Self::open(database.build().unwrap().into(), cache.build().unwrap().into()).await.unwrap()
    }

    async fn place(&self, order: &[u8]) -> String {
        let placed = self.place(serde_json::from_slice(order).unwrap()).await;
        serde_json::to_string(&placed.ok().unwrap()).unwrap()
    }

    async fn find(&self, id: u64) -> String {
        serde_json::to_string(&self.find(id).await.ok().unwrap()).unwrap()
    }
}

#[derive(Clone)]
pub struct Peers {
    database: sqlx::MySqlPool,
    cache: deadpool_redis::Pool,
}

#[derive(Deserialize, Serialize)]
struct Order {
    #[serde(default)]
    id: u64,
    item: u32,
    count: u32,
}

impl Shop for Peers {
    async fn open(mysql: &str, redis: &str) -> Self {
        let database = sqlx::mysql::MySqlPoolOptions::new().max_connections(SIZE as u32);
        let cache = deadpool_redis::Config::from_url(redis).builder().unwrap().max_size(SIZE);
        Self { database: database.connect(mysql).await.unwrap(), cache: cache.build().unwrap() }
    }

    async fn place(&self, order: &[u8]) -> String {
        let Order { item, count, .. } = serde_json::from_slice(order).unwrap();
        let mut tx = self.database.begin().await.unwrap();
        let take = sqlx::query("UPDATE stock SET count = count - ? WHERE item = ? AND count >= ?");
        let taken = take.bind(count).bind(item).bind(count).execute(&mut *tx).await.unwrap();
        assert_eq!(taken.rows_affected(), 1);
        let insert = sqlx::query("INSERT INTO orders (item, count) VALUES (?, ?)");
        let id = insert.bind(item).bind(count).execute(&mut *tx).await.unwrap().last_insert_id();
        let order = read(&mut *tx, id).await;
        tx.commit().await.unwrap();
        serde_json::to_string(&order).unwrap()
    }

    async fn find(&self, id: u64) -> String {
        let (mut cache, key) = (self.cache.get().await.unwrap(), format!("orders:{id}"));
        let order = match cache.get::<_, Option<String>>(&key).await.unwrap() {
            Some(json) => serde_json::from_str(&json).unwrap(),
            None => {
                let order = read(&self.database, id).await;
                let json = serde_json::json!(order).to_string();
                cache.set_ex::<_, _, ()>(key, json, 60).await.unwrap();
                order
            }
        };
        serde_json::to_string(&order).unwrap()
    }
}

async fn read(db: impl sqlx::MySqlExecutor<'_>, id: u64) -> Order {
    let row = sqlx::query_as("SELECT item, count FROM orders WHERE id = ?").bind(id).fetch_one(db);
    let (item, count) = row.await.unwrap();
    Order { id, item, count }
}
