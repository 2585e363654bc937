//! Code that blocks its thread, on purpose or by mistake.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// Blocks the threads that pass it for as long as a test holds it shut.
#[derive(Default)]
struct Gate {
    shut: RwLock<()>,
    reached: AtomicUsize,
}

impl Gate {
    fn pass(&self) -> Result<(), FakeError> {
        self.reached.fetch_add(1, SeqCst);
        drop(self.shut.read());
        Ok(())
    }
}

#[test]
fn creates_that_block_hold_up_no_other_pool() {
    use tokio::runtime::Builder;
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let gate = Arc::<Gate>::default();
        let (_shut, passer) = (gate.shut.write(), gate.clone());
        runtime.worker_threads(1).enable_all().build().unwrap().block_on(async {
            let stuck = millpond::from_fn(move || {
                let gate = passer.clone();
                async move { gate.pass() }
            });
            let _stuck = Pool::builder(stuck).min_size(4).build().unwrap();
            eventually!(gate.reached.load(SeqCst) >= 4);

            let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = server.local_addr().unwrap();
            let other = Pool::builder(millpond::from_fn(move || TcpStream::connect(address)));
            let other = other.build().unwrap();
            let mut lease = other.acquire_within(PATIENCE).await.unwrap();
            let answer = async { server.accept().await?.0.write_u8(7).await };
            let exchange = futures::future::try_join(lease.read_u8(), answer);
            assert_eq!(within(PATIENCE, exchange).await.unwrap().unwrap(), (7, ()));
        });
    }
}

#[test]
fn blocking_create_that_overruns_keeps_its_slot() {
    let gate = Arc::<Gate>::default();
    let (shut, passer) = (gate.shut.write(), gate.clone());
    let pool = Pool::builder(millpond::from_blocking_fn(move || passer.pass()));
    let pool = pool.min_size(2).max_size(2).create_timeout(ms(10)).build().unwrap();
    smol::block_on(async {
        eventually!(gate.reached.load(SeqCst) == 2);
        assert_eq!(pool.acquire_within(ms(200)).await.unwrap_err().kind(), ErrorKind::Connecting);
        drop(shut);
        assert_full_capacity(&pool).await;
    });
    assert_eq!(gate.reached.load(SeqCst), 2);
}

#[test]
fn blocking_work_stalls_no_executor_and_keeps_its_lease_when_cancelled() {
    let (pool, fake) = pool(|pool| pool.max_size(1));
    let gate = Arc::<Gate>::default();
    let (shut, passer) = (gate.shut.write(), gate.clone());
    smol::block_on(async {
        let mut work = Box::pin(pool.run_blocking(move |_| passer.pass()));
        eventually!(poll_once(&mut work).is_pending() && gate.reached.load(SeqCst) == 1);
        drop(work);
        assert_eq!(pool.acquire_within(ms(50)).await.unwrap_err().kind(), ErrorKind::AllLeased);
        drop(shut);
        assert_eq!(pool.run_blocking(|item| item.id).await.unwrap(), 0);
    });
    assert_eq!(fake.closes(), []);
}
