//! Notices changes of the schema, after which a pool's cached statements are prepared anew.
//!
//! Most changes make a stale statement fail before it runs, and it is then sent again. Two kinds do
//! not: a parameter keeps its old type if the server can convert that, and the client keeps what it
//! knows of enums and composite types. So a pool that is in use also reads a checksum now and then,
//! and with it what [`Code`] the database has.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use super::Code;

const PAUSE: Duration = Duration::from_secs(3);
/// On a large catalogue, the pause is this many times as long as a reading takes.
const PAUSE_FACTOR: u32 = 30;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(crate) struct Schema {
    /// Counts the changes that may have happened.
    version: AtomicU64,
    checksum: AtomicI64,
    /// All that any reading has found, so that a slow one cannot undo a later one.
    code: AtomicU8,
    knows_code: AtomicBool,
    started: Instant,
    /// In milliseconds since `started`.
    next_reading: AtomicU64,
}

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
            checksum: AtomicI64::new(i64::MIN),
            code: AtomicU8::new(0),
            knows_code: AtomicBool::new(false),
            started: Instant::now(),
            next_reading: AtomicU64::new(0),
        }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub(crate) fn note_change(&self) {
        self.version.fetch_add(1, Relaxed);
    }

    /// `None` while a reading is needed to say.
    pub(crate) fn code(&self) -> Option<Code> {
        self.knows_code.load(Acquire).then(|| Code::from_bits_retain(self.code.load(Relaxed)))
    }

    pub(crate) fn note_new_code(&self) {
        self.knows_code.store(false, Relaxed);
        self.next_reading.store(0, Relaxed);
    }

    pub(crate) fn note_code(&self, code: Code) {
        self.code.fetch_or(code.bits(), Relaxed);
        self.knows_code.store(true, Release);
    }

    /// True for the one caller that is to make a reading which is due.
    pub(crate) fn claim_reading(&self) -> bool {
        let due = self.next_reading.load(Relaxed);
        self.after(Duration::ZERO) >= due
            && (self.next_reading)
                .compare_exchange(due, self.after(PAUSE_AFTER_FAILURE), Relaxed, Relaxed)
                .is_ok()
    }

    pub(crate) fn note_reading(&self, checksum: i64, took: Duration) {
        if self.checksum.swap(checksum, Relaxed) != checksum {
            self.note_change();
        }
        self.next_reading.store(self.after(PAUSE.max(took * PAUSE_FACTOR)), Relaxed);
    }

    fn after(&self, pause: Duration) -> u64 {
        (self.started.elapsed() + pause).as_millis() as u64
    }
}
