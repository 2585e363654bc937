//! One extra connection to a host, from which its sessions are looked at and stopped.
//!
//! It opens when first needed, answers all who ask meanwhile in one round, and closes soon after
//! the last. So a thousand stalled or cancelled calls cost one login.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, StreamExt};
use millpond::Timer;

use crate::Sighting;

const LINGER: Duration = Duration::from_millis(1500);
const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const ROUND_LIMIT: Duration = Duration::from_secs(1);
/// The pause after a login that failed.
const BACKOFF: Duration = Duration::from_millis(500);

/// The protocol that a [`Monitor`] speaks.
pub trait Inspector: Send + Sync + 'static {
    /// The monitor's connection, which closes when it is dropped.
    type Connection: Send;
    /// Names a session, and says what to do with it.
    type Question: Send + Sync;

    /// Logs in. The error is the answer for all who wait.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, Sighting>> + Send;

    /// Answers each question, in order. `None` if the connection is lost.
    fn answer(
        &self,
        connection: &mut Self::Connection,
        questions: &[Self::Question],
    ) -> impl Future<Output = Option<Vec<Sighting>>> + Send;

    /// Whether a load balancer has led the connection to another server than the session's. The
    /// next round then tries its luck on a new one.
    fn is_misplaced(&self, connection: &Self::Connection, question: &Self::Question) -> bool {
        let _ = (connection, question);
        false
    }
}

type Asked<I> = (<I as Inspector>::Question, oneshot::Sender<Sighting>);

/// The way to one host's extra connection. It takes no slot of the pool.
///
/// ```
/// use millpond_driver::{Inspector, Monitor, Sighting};
///
/// struct Sessions;
///
/// impl Inspector for Sessions {
///     type Connection = Vec<u32>; // Stands for a server on which these sessions are at work.
///     type Question = u32;
///
///     async fn connect(&self) -> Result<Vec<u32>, Sighting> {
///         Ok(vec![7])
///     }
///
///     async fn answer(&self, at_work: &mut Vec<u32>, ids: &[u32]) -> Option<Vec<Sighting>> {
///         let look = |id| if at_work.contains(id) { Sighting::Running } else { Sighting::Gone };
///         Some(ids.iter().map(look).collect())
///     }
/// }
///
/// let monitor = Monitor::new(Sessions.into());
/// assert_eq!(futures::executor::block_on(monitor.ask(7)), Sighting::Running);
/// ```
pub struct Monitor<I: Inspector> {
    inspector: Arc<I>,
    /// Its other end closes when the task that has it is about to end.
    queue: Mutex<mpsc::UnboundedSender<Asked<I>>>,
}

impl<I: Inspector> Monitor<I> {
    /// It does nothing until it is asked.
    pub fn new(inspector: Arc<I>) -> Self {
        Self { inspector, queue: mpsc::unbounded().0.into() }
    }

    /// Asks about one session, under any executor.
    ///
    /// # Cancel safety
    /// The question is put at the call, and dropping the future may not withdraw it.
    pub fn ask(&self, question: I::Question) -> impl Future<Output = Sighting> + use<I> {
        let (reply, answer) = oneshot::channel();
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(refused) = queue.unbounded_send((question, reply)) {
            let (sender, questions) = mpsc::unbounded();
            _ = sender.unbounded_send(refused.into_inner());
            *queue = sender;
            millpond::spawn_in_background(serve(self.inspector.clone(), questions));
        }
        answer.map(|answer| answer.unwrap_or(Sighting::Unclear))
    }
}

/// The monitors of one host name. Each address has its own, since the name may lead elsewhere by
/// the time that a session is asked about.
#[derive(Debug)]
pub struct Monitors<I: Inspector>(Mutex<HashMap<Option<IpAddr>, Weak<Monitor<I>>>>);

impl<I: Inspector> Monitors<I> {
    /// The monitor for an address, or for a Unix socket. It lasts while a connection keeps it.
    pub fn at(&self, address: Option<IpAddr>, inspector: impl FnOnce() -> I) -> Arc<Monitor<I>> {
        let mut monitors = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        monitors.retain(|_, monitor| monitor.strong_count() > 0);
        monitors.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let monitor = Arc::new(Monitor::new(inspector().into()));
            monitors.insert(address, Arc::downgrade(&monitor));
            monitor
        })
    }
}

impl<I: Inspector> Default for Monitors<I> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

async fn serve<I: Inspector>(inspector: Arc<I>, questions: mpsc::UnboundedReceiver<Asked<I>>) {
    let (mut timer, mut connection) = (Timer::new(), None);
    let mut rounds = questions.ready_chunks(256);
    loop {
        let Some(round) = timer.timeout(LINGER, rounds.next()).await else {
            // A question that has just slipped in is still answered.
            rounds.get_mut().close();
            continue;
        };
        let Some(round) = round else { return };
        let (asked, mut replies): (Vec<_>, Vec<_>) = round.into_iter().unzip();
        let opened = match connection.take() {
            Some(open) => Ok(open),
            None => (timer.timeout(CONNECT_LIMIT, inspector.connect()).await)
                .unwrap_or(Err(Sighting::Unreachable)),
        };
        let answers = match opened {
            Ok(mut open) => {
                let answers = timer.timeout(ROUND_LIMIT, inspector.answer(&mut open, &asked)).await;
                let is_misplaced = asked.iter().any(|it| inspector.is_misplaced(&open, it));
                connection = (matches!(answers, Some(Some(_))) && !is_misplaced).then_some(open);
                answers.flatten().unwrap_or_else(|| vec![Sighting::Unreachable; asked.len()])
            }
            Err(sighting) => {
                // Those who asked meanwhile must not each wait for a login of their own to fail.
                while let Some(Some(later)) = rounds.next().now_or_never() {
                    replies.extend(later.into_iter().map(|(_, reply)| reply));
                }
                vec![sighting; replies.len()]
            }
        };
        replies.into_iter().zip(answers).for_each(|(reply, answer)| _ = reply.send(answer));
        if connection.is_none() {
            timer.timeout(BACKOFF, std::future::pending::<()>()).await;
        }
    }
}

impl<I: Inspector> std::fmt::Debug for Monitor<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::executor::block_on;
    use futures::future::join_all;

    use super::*;

    #[derive(Default)]
    struct Server {
        is_down: bool,
        /// Held until all questions have been put.
        door: futures::lock::Mutex<()>,
        logins: AtomicUsize,
    }

    impl Inspector for Server {
        type Connection = ();
        type Question = Sighting;

        async fn connect(&self) -> Result<(), Sighting> {
            self.logins.fetch_add(1, SeqCst);
            drop(self.door.lock().await);
            if self.is_down { Err(Sighting::Unreachable) } else { Ok(()) }
        }

        async fn answer(&self, (): &mut (), questions: &[Sighting]) -> Option<Vec<Sighting>> {
            Some(questions.to_vec())
        }
    }

    #[test]
    fn thousand_questions_cost_one_login_whether_or_not_it_works() {
        for is_down in [false, true] {
            let server = Arc::new(Server { is_down, ..Server::default() });
            let (monitor, shut) = (Monitor::new(server.clone()), block_on(server.door.lock()));
            let questions = [Sighting::Running, Sighting::Idle].repeat(500);
            let answers = join_all(questions.iter().map(|&question| monitor.ask(question)));
            drop(shut);
            let expected = if is_down { vec![Sighting::Unreachable; 1000] } else { questions };
            assert_eq!((block_on(answers), server.logins.load(SeqCst)), (expected, 1));
        }
    }
}
