//! The handle that users hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Timer;
use crate::acquire::Acquire;
use crate::error::describe;
use crate::lease::Ending;
use crate::shared::Shared;
use crate::state::{Patience, State, Warmth};
use crate::time::{Time, rounded};
use crate::{
    BuildError, Builder, CloseReason, Condition, Error, ErrorKind, Lease, Report, Resource,
    RunError, Stats,
};

/// A bounded set of items to lend. Clones share it, and dropping the last one closes it.
pub struct Pool<R: Resource> {
    shared: Arc<Shared<R>>,
    _open: Arc<ClosesOnDrop<R>>,
}

impl<R: Resource> Pool<R> {
    /// Starts a pool's settings from the defaults.
    pub fn builder(resource: R) -> Builder<R> {
        Builder::new(resource)
    }

    pub(crate) fn new(shared: Arc<Shared<R>>) -> Self {
        Self { _open: Arc::new(ClosesOnDrop(shared.clone())), shared }
    }

    /// Gets a lease within `acquire_timeout`. Callers are served in the order of their first poll.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place. An item on its way goes to the next waiter.
    #[inline]
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease<R>, Error>> + Send + Unpin {
        Acquire::new(&self.shared, Patience::Default)
    }

    /// As [`acquire`](Self::acquire), with a timeout of its own. It waits all of that time for a
    /// failing backend to heal, unless the error is permanent.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[inline]
    #[track_caller]
    pub fn acquire_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<Lease<R>, Error>> + Send + Unpin {
        Acquire::new(&self.shared, Patience::Within(timeout))
    }

    /// As [`acquire`](Self::acquire), but fails at once with [`ErrorKind::AllLeased`] if it would
    /// have to wait for another lease to end. It does wait for a create or a ping.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[inline]
    #[track_caller]
    pub fn try_acquire(&self) -> impl Future<Output = Result<Lease<R>, Error>> + Send + Unpin {
        Acquire::new(&self.shared, Patience::UnlessAllLeased)
    }

    /// As [`acquire`](Self::acquire), blocking the thread. Do not call it from async code.
    #[inline]
    #[track_caller]
    pub fn acquire_blocking(&self) -> Result<Lease<R>, Error> {
        futures_lite::future::block_on(self.acquire())
    }

    /// Acquires an item, runs `work` on it and returns it. [`Resource::on_error`] judges an error.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let resource = millpond::from_fn(|| async { Ok::<_, std::io::Error>(Vec::<u8>::new()) });
    /// # let pool = millpond::Pool::builder(resource).build()?;
    /// let length = pool.run(async |buffer| Ok(buffer.len())).await?;
    /// # assert_eq!(length, 0);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// If the future is dropped while `work` runs, the item is closed.
    #[inline]
    #[track_caller]
    pub fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut R::Item) -> Result<T, R::Error>,
    ) -> impl Future<Output = Result<T, RunError<R::Error>>> {
        let acquire = Acquire::new(&self.shared, Patience::Default);
        async move {
            let mut working = Working(acquire.await?);
            let outcome = work(&mut working.0).await;
            let condition = match &outcome {
                Ok(_) => Condition::Clean,
                Err(error) => self.shared.resource.on_error(&mut working.0, error),
            };
            working.0.end(Ending::Return(condition));
            outcome.map_err(RunError::Work)
        }
    }

    /// Waits until `min_size` items exist, and at least one.
    ///
    /// # Errors
    /// With the backend's error as its source: as soon as an attempt fails for good, or else when
    /// creates have failed and no item has been added for `acquire_timeout`.
    ///
    /// # Cancel safety
    /// Creates that have started go on, and their items stay.
    pub async fn warm_up(&self) -> Result<(), Error> {
        let earlier_failures = self.shared.update(State::begin_warm_up);
        let _warming = Warming(&self.shared);
        let (mut timer, mut most_items, mut grew_at) = (Timer::new(), 0, Time::now());
        loop {
            let progress = self.shared.progress.listen();
            let (items, patience) = match self.shared.update(|state| state.warmth(earlier_failures))
            {
                Warmth::Done(outcome) => return outcome,
                Warmth::Rising { items, patience } => (items, patience),
            };
            if items > most_items {
                (most_items, grew_at) = (items, Time::now());
            }
            let left = patience.saturating_sub(Time::now() - grew_at);
            if timer.timeout(left, progress).await.is_none() {
                return Err(self
                    .shared
                    .update(|state| state.error(state.obstacle(), Some(patience))));
            }
        }
    }

    /// Sets `max_size`. Shrinking closes idle items now, and leased ones as they return.
    ///
    /// # Errors
    /// If the size is zero, below `min_size` or above a million. Nothing changes then.
    pub fn resize(&self, max_size: usize) -> Result<(), BuildError> {
        self.shared.update(|state| state.resize(max_size))
    }

    /// Retires every item that exists or is being made: idle ones now, the rest as they return.
    pub fn invalidate(&self) {
        self.shared.update(State::invalidate);
    }

    /// Fails the waiters, refuses new callers, and waits until every item has been returned and
    /// closed. It never ends while you hold a lease yourself.
    ///
    /// # Cancel safety
    /// Once polled, the pool is closed and drains without it.
    pub async fn close(&self) {
        self.shared.update(State::close);
        loop {
            let progress = self.shared.progress.listen();
            if self.shared.update(|state| state.is_drained()) {
                return;
            }
            progress.await;
        }
    }

    /// As [`close`](Self::close), but stops waiting after `timeout`. The drain goes on.
    ///
    /// # Errors
    /// [`ErrorKind::Draining`], which names the longest holders.
    ///
    /// # Cancel safety
    /// As [`close`](Self::close).
    pub async fn close_within(&self, timeout: Duration) -> Result<(), Error> {
        let drained = Timer::new().timeout(timeout, self.close()).await;
        drained.ok_or_else(|| {
            self.shared.update(|state| state.error(ErrorKind::Draining, Some(timeout)))
        })
    }

    /// Whether the pool has been closed.
    pub fn is_closed(&self) -> bool {
        self.shared.update(|state| state.is_closed())
    }

    /// The gauges and counters, all from one moment.
    pub fn stats(&self) -> Stats {
        self.shared.update(|state| state.stats())
    }

    /// Lists every slot and waiter. It holds the pool's lock while it copies them.
    pub fn report(&self) -> Report {
        let (report, last_error) = self.shared.update(|state| state.report());
        let describe = |(age, cause)| format!("{} ({:?} ago)", describe(&cause), rounded(age));
        Report { last_error: last_error.map(describe), ..report }
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.shared.settings.name
    }

    /// The resource that the pool was built from.
    pub fn resource(&self) -> &R {
        &self.shared.resource
    }

    /// Runs a task where the pool runs the resource's own calls, for a driver that needs a task
    /// whatever its users' runtime. If that runtime ends, the task moves to another.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.spawn(|_| task);
    }
}

impl<R: Resource> Clone for Pool<R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), _open: self._open.clone() }
    }
}

impl<R: Resource> fmt::Debug for Pool<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({:?}: {})", self.name(), self.stats())
    }
}

struct ClosesOnDrop<R: Resource>(Arc<Shared<R>>);

impl<R: Resource> Drop for ClosesOnDrop<R> {
    fn drop(&mut self) {
        self.0.update(State::close);
    }
}

/// A lease whose item is in an unknown state until the work on it has ended.
struct Working<R: Resource>(Lease<R>);

impl<R: Resource> Drop for Working<R> {
    #[inline]
    fn drop(&mut self) {
        self.0.end(Ending::Close(CloseReason::Cancelled));
    }
}

struct Warming<'pool, R: Resource>(&'pool Arc<Shared<R>>);

impl<R: Resource> Drop for Warming<'_, R> {
    fn drop(&mut self) {
        self.0.update(State::end_warm_up);
    }
}
