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
    pub(crate) scope: Scope<'a>,
}

/// A tenant's settings that the server looks at only when it prepares.
#[derive(Clone, Copy, Default, Hash, PartialEq)]
pub(crate) struct Scope<'a> {
    /// For its rights to schemas.
    pub(crate) role: Option<&'a str>,
    /// For the tables from which the parameters get their types.
    pub(crate) search_path: Option<&'a str>,
}

struct Entry {
    sql: String,
    types: Vec<Type>,
    role: Option<String>,
    search_path: Option<String>,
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
        let Entry { sql, types, role, search_path, statement, class } =
            self.0.as_mut()?.get(&FxBuildHasher.hash_one(key))?;
        let scope = Scope { role: role.as_deref(), search_path: search_path.as_deref() };
        (key == Key { sql, types, scope }).then(|| (statement.clone(), *class))
    }

    pub(crate) fn put(&mut self, key: Key<'_>, statement: Statement, class: Class) {
        if let Some(cache) = self.0.as_mut().filter(|_| key.sql.len() <= LONGEST) {
            let entry = Entry {
                sql: key.sql.into(),
                types: key.types.into(),
                role: key.scope.role.map(Into::into),
                search_path: key.scope.search_path.map(Into::into),
                statement,
                class,
            };
            cache.put(FxBuildHasher.hash_one(key), entry);
        }
    }

    pub(crate) fn remove(&mut self, key: Key<'_>) {
        self.0.as_mut().map(|cache| cache.pop(&FxBuildHasher.hash_one(key)));
    }

    pub(crate) fn clear(&mut self) {
        self.0.iter_mut().for_each(LruCache::clear);
    }
}
