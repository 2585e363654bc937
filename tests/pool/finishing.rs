use millpond::SlotState;

use super::*;

fn abandon(mut lease: Lease<Fake>, work: Act) {
    (lease.condition, lease.unfinished) = (Some(Condition::Dirty), Some(work));
}

#[tokio::test]
async fn abandoned_work_has_no_deadline_and_ends_before_reset_or_close() {
    for retires in [false, true] {
        let (pool, fake) = pool(|pool| pool.max_size(1).ping_timeout(ms(100)));
        let (lease, started) = (pool.acquire().await.unwrap(), Instant::now());
        if retires {
            pool.invalidate();
        }
        abandon(lease, Act::Take(ms(300)));
        eventually!(fake.calls(Call::Reset) + fake.calls(Call::Close) == 1);
        assert!(started.elapsed() >= ms(300));
        assert_eq!(pool.acquire().await.unwrap().id, usize::from(retires));
        assert_eq!((fake.peak(), pool.stats().finishing), (1, 0));
    }
}

#[tokio::test]
async fn item_that_is_finishing_shows_under_its_borrower_and_nobody_counts_on_it() {
    let (pool, _) = pool(|pool| pool.max_size(2));
    let (lease, place) = (pool.acquire().await.unwrap(), format!("{}:{}", file!(), line!()));
    abandon(lease, Act::Hang);
    eventually!(pool.report().slots[0].state == SlotState::Finishing);
    assert_eq!(pool.report().slots[0].holder.as_ref().unwrap().name, place);

    let other = pool.acquire().await.unwrap();
    assert_eq!(other.id, 1);
    assert!(poll_once(&mut pool.try_acquire()).is_ready());
    let error = pool.acquire_within(ms(10)).await.unwrap_err();
    assert_eq!((error.kind(), &error.holders()[0].name), (ErrorKind::AllLeased, &place));
    assert!(error.to_string().contains("1 of 2 leased, 1 finishing abandoned work"), "{error}");
    let _waiter = queued(pool.acquire());
    assert!(Lease::is_wanted(&other));
}

#[tokio::test]
async fn finish_that_panics_costs_its_item_and_no_slot() {
    let (pool, fake) = pool(|pool| pool.max_size(1));
    abandon(pool.acquire().await.unwrap(), Act::Panic);
    assert_full_capacity(&pool).await;
    assert_eq!(fake.closes(), [(0, CloseReason::ResetFailed)]);
}
