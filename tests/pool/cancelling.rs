use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn storm_of_cancellations_closes_no_healthy_item() {
    let (pool, fake) = pool(|pool| pool.ping_window(Duration::ZERO).ping_timeout(PATIENCE));
    fake.always(Call::Create, Act::Take(ms(1)));
    fake.always(Call::Ping, Act::Take(ms(1)));
    crowd(&pool, 100, async |pool| {
        for round in 0..200 {
            drop(within(Duration::from_micros(round * 10), pool.acquire()).await);
        }
    })
    .await;
    let stats = pool.stats();
    assert_eq!((stats.waiting, stats.leased, stats.timeouts), (0, 0, 0));
    assert_full_capacity(&pool).await;
    assert_eq!((fake.closes(), fake.calls(Call::Create)), (vec![], 16));
}

#[tokio::test]
async fn cancelled_waiter_passes_its_item_on() {
    #[derive(Default)]
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    let (pool, _) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    let held = pool.acquire().await.unwrap();
    let (first, mut second) = (queued(pool.acquire()), queued(pool.acquire()));
    let woken = Arc::<Woken>::default();
    let waker = woken.clone().into();
    assert!(std::pin::Pin::new(&mut second).poll(&mut Context::from_waker(&waker)).is_pending());
    drop(held);
    assert!(!woken.0.load(SeqCst));
    drop(first);
    assert!(woken.0.load(SeqCst));
    assert_eq!(second.await.unwrap().id, 0);
}

#[tokio::test]
async fn create_outlives_the_callers_who_give_up_on_it() {
    let (pool, fake) = pool(|pool| pool);
    fake.always(Call::Create, Act::Take(ms(300)));
    eventually!(within(ms(100), pool.acquire()).await.is_some());
    assert_eq!(fake.calls(Call::Create), 1);
}

#[tokio::test]
async fn closure_cancelled_midway_costs_its_item() {
    let (pool, fake) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    let endless = || Box::pin(pool.run(async |_| std::future::pending::<Result<(), _>>().await));
    let held = pool.acquire().await.unwrap();
    let still_waiting = queued(endless());
    drop((held, still_waiting));
    assert_eq!(pool.stats().closed.total(), 0);
    drop(queued(endless()));
    assert_full_capacity(&pool).await;
    assert_eq!(fake.closes(), [(0, CloseReason::Cancelled)]);
}

/// Loom covers the orders of the pool's own steps. This covers what the libraries do within one.
#[tokio::test]
async fn threads_that_cancel_during_hand_offs_lose_no_item() {
    let (pool, fake) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    fill(&pool, 1).await;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200_000).for_each(|_| drop(poll_once(&mut pool.acquire()))));
        }
    });
    assert_full_capacity(&pool).await;
    assert_eq!((fake.closes(), fake.calls(Call::Create)), (vec![], 1));
}

#[tokio::test]
async fn waker_that_panics_costs_no_other_waiter_its_answer() {
    struct EndedExecutor;
    impl Wake for EndedExecutor {
        fn wake(self: Arc<Self>) {
            panic!("the executor has ended");
        }
    }

    let (pool, _) = pool(|pool| pool.max_size(1));
    let _held = pool.acquire().await.unwrap();
    let (mut first, waker) = (pool.acquire_within(ms(20)), Arc::new(EndedExecutor).into());
    assert!(std::pin::Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    for _ in 0..2 {
        let outcome = within(PATIENCE, pool.acquire_within(ms(20))).await;
        assert!(outcome.unwrap().unwrap_err().is_timeout());
    }
}
