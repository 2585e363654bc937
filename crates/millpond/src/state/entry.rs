//! An item, with the facts that travel with it.

use std::sync::Arc;

use super::freshness::Freshness;
use crate::observe::{HolderRecord, Usage};
use crate::time::Time;

/// It has all that is needed to lend the item and take it back without the lock.
#[repr(align(128))] // Otherwise the entries of two threads could share a cache line.
pub(crate) struct Entry<T> {
    pub(crate) contents: T,
    pub(crate) slot: usize,
    /// Shared with the slot, so that the report can see who has the item.
    pub(crate) holder: Arc<HolderRecord>,
    pub(crate) freshness: Freshness,
    pub(crate) created: Time,
    /// When its last lease ended, or else when it was made.
    pub(crate) last_used: Time,
}

impl<T> Entry<T> {
    pub(crate) fn usage(&self, now: Time) -> Usage {
        Usage { age: now - self.created, idle: now - self.last_used, leases: self.holder.leases() }
    }
}
