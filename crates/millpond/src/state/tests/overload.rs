//! Callers with deadlines of their own, simulated against the real state machine.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

/// How often the coarse clock moves on a usual Linux.
const CLOCK_STEP: u64 = 4_000_000;

#[derive(Clone, Copy, Debug)]
enum Arrivals {
    /// This many times capacity, evenly spaced.
    Steady(f64),
    Random(f64),
    /// This many callers, each of which calls again at once.
    Looping(usize),
}

#[derive(Clone, Copy, Debug)]
struct Load {
    items: usize,
    arrivals: Arrivals,
    /// The mean time of a call, and the share by which calls differ from it.
    call: (Duration, f64),
    deadline: fn(&mut fastrand::Rng) -> Duration,
    /// Whether the item of a cancelled borrower stays busy until its call has ended.
    stays_busy: bool,
    /// Calls that start one second in are held up for this long.
    stall: Duration,
}

const USUAL: Load = Load {
    items: 16,
    arrivals: Arrivals::Steady(2.0),
    call: (ms(10), 0.5),
    deadline: |_| ms(350),
    stays_busy: false,
    stall: Duration::ZERO,
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrive,
    Deadline { reply: usize },
    CallerLeaves { is_served: bool },
    Return { item: usize },
}

/// What happened after the first `SETTLING` of the run.
#[derive(Debug, Default)]
struct Tally {
    share_of_capacity: f64,
    served: u64,
    lost: u64,
    passed_over: u64,
}

const SETTLING: Duration = ms(5000);
const MEASURED: Duration = ms(4000);

struct Simulation {
    load: Load,
    world: World,
    now: Time,
    rng: fastrand::Rng,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    waiters: HashMap<usize, (Request, Time)>,
    tally: Tally,
}

impl Load {
    fn run(self) -> Tally {
        let world = World::with_idle(self.items, |settings| {
            (settings.max_size, settings.ping_window) = (self.items, Duration::MAX);
        });
        let (events, waiters, tally) = Default::default();
        let (now, rng) = (Time(0), fastrand::Rng::with_seed(1));
        let mut simulation = Simulation { load: self, world, now, rng, events, waiters, tally };
        let callers = if let Arrivals::Looping(callers) = self.arrivals { callers } else { 1 };
        (0..callers).for_each(|_| simulation.at(now, Event::Arrive));
        simulation.run_for(SETTLING);
        let passed_over = simulation.world.stats().passed_over;
        simulation.tally = Tally::default();
        simulation.run_for(MEASURED);
        let capacity = self.items as f64 * MEASURED.div_duration_f64(self.call.0);
        Tally {
            share_of_capacity: simulation.tally.served as f64 / capacity,
            passed_over: simulation.world.stats().passed_over - passed_over,
            ..simulation.tally
        }
    }
}

impl Simulation {
    fn at(&mut self, time: Time, event: Event) {
        self.events.push(Reverse((time, event)));
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            let next_event = self.events.peek().unwrap().0.0;
            let alarm = Time(self.world.alarm.0.div_ceil(CLOCK_STEP).saturating_mul(CLOCK_STEP));
            self.now = next_event.min(alarm);
            self.world.now = Time(self.now.0 / CLOCK_STEP * CLOCK_STEP);
            if alarm < next_event {
                self.world.alarm = self.world.run(State::handle_timer);
            } else if let Some(Reverse((_, event))) = self.events.pop() {
                self.handle(event);
            }
            let mut answers: Vec<_> = self.world.answers.drain().collect();
            answers.sort_by_key(|&(reply, _)| reply);
            for (reply, answer) in answers {
                let (_, deadline) = self.waiters.remove(&reply).unwrap();
                match answer {
                    Ok(entry) => self.start_call(entry, deadline),
                    Err(_) => self.at(self.now, Event::CallerLeaves { is_served: false }),
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrive => self.arrive(),
            Event::Deadline { reply } => {
                if let Some((request, _)) = self.waiters.remove(&reply) {
                    assert_eq!(self.world.run(|state| state.handle_give_up(&request)), Some(reply));
                    self.at(self.now, Event::CallerLeaves { is_served: false });
                }
            }
            Event::CallerLeaves { is_served } => {
                self.tally.served += u64::from(is_served);
                self.tally.lost += u64::from(!is_served);
                if let Arrivals::Looping(_) = self.load.arrivals {
                    self.arrive();
                }
            }
            Event::Return { item } => {
                let index = self.world.leases.iter().position(|entry| entry.contents == item);
                self.world.give_back(index.unwrap(), Verdict::Keep);
            }
        }
    }

    fn arrive(&mut self) {
        let deadline = self.now + (self.load.deadline)(&mut self.rng);
        self.world.ask(Wait::Default);
        if let Some((reply, request)) = self.world.waiters.pop() {
            self.waiters.insert(reply, (request, deadline));
            self.at(deadline, Event::Deadline { reply });
        } else if let Some(entry) = self.world.leases.pop() {
            self.start_call(entry, deadline);
        }
        let gaps = match self.load.arrivals {
            Arrivals::Steady(load) => 1.0 / load,
            Arrivals::Random(load) => -(1.0 - self.rng.f64()).ln() / load,
            Arrivals::Looping(_) => return,
        };
        self.at(self.now + self.load.call.0.mul_f64(gaps / self.load.items as f64), Event::Arrive);
    }

    fn start_call(&mut self, entry: Box<Entry<usize>>, deadline: Time) {
        let ((mean, spread), stall_begins) = (self.load.call, Time(0) + SECOND);
        let stall_ends = stall_begins + self.load.stall;
        let begins =
            if (stall_begins..stall_ends).contains(&self.now) { stall_ends } else { self.now };
        let ends = begins + mean.mul_f64(1.0 + spread * (2.0 * self.rng.f64() - 1.0));
        let leaves = ends.min(deadline);
        self.at(leaves, Event::CallerLeaves { is_served: ends <= deadline });
        let returns = if self.load.stays_busy { ends } else { leaves };
        self.at(returns, Event::Return { item: entry.contents });
        self.world.leases.push(entry);
    }
}

fn assert_serves_capacity(base: Load, loads: &[f64]) {
    for &load in loads {
        for stays_busy in [false, true] {
            let steady =
                Load { arrivals: Arrivals::Steady(load), call: (base.call.0, 0.0), ..base };
            for load in [steady, Load { arrivals: Arrivals::Random(load), ..base }] {
                let load = Load { stays_busy, ..load };
                let tally = load.run();
                assert!(tally.share_of_capacity > 0.9, "{load:?}: {tally:?}");
            }
        }
    }
}

#[test]
fn overloaded_pool_serves_its_capacity_in_time() {
    assert_serves_capacity(USUAL, &[1.1, 1.3, 3.0, 10.0]);
}

#[test]
fn overloaded_pool_serves_its_capacity_with_few_items_or_slow_calls() {
    assert_serves_capacity(Load { items: 2, ..USUAL }, &[1.1, 1.3, 3.0, 10.0]);
    assert_serves_capacity(Load { call: (ms(40), 0.5), ..USUAL }, &[1.3, 3.0, 10.0]);
}

#[test]
fn overloaded_pool_serves_its_capacity_under_mixed_deadlines() {
    let mixes: [fn(&mut fastrand::Rng) -> Duration; 4] = [
        |rng| ms(rng.u64(200..800)),
        |rng| ms(rng.u64(330..370)),
        |rng| ms(if rng.bool() { 200 } else { 600 }),
        |rng| ms(if rng.u8(..20) == 0 { 60_000 } else { 300 }),
    ];
    for deadline in mixes {
        assert_serves_capacity(Load { items: 8, deadline, ..USUAL }, &[1.3, 3.0, 10.0]);
    }
}

#[test]
fn overloaded_pool_serves_its_capacity_when_deadlines_equal_its_own_timeout() {
    assert_serves_capacity(Load { items: 4, deadline: |_| 3 * SECOND, ..USUAL }, &[5.0]);
}

#[test]
fn queue_that_was_coping_loses_nobody_and_keeps_its_order() {
    for stays_busy in [false, true] {
        for stall in [Duration::ZERO, ms(300)] {
            let arrivals = Arrivals::Looping(250);
            let tally = Load { arrivals, deadline: |_| ms(200), stays_busy, stall, ..USUAL }.run();
            assert!(
                tally.lost + tally.passed_over == 0 && tally.share_of_capacity > 0.99,
                "{tally:?}"
            );
        }
    }
}

#[test]
fn few_impatient_callers_cost_the_patient_ones_nothing() {
    let deadline =
        |rng: &mut fastrand::Rng| ms(if rng.u8(..100) == 0 { rng.u64(..1200) } else { 99_000 });
    let tally = Load { arrivals: Arrivals::Looping(2000), deadline, ..USUAL }.run();
    assert!(tally.lost * 70 < tally.served && tally.share_of_capacity > 0.99, "{tally:?}");
}

#[test]
fn waiter_that_is_passed_over_keeps_its_place_and_is_served_if_it_stays() {
    let mut world = World::with_idle(1, |settings| {
        (settings.max_size, settings.ping_window) = (1, Duration::MAX);
    });
    world.ask_many(3);
    world.stall(ms(200));
    world.ask_many(2);
    world.cancel(0);
    let tickets: Vec<_> = world.waiters.iter().map(|&(reply, _)| reply).collect();
    for (pause, left) in [(0, [tickets[0], tickets[2]].as_slice()), (100, &[tickets[2]])] {
        world.stall(ms(pause));
        world.give_back(0, Verdict::Keep);
        world.poll_waiters();
        assert!(world.waiters.iter().map(|(reply, _)| reply).eq(left));
    }
    assert!(world.stats().overloaded && world.stats().passed_over == 1);
    world.stall(2 * SECOND);
    world.run(|_| {});
    assert!(!world.stats().overloaded);
}
