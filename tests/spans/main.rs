//! What the drivers tell a `tracing` subscriber. It is global, so this is a process of its own.

mod mysql;
mod postgres;
mod redis;

use std::sync::{LazyLock, Mutex};

use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::FmtSpan;

/// Every warning, and every span as it closes.
struct Log(Mutex<Vec<u8>>);

static LOG: LazyLock<Log> = LazyLock::new(|| {
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    subscriber.with_writer(|| LOG.0.make_writer()).init();
    Log(Mutex::default())
});

impl Log {
    fn lines_with(&self, words: &str) -> Vec<String> {
        let log = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        log.lines().filter(|line| line.contains(words)).map(String::from).collect()
    }
}
