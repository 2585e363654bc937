//! Where the commands of many tasks wait for the [`Pump`], and when they wake it.
//!
//! Callers that are answered together tend to ask again together. A write for each would be
//! wasteful, and one write for all would leave the server idle while they run. So while some
//! have yet to resume, a caller wakes the pump only once a batch is full, and the last to resume
//! wakes it for the rest. If that one never comes, the next reply does: the pump sleeps only
//! with a command in flight.

use std::io;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};

use millpond::Pool;
use millpond::Timer;
use redis::{RedisError, RedisResult};
use tokio::sync::{Semaphore, oneshot};

use crate::Redis;
use crate::errors::{executor_ended, io_error};
use crate::pump::Pump;
use crate::request::{Answer, Request};

/// Room for jobs that are queued or in flight. Each takes a unit per command and per KiB, and
/// keeps it until it is answered even if its caller has left, so memory is bounded.
const ROOM: usize = 8192;

pub(crate) struct Line {
    pub(crate) pool: Pool<Redis>,
    room: Semaphore,
    inbox: Mutex<Inbox>,
    /// Jobs that are done, less callers that have resumed or left. It only guides the batching.
    resuming: AtomicIsize,
}

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    full_batch: usize,
    is_pumped: bool,
    sleeping_pump: Option<Waker>,
}

pub(crate) struct Job {
    pub(crate) request: Request,
    pub(crate) caller: Caller,
}

pub(crate) struct Caller {
    reply: oneshot::Sender<RedisResult<Answer>>,
    room: usize,
}

impl Line {
    pub(crate) fn new(pool: Pool<Redis>) -> Self {
        Self { pool, room: Semaphore::new(ROOM), inbox: Mutex::default(), resuming: 0.into() }
    }

    pub(crate) async fn submit(self: &Arc<Self>, request: Request) -> RedisResult<Answer> {
        let room = ROOM.min(request.replies + request.bytes.len() / 1024);
        match self.room.try_acquire_many(room as u32) {
            Ok(permit) => permit.forget(),
            Err(_) => Box::pin(self.wait_for_room(room)).await?,
        }
        let (reply, answer) = oneshot::channel();
        let _leaving = Leaving(self);
        self.enqueue(Job { request, caller: Caller { reply, room } });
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

    fn enqueue(self: &Arc<Self>, job: Job) {
        let mut inbox = self.inbox();
        inbox.jobs.push(job);
        if std::mem::replace(&mut inbox.is_pumped, true) {
            return self.wake_pump_if_due(inbox);
        }
        drop(inbox);
        Pump::start(self);
    }

    fn wake_pump_if_due(&self, mut inbox: MutexGuard<'_, Inbox>) {
        let enough = if self.resuming() > 0 { inbox.full_batch } else { 1 };
        if inbox.jobs.len() >= enough
            && let Some(pump) = inbox.sleeping_pump.take()
        {
            drop(inbox);
            pump.wake();
        }
    }

    pub(crate) fn resuming(&self) -> usize {
        self.resuming.load(Relaxed).try_into().unwrap_or(0)
    }

    pub(crate) fn queued(&self) -> usize {
        self.inbox().jobs.len()
    }

    /// If it has none, the pump is woken once some are due.
    pub(crate) fn has_jobs(&self, cx: &Context<'_>) -> bool {
        let mut inbox = self.inbox();
        if inbox.jobs.is_empty() {
            inbox.sleeping_pump = Some(cx.waker().clone());
        }
        !inbox.jobs.is_empty()
    }

    /// Swaps the jobs for an empty list, so that neither is allocated again.
    pub(crate) fn take_jobs(&self, batch: &mut Vec<Job>, in_flight: usize, cx: &Context<'_>) {
        let mut inbox = self.inbox();
        std::mem::swap(&mut inbox.jobs, batch);
        inbox.full_batch = full_batch(in_flight + batch.len() + self.resuming());
        inbox.sleeping_pump = Some(cx.waker().clone());
    }

    /// Under one lock, so that a new job either is seen here or starts a new pump.
    pub(crate) fn retire_pump_if_idle(&self) -> bool {
        let mut inbox = self.inbox();
        if inbox.jobs.is_empty() {
            (inbox.is_pumped, inbox.sleeping_pump) = (false, None);
        }
        inbox.jobs.is_empty()
    }

    pub(crate) fn answer(
        &self,
        answers: impl ExactSizeIterator<Item = (Caller, RedisResult<Answer>)>,
    ) {
        self.resuming.fetch_add(answers.len() as isize, Relaxed);
        let mut freed = 0;
        for (caller, answer) in answers {
            freed += caller.room;
            _ = caller.reply.send(answer);
        }
        self.room.add_permits(freed);
    }

    /// The caller, unless it has left.
    pub(crate) fn still_waiting(&self, caller: Caller) -> Option<Caller> {
        if caller.reply.is_closed() {
            self.resuming.fetch_add(1, Relaxed);
            self.room.add_permits(caller.room);
            return None;
        }
        Some(caller)
    }

    pub(crate) fn fail_queued(&self, oldest: usize, error: &RedisError) {
        let jobs: Vec<_> = {
            let jobs = &mut self.inbox().jobs;
            jobs.drain(..oldest.min(jobs.len())).collect()
        };
        self.answer(jobs.into_iter().map(|job| (job.caller, Err(error.clone()))));
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A small crowd needs many writes to keep both sides from falling asleep between them. In a
/// large one, each half is enough work for that.
fn full_batch(crowd: usize) -> usize {
    crowd.div_ceil(if crowd < 128 { 6 } else { 2 })
}

/// Counts a caller out, whether it has its answer or is cancelled.
struct Leaving<'line>(&'line Line);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        if self.0.resuming.fetch_sub(1, Relaxed) == 1 {
            self.0.wake_pump_if_due(self.0.inbox());
        }
    }
}
