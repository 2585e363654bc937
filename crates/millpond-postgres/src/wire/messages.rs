//! The few messages of the protocol that the driver writes or reads by itself.
//!
//! | Tag | To the server | From the server |
//! |---|---|---|
//! | `P`, `1` | Parse | ParseComplete |
//! | `B`, `2` | Bind | BindComplete |
//! | `C`, `3` | Close | CommandComplete, CloseComplete |
//! | `D`, `t`, `T`, `n` | Describe | the parameters, the columns, or no columns |
//! | `E` | Execute | an error |
//! | `Q`, `I` | a simple query | the query was empty |
//! | `S`, `Z` | Sync, which ends a request | a setting's value, ReadyForQuery |
//! | `H`, `X` | Flush, Terminate | |
//! | `f`, `G`, `c` | CopyFail | the start of a copy in, the end of a copy out |
//! | `K`, `N`, `A` | | the key for cancel requests, a notice, a notification |

use bytes::{BufMut, BytesMut};

/// A tag, and a length that counts itself and the body.
pub(super) const HEADER: usize = 5;

/// Adds a message whose body is made of `parts`.
pub(super) fn put(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    out.put_u8(tag);
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum::<u32>() + 4);
    parts.iter().for_each(|part| out.put_slice(part));
}

pub(crate) fn parse(out: &mut BytesMut, name: &str, sql: &str) {
    put(out, b'P', &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0\0\0"]);
}

/// The whole length of the message that `bytes` start with, once its header is there.
pub(super) fn length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(1..)?.first_chunk()?) as usize + 1)
}

/// The string that `bytes` start with, and what follows its terminator.
pub(super) fn string(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    (&bytes[..end], bytes.get(end + 1..).unwrap_or_default())
}

/// A field of an error's body.
pub(super) fn field(body: &[u8], kind: u8) -> String {
    let found = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[kind]));
    String::from_utf8_lossy(found.unwrap_or_default()).into()
}

/// Statements of the driver's own, with no Sync among them: after an error, the server skips the
/// rest, and whatever follows in the same request.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) bytes: BytesMut,
    pub(crate) statements: usize,
}

impl Script {
    pub(crate) fn run(&mut self, sql: &str) {
        self.run_as(None, sql, &[]);
    }

    /// Runs the statement that is prepared as `name`, or else `sql`, with values in text form.
    pub(crate) fn run_as(&mut self, name: Option<&str>, sql: &str, values: &[&str]) {
        self.run_in("", name, sql, values);
    }

    /// Runs `sql` and leaves alone the unnamed portal, in which the client's statement waits.
    pub(super) fn run_aside(&mut self, sql: &str) {
        self.run_in("millpond", None, sql, &[]);
        put(&mut self.bytes, b'C', &[b"Pmillpond\0"]);
    }

    fn run_in(&mut self, portal: &str, name: Option<&str>, sql: &str, values: &[&str]) {
        if name.is_none() {
            parse(&mut self.bytes, "", sql);
        }
        let mut encoded = Vec::new();
        for value in values {
            encoded.put_u32(value.len() as u32);
            encoded.put_slice(value.as_bytes());
        }
        let (portal, name) = (portal.as_bytes(), name.unwrap_or("").as_bytes());
        let count = (values.len() as u16).to_be_bytes();
        put(&mut self.bytes, b'B', &[portal, b"\0", name, b"\0\0\0", &count, &encoded, b"\0\0"]);
        put(&mut self.bytes, b'E', &[portal, b"\0\0\0\0\0"]);
        self.statements += 1;
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.bytes.put_slice(&other.bytes);
        self.statements += other.statements;
    }
}
