//! Chooses among a pool's hosts, and says when a connection should leave the one that it is on.
//!
//! A pool for the primary takes the first host that accepts writes. If none does, it settles for
//! one that can be read, and searches again while writes are refused. A pool for replicas spreads
//! over all hosts, and searches for those that are down. Every remedy here has a pause, so a
//! thousand failing callers cause no more connects than one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use millpond::Timer;

/// How long a host has to answer before the next is tried beside it. A host that is down often
/// says nothing, and would use up all of `create_timeout`.
const HEAD_START: Duration = Duration::from_millis(300);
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
    /// Counts the times that a primary was found. A makeshift from before the last one leaves.
    finds: u64,
    makeshifts: usize,
    wants_primary: bool,
    is_searching: bool,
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
    distrusted_until: Option<Instant>,
}

impl HostState {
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
            finds: 0,
            makeshifts: 0,
            wants_primary: false,
            is_searching: false,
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
        let (mut tried, mut unanswered, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        let (mut makeshift, started) = (None, Instant::now());
        let chosen = loop {
            let mut limit = HEAD_START;
            if let Some(placement) = self.next_host(&tried) {
                tried.push(placement.host);
                unanswered.push(placement.host);
                let opening = open(placement.host);
                attempts.push(async move { (placement, opening.await) });
            } else if makeshift.is_none() {
                limit = Duration::MAX;
            } else if self.update(|state| unanswered.iter().all(|&host| state.hosts[host].is_down))
                || started.elapsed() >= WAIT_FOR_PRIMARY
            {
                break makeshift;
            }
            let Some(answer) = timer.timeout(limit, attempts.next()).await else { continue };
            let Some((mut placement, outcome)) = answer else { break makeshift };
            unanswered.retain(|&host| host != placement.host);
            self.note(placement.host, outcome.as_ref().ok().map(|&(_, ability)| ability));
            match outcome {
                Ok((connection, ability)) if self.suits(ability) => {
                    break Some((connection, placement));
                }
                Ok((connection, _)) if makeshift.is_none() => {
                    placement.become_makeshift();
                    makeshift = Some((connection, placement));
                }
                Ok(_) => {}
                Err(error) => failures.push((placement.host, error)),
            }
        };
        unanswered.into_iter().for_each(|host| self.note(host, None));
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
        if !self.0.is_troubled.load(Relaxed) {
            return;
        }
        let chosen = self.update(|state| state.start_search(self.0.role, Instant::now()));
        if chosen.is_empty() {
            return;
        }
        let looks = join_all(chosen.into_iter().map(|host| {
            let (hosts, looking) = (self.clone(), look(host));
            async move {
                let ability = Timer::new().timeout(SEARCH_LIMIT, looking).await;
                hosts.note(host, ability.filter(|&ability| ability > Ability::Nothing));
                hosts.update(|state| state.finds += u64::from(ability == Some(Ability::Writes)));
            }
        }));
        let (hosts, mut looks) = (self.clone(), Box::pin(looks));
        millpond::spawn_in_background(async move {
            // A silent host must not hold up the next search of the others.
            let ended = Timer::new().timeout(SEARCH_PAUSE, &mut looks).await;
            hosts.update(|state| state.is_searching = false);
            if ended.is_none() {
                looks.await;
            }
        });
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
            let (makeshift_since, advice) = (None, Advice::Stay);
            Some(Placement { hosts: self.clone(), host, makeshift_since, advice })
        })
    }

    /// Notes what a host said it can do, or that it gave no answer.
    fn note(&self, host: usize, ability: Option<Ability>) {
        self.update(|state| {
            let known = &mut state.hosts[host];
            known.is_down = ability.is_none();
            known.was_writable = ability == Some(Ability::Writes);
            // A host that looks well and refuses work counts only in a search, which has a pause.
            // Otherwise each replacement would send the other connections away again.
            state.finds += u64::from(known.was_writable && !known.is_suspect(Instant::now()));
        });
    }

    fn update<O>(&self, change: impl FnOnce(&mut State) -> O) -> O {
        let mut state: MutexGuard<'_, State> =
            self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        let output = change(&mut state);
        let is_troubled = match self.0.role {
            Role::Primary => state.makeshifts > 0,
            Role::Replica => (state.hosts.iter())
                .any(|host| host.is_down || state.is_crowded(host, Instant::now())),
        };
        self.0.is_troubled.store(is_troubled, Relaxed);
        output
    }
}

impl State {
    /// The hosts to look at, which are none unless a search is due.
    fn start_search(&mut self, role: Role, now: Instant) -> Vec<usize> {
        if self.is_searching || now < self.next_search {
            return Vec::new();
        }
        let is_wanted = |&host: &usize| match role {
            Role::Primary => self.wants_primary,
            Role::Replica => self.hosts[host].is_down,
        };
        let chosen: Vec<_> = (0..self.hosts.len()).filter(is_wanted).collect();
        (self.is_searching, self.wants_primary) = (!chosen.is_empty(), false);
        if self.is_searching {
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
    /// Set if the host is read-only and a primary is wanted: the finds before that was known.
    makeshift_since: Option<u64>,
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
        let (now, is_news) = (Instant::now(), self.makeshift_since.is_none());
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
            self.become_makeshift();
        }
    }

    /// What the connection should do. Ask in [`condition`](millpond::Resource::condition). Advice
    /// to leave never changes.
    #[inline]
    pub fn advice(&mut self) -> Advice {
        if self.advice == Advice::Stay && self.hosts.0.is_troubled.load(Relaxed) {
            let now = Instant::now();
            self.advice = self.hosts.update(|state| {
                let is_outdone = self.makeshift_since.is_some_and(|finds| state.finds > finds);
                let should_move = self.hosts.0.role == Role::Replica
                    && now >= state.next_move
                    && state.is_crowded(&state.hosts[self.host], now);
                if should_move {
                    state.next_move = now + MOVE_PAUSE;
                }
                if is_outdone || should_move { Advice::Leave } else { Advice::Stay }
            });
        }
        self.advice
    }

    fn become_makeshift(&mut self) {
        self.makeshift_since = Some(self.hosts.update(|state| {
            state.makeshifts += 1;
            state.finds
        }));
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.hosts.update(|state| {
            state.hosts[self.host].connections -= 1;
            state.makeshifts -= usize::from(self.makeshift_since.is_some());
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    fn connect(hosts: &Hosts, abilities: &[Ability]) -> Placement {
        let open = async |host: usize| match abilities[host] {
            Ability::Nothing => Err(()),
            ability => Ok(((), ability)),
        };
        block_on(hosts.connect(open)).unwrap().1
    }

    #[test]
    fn read_only_host_serves_until_a_primary_is_found() {
        let hosts = Hosts::new(3, Role::Primary);
        let mut makeshift = connect(&hosts, &[Ability::Nothing, Ability::Reads, Ability::Reads]);
        makeshift.report(Ability::Reads);
        assert_eq!((makeshift.host(), makeshift.advice()), (1, Advice::Stay));
        let mut primary = connect(&hosts, &[Ability::Nothing, Ability::Reads, Ability::Writes]);
        assert_eq!(
            (primary.host(), primary.advice(), makeshift.advice()),
            (2, Advice::Stay, Advice::Leave)
        );
    }

    #[test]
    fn host_that_looks_well_and_refuses_work_is_not_dialled_for_each_refusal() {
        let hosts = Hosts::new(1, Role::Primary);
        let (mut placement, mut connects) = (connect(&hosts, &[Ability::Writes]), 0);
        let started = Instant::now();
        for _ in 0..1000 {
            placement.report(Ability::Reads);
            if placement.advice() != Advice::Stay {
                (placement, connects) = (connect(&hosts, &[Ability::Writes]), connects + 1);
            }
        }
        assert!((1..=1 + started.elapsed().as_secs()).contains(&connects), "{connects}");
    }

    #[test]
    fn replicas_take_turns_and_ignore_refused_writes() {
        let hosts = Hosts::new(3, Role::Replica);
        let abilities = [Ability::Reads, Ability::Nothing, Ability::Writes];
        let mut placements = [(); 4].map(|()| connect(&hosts, &abilities));
        placements[0].report(Ability::Reads);
        assert_eq!(placements[0].advice(), Advice::Stay);
        assert_eq!(placements.map(|placement| placement.host()), [0, 2, 0, 2]);
    }
}
