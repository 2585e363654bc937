//! The handle that users hold.

mod branches;
mod builder;
mod closures;
mod control;

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use builder::Builder;

use crate::error::{Error, describe};
use crate::lease::Lease;
use crate::lend::{Acquire, Shared};
use crate::observe::{Report, Stats};
use crate::resource::Resource;
use crate::run::{TaskKind, allow_thread_to_block};
use crate::settings::Settings;
use crate::state::{State, Wait};
use crate::time::rounded;

/// A bounded set of items to lend. Clones share it, and dropping the last one closes it.
///
/// A pool does not survive `fork`: build it in the child.
///
/// ```
/// # futures_lite::future::block_on(async {
/// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
/// let pool = millpond::Pool::builder(buffers).max_size(8).build()?;
/// let clone = pool.clone();
/// std::thread::spawn(move || clone.acquire_blocking().map(drop)).join().unwrap()?;
/// pool.close().await;
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub struct Pool<R: Resource> {
    shared: Arc<Shared<R>>,
    open: Arc<ClosesOnDrop<R>>,
}

impl<R: Resource> Pool<R> {
    /// Gets a lease within `acquire_timeout`. Callers are served in the order of their first poll,
    /// except that under overload those about to give up are passed over.
    ///
    /// The future may be polled late, as in a buffered stream. Its timeout then starts over.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let mut buffer = pool.acquire().await?;
    /// buffer[0] = 1;
    /// drop(buffer); // Returns it.
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place. An item on its way goes to the next waiter.
    #[inline]
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease<R>, Error>> + Send + Unpin {
        Acquire::new(&self.shared, Wait::Default)
    }

    /// As [`acquire`](Self::acquire), with a timeout of its own. It waits all of that time for a
    /// failing backend to heal, unless the error is permanent.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use std::time::Duration;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let buffer = pool.acquire_within(Duration::from_secs(30)).await?;
    /// assert_eq!(buffer.len(), 64);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[inline]
    #[track_caller]
    pub fn acquire_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<Lease<R>, Error>> + Send + Unpin {
        Acquire::new(&self.shared, Wait::Within(timeout))
    }

    /// As [`acquire`](Self::acquire), but fails at once if it would have to wait for another lease
    /// to end, with [`AllLeased`](crate::ErrorKind::AllLeased). It does wait for a create or a ping.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// let pool = millpond::Pool::builder(buffers).max_size(1).build()?;
    /// let _only = pool.try_acquire().await?;
    /// assert!(pool.try_acquire().await.is_err());
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[inline]
    #[track_caller]
    pub fn try_acquire(&self) -> impl Future<Output = Result<Lease<R>, Error>> + Send + Unpin {
        Acquire::new(&self.shared, Wait::UnlessAllLeased)
    }

    /// As [`acquire`](Self::acquire), blocking the thread. Do not call it from async code.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let thread = std::thread::spawn(move || pool.acquire_blocking().map(|buffer| buffer.len()));
    /// assert_eq!(thread.join().unwrap()?, 64);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn acquire_blocking(&self) -> Result<Lease<R>, Error> {
        if self.shared.is_blocking() {
            allow_thread_to_block();
        }
        // Pinned here, since moving the future would cost half as much again.
        futures_lite::future::block_on(pin!(self.acquire()))
    }

    /// The gauges and counters, all from one moment.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// assert_eq!((pool.stats().leased, pool.stats().max_size), (0, 16));
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn stats(&self) -> Stats {
        let mut stats = branches::own_stats(&self.shared);
        self.add_branches_to(&mut stats);
        stats
    }

    /// Lists every slot and waiter. It holds the pool's lock while it copies them.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let _held = pool.acquire().await?;
    /// assert_eq!(pool.report().slots[0].state, millpond::SlotState::Leased);
    /// println!("{}", pool.report());
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn report(&self) -> Report {
        self.forget_drained_branches();
        let of = |pool: Arc<Shared<R>>| {
            let (report, last_error) = pool.update(|state| state.report());
            let describe = |(age, cause)| format!("{} ({:?} ago)", describe(&cause), rounded(age));
            Report { last_error: last_error.map(describe), ..report }
        };
        Report { branches: self.family().skip(1).map(of).collect(), ..of(self.shared.clone()) }
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.shared.backend.settings.name
    }

    /// The settings that it was built with. [`max_size`](Self::max_size) has the current limit.
    pub fn settings(&self) -> &Settings {
        &self.shared.backend.settings
    }

    /// The resource that the pool was built from.
    pub fn resource(&self) -> &R {
        &self.shared.backend.resource
    }

    /// Runs a task beside the pool's sockets, for a driver that needs a task whatever its users'
    /// runtime. It must not block. If its runtime ends, the task moves to another.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// pool.spawn(async move { sender.send(7).unwrap() });
    /// assert_eq!(receiver.recv()?, 7);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.spawn(TaskKind::Driver, |_| task);
    }
}

impl<R: Resource> Clone for Pool<R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), open: self.open.clone() }
    }
}

impl<R: Resource> fmt::Debug for Pool<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({:?}: {})", self.name(), self.stats())
    }
}

struct ClosesOnDrop<R: Resource> {
    shared: Arc<Shared<R>>,
    branches: Mutex<branches::Branches<R>>,
}

impl<R: Resource> Drop for ClosesOnDrop<R> {
    fn drop(&mut self) {
        self.shared.update(State::handle_close);
    }
}
