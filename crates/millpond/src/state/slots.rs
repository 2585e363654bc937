//! The table of slots. Each holds a permit from before `create` until after `close`.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use async_lock::{Semaphore, SemaphoreGuardArc};
use slab::Slab;

use crate::holder::Card;
use crate::time::Time;
use crate::{CloseReason, SlotState};

/// After this long, a waiter no longer counts on a ping or reset, and gets a second chance.
pub(super) const CHECK_PATIENCE: Duration = Duration::from_millis(50);
/// The same for a create.
pub(super) const CREATE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Slots {
    permits: Arc<Semaphore>,
    max: usize,
    /// Permits to forget as they come back, after shrinking.
    owed: usize,
    table: Slab<Slot>,
    counts: [usize; 6],
    /// Items close to their expiry, which no longer count towards `min_size`.
    ageing: usize,
    /// The calls that waiters still count on, by the time when they stop doing so.
    prompt_checks: BTreeSet<(Time, usize)>,
    prompt_creates: BTreeSet<(Time, usize)>,
}

pub(super) struct Slot {
    permit: SemaphoreGuardArc,
    state: SlotState,
    slow_at: Time,
    ageing: bool,
    pub(super) reserved: Time,
    pub(super) expires: Time,
    pub(super) origin: Origin,
    /// Set when its item must close at the next chance.
    pub(super) retired: Option<CloseReason>,
    pub(super) card: Arc<Card>,
    /// The start of the lease that was last warned of.
    pub(super) warned_of: Option<Time>,
}

/// The runtime that an item was made on. The default one never ends.
#[derive(Clone, Default)]
pub(crate) struct Origin(Option<Arc<AtomicBool>>);

impl Origin {
    #[cfg(feature = "tokio")]
    pub(crate) fn mortal() -> Self {
        Self(Some(Arc::default()))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn end(&self) {
        self.0.iter().for_each(|ended| ended.store(true, SeqCst));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.as_ref().is_some_and(|ended| ended.load(SeqCst))
    }
}

impl Slot {
    pub(super) fn state(&self) -> SlotState {
        self.state
    }

    pub(super) fn is_ageing(&self) -> bool {
        self.ageing
    }
}

impl Slots {
    pub(super) fn new(max: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(max)),
            max,
            owed: 0,
            table: Slab::new(),
            counts: [0; 6],
            ageing: 0,
            prompt_checks: BTreeSet::new(),
            prompt_creates: BTreeSet::new(),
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
        self.counts[state as usize]
    }

    /// Items that have been made and are not closing.
    #[inline]
    pub(super) fn live(&self) -> usize {
        self.len() - self.count(SlotState::Creating) - self.count(SlotState::Closing)
    }

    /// Live items that count towards `min_size`.
    pub(super) fn lasting(&self) -> usize {
        self.live() - self.ageing
    }

    pub(super) fn prompt_checks(&self) -> usize {
        self.prompt_checks.len()
    }

    pub(super) fn prompt_creates(&self) -> usize {
        self.prompt_creates.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.table.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.table.iter_mut().map(|(_, slot)| slot)
    }

    pub(super) fn reserve(&mut self, now: Time) -> Option<usize> {
        let id = self.table.insert(Slot {
            permit: self.permits.try_acquire_arc()?,
            state: SlotState::Creating,
            slow_at: Time::NEVER,
            ageing: false,
            reserved: now,
            expires: Time::NEVER,
            origin: Origin::default(),
            retired: None,
            card: Arc::default(),
            warned_of: None,
        });
        self.enter(id, SlotState::Creating, now);
        Some(id)
    }

    pub(super) fn set_state(&mut self, id: usize, state: SlotState, now: Time) {
        if self.table[id].state != state {
            self.exit(id);
            self.enter(id, state, now);
        }
    }

    pub(super) fn free(&mut self, id: usize) {
        self.exit(id);
        self.set_ageing(id, false);
        let slot = self.table.remove(id);
        if self.owed > 0 {
            self.owed -= 1;
            slot.permit.forget();
        }
    }

    pub(super) fn set_ageing(&mut self, id: usize, ageing: bool) {
        let was = std::mem::replace(&mut self.table[id].ageing, ageing);
        self.ageing = self.ageing + usize::from(ageing) - usize::from(was);
    }

    pub(super) fn resize(&mut self, max: usize) {
        let permits = self.max + self.owed;
        self.permits.add_permits(max.saturating_sub(permits));
        self.owed = permits.saturating_sub(max);
        self.max = max;
        while self.owed > 0
            && let Some(permit) = self.permits.try_acquire()
        {
            permit.forget();
            self.owed -= 1;
        }
    }

    /// Stops counting on this slot's call.
    pub(super) fn write_off(&mut self, id: usize) {
        let Slot { state, slow_at, .. } = self.table[id];
        if let Some((calls, _)) = self.prompt_calls(state) {
            calls.remove(&(slow_at, id));
        }
    }

    /// Stops counting on calls that have become slow.
    pub(super) fn write_off_slow_calls(&mut self, now: Time) {
        for calls in [&mut self.prompt_checks, &mut self.prompt_creates] {
            while calls.first().is_some_and(|&(slow_at, _)| slow_at <= now) {
                calls.pop_first();
            }
        }
    }

    pub(super) fn next_slow_call(&self) -> Time {
        let firsts = [self.prompt_checks.first(), self.prompt_creates.first()];
        firsts.into_iter().flatten().map(|&(slow_at, _)| slow_at).min().unwrap_or(Time::NEVER)
    }

    fn enter(&mut self, id: usize, state: SlotState, now: Time) {
        self.table[id].state = state;
        self.counts[state as usize] += 1;
        if let Some((calls, patience)) = self.prompt_calls(state) {
            calls.insert((now + patience, id));
            self.table[id].slow_at = now + patience;
        } else if state == SlotState::Closing {
            self.set_ageing(id, false);
        }
    }

    fn exit(&mut self, id: usize) {
        self.counts[self.table[id].state as usize] -= 1;
        self.write_off(id);
    }

    fn prompt_calls(
        &mut self,
        state: SlotState,
    ) -> Option<(&mut BTreeSet<(Time, usize)>, Duration)> {
        match state {
            SlotState::Creating => Some((&mut self.prompt_creates, CREATE_PATIENCE)),
            SlotState::Pinging | SlotState::Resetting => {
                Some((&mut self.prompt_checks, CHECK_PATIENCE))
            }
            SlotState::Idle | SlotState::Leased | SlotState::Closing => None,
        }
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    fn index(&self, id: usize) -> &Slot {
        &self.table[id]
    }
}

impl IndexMut<usize> for Slots {
    fn index_mut(&mut self, id: usize) -> &mut Slot {
        &mut self.table[id]
    }
}
