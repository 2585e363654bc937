use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Ask(Option<u64>),
    Try,
    Poll,
    Cancel(Index),
    Return(Index, Condition),
    TurnDown(Index),
    Detach(Index),
    Finish(Index, Option<bool>),
    Pass(u64),
    Resize(usize),
    Invalidate,
}

fn step() -> impl Strategy<Value = Step> {
    use Condition::*;
    let index = any::<Index>;
    let condition = select(&[Clean, Clean, Clean, Clean, Dirty, Broken, RetireAll][..]);
    prop_oneof![
        6 => proptest::option::weighted(0.3, 0..5000_u64).prop_map(Step::Ask),
        1 => Just(Step::Try),
        4 => Just(Step::Poll),
        2 => index().prop_map(Step::Cancel),
        5 => (index(), condition).prop_map(|(index, condition)| Step::Return(index, condition)),
        1 => index().prop_map(Step::TurnDown),
        1 => index().prop_map(Step::Detach),
        8 => (index(), proptest::option::weighted(0.2, any::<bool>())).prop_map(|(i, f)| Step::Finish(i, f)),
        4 => select(&[1, 20, 60, 600, 1500, 4000][..]).prop_map(Step::Pass),
        1 => (2..7_usize).prop_map(Step::Resize),
        1 => Just(Step::Invalidate),
    ]
}

fn world() -> impl Strategy<Value = (usize, usize, u64, u64, usize)> {
    (2..6_usize, 0..3_usize, select(&[0, 500][..]), select(&[2000, 60_000][..]), 1..4_usize)
}

fn play(
    (max, min, window, life, creates): (usize, usize, u64, u64, usize),
    steps: &[Step],
) -> World {
    let mut world = World::new(|settings| {
        (settings.max_size, settings.min_size, settings.max_concurrent_creates) =
            (max, min, creates);
        (settings.ping_window, settings.max_lifetime) = (ms(window), ms(life));
        (settings.idle_timeout, settings.keepalive) = (ms(3000), ms(1000));
    });
    for step in steps {
        let size_before = world.stats().size;
        apply(&mut world, step);
        check(&mut world, size_before);
    }
    world
}

fn apply(world: &mut World, step: &Step) {
    let pick = |index: &Index, len: usize| (len > 0).then(|| index.index(len));
    match step {
        Step::Ask(own) => world.ask(own.map_or(Wait::Default, |own| Wait::Within(ms(own)))),
        Step::Try => world.ask(Wait::UnlessAllLeased),
        Step::Poll => world.poll_waiters(),
        Step::Pass(span) => world.pass(ms(*span), |_| {}),
        Step::Resize(max) => world.run(|state| state.handle_resize(*max)).unwrap(),
        Step::Invalidate => world.run(State::handle_invalidate),
        Step::Cancel(index) => {
            let Some(index) = pick(index, world.waiters.len()) else { return };
            world.cancel(index);
        }
        Step::Return(index, condition) => {
            let Some(index) = pick(index, world.leases.len()) else { return };
            world.give_back(index, (*condition).into());
        }
        Step::TurnDown(index) => {
            let Some(index) = pick(index, world.leases.len()) else { return };
            let entry = world.leases.remove(index);
            world.turn_down(entry, Verdict::Reset, Request::new(Location::caller(), Wait::Default));
        }
        Step::Detach(index) => {
            let Some(index) = pick(index, world.leases.len()) else { return };
            let slot = world.leases.remove(index).slot;
            world.run(|state| state.handle_detached(slot));
        }
        Step::Finish(index, failure) => {
            let Some(index) = pick(index, world.jobs.len()) else { return };
            world.finish(index, *failure);
        }
    }
}

fn check(world: &mut World, size_before: usize) {
    let stats = world.stats();
    let handed = world.answers.values().filter(|answer| answer.is_ok()).count();
    // Counted outside the state: every slot is with a job, a holder, a waiter or the idle list.
    assert_eq!(stats.size, world.jobs.len() + world.leases.len() + handed + world.state.idle.len());
    assert_eq!(
        stats.size,
        stats.idle + stats.leased + stats.creating + stats.checking + stats.closing
    );
    assert_eq!(stats.waiting, world.waiters.len() - world.answers.len());
    assert_eq!(stats.leased, world.leases.len() + handed);
    assert!(stats.size <= stats.max_size.max(size_before), "grew past the bound");
    assert!(stats.creating <= world.state.settings.max_concurrent_creates);
    assert!(world.state.idle.iter().is_sorted_by_key(|entry| entry.last_used));
    assert!(world.state.queue.iter().is_sorted_by_key(|waiter| waiter.ticket), "unfair order");
    for waiter in world.state.queue.iter() {
        assert!(world.alarm <= waiter.deadline, "nothing will time this waiter out");
    }
    if stats.waiting > 0 && !world.state.backoff.is_failing() && !world.state.overload.is_paused() {
        assert!(
            stats.size >= stats.max_size || !world.jobs.is_empty(),
            "a waiter beside a free slot"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_leaves_full_capacity(settings in world(), steps in prop::collection::vec(step(), 0..120)) {
        let mut world = play(settings, &steps);
        while !world.waiters.is_empty() {
            world.cancel(0);
        }
        world.give_all_back();
        world.settle(None);
        // An outage may refuse callers until the next try.
        world.rest(SECOND);
        let max = world.stats().max_size;
        world.ask_many(max + 1);
        world.settle(None);
        world.rest(ms(1100));
        prop_assert_eq!((world.leases.len(), world.waiters.len()), (max, 1));
    }

    #[test]
    fn any_history_comes_to_rest_at_min_size(settings in world(), steps in prop::collection::vec(step(), 0..120)) {
        let mut world = play((settings.0, settings.1, settings.2, u64::MAX, settings.4), &steps);
        world.poll_waiters();
        world.stall(ms(6000));
        world.settle(None);
        world.give_all_back();
        world.settle(None);
        world.rest(ms(6000));
        prop_assert_eq!((world.stats().size, world.waiters.len()), (settings.1, 0));
    }

    #[test]
    fn any_history_drains_closing_each_item_once(settings in world(), steps in prop::collection::vec(step(), 0..120)) {
        let mut world = play(settings, &steps);
        world.run(State::handle_close);
        world.give_all_back();
        world.settle(None);
        let stats = world.stats();
        prop_assert!(world.state.is_drained() && world.waiters.is_empty());
        prop_assert_eq!(stats.closed.total() + stats.detached, world.made as u64);
    }
}
