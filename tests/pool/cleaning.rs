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
