//! What all handles, leases and jobs of one pool share, and the one function that locks it.

mod tasks;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use event_listener::Event;
use futures::future::BoxFuture;

use super::cells::Cells;
use super::mailbox::{Answer, Reply};
use super::sync::Mutex;
use crate::error::Error;
use crate::observe::{Meter, event};
use crate::panics::contain;
use crate::resource::{CloseReason, Resource};
use crate::run::{
    Backend, BlockingWatches, Origin, Runtimes, TaskKind, Timer, timer_thread, worker,
};
use crate::settings::{BuildError, Settings};
use crate::state::{Effect, Effects, Entry, Epoch, Progress, Request, State, Verdict};
use crate::time::{Time, rounded};

pub(crate) type Spawner = Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>;

pub(crate) struct Shared<R: Resource> {
    pub(crate) backend: Backend<R>,
    cells: Cells<Pooled<R>>,
    /// No user code runs under this lock: no resource, waker, subscriber or `Drop` of theirs.
    state: CachePadded<Mutex<PoolState<R>>>,
    /// A copy of the state's, for reading without the lock.
    pub(crate) max_size: AtomicUsize,
    /// Wakes warm-ups and drains.
    pub(crate) progress: Event,
    /// The timer holds no strong reference to the pool, so it has a share in this instead.
    wake_timer: Arc<Event>,
    runtimes: Runtimes,
    watches: BlockingWatches,
    pub(crate) spawner: Option<Spawner>,
}

/// An item, and its way back to the pool. That cycle ends when the pool closes its items.
pub(crate) struct Pooled<R: Resource> {
    pub(crate) item: R::Item,
    /// Each item has a reference count of its own, since all cores would fight over the pool's.
    pub(crate) pool: ItemsPool<R>,
    /// The callers' runtime, if the item has a socket there.
    pub(super) tied_to: Option<Origin>,
    timer: Timer,
}

type ItemsPool<R> = Arc<CachePadded<Arc<Shared<R>>>>;
pub(crate) type PoolEntry<R> = Box<Entry<Pooled<R>>>;
pub(super) type PoolAnswer<R> = Result<PoolEntry<R>, Error>;
type PoolReply<R> = Reply<PoolAnswer<R>>;
type PoolState<R> = State<Pooled<R>, PoolReply<R>>;

impl<R: Resource> Answer for PoolAnswer<R> {
    #[inline]
    fn handle_unclaimed(self) {
        if let Ok(entry) = self {
            Shared::take_back(entry, Verdict::Keep);
        }
    }
}

impl<R: Resource> Shared<R> {
    pub(crate) fn start(resource: R, settings: Settings, spawner: Option<Spawner>) -> Arc<Self> {
        let state = State::new(settings.clone(), fastrand::Rng::new());
        let backend = Backend { resource, meter: Meter::new(&settings), settings };
        let shared = Arc::new_cyclic(|pool: &Weak<Self>| {
            let pool = pool.clone();
            let on_runtime_end = move || {
                if let Some(pool) = pool.upgrade() {
                    pool.update(|state| state.handle_runtime_lost(CloseReason::RuntimeEnded));
                }
            };
            Self {
                max_size: backend.settings.max_size.into(),
                backend,
                cells: Cells::new(),
                state: Mutex::new(state).into(),
                progress: Event::new(),
                wake_timer: Arc::default(),
                runtimes: Runtimes::new(on_runtime_end),
                watches: BlockingWatches::default(),
                spawner,
            }
        });
        // Any transition starts the creates for `min_size`.
        shared.update(|_| {});
        // Loom cannot share its primitives with a real thread.
        if !cfg!(test) {
            let pool = Arc::downgrade(&shared);
            timer_thread::start_timer(shared.wake_timer.clone(), move || {
                pool.upgrade().map(Self::on_time)
            });
        }
        shared
    }

    pub(crate) fn resize(self: &Arc<Self>, max_size: usize) -> Result<(), BuildError> {
        self.update(|state| {
            state.handle_resize(max_size).map(|()| self.max_size.store(max_size, SeqCst))
        })
    }

    fn on_time(self: Arc<Self>) -> Time {
        let (next, stats) = self.update(|state| (state.handle_timer(), state.stats()));
        self.backend.meter.publish(&stats);
        // The resource's `Drop` is user code, which the timer thread must not wait for.
        if let Some(last) = Arc::into_inner(self) {
            worker::spawn(async { drop(last) });
        }
        next
    }

    /// Runs a transition that sees every item, those in the threads' cells too.
    pub(crate) fn update<O>(self: &Arc<Self>, change: impl FnOnce(&mut PoolState<R>) -> O) -> O {
        self.transition(Time::now(), |state| {
            self.sweep_cells(state);
            change(state)
        })
    }

    /// Runs a transition, and then its effects off the lock.
    ///
    /// Items in the cells stay hidden from it. That is right only for a change that cannot shut
    /// the gate or advance the epoch, so it is private, and all other code calls `update`.
    #[inline]
    fn transition<O>(
        self: &Arc<Self>,
        now: Time,
        change: impl FnOnce(&mut PoolState<R>) -> O,
    ) -> O {
        let mut state = self.state.lock().expect("no user code runs under the pool's lock");
        state.begin(now);
        let output = change(&mut state);
        let effects = state.end();
        self.cells.set_gate(state.gate());
        drop(state);
        if let Some(effects) = effects {
            self.apply(effects);
        }
        output
    }

    #[inline]
    fn sweep_cells(&self, state: &mut PoolState<R>) {
        for entry in self.cells.sweep() {
            state.handle_return(entry, Verdict::Keep);
        }
    }

    #[inline]
    pub(super) fn cells(&self) -> &Cells<Pooled<R>> {
        &self.cells
    }

    #[inline]
    pub(super) fn epoch(&self) -> Epoch {
        self.cells.epoch()
    }

    /// Gets an idle item or a place in the queue. `stale` is what this thread's cell held, if that
    /// was not fit to lend.
    #[inline]
    pub(super) fn request(
        self: &Arc<Self>,
        request: &mut Request,
        stale: Option<PoolEntry<R>>,
        now: Time,
        reply: impl FnOnce() -> PoolReply<R>,
    ) -> Progress<Pooled<R>> {
        self.transition(now, |state| {
            if let Some(entry) = stale {
                state.handle_return(entry, Verdict::Keep);
            }
            state.lend_just_used().map(Progress::Lent).unwrap_or_else(|| {
                self.sweep_cells(state);
                state.handle_request(request, reply)
            })
        })
    }

    pub(super) fn give_up(self: &Arc<Self>, request: &Request) {
        // The reply is dropped off the lock, since a waker goes with it.
        drop(self.transition(Time::now(), |state| state.handle_give_up(request)));
    }

    pub(crate) fn wants_back(entry: &PoolEntry<R>) -> bool {
        entry.contents.pool.transition(Time::now(), |state| state.wants_back(entry))
    }

    /// Takes back a clean item by the quickest way: to a waiter, or else into this thread's cell.
    #[inline]
    pub(crate) fn take_back_clean(entry: PoolEntry<R>, now: Time) {
        entry.holder.clear();
        let pool = &entry.contents.pool;
        if !pool.cells.is_open()
            && let Some(waiter) = pool.next_holder(&entry, now)
        {
            return waiter.send(Ok(entry));
        }
        let pool = pool.clone();
        pool.cells.put(entry, |unkept| pool.take_from_cell(unkept, now));
    }

    #[inline(never)]
    fn next_holder(self: &Arc<Self>, entry: &PoolEntry<R>, now: Time) -> Option<PoolReply<R>> {
        self.transition(now, |state| state.poll_next_holder(entry))
    }

    #[inline(never)]
    fn take_from_cell(self: &Arc<Self>, entry: PoolEntry<R>, now: Time) {
        self.transition(now, |state| state.handle_return(entry, Verdict::Keep));
    }

    #[cold]
    pub(crate) fn take_back(entry: PoolEntry<R>, verdict: Verdict) {
        entry.contents.pool.clone().update(|state| state.handle_return(entry, verdict));
    }

    #[inline(never)]
    fn apply(self: &Arc<Self>, effects: Effects<Pooled<R>, PoolReply<R>>) {
        if effects.wakes_timer {
            self.wake_timer.notify(1);
        }
        for effect in effects.list {
            // A waker or an error's `Drop` that panics must not take the other effects with it.
            contain(|| self.carry_out(effect));
        }
    }

    fn carry_out(self: &Arc<Self>, effect: Effect<Pooled<R>, PoolReply<R>>) {
        match effect {
            Effect::Answer(reply, answer) => reply.send(answer),
            Effect::Start(job) => self.start_job(job),
            Effect::AnnounceProgress => _ = self.progress.notify(usize::MAX),
            Effect::DropError(cause) => drop(cause),
            Effect::WarnOfLongLease(holder) => {
                let (pool, held) = (self.backend.settings.name.clone(), rounded(holder.held));
                // A subscriber is user code, which the timer thread must not wait for.
                self.spawn(TaskKind::MayBlock, |_| async move {
                    event!(WARN, pool, holder = holder.name, ?held, "lease held for long");
                });
            }
        }
    }
}

impl<R: Resource> Drop for Shared<R> {
    fn drop(&mut self) {
        self.wake_timer.notify(1);
    }
}
