//! The thread on which all pools run their resources' calls, when no runtime of the callers does.
//!
//! One thread is enough, as these calls mostly wait. But one of them may block the thread by
//! mistake, and that must hold up no other. So while the thread is stuck, tasks are polled on
//! temporary threads instead, which end when they are no longer needed.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use async_task::Runnable;

use super::timer_thread;
use crate::panics::contain;

/// The thread counts as stuck once a poll, or the wait for one, has lasted this long.
pub(super) const STUCK_AFTER: Duration = Duration::from_millis(20);

struct Worker {
    /// Each with the time at which it was woken.
    ready: VecDeque<(Instant, Runnable)>,
    polling_since: Option<Instant>,
    /// [`watch`] is running.
    is_watched: bool,
}

static WORKER: Mutex<Worker> =
    Mutex::new(Worker { ready: VecDeque::new(), polling_since: None, is_watched: false });
static HAS_WORK: Condvar = Condvar::new();

impl Worker {
    fn is_stuck(&self) -> bool {
        let waiting_since = self.ready.front().map(|&(since, _)| since);
        self.polling_since.into_iter().chain(waiting_since).any(|it| it.elapsed() >= STUCK_AFTER)
    }
}

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| _ = timer_thread::start_thread("millpond-work", work));
    start(task, schedule);
}

/// Runs a task that is known to block, wholly on temporary threads.
pub(super) fn spawn_blocking(task: impl Future<Output = ()> + Send + 'static) {
    start(task, poll_on_temporary_thread);
}

fn start(task: impl Future<Output = ()> + Send + 'static, schedule: fn(Runnable)) {
    let task = async {
        // A task with no waker left is dropped. A call that waits for ever must keep its slot.
        let _own_waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        task.await;
    };
    let (runnable, task) = async_task::spawn(task, schedule);
    task.detach();
    runnable.schedule();
}

fn schedule(task: Runnable) {
    let mut worker = lock();
    if worker.is_stuck() {
        drop(worker);
        return poll_on_temporary_thread(task);
    }
    let is_behind_another = worker.polling_since.is_some() || !worker.ready.is_empty();
    let needs_watch = is_behind_another && !std::mem::replace(&mut worker.is_watched, true);
    worker.ready.push_back((Instant::now(), task));
    drop(worker);
    HAS_WORK.notify_one();
    if needs_watch {
        timer_thread::spawn(watch());
    }
}

fn work() {
    loop {
        let mut worker = lock();
        worker.polling_since = None;
        let woken = HAS_WORK.wait_while(worker, |worker| worker.ready.is_empty());
        let mut worker = woken.unwrap_or_else(PoisonError::into_inner);
        worker.polling_since = Some(Instant::now());
        let task = worker.ready.pop_front();
        drop(worker);
        contain(|| task.map(|(_, task)| task.run()));
    }
}

/// Rescues the tasks that were already waiting when the thread got stuck.
async fn watch() {
    loop {
        async_io::Timer::after(STUCK_AFTER).await;
        let mut worker = lock();
        if worker.ready.is_empty() || worker.is_stuck() {
            worker.is_watched = false;
            let stranded = std::mem::take(&mut worker.ready);
            drop(worker);
            return stranded.into_iter().for_each(|(_, task)| poll_on_temporary_thread(task));
        }
    }
}

fn poll_on_temporary_thread(task: Runnable) {
    blocking::unblock(|| task.run()).detach();
}

fn lock() -> MutexGuard<'static, Worker> {
    WORKER.lock().unwrap_or_else(PoisonError::into_inner)
}
