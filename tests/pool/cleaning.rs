use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use millpond::Resource;

use super::*;

#[tokio::test]
async fn clean_item_costs_nothing_and_a_dirty_one_is_reset_at_return() {
    let (pool, fake) = pool(|pool| pool.ping_window(Duration::MAX));
    drop(pool.acquire().await.unwrap());
    let mut lease = pool.acquire().await.unwrap();
    assert_eq!((fake.calls(Call::Ping), fake.calls(Call::Reset)), (0, 0));
    lease.condition = Some(Condition::Dirty);
    drop(lease);
    eventually!(pool.stats().idle == 1);
    let lease = pool.acquire().await.unwrap();
    assert_eq!(
        (lease.id, lease.condition, fake.calls(Call::Reset)),
        (0, Some(Condition::Clean), 1)
    );
}

#[tokio::test]
async fn retire_all_acts_as_invalidate() {
    let (pool, fake) = pool(|pool| pool.max_size(3));
    fill(&pool, 3).await;
    let (mut refused, other) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    refused.condition = Some(Condition::RetireAll);
    drop(refused);
    eventually!(fake.live() == 1);
    drop(other);
    eventually!(fake.live() == 0);
    assert_eq!(pool.stats().closed[CloseReason::Invalidated], 3);
}

/// Writes no `reset`, and has items that can go bad while nobody holds them.
#[derive(Default)]
struct Flags {
    made: AtomicUsize,
    born_dirty: bool,
}

impl Resource for Flags {
    type Item = Arc<AtomicBool>;
    type Error = FakeError;

    async fn create(&self) -> Result<Self::Item, FakeError> {
        self.made.fetch_add(1, SeqCst);
        Ok(Arc::new(self.born_dirty.into()))
    }

    fn condition(&self, dirty: &mut Self::Item) -> Condition {
        if dirty.load(SeqCst) { Condition::Dirty } else { Condition::Clean }
    }
}

#[tokio::test]
async fn item_that_went_bad_after_its_hand_off_is_replaced_and_the_waiter_keeps_its_turn() {
    let pool =
        Pool::builder(Flags::default()).max_size(1).ping_window(Duration::MAX).build().unwrap();
    let held = pool.acquire().await.unwrap();
    let dirty = Arc::clone(&held);
    let (first, mut second) = (queued(pool.acquire()), queued(pool.acquire()));
    drop(held);
    dirty.store(true, SeqCst);
    let lease = first.await.unwrap();
    assert!(!lease.load(SeqCst) && poll_once(&mut second).is_pending());
    assert_eq!(pool.stats().closed[CloseReason::Dirty], 1);
}

#[tokio::test]
async fn items_that_are_born_unfit_do_not_spin_the_pool() {
    let pool = Pool::builder(Flags { born_dirty: true, ..Flags::default() }).build().unwrap();
    let error = pool.acquire_within(ms(300)).await.unwrap_err();
    assert!(error.to_string().contains("does not call clean"), "{error}");
    assert!(pool.resource().made.load(SeqCst) < 10);
}

/// Its ping dirties the item, and it notes the history that each ping is given.
#[derive(Default)]
struct Untidy {
    pings: std::sync::Mutex<Vec<u64>>,
    resets: AtomicUsize,
}

impl Resource for Untidy {
    type Item = bool;
    type Error = FakeError;

    async fn create(&self) -> Result<bool, FakeError> {
        Ok(false)
    }

    async fn ping(&self, is_dirty: &mut bool) -> Result<(), FakeError> {
        self.pings.lock().unwrap().push(millpond::Usage::current().unwrap().leases);
        *is_dirty = true;
        Ok(())
    }

    fn condition(&self, is_dirty: &mut bool) -> Condition {
        if *is_dirty { Condition::Dirty } else { Condition::Clean }
    }

    async fn reset(&self, is_dirty: &mut bool) -> Result<Condition, FakeError> {
        self.resets.fetch_add(1, SeqCst);
        *is_dirty = false;
        Ok(Condition::Clean)
    }
}

#[tokio::test]
async fn ping_that_soils_its_item_costs_one_reset_and_no_second_ping() {
    let pool = Pool::builder(Untidy::default()).max_size(1).ping_window(Duration::ZERO);
    let pool = pool.build().unwrap();
    for _ in 0..10 {
        assert!(!*pool.acquire().await.unwrap());
    }
    let mut pings = pool.resource().pings.lock().unwrap().clone();
    assert_eq!(pings.len(), pool.resource().resets.load(SeqCst));
    // A busy machine may poll a caller late, which costs it one more ping.
    assert!(pings.len() < 20);
    pings.dedup();
    assert!(pings.ends_with(&[1, 2, 3, 4, 5, 6, 7, 8, 9]), "{pings:?}");
}

#[tokio::test]
async fn retain_closes_the_idle_items_that_it_rejects_and_survives_a_panic() {
    let (pool, fake) = pool(|pool| pool.max_size(4).ping_window(Duration::MAX));
    fill(&pool, 4).await;
    sleep(ms(50)).await;
    let held = pool.acquire().await.unwrap();
    assert!(Lease::usage(&held).age >= ms(30) && Lease::usage(&held).leases == 2);
    let doomed = (held.id + 1) % 4;
    let closed = pool.retain(|item, usage| {
        assert!(item.id != held.id && usage.idle >= ms(30) && usage.leases == 1);
        item.id != doomed
    });
    eventually!(fake.closes() == [(doomed, CloseReason::Discarded)]);
    let panicking = || pool.retain(|_, _| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
    assert_eq!((closed, pool.stats().idle), (1, 2));
    drop(held);
    assert_full_capacity(&pool).await;
}
