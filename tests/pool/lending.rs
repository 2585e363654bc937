use std::task::Poll;

use millpond::RunError;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn thousand_callers_never_exceed_the_bound() {
    let (pool, fake) = pool(|pool| pool.max_size(50).acquire_timeout(PATIENCE));
    fake.always(Call::Create, Act::Take(ms(20)));
    crowd(&pool, 1000, async |pool| {
        let _lease = pool.acquire().await.unwrap();
        sleep(ms(10)).await;
    })
    .await;
    assert_full_capacity(&pool).await;
    assert_eq!((fake.peak(), fake.calls(Call::Create)), (50, 50));
}

#[tokio::test]
async fn waiters_are_served_oldest_first_and_nobody_overtakes() {
    let (pool, _) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    let mut held = pool.acquire().await.unwrap();
    let mut waiters: Vec<_> = (0..5).map(|_| queued(pool.acquire())).collect();
    for _ in 0..10 {
        drop(held);
        waiters.push(queued(pool.acquire()));
        assert!(waiters[1..].iter_mut().all(|waiter| poll_once(waiter).is_pending()));
        held = waiters.remove(0).await.unwrap();
    }
}

#[tokio::test]
async fn returned_item_beats_a_slow_create() {
    let (pool, fake) = pool(|pool| pool.max_size(2).ping_window(Duration::MAX));
    let held = pool.acquire().await.unwrap();
    fake.always(Call::Create, Act::Hang);
    let mut waiter = queued(pool.acquire());
    eventually!(fake.calls(Call::Create) == 2);
    drop(held);
    assert!(matches!(poll_once(&mut waiter), Poll::Ready(Ok(lease)) if lease.id == 0));
}

#[tokio::test]
async fn most_recently_used_item_is_reused_even_by_another_thread() {
    let (pool, _) = pool(|pool| pool.ping_window(Duration::MAX));
    let (first, second) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    drop(second);
    sleep(ms(30)).await;
    drop(first);
    assert_eq!(pool.acquire().await.unwrap().id, 0);
    let other = std::thread::spawn(move || pool.acquire_blocking().unwrap().id);
    assert_eq!(other.join().unwrap(), 0);
}

#[tokio::test]
async fn try_acquire_waits_for_a_create_but_not_for_a_lease() {
    let (pool, fake) = pool(|pool| pool.max_size(2).ping_window(Duration::ZERO));
    fake.always(Call::Create, Act::Take(ms(20)));
    let both = (queued(pool.try_acquire()), queued(pool.try_acquire()));
    let Poll::Ready(Err(error)) = poll_once(&mut pool.try_acquire()) else { panic!("it queued") };
    assert_eq!((error.kind(), error.is_timeout()), (ErrorKind::AllLeased, false));
    drop((both.0.await.unwrap(), both.1.await.unwrap()));
    drop(pool.try_acquire().await.unwrap());
    assert_eq!(fake.calls(Call::Ping), 1);
}

#[tokio::test]
async fn per_call_timeout_may_be_shorter_or_longer() {
    let (pool, _) = pool(|pool| pool.max_size(1).acquire_timeout(ms(200)));
    let held = pool.acquire_within(PATIENCE).await.unwrap();
    let (started, patient) = (Instant::now(), queued(pool.acquire_within(Duration::MAX)));
    let usual = queued(pool.acquire());
    let error = pool.acquire_within(ms(20)).await.unwrap_err();
    assert!(error.to_string().contains("within 20ms") && started.elapsed() >= ms(20));
    assert!(usual.await.unwrap_err().is_timeout() && started.elapsed() >= ms(200));
    drop(held);
    assert_eq!(patient.await.unwrap().id, 0);
}

#[tokio::test]
async fn one_waiter_too_many_is_refused_at_once() {
    let (pool, _) = pool(|pool| pool.max_size(1).max_waiters(2));
    let _held = pool.acquire().await.unwrap();
    let _waiters = [queued(pool.acquire()), queued(pool.acquire())];
    let Poll::Ready(Err(error)) = poll_once(&mut pool.acquire()) else { panic!("it queued") };
    assert_eq!((error.kind(), error.stats().waiting), (ErrorKind::QueueFull, 2));
    assert_eq!(pool.stats().refused, 1);
}

#[test]
fn threads_share_a_pool_with_no_runtime() {
    let (pool, fake) = pool(|pool| pool.max_size(2).acquire_timeout(PATIENCE));
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..2000).for_each(|_| drop(pool.acquire_blocking().unwrap())));
        }
    });
    futures::executor::block_on(assert_full_capacity(&pool));
    assert_eq!(fake.calls(Call::Create), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_caller_is_served_though_every_lease_is_discarded() {
    let (pool, fake) = pool(|pool| pool.max_size(2));
    crowd(&pool, 10, async |pool| Lease::discard(pool.acquire().await.unwrap())).await;
    eventually!(pool.stats().closed[CloseReason::Discarded] == 10);
    assert_full_capacity(&pool).await;
    assert_eq!(fake.peak(), 2);
}

#[tokio::test]
async fn detached_item_frees_its_slot_and_is_never_closed() {
    let (pool, fake) = pool(|pool| pool.max_size(1));
    let (held, waiter) = (pool.acquire().await.unwrap(), queued(pool.acquire()));
    let item = Lease::detach(held);
    assert_eq!((item.id, waiter.await.unwrap().id), (0, 1));
    pool.close().await;
    assert_eq!((fake.closes(), pool.stats().detached), (vec![(1, CloseReason::PoolClosed)], 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn closure_form_lets_the_resource_judge_an_error() {
    let (pool, fake) = pool(|pool| pool.max_size(1));
    let spawned = crowd(&pool, 1, async |pool| pool.run(async |item| Ok(item.id)).await.unwrap());
    assert_eq!(spawned.await, [0]);
    for (error, next_id) in [(FakeError::WrongPassword, 0), (FakeError::Refused, 1)] {
        let failed = pool.run(async |_| Err::<(), _>(error)).await;
        assert!(matches!(failed, Err(RunError::Work(same)) if same == error));
        assert_eq!(pool.acquire().await.unwrap().id, next_id);
    }
    assert_eq!(fake.closes(), [(0, CloseReason::Broken)]);
}

#[tokio::test]
async fn closure_makes_a_pool() {
    let pool = Pool::builder(millpond::from_fn(|| async { "7".parse::<u8>() })).build().unwrap();
    assert_eq!(*pool.acquire().await.unwrap(), 7);
}

#[tokio::test]
async fn own_spawner_runs_the_resource() {
    let executor = std::sync::Arc::new(smol::Executor::new());
    let spawner = executor.clone();
    let (pool, fake) = pool(|pool| pool.spawner(move |job| spawner.spawn(job).detach()));
    assert!(within(ms(50), pool.acquire()).await.is_none());
    assert_eq!(fake.calls(Call::Create), 0);
    assert_eq!(executor.run(pool.acquire()).await.unwrap().id, 0);
}

#[tokio::test]
async fn closure_may_have_an_error_of_its_own_which_gets_the_item_pinged() {
    #[derive(Debug, PartialEq)]
    enum Own {
        Pool(ErrorKind),
        NotFound,
    }
    impl From<millpond::Error> for Own {
        fn from(error: millpond::Error) -> Self {
            Self::Pool(error.kind())
        }
    }

    let (pool, fake) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    for (outcome, pings) in [(Ok(0), 0), (Err(Own::NotFound), 1)] {
        let is_ok = outcome.is_ok();
        assert_eq!(pool.run_as(async |_| outcome).await.is_ok(), is_ok);
        assert_eq!((pool.acquire().await.unwrap().id, fake.calls(Call::Ping)), (0, pings));
    }
    pool.close().await;
    assert_eq!(pool.run_as(async |_| Ok(())).await, Err(Own::Pool(ErrorKind::Closed)));
}

#[test]
fn background_task_and_timer_outlive_the_runtime_that_started_them() {
    let (sender, receiver) = std::sync::mpsc::channel();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        millpond::spawn_in_background(async move {
            tokio::time::sleep(ms(20)).await;
            let (mut timer, started) = (millpond::Timer::new(), Instant::now());
            // The first limit stays set, and must not end the second wait.
            let quick = timer.timeout(ms(10), tokio::task::yield_now()).await;
            let endless = timer.timeout(ms(60), std::future::pending::<()>()).await;
            sender.send((quick, endless, started.elapsed() >= ms(60))).unwrap();
        });
    });
    assert_eq!(receiver.recv_timeout(PATIENCE), Ok((Some(()), None, true)));
}
