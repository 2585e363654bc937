//! What statements have left in a session, and so what the next step has to clean. No I/O.

use mysql_async::OkPacket;
use mysql_async::consts::StatusFlags;

use crate::analysis::{Class, Kind, Traits};

#[derive(Default)]
pub(crate) struct Ledger {
    /// Those of all statements since the last reset.
    pub(crate) traits: Traits,
    /// A statement has run since the last reset.
    pub(crate) is_used: bool,
    /// This lease has made a call, so the client's last status is its own.
    pub(crate) has_run: bool,
    pub(crate) transaction: Option<Open>,
    /// The last statement failed, and an error carries no status: `transaction` assumes the worst.
    pub(crate) is_in_doubt: bool,
    pub(crate) autocommit: bool,
    /// The open transaction is read-only.
    pub(crate) is_read_only: bool,
    pub(crate) made_id: bool,
    pub(crate) has_warnings: bool,
    /// The assignments that put back what statements with [`Traits::ASSIGNS`] have set.
    pub(crate) undo: Vec<String>,
    /// The same for an earlier lease, which have to come before anything of this one's.
    pub(crate) owed: Vec<String>,
    /// How many leases in a row have opened with a text that sets variables.
    openings: u8,
    /// Every variable that has been put back since the last reset, and so still takes up memory.
    undone: Vec<String>,
    /// Those of `READS_FOUND_ROWS` and `READS_ROW_COUNT` that would show an earlier borrower's.
    foreign_counts: Traits,
}

/// A transaction that is open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Open {
    /// A statement such as `BEGIN` opened it, so the borrower knows of it.
    pub(crate) is_explicit: bool,
    pub(crate) has_work: bool,
}

/// What the server said at the end of a statement that succeeded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    in_transaction: bool,
    autocommit: bool,
    is_read_only: bool,
    warned: bool,
    may_have_made_id: bool,
}

impl Status {
    pub(crate) fn of(packet: &OkPacket<'_>) -> Self {
        Self {
            in_transaction: packet.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS),
            autocommit: packet.status_flags().contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT),
            is_read_only: packet
                .status_flags()
                .contains(StatusFlags::SERVER_STATUS_IN_TRANS_READONLY),
            warned: packet.warnings() > 0,
            // The end of a result set, as after `RETURNING`, has neither an id nor a row count.
            may_have_made_id: packet.last_insert_id().is_some() || packet.affected_rows() == 0,
        }
    }
}

const MOST_VARIABLES: usize = 64;
const COUNTS: Traits = Traits::READS_FOUND_ROWS.union(Traits::READS_ROW_COUNT);

impl Ledger {
    pub(crate) fn new(autocommit: bool) -> Self {
        Self { autocommit, ..Self::default() }
    }

    /// Records a statement. `status` is `None` if it failed.
    pub(crate) fn record(&mut self, class: Class, status: Option<Status>) {
        self.note_call();
        self.is_used = true;
        self.traits |= class.traits;
        // It may have named a variable that this server lacks.
        self.traits.set(
            Traits::DIRTY,
            self.is_dirty() || (status.is_none() && class.kind == Kind::SetsState),
        );
        // With autocommit off, MariaDB keeps a savepoint while it says that no transaction is open.
        let is_unseen = |status: Status| !status.autocommit && !status.in_transaction;
        if class.kind == Kind::Savepoint && status.is_some_and(is_unseen) {
            self.traits |= Traits::DIRTY;
        }
        self.has_warnings |= status.is_none_or(|status| status.warned);
        self.made_id |= class.has(Traits::SETS_ID)
            || (class.has(Traits::INSERTS) && status.is_none_or(|status| status.may_have_made_id));
        if class.has(Traits::OPAQUE) || (status.is_some() && class.has(Traits::SETS_FOUND_ROWS)) {
            self.foreign_counts = Traits::empty();
        }

        let is_open = match status {
            Some(status) => status.in_transaction,
            None => {
                let may_begin = class.kind == Kind::Begin || class.has(Traits::DIRTY);
                self.transaction.is_some() || !self.autocommit || may_begin
            }
        };
        let starts_anew = status.is_some() && matches!(class.kind, Kind::Begin | Kind::End);
        let mut open = self.transaction.filter(|_| !starts_anew).unwrap_or_default();
        open.is_explicit |= starts_anew;
        open.has_work |= class.has(Traits::WORKS);
        self.transaction = is_open.then_some(open);
        self.is_in_doubt = status.is_none();
        self.is_read_only = status.map_or(self.is_read_only, |status| status.is_read_only);
        self.autocommit = status.map_or(self.autocommit, |status| status.autocommit);
    }

    /// Notes what a statement is about to set, or that this is not known.
    pub(crate) fn note_variables(&mut self, undo: Option<Vec<String>>) {
        self.traits.set(Traits::DIRTY, self.is_dirty() || undo.is_none());
        for assignment in undo.into_iter().flatten() {
            if self.undone.len() >= MOST_VARIABLES {
                return self.traits |= Traits::DIRTY;
            }
            // The server may refuse it. That is found out between leases, where a reset can follow.
            if !self.undone.contains(&assignment) {
                self.openings = self.openings.min(1);
            }
            for list in [&mut self.undo, &mut self.undone] {
                list.extend((!list.contains(&assignment)).then(|| assignment.clone()));
            }
        }
    }

    pub(crate) fn note_opening(&mut self, assigns: bool) {
        self.openings = if assigns { self.openings.saturating_add(1) } else { 0 };
    }

    /// Where each lease opens by setting variables, the next one's text can put the last one's back
    /// at no round trip. But a short `wait_timeout` would end the session before that.
    pub(crate) fn leave_undo_to_next_lease(&mut self) {
        let may_wait = |undo: &String| !undo.starts_with("WAIT_TIMEOUT");
        if self.openings > 1 && self.has_only_variables() && self.undo.iter().all(may_wait) {
            self.owed.append(&mut self.undo);
            self.traits -= Traits::ASSIGNS;
        }
    }

    /// Everything that takes no reset has been undone.
    pub(crate) fn note_tidied(&mut self, autocommit: bool) {
        *self = Self {
            is_used: self.is_used,
            openings: self.openings,
            undone: std::mem::take(&mut self.undone),
            ..Self::new(autocommit)
        };
    }

    /// Even a ping sets `ROW_COUNT()`.
    pub(crate) fn note_call(&mut self) {
        self.has_run = true;
        self.foreign_counts -= Traits::READS_ROW_COUNT;
    }

    /// Records the status that a ping brought.
    pub(crate) fn confirm(&mut self, status: Status) {
        self.transaction = status.in_transaction.then(|| self.transaction.unwrap_or_default());
        (self.autocommit, self.is_in_doubt) = (status.autocommit, false);
    }

    /// Whether the statement could read a row count that is not this lease's. A `SELECT` of one
    /// row gives both counts the values that they have on a new connection.
    pub(crate) fn would_see_foreign_counts(&self, class: Class) -> bool {
        match class.has(Traits::OPAQUE) && !self.has_run {
            true => !self.foreign_counts.is_empty(),
            false => class.has(self.foreign_counts),
        }
    }

    pub(crate) fn set_counts_foreign(&mut self, are_foreign: bool) {
        self.foreign_counts.set(COUNTS, are_foreign);
    }

    pub(crate) fn end_lease(&mut self) {
        self.traits -= Traits::FORBIDS_WRITES;
        if std::mem::take(&mut self.has_run) {
            self.set_counts_foreign(true);
        }
    }

    pub(crate) fn is_dirty(&self) -> bool {
        self.traits.contains(Traits::DIRTY)
    }

    /// Whether unseen code may have prepared an XA transaction.
    pub(crate) fn may_be_in_xa(&self) -> bool {
        self.traits.contains(Traits::OPAQUE) && self.transaction.is_some()
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.has_only_variables() && self.undo.is_empty()
    }

    fn has_only_variables(&self) -> bool {
        !(self.is_dirty() || self.transaction.is_some() || self.made_id || self.has_warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_error_a_transaction_is_assumed_wherever_one_could_be_open() {
        for (kind, autocommit, is_open) in
            [(Kind::Write, true, false), (Kind::Write, false, true), (Kind::Begin, true, true)]
        {
            let mut ledger = Ledger::new(autocommit);
            ledger.record(Class::plain(kind), None);
            assert_eq!(ledger.transaction.is_some(), is_open);
        }
    }

    #[test]
    fn found_rows_stay_foreign_until_the_lease_selects() {
        let with = |traits| Class { kind: Kind::Read, traits };
        let mut ledger = Ledger::new(true);
        ledger.set_counts_foreign(true);
        ledger.record(Class::plain(Kind::Write), Some(Status::default()));
        assert!(ledger.would_see_foreign_counts(with(Traits::READS_FOUND_ROWS)));
        assert!(!ledger.would_see_foreign_counts(with(Traits::READS_ROW_COUNT)));
        ledger.record(with(Traits::SETS_FOUND_ROWS), Some(Status::default()));
        assert!(!ledger.would_see_foreign_counts(with(COUNTS)));
    }
}
