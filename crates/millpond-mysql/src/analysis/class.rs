//! What the analysis says of a text.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Class {
    pub(crate) kind: Kind,
    pub(crate) traits: Traits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Read,
    Write,
    /// Makes, releases or returns to a savepoint.
    Savepoint,
    Begin,
    End,
    /// Does nothing that outlasts the session.
    SetsState,
    /// Anything else, and any mixture.
    Other,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) struct Traits: u32 {
        /// It may leave state that takes a reset to clear.
        const DIRTY = 1;
        /// It runs code that the driver cannot read, so the reset has to be checked in depth.
        const OPAQUE = 1 << 1;
        /// It leaves what no reset clears.
        const LASTING = 1 << 2;
        /// A statement that was prepared before it might be prepared differently after it.
        const CHANGES_MEANING = 1 << 3;
        const CHANGES_SCHEMA = 1 << 4;
        /// It reads or sets a user variable.
        const NAMES_VARIABLE = 1 << 5;

        /// It writes or locks something, which a transaction has to hold to its end.
        const WORKS = 1 << 6;
        /// The server commits any open transaction on meeting it.
        const COMMITS = 1 << 7;
        /// A write in the same text comes before that commit.
        const COMMITS_OWN_WORK = 1 << 8;
        /// It writes a table that cannot roll back.
        const NOT_ATOMIC = 1 << 9;

        /// It may set `LAST_INSERT_ID()`, and its reply shows whether it did.
        const INSERTS = 1 << 10;
        const SETS_ID = 1 << 11;
        const SETS_FOUND_ROWS = 1 << 12;
        const READS_FOUND_ROWS = 1 << 13;
        const READS_ROW_COUNT = 1 << 14;
        /// It speaks of an earlier statement, in one of those two ways or another.
        const LOOKS_BACK = 1 << 15;

        const LOCKS_ROWS = 1 << 16;
        const TAKES_LOCK = 1 << 17;
        const RELEASES_LOCK = 1 << 18;

        /// It sets variables that can be put back by name, with no reset.
        const ASSIGNS = 1 << 19;
        /// It calls a procedure with a variable, which may be there to take a result.
        const PASSES_VARIABLE = 1 << 20;

        const ROLLS_BACK = 1 << 21;
        /// It releases or returns to a savepoint, which removes those made after it.
        const DROPS_SAVEPOINTS = 1 << 22;
        /// It begins a read-only transaction.
        const FORBIDS_WRITES = 1 << 23;

        const UNREADABLE = Self::DIRTY.bits() | Self::OPAQUE.bits();
        const UNCLEAR = Self::UNREADABLE.bits()
            | Self::CHANGES_MEANING.bits()
            | Self::WORKS.bits();
    }
}

impl Traits {
    /// What a view or a trigger with these traits adds to a statement that uses it.
    pub(crate) fn as_stored(self) -> Self {
        let only_for_callers =
            Self::ASSIGNS | Self::SETS_ID | Self::READS_FOUND_ROWS | Self::READS_ROW_COUNT;
        let dirt = if self.intersects(only_for_callers) { Self::DIRTY } else { Self::empty() };
        dirt | (self & (Self::DIRTY | Self::NOT_ATOMIC | Self::WORKS))
    }
}

impl Class {
    /// A statement that the driver does not get to see.
    pub(crate) const UNKNOWN: Self = Self { kind: Kind::Other, traits: Traits::UNCLEAR };

    /// A call that runs no statement, or one that leaves nothing behind.
    pub(crate) const NONE: Self = Self::plain(Kind::Read);

    pub(crate) const fn plain(kind: Kind) -> Self {
        Self { kind, traits: Traits::empty() }
    }

    pub(crate) fn has(self, any: Traits) -> bool {
        self.traits.intersects(any)
    }

    /// Whether running it twice is the same as running it once.
    pub(crate) fn is_repeatable(self) -> bool {
        self.kind == Kind::Read && !self.has(Traits::DIRTY | Traits::ASSIGNS | Traits::WORKS)
    }

    /// Whether stopping it midway leaves nothing half done.
    pub(crate) fn may_be_stopped(self, in_transaction: bool) -> bool {
        match self.kind {
            Kind::Read => true,
            Kind::Write => in_transaction && !self.has(Traits::NOT_ATOMIC),
            // Waiting for a table's lock.
            Kind::SetsState => !self.has(Traits::OPAQUE),
            _ => false,
        }
    }

    /// Whether it may write tables that the driver knows nothing of.
    pub(crate) fn writes_unseen(self) -> bool {
        let calls_function = self.kind == Kind::Read && !self.has(Traits::LOCKS_ROWS);
        self.has(Traits::WORKS) && (self.has(Traits::DIRTY) || calls_function)
    }

    /// Why it would mislead on a connection that is given back at once.
    pub(crate) fn needs_lease(self) -> Option<&'static str> {
        Some(match self.kind {
            Kind::Begin => "begins a transaction",
            Kind::End => "ends a transaction",
            Kind::Savepoint => "belongs to a transaction",
            Kind::SetsState => "only sets session state, which would be reset at once",
            _ if self.has(Traits::LOOKS_BACK) => "speaks of an earlier statement",
            _ if self.has(Traits::PASSES_VARIABLE) => {
                "gives a procedure a variable, which would be reset at once"
            }
            Kind::Read if self.has(Traits::LOCKS_ROWS) => {
                "locks rows, which would be freed at once"
            }
            _ if self.has(Traits::TAKES_LOCK) && !self.has(Traits::RELEASES_LOCK) => {
                "takes a lock, which would be freed at once"
            }
            _ if self.has(Traits::RELEASES_LOCK) && !self.has(Traits::TAKES_LOCK) => {
                "frees a lock that another connection would hold"
            }
            _ => return None,
        })
    }
}
