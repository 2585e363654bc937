//! What statements have left in a session, and so what the next step has to clean. No I/O.

use crate::sql::{Class, Effect, Peek};

#[derive(Default)]
pub(crate) struct Ledger {
    /// Earlier borrowers ran plain statements, which may have left warnings or, through
    /// triggers, variables. No plain statement can see those.
    has_traces: bool,
    work: Work,
    /// Only a full reset will do.
    pub(crate) is_dirty: bool,
    pub(crate) in_transaction: bool,
    pub(crate) made_id: bool,
}

/// What this lease has done, and so what a reset would take from it.
#[derive(Clone, Copy, Default, PartialEq)]
enum Work {
    #[default]
    Nothing,
    /// Autocommit reads only. The flags are those of the last one.
    Reads {
        failed: bool,
        warned: bool,
    },
    Own,
}

/// What the server said at the end of a statement that succeeded.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) in_transaction: bool,
    pub(crate) warned: bool,
    /// It reported an id, or the reply has no place for all the ids that it may have made.
    pub(crate) may_have_made_id: bool,
}

impl Ledger {
    /// Whether to reset first, lest the statement read an earlier borrower's traces.
    pub(crate) fn must_reset_before(&self, peek: Peek) -> bool {
        let would_see_them = match (self.work, peek) {
            (Work::Own, _) | (_, Peek::Nothing) => false,
            (Work::Nothing, _) | (_, Peek::Anything) => true,
            // What it asks about is the lease's own last read, which a reset would wipe.
            (Work::Reads { failed, warned }, Peek::Warnings) => !failed && !warned,
            (Work::Reads { failed, .. }, Peek::RowCounts) => failed,
        };
        self.has_traces && would_see_them
    }

    /// Records a statement. After an error the server sends no status, so the worst is assumed.
    pub(crate) fn record(&mut self, class: Class, status: Option<Status>, autocommit: bool) {
        self.in_transaction = match status {
            Some(status) => status.in_transaction,
            None => self.in_transaction || !autocommit || class.effect == Effect::Begin,
        };
        self.made_id |=
            class.effect == Effect::Insert && status.is_none_or(|status| status.may_have_made_id);
        self.is_dirty |= class.effect.is_dirty();
        self.work = match self.work {
            _ if class.effect != Effect::Read || self.in_transaction => Work::Own,
            Work::Own => Work::Own,
            // Looking at the warnings leaves them in place.
            reads @ Work::Reads { .. } if class.peek == Peek::Warnings => reads,
            _ => Work::Reads {
                failed: status.is_none(),
                warned: status.is_some_and(|status| status.warned),
            },
        };
    }

    /// Whether this lease has run a statement, so that the client's last status is its own.
    pub(crate) fn has_run(&self) -> bool {
        self.work != Work::Nothing
    }

    pub(crate) fn end_lease(&mut self) {
        self.has_traces |= self.has_run();
        self.work = Work::Nothing;
    }

    pub(crate) fn is_clean(&self) -> bool {
        !(self.is_dirty || self.in_transaction || self.made_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: Class = Class::plain(Effect::Read);

    fn ended(in_transaction: bool, warned: bool) -> Option<Status> {
        Some(Status { in_transaction, warned, may_have_made_id: false })
    }

    /// A lease that follows another and has run these statements.
    fn after(statements: &[(Class, Option<Status>)]) -> Ledger {
        let mut ledger = Ledger { has_traces: true, ..Ledger::default() };
        statements.iter().for_each(|&(class, status)| ledger.record(class, status, true));
        ledger
    }

    #[test]
    fn no_reset_wipes_a_write_or_a_transaction() {
        let plain = (READ, ended(false, false));
        assert!(after(&[plain, plain]).must_reset_before(Peek::Anything));
        for own in [(Class::plain(Effect::Write), ended(false, false)), (READ, ended(true, false))]
        {
            assert!(!after(&[own, plain]).must_reset_before(Peek::Anything));
        }
    }

    #[test]
    fn only_the_last_reads_warnings_are_the_borrowers_own() {
        let (quiet, warned) = ((READ, ended(false, false)), (READ, ended(false, true)));
        assert!(!after(&[quiet, warned]).must_reset_before(Peek::Warnings));
        assert!(after(&[warned, quiet]).must_reset_before(Peek::Warnings));
    }

    #[test]
    fn after_an_error_a_transaction_is_assumed_wherever_one_could_be_open() {
        for (effect, autocommit, is_open) in [
            (Effect::Write, true, false),
            (Effect::Write, false, true),
            (Effect::Begin, true, true),
        ] {
            let mut ledger = Ledger::default();
            ledger.record(Class::plain(effect), None, autocommit);
            assert_eq!(ledger.in_transaction, is_open);
        }
    }
}
