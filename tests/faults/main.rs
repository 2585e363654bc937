//! The fault run: 500 tasks work through a proxy while everything that can go wrong does, and
//! the server's data must add up afterwards. `scripts/faults` runs it for longer.
//!
//! The seed fixes each task's choices and the order of the faults, though not their timing.

mod cluster;
mod jobs;
mod ledger;
mod service;
mod transfers;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::FutureExt;
use futures::future::join_all;
use millpond::{Lease, Pool, Resource};
use testbed::*;

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

const TASKS: u64 = 500;
const MAX_SIZE: usize = 16;

/// The runs take turns, since memory and open files are counted for the whole process.
static ALONE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn setting(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

trait Workload: Send + Sync + Sized + 'static {
    type Resource: Resource;
    fn start() -> Self;
    fn pool(&self) -> &Pool<Self::Resource>;
    fn proxy(&self) -> &Proxy;
    fn restart(&self);
    /// Empties the data, through a connection that no fault reaches.
    async fn prepare(&self);
    /// Does one piece of work. Errors are expected; a wrong answer panics.
    fn step(&self, job: u64, rng: &mut Rng, log: &Log) -> impl Future<Output = Option<()>> + Send;
    /// Checks that the data adds up, and returns the jobs that it has.
    async fn audit(&self) -> Vec<u64>;
    /// The pool's sessions, as the server counts them.
    async fn sessions(&self) -> usize;
}

#[derive(Default)]
struct Log {
    acknowledged: Mutex<Vec<u64>>,
    never_committed: Mutex<Vec<u64>>,
    /// For each session, as the server names it, a span in which it certainly served the pool.
    sessions: Mutex<HashMap<String, (Instant, Instant)>>,
}

impl Log {
    fn saw(&self, session: String, asked: Instant) {
        self.sessions.lock().unwrap().entry(session).or_insert((Instant::now(), asked)).1 = asked;
    }

    /// Unlike the server's own count, this leaves out sessions whose end it has yet to notice.
    fn most_sessions_at_once(&self) -> usize {
        let sessions = self.sessions.lock().unwrap();
        let spans = sessions.values().filter(|(from, to)| from < to);
        let mut edges: Vec<_> = spans.flat_map(|&(from, to)| [(from, 1), (to, -1)]).collect();
        edges.sort();
        let (mut open, mut most) = (0_usize, 0);
        for (_, change) in edges {
            open = open.strict_add_signed(change);
            most = most.max(open);
        }
        most
    }
}

/// The payload of a holder's deliberate panic.
struct OnPurpose;

fn panic_holding<R: Resource>(_lease: Lease<R>) -> ! {
    std::panic::resume_unwind(Box::new(OnPurpose))
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_rides_out_every_fault() {
    run::<jobs::Jobs>("Redis").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_rides_out_every_fault() {
    run::<transfers::Transfers>("MySQL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_rides_out_every_fault() {
    run::<ledger::Ledger>("PostgreSQL").await;
}

async fn run<W: Workload>(name: &str) {
    let _alone = ALONE.lock().await;
    let seed = setting("FAULT_SEED").unwrap_or(1);
    let span = Duration::from_secs(setting("FAULT_SECONDS").unwrap_or(3));
    let workload = Arc::new(W::start());
    let footprint = || {
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        (HEAP.allocated(), std::fs::read_dir("/proc/self/fd").unwrap().count(), tasks)
    };
    // The background runtime starts when it is first needed, and its files are no leak.
    millpond::spawn_in_background(async {});
    // The first round only grows the buffers and caches that are there to stay.
    round(&workload, name, seed, Duration::ZERO).await;
    let before = footprint();
    round(&workload, name, seed + 1, span).await;
    eventually!(footprint().1 <= before.1 && footprint().2 <= before.2);
    println!("{name}: (heap bytes, open files, tasks) went from {before:?} to {:?}", footprint());
    assert!(footprint().0 < before.0 + (1 << 20), "memory has grown");
    workload.pool().close_within(PATIENCE).await.unwrap();
    eventually!(workload.sessions().await == 0);
}

async fn round<W: Workload>(workload: &Arc<W>, name: &str, seed: u64, span: Duration) {
    workload.prepare().await;
    let (log, stop, mut rng) =
        (Arc::<Log>::default(), Arc::<AtomicBool>::default(), Rng::with_seed(seed));
    let tasks = (0..TASKS).map(|task| {
        tokio::spawn(work(workload.clone(), task, rng.fork(), log.clone(), stop.clone()))
    });
    let tasks: Vec<_> = tasks.collect();
    let (started, mut faults) = (Instant::now(), 0);
    while faults == 0 || started.elapsed() < span {
        faults += inflict_each_fault(workload, &mut rng, &log).await;
    }
    stop.store(true, SeqCst);
    let steps: u64 = join_all(tasks).await.into_iter().map(Result::unwrap).sum();

    let pool = workload.pool();
    pool.resize(MAX_SIZE).unwrap();
    // What the last faults did to idle connections shows only when they are used.
    pool.invalidate();
    assert_full_capacity(pool).await;
    eventually!(pool.stats().idle == MAX_SIZE && workload.sessions().await == MAX_SIZE);

    let mut applied = workload.audit().await;
    applied.sort_unstable();
    let is_applied = |job: &u64| applied.binary_search(job).is_ok();
    let acknowledged = log.acknowledged.lock().unwrap();
    assert!(applied.windows(2).all(|pair| pair[0] != pair[1]), "a write was applied twice");
    assert!(acknowledged.iter().all(is_applied), "an acknowledged write was lost");
    assert!(
        !log.never_committed.lock().unwrap().iter().any(is_applied),
        "an abandoned write was applied"
    );
    let peak = log.most_sessions_at_once();
    assert!((1..=MAX_SIZE).contains(&peak), "{peak} sessions served at once");
    println!(
        "{name}, seed {seed}, {:.0?}: {steps} steps, {faults} faults, {} writes acknowledged of {} applied, \
         at most {peak} sessions at once, closed: {:?}",
        started.elapsed(),
        acknowledged.len(),
        applied.len(),
        pool.stats().closed
    );
}

async fn work<W: Workload>(
    workload: Arc<W>,
    task: u64,
    mut rng: Rng,
    log: Arc<Log>,
    stop: Arc<AtomicBool>,
) -> u64 {
    let mut steps = 0;
    while !stop.load(SeqCst) {
        let job = steps * TASKS + task;
        // Some are cancelled at a random await, and the rest only if the network is silent.
        let mut polls_left = if rng.u8(..8) == 0 { rng.u32(1..8) } else { u32::MAX };
        let mut step =
            std::pin::pin!(AssertUnwindSafe(workload.step(job, &mut rng, &log)).catch_unwind());
        let cut_short = std::future::poll_fn(|cx| {
            polls_left -= 1;
            let poll = step.as_mut().poll(cx).map(Some);
            if polls_left == 0 && poll.is_pending() { None.into() } else { poll }
        });
        match within(ms(1500), cut_short).await.flatten() {
            Some(Err(panic)) if !panic.is::<OnPurpose>() => std::panic::resume_unwind(panic),
            _ => steps += 1,
        }
        tokio::task::yield_now().await;
    }
    steps
}

/// Goes through the faults in a random order, and waits for progress after each.
async fn inflict_each_fault<W: Workload>(workload: &Arc<W>, rng: &mut Rng, log: &Log) -> usize {
    let mut faults =
        ["cut", "cut", "delay", "silence", "restart", "resize", "resize", "invalidate"];
    rng.shuffle(&mut faults);
    let (pool, proxy) = (workload.pool(), workload.proxy());
    for fault in faults {
        match fault {
            "cut" => proxy.cut(),
            "delay" => proxy.delay(ms(rng.u64(1..20))),
            "silence" => proxy.silence(),
            "resize" => pool.resize(rng.usize(2..=MAX_SIZE)).unwrap(),
            "invalidate" => pool.invalidate(),
            _ => {
                let workload = workload.clone();
                tokio::task::spawn_blocking(move || workload.restart()).await.unwrap();
            }
        }
        sleep(ms(rng.u64(20..300))).await;
        proxy.delay(Duration::ZERO);
        let acknowledged = || log.acknowledged.lock().unwrap().len();
        let before = acknowledged();
        eventually!(acknowledged() > before + 10);
    }
    faults.len()
}
