//! Optimistic transactions.

use redis::{FromRedisValue, Pipeline, RedisError, RedisResult, ToRedisArgs, Value, cmd};

use super::Connection;
use crate::error::refused;

impl Connection {
    /// Runs an optimistic transaction: watches `keys`, lets `plan` read them and return the
    /// writes, and runs those atomically. If a watched key has changed by then, it starts over.
    ///
    /// ```no_run
    /// # use millpond_redis::redis::{self, AsyncCommands};
    /// # async fn double(connection: &mut millpond_redis::Connection) -> redis::RedisResult<()> {
    /// let (doubled,): (i64,) = connection
    ///     .transaction("n", async |connection| {
    ///         let n: i64 = connection.get("n").await?;
    ///         Ok(redis::pipe().set("n", n * 2).ignore().get("n").clone())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The writes are refused if `plan` has ended the watch, as any `EXEC` does.
    ///
    /// # Cancel safety
    /// The writes happen all together or not at all. The keys stay watched until the lease ends.
    pub async fn transaction<T: FromRedisValue>(
        &mut self,
        keys: impl ToRedisArgs,
        plan: impl AsyncFnOnce(&mut Self) -> RedisResult<Pipeline> + Clone,
    ) -> RedisResult<T> {
        self.try_transaction(keys, plan).await
    }

    /// As [`transaction`](Self::transaction), for a `plan` with an error type of your own.
    ///
    /// ```no_run
    /// # use millpond_redis::redis::{self, AsyncCommands};
    /// # type Error = Box<dyn std::error::Error + Send + Sync>;
    /// async fn sell(connection: &mut millpond_redis::Connection) -> Result<(i64,), Error> {
    ///     let plan = async |connection: &mut millpond_redis::Connection| {
    ///         match connection.get("stock").await? {
    ///             0 => Err("sold out".into()),
    ///             _ => Ok(redis::pipe().decr("stock", 1).clone()),
    ///         }
    ///     };
    ///     connection.try_transaction("stock", plan).await
    /// }
    /// ```
    ///
    /// # Cancel safety
    /// As [`transaction`](Self::transaction).
    pub async fn try_transaction<T: FromRedisValue, E: From<RedisError>>(
        &mut self,
        keys: impl ToRedisArgs,
        plan: impl AsyncFnOnce(&mut Self) -> Result<Pipeline, E> + Clone,
    ) -> Result<T, E> {
        let watch = cmd("WATCH").arg(keys).take();
        loop {
            watch.exec_async(self).await?;
            let watches_ended = self.stage().watches_ended;
            let outcome = match plan.clone()(self).await {
                Ok(writes) => self.commit(writes, watches_ended).await.map_err(E::from),
                Err(error) => Err(error),
            };
            // Without an `EXEC`, the keys would go on to abort this lease's next transaction.
            if self.stage().is_in_multi {
                _ = cmd("DISCARD").exec_async(self).await;
            } else if self.stage().is_watching {
                _ = cmd("UNWATCH").exec_async(self).await;
            }
            if let Some(replies) = outcome? {
                return Ok(T::from_redis_value(replies).map_err(RedisError::from)?);
            }
        }
    }

    /// `None` if a watched key has changed.
    async fn commit(
        &mut self,
        mut writes: Pipeline,
        watches_ended: u64,
    ) -> RedisResult<Option<Value>> {
        // A command that the plan cancelled may yet end the watch.
        if self.link.session.awaits_change() {
            _ = cmd("PING").exec_async(self).await;
        }
        if writes.is_empty() {
            Ok(Some(Value::Array(Vec::new())))
        } else if self.stage().watches_ended != watches_ended || self.stage().is_in_multi {
            Err(refused("a transaction", "has lost its watch to a MULTI or UNWATCH in its plan"))
        } else {
            writes.atomic().query_async(self).await
        }
    }
}
