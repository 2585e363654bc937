//! A reset that follows every lease and ends at once runs where the lease is dropped.

use std::sync::Mutex;
use std::thread::{ThreadId, current};

use millpond::Resource;

use super::*;

#[derive(Default)]
struct Recycled {
    fake: Fake,
    is_blocking: bool,
    threads: Mutex<Vec<ThreadId>>,
}

impl Resource for Recycled {
    type Item = Item;
    type Error = FakeError;

    async fn create(&self) -> Result<Item, FakeError> {
        self.fake.create().await
    }

    async fn reset(&self, item: &mut Item) -> Result<Condition, FakeError> {
        assert!(tokio::runtime::Handle::try_current().is_ok());
        self.threads.lock().unwrap().push(current().id());
        self.fake.reset(item).await
    }

    fn resets_after_every_lease(&self) -> bool {
        true
    }

    fn is_blocking(&self) -> bool {
        self.is_blocking
    }
}

fn recycling(is_blocking: bool) -> Pool<Recycled> {
    let pool = Pool::builder(Recycled { is_blocking, ..Recycled::default() });
    pool.max_size(1).acquire_timeout(PATIENCE).ping_timeout(PATIENCE).build().unwrap()
}

fn was_ever_reset_here(pool: &Pool<Recycled>) -> bool {
    pool.resource().threads.lock().unwrap().contains(&current().id())
}

#[test]
fn reset_in_place_that_waits_fails_or_panics_is_dealt_with_as_any_other() {
    for act in [Act::Take(ms(20)), Act::Fail(FakeError::Refused), Act::Panic] {
        // A reset that the system interrupts sends the next one to a task.
        smol::block_on(async {
            eventually!({
                let pool = recycling(false);
                let Recycled { fake, threads, .. } = pool.resource();
                for _ in 0..20 {
                    drop(pool.acquire().await.unwrap());
                }
                let (last, waiter) = (pool.acquire().await.unwrap(), queued(pool.acquire()));
                fake.once(Call::Reset, act);
                drop(last);
                let next = waiter.await.unwrap();
                assert_eq!(next.id, usize::from(act != Act::Take(ms(20))), "{act:?}");
                assert_eq!(
                    (pool.stats().resets, fake.calls(Call::Reset), fake.peak()),
                    (21, 21, 1)
                );
                threads.lock().unwrap()[20] == current().id()
            })
        });
    }
}

#[test]
fn blocking_resource_is_reset_in_place_only_on_a_thread_that_may_block() {
    let pool = recycling(true);
    smol::block_on(async {
        for _ in 0..200 {
            drop(pool.acquire().await.unwrap());
        }
        assert!(!was_ever_reset_here(&pool));
        eventually!(pool.acquire_blocking().map(drop).is_ok() && was_ever_reset_here(&pool));
    });
}

#[test]
fn item_that_is_reset_in_place_is_still_retired() {
    let pool = recycling(false);
    smol::block_on(async {
        eventually!(pool.acquire().await.map(drop).is_ok() && was_ever_reset_here(&pool));
        let held = pool.acquire().await.unwrap();
        pool.invalidate();
        drop(held);
        assert_eq!(pool.acquire().await.unwrap().id, 1);
        pool.close().await;
    });
    assert_eq!(pool.resource().fake.live(), 0);
}
