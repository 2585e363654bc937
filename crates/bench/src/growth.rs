//! The same work on a large pool and on a small one. A ratio near 1 is flat.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use smol::future::block_on;
use testbed::poll_once;

use crate::bare::{deadpool, ours};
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

/// What becomes of the waiters, once all have joined the queue.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Served,
    OldestCancelled,
    NewestCancelled,
    AnyCancelled,
}

/// `acquire` is that of a pool of one item.
fn waiters<Waiter, Lease, E>(
    name: &str,
    (count, fate): (usize, Fate),
    acquire: impl Fn() -> Waiter + 'static,
) -> Entrant
where
    Waiter: Future<Output = Result<Lease, E>> + Unpin,
    Lease: Deref<Target = u64>,
    E: Debug,
{
    let mut order: Vec<_> = (0..count).collect();
    match fate {
        Fate::Served | Fate::OldestCancelled => {}
        Fate::NewestCancelled => order.reverse(),
        Fate::AnyCancelled => fastrand::Rng::with_seed(1).shuffle(&mut order),
    }
    let sample = move || {
        let started = Instant::now();
        for _ in 0..500_000 / count {
            let mut held = Some(block_on(acquire()).unwrap());
            let mut queue: Vec<_> = (0..count).map(|_| Some(acquire())).collect();
            assert!(queue.iter_mut().flatten().all(|waiter| poll_once(waiter).is_pending()));
            held.take_if(|_| fate == Fate::Served);
            for waiter in order.iter().filter_map(|&index| queue[index].take()) {
                if fate == Fate::Served {
                    assert_eq!(*block_on(waiter).unwrap(), 7);
                }
            }
        }
        started.elapsed().as_nanos() as f64 / 500_000.0
    };
    Entrant(name.into(), Box::new(sample))
}

pub fn run(bench: &mut Bench) {
    // Leaked, since the futures borrow them.
    let (ours, deadpool) = &*Box::leak(Box::new((ours(1), deadpool(1))));
    let in_ours = |count, fate| waiters("100 waiters", (count, fate), || ours.acquire());
    let in_deadpool =
        |count| waiters("deadpool", (count, Fate::AnyCancelled), || Box::pin(deadpool.get()));

    bench.section("Growth");
    bench.row("two leases from 10,000 items", None, || vec![items(10_000), items(10)]);
    for (title, fate) in [
        ("serving 100,000 waiters", Fate::Served),
        ("cancelling 100,000, oldest first", Fate::OldestCancelled),
        ("cancelling 100,000, newest first", Fate::NewestCancelled),
        ("cancelling 100,000 at random", Fate::AnyCancelled),
    ] {
        bench.row(title, None, || vec![in_ours(100_000, fate), in_ours(100, fate)]);
    }
    for (title, count) in [("100", 100), ("100,000", 100_000)] {
        bench.row(&format!("cancelling {title} at random, beside a peer"), None, || {
            vec![in_ours(count, Fate::AnyCancelled), in_deadpool(count)]
        });
    }
}
