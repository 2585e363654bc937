//! A connection's prepared statements, the least recently used of which makes room.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use crate::analysis::Class;

/// A longer text is most likely generated, and will not come again.
const LONGEST: usize = 64 * 1024;

#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) struct Key<'a> {
    pub(crate) sql: &'a str,
    pub(crate) types: &'a [Type],
    /// The server checks a role's right to a schema only when it prepares.
    pub(crate) role: Option<&'a str>,
}

struct Entry {
    sql: String,
    types: Vec<Type>,
    role: Option<String>,
    statement: Statement,
    class: Class,
}

/// Entries are found by their key's hash, so that a look-up allocates nothing.
pub(crate) struct Statements(Option<LruCache<u64, Entry, FxBuildHasher>>);

impl Statements {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(NonZeroUsize::new(capacity).map(|capacity| {
            // Made this way, it takes its room as it fills.
            let mut cache = LruCache::unbounded_with_hasher(FxBuildHasher);
            cache.resize(capacity);
            cache
        }))
    }

    pub(crate) fn get(&mut self, key: Key<'_>) -> Option<(Statement, Class)> {
        let Entry { sql, types, role, statement, class } =
            self.0.as_mut()?.get(&FxBuildHasher.hash_one(key))?;
        (key == Key { sql, types, role: role.as_deref() }).then(|| (statement.clone(), *class))
    }

    pub(crate) fn put(&mut self, key: Key<'_>, statement: Statement, class: Class) {
        if let Some(cache) = self.0.as_mut().filter(|_| key.sql.len() <= LONGEST) {
            let (sql, types, role) = (key.sql.into(), key.types.into(), key.role.map(Into::into));
            cache.put(FxBuildHasher.hash_one(key), Entry { sql, types, role, statement, class });
        }
    }

    pub(crate) fn remove(&mut self, key: Key<'_>) {
        self.0.as_mut().map(|cache| cache.pop(&FxBuildHasher.hash_one(key)));
    }

    pub(crate) fn clear(&mut self) {
        self.0.iter_mut().for_each(LruCache::clear);
    }
}
