use super::*;

#[test]
fn waiter_times_out_no_earlier_than_asked_and_soon_after() {
    let mut world = World::new(|settings| settings.max_size = 1);
    world.ask_many(2);
    world.ask(Wait::Within(SECOND));
    world.settle(None);
    world.stall(SECOND);
    assert!(world.errors.is_empty());
    world.stall(ms(10));
    assert_eq!(world.errors.len(), 1);
    world.stall(ms(2000));
    assert_eq!(world.errors[1].timeout, Some(3 * SECOND));
    assert_eq!((world.stats().timeouts, world.stats().time_waited), (2, ms(4020)));
}

#[test]
fn use_does_not_renew_the_ping_window() {
    let mut world = World::with_idle(1, |_| {});
    for _ in 0..4 {
        world.rest(ms(120));
        world.ask_many(1);
        world.give_back(0, Verdict::Keep);
    }
    world.rest(ms(20));
    world.ask_many(1);
    assert!(matches!(world.jobs[0], Job::Ping(_)));
}

#[test]
fn slow_ping_earns_a_second_chance_after_50_ms() {
    let mut world = World::with_idle(2, |_| {});
    world.rest(SECOND);
    world.ask_many(1);
    world.stall(ms(49));
    assert_eq!(world.stats().checking, 1);
    world.stall(ms(1));
    assert_eq!((world.stats().checking, world.stats().creating), (2, 0));
    world.stall(ms(50));
    assert_eq!(world.stats().creating, 1);
}

#[test]
fn slow_create_earns_a_second_chance_after_a_second() {
    let mut world = World::new(|_| {});
    world.ask_many(1);
    world.stall(ms(999));
    assert_eq!(world.jobs.len(), 1);
    world.stall(ms(1));
    world.finish(1, None);
    world.poll_waiters();
    assert_eq!(world.leases.len(), 1);
}

#[test]
fn one_dead_item_has_the_idle_pinged_and_ends_the_window_of_the_leased() {
    let mut world = World::with_idle(5, |_| {});
    world.ask_many(2);
    world.give_back(0, Verdict::Close(CloseReason::Broken));
    assert_eq!(world.stats().checking, 3);
    world.give_back(0, Verdict::Keep);
    world.ask_many(1);
    assert!(world.leases.is_empty());
}

#[test]
fn retired_item_does_not_retire_its_successors() {
    let mut world = World::with_idle(2, |_| {});
    world.ask_many(2);
    world.give_back(0, Verdict::Close(CloseReason::Invalidated));
    world.ask_many(1);
    world.settle(None);
    world.give_back(1, Verdict::Keep);
    world.give_back(0, Verdict::Close(CloseReason::Invalidated));
    assert_eq!(world.stats().idle, 1);
}

#[test]
fn backoff_is_short_at_first_and_a_second_at_most() {
    let mut world = World::new(|settings| settings.min_size = 16);
    world.settle(Some(false));
    assert_eq!(world.stats().failed_creates, 8);
    let mut attempts = vec![world.now];
    world.pass(60 * SECOND, |world| {
        assert!(world.jobs.len() <= 1);
        attempts.extend(world.jobs.front().map(|_| world.now));
        world.settle(Some(false));
    });
    let gaps: Vec<_> = attempts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!((ms(25)..=ms(50)).contains(&gaps[0]));
    assert!(gaps[5..].iter().all(|gap| (ms(500)..=SECOND).contains(gap)));
    assert_ne!(gaps[6], gaps[7], "no jitter");
}

#[test]
fn lasting_outage_fails_callers_unless_they_chose_a_timeout() {
    let mut world = World::new(|_| {});
    world.ask(Wait::Within(60 * SECOND));
    world.settle(Some(false));
    world.pass(3 * SECOND, |world| world.settle(Some(false)));
    world.ask_many(1);
    world.pass(SECOND, |world| world.settle(Some(false)));
    assert_eq!((world.errors[0].kind, world.errors[0].timeout), (ErrorKind::BackendFailing, None));
    assert_eq!(world.waiters.len(), 1);
    world.pass(SECOND, |world| world.settle(Some(true)));
    assert_eq!(world.errors.len(), 2);
}

#[test]
fn failure_long_after_the_last_has_not_lasted() {
    let mut world = World::new(|_| {});
    world.ask(Wait::Within(ms(10)));
    world.settle(Some(false));
    world.rest(60 * SECOND);
    assert_eq!(world.made, 0, "creates stop when nothing needs them");
    world.ask_many(1);
    world.settle(Some(false));
    world.rest(ms(50));
    assert_eq!(world.leases.len(), 1);
}

#[test]
fn create_error_fails_nobody_while_the_pool_has_an_item() {
    let mut world = World::with_idle(1, |_| {});
    world.ask_many(2);
    world.settle(Some(true));
    assert!(world.state.wants_back(&world.leases[0]));
    world.give_back(0, Verdict::Keep);
    world.poll_waiters();
    assert_eq!((world.leased_items(), world.errors.len()), (vec![0], 0));
}

#[test]
fn old_backend_error_is_not_blamed_for_a_new_timeout() {
    let mut world = World::new(|settings| settings.max_size = 1);
    world.ask_many(1);
    world.settle(Some(false));
    world.rest(SECOND);
    for expect_cause in [true, false] {
        world.ask_many(1);
        world.rest(60 * SECOND);
        assert_eq!(world.errors.pop().unwrap().snapshot.cause.is_some(), expect_cause);
    }
}

#[test]
fn light_load_lets_all_but_one_item_idle_out() {
    let mut world = World::with_idle(5, |_| {});
    for _ in 0..201 {
        assert_eq!(world.stats().size > 1, world.now < Time(0) + 200 * SECOND);
        world.rest(SECOND);
        world.ask_many(1);
        world.settle(None);
        world.give_all_back();
    }
    assert_eq!((world.made, world.stats().closed[CloseReason::Idle]), (5, 4));
}

#[test]
fn ageing_item_gets_its_successor_before_it_expires() {
    let mut world = World::new(|settings| settings.min_size = 1);
    world.settle(None);
    let expires = world.state.idle.most_recent().unwrap().freshness.expires() - world.now;
    assert!((27 * 60 * SECOND..30 * 60 * SECOND).contains(&expires));
    world.rest(expires - 6 * SECOND);
    assert_eq!(world.made, 1);
    world.rest(2 * SECOND);
    assert_eq!((world.made, world.stats().closed[CloseReason::Expired]), (2, 0));
    world.rest(5 * SECOND);
    assert_eq!((world.made, world.stats().size), (2, 1));
}

#[test]
fn idle_pool_sleeps() {
    let mut world = World::with_idle(3, |_| {});
    world.rest(59 * SECOND);
    assert_eq!(world.ticks, 1);
    world.rest(200 * SECOND);
    assert_eq!((world.stats().size, world.alarm), (0, Time::NEVER));
}

#[test]
fn each_long_lease_is_warned_of_once() {
    let mut world = World::with_idle(1, |_| {});
    for warnings in 0..2 {
        world.ask_many(1);
        world.settle(None);
        world.rest(ms(29_999));
        assert_eq!(world.warnings, warnings);
        world.rest(ms(1));
        assert_eq!(world.warnings, warnings + 1);
        world.ask_many(1);
        world.settle(None);
        world.give_back(1, Verdict::Close(CloseReason::Discarded));
        world.rest(90 * SECOND);
        world.give_all_back();
    }
    assert_eq!(world.warnings, 2);
}

#[test]
fn holder_is_asked_for_its_item_only_when_nothing_else_will_do() {
    let mut world = World::with_idle(1, |settings| settings.max_size = 2);
    world.ask_many(1);
    let is_wanted = |world: &World| world.state.wants_back(&world.leases[0]);
    assert!(!is_wanted(&world));
    world.ask_many(1);
    assert!(!is_wanted(&world), "a create is under way");
    world.stall(SECOND);
    world.ask_many(1);
    assert!(is_wanted(&world));
    world.stall(4 * SECOND);
    assert!(!is_wanted(&world));
    world.run(State::handle_invalidate);
    assert!(is_wanted(&world));
}

#[test]
fn order_and_deadlines_survive_mass_cancellation() {
    let mut world = World::with_idle(1, |settings| settings.max_size = 1);
    world.ask_many(3001);
    world.stall(SECOND);
    let mut rng = fastrand::Rng::with_seed(1);
    while world.waiters.len() > 10 {
        world.cancel(rng.usize(1..world.waiters.len() - 1));
    }
    for _ in 0..5 {
        let next = world.waiters[0].0;
        world.give_back(0, Verdict::Keep);
        world.settle(None);
        assert!(world.waiters[0].0 > next && world.leases.len() == 1);
    }
    world.stall(3 * SECOND);
    assert_eq!((world.errors.len(), world.stats().waits), (5, 3001));
}

#[test]
fn items_that_die_before_their_first_use_count_as_failed_creates() {
    let mut world = World::new(|_| {});
    let hang_up = |world: &mut World| {
        world.settle(None);
        if let Some(entry) = world.leases.pop() {
            let request = Request::new(Location::caller(), Wait::Within(60 * SECOND));
            world.turn_down(entry, Verdict::Close(CloseReason::Broken), request);
        }
        world.settle(None);
    };
    world.ask_many(1);
    hang_up(&mut world);
    world.pass(3 * SECOND, hang_up);
    assert!((6..12).contains(&world.made), "{}", world.made);
    assert_eq!(world.state.obstacle(), ErrorKind::BackendFailing);
}

#[test]
fn quick_pings_do_not_each_wake_the_timer() {
    let mut world = World::with_idle(2, |settings| settings.ping_window = Duration::ZERO);
    for _ in 0..100 {
        let set_for = world.alarm;
        world.ask_many(1);
        world.settle(None);
        world.give_all_back();
        if world.alarm != set_for {
            // The timer wakes to read its new deadline, and by then the ping is over.
            world.ticks += 1;
            world.alarm = world.run(State::handle_timer);
        }
    }
    assert_eq!(world.ticks, 1);
}

#[test]
fn pool_grows_when_waits_behind_resets_add_up_and_not_when_they_are_rare() {
    for (pause, size) in [(Duration::ZERO, 2), (ms(100), 1)] {
        let mut world = World::with_idle(1, |_| {});
        world.ask_many(1);
        for _ in 0..8 {
            world.give_back(0, Verdict::Reset);
            world.ask_many(1);
            world.stall(ms(10));
            world.settle(None);
            world.rest(pause);
        }
        assert_eq!(world.stats().size, size);
    }
}

#[test]
fn callers_fail_at_once_after_outage_timeout_and_the_pool_keeps_probing() {
    let mut world = World::new(|settings| settings.outage_timeout = Some(ms(200)));
    world.ask_many(1);
    world.settle(Some(false));
    world.pass(ms(199), |world| world.settle(Some(false)));
    assert!(world.errors.is_empty());
    world.pass(ms(300), |world| world.settle(Some(false)));
    assert_eq!(world.errors.len(), 1);

    let mut queued = 0;
    for _ in 0..1000 {
        world.ask_many(1);
        queued += world.waiters.len();
        world.settle(Some(false));
        world.pass(ms(10), |world| world.settle(Some(false)));
    }
    assert!(queued <= 1 && world.errors.len() == 1001, "{queued} had to wait");
    assert!((10..25).contains(&world.stats().failed_creates));
    world.ask_many(1);
    world.rest(SECOND);
    assert_eq!(world.stats().idle, 1, "the refused caller left no waiter to cause this");
}

#[test]
fn stale_outage_fails_nobody() {
    for quiet in [ms(1001), 60 * SECOND] {
        let mut world = World::new(|settings| settings.outage_timeout = Some(Duration::ZERO));
        world.ask_many(1);
        world.settle(Some(false));
        world.rest(quiet);
        world.ask_many(2);
        world.settle(None);
        assert_eq!((world.errors.len(), world.leases.len()), (1, 2));
    }
}

#[test]
fn probe_that_hangs_does_not_hide_a_recovery() {
    let mut world = World::new(|settings| settings.outage_timeout = Some(Duration::ZERO));
    world.ask_many(1);
    world.settle(Some(false));
    world.ask_many(1);
    world.stall(ms(1050));
    world.finish(1, None);
    world.ask_many(1);
    assert_eq!((world.errors.len(), world.leases.len()), (2, 1));
}
