//! Publishes through the `metrics` crate, under OpenTelemetry's names for database pools.
//!
//! Handles are registered when the pool is built, so the recorder must be installed first. A
//! recorder that panics later loses that one reading, and nothing else.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use metrics::{
    Counter, Gauge, Histogram, Label, Unit, counter, describe_histogram, gauge, histogram,
};

use super::stats::Stats;
use crate::panics::contain;
use crate::resource::CloseReason;
use crate::settings::Settings;

type Reading = Box<dyn Fn(&Stats) -> u64 + Send + Sync>;

pub(crate) struct Meter {
    gauges: Vec<(Gauge, Reading)>,
    counters: Vec<(Counter, Reading)>,
    /// Changes are published rather than levels, so that pools with one name add up.
    published: Mutex<Stats>,
    create_time: Histogram,
    wait_time: Histogram,
    use_time: Histogram,
}

/// Reads the precise clock: most waits and uses are shorter than a tick of the coarse one.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    #[inline]
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }
}

impl Meter {
    pub(crate) fn new(settings: &Settings) -> Self {
        let name = |suffix: &str| format!("db.client.connection.{suffix}");
        let labels = |more: Option<(&str, &'static str)>| -> Vec<Label> {
            let pool = Label::new(name("pool.name"), settings.name.clone());
            [pool]
                .into_iter()
                .chain(more.map(|(key, value)| Label::new(name(key), value)))
                .collect()
        };
        let gauge = |suffix, state: Option<&'static str>, read: Reading| {
            (gauge!(name(suffix), labels(state.map(|state| ("state", state)))), read)
        };
        let counter = |suffix, reason: Option<&'static str>, read: Reading| {
            (counter!(name(suffix), labels(reason.map(|reason| ("close_reason", reason)))), read)
        };
        let histogram = |suffix, meaning: &'static str| {
            describe_histogram!(name(suffix), Unit::Seconds, meaning);
            histogram!(name(suffix), labels(None))
        };

        let min_size = settings.min_size as u64;
        let closes = CloseReason::ALL.iter().map(|&reason| {
            counter("closed", Some(reason.name()), Box::new(move |stats| stats.closed[reason]))
        });
        let counters = [
            counter("acquires", None, Box::new(|stats| stats.acquires)),
            counter("resets", None, Box::new(|stats| stats.resets)),
            counter("passed_over", None, Box::new(|stats| stats.passed_over)),
            counter("timeouts", None, Box::new(|stats| stats.timeouts)),
            counter("refused", None, Box::new(|stats| stats.refused)),
            counter("created", None, Box::new(|stats| stats.created)),
            counter("failed_creates", None, Box::new(|stats| stats.failed_creates)),
        ];
        Self {
            gauges: vec![
                gauge(
                    "count",
                    Some("idle"),
                    Box::new(|stats| (stats.idle + stats.checking) as u64),
                ),
                gauge(
                    "count",
                    Some("used"),
                    Box::new(|stats| (stats.leased + stats.finishing) as u64),
                ),
                gauge("max", None, Box::new(|stats| stats.max_size as u64)),
                gauge("idle.min", None, Box::new(move |stats| min_size.min(stats.max_size as u64))),
                gauge("pending_requests", None, Box::new(|stats| stats.waiting as u64)),
            ],
            counters: counters.into_iter().chain(closes).collect(),
            published: Mutex::default(),
            create_time: histogram("create_time", "The time it took to make an item"),
            wait_time: histogram("wait_time", "The time it took to get a lease"),
            use_time: histogram("use_time", "The time for which a lease was held"),
        }
    }

    pub(crate) fn publish(&self, stats: &Stats) {
        let mut published = self.published.lock().unwrap_or_else(PoisonError::into_inner);
        for (gauge, read) in &self.gauges {
            contain(|| gauge.increment(read(stats) as f64 - read(&published) as f64));
        }
        for (counter, read) in &self.counters {
            contain(|| counter.increment(read(stats).saturating_sub(read(&published))));
        }
        *published = stats.clone();
    }

    pub(crate) fn created(&self, started: Stopwatch) {
        contain(|| self.create_time.record(started.0.elapsed()));
    }

    /// Records a wait, which is zero if the caller never queued, and starts timing the use.
    #[inline]
    pub(crate) fn lent(&self, queued: Option<Stopwatch>) -> Stopwatch {
        let now = Instant::now();
        let waited = queued.map_or(0.0, |queued| (now - queued.0).as_secs_f64());
        contain(|| self.wait_time.record(waited));
        Stopwatch(now)
    }

    #[inline]
    pub(crate) fn returned(&self, lent: Stopwatch) {
        contain(|| self.use_time.record(lent.0.elapsed()));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.publish(&Stats::default());
    }
}
