//! Whether callers are still served: steady load, with callers' own timeouts, through one fault
//! after another, on a pool with the default settings.
//!
//! A busy machine cannot keep time, so the short run only waits for service to come back. The
//! limits on how soon apply when `FAULT_SECONDS` is set, as `scripts/faults` does.

mod cluster;
mod mysql;
mod postgres;
mod redis;

use tokio::task::JoinSet;

use super::*;

const CALLS_PER_SECOND: u32 = 300;
const CALLERS_TIMEOUT: Duration = ms(500);
const BURST: usize = 5000;
/// Enough to replace every connection of one pool three times over.
const CONNECTS_PER_SECOND: usize = 3 * MAX_SIZE;

/// A driver's handle, in front of a proxy that leads to the first of two servers.
pub trait Service: Send + Sync + Sized + 'static {
    async fn start() -> Self;
    fn proxy(&self) -> &Proxy;
    /// The port of server 0 or 1.
    fn port(&self, server: usize) -> u16;
    /// Whether a read was answered. A wrong answer panics.
    fn read(&self, n: u64) -> impl Future<Output = bool> + Send;
    fn write(&self, n: u64) -> impl Future<Output = bool> + Send;
    /// Keeps the server from answering those calls for this long.
    async fn stall(&self, server: usize, span: Duration);
    async fn set_read_only(&self, server: usize, is_read_only: bool);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Stall,
    Burst,
    ReadOnly,
    /// The address leads to the other server, while the old one stays up and turns read-only.
    Failover,
    Cut,
    Silence,
    Reshard,
    /// A cluster's primary is killed, or stopped with its sockets open.
    Crash,
    Freeze,
}

/// Something that takes calls, and the faults that can befall it.
trait Subject: Send + Sync + Sized + 'static {
    const FAULTS: &[Fault];
    const POOLS: usize = 1;

    async fn start() -> Self;
    fn connects(&self) -> usize;
    /// Whether it was answered.
    fn call(&self, n: u64, is_write: bool) -> impl Future<Output = bool> + Send;
    /// Returns as the fault ends. A burst is the same for all, and is not asked for.
    async fn inflict(&self, fault: Fault);
    /// Makes ready for the next fault, once service has been measured.
    async fn mend(&self, _: Fault) {}
}

/// A service, and whether its second server is the primary.
struct Proxied<S>(S, AtomicBool);

struct Call {
    began: Instant,
    is_write: bool,
    is_served: bool,
}

#[derive(Default)]
struct Record {
    /// In the order in which they ended.
    calls: Mutex<Vec<Call>>,
    /// The connects so far, read ten times a second.
    connects: Mutex<Vec<(Instant, usize)>>,
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_serves_again_soon_after_every_fault() {
    measure::<mysql::Counters>("MySQL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_serves_again_soon_after_every_fault() {
    measure::<redis::Counters>("Redis").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_serves_again_soon_after_every_fault() {
    measure::<postgres::Counters>("PostgreSQL").await;
}

pub async fn measure<S: Service>(name: &str) {
    measure_subject::<Proxied<S>>(name).await;
}

async fn measure_subject<S: Subject>(name: &str) {
    let _alone = ALONE.lock().await;
    // Each round takes half a minute, and most of the time is left for the other fault run.
    let span = setting("FAULT_SECONDS").map(|seconds| Duration::from_secs(seconds) / 5);
    let mut rng = Rng::with_seed(setting("FAULT_SEED").unwrap_or(1));
    let (service, record) = (Arc::new(S::start().await), Arc::<Record>::default());
    let load = tokio::spawn(offer_load(service.clone(), record.clone()));
    record.wait_for_service().await;

    let started = Instant::now();
    loop {
        let mut faults = S::FAULTS.to_vec();
        rng.shuffle(&mut faults);
        for fault in faults {
            let began = Instant::now();
            match fault {
                Fault::Burst => burst(&service).await,
                _ => service.inflict(fault).await,
            }
            if span.is_some() {
                assert_served_in_time(&record, name, fault, began).await;
            }
            record.wait_for_service().await;
            assert!(!load.is_finished(), "a call panicked");
            let most = record.most_connects_per_second(began);
            assert!(
                most <= S::POOLS * CONNECTS_PER_SECOND,
                "{name}, {fault:?}: {most} connects in a second"
            );
            service.mend(fault).await;
        }
        if span.is_none_or(|span| started.elapsed() >= span) {
            break;
        }
    }
    load.abort();
    assert!(load.await.unwrap_err().is_cancelled());
}

async fn offer_load<S: Subject>(service: Arc<S>, record: Arc<Record>) {
    let (mut arrivals, mut calls) =
        (tokio::time::interval(ms(1000) / CALLS_PER_SECOND), JoinSet::new());
    for n in 0_u64.. {
        arrivals.tick().await;
        if n % u64::from(CALLS_PER_SECOND / 10) == 0 {
            record.connects.lock().unwrap().push((Instant::now(), service.connects()));
        }
        let (service, record, began) = (service.clone(), record.clone(), Instant::now());
        calls.spawn(async move {
            let is_write = n % 5 == 0;
            let call = service.call(n, is_write);
            let is_served = tokio::time::timeout(CALLERS_TIMEOUT, call).await == Ok(true);
            record.calls.lock().unwrap().push(Call { began, is_write, is_served });
        });
        while let Some(ended) = calls.try_join_next() {
            ended.unwrap();
        }
    }
}

async fn burst<S: Subject>(service: &Arc<S>) {
    let calls = (0..BURST as u64).map(|n| {
        let service = service.clone();
        tokio::time::timeout(CALLERS_TIMEOUT, async move { service.call(n, false).await })
    });
    calls.collect::<JoinSet<_>>().join_all().await;
}

impl<S: Service> Subject for Proxied<S> {
    const FAULTS: &[Fault] = {
        use Fault::*;
        &[Stall, Burst, ReadOnly, Failover, Cut, Silence]
    };

    async fn start() -> Self {
        let service = S::start().await;
        service.proxy().delay(ms(2));
        Self(service, false.into())
    }

    fn connects(&self) -> usize {
        self.0.proxy().accepted()
    }

    async fn call(&self, n: u64, is_write: bool) -> bool {
        if is_write { self.0.write(n).await } else { self.0.read(n).await }
    }

    async fn inflict(&self, fault: Fault) {
        let (service, primary) = (&self.0, usize::from(self.1.load(SeqCst)));
        match fault {
            Fault::Stall => service.stall(primary, ms(800)).await,
            Fault::ReadOnly => {
                service.set_read_only(primary, true).await;
                sleep(ms(1500)).await;
                service.set_read_only(primary, false).await;
            }
            Fault::Failover => {
                self.1.fetch_not(SeqCst);
                service.set_read_only(1 - primary, false).await;
                service.set_read_only(primary, true).await;
                service.proxy().redirect(service.port(1 - primary));
            }
            Fault::Cut => service.proxy().cut(),
            Fault::Silence => service.proxy().silence(),
            other => unreachable!("{other:?} is not listed"),
        }
    }
}

/// Call it as the fault ends.
async fn assert_served_in_time(record: &Record, name: &str, fault: Fault, began: Instant) {
    let ended = Instant::now();
    let from = if fault == Fault::Silence { began + ms(5000) } else { ended + ms(2000) };
    let until = from + ms(2000);
    tokio::time::sleep_until((until + CALLERS_TIMEOUT).into()).await;

    let share = record.share_served(|call| (from..until).contains(&call.began));
    let calls = record.calls.lock().unwrap();
    let last_lost = calls.iter().filter(|call| !call.is_served).map(|call| call.began).max();
    let recovery = last_lost.map_or(Duration::ZERO, |lost| lost.saturating_duration_since(ended));
    drop(calls);
    let connects = record.most_connects_per_second(began);
    println!(
        "{name}, {fault:?}: all served {recovery:.1?} after it, at most {connects} connects a second"
    );
    assert!(share >= 0.99, "{name}, {fault:?}: {share:.3} of the later calls were served in time");
    if fault == Fault::ReadOnly {
        let share =
            record.share_served(|call| !call.is_write && (began..ended).contains(&call.began));
        assert!(share >= 0.99, "{name}: {share:.3} of the reads were served while read-only");
    }
}

impl Record {
    /// Waits until 50 calls in a row, writes among them, have begun and been served.
    async fn wait_for_service(&self) {
        let from = Instant::now();
        eventually!({
            let calls = self.calls.lock().unwrap();
            let latest = calls.iter().rev().take(50);
            let served: Vec<_> =
                latest.filter(|call| call.is_served && call.began >= from).collect();
            served.len() == 50 && served.iter().any(|call| call.is_write)
        });
    }

    fn share_served(&self, is_counted: impl Fn(&Call) -> bool) -> f64 {
        let calls = self.calls.lock().unwrap();
        let counted: Vec<_> = calls.iter().filter(|call| is_counted(call)).collect();
        counted.iter().filter(|call| call.is_served).count() as f64 / counted.len() as f64
    }

    fn most_connects_per_second(&self, from: Instant) -> usize {
        let readings = self.connects.lock().unwrap();
        let readings = &readings[readings.partition_point(|&(at, _)| at + ms(100) < from)..];
        let within_a_second = readings.iter().enumerate().map(|(index, &(at, connects))| {
            let later = readings[index..].iter().take_while(|reading| reading.0 <= at + ms(1000));
            later.last().map_or(0, |&(_, then)| then - connects)
        });
        within_a_second.max().unwrap_or(0)
    }
}
