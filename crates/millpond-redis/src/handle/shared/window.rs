//! How much may be in flight on the shared connection.
//!
//! The server keeps every reply in its own memory until it is read, and evicts keys to make room.
//! Nobody knows a reply's size beforehand, so the window starts small and grows only as replies
//! prove small.

use std::ops::{AddAssign, SubAssign};
use std::time::{Duration, Instant};

use crate::analysis::Request;

/// The bytes of requests in flight, and also those expected of their replies.
const MOST_BYTES: usize = 4 << 20;
const FIRST_COMMANDS: usize = 64;
/// The least share of those that a line gets.
const FEWEST_COMMANDS: usize = 8;
const MOST_COMMANDS: usize = 8192;
const GROWTH: usize = 4;
/// How long a large window is kept while it is not needed. The next burst may be of another kind.
const MEMORY: Duration = Duration::from_millis(250);
/// About how many replies the average size is taken over.
const HISTORY: usize = 128;
const FEWEST_JOBS: usize = 2;
const CROWD_MEMORY: u8 = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) jobs: usize,
    pub(super) commands: usize,
    pub(super) bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Window {
    /// The most commands that have been in flight and answered.
    proven: usize,
    needed_at: Option<Instant>,
    recent_replies: usize,
    recent_bytes: usize,
    stopwatch: Option<Stopwatch>,
    /// Counts down the batches since several jobs were in flight at once.
    crowded_for: u8,
    /// How many jobs were in flight when one was last timed, and how long it took.
    timed: (usize, Duration),
    /// The same time, with next to nothing in flight.
    unloaded: Duration,
}

#[derive(Clone, Copy)]
struct Stopwatch {
    started: Instant,
    jobs: usize,
    jobs_left: usize,
}

impl Window {
    /// What may be in flight, when this many commands want to be. If callers are giving up after
    /// `patience`, it is also little enough for the server to answer well within that.
    /// The room for replies is split among `sharers`, the lines that fill the same server's memory.
    pub(super) fn limit(
        &mut self,
        wanted: usize,
        patience: Option<Duration>,
        sharers: usize,
    ) -> Load {
        let first = (FIRST_COMMANDS / sharers).max(FEWEST_COMMANDS);
        if wanted > first {
            let now = Instant::now();
            if self.needed_at.replace(now).is_none_or(|then| now - then > MEMORY) {
                self.proven = 0;
            }
        }
        let by_size = MOST_BYTES / sharers * self.recent_replies.max(1) / self.recent_bytes.max(1);
        let commands = (GROWTH * self.proven).clamp(first, MOST_COMMANDS).min(by_size);
        let jobs = patience.map_or(usize::MAX, |patience| {
            // A delay that no smaller window would cure must not close it.
            let (target, (jobs, latency)) = ((patience / 4).max(2 * self.unloaded), self.timed);
            let factor = target.div_duration_f64(latency).min(2.0);
            ((jobs as f64 * factor).round() as usize).max(FEWEST_JOBS)
        });
        Load { jobs, commands, bytes: MOST_BYTES }
    }

    /// Notes how many jobs are in flight after a batch. A lone one is not worth a clock read.
    pub(super) fn sent(&mut self, jobs: usize) {
        self.crowded_for = if jobs > 1 { CROWD_MEMORY } else { self.crowded_for.saturating_sub(1) };
        if self.stopwatch.is_none() && jobs >= FEWEST_JOBS {
            self.stopwatch = Some(Stopwatch { started: Instant::now(), jobs, jobs_left: jobs });
        }
    }

    /// Notes the replies to `done`, which took so many bytes, and what is still in flight.
    pub(super) fn answered(&mut self, done: Load, bytes: u64, in_flight: Load) {
        let were_in_flight = in_flight.commands + done.commands;
        self.proven = self.proven.max(were_in_flight.min(self.proven + done.commands));
        while self.recent_replies > HISTORY {
            (self.recent_replies, self.recent_bytes) =
                (self.recent_replies / 2, self.recent_bytes / 2);
        }
        self.recent_replies += done.commands.min(HISTORY);
        let average = (bytes / done.commands as u64).min(MOST_BYTES as u64) as usize;
        self.recent_bytes += average * done.commands.min(HISTORY);

        let Some(stopwatch) = &mut self.stopwatch else { return };
        stopwatch.jobs_left = stopwatch.jobs_left.saturating_sub(done.jobs);
        if let Some(Stopwatch { started, jobs, .. }) =
            self.stopwatch.take_if(|it| it.jobs_left == 0)
        {
            self.timed = (jobs, started.elapsed());
            if jobs == FEWEST_JOBS || self.timed.1 < self.unloaded {
                self.unloaded = self.timed.1;
            }
        }
    }

    /// The same window for another connection, on which nothing is in flight.
    pub(super) fn emptied(self) -> Self {
        Self { stopwatch: None, ..self }
    }

    /// Whether other callers are likely to be about.
    pub(super) fn is_crowded(&self) -> bool {
        self.crowded_for > 0
    }

    pub(super) fn latency(&self) -> Duration {
        self.timed.1
    }
}

impl Load {
    pub(super) fn of(request: &Request) -> Self {
        Self { jobs: 1, commands: request.replies, bytes: request.bytes.len() }
    }

    /// Whether both together stay within `limit`.
    pub(super) fn fits(mut self, more: Self, limit: Self) -> bool {
        self += more;
        self.jobs <= limit.jobs && self.commands <= limit.commands && self.bytes <= limit.bytes
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.commands += other.commands;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.jobs -= other.jobs;
        self.commands -= other.commands;
        self.bytes -= other.bytes;
    }
}
