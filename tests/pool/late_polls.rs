use futures::StreamExt;

use super::*;

#[tokio::test]
async fn stream_that_is_read_slowly_never_times_out() {
    let (pool, fake) = pool(|pool| pool.ping_window(ms(50)).acquire_timeout(ms(500)));
    fake.always(Call::Create, Act::Take(ms(1)));
    fake.always(Call::Ping, Act::Take(ms(1)));
    let calls = futures::stream::iter(0..6).map(|_| pool.run(async |item| Ok(item.id)));
    let mut answers = calls.buffer_unordered(4);
    while let Some(answer) = answers.next().await {
        answer.unwrap();
        sleep(ms(550)).await;
    }
    assert_eq!(pool.stats().timeouts, 0);
}

#[tokio::test]
async fn timeout_that_nobody_saw_does_not_fail_a_caller_who_can_be_served() {
    let (pool, _) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    let held = pool.acquire().await.unwrap();
    let parked = queued(pool.acquire_within(ms(10)));
    eventually!(pool.stats().waiting == 0);
    sleep(ms(150)).await;
    drop(held);
    assert_eq!((parked.await.unwrap().id, pool.stats().timeouts), (0, 0));
}

#[tokio::test]
async fn waiter_that_sits_on_its_item_is_named() {
    let (pool, _) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    let held = pool.acquire().await.unwrap();
    let (_parked, line) = (queued(pool.acquire()), line!());
    drop(held);
    let error = pool.acquire_within(ms(10)).await.unwrap_err();
    assert_eq!(error.holders()[0].name, format!("{}:{line}", file!()));
}

/// The calls that have no item yet wait for ones that nobody is polling.
#[tokio::test]
async fn slow_stream_with_more_calls_than_items_never_times_out() {
    let (pool, _) = pool(|pool| pool.max_size(2).acquire_timeout(ms(300)));
    fill(&pool, 2).await;
    let call = async |item: &mut Item| {
        tokio::task::yield_now().await;
        Ok(item.id)
    };
    let mut answers = futures::stream::iter(0..6).map(|_| pool.run(call)).buffer_unordered(6);
    while let Some(answer) = answers.next().await {
        answer.unwrap();
        sleep(ms(700)).await;
    }
}
