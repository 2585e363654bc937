//! Chooses among a pool's hosts, and says when a connection should leave the one that it is on.
//!
//! A pool for the primary takes the first host that accepts writes. If none does, it settles for
//! one that can be read (a *fallback*), and searches again while writes are refused. A pool for
//! replicas spreads over all hosts, and searches for those that are down. Every remedy here has a
//! pause, so a thousand failing callers cause no more connects than one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millpond::Timer;

/// How long a host has to answer before the next is tried beside it. A host that is down often
/// says nothing, and would use up all of `create_timeout`.
const HEAD_START: Duration = Duration::from_millis(300);
/// A host that is known to be slower gets twice its last time, up to this. Otherwise it would lose
/// every race, though it is healthy.
const LONGEST_HEAD_START: Duration = Duration::from_secs(2);
/// How long a host that may be the primary is waited for, once a read-only one has answered.
const WAIT_FOR_PRIMARY: Duration = Duration::from_secs(2);
/// The pause between searches, and the limit on each host's answer in one.
const SEARCH_PAUSE: Duration = Duration::from_millis(750);
const SEARCH_LIMIT: Duration = Duration::from_secs(5);
/// The pause between two retirements of all connections.
const RETIRE_PAUSE: Duration = Duration::from_millis(1500);
/// The pause between two connections that leave a crowded replica.
const MOVE_PAUSE: Duration = Duration::from_millis(100);
/// How long a host that refused work is tried last, however well it looks.
const DISTRUST: Duration = Duration::from_secs(30);

/// The kind of server that a pool is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// One that takes writes.
    #[default]
    Primary,
    /// Any, so that a refused write is the caller's mistake and nothing more.
    Replica,
}

/// What a host can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Ability {
    /// It answers, but serves no data.
    Nothing,
    /// It refuses writes.
    Reads,
    /// It serves everything.
    Writes,
}

/// What a connection should do about its host, from [`Placement::advice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Nothing.
    Stay,
    /// Close, with no doubt cast on the others: there is a better host for it.
    Leave,
    /// Report [`Condition::RetireAll`](millpond::Condition::RetireAll).
    LeaveAll,
}

/// What one pool knows of its hosts, which the driver numbers from zero. Clones share it.
///
/// ```
/// use millpond_driver::{Ability, Hosts, Role};
///
/// # futures::executor::block_on(async {
/// let abilities = [Ability::Reads, Ability::Writes];
/// let open = async |host: usize| Ok::<_, std::io::Error>(("a connection", abilities[host]));
/// let (_connection, placement) = Hosts::new(2, Role::Primary).connect(open).await.unwrap();
/// assert_eq!(placement.host(), 1);
/// # });
/// ```
#[derive(Clone, Debug)]
pub struct Hosts(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    role: Role,
    /// Whether any host is down, crowded or in use for want of a better. Until then, a lease
    /// costs one load of this.
    is_troubled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    hosts: Vec<HostState>,
    /// Counts the times that a primary was found. A fallback from before the last one leaves.
    primaries_found: u64,
    fallbacks: usize,
    /// A write has been refused since the last search.
    wants_primary: bool,
    next_search: Instant,
    next_retirement: Instant,
    next_move: Instant,
}

#[derive(Clone, Debug, Default)]
struct HostState {
    /// Open, or being opened.
    connections: usize,
    is_down: bool,
    was_writable: bool,
    /// How long its last connect took, or zero if that failed.
    connect_time: Duration,
    distrusted_until: Option<Instant>,
}

impl HostState {
    fn head_start(&self) -> Duration {
        (2 * self.connect_time).clamp(HEAD_START, LONGEST_HEAD_START)
    }

    fn is_suspect(&self, now: Instant) -> bool {
        self.is_down || self.distrusted_until.is_some_and(|until| now < until)
    }
}

impl Hosts {
    /// For `count` hosts, of which nothing is known yet.
    pub fn new(count: usize, role: Role) -> Self {
        let now = Instant::now();
        let state = State {
            hosts: vec![HostState::default(); count],
            primaries_found: 0,
            fallbacks: 0,
            wants_primary: false,
            next_search: now,
            next_retirement: now,
            next_move: now,
        };
        Self(Arc::new(Shared { role, is_troubled: false.into(), state: state.into() }))
    }

    /// Connects to the best host. `open` fails for one whose ability is [`Ability::Nothing`].
    ///
    /// # Errors
    /// Each host's error, in the order of their numbers.
    pub async fn connect<C, E, Opening>(
        &self,
        open: impl Fn(usize) -> Opening,
    ) -> Result<(C, Placement), Vec<(usize, E)>>
    where
        Opening: Future<Output = Result<(C, Ability), E>>,
    {
        let (mut timer, mut attempts) = (Timer::new(), FuturesUnordered::new());
        let (mut tried, mut failures) = (Vec::new(), Vec::new());
        let Unanswered(_, unanswered) = &mut Unanswered(self, Vec::new());
        let (mut fallback, started) = (None, Instant::now());
        let chosen = loop {
            let mut limit = HEAD_START;
            if let Some(placement) = self.next_host(&tried) {
                limit = self.update(|state| state.hosts[placement.host].head_start());
                tried.push(placement.host);
                unanswered.push(placement.host);
                let (began, opening) = (Instant::now(), open(placement.host));
                attempts.push(async move { (placement, began, opening.await) });
            } else if fallback.is_none() {
                limit = Duration::MAX;
            } else if self.update(|state| unanswered.iter().all(|&host| state.hosts[host].is_down))
                || started.elapsed() >= WAIT_FOR_PRIMARY
            {
                break fallback;
            }
            let Some(answer) = timer.timeout(limit, attempts.next()).await else { continue };
            let Some((mut placement, began, outcome)) = answer else { break fallback };
            unanswered.retain(|&host| host != placement.host);
            let ability = outcome.as_ref().map_or(Ability::Nothing, |&(_, ability)| ability);
            self.note(placement.host, ability, began.elapsed());
            match outcome {
                Ok((connection, ability)) if self.suits(ability) => {
                    // Those that were tried later had less time, so their silence shows nothing.
                    let tried_earlier: Vec<_> =
                        tried.iter().take_while(|&&it| it != placement.host).collect();
                    unanswered.retain(|host| tried_earlier.contains(&host));
                    break Some((connection, placement));
                }
                Ok((connection, _)) if fallback.is_none() => {
                    placement.become_fallback();
                    fallback = Some((connection, placement));
                }
                Ok(_) => {}
                Err(error) => failures.push((placement.host, error)),
            }
        };

        failures.sort_by_key(|&(host, _)| host);
        chosen.ok_or(failures)
    }

    /// Looks for a better host in the background, if that is wanted and due. Call it whenever a
    /// connection returns; it is one load unless a host is in trouble. `look` connects, says what
    /// the host can do, and hangs up.
    #[inline]
    pub fn search<Looking>(&self, look: impl Fn(usize) -> Looking)
    where
        Looking: Future<Output = Ability> + Send + 'static,
    {
        if self.0.is_troubled.load(Relaxed) {
            self.start_search(look);
        }
    }

    /// Its futures are large, and each page of a function's frame is touched at each call.
    #[cold]
    #[inline(never)]
    fn start_search<Looking>(&self, look: impl Fn(usize) -> Looking)
    where
        Looking: Future<Output = Ability> + Send + 'static,
    {
        let chosen = self.update(|state| state.start_search(self.0.role, Instant::now()));
        // Each in a task of its own, so that one that hangs or panics holds up no other.
        for host in chosen {
            let (hosts, began, looking) = (self.clone(), Instant::now(), Box::pin(look(host)));
            millpond::spawn_in_background(async move {
                let ability = Timer::new().timeout(SEARCH_LIMIT, looking).await;
                let ability = ability.unwrap_or(Ability::Nothing);
                hosts.note(host, ability, began.elapsed());
                hosts
                    .update(|state| state.primaries_found += u64::from(ability == Ability::Writes));
            });
        }
    }

    fn suits(&self, ability: Ability) -> bool {
        ability >= if self.0.role == Role::Primary { Ability::Writes } else { Ability::Reads }
    }

    /// Counts a connection to the most promising host that has not been tried.
    fn next_host(&self, tried: &[usize]) -> Option<Placement> {
        let now = Instant::now();
        self.update(|state| {
            let untried = (0..state.hosts.len()).filter(|host| !tried.contains(host));
            let host = untried.min_by_key(|&host| {
                let known = &state.hosts[host];
                let rank = match self.0.role {
                    Role::Primary => usize::from(!known.was_writable),
                    Role::Replica => known.connections,
                };
                (known.is_suspect(now), rank)
            })?;
            state.hosts[host].connections += 1;
            let (fallback_since, advice) = (None, Advice::Stay);
            Some(Placement { hosts: self.clone(), host, fallback_since, advice })
        })
    }

    /// Notes what a new connection found that its host can do, and how long that took.
    fn note(&self, host: usize, ability: Ability, took: Duration) {
        self.update(|state| {
            let known = &mut state.hosts[host];
            known.is_down = ability == Ability::Nothing;
            known.was_writable = ability == Ability::Writes;
            known.connect_time = if known.is_down { Duration::ZERO } else { took };
            // A host that looks well and refuses work counts only in a search, which has a pause.
            // Otherwise each replacement would send the other connections away again.
            state.primaries_found +=
                u64::from(known.was_writable && !known.is_suspect(Instant::now()));
        });
    }

    fn update<O>(&self, change: impl FnOnce(&mut State) -> O) -> O {
        let mut state: MutexGuard<'_, State> =
            self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        let output = change(&mut state);
        let is_troubled = match self.0.role {
            Role::Primary => state.fallbacks > 0,
            Role::Replica => (state.hosts.iter())
                .any(|host| host.is_down || state.is_crowded(host, Instant::now())),
        };
        self.0.is_troubled.store(is_troubled, Relaxed);
        output
    }
}

/// The hosts that a connect still waits for. They count as down when it ends, even if that is by
/// `create_timeout`, so that the next one does not begin with them again.
struct Unanswered<'hosts>(&'hosts Hosts, Vec<usize>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|&host| self.0.note(host, Ability::Nothing, Duration::ZERO));
    }
}

impl State {
    /// The hosts to look at, which are none unless a search is due.
    fn start_search(&mut self, role: Role, now: Instant) -> Vec<usize> {
        if now < self.next_search {
            return Vec::new();
        }
        let is_wanted = |&host: &usize| match role {
            Role::Primary => self.wants_primary,
            Role::Replica => self.hosts[host].is_down,
        };
        let chosen: Vec<_> = (0..self.hosts.len()).filter(is_wanted).collect();
        self.wants_primary = false;
        if !chosen.is_empty() {
            self.next_search = now + SEARCH_PAUSE;
        }
        chosen
    }

    /// Whether moving one of its connections elsewhere would even out the load.
    fn is_crowded(&self, host: &HostState, now: Instant) -> bool {
        (self.hosts.iter())
            .any(|other| !other.is_suspect(now) && host.connections > other.connections + 1)
    }
}

/// A connection's place on a host. Keep it in the connection.
#[derive(Debug)]
pub struct Placement {
    hosts: Hosts,
    host: usize,
    /// Set if the host is read-only and a primary is wanted: `primaries_found` as it was then.
    fallback_since: Option<u64>,
    advice: Advice,
}

impl Placement {
    /// The host's number.
    pub fn host(&self) -> usize {
        self.host
    }

    /// Reports an error which shows that the host can do no more than this.
    pub fn report(&mut self, ability: Ability) {
        if self.hosts.suits(ability) || self.advice != Advice::Stay {
            return;
        }
        let (now, is_news) = (Instant::now(), self.fallback_since.is_none());
        self.advice = self.hosts.update(|state| {
            state.wants_primary = true;
            if !is_news && ability == Ability::Reads {
                return Advice::Stay;
            }
            let known = &mut state.hosts[self.host];
            known.was_writable = false;
            match ability {
                Ability::Nothing => known.is_down = true,
                _ => known.distrusted_until = Some(now + DISTRUST),
            }
            if now >= state.next_retirement {
                state.next_retirement = now + RETIRE_PAUSE;
                Advice::LeaveAll
            } else if ability == Ability::Nothing {
                Advice::Leave
            } else {
                Advice::Stay
            }
        });
        if is_news && self.advice == Advice::Stay {
            self.become_fallback();
        }
    }

    /// What the connection should do. Ask in [`condition`](millpond::Resource::condition). Advice
    /// to leave never changes.
    #[inline]
    pub fn advice(&mut self) -> Advice {
        if self.advice == Advice::Stay && self.hosts.0.is_troubled.load(Relaxed) {
            let now = Instant::now();
            self.advice = self.hosts.update(|state| {
                let has_primary =
                    self.fallback_since.is_some_and(|then| state.primaries_found > then);
                let should_move = self.hosts.0.role == Role::Replica
                    && now >= state.next_move
                    && state.is_crowded(&state.hosts[self.host], now);
                if should_move {
                    state.next_move = now + MOVE_PAUSE;
                }
                if has_primary || should_move { Advice::Leave } else { Advice::Stay }
            });
        }
        self.advice
    }

    fn become_fallback(&mut self) {
        self.fallback_since = Some(self.hosts.update(|state| {
            state.fallbacks += 1;
            state.primaries_found
        }));
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.hosts.update(|state| {
            state.hosts[self.host].connections -= 1;
            state.fallbacks -= usize::from(self.fallback_since.is_some());
        });
    }
}

#[cfg(test)]
mod tests;
