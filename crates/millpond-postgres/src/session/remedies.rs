//! The further steps of a cleaning, after a lease whose code had [`Effects`].

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use tokio_postgres::error::SqlState;

use crate::analysis::Effects;
use crate::wire::{Script, parse};

/// Only an error tells whether there is a connection with no name.
const UNLINK: &str = "DO $$ DECLARE home text; BEGIN \
    FOR home IN SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'dblink' LOOP \
    EXECUTE pg_catalog.format('SELECT %1$s.dblink_disconnect(pg_catalog.unnest(%1$s.dblink_get_connections()))', home); \
    BEGIN EXECUTE pg_catalog.format('SELECT %s.dblink_disconnect()', home); \
    EXCEPTION WHEN connection_does_not_exist THEN END; END LOOP; END $$";
const SEED: &str = "SELECT pg_catalog.setseed($1)";
const ASK_TEMP: &str = "SELECT $1::text WHERE pg_catalog.pg_my_temp_schema() <> 0";
/// The answer to that, by which it is told from the cleaning's other rows.
const HAS_TEMP: &str = "millpond: has a temporary schema";

/// What a pool has learnt from cleanings that failed, each at the price of a connection.
#[derive(Default)]
pub(crate) struct Lessons {
    /// The effects whose remedy the account may not use.
    refused: AtomicU16,
    /// Whether unseen SQL has left a prepared statement.
    has_failed_check: AtomicBool,
}

impl Lessons {
    fn refused(&self) -> Effects {
        Effects::from_bits_retain(self.refused.load(Relaxed))
    }

    /// Whether only closing makes up for them. The check needs no right, and covers `PREPARE`.
    pub(crate) fn lacks_remedy_for(&self, effects: Effects) -> bool {
        effects.intersects(self.refused() - Effects::PREPARES)
    }
}

#[derive(Default)]
pub(crate) struct Remedies {
    /// What the next cleaning has to make up for.
    pub(crate) effects: Effects,
    /// The server plans anew when a session gets its first temporary table, but not for later ones.
    pub(crate) has_temp_schema: bool,
    pub(crate) lessons: Arc<Lessons>,
    /// The last cleaning's remedies, by how many statements came before each in its request.
    places: Vec<(usize, Effects)>,
    /// What the statements' names start with. In a shared session they have none.
    prefix: Option<String>,
    /// Drops the statements that `PREPARE` has made since the set-up.
    deallocate: String,
    /// Fails if there are any, and takes far less time.
    check: String,
    /// The names of those that are prepared.
    prepared: Vec<&'static str>,
}

impl Remedies {
    /// `kept` is the number of statements that the set-up has prepared.
    pub(super) fn new(prefix: Option<String>, kept: usize) -> Self {
        let made = format!(
            "SELECT name FROM pg_catalog.pg_prepared_statement() WHERE from_sql ORDER BY prepare_time OFFSET {kept}"
        );
        let deallocate = format!(
            "DO $$ DECLARE made text; BEGIN FOR made IN {made} \
             LOOP EXECUTE pg_catalog.format('DEALLOCATE %I', made); END LOOP; END $$"
        );
        let check = format!(
            "SELECT ('millpond replaces a session that has kept ' || name)::int FROM ({made}) made"
        );
        Self { prefix, deallocate, check, ..Self::default() }
    }

    /// No rollback undoes these, so once is enough for a session of our own.
    pub(super) fn write(&mut self, script: &mut Script) {
        let (effects, is_shared) = (self.effects, self.prefix.is_none());
        self.places.clear();
        if effects.is_empty() {
            return;
        } else if !is_shared {
            self.effects = Effects::empty();
        }
        let allowed = effects - self.lessons.refused();
        let mut run = |effect, name, sql: &str, values: &[&str]| {
            self.places.push((script.statements, effect));
            let whole = self.prefix.as_ref().map(|prefix| format!("{prefix}{name}"));
            if let Some(whole) = whole.as_ref().filter(|_| !self.prepared.contains(&name)) {
                self.prepared.push(name);
                parse(&mut script.bytes, whole, sql);
            }
            script.run_as(whole.as_deref(), sql, values);
        };
        // Unseen SQL hardly ever prepares, so it is worth a connection to find out that it does.
        let is_likely =
            !effects.contains(Effects::RUNS_ANY) || self.lessons.has_failed_check.load(Relaxed);
        if allowed.contains(Effects::PREPARES) && (is_likely || is_shared) {
            run(Effects::PREPARES, "deallocate", &self.deallocate, &[]);
        } else if effects.contains(Effects::PREPARES) && !is_shared {
            run(Effects::RUNS_ANY, "check", &self.check, &[]);
        }
        if allowed.contains(Effects::LINKS) {
            run(Effects::LINKS, "unlink", UNLINK, &[]);
        }
        if allowed.contains(Effects::SEEDS) {
            run(Effects::SEEDS, "seed", SEED, &[&new_seed().to_string()]);
        }
        if effects.contains(Effects::SPOILS_PLANS) {
            run(Effects::SPOILS_PLANS, "plans", "DISCARD PLANS", &[]);
        }
        if allowed.contains(Effects::MAKES_TEMP) && !self.has_temp_schema {
            run(Effects::MAKES_TEMP, "temp", ASK_TEMP, &[HAS_TEMP]);
        }
    }

    /// Takes a row that one of the cleaning's statements has given.
    pub(crate) fn note_row(&mut self, row: &[u8]) {
        self.has_temp_schema |= row.ends_with(HAS_TEMP.as_bytes());
    }

    /// Takes the error with which a cleaning has failed, after `done` of its request's statements.
    pub(crate) fn note_failure(&self, done: usize, code: &SqlState) {
        let Some(&(_, effect)) = self.places.iter().find(|&&(place, _)| place == done) else {
            return;
        };
        if *code == SqlState::INVALID_TEXT_REPRESENTATION {
            self.lessons.has_failed_check.store(true, Relaxed);
        } else if matches!(*code, SqlState::INSUFFICIENT_PRIVILEGE | SqlState::UNDEFINED_OBJECT)
            && self.lessons.refused.fetch_or(effect.bits(), Relaxed) & effect.bits() == 0
        {
            tracing::warn!(
                ?effect,
                "the account may not use a remedy, so a lease that needs it costs a connection"
            );
        }
    }
}

/// The server takes only 53 bits of a seed, so ones that are drawn at random would repeat within
/// 100 million leases. Going round by an odd step meets every value before any comes again.
fn new_seed() -> f64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| fastrand::u64(..).into());
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15 << 11;
    NEXT.fetch_add(STEP, Relaxed) as i64 as f64 / -(i64::MIN as f64)
}
