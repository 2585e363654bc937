use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use deadpool::managed::{Metrics, RecycleError, RecycleResult};
use millpond::Resource;

use super::*;

/// A manager for all three pools, whose check clears a buffer.
#[derive(Default)]
struct Buffers {
    max_age: Option<Duration>,
    detached: AtomicUsize,
}

impl deadpool::managed::Manager for Buffers {
    type Type = Vec<u8>;
    type Error = Infallible;

    async fn create(&self) -> Result<Vec<u8>, Infallible> {
        Ok(Vec::new())
    }

    async fn recycle(&self, buffer: &mut Vec<u8>, metrics: &Metrics) -> RecycleResult<Infallible> {
        buffer.clear();
        match self.max_age {
            Some(limit) if metrics.age() > limit => Err(RecycleError::message("too old")),
            _ => Ok(()),
        }
    }

    fn detach(&self, _: &mut Vec<u8>) {
        self.detached.fetch_add(1, SeqCst);
    }
}

macro_rules! manage_connection {
    ($pool:ident $(, $async:ident)?) => {
        impl $pool::ManageConnection for Buffers {
            type Connection = Vec<u8>;
            type Error = Infallible;

            $($async)? fn connect(&self) -> Result<Vec<u8>, Infallible> {
                Ok(Vec::new())
            }

            $($async)? fn is_valid(&self, buffer: &mut Vec<u8>) -> Result<(), Infallible> {
                buffer.clear();
                Ok(())
            }

            fn has_broken(&self, _: &mut Vec<u8>) -> bool {
                false
            }
        }
    };
}
manage_connection!(bb8, async);
manage_connection!(r2d2);

async fn assert_cleared_between_borrowers(resource: impl Resource<Item = Vec<u8>>) {
    let pool = Pool::builder(resource).max_size(1).ping_window(Duration::MAX).build().unwrap();
    for _ in 0..100 {
        let mut buffer = pool.acquire_within(PATIENCE).await.unwrap();
        assert!(buffer.is_empty());
        buffer.push(1);
    }
    assert_eq!((pool.stats().created, pool.stats().resets), (1, 100));
}

#[tokio::test(flavor = "multi_thread")]
async fn managers_check_runs_between_any_two_borrowers_whatever_the_ping_window() {
    assert_cleared_between_borrowers(Deadpool::new(Buffers::default())).await;
    assert_cleared_between_borrowers(Bb8::new(Buffers::default())).await;
    assert_cleared_between_borrowers(R2d2::new(Buffers::default())).await;
}

#[tokio::test]
async fn deadpool_manager_sees_the_real_age_and_hears_of_the_close() {
    let manager = Buffers { max_age: Some(ms(50)), ..Buffers::default() };
    let pool = Pool::builder(Deadpool::new(manager)).build().unwrap();
    let held = pool.acquire().await.unwrap();
    sleep(ms(100)).await;
    drop(held);
    eventually!(pool.resource().manager().detached.load(SeqCst) == 1);
}
