//! Where tasks run, and where sockets live, with the `tokio` feature.
//!
//! A tokio socket belongs to the runtime that it was made in. It is fastest there, but it hangs
//! while a current-thread runtime is idle, and it fails once its runtime has ended. So:
//!
//! - A pool makes its items in its callers' runtime only if that is a multi-thread one, and only in
//!   one such runtime at a time: its [`Origin`]. All other items are made in [`BACKGROUND`].
//! - The pool parks a task on that runtime. Tokio drops the task as it shuts down, which tells the
//!   pool to replace those items.
//! - A caller outside that runtime could outlive it, so it is never lent one of those items. The
//!   first such caller moves the pool to the background for good.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use super::task_kind::TaskKind;
use super::{timer_thread, worker};
use crate::panics::contain;
use crate::resource::CloseReason;

/// The runtime that outlives all others. Its thread drives sockets and drivers' tasks, and never
/// calls a resource, so a call that blocks cannot stop another pool's replies.
static BACKGROUND: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system refused the descriptors for millpond's runtime");
    let handle = runtime.handle().clone();
    timer_thread::start_thread("millpond-io", move || {
        IS_IN_OWN_TASK.set(true);
        runtime.block_on(std::future::pending())
    });
    handle
});

thread_local! {
    /// What runs here is the work of a pool or a driver, and says nothing of where callers are.
    static IS_IN_OWN_TASK: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn spawn_in_background(task: impl Future<Output = ()> + Send + 'static) {
    BACKGROUND.spawn(task);
}

/// Runs a resource's code on the current thread, as if in a task of the pool. `None` if it panics.
pub(crate) fn run_in_place<T>(code: impl FnOnce() -> T) -> Option<T> {
    as_own_task(&BACKGROUND, code)
}

fn as_own_task<T>(runtime: &Handle, code: impl FnOnce() -> T) -> Option<T> {
    // The thread also runs the user's code, so the mark must not stay.
    let was_in_own_task = IS_IN_OWN_TASK.replace(true);
    let output = contain(|| {
        let _inside = runtime.enter();
        code()
    });
    IS_IN_OWN_TASK.set(was_in_own_task);
    output
}

/// The callers' runtime, as one pool uses it.
#[derive(Clone)]
pub(crate) struct Origin(Arc<(Handle, OnceLock<CloseReason>)>);

impl Origin {
    /// Why its items can no longer be used, if so.
    pub(crate) fn lost(&self) -> Option<CloseReason> {
        self.0.1.get().copied()
    }

    /// Whether the caller on this thread may use its items. If not, nobody may from now on.
    #[inline(never)]
    pub(crate) fn check_caller(&self) -> Result<(), CloseReason> {
        if Handle::try_current().is_ok_and(|current| self.is(&current)) || IS_IN_OWN_TASK.get() {
            Ok(())
        } else {
            Err(self.lose(CloseReason::Relocated))
        }
    }

    /// The first reason stands.
    fn lose(&self, reason: CloseReason) -> CloseReason {
        *self.0.1.get_or_init(|| reason)
    }

    fn handle(&self) -> &Handle {
        &self.0.0
    }

    fn is(&self, runtime: &Handle) -> bool {
        self.handle().id() == runtime.id()
    }
}

/// Chooses the runtime for each of one pool's tasks.
pub(crate) struct Runtimes {
    choice: Mutex<Choice>,
    on_end: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Choice {
    origin: Option<Origin>,
    /// The last caller to cause a task was in `origin`. The pool's own follow-ups go where that
    /// task went, and so never to a runtime that the callers have left.
    has_callers: bool,
    /// Dropped with the pool, which ends the parked task.
    unpark: Option<oneshot::Sender<()>>,
}

impl Runtimes {
    /// `on_end` is called when the callers' runtime has ended.
    pub(crate) fn new(on_end: impl Fn() + Send + Sync + 'static) -> Self {
        Self { choice: Mutex::default(), on_end: Arc::new(on_end) }
    }

    /// Starts a task, and tells it whether it is inside the callers' runtime.
    pub(crate) fn spawn<Task>(&self, kind: TaskKind, task: impl FnOnce(Option<Origin>) -> Task)
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        let origin = self.choose();
        let task = task(origin.clone());
        match origin {
            Some(origin) if matches!(kind, TaskKind::Call | TaskKind::Driver) => {
                let runtime = origin.handle().clone();
                runtime.spawn(MovesOnShutdown { task: Some(Box::pin(task)), kind, origin });
            }
            Some(origin) => spawn_on_own_thread(kind, origin.handle().clone(), task),
            None => spawn_on_own_thread(kind, BACKGROUND.clone(), task),
        }
    }

    fn choose(&self) -> Option<Origin> {
        let mut choice = self.choice.lock().unwrap_or_else(PoisonError::into_inner);
        let mut to_park = None;
        if !IS_IN_OWN_TASK.get() && !timer_thread::is_current() {
            let current = (Handle::try_current().ok())
                .filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
            let is_vacant = (choice.origin.as_ref())
                .is_none_or(|origin| origin.lost() == Some(CloseReason::RuntimeEnded));
            if is_vacant && let Some(runtime) = &current {
                let origin = Origin(Arc::new((runtime.clone(), OnceLock::new())));
                let (unpark, parked) = oneshot::channel();
                (choice.origin, choice.unpark) = (Some(origin.clone()), Some(unpark));
                to_park = Some((ReportsShutdown { origin, on_end: self.on_end.clone() }, parked));
            }
            choice.has_callers =
                choice.origin.as_ref().zip(current).is_some_and(|(origin, now)| origin.is(&now));
        }
        let chosen = choice.origin.clone().filter(|_| choice.has_callers);
        // A runtime that is shutting down drops the task inside `spawn`, which leads back here.
        drop(choice);
        if let Some((reporter, parked)) = to_park {
            reporter.origin.handle().clone().spawn(async move {
                let _reporter = reporter;
                _ = parked.await;
            });
        }
        chosen.filter(|origin| origin.lost().is_none())
    }
}

/// Runs a task inside `runtime`, but not on its threads.
fn spawn_on_own_thread(
    kind: TaskKind,
    runtime: Handle,
    task: impl Future<Output = ()> + Send + 'static,
) {
    if kind == TaskKind::Driver {
        return spawn_in_background(task);
    }
    let task = async move {
        let mut task = pin!(task);
        poll_fn(|cx| as_own_task(&runtime, || task.as_mut().poll(cx)).unwrap_or(Poll::Ready(())))
            .await;
    };
    if kind == TaskKind::BlockingCall { worker::spawn_blocking(task) } else { worker::spawn(task) }
}

/// A task on the callers' runtime, which moves to the background if that ends. It may be working
/// on a healthy item that was made elsewhere.
struct MovesOnShutdown {
    task: Option<BoxFuture<'static, ()>>,
    kind: TaskKind,
    origin: Origin,
}

impl Future for MovesOnShutdown {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // Taken out, so that a task which panics is not moved.
        let Some(mut task) = self.task.take() else { return Poll::Ready(()) };
        let poll = task.as_mut().poll(cx);
        self.task = poll.is_pending().then_some(task);
        poll
    }
}

impl Drop for MovesOnShutdown {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            self.origin.lose(CloseReason::RuntimeEnded);
            spawn_on_own_thread(self.kind, BACKGROUND.clone(), task);
        }
    }
}

/// What the parked task holds.
struct ReportsShutdown {
    origin: Origin,
    on_end: Arc<dyn Fn() + Send + Sync>,
}

impl Drop for ReportsShutdown {
    fn drop(&mut self) {
        self.origin.lose(CloseReason::RuntimeEnded);
        (self.on_end)();
    }
}
