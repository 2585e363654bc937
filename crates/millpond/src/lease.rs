//! An item on loan.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::lend::{Loan, PoolEntry, Shared};
use crate::observe::{Stopwatch, Usage, event};
use crate::resource::{CloseReason, Condition, Resource};
use crate::state::Verdict;
use crate::time::Time;

/// An item on loan. It derefs to the item, and returns it when dropped, on any thread.
///
/// Its operations are associated functions, as in `Lease::discard(lease)`, so that they shadow
/// no method of the item.
#[must_use = "dropping a lease returns its item at once"]
pub struct Lease<R: Resource> {
    /// Empty only once the lease has ended.
    entry: Option<PoolEntry<R>>,
    began: Stopwatch,
}

const ENDED: &str = "a lease is not used after it ends";

impl<R: Resource> Lease<R> {
    /// Closes the item instead of returning it.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use millpond::Lease;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// Lease::discard(pool.acquire().await?);
    /// assert_eq!(pool.stats().closed.total(), 1);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn discard(mut lease: Self) {
        lease.end(Ending::Close(CloseReason::Discarded));
    }

    /// Takes the item out of the pool for good, and frees its slot.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use millpond::Lease;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let buffer: Vec<u8> = Lease::detach(pool.acquire().await?);
    /// assert_eq!((buffer.len(), pool.stats().detached), (64, 1));
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn detach(mut lease: Self) -> R::Item {
        let entry = lease.entry.take().expect(ENDED);
        let pool = &entry.contents.pool;
        pool.backend.meter.returned(lease.began);
        pool.update(|state| state.handle_detached(entry.slot));
        entry.contents.item
    }

    /// The item's age, and how often it has been lent, this time included.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use std::time::Duration;
    /// # use millpond::Lease;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let lease = pool.acquire().await?;
    /// assert_eq!(Lease::usage(&lease).leases, 1);
    /// assert!(Lease::usage(&lease).age < Duration::from_secs(60));
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn usage(lease: &Self) -> Usage {
        lease.entry().usage(Time::now())
    }

    /// Whether the pool wants the item back: a waiter needs it, or it is due to retire.
    /// For code that keeps one lease across many jobs.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use millpond::Lease;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let lease = pool.acquire().await?;
    /// assert!(!Lease::is_wanted(&lease));
    /// pool.invalidate();
    /// assert!(Lease::is_wanted(&lease));
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn is_wanted(lease: &Self) -> bool {
        Shared::wants_back(lease.entry())
    }

    /// Names the work that the lease does from now on. Errors, reports and warnings show this
    /// instead of a file and line, and count the time held from this call.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # use millpond::Lease;
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let lease = pool.acquire().await?;
    /// Lease::set_holder(&lease, "nightly export");
    /// assert!(pool.report().to_string().contains("by nightly export"));
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn set_holder(lease: &Self, name: impl Into<Cow<'static, str>>) {
        lease.entry().holder.set_label(name.into(), Time::now());
    }

    #[inline]
    fn entry(&self) -> &PoolEntry<R> {
        self.entry.as_ref().expect(ENDED)
    }

    #[inline]
    pub(crate) fn end(&mut self, ending: Ending) {
        let Some(mut entry) = self.entry.take() else { return };
        let backend = &entry.contents.pool.backend;
        let verdict = match ending {
            _ if std::thread::panicking() => Verdict::Close(CloseReason::Panicked),
            Ending::Close(reason) => Verdict::Close(reason),
            Ending::Return(at_best) => {
                backend.condition_after_lease(&mut entry.contents.item).max(at_best).into()
            }
        };
        let now = Time::now();
        entry.last_used = now;
        backend.meter.returned(self.began);
        event!(TRACE, pool = backend.settings.name, slot = entry.slot, ?verdict, "return");
        match verdict {
            Verdict::Keep => Shared::take_back_clean(entry, now),
            _ => Shared::take_back_unclean(entry, verdict),
        }
    }

    /// Has the item pinged before its next use.
    pub(crate) fn doubt(&mut self) {
        self.entry.as_mut().expect(ENDED).freshness.end_window();
    }
}

#[doc(hidden)]
impl<R: Resource> From<Loan<R>> for Lease<R> {
    #[inline]
    fn from(Loan { entry, began }: Loan<R>) -> Self {
        Self { entry: Some(entry), began }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// The item is in this condition, or in a worse one if the resource says so.
    Return(Condition),
    Close(CloseReason),
}

impl<R: Resource> Drop for Lease<R> {
    #[inline]
    fn drop(&mut self) {
        self.end(Ending::Return(Condition::Clean));
    }
}

impl<R: Resource> Deref for Lease<R> {
    type Target = R::Item;

    #[inline]
    fn deref(&self) -> &R::Item {
        &self.entry().contents.item
    }
}

impl<R: Resource> DerefMut for Lease<R> {
    #[inline]
    fn deref_mut(&mut self) -> &mut R::Item {
        &mut self.entry.as_mut().expect(ENDED).contents.item
    }
}

/// Leaves the item out: it need not be `Debug`, and a client's `Debug` may print a password.
impl<R: Resource> fmt::Debug for Lease<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = self.entry();
        f.debug_struct("Lease")
            .field("pool", &entry.contents.pool.backend.settings.name)
            .field("slot", &entry.slot)
            .finish_non_exhaustive()
    }
}
