//! Each request sleeps for a second on one of four connections, and answers with the pool's stats.
//!
//! ```sh
//! MYSQL_URL=mysql://user:password@127.0.0.1/app cargo run --release --example http_mysql
//! ab -c 8 -n 8 http://127.0.0.1:3000/     # four connections open, and serve two waves
//! curl http://127.0.0.1:3000/report       # four seconds later, two remain
//! ```
//!
//! `ab` reports three seconds, since it sends its first request alone.

mod http;

use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use millpond_mysql::millpond::Pool;
use millpond_mysql::{MySql, MySqlPool};

#[tokio::main]
async fn main() -> Result<(), http::Error> {
    let url = std::env::var("MYSQL_URL")
        .map_err(|_| "set MYSQL_URL to mysql://user:password@host/database")?;
    // For a quicker show, or a test.
    let second =
        std::env::var("SECOND_MS").map_or(Ok(1000), |ms| ms.parse()).map(Duration::from_millis)?;
    http::serve(async || {
        let pool = Pool::builder(MySql::from_url(url)?)
            .name("mysql")
            .max_size(4)
            .min_size(2)
            .idle_timeout(4 * second);
        let pool = pool.build()?;
        pool.warm_up().await?;

        let mysql = MySqlPool::from(pool.clone());
        let nap = async move || match mysql
            .query_drop(format!("SELECT SLEEP({})", second.as_secs_f32()))
            .await
        {
            Ok(_) => {
                // Padded, since `ab` counts a reply of another length as a failure.
                let stats =
                    format!("{:<511}\n", serde_json::json!(mysql.pool().stats()).to_string());
                Ok(([(header::CONTENT_TYPE, "application/json")], stats))
            }
            Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
        };
        Ok(Router::new()
            .route("/", get(nap))
            .route("/report", get(async move || pool.report().to_string())))
    })
    .await
}
