//! Loom runs the shipped pool through the interleavings of real threads. A lost wake-up shows as
//! a deadlock, since no timer runs here.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;
use loom::future::block_on;
use loom::thread::{self, JoinHandle};

use crate::{ErrorKind, Lease, Pool, Resource};

/// Plain atomics, so that counting adds neither orderings nor interleavings.
#[derive(Default)]
struct Census {
    made: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
}

struct Counted(Arc<Census>);
struct Item(usize, Arc<Census>);

impl Resource for Counted {
    type Item = Item;
    type Error = Infallible;

    async fn create(&self) -> Result<Item, Infallible> {
        self.0.peak.fetch_max(self.0.live.fetch_add(1, SeqCst) + 1, SeqCst);
        Ok(Item(self.0.made.fetch_add(1, SeqCst), self.0.clone()))
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        self.1.live.fetch_sub(1, SeqCst);
    }
}

/// A pool whose jobs run inside the call that starts them, except for those held back.
#[derive(Clone)]
struct Model {
    pool: Pool<Counted>,
    census: Arc<Census>,
    held_back: Arc<std::sync::Mutex<Option<Vec<BoxFuture<'static, ()>>>>>,
}

fn model(max_size: usize, scenario: impl Fn(&Model) + Send + Sync + 'static) {
    let mut loom = loom::model::Builder::new();
    loom.preemption_bound = Some(3);
    loom.max_branches = 10_000;
    let scenario = Arc::new(scenario);
    loom.check(move || {
        let scenario = scenario.clone();
        start(move || {
            let census = Arc::<Census>::default();
            let held_back = Arc::<std::sync::Mutex<Option<Vec<_>>>>::default();
            let jobs = held_back.clone();
            let spawn = move |job: BoxFuture<'static, ()>| {
                if let Some(jobs) = &mut *jobs.lock().unwrap() {
                    return jobs.push(job);
                }
                job.now_or_never().unwrap();
            };
            let pool = Pool::builder(Counted(census.clone())).max_size(max_size).spawner(spawn);
            let model = Model { pool: pool.build().unwrap(), census: census.clone(), held_back };
            scenario(&model);
            drop(model);
            assert_eq!(census.live.load(SeqCst), 0, "an item outlived its pool");
            assert!(census.peak.load(SeqCst) <= max_size);
        })
        .join()
        .unwrap();
    });
}

/// Loom's default stack is too small for jobs that run inside one another.
fn start<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 16).spawn(run).unwrap()
}

impl Model {
    fn lease(&self) -> Lease<Counted> {
        block_on(self.pool.acquire()).unwrap()
    }

    fn on_thread<T: Send + 'static>(
        &self,
        run: impl FnOnce(&Model) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let model = self.clone();
        start(move || run(&model))
    }

    /// Queues a caller, and runs the create that it causes on a thread.
    fn waiter_with_slow_create(
        &self,
    ) -> (impl Future<Output = Result<Lease<Counted>, crate::Error>>, JoinHandle<()>) {
        *self.held_back.lock().unwrap() = Some(Vec::new());
        let waiter = queued(self.pool.acquire());
        let create = self.held_back.lock().unwrap().take().unwrap().pop().unwrap();
        (waiter, start(|| create.now_or_never().unwrap()))
    }
}

fn queued<F: Future + Unpin>(mut waiter: F) -> F {
    assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    waiter
}

#[test]
fn return_against_enqueue() {
    model(1, |model| {
        let held = model.lease();
        let returner = start(|| drop(held));
        assert_eq!(model.lease().0, 0);
        returner.join().unwrap();
    });
}

#[test]
fn fast_paths_against_each_other() {
    model(1, |model| {
        drop(model.lease());
        let other = model.on_thread(|model| (0..2).for_each(|_| drop(model.lease())));
        (0..2).for_each(|_| drop(model.lease()));
        other.join().unwrap();
        assert_eq!(model.census.made.load(SeqCst), 1);
    });
}

#[test]
fn two_returns_to_one_cell_against_enqueue() {
    model(2, |model| {
        let held = [model.lease(), model.lease()];
        let returner = start(|| drop(held));
        let both = [model.lease(), model.lease()];
        assert_ne!(both[0].0, both[1].0);
        returner.join().unwrap();
    });
}

#[test]
fn returner_cannot_overtake_a_waiter() {
    model(1, |model| {
        let held = model.lease();
        let waiter = queued(model.pool.acquire());
        let returner = model.on_thread(|model| {
            drop(held);
            model.pool.acquire().now_or_never().is_none()
        });
        let served = block_on(waiter).unwrap();
        assert!(returner.join().unwrap());
        drop(served);
    });
}

#[test]
fn hand_off_against_cancel() {
    model(1, |model| {
        let held = model.lease();
        let (first, second) = (queued(model.pool.acquire()), queued(model.pool.acquire()));
        let returner = start(|| drop(held));
        drop(first);
        assert_eq!(block_on(second).unwrap().0, 0);
        returner.join().unwrap();
    });
}

#[test]
fn two_hand_offs_serve_the_two_oldest() {
    model(2, |model| {
        let (one, other) = (model.lease(), model.lease());
        let [first, second, third] = [(); 3].map(|()| queued(model.pool.acquire()));
        let returner = start(|| drop(one));
        drop(other);
        let served = [block_on(first).unwrap(), block_on(second).unwrap()];
        returner.join().unwrap();
        assert_ne!(served[0].0, served[1].0);
        assert!(third.now_or_never().is_none());
    });
}

#[test]
fn hand_off_against_invalidate() {
    model(1, |model| {
        let held = model.lease();
        let waiter = queued(model.pool.acquire());
        let returner = start(|| drop(held));
        model.pool.invalidate();
        assert_eq!(block_on(waiter).unwrap().0, 1);
        returner.join().unwrap();
    });
}

#[test]
fn hand_off_against_close() {
    model(1, |model| {
        let held = model.lease();
        let waiter = queued(model.pool.acquire());
        let returner = start(|| drop(held));
        model.pool.close().now_or_never();
        // It may have been served just before the close.
        assert!(block_on(waiter).err().is_none_or(|error| error.kind() == ErrorKind::Closed));
        returner.join().unwrap();
        assert_eq!((model.census.live.load(SeqCst), model.pool.stats().size), (0, 0));
    });
}

#[test]
fn hand_off_against_shrink() {
    model(2, |model| {
        let (held, _kept) = (model.lease(), model.lease());
        let waiter = queued(model.pool.acquire());
        let returner = start(|| drop(held));
        model.pool.resize(1).unwrap();
        let came_too_late = model.pool.stats().waiting == 1;
        returner.join().unwrap();
        assert_eq!(waiter.now_or_never().is_none(), came_too_late);
        assert_eq!(model.census.live.load(SeqCst), 1);
    });
}

#[test]
fn close_against_return() {
    model(1, |model| {
        let held = model.lease();
        let returner = start(|| drop(held));
        model.pool.close().now_or_never();
        returner.join().unwrap();
        assert_eq!((model.census.live.load(SeqCst), model.pool.stats().size), (0, 0));
    });
}

#[test]
fn close_against_create() {
    model(1, |model| {
        let (waiter, creator) = model.waiter_with_slow_create();
        model.pool.close().now_or_never();
        assert_eq!(block_on(waiter).unwrap_err().kind(), ErrorKind::Closed);
        creator.join().unwrap();
        assert_eq!((model.census.live.load(SeqCst), model.pool.stats().size), (0, 0));
    });
}

#[test]
fn resize_against_create() {
    model(2, |model| {
        let held = model.lease();
        let (waiter, creator) = model.waiter_with_slow_create();
        model.pool.resize(1).unwrap();
        drop(held);
        drop(block_on(waiter).unwrap());
        creator.join().unwrap();
        let _only = model.lease();
        assert!(model.pool.try_acquire().now_or_never().unwrap().is_err());
        assert_eq!(model.census.live.load(SeqCst), 1);
    });
}

#[test]
fn shrink_against_return() {
    model(2, |model| {
        let (held, _kept) = (model.lease(), model.lease());
        let returner = start(|| drop(held));
        model.pool.resize(1).unwrap();
        returner.join().unwrap();
        assert_eq!(model.census.live.load(SeqCst), 1);
    });
}

#[test]
fn invalidate_against_return_and_take() {
    model(1, |model| {
        let held = model.lease();
        let user = model.on_thread(|model| {
            drop(held);
            drop(model.lease());
        });
        model.pool.invalidate();
        assert_ne!(model.lease().0, 0);
        user.join().unwrap();
    });
}

#[test]
fn stats_against_the_fast_path() {
    model(1, |model| {
        let held = model.lease();
        let user = model.on_thread(|model| {
            drop(held);
            drop(model.lease());
        });
        let stats = model.pool.stats();
        assert_eq!(stats.idle + stats.leased, 1);
        user.join().unwrap();
        assert_eq!(model.pool.stats().idle, 1);
    });
}
