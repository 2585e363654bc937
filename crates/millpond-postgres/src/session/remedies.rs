//! The further steps of a cleaning, after a lease whose code had [`Effects`].

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use tokio_postgres::error::SqlState;

use crate::analysis::Effects;
use crate::wire::{Script, parse};

/// Only an error tells whether there is a connection with no name. Rights are lacking only where
/// they could not be read.
const UNLINK: &str = "DO $$ DECLARE home text; BEGIN \
    FOR home IN SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'dblink' LOOP \
    EXECUTE pg_catalog.format('SELECT %1$s.dblink_disconnect(pg_catalog.unnest(%1$s.dblink_get_connections()))', home); \
    BEGIN EXECUTE pg_catalog.format('SELECT %s.dblink_disconnect()', home); \
    EXCEPTION WHEN connection_does_not_exist THEN END; END LOOP; \
    EXCEPTION WHEN insufficient_privilege THEN END $$";
const SEED: &str = "SELECT pg_catalog.setseed($1)";
const ASK_TEMP: &str = "SELECT $1::text WHERE pg_catalog.pg_my_temp_schema() <> 0";
/// The answer to that, by which it is told from the cleaning's other rows.
const HAS_TEMP: &str = "millpond: has a temporary schema";

#[derive(Default)]
pub(crate) struct Remedies {
    /// What the next cleaning has to make up for.
    pub(crate) effects: Effects,
    /// The server plans anew when a session gets its first temporary table, but not for later ones.
    pub(crate) has_temp_schema: bool,
    /// Whether any of the pool's connections has failed the check for prepared statements.
    pub(crate) has_failed_check: Arc<AtomicBool>,
    /// What the statements' names start with. In a shared session they have none.
    prefix: Option<String>,
    has_login_role: bool,
    /// Drops the statements that `PREPARE` has made since the set-up.
    deallocate: String,
    /// Fails if there are any, in a fifth of the time.
    check: String,
    /// The names of those that are prepared.
    prepared: Vec<&'static str>,
}

impl Remedies {
    /// `kept` is the number of statements that the set-up has prepared.
    pub(super) fn new(prefix: Option<String>, has_login_role: bool, kept: usize) -> Self {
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
        Self { prefix, has_login_role, deallocate, check, ..Self::default() }
    }

    /// No rollback undoes these, so once is enough for a session of our own.
    pub(super) fn write(&mut self, script: &mut Script) {
        let (effects, is_shared) = (self.effects, self.prefix.is_none());
        if effects.is_empty() {
            return;
        } else if !is_shared {
            self.effects = Effects::empty();
        }
        let mut run = |name, sql: &str, values: &[&str]| {
            let whole = self.prefix.as_ref().map(|prefix| format!("{prefix}{name}"));
            if let Some(whole) = whole.as_ref().filter(|_| !self.prepared.contains(&name)) {
                self.prepared.push(name);
                parse(&mut script.bytes, whole, sql);
            }
            script.run_as(whole.as_deref(), sql, values);
        };
        if self.has_login_role {
            // The rights that the pool has looked up are the account's own.
            run("role", "SET LOCAL ROLE NONE", &[]);
        }
        // Unseen SQL hardly ever prepares, so it is worth a connection to find out that it does.
        let is_likely = !effects.contains(Effects::RUNS_ANY) || self.has_failed_check.load(Relaxed);
        if effects.contains(Effects::PREPARES) && (is_likely || is_shared) {
            run("deallocate", &self.deallocate, &[]);
        } else if effects.intersects(Effects::PREPARES | Effects::PREPARES_FOR_GOOD) && !is_shared {
            run("check", &self.check, &[]);
        }
        if effects.contains(Effects::LINKS) {
            run("unlink", UNLINK, &[]);
        }
        if effects.contains(Effects::SEEDS) {
            run("seed", SEED, &[&new_seed().to_string()]);
        }
        if effects.contains(Effects::SPOILS_PLANS) {
            run("plans", "DISCARD PLANS", &[]);
        }
        if effects.contains(Effects::MAKES_TEMP) && !self.has_temp_schema {
            run("temp", ASK_TEMP, &[HAS_TEMP]);
        }
    }

    /// Takes a row that one of the cleaning's statements has given.
    pub(crate) fn note_row(&mut self, row: &[u8]) {
        self.has_temp_schema |= row.ends_with(HAS_TEMP.as_bytes());
    }

    /// Takes the error with which a cleaning has failed.
    pub(crate) fn note_failure(&self, code: Option<&SqlState>) {
        self.has_failed_check
            .fetch_or(code == Some(&SqlState::INVALID_TEXT_REPRESENTATION), Relaxed);
    }
}

/// The server takes only 53 bits of a seed, so ones that are drawn at random would repeat within
/// 100 million leases. Going round by an odd step meets every value before any comes again.
fn new_seed() -> f64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| fastrand::u64(..).into());
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15 << 11;
    NEXT.fetch_add(STEP, Relaxed) as i64 as f64 / -(i64::MIN as f64)
}
