//! Runs each job as a task, and reports its outcome to the state.
//!
//! A job reports when it is dropped, whether or not it has run to its end. So an executor that
//! ends, or a spawner that panics, cannot lose the job's slot.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{ItemsPool, PoolEntry, Pooled, Shared};
use crate::error::{CallFailure, Cause, CreateFailure};
use crate::panics::contain;
use crate::resource::{CloseReason, Condition, Resource};
use crate::run::{Origin, TaskKind, Timer, run_in_place, thread_may_block};
use crate::state::{Job, MadeOn, Verdict};
use crate::time::Time;

impl<R: Resource> Shared<R> {
    pub(super) fn start_job(self: &Arc<Self>, job: Job<Pooled<R>>) {
        let kind = |usual| self.task_kind(usual);
        // Each job is a task type of its own, so that a ping does not allocate room for a create.
        match job {
            Job::Create { slot } => {
                let job = Create { pool: self.clone(), slot, origin: None, outcome: None };
                self.spawn(kind(TaskKind::MayBlock), |origin| job.run(origin));
            }
            Job::Ping(entry) => {
                let job = Check::new(entry, CheckKind::Ping);
                self.spawn(kind(self.watches.ping.task_kind()), |_| job.run());
            }
            Job::Reset(entry) => {
                let job = Check::new(entry, CheckKind::Reset);
                self.spawn(kind(self.watches.reset.task_kind()), |_| job.run());
            }
            Job::Close(entry, reason) => {
                let job = Close { slot: entry.slot, entry: Some(entry), pool: self.clone() };
                self.spawn(kind(self.watches.close.task_kind()), |_| job.run(reason));
            }
        }
    }

    /// Takes back an item that a borrower has left dirty, or worse.
    ///
    /// Where every lease ends dirty, and the reset is a mere look at the item, a task and two turns at
    /// the lock would cost ten times as much as that reset. It then runs right here, while the state
    /// believes the item leased.
    #[cold]
    pub(crate) fn take_back_unclean(entry: PoolEntry<R>, verdict: Verdict) {
        if verdict != Verdict::Reset || !entry.contents.pool.may_reset_in_place() {
            return Self::take_back(entry, verdict);
        }
        let pool = entry.contents.pool.clone();
        entry.holder.count_reset();
        let mut job = Box::pin(Check::new(entry, CheckKind::ResetInPlace).run());
        let poll = run_in_place(|| job.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        if poll == Some(Poll::Pending) {
            // This one does wait. It goes on in a task, and so will all after it.
            pool.spawn(pool.task_kind(TaskKind::MayBlock), |_| job);
        }
    }

    fn may_reset_in_place(&self) -> bool {
        self.watches.reset.is_instant()
            && self.spawner.is_none()
            && contain(|| self.backend.resource.resets_after_every_lease()) == Some(true)
            && (!self.is_blocking() || thread_may_block())
    }

    fn task_kind(&self, usual: TaskKind) -> TaskKind {
        if self.is_blocking() { TaskKind::BlockingCall } else { usual }
    }

    pub(crate) fn is_blocking(&self) -> bool {
        contain(|| self.backend.resource.is_blocking()) == Some(true)
    }

    /// Starts a task, and tells it whether it is inside the callers' runtime. Inlined, the largest
    /// task would add to the frame of every hand-off, each page of which is touched.
    #[inline(never)]
    pub(crate) fn spawn<Task>(&self, kind: TaskKind, task: impl FnOnce(Option<Origin>) -> Task)
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        contain(|| match &self.spawner {
            Some(spawn) if kind != TaskKind::BlockingCall => spawn(Box::pin(task(None))),
            _ => self.runtimes.spawn(kind, task),
        });
    }

    fn on_finishing(self: &Arc<Self>, slot: usize) -> impl Fn(bool) {
        move |is_finishing| self.update(|state| state.handle_finishing(slot, is_finishing))
    }
}

struct Create<R: Resource> {
    pool: Arc<Shared<R>>,
    slot: usize,
    origin: Option<Origin>,
    outcome: Option<Result<Pooled<R>, CreateFailure>>,
}

impl<R: Resource> Create<R> {
    async fn run(mut self, origin: Option<Origin>) {
        let (mut timer, watch) = (Timer::new(), &self.pool.watches.create);
        let made = watch.observe(pin!(self.pool.backend.create(self.slot, &mut timer))).await;
        // Asking tokio where a caller is would double the cost of lending a plain buffer. A
        // resource whose creates never wait connects to nothing, so its items are spared.
        let tied_to = origin.clone().filter(|_| watch.has_awaited());
        let pool = Arc::new(self.pool.clone().into());
        self.outcome = Some(made.map(|item| Pooled { item, pool, tied_to, timer }));
        self.origin = origin;
    }
}

impl<R: Resource> Drop for Create<R> {
    fn drop(&mut self) {
        let outcome =
            self.outcome.take().unwrap_or_else(|| Err(CreateFailure::transient(dropped())));
        self.pool.update(|state| match outcome {
            Ok(pooled) => {
                // Read under the lock: a loss that is not seen here retires the slot afterwards.
                let made_on = self.origin.as_ref().map_or(MadeOn::LastingRuntime, |origin| {
                    MadeOn::CallersRuntime { lost: origin.lost() }
                });
                state.handle_created(self.slot, pooled, made_on);
            }
            Err(failure) => state.handle_create_failed(self.slot, failure),
        });
    }
}

/// A ping or a reset.
struct Check<R: Resource> {
    pool: ItemsPool<R>,
    entry: Option<PoolEntry<R>>,
    kind: CheckKind,
    outcome: Option<Result<Condition, Cause>>,
}

#[derive(Clone, Copy, PartialEq)]
enum CheckKind {
    Ping,
    Reset,
    /// A reset that the state has not been told of.
    ResetInPlace,
}

impl<R: Resource> Check<R> {
    fn new(entry: PoolEntry<R>, kind: CheckKind) -> Self {
        Self { pool: entry.contents.pool.clone(), entry: Some(entry), kind, outcome: None }
    }

    async fn run(mut self) {
        let Some(entry) = &mut self.entry else { return };
        let (pool, is_ping) = (&self.pool, self.kind == CheckKind::Ping);
        let (slot, usage) = (entry.slot, entry.usage(Time::now()));
        let Pooled { item, timer, .. } = &mut entry.contents;
        let check = async {
            // A ping that dirties its item is followed by the reset at once. If the item went
            // back first, a short window would have it pinged again, without end.
            if is_ping {
                let condition = pool.backend.ping(slot, item, timer).await?;
                if condition != Condition::Dirty {
                    return Ok(condition);
                }
            }
            pool.backend.reset(slot, item, timer, pool.on_finishing(slot)).await
        };
        let watch = if is_ping { &pool.watches.ping } else { &pool.watches.reset };
        self.outcome = Some(usage.scope(watch.observe(pin!(check))).await);
    }
}

impl<R: Resource> Drop for Check<R> {
    fn drop(&mut self) {
        let Some(entry) = self.entry.take() else { return };
        match (self.kind, self.outcome.take().unwrap_or_else(|| Err(dropped()))) {
            (CheckKind::Ping, outcome) => {
                self.pool.update(|state| state.handle_pinged(entry, outcome))
            }
            (CheckKind::ResetInPlace, Ok(Condition::Clean)) => {
                Shared::take_back_clean(entry, Time::now())
            }
            (_, outcome) => self.pool.update(|state| state.handle_reset(entry, outcome)),
        }
    }
}

struct Close<R: Resource> {
    pool: Arc<Shared<R>>,
    slot: usize,
    entry: Option<PoolEntry<R>>,
}

impl<R: Resource> Close<R> {
    async fn run(mut self, reason: CloseReason) {
        let (pool, slot, Some(entry)) = (&self.pool, self.slot, self.entry.take()) else { return };
        let Pooled { item, mut timer, .. } = entry.contents;
        let close = pool.backend.close(slot, item, reason, &mut timer, pool.on_finishing(slot));
        pool.watches.close.observe(pin!(close)).await;
    }
}

impl<R: Resource> Drop for Close<R> {
    fn drop(&mut self) {
        // The item goes before its slot, even if the job never ran.
        contain(|| self.entry = None);
        self.pool.update(|state| state.handle_closed(self.slot));
    }
}

fn dropped() -> Cause {
    Arc::new(CallFailure::Dropped)
}
