//! A lease on a cluster, which finds each key's node as the handle does.
//!
//! `WATCH` takes a connection to its keys' node, unless the lease is one. `MULTI` only collects
//! commands, which go out as one transaction at `EXEC`. If the watched slot has moved by then,
//! `EXEC` answers nil, as if a key had changed, and the borrower starts over.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::BoxFuture;
use millpond::Lease;
use redis::{Cmd, Pipeline, RedisResult, Value, cmd};

use super::Cluster;
use super::bounds::Bounds;
use super::detour::{Course, Detour, Pace};
use super::plan::{self, Plan};
use super::trip::{self, Own, Traces, Trip};
use crate::Redis;
use crate::analysis::{self, Answer, Audience, Call, Effect, Request, Spec};
use crate::connection::{Link, Router};
use crate::error::{after_part, before_sending, no_connection, refused};
use crate::handle::node::{Blocker, Node};
use crate::session::Stage;

pub(super) struct Roaming {
    cluster: Arc<Cluster>,
    /// The node of the lease's own connection, if it came from a node's pool.
    home: Option<Arc<Node>>,
    away: Option<Away>,
    watch: Option<Watch>,
    watches_ended: u64,
    /// The commands since `MULTI`, and their slot.
    queued: Option<(Pipeline, Option<u16>)>,
    traces: Traces,
    /// Counts the transactions in a row that a migration has spoiled.
    spoiled: Pace,
}

/// A second connection, for keys that are watched on another node.
struct Away {
    node: Arc<Node>,
    lease: Lease<Redis>,
    _place: Option<Blocker>,
}

struct Watch {
    slot: u16,
    /// Its keys have already gone to the node that is importing their slot.
    is_asking: bool,
    is_spoiled: bool,
}

impl Router for Roaming {
    fn call<'a>(
        &'a mut self,
        home: &'a mut Link,
        call: Call<'a>,
    ) -> BoxFuture<'a, RedisResult<Answer>> {
        Box::pin(self.route(home, call))
    }

    fn stage(&self, home: &Link) -> Stage {
        if has_own_state(home) {
            return home.session.stage();
        }
        let (is_in_multi, is_watching) = (self.queued.is_some(), self.watch.is_some());
        Stage { is_in_multi, is_watching, watches_ended: self.watches_ended }
    }
}

/// After `AUTH`, `SELECT` and their like, no other connection can stand in for this one.
fn has_own_state(link: &Link) -> bool {
    link.session.is_tainted || link.session.database != link.site.config().login.db()
}

impl Roaming {
    pub(super) fn new(cluster: Arc<Cluster>, home: Option<Arc<Node>>) -> Self {
        let (away, watch, watches_ended, queued, traces, spoiled) = Default::default();
        Self { cluster, home, away, watch, watches_ended, queued, traces, spoiled }
    }

    async fn route(&mut self, home: &mut Link, call: Call<'_>) -> RedisResult<Answer> {
        let request = home.prepare(call).await?;
        // A cancelled command may turn out to have changed the session.
        if home.session.awaits_change() {
            home.ask(&cmd("PING")).await?;
        }
        let pipeline = match call {
            _ if has_own_state(home) => return home.serve(request).await,
            Call::Command(command) => {
                let reply = self.command(home, command).await?;
                return Ok(if command.is_no_response() { Value::Nil } else { reply }.into());
            }
            Call::Pipeline(pipeline) => pipeline,
        };
        let (rules, mut bounds) = (home.session.rules.clone(), self.bounds());
        let is_stateless = Request::new(call, &rules, Audience::Anyone).is_ok();
        match (pipeline.is_transaction(), bounds.is_in_multi) {
            (true, true) => Err(refused("a transaction", "cannot be inside MULTI on a cluster")),
            (true, false) => {
                bounds.is_in_multi = true;
                for command in pipeline.cmd_iter() {
                    bounds.admit(command, &rules)?;
                    if !bounds.is_in_multi {
                        return Err(refused(
                            "EXEC or DISCARD",
                            "cannot be inside MULTI on a cluster",
                        ));
                    }
                }
                self.transaction(home, pipeline).await
            }
            (false, false) if is_stateless => self.trip(home).call(call, request).await,
            (false, _) => self.one_by_one(home, pipeline).await,
        }
    }

    fn bounds(&self) -> Bounds {
        let watched = self.watch.as_ref().map(|watch| watch.slot);
        let queued = self.queued.as_ref().and_then(|(_, slot)| *slot);
        Bounds { is_in_multi: self.queued.is_some(), slot: watched.or(queued) }
    }

    async fn one_by_one(&mut self, home: &mut Link, pipeline: &Pipeline) -> RedisResult<Answer> {
        let (rules, mut bounds) = (home.session.rules.clone(), self.bounds());
        pipeline.cmd_iter().try_for_each(|command| bounds.admit(command, &rules))?;
        if pipeline.cmd_iter().any(plan::awaits_writes) {
            let is_here = |slot| {
                self.here()
                    .is_some_and(|it| Arc::ptr_eq(it, &self.cluster.map().route(Some(slot), false)))
            };
            let stays = |command| match plan::plan(command, &rules) {
                Ok(Plan::Slot(slot) | Plan::Page(slot)) => is_here(slot),
                plan => matches!(plan, Ok(Plan::Anywhere)) && !rules.spec(command).may_have_keys(),
            };
            if self.traces.has_written_elsewhere.load(Relaxed)
                || !pipeline.cmd_iter().all(stays)
                || !self.bounds().slot.is_none_or(is_here)
            {
                return Err(scattered_wait());
            }
        }
        let mut earlier = Vec::new();
        for command in pipeline.cmd_iter() {
            let reply = self.command(home, command).await;
            earlier.push(reply.map_err(|error| after_part(error, !earlier.is_empty()))?);
        }
        Ok(Answer { last: earlier.pop().unwrap_or(Value::Nil), earlier })
    }

    async fn command(&mut self, home: &mut Link, command: &Cmd) -> RedisResult<Value> {
        let (call, rules) = (Call::Command(command), home.session.rules.clone());
        let (request, mut bounds) = (Request::routed(call, &rules, false)?, self.bounds());
        if has_own_state(home) {
            return Ok(home.serve(request).await?.last);
        }
        bounds.admit(command, &rules)?;
        let answer = match (Spec::of(command).effect, self.queued.take()) {
            (Effect::Exec, Some((queued, _))) => self.transaction(home, &queued).await?,
            (Effect::Discard, Some(_)) | (Effect::Unwatch, None) => {
                self.unwatch(home).await.map(|()| Value::Okay)?.into()
            }
            (_, Some((mut queued, _))) => {
                queued.add_command(command.clone());
                self.queued = Some((queued, bounds.slot));
                Value::SimpleString("QUEUED".into()).into()
            }
            (Effect::Multi, None) => {
                self.queued = Some((redis::pipe().atomic().clone(), None));
                Value::Okay.into()
            }
            (Effect::Watch, None) => self.watch(home, command).await?.into(),
            (Effect::AwaitsWrites, None) if self.traces.has_written_elsewhere.load(Relaxed) => {
                return Err(scattered_wait());
            }
            (Effect::AwaitsWrites, None) => self.link(home).serve(request).await?,
            (Effect::Select | Effect::Taints, None)
                if self.watch.is_some() && self.away.is_some() =>
            {
                let reason = "cannot follow WATCH on this lease; use `acquire_for`";
                return Err(refused(&analysis::name(command), reason));
            }
            (_, None) => match plan::plan(command, &rules)? {
                Plan::Anywhere if !rules.spec(command).may_have_keys() => {
                    home.serve(request).await?
                }
                Plan::OwnNode => home.serve(request).await?,
                _ => self.trip(home).call(call, request).await?,
            },
        };
        Ok(answer.last)
    }

    async fn transaction(
        &mut self,
        home: &mut Link,
        transaction: &Pipeline,
    ) -> RedisResult<Answer> {
        let (call, cluster) = (Call::Pipeline(transaction), self.cluster.clone());
        let rules = &cluster.root.config().rules;

        let Some(Watch { slot, is_asking, is_spoiled }) = self.watch else {
            return self.trip(home).call(call, Request::routed(call, rules, false)?).await;
        };
        let mut detour = None;
        if !is_spoiled && (!is_asking || self.have_all_left(home, call, slot).await?) {
            self.end_watch();
            self.traces.has_written_here.store(true, Relaxed);
            let (node, answer) = self.send_here(home, call, is_asking).await?;
            detour = trip::detour(&answer, Some(slot), &node);
            let Some(detour) = &detour else {
                self.spoiled = Pace::default();
                return Ok(answer);
            };
            cluster.follow(detour, &node);
        }
        self.unwatch(home).await?;
        self.spoiled
            .wait(&cluster, detour.filter(|it| !matches!(it, Detour::Down)).as_ref())
            .await?;
        let queued = Value::SimpleString("QUEUED".into());
        Ok(Answer { earlier: vec![queued; transaction.len() + 1], last: Value::Nil })
    }

    async fn watch(&mut self, home: &mut Link, command: &Cmd) -> RedisResult<Value> {
        let (call, cluster) = (Call::Command(command), self.cluster.clone());
        let Plan::Slot(slot) = plan::plan(command, &cluster.root.config().rules)? else {
            return home.ask(command).await;
        };
        if let Some(Watch { is_asking, .. }) = self.watch {
            let is_here = !is_asking || self.have_all_left(home, call, slot).await?;
            let (node, answer) = self.send_here(home, call, is_asking).await?;
            let is_spoiled = !is_here || Detour::of(&answer.last, Some(slot), &node).is_some();
            self.watch.iter_mut().for_each(|watch| watch.is_spoiled |= is_spoiled);
            return Ok(if is_spoiled { Value::Okay } else { answer.last });
        }
        let (mut course, mut pace) = (Course::default(), Pace::default());
        loop {
            let is_asking = course.asked.is_some();
            let node = course.asked.unwrap_or_else(|| cluster.map().route(Some(slot), false));
            if let Err(error) = self.move_to(&node).await {
                course = cluster.reroute(error, Some(slot), &node)?;
                pace.wait(&cluster, None).await?;
                continue;
            }
            // If this is cancelled, the keys may be watched or not, so the transaction is spoiled.
            self.watch = Some(Watch { slot, is_asking, is_spoiled: true });
            let reply = self.send_here(home, call, is_asking).await?.1.last;
            self.watch =
                (reply == Value::Okay).then_some(Watch { slot, is_asking, is_spoiled: false });
            let Some(detour) = Detour::of(&reply, Some(slot), &node) else { return Ok(reply) };
            course = cluster.follow(&detour, &node);
            if !pace.wait(&cluster, Some(&detour)).await? {
                return Ok(reply);
            }
        }
    }

    /// Whether the slot's owner has none of the call's keys any more. The importing node would take
    /// a write to one that has yet to arrive, and the migration would then overwrite it.
    async fn have_all_left(
        &mut self,
        home: &mut Link,
        call: Call<'_>,
        slot: u16,
    ) -> RedisResult<bool> {
        let rules = home.session.rules.clone();
        let keys: Vec<_> = call.commands().flat_map(|it| plan::keys(it, &rules.spec(it))).collect();
        let owner = self.cluster.map().route(Some(slot), false);
        if keys.is_empty() || self.here().is_some_and(|here| Arc::ptr_eq(here, &owner)) {
            return Ok(true);
        }
        let reply = self.trip(home).send_to(&owner, cmd("EXISTS").arg(keys)).await;
        let reply = reply.map_err(before_sending)?;
        Ok(match Detour::of(&reply, Some(slot), &owner) {
            Some(Detour::Ask(to) | Detour::Moved(_, to)) => {
                self.here().is_some_and(|it| *it.address() == to)
            }
            _ => false,
        })
    }

    async fn unwatch(&mut self, home: &mut Link) -> RedisResult<()> {
        self.end_watch();
        let link = self.link(home);
        if link.session.stage().is_watching || link.session.awaits_change() {
            link.serve(Request::routed(
                Call::Command(&cmd("UNWATCH")),
                &link.session.rules,
                false,
            )?)
            .await?;
        }
        Ok(())
    }

    fn end_watch(&mut self) {
        self.watches_ended += u64::from(self.watch.take().is_some());
    }

    async fn move_to(&mut self, node: &Arc<Node>) -> RedisResult<()> {
        let is_it = |other: &Arc<Node>| Arc::ptr_eq(other, node);
        if self.here().is_some_and(is_it) {
            return Ok(());
        }
        let has_written = std::mem::take(self.traces.has_written_here.get_mut());
        *self.traces.has_written_elsewhere.get_mut() |= has_written;
        self.away = None;
        if !self.home.as_ref().is_some_and(is_it) {
            let (way, _place) = match self.home {
                Some(_) => {
                    let guests = node.guests(self.cluster.root.pool());
                    (guests, Some(guests.admit_blocker().await?))
                }
                None => (node, None),
            };
            let lease = way.pool().acquire().await.map_err(no_connection)?;
            Lease::set_holder(&lease, "WATCH");
            self.away = Some(Away { node: node.clone(), lease, _place });
        }
        Ok(())
    }

    /// Sends a call on the connection that watches, whatever the map says by now.
    async fn send_here(
        &mut self,
        home: &mut Link,
        call: Call<'_>,
        is_asking: bool,
    ) -> RedisResult<(Arc<Node>, Answer)> {
        let node = self.here().unwrap_or(&self.cluster.root).clone();
        let link = self.link(home);
        let mut answer = link.serve(Request::routed(call, &link.session.rules, is_asking)?).await?;
        answer.earlier.drain(..usize::from(is_asking));
        Ok((node, answer))
    }

    fn here(&self) -> Option<&Arc<Node>> {
        self.away.as_ref().map(|away| &away.node).or(self.home.as_ref())
    }

    fn link<'a>(&'a mut self, home: &'a mut Link) -> &'a mut Link {
        self.away.as_mut().map_or(home, |away| &mut away.lease.link)
    }

    fn trip<'a>(&'a mut self, home: &'a mut Link) -> Trip<'a> {
        let (node, link) = match &mut self.away {
            Some(Away { node, lease, .. }) => (Some(&*node), &mut lease.link),
            None => (self.home.as_ref(), home),
        };
        Trip {
            cluster: &self.cluster,
            own: Some(Own { node, link: link.into(), traces: &self.traces }),
        }
    }
}

fn scattered_wait() -> redis::RedisError {
    refused(
        "WAIT",
        "speaks of one connection, but this lease writes to other nodes; use `acquire_for`",
    )
}
