//! Runs a pump on its callers' current-thread runtime, so that no reply wakes a second thread.
//!
//! Such a runtime may be blocked, go idle or end at any time, while the pump holds a lease. So the
//! pump moves to the background if the runtime drops it, or leaves it unpolled after a wake-up from
//! another thread. One always comes, since a timer ticks whenever the pump waits.
//! It also moves for a large crowd, and for a caller from another thread, who must not depend on
//! this runtime.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use millpond::Timer;
use millpond_driver::Follower;

use super::Line;

/// How often a pump is woken while it has no connection, whose watchdog does so otherwise.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// How long a runtime has to poll a pump that has been woken.
const GRACE: Duration = Duration::from_millis(20);
/// How long a line's pumps stay in the background after one has had to move there.
const PAUSE: Duration = Duration::from_secs(2);
/// With this many jobs at once, a second thread's help is worth waking it.
const CROWD: usize = 64;

/// Where a line's pump runs.
#[derive(Default)]
pub(super) struct Seat {
    /// The callers' thread, while it is there.
    thread: Option<ThreadId>,
    pump: Weak<Movable>,
    moved_at: Option<Instant>,
}

impl Seat {
    /// Whether a pump that this thread is about to start may stay here.
    pub(super) fn choose(&mut self) -> bool {
        self.moved_at.take_if(|then| then.elapsed() >= PAUSE);
        let may_stay = self.moved_at.is_none() && Follower::borrowers_runtime().is_some();
        self.thread = may_stay.then(|| thread::current().id());
        may_stay
    }

    /// Notes a caller who joins a running pump, with so many queued. Returns the pump if it must move.
    #[inline]
    pub(super) fn note_caller(&mut self, queued: usize) -> Option<Arc<Movable>> {
        self.thread.filter(|&it| queued >= CROWD || it != thread::current().id())?;
        self.give_up();
        self.pump.upgrade()
    }

    fn give_up(&mut self) {
        (self.thread, self.moved_at) = (None, Some(Instant::now()));
    }
}

/// A pump that its callers' runtime polls, and that another thread can take away.
pub(super) struct Movable {
    pump: Mutex<Option<BoxFuture<'static, ()>>>,
    /// Weak, because an idle connection keeps the last waker that it was given.
    line: Weak<Line>,
    thread: ThreadId,
    task: AtomicWaker,
    polls: AtomicUsize,
}

/// The task on the callers' runtime.
struct Task(Arc<Movable>, Waker);

pub(super) fn spawn(line: &Arc<Line>, pump: BoxFuture<'static, ()>) {
    let thread = thread::current().id();
    let (pump, task, polls) = (Some(pump).into(), AtomicWaker::new(), 0.into());
    let movable = Arc::new(Movable { pump, line: Arc::downgrade(line), thread, task, polls });
    let task = Task(movable.clone(), movable.into());
    // Its first poll sets the timer, even if the runtime never gets to it.
    if task.poll_pump().is_ready() {
        return;
    }
    // A caller from another thread may have come already. Dropping the task then moves the pump.
    let may_stay = line.with_seat(|seat| {
        seat.pump = Arc::downgrade(&task.0);
        seat.thread == Some(thread)
    });
    if may_stay {
        tokio::spawn(task);
    }
}

impl Task {
    fn poll_pump(&self) -> Poll<()> {
        let Self(movable, waker) = self;
        movable.polls.fetch_add(1, SeqCst);
        let mut slot = movable.pump();
        // Taken out, so that a pump which panics is not moved.
        let Some(mut pump) = slot.take() else { return Poll::Ready(()) };
        let poll = pump.as_mut().poll(&mut Context::from_waker(waker));
        *slot = poll.is_pending().then_some(pump);
        poll
    }
}

impl Future for Task {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.task.register(cx.waker());
        self.poll_pump()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.move_to_background();
    }
}

impl Movable {
    pub(super) fn move_to_background(&self) {
        let pump = self.pump().take();
        if let (Some(pump), Some(line)) = (pump, self.line.upgrade()) {
            line.with_seat(Seat::give_up);
            line.pool.spawn(pump);
            self.task.wake();
        }
    }

    fn pump(&self) -> MutexGuard<'_, Option<BoxFuture<'static, ()>>> {
        self.pump.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Movable {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if thread::current().id() != self.thread {
            let (this, polls) = (self.clone(), self.polls.load(SeqCst));
            millpond::spawn_in_background(async move {
                Timer::new().timeout(GRACE, std::future::pending::<()>()).await;
                if this.polls.load(SeqCst) == polls {
                    this.move_to_background();
                }
            });
        }
        self.task.wake();
    }
}
