//! Keeps a pipeline's commands that share a key in order, though a node may turn some away.

use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;

use redis::{Cmd, RedisResult, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::plan;
use crate::analysis::{self, Effect, Rules};
use crate::error::in_doubt;
use crate::handle::node::Node;

/// What one round has so far, as far as it bears on the order of commands.
#[derive(Default)]
pub(super) struct Round {
    /// Where each slot's commands go.
    nodes: FxHashMap<u16, usize>,
    /// For each key of a command that has several: all its keys, and whether it writes. As hashes.
    shared_keys: FxHashMap<u64, (u64, bool)>,
}

impl Round {
    /// During a migration, a command with several keys can be turned away while a later one, with
    /// only some of them, is served.
    pub(super) fn admits(
        &mut self,
        command: &Cmd,
        slot: Option<u16>,
        node: &Arc<Node>,
        rules: &Rules,
    ) -> bool {
        let Some(slot) = slot else { return true };
        let node = Arc::as_ptr(node).addr();
        if *self.nodes.entry(slot).or_insert(node) != node {
            return false;
        }
        let spec = rules.spec(command);
        if self.shared_keys.is_empty() && spec.has_one_key() {
            return true;
        }
        let keys = plan::keys(command, &spec);
        let (all, writes) = (FxBuildHasher.hash_one(&keys), spec.effect != Effect::Read);
        keys.iter().map(|key| FxBuildHasher.hash_one(key)).all(|key| {
            let earlier = self.shared_keys.get(&key).copied();
            if keys.len() > 1 {
                self.shared_keys.insert(key, (all, writes || earlier.is_some_and(|it| it.1)));
            }
            earlier.is_none_or(|(others, wrote)| others == all || !(writes || wrote))
        })
    }
}

/// The keys of the commands that a node has turned away, and whether any of those writes.
#[derive(Default)]
pub(super) struct TurnedAway(FxHashMap<Vec<u8>, bool>);

impl TurnedAway {
    pub(super) fn add(&mut self, command: &Cmd, rules: &Rules) {
        let spec = rules.spec(command);
        for key in plan::keys(command, &spec) {
            *self.0.entry(key.into()).or_default() |= spec.effect != Effect::Read;
        }
    }

    /// Whether a later command, which the node has served, must be asked again behind them. That
    /// happens if it has recovered halfway through a batch, or has become a replica. A write cannot
    /// be taken back, so the pipeline fails rather than end with its commands out of order.
    pub(super) fn must_precede(
        &self,
        later: &Cmd,
        reply: &Value,
        rules: &Rules,
    ) -> RedisResult<bool> {
        let spec = rules.spec(later);
        let keys = plan::keys(later, &spec);
        let mut shared = keys.iter().filter_map(|&key| self.0.get(key));
        match spec.effect {
            Effect::AwaitsWrites => Ok(true),
            Effect::Read => Ok(shared.any(|&writes| writes)),
            _ if shared.next().is_none() || matches!(reply, Value::ServerError(_)) => Ok(false),
            _ => {
                let name = analysis::name(later);
                let problem = format!(
                    "a node ran {name} after it had turned away an earlier command for that key, which is not sent again"
                );
                Err(in_doubt(io::ErrorKind::Other, problem))
            }
        }
    }
}
