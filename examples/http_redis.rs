//! Each request counts itself on one of fifty connections.
//!
//! ```sh
//! REDIS_URL=redis://127.0.0.1 cargo run --release --example http_redis
//! ab -c 1000 -n 50000 http://127.0.0.1:3000/
//! ```

mod http;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use millpond_redis::millpond::Pool;
use millpond_redis::redis::{AsyncCommands, RedisResult};
use millpond_redis::{Redis, RedisPool};

#[tokio::main]
async fn main() -> Result<(), http::Error> {
    let url = std::env::var("REDIS_URL").map_err(|_| "set REDIS_URL to redis://host")?;
    http::serve(async || {
        let pool = Pool::builder(Redis::from_url(url)?.prefix("example:"))
            .name("redis")
            .max_size(50)
            .build()?;
        pool.warm_up().await?;

        let redis = RedisPool::from(pool.clone());
        let visit = async move || match count_visit(&redis).await {
            // Padded, since `ab` counts a reply of another length as a failure.
            Ok(visits) => Ok(format!("{visits:>12}\n")),
            Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
        };
        Ok(Router::new()
            .route("/", get(visit))
            .route("/report", get(async move || pool.report().to_string())))
    })
    .await
}

/// Takes a lease, to show the bound. `redis.incr(..)` would do the same on one shared connection.
async fn count_visit(redis: &RedisPool) -> RedisResult<u64> {
    redis.acquire().await?.incr("visits", 1).await
}
