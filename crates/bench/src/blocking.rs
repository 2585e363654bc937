//! `acquire_blocking` from plain threads, beside r2d2.

use std::convert::Infallible;
use std::ops::Deref;
use std::time::{Duration, Instant};

use crate::bare::{Seven, ours};
use crate::entrant;
use crate::harness::{Bench, Entrant, On};

impl r2d2::ManageConnection for Seven {
    type Connection = u64;
    type Error = Infallible;

    fn connect(&self) -> Result<u64, Infallible> {
        Ok(7)
    }

    fn is_valid(&self, _: &mut u64) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

/// About as long as a quick query blocks its thread.
pub const QUERY: Duration = Duration::from_micros(200);

pub fn r2d2(size: usize) -> r2d2::Pool<Seven> {
    r2d2::Pool::builder().max_size(size as u32).build(Seven).unwrap()
}

pub fn hold(item: impl Deref<Target = u64>, span: Duration) {
    assert_eq!(*item, 7);
    if !span.is_zero() {
        std::thread::sleep(span);
    }
}

/// Samples the longest that any of 8 threads waits, in 100 turns each.
fn longest_wait<Lease: Deref<Target = u64>>(
    name: &str,
    acquire: impl Fn() -> Lease + Sync + 'static,
) -> Entrant {
    let sample = move || {
        let turn = |_| {
            let (asked, item) = (Instant::now(), acquire());
            let waited = asked.elapsed();
            hold(item, QUERY);
            waited
        };
        std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| (0..100).map(&turn).max().unwrap()));
            threads
                .map(|thread| thread.join().unwrap().as_nanos() as f64)
                .into_iter()
                .fold(0.0, f64::max)
        })
    };
    Entrant(name.into(), Box::new(sample))
}

pub fn run(bench: &mut Bench) {
    bench.section("Blocking");
    for (title, threads, size, span) in [
        ("1 thread", 1, 16, Duration::ZERO),
        ("8 threads on 2 items", 8, 2, Duration::ZERO),
        ("8 threads on 2 items, each held for 200 µs", 8, 2, QUERY),
    ] {
        let load = (On::Threads, threads);
        bench.row(title, None, || {
            vec![
                entrant!("", load, ours(size), |pool, _| hold(
                    pool.acquire_blocking().unwrap(),
                    span
                )),
                entrant!("r2d2", load, r2d2(size), |pool, _| hold(pool.get().unwrap(), span)),
            ]
        });
    }
    bench.row("longest wait, 8 on 2, each held for 200 µs", None, || {
        let (ours, r2d2) = (ours(2), r2d2(2));
        vec![
            longest_wait("", move || ours.acquire_blocking().unwrap()),
            longest_wait("r2d2", move || r2d2.get().unwrap()),
        ]
    });
}
