//! Replies which say that a command has not run, and should go elsewhere or wait.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use millpond::Timer;
use millpond_driver::{Ability, Outcome};
use redis::{RedisError, RedisResult, ServerError, Value};

use super::{Cluster, refresh};
use crate::ErrorExt;
use crate::config::Address;
use crate::error::not_sent;
use crate::handle::node::Node;
use crate::session::Scope;
use crate::topology::{SLOTS, beside};

/// A `MOVED` and then an `ASK` are normal, and are followed at once.
const FREE_TRIES: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) enum Detour {
    Moved(u16, Address),
    Ask(Address),
    /// Its keys are on both sides of a migration.
    TryAgain,
    /// The node cannot serve it now, and there is no saying who can.
    Down,
}

/// What one command's earlier tries have shown about where it should go.
#[derive(Clone, Default)]
pub(super) struct Course {
    /// The node that is importing its slot. It serves the command only behind `ASKING`.
    pub(super) asked: Option<Arc<Node>>,
    /// The node that a `MOVED` named, for a command whose slot is not known.
    pub(super) named: Option<Arc<Node>>,
    pub(super) avoids_replicas: bool,
}

impl Detour {
    /// A script can make up any error after it has written, so the words must be the server's own.
    #[inline]
    pub(super) fn of(reply: &Value, slot: Option<u16>, from: &Node) -> Option<Self> {
        let Value::ServerError(error) = reply else { return None };
        Self::of_error(error, slot, from.address())
    }

    fn of_error(error: &ServerError, slot: Option<u16>, from: &Address) -> Option<Self> {
        let details = error.details().unwrap_or_default();
        let target = || {
            let (number, address) = details.split_once(' ')?;
            let number =
                number.parse().ok().filter(|&it| it < SLOTS && slot.is_none_or(|own| own == it))?;
            let (host, port) = address.rsplit_once(':')?;
            Some((number, beside(from, host, port.parse().ok()?)))
        };
        let starts = |words| details.starts_with(words) && !details.contains("script");
        match error.code() {
            "MOVED" => target().map(|(slot, address)| Self::Moved(slot, address)),
            "ASK" => target().map(|(_, address)| Self::Ask(address)),
            "TRYAGAIN" if starts("Multiple keys request") => Some(Self::TryAgain),
            "CLUSTERDOWN" if starts("The cluster is down") || starts("Hash slot not served") => {
                Some(Self::Down)
            }
            "LOADING" if details.ends_with("is loading the dataset in memory") => Some(Self::Down),
            "MASTERDOWN" if starts("Link with") => Some(Self::Down),
            "READONLY" if starts("You can't write") => Some(Self::Down),
            "UNBLOCKED" if starts("force unblock") => Some(Self::Down),
            _ => None,
        }
    }
}

pub(super) fn has_no_data(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if Scope::of(error) == Scope::Host(Ability::Nothing))
}

impl Cluster {
    pub(super) fn follow(&self, detour: &Detour, from: &Arc<Node>) -> Course {
        let (mut asked, mut named) = (None, None);
        match detour {
            Detour::Moved(slot, address) => {
                named = Some(self.map_mut().point(*slot, address));
                self.want_refresh();
            }
            Detour::Ask(address) => asked = Some(self.map_mut().node(address)),
            Detour::TryAgain => {}
            Detour::Down => {
                self.want_refresh();
                if self.map().is_replica(from) {
                    refresh::avoid(from);
                }
            }
        }
        Course { asked, named, avoids_replicas: true }
    }

    /// Lets a request that `node` never got go on, if the slot now leads to another.
    pub(super) fn reroute(
        &self,
        error: RedisError,
        slot: Option<u16>,
        node: &Arc<Node>,
    ) -> RedisResult<Course> {
        if error.is_io_error() {
            self.want_refresh();
            refresh::avoid(node);
        }
        let next = self.map().route(slot, false);
        let has_other =
            !Arc::ptr_eq(&next, node) && (slot.is_some() || !next.is_avoided.load(Relaxed));
        if error.outcome() == Outcome::NotRun && has_other && !self.root.pool().is_closed() {
            return Ok(Course { avoids_replicas: true, ..Course::default() });
        }
        Err(error)
    }
}

/// Spaces out one call's tries, and ends them.
#[derive(Default)]
pub(super) struct Pace {
    tries: u32,
    /// When the detours began, and when the last try did.
    times: Option<(Instant, Instant)>,
}

impl Pace {
    /// Waits until the next try is due. Returns false if the cluster has been down for too long,
    /// so that its own error should stand.
    pub(super) async fn wait(
        &mut self,
        cluster: &Cluster,
        detour: Option<&Detour>,
    ) -> RedisResult<bool> {
        let settings = cluster.root.pool().settings();
        let is_down = matches!(detour, Some(Detour::Down));
        let limit = match is_down {
            true => settings.outage_timeout.unwrap_or(settings.acquire_timeout),
            false => cluster.root.config().reply_timeout,
        };
        let now = Instant::now();
        // A blocking command that has waited at one node starts afresh.
        let is_recent =
            |(_, last): &(_, Instant)| now - *last < cluster.root.config().reply_timeout;
        let started = self.times.filter(is_recent).map_or(now, |(started, _)| started);
        // A replica's `Down` is cured by the very next try, which goes to the primary.
        if self.tries > 0 && now - started >= limit {
            let problem = format!("not run: its slot has been on the move for {limit:?}");
            return if is_down {
                Ok(false)
            } else {
                Err(not_sent(io::ErrorKind::TimedOut, problem))
            };
        }
        self.tries += 1;
        if let Some(tries) = self.tries.checked_sub(FREE_TRIES + 1) {
            let pause = LONGEST_PAUSE.min(Duration::from_millis(2 << tries.min(6)));
            let pause = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
            Timer::new().timeout(pause, std::future::pending::<()>()).await;
        }
        self.times = Some((started, Instant::now()));
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirect_is_read_in_each_form_and_only_for_its_own_slot() {
        let from = Address::Tcp("seed".into(), 1);
        for (reply, expected) in [
            ("MOVED 7 10.0.0.1:2", Some("10.0.0.1:2")),
            ("MOVED 7 ::1:2", Some("::1:2")),
            ("ASK 7 [::1]:2", Some("::1:2")),
            ("MOVED 7 :2", Some("seed:2")),
            ("MOVED 8 other:2", None),
            ("MOVED to a new house", None),
        ] {
            let reply = redis::parse_redis_value(format!("-{reply}\r\n").as_bytes());
            let Ok(Value::ServerError(error)) = reply else { panic!("{reply:?}") };
            let target = match Detour::of_error(&error, Some(7), &from) {
                Some(Detour::Moved(_, address) | Detour::Ask(address)) => Some(address.to_string()),
                _ => None,
            };
            assert_eq!(target.as_deref(), expected);
        }
    }
}
