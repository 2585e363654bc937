//! Acquire and return alone, on an item that is just a number.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use metrics::histogram;
use tokio::task::yield_now;

use crate::harness::{Bench, Entrant, On};
use crate::{entrant, turnstile};

pub struct Seven;

impl millpond::Resource for Seven {
    type Item = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(7)
    }
}

impl deadpool::managed::Manager for Seven {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(7)
    }

    async fn recycle(
        &self,
        _: &mut u64,
        _: &deadpool::managed::Metrics,
    ) -> deadpool::managed::RecycleResult<Infallible> {
        Ok(())
    }
}

impl bb8::ManageConnection for Seven {
    type Connection = u64;
    type Error = Infallible;

    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(7)
    }

    async fn is_valid(&self, _: &mut u64) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

#[mobc::async_trait]
impl mobc::Manager for Seven {
    type Connection = u64;
    type Error = Infallible;

    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(7)
    }

    async fn check(&self, item: u64) -> Result<u64, Infallible> {
        Ok(item)
    }
}

impl asyncband::pool::ManageObject for Seven {
    type Object = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(7)
    }

    async fn is_recyclable(
        &self,
        _: &mut u64,
        _: &asyncband::pool::ObjectStatus,
    ) -> Result<(), Infallible> {
        Ok(())
    }
}

pub fn ours(size: usize) -> millpond::Pool<Seven> {
    millpond::Pool::builder(Seven).max_size(size).build().unwrap()
}

pub fn deadpool(size: usize) -> deadpool::managed::Pool<Seven> {
    deadpool::managed::Pool::builder(Seven).max_size(size).build().unwrap()
}

fn asyncband(size: usize) -> Arc<asyncband::pool::bounded::Pool<Seven>> {
    asyncband::pool::bounded::Pool::new(asyncband::pool::bounded::PoolConfig::new(size), Seven)
}

/// The fastest peer, recording the two times that ours does.
fn timed_by_hand() -> Entrant {
    let handles = (asyncband(16), histogram!("wait_time"), histogram!("use_time"));
    entrant!("asyncband", (On::Tokio, 1), handles, |(pool, wait_time, use_time), _| {
        let asked = Instant::now();
        let item = pool.get().await.unwrap();
        let lent = Instant::now();
        wait_time.record(lent - asked);
        assert_eq!(*item, 7);
        use_time.record(lent.elapsed());
    })
}

/// Ours first. bb8 and mobc need tokio, so they sit out the other runtimes.
fn field(load: (On, usize), size: usize, yields: bool) -> Vec<Entrant> {
    macro_rules! cycle {
        ($name:literal, $pool:expr, $get:ident) => {
            entrant!($name, load, $pool, |pool, _| {
                let item = pool.$get().await.unwrap();
                assert_eq!(*item, 7);
                if yields {
                    yield_now().await;
                }
            })
        };
    }
    let mut field = vec![
        cycle!("", ours(size), acquire),
        cycle!("asyncband", asyncband(size), get),
        cycle!("deadpool", deadpool(size), get),
    ];
    if !matches!(load.0, On::AsyncStd | On::Smol) {
        let _context = load.0.home().enter();
        field.push(cycle!(
            "bb8",
            bb8::Pool::builder().max_size(size as u32).build_unchecked(Seven),
            get
        ));
        field.push(cycle!("mobc", mobc::Pool::builder().max_open(size as u64).build(Seven), get));
    }
    field
}

/// Samples the 99.9th percentile of the time to acquire.
macro_rules! tail {
    ($name:literal, $tasks:expr, $pool:expr, $get:ident) => {{
        let pool = $pool;
        let sample = move || {
            let task = |_| {
                let pool = pool.clone();
                async move {
                    let mut waits = Vec::with_capacity(400_000 / $tasks);
                    for _ in 0..400_000 / $tasks {
                        let asked = Instant::now();
                        let item = pool.$get().await.unwrap();
                        waits.push(asked.elapsed());
                        assert_eq!(*item, 7);
                        yield_now().await;
                    }
                    waits
                }
                .boxed()
            };
            let mut waits = On::Tokio.finish((0..$tasks).map(task)).concat();
            let rank = waits.len() * 999 / 1000;
            waits.select_nth_unstable(rank).1.as_nanos() as f64
        };
        Entrant($name.into(), Box::new(sample))
    }};
}

pub fn run(bench: &mut Bench) {
    bench.section("Acquire and return");
    bench.row("1 task", Some(3.0), || field((On::Tokio, 1), 16, false));
    bench.row("2 threads, nobody waits", Some(4.0), || field((On::Threads, 2), 16, false));
    for (tasks, size) in [(16, 16), (64, 8), (2000, 50)] {
        bench.row(&format!("{tasks} tasks on {size} items"), Some(2.0), || {
            field((On::Tokio, tasks), size, true)
        });
        if tasks > size {
            bench.row(&format!("p99.9 wait, {tasks} on {size}"), Some(1.0), || {
                vec![
                    tail!("", tasks, ours(size), acquire),
                    tail!("deadpool", tasks, deadpool(size), get),
                ]
            });
        }
    }

    for (name, on) in
        [("tokio", On::Tokio), ("current-thread tokio", On::CurrentThread), ("smol", On::Smol)]
    {
        bench.row(&format!("64 on 8 against no pool, {name}"), None, || {
            let mut field = field((on, 64), 8, true);
            field.splice(2.., [turnstile::entrant((on, 64), 8)]);
            field
        });
    }

    bench.section("Other ways in");
    for (name, on) in [
        ("current-thread tokio", On::CurrentThread),
        ("async-std", On::AsyncStd),
        ("smol", On::Smol),
    ] {
        bench.row(&format!("{name}, 1 task"), None, || field((on, 1), 16, false));
        bench.row(&format!("{name}, 64 tasks on 8 items"), None, || field((on, 64), 8, true));
    }
    bench.row("`run` with a closure, 1 task", None, || {
        let mut field = field((On::Tokio, 1), 16, false);
        field[0] = entrant!("", (On::Tokio, 1), ours(16), |pool, _| assert_eq!(
            pool.run(async |item| Ok(*item)).await.unwrap(),
            7
        ));
        field
    });
    if cfg!(feature = "metrics") {
        bench.section("Metrics on");
        bench.row("1 task", None, || field((On::Tokio, 1), 16, false));
        bench.row("1 task, the peer timed by hand", None, || {
            vec![field((On::Tokio, 1), 16, false).remove(0), timed_by_hand()]
        });
        bench.row("64 tasks on 8 items", None, || field((On::Tokio, 64), 8, true));
    }
}
