//! The thread on which the timers of all pools run. It never calls a resource, so a `create` that
//! blocks cannot stop a timeout.

use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;
use std::time::Duration;

use async_executor::Executor;
use event_listener::Event;
use futures_lite::future;

use super::timer::Timer;
use crate::time::Time;

static TIMERS: Executor<'static> = Executor::new();
static THREAD: OnceLock<ThreadId> = OnceLock::new();

/// Calls `on_time` at each time that it returns, and whenever `wake` is notified, until it returns
/// `None`.
pub(crate) fn start_timer(wake: Arc<Event>, on_time: impl Fn() -> Option<Time> + Send + 'static) {
    spawn(async move {
        let mut timer = Timer::new();
        loop {
            let woken = wake.listen();
            match on_time() {
                None => return,
                Some(Time::NEVER) => woken.await,
                // The coarse clock may not have moved yet when a precise sleep ends.
                Some(next) => {
                    let sleep = (next - Time::now()).max(Duration::from_millis(1));
                    timer.timeout(sleep, woken).await;
                }
            }
        }
    });
}

pub(super) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    THREAD.get_or_init(|| {
        start_thread("millpond-timer", || future::block_on(TIMERS.run(future::pending())))
    });
    TIMERS.spawn(task).detach();
}

#[cfg(feature = "tokio")]
pub(super) fn is_current() -> bool {
    THREAD.get() == Some(&std::thread::current().id())
}

pub(super) fn start_thread(name: &str, run: impl FnOnce() + Send + 'static) -> ThreadId {
    let thread = std::thread::Builder::new().name(name.into()).spawn(run);
    thread.expect("the system refused to start one of millpond's threads").thread().id()
}
