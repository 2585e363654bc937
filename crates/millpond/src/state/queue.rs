//! The waiters, oldest first: a list threaded through a slab, so that joining, leaving from any
//! position and being served take constant time and no allocation.
//!
//! Most waiters leave long before their deadline, so they join the deadline index only when the
//! timer next fires. Those not yet indexed are always a suffix of the list.

use std::collections::BTreeSet;
use std::panic::Location;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;

use crate::time::Time;

pub(crate) struct Queue<Answer> {
    nodes: Slab<Node<Answer>>,
    head: Option<usize>,
    tail: Option<usize>,
    first_unindexed: Option<usize>,
    deadlines: BTreeSet<(Time, usize)>,
    len: usize,
    time_waited: Duration,
}

/// A caller's claim on its node, from joining until it collects its answer or leaves.
#[derive(Debug)]
pub(crate) struct Ticket(usize);

/// What the queue knows of a caller.
#[derive(Clone, Copy)]
pub(crate) struct Waiter {
    pub(crate) caller: &'static Location<'static>,
    /// Its place in the order of arrival.
    pub(crate) rank: u64,
    pub(crate) since: Time,
    pub(crate) deadline: Time,
    /// The timeout that it passed, if any.
    pub(crate) own_timeout: Option<Duration>,
}

enum Node<Answer> {
    Waiting(Link),
    Answered(Answer),
}

struct Link {
    waiter: Waiter,
    waker: Waker,
    indexed: bool,
    prev: Option<usize>,
    next: Option<usize>,
}

impl<Answer> Queue<Answer> {
    pub(crate) fn new() -> Self {
        Self {
            nodes: Slab::new(),
            head: None,
            tail: None,
            first_unindexed: None,
            deadlines: BTreeSet::new(),
            len: 0,
            time_waited: Duration::ZERO,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn time_waited(&self) -> Duration {
        self.time_waited
    }

    pub(crate) fn head(&self) -> Option<usize> {
        self.head
    }

    /// The waiters and their keys, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &Waiter)> {
        std::iter::successors(self.head, |&key| self.link(key).next)
            .map(|key| (key, &self.link(key).waiter))
    }

    pub(crate) fn join(&mut self, waiter: Waiter, waker: Waker) -> Ticket {
        let key = self.insert(Link { waiter, waker, indexed: false, prev: self.tail, next: None });
        self.first_unindexed.get_or_insert(key);
        Ticket(key)
    }

    /// Puts back a waiter whose item turned out unfit, ahead of all who came after it.
    pub(crate) fn rejoin(&mut self, waiter: Waiter, waker: Waker) -> Ticket {
        // Only others who rejoined can be older, so the walk is short and stays among the indexed.
        let older = self.iter().take_while(|(_, other)| other.rank <= waiter.rank);
        let prev = older.last().map(|(key, _)| key);
        let next = prev.map_or(self.head, |prev| self.link(prev).next);
        let key = self.insert(Link { waiter, waker, indexed: true, prev, next });
        self.deadlines.insert((waiter.deadline, key));
        Ticket(key)
    }

    /// Takes a waiter off the list, and keeps its answer until it collects it.
    pub(crate) fn answer(&mut self, key: usize, answer: Answer, now: Time) -> Waker {
        match std::mem::replace(&mut self.nodes[key], Node::Answered(answer)) {
            Node::Waiting(link) => self.unlink(key, link, now),
            Node::Answered(_) => unreachable!("a waiter is answered once"),
        }
    }

    /// The ticket's waker, unless it has been answered.
    pub(crate) fn waker_mut(&mut self, ticket: &Ticket) -> Option<&mut Waker> {
        match &mut self.nodes[ticket.0] {
            Node::Waiting(link) => Some(&mut link.waker),
            Node::Answered(_) => None,
        }
    }

    /// Ends a ticket, with its answer or else its waker.
    pub(crate) fn leave(&mut self, Ticket(key): Ticket, now: Time) -> Result<Answer, Waker> {
        let left = match self.nodes.remove(key) {
            Node::Answered(answer) => Ok(answer),
            Node::Waiting(link) => Err(self.unlink(key, link, now)),
        };
        // Or one burst of waiters would cost its memory for good.
        if self.nodes.is_empty() && self.nodes.capacity() > 4096 {
            self.nodes = Slab::new();
        }
        left
    }

    /// The answers that have not been collected yet.
    pub(crate) fn answers_mut(&mut self) -> impl Iterator<Item = &mut Answer> {
        self.nodes.iter_mut().filter_map(|(_, node)| match node {
            Node::Answered(answer) => Some(answer),
            Node::Waiting(_) => None,
        })
    }

    /// The waiter whose deadline comes first, and its key.
    pub(crate) fn most_urgent(&mut self) -> Option<(usize, Waiter)> {
        while let Some(key) = self.first_unindexed {
            let link = self.link_mut(key);
            link.indexed = true;
            let (deadline, next) = (link.waiter.deadline, link.next);
            self.deadlines.insert((deadline, key));
            self.first_unindexed = next;
        }
        self.deadlines.first().map(|&(_, key)| (key, self.link(key).waiter))
    }

    fn insert(&mut self, link: Link) -> usize {
        let (prev, next) = (link.prev, link.next);
        let key = self.nodes.insert(Node::Waiting(link));
        self.connect(prev, Some(key));
        self.connect(Some(key), next);
        self.len += 1;
        key
    }

    fn unlink(&mut self, key: usize, link: Link, now: Time) -> Waker {
        self.connect(link.prev, link.next);
        if link.indexed {
            self.deadlines.remove(&(link.waiter.deadline, key));
        } else if self.first_unindexed == Some(key) {
            self.first_unindexed = link.next;
        }
        self.len -= 1;
        self.time_waited += now - link.waiter.since;
        link.waker
    }

    fn connect(&mut self, prev: Option<usize>, next: Option<usize>) {
        match prev {
            Some(prev) => self.link_mut(prev).next = next,
            None => self.head = next,
        }
        match next {
            Some(next) => self.link_mut(next).prev = prev,
            None => self.tail = prev,
        }
    }

    fn link(&self, key: usize) -> &Link {
        let Node::Waiting(link) = &self.nodes[key] else { unreachable!("listed, so waiting") };
        link
    }

    fn link_mut(&mut self, key: usize) -> &mut Link {
        let Node::Waiting(link) = &mut self.nodes[key] else { unreachable!("listed, so waiting") };
        link
    }
}
