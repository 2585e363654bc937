//! The jobs that wait for the shared connection, and which of them go next.
//!
//! It is first come, first served, unless the oldest callers are giving up. Serving the next
//! oldest would then answer nobody, so for a short while those without time to finish are passed
//! over. They keep their place. The pool's own queue does the same for leases.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::Reply;
use super::window::Load;
use crate::analysis::Request;

/// How long one caller's giving up is acted on.
const MEMORY: Duration = Duration::from_millis(250);

pub(super) type Caller = oneshot::Sender<Reply>;

pub(super) struct Job {
    pub(super) request: Request,
    pub(super) caller: Caller,
    pub(super) number: u64,
    /// Set for all jobs while the queue is slow. Otherwise no clock is read.
    since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: VecDeque<Job>,
    pub(super) load: Load,
    pub(super) next_number: u64,
    is_slow: bool,
    /// Callers that have left since their jobs were last cleared out.
    left: usize,
    /// How long the oldest caller waited before it gave up, and when that was.
    impatience: Option<(Duration, Instant)>,
}

impl Queue {
    /// Returns the time, if it was read.
    pub(super) fn push(&mut self, request: Request, caller: Caller) -> Option<Instant> {
        let (since, number) = (self.is_slow.then(Instant::now), self.next_number);
        self.load += Load::of(&request);
        self.next_number += 1;
        self.jobs.push_back(Job { request, caller, number, since });
        since
    }

    pub(super) fn patience(&mut self) -> Option<Duration> {
        self.impatience.take_if(|(_, learned)| learned.elapsed() > MEMORY);
        self.impatience.map(|(patience, _)| patience)
    }

    /// Moves the jobs that fit within `limit` to an empty `batch`, and one at least if nothing is
    /// in flight.
    pub(super) fn take(&mut self, batch: &mut VecDeque<Job>, mut in_flight: Load, limit: Load) {
        if in_flight.fits(self.load, limit) {
            // A swap, so that neither list is allocated again.
            std::mem::swap(&mut self.jobs, batch);
            self.load = Load::default();
            return;
        }
        self.set_slow(true);
        let start = self.impatience.map_or(0, |(patience, _)| {
            let oldest_with_time = Instant::now().checked_sub(patience / 2);
            let first = self.jobs.partition_point(|job| job.since < oldest_with_time);
            first.min(self.jobs.len().saturating_sub(1))
        });
        let fitting = self.jobs.range(start..).take_while(|job| {
            let load = Load::of(&job.request);
            let fits = in_flight.jobs == 0 || in_flight.fits(load, limit);
            in_flight += load;
            fits
        });
        let end = start + fitting.count();
        batch.extend(self.jobs.drain(start..end));
        batch.iter().for_each(|job| self.load -= Load::of(&job.request));
    }

    /// It stays slow for as long as it has jobs.
    pub(super) fn set_slow(&mut self, is_slow: bool) {
        if is_slow && !self.is_slow {
            let now = Some(Instant::now());
            self.jobs.iter_mut().for_each(|job| job.since = now);
        }
        self.is_slow = is_slow || (self.is_slow && !self.jobs.is_empty());
    }

    /// Notes that a caller has given up. Returns how many jobs that cleared out, which keeps the
    /// queue within twice the size of those that are still wanted.
    pub(super) fn note_leaving(&mut self, since: Option<Instant>) -> usize {
        let before = self.jobs.len();
        self.remove_oldest(|job| job.caller.is_closed());
        if let Some(since) = since
            && self.jobs.front().is_none_or(|oldest| oldest.since >= Some(since))
        {
            self.impatience = Some((since.elapsed(), Instant::now()));
        }
        self.left += 1;
        if 2 * self.left > self.jobs.len() {
            self.left = 0;
            self.jobs.retain(|job| {
                let has_left = job.caller.is_closed();
                if has_left {
                    self.load -= Load::of(&job.request);
                }
                !has_left
            });
        }
        before - self.jobs.len()
    }

    pub(super) fn remove_oldest(&mut self, is_due: impl Fn(&Job) -> bool) -> Vec<Caller> {
        let count = self.jobs.iter().take_while(|job| is_due(job)).count();
        let remove = |job: Job| {
            self.load -= Load::of(&job.request);
            job.caller
        };
        self.jobs.drain(..count).map(remove).collect()
    }
}

impl Job {
    pub(super) fn has_waited(&self, limit: Duration) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= limit)
    }
}
