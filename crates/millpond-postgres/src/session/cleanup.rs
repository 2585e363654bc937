//! The messages that make a session like a new one, and keep its prepared statements.
//!
//! They run in a transaction of their own. Without it they would be part of the borrower's first
//! statement, and an error in that would bring the last borrower's role back.

use bytes::BytesMut;

use super::Tenant;
use super::remedies::Remedies;
use crate::analysis::sentences;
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

#[derive(Default)]
pub(crate) struct Cleanup {
    pub(crate) remedies: Remedies,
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
        let prefix = (!is_shared).then(|| format!("millpond_{:x}_", fastrand::u32(..)));
        let (mut count, mut preparing) = (0, BytesMut::new());
        let mut prepare = |sql: &str| {
            count += 1;
            let name = format!("{}{count}", prefix.as_ref()?);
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
        Self { preparing, remedies: Remedies::new(prefix, kept), ..cleanup }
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
        self.remedies.write(script);
        script.append(&self.restoring);
        let cleaning = script.statements - before;
        for (name, value) in tenant.iter().flat_map(|tenant| tenant.pairs()) {
            script.run_as(self.set.as_deref(), SET, &[name, value, "false"]);
        }
        script.append(&self.commit);
        // With a tenant, the commit comes after its statements and is counted with them.
        cleaning + usize::from(tenant.is_none())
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
