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
        let may_misread = traits.contains(Traits::HAS_LITERAL) && self.reads_otherwise();
        let wire = self.line.pump.wire();
        !(traits.intersects(Traits::UTILITY | Traits::HAS_MOMENT)
            || self.lease.traits.contains(Traits::CHANGES_PREPARING)
            || (self.lease.may_have_strayed && !wire.owed.cleaning)
            || self.lease.effects.intersects(Effects::SPOILS_PLANS | Effects::SETS_SCOPE_LATE)
            || (self.lease.effects.contains(Effects::MAKES_TEMP)
                && wire.cleanup.remedies.has_temp_schema)
            || (self.code.is_stand_in && self.lease.has_run)
            || wire.repeats_statements
            || may_misread)
    }

    /// Empties the cache once a rollback or `ON COMMIT DROP` may have undone the lease's change of a table.
    pub(super) fn follow_reshaping(&mut self) {
        if self.lease.is_reshaping {
            let mut wire = self.line.pump.wire();
            self.lease.is_reshaping = wire.status == Status::InTransaction;
            if std::mem::take(&mut wire.has_ended_work) || !self.lease.is_reshaping {
                drop(wire);
                self.forget_statements();
            }
        }
    }

    /// Notes what a statement that is about to run may do. Says whether a request has gone ahead of it.
    pub(super) fn expect_effects(&mut self, class: Class) -> bool {
        self.lease.effects |= class.effects;
        if self.lease.effects.is_empty() && !class.traits.contains(Traits::MAKES_TEMP) {
            return false;
        }
        let needs_new_plans = self.may_hide_a_table(class) | self.may_misread_a_date(class);
        let mut wire = self.line.pump.wire();
        if wire.is_shared {
            self.shared.schema.share(self.lease.effects);
        } else {
            wire.is_spent |= self.must_close_after(class.effects);
        }
        if !needs_new_plans || wire.status == Status::Aborted {
            return false;
        }
        self.lease.has_new_plans = true;
        let can_clean = !self.lease.has_run || (wire.is_shared && wire.status == Status::Idle);
        if can_clean {
            wire.cleanup.remedies.effects |= Effects::SPOILS_PLANS;
            wire.owed.cleaning = true;
        } else {
            wire.send(&["DISCARD PLANS"]);
        }
        !can_clean
    }

    /// Whether the plans of functions could miss a temporary table, where a new session's would not.
    fn may_hide_a_table(&mut self, Class { traits, effects, .. }: Class) -> bool {
        let is_sure = traits.contains(Traits::MAKES_TEMP)
            || (effects.contains(Effects::MAKES_TEMP) && !effects.contains(Effects::RUNS_ANY));
        let mut wire = self.line.pump.wire();
        // Unseen SQL seldom makes one, and the next cleaning finds out if it has.
        let had_schema = wire.cleanup.remedies.has_temp_schema || (wire.is_shared && is_sure);
        wire.cleanup.remedies.has_temp_schema |= is_sure;
        if self.lease.has_made_temp || wire.status == Status::Aborted {
            return false;
        }
        self.lease.has_made_temp = is_sure;
        // The lease's first statement may have been sent before that was known.
        let is_late = self.lease.effects.contains(Effects::MAKES_TEMP)
            && !self.lease.has_new_plans
            && traits.contains(Traits::RUNS_CODE);
        had_schema && (is_sure || is_late || effects.contains(Effects::MAKES_TEMP))
    }

    /// Whether a function's plan may hold a literal that was read by other settings than this lease's.
    fn may_misread_a_date(&mut self, class: Class) -> bool {
        let is_first = class.effects.contains(Effects::HAS_DATE)
            && !(self.lease.has_new_plans && self.lease.effects.contains(Effects::SPOILS_PLANS));
        let may =
            is_first && (class.traits.contains(Traits::CHANGES_READING) || self.reads_otherwise());
        if may {
            // Nor may the next lease meet what this one plans.
            self.lease.effects |= Effects::SPOILS_PLANS;
        }
        may
    }

    fn reads_otherwise(&self) -> bool {
        let wire = self.line.pump.wire();
        self.lease.traits.contains(Traits::CHANGES_READING)
            || (!wire.owed.cleaning && wire.reading != self.reading)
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
