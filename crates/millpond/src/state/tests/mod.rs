//! The state machine under a manual clock.

mod edges;
mod properties;
mod rules;

use std::collections::{HashMap, VecDeque};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::error::Unfinished;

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
        world.run(State::start);
        world
    }

    fn run<O>(&mut self, change: impl FnOnce(&mut State<usize, usize>) -> O) -> O {
        self.state.begin(self.now);
        let output = change(&mut self.state);
        let effects = self.state.finish().unwrap_or_default();
        if effects.rearm {
            self.alarm = self.state.alarm;
        }
        for effect in effects.list {
            match effect {
                Effect::Run(job) => self.jobs.push_back(job),
                Effect::Warn(_) => self.warnings += 1,
                Effect::Answer(reply, answer) => {
                    assert!(self.answers.insert(reply, answer).is_none())
                }
                Effect::Announce | Effect::Forget(_) => {}
            }
        }
        output
    }

    fn ask(&mut self, patience: Patience) {
        let mut request = Request::new(Location::caller(), patience);
        let reply = self.replies;
        let progress = self.run(|state| state.request(&mut request, || reply));
        self.follow(progress, request);
    }

    fn ask_many(&mut self, count: usize) {
        (0..count).for_each(|_| self.ask(Patience::Default));
    }

    fn follow(&mut self, progress: Progress<usize>, request: Request) {
        match progress {
            Progress::Queued => {
                self.waiters.push((self.replies, request));
                self.replies += 1;
            }
            Progress::Failed(error) => self.errors.push(error),
            Progress::Lent(entry) => {
                assert!(self.now < entry.expires, "lent past its lifetime");
                assert_eq!(entry.era, self.state.era, "lent under suspicion");
                assert_eq!(self.state.slots[entry.slot].retired, None);
                entry.card.sign(request.caller, self.now);
                self.leases.push(entry);
            }
        }
    }

    fn poll_waiters(&mut self) {
        while let Some(index) =
            self.waiters.iter().position(|(reply, _)| self.answers.contains_key(reply))
        {
            let (reply, request) = self.waiters.remove(index);
            match self.answers.remove(&reply).unwrap() {
                Ok(entry)
                    if entry.era != self.state.era || request.finds_lapsed(&entry, self.now) =>
                {
                    self.turn_down(entry, Verdict::Keep, request);
                }
                answer => {
                    self.follow(answer.map_or_else(Progress::Failed, Progress::Lent), request)
                }
            }
        }
    }

    fn turn_down(&mut self, entry: Box<Entry<usize>>, verdict: Verdict, mut request: Request) {
        let reply = self.replies;
        let progress = self.run(|state| state.turn_down(entry, verdict, &mut request, || reply));
        self.follow(progress, request);
    }

    fn cancel(&mut self, index: usize) {
        let (reply, request) = self.waiters.remove(index);
        let (unused, answer) =
            (self.run(|state| state.give_up(&request)), self.answers.remove(&reply));
        assert_eq!(unused, answer.is_none().then_some(reply));
        if let Some(Ok(entry)) = answer {
            self.run(|state| state.take_back(entry, Verdict::Keep));
        }
    }

    fn give_back(&mut self, index: usize, verdict: Verdict) {
        let mut entry = self.leases.remove(index);
        (entry.last_used, entry.is_new) = (self.now, false);
        entry.card.clear();
        match self.run(|state| (verdict == Verdict::Keep).then(|| state.heir_of(&entry)).flatten())
        {
            Some(heir) => _ = self.answers.insert(heir, Ok(entry)),
            None => self.run(|state| state.take_back(entry, verdict)),
        }
    }

    fn give_all_back(&mut self) {
        while !self.leases.is_empty() {
            self.give_back(0, Verdict::Keep);
        }
    }

    /// Ends a job. `failure` is whether it fails, and if so whether for good.
    fn finish(&mut self, index: usize, failure: Option<bool>) {
        let cause: Cause = Arc::new(Unfinished::Dropped);
        let outcome = failure.map_or(Ok(()), |_| Err(cause.clone()));
        match (self.jobs.remove(index).unwrap(), failure) {
            (Job::Create { slot }, None) => {
                let item = self.made;
                self.made += 1;
                self.run(|state| state.created(slot, item, Origin::default()));
            }
            (Job::Create { slot }, Some(permanent)) => {
                self.run(|state| state.create_failed(slot, Failure { cause, permanent }));
            }
            (Job::Ping(entry), _) => self.run(|state| state.pinged(entry, outcome)),
            (Job::Reset(entry), _) => {
                self.run(|state| state.was_reset(entry, outcome.map(|()| crate::Condition::Clean)));
            }
            (Job::Close(entry, _), _) => self.run(|state| state.was_closed(entry.slot)),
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
            self.alarm = self.run(State::tick);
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
        self.leases.iter().map(|entry| entry.item).collect()
    }
}
