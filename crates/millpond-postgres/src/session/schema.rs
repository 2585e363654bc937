//! Notices changes of the schema, after which a pool's cached statements are prepared anew.
//!
//! Most changes make a stale statement fail before it runs, and it is then sent again. Two kinds do
//! not: a parameter keeps its old type if the server can convert that, and the client keeps what it
//! knows of enums and composite types. So a pool that is in use also reads a checksum now and then,
//! and after a change what [`Code`] the database has.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Code;
use crate::analysis::Effects;

const PAUSE: Duration = Duration::from_secs(3);
/// On a large catalogue, the pause is this many times as long as a reading takes.
const PAUSE_FACTOR: u32 = 30;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(crate) struct Schema {
    /// Counts the changes that may have happened.
    version: AtomicU64,
    known: Mutex<Known>,
    /// Those of all statements so far, where sessions are shared.
    effects: AtomicU16,
    started: Instant,
    /// In milliseconds since `started`.
    next_reading: AtomicU64,
}

struct Known {
    /// Those of the schema and of the code, as the last reading found them.
    checksums: Checksums,
    code: Option<Arc<Code>>,
    /// Stands in for `code`, from the start or a lease's change of it until the next reading.
    unread: Option<Arc<Code>>,
    /// Counts those changes, so that a reading which began before one is not believed.
    edition: u64,
}

/// `None` for one that the account was denied.
pub(crate) type Checksums = [Option<i64>; 2];

impl Schema {
    /// Covers the names and types of columns, and the values of enums. The server's own objects,
    /// temporary tables and partitions are left out.
    pub(crate) const CHECKSUM: &str = "SELECT pg_catalog.sum(part) FROM (\
        SELECT pg_catalog.hashname(relname) # pg_catalog.hashname(attname) # pg_catalog.hashoid(atttypid) \
        FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class ON pg_class.oid = attrelid \
        WHERE attrelid >= 16384 AND attnum > 0 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'c') \
        AND relpersistence <> 't' AND NOT relispartition \
        UNION ALL SELECT pg_catalog.hashname(enumlabel) FROM pg_catalog.pg_enum \
        UNION ALL SELECT 0) parts (part)";

    /// The first reading is due when the first lease ends.
    pub(crate) fn new() -> Self {
        Self {
            version: AtomicU64::new(0),
            known: Mutex::new(Known {
                checksums: [None; 2],
                code: None,
                unread: Some(Code::unread().into()),
                edition: 0,
            }),
            effects: AtomicU16::new(0),
            started: Instant::now(),
            next_reading: AtomicU64::new(0),
        }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub(crate) fn note_change(&self) {
        self.version.fetch_add(1, Release);
    }

    /// The version changes whenever this does.
    pub(crate) fn code(&self) -> Arc<Code> {
        let known = self.known();
        known.unread.clone().or_else(|| known.code.clone()).expect("one of them is always there")
    }

    pub(crate) fn note_new_code(&self) {
        let mut known = self.known();
        known.unread.get_or_insert_with(|| Code::unread().into());
        known.edition += 1;
        self.note_change();
        self.next_reading.store(0, Relaxed);
    }

    /// Notes a statement's effects on a shared session, and gives all that were ever noted.
    pub(crate) fn share(&self, effects: Effects) -> Effects {
        Effects::from_bits_retain(self.effects.fetch_or(effects.bits(), Relaxed)) | effects
    }

    /// True for the one caller that is to make a reading which is due.
    pub(crate) fn claim_reading(&self) -> bool {
        let due = self.next_reading.load(Relaxed);
        self.after(Duration::ZERO) >= due
            && (self.next_reading)
                .compare_exchange(due, self.after(PAUSE_AFTER_FAILURE), Relaxed, Relaxed)
                .is_ok()
    }

    /// What a reading needs to know before it begins.
    pub(crate) fn edition_and_checksums(&self) -> (u64, Checksums) {
        let known = self.known();
        (known.edition, known.checksums)
    }

    /// `code` is `None` if it has not changed or could not be read.
    pub(crate) fn note_reading(
        &self,
        edition: u64,
        checksums: Checksums,
        code: Option<Code>,
        took: Duration,
    ) {
        let mut known = self.known();
        if known.edition != edition {
            return;
        }
        let code = code.or_else(|| known.code.is_none().then(Code::unreadable));
        let code = code.filter(|code| known.code.as_deref() != Some(code));
        if known.unread.take().is_some() || code.is_some() || known.checksums[0] != checksums[0] {
            self.note_change();
        }
        known.checksums = checksums;
        known.code = code.map(Arc::new).or(known.code.take());
        self.next_reading.store(self.after(PAUSE.max(took * PAUSE_FACTOR)), Relaxed);
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn after(&self, pause: Duration) -> u64 {
        (self.started.elapsed() + pause).as_millis() as u64
    }
}
