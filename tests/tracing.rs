//! The pool's events. The subscriber is global, so this is a process of its own.

use std::sync::{Arc, Mutex};

use millpond::{Condition, Pool};
use testbed::*;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_step_of_an_items_life_is_an_event() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(tracing::Level::TRACE)
        .with_writer(move || writer.clone())
        .init();
    let count =
        |words: &str| String::from_utf8_lossy(&log.0.lock().unwrap()).matches(words).count();

    let fake = Fake::default();
    let pool =
        Pool::builder(fake.clone()).name("p").max_size(1).ping_window(ms(0)).hold_warning(ms(200));
    let pool = pool.build().unwrap();
    pool.acquire().await.unwrap().condition = Some(Condition::Dirty);
    fake.once(Call::Ping, Act::Fail(FakeError::Refused));
    let (_held, line) = (pool.acquire().await.unwrap(), line!());
    let warning = format!(r#"lease held for long pool="p" holder="{}:{line}""#, file!());
    eventually!(count(&warning) == 1);

    for (event, times) in [
        (r#"create pool="p""#, 2),
        (r#"lend pool="p""#, 2),
        (r#"return pool="p" slot=0 verdict=Reset"#, 1),
        (r#"reset pool="p" slot=0 condition=Clean"#, 1),
        (r#"ping failed pool="p" slot=0 error=connection refused"#, 1),
        (r#"close pool="p" slot=0 reason=ping_failed"#, 1),
    ] {
        assert_eq!(count(event), times, "{event}");
    }
}
