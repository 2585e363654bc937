//! The idle items, in the order of their last use. Lending the most recent one lets the others
//! reach `idle_timeout`, so the pool shrinks to what its load needs.

use std::collections::VecDeque;

use super::entry::Entry;

pub(super) struct IdleItems<T>(VecDeque<Box<Entry<T>>>);

impl<T> IdleItems<T> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn insert(&mut self, entry: Box<Entry<T>>) {
        // A keepalive ping is not use, so its item goes back where it was.
        if self.most_recent().is_some_and(|other| other.last_used > entry.last_used) {
            let index = self.0.partition_point(|other| other.last_used <= entry.last_used);
            self.0.insert(index, entry);
        } else {
            self.0.push_back(entry);
        }
    }

    #[inline]
    pub(super) fn most_recent(&self) -> Option<&Entry<T>> {
        self.0.back().map(|entry| &**entry)
    }

    #[inline]
    pub(super) fn pop_most_recent(&mut self) -> Option<Box<Entry<T>>> {
        self.0.pop_back()
    }

    pub(super) fn pop_least_recent(&mut self) -> Option<Box<Entry<T>>> {
        self.0.pop_front()
    }

    /// Takes them all out, least recently used first. The list keeps room for their return.
    pub(super) fn take_all(&mut self) -> VecDeque<Box<Entry<T>>> {
        let emptied = VecDeque::with_capacity(self.0.capacity());
        std::mem::replace(&mut self.0, emptied)
    }

    #[cfg(test)]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.0.iter().map(|entry| &**entry)
    }
}
