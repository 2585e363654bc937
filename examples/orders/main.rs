//! A small order service to copy: settings from the environment, a transaction, a cache that may
//! be down, a streamed response, a health check and a graceful shutdown.
//!
//! ```sh
//! MYSQL_URL=mysql://user:password@127.0.0.1/app REDIS_URL=redis://127.0.0.1 \
//!     DB_MAX_SIZE=8 cargo run --example orders
//! curl localhost:3000/orders --json '{"item": 1, "count": 2}'
//! curl localhost:3000/orders/1
//! curl localhost:3000/orders        # one line of JSON for each
//! ```

mod store;

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use config::{Config, Environment};
use futures::TryStreamExt;
use millpond::{Pool, Settings};
use millpond_mysql::{MySql, Outcome};
use millpond_redis::Redis;
use store::{Error, NewOrder, Order, Store};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    let variable = |name| std::env::var(name).map_err(|_| format!("set {name}"));
    // Any setting of the pool, as in DB_MAX_SIZE=8 or DB_ACQUIRE_TIMEOUT=500ms.
    let settings = Config::builder().add_source(Environment::with_prefix("DB")).build()?;
    let database = Pool::builder(MySql::from_url(variable("MYSQL_URL")?)?)
        .settings(settings.try_deserialize::<Settings>()?)
        .name("database");
    // A request never waits long for the cache, and not at all once it is known to be down.
    let cache = Redis::from_url(variable("REDIS_URL")?)?.reply_timeout(Duration::from_millis(250));
    let cache = Pool::builder(cache.prefix("orders:"))
        .name("cache")
        .acquire_timeout(Duration::from_millis(250))
        .outage_timeout(Duration::ZERO);
    let store = Store::open(database.build()?.into(), cache.build()?.into()).await?;

    let app = Router::new()
        .route("/orders", get(export).post(place))
        .route("/orders/{id}", get(find))
        .route("/health", get(health))
        .with_state(store.clone());
    let port = variable("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    println!("listening on http://{}/", listener.local_addr()?);
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;

    // The requests have ended. This lets the writes of cancelled ones end too.
    store.database.pool().close_within(Duration::from_secs(10)).await?;
    store.cache.pool().close().await;
    println!("stopped");
    Ok(())
}

async fn place(State(store): State<Store>, Json(order): Json<NewOrder>) -> Result<Response, Error> {
    Ok((StatusCode::CREATED, Json(store.place(order).await?)).into_response())
}

async fn find(State(store): State<Store>, Path(id): Path<u64>) -> Result<Json<Order>, Error> {
    Ok(Json(store.find(id).await?))
}

async fn export(State(store): State<Store>) -> Result<Body, Error> {
    let lines = store.all().await?.map_ok(|order| format!("{}\n", serde_json::json!(order)));
    Ok(Body::from_stream(lines))
}

/// The service is healthy without its cache, so this only reports on that.
async fn health(State(store): State<Store>) -> Result<String, Error> {
    store.database.query_drop("SELECT 1").await?;
    Ok(format!("{}\n{}\n", store.database.pool().report(), store.cache.pool().report()))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::NotFound => (StatusCode::NOT_FOUND, "no such order\n"),
            Self::OutOfStock => (StatusCode::CONFLICT, "out of stock\n"),
            Self::Database(error) => {
                tracing::warn!(%error, "request failed");
                match error.outcome() {
                    Outcome::NotRun => (StatusCode::SERVICE_UNAVAILABLE, "try again\n"),
                    _ => (StatusCode::INTERNAL_SERVER_ERROR, "check before trying again\n"),
                }
            }
        }
        .into_response()
    }
}
