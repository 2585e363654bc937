//! The same work on a large pool and on a small one. A ratio near 1 is flat.

use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use testbed::poll_once;

use crate::bare::ours;
use crate::entrant;
use crate::harness::{Bench, Entrant, On, TOKIO};

/// Each operation takes one more item than a thread's cell holds, so it reaches the idle list.
fn items(size: usize) -> Entrant {
    let pool = ours(size);
    let held = TOKIO.block_on(try_join_all((0..size).map(|_| pool.acquire())));
    let mut held = held.unwrap();
    held.truncate(size / 2);
    entrant!(&format!("{size} items"), (On::Tokio, 1), (pool, Arc::new(held)), |(pool, _), _| {
        let both = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
        assert_eq!(*both.0 + *both.1, 14);
    })
}

/// Each waiter joins the queue, and is then served in order or cancelled in random order.
fn waiters(count: usize, cancel: bool) -> Entrant {
    let pool = ours(1);
    let sample = move || {
        let mut order: Vec<_> = (0..count).collect();
        if cancel {
            fastrand::Rng::with_seed(1).shuffle(&mut order);
        }
        let started = Instant::now();
        for _ in 0..500_000 / count {
            let mut held = Some(pool.acquire_blocking().unwrap());
            let mut queue: Vec<_> = (0..count).map(|_| Some(pool.acquire())).collect();
            assert!(queue.iter_mut().flatten().all(|waiter| poll_once(waiter).is_pending()));
            held.take_if(|_| !cancel);
            for waiter in order.iter().filter_map(|&index| queue[index].take()) {
                if !cancel {
                    assert_eq!(*smol::future::block_on(waiter).unwrap(), 7);
                }
            }
        }
        started.elapsed().as_nanos() as f64 / 500_000.0
    };
    Entrant(format!("{count} waiters"), Box::new(sample))
}

pub fn run(bench: &mut Bench) {
    bench.section("Growth");
    bench.row("two leases from 10,000 items", None, || vec![items(10_000), items(10)]);
    bench.row("serving 100,000 waiters", None, || {
        vec![waiters(100_000, false), waiters(100, false)]
    });
    bench.row("cancelling 100,000 waiters at random", None, || {
        vec![waiters(100_000, true), waiters(100, true)]
    });
}
