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

/// A synchronous client in one method. It answers `quick_calls` times, and then its server hangs.
struct Synchronous {
    method: Call,
    quick_calls: AtomicUsize,
    gate: Arc<Gate>,
}

impl Synchronous {
    fn call(&self, method: Call) {
        if method == self.method {
            match self.quick_calls.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
                Ok(_) => std::thread::sleep(Duration::from_micros(200)),
                Err(_) => _ = self.gate.pass(),
            }
        }
    }
}

impl millpond::Resource for Synchronous {
    type Item = ();
    type Error = FakeError;

    async fn create(&self) -> Result<(), FakeError> {
        Ok(())
    }

    async fn ping(&self, (): &mut ()) -> Result<(), FakeError> {
        self.call(Call::Ping);
        Ok(())
    }

    async fn reset(&self, (): &mut ()) -> Result<Condition, FakeError> {
        self.call(Call::Reset);
        Ok(if self.method == Call::Close { Condition::Dirty } else { Condition::Clean })
    }

    async fn close(&self, (): (), _: CloseReason) {
        self.call(Call::Close);
    }

    fn resets_after_every_lease(&self) -> bool {
        true
    }
}

#[test]
fn pings_resets_and_closes_that_block_hold_up_no_runtime() {
    for method in [Call::Ping, Call::Reset, Call::Close] {
        for quick_calls in [0, 20] {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
            let gate = Arc::<Gate>::default();
            let _shut = gate.shut.write();
            let client =
                Synchronous { method, quick_calls: quick_calls.into(), gate: gate.clone() };
            let stuck = Pool::builder(client).max_size(4).ping_window(Duration::ZERO);
            let stuck = stuck.build().unwrap();
            runtime.block_on(async {
                eventually!({
                    drop(stuck.acquire_within(ms(100)).await);
                    gate.reached.load(SeqCst) >= 2
                });
                let (other, _) = pool(|pool| pool);
                let bystander = tokio::spawn(async move { fill(&other, 2).await });
                assert!(within(PATIENCE, bystander).await.is_some(), "{method:?}");
            });
        }
    }
}

/// No single one is long enough to look stuck.
#[test]
fn many_creates_that_block_briefly_do_not_form_a_queue() {
    let (running, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counts = (running, peak.clone());
    let slow = millpond::from_fn(move || {
        let (running, peak) = counts.clone();
        async move {
            peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(ms(5));
            running.fetch_sub(1, SeqCst);
            Ok::<_, FakeError>(())
        }
    });
    let pool = Pool::builder(slow).max_size(64).max_concurrent_creates(64).build().unwrap();
    smol::block_on(fill(&pool, 64));
    assert!(peak.load(SeqCst) > 1);
}
