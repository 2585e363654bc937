use super::*;

const FAULTS: [Act; 3] = [Act::Fail(FakeError::Refused), Act::Hang, Act::Panic];

fn impatient_pool_of_one() -> (Pool<Fake>, Fake) {
    pool(|pool| {
        let pool = pool.max_size(1).ping_window(Duration::ZERO).acquire_timeout(PATIENCE);
        pool.create_timeout(ms(50)).ping_timeout(ms(50))
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn permanent_error_fails_all_callers_without_a_wait_and_healing_is_noticed() {
    let (pool, fake) = pool(|pool| pool.max_size(2).acquire_timeout(Duration::MAX));
    fake.always(Call::Create, Act::Fail(FakeError::WrongPassword));
    for error in crowd(&pool, 10, async |pool| pool.acquire().await.unwrap_err()).await {
        assert_eq!(
            (error.kind(), cause(&error)),
            (ErrorKind::BackendFailing, Some(FakeError::WrongPassword))
        );
    }
    eventually!(pool.stats().size == 0);
    fake.always(Call::Create, Act::Succeed);
    drop(pool.acquire().await.unwrap());
    assert_full_capacity(&pool).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn refusing_backend_is_not_hammered() {
    let (pool, fake) = pool(|pool| pool.acquire_timeout(ms(300)));
    fake.always(Call::Create, Act::Fail(FakeError::Refused));
    let started = Instant::now();
    crowd(&pool, 200, |pool| async move {
        while started.elapsed() < ms(1000) {
            let error = pool.acquire().await.unwrap_err();
            assert_eq!(
                (error.kind(), cause(&error)),
                (ErrorKind::BackendFailing, Some(FakeError::Refused))
            );
        }
    })
    .await;
    assert!((fake.calls(Call::Create) as f64) < 20.0 * started.elapsed().as_secs_f64());
    fake.always(Call::Create, Act::Succeed);
    drop(pool.acquire_within(ms(1500)).await.unwrap());
    assert_full_capacity(&pool).await;
}

#[tokio::test]
async fn faulty_create_loses_no_slot() {
    for (fault, words) in
        FAULTS.into_iter().zip(["refused", "within 50ms", "create panicked: scripted"])
    {
        let (pool, fake) = impatient_pool_of_one();
        fake.once(Call::Create, fault);
        assert_full_capacity(&pool).await;
        assert_eq!((pool.stats().failed_creates, fake.peak()), (1, 1));
        assert!(pool.report().last_error.unwrap().contains(words));
    }
}

#[tokio::test]
async fn item_whose_ping_or_reset_went_wrong_is_closed() {
    let checks = [
        (Call::Ping, Condition::Clean, CloseReason::PingFailed),
        (Call::Reset, Condition::Dirty, CloseReason::ResetFailed),
    ];
    for (call, condition, reason) in checks {
        for fault in FAULTS {
            let (pool, fake) = impatient_pool_of_one();
            fake.once(call, fault);
            pool.acquire().await.unwrap().condition = Some(condition);
            assert_eq!(pool.acquire().await.unwrap().id, 1);
            assert_full_capacity(&pool).await;
            assert_eq!((fake.closes(), fake.peak()), (vec![(0, reason)], 1));
        }
    }
}

#[tokio::test]
async fn faulty_close_keeps_its_slot_until_it_ends_and_no_longer() {
    for fault in FAULTS {
        let (pool, fake) = impatient_pool_of_one();
        fake.once(Call::Close, fault);
        Lease::discard(pool.acquire().await.unwrap());
        assert_full_capacity(&pool).await;
        assert_eq!((fake.calls(Call::Close), fake.peak()), (1, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn item_is_closed_if_its_holder_or_its_condition_panics() {
    let (pool, fake) = impatient_pool_of_one();
    let lease = pool.acquire().await.unwrap();
    let holder = tokio::spawn(async move {
        let _lease = lease;
        tokio::task::yield_now().await;
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(holder.await.is_err());
    pool.acquire().await.unwrap().condition = None;
    assert_full_capacity(&pool).await;
    assert_eq!(fake.closes(), [(0, CloseReason::Panicked), (1, CloseReason::Broken)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn pool_full_of_silent_items_costs_one_ping_timeout_not_one_each() {
    for size in [1, 10, 300] {
        let (pool, fake) = pool(|pool| pool.max_size(size).ping_window(Duration::ZERO));
        fill(&pool, size).await;
        fake.silence_existing();
        assert!(pool.acquire_within(ms(1500)).await.unwrap().id >= size);
        assert_full_capacity(&pool).await;
        assert_eq!(fake.peak(), size);
    }
}

#[test]
fn create_that_blocks_its_thread_cannot_stop_a_timeout() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let (pool, fake) = pool(|pool| pool.max_size(1));
    fake.once(Call::Create, Act::BlockThread(ms(1500)));
    let error = runtime.block_on(pool.acquire_within(ms(50))).unwrap_err();
    assert_eq!((error.kind(), pool.stats().created), (ErrorKind::Connecting, 0));
}

#[tokio::test]
async fn spawner_that_drops_its_jobs_or_panics_is_an_error_and_not_a_lost_slot() {
    for spawn in [drop, |_job| std::panic::resume_unwind(Box::new(()))] {
        let (pool, _) = pool(|pool| pool.spawner(spawn));
        let error = pool.acquire_within(ms(200)).await.unwrap_err();
        assert!(error.to_string().contains("dropped by the executor"), "{error}");
        eventually!(pool.stats().size == 0);
    }
}

#[test]
fn runtime_that_ends_during_a_ping_costs_no_item_that_was_made_elsewhere() {
    let (pool, fake) = pool(|pool| pool.ping_window(Duration::ZERO).ping_timeout(PATIENCE));
    smol::block_on(fill(&pool, 10));
    fake.always(Call::Ping, Act::Take(ms(20)));
    // The first ping shows that pings do not block, so that the others run on the callers' runtime.
    for _ in 0..11 {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async { drop(queued(pool.acquire())) });
        drop(runtime);
        smol::block_on(async { eventually!(pool.stats().idle == 10) });
    }
    assert_eq!(fake.closes(), []);
}

/// On loopback, a connect may be over by the time that it is first asked about.
#[test]
fn item_that_happened_to_be_made_at_once_is_not_lent_outside_its_runtime() {
    let (pool, fake) = pool(|pool| pool.ping_window(Duration::MAX));
    fake.once(Call::Create, Act::Take(ms(50)));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _made_slowly = runtime.block_on(pool.acquire()).unwrap();
    assert_eq!(runtime.block_on(pool.acquire()).unwrap().id, 1);
    assert_eq!(pool.acquire_blocking().unwrap().id, 2);
}

#[test]
fn retry_does_not_go_to_a_runtime_that_the_callers_have_left() {
    let (pool, fake) = pool(|pool| pool);
    let blocked = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let _held = blocked.block_on(pool.acquire()).unwrap();
    let (_unblock, block) = std::sync::mpsc::channel::<()>();
    blocked.spawn(async move { block.recv() });
    fake.once(Call::Create, Act::Fail(FakeError::Refused));
    assert_eq!(pool.acquire_blocking().unwrap().id, 1);
}

#[tokio::test]
async fn dead_backend_fails_callers_at_once_until_it_is_back() {
    let (pool, fake) = pool(|pool| pool.outage_timeout(Duration::ZERO).acquire_timeout(PATIENCE));
    fake.always(Call::Create, Act::Fail(FakeError::Refused));
    assert!(!pool.acquire().await.unwrap_err().is_timeout());
    let mut refusal;
    eventually!({
        refusal = futures::FutureExt::now_or_never(pool.acquire()).and_then(Result::err);
        refusal.is_some()
    });
    assert_eq!(cause(&refusal.unwrap()), Some(FakeError::Refused));
    fake.always(Call::Create, Act::Succeed);
    eventually!(pool.acquire().await.is_ok());
}
