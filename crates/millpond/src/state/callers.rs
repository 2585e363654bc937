//! Transitions that callers cause: asking, collecting, giving up and timing out.

use std::panic::Location;
use std::task::Waker;
use std::time::Duration;

use super::queue::{Ticket, Waiter};
use super::{Entry, State, Verdict};
use crate::time::{TICK, Time};
use crate::{Error, ErrorKind, SlotState};

/// One call of `acquire`, across its attempts.
pub(crate) struct Request {
    pub(crate) caller: &'static Location<'static>,
    patience: Patience,
    /// Its rank and the start of its timeout, once it has queued.
    place: Option<(u64, Time)>,
    /// Whether it has already turned an item down.
    has_rejoined: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Default,
    Within(Duration),
    /// Waits for a create or a ping, but not for a lease to end.
    UnlessAllLeased,
}

pub(crate) enum Progress<T> {
    Lent(Box<Entry<T>>),
    Queued(Ticket),
    Failed(Error),
}

impl Request {
    #[inline]
    pub(crate) fn new(caller: &'static Location<'static>, patience: Patience) -> Self {
        Self { caller, patience, place: None, has_rejoined: false }
    }
}

impl<T> State<T> {
    /// Lends the top idle item if, as far as the clock can tell, no cell holds a more recent one.
    #[inline]
    pub(crate) fn lend_recent(&mut self) -> Option<Box<Entry<T>>> {
        if self.idle.back()?.last_used < self.now { None } else { self.lend_top() }
    }

    fn lend_top(&mut self) -> Option<Box<Entry<T>>> {
        if !self.queue.is_empty() || !self.is_fresh(self.idle.back()?) {
            return None;
        }
        let entry = self.idle.pop_back()?;
        self.slots.set_state(entry.slot, SlotState::Leased, self.now);
        self.stir();
        Some(entry)
    }

    pub(crate) fn request(&mut self, request: &mut Request, waker: &Waker) -> Progress<T> {
        if let Some(entry) = self.lend_top() {
            return Progress::Lent(entry);
        }
        let refusal = if self.closed {
            ErrorKind::Closed
        } else if request.patience == Patience::UnlessAllLeased && self.is_spoken_for(1) {
            ErrorKind::AllLeased
        } else if self.queue.len() >= self.settings.max_waiters {
            self.counters.refused += 1;
            ErrorKind::QueueFull
        } else {
            self.counters.waits += 1;
            request.place = Some((self.counters.waits, self.now));
            let waiter = self.waiter(request);
            let ticket = self.queue.join(waiter, waker.clone());
            return self.wait(ticket, waiter.deadline);
        };
        Progress::Failed(self.refusal(refusal))
    }

    /// Whether the waiters and `more` callers outnumber the slots that are not on loan.
    pub(super) fn is_spoken_for(&self, more: usize) -> bool {
        self.slots.count(SlotState::Leased) + self.queue.len() + more > self.slots.max()
    }

    /// Polls a waiter. The error is an item that it must turn down. A waker that is replaced
    /// goes to `replaced`, to be dropped off the lock.
    pub(crate) fn collect(
        &mut self,
        ticket: Ticket,
        request: &Request,
        waker: &Waker,
        replaced: &mut Option<Waker>,
    ) -> Result<Progress<T>, Box<Entry<T>>> {
        if let Some(stored) = self.queue.waker_mut(&ticket) {
            if !stored.will_wake(waker) {
                *replaced = Some(std::mem::replace(stored, waker.clone()));
            }
            return Ok(Progress::Queued(ticket));
        }
        match self.queue.leave(ticket, self.now) {
            Ok(Ok(entry)) if self.has_lapsed(&entry, request) => Err(entry),
            Ok(Ok(entry)) => Ok(Progress::Lent(entry)),
            Ok(Err(error)) => Ok(Progress::Failed(error)),
            Err(_) => unreachable!("a waiter without a waker has been answered"),
        }
    }

    /// Whether an item became unfit between its hand-off and its waiter's next poll.
    fn has_lapsed(&self, entry: &Entry<T>, request: &Request) -> bool {
        if entry.era != self.era || self.now >= entry.expires {
            return true;
        }
        // Once only: on a slow executor, a short window could lapse every time.
        !request.has_rejoined && self.now >= entry.window_ends.max(entry.verified + TICK)
    }

    /// Takes back an item that proved unfit, and puts its caller back at the front.
    pub(crate) fn turn_down(
        &mut self,
        entry: Box<Entry<T>>,
        verdict: Verdict,
        request: &mut Request,
        waker: &Waker,
    ) -> Progress<T> {
        if self.closed {
            self.take_back(entry, verdict);
            return Progress::Failed(self.refusal(ErrorKind::Closed));
        }
        request.has_rejoined = true;
        // A caller that never queued found the queue empty, so it is older than all in it.
        request.place.get_or_insert((0, self.now));
        let waiter = self.waiter(request);
        let ticket = self.queue.rejoin(waiter, waker.clone());
        self.take_back(entry, verdict);
        self.wait(ticket, waiter.deadline)
    }

    fn waiter(&self, request: &Request) -> Waiter {
        let (rank, asked) = request.place.unwrap_or((0, self.now));
        let own_timeout = match request.patience {
            Patience::Within(timeout) => Some(timeout),
            Patience::Default | Patience::UnlessAllLeased => None,
        };
        // The extra tick keeps a lagging clock from ending the wait early.
        let deadline = asked + own_timeout.unwrap_or(self.settings.acquire_timeout) + TICK;
        Waiter { caller: request.caller, rank, since: self.now, deadline, own_timeout }
    }

    fn wait(&mut self, ticket: Ticket, deadline: Time) -> Progress<T> {
        self.stir();
        self.wake_by(deadline);
        self.balance();
        Progress::Queued(ticket)
    }

    /// Ends a wait early. Returns what has to be dropped off the lock.
    pub(crate) fn give_up(&mut self, ticket: Ticket) -> (Option<Waker>, Option<Error>) {
        self.stir();
        match self.queue.leave(ticket, self.now) {
            // An item reached it since its last poll. Pass it on, or the next waiter sleeps beside it.
            Ok(Ok(entry)) => {
                self.take_back(entry, Verdict::Keep);
                (None, None)
            }
            Ok(Err(error)) => (None, Some(error)),
            Err(waker) => (Some(waker), None),
        }
    }

    pub(super) fn time_out_waiters(&mut self) {
        let mut shared_error = None;
        while let Some((key, waiter)) = self.queue.most_urgent() {
            if waiter.deadline > self.now {
                return self.wake_by(waiter.deadline);
            }
            let error = shared_error.get_or_insert_with(|| self.error(self.obstacle(), None));
            let timeout = waiter.own_timeout.or(Some(self.settings.acquire_timeout));
            let error = Error { timeout, ..error.clone() };
            self.counters.timeouts += 1;
            self.answer(key, Err(error));
            self.stir();
        }
    }

    pub(super) fn fail_waiters(&mut self, kind: ErrorKind, spare_own_timeouts: bool) {
        let keys: Vec<usize> = (self.queue.iter())
            .filter(|(_, waiter)| !(spare_own_timeouts && waiter.own_timeout.is_some()))
            .map(|(key, _)| key)
            .collect();
        let error = self.refusal(kind);
        for key in keys {
            self.answer(key, Err(error.clone()));
        }
    }
}
