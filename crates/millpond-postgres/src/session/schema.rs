//! Notices changes of the schema, after which a pool's cached statements are prepared anew.
//!
//! Most changes make a stale statement fail before it runs, and it is then sent again. Two kinds do
//! not: a parameter keeps its old type if the server can convert that, and the client keeps what it
//! knows of enums and composite types. So a pool that is in use also reads a checksum now and then,
//! and after a change what [`Code`] the database has.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Code;
use crate::analysis::Effects;

const PAUSE: Duration = Duration::from_secs(3);
/// On a large catalogue, the pause is this many times as long as a reading takes.
const PAUSE_FACTOR: u32 = 30;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Schema {
    /// Counts the changes that may have happened.
    version: AtomicU64,
    known: Mutex<Known>,
    /// Those of all statements so far, where sessions are shared.
    effects: AtomicU16,
    started: Instant,
    /// In milliseconds since `started`.
    next_reading: AtomicU64,
    is_being_read: AtomicBool,
}

struct Known {
    checksums: Checksums,
    code: Arc<Code>,
    /// Serves in place of `code` from the start, or from a lease's change of it, until the next reading.
    stand_in: Option<Arc<Code>>,
    /// Counts those changes, since a reading that began before one does not settle it.
    changes: u64,
    /// Since when a connection has been waiting for the stand-in to go.
    awaited_since: Option<Instant>,
    last_took: Duration,
}

/// Of the schema and of the code. `None` for one that could not be read.
pub(crate) type Checksums = [Option<i64>; 2];

/// The turn to read the catalogue, which passes to another connection if it is dropped.
pub(crate) struct Reading {
    schema: Arc<Schema>,
    pub(crate) before: Checksums,
    changes: u64,
}

/// What a reading has learnt of the code.
pub(crate) enum Finding {
    Same,
    New(Code),
    Unreadable,
    /// It failed for a cause that passes.
    Nothing,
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
        let code = Arc::new(Code::none());
        let stand_in = Some(code.until_read(true).into());
        Self {
            version: AtomicU64::new(0),
            known: Mutex::new(Known {
                checksums: [None; 2],
                code,
                stand_in,
                changes: 0,
                awaited_since: None,
                last_took: Duration::ZERO,
            }),
            effects: AtomicU16::new(0),
            started: Instant::now(),
            next_reading: AtomicU64::new(0),
            is_being_read: AtomicBool::new(false),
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
        known.stand_in.as_ref().unwrap_or(&known.code).clone()
    }

    /// `None` unless the code [is awaited](Code::is_awaited). The first to ask starts the clock.
    pub(crate) fn awaited_for(&self) -> Option<Duration> {
        let mut known = self.known();
        known.is_awaited().then(|| known.awaited_since.get_or_insert_with(Instant::now).elapsed())
    }

    /// `effects` are those of the lease that has made it.
    pub(crate) fn note_new_code(&self, effects: Effects) {
        let mut known = self.known();
        let is_awaited = known.is_awaited() || effects.contains(Effects::LASTS);
        known.stand_in = Some(known.code.until_read(is_awaited).into());
        known.changes += 1;
        self.note_change();
        self.next_reading.store(0, Relaxed);
    }

    /// Notes a statement's effects on a shared session, and gives all that were ever noted.
    pub(crate) fn share(&self, effects: Effects) -> Effects {
        Effects::from_bits_retain(self.effects.fetch_or(effects.bits(), Relaxed)) | effects
    }

    /// Gives the turn to one caller, if a reading is due.
    pub(crate) fn claim_reading(self: &Arc<Self>) -> Option<Reading> {
        let is_due = self.after(Duration::ZERO) >= self.next_reading.load(Relaxed);
        (is_due && !self.is_being_read.swap(true, Acquire)).then(|| {
            let known = self.known();
            Reading { schema: self.clone(), before: known.checksums, changes: known.changes }
        })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn after(&self, pause: Duration) -> u64 {
        (self.started.elapsed() + pause).as_millis() as u64
    }
}

impl Known {
    fn is_awaited(&self) -> bool {
        self.stand_in.as_ref().is_some_and(|code| code.is_awaited)
    }
}

impl Reading {
    pub(crate) fn finish(self, checksums: Checksums, finding: Finding, took: Duration) {
        let (schema, mut known) = (&self.schema, self.schema.known());
        let found = match finding {
            Finding::New(code) => Some(code),
            Finding::Unreadable => Some(known.code.without_catalogue()),
            Finding::Same => None,
            Finding::Nothing => {
                return schema.next_reading.store(schema.after(PAUSE_AFTER_FAILURE), Relaxed);
            }
        };
        let new = found.and_then(|found| found.replacing(&known.code));
        if new.is_some() || known.stand_in.is_some() || known.checksums[0] != checksums[0] {
            schema.note_change();
        }
        known.code = new.map_or_else(|| known.code.clone(), Arc::new);
        // Without its checksum, the code is searched again next time.
        known.checksums = [checksums[0], checksums[1].filter(|_| !known.code.is_guess)];
        if known.changes == self.changes {
            // One slow reading may have been held up, or have fetched the source.
            let took = took.min(std::mem::replace(&mut known.last_took, took));
            let pause = (took * PAUSE_FACTOR).clamp(PAUSE, LONGEST_PAUSE);
            schema.next_reading.store(schema.after(pause), Relaxed);
            (known.stand_in, known.awaited_since) = (None, None);
        } else {
            known.stand_in = Some(known.code.until_read(known.is_awaited()).into());
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.schema.is_being_read.store(false, Release);
    }
}
