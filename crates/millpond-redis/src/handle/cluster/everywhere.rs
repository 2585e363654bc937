//! Commands that concern every primary.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millpond::Timer;
use millpond_driver::Outcome;
use redis::{Cmd, RedisResult, Value};

use super::detour::{Detour, Pace};
use super::plan::Merge;
use super::trip::Trip;
use crate::ErrorExt;
use crate::analysis::{Call, Effect, Request, Spec};
use crate::error::not_sent;
use crate::handle::node::Node;
use crate::value;

/// How long the other nodes are waited for, once one has loaded a script.
const SCRIPT_GRACE: Duration = Duration::from_millis(300);

impl Trip<'_> {
    pub(super) async fn everywhere(
        &self,
        command: &Cmd,
        merge: Merge,
        has_run: &mut bool,
    ) -> RedisResult<Value> {
        let (mut pace, mut done) = (Pace::default(), Vec::<(Arc<Node>, Value)>::new());
        loop {
            let mut primaries = self.cluster.current_primaries().await?;
            done.retain(|(node, _)| primaries.iter().any(|(_, other)| Arc::ptr_eq(node, other)));
            primaries.retain(|(_, node)| !done.iter().any(|(other, _)| Arc::ptr_eq(node, other)));
            let replies =
                join_all(primaries.iter().map(|(_, node)| self.send_to(node, command))).await;
            *has_run |= replies
                .iter()
                .any(|it| it.as_ref().err().is_none_or(|it| it.outcome() != Outcome::NotRun));
            let (mut refusals, mut is_rerouted) = (Vec::new(), false);
            for ((slot, node), reply) in primaries.into_iter().zip(replies) {
                match reply {
                    Ok(reply) if Detour::of(&reply, None, &node).is_some() => refusals.push(reply),
                    Ok(reply) => done.push((node, reply)),
                    Err(error) => {
                        self.cluster.reroute(error, Some(slot), &node)?;
                        is_rerouted = true;
                    }
                }
            }
            let is_complete = refusals.is_empty() && !is_rerouted;
            if !is_complete {
                // One of them is no longer a primary.
                self.cluster.want_refresh();
            }
            if is_complete
                || !pace.wait(self.cluster, (!is_rerouted).then_some(&Detour::Down)).await?
            {
                let replies = done.into_iter().map(|(_, reply)| reply).chain(refusals).collect();
                return merge.apply(replies, &[], Spec::of(command).effect != Effect::Read);
            }
        }
    }

    /// A node that is down must not hold up the scripts of the others. It gets the script from the
    /// next `Script` that misses it there.
    pub(super) async fn load_script(&self, command: &Cmd) -> RedisResult<Value> {
        let mut nodes: Vec<_> =
            self.cluster.map().members.values().map(|it| it.node.clone()).collect();
        let mut outcome = Err(not_sent(io::ErrorKind::NotConnected, "the cluster has no node"));
        let own = self.own.as_ref().and_then(|own| own.node);
        if let Some(own) = own {
            nodes.retain(|node| !Arc::ptr_eq(node, own));
            outcome = self.send_to(own, command).await;
        }
        let mut loads = FuturesUnordered::new();
        for node in nodes {
            let request = Request::routed(Call::Command(command), self.rules(), false)?;
            let way = self.way_to(&node).clone();
            loads.push(async move { way.send(request).await }.boxed());
        }
        let is_loaded = |outcome: &RedisResult<Value>| {
            outcome.as_ref().is_ok_and(|it| value::text(it).is_some())
        };
        while !is_loaded(&outcome)
            && let Some(reply) = loads.next().await
        {
            if let Some(reply) = reply.transpose() {
                outcome = reply.map(|answer| answer.last);
            }
        }
        if Timer::new().timeout(SCRIPT_GRACE, loads.by_ref().count()).await.is_none() {
            self.cluster.root.pool().spawn(loads.count().map(drop));
        }
        outcome
    }
}
