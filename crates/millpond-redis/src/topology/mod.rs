//! Which servers there are, and which of them a new connection goes to.

mod inspector;
mod layout;
mod sentinel;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use millpond_driver::{Ability, Advice, Hosts, Monitor, Placement, Role, Sighting};
use redis::RedisResult;

use crate::config::{Address, Config};
use crate::error::{bad_settings, before_sending, not_sent, of_all_hosts};
use crate::wire::{self, Greeting, Mode, Wire};
use inspector::Inspector;
pub(crate) use layout::{Layout, SLOTS, beside, slot_of};
use sentinel::{Sentinels, Watch};

/// On a host that serves no data, a connection lives this long before it is replaced.
const SHORTEST_STAY: Duration = Duration::from_secs(1);

/// One pool's way to its servers. It is made at the first connect, when the settings are final.
#[derive(Default)]
pub(crate) struct Topology {
    source: OnceLock<Source>,
    layout: OnceLock<Layout>,
}

enum Source {
    Listed(Mutex<Arc<Lineup>>),
    Sentinels(Arc<Sentinels>),
}

impl Topology {
    /// What the first connection found, if the user's address has turned out to be a cluster's.
    #[inline]
    pub(crate) fn layout(&self) -> Option<&Layout> {
        self.layout.get()
    }

    /// Sends new connections to these servers, and leaves those that are open where they are.
    pub(crate) fn relist(&self, addresses: Vec<Address>) {
        if let Some(Source::Listed(lineup)) = self.source.get() {
            let mut lineup = lineup.lock().unwrap_or_else(PoisonError::into_inner);
            if lineup.addresses != addresses {
                *lineup = Lineup::new(&lineup.config, addresses);
            }
        }
    }
    pub(crate) async fn connect(&self, config: &Arc<Config>) -> RedisResult<(Wire, Site)> {
        let (mut wire, site) = self.connect_to_best(config).await?;
        if site.greeting.mode == Mode::Cluster && !config.is_node && self.layout().is_none() {
            let layout = Layout::ask(&mut wire, site.address()).await.map_err(before_sending)?;
            _ = self.layout.set(layout.unwrap_or_else(|| Layout::all_at(site.address())));
        }
        Ok((wire, site))
    }

    async fn connect_to_best(&self, config: &Arc<Config>) -> RedisResult<(Wire, Site)> {
        let source = self.source.get_or_init(|| match &config.service {
            None => Source::Listed(Lineup::new(config, config.addresses.clone()).into()),
            Some(service) => Source::Sentinels(Sentinels::new(config, service)),
        });
        let sentinels = match source {
            Source::Listed(lineup) => {
                let lineup = lineup.lock().unwrap_or_else(PoisonError::into_inner).clone();
                return lineup.connect(None).await;
            }
            Source::Sentinels(sentinels) => sentinels,
        };
        let watch = sentinels.watch();
        loop {
            let lineup = sentinels.lineup().await?;
            // A primary that is being replaced is often silent.
            let (connecting, replaced) =
                (lineup.connect(Some(watch.clone())), sentinels.replaced(&lineup));
            if let Either::Left((opened, _)) = select(pin!(connecting), pin!(replaced)).await {
                let suits = |(_, site): &(_, Site)| site.greeting.ability == Ability::Writes;
                sentinels.note_health(opened.as_ref().is_ok_and(suits));
                return opened;
            }
        }
    }
}

/// The servers to choose among, until the sentinels name others.
struct Lineup {
    config: Arc<Config>,
    addresses: Vec<Address>,
    hosts: Hosts,
    monitors: Vec<Monitor<Inspector>>,
    is_replaced: AtomicBool,
    /// Whether a connection has told the pool so.
    is_retired: AtomicBool,
}

impl Lineup {
    fn new(config: &Arc<Config>, addresses: Vec<Address>) -> Arc<Self> {
        let monitor = |address| Monitor::new(Arc::new(Inspector::new(config, address)));
        Arc::new(Self {
            config: config.clone(),
            hosts: Hosts::new(addresses.len(), config.role),
            monitors: addresses.iter().map(monitor).collect(),
            addresses,
            is_replaced: false.into(),
            is_retired: false.into(),
        })
    }

    async fn connect(self: &Arc<Self>, watch: Option<Arc<Watch>>) -> RedisResult<(Wire, Site)> {
        let ((wire, greeting), placement) = (self.hosts.connect(|host| self.open(host)).await)
            .map_err(|failures| of_all_hosts(failures.into_iter().map(|it| it.1).collect()))?;
        let (lineup, connected, advice) = (self.clone(), Instant::now(), Advice::Stay);
        Ok((wire, Site { lineup, placement, greeting, connected, advice, _watch: watch }))
    }

    async fn open(&self, host: usize) -> RedisResult<((Wire, Greeting), Ability)> {
        let (address, has_others) = (&self.addresses[host], self.addresses.len() > 1);
        let (wire, greeting) = wire::open(&self.config, address).await?;
        if has_others && greeting.mode == Mode::Sentinel {
            return Err(bad_settings(format!(
                "{address} is a sentinel; use the scheme redis+sentinel"
            )));
        } else if has_others && greeting.ability == Ability::Nothing {
            let problem =
                format!("{address}: the replica has lost its primary, and serves no data");
            return Err(not_sent(std::io::ErrorKind::Other, problem));
        }
        // The only host is kept for what it can still do, such as `INFO` and `REPLICAOF`.
        let ability = greeting.ability.max(Ability::Reads);
        Ok(((wire, greeting), ability))
    }
}

/// Where one connection is, and whether it should stay there.
pub(crate) struct Site {
    lineup: Arc<Lineup>,
    placement: Placement,
    pub(crate) greeting: Greeting,
    connected: Instant,
    advice: Advice,
    /// The sentinels are listened to for as long as a connection could need their news.
    _watch: Option<Arc<Watch>>,
}

impl Site {
    pub(crate) fn config(&self) -> &Config {
        &self.lineup.config
    }

    pub(crate) fn address(&self) -> &Address {
        &self.lineup.addresses[self.placement.host()]
    }

    /// Whether the sentinels have named another primary, so that writes here would be lost.
    #[inline]
    pub(crate) fn is_deposed(&self) -> bool {
        self.lineup.is_replaced.load(Relaxed) && self.config().role == Role::Primary
    }

    /// Reports an error which shows that the host can do no more than this.
    pub(crate) fn report(&mut self, ability: Ability) {
        // In a cluster it is the map that must change, and not this node's connections.
        let is_settled = ability > Ability::Nothing || self.connected.elapsed() >= SHORTEST_STAY;
        if is_settled && self.greeting.mode != Mode::Cluster {
            self.placement.report(ability);
        }
    }

    /// Advice to leave never changes.
    #[inline]
    pub(crate) fn advice(&mut self) -> Advice {
        let lineup = &self.lineup;
        lineup.hosts.search(|host| {
            let lineup = lineup.clone();
            async move { lineup.open(host).await.map_or(Ability::Nothing, |(_, ability)| ability) }
        });
        if self.advice == Advice::Stay {
            self.advice = match lineup.is_replaced.load(Relaxed) {
                false => self.placement.advice(),
                true if lineup.is_retired.swap(true, Relaxed) => Advice::Leave,
                true => Advice::LeaveAll,
            };
        }
        self.advice
    }

    /// Asks the server, on another connection, what this one is doing.
    pub(crate) fn look(&self) -> Looking {
        Box::pin(self.lineup.monitors[self.placement.host()].ask(self.greeting.identity.clone()))
    }
}

pub(crate) type Looking = std::pin::Pin<Box<dyn Future<Output = Sighting> + Send + Sync>>;
