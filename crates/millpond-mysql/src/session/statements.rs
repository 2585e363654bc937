//! One session's prepared statements. No I/O: those to be closed are handed out in a list.
//!
//! A statement keeps the meaning that it had when it was prepared, and the client's own cache goes
//! by the text alone. So wherever a text could mean something else now, a comment in front of it
//! makes it another text, both here and for the client.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lru::LruCache;
use mysql_async::Statement;
use rustc_hash::FxBuildHasher;

use super::Types;
use crate::analysis::Class;

/// The most handles of one lease that keep their own statement. Older ones go by their text.
const MOST_HANDLES: usize = 64;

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

struct Prepared {
    statement: Statement,
    /// Its class, under this version of the catalogue.
    class: (Class, u64),
    /// The types that it has been run with, where the server remembers them.
    types: Option<Types>,
    /// It was prepared in a state that will not come back.
    is_passing: bool,
    /// The client found it under a text that differs only in its parameters' names, so `types`
    /// does not say what it has met.
    is_borrowed: bool,
}

/// What `prep` gave the borrower. It must go on meaning what it did, even after a `USE`.
struct Handle {
    /// The borrower's copy is known by its address.
    text: Arc<[u8]>,
    statement: Statement,
    has_left_cache: bool,
}

/// A statement that is not in the cache.
#[derive(Clone)]
pub(crate) struct Missing {
    pub(crate) text: Box<[u8]>,
    types: Option<Types>,
    is_passing: bool,
}

pub(crate) struct Statements {
    cached: LruCache<Box<[u8]>, Prepared, FxBuildHasher>,
    capacity: usize,
    handles: Vec<Handle>,
    to_close: Vec<Statement>,
    /// Counts this lease's changes to what statements mean.
    changes: u64,
    has_passing: bool,
    is_in_use: bool,
    budget: Arc<Budget>,
}

impl Statements {
    pub(crate) fn new(capacity: usize, budget: Arc<Budget>) -> Self {
        let (handles, to_close, changes, has_passing, is_in_use) = Default::default();
        let cached = LruCache::unbounded_with_hasher(FxBuildHasher);
        Self { cached, capacity, handles, to_close, changes, has_passing, is_in_use, budget }
    }

    /// The size for the client's own cache, such that it never closes one of ours.
    pub(crate) fn client_capacity(capacity: usize) -> usize {
        if capacity == 0 { 0 } else { capacity.saturating_add(2 * MOST_HANDLES) }
    }

    /// Where the class of this text is kept, if it is cached.
    pub(crate) fn class(&mut self, sql: &[u8]) -> Option<&mut (Class, u64)> {
        Some(&mut self.cached.peek_mut(sql)?.class)
    }

    /// A statement that behaves as if `sql` were prepared now, for parameters of these types.
    /// `must_be_new` rules out every cached one.
    pub(crate) fn find(
        &mut self,
        sql: &[u8],
        types: Option<Types>,
        must_be_new: bool,
    ) -> Result<Statement, Missing> {
        if let Some(handle) = self.handles.iter().find(|handle| std::ptr::eq(&*handle.text, sql)) {
            return Ok(handle.statement.clone());
        }
        if must_be_new {
            self.note_change();
        }
        let mut text = self.current_text(sql);
        while let Some(prepared) = self.cached.get_mut(&*text) {
            match &types {
                Some(types)
                    if prepared.is_borrowed
                        || !prepared.types.get_or_insert_with(|| types.clone()).absorb(types) =>
                {
                    text = labelled(FxBuildHasher.hash_one(types), &text);
                }
                _ => return Ok(prepared.statement.clone()),
            }
        }
        Err(Missing { text: text.into(), types, is_passing: self.changes > 0 })
    }

    pub(crate) fn insert(&mut self, missing: Missing, statement: Statement, class: (Class, u64)) {
        let Missing { text, types, is_passing } = missing;
        self.budget.held.fetch_add(1, Relaxed);
        (self.is_in_use, self.has_passing) = (true, self.has_passing || is_passing);
        // The client may have found it in its own cache, where a handle has kept it.
        self.handles
            .iter_mut()
            .filter(|it| it.statement.id() == statement.id())
            .for_each(|it| it.has_left_cache = false);
        let is_borrowed = self.cached.iter().any(|(_, it)| it.statement.id() == statement.id());
        self.cached.put(text, Prepared { statement, class, types, is_passing, is_borrowed });
    }

    /// Whether this statement, which was just inserted, belongs to another text.
    pub(crate) fn is_borrowed(&self, statement: &Statement) -> bool {
        self.cached.peek_mru().is_some_and(|(_, it)| it.is_borrowed && it.statement == *statement)
    }

    /// Has this text prepared again, for columns that are true now.
    pub(crate) fn forget(&mut self, sql: &[u8]) {
        while let Some(dropped) =
            self.handles.iter().position(|it| Arc::strong_count(&it.text) == 1)
        {
            self.release(dropped);
        }
        if self.handles.iter().any(|it| *it.text == *sql) {
            // It stays open for that handle, and the client would find it in its own cache.
            self.note_change();
        } else if let Some(prepared) = self.cached.peek(&*self.current_text(sql)) {
            self.remove(prepared.statement.clone());
        }
    }

    fn current_text<'sql>(&self, sql: &'sql [u8]) -> Cow<'sql, [u8]> {
        if self.changes > 0 { labelled(self.changes, sql) } else { Cow::Borrowed(sql) }
    }

    /// Gives the text for a borrower's handle to this statement.
    pub(crate) fn hand_out(&mut self, sql: &[u8], statement: &Statement) -> Arc<[u8]> {
        self.is_in_use = true;
        if let Some(same) =
            self.handles.iter().find(|it| it.statement == *statement && *it.text == *sql)
        {
            return same.text.clone();
        }
        if self.handles.len() == MOST_HANDLES {
            self.release(0);
        }
        let text = Arc::<[u8]>::from(sql);
        self.handles.push(Handle {
            text: text.clone(),
            statement: statement.clone(),
            has_left_cache: false,
        });
        text
    }

    /// Closes the statement behind a borrower's handle, if that is from this lease.
    pub(crate) fn close_handle(&mut self, sql: &[u8]) {
        if let Some(index) = self.handles.iter().position(|it| std::ptr::eq(&*it.text, sql)) {
            let handle = self.handles.remove(index);
            self.remove(handle.statement);
        }
    }

    fn release(&mut self, index: usize) {
        let handle = self.handles.remove(index);
        if handle.has_left_cache {
            self.remove(handle.statement);
        }
    }

    /// Closes a statement, or has its last handle do so. Texts that differ only in the names of
    /// their parameters share one.
    fn remove(&mut self, statement: Statement) {
        let texts = self.cached.iter().filter(|(_, it)| it.statement.id() == statement.id());
        for text in texts.map(|(text, _)| text.clone()).collect::<Vec<_>>() {
            self.cached.pop(&text);
            self.budget.held.fetch_sub(1, Relaxed);
        }
        let handles = self.handles.iter_mut().filter(|it| it.statement.id() == statement.id());
        if handles.map(|handle| handle.has_left_cache = true).count() == 0 {
            self.to_close.push(statement);
        }
    }

    fn remove_all(&mut self, chosen: impl Fn(&Prepared) -> bool) {
        let doomed = self.cached.iter().filter(|(_, prepared)| chosen(prepared));
        for text in doomed.map(|(text, _)| text.clone()).collect::<Vec<_>>() {
            if let Some(prepared) = self.cached.peek(&text) {
                self.remove(prepared.statement.clone());
            }
        }
    }

    /// Makes room, before a prepare and when a lease ends.
    pub(crate) fn trim(&mut self) {
        while (self.cached.len() > self.capacity
            || self.budget.held() > self.budget.allowed.load(Relaxed))
            && let Some((_, oldest)) = self.cached.peek_lru()
        {
            self.remove(oldest.statement.clone());
        }
    }

    /// For the rest of the lease, each text is prepared again.
    pub(crate) fn note_change(&mut self) {
        (self.changes, self.is_in_use) = (self.changes + 1, true);
        self.remove_passing();
    }

    fn remove_passing(&mut self) {
        if std::mem::take(&mut self.has_passing) {
            self.remove_all(|prepared| prepared.is_passing);
        }
    }

    /// Closes every statement that no handle holds, and has each text prepared again.
    pub(crate) fn forget_all(&mut self) {
        self.note_change();
        self.remove_all(|_| true);
    }

    /// The server is out of room, so the pool caches nothing until it next reads the server's count.
    pub(crate) fn give_way(&mut self) {
        self.budget.allowed.store(0, Relaxed);
        self.trim();
    }

    /// Whether this lease has prepared anything, even if it ran nothing.
    pub(crate) fn is_in_use(&self) -> bool {
        self.is_in_use
    }

    pub(crate) fn end_lease(&mut self) {
        (self.changes, self.is_in_use) = (0, false);
        while !self.handles.is_empty() {
            self.release(self.handles.len() - 1);
        }
        self.remove_passing();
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
        self.to_close.clear();
    }
}

impl Drop for Statements {
    fn drop(&mut self) {
        self.clear();
    }
}

fn labelled(label: u64, sql: &[u8]) -> Cow<'static, [u8]> {
    [format!("/* millpond {label:x} */").as_bytes(), sql].concat().into()
}
