//! An item on loan.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::meter::Stopwatch;
use crate::shared::{Stock, Stocked};
use crate::state::Verdict;
use crate::time::Time;
use crate::{CloseReason, Condition, Resource};

/// An item on loan. It derefs to the item, and returns it when dropped, on any thread.
///
/// Its operations are associated functions, as in `Lease::discard(lease)`, so that they shadow
/// no method of the item.
#[must_use = "dropping a lease returns its item at once"]
pub struct Lease<R: Resource> {
    /// Empty only once the lease has ended.
    entry: Option<Stocked<R>>,
    lent: Stopwatch,
}

const ENDED: &str = "a lease is not used after it ends";

impl<R: Resource> Lease<R> {
    #[inline]
    pub(crate) fn new(entry: Stocked<R>, lent: Stopwatch) -> Self {
        Self { entry: Some(entry), lent }
    }

    /// Closes the item instead of returning it.
    pub fn discard(mut lease: Self) {
        lease.end(Ending::Close(CloseReason::Discarded));
    }

    /// Takes the item out of the pool for good, and frees its slot.
    pub fn detach(mut lease: Self) -> R::Item {
        let entry = lease.entry.take().expect(ENDED);
        let pool = &entry.item.home;
        pool.meter.returned(lease.lent);
        pool.update(|state| state.detach(entry.slot));
        entry.item.item
    }

    /// Whether the pool wants the item back: a waiter needs it, or it is due to retire.
    /// For code that keeps one lease across many jobs.
    pub fn is_wanted(lease: &Self) -> bool {
        let entry = lease.entry();
        entry.item.home.transition(Time::now(), |state| state.wants_back(entry))
    }

    /// Names the work that the lease does from now on. Errors, reports and warnings show this
    /// instead of a file and line, and count the time held from this call.
    pub fn set_holder(lease: &Self, name: impl Into<Cow<'static, str>>) {
        lease.entry().card.label(name.into(), Time::now());
    }

    #[inline]
    fn entry(&self) -> &Stocked<R> {
        self.entry.as_ref().expect(ENDED)
    }

    #[inline]
    pub(crate) fn end(&mut self, ending: Ending) {
        let Some(mut entry) = self.entry.take() else { return };
        let Stock { item, home: pool, .. } = &mut entry.item;
        let verdict = match ending {
            _ if std::thread::panicking() => Verdict::Close(CloseReason::Panicked),
            Ending::Close(reason) => Verdict::Close(reason),
            Ending::Return(at_best) => pool.condition(item).max(at_best).into(),
        };
        let now = Time::now();
        (entry.last_used, entry.is_new) = (now, false);
        entry.card.clear();
        let pool = &entry.item.home;
        pool.meter.returned(self.lent);
        tracing::trace!(pool = pool.settings.name, slot = entry.slot, ?verdict, "return");

        if verdict != Verdict::Keep {
            return pool.clone().take_back(entry, verdict);
        }
        if !pool.cells.is_open()
            && let Some(heir) = pool.heir_of(&entry, now)
        {
            return heir.send(Ok(entry));
        }
        let pool = pool.clone();
        pool.cells.put(entry, |unkept| pool.take_back_clean(unkept, now));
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
        &self.entry().item.item
    }
}

impl<R: Resource> DerefMut for Lease<R> {
    #[inline]
    fn deref_mut(&mut self) -> &mut R::Item {
        &mut self.entry.as_mut().expect(ENDED).item.item
    }
}

/// Leaves the item out: it need not be `Debug`, and a client's `Debug` may print a password.
impl<R: Resource> fmt::Debug for Lease<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = self.entry();
        f.debug_struct("Lease")
            .field("pool", &entry.item.home.settings.name)
            .field("slot", &entry.slot)
            .finish_non_exhaustive()
    }
}
