//! The messages that make a session like a new one, and keep its prepared statements.
//!
//! They run in a transaction of their own. Without it they would be part of the borrower's first
//! statement, and an error in that would bring the last borrower's role back.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::BytesMut;

use super::Tenant;
use crate::analysis::{Effects, sentences};
use crate::wire::Script;

/// The level is named, since a borrower's default could make this wait for other transactions.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const STEPS: [&str; 7] = [
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ALL",
    "CLOSE ALL",
    "UNLISTEN *",
    "SELECT pg_catalog.pg_advisory_unlock_all()",
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
];
const SET: &str = "SELECT pg_catalog.set_config($1, $2, $3)";
/// Only an error tells whether there is a connection with no name. Rights are lacking only where
/// they could not be read.
const UNLINK: &str = "DO $$ DECLARE home text; BEGIN \
    FOR home IN SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'dblink' LOOP \
    EXECUTE pg_catalog.format('SELECT %1$s.dblink_disconnect(pg_catalog.unnest(%1$s.dblink_get_connections()))', home); \
    BEGIN EXECUTE pg_catalog.format('SELECT %s.dblink_disconnect()', home); \
    EXCEPTION WHEN connection_does_not_exist THEN END; END LOOP; \
    EXCEPTION WHEN insufficient_privilege THEN END $$";
const ASK_TEMP: &str = "SELECT $1::text WHERE pg_catalog.pg_my_temp_schema() <> 0";
/// The answer to that, by which it is told from the cleaning's other rows.
const HAS_TEMP: &str = "millpond: has a temporary schema";

#[derive(Default)]
pub(crate) struct Cleanup {
    /// What the next cleaning has to make up for, with further steps.
    pub(crate) effects: Effects,
    /// The server plans anew when a session gets its first temporary table, but not for later ones.
    pub(crate) has_temp_schema: bool,
    is_shared: bool,
    /// Drops the statements that `PREPARE` has made since the set-up.
    deallocate: String,
    /// Fails if there are any.
    check_prepared: String,
    has_login_role: bool,
    /// Kept apart from the steps, so that a tenant can share the transaction.
    begin: Script,
    steps: Script,
    /// The settings and the set-up statements.
    restoring: Script,
    commit: Script,
    /// The name under which `set_config` is prepared, if it is.
    set: Option<String>,
    /// The messages that prepare the named statements. They go with the first cleaning.
    preparing: BytesMut,
}

impl Cleanup {
    /// `settings` and `setup` are put back after each cleaning. In a session that `is_shared` with
    /// other clients, nothing can stay prepared.
    pub(crate) fn new(
        has_login_role: bool,
        settings: &[(&str, String)],
        setup: &[String],
        is_shared: bool,
    ) -> Self {
        // No other session has these names, so they fail if a pooler has swapped the session.
        let (session, mut count, mut preparing) = (fastrand::u32(..), 0, BytesMut::new());
        let mut prepare = |sql: &str| {
            count += 1;
            let name = (!is_shared).then(|| format!("millpond_{session:x}_{count}"))?;
            crate::wire::parse(&mut preparing, &name, sql);
            Some(name)
        };
        let mut cleanup = Self { set: prepare(SET), ..Self::default() };
        cleanup.begin.run_as(prepare(BEGIN).as_deref(), BEGIN, &[]);
        // Older servers drop a role that the login has set, rather than go back to it.
        for sql in STEPS.into_iter().chain(has_login_role.then_some("RESET ROLE")) {
            cleanup.steps.run_as(prepare(sql).as_deref(), sql, &[]);
        }
        cleanup.commit.run_as(prepare("COMMIT").as_deref(), "COMMIT", &[]);
        for (name, value) in settings {
            cleanup.restoring.run_as(cleanup.set.as_deref(), SET, &[name, value, "false"]);
        }
        if !setup.is_empty() {
            // The first transaction is read-only if the borrower had made that the default.
            cleanup.restoring.append(&cleanup.commit);
            cleanup.restoring.run("BEGIN");
        }
        let setup = || setup.iter().flat_map(|sql| sentences(sql));
        setup()
            .filter(|it| !it.is(0, "prepare load"))
            .for_each(|it| cleanup.restoring.run(it.text));
        let kept = setup().filter(|it| it.is(0, "prepare")).count();
        let check_prepared = format!(
            "SELECT 1 / (pg_catalog.count(*) <= {kept})::int FROM pg_catalog.pg_prepared_statement() WHERE from_sql"
        );
        let deallocate = format!(
            "DO $$ DECLARE made text; BEGIN FOR made IN SELECT name FROM pg_catalog.pg_prepared_statement() \
             WHERE from_sql ORDER BY prepare_time OFFSET {kept} \
             LOOP EXECUTE pg_catalog.format('DEALLOCATE %I', made); END LOOP; END $$"
        );
        Self { preparing, deallocate, check_prepared, has_login_role, is_shared, ..cleanup }
    }

    /// Adds the cleaning and the tenant. Returns how many of those statements are the cleaning's.
    pub(crate) fn write(&mut self, script: &mut Script, tenant: Option<&Tenant>) -> usize {
        let before = script.statements;
        if self.preparing.is_empty() {
            script.append(&self.begin);
        } else {
            // Preparing a query takes a snapshot, after which the level could not be named.
            script.run(BEGIN);
            script.bytes.extend_from_slice(&std::mem::take(&mut self.preparing));
        }
        script.append(&self.steps);
        self.write_remedies(script);
        script.append(&self.restoring);
        let cleaning = script.statements - before;
        for (name, value) in tenant.iter().flat_map(|tenant| tenant.pairs()) {
            script.run_as(self.set.as_deref(), SET, &[name, value, "false"]);
        }
        script.append(&self.commit);
        // With a tenant, the commit comes after its statements and is counted with them.
        cleaning + usize::from(tenant.is_none())
    }

    /// No rollback undoes these, so once is enough for a session of our own.
    fn write_remedies(&mut self, script: &mut Script) {
        let effects = if self.is_shared { self.effects } else { std::mem::take(&mut self.effects) };
        if self.has_login_role && !effects.is_empty() {
            // The rights that the pool has looked up are the account's own.
            script.run("SET LOCAL ROLE NONE");
        }
        if effects.contains(Effects::PREPARES) {
            script.run(&self.deallocate);
        } else if effects.contains(Effects::PREPARES_FOR_GOOD) && !self.is_shared {
            script.run(&self.check_prepared);
        }
        if effects.contains(Effects::LINKS) {
            script.run(UNLINK);
        }
        if effects.contains(Effects::SEEDS) {
            script.run_as(None, "SELECT pg_catalog.setseed($1)", &[&new_seed().to_string()]);
        }
        if effects.contains(Effects::SPOILS_PLANS) {
            script.run("DISCARD PLANS");
        }
        if effects.contains(Effects::MAKES_TEMP) && !self.has_temp_schema {
            script.run_as(None, ASK_TEMP, &[HAS_TEMP]);
        }
    }

    /// Takes a row that one of the cleaning's statements has given.
    pub(crate) fn note_row(&mut self, row: &[u8]) {
        self.has_temp_schema |= row.ends_with(HAS_TEMP.as_bytes());
    }

    /// Adds a tenant alone: for the session, or else for the transaction that follows.
    pub(crate) fn write_tenant(script: &mut Script, tenant: &Tenant, is_local: bool) {
        let scope = if is_local { "true" } else { "false" };
        if !is_local {
            script.run(BEGIN);
        }
        tenant.pairs().for_each(|(name, value)| script.run_as(None, SET, &[name, value, scope]));
        if !is_local {
            script.run("COMMIT");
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
