//! Events that callers cause: asking for an item, turning one down, giving up and timing out.
//!
//! A caller's future may be polled long after the pool has answered it, as in a buffered stream
//! with a slow consumer. By then its item may need another ping, or its timeout may no longer be
//! true. Such a caller goes back to its old place in the queue, and its timeout starts over.

use std::panic::Location;
use std::time::Duration;

use super::State;
use super::deadlines::Deadline;
use super::effects::Effect;
use super::entry::Entry;
use super::freshness::{Epoch, Fitness};
use super::items::Verdict;
use super::queue::{Ticket, Waiter};
use crate::error::{Error, ErrorKind};
use crate::observe::SlotState;
use crate::resource::CloseReason;
use crate::time::{CLOCK_LAG, Time};

/// A caller that takes this long to see its answer was polled late.
const LATE: Duration = Duration::from_millis(100);

/// Timeouts are found by a pass over the queue. Resting this long for each waiter between passes
/// bounds their share of a core at any length.
const REST_PER_WAITER: Duration = Duration::from_nanos(100);

/// One call of `acquire`, across its attempts.
pub(crate) struct Request {
    pub(crate) caller: &'static Location<'static>,
    wait: Wait,
    /// Set once it has joined the queue.
    place: Option<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    ticket: Ticket,
    since: Time,
    deadline: Time,
    /// An item's ping window has already run out while it waited for this caller's poll.
    has_missed_window: bool,
    /// How many waiters had been served when this caller last saw an error late.
    served_at_late_error: Option<u64>,
}

/// How long a caller is willing to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Default,
    Within(Duration),
    /// For a create or a ping, but not for a lease to end.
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
    pub(crate) fn new(caller: &'static Location<'static>, wait: Wait) -> Self {
        Self { caller, wait, place: None }
    }

    #[inline]
    pub(crate) fn own_timeout(&self) -> Option<Duration> {
        if let Wait::Within(timeout) = self.wait { Some(timeout) } else { None }
    }

    /// Whether an item that was fresh when it was sent to this waiter still is.
    ///
    /// The window is held against it only once. A caller that is always polled later than the
    /// window is long would otherwise never get an item.
    #[inline]
    pub(crate) fn accepts<T>(&mut self, entry: &Entry<T>, epoch: Epoch, now: Time) -> bool {
        let is_fresh = |window| entry.freshness.judge_with(epoch, now, window) == Fitness::Fresh;
        if is_fresh(CLOCK_LAG) {
            return true;
        }
        let only_window_has_ended = is_fresh(Duration::MAX);
        match &mut self.place {
            Some(place) if only_window_has_ended => {
                std::mem::replace(&mut place.has_missed_window, true)
            }
            _ => false,
        }
    }
}

impl<T, Reply> State<T, Reply> {
    /// Lends an idle item that was used so recently that no thread's cell can hold a more recent
    /// one. This spares the caller from emptying the cells.
    #[inline]
    pub(crate) fn lend_just_used(&mut self) -> Option<Box<Entry<T>>> {
        if self.idle.most_recent()?.last_used < self.now { None } else { self.lend_idle() }
    }

    #[inline]
    fn lend_idle(&mut self) -> Option<Box<Entry<T>>> {
        if !self.queue.is_empty() || self.judge(self.idle.most_recent()?) != Fitness::Fresh {
            return None;
        }
        let entry = self.idle.pop_most_recent()?;
        self.slots.set_state(entry.slot, SlotState::Leased, self.now);
        Some(entry)
    }

    #[inline]
    pub(crate) fn handle_request(
        &mut self,
        request: &mut Request,
        reply: impl FnOnce() -> Reply,
    ) -> Progress<T> {
        if let Some(entry) = self.lend_idle() {
            return Progress::Lent(entry);
        }
        let refusal = if self.is_closed {
            ErrorKind::Closed
        } else if self.is_backend_down() && request.own_timeout().is_none() {
            self.backoff.handle_refusal();
            ErrorKind::BackendFailing
        } else if request.wait == Wait::UnlessAllLeased && self.spare_slots() < 1 {
            ErrorKind::AllLeased
        } else if self.queue.len() >= self.settings.max_waiters {
            self.counters.refused += 1;
            ErrorKind::QueueFull
        } else {
            let ticket = self.queue.ticket_behind_all();
            self.enqueue(request, self.new_place(ticket, request), reply());
            return Progress::Queued;
        };
        Progress::Failed(self.refusal(refusal))
    }

    /// The slots that are not in use, less the waiters who will take them.
    pub(super) fn spare_slots(&self) -> isize {
        self.slots.max() as isize - (self.slots.in_use() + self.queue.len()) as isize
    }

    /// Takes back an item that its caller found unfit, and puts that caller ahead of all who came
    /// later.
    pub(crate) fn handle_turn_down(
        &mut self,
        entry: Box<Entry<T>>,
        verdict: Verdict,
        request: &mut Request,
        reply: impl FnOnce() -> Reply,
    ) -> Progress<T> {
        if self.is_closed {
            self.handle_return(entry, verdict);
            return Progress::Failed(self.refusal(ErrorKind::Closed));
        }
        let mut place = request.place.unwrap_or_else(|| {
            let ticket = self.queue.ticket_ahead_of_all();
            self.new_place(ticket, request)
        });
        // The holder's record tells when the item was sent.
        let unpolled = entry.holder.held_since().map_or(Duration::ZERO, |sent| self.now - sent);
        let start_over = self.deadline_from_now(request);
        place.deadline =
            if unpolled >= LATE { start_over } else { start_over.min(place.deadline + unpolled) };
        self.enqueue(request, place, reply());

        if verdict == Verdict::Close(CloseReason::Broken) {
            self.handle_dead_before_use(entry);
        } else {
            self.handle_return(entry, verdict);
        }
        Progress::Queued
    }

    /// A waiter has seen the error that it was sent. Returns whether it is back in the queue
    /// instead, because it saw the error late.
    ///
    /// That is done again only if the pool is getting somewhere. Otherwise a caller that is always
    /// late would never hear that the pool is stuck.
    pub(crate) fn handle_error_seen(
        &mut self,
        error: &Error,
        request: &mut Request,
        reply: impl FnOnce() -> Reply,
    ) -> bool {
        let served = Some(self.queue.served());
        if let Some(mut place) = request.place
            && self.now - error.snapshot.taken >= LATE
            && (place.served_at_late_error != served || !self.idle.is_empty())
            && !self.is_closed
        {
            place.served_at_late_error = served;
            place.deadline = self.deadline_from_now(request);
            self.enqueue(request, place, reply());
            return true;
        }
        self.counters.timeouts += u64::from(error.is_timeout());
        false
    }

    /// Takes a caller out of the queue. If it is not there, its answer is on its way.
    #[inline]
    pub(crate) fn handle_give_up(&mut self, request: &Request) -> Option<Reply> {
        let Place { ticket, since, .. } = request.place?;
        let was_oldest = self.queue.oldest()?.ticket == ticket;
        let reply = self.queue.remove(ticket)?;
        self.overload.handle_give_up(self.now - since, was_oldest, self.now);
        Some(reply)
    }

    /// The errors carry the default timeout, which a caller with its own replaces.
    pub(super) fn time_out_waiters(&mut self) {
        let now = self.now;
        if self.queue.iter().any(|waiter| waiter.deadline <= now) {
            let error = self.error(self.obstacle(), Some(self.settings.acquire_timeout));
            self.fail_waiters(&error, |waiter| waiter.deadline <= now);
        }
        if let Some(next) = self.queue.iter().map(|waiter| waiter.deadline).min() {
            let rested = now + REST_PER_WAITER * self.queue.len() as u32;
            self.deadlines.set_by(Deadline::Timeout, next.max(rested));
        }
    }

    pub(super) fn fail_waiters(&mut self, error: &Error, is_chosen: impl Fn(&Waiter) -> bool) {
        let replies = self.queue.remove_all(is_chosen).into_iter();
        self.effects.extend(replies.map(|reply| Effect::Answer(reply, Err(error.clone()))));
    }

    #[inline]
    fn new_place(&self, ticket: Ticket, request: &Request) -> Place {
        Place {
            ticket,
            since: self.now,
            deadline: self.deadline_from_now(request),
            has_missed_window: false,
            served_at_late_error: None,
        }
    }

    /// The clock may lag, and a timeout must never come early.
    #[inline]
    fn deadline_from_now(&self, request: &Request) -> Time {
        self.now + request.own_timeout().unwrap_or(self.settings.acquire_timeout) + CLOCK_LAG
    }

    #[inline]
    fn enqueue(&mut self, request: &mut Request, place: Place, reply: Reply) {
        request.place = Some(place);
        let Place { ticket, since, deadline, .. } = place;
        let (caller, has_own_timeout) = (request.caller, request.own_timeout().is_some());
        self.queue.join(Waiter { ticket, caller, since, deadline, has_own_timeout }, reply);
        self.deadlines.set_by(Deadline::Timeout, deadline);
    }
}
