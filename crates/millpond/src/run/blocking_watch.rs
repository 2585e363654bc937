//! Tells a method that awaits its server from one that blocks its thread on it.
//!
//! A call is quickest on the callers' runtime, but a few that block there would stop all of its
//! tasks. So it goes there only if the last call of the same method left its thread free. Until
//! then it runs on the [`worker`](super::worker), where blocking holds up nobody.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::task_kind::TaskKind;
use super::worker::STUCK_AFTER;

/// A method that never awaits, and takes longer than this, may be making a round trip. That is
/// quick only until its server hangs.
const NO_ROUND_TRIP: Duration = Duration::from_micros(50);

/// What has been seen of one method of one pool's resource.
#[derive(Default)]
pub(crate) struct BlockingWatch {
    has_awaited: AtomicBool,
    left_thread_free: AtomicBool,
}

impl BlockingWatch {
    /// Where the method's next call may run.
    pub(crate) fn task_kind(&self) -> TaskKind {
        if self.left_thread_free.load(Relaxed) { TaskKind::Call } else { TaskKind::MayBlock }
    }

    /// Whether its calls end at once, so that a task would cost more than they do.
    pub(crate) fn is_instant(&self) -> bool {
        self.left_thread_free.load(Relaxed) && !self.has_awaited()
    }

    /// Whether any of its calls has had to wait.
    pub(crate) fn has_awaited(&self) -> bool {
        self.has_awaited.load(Relaxed)
    }

    pub(crate) fn observe<T>(
        &self,
        mut call: Pin<&mut impl Future<Output = T>>,
    ) -> impl Future<Output = T> {
        let mut longest_poll = Duration::ZERO;
        poll_fn(move |cx| {
            let started = Instant::now();
            let poll = call.as_mut().poll(cx);
            longest_poll = longest_poll.max(started.elapsed());
            let has_awaited = self.has_awaited() || poll.is_pending();
            let limit = if has_awaited { STUCK_AFTER } else { NO_ROUND_TRIP };
            if has_awaited {
                set(&self.has_awaited, true);
            }
            set(&self.left_thread_free, longest_poll < limit);
            poll
        })
    }
}

thread_local! {
    static THREAD_MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Notes that this thread is one on which the user calls a blocking client.
pub(crate) fn allow_thread_to_block() {
    THREAD_MAY_BLOCK.set(true);
}

pub(crate) fn thread_may_block() -> bool {
    THREAD_MAY_BLOCK.get()
}

/// A needless store would take the cache line from every other core.
fn set(flag: &AtomicBool, value: bool) {
    if flag.load(Relaxed) != value {
        flag.store(value, Relaxed);
    }
}

/// One for each async method. `finish` counts with the reset or close that it comes before.
#[derive(Default)]
pub(crate) struct BlockingWatches {
    pub(crate) create: BlockingWatch,
    pub(crate) ping: BlockingWatch,
    pub(crate) reset: BlockingWatch,
    pub(crate) close: BlockingWatch,
}
