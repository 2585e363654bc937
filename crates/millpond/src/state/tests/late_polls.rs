//! Callers whose futures are polled long after the pool has answered them.

use super::*;

#[test]
fn item_that_outlasts_its_window_with_an_unpolled_waiter_is_pinged() {
    let mut world = World::new(|_| {});
    world.ask_many(1);
    world.finish(0, None);
    world.pass(SECOND, |_| {});
    world.poll_waiters();
    assert!(matches!(world.jobs[0], Job::Ping(_)));
    world.finish(0, None);
    world.pass(ms(499), |_| {});
    world.poll_waiters();
    assert_eq!(world.leased_items(), [0], "or a slow executor would starve");
}

#[test]
fn waiter_that_was_served_in_time_and_polled_late_does_not_time_out() {
    let mut world = World::new(|_| {});
    world.ask_many(1);
    world.finish(0, None);
    world.pass(4 * SECOND, |_| {});
    world.poll_waiters();
    world.stall(ms(30));
    world.settle(None);
    assert_eq!((world.leased_items(), world.errors.len()), (vec![0], 0));
}

#[test]
fn waiter_is_served_however_often_its_item_goes_bad_before_its_poll() {
    let mut world = World::new(|_| {});
    world.ask_many(1);
    for round in 0..10 {
        while !world.jobs.is_empty() {
            world.finish(0, None);
        }
        world.pass(10 * SECOND, |_| {});
        if round < 9 {
            world.run(State::handle_invalidate);
        }
        world.poll_waiters();
        world.stall(2 * SECOND);
    }
    world.settle(None);
    assert_eq!((world.leases.len(), world.stats().timeouts), (1, 0));
}

#[test]
fn waiter_that_is_always_polled_late_gets_an_item_after_one_more_ping() {
    let mut world = World::new(|_| {});
    world.ask_many(1);
    for _ in 0..2 {
        world.finish(0, None);
        world.pass(10 * SECOND, |_| {});
        world.poll_waiters();
    }
    assert_eq!(world.leased_items(), [0]);
}

#[test]
fn timeout_seen_late_starts_over_while_the_pool_moves_and_stands_once_it_is_stuck() {
    let mut world = World::with_idle(1, |settings| {
        (settings.max_size, settings.ping_window) = (1, Duration::MAX);
    });
    world.ask_many(6);
    for _ in 0..3 {
        world.pass(4 * SECOND, |_| {});
        world.poll_waiters();
        world.give_back(0, Verdict::Keep);
        world.poll_waiters();
        assert_eq!((world.leases.len(), world.errors.len()), (1, 0));
    }
    for errors in [0, 2] {
        world.pass(4 * SECOND, |_| {});
        world.poll_waiters();
        assert_eq!(world.stats().timeouts, errors);
    }
}
