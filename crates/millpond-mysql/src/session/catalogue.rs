//! Keeps a pool's knowledge of its tables, and says when to read it again.
//!
//! A connection that has just come back takes a [`Turn`] to read, so that costs no login and no
//! caller's time. If the new reading shows a trigger or a view that is not plain and used to be,
//! every session that has been used is reset.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mysql_async::{Conn, Result};

use super::tables::{Tables, is_among};
use crate::analysis::{Schema, Traits};
use crate::config::Config;

const PERIOD: Duration = Duration::from_secs(3);
/// The rest after a reading, as a multiple of its length, which bounds the cost on a large server.
const REST: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// The same after DDL, since every statement is dirty until the next reading.
const REST_AFTER_DDL: u32 = 3;

pub(crate) struct Catalogue {
    state: Mutex<State>,
    /// Counts the changes of what is known, so that a connection needs no lock to stay current.
    version: AtomicU64,
    /// When the next reading is due, in milliseconds from `epoch`. Never, during a turn.
    due: AtomicU64,
    epoch: Instant,
}

#[derive(Default)]
struct State {
    tables: Arc<Tables>,
    /// No DDL has passed through since `tables` began to be read.
    is_current: bool,
    ddl_count: u64,
    /// Counts the readings that showed something to be dirtier than was believed.
    surprises: u64,
    earliest_reading: u64,
    has_warned: bool,
}

/// What one connection knows.
#[derive(Default)]
pub(crate) struct Known {
    tables: Option<Arc<Tables>>,
    pub(crate) version: u64,
    pub(crate) surprises: u64,
}

/// The right to read the catalogue, which one connection has at a time.
pub(crate) struct Turn {
    catalogue: Arc<Catalogue>,
    /// When it began to read, and the DDL up to then.
    start: Option<(Instant, u64)>,
}

impl Catalogue {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let due = AtomicU64::new(if config.trusts_schema { u64::MAX } else { 0 });
        Arc::new(Self { state: Mutex::default(), version: 0.into(), due, epoch: Instant::now() })
    }

    #[inline]
    pub(crate) fn update(&self, known: &mut Known) {
        if self.version.load(Relaxed) != known.version {
            let state = self.state();
            *known = Known {
                tables: state.is_current.then(|| state.tables.clone()),
                version: self.version.load(Relaxed),
                surprises: state.surprises,
            };
        }
    }

    /// A turn, if a reading is due and nobody has it.
    #[inline]
    pub(crate) fn turn(self: &Arc<Self>, now: Instant) -> Option<Turn> {
        let due = self.due.load(Relaxed);
        if self.millis(now) < due {
            return None;
        }
        // Under the lock, so that `note_ddl` cannot make a reading due during this turn.
        let _state = self.state();
        self.due.compare_exchange(due, u64::MAX, Relaxed, Relaxed).ok()?;

        Some(Turn { catalogue: self.clone(), start: None })
    }

    pub(crate) fn note_ddl(&self) {
        let mut state = self.state();
        state.ddl_count += 1;
        state.is_current = false;
        self.version.fetch_add(1, Relaxed);
        if self.due.load(Relaxed) != u64::MAX {
            self.due.fetch_min(state.earliest_reading, Relaxed);
        }
    }

    fn millis(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_millis() as u64
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Turn {
    /// Reads on a clean session. Returns how many statements the server holds, if it says.
    pub(crate) async fn read(
        mut self,
        conn: &mut Conn,
        is_mariadb: bool,
        config: &Config,
    ) -> Result<Option<usize>> {
        let ddl_count = self.catalogue.state().ddl_count;
        self.start = Some((Instant::now(), ddl_count));
        let reading = Tables::read(conn, is_mariadb, &config.trusted_functions).await?;
        let (tables, hidden, prepared) = match reading {
            Some(reading) => (reading.tables, reading.hidden, reading.prepared),
            None => (Tables::default(), Some("information_schema".into()), None),
        };
        let earlier = self.catalogue.state().tables.clone();
        let (is_surprise, has_changed) = (tables.is_dirtier_than(&earlier), tables != *earlier);

        let mut state = self.catalogue.state();
        let is_current = state.ddl_count == ddl_count;
        if has_changed || is_current != state.is_current {
            (state.tables, state.is_current) = (tables.into(), is_current);
            state.surprises += u64::from(is_surprise);
            self.catalogue.version.fetch_add(1, Relaxed);
        }
        let should_warn = hidden.is_some()
            && !config.reset_after_every_lease
            && !std::mem::replace(&mut state.has_warned, true);
        drop(state);
        if should_warn {
            tracing::warn!(
                example = hidden,
                "the account cannot see some triggers or views, so using their tables costs a reset; \
                 grant it TRIGGER and SHOW VIEW, or call `MySql::trust_schema`"
            );
        }
        Ok(prepared)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (catalogue, now) = (&self.catalogue, Instant::now());
        let mut state = catalogue.state();
        let mut due = state.earliest_reading;
        if let Some((started, ddl_count)) = self.start {
            state.earliest_reading = catalogue.millis(now + (now - started) * REST_AFTER_DDL);
            due = match state.ddl_count == ddl_count {
                true => {
                    catalogue.millis(now + ((now - started) * REST).clamp(PERIOD, LONGEST_REST))
                }
                false => state.earliest_reading,
            };
        }
        catalogue.due.store(due, Relaxed);
    }
}

impl Known {
    /// The names as a session in `database` sees them.
    pub(crate) fn schema<'a>(
        &'a self,
        database: Option<&'a [u8]>,
        config: &'a Config,
    ) -> impl Schema {
        Names { tables: self.tables.as_deref(), database, config }
    }
}

struct Names<'a> {
    tables: Option<&'a Tables>,
    database: Option<&'a [u8]>,
    config: &'a Config,
}

impl Schema for Names<'_> {
    fn table(&self, database: Option<&[u8]>, name: &[u8], is_written: bool) -> Option<Traits> {
        if self.config.trusts_schema {
            return Some(Traits::empty());
        }
        let table = self.tables?.get(database.or(self.database)?, name)?;
        Some(if is_written { table.write } else { table.read })
    }

    fn is_trusted_function(&self, name: &[u8]) -> bool {
        is_among(name, &self.config.trusted_functions)
    }
}
