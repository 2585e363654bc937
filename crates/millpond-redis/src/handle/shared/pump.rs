//! The task that pipelines a line's jobs over one lease.
//!
//! It takes a lease, sends what the line holds in one write, hands out the replies in order, and
//! returns the lease once nothing is in flight. It is a task of its own, so that a caller who is
//! cancelled or slow to poll cannot stop it.
//!
//! If a reply holds up the rest, the pump steps aside: another takes over the line with another
//! lease, and this one only waits for what it has sent. A write is never sent twice.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures::FutureExt;
use millpond::{Lease, Timer};
use millpond_driver::{Advice, Sighting};
use redis::{RedisError, RedisResult, Value};

use super::line::Line;
use super::queue::{Caller, Job};
use super::window::{Load, Window};
use super::{Reply, local};
use crate::Redis;
use crate::analysis::Replies;
use crate::connection::Link;
use crate::error::{executor_ended, no_connection, not_sent};
use crate::topology::Looking;

pub(super) struct Pump {
    line: Arc<Line>,
    window: Window,
    batch: VecDeque<Job>,
    in_flight: VecDeque<InFlight>,
    load: Load,
    /// Answers from a demoted server stay here until the pool has heard of that.
    answered: Vec<(Caller, Reply)>,
    duty: Duty,
    /// It was started on its callers' runtime, so its socket follows wherever it runs.
    is_local: bool,
}

struct InFlight {
    replies: Replies,
    load: Load,
    is_read: bool,
    is_unawaited: bool,
    /// Gone once it has been answered in another way.
    caller: Option<Caller>,
}

#[derive(PartialEq)]
enum Duty {
    Pumping,
    SteppedAside,
    Retired,
}

/// How far the pump is with one lease.
#[derive(Default)]
struct Turn {
    has_sent: bool,
    is_ending: bool,
    has_yielded: bool,
    has_backlog: bool,
    is_lingering: bool,
    /// Whether the lease has been named since the last reply. A stall keeps its name and its age.
    is_named: bool,
    bytes_received: u64,
    /// The question whether the server answers on other connections.
    looking: Option<Looking>,
}

impl Pump {
    pub(super) fn start(line: &Arc<Line>, window: Window, is_local: bool) {
        let (batch, in_flight, load, answered) = Default::default();
        let (line_for_task, duty) = (line.clone(), Duty::Pumping);
        let pump =
            Self { line: line_for_task, window, batch, in_flight, load, answered, duty, is_local };
        let mut pump = Box::pin(pump.run());
        // A lone caller's command goes out from here, without waiting for another thread to wake.
        if is_local {
            local::spawn(line, pump);
        } else if window.is_crowded()
            || pump.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            line.pool.spawn(pump);
        }
    }

    async fn run(mut self) {
        while self.duty == Duty::Pumping {
            let newcomers = self.line.next_number();
            match acquire(&self.line, self.is_local).await {
                // The server has turned out to be one node of a cluster.
                Ok(_) if self.line.pool.resource().topology.layout().is_some() => {
                    self.line.send_back()
                }
                Ok(mut lease) => {
                    let mut turn =
                        Turn { bytes_received: lease.link.bytes_received(), ..Turn::default() };
                    let outcome = poll_fn(|cx| self.poll_turn(&mut lease, &mut turn, cx)).await;
                    // First, so that whoever hears of a failure finds the pool already knowing.
                    drop(lease);
                    self.answer_the_rest(outcome.err());
                }
                Err(error) => {
                    // Jobs that came during the wait have not had their time yet.
                    let (waited, error) = (error.is_timeout(), no_connection(error));
                    let is_due = |job: &Job| !waited || job.number < newcomers;
                    self.line.answer_queued(is_due, || Err(error.clone()));
                }
            }
            self.retire_if_idle();
        }
    }

    fn retire_if_idle(&mut self) {
        if self.duty == Duty::Pumping && self.line.retire_pump_if_idle(self.window) {
            self.duty = Duty::Retired;
        }
    }

    /// Works on one lease until nothing is in flight and it takes no more.
    fn poll_turn(
        &mut self,
        lease: &mut Lease<Redis>,
        turn: &mut Turn,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<()>> {
        loop {
            if std::mem::take(&mut turn.is_lingering)
                && !(self.line.has_jobs(cx) && lease.link.is_open())
            {
                return Poll::Ready(Ok(()));
            }
            if !turn.is_ending && self.line.has_jobs(cx) {
                ready!(self.poll_send(lease, turn, cx));
            }
            let before = self.load.jobs;
            let has_ticked = self.poll_replies(&mut lease.link, turn, cx)?.is_ready();
            if self.in_flight.is_empty() {
                return self.poll_linger(&mut lease.link, turn, cx).map(Ok);
            }
            if has_ticked && self.tick(&mut lease.link, turn) {
                return Poll::Ready(Ok(()));
            }
            if let Some(Poll::Ready(sighting)) = turn.looking.as_mut().map(|it| it.poll_unpin(cx)) {
                turn.looking = None;
                if sighting != Sighting::Unreachable {
                    self.send_reads_elsewhere();
                }
            }
            if !self.answered.is_empty() && lease.link.advice() != Advice::LeaveAll {
                self.line.answer(self.answered.drain(..));
            }
            let has_room = turn.has_backlog && self.load.jobs < before;
            if !has_ticked && !has_room {
                return Poll::Pending;
            }
        }
    }

    /// Lets the callers who have just been answered run before the lease is returned. They often ask
    /// again at once, which would otherwise take a new pump. For a lone caller on a multi-thread
    /// runtime that is no gain, since yielding there wakes another thread.
    fn poll_linger(&mut self, link: &mut Link, turn: &mut Turn, cx: &mut Context<'_>) -> Poll<()> {
        turn.is_lingering = (self.is_local || self.window.is_crowded())
            && !turn.is_ending
            && !self.answered.is_empty()
            && link.advice() == Advice::Stay
            && self.may_yield(link, cx);
        if !turn.is_lingering {
            return Poll::Ready(());
        }
        self.line.answer(self.answered.drain(..));
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// A local pump relies on the next tick, in case its runtime never comes back to it.
    fn may_yield(&self, link: &mut Link, cx: &mut Context<'_>) -> bool {
        !self.is_local || link.will_tick(cx)
    }

    fn poll_send(
        &mut self,
        lease: &mut Lease<Redis>,
        turn: &mut Turn,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        // Nobody is gathering a batch, so go behind the ready tasks, or each of their commands
        // would get a write of its own.
        let may_have_company = if turn.has_sent {
            self.load.jobs > 0 && self.line.resuming() == 0
        } else {
            self.window.is_crowded()
        };
        turn.has_yielded =
            !turn.has_yielded && may_have_company && self.may_yield(&mut lease.link, cx);
        if turn.has_yielded {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        // Each lease carries at least one batch, or a busy pool would starve the line.
        let is_spent = |link: &mut Link| link.session.is_tainted || link.advice() != Advice::Stay;
        if turn.has_sent && (is_spent(&mut lease.link) || Lease::is_wanted(lease)) {
            turn.is_ending = true;
            return Poll::Ready(());
        }
        turn.has_sent = true;
        turn.has_backlog = self.line.take_jobs(&mut self.batch, &mut self.window, self.load, cx);
        if let Some(first) = self.batch.front_mut().filter(|_| !turn.is_named) {
            Lease::set_holder(lease, std::mem::take(&mut first.request.name));
            turn.is_named = true;
        }
        let has_batch = !self.batch.is_empty();
        for Job { request, caller, .. } in self.batch.drain(..) {
            if caller.is_closed() {
                self.line.answer(std::iter::once((caller, Ok(None))));
                continue;
            }
            let (load, is_unawaited) = (Load::of(&request), request.is_unawaited);
            let mut caller = Some(caller);
            if let Some(caller) = caller.take_if(|_| is_unawaited) {
                self.line.unawaited.fetch_add(1, Relaxed);
                self.answered.push((caller, Ok(Some(Value::Nil.into()))));
            }
            let (replies, is_read) = (Replies::expect(request.replies), !request.has_written);
            self.in_flight.push_back(InFlight { replies, load, is_read, is_unawaited, caller });
            self.load += load;
            lease.link.send(request, self.is_local);
        }
        if has_batch {
            self.window.sent(self.load.jobs);
        }
        Poll::Ready(())
    }

    /// Takes in the replies that have come. Ready if none is left, or at a tick.
    fn poll_replies(
        &mut self,
        link: &mut Link,
        turn: &mut Turn,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<()>> {
        let mut done = Load::default();
        let end = loop {
            let Some(oldest) = self.in_flight.front_mut() else { break Poll::Ready(Ok(())) };
            let reply = match link.poll_reply(cx) {
                Poll::Ready(Ok(Some(reply))) => reply,
                other => break other.map_ok(drop),
            };
            if let Some(answer) = oldest.replies.add(reply)
                && let Some(job) = self.finish_oldest()
            {
                done += job.load;
                self.answered.extend(job.caller.map(|caller| (caller, Ok(Some(answer)))));
            }
        };
        if done.jobs > 0 {
            let before = std::mem::replace(&mut turn.bytes_received, link.bytes_received());
            self.window.answered(done, turn.bytes_received.saturating_sub(before), self.load);
            (turn.is_named, turn.looking, link.just_answered) = (false, None, true);
        }
        end
    }

    fn finish_oldest(&mut self) -> Option<InFlight> {
        let job = self.in_flight.pop_front()?;
        self.load -= job.load;
        if job.is_unawaited {
            self.line.unawaited.fetch_sub(1, Relaxed);
        }
        Some(job)
    }

    /// Looks at a wait that has gone on for a while. Returns whether it has hung up.
    fn tick(&mut self, link: &mut Link, turn: &mut Turn) -> bool {
        let limit = link.site.config().reply_timeout;
        let problem =
            || format!("not sent: earlier commands have kept the line full for {limit:?}");
        let late = || Err(not_sent(io::ErrorKind::TimedOut, problem()));
        self.line.answer_queued(|job| job.has_waited(limit), late);
        if !link.unanswered().is_zero() {
            self.line.note_slow_reply();
        }
        let is_stalled = link.is_stalled();
        if is_stalled && self.duty == Duty::Pumping && self.may_step_aside() {
            self.line.stalled.fetch_add(1, Relaxed);
            self.line.totals.stalled.fetch_add(1, Relaxed);
            (self.duty, turn.is_ending) = (Duty::SteppedAside, true);
            if self.line.is_own {
                self.line.send_back();
            }
            if !self.line.retire_pump_if_idle(self.window) {
                Self::start(&self.line, self.window.emptied(), false);
            }
        }
        if !is_stalled || self.duty != Duty::SteppedAside {
            return false;
        }
        let is_wanted = |job: &InFlight| job.caller.as_ref().is_some_and(|it| !it.is_closed());
        if turn.looking.is_none()
            && self.in_flight.iter().skip(1).any(|it| it.is_read && is_wanted(it))
        {
            turn.looking = Some(link.site.look());
        }
        // Replies that nobody wants would only take the link's time from those that somebody does.
        let is_useless = self.in_flight.iter().all(|job| job.is_read && !is_wanted(job));
        if is_useless && link.is_receiving() {
            link.hang_up();
            return true;
        }
        false
    }

    /// Stalls may take a quarter of the pool, so a server that is frozen does not cost all of it.
    /// Each line's first is allowed beyond that, or its reads would be stuck for the others' sake.
    fn may_step_aside(&self) -> bool {
        let size = self.line.pool.max_size();
        let most = (size / 4).max(1).min(size - 1);
        let is_first = size > 1 && self.line.stalled.load(Relaxed) == 0;
        (is_first || self.line.totals.stalled.load(Relaxed) < most) && !self.line.has_unawaited()
    }

    /// The server answers others, so only this connection is held up. The reads that are stuck
    /// behind its oldest command change nothing, and can be asked again.
    fn send_reads_elsewhere(&mut self) {
        let reads = self.in_flight.iter_mut().skip(1).filter(|job| job.is_read);
        self.answered.extend(reads.filter_map(|job| Some((job.caller.take()?, Ok(None)))));
    }

    fn answer_the_rest(&mut self, error: Option<RedisError>) {
        while let Some(job) = self.finish_oldest() {
            let failure = Err(error.clone().unwrap_or_else(executor_ended));
            self.answered.extend(job.caller.map(|caller| (caller, failure)));
        }
        self.window = self.window.emptied();
        self.line.answer(self.answered.drain(..));
    }
}

async fn acquire(line: &Line, is_local: bool) -> Result<Lease<Redis>, millpond::Error> {
    let (mut acquiring, mut timer) = (pin!(line.pool.acquire()), Timer::new());
    let tick = if is_local { local::TICK } else { Duration::MAX };
    loop {
        if let Some(outcome) = timer.timeout(tick, acquiring.as_mut()).await {
            return outcome;
        }
    }
}

impl Drop for Pump {
    /// A user's own executor may drop it midway.
    fn drop(&mut self) {
        if self.duty == Duty::SteppedAside {
            self.line.stalled.fetch_sub(1, Relaxed);
            self.line.totals.stalled.fetch_sub(1, Relaxed);
        }
        if !self.in_flight.is_empty() || !self.answered.is_empty() {
            self.answer_the_rest(None);
        }
        while self.duty == Duty::Pumping {
            let ended =
                || Err(not_sent(io::ErrorKind::ConnectionAborted, "the pool's executor ended"));
            self.line.answer_queued(|_| true, ended);
            self.retire_if_idle();
        }
    }
}
