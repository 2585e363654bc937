//! Where slow work runs with the `tokio` feature: on the caller's multi-thread runtime, or else
//! on one thread that all pools share.
//!
//! A tokio socket hangs while a current-thread runtime is idle, so those are never used. It
//! fails once its runtime ends, so the pool parks a task on each runtime that it uses. Tokio
//! drops that task as it shuts down, which tells the pool to replace the items made there.

use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use crate::shared::Shared;
use crate::state::{Origin, State};
use crate::{Resource, upkeep};

static BACKGROUND: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system refused the descriptors for millpond's runtime");
    let handle = runtime.handle().clone();
    upkeep::start_thread("millpond-work", move || runtime.block_on(std::future::pending()));
    handle
});

/// Runs a task on the thread that all pools share, which outlives every runtime. It is for a
/// resource's own background work, and must not block.
pub fn spawn_in_background(task: impl Future<Output = ()> + Send + 'static) {
    BACKGROUND.spawn(task);
}

#[derive(Default)]
pub(crate) struct Runtimes {
    /// The callers' runtimes that this pool has used.
    watched: Mutex<Vec<Watched>>,
    /// Where the last job went. The timer's go there too: to the callers' own runtime, which
    /// spares each round trip a hop between threads, but not to one that they have left.
    latest: Mutex<Option<(Handle, Origin)>>,
}

struct Watched {
    id: tokio::runtime::Id,
    origin: Origin,
    /// Dropped with the pool, which ends the parked task.
    _release: oneshot::Sender<()>,
}

impl Runtimes {
    pub(crate) fn spawn<R: Resource, Task>(
        &self,
        pool: &Arc<Shared<R>>,
        task: impl FnOnce(Origin) -> Task,
    ) where
        Task: Future<Output = ()> + Send + 'static,
    {
        let chosen = if upkeep::is_timer_thread() {
            lock(&self.latest).clone()
        } else {
            let current = Handle::try_current().ok();
            let current =
                current.filter(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread);
            let chosen = current.map(|handle| (handle.clone(), self.watch(&handle, pool)));
            lock(&self.latest).clone_from(&chosen);
            chosen
        };
        match chosen {
            Some((handle, origin)) if !origin.has_ended() => {
                handle.spawn(Guest { task: Some(Box::pin(task(origin.clone()))), origin });
            }
            _ => spawn_in_background(task(Origin::default())),
        }
    }

    fn watch<R: Resource>(&self, handle: &Handle, pool: &Arc<Shared<R>>) -> Origin {
        let mut running = lock(&self.watched);
        running.retain(|runtime| !runtime.origin.has_ended());
        if let Some(known) = running.iter().find(|known| known.id == handle.id()) {
            return known.origin.clone();
        }
        let (_release, released) = oneshot::channel();
        let origin = Origin::mortal();
        running.push(Watched { id: handle.id(), origin: origin.clone(), _release });
        // A runtime that is shutting down drops the lookout inside `spawn`, which comes back here.
        drop(running);

        let lookout = Lookout { origin: origin.clone(), pool: Arc::downgrade(pool) };
        handle.spawn(async move {
            let _lookout = lookout;
            _ = released.await;
        });
        origin
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task on a caller's runtime, which moves to the background if that ends. It may be working
/// on a healthy item that was made elsewhere.
struct Guest {
    task: Option<BoxFuture<'static, ()>>,
    origin: Origin,
}

impl Future for Guest {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // Taken out, so that a task which panics is not moved.
        let Some(mut task) = self.task.take() else { return Poll::Ready(()) };
        let poll = task.as_mut().poll(cx);
        self.task = poll.is_pending().then_some(task);
        poll
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            self.origin.end();
            spawn_in_background(task);
        }
    }
}

struct Lookout<R: Resource> {
    origin: Origin,
    pool: Weak<Shared<R>>,
}

impl<R: Resource> Drop for Lookout<R> {
    fn drop(&mut self) {
        self.origin.end();
        if let Some(pool) = self.pool.upgrade() {
            pool.update(State::runtime_ended);
        }
    }
}
