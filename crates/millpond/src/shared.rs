//! What all handles, leases and jobs of one pool share, and the one function that locks it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use event_listener::Event;
use futures::future::BoxFuture;

use crate::Timer;
use crate::cells::Cells;
use crate::mailbox::Reply;
use crate::meter::Meter;
use crate::runtime::Runtimes;
use crate::state::{Effect, Effects, Entry, Origin, State, Verdict};
use crate::sync::Mutex;
use crate::time::{Time, rounded};
use crate::{Condition, Resource, Settings, jobs, upkeep};

pub(crate) type Spawner = Box<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>;

pub(crate) struct Shared<R: Resource> {
    pub(crate) resource: R,
    /// As built. The current `max_size` is in the state.
    pub(crate) settings: Settings,
    pub(crate) cells: Cells<Stock<R>>,
    state: CachePadded<Mutex<PoolState<R>>>,
    /// Wakes warm-ups and drains.
    pub(crate) progress: Event,
    /// Wakes the upkeep task, which holds no strong reference to the pool.
    pub(crate) rearm: Arc<Event>,
    pub(crate) meter: Meter,
    pub(crate) runtimes: Runtimes,
    spawner: Option<Spawner>,
}

/// An item, and its way home. The cycle through `home` ends when the pool closes its items.
pub(crate) struct Stock<R: Resource> {
    pub(crate) item: R::Item,
    /// A count of its own for each item: the pool's one count would be fought over by all cores.
    pub(crate) home: Arc<CachePadded<Arc<Shared<R>>>>,
    pub(crate) timer: Timer,
}

type PoolState<R> = State<Stock<R>, Reply<R>>;

pub(crate) type Stocked<R> = Box<Entry<Stock<R>>>;

impl<R: Resource> Shared<R> {
    pub(crate) fn start(resource: R, settings: Settings, spawner: Option<Spawner>) -> Arc<Self> {
        let shared = Arc::new(Self {
            resource,
            cells: Cells::new(),
            state: Mutex::new(State::new(settings.clone(), fastrand::Rng::new())).into(),
            progress: Event::new(),
            rearm: Arc::default(),
            meter: Meter::new(&settings),
            runtimes: Runtimes::default(),
            spawner,
            settings,
        });
        shared.update(State::start);
        // Loom cannot share its primitives with a real thread.
        if !cfg!(test) {
            upkeep::start(&shared);
        }
        shared
    }

    /// Runs a transition that sees every item, those in the cells too.
    pub(crate) fn update<O>(self: &Arc<Self>, change: impl FnOnce(&mut PoolState<R>) -> O) -> O {
        self.transition(Time::now(), |state| {
            self.sweep(state);
            change(state)
        })
    }

    /// Runs a transition, and then its effects off the lock. `change` must call `sweep` first,
    /// unless all it does is to read, leave the queue, lend an idle item or take back a clean one.
    #[inline]
    pub(crate) fn transition<O>(
        self: &Arc<Self>,
        now: Time,
        change: impl FnOnce(&mut PoolState<R>) -> O,
    ) -> O {
        let mut state = self.state.lock().expect("no user code runs under the pool's lock");
        state.begin(now);
        let output = change(&mut state);
        self.cells.set_gate(state.gate());
        let effects = state.finish();
        drop(state);
        if let Some(effects) = effects {
            self.apply(effects);
        }
        output
    }

    /// The waiter to send a clean item to, if it is that simple.
    #[inline(never)]
    pub(crate) fn heir_of(self: &Arc<Self>, entry: &Stocked<R>, now: Time) -> Option<Reply<R>> {
        self.transition(now, |state| state.heir_of(entry))
    }

    /// Takes back a clean item that no cell could keep.
    #[inline(never)]
    pub(crate) fn take_back_clean(self: &Arc<Self>, entry: Stocked<R>, now: Time) {
        self.transition(now, |state| state.take_back(entry, Verdict::Keep));
    }

    #[cold]
    pub(crate) fn take_back(self: &Arc<Self>, entry: Stocked<R>, verdict: Verdict) {
        self.update(|state| state.take_back(entry, verdict));
    }

    #[inline]
    pub(crate) fn sweep(&self, state: &mut PoolState<R>) {
        for entry in self.cells.sweep() {
            state.take_back(entry, Verdict::Keep);
        }
    }

    #[inline(never)]
    fn apply(self: &Arc<Self>, effects: Effects<Stock<R>, Reply<R>>) {
        if effects.rearm {
            self.rearm.notify(1);
        }
        for effect in effects.list {
            // A waker or an error's `Drop` that panics must not take the other effects with it.
            _ = catch_unwind(AssertUnwindSafe(|| self.carry_out(effect)));
        }
    }

    fn carry_out(self: &Arc<Self>, effect: Effect<Stock<R>, Reply<R>>) {
        match effect {
            Effect::Answer(reply, answer) => reply.send(answer),
            Effect::Run(job) => jobs::start(self, job),
            Effect::Announce => _ = self.progress.notify(usize::MAX),
            Effect::Forget(cause) => drop(cause),
            Effect::Warn(holder) => {
                let pool = self.settings.name.clone();
                // A subscriber is user code, which the timer thread must not wait for.
                self.spawn(|_| async move {
                    tracing::warn!(pool, holder = holder.name, held = ?rounded(holder.held), "lease held for long");
                });
            }
        }
    }

    /// Starts a task, telling it which runtime it is on.
    pub(crate) fn spawn<Task>(self: &Arc<Self>, task: impl FnOnce(Origin) -> Task)
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        // A task that cannot start is dropped, and reports that.
        _ = catch_unwind(AssertUnwindSafe(|| match &self.spawner {
            Some(spawn) => spawn(Box::pin(task(Origin::default()))),
            None => self.runtimes.spawn(self, task),
        }));
    }

    /// Asks the resource about an item. If that panics, the item cannot be trusted.
    #[inline]
    pub(crate) fn condition(&self, item: &mut R::Item) -> Condition {
        catch_unwind(AssertUnwindSafe(|| self.resource.condition(item)))
            .unwrap_or(Condition::Broken)
    }
}

impl<R: Resource> Drop for Shared<R> {
    fn drop(&mut self) {
        self.rearm.notify(1);
    }
}
