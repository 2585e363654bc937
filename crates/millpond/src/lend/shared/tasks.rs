//! Runs each job as a task, and reports its outcome to the state.
//!
//! A job reports when it is dropped, whether or not it has run to its end. So an executor that
//! ends, or a spawner that panics, cannot lose the job's slot.

use std::pin::pin;
use std::sync::Arc;

use super::{PoolEntry, Pooled, Shared};
use crate::error::{CallFailure, Cause, CreateFailure};
use crate::panics::contain;
use crate::resource::{CloseReason, Condition, Resource};
use crate::run::{Origin, TaskKind, Timer};
use crate::state::{Job, MadeOn};
use crate::time::Time;

impl<R: Resource> Shared<R> {
    pub(super) fn start_job(self: &Arc<Self>, job: Job<Pooled<R>>) {
        let pool = self.clone();
        let is_blocking = contain(|| self.backend.resource.is_blocking()) == Some(true);
        let kind = |usual| if is_blocking { TaskKind::BlockingCall } else { usual };
        // Each job is a task type of its own, so that a ping does not allocate room for a create.
        match job {
            Job::Create { slot } => {
                let job = Create { pool, slot, origin: None, outcome: None };
                self.spawn(kind(TaskKind::MayBlock), |origin| job.run(origin));
            }
            Job::Ping(entry) => {
                let job = Check { pool, entry: Some(entry), is_ping: true, outcome: None };
                self.spawn(kind(self.watches.ping.task_kind()), |_| job.run());
            }
            Job::Reset(entry) => {
                let job = Check { pool, entry: Some(entry), is_ping: false, outcome: None };
                self.spawn(kind(self.watches.reset.task_kind()), |_| job.run());
            }
            Job::Close(entry, reason) => {
                let job = Close { slot: entry.slot, entry: Some(entry), pool };
                self.spawn(kind(self.watches.close.task_kind()), |_| job.run(reason));
            }
        }
    }

    /// Starts a task, and tells it whether it is inside the callers' runtime.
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
    pool: Arc<Shared<R>>,
    entry: Option<PoolEntry<R>>,
    is_ping: bool,
    outcome: Option<Result<Condition, Cause>>,
}

impl<R: Resource> Check<R> {
    async fn run(mut self) {
        let (pool, is_ping, Some(entry)) = (&self.pool, self.is_ping, &mut self.entry) else {
            return;
        };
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
        let outcome = self.outcome.take().unwrap_or_else(|| Err(dropped()));
        self.pool.update(|state| match self.is_ping {
            true => state.handle_pinged(entry, outcome),
            false => state.handle_reset(entry, outcome),
        });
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
