//! The waiters, oldest first, in a ring sorted by rank. Serving and joining touch only its two
//! ends, which matters because every core writes here.
//!
//! A waiter that leaves from the middle becomes a gap, and gaps are swept out once they are the
//! great majority. Most waiters leave long before their deadline, so they join the deadline index
//! only when the timer next fires.

use std::collections::{BTreeSet, VecDeque};
use std::panic::Location;

use crate::time::Time;

/// The order of arrival. Those below 1 found the queue empty, and join it only later.
pub(crate) type Rank = i64;

#[repr(C)] // The first three fields share a cache line with the lock.
pub(super) struct Queue<Reply> {
    ring: VecDeque<Place<Reply>>,
    len: usize,
    last_rank: Rank,
    first_rank: Rank,
    /// Waiters up to this rank are in `deadlines`.
    indexed: Rank,
    deadlines: BTreeSet<(Time, Rank)>,
}

struct Place<Reply> {
    waiter: Waiter,
    /// `None` for a gap. There is never one at either end.
    reply: Option<Reply>,
}

/// What the queue knows of a caller.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub(super) rank: Rank,
    pub(super) caller: &'static Location<'static>,
    pub(super) since: Time,
    pub(super) deadline: Time,
    pub(super) has_own_timeout: bool,
}

/// A ring that has grown past this is given back once it is empty.
const KEPT_CAPACITY: usize = 4096;

impl<Reply> Queue<Reply> {
    pub(super) fn new() -> Self {
        Self {
            ring: VecDeque::new(),
            len: 0,
            last_rank: 0,
            first_rank: 1,
            indexed: 0,
            deadlines: BTreeSet::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many callers have ever joined at the back.
    pub(super) fn joins(&self) -> u64 {
        self.last_rank.unsigned_abs()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.ring.iter().filter(|place| place.reply.is_some()).map(|place| &place.waiter)
    }

    pub(super) fn rank_behind_all(&mut self) -> Rank {
        self.last_rank += 1;
        self.last_rank
    }

    pub(super) fn rank_ahead_of_all(&mut self) -> Rank {
        self.first_rank -= 1;
        self.first_rank
    }

    #[inline]
    pub(super) fn join(&mut self, waiter: Waiter, reply: Reply) {
        let place = Place { waiter, reply: Some(reply) };
        if waiter.rank == self.last_rank {
            self.ring.push_back(place);
        } else {
            self.ring.insert(self.position(waiter.rank), place);
        }
        if waiter.rank <= self.indexed {
            self.deadlines.insert((waiter.deadline, waiter.rank));
        }
        self.len += 1;
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Reply> {
        let Place { waiter, reply } = self.ring.pop_front()?;
        self.forget(waiter);
        reply
    }

    /// Takes a waiter out, unless it has been served.
    pub(super) fn remove(&mut self, rank: Rank) -> Option<Reply> {
        let position = self.position(rank);
        let place = self.ring.get_mut(position).filter(|place| place.waiter.rank == rank)?;
        let (waiter, reply) = (place.waiter, place.reply.take()?);
        self.forget(waiter);
        Some(reply)
    }

    /// The deadline that comes first, and whose it is.
    pub(super) fn most_urgent(&mut self) -> Option<(Time, Rank)> {
        let unindexed = self.ring.iter().rev().take_while(|place| place.waiter.rank > self.indexed);
        let waiters = unindexed.filter(|place| place.reply.is_some()).map(|place| place.waiter);
        self.deadlines.extend(waiters.map(|waiter| (waiter.deadline, waiter.rank)));
        self.indexed = self.last_rank;
        self.deadlines.first().copied()
    }

    /// Where a rank is, or belongs.
    fn position(&self, rank: Rank) -> usize {
        // Ranks are consecutive unless gaps have been swept out.
        let guess = self.ring.front().map_or(0, |front| rank.abs_diff(front.waiter.rank) as usize);
        match self.ring.get(guess) {
            Some(place) if place.waiter.rank == rank => guess,
            _ => self.ring.partition_point(|place| place.waiter.rank < rank),
        }
    }

    #[inline]
    fn forget(&mut self, waiter: Waiter) {
        self.len -= 1;
        if waiter.rank <= self.indexed {
            self.deadlines.remove(&(waiter.deadline, waiter.rank));
        }
        if self.ring.len() > self.len {
            self.close_gaps();
        }
        if self.len == 0 && self.ring.capacity() > KEPT_CAPACITY {
            self.ring = VecDeque::new();
        }
    }

    fn close_gaps(&mut self) {
        while self.ring.pop_front_if(|place| place.reply.is_none()).is_some() {}
        while self.ring.pop_back_if(|place| place.reply.is_none()).is_some() {}
        if self.ring.len() > 4 * self.len + KEPT_CAPACITY / 4 {
            self.ring.retain(|place| place.reply.is_some());
        }
    }
}
