//! The fast path: each thread keeps its last returned item in a cell, and takes it back from
//! there without the lock. The state machine believes such an item leased.
//!
//! The gate holds the epoch, and whether its items may pass. It changes only under the pool's
//! lock, and whoever changes an open gate then empties every cell. A returner swaps its item in
//! and then reads the gate again. Both swap the same cell, so either the sweeper finds the
//! item, or the returner sees the changed gate and takes it back. No item can therefore hide
//! from a waiter, and since the gate is shut while anyone waits, nobody overtakes one.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::sync::{AtomicCell, AtomicU64, thread_number};
use crate::state::{Entry, Epoch, Fitness};
use crate::time::Time;

/// The gate's top bit. The rest is the epoch.
const SHUT: u64 = 1 << 63;

/// Threads beyond this share cells, which is safe. More would slow each sweep.
const CELLS: usize = if cfg!(test) { 2 } else { 16 };

type Cell<T> = AtomicCell<Option<Box<Entry<T>>>>;

pub(crate) struct Cells<T> {
    gate: CachePadded<AtomicU64>,
    cells: [CachePadded<Cell<T>>; CELLS],
}

impl<T> Cells<T> {
    pub(crate) fn new() -> Self {
        Self { gate: AtomicU64::new(SHUT).into(), cells: Default::default() }
    }

    /// This thread's item, or else, as the error, one that the state machine has to look at.
    #[inline]
    pub(crate) fn take(&self, now: Time) -> Result<Box<Entry<T>>, Option<Box<Entry<T>>>> {
        if !self.is_open() {
            return Err(None);
        }
        // Read after the swap. A shut gate has a bit set that no item's epoch has.
        let gate = || Epoch(self.gate.load(Relaxed));
        match self.own().swap(None) {
            Some(entry) if entry.freshness.judge(gate(), now) == Fitness::Fresh => Ok(entry),
            other => Err(other),
        }
    }

    /// Keeps a clean item. What it cannot keep, this one or others, goes to `pass_on`.
    #[inline]
    pub(crate) fn put(&self, entry: Box<Entry<T>>, pass_on: impl Fn(Box<Entry<T>>)) {
        let epoch = entry.freshness.epoch();
        if !self.admits(epoch) || entry.freshness.judge(epoch, entry.last_used) == Fitness::Expired
        {
            return pass_on(entry);
        }
        let cell = self.own();
        if let Some(displaced) = cell.swap(Some(entry)) {
            pass_on(displaced);
        }
        if !self.admits(epoch)
            && let Some(too_late) = cell.swap(None)
        {
            pass_on(too_late);
        }
    }

    /// Shuts the gate and yields what the cells hold. Call under the pool's lock.
    pub(crate) fn sweep(&self) -> impl Iterator<Item = Box<Entry<T>>> {
        let cells = if self.is_open() { &self.cells[..] } else { &[] };
        self.set_gate((self.epoch(), false));
        cells.iter().filter_map(|cell| cell.swap(None))
    }

    /// Call under the pool's lock, after [`sweep`](Self::sweep) unless it only opens the gate.
    #[inline]
    pub(crate) fn set_gate(&self, (epoch, is_open): (Epoch, bool)) {
        let gate = if is_open { epoch.0 } else { epoch.0 | SHUT };
        // A needless store would take the line from every other core.
        if self.gate.load(Relaxed) != gate {
            self.gate.store(gate, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.gate.load(Relaxed) & !SHUT)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.gate.load(Relaxed) & SHUT == 0
    }

    #[inline]
    fn admits(&self, epoch: Epoch) -> bool {
        self.gate.load(Relaxed) == epoch.0
    }

    #[inline]
    fn own(&self) -> &Cell<T> {
        &self.cells[thread_number() % CELLS]
    }
}
