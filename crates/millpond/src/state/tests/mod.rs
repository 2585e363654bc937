//! The state machine under a manual clock.

mod edges;
mod late_polls;
mod overload;
mod properties;
mod rules;

use std::collections::{HashMap, VecDeque};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::error::{CallFailure, CreateFailure, Error, ErrorKind};
use crate::resource::{CloseReason, Condition};

/// Plays the callers, the executor and the timer. Items and replies are numbered as they are made.
struct World {
    state: State<usize, usize>,
    now: Time,
    alarm: Time,
    ticks: usize,
    made: usize,
    jobs: VecDeque<Job<usize>>,
    replies: usize,
    waiters: Vec<(usize, Request)>,
    /// Sent, and not yet seen by their waiters.
    answers: HashMap<usize, Result<Box<Entry<usize>>, Error>>,
    #[expect(clippy::vec_box, reason = "the state machine takes them back boxed")]
    leases: Vec<Box<Entry<usize>>>,
    errors: Vec<Error>,
    warnings: usize,
}

const SECOND: Duration = ms(1000);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    fn new(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        adjust(&mut settings);
        let mut world = Self {
            state: State::new(settings, fastrand::Rng::with_seed(1)),
            now: Time(0),
            alarm: Time::NEVER,
            ticks: 0,
            made: 0,
            jobs: VecDeque::new(),
            replies: 0,
            waiters: Vec::new(),
            answers: HashMap::new(),
            leases: Vec::new(),
            errors: Vec::new(),
            warnings: 0,
        };
        world.run(|_| {});
        world
    }

    fn run<O>(&mut self, change: impl FnOnce(&mut State<usize, usize>) -> O) -> O {
        self.state.begin(self.now);
        let output = change(&mut self.state);
        let effects = self.state.end().unwrap_or(Effects { wakes_timer: false, list: Vec::new() });
        if effects.wakes_timer {
            self.alarm = self.state.deadlines.earliest();
        }
        for effect in effects.list {
            match effect {
                Effect::Start(job) => self.jobs.push_back(job),
                Effect::WarnOfLongLease(_) => self.warnings += 1,
                Effect::Answer(reply, answer) => {
                    assert!(self.answers.insert(reply, answer).is_none())
                }
                Effect::AnnounceProgress | Effect::DropError(_) => {}
            }
        }
        output
    }

    fn ask(&mut self, wait: Wait) {
        let mut request = Request::new(Location::caller(), wait);
        let reply = self.replies;
        let progress = self.run(|state| state.handle_request(&mut request, || reply));
        self.follow(progress, request);
    }

    fn ask_many(&mut self, count: usize) {
        (0..count).for_each(|_| self.ask(Wait::Default));
    }

    fn follow(&mut self, progress: Progress<usize>, request: Request) {
        match progress {
            Progress::Queued => {
                self.waiters.push((self.replies, request));
                self.replies += 1;
            }
            Progress::Failed(error) => self.errors.push(error),
            Progress::Lent(entry) => {
                assert!(self.now < entry.freshness.expires(), "lent past its lifetime");
                assert_eq!(entry.freshness.epoch(), self.state.epoch, "lent under suspicion");
                assert_eq!(self.state.slots[entry.slot].retired(), None);
                entry.holder.set(request.caller, self.now);
                self.leases.push(entry);
            }
        }
    }

    fn poll_waiters(&mut self) {
        while let Some(index) =
            self.waiters.iter().position(|(reply, _)| self.answers.contains_key(reply))
        {
            self.poll_waiter(index);
        }
    }

    fn poll_waiter(&mut self, index: usize) {
        let (reply, mut request) = self.waiters.remove(index);
        match self.answers.remove(&reply).unwrap() {
            Ok(entry) if request.accepts(&entry, self.state.epoch, self.now) => {
                self.follow(Progress::Lent(entry), request);
            }
            Ok(entry) => self.turn_down(entry, Verdict::Keep, request),
            Err(error) => {
                let reply = self.replies;
                let is_back =
                    self.run(|state| state.handle_error_seen(&error, &mut request, || reply));
                self.follow(
                    if is_back { Progress::Queued } else { Progress::Failed(error) },
                    request,
                );
            }
        }
    }

    fn turn_down(&mut self, entry: Box<Entry<usize>>, verdict: Verdict, mut request: Request) {
        let reply = self.replies;
        let progress =
            self.run(|state| state.handle_turn_down(entry, verdict, &mut request, || reply));
        self.follow(progress, request);
    }

    fn cancel(&mut self, index: usize) {
        let (reply, request) = self.waiters.remove(index);
        let (unused, answer) =
            (self.run(|state| state.handle_give_up(&request)), self.answers.remove(&reply));
        assert_eq!(unused, answer.is_none().then_some(reply));
        if let Some(Ok(entry)) = answer {
            self.run(|state| state.handle_return(entry, Verdict::Keep));
        }
    }

    fn give_back(&mut self, index: usize, verdict: Verdict) {
        let mut entry = self.leases.remove(index);
        entry.last_used = self.now;
        entry.holder.count_lease();
        entry.holder.clear();
        match self.run(|state| {
            (verdict == Verdict::Keep).then(|| state.poll_next_holder(&entry)).flatten()
        }) {
            Some(next) => _ = self.answers.insert(next, Ok(entry)),
            None => self.run(|state| state.handle_return(entry, verdict)),
        }
    }

    fn give_all_back(&mut self) {
        while !self.leases.is_empty() {
            self.give_back(0, Verdict::Keep);
        }
    }

    /// Ends a job. `failure` is whether it fails, and if so whether for good.
    fn finish(&mut self, index: usize, failure: Option<bool>) {
        let cause: Cause = Arc::new(CallFailure::Dropped);
        let outcome = failure.map_or(Ok(Condition::Clean), |_| Err(cause.clone()));
        match (self.jobs.remove(index).unwrap(), failure) {
            (Job::Create { slot }, None) => {
                let item = self.made;
                self.made += 1;
                self.run(|state| state.handle_created(slot, item, MadeOn::LastingRuntime));
            }
            (Job::Create { slot }, Some(is_permanent)) => {
                self.run(|state| {
                    state.handle_create_failed(slot, CreateFailure { cause, is_permanent })
                });
            }
            (Job::Ping(entry), _) => self.run(|state| state.handle_pinged(entry, outcome)),
            (Job::Reset(entry), _) => {
                self.run(|state| state.handle_reset(entry, outcome));
            }
            (Job::Close(entry, _), _) => self.run(|state| state.handle_closed(entry.slot)),
        }
    }

    /// Ends every job in the same way, with those that follow from them, and polls the waiters.
    fn settle(&mut self, failure: Option<bool>) {
        self.poll_waiters();
        while !self.jobs.is_empty() {
            self.finish(0, failure);
            self.poll_waiters();
        }
    }

    /// Lets time pass, firing the timer only when the state asked for it.
    fn pass(&mut self, span: Duration, mut after_tick: impl FnMut(&mut Self)) {
        let end = self.now + span;
        while self.alarm <= end {
            self.now = self.now.max(self.alarm);
            self.ticks += 1;
            self.alarm = self.run(State::handle_timer);
            assert!(self.alarm > self.now || self.state.slots.len() == 0, "the timer would spin");
            after_tick(self);
        }
        self.now = end;
    }

    /// Time passes and no job ends.
    fn stall(&mut self, span: Duration) {
        self.pass(span, Self::poll_waiters);
    }

    /// Time passes and every job succeeds at once.
    fn rest(&mut self, span: Duration) {
        self.pass(span, |world| world.settle(None));
    }

    fn with_idle(count: usize, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut world = Self::new(adjust);
        world.ask_many(count);
        world.settle(None);
        world.give_all_back();
        world
    }

    fn stats(&self) -> Stats {
        self.state.stats()
    }

    fn leased_items(&self) -> Vec<usize> {
        self.leases.iter().map(|entry| entry.contents).collect()
    }
}
