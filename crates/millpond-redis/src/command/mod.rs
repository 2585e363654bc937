//! Recognizes a command, in any letter case.

pub(crate) mod keys;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Arg, Cmd};
use rustc_hash::FxHashMap;

use keys::Keys;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Spec {
    /// Empty if the command is not in the table.
    pub(crate) name: &'static str,
    pub(crate) effect: Effect,
    pub(crate) keys: Keys,
    pub(crate) names: Option<Names>,
    has_subcommands: bool,
}

/// What a command does to its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Read,
    Write,
    Blocks(Wait),
    /// Blocks, and speaks only of the writes on its own connection.
    AwaitsWrites,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Select,
    /// Changes it in a way that is not undone.
    Taints,
    /// Breaks the rule of one reply for each command.
    Derails,
}

/// Where a blocking command says how long to wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    SecondsFirst,
    SecondsLast,
    BlockOption,
}

/// Where a reply has key names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Names {
    All,
    First,
    Page,
    Streams,
}

const UNLISTED: Spec = Spec {
    name: "",
    effect: Effect::Write,
    keys: Keys::Unknown,
    names: None,
    has_subcommands: false,
};

const LONGEST_NAME: usize = 32;

static SPECS: LazyLock<FxHashMap<&'static [u8], Spec>> = LazyLock::new(|| {
    let mut specs = FxHashMap::default();
    for &(effect, keys, names, commands) in table::TABLE {
        for name in commands.split_whitespace() {
            specs.insert(
                name.as_bytes(),
                Spec { name, effect, keys, names, has_subcommands: false },
            );
        }
    }
    let parents: Vec<_> = specs.values().filter_map(|spec| spec.name.split_once('|')).collect();
    for (name, _) in parents {
        specs.entry(name.as_bytes()).or_insert(Spec { name, ..UNLISTED }).has_subcommands = true;
    }
    specs
});

/// The command's name and arguments. A `SCAN` cursor comes out empty, as the client hides it.
pub(crate) fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> + Clone {
    command.args_iter().map(|arg| if let Arg::Simple(bytes) = arg { bytes } else { &[][..] })
}

impl Spec {
    pub(crate) fn of(command: &Cmd) -> &'static Self {
        let mut words = words(command);
        let name = words.next().unwrap_or_default();
        match Self::find(&[name]) {
            Some(parent) if parent.has_subcommands => {
                words.next().and_then(|word| Self::find(&[name, b"|", word])).unwrap_or(parent)
            }
            found => found.unwrap_or(&UNLISTED),
        }
    }

    fn find(parts: &[&[u8]]) -> Option<&'static Self> {
        let (mut upper, mut length) = ([0; LONGEST_NAME], 0);
        for byte in parts.iter().copied().flatten() {
            *upper.get_mut(length)? = byte.to_ascii_uppercase();
            length += 1;
        }
        SPECS.get(&upper[..length])
    }

    /// How long the server may hold its reply, if the command blocks.
    pub(crate) fn wait(&self, command: &Cmd) -> Option<Duration> {
        let (amount, per_second) = match self.effect {
            Effect::Blocks(Wait::SecondsFirst) => (words(command).nth(1)?, 1.0),
            Effect::Blocks(Wait::SecondsLast) => (words(command).last()?, 1.0),
            Effect::AwaitsWrites => (words(command).last()?, 1000.0),
            Effect::Blocks(Wait::BlockOption) => {
                let words: Vec<_> = words(command).collect();
                let blocks =
                    keys::stream_options(&words).filter(|&at| keys::is(words[at], "BLOCK"));
                (*words.get(blocks.last()? + 1)?, 1000.0)
            }
            _ => return None,
        };
        // Zero means for ever. What cannot be read here, the server refuses or understands.
        let seconds =
            number::<f64>(amount).filter(|amount| *amount > 0.0).map(|amount| amount / per_second);
        Some(
            seconds
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                .unwrap_or(Duration::MAX),
        )
    }
}

pub(crate) fn number<N: std::str::FromStr>(word: &[u8]) -> Option<N> {
    str::from_utf8(word).ok()?.parse().ok()
}
