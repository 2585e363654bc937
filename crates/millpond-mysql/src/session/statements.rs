//! One session's prepared statements. No I/O: those to be closed are handed out in a list.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lru::LruCache;
use mysql_async::Statement;
use rustc_hash::FxBuildHasher;

use super::Types;
use crate::analysis::Class;

/// The most statements that are kept for a borrower's handles after they have left the cache.
const MOST_PINNED: usize = 64;

/// How many statements all of a pool's sessions on one server may cache. The server's limit is
/// for all of its clients together, so caches stay within half of it.
#[derive(Default)]
pub(crate) struct Budget {
    held: AtomicUsize,
    allowed: AtomicUsize,
}

impl Budget {
    /// `in_use` counts this pool's statements too.
    pub(crate) fn set(&self, limit: usize, in_use: usize) {
        let foreign = in_use.saturating_sub(self.held());
        self.allowed.store((limit / 2).saturating_sub(foreign), Relaxed);
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }
}

#[derive(Clone)]
pub(crate) struct Prepared {
    pub(crate) statement: Statement,
    /// Its class, under this version of the catalogue.
    pub(crate) class: (Class, u64),
    /// The types that it has been run with, where the server remembers them.
    types: Option<Types>,
    /// The last lease that got a handle to it from `prep`.
    lease: Option<u64>,
}

pub(crate) struct Statements {
    cached: LruCache<Arc<[u8]>, Prepared, FxBuildHasher>,
    capacity: usize,
    /// Statements that have left the cache while the borrower has a handle. It must go on meaning
    /// what it did, even after a `USE`. A handle is known by the address of its text.
    pinned: Vec<(Arc<[u8]>, Prepared)>,
    to_close: Vec<Statement>,
    /// Counts the times, since the last reset, that statements may have changed their meaning.
    changes: u64,
    lease: u64,
    is_in_use: bool,
    budget: Arc<Budget>,
}

impl Statements {
    pub(crate) fn new(capacity: usize, budget: Arc<Budget>) -> Self {
        let (cached, pinned, to_close) =
            (LruCache::unbounded_with_hasher(FxBuildHasher), Vec::new(), Vec::new());
        Self { cached, capacity, pinned, to_close, changes: 0, lease: 0, is_in_use: false, budget }
    }

    /// The size for the client's own cache, such that it never closes one of ours.
    pub(crate) fn client_capacity(capacity: usize) -> usize {
        if capacity == 0 { 0 } else { capacity.saturating_add(2 * MOST_PINNED) }
    }

    pub(crate) fn get(&mut self, sql: &[u8]) -> Option<&mut Prepared> {
        match self.pinned.iter_mut().find(|(text, _)| std::ptr::eq(&**text, sql)) {
            Some((_, pinned)) => Some(pinned),
            None => self.cached.get_mut(sql),
        }
    }

    /// Notes that the statement is about to run with these types. False if it has run with others.
    pub(crate) fn admits(&mut self, sql: &[u8], types: &Types) -> bool {
        let is_pinned = self.pinned.iter().any(|(text, _)| std::ptr::eq(&**text, sql));
        let Some(prepared) = self.cached.peek_mut(sql).filter(|_| !is_pinned) else { return true };
        prepared.types.get_or_insert_with(|| types.clone()).absorb(types)
    }

    /// Has the next use of this text prepare it again.
    pub(crate) fn forget(&mut self, sql: &[u8]) {
        if let Some(prepared) = self.cached.peek(sql).filter(|it| it.lease != Some(self.lease)) {
            self.close(prepared.statement.clone());
        }
    }

    /// The text to send. The client's cache knows nothing of the session, so after a change it
    /// is given a text that it has not seen.
    pub(crate) fn text_to_prepare(&self, sql: &[u8]) -> Vec<u8> {
        match self.changes {
            0 => sql.to_vec(),
            changes => [format!("/* {changes} */").as_bytes(), sql].concat(),
        }
    }

    pub(crate) fn insert(&mut self, sql: Arc<[u8]>, statement: Statement, class: (Class, u64)) {
        self.budget.held.fetch_add(1, Relaxed);
        self.is_in_use = true;
        self.cached.put(sql, Prepared { statement, class, types: None, lease: None });
    }

    /// Notes that the borrower gets a handle, and gives the text that the handle must keep.
    pub(crate) fn pin(&mut self, sql: &[u8]) -> Arc<[u8]> {
        let Some((text, prepared)) = self.cached.get_key_value_mut(sql) else { return sql.into() };
        (prepared.lease, self.is_in_use) = (Some(self.lease), true);
        text.clone()
    }

    /// Makes room, before a prepare and when a lease ends.
    pub(crate) fn trim(&mut self) {
        while (self.cached.len() > self.capacity
            || self.budget.held() > self.budget.allowed.load(Relaxed))
            && self.evict()
        {}
    }

    /// The next use of each text prepares it again.
    pub(crate) fn forget_meanings(&mut self) {
        self.changes += 1;
        while self.evict() {}
    }

    /// The server is out of room, so the pool caches nothing until it next reads the server's count.
    pub(crate) fn give_way(&mut self) {
        self.budget.allowed.store(0, Relaxed);
        self.trim();
        self.unpin();
    }

    fn evict(&mut self) -> bool {
        let Some((text, prepared)) = self.cached.pop_lru() else { return false };
        self.budget.held.fetch_sub(1, Relaxed);
        if prepared.lease != Some(self.lease) {
            self.close(prepared.statement);
        } else {
            self.pinned.push((text, prepared));
            if self.pinned.len() > MOST_PINNED {
                let (_, oldest) = self.pinned.remove(0);
                self.close(oldest.statement);
            }
        }
        true
    }

    /// Texts that differ only in the names of their parameters share one statement.
    pub(crate) fn close(&mut self, statement: Statement) {
        let is_same = |other: &Prepared| other.statement.id() == statement.id();
        let twins = self.cached.iter().filter(|(_, other)| is_same(other));
        for text in twins.map(|(text, _)| text.clone()).collect::<Vec<_>>() {
            self.cached.pop(&text);
            self.budget.held.fetch_sub(1, Relaxed);
        }
        self.pinned.retain(|(_, other)| !is_same(other));
        self.to_close.push(statement);
    }

    fn unpin(&mut self) {
        while let Some((_, prepared)) = self.pinned.pop() {
            self.close(prepared.statement);
        }
    }

    /// Whether this lease has prepared anything, even if it ran nothing.
    pub(crate) fn is_in_use(&self) -> bool {
        self.is_in_use
    }

    pub(crate) fn end_lease(&mut self) {
        (self.lease, self.is_in_use) = (self.lease + 1, false);
        self.unpin();
        self.trim();
    }

    pub(crate) fn has_some_to_close(&self) -> bool {
        !self.to_close.is_empty()
    }

    pub(crate) fn take_those_to_close(&mut self) -> Vec<Statement> {
        std::mem::take(&mut self.to_close)
    }

    /// A reset has closed them all.
    pub(crate) fn clear(&mut self) {
        self.budget.held.fetch_sub(self.cached.len(), Relaxed);
        self.cached.clear();
        (self.pinned, self.to_close, self.changes) = Default::default();
    }
}

impl Drop for Statements {
    fn drop(&mut self) {
        self.clear();
    }
}
