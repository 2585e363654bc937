//! The table of slots. Each holds a permit from before `create` until after `close`, which is what
//! bounds the pool.

use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use async_lock::{Semaphore, SemaphoreGuardArc};
use slab::Slab;

use super::expected::{Call, Expected};
use crate::observe::{Holder, HolderRecord, SlotState};
use crate::resource::CloseReason;
use crate::time::Time;

/// A number for each [`SlotState`].
type Counts = [usize; SlotState::Closing as usize + 1];

pub(super) struct Slots {
    permits: Arc<Semaphore>,
    max: usize,
    /// Permits to forget as they come back, after shrinking.
    permits_owed: usize,
    table: Slab<Slot>,
    counts: Counts,
    /// Of those, the ones whose call has yet to begin, because `finish` is waiting.
    finishing: Counts,
    expiring: usize,
    expected: Expected,
    leases_of_freed_slots: u64,
    resets_of_freed_slots: u64,
}

pub(super) struct Slot {
    permit: SemaphoreGuardArc,
    /// Never `Finishing`, which is a stage of the call that this names.
    state: SlotState,
    is_finishing: bool,
    expected_call: Option<Call>,
    reserved: Time,
    expires: Time,
    /// Its item is so close to expiry that it no longer counts towards `min_size`.
    is_expiring: bool,
    is_on_callers_runtime: bool,
    /// Set when its item must be closed at the next chance.
    retired: Option<CloseReason>,
    holder: Arc<HolderRecord>,
    /// The start of the last lease that was warned of.
    warned_of: Option<Time>,
}

impl Slot {
    pub(super) fn state(&self) -> SlotState {
        if self.is_finishing { SlotState::Finishing } else { self.state }
    }

    pub(super) fn reserved(&self) -> Time {
        self.reserved
    }

    pub(super) fn is_expiring(&self) -> bool {
        self.is_expiring
    }

    pub(super) fn is_on_callers_runtime(&self) -> bool {
        self.is_on_callers_runtime
    }

    #[inline]
    pub(super) fn retired(&self) -> Option<CloseReason> {
        self.retired
    }

    /// The record of the borrower who has the item, or whose work it is finishing.
    pub(super) fn holder(&self) -> Option<&HolderRecord> {
        matches!(self.state(), SlotState::Leased | SlotState::Finishing).then_some(&self.holder)
    }

    fn is_live(&self) -> bool {
        !matches!(self.state, SlotState::Creating | SlotState::Closing)
    }
}

impl Slots {
    pub(super) fn new(max: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(max)),
            max,
            permits_owed: 0,
            table: Slab::new(),
            counts: Counts::default(),
            finishing: Counts::default(),
            expiring: 0,
            expected: Expected::default(),
            leases_of_freed_slots: 0,
            resets_of_freed_slots: 0,
        }
    }

    #[inline]
    pub(super) fn max(&self) -> usize {
        self.max
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub(super) fn count(&self, state: SlotState) -> usize {
        match state {
            SlotState::Finishing => self.finishing.iter().sum(),
            _ => self.counts[state as usize] - self.finishing[state as usize],
        }
    }

    /// Items that are doing a borrower's work, whether or not it still waits for that.
    pub(super) fn in_use(&self) -> usize {
        self.count(SlotState::Leased) + self.count(SlotState::Finishing)
    }

    /// Items that have been made and are not on their way out.
    #[inline]
    pub(super) fn live(&self) -> usize {
        let count = |state| self.counts[state as usize];
        self.len() - count(SlotState::Creating) - count(SlotState::Closing)
    }

    /// Live items that count towards `min_size`.
    #[inline]
    pub(super) fn lasting(&self) -> usize {
        self.live() - self.expiring
    }

    /// Whether there are more items than `max_size`, as after shrinking.
    #[inline]
    pub(super) fn has_surplus(&self) -> bool {
        self.permits_owed > 0 && self.live() > self.max
    }

    #[inline]
    pub(super) fn expected(&self) -> &Expected {
        &self.expected
    }

    pub(super) fn expected_mut(&mut self) -> &mut Expected {
        &mut self.expected
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.table.iter()
    }

    /// All leases so far. Each slot counts its own, so this takes a pass over them.
    pub(super) fn count_leases(&self) -> u64 {
        self.leases_of_freed_slots + self.iter().map(|(_, slot)| slot.holder.leases()).sum::<u64>()
    }

    /// The same for resets.
    pub(super) fn count_resets(&self) -> u64 {
        self.resets_of_freed_slots + self.iter().map(|(_, slot)| slot.holder.resets()).sum::<u64>()
    }

    /// Takes a slot for a create, if there is room.
    pub(super) fn reserve(&mut self, now: Time) -> Option<usize> {
        let id = self.table.insert(Slot {
            permit: self.permits.try_acquire_arc()?,
            state: SlotState::Creating,
            is_finishing: false,
            expected_call: None,
            reserved: now,
            expires: Time::NEVER,
            is_expiring: false,
            is_on_callers_runtime: false,
            retired: None,
            holder: Arc::default(),
            warned_of: None,
        });
        self.enter(id, SlotState::Creating, now);
        Some(id)
    }

    /// Notes that a slot's item now exists, and gives the record for its holders to write in.
    pub(super) fn fill(
        &mut self,
        id: usize,
        expires: Time,
        is_on_callers_runtime: bool,
        now: Time,
    ) -> Arc<HolderRecord> {
        self.set_state(id, SlotState::Leased, now);
        let slot = &mut self.table[id];
        (slot.expires, slot.is_on_callers_runtime) = (expires, is_on_callers_runtime);
        slot.holder.clone()
    }

    #[inline]
    pub(super) fn set_state(&mut self, id: usize, state: SlotState, now: Time) {
        if self.table[id].state != state {
            self.leave(id);
            self.enter(id, state, now);
        }
    }

    pub(super) fn set_finishing(&mut self, id: usize, is_finishing: bool) {
        let slot = &mut self.table[id];
        set_counted(&mut slot.is_finishing, is_finishing, &mut self.finishing[slot.state as usize]);
    }

    pub(super) fn free(&mut self, id: usize) {
        self.leave(id);
        let mut slot = self.table.remove(id);
        set_counted(&mut slot.is_expiring, false, &mut self.expiring);
        self.leases_of_freed_slots += slot.holder.leases();
        self.resets_of_freed_slots += slot.holder.resets();
        if self.permits_owed > 0 {
            self.permits_owed -= 1;
            slot.permit.forget();
        }
    }

    pub(super) fn retire(&mut self, id: usize, reason: CloseReason) {
        self.table[id].retired.get_or_insert(reason);
    }

    pub(super) fn resize(&mut self, max: usize) {
        let permits = self.max + self.permits_owed;
        self.permits.add_permits(max.saturating_sub(permits));
        self.permits_owed = permits.saturating_sub(max);
        self.max = max;
        while self.permits_owed > 0
            && let Some(permit) = self.permits.try_acquire()
        {
            permit.forget();
            self.permits_owed -= 1;
        }
    }

    /// Notes that callers have been waiting for this long.
    pub(super) fn note_wait(&mut self, wait: Duration) {
        if self.count(SlotState::Resetting) > 0 {
            self.expected.add_wait_for_resets(wait);
        }
    }

    /// Marks the items that expire within `lead`, and returns when the next one will.
    pub(super) fn mark_expiring(&mut self, now: Time, lead: Duration) -> Time {
        let mut next = Time::NEVER;
        for (_, slot) in &mut self.table {
            if slot.is_live() && slot.expires != Time::NEVER {
                let time_left = slot.expires - (now + lead);
                set_counted(&mut slot.is_expiring, time_left.is_zero(), &mut self.expiring);
                if !slot.is_expiring {
                    next = next.min(now + time_left);
                }
            }
        }
        next
    }

    /// The leases that have newly lasted for `limit`, and when the next one will have.
    pub(super) fn poll_long_leases(&mut self, now: Time, limit: Duration) -> (Vec<Holder>, Time) {
        let (mut long, mut next) = (Vec::new(), Time::NEVER);
        for (_, slot) in &mut self.table {
            let since = slot.holder().and_then(HolderRecord::held_since);
            let Some(since) = since.filter(|&since| slot.warned_of != Some(since)) else {
                continue;
            };
            if now < since + limit {
                next = next.min(since + limit);
            } else {
                slot.warned_of = Some(since);
                long.extend(slot.holder.read(now));
            }
        }
        (long, next)
    }

    #[inline]
    fn enter(&mut self, id: usize, state: SlotState, now: Time) {
        let slot = &mut self.table[id];
        slot.state = state;
        slot.expected_call = self.expected.add(id, state, now);
        self.counts[state as usize] += 1;
        if state == SlotState::Closing {
            set_counted(&mut slot.is_expiring, false, &mut self.expiring);
        }
    }

    #[inline]
    fn leave(&mut self, id: usize) {
        if self.table[id].is_finishing {
            self.set_finishing(id, false);
        }
        let slot = &self.table[id];
        self.counts[slot.state as usize] -= 1;
        if let Some(call) = slot.expected_call {
            self.expected.remove(call);
        }
    }
}

/// Sets a slot's flag, and keeps the count of such flags right.
fn set_counted(flag: &mut bool, value: bool, count: &mut usize) {
    *count = *count + usize::from(value) - usize::from(std::mem::replace(flag, value));
}

impl Index<usize> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, id: usize) -> &Slot {
        &self.table[id]
    }
}
