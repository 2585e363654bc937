//! A tracing subscriber and a metrics recorder that always panic. The subscriber is global, so
//! this is a process of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use millpond::{Condition, Lease, Pool};
use testbed::*;

static PANICS: AtomicUsize = AtomicUsize::new(0);

fn fail() -> ! {
    PANICS.fetch_add(1, SeqCst);
    std::panic::resume_unwind(Box::new("the observer has failed"))
}

struct Faulty;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Faulty {
    fn on_event(&self, _: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        fail()
    }
}

macro_rules! failing {
    ($($kind:ident { $($method:ident($value:ty)),* })*) => {$(
        impl metrics::$kind for Faulty {
            $(fn $method(&self, _: $value) { fail() })*
        }
    )*};
}

failing! {
    CounterFn { increment(u64), absolute(u64) }
    GaugeFn { increment(f64), decrement(f64), set(f64) }
    HistogramFn { record(f64) }
}

impl metrics::Recorder for Faulty {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Arc::new(Faulty))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Arc::new(Faulty))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Faulty))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn panicking_observers_cost_no_slot_no_item_and_no_timeout() {
    use tracing_subscriber::prelude::*;
    tracing_subscriber::registry().with(Faulty).init();
    let fake = Fake::default();
    let pool = Pool::builder(fake.clone()).max_size(1).ping_window(ms(0)).hold_warning(ms(5));
    let pool = metrics::with_local_recorder(&Faulty, || pool.build().unwrap());

    fake.once(Call::Create, Act::Fail(FakeError::Refused));
    pool.acquire().await.unwrap().condition = Some(Condition::Dirty);
    assert_eq!(pool.acquire().await.unwrap().id, 0);
    fake.once(Call::Ping, Act::Fail(FakeError::Refused));
    drop(Lease::detach(pool.acquire().await.unwrap()));

    let held = pool.acquire().await.unwrap();
    for _ in 0..3 {
        let outcome = within(PATIENCE, pool.acquire_within(ms(20))).await;
        assert!(outcome.expect("the timer has stopped").unwrap_err().is_timeout());
    }
    let holder = tokio::spawn(async move {
        let _held = held;
        fail()
    });
    assert!(holder.await.is_err());
    assert_full_capacity(&pool).await;
    pool.close_within(PATIENCE).await.unwrap();
    assert_eq!((fake.calls(Call::Create), fake.calls(Call::Close), fake.live()), (5, 3, 0));
    assert!(PANICS.load(SeqCst) > 20);
}
