//! A role and settings for one lease.

use std::fmt;
use std::sync::Arc;

use super::statements::Scope;

/// A role and settings for row-level security, which last for one lease.
///
/// They go to the server as values, never as SQL text, in the same write as the lease's next
/// statement. If the server refuses one, that statement and every later one fail without running.
/// A later tenant replaces the earlier one's settings, and its role only by naming another.
///
/// ```no_run
/// use millpond_postgres::{PostgresPool, Result, Row, Tenant};
///
/// async fn orders(pool: &PostgresPool, shop: u64) -> Result<Vec<Row>> {
///     let tenant = Tenant::new().role("shopkeeper").set("app.shop", shop);
///     pool.with_tenant(tenant).query("SELECT * FROM orders", &[]).await
/// }
/// # fn spawned(pool: PostgresPool) { tokio::spawn(async move { orders(&pool, 7).await }); }
/// ```
#[derive(Clone, Default)]
pub struct Tenant {
    pub(crate) role: Option<String>,
    pub(crate) settings: Vec<(String, String)>,
}

impl Tenant {
    /// With no role and no settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Acts as this role, as after `SET ROLE`. The name is exact, with no quotes.
    pub fn role(mut self, name: impl Into<String>) -> Self {
        self.role = Some(name.into());
        self
    }

    /// Gives a setting a value, as `set_config` does.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        match name.into() {
            name if name.eq_ignore_ascii_case("role") => self.role = Some(value.to_string()),
            name => self.settings.push((name, value.to_string())),
        }
        self
    }

    /// As it replaces `earlier`. Losing that one's role would bring back the login's own rights.
    pub(crate) fn replacing(mut self: Arc<Self>, earlier: Option<&Self>) -> Arc<Self> {
        if let (None, Some(role)) = (&self.role, earlier.and_then(|it| it.role.as_ref())) {
            Arc::make_mut(&mut self).role = Some(role.clone());
        }
        self
    }

    /// What it changes of the way in which the server prepares a statement.
    pub(crate) fn scope(&self) -> Scope<'_> {
        let path = self.settings.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("search_path"));
        Scope { role: self.role.as_deref(), search_path: path.map(|(_, value)| &**value) }
    }

    /// The role comes last, as it may lack the right to the others.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let settings = self.settings.iter().map(|(name, value)| (&**name, &**value));
        settings.chain(self.role.as_deref().map(|role| ("role", role)))
    }
}

/// Leaves the values out, as one may be a token.
impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenant").field("role", &self.role).finish_non_exhaustive()
    }
}
