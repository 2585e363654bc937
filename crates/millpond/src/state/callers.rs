//! Transitions that callers cause: asking, giving up and timing out.

use std::panic::Location;
use std::time::Duration;

use super::queue::{Rank, Waiter};
use super::{Effect, Entry, State, Verdict};
use crate::time::{TICK, Time};
use crate::{CloseReason, Error, ErrorKind, SlotState};

/// The shortest window for a caller that has already turned an item down.
const SLOWEST_POLL: Duration = Duration::from_millis(500);

/// One call of `acquire`, across its attempts.
pub(crate) struct Request {
    pub(crate) caller: &'static Location<'static>,
    patience: Patience,
    /// Its rank and the start of its timeout, once it has queued.
    place: Option<(Rank, Time)>,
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
    /// The answer will come through the reply that the caller gave.
    Queued,
    Failed(Error),
}

impl Request {
    #[inline]
    pub(crate) fn new(caller: &'static Location<'static>, patience: Patience) -> Self {
        Self { caller, patience, place: None, has_rejoined: false }
    }

    pub(crate) fn own_timeout(&self) -> Option<Duration> {
        if let Patience::Within(timeout) = self.patience { Some(timeout) } else { None }
    }

    /// Whether an item grew too old between its hand-off and this caller's next poll.
    #[inline]
    pub(crate) fn finds_lapsed<T>(&self, entry: &Entry<T>, now: Time) -> bool {
        // On a slow executor, a short window could lapse every time.
        let least = if self.has_rejoined { SLOWEST_POLL } else { TICK };
        now >= entry.window_ends.max(entry.verified + least).min(entry.expires)
    }
}

impl<T, Reply> State<T, Reply> {
    /// Lends the top idle item if, as far as the clock can tell, no cell holds a more recent one.
    #[inline]
    pub(crate) fn lend_recent(&mut self) -> Option<Box<Entry<T>>> {
        if self.idle.back()?.last_used < self.now { None } else { self.lend_top() }
    }

    #[inline]
    fn lend_top(&mut self) -> Option<Box<Entry<T>>> {
        if !self.queue.is_empty() || !self.is_fresh(self.idle.back()?) {
            return None;
        }
        let entry = self.idle.pop_back()?;
        self.slots.set_state(entry.slot, SlotState::Leased, self.now);
        self.stir();
        Some(entry)
    }

    #[inline]
    pub(crate) fn request(
        &mut self,
        request: &mut Request,
        reply: impl FnOnce() -> Reply,
    ) -> Progress<T> {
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
            let place = (self.queue.rank_behind_all(), self.now);
            self.enqueue(request, place, reply());
            self.balance();
            return Progress::Queued;
        };
        Progress::Failed(self.refusal(refusal))
    }

    /// Whether the waiters and `more` callers outnumber the slots that are not on loan.
    pub(super) fn is_spoken_for(&self, more: usize) -> bool {
        self.slots.count(SlotState::Leased) + self.queue.len() + more > self.slots.max()
    }

    /// Takes back an item that proved unfit, and puts its caller back ahead of all who came later.
    pub(crate) fn turn_down(
        &mut self,
        mut entry: Box<Entry<T>>,
        verdict: Verdict,
        request: &mut Request,
        reply: impl FnOnce() -> Reply,
    ) -> Progress<T> {
        if self.closed {
            self.take_back(entry, verdict);
            return Progress::Failed(self.refusal(ErrorKind::Closed));
        }
        let (rank, mut since) =
            request.place.unwrap_or_else(|| (self.queue.rank_ahead_of_all(), self.now));
        // It was served in time and polled late, which is no reason to fail it now.
        if !std::mem::replace(&mut request.has_rejoined, true)
            && self.now >= self.deadline(request, since)
        {
            since = self.now;
        }
        self.enqueue(request, (rank, since), reply());
        if verdict == Verdict::Close(CloseReason::Broken) && self.was_just_made(&entry) {
            self.condemn(entry, CloseReason::Broken);
            self.died_at_birth();
        } else {
            entry.awaits_lending = verdict == Verdict::Reset;
            self.take_back(entry, verdict);
        }
        Progress::Queued
    }

    #[inline]
    fn enqueue(&mut self, request: &mut Request, (rank, since): (Rank, Time), reply: Reply) {
        request.place = Some((rank, since));
        let (deadline, has_own_timeout) =
            (self.deadline(request, since), request.own_timeout().is_some());
        self.queue
            .join(Waiter { rank, caller: request.caller, since, deadline, has_own_timeout }, reply);
        self.stir();
        self.wake_by(deadline);
    }

    /// The extra tick keeps a lagging clock from ending the wait early.
    #[inline]
    fn deadline(&self, request: &Request, since: Time) -> Time {
        since + request.own_timeout().unwrap_or(self.settings.acquire_timeout) + TICK
    }

    /// Takes a caller out of the queue. If it is not there, its answer is on its way.
    pub(crate) fn give_up(&mut self, request: &Request) -> Option<Reply> {
        self.stir();
        self.queue.remove(request.place?.0)
    }

    /// The errors carry the default timeout, which a caller with its own replaces.
    pub(super) fn time_out_waiters(&mut self) {
        let mut shared_error = None;
        while let Some((deadline, rank)) = self.queue.most_urgent() {
            if deadline > self.now {
                return self.wake_by(deadline);
            }
            let timeout = Some(self.settings.acquire_timeout);
            let error = shared_error.get_or_insert_with(|| self.error(self.obstacle(), timeout));
            self.counters.timeouts += 1;
            self.fail(rank, error);
            self.stir();
        }
    }

    pub(super) fn fail_waiters(&mut self, kind: ErrorKind, spare_own_timeouts: bool) {
        let doomed =
            self.queue.iter().filter(|waiter| !(spare_own_timeouts && waiter.has_own_timeout));
        let (ranks, error): (Vec<_>, _) =
            (doomed.map(|waiter| waiter.rank).collect(), self.refusal(kind));
        ranks.into_iter().for_each(|rank| self.fail(rank, &error));
    }

    fn fail(&mut self, rank: Rank, error: &Error) {
        let reply = self.queue.remove(rank);
        self.effects.list.extend(reply.map(|reply| Effect::Answer(reply, Err(error.clone()))));
    }
}
