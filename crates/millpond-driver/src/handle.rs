//! What every driver's handle does in the same way.

use std::time::Duration;

use millpond::{Pool, Resource, Timer};
use tracing::Span;

use crate::UrlError;

/// Makes a pool with the settings that the resource has from its URL. The future checks that the
/// pool can connect.
///
/// ```
/// # futures::executor::block_on(async {
/// # let resource = millpond::from_fn(|| async { Ok::<_, std::io::Error>("a connection") });
/// let pool = millpond_driver::connect(resource)?.await?;
/// assert_eq!(pool.stats().idle, 1);
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// # Errors
/// At once, if those settings cannot work.
///
/// # Cancel safety
/// Dropping the future closes the pool.
pub fn connect<R: Resource>(
    resource: R,
) -> Result<impl Future<Output = Result<Pool<R>, millpond::Error>>, UrlError> {
    let pool = Pool::builder(resource).build();
    let pool = pool.map_err(|error| UrlError::new(format!("the pool's {error}")))?;
    Ok(async move { pool.warm_up().await.map(|()| pool) })
}

/// The span of one statement or command, with OpenTelemetry's names. `describe` gives its
/// operation, database, host and port, and runs only if somebody listens. No value is recorded.
#[inline]
pub fn call_span<'a>(
    system: &'static str,
    describe: impl FnOnce() -> (String, &'a str, &'a str, u16),
) -> Span {
    if !tracing::span_enabled!(target: "millpond::call", tracing::Level::INFO) {
        return Span::none();
    }
    let (operation, namespace, address, port) = describe();
    tracing::info_span!(
        target: "millpond::call",
        "db.call",
        otel.name = operation,
        otel.kind = "client",
        db.system.name = system,
        db.operation.name = operation,
        db.namespace = namespace,
        server.address = address,
        server.port = port,
    )
}

/// Counts the attempts at a transaction that the server has rolled back in favour of another.
///
/// ```
/// # futures::executor::block_on(async {
/// let (mut attempts, mut runs) = (millpond_driver::Attempts::default(), 1);
/// while attempts.again().await {
///     runs += 1;
/// }
/// assert_eq!(runs, millpond_driver::Attempts::MOST);
/// # });
/// ```
#[derive(Debug, Default)]
pub struct Attempts {
    failed: u32,
}

impl Attempts {
    /// The most attempts, the first included.
    pub const MOST: u32 = 8;

    /// Says whether to start over, after a random pause that keeps the rivals apart.
    pub async fn again(&mut self) -> bool {
        self.failed += 1;
        if self.failed >= Self::MOST {
            return false;
        }
        let pause = Duration::from_millis(1 << self.failed).mul_f64(fastrand::f64());
        Timer::new().timeout(pause, std::future::pending::<()>()).await;
        true
    }
}
