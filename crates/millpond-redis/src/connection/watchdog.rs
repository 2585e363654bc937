//! Tells a reply that is slow from one that is not coming.
//!
//! It ticks while a reply is awaited, and counts the ticks in which nothing happened. So a quick
//! command reads no clock, and time in which nobody polled counts against nobody.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::FutureExt;
use millpond::Timer;
use millpond_driver::Sighting;

use crate::topology::{Looking, Site};

const TICK: Duration = Duration::from_millis(100);
/// How long a connection may be quiet before the server is asked about it, and asked again.
const ASK_AFTER: Duration = Duration::from_secs(1);
/// The same, while a command blocks and quiet is expected.
const ASK_AFTER_BLOCKING: Duration = Duration::from_secs(3);
/// How often in a row the server may be out of reach before a blocking command is given up.
const MOST_MISSES: u8 = 3;

pub(super) struct Watchdog {
    timer: Timer,
    tick: Duration,
    next_tick: Instant,
    /// The wire's progress and the count of replies at the last tick. `None` for a new wait.
    marks: Option<(u64, usize)>,
    /// How long the other end has shown no life.
    pub(super) quiet: Duration,
    /// How long no reply has been completed, though bytes of one may be arriving.
    pub(super) unanswered: Duration,
    doubt: Doubt,
}

#[derive(Default)]
struct Doubt {
    looking: Option<Looking>,
    asked_at: Duration,
    is_running: bool,
    times_idle: u8,
    times_unreachable: u8,
}

impl Watchdog {
    pub(super) fn new(reply_timeout: Duration) -> Self {
        let (timer, marks, quiet, unanswered, doubt) = Default::default();
        let tick = (reply_timeout / 4).clamp(Duration::from_millis(1), TICK);
        Self { timer, tick, next_tick: Instant::now(), marks, quiet, unanswered, doubt }
    }

    #[inline]
    pub(super) fn start_waiting(&mut self) {
        self.marks = None;
    }

    #[inline]
    pub(super) fn poll_tick(
        &mut self,
        (progress, replies): (u64, usize),
        blocks: bool,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        ready!(self.timer.poll_until(self.next_tick, cx));
        let step = self.step(blocks);
        let before = self.marks.replace((progress, replies));
        if before.is_some_and(|before| before.0 == progress) {
            self.quiet += step;
        } else {
            (self.quiet, self.doubt) = Default::default();
        }
        let is_unanswered = before.is_some_and(|before| before.1 == replies);
        self.unanswered = if is_unanswered { self.unanswered + step } else { Duration::ZERO };
        self.next_tick = Instant::now() + self.step(blocks);
        Poll::Ready(())
    }

    pub(super) fn will_tick(&mut self, cx: &mut Context<'_>) -> bool {
        self.timer.poll_until(self.next_tick, cx).is_pending()
    }

    /// A long blocking wait should not keep waking its task.
    fn step(&self, blocks: bool) -> Duration {
        if blocks && self.quiet >= ASK_AFTER { 4 * self.tick } else { self.tick }
    }

    /// Whether the server has said that it is holding the command, as under `CLIENT PAUSE`.
    pub(super) fn is_held(&self) -> bool {
        self.doubt.is_running
    }

    /// Whether the server has shown that no reply is coming. Ask at each tick.
    pub(super) fn is_lost(&mut self, site: &Site, blocks: bool) -> bool {
        let doubt = &mut self.doubt;
        let pause = if blocks && doubt.times_idle == 0 { ASK_AFTER_BLOCKING } else { ASK_AFTER };
        if let Some(looking) = &mut doubt.looking {
            let Some(sighting) = looking.now_or_never() else { return false };
            let count = |times: u8, of| if sighting == of { times.saturating_add(1) } else { 0 };
            doubt.times_idle = count(doubt.times_idle, Sighting::Idle);
            doubt.times_unreachable = count(doubt.times_unreachable, Sighting::Unreachable);
            (doubt.looking, doubt.is_running) = (None, sighting == Sighting::Running);
        } else if self.quiet >= doubt.asked_at + pause && site.greeting.identity.is_some() {
            (doubt.looking, doubt.asked_at) = (Some(site.look()), self.quiet);
        }
        // Once is not enough: the reply may have been on its way. And a server that is busy with
        // this very command cannot be reached either, so that counts only while it blocks.
        doubt.times_idle >= 2 || (blocks && doubt.times_unreachable >= MOST_MISSES)
    }
}
