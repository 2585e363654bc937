//! Rules that matter only when two things happen at once.

use super::*;

#[test]
fn gate_is_open_only_while_the_state_has_no_say() {
    let is_open = |world: &World| world.state.gate().1;
    let closers: [fn(&mut World); 4] = [
        |world| world.ask_many(1),
        |world| world.rest(SECOND),
        |world| world.run(State::handle_close),
        |world| world.run(|state| state.handle_resize(1)).unwrap(),
    ];
    for shut in closers {
        let mut world = World::with_idle(2, |settings| settings.max_size = 2);
        world.ask_many(2);
        assert!(is_open(&world));
        shut(&mut world);
        assert!(!is_open(&world));
    }
}

#[test]
fn waiter_inherits_no_item_that_is_stale_or_surplus() {
    let spoilers: [fn(&mut World); 3] = [
        |world| world.pass(ms(600), |_| {}),
        |world| world.run(State::handle_invalidate),
        |world| world.run(|state| state.handle_resize(1)).unwrap(),
    ];
    for spoil in spoilers {
        let mut world = World::with_idle(2, |settings| settings.max_size = 2);
        world.ask_many(3);
        spoil(&mut world);
        world.ask_many(1);
        world.give_back(0, Verdict::Keep);
        assert!(world.answers.is_empty());
    }
}

#[test]
fn shrinking_closes_no_more_than_the_surplus() {
    let mut world = World::with_idle(6, |_| {});
    world.run(|state| state.handle_resize(4)).unwrap();
    assert_eq!((world.stats().closing, world.stats().idle), (2, 4));
}

#[test]
fn items_being_made_are_not_yet_surplus() {
    let mut world = World::with_idle(1, |settings| settings.max_size = 3);
    world.ask_many(3);
    world.give_back(0, Verdict::Keep);
    world.poll_waiters();
    assert_eq!((world.leased_items(), world.stats().closing), (vec![0], 0));
}

#[test]
fn only_a_dead_item_casts_doubt_on_the_others() {
    let mut world = World::with_idle(3, |_| {});
    world.ask_many(1);
    world.give_back(0, Verdict::Close(CloseReason::Discarded));
    assert_eq!(world.stats().idle, 2);
}

#[test]
fn item_found_dead_is_a_failed_create_only_if_new_and_young() {
    for (was_used, age) in [(true, Duration::ZERO), (false, ms(100))] {
        let mut world = World::new(|_| {});
        world.ask_many(1);
        world.settle(None);
        if was_used {
            world.give_all_back();
            world.ask_many(1);
        }
        world.rest(age);
        let (dead, request) =
            (world.leases.remove(0), Request::new(Location::caller(), Wait::Default));
        world.turn_down(dead, Verdict::Close(CloseReason::Broken), request);
        assert_eq!((world.stats().failed_creates, world.stats().created), (0, 1));
    }
}

#[test]
fn turning_an_item_down_does_not_restart_the_timeout() {
    let mut world = World::with_idle(1, |settings| settings.max_size = 1);
    world.ask_many(2);
    world.stall(2 * SECOND);
    world.give_back(0, Verdict::Keep);
    world.finish(0, None);
    world.run(State::handle_invalidate);
    world.poll_waiters();
    world.stall(ms(1010));
    assert_eq!(world.errors.len(), 1);
}

#[test]
fn timeout_blames_what_holds_most_of_the_slots() {
    for (resetting, creating, kind) in
        [(1, 0, ErrorKind::AllLeased), (2, 0, ErrorKind::Connecting), (0, 1, ErrorKind::Connecting)]
    {
        let mut world = World::with_idle(4 - creating, |settings| settings.max_size = 4);
        world.ask_many(5);
        (0..resetting).for_each(|_| world.give_back(0, Verdict::Reset));
        assert_eq!(world.state.obstacle(), kind);
    }
}

#[test]
fn warm_up_raises_the_floor_only_while_it_runs_and_ignores_earlier_failures() {
    let mut world = World::new(|_| {});
    world.ask_many(1);
    world.settle(Some(true));
    let earlier = world.run(State::handle_warm_up_start);
    assert!(matches!(world.state.poll_warm_up(earlier), WarmUp::Waiting { items: 0, .. }));
    world.rest(SECOND);
    assert!(matches!(world.state.poll_warm_up(earlier), WarmUp::Done(Ok(()))));
    world.run(State::handle_warm_up_end);
    world.rest(201 * SECOND);
    assert_eq!(world.stats().size, 0);
}

#[test]
fn successor_made_ahead_of_need_is_the_only_extra_item() {
    let mut world =
        World::new(|settings| (settings.min_size, settings.max_lifetime) = (1, 10 * SECOND));
    world.settle(None);
    world.pass(100 * SECOND, |world| {
        world.settle(None);
        assert!((1..=2).contains(&world.stats().idle));
    });
    assert!((11..=13).contains(&world.made), "{}", world.made);
}

#[test]
fn busy_pool_is_inspected_four_times_a_second_and_a_huge_one_less_often() {
    for (size, inspections) in [(1, 40), (25_000, 20)] {
        let mut world =
            World::new(|settings| (settings.min_size, settings.max_size) = (size, size));
        world.settle(None);
        world.rest(SECOND);
        world.ticks = 0;
        for _ in 0..1000 {
            world.run(|_| {});
            world.rest(ms(10));
        }
        assert_eq!(world.ticks, inspections);
    }
}

#[test]
fn item_that_dies_at_birth_casts_doubt_like_any_other() {
    let mut world = World::new(|settings| settings.min_size = 3);
    world.settle(None);
    world.ask_many(1);
    let request = Request::new(Location::caller(), Wait::Default);
    let dead = world.leases.remove(0);
    world.turn_down(dead, Verdict::Close(CloseReason::Broken), request);
    assert_eq!((world.stats().checking, world.stats().failed_creates), (2, 1));
}
