//! Runs the entrants of a row in turn, round after round, and prints medians with their spread.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::runtime::{Builder, Runtime};

const ROUNDS: usize = 15;
/// A row with a target has to tell a few percent from noise.
const TARGETED_ROUNDS: usize = 41;
const SAMPLE: Duration = Duration::from_millis(100);

pub static TOKIO: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());
pub static CURRENT_THREAD: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// Two current-thread runtimes, each on a thread of its own, as actix-web has them.
static WORKERS: LazyLock<[&Runtime; 2]> = LazyLock::new(|| {
    [(); 2].map(|()| {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let runtime = &*Box::leak(Box::new(runtime));
        std::thread::spawn(|| runtime.block_on(std::future::pending::<()>()));
        runtime
    })
});

/// What a row's tasks run on.
#[derive(Clone, Copy, PartialEq)]
pub enum On {
    Tokio,
    CurrentThread,
    Workers,
    /// A thread each, inside tokio's context.
    Threads,
    AsyncStd,
    Smol,
}

impl On {
    /// The runtime on which a peer makes its pool.
    pub fn home(self) -> &'static Runtime {
        match self {
            Self::CurrentThread => &CURRENT_THREAD,
            Self::Workers => WORKERS[0],
            _ => &TOKIO,
        }
    }

    pub fn finish<T: Send + 'static>(
        self,
        tasks: impl Iterator<Item = BoxFuture<'static, T>>,
    ) -> Vec<T> {
        match self {
            Self::Tokio | Self::CurrentThread => {
                let runtime = self.home();
                let tasks = join_all(tasks.map(|task| runtime.spawn(task)));
                runtime.block_on(tasks).into_iter().map(Result::unwrap).collect()
            }
            Self::Workers => {
                let tasks =
                    tasks.zip(WORKERS.iter().cycle()).map(|(task, worker)| worker.spawn(task));
                futures::executor::block_on(join_all(tasks))
                    .into_iter()
                    .map(Result::unwrap)
                    .collect()
            }
            Self::Threads => {
                let threads: Vec<_> =
                    tasks.map(|task| std::thread::spawn(|| TOKIO.block_on(task))).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            }
            Self::AsyncStd => {
                async_std::task::block_on(join_all(tasks.map(async_std::task::spawn)))
            }
            Self::Smol => smol::block_on(join_all(tasks.map(smol::spawn))),
        }
    }
}

/// A name, and a way to take one sample, in nanoseconds.
pub struct Entrant(pub String, pub Box<dyn FnMut() -> f64>);

impl Entrant {
    /// Samples the time per operation. `task` makes one task that does so many of them.
    pub fn looping(
        name: &str,
        (on, tasks): (On, usize),
        task: impl Fn(u64) -> BoxFuture<'static, ()> + 'static,
    ) -> Self {
        let mut each = 1;
        let sample = move || loop {
            let started = Instant::now();
            on.finish((0..tasks).map(|_| task(each)));
            let (took, operations) = (started.elapsed(), each * tasks as u64);
            if took > SAMPLE * 2 / 3 {
                return took.as_nanos() as f64 / operations as f64;
            }
            each = (each as f64 * SAMPLE.div_duration_f64(took).min(50.0)).ceil() as u64;
        };
        Self(name.into(), Box::new(sample))
    }

    /// Samples the time that `work` takes, without that of dropping what it gives.
    pub fn once<T>(name: &str, work: impl AsyncFn() -> T + 'static) -> Self {
        let sample = move || {
            let _context = TOKIO.enter();
            let started = Instant::now();
            let _made = TOKIO.block_on(work());
            started.elapsed().as_nanos() as f64
        };
        Self(name.into(), Box::new(sample))
    }

    /// The same as `looping`, for tasks that each have one of `connections` to themselves.
    pub fn each_with<C: Send + 'static>(
        name: &str,
        load: (On, usize),
        connections: Vec<C>,
        task: fn(C, u64) -> BoxFuture<'static, C>,
    ) -> Self {
        let free = Arc::new(Mutex::new(connections));
        Self::looping(name, load, move |count| {
            let (task, free) = (task(free.lock().unwrap().pop().unwrap(), count), free.clone());
            Box::pin(task.map(move |connection| free.lock().unwrap().push(connection)))
        })
    }
}

/// An entrant whose tasks each repeat `$body` with a clone of `$handle`, counting `$turn` up.
#[macro_export]
macro_rules! entrant {
    ($name:expr, $load:expr, $handle:expr, |$own:pat_param, $turn:pat_param| $body:expr) => {{
        let handle = $handle.clone();
        $crate::harness::Entrant::looping($name, $load, move |count| {
            let $own = handle.clone();
            Box::pin(async move {
                for $turn in 0..count {
                    $body;
                }
            })
        })
    }};
}

pub struct Bench {
    arguments: Vec<String>,
    sections: Vec<&'static str>,
    section: &'static str,
    has_chosen: bool,
    is_headed: bool,
    /// The title and ratio of each row that has a target, where the peers have their defaults.
    pub charted: Vec<(String, f64)>,
}

impl Bench {
    pub fn new(arguments: Vec<String>) -> Self {
        let (sections, section, has_chosen, is_headed, charted) = Default::default();
        Self { arguments, sections, section, has_chosen, is_headed, charted }
    }

    pub fn section(&mut self, name: &'static str) {
        (self.section, self.is_headed) = (name, false);
        self.sections.push(name);
    }

    /// Whether the arguments ask for this row of the current section.
    pub fn is_chosen(&mut self, title: &str) -> bool {
        let full_title = format!("{}: {title}", self.section);
        let is_chosen = match &self.arguments[..] {
            [] => true,
            [flag, name] if flag == "--section" => name.eq_ignore_ascii_case(self.section),
            filters => filters.iter().any(|filter| full_title.contains(filter)),
        };
        self.has_chosen |= is_chosen;
        is_chosen
    }

    /// An error that lists the sections, if the arguments have chosen nothing.
    pub fn check_choice(&self) -> std::io::Result<()> {
        if self.has_chosen {
            return Ok(());
        }
        let sections = self.sections.join("; ");
        Err(std::io::Error::other(format!("no row was chosen. The sections are: {sections}")))
    }

    /// Compares the first entrant with the best of the others.
    pub fn row(
        &mut self,
        title: &str,
        target: Option<f64>,
        entrants: impl FnOnce() -> Vec<Entrant>,
    ) {
        if !self.is_chosen(title) {
            return;
        }
        if !std::mem::replace(&mut self.is_headed, true) {
            println!(
                "\n## {}\n\n| Work | millpond | Beside | Ratio | Target |\n|---|---|---|---|---|",
                self.section
            );
        }
        let mut entrants = entrants();
        let mut samples = vec![Vec::new(); entrants.len()];
        // Round 0 warms up. Each round starts with another entrant.
        for round in 0..=target.map_or(ROUNDS, |_| TARGETED_ROUNDS) {
            for index in
                (0..entrants.len()).map(|turn| (turn + round) % samples.len()).collect::<Vec<_>>()
            {
                let sample = entrants[index].1();
                samples[index].extend((round > 0).then_some(sample));
            }
        }
        // Ratios are taken within a round, since the machine's speed drifts between rounds.
        let ratio_to = |peer: &Vec<f64>| {
            Ratio::of(peer.iter().zip(&samples[0]).map(|(theirs, ours)| theirs / ours).collect())
        };
        let ratios = samples[1..].iter().map(ratio_to);
        let Ratio { median: ratio, low, high } =
            ratios.min_by(|a, b| a.median.total_cmp(&b.median)).unwrap();
        samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
        let peers: Vec<_> = entrants
            .iter()
            .zip(&samples)
            .skip(1)
            .map(|(peer, samples)| format!("{} {}", peer.0, show(samples)))
            .collect();
        let verdict = target.map_or(String::new(), |target| {
            format!("{target}x{}", if ratio < target { ", missed" } else { "" })
        });
        println!(
            "| {title} | {} | {} | **{ratio:.2}x** ({low:.2}–{high:.2}) | {verdict} |",
            show(&samples[0]),
            peers.join("; ")
        );
        if target.is_some() && !self.section.contains("like for like") {
            self.charted.push((format!("{}: {title}", self.section).replace('`', ""), ratio));
        }
    }
}

/// A median, and its 95% confidence interval.
struct Ratio {
    median: f64,
    low: f64,
    high: f64,
}

impl Ratio {
    fn of(mut rounds: Vec<f64>) -> Self {
        rounds.sort_by(f64::total_cmp);
        // The number of rounds below the true median is binomial: two deviations are √n.
        let (middle, reach) = (rounds.len() / 2, (rounds.len() as f64).sqrt().round() as usize);
        Self { median: rounds[middle], low: rounds[middle - reach], high: rounds[middle + reach] }
    }
}

/// The median, and half the interquartile range as a share of it.
fn show(sorted: &[f64]) -> String {
    let [lower, median, upper] = [1, 2, 3].map(|quarters| sorted[sorted.len() * quarters / 4]);
    let spread = (upper - lower) / 2.0 / median * 100.0;
    let (amount, unit) = match median {
        ..1e3 => (median, "ns"),
        ..1e6 => (median / 1e3, "µs"),
        _ => (median / 1e6, "ms"),
    };
    let decimals = usize::from(amount < 100.0) + usize::from(amount < 10.0);
    format!("{amount:.decimals$} {unit} ±{spread:.0}%")
}
