//! Where the commands of many tasks wait for a pump, and when they wake it.
//!
//! Callers that are answered together tend to ask again together. A write for each would be
//! wasteful, and one write for all would leave the server idle while they run. So while some
//! have yet to resume, a caller wakes the pump only once a batch is full, and the last to resume
//! wakes it for the rest. If that one never comes, the next reply does: the pump sleeps only
//! with a command in flight.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use millpond::Pool;
use tokio::sync::oneshot;

use super::Reply;
use super::lines::most_own_lines;
use super::local::Seat;
use super::queue::{Caller, Job, Queue};
use super::window::{Load, Window};
use crate::Redis;
use crate::analysis::Request;
use crate::error::executor_ended;

/// Replies that take longer than this may be outlasting their callers.
const SLOW: Duration = Duration::from_millis(20);

pub(crate) struct Line {
    pub(crate) pool: Pool<Redis>,
    inbox: CachePadded<Mutex<Inbox>>,
    /// Jobs that are done, less callers that have resumed or left. It only guides the batching.
    resuming: CachePadded<AtomicIsize>,
    /// Pumps that have stepped aside, and still wait for replies.
    pub(super) stalled: AtomicUsize,
    pub(super) totals: Arc<Totals>,
    /// It is one runtime's own, and takes no jobs during a stall.
    pub(super) is_own: bool,
    /// Jobs in flight whose callers have gone on. Their next commands must come behind them.
    pub(super) unawaited: AtomicUsize,
}

/// Counts over a common line and the runtimes' own lines beside it.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) stalled: AtomicUsize,
    pub(super) own_lines: AtomicUsize,
}

struct Inbox {
    queue: Queue,
    full_batch: usize,
    /// Here while no pump runs. Whoever takes it must start one.
    window: Option<Window>,
    sleeping_pump: Option<Waker>,
    seat: Seat,
}

/// Obliges a caller to start a pump.
pub(super) struct Start {
    pub(super) window: Window,
    /// Whether it is to run on the caller's own runtime.
    pub(super) is_local: bool,
}

impl Line {
    /// A runtime's own line is made `beside` the common one.
    pub(super) fn new(pool: Pool<Redis>, beside: Option<&Self>) -> Self {
        let (queue, full_batch, sleeping_pump, resuming, stalled, unawaited) = Default::default();
        let totals = beside.map_or_else(Arc::default, |common| common.totals.clone());
        let (window, seat) = (Some(Window::default()), Seat::default());
        let inbox = Inbox { queue, full_batch, window, sleeping_pump, seat };
        let (inbox, is_own) = (Mutex::new(inbox).into(), beside.is_some());
        Self { pool, inbox, resuming, stalled, totals, is_own, unawaited }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.totals.stalled.load(Relaxed) > 0
    }

    pub(super) fn has_unawaited(&self) -> bool {
        self.unawaited.load(Relaxed) > 0
    }

    pub(super) fn enqueue(&self, request: Request) -> (Ticket<'_>, Option<Start>) {
        let (caller, reply) = oneshot::channel();
        let mut inbox = self.inbox();
        let since = inbox.queue.push(request, caller);
        let start =
            inbox.window.take().map(|window| Start { window, is_local: inbox.seat.choose() });
        let queued = inbox.queue.load.jobs;
        let misplaced = if start.is_none() { inbox.seat.note_caller(queued) } else { None };
        self.wake_pump_if_due(inbox);
        if let Some(pump) = misplaced {
            pump.move_to_background();
        }
        (Ticket { line: self, reply, since }, start)
    }

    pub(super) fn with_seat<T>(&self, look: impl FnOnce(&mut Seat) -> T) -> T {
        look(&mut self.inbox().seat)
    }

    fn wake_pump_if_due(&self, mut inbox: MutexGuard<'_, Inbox>) {
        let enough = if self.resuming() > 0 { inbox.full_batch.max(1) } else { 1 };
        if inbox.queue.load.jobs >= enough
            && let Some(pump) = inbox.sleeping_pump.take()
        {
            drop(inbox);
            pump.wake();
        }
    }

    pub(super) fn resuming(&self) -> usize {
        self.resuming.load(Relaxed).try_into().unwrap_or(0)
    }

    /// The number that the next job will have.
    pub(super) fn next_number(&self) -> u64 {
        self.inbox().queue.next_number
    }

    /// If it has none, the pump is woken once some are due.
    pub(super) fn has_jobs(&self, cx: &Context<'_>) -> bool {
        let mut inbox = self.inbox();
        if inbox.queue.load.jobs == 0 {
            inbox.sleeping_pump = Some(cx.waker().clone());
        }
        inbox.queue.load.jobs > 0
    }

    /// Fills the batch as far as the window allows. Returns whether jobs are left, in which case
    /// only a reply makes room, and new jobs do not wake the pump.
    pub(super) fn take_jobs(
        &self,
        batch: &mut VecDeque<Job>,
        window: &mut Window,
        in_flight: Load,
        cx: &Context<'_>,
    ) -> bool {
        let Inbox { queue, full_batch: full, sleeping_pump, .. } = &mut *self.inbox();
        *full = full_batch(
            in_flight.jobs + queue.load.jobs + self.resuming(),
            self.pool.resource().config.is_node,
        );
        let wanted = in_flight.commands + queue.load.commands + self.resuming();
        let own_lines = || self.totals.own_lines.load(Relaxed).min(most_own_lines(&self.pool));
        let sharers = if self.is_own { own_lines().max(1) } else { 1 };
        let limit = window.limit(wanted, queue.patience(), sharers);
        queue.take(batch, in_flight, limit);
        queue.set_slow(window.latency() > SLOW);
        *sleeping_pump = (queue.load.jobs == 0).then(|| cx.waker().clone());
        queue.load.jobs > 0
    }

    pub(super) fn note_slow_reply(&self) {
        self.inbox().queue.set_slow(true);
    }

    /// Under one lock, so that a new job either is seen here or starts a new pump.
    pub(super) fn retire_pump_if_idle(&self, window: Window) -> bool {
        let mut inbox = self.inbox();
        if inbox.queue.load.jobs == 0 {
            (inbox.window, inbox.sleeping_pump) = (Some(window.emptied()), None);
        }
        inbox.queue.load.jobs == 0
    }

    pub(super) fn answer(&self, answers: impl ExactSizeIterator<Item = (Caller, Reply)>) {
        self.resuming.fetch_add(answers.len() as isize, Relaxed);
        answers.for_each(|(caller, reply)| _ = caller.send(reply));
    }

    /// Answers the oldest jobs without sending them.
    pub(super) fn answer_queued(&self, is_due: impl Fn(&Job) -> bool, reply: impl Fn() -> Reply) {
        let callers = self.inbox().queue.remove_oldest(is_due);
        self.answer(callers.into_iter().map(|caller| (caller, reply())));
    }

    /// Has the callers of all queued jobs route them again.
    pub(super) fn send_back(&self) {
        self.answer_queued(|_| true, || Ok(None));
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A small crowd needs many writes to keep both sides from falling asleep between them. In a
/// large one, each half is enough work for that. In a cluster, the other nodes are.
fn full_batch(crowd: usize, is_node: bool) -> usize {
    if is_node { crowd } else { crowd.div_ceil(if crowd < 128 { 6 } else { 2 }) }
}

/// A caller's claim on its reply. It counts the caller out, whether answered or cancelled.
pub(super) struct Ticket<'line> {
    line: &'line Line,
    reply: oneshot::Receiver<Reply>,
    since: Option<Instant>,
}

impl Future for Ticket<'_> {
    type Output = Reply;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        Pin::new(&mut self.reply).poll(cx).map(|it| it.unwrap_or_else(|_| Err(executor_ended())))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let line = self.line;
        if !self.reply.is_terminated() && self.reply.is_empty() {
            self.reply.close();
            let cleared = line.inbox().queue.note_leaving(self.since);
            line.resuming.fetch_add(cleared as isize, Relaxed);
        }
        if line.resuming.fetch_sub(1, Relaxed) == 1 {
            line.wake_pump_if_due(line.inbox());
        }
    }
}
