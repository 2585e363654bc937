//! The calls that act on the whole pool.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use crate::error::{Error, ErrorKind};
use crate::lend::Shared;
use crate::observe::Usage;
use crate::resource::{CloseReason, Resource};
use crate::run::Timer;
use crate::settings::BuildError;
use crate::state::{State, Verdict, WarmUp};
use crate::time::Time;

impl<R: Resource> Pool<R> {
    /// Waits until `min_size` items exist, and at least one.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// let pool = millpond::Pool::builder(buffers).min_size(4).build()?;
    /// pool.warm_up().await?;
    /// assert_eq!(pool.stats().idle, 4);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// With the backend's error as its source: as soon as an attempt fails for good, or else when
    /// creates have failed and no item has been added for `acquire_timeout`.
    ///
    /// # Cancel safety
    /// Creates that have started go on, and their items stay.
    pub async fn warm_up(&self) -> Result<(), Error> {
        let earlier_failures = self.shared.update(State::handle_warm_up_start);
        let _warming = Warming(&self.shared);
        let (mut timer, mut most_items, mut grew_at) = (Timer::new(), 0, Time::now());
        loop {
            let progress = self.shared.progress.listen();
            let (items, limit) =
                match self.shared.update(|state| state.poll_warm_up(earlier_failures)) {
                    WarmUp::Done(outcome) => return outcome,
                    WarmUp::Waiting { items, limit } => (items, limit),
                };
            if items > most_items {
                (most_items, grew_at) = (items, Time::now());
            }
            let left = limit.saturating_sub(Time::now() - grew_at);
            if timer.timeout(left, progress).await.is_none() {
                return Err(self.shared.update(|state| state.error(state.obstacle(), Some(limit))));
            }
        }
    }

    /// Sets `max_size`. Shrinking closes idle items now, and leased ones as they return.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// pool.resize(32)?;
    /// assert_eq!(pool.max_size(), 32);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// If the size is zero, below `min_size` or above a million. Nothing changes then.
    pub fn resize(&self, max_size: usize) -> Result<(), BuildError> {
        self.shared.resize(max_size)?;
        self.family().skip(1).for_each(|branch| self.pass_size_to(&branch));
        Ok(())
    }

    /// The limit as it was built or last resized. Unlike [`stats`](Self::stats), it takes no lock.
    #[inline]
    pub fn max_size(&self) -> usize {
        self.shared.max_size.load(std::sync::atomic::Ordering::SeqCst)
    }

    /// Retires every item that exists or is being made: idle ones now, the rest as they return.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// pool.acquire().await?[0] = 1;
    /// pool.invalidate();
    /// assert_eq!(pool.acquire().await?[0], 0);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn invalidate(&self) {
        self.family().for_each(|pool| pool.update(State::handle_invalidate));
    }

    /// Closes the idle items for which `keep` returns false, and says how many those were. Items
    /// that are in use are not asked about. `keep` should be quick, as nobody can have the idle
    /// items meanwhile.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use std::time::Duration;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// pool.acquire().await?.reserve(1 << 20);
    /// let is_good = |buffer: &Vec<u8>, usage: millpond::Usage| {
    ///     buffer.capacity() < 4096 && usage.age < Duration::from_secs(600)
    /// };
    /// assert_eq!(pool.retain(is_good), 1);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn retain(&self, mut keep: impl FnMut(&R::Item, Usage) -> bool) -> usize {
        let (mut closed, mut panic) = (0, None);
        for entry in self.family().flat_map(|pool| pool.update(State::take_idle_items)) {
            // Every item must go back, so a panic is held until they all have.
            let ask = AssertUnwindSafe(|| keep(&entry.contents.item, entry.usage(Time::now())));
            let is_kept =
                panic.is_some() || catch_unwind(ask).map_err(|p| panic = Some(p)) != Ok(false);
            closed += usize::from(!is_kept);
            let verdict =
                if is_kept { Verdict::Keep } else { Verdict::Close(CloseReason::Discarded) };
            Shared::take_back(entry, verdict);
        }
        panic.map_or(closed, |panic| resume_unwind(panic))
    }

    /// Fails the waiters, refuses new callers, and waits until every item has been returned and
    /// closed. It never ends while you hold a lease yourself.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// pool.close().await;
    /// assert!(pool.is_closed() && pool.acquire().await.is_err());
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// Once polled, the pool is closed and drains without it.
    pub async fn close(&self) {
        self.family().for_each(|pool| pool.update(State::handle_close));
        for pool in self.family() {
            loop {
                let progress = pool.progress.listen();
                if pool.update(|state| state.is_drained()) {
                    break;
                }
                progress.await;
            }
        }
    }

    /// As [`close`](Self::close), but stops waiting after `timeout`. The drain goes on.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use std::time::Duration;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let _forgotten = pool.acquire().await?;
    /// let error = pool.close_within(Duration::from_millis(5)).await.unwrap_err();
    /// assert_eq!(error.holders().len(), 1);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Draining`], which names the longest holders.
    ///
    /// # Cancel safety
    /// As [`close`](Self::close).
    pub async fn close_within(&self, timeout: Duration) -> Result<(), Error> {
        let drained = Timer::new().timeout(timeout, self.close()).await;
        drained.ok_or_else(|| {
            let slow = self.family().find(|pool| !pool.update(|state| state.is_drained()));
            slow.as_ref()
                .unwrap_or(&self.shared)
                .update(|state| state.error(ErrorKind::Draining, Some(timeout)))
        })
    }

    /// Whether the pool has been closed.
    pub fn is_closed(&self) -> bool {
        self.shared.update(|state| state.is_closed())
    }
}

/// Counts a warm-up out, whether it ends or is cancelled.
struct Warming<'pool, R: Resource>(&'pool Arc<Shared<R>>);

impl<R: Resource> Drop for Warming<'_, R> {
    fn drop(&mut self) {
        self.0.update(State::handle_warm_up_end);
    }
}
