//! Runs the resource's async calls, each under a deadline and a guard against panics, and
//! reports every outcome to the state machine.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use crate::Timer;
use crate::error::{Cause, Unfinished};
use crate::meter::Stopwatch;
use crate::shared::{Shared, Stock, Stocked};
use crate::state::{Failure, Job, Origin};
use crate::{CloseReason, Condition, Resource};

pub(crate) fn start<R: Resource>(shared: &Arc<Shared<R>>, job: Job<Stock<R>>) {
    let pool = shared.clone();
    // Each kind is its own task type, so that a ping does not allocate room for a create.
    match job {
        Job::Create { slot } => {
            let job = Create { pool, slot, outcome: None };
            shared.spawn(|origin| job.run(origin));
        }
        Job::Ping(entry) => {
            let job = Check { pool, entry: Some(entry), outcome: Checked::Pinged(None) };
            shared.spawn(|_| job.ping());
        }
        Job::Reset(entry) => {
            let job = Check { pool, entry: Some(entry), outcome: Checked::Reset(None) };
            shared.spawn(|_| job.reset());
        }
        Job::Close(entry, reason) => {
            let job = Close { slot: entry.slot, entry: Some(entry), pool };
            shared.spawn(|_| job.run(reason));
        }
    }
}

// Each job reports when it is dropped, so that an executor that ends cannot lose its slot.

struct Create<R: Resource> {
    pool: Arc<Shared<R>>,
    slot: usize,
    outcome: Option<Result<(Stock<R>, Origin), Failure>>,
}

impl<R: Resource> Create<R> {
    async fn run(mut self, origin: Origin) {
        let (pool, slot) = (&self.pool, self.slot);
        let (started, mut timer) = (Stopwatch::start(), Timer::new());
        let create = async {
            let mut item = pool.resource.create().await.map_err(|error| Failure {
                permanent: pool.resource.is_permanent(&error),
                cause: Arc::new(error),
            })?;
            // An item that is unfit from birth must count as a failure, or nothing would slow
            // the cycle of making and closing it.
            let mut condition = pool.condition(&mut item);
            if condition == Condition::Dirty {
                condition = reset(pool, &mut item).await.unwrap_or(Condition::Broken);
            }
            if condition != Condition::Clean {
                pool.resource.close(item, CloseReason::Broken).await;
                return Err(transient(Arc::new(Unfinished::Unfit)));
            }
            Ok(item)
        };
        let made = guarded("create", pool.settings.create_timeout, &mut timer, create).await;
        let made = made.map_err(transient).flatten();
        match &made {
            Ok(_) => {
                pool.meter.created(started);
                tracing::debug!(pool = pool.settings.name, slot, "create");
            }
            Err(Failure { cause, permanent }) => {
                tracing::warn!(pool = pool.settings.name, slot, error = %cause, permanent, "create failed");
            }
        }
        let home = Arc::new(pool.clone().into());
        self.outcome = Some(made.map(|item| (Stock { item, home, timer }, origin)));
    }
}

impl<R: Resource> Drop for Create<R> {
    fn drop(&mut self) {
        let outcome = self.outcome.take().unwrap_or_else(|| Err(transient(dropped())));
        self.pool.update(|state| match outcome {
            Ok((stock, origin)) => state.created(self.slot, stock, origin),
            Err(failure) => state.create_failed(self.slot, failure),
        });
    }
}

struct Check<R: Resource> {
    pool: Arc<Shared<R>>,
    entry: Option<Stocked<R>>,
    outcome: Checked,
}

enum Checked {
    Pinged(Option<Result<(), Cause>>),
    Reset(Option<Result<Condition, Cause>>),
}

impl<R: Resource> Check<R> {
    async fn ping(mut self) {
        let (pool, Some(entry)) = (&self.pool, &mut self.entry) else { return };
        let Stock { item, timer, .. } = &mut entry.item;
        let ping =
            async { pool.resource.ping(item).await.map_err(|error| Arc::new(error) as Cause) };
        let outcome = guarded("ping", pool.settings.ping_timeout, timer, ping).await.flatten();
        if let Err(error) = &outcome {
            tracing::warn!(pool = pool.settings.name, slot = entry.slot, %error, "ping failed");
        }
        self.outcome = Checked::Pinged(Some(outcome));
    }

    async fn reset(mut self) {
        let (pool, Some(entry)) = (&self.pool, &mut self.entry) else { return };
        let Stock { item, timer, .. } = &mut entry.item;
        let limit = pool.settings.ping_timeout;
        let outcome = match finish(pool, item, timer).await {
            Ok(()) => guarded("reset", limit, timer, reset(pool, item)).await.flatten(),
            Err(panicked) => Err(panicked),
        };
        let (name, slot) = (&pool.settings.name, entry.slot);
        match &outcome {
            Ok(condition) => tracing::debug!(pool = name, slot, ?condition, "reset"),
            Err(error) => tracing::warn!(pool = name, slot, %error, "reset failed"),
        }
        self.outcome = Checked::Reset(Some(outcome));
    }
}

impl<R: Resource> Drop for Check<R> {
    fn drop(&mut self) {
        let Some(entry) = self.entry.take() else { return };
        self.pool.update(|state| match &mut self.outcome {
            Checked::Pinged(seen) => {
                state.pinged(entry, seen.take().unwrap_or_else(|| Err(dropped())))
            }
            Checked::Reset(seen) => {
                state.was_reset(entry, seen.take().unwrap_or_else(|| Err(dropped())))
            }
        });
    }
}

struct Close<R: Resource> {
    pool: Arc<Shared<R>>,
    slot: usize,
    entry: Option<Stocked<R>>,
}

impl<R: Resource> Close<R> {
    async fn run(mut self, reason: CloseReason) {
        let (pool, slot, Some(entry)) = (&self.pool, self.slot, self.entry.take()) else { return };
        tracing::debug!(pool = pool.settings.name, slot, %reason, "close");
        let Stock { mut item, mut timer, .. } = entry.item;
        if let Err(error) = finish(pool, &mut item, &mut timer).await {
            tracing::warn!(pool = pool.settings.name, slot, %error, "close failed");
        }
        let connects = catch_unwind(AssertUnwindSafe(|| pool.resource.close_connects(&item)));
        let limit = match connects {
            Ok(true) => pool.settings.create_timeout,
            _ => pool.settings.ping_timeout,
        };
        let close = async { pool.resource.close(item, reason).await };
        if let Err(error) = guarded("close", limit, &mut timer, close).await {
            tracing::warn!(pool = pool.settings.name, slot, %error, "close failed");
        }
    }
}

impl<R: Resource> Drop for Close<R> {
    fn drop(&mut self) {
        // The item goes before its slot, even if the job never ran.
        _ = catch_unwind(AssertUnwindSafe(|| self.entry = None));
        self.pool.update(|state| state.was_closed(self.slot));
    }
}

async fn finish<R: Resource>(
    pool: &Shared<R>,
    item: &mut R::Item,
    timer: &mut Timer,
) -> Result<(), Cause> {
    guarded("finish", Duration::MAX, timer, async { pool.resource.finish(item).await }).await
}

/// Resets an item, and believes `Clean` only if `condition` agrees.
async fn reset<R: Resource>(pool: &Shared<R>, item: &mut R::Item) -> Result<Condition, Cause> {
    match pool.resource.reset(item).await {
        Ok(Condition::Clean) => Ok(pool.condition(item)),
        Ok(condition) => Ok(condition),
        Err(error) => Err(Arc::new(error)),
    }
}

async fn guarded<T>(
    name: &'static str,
    limit: Duration,
    timer: &mut Timer,
    call: impl Future<Output = T>,
) -> Result<T, Cause> {
    match AssertUnwindSafe(timer.timeout(limit, call)).catch_unwind().await {
        Ok(Some(output)) => Ok(output),
        Ok(None) => Err(Arc::new(Unfinished::TimedOut(name, limit))),
        Err(panic) => Err(Arc::new(Unfinished::Panicked(name, panic_message(&*panic)))),
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").into()
}

fn transient(cause: Cause) -> Failure {
    Failure { cause, permanent: false }
}

fn dropped() -> Cause {
    Arc::new(Unfinished::Dropped)
}
