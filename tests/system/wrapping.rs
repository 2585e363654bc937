//! A user's own resource around one of the drivers.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use millpond::{CloseReason, Condition, Pool, Resource};
use millpond_mysql::MySql;
use testbed::*;

/// Gives each of another resource's items a number.
struct Numbered<R>(R, AtomicU32);

impl<R: Resource> Resource for Numbered<R> {
    type Item = (u32, R::Item);
    type Error = R::Error;

    async fn create(&self) -> Result<Self::Item, R::Error> {
        let item = self.0.create().await?;
        Ok((self.1.fetch_add(1, SeqCst), item))
    }

    async fn ping(&self, (_, item): &mut Self::Item) -> Result<(), R::Error> {
        self.0.ping(item).await
    }

    fn condition(&self, (_, item): &mut Self::Item) -> Condition {
        self.0.condition(item)
    }

    async fn finish(&self, (_, item): &mut Self::Item) {
        self.0.finish(item).await;
    }

    async fn reset(&self, (_, item): &mut Self::Item) -> Result<Condition, R::Error> {
        self.0.reset(item).await
    }

    async fn close(&self, (_, item): Self::Item, reason: CloseReason) {
        self.0.close(item, reason).await;
    }

    fn is_permanent(&self, error: &R::Error) -> bool {
        self.0.is_permanent(error)
    }
}

fn pool_of_one<R: Resource>(resource: R) -> Pool<Numbered<R>> {
    let pool = Pool::builder(Numbered(resource, 0.into())).max_size(1);
    pool.acquire_timeout(PATIENCE).ping_timeout(PATIENCE).build().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn wrapped_mysql_is_still_cleaned_and_finishes_a_cancelled_write() {
    let server = MySqlServer::start();
    let pool = pool_of_one(MySql::from_url(server.url()).unwrap());
    let mut lease = pool.acquire().await.unwrap();
    lease.1.query_drop("CREATE TABLE t (n INT); SET @mark = 1").await.unwrap();
    assert!(within(ms(100), lease.1.query_drop("INSERT INTO t SELECT SLEEP(0.5)")).await.is_none());
    drop(lease);

    let mut lease = pool.acquire().await.unwrap();
    let seen = lease.1.query_first("SELECT COUNT(*), @mark FROM t").await.unwrap();
    assert_eq!((lease.0, seen), (0, Some((1, None::<u8>))));
}

#[tokio::test]
async fn wrapped_redis_is_still_cleaned() {
    use millpond_redis::{Redis, redis::cmd};
    let server = RedisServer::start();
    let pool = pool_of_one(Redis::from_url(server.url()).unwrap());
    cmd("MULTI").exec_async(&mut pool.acquire().await.unwrap().1).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    assert_eq!((lease.0, cmd("ECHO").arg(7).query_async(&mut lease.1).await), (0, Ok(7)));
}
