//! Where slow work runs with the `tokio` feature: on the caller's multi-thread runtime, or else
//! on one thread that all pools share.
//!
//! A tokio socket hangs while a current-thread runtime is idle, so those are never used. It
//! fails once its runtime ends, so the pool parks a task on each runtime that it uses. Tokio
//! drops that task as it shuts down, which tells the pool to replace the items made there.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use futures::channel::oneshot;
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

/// The callers' runtimes that this pool has used, the latest last.
#[derive(Default)]
pub(crate) struct Runtimes(Mutex<Vec<Watched>>);

struct Watched {
    handle: Handle,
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
        let chosen = match Handle::try_current() {
            Ok(handle) if handle.runtime_flavor() == RuntimeFlavor::MultiThread => {
                Some((self.watch(&handle, pool), handle))
            }
            // Refills go where the callers are, which spares each round trip a hop between threads.
            _ if upkeep::is_timer_thread() => {
                self.running().last().map(|last| (last.origin.clone(), last.handle.clone()))
            }
            _ => None,
        };
        match chosen {
            Some((origin, handle)) if !origin.has_ended() => handle.spawn(task(origin)),
            _ => BACKGROUND.spawn(task(Origin::default())),
        };
    }

    fn watch<R: Resource>(&self, handle: &Handle, pool: &Arc<Shared<R>>) -> Origin {
        let mut running = self.running();
        if let Some(known) = running.iter().find(|known| known.handle.id() == handle.id()) {
            return known.origin.clone();
        }
        let (_release, released) = oneshot::channel();
        let ended = Arc::new(AtomicBool::new(false));
        let origin = Origin(Some(ended.clone()));
        running.push(Watched { handle: handle.clone(), origin: origin.clone(), _release });
        // A runtime that is shutting down drops the lookout inside `spawn`, which comes back here.
        drop(running);

        let lookout = Lookout { ended, pool: Arc::downgrade(pool) };
        handle.spawn(async move {
            let _lookout = lookout;
            _ = released.await;
        });
        origin
    }

    fn running(&self) -> MutexGuard<'_, Vec<Watched>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|runtime| !runtime.origin.has_ended());
        known
    }
}

struct Lookout<R: Resource> {
    ended: Arc<AtomicBool>,
    pool: Weak<Shared<R>>,
}

impl<R: Resource> Drop for Lookout<R> {
    fn drop(&mut self) {
        self.ended.store(true, SeqCst);
        if let Some(pool) = self.pool.upgrade() {
            pool.update(State::runtime_ended);
        }
    }
}
