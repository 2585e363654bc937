//! What the two HTTP examples share: listening, and `/metrics` for Prometheus.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

pub type Error = Box<dyn std::error::Error>;

/// Serves on loopback, on `PORT` or 3000. A pool publishes to the recorder that is installed
/// when it is built, so `app` is called after that.
pub async fn serve(app: impl AsyncFnOnce() -> Result<Router, Error>) -> Result<(), Error> {
    let prometheus =
        PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0])?.install_recorder()?;
    let scraped = prometheus.clone();
    let app = app().await?.route("/metrics", get(async move || scraped.render()));
    tokio::spawn(async move {
        loop {
            // Or samples would pile up while nobody scrapes.
            prometheus.run_upkeep();
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    });

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let listener = socket.listen(4096)?;
    println!("listening on http://{}/", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
