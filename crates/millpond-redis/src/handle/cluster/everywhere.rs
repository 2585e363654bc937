//! Commands that concern every primary.

use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millpond::Timer;
use millpond_driver::Outcome;
use redis::{Cmd, RedisResult, Value};
use rustc_hash::FxBuildHasher;

use super::detour::{Detour, Pace};
use super::plan::Merge;
use super::trip::Trip;
use crate::ErrorExt;
use crate::analysis::{self, Call, Request, words};
use crate::error::{in_doubt, not_sent};
use crate::handle::node::Node;
use crate::value;

/// How long the other nodes are waited for, once one has loaded a script.
const SCRIPT_GRACE: Duration = Duration::from_millis(300);

/// A cursor holds, from the top: a primary's lowest slot, a mark of its address, and its own cursor.
const MARK_BITS: u32 = 8;
const OWN_BITS: u32 = 64 - 14 - MARK_BITS;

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
            let mut refusal = None;
            for ((_, node), reply) in primaries.into_iter().zip(replies) {
                let reply = reply.inspect_err(|_| self.cluster.want_refresh())?;
                match Detour::of(&reply, None, &node) {
                    Some(_) => refusal = Some(reply),
                    None => done.push((node, reply)),
                }
            }
            let Some(refusal) = refusal else {
                return Ok(merge.apply(done.into_iter().map(|(_, reply)| reply).collect(), &[]));
            };
            // One of them is no longer a primary.
            self.cluster.want_refresh();
            if !pace.wait(self.cluster, Some(&Detour::Down)).await? {
                return Ok(refusal);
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
            loads.push(async move { node.send(request).await }.boxed());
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

    /// Goes through the primaries in the order of their slots. If another node has taken one's place
    /// meanwhile, it is scanned from its start, as a cursor means nothing on another server.
    pub(super) async fn scan(&self, command: &Cmd) -> RedisResult<Value> {
        let shown = analysis::cursor(command).map(|(_, digits)| digits);
        let Some(cursor) =
            shown.as_deref().or(words(command).nth(1)).and_then(analysis::number::<u64>)
        else {
            return self.send_to(&self.node(None, &Default::default(), false), command).await;
        };
        let primaries = match cursor {
            0 => self.cluster.current_primaries().await?,
            _ => self.cluster.map().primaries(),
        };
        let place = |slot: u16, node: &Node| {
            let mark = FxBuildHasher.hash_one(node.address()) >> (64 - MARK_BITS);
            (u64::from(slot) << MARK_BITS | mark) << OWN_BITS
        };
        let from = (cursor >> (MARK_BITS + OWN_BITS)) as u16;
        // The primary with the nearest lower slot has whatever was at this one.
        let at = primaries.iter().rposition(|(slot, _)| *slot <= from).unwrap_or(0);
        let (slot, node) = &primaries[at];
        let own = cursor.checked_sub(place(*slot, node)).filter(|own| own >> OWN_BITS == 0);
        let mut page = Cmd::new();
        page.arg("SCAN").arg(own.unwrap_or(0)).arg(words(command).skip(2).collect::<Vec<_>>());

        let mut reply =
            self.send_to(node, &page).await.inspect_err(|_| self.cluster.want_refresh())?;
        if let Value::Array(parts) = &mut reply
            && let Some(own) =
                parts.first().and_then(value::text).and_then(|it| it.parse::<u64>().ok())
        {
            let next = match own {
                0 => primaries.get(at + 1).map_or(0, |(slot, node)| place(*slot, node)),
                _ if own >> OWN_BITS == 0 => place(*slot, node) | own,
                _ => {
                    return Err(in_doubt(
                        io::ErrorKind::InvalidData,
                        "a node's SCAN cursor is too long",
                    ));
                }
            };
            parts[0] = Value::BulkString(next.to_string().into());
        }
        Ok(reply)
    }
}
