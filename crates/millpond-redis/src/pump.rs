//! Pipelines the commands of many tasks over one lease.
//!
//! Callers leave jobs in an inbox, and start a pump if none runs. The pump takes a lease, sends
//! all that the inbox holds in one write, hands out the replies in order, and returns the lease
//! once nothing is in flight. It is a task of its own, so that a caller who is cancelled or
//! slow to poll holds nobody up. A job is sent at most once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use millpond::driver::Timer;
use millpond::{Lease, Pool};
use redis::{RedisError, RedisResult};
use tokio::sync::{Semaphore, oneshot};

use crate::Redis;
use crate::errors::{io_error, no_connection};
use crate::request::{Answer, Replies, Request};

/// Room for jobs that are queued or in flight. Each takes a unit per command and per KiB, and
/// keeps it until it is answered even if its caller has left, so memory is bounded.
const ROOM: usize = 8192;

pub(crate) struct Line {
    pub(crate) pool: Pool<Redis>,
    room: Semaphore,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    is_pumped: bool,
    sleeping_pump: Option<Waker>,
    /// Whether the last pump to end had company.
    was_crowded: bool,
}

type Caller = oneshot::Sender<RedisResult<Answer>>;

struct Job {
    request: Request,
    room: usize,
    caller: Caller,
}

impl Line {
    pub(crate) fn new(pool: Pool<Redis>) -> Self {
        Self { pool, room: Semaphore::new(ROOM), inbox: Mutex::default() }
    }

    pub(crate) async fn submit(self: &Arc<Self>, request: Request) -> RedisResult<Answer> {
        let room = ROOM.min(request.replies + request.bytes.len() / 1024);
        match self.room.try_acquire_many(room as u32) {
            Ok(permit) => permit.forget(),
            Err(_) => Box::pin(self.wait_for_room(room)).await?,
        }
        let (caller, answer) = oneshot::channel();
        let (was_pumped, sleeping_pump) = {
            let mut inbox = self.inbox();
            inbox.jobs.push(Job { request, room, caller });
            (std::mem::replace(&mut inbox.is_pumped, true), inbox.sleeping_pump.take())
        };
        if !was_pumped {
            Pump::start(self.clone());
        } else if let Some(pump) = sleeping_pump {
            pump.wake();
        }
        answer.await.unwrap_or_else(|_| Err(executor_ended()))
    }

    async fn wait_for_room(&self, room: usize) -> RedisResult<()> {
        let limit = self.pool.resource().reply_timeout;
        let permit = Timer::new().timeout(limit, self.room.acquire_many(room as u32)).await;
        permit.and_then(Result::ok).map(|permit| permit.forget()).ok_or_else(|| {
            io_error(
                io::ErrorKind::TimedOut,
                format!("not sent: earlier commands have kept the line full for {limit:?}"),
            )
        })
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fail_queued(&self, oldest: usize, error: &RedisError) {
        let jobs: Vec<_> = {
            let jobs = &mut self.inbox().jobs;
            jobs.drain(..oldest.min(jobs.len())).collect()
        };
        for job in jobs {
            self.room.add_permits(job.room);
            _ = job.caller.send(Err(error.clone()));
        }
    }
}

struct Pump {
    line: Arc<Line>,
    /// Swapped with the inbox's list, so that neither is allocated again.
    batch: Vec<Job>,
    in_flight: VecDeque<InFlight>,
    /// Answers from a demoted server, kept until the pool has heard of that.
    withheld: Vec<(Caller, Answer)>,
    /// Several callers are about, so more jobs are likely to be just behind the first.
    is_crowded: bool,
    has_yielded: bool,
    has_retired: bool,
}

struct InFlight {
    replies: Replies,
    deadline: Option<Instant>,
    room: usize,
    caller: Caller,
}

impl Pump {
    fn start(line: Arc<Line>) {
        let is_crowded = line.inbox().was_crowded;
        let (batch, in_flight, withheld) = Default::default();
        let pump = Self {
            line: line.clone(),
            batch,
            in_flight,
            withheld,
            is_crowded,
            has_yielded: false,
            has_retired: false,
        };
        let mut pump = Box::pin(pump.run());
        // A lone command goes out from here, without waiting for another thread to wake.
        if is_crowded || pump.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            line.pool.spawn(pump);
        }
    }

    async fn run(mut self) {
        while !self.retire_if_idle() {
            let waiting = self.line.inbox().jobs.len();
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
    }

    /// Under one lock, so that a new job either is seen here or starts a new pump.
    fn retire_if_idle(&mut self) -> bool {
        let mut inbox = self.line.inbox();
        if inbox.jobs.is_empty() {
            (inbox.is_pumped, inbox.was_crowded, inbox.sleeping_pump) =
                (false, self.is_crowded, None);
            self.has_retired = true;
        }
        inbox.jobs.is_empty()
    }

    /// Works on one lease until nothing is in flight and it takes no more.
    fn poll_turn(
        &mut self,
        lease: &mut Lease<Redis>,
        turn: &mut Turn,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<()>> {
        if *turn != Turn::Ending && self.has_jobs(cx) {
            if (self.is_crowded || !self.in_flight.is_empty()) && !self.has_yielded {
                return self.let_callers_run(cx);
            }
            self.has_yielded = false;
            // Each lease carries at least one batch, or a busy pool would starve the line.
            if *turn == Turn::Running && (!self.withheld.is_empty() || Lease::is_wanted(lease)) {
                *turn = Turn::Ending;
            } else {
                *turn = Turn::Running;
                self.send_batch(lease, cx);
            }
        }
        let mut freed = 0;
        let drained = self.poll_replies(lease, &mut freed, cx);
        self.line.room.add_permits(freed);
        ready!(drained)?;
        // The callers just answered are about to ask again, and the lease would only be taken anew.
        if self.is_crowded && freed > 0 && *turn == Turn::Running {
            return self.let_callers_run(cx);
        }
        Poll::Ready(Ok(()))
    }

    /// Goes behind the ready tasks, or each of their commands would get a write of its own.
    fn let_callers_run<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.has_yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn has_jobs(&self, cx: &Context<'_>) -> bool {
        let mut inbox = self.line.inbox();
        if inbox.jobs.is_empty() {
            inbox.sleeping_pump = Some(cx.waker().clone());
        }
        !inbox.jobs.is_empty()
    }

    fn send_batch(&mut self, lease: &mut Lease<Redis>, cx: &Context<'_>) {
        {
            let mut inbox = self.line.inbox();
            std::mem::swap(&mut inbox.jobs, &mut self.batch);
            inbox.sleeping_pump = Some(cx.waker().clone());
        }
        self.is_crowded = self.in_flight.len() + self.batch.len() > 1;
        Lease::set_holder(lease, std::mem::take(&mut self.batch[0].request.name));
        let deadline = Instant::now().checked_add(self.line.pool.resource().reply_timeout);
        for Job { request, room, caller } in self.batch.drain(..) {
            if caller.is_closed() {
                self.line.room.add_permits(room);
            } else {
                self.in_flight.push_back(InFlight {
                    replies: Replies::expect(request.replies),
                    deadline,
                    room,
                    caller,
                });
                lease.send(request);
            }
        }
    }

    fn poll_replies(
        &mut self,
        lease: &mut Lease<Redis>,
        freed: &mut usize,
        cx: &mut Context<'_>,
    ) -> Poll<RedisResult<()>> {
        while let Some(oldest) = self.in_flight.front_mut() {
            let reply = ready!(lease.poll_reply(oldest.deadline, cx))?;
            if let Some(answer) = oldest.replies.add(reply)
                && let Some(done) = self.in_flight.pop_front()
            {
                *freed += done.room;
                if lease.has_met_demotion(&self.line.pool.resource().failover) {
                    self.withheld.push((done.caller, answer));
                } else {
                    _ = done.caller.send(Ok(answer));
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn answer_the_rest(&mut self, error: Option<RedisError>) {
        for (caller, answer) in self.withheld.drain(..) {
            _ = caller.send(Ok(answer));
        }
        for job in self.in_flight.drain(..) {
            self.line.room.add_permits(job.room);
            _ = job.caller.send(Err(error.clone().unwrap_or_else(executor_ended)));
        }
    }
}

/// How far the pump is with one lease.
#[derive(PartialEq)]
enum Turn {
    Starting,
    Running,
    Ending,
}

impl Drop for Pump {
    /// A user's own executor may drop it midway.
    fn drop(&mut self) {
        self.answer_the_rest(None);
        while !self.has_retired && !self.retire_if_idle() {
            self.line.fail_queued(usize::MAX, &executor_ended());
        }
    }
}

fn executor_ended() -> RedisError {
    io_error(
        io::ErrorKind::ConnectionAborted,
        "the pool's executor ended; the command may have run",
    )
}
