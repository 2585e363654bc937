//! Where in a cluster a command has to go, and how the replies of its parts are put together.

use std::borrow::Cow;
use std::collections::BTreeMap;

use redis::{Cmd, RedisError, RedisResult, Value};

use crate::analysis::keys::Mention;
use crate::analysis::{self, Call, Effect, Rules, Spec, words};
use crate::error::{in_doubt, refused};
use crate::topology::slot_of;

pub(super) enum Plan {
    Slot(u16),
    /// A page of one key's members, with a cursor.
    Page(u16),
    /// It has no keys, or none that can be located. A redirect then shows the way.
    Anywhere,
    /// Its keys are in several slots, and it means the same in parts.
    Split(Merge),
    Everywhere(Merge),
    /// For every node, replicas too, though without waiting for one that is down.
    Script,
    Scan,
    /// It speaks of whichever node gets it, so only a lease can send it.
    OwnNode,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Merge {
    /// All replies are alike.
    Same,
    Sum,
    /// One value for each key, in the order of the keys.
    ByKey,
    Join,
    /// Whether all have a script.
    AllHave,
    /// Any that is not nil.
    Any,
}

/// Some of a split command's keys, which share a slot.
pub(super) struct Piece {
    pub(super) command: Cmd,
    pub(super) slot: u16,
    /// Where its keys were among the command's.
    pub(super) places: Vec<usize>,
}

#[inline]
pub(super) fn plan(command: &Cmd, rules: &Rules) -> RedisResult<Plan> {
    let spec = rules.spec(command);
    let second_word = || words(command).nth(1);
    if spec.has_one_key() {
        let plan = if spec.has_cursor() { Plan::Page } else { Plan::Slot };
        return Ok(second_word().map_or(Plan::Anywhere, |key| plan(key_slot(key, rules))));
    }
    let keys = keys(command, &spec);
    let mut slots = keys.iter().map(|key| key_slot(key, rules));
    if let Some(first) = slots.next() {
        return match spec.name {
            _ if slots.all(|slot| slot == first) => Ok(Plan::Slot(first)),
            "MGET" => Ok(Plan::Split(Merge::ByKey)),
            "DEL" | "UNLINK" | "EXISTS" | "TOUCH" => Ok(Plan::Split(Merge::Sum)),
            // If its last key lacks a value, no part of it may run.
            "MSET" if words(command).count() % 2 == 1 => Ok(Plan::Split(Merge::Same)),
            _ => Err(across_slots(&analysis::name(command))),
        };
    }
    Ok(match spec.name {
        // A channel's messages keep their order only if they all take the same way.
        "PUBLISH" | "SPUBLISH" => {
            second_word().map_or(Plan::Anywhere, |it| Plan::Slot(slot_of(it)))
        }
        "KEYS" => Plan::Everywhere(Merge::Join),
        "DBSIZE" => Plan::Everywhere(Merge::Sum),
        "RANDOMKEY" => Plan::Everywhere(Merge::Any),
        "SCRIPT|EXISTS" => Plan::Everywhere(Merge::AllHave),
        "FLUSHALL" | "FLUSHDB" | "SCRIPT|FLUSH" | "FUNCTION|DELETE" | "FUNCTION|FLUSH"
        | "FUNCTION|LOAD" | "FUNCTION|RESTORE" => Plan::Everywhere(Merge::Same),
        "SCRIPT|LOAD" => Plan::Script,
        "SCAN" => Plan::Scan,
        "PUBSUB" | "CLIENT|LIST" | "CLIENT|KILL" | "CLIENT|PAUSE" | "CLIENT|UNPAUSE"
        | "CLIENT|UNBLOCK" | "CONFIG|SET" | "FUNCTION|KILL" | "SCRIPT|KILL" | "SHUTDOWN" => {
            Plan::OwnNode
        }
        _ => Plan::Anywhere,
    })
}

/// The one slot of commands that must run together.
pub(super) fn common_slot(call: Call<'_>, rules: &Rules, what: &str) -> RedisResult<Option<u16>> {
    let mut common = None;
    for command in call.commands() {
        match plan(command, rules)? {
            // Any node will do for it.
            _ if Spec::of(command).name == "PUBLISH" => {}
            Plan::Anywhere | Plan::Script => {}
            Plan::Slot(slot) | Plan::Page(slot) if *common.get_or_insert(slot) == slot => {}
            Plan::Slot(_) | Plan::Page(_) | Plan::Split(_) => return Err(across_slots(what)),
            _ => {
                let reason =
                    format!("is not bound to a slot, so {what} cannot have it on a cluster");
                return Err(refused(&analysis::name(command), &reason));
            }
        }
    }
    Ok(common)
}

pub(super) fn across_slots(what: &str) -> RedisError {
    let reason = "must run on one node at once, but its keys are in different hash slots; give them the same {tag}";
    refused(what, reason)
}

pub(super) fn own_node_only(command: &Cmd) -> RedisError {
    refused(
        &analysis::name(command),
        "speaks of one node of the cluster; use a lease from `RedisPool::nodes`",
    )
}

/// The keys as the caller wrote them.
pub(super) fn keys<'a>(command: &'a Cmd, spec: &Spec) -> Vec<&'a [u8]> {
    let (words, mut keys): (Vec<_>, _) = (words(command).collect(), Vec::new());
    let mut note = |at: usize, mention| keys.extend((mention == Mention::Key).then(|| words[at]));
    spec.keys.locate(&words, &mut note);
    keys
}

#[inline]
pub(super) fn key_slot(key: &[u8], rules: &Rules) -> u16 {
    slot_of(&rules.prefix.as_ref().map_or(Cow::Borrowed(key), |prefix| prefix.before(key).into()))
}

pub(super) fn awaits_writes(command: &Cmd) -> bool {
    Spec::of(command).effect == Effect::AwaitsWrites
}

pub(super) fn split(command: &Cmd, merge: Merge, rules: &Rules) -> Vec<Piece> {
    let words: Vec<_> = words(command).collect();
    let mut pieces = BTreeMap::new();
    for (place, group) in words[1..].chunks(if merge == Merge::Same { 2 } else { 1 }).enumerate() {
        let slot = key_slot(group[0], rules);
        let start = || Piece { command: Cmd::new().arg(words[0]).take(), slot, places: Vec::new() };
        let piece = pieces.entry(slot).or_insert_with(start);
        piece.command.arg(group);
        piece.places.push(place);
    }
    pieces.into_values().collect()
}

impl Merge {
    /// `places` has a list for each reply, if the keys' order matters. Any error stands for all,
    /// unless that would hide a part of a write that has run.
    pub(super) fn apply(
        self,
        mut replies: Vec<Value>,
        places: &[Vec<usize>],
        is_write: bool,
    ) -> RedisResult<Value> {
        let is_error = |reply: &Value| matches!(reply, Value::ServerError(_));
        if let Some(at) = replies.iter().position(is_error) {
            return match replies.swap_remove(at) {
                Value::ServerError(error) if is_write && !replies.iter().all(is_error) => {
                    let problem =
                        format!("only some nodes refused it: {}", RedisError::from(error));
                    Err(in_doubt(std::io::ErrorKind::Other, problem))
                }
                error => Ok(error),
            };
        }
        let items = |reply: Value| reply.into_sequence().unwrap_or_default();
        let number = |reply: &Value| crate::value::number::<i64>(reply).unwrap_or(0);
        Ok(match self {
            Self::Same => replies.pop().unwrap_or(Value::Nil),
            Self::Sum => Value::Int(replies.iter().map(number).sum()),
            Self::Join => Value::Array(replies.into_iter().flat_map(items).collect()),
            Self::Any => {
                replies.retain(|reply| *reply != Value::Nil);
                fastrand::choice(replies).unwrap_or(Value::Nil)
            }
            Self::AllHave => {
                let both = |ours: Vec<Value>, theirs: Vec<Value>| {
                    ours.iter()
                        .zip(&theirs)
                        .map(|(a, b)| Value::Int(number(a).min(number(b))))
                        .collect()
                };
                Value::Array(replies.into_iter().map(items).reduce(both).unwrap_or_default())
            }
            Self::ByKey => {
                let mut values = vec![Value::Nil; places.iter().map(Vec::len).sum()];
                for (reply, places) in replies.into_iter().zip(places) {
                    places
                        .iter()
                        .zip(items(reply))
                        .for_each(|(&place, value)| values[place] = value);
                }
                Value::Array(values)
            }
        })
    }
}
