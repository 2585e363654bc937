//! Timeouts for the pool and for its drivers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;

/// Timeouts that work under any executor.
///
/// Keep one for each connection. Setting a system timer costs microseconds, so it leaves an
/// earlier one running, and sets it again only when that has gone off.
///
/// ```
/// # use std::time::Duration;
/// # futures_lite::future::block_on(async {
/// let (mut timer, limit) = (millpond::Timer::new(), Duration::from_millis(5));
/// assert_eq!(timer.timeout(limit, async { 7 }).await, Some(7));
/// assert_eq!(timer.timeout(limit, std::future::pending::<u8>()).await, None);
/// # });
/// ```
#[derive(Debug, Default)]
pub struct Timer(Option<Box<Alarm>>);

#[derive(Debug)]
struct Alarm {
    at: Instant,
    timer: async_io::Timer,
    /// The system timer always wakes this relay, as a new waker would mean setting it anew.
    relay: Arc<Relay>,
    waker: Waker,
}

#[derive(Debug, Default)]
struct Relay(AtomicWaker);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

impl Timer {
    /// A timer that is not set.
    pub fn new() -> Self {
        Self(None)
    }

    /// The output of `work`, or `None` if it has waited for `limit`. `Duration::MAX` never ends.
    ///
    /// # Cancel safety
    /// As safe as dropping `work`.
    pub async fn timeout<T>(
        &mut self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        let mut deadline = None;
        poll_fn(|cx| {
            if let Poll::Ready(output) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(output));
            }
            match deadline.get_or_insert_with(|| Instant::now().checked_add(limit)) {
                Some(deadline) => self.poll_until(*deadline, cx).map(|()| None),
                None => Poll::Pending,
            }
        })
        .await
    }

    /// Ready once `deadline` has passed. The task may also be woken for an earlier deadline.
    pub fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let alarm = self.0.get_or_insert_with(|| {
            let relay = Arc::<Relay>::default();
            let timer = async_io::Timer::at(deadline);
            Box::new(Alarm { at: deadline, timer, waker: relay.clone().into(), relay })
        });
        alarm.relay.0.register(cx.waker());
        if deadline < alarm.at {
            alarm.set(deadline);
        }
        while Pin::new(&mut alarm.timer).poll(&mut Context::from_waker(&alarm.waker)).is_ready() {
            let is_due = alarm.at >= deadline;
            // A timer that has gone off stays silent until it is set again.
            alarm.set(deadline);
            if is_due {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

impl Alarm {
    fn set(&mut self, at: Instant) {
        self.at = at;
        self.timer = async_io::Timer::at(at);
    }
}
