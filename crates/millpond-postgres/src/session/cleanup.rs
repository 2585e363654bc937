//! The messages that make a session like a new one, and keep its prepared statements.
//!
//! They run in a transaction of their own. Without it they would be part of the borrower's first
//! statement, and an error in that would bring the last borrower's role back.

use bytes::BytesMut;

use super::Tenant;
use crate::analysis::sentences;
use crate::wire::Script;

/// The level is named, since a borrower's default could make this wait for other transactions.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const STEPS: [&str; 8] = [
    BEGIN,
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
    /// All but the commit, so that a tenant can share the transaction.
    opening: Script,
    commit: Script,
    /// The name under which `set_config` is prepared, if it is.
    set: Option<String>,
}

impl Cleanup {
    /// `settings` and `setup` are put back after each cleaning. Given `preparing`, the fixed
    /// statements are run by name, and the messages that prepare them are added to it.
    pub(crate) fn new(
        has_login_role: bool,
        settings: &[(&str, String)],
        setup: &[String],
        mut preparing: Option<&mut BytesMut>,
    ) -> Self {
        // No other session has these names, so they fail if a pooler has swapped the session.
        let (session, mut count) = (fastrand::u32(..), 0);
        let mut prepare = |sql: &str| {
            count += 1;
            let name = format!("millpond_{session:x}_{count}");
            preparing.as_mut().map(|out| crate::wire::parse(out, &name, sql)).map(|()| name)
        };
        let mut cleanup = Self { set: prepare(SET), ..Self::default() };
        // Older servers drop a role that the login has set, rather than go back to it.
        for sql in STEPS.into_iter().chain(has_login_role.then_some("RESET ROLE")) {
            cleanup.opening.run_as(prepare(sql).as_deref(), sql, &[]);
        }
        cleanup.commit.run_as(prepare("COMMIT").as_deref(), "COMMIT", &[]);
        for (name, value) in settings {
            cleanup.opening.run_as(cleanup.set.as_deref(), SET, &[name, value, "false"]);
        }
        if !setup.is_empty() {
            // The first transaction is read-only if the borrower had made that the default.
            cleanup.opening.append(&cleanup.commit);
            cleanup.opening.run("BEGIN");
        }
        let repeated =
            setup.iter().flat_map(|sql| sentences(sql)).filter(|it| !it.is(0, "prepare load"));
        repeated.for_each(|sentence| cleanup.opening.run(sentence.text));
        cleanup
    }

    /// Adds the cleaning and the tenant. Returns how many of those statements are the cleaning's.
    pub(crate) fn write(&self, script: &mut Script, tenant: Option<&Tenant>) -> usize {
        script.append(&self.opening);
        for (name, value) in tenant.iter().flat_map(|tenant| tenant.pairs()) {
            script.run_as(self.set.as_deref(), SET, &[name, value, "false"]);
        }
        script.append(&self.commit);
        self.opening.statements + usize::from(tenant.is_none())
    }

    /// Adds a tenant alone: for the session, or else for the transaction that follows.
    pub(crate) fn write_tenant(script: &mut Script, tenant: &Tenant, is_local: bool) {
        let scope = if is_local { "true" } else { "false" };
        (!is_local).then(|| script.run(BEGIN));
        tenant.pairs().for_each(|(name, value)| script.run_as(None, SET, &[name, value, scope]));
        (!is_local).then(|| script.run("COMMIT"));
    }
}
