//! Memory, threads and wake-ups. These count the whole process, so one test runs them in turn.

use std::time::Duration;

use futures::executor::block_on;
use millpond::Pool;
use testbed::*;

#[test]
fn footprint_stays_small() {
    lending_allocates_nothing();
    waiter_costs_under_512_bytes();
    callers_who_give_up_behind_a_stuck_one_leave_nothing();
    idle_pools_cost_no_threads_and_no_wake_ups();
}

fn warm_pool(size: usize) -> Pool<Fake> {
    let pool = Pool::builder(Fake::default()).max_size(size).ping_window(Duration::MAX);
    let pool = pool.acquire_timeout(PATIENCE).build().unwrap();
    block_on(fill(&pool, size));
    pool
}

fn lending_allocates_nothing() {
    let pool = warm_pool(3);
    let take_three = || drop([(); 3].map(|()| pool.acquire_blocking().unwrap()));
    take_three();
    // Long enough to span several inspections, after which the first caller has to set the timer.
    let started = std::time::Instant::now();
    let allocations = allocation_counter::measure(|| {
        while started.elapsed() < ms(600) {
            take_three();
        }
    });
    assert_eq!(allocations.count_total, 0);
}

fn waiter_costs_under_512_bytes() {
    let pool = warm_pool(1);
    let _held = pool.acquire_blocking().unwrap();
    let allocations = allocation_counter::measure(|| {
        let mut waiters: Vec<_> = (0..70_000).map(|_| pool.acquire()).collect();
        assert!(waiters.iter_mut().all(|waiter| poll_once(waiter).is_pending()));
    });
    assert!(allocations.bytes_max / 70_000 < 512, "{allocations:?}");
    assert!(allocations.bytes_current < 100_000, "the burst's memory is given back");
}

fn callers_who_give_up_behind_a_stuck_one_leave_nothing() {
    let pool = warm_pool(1);
    let (_held, mut stuck, mut latest) =
        (pool.acquire_blocking().unwrap(), pool.acquire(), pool.acquire());
    assert!(poll_once(&mut stuck).is_pending());
    let allocations = allocation_counter::measure(|| {
        for _ in 0..50_000 {
            let mut next = pool.acquire();
            assert!(poll_once(&mut next).is_pending());
            latest = next;
        }
    });
    assert!(allocations.bytes_max < 300_000, "{allocations:?}");
}

/// The threads, and how often those other than this one have been put to sleep.
fn threads_and_wake_ups() -> (usize, u64) {
    let own = std::fs::read_link("/proc/thread-self").unwrap();
    let threads: Vec<_> =
        std::fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap).collect();
    let others = threads.iter().filter(|thread| Some(&*thread.file_name()) != own.file_name());
    let sleeps = others.map(|thread| {
        let status = std::fs::read_to_string(thread.path().join("status")).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<u64>().unwrap()
    });
    (threads.len(), sleeps.sum())
}

fn idle_pools_cost_no_threads_and_no_wake_ups() {
    let (threads, _) = threads_and_wake_ups();
    let _pools: Vec<_> = (0..1000).map(|_| warm_pool(1)).collect();
    block_on(async {
        eventually!({
            let before = threads_and_wake_ups();
            std::thread::sleep(ms(1000));
            threads_and_wake_ups() == (threads, before.1)
        })
    });
}
