use super::*;

#[tokio::test]
async fn burst_shrinks_back_to_min_size_without_reopening() {
    let (pool, fake) = pool(|pool| pool.min_size(1).max_size(5).idle_timeout(ms(100)));
    fill(&pool, 5).await;
    eventually!(fake.live() == 1);
    sleep(ms(300)).await;
    assert_eq!((fake.live(), fake.calls(Call::Create)), (1, 5));
    assert_eq!(pool.stats().closed[CloseReason::Idle], 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn items_expire_apart_and_no_caller_waits_for_their_successors() {
    let (pool, fake) = pool(|pool| {
        pool.min_size(20).max_size(20).max_lifetime(ms(3000)).ping_window(Duration::MAX)
    });
    pool.warm_up().await.unwrap();
    eventually!(pool.acquire().await.is_ok() && fake.closes().len() >= 20);
    let times = fake.close_times();
    assert!(times[19] - times[0] > ms(100));
    assert_eq!((pool.stats().waits, fake.peak()), (0, 20));
    eventually!(fake.live() == 20);
}

#[tokio::test]
async fn nothing_past_its_lifetime_is_lent() {
    let (pool, fake) = pool(|pool| pool.max_lifetime(ms(100)).ping_window(Duration::MAX));
    let held = pool.acquire().await.unwrap();
    sleep(ms(120)).await;
    drop(held);
    assert_ne!(pool.acquire().await.unwrap().id, 0);
    eventually!(fake.closes().contains(&(0, CloseReason::Expired)));
}

#[tokio::test]
async fn keepalive_pings_without_counting_as_use() {
    let (pool, fake) = pool(|pool| pool.min_size(3).keepalive(ms(30)).idle_timeout(ms(200)));
    fill(&pool, 6).await;
    eventually!(fake.live() == 3);
    let pings = fake.calls(Call::Ping);
    eventually!(fake.calls(Call::Ping) > pings + 9);
    assert_eq!((fake.live(), fake.calls(Call::Create)), (3, 6));
}

#[tokio::test]
async fn warm_up_opens_min_size_and_at_least_one() {
    for (min_size, expected) in [(0, 1), (16, 16)] {
        let (pool, fake) = pool(|pool| pool.min_size(min_size));
        pool.warm_up().await.unwrap();
        assert_eq!((fake.live(), pool.stats().idle), (expected, expected));
    }
}

#[tokio::test]
async fn warm_up_outlasts_the_timeouts_while_it_gains() {
    let fake = Fake::default();
    fake.always(Call::Create, Act::Take(ms(100)));
    let pool = Pool::builder(fake.clone()).min_size(12).max_concurrent_creates(1);
    pool.acquire_timeout(ms(10)).create_timeout(ms(1000)).build().unwrap().warm_up().await.unwrap();
    assert_eq!(fake.calls(Call::Create), 12);
}

#[tokio::test]
async fn warm_up_that_falls_short_gives_the_cause() {
    for (fault, is_timeout) in [(FakeError::WrongPassword, false), (FakeError::Refused, true)] {
        let fake = Fake::default();
        fake.once(Call::Create, Act::Succeed);
        fake.always(Call::Create, Act::Fail(fault));
        let pool = Pool::builder(fake).min_size(3).max_size(3).acquire_timeout(ms(200));
        let error = pool.build().unwrap().warm_up().await.unwrap_err();
        assert_eq!((error.kind(), cause(&error)), (ErrorKind::BackendFailing, Some(fault)));
        assert_eq!(error.is_timeout(), is_timeout);
    }
}

#[tokio::test]
async fn growing_serves_the_waiters() {
    let (pool, _) = pool(|pool| pool.max_size(1));
    let (held, waiter) = (pool.acquire().await.unwrap(), queued(pool.acquire()));
    pool.resize(2).unwrap();
    assert_eq!(waiter.await.unwrap().id, 1);
    drop(held);
    assert_full_capacity(&pool).await;
}

#[tokio::test]
async fn shrinking_closes_idle_items_now_and_leased_ones_on_return() {
    let (pool, fake) = pool(|pool| pool.max_size(5));
    fill(&pool, 5).await;
    let held = join_all((0..3).map(|_| pool.acquire())).await;
    pool.resize(1).unwrap();
    eventually!(fake.live() == 3);
    drop(held);
    eventually!(fake.live() == 1);
    assert_eq!(pool.stats().closed[CloseReason::Resized], 4);
    assert_full_capacity(&pool).await;
}

#[tokio::test]
async fn resize_that_cannot_work_changes_nothing() {
    let (pool, _) = pool(|pool| pool.min_size(2).max_size(3));
    assert_eq!(pool.resize(0).unwrap_err().setting(), "max_size");
    assert_eq!(pool.resize(1).unwrap_err().setting(), "min_size");
    assert_eq!(pool.stats().max_size, 3);
}

#[tokio::test]
async fn invalidate_retires_idle_leased_and_half_made_items() {
    let (pool, fake) = pool(|pool| pool.max_size(3));
    let (held, idle) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    fake.once(Call::Create, Act::Take(ms(200)));
    drop(queued(pool.acquire()));
    drop(idle);
    pool.invalidate();
    eventually!(fake.closes().len() == 2 && fake.live() == 1);
    drop(held);
    assert_eq!(pool.acquire().await.unwrap().id, 3);
    assert_eq!(pool.stats().closed[CloseReason::Invalidated], 3);
}

#[tokio::test]
async fn item_made_for_a_warm_up_idles_out_afterwards() {
    let (pool, fake) = pool(|pool| pool.idle_timeout(ms(20)));
    pool.warm_up().await.unwrap();
    eventually!(fake.live() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn refills_are_made_on_the_callers_runtime() {
    let made_on =
        millpond::from_fn(|| async { tokio::runtime::Handle::try_current().map(|on| on.id()) });
    let pool = Pool::builder(made_on).min_size(1).max_lifetime(ms(100)).build().unwrap();
    eventually!(pool.stats().created > 2);
    assert_eq!(*pool.acquire().await.unwrap(), tokio::runtime::Handle::current().id());
}
