//! Finds the keys among a command's words.
//!
//! Options are walked as the server walks them, so that a value which spells an option's name,
//! such as a consumer called `STREAMS`, is not taken for one.

use std::sync::Arc;

use super::number;

/// Where a command's keys are. Its name is word 0.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Keys {
    Keyless,
    /// The table does not have the command, so the server should be asked.
    Unlisted,
    /// As the server described them.
    Learned(Arc<[KeyGroup]>),
    /// They cannot be located, or the command reaches keys that it does not name.
    Unknown,
    /// A negative `last` counts from the end.
    Range {
        first: usize,
        last: isize,
        step: usize,
    },
    /// A count of keys, and then the keys.
    Counted {
        at: usize,
        step: usize,
    },
    TargetAndCounted,
    /// A key, and `STORE` targets among the options that start at this word.
    Radius {
        options: usize,
    },
    Streams,
    Sort,
    Migrate,
    Glob,
    Scan,
}

/// One of the server's key specifications: where a run of keys starts, and how far it goes.
#[derive(Debug, PartialEq)]
pub(crate) struct KeyGroup {
    pub(super) start: Start,
    pub(super) extent: Extent,
    pub(super) step: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Start {
    At(usize),
    /// After this word, which is sought from a place on. A negative place searches backwards.
    After(String, isize),
}

#[derive(Debug, PartialEq)]
pub(super) enum Extent {
    /// A negative `last` counts from the end of one in `parts` of the remaining words.
    Range { last: isize, parts: usize },
    /// Both places count from the start.
    Counted { count_at: usize, first: usize },
}

/// How a word refers to keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mention {
    Key,
    Glob,
    /// A pattern of `SORT`, whose first `*` is replaced.
    Template,
}

impl Keys {
    /// Reports each word that refers to keys, in order. `None` if they cannot be located.
    pub(crate) fn locate(
        &self,
        words: &[&[u8]],
        found: &mut impl FnMut(usize, Mention),
    ) -> Option<()> {
        let mut keys = |from: usize, to: usize, step: usize| {
            (from..to.min(words.len())).step_by(step).for_each(|at| found(at, Mention::Key));
        };
        match *self {
            Self::Keyless => {}
            Self::Unknown | Self::Unlisted => return None,
            Self::Learned(ref groups) => {
                let mut places = Vec::new();
                for group in groups.iter() {
                    group.locate(words, &mut places)?;
                }
                places.sort_unstable();
                places.dedup();
                places.into_iter().for_each(|at| found(at, Mention::Key));
            }
            Self::Range { first, last, step } => {
                let last = usize::try_from(last).unwrap_or(words.len().saturating_add_signed(last));
                keys(first, last + 1, step);
            }
            Self::Counted { at, step } => {
                let end =
                    number::<usize>(words.get(at)?)?.checked_mul(step)?.checked_add(at + 1)?;
                words.get(..end)?;
                keys(at + 1, end, step);
            }
            Self::TargetAndCounted => {
                keys(1, 2, 1);
                Self::Counted { at: 2, step: 1 }.locate(words, found)?;
            }
            Self::Radius { options: from } => {
                keys(1, 2, 1);
                for at in options(words, from, &[("COUNT", 1), ("STORE", 1), ("STOREDIST", 1)]) {
                    if is(words[at], "STORE") || is(words[at], "STOREDIST") {
                        keys(at + 1, at + 2, 1);
                    }
                }
            }
            Self::Streams => {
                let first = stream_options(words).find(|&at| is(words[at], "STREAMS"))? + 1;
                keys(first, first + (words.len() - first) / 2, 1);
            }
            Self::Migrate => {
                let mut options = options(words, 6, &[("AUTH", 1), ("AUTH2", 2)]);
                match options.find(|&at| is(words[at], "KEYS")) {
                    Some(at) => keys(at + 1, words.len(), 1),
                    None => keys(3, 4, 1),
                }
            }
            Self::Sort => {
                keys(1, 2, 1);
                for at in options(words, 2, &[("BY", 1), ("GET", 1), ("LIMIT", 2), ("STORE", 1)]) {
                    let Some(value) = words.get(at + 1) else { break };
                    if is(words[at], "STORE") {
                        found(at + 1, Mention::Key);
                    // Without a `*`, as in `BY nosort` and `GET #`, no key is read.
                    } else if (is(words[at], "BY") || is(words[at], "GET")) && value.contains(&b'*')
                    {
                        found(at + 1, Mention::Template);
                    }
                }
            }
            Self::Glob => words.get(1).map(|_| found(1, Mention::Glob))?,
            Self::Scan => {
                for at in options(words, 2, &[("COUNT", 1), ("MATCH", 1), ("TYPE", 1)]) {
                    if is(words[at], "MATCH") {
                        words.get(at + 1).map(|_| found(at + 1, Mention::Glob))?;
                    }
                }
            }
        }
        Some(())
    }
}

impl KeyGroup {
    fn locate(&self, words: &[&[u8]], places: &mut Vec<usize>) -> Option<()> {
        let start = match &self.start {
            Start::At(at) => Some(*at),
            Start::After(keyword, from) => {
                let is_keyword = |&at: &usize| is(words[at], keyword);
                match usize::try_from(*from) {
                    Ok(from) => (from..words.len()).find(is_keyword),
                    Err(_) => (1..=words.len().saturating_add_signed(*from)).rfind(is_keyword),
                }
                .map(|at| at + 1)
            }
        };
        let Some(start) = start.filter(|&start| start < words.len()) else { return Some(()) };
        let (first, length) = match self.extent {
            Extent::Range { last: last @ 0.., .. } => (start, last.unsigned_abs() + 1),
            Extent::Range { last, parts } => {
                (start, ((words.len() - start) / parts.max(1)).saturating_add_signed(last + 1))
            }
            Extent::Counted { count_at, first } => {
                let count: usize = number(words.get(start + count_at)?)?;
                (start + first, count.checked_mul(self.step)?)
            }
        };
        places.extend((first..words.len()).take(length).step_by(self.step));
        Some(())
    }
}

/// Where the options of `XREAD` and `XREADGROUP` start, up to and including `STREAMS`.
pub(super) fn stream_options(words: &[&[u8]]) -> impl Iterator<Item = usize> {
    options(
        words,
        1,
        &[("BLOCK", 1), ("CLAIM", 1), ("COUNT", 1), ("GROUP", 2), ("STREAMS", usize::MAX)],
    )
}

/// Where each option starts, given how many values some of them take.
fn options(words: &[&[u8]], from: usize, values: &[(&str, usize)]) -> impl Iterator<Item = usize> {
    let in_range = |at: &usize| *at < words.len();
    std::iter::successors(Some(from).filter(in_range), move |&at| {
        let taken =
            values.iter().find(|(name, _)| is(words[at], name)).map_or(0, |(_, count)| *count);
        (at + 1).checked_add(taken).filter(in_range)
    })
}

/// The server compares options as C strings, so it ignores whatever follows a zero byte.
pub(super) fn is(word: &[u8], option: &str) -> bool {
    word.split_at_checked(option.len()).is_some_and(|(head, rest)| {
        head.eq_ignore_ascii_case(option.as_bytes()) && matches!(rest, [] | [0, ..])
    })
}
