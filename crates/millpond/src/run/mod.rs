//! Running things: the resource's calls, the timers, and the threads and runtimes that they use.
//! Nothing here knows of the pool's state.

mod blocking_watch;
mod jobs;
#[cfg_attr(feature = "tokio", path = "with_tokio.rs")]
#[cfg_attr(not(feature = "tokio"), path = "without_tokio.rs")]
mod runtime;
mod task_kind;
mod timer;
pub(crate) mod timer_thread;
pub(crate) mod worker;

pub(crate) use blocking_watch::{BlockingWatches, allow_thread_to_block, thread_may_block};
pub(crate) use jobs::Backend;
pub(crate) use runtime::{Origin, Runtimes, run_in_place};
pub(crate) use task_kind::TaskKind;
pub use timer::Timer;

/// Runs a task on a thread that all pools share, which outlives every runtime. With the `tokio`
/// feature, the task is inside a tokio runtime.
///
/// It is for a resource's own background work, and must not block.
///
/// ```
/// let (sender, receiver) = std::sync::mpsc::channel();
/// millpond::spawn_in_background(async move { sender.send(7).unwrap() });
/// assert_eq!(receiver.recv(), Ok(7));
/// ```
pub fn spawn_in_background(task: impl Future<Output = ()> + Send + 'static) {
    runtime::spawn_in_background(task);
}
