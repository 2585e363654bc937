//! The connections behind a subscription. Each is a task, which hands its topics to a new one
//! when it fails.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::select;
use millpond::Timer;
use redis::{Msg, PushInfo, PushKind, RedisError, RedisResult, Value, cmd};
use tokio::sync::{mpsc, oneshot};

use super::Event;
use super::topics::{Kind, Serial, Topic, Topics};
use crate::error::{before_sending, not_sent, refused};
use crate::handle::RedisPool;
use crate::handle::node::Node;
use crate::topology::Site;
use crate::value;
use crate::wire::Wire;

pub(super) const TICK: Duration = Duration::from_millis(250);
/// How long a connection may be quiet before it is pinged, and before it is given up.
const PING_AFTER: Duration = Duration::from_millis(1500);
const SILENCE: Duration = Duration::from_secs(4);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// How long a turn to dial is waited for. After that, a cluster's map may name another node.
const TURN_LIMIT: Duration = Duration::from_secs(1);
/// The longest pause before connecting again. Each is random, which keeps subscribers apart.
const RETRY_PAUSE: Duration = Duration::from_millis(600);

enum Order {
    Join(Topic, Serial),
    Leave(Topic),
    Ping,
}

/// What one subscription's connections share.
pub(super) struct Feeds {
    pub(super) pool: RedisPool,
    events: mpsc::Sender<Event>,
    state: Mutex<State>,
    /// In a cluster, any node has all channels that are not sharded. This picks one.
    anchor: [u8; 2],
}

#[derive(Default)]
struct State {
    topics: Topics,
    feeds: Vec<(Arc<Node>, mpsc::UnboundedSender<Order>)>,
}

impl Feeds {
    pub(super) fn new(pool: RedisPool, events: mpsc::Sender<Event>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            events,
            state: Mutex::default(),
            anchor: fastrand::u16(..).to_le_bytes(),
        })
    }

    pub(super) fn join(self: &Arc<Self>, topic: Topic) -> oneshot::Receiver<RedisResult<()>> {
        let (caller, confirmation) = oneshot::channel();
        let new = self.state().topics.add(&topic, caller);
        if let Some(serial) = new {
            self.place(Order::Join(topic, serial));
        }
        confirmation
    }

    pub(super) fn leave(&self, kind: Kind, names: Vec<Vec<u8>>) {
        let state = &mut *self.state();
        for topic in names.into_iter().map(|name| (kind, name)) {
            if state.topics.remove(&topic) {
                state.feeds.iter().for_each(|(_, feed)| _ = feed.send(Order::Leave(topic.clone())));
            }
        }
    }

    /// Gives a topic to the connection that should have it, which may have to be started.
    fn place(self: &Arc<Self>, order: Order) {
        let node = match (&order, self.pool.cluster()) {
            (Order::Join((Kind::Shard, name), _), Some(cluster)) => cluster.node_for_channel(name),
            (_, Some(cluster)) => cluster.node_for_channel(&self.anchor),
            _ => self.pool.0.root.clone(),
        };
        let mut state = self.state();
        state.feeds.retain(|(_, feed)| !feed.is_closed());
        if let Some((_, feed)) = state.feeds.iter().find(|(other, _)| Arc::ptr_eq(other, &node)) {
            return drop(feed.send(order));
        }
        let is_redial =
            matches!(&order, Order::Join(topic, _) if state.topics.was_confirmed(topic));
        let (sender, orders) = mpsc::unbounded_channel();
        _ = sender.send(order);
        state.feeds.push((node.clone(), sender));
        let (active, sent, put_off, has_restored) = Default::default();
        let feed = Feed { feeds: self.clone(), node, orders, active, sent, put_off, has_restored };
        drop(state);
        self.pool.pool().spawn(feed.run(is_redial));
    }

    async fn emit(&self, event: Event) {
        _ = self.events.send(event).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Feed {
    feeds: Arc<Feeds>,
    node: Arc<Node>,
    orders: mpsc::UnboundedReceiver<Order>,
    active: HashMap<Topic, Serial>,
    /// Orders that await their replies, oldest first.
    sent: VecDeque<Order>,
    /// Orders to place again at the next tick.
    put_off: Vec<Order>,
    /// Whether a lost topic is back, and the subscriber has yet to hear so.
    has_restored: bool,
}

enum Input {
    Order(Order),
    Frame(RedisResult<Value>),
    Tick,
}

impl Feed {
    async fn run(mut self, is_redial: bool) {
        let (events, node) = (self.feeds.events.clone(), self.node.clone());
        let work = async {
            // A dial that fails keeps its turn through the pause, which bounds the rate of all.
            let turn = match is_redial {
                true => Timer::new().timeout(TURN_LIMIT, node.redials.acquire()).await,
                false => None,
            };
            if is_redial && turn.is_none() {
                let problem = "other subscriptions are waiting for the server to come back";
                return self.hand_over(not_sent(io::ErrorKind::TimedOut, problem)).await;
            }
            let error = match self.connect().await {
                Ok((wire, site)) => {
                    drop(turn);
                    let Err(error) = self.serve(wire, site).await;
                    error
                }
                Err(error) => error,
            };
            self.hand_over(before_sending(error)).await;
        };
        select(pin!(work), pin!(events.closed())).await;
    }

    async fn connect(&self) -> RedisResult<(Wire, Site)> {
        let open = async {
            let resource = self.node.pool().resource();
            let (mut wire, site) = resource.topology.connect(&resource.config).await?;
            if resource.config.login.protocol().supports_resp3() {
                wire.ask([cmd("HELLO").arg(2).take()]).await?;
            }
            RedisResult::Ok((wire, site))
        };
        Timer::new().timeout(CONNECT_LIMIT, open).await.ok_or_else(silent)?
    }

    async fn serve(&mut self, mut wire: Wire, site: Site) -> RedisResult<Infallible> {
        let (node, mut timer) = (self.node.clone(), Timer::new());
        let is_seed = node.pool().resource().topology.layout().is_some();
        let (mut next_tick, mut quiet, mut progress) = (Instant::now(), Duration::ZERO, 0);
        loop {
            let input = poll_fn(|cx| {
                if timer.poll_until(next_tick, cx).is_ready() {
                    Poll::Ready(Input::Tick)
                } else if let Poll::Ready(Some(order)) = self.orders.poll_recv(cx) {
                    Poll::Ready(Input::Order(order))
                } else {
                    wire.poll_reply(cx).map(Input::Frame)
                }
            });
            match input.await {
                // The user's own address has turned out to be a cluster's, and may later leave it.
                Input::Order(order @ Order::Join(..)) if is_seed => self.feeds.place(order),
                Input::Order(order) => self.send(order, &mut wire),
                Input::Frame(frame) => {
                    self.receive(frame?).await;
                    if self.sent.is_empty() && std::mem::take(&mut self.has_restored) {
                        self.feeds.emit(Event::Resumed).await;
                    }
                }
                Input::Tick if node.pool().is_closed() || (is_seed && self.orders.is_empty()) => {
                    return Err(not_sent(io::ErrorKind::ConnectionAborted, "its pool is closed"));
                }
                Input::Tick if site.is_deposed() => {
                    let moved = "the sentinels named another primary";
                    return Err(not_sent(io::ErrorKind::ConnectionAborted, moved));
                }
                Input::Tick => {
                    let is_quiet = std::mem::replace(&mut progress, wire.progress) == wire.progress;
                    quiet = if is_quiet { quiet + TICK } else { Duration::ZERO };
                    if quiet >= SILENCE {
                        return Err(silent());
                    } else if quiet == PING_AFTER {
                        self.send(Order::Ping, &mut wire);
                    }
                    self.put_off.drain(..).for_each(|order| self.feeds.place(order));
                    next_tick = Instant::now() + TICK;
                }
            }
        }
    }

    fn send(&mut self, order: Order, wire: &mut Wire) {
        let command = |verb: &str, (kind, name): &Topic| {
            cmd(&format!("{}{verb}", ["", "P", "S"][*kind as usize])).arg(&name[..]).take()
        };
        let command = match &order {
            Order::Join(topic, serial) if !self.feeds.state().topics.wants(topic, *serial) => {
                return;
            }
            Order::Join((_, name), _)
                if name.starts_with(b"__key") && self.feeds.pool.cluster().is_some() =>
            {
                let reason = "come from each node for its own keys; subscribe through each of `RedisPool::nodes`";
                return self.fail(order, &refused("a cluster's keyspace notifications", reason));
            }
            Order::Join(topic, _) => command("SUBSCRIBE", topic),
            Order::Leave(topic) => command("UNSUBSCRIBE", topic),
            Order::Ping => cmd("PING"),
        };
        wire.queue(command.get_packed_command());
        self.sent.push_back(order);
    }

    async fn receive(&mut self, frame: Value) {
        let mut parts = match frame {
            Value::ServerError(error) => return self.refuse(error.into()),
            Value::Array(parts) if parts.len() >= 2 => parts,
            other => vec![other, Value::Nil],
        };
        let verb = parts.remove(0);
        let kind = match value::text(&verb).unwrap_or_default() {
            "message" => PushKind::Message,
            "pmessage" => PushKind::PMessage,
            "smessage" => PushKind::SMessage,
            verb => return self.confirm(verb, &parts[0]).await,
        };
        if let Some(message) = Msg::from_push_info(PushInfo { kind, data: parts }) {
            self.feeds.emit(Event::Message(message)).await;
        }
    }

    async fn confirm(&mut self, verb: &str, name: &Value) {
        let name = if let Value::BulkString(name) = name { name.clone() } else { Vec::new() };
        let is_leaving = verb.ends_with("unsubscribe");
        let is_expected = match self.sent.front() {
            Some(Order::Join(topic, _)) => !is_leaving && topic.1 == name,
            Some(Order::Leave(topic)) => is_leaving && topic.1 == name,
            Some(Order::Ping) => verb.eq_ignore_ascii_case("pong"),
            None => false,
        };
        match if is_expected { self.sent.pop_front() } else { None } {
            Some(Order::Join(topic, serial)) => {
                self.has_restored |= self.feeds.state().topics.confirm(&topic, serial);
                self.active.insert(topic, serial);
            }
            Some(Order::Leave(topic)) => _ = self.active.remove(&topic),
            // A cluster's node sends this unasked when the channel's slot has moved.
            None if verb == "sunsubscribe" => {
                if let Some((topic, serial)) = self.active.remove_entry(&(Kind::Shard, name)) {
                    self.put_off.push(Order::Join(topic, serial));
                    let moved = not_sent(io::ErrorKind::Other, "a sharded channel has moved");
                    self.feeds.emit(Event::Interrupted(moved)).await;
                }
            }
            _ => {}
        }
    }

    fn refuse(&mut self, error: RedisError) {
        let cluster = self.feeds.pool.cluster();
        let is_detour = cluster.is_some_and(|cluster| cluster.follow_refusal(&error, &self.node));
        match self.sent.pop_front() {
            Some(Order::Leave(topic)) => _ = self.active.remove(&topic),
            Some(order @ Order::Join(..)) if is_detour => self.put_off.push(order),
            Some(order) => self.fail(order, &error),
            None => {}
        }
    }

    /// A new topic's caller gets the error. One that is being restored is tried again.
    fn fail(&mut self, order: Order, error: &RedisError) {
        if let Order::Join(topic, serial) = &order
            && self.feeds.state().topics.fail(topic, *serial, error)
        {
            self.put_off.push(order);
        }
    }

    async fn hand_over(&mut self, error: RedisError) {
        {
            // Under the lock, so that `place` sends nothing here that is not read below.
            let _state = self.feeds.state();
            self.orders.close();
        }
        while let Some(order) = self.sent.pop_front().or_else(|| self.orders.try_recv().ok()) {
            self.fail(order, &error);
        }
        if self.feeds.pool.pool().is_closed() {
            return self.put_off.clear();
        }
        self.feeds.pool.cluster().inspect(|cluster| cluster.want_refresh());
        if !self.active.is_empty() {
            self.feeds.emit(Event::Interrupted(error)).await;
        }
        let pause = RETRY_PAUSE.mul_f64(0.2 + 0.8 * fastrand::f64());
        Timer::new().timeout(pause, std::future::pending::<()>()).await;
        let lost = self.active.drain().map(|(topic, serial)| Order::Join(topic, serial));
        lost.chain(self.put_off.drain(..)).for_each(|order| self.feeds.place(order));
    }
}

fn silent() -> RedisError {
    not_sent(io::ErrorKind::TimedOut, "the server is silent")
}
