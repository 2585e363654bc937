//! The pool's promises through its public API, on the scripted resource.

mod blocking;
mod branches;
mod cancelling;
mod cleaning;
mod closing;
mod diagnosis;
mod failing;
mod finishing;
mod instant_resets;
mod late_polls;
mod lending;
mod overload;
mod settings;
mod sizing;

use std::error::Error as _;
use std::time::{Duration, Instant};

use futures::future::join_all;
use millpond::{Builder, CloseReason, Condition, ErrorKind, Lease, Pool};
use testbed::*;

fn pool(adjust: impl FnOnce(Builder<Fake>) -> Builder<Fake>) -> (Pool<Fake>, Fake) {
    let fake = Fake::default();
    (adjust(Pool::builder(fake.clone())).build().unwrap(), fake)
}

fn cause(error: &millpond::Error) -> Option<FakeError> {
    error.source()?.downcast_ref().copied()
}

/// Polls a caller once, which must leave it in the queue.
fn queued<F: Future + Unpin>(mut caller: F) -> F {
    assert!(poll_once(&mut caller).is_pending());
    caller
}

/// Runs `count` tasks, and collects what they return.
async fn crowd<T: Send + 'static, Task: Future<Output = T> + Send + 'static>(
    pool: &Pool<Fake>,
    count: usize,
    task: impl Fn(Pool<Fake>) -> Task,
) -> Vec<T> {
    let tasks = (0..count).map(|_| tokio::spawn(task(pool.clone())));
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}
