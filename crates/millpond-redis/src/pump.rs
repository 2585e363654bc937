//! Pipelines the commands of many tasks over one lease.
//!
//! Callers leave jobs in the [`Line`], and start a pump if none runs. The pump takes a lease,
//! sends all that the line holds in one write, hands out the replies in order, and returns the
//! lease once nothing is in flight. It is a task of its own, so that a caller who is cancelled or
//! slow to poll cannot stop it. A job is sent at most once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use millpond::Lease;
use redis::{RedisError, RedisResult};

use crate::Redis;
use crate::errors::{executor_ended, no_connection};
use crate::line::{Caller, Job, Line};
use crate::request::{Answer, Replies};

pub(crate) struct Pump {
    line: Arc<Line>,
    batch: Vec<Job>,
    in_flight: VecDeque<InFlight>,
    /// Answers from a demoted server stay here until the pool has heard of that.
    answered: Vec<(Caller, RedisResult<Answer>)>,
    has_yielded: bool,
    has_retired: bool,
}

struct InFlight {
    replies: Replies,
    deadline: Option<Instant>,
    caller: Caller,
}

/// How far the pump is with one lease.
#[derive(PartialEq)]
enum Turn {
    Starting,
    Running,
    Ending,
}

impl Pump {
    pub(crate) fn start(line: &Arc<Line>) {
        let (batch, in_flight, answered, has_yielded, has_retired) = Default::default();
        let pump =
            Self { line: line.clone(), batch, in_flight, answered, has_yielded, has_retired };
        let mut pump = Box::pin(pump.run());
        // The first command goes out from here, without waiting for another thread to wake.
        if pump.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            line.pool.spawn(pump);
        }
    }

    async fn run(mut self) {
        while !self.line.retire_pump_if_idle() {
            let waiting = self.line.queued();
            match self.line.pool.acquire().await {
                Ok(mut lease) => {
                    let mut turn = Turn::Starting;
                    let outcome = poll_fn(|cx| self.poll_turn(&mut lease, &mut turn, cx)).await;
                    // First, so that whoever hears of a failure finds the pool already knowing.
                    drop(lease);
                    self.answer_the_rest(outcome.err());
                }
                // Jobs that came during the wait have not had their time yet.
                Err(error) if error.is_timeout() => {
                    self.line.fail_queued(waiting, &no_connection(error))
                }
                Err(error) => self.line.fail_queued(usize::MAX, &no_connection(error)),
            }
        }
        self.has_retired = true;
    }

    /// Works on one lease until nothing is in flight and it takes no more.
    fn poll_turn(
        &mut self,
        lease: &mut Lease<Redis>,
        turn: &mut Turn,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<()>> {
        if *turn != Turn::Ending && self.line.has_jobs(cx) {
            // Nobody is gathering a batch, so go behind the ready tasks, or each of their
            // commands would get a write of its own.
            self.has_yielded =
                !self.has_yielded && !self.in_flight.is_empty() && self.line.resuming() == 0;
            if self.has_yielded {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            // Each lease carries at least one batch, or a busy pool would starve the line.
            if *turn == Turn::Running && (!self.answered.is_empty() || Lease::is_wanted(lease)) {
                *turn = Turn::Ending;
            } else {
                *turn = Turn::Running;
                self.send_batch(lease, cx);
            }
        }
        let drained = self.poll_replies(lease, cx);
        if !self.answered.is_empty()
            && drained.is_pending()
            && !lease.has_met_demotion(&self.line.pool.resource().failover)
        {
            self.line.answer(self.answered.drain(..));
        }
        drained
    }

    fn send_batch(&mut self, lease: &mut Lease<Redis>, cx: &Context<'_>) {
        self.line.take_jobs(&mut self.batch, self.in_flight.len(), cx);
        Lease::set_holder(lease, std::mem::take(&mut self.batch[0].request.name));
        let deadline = Instant::now().checked_add(self.line.pool.resource().reply_timeout);
        for Job { request, caller } in self.batch.drain(..) {
            if let Some(caller) = self.line.still_waiting(caller) {
                let replies = Replies::expect(request.replies);
                self.in_flight.push_back(InFlight { replies, deadline, caller });
                lease.send(request);
            }
        }
    }

    fn poll_replies(
        &mut self,
        lease: &mut Lease<Redis>,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<()>> {
        while let Some(oldest) = self.in_flight.front_mut() {
            let reply = ready!(lease.poll_reply(oldest.deadline, cx))?;
            if let Some(answer) = oldest.replies.add(reply)
                && let Some(done) = self.in_flight.pop_front()
            {
                self.answered.push((done.caller, Ok(answer)));
            }
        }
        Poll::Ready(Ok(()))
    }

    fn answer_the_rest(&mut self, error: Option<RedisError>) {
        let failure = || Err(error.clone().unwrap_or_else(executor_ended));
        self.answered.extend(self.in_flight.drain(..).map(|job| (job.caller, failure())));
        self.line.answer(self.answered.drain(..));
    }
}

impl Drop for Pump {
    /// A user's own executor may drop it midway.
    fn drop(&mut self) {
        self.answer_the_rest(None);
        while !self.has_retired && !self.line.retire_pump_if_idle() {
            self.line.fail_queued(usize::MAX, &executor_ended());
        }
    }
}
