//! One call's way through the cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::Either;
use redis::{Cmd, RedisResult, Value};
use tokio::sync::Mutex;

use super::Cluster;
use super::detour::{Course, Detour, Pace};
use super::plan::{self, Plan};
use crate::analysis::{Answer, Call, Request, Rules};
use crate::connection::Link;
use crate::handle::node::Node;
use crate::handle::shared::Reply;

pub(super) struct Trip<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) own: Option<Own<'a>>,
}

/// The connection of a lease, which carries whatever is for its node.
pub(super) struct Own<'a> {
    pub(super) node: Option<&'a Arc<Node>>,
    pub(super) link: Mutex<&'a mut Link>,
    pub(super) traces: &'a Traces,
}

/// What a lease's calls have left behind. They are set as it happens, since a call may be cancelled.
#[derive(Default)]
pub(super) struct Traces {
    pub(super) has_written_here: AtomicBool,
    pub(super) has_written_elsewhere: AtomicBool,
}

impl Trip<'_> {
    pub(super) fn rules(&self) -> &Rules {
        &self.cluster.root.config().rules
    }

    /// `request` is the call as a single server would get it, which shows that none of it is refused.
    pub(super) async fn call(self, call: Call<'_>, mut request: Request) -> RedisResult<Answer> {
        // A redirect must be followed, so even such a command's reply is waited for.
        let is_unawaited = std::mem::take(&mut request.is_unawaited);
        let slot = match call {
            Call::Command(command) => match plan::plan(command, self.rules())? {
                Plan::Slot(slot) => Some(slot),
                Plan::Anywhere => None,
                _ => {
                    let answer = Box::pin(self.pipeline(call)).await?;
                    return Ok(if is_unawaited { Value::Nil.into() } else { answer });
                }
            },
            Call::Pipeline(pipeline) if pipeline.is_transaction() => {
                plan::common_slot(call, self.rules(), "a transaction")?
            }
            Call::Pipeline(_) => return Box::pin(self.pipeline(call)).await,
        };
        let node = self.node(slot, &Course::default(), !request.has_written);
        let answer = match self.send(&node, request).await {
            Ok(Some(answer)) if detour(&answer, slot, &node).is_none() => answer,
            reply => Box::pin(self.go_on(call, slot, node, reply)).await?,
        };
        Ok(if is_unawaited { Value::Nil.into() } else { answer })
    }

    /// Takes a command or a transaction from a try that did not run it to one that does.
    async fn go_on(
        &self,
        call: Call<'_>,
        slot: Option<u16>,
        mut node: Arc<Node>,
        mut reply: Reply,
    ) -> RedisResult<Answer> {
        let (cluster, mut pace) = (self.cluster, Pace::default());
        loop {
            let course = match reply {
                Ok(Some(answer)) => {
                    let Some(detour) = detour(&answer, slot, &node) else { return Ok(answer) };
                    let course = cluster.follow(&detour, &node);
                    if !pace.wait(cluster, Some(&detour)).await? {
                        return Ok(answer);
                    }
                    course
                }
                Ok(None) => Course::default(),
                Err(error) => {
                    let course = cluster.reroute(error, slot, &node)?;
                    pace.wait(cluster, None).await?;
                    course
                }
            };
            let request = Request::routed(call, self.rules(), course.asked.is_some())?;
            node = self.node(slot, &course, !request.has_written);
            reply = self.send(&node, request).await;
            if let (Ok(Some(answer)), Some(_)) = (&mut reply, course.asked) {
                answer.earlier.remove(0);
            }
        }
    }

    #[inline]
    pub(super) fn node(&self, slot: Option<u16>, course: &Course, is_read: bool) -> Arc<Node> {
        // A lease reads its own writes.
        let may_use_replica = is_read && !course.avoids_replicas && self.own.is_none();
        let own = self.own.as_ref().and_then(|own| own.node).filter(|_| !course.avoids_replicas);
        let for_no_slot = course.named.as_ref().or(own).filter(|_| slot.is_none());
        let chosen = course.asked.as_ref().or(for_no_slot).cloned();
        chosen.unwrap_or_else(|| self.cluster.map().route(slot, may_use_replica))
    }

    pub(super) fn send(
        &self,
        node: &Arc<Node>,
        request: Request,
    ) -> impl Future<Output = Reply> + Send {
        let Some(own) = &self.own else { return Either::Left(node.send(request)) };
        if own.node.is_some_and(|it| Arc::ptr_eq(it, node)) {
            own.traces.has_written_here.fetch_or(request.has_written, Relaxed);
            return Either::Right(
                async { own.link.lock().await.serve(request).await.map(Some) }.boxed(),
            );
        }
        own.traces.has_written_elsewhere.fetch_or(request.has_written, Relaxed);
        Either::Left(self.way_to(node).send(request))
    }

    /// The pool through which this trip reaches a node that its lease is not on.
    pub(super) fn way_to<'node>(&self, node: &'node Arc<Node>) -> &'node Arc<Node> {
        let holds_a_node = self.own.as_ref().is_some_and(|own| own.node.is_some());
        if holds_a_node { node.guests(self.cluster.root.pool()) } else { node }
    }

    /// Sends one command to one node, whatever its keys.
    pub(super) async fn send_to(&self, node: &Arc<Node>, command: &Cmd) -> RedisResult<Value> {
        loop {
            let request = Request::routed(Call::Command(command), self.rules(), false)?;
            if let Some(answer) = self.send(node, request).await? {
                return Ok(answer.last);
            }
        }
    }
}

/// A transaction is turned away as its commands are queued, or else at `EXEC`.
#[inline]
pub(super) fn detour(answer: &Answer, slot: Option<u16>, from: &Node) -> Option<Detour> {
    if !matches!(answer.last, Value::ServerError(_)) {
        return None;
    }
    answer.earlier.iter().chain([&answer.last]).find_map(|reply| Detour::of(reply, slot, from))
}
