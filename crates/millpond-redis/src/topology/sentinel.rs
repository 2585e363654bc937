//! Listens to every sentinel, so that a failover is known at once.
//!
//! The old primary may stay up and take writes for seconds after it has been replaced, and they
//! are all lost. Sentinels can also disagree, so the one with the highest epoch is believed.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{AbortHandle, abortable, join_all};
use millpond::Timer;
use millpond_driver::Role;
use redis::{RedisError, RedisResult, Value, cmd};
use tokio::sync::watch;

use super::Lineup;
use crate::config::{Address, Config, Service};
use crate::error::{bad_settings, before_sending, not_sent, of_all_hosts};
use crate::value::{field, number, text};
use crate::wire::{self, Wire};

/// The limit on a login, and on each answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);
/// How long the slower sentinels are waited for, once a server is known.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(300);
/// The pause between questions, unless an event comes first.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// The same, for a sentinel that forbids subscribing.
const ASK_OFTEN: Duration = Duration::from_millis(200);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Sentinels {
    config: Arc<Config>,
    /// The settings for the sentinels' own connections.
    own_config: Config,
    service: String,
    board: watch::Sender<Board>,
    watch: Mutex<Weak<Watch>>,
}

#[derive(Default)]
struct Board {
    /// Each sentinel's last word, since the watch began.
    reports: Vec<Option<RedisResult<View>>>,
    last_to_change: usize,
    lineup: Option<Arc<Lineup>>,
    epoch: u64,
    /// The lineup does not work, so a lower epoch may be right: sentinels can be set up anew.
    is_doubted: bool,
}

#[derive(Clone, PartialEq)]
struct View {
    epoch: u64,
    addresses: Vec<Address>,
}

/// The listening ends when this is dropped.
pub(super) struct Watch(AbortHandle);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Sentinels {
    pub(super) fn new(config: &Arc<Config>, service: &Service) -> Arc<Self> {
        let (provider, setup, is_strict_proxy) = Default::default();
        let (login, shared) = (service.login.clone(), Config::clone(config));
        Arc::new(Self {
            config: config.clone(),
            own_config: Config { login, provider, setup, is_strict_proxy, ..shared },
            service: service.name.clone(),
            board: watch::Sender::default(),
            watch: Mutex::default(),
        })
    }

    /// Starts to listen, unless that goes on already.
    pub(super) fn watch(self: &Arc<Self>) -> Arc<Watch> {
        let mut current = self.watch.lock().unwrap_or_else(PoisonError::into_inner);
        current.upgrade().unwrap_or_else(|| {
            let count = self.config.addresses.len();
            self.board.send_modify(|board| board.reports = vec![None; count]);
            let (task, stop) = abortable(join_all((0..count).map(|it| self.clone().follow(it))));
            millpond::spawn_in_background(task.map(drop));
            let watch = Arc::new(Watch(stop));
            *current = Arc::downgrade(&watch);
            watch
        })
    }

    /// If no sentinel answers, the servers that were last named are still tried.
    pub(super) async fn lineup(&self) -> RedisResult<Arc<Lineup>> {
        let mut news = self.board.subscribe();
        let is_complete = |board: &Board| board.reports.iter().all(Option::is_some);
        _ = news.wait_for(|board| board.lineup.is_some() || is_complete(board)).await;
        Timer::new().timeout(WAIT_FOR_OTHERS, news.wait_for(is_complete).map(drop)).await;
        let board = self.board.borrow();
        let failures = board.reports.iter().flatten().filter_map(|report| report.clone().err());
        board.lineup.clone().ok_or_else(|| of_all_hosts(failures.collect()))
    }

    pub(super) async fn replaced(&self, lineup: &Lineup) {
        _ = self.board.subscribe().wait_for(|_| lineup.is_replaced.load(Relaxed)).await;
    }

    pub(super) fn note_health(&self, has_writable_server: bool) {
        self.board.send_modify(|board| board.is_doubted = !has_writable_server);
    }

    async fn follow(self: Arc<Self>, sentinel: usize) {
        loop {
            let Err(error) = self.listen(sentinel).await;
            self.report(sentinel, Err(before_sending(error)));
            Timer::new().timeout(RECONNECT_PAUSE, std::future::pending::<()>()).await;
        }
    }

    /// A subscribed connection takes no questions. So it subscribes right behind each round of
    /// them, and unsubscribes at the first event.
    async fn listen(&self, sentinel: usize) -> RedisResult<std::convert::Infallible> {
        let (address, mut timer) = (&self.config.addresses[sentinel], Timer::new());
        let silent =
            || not_sent(io::ErrorKind::TimedOut, format!("{address}: the sentinel is silent"));
        let opening = timer.timeout(ANSWER_LIMIT, wire::open(&self.own_config, address));
        let (mut wire, _) = opening.await.ok_or_else(silent)??;
        loop {
            let about = |topic| cmd("SENTINEL").arg(topic).arg(&self.service).take();
            let [primary, details, replicas] =
                ["GET-MASTER-ADDR-BY-NAME", "MASTER", "SLAVES"].map(about);
            let asking = wire.ask([primary, details, replicas, cmd("PSUBSCRIBE").arg("*").take()]);
            let [primary, details, replicas, subscribed] =
                timer.timeout(ANSWER_LIMIT, asking).await.ok_or_else(silent)??;
            self.report(sentinel, self.view(address, primary, &details, &replicas));

            let is_subscribed = !matches!(subscribed, Value::ServerError(_));
            let pause = if is_subscribed { ASK_EVERY } else { ASK_OFTEN };
            timer.timeout(pause, skip_until(&mut wire, &self.service)).await.transpose()?;
            if is_subscribed {
                wire.queue(cmd("PUNSUBSCRIBE").get_packed_command());
                let leaving = skip_until(&mut wire, "punsubscribe");
                timer.timeout(ANSWER_LIMIT, leaving).await.ok_or_else(silent)??;
            }
        }
    }

    fn view(
        &self,
        sentinel: &Address,
        primary: Value,
        details: &Value,
        replicas: &Value,
    ) -> RedisResult<View> {
        let address = |host, port| Some(Address::Tcp(text(host)?.into(), number(port)?));
        let named = match primary.as_sequence() {
            Some([host, port]) => address(host, port),
            _ => None,
        };
        let primary = named.ok_or_else(|| match &primary {
            Value::ServerError(error) => bad_settings(format!(
                "{sentinel} refused SENTINEL: {}",
                RedisError::from(error.clone())
            )),
            _ => {
                bad_settings(format!("the sentinel {sentinel} knows no service `{}`", self.service))
            }
        })?;
        let epoch = field(details, "config-epoch").and_then(number).unwrap_or(0);
        if self.config.role == Role::Primary {
            return Ok(View { epoch, addresses: vec![primary] });
        }

        let says = |replica, name, word| {
            field(replica, name).and_then(text).is_some_and(|it| it.contains(word))
        };
        let mut up: Vec<_> = replicas.as_sequence().unwrap_or_default().iter().collect();
        up.retain(|replica| !says(replica, "flags", "_down"));
        // One that is not following the primary may be empty, so it is the last resort.
        if up.iter().any(|replica| says(replica, "master-link-status", "ok")) {
            up.retain(|replica| says(replica, "master-link-status", "ok"));
        }
        let mut addresses: Vec<_> =
            up.into_iter().filter_map(|it| address(field(it, "ip")?, field(it, "port")?)).collect();
        addresses.sort();
        Ok(View { epoch, addresses: if addresses.is_empty() { vec![primary] } else { addresses } })
    }

    fn report(&self, sentinel: usize, report: RedisResult<View>) {
        self.board.send_modify(|board| {
            if report.is_ok() && board.reports[sentinel].as_ref() != Some(&report) {
                board.last_to_change = sentinel;
            }
            board.reports[sentinel] = Some(report);
            let views = (board.reports.iter().enumerate())
                .filter_map(|(index, report)| Some((index, report.as_ref()?.as_ref().ok()?)));
            let best =
                views.max_by_key(|(index, view)| (view.epoch, *index == board.last_to_change));
            let Some((_, view)) = best.filter(|it| it.1.epoch >= board.epoch || board.is_doubted)
            else {
                return;
            };
            board.epoch = view.epoch;
            if board.lineup.as_ref().is_none_or(|lineup| lineup.addresses != view.addresses)
                && let Some(old) =
                    board.lineup.replace(Lineup::new(&self.config, view.addresses.clone()))
            {
                old.is_replaced.store(true, Relaxed);
            }
        });
    }
}

/// Reads a subscription until an event has this word in it.
async fn skip_until(wire: &mut Wire, word: &str) -> RedisResult<()> {
    loop {
        let event = wire.reply().await?;
        let parts = event.as_sequence().unwrap_or_default().iter().filter_map(text);
        if parts.flat_map(str::split_whitespace).any(|other| other == word) {
            return Ok(());
        }
    }
}
