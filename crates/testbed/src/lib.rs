//! What the tests and benchmarks stand on: real servers, a proxy that misbehaves on demand, and
//! one scripted resource. Everything listens on loopback, and ends with the process.

mod certificates;
mod fake;
mod front;
mod mysql;
mod mysql_proxy;
mod postgres;
mod process;
mod proxy;
mod redis;
mod redis_cluster;

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub use self::redis::RedisServer;
pub use certificates::Certificates;
pub use fake::{Act, Call, Fake, FakeError, Item};
pub use front::Front;
pub use mysql::MySqlServer;
pub use mysql_proxy::{Imitating, MySqlProxy};
pub use postgres::{PgBouncer, PostgresServer};
pub use process::{Example, free_port};
pub use proxy::Proxy;
pub use redis_cluster::RedisCluster;

use millpond::{Pool, Resource};

/// How long a test waits for something that should happen, on a machine that may be busy.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Sleeps under any executor.
pub async fn sleep(span: Duration) {
    millpond::Timer::new().timeout(span, std::future::pending::<()>()).await;
}

/// The output of `work`, or `None` if it was cancelled after `limit`, under any executor.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    millpond::Timer::new().timeout(limit, work).await
}

/// Waits until the expression, which may `.await`, is true.
#[macro_export]
macro_rules! eventually {
    ($condition:expr) => {{
        let patience = $crate::Patience::start();
        loop {
            let holds: bool = $condition;
            if holds {
                break;
            }
            patience.wait(stringify!($condition)).await;
        }
    }};
}

/// The clock of [`eventually`].
pub struct Patience(Instant);

impl Patience {
    /// Starts it.
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// Pauses, or fails the test if [`PATIENCE`] has run out.
    pub async fn wait(&self, condition: &str) {
        assert!(self.0.elapsed() < PATIENCE, "never became true: {condition}");
        sleep(ms(3)).await;
    }
}

/// Polls a future by hand, with a waker that does nothing.
pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    std::pin::Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Leases `count` items at once, and returns them.
pub async fn fill<R: Resource>(pool: &Pool<R>, count: usize) {
    let leases = (0..count).map(|_| pool.acquire_within(PATIENCE));
    futures::future::try_join_all(leases).await.expect("the pool has lost capacity");
}

/// Shows that no slot was lost or gained, by leasing exactly `max_size` items.
pub async fn assert_full_capacity<R: Resource>(pool: &Pool<R>) {
    let leases = (0..pool.stats().max_size).map(|_| pool.acquire_within(PATIENCE));
    let _held = futures::future::try_join_all(leases).await.expect("the pool has lost capacity");
    assert!(pool.try_acquire().await.is_err(), "the pool has gained capacity");
}
