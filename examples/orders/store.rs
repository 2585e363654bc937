//! The service's data: orders in MySQL, cached in Redis.

use futures::{Stream, TryStreamExt};
use millpond_mysql::{Executor, MySqlPool};
use millpond_redis::RedisPool;
use millpond_redis::redis::AsyncCommands;
use serde::{Deserialize, Serialize};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS stock (item INT UNSIGNED PRIMARY KEY, count INT UNSIGNED NOT NULL);
    CREATE TABLE IF NOT EXISTS orders (id SERIAL, item INT UNSIGNED NOT NULL, count INT UNSIGNED NOT NULL);
    INSERT IGNORE INTO stock VALUES (1, 100)";

#[derive(Clone)]
pub struct Store {
    pub database: MySqlPool,
    pub cache: RedisPool,
}

#[derive(Clone, Copy, Deserialize)]
pub struct NewOrder {
    item: u32,
    count: u32,
}

#[derive(Deserialize, Serialize)]
pub struct Order {
    id: u64,
    item: u32,
    count: u32,
}

pub enum Error {
    NotFound,
    OutOfStock,
    Database(millpond_mysql::Error),
}

/// This one conversion covers the handle, leases, transactions and streams.
impl From<millpond_mysql::Error> for Error {
    fn from(error: millpond_mysql::Error) -> Self {
        Self::Database(error)
    }
}

impl Store {
    pub async fn open(database: MySqlPool, cache: RedisPool) -> millpond_mysql::Result<Self> {
        database.query_drop(SCHEMA).await?;
        Ok(Self { database, cache })
    }

    /// Takes the stock and records the order, or does neither.
    pub async fn place(&self, NewOrder { item, count }: NewOrder) -> Result<Order, Error> {
        let transaction = self.database.transaction(async |tx| {
            let take = "UPDATE stock SET count = count - ? WHERE item = ? AND count >= ?";
            tx.exec_drop(take, (count, item, count)).await?;
            if tx.affected_rows() == 0 {
                return Err(Error::OutOfStock);
            }
            tx.exec_drop("INSERT INTO orders (item, count) VALUES (?, ?)", (item, count)).await?;
            let id = tx.last_insert_id().unwrap_or_default();
            read(tx, id).await
        });
        transaction.await
    }

    /// An order never changes, so its cached copy is never stale. A failure of the cache is a miss.
    pub async fn find(&self, id: u64) -> Result<Order, Error> {
        let mut cache = self.cache.clone();
        let cached: Option<String> = cache.get(id).await.unwrap_or_default();
        if let Some(order) = cached.and_then(|json| serde_json::from_str(&json).ok()) {
            return Ok(order);
        }
        let order = read(&self.database, id).await?;
        _ = cache.set_ex::<_, _, ()>(id, serde_json::json!(order).to_string(), 60).await;
        Ok(order)
    }

    /// The stream owns its connection, so it can outlive this call.
    pub async fn all(
        &self,
    ) -> Result<impl Stream<Item = millpond_mysql::Result<Order>> + use<>, Error> {
        let rows = self.database.query_stream("SELECT id, item, count FROM orders ORDER BY id");
        Ok(rows.await?.map_ok(|(id, item, count)| Order { id, item, count }))
    }
}

/// Works on the handle and inside a transaction alike.
async fn read(db: impl Into<Executor<'_>>, id: u64) -> Result<Order, Error> {
    let row = db.into().exec_first("SELECT item, count FROM orders WHERE id = ?", (id,)).await?;
    row.map(|(item, count)| Order { id, item, count }).ok_or(Error::NotFound)
}
