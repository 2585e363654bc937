//! A call in progress on a SQL server: tells a long one from a lost one, and stops one that its
//! caller has left.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use futures::task::AtomicWaker;
use millpond::Timer;

/// How long a call may be quiet before the server is asked about it.
const QUIET: Duration = Duration::from_secs(1);
/// How long a call may be quiet while the server cannot be reached either.
const OUT_OF_REACH: Duration = Duration::from_secs(10);
/// The same while its address leads only to other servers, as it may do by chance for a while.
const ELSEWHERE: Duration = Duration::from_secs(30);

/// How long a cancelled call may go on before it is stopped. Most end sooner, and cost nothing.
pub const GRACE: Duration = Duration::from_millis(200);

/// What another connection sees of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sighting {
    /// It is at work.
    Running,
    /// It waits for its client.
    Idle,
    /// It has ended, or its server has.
    Gone,
    /// The server does not answer.
    Unreachable,
    /// Its address has led to another server, after a failover or through a load balancer.
    Elsewhere,
    /// The server answers, but cannot or will not say.
    Unclear,
}

/// Why a call was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stall {
    /// It ran past its limit. The connection still works.
    #[error("the statement did not end within {0:?}")]
    Overdue(Duration),
    /// No reply is coming.
    #[error("the connection has gone silent")]
    Silent,
}

/// Waits for `call`, for at most `limit`. Whenever it has been quiet for a second, `look` asks the
/// server what the session is doing, so a healthy call is never cut off and a lost one soon is.
///
/// ```
/// use std::time::Duration;
/// use millpond_driver::{Sighting, Stall, supervise};
///
/// # futures::executor::block_on(async {
/// let (mut timer, limit) = (millpond::Timer::new(), Duration::from_millis(5));
/// let endless = std::future::pending::<()>();
/// let outcome = supervise(&mut timer, limit, endless, async || Sighting::Running).await;
/// assert_eq!(outcome, Err(Stall::Overdue(limit)));
/// # });
/// ```
///
/// # Cancel safety
/// As safe as dropping `call`. Pass a reference to keep the call.
pub async fn supervise<T, Looking: Future<Output = Sighting>>(
    timer: &mut Timer,
    limit: Duration,
    call: impl Future<Output = T>,
    look: impl Fn() -> Looking,
) -> Result<T, Stall> {
    let mut call = pin!(call);
    match timer.timeout(limit.min(QUIET), call.as_mut()).await {
        Some(output) => Ok(output),
        None if limit <= QUIET => Err(Stall::Overdue(limit)),
        None => {
            // Boxed, or every quick call would carry the room for this.
            let slow = Box::pin(unless_silent(call, look));
            timer.timeout(limit - QUIET, slow).await.unwrap_or(Err(Stall::Overdue(limit)))
        }
    }
}

async fn unless_silent<T, Looking: Future<Output = Sighting>>(
    mut call: Pin<&mut impl Future<Output = T>>,
    look: impl Fn() -> Looking,
) -> Result<T, Stall> {
    let traffic = Arc::<Traffic>::default();
    let waker = Waker::from(traffic.clone());
    let call = poll_fn(|cx| {
        traffic.task.register(cx.waker());
        call.as_mut().poll(&mut Context::from_waker(&waker))
    });
    let silence = async {
        let (mut timer, mut last_sign_of_life, mut seemed_lost) =
            (Timer::new(), Instant::now(), false);
        loop {
            let sighting = look().await;
            let had_traffic = traffic.was_woken.swap(false, SeqCst);
            let seems_lost = matches!(sighting, Sighting::Idle | Sighting::Gone);
            if had_traffic || !matches!(sighting, Sighting::Unreachable | Sighting::Elsewhere) {
                last_sign_of_life = Instant::now();
            }
            let patience = if sighting == Sighting::Elsewhere { ELSEWHERE } else { OUT_OF_REACH };
            // Once is not enough: the reply may have been on its way.
            if (seems_lost && seemed_lost && !had_traffic)
                || last_sign_of_life.elapsed() >= patience
            {
                return;
            }
            seemed_lost = seems_lost;
            timer.timeout(QUIET, std::future::pending::<()>()).await;
        }
    };
    match select(pin!(call), pin!(silence)).await {
        Either::Left((output, _)) => Ok(output),
        Either::Right(_) => Err(Stall::Silent),
    }
}

/// Only its socket wakes a call, so a wake-up shows that bytes have moved.
#[derive(Default)]
struct Traffic {
    was_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Traffic {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Runs `call` to its end, and `stop`s it if it outlasts [`GRACE`]. Returns its output, and
/// whether a stop was sent.
///
/// A stop that is on its way is waited for, or it could hit the connection's next statement. It
/// is repeated while the call goes on, since one that arrives before its statement is lost.
///
/// ```
/// # futures::executor::block_on(async {
/// let (kill, mut killed) = futures::channel::mpsc::unbounded();
/// let call = futures::StreamExt::next(&mut killed);
/// let stop = async || kill.unbounded_send("interrupted");
/// assert_eq!(millpond_driver::stop_after_grace(call, stop).await, (Some("interrupted"), true));
/// # });
/// ```
pub async fn stop_after_grace<T, Stopping: Future>(
    call: impl Future<Output = T>,
    stop: impl Fn() -> Stopping,
) -> (T, bool) {
    let (mut call, mut timer) = (pin!(call), Timer::new());
    let (mut pause, mut was_stopped) = (GRACE, false);
    loop {
        if let Some(output) = timer.timeout(pause, call.as_mut()).await {
            return (output, was_stopped);
        }
        // The stop comes first: a call whose reply never pauses uses up tokio's budget at each poll.
        if let Either::Right((output, stopping)) = select(pin!(stop()), call.as_mut()).await {
            stopping.await;
            return (output, true);
        }
        (pause, was_stopped) = (QUIET.min(pause * 2), true);
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::coop::consume_budget;

    use super::*;

    #[tokio::test]
    async fn call_that_is_always_busy_does_not_starve_its_stop() {
        let (is_stopped, started) = (AtomicBool::new(false), Instant::now());
        let flood = async {
            while !is_stopped.load(SeqCst) {
                assert!(started.elapsed() < Duration::from_secs(30), "it was never stopped");
                consume_budget().await;
            }
        };
        let stop = async || {
            consume_budget().await;
            is_stopped.store(true, SeqCst);
        };
        assert!(stop_after_grace(flood, stop).await.1);
    }
}
