//! What the database's functions, views and triggers can do to a session, by the words that reach them.
//!
//! The remedies cost too much to use after every lease, so they go to the leases whose statements
//! have such a word. Schemas and overloads are not told apart.

use std::hash::Hasher;

use rustc_hash::{FxHashMap, FxHasher};

use super::Search;
use crate::analysis::{Effects, is_among, words};

/// The words of a statement that may change the rows of a table that it names.
pub(super) const WRITES: &str = "insert update delete merge truncate copy create alter";
/// What a cleaning can make up for, whatever has run.
const REMEDIED: Effects =
    Effects::PREPARES.union(Effects::SEEDS).union(Effects::LINKS).union(Effects::SPOILS_PLANS);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Code {
    /// By a word's [`hash`].
    pub(super) named: FxHashMap<u64, Effects>,
    /// The same, for the tables in a statement that writes.
    pub(super) written: FxHashMap<u64, Effects>,
    /// What any statement may reach, as through a policy or an operator.
    pub(crate) everywhere: Effects,
    /// What some statement may reach.
    pub(crate) anywhere: Effects,
    /// Counts the readings that have found other code. It is 0 before the first.
    pub(crate) edition: u64,
    /// Whether a reading is due that may find more.
    pub(crate) is_stand_in: bool,
    /// Whether it could find code that only closing makes up for. No used session is lent until then.
    pub(crate) is_awaited: bool,
    /// Whether the catalogue has proved unreadable.
    pub(crate) is_guess: bool,
}

impl Code {
    pub(super) fn none() -> Self {
        Search::default().finish("")
    }

    pub(super) fn until_read(&self, is_awaited: bool) -> Self {
        Self {
            everywhere: self.everywhere | Effects::SETS_SCOPE,
            is_stand_in: true,
            is_awaited,
            ..self.clone()
        }
    }

    /// Any statement then counts as needing each remedy.
    pub(super) fn without_catalogue(&self) -> Self {
        if !self.is_guess {
            tracing::warn!(
                "the database's functions cannot be read from `pg_catalog`, so each lease costs \
                 a longer cleaning, and only its first statement uses the cache"
            );
        }
        let unknown = REMEDIED | Effects::MAKES_TEMP;
        let (everywhere, anywhere) = (self.everywhere | unknown, self.anywhere | unknown);
        Self { everywhere, anywhere, is_guess: true, ..self.clone() }
    }

    /// As the next edition, unless it is the same as `last`.
    pub(super) fn replacing(mut self, last: &Self) -> Option<Self> {
        self.edition = last.edition;
        (last.edition == 0 || self != *last).then(|| Self { edition: last.edition + 1, ..self })
    }

    /// Adds to a statement's `own` effects those of all that it may run.
    pub(crate) fn reach(&self, sql: &str, own: Effects) -> Effects {
        let writes = !self.written.is_empty() && words(sql).any(|word| is_among(word, WRITES));
        let mut effects = own | self.everywhere;
        for word in words(sql).map(hash) {
            effects.extend(self.named.get(&word).copied());
            effects.extend(self.written.get(&word).copied().filter(|_| writes));
        }
        if effects.contains(Effects::RUNS_ANY) { effects | self.anywhere } else { effects }
    }

    /// What a session may have from statements that ran before this was known.
    pub(crate) fn missed(&self) -> Effects {
        if self.is_stand_in { self.anywhere | REMEDIED } else { self.anywhere }
    }
}

/// The server cuts a long name short, so only its start counts.
pub(super) fn hash(word: &str) -> u64 {
    let mut hasher = FxHasher::default();
    word.bytes().take(60).for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    hasher.finish()
}
