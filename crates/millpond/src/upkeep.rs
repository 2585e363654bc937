//! Each pool's one timer, on a thread that all pools share and that never calls a resource, so
//! that a `create` that blocks cannot stop a timeout.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_executor::Executor;
use futures_lite::future;

use crate::Resource;
use crate::Timer;
use crate::shared::Shared;
use crate::time::Time;

static TIMERS: Executor<'static> = Executor::new();
static THREAD: OnceLock<std::thread::ThreadId> = OnceLock::new();

pub(crate) fn start<R: Resource>(shared: &Arc<Shared<R>>) {
    THREAD.get_or_init(|| {
        start_thread("millpond-timer", || future::block_on(TIMERS.run(future::pending())))
    });
    let (pool, rearm) = (Arc::downgrade(shared), shared.rearm.clone());
    let upkeep = async move {
        let mut timer = Timer::new();
        loop {
            let rearmed = rearm.listen();
            let Some(next) = pool.upgrade().map(tick) else { return };
            if next == Time::NEVER {
                rearmed.await;
            } else {
                // The coarse clock may not have moved yet when a precise sleep ends.
                timer.timeout((next - Time::now()).max(Duration::from_millis(1)), rearmed).await;
            }
        }
    };
    TIMERS.spawn(upkeep).detach();
}

fn tick<R: Resource>(shared: Arc<Shared<R>>) -> Time {
    let (next, stats) = shared.update(|state| (state.tick(), state.stats()));
    shared.meter.publish(&stats);
    // The resource's `Drop` is user code too.
    if let Some(last) = Arc::into_inner(shared) {
        crate::runtime::spawn_in_background(async { drop(last) });
    }
    next
}

#[cfg(feature = "tokio")]
pub(crate) fn is_timer_thread() -> bool {
    THREAD.get() == Some(&std::thread::current().id())
}

pub(crate) fn start_thread(
    name: &str,
    run: impl FnOnce() + Send + 'static,
) -> std::thread::ThreadId {
    let thread = std::thread::Builder::new().name(name.into()).spawn(run);
    thread.expect("the system refused to start one of millpond's two threads").thread().id()
}
