//! Puts the prefix on the keys of commands, and takes it off the names in replies.

use redis::{Arg, Cmd, Value};

use super::keys::{Keys, Mention};
use super::{Names, Spec, words};

pub(crate) struct Prefix {
    text: Vec<u8>,
    /// The same, escaped so that a glob matches it literally.
    glob: Vec<u8>,
}

impl Prefix {
    pub(crate) fn new(text: &[u8]) -> Option<Self> {
        let escape =
            |byte: &u8| b"*?[]\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
        (!text.is_empty())
            .then(|| Self { text: text.into(), glob: text.iter().flat_map(escape).collect() })
    }

    pub(crate) fn before(&self, key: &[u8]) -> Vec<u8> {
        [&self.text, key].concat()
    }

    /// Appends the command in the server's protocol, or says why it is refused.
    pub(crate) fn write(
        &self,
        spec: &Spec,
        command: &Cmd,
        output: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let cursor = cursor(command);
        let mut words: Vec<&[u8]> = words(command).collect();
        if let Some((at, digits)) = &cursor {
            words[*at] = digits;
        }
        if spec.keys == Keys::Scan && words.len() >= 2 {
            // The last `MATCH` counts, so this one yields to the user's.
            words.splice(2..2, [&b"MATCH"[..], b"*"]);
        }
        output
            .reserve(words.iter().map(|word| word.len() + 12).sum::<usize>() + self.glob.len() + 8);
        write_header(b'*', words.len(), output);

        let (mut written, mut has_template) = (0, false);
        let mut write_mention = |at: usize, mention| {
            words[written..at].iter().for_each(|word| write_word(&[], word, output));
            write_word(
                if mention == Mention::Glob { &self.glob } else { &self.text },
                words[at],
                output,
            );
            has_template |= mention == Mention::Template;
            written = at + 1;
        };
        if spec.keys.locate(&words, &mut write_mention).is_none() {
            return Err(
                "reaches beyond the key prefix, or its keys cannot be located; check its spelling, or use a pool without a prefix",
            );
        }
        if has_template && self.text.iter().any(|byte| b"*\0".contains(byte)) {
            return Err(
                "cannot take a pattern under a prefix that has a `*` or a zero byte, as it has no escapes",
            );
        }
        words[written..].iter().for_each(|word| write_word(&[], word, output));
        Ok(())
    }

    pub(crate) fn strip(&self, names: Names, reply: &mut Value) {
        match (names, reply) {
            (Names::Streams, Value::Map(streams)) => {
                streams.iter_mut().for_each(|(key, _)| self.strip_one(key))
            }
            (Names::Streams, Value::Array(streams)) => {
                streams.iter_mut().for_each(|stream| self.strip(Names::First, stream))
            }
            (Names::All, Value::Array(keys)) => keys.iter_mut().for_each(|key| self.strip_one(key)),
            (Names::First, Value::Array(items)) => {
                items.iter_mut().take(1).for_each(|key| self.strip_one(key))
            }
            (Names::Page, Value::Array(page)) => {
                page.iter_mut().skip(1).for_each(|keys| self.strip(Names::All, keys))
            }
            _ => {}
        }
    }

    fn strip_one(&self, key: &mut Value) {
        if let Value::BulkString(name) = key
            && name.starts_with(&self.text)
        {
            name.drain(..self.text.len());
        }
    }
}

/// The place and digits of a `SCAN` cursor, which only the packed command shows.
pub(crate) fn cursor(command: &Cmd) -> Option<(usize, Vec<u8>)> {
    let at = command.args_iter().position(|arg| matches!(arg, Arg::Cursor))?;
    match redis::parse_redis_value(&command.get_packed_command())
        .ok()?
        .into_sequence()
        .ok()?
        .swap_remove(at)
    {
        Value::BulkString(digits) => Some((at, digits)),
        _ => None,
    }
}

fn write_word(prefix: &[u8], word: &[u8], output: &mut Vec<u8>) {
    write_header(b'$', prefix.len() + word.len(), output);
    [prefix, word, b"\r\n"].iter().for_each(|part| output.extend_from_slice(part));
}

fn write_header(marker: u8, count: usize, output: &mut Vec<u8>) {
    output.push(marker);
    output.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
    output.extend_from_slice(b"\r\n");
}
