//! The waiters, oldest first, in a ring that is sorted by ticket.
//!
//! Joining and being served touch only the two ends of the ring, which matters because every core
//! writes here. A waiter that leaves from the middle becomes a gap, so that the others need not
//! move, and gaps are removed once they are the great majority.

use std::collections::VecDeque;
use std::panic::Location;

use crate::time::Time;

/// The order of arrival. A caller that found nobody waiting, but has to join later because its
/// item was unfit, gets a ticket below 1.
pub(super) type Ticket = i64;

#[repr(C)] // The first four fields share a cache line with the lock.
pub(super) struct Queue<Reply> {
    ring: VecDeque<Place<Reply>>,
    len: usize,
    last_ticket: Ticket,
    served: u64,
    first_ticket: Ticket,
}

struct Place<Reply> {
    waiter: Waiter,
    /// `None` for a gap. There is never one at either end.
    reply: Option<Reply>,
}

/// What the queue knows of a caller.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub(super) ticket: Ticket,
    pub(super) caller: &'static Location<'static>,
    /// When it first joined.
    pub(super) since: Time,
    pub(super) deadline: Time,
    pub(super) has_own_timeout: bool,
}

/// The code that a served waiter is in, and the way to answer it.
pub(super) type Served<Reply> = (&'static Location<'static>, Reply);

/// A ring that has grown past this is given back once it is empty.
const KEPT_CAPACITY: usize = 4096;
/// Fewer gaps than this are never worth a pass over the ring.
const TOLERATED_GAPS: usize = 1024;

impl<Reply> Queue<Reply> {
    pub(super) fn new() -> Self {
        Self { ring: VecDeque::new(), len: 0, last_ticket: 0, served: 0, first_ticket: 1 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many callers have ever joined at the back.
    pub(super) fn joined(&self) -> u64 {
        self.last_ticket.unsigned_abs()
    }

    /// How many have ever been given an item.
    pub(super) fn served(&self) -> u64 {
        self.served
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<&Waiter> {
        self.ring.front().map(|place| &place.waiter)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.ring.iter().filter(|place| place.reply.is_some()).map(|place| &place.waiter)
    }

    #[inline]
    pub(super) fn ticket_behind_all(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub(super) fn ticket_ahead_of_all(&mut self) -> Ticket {
        self.first_ticket -= 1;
        self.first_ticket
    }

    #[inline]
    pub(super) fn join(&mut self, waiter: Waiter, reply: Reply) {
        let place = Place { waiter, reply: Some(reply) };
        if waiter.ticket == self.last_ticket {
            self.ring.push_back(place);
        } else {
            match self.find(waiter.ticket) {
                Ok(own_gap) => self.ring[own_gap] = place,
                Err(index) => self.ring.insert(index, place),
            }
        }
        self.len += 1;
    }

    /// Takes out the oldest waiter, to give it an item.
    #[inline]
    pub(super) fn serve_oldest(&mut self) -> Option<Served<Reply>> {
        let Place { waiter, reply } = self.ring.pop_front()?;
        self.served += 1;
        self.count_out(1);
        Some((waiter.caller, reply?))
    }

    /// Takes out the oldest waiter that joined after `time`, to give it an item.
    pub(super) fn serve_oldest_after(&mut self, time: Time) -> Option<Served<Reply>> {
        let start = self.ring.partition_point(|place| place.waiter.since <= time);
        let mut places = self.ring.range_mut(start..);
        let chosen = places.find_map(|place| Some((place.waiter.caller, place.reply.take()?)))?;
        self.served += 1;
        self.count_out(1);
        Some(chosen)
    }

    /// Takes a waiter out, unless it has been answered already.
    #[inline]
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Reply> {
        let index = self.find(ticket).ok()?;
        let reply = self.ring[index].reply.take()?;
        self.count_out(1);
        Some(reply)
    }

    /// Takes out all the chosen waiters, oldest first.
    pub(super) fn remove_all(&mut self, mut is_chosen: impl FnMut(&Waiter) -> bool) -> Vec<Reply> {
        let places = self.ring.iter_mut();
        let replies: Vec<_> =
            places.filter_map(|place| place.reply.take_if(|_| is_chosen(&place.waiter))).collect();
        self.count_out(replies.len());
        replies
    }

    /// Where a ticket is, or else where it belongs.
    #[inline]
    fn find(&self, ticket: Ticket) -> Result<usize, usize> {
        // Tickets are consecutive unless gaps have been removed.
        let guess = self.oldest().map_or(0, |oldest| ticket.abs_diff(oldest.ticket) as usize);
        match self.ring.get(guess) {
            Some(place) if place.waiter.ticket == ticket => Ok(guess),
            _ => self.ring.binary_search_by_key(&ticket, |place| place.waiter.ticket),
        }
    }

    #[inline]
    fn count_out(&mut self, leavers: usize) {
        self.len -= leavers;
        if self.ring.len() > self.len || self.len == 0 {
            self.tidy();
        }
    }

    #[inline(never)]
    fn tidy(&mut self) {
        self.remove_gaps();
        if self.len == 0 && self.ring.capacity() > KEPT_CAPACITY {
            self.ring = VecDeque::new();
        }
    }

    fn remove_gaps(&mut self) {
        let is_gap = |place: &Place<Reply>| place.reply.is_none();
        while self.ring.front().is_some_and(is_gap) {
            self.ring.pop_front();
        }
        while self.ring.back().is_some_and(is_gap) {
            self.ring.pop_back();
        }
        if self.ring.len() > 4 * self.len + TOLERATED_GAPS {
            self.ring.retain(|place| !is_gap(place));
        }
    }
}
