//! Who holds an item, and since when.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;

use crate::time::{Time, rounded};

/// The code that holds a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Holder {
    /// The `file:line` that acquired it, or what
    /// [`Lease::set_holder`](crate::Lease::set_holder) said.
    pub name: String,
    /// How long it has been held.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::time::seconds"))]
    pub held: Duration,
}

impl Holder {
    pub(crate) fn at(caller: &Location<'_>, held: Duration) -> Self {
        Self { name: format!("{}:{}", caller.file(), caller.line()), held }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} by {}", rounded(self.held), self.name)
    }
}

/// A slot's holder, and its counts. Only the thread that has the item writes here, with plain
/// stores, so lending needs no lock. A reader that races with a change of hands may pair one
/// holder's name with the next one's time.
#[derive(Default)]
#[repr(align(128))] // Otherwise the records of two threads' items could share a cache line.
pub(crate) struct HolderRecord {
    caller: AtomicCell<Option<&'static Location<'static>>>,
    since: AtomicU64,
    leases: AtomicU64,
    resets: AtomicU64,
    has_label: AtomicBool,
    label: Mutex<Cow<'static, str>>,
}

impl HolderRecord {
    #[inline]
    pub(crate) fn set(&self, caller: &'static Location<'static>, now: Time) {
        self.since.store(now.0, Relaxed);
        self.has_label.store(false, Relaxed);
        self.caller.store(Some(caller));
    }

    pub(crate) fn set_label(&self, label: Cow<'static, str>, now: Time) {
        *self.label.lock().unwrap_or_else(PoisonError::into_inner) = label;
        self.since.store(now.0, Relaxed);
        self.has_label.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.caller.store(None);
    }

    #[inline]
    pub(crate) fn count_lease(&self) {
        self.leases.store(self.leases() + 1, Relaxed);
    }

    #[inline]
    pub(crate) fn leases(&self) -> u64 {
        self.leases.load(Relaxed)
    }

    pub(crate) fn count_reset(&self) {
        self.resets.store(self.resets() + 1, Relaxed);
    }

    pub(crate) fn resets(&self) -> u64 {
        self.resets.load(Relaxed)
    }

    pub(crate) fn held_since(&self) -> Option<Time> {
        self.caller.load().map(|_| Time(self.since.load(Relaxed)))
    }

    pub(crate) fn read(&self, now: Time) -> Option<Holder> {
        let mut holder = Holder::at(self.caller.load()?, now - Time(self.since.load(Relaxed)));
        if self.has_label.load(Relaxed) {
            holder.name = self.label.lock().unwrap_or_else(PoisonError::into_inner).to_string();
        }
        Some(holder)
    }
}
