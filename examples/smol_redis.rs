//! Redis under smol.
//!
//! `REDIS_URL=redis://127.0.0.1 cargo run --example smol_redis`

use millpond_redis::RedisPool;
use millpond_redis::redis::AsyncCommands;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("REDIS_URL").map_err(|_| "set REDIS_URL to redis://host")?;
    smol::block_on(async {
        let mut redis = RedisPool::connect(url).await?;
        let runs: u64 = redis.incr("example:runs", 1).await?;
        println!("this is run {runs}");
        redis.pool().close().await;
        Ok(())
    })
}
