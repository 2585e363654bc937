//! What the server has said about the commands that the table lacks, such as a module's.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use redis::{Cmd, Value, cmd};

use super::keys::{Extent, KeyGroup, Keys, Start};
use super::{Call, Effect, Spec, UNLISTED, Wait, words};
use crate::value::{field, number, text};

/// No command has a longer name, so a whole line given as one is not asked about.
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub(crate) struct Catalog {
    /// By the name in upper case. It has only what the server knows, so it stays small.
    specs: RwLock<HashMap<Vec<u8>, Spec>>,
    is_forbidden: AtomicBool,
}

impl Catalog {
    pub(super) fn find(&self, command: &Cmd) -> Option<Spec> {
        let mut words = words(command).map(|word| &word[..word.len().min(LONGEST_NAME + 1)]);
        let name = words.next()?.to_ascii_uppercase();
        let specs = self.specs.read().unwrap_or_else(PoisonError::into_inner);
        let spec = specs.get(&name)?;
        let subcommand = (words.next().filter(|_| spec.has_subcommands))
            .and_then(|word| specs.get(&[&name[..], b"|", word].concat().to_ascii_uppercase()));
        Some(subcommand.unwrap_or(spec).clone())
    }

    /// The question to put to the server before this call, if there is one.
    pub(crate) fn question(&self, call: Call<'_>) -> Option<Cmd> {
        if self.is_forbidden.load(Relaxed) {
            return None;
        }
        let is_new =
            |command: &&Cmd| !Spec::of(command).is_listed() && self.find(command).is_none();
        let names: BTreeSet<_> = (call.commands().filter(is_new))
            .filter_map(|command| words(command).next().filter(|name| name.len() <= LONGEST_NAME))
            .map(<[u8]>::to_ascii_uppercase)
            .collect();
        (!names.is_empty()).then(|| cmd("COMMAND").arg("INFO").arg(names).take())
    }

    pub(crate) fn forbid(&self) {
        self.is_forbidden.store(true, Relaxed);
    }

    pub(crate) fn learn(&self, question: &Cmd, reply: &Value) {
        if let Value::ServerError(error) = reply
            && matches!(error.code(), "NOPERM" | "ERR")
        {
            return self.forbid();
        }
        let mut specs = self.specs.write().unwrap_or_else(PoisonError::into_inner);
        // A renamed command is described under its old name.
        for (name, info) in words(question).skip(2).zip(list(Some(reply))) {
            let info @ [_, ..] = list(Some(info)) else { continue };
            specs.insert(name.into(), describe(info));
            for subcommand in list(info.get(9)).iter().map(|info| list(Some(info))) {
                if let Some((_, word)) = subcommand.first().and_then(|it| text(it)?.split_once('|'))
                {
                    let name = [name, b"|", word.as_bytes()].concat().to_ascii_uppercase();
                    specs.insert(name, describe(subcommand));
                }
            }
        }
    }
}

/// Reads one entry of `COMMAND INFO`.
pub(super) fn describe(info: &[Value]) -> Spec {
    let has = |flag| has_flag(info.get(2), flag);
    let effect = match (has("blocking"), has("readonly")) {
        (true, _) => Effect::Blocks(Wait::Unknown),
        (_, true) => Effect::Read,
        _ => Effect::Write,
    };
    let groups: Option<Vec<_>> = match info.get(8) {
        Some(_) => list(info.get(8)).iter().map(key_group).collect(),
        None => fixed_range(info).map(|group| vec![group]),
    };
    let is_fixed = |group: &KeyGroup| {
        matches!(group, KeyGroup { start: Start::At(_), extent: Extent::Range { .. }, .. })
    };
    // Keys that move, in a way that is not described, are known only to the command's own code.
    let is_complete = |groups: &Vec<_>| {
        if has("movablekeys") { !groups.iter().all(is_fixed) } else { !groups.is_empty() }
    };
    let keys = groups.filter(is_complete).map_or(Keys::Unknown, |it| Keys::Learned(it.into()));
    Spec { effect, keys, has_subcommands: !list(info.get(9)).is_empty(), ..UNLISTED.clone() }
}

fn key_group(spec: &Value) -> Option<KeyGroup> {
    if ["incomplete", "not_key"].iter().any(|flag| has_flag(field(spec, "flags"), flag)) {
        return None;
    }
    let part = |name| {
        let part = field(spec, name)?;
        Some((text(field(part, "type")?)?, field(part, "spec")?))
    };
    let count = |of, name| number::<u16>(field(of, name)?).map(usize::from);
    let offset = |of, name| number::<i16>(field(of, name)?).map(isize::from);
    let start = match part("begin_search")? {
        ("index", it) => Start::At(count(it, "index")?),
        ("keyword", it) => {
            Start::After(text(field(it, "keyword")?)?.into(), offset(it, "startfrom")?)
        }
        _ => return None,
    };
    let (kind, it) = part("find_keys")?;
    let extent = match kind {
        "range" => Extent::Range { last: offset(it, "lastkey")?, parts: count(it, "limit")? },
        "keynum" => {
            Extent::Counted { count_at: count(it, "keynumidx")?, first: count(it, "firstkey")? }
        }
        _ => return None,
    };
    Some(KeyGroup { start, extent, step: count(it, "keystep")?.max(1) })
}

/// Before Redis 7, only the first key, the last and the step are given.
fn fixed_range(info: &[Value]) -> Option<KeyGroup> {
    let [first, last, step] = [3, 4, 5].map(|at| number::<i16>(info.get(at)?).map(isize::from));
    let (first, last) = (first.filter(|&first| first > 0)?, last?);
    let extent = Extent::Range { last: if last < 0 { last } else { last - first }, parts: 0 };
    Some(KeyGroup { start: Start::At(first as usize), extent, step: step?.max(1) as usize })
}

fn list(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_sequence).unwrap_or_default()
}

fn has_flag(flags: Option<&Value>, flag: &str) -> bool {
    list(flags).iter().any(|other| text(other) == Some(flag))
}
