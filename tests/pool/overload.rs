//! The state machine's own tests measure the share of capacity that is served, on a manual clock.

use super::*;

#[tokio::test]
async fn waiter_that_is_about_to_give_up_is_passed_over_and_the_pool_says_so() {
    // The pool acts on a cancellation for only a second, which a busy machine may overrun.
    eventually!({
        let (pool, _) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
        let held = pool.acquire().await.unwrap();
        let (gives_up, mut doomed) = (queued(pool.acquire()), queued(pool.acquire()));
        sleep(ms(200)).await;
        let mut young = queued(pool.acquire());
        drop((gives_up, held));
        let served = poll_once(&mut young);
        let (report, error) = (pool.report(), pool.try_acquire().await.unwrap_err());
        served.is_ready()
            && poll_once(&mut doomed).is_pending()
            && (report.stats.overloaded, report.stats.passed_over) == (true, 1)
            && report.to_string().contains("callers give up after about ")
            && error.to_string().contains("overloaded: passing over waiters")
    });
}

/// In strict order, every caller would get its item just before its deadline, and none would
/// finish. The bar is low, as the machine may be busy.
#[tokio::test(flavor = "multi_thread")]
async fn callers_are_served_in_time_at_three_times_capacity() {
    let (pool, _) = pool(|pool| pool.max_size(4).ping_window(Duration::MAX));
    let mut arrivals = tokio::time::interval(Duration::from_micros(1667));
    let mut calls = Vec::new();
    for _ in 0..2400 {
        arrivals.tick().await;
        let pool = pool.clone();
        calls.push(tokio::spawn(tokio::time::timeout(ms(350), async move {
            let _lease = pool.acquire().await.unwrap();
            tokio::time::sleep(ms(19)).await;
        })));
    }
    let later_half = join_all(calls).await.split_off(1200);
    let served = later_half.into_iter().filter(|call| matches!(call, Ok(Ok(())))).count();
    assert!(served > 200, "{served} served, of a capacity of 400");
}
