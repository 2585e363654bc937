//! Recognizes a command, in any letter case, and prepares it for the wire.

mod catalog;
pub(crate) mod keys;
mod prefix;
mod request;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Arg, Cmd};
use rustc_hash::FxHashMap;

use catalog::Catalog;
use keys::Keys;
use prefix::Prefix;
pub(crate) use prefix::cursor;
#[cfg(fuzzing)]
pub use request::check_analysis;
pub(crate) use request::{Answer, Audience, Call, Replies, Request, Step};

/// What a pool's commands are prepared by.
#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) prefix: Option<Prefix>,
    pub(crate) catalog: Catalog,
}

impl Rules {
    pub(crate) fn new(prefix: &[u8]) -> Self {
        Self { prefix: Prefix::new(prefix), catalog: Catalog::default() }
    }

    /// From the table, or else from what the server has said.
    #[inline]
    pub(crate) fn spec(&self, command: &Cmd) -> Cow<'static, Spec> {
        match Spec::of(command) {
            spec if spec.is_listed() => Cow::Borrowed(spec),
            spec => self.catalog.find(command).map_or(Cow::Borrowed(spec), Cow::Owned),
        }
    }
}

#[derive(Clone, Debug)]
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
    /// Names its own connection, for a later command to act on.
    Identifies,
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
    /// Only the command's module knows.
    Unknown,
}

/// Where a reply has key names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Names {
    All,
    First,
    Page,
    Streams,
}

static UNLISTED: Spec = Spec {
    name: "",
    effect: Effect::Write,
    keys: Keys::Unlisted,
    names: None,
    has_subcommands: false,
};

const LONGEST_NAME: usize = 32;

static SPECS: LazyLock<FxHashMap<&'static [u8], Spec>> = LazyLock::new(|| {
    let mut specs = FxHashMap::default();
    for &(effect, ref keys, names, commands) in table::TABLE {
        for name in commands.split_whitespace() {
            specs.insert(
                name.as_bytes(),
                Spec { name, effect, keys: keys.clone(), names, has_subcommands: false },
            );
        }
    }
    let parents: Vec<_> = specs.values().filter_map(|spec| spec.name.split_once('|')).collect();
    for (name, _) in parents {
        specs.entry(name.as_bytes()).or_insert(Spec { name, ..UNLISTED.clone() }).has_subcommands =
            true;
    }
    specs
});

/// The command's name and arguments. A `SCAN` cursor comes out empty, as the client hides it.
pub(crate) fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> + Clone {
    command.args_iter().map(|arg| if let Arg::Simple(bytes) = arg { bytes } else { &[][..] })
}

/// The command's name for errors, reports and spans, with its subcommand if that is known.
pub(crate) fn name(command: &Cmd) -> String {
    Spec::of(command).label(command).replace('|', " ")
}

impl Spec {
    /// Whether its only key is the word after its name.
    pub(crate) fn has_one_key(&self) -> bool {
        matches!(self.keys, Keys::Range { first: 1, last: 1, .. })
    }

    pub(crate) fn has_cursor(&self) -> bool {
        matches!(self.name, "SCAN" | "HSCAN" | "SSCAN" | "ZSCAN")
    }

    pub(crate) fn may_have_keys(&self) -> bool {
        self.keys != Keys::Keyless
    }

    fn is_listed(&self) -> bool {
        !matches!(self.keys, Keys::Unlisted)
    }

    fn label(&self, command: &Cmd) -> Cow<'static, str> {
        if !self.name.is_empty() {
            return self.name.into();
        }
        // A whole line given as the name may hold a secret after its first word.
        let first_word = words(command).next().unwrap_or_default().iter().take(40);
        let shown = first_word.take_while(|byte| byte.is_ascii_graphic());
        shown.map(|byte| char::from(byte.to_ascii_uppercase())).collect()
    }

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
            Effect::Blocks(Wait::Unknown) => return Some(Duration::MAX),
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
