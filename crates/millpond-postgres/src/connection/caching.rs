//! When a cached statement means what it would if it were prepared now.

use super::Call;
use super::link::Link;
use crate::Tenant;
use crate::analysis::{Class, Effects, Traits};
use crate::wire::Status;

impl Link {
    /// Whether such a statement may be taken from the cache, or put there.
    pub(super) fn may_cache(&mut self, traits: Traits) -> bool {
        self.check_scope();
        let wire = self.line.pump.wire();
        let reads_otherwise = || {
            self.lease.traits.contains(Traits::CHANGES_READING)
                || (!wire.owed.cleaning && wire.reading != self.reading)
        };
        !(traits.intersects(Traits::UTILITY | Traits::HAS_MOMENT)
            || self.lease.traits.contains(Traits::CHANGES_PREPARING)
            || (self.lease.may_have_strayed && !wire.owed.cleaning)
            || self.lease.effects.intersects(Effects::SPOILS_PLANS | Effects::SETS_SCOPE_LATE)
            || (self.lease.effects.contains(Effects::MAKES_TEMP) && wire.cleanup.has_temp_schema)
            || (!self.code.is_settled && self.lease.has_run)
            || wire.repeats_statements
            || (traits.contains(Traits::HAS_LITERAL) && reads_otherwise()))
    }

    /// Notes what a statement that is about to run may do. Says whether a request has gone ahead of it.
    pub(super) fn expect_effects(&mut self, Class { traits, effects, .. }: Class) -> bool {
        self.lease.effects |= effects;
        if self.lease.effects.is_empty() && !traits.contains(Traits::MAKES_TEMP) {
            return false;
        }
        let mut wire = self.line.pump.wire();
        if wire.is_shared {
            self.shared.schema.share(effects);
        } else {
            wire.is_spent |= effects.contains(Effects::LASTS);
        }
        // Functions have plans too, which would miss a temporary table that hides a lasting one.
        let is_told = traits.contains(Traits::MAKES_TEMP);
        let may_hide = is_told || self.lease.effects.contains(Effects::MAKES_TEMP);
        if !may_hide
            || self.lease.has_new_plans
            || !traits.contains(Traits::RUNS_CODE)
            || wire.status == Status::Aborted
        {
            return false;
        } else if !wire.cleanup.has_temp_schema {
            // Of unseen SQL, which seldom makes one, the next cleaning finds out.
            self.lease.has_new_plans = is_told || !self.lease.effects.contains(Effects::RUNS_ANY);
            wire.cleanup.has_temp_schema = self.lease.has_new_plans;
            return false;
        }
        self.lease.has_new_plans = true;
        let can_clean = !self.lease.has_run || (wire.is_shared && wire.status == Status::Idle);
        if can_clean {
            wire.cleanup.effects |= Effects::SPOILS_PLANS;
            wire.owed.cleaning = true;
        } else {
            wire.send(&["DISCARD PLANS"]);
        }
        !can_clean
    }

    /// Notes if the server has shown another search path or role than the lease began with.
    pub(super) fn check_scope(&mut self) {
        let wire = self.line.pump.wire();
        if wire.owed.cleaning {
            return;
        }
        let tenant = self.lease.tenant.as_deref().map(Tenant::scope).unwrap_or_default();
        let given = [tenant.search_path, tenant.role];
        let has_strayed = |at: usize, shown: &Vec<u8>| match given[at] {
            Some(given) => !wire.owed.tenant && shown != given.as_bytes(),
            None => self.scope.get(at) != Some(shown),
        };
        let mut shown = wire.scope.iter().enumerate().chain(wire.search_path.iter().enumerate());
        if shown.any(|(at, value)| has_strayed(at, value)) || wire.user != self.user {
            self.lease.traits |= Traits::CHANGES_PREPARING;
        }
        self.lease.may_have_strayed &= wire.scope.len() != given.len();
    }

    /// Has those two shown after a statement whose functions could change them, if it can be done.
    pub(super) fn watch_scope(&mut self, call: Call<'_>, runs_whole: bool, traits: Traits) {
        self.check_scope();
        let mut wire = self.line.pump.wire();
        wire.scope.clear();
        let is_possible = self.lease.effects.contains(Effects::SETS_SCOPE)
            && !self.lease.traits.contains(Traits::CHANGES_PREPARING);
        if is_possible && traits.contains(Traits::RUNS_CODE) && !call.is_alone && !wire.is_shared {
            // The others may have to end their request: a copy, a text, or a `VACUUM`.
            wire.asks_scope = runs_whole && !traits.intersects(Traits::UTILITY | Traits::COPIES);
            self.lease.may_have_strayed |= !wire.asks_scope;
        }
    }
}
