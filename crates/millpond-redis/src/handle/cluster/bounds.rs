//! What a lease on a cluster must refuse, given its open `WATCH` and `MULTI`.

use redis::{Cmd, RedisResult};

use super::plan::{self, Plan};
use crate::analysis::{self, Call, Effect, Rules, Spec};
use crate::error::refused;

/// It is a copy of the lease's state, so that a whole pipeline can be tried before any is sent.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) is_in_multi: bool,
    /// The slot that the watched keys, or the commands queued so far, have set.
    pub(super) slot: Option<u16>,
}

impl Bounds {
    /// Moves on by one command, unless that is refused.
    pub(super) fn admit(&mut self, command: &Cmd, rules: &Rules) -> RedisResult<()> {
        match (Spec::of(command).effect, self.is_in_multi) {
            (Effect::Exec | Effect::Discard, true) | (Effect::Unwatch, false) => {
                *self = Self { is_in_multi: false, slot: None };
            }
            (Effect::Read | Effect::Write | Effect::Blocks(_) | Effect::AwaitsWrites, true) => {
                self.narrow(plan::common_slot(Call::Command(command), rules, "a transaction")?)?;
            }
            (_, true) => {
                let reason = "cannot be inside MULTI on a cluster";
                return Err(refused(&analysis::name(command), reason));
            }
            (Effect::Multi, false) => self.is_in_multi = true,
            (effect, false) => {
                if let (Plan::Slot(slot), Effect::Watch) = (plan::plan(command, rules)?, effect) {
                    self.narrow(Some(slot))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn narrow(&mut self, slot: Option<u16>) -> RedisResult<()> {
        if self.slot.zip(slot).is_some_and(|(ours, new)| ours != new) {
            return Err(plan::across_slots("a transaction"));
        }
        self.slot = self.slot.or(slot);
        Ok(())
    }
}
