//! Splits the reply stream into values, resuming where it stopped.
//!
//! Common replies are built here, at a fraction of the cost of the client's general parser,
//! which still reads the rare ones.

use std::io;

use bytes::{Buf, BytesMut};
use redis::{PushKind, RedisError, RedisResult, Value};

use crate::error::in_doubt;

/// As in the client. Dropping a deeper value could overflow the stack.
const DEEPEST: usize = 100;
const LONGEST_LINE: usize = 16 << 20;
/// A longer string is read straight into its own memory, so the wire's buffer stays small.
const LONG_STRING: usize = 16 << 10;
/// The most memory that a string's length alone can claim.
const FIRST_CLAIM: usize = 4 << 20;

pub(crate) struct Decoder {
    open: Vec<Aggregate>,
    /// The bytes so far, and how many there will be with the line's end.
    long_string: Option<(Vec<u8>, usize)>,
    /// The memory that the current reply takes, or has announced.
    size: usize,
    max_size: usize,
}

struct Aggregate {
    marker: u8,
    length: usize,
    items: Vec<Value>,
}

enum Piece {
    Whole(Value),
    Opens(Aggregate),
    OpensString(usize),
}

impl Decoder {
    pub(crate) fn new(max_size: usize) -> Self {
        Self { open: Vec::new(), long_string: None, size: 0, max_size }
    }

    /// The next value, once `input` has had all of it.
    pub(crate) fn decode(&mut self, input: &mut BytesMut) -> RedisResult<Option<Value>> {
        while let Some(piece) = self.next_piece(input)? {
            let mut value = match piece {
                Piece::Whole(value) => value,
                Piece::Opens(_) if self.open.len() >= DEEPEST => return Err(garbled()),
                Piece::Opens(aggregate) => {
                    self.claim(aggregate.length.saturating_mul(size_of::<Value>()))?;
                    self.open.push(aggregate);
                    continue;
                }
                Piece::OpensString(length) => {
                    self.claim(length)?;
                    self.long_string = Some((Vec::with_capacity(length.min(FIRST_CLAIM)), length));
                    continue;
                }
            };
            loop {
                let Some(parent) = self.open.last_mut() else {
                    self.size = 0;
                    return Ok(Some(value));
                };
                parent.items.push(value);
                match self.open.pop_if(|parent| parent.items.len() == parent.length) {
                    Some(full) => value = full.into_value(),
                    None => break,
                }
            }
        }
        Ok(None)
    }

    /// Where the next bytes belong, and how many are missing, while a long string is arriving.
    pub(crate) fn long_string(&mut self) -> Option<(&mut Vec<u8>, usize)> {
        let (bytes, length) = self.long_string.as_mut()?;
        let missing = *length - bytes.len();
        if bytes.len() == bytes.capacity() {
            bytes.reserve_exact(missing.min(bytes.len()));
        }
        Some((bytes, missing))
    }

    pub(crate) fn is_between_values(&self) -> bool {
        self.open.is_empty() && self.long_string.is_none()
    }

    fn next_piece(&mut self, input: &mut BytesMut) -> RedisResult<Option<Piece>> {
        if let Some((bytes, missing)) = self.long_string() {
            let count = missing.min(input.len());
            bytes.extend_from_slice(&input[..count]);
            input.advance(count);
            let Some((mut bytes, length)) = self.long_string.take_if(|_| count == missing) else {
                return Ok(None);
            };
            if !bytes.ends_with(b"\r\n") {
                return Err(garbled());
            }
            bytes.truncate(length - 2);
            return Ok(Some(Piece::Whole(Value::BulkString(bytes))));
        }
        let Some((piece, used)) = read_piece(input, self.max_size - self.size)? else {
            return Ok(None);
        };
        input.advance(used);
        if used > super::LARGEST_KEPT {
            *input = BytesMut::from(&input[..]);
        }
        self.claim(used)?;
        Ok(Some(piece))
    }

    fn claim(&mut self, size: usize) -> RedisResult<()> {
        if size > self.max_size - self.size {
            return Err(too_large());
        }
        self.size += size;
        Ok(())
    }
}

fn read_piece(input: &[u8], room: usize) -> RedisResult<Option<(Piece, usize)>> {
    let Some(line_end) = memchr::memchr(b'\n', input) else {
        return if input.len() > LONGEST_LINE { Err(garbled()) } else { Ok(None) };
    };
    let [marker, line @ .., b'\r'] = &input[..line_end] else { return Err(garbled()) };
    let mut used = line_end + 1;
    let number =
        || str::from_utf8(line).ok().and_then(|text| text.parse::<i64>().ok()).ok_or_else(garbled);
    let value = match marker {
        b'+' if line == b"OK" => Value::Okay,
        b'+' => Value::SimpleString(String::from_utf8_lossy(line).into_owned()),
        b':' => Value::Int(number()?),
        b'_' => Value::Nil,
        b',' => str::from_utf8(line)
            .ok()
            .and_then(|text| text.parse().ok())
            .map(Value::Double)
            .ok_or_else(garbled)?,
        // An error may quote bytes of a key, which the client's parser refuses.
        b'-' => redis::parse_redis_value(String::from_utf8_lossy(&input[..used]).as_bytes())?,
        b'$' | b'*' if line == b"-1" => Value::Nil,
        b'$' | b'!' | b'=' => {
            let start = used;
            used = usize::try_from(number()?).map_err(|_| garbled())?.saturating_add(start + 2);
            match input.get(start..used) {
                None if *marker == b'$' && used > LONG_STRING => {
                    return Ok(Some((Piece::OpensString(used - start), start)));
                }
                None if used > room => return Err(too_large()),
                None => return Ok(None),
                Some([bytes @ .., b'\r', b'\n']) if *marker == b'$' => {
                    Value::BulkString(bytes.to_vec())
                }
                Some(_) => redis::parse_redis_value(&input[..used])?,
            }
        }
        b'*' | b'~' | b'>' | b'%' | b'|' => {
            let count = u32::try_from(number()?).map_err(|_| garbled())? as usize;
            let length = match marker {
                b'%' => count.saturating_mul(2),
                b'|' => count.saturating_mul(2).saturating_add(1),
                _ => count,
            };
            // A count alone must not be able to claim memory.
            let aggregate =
                Aggregate { marker: *marker, length, items: Vec::with_capacity(length.min(1024)) };
            if length > 0 {
                return Ok(Some((Piece::Opens(aggregate), used)));
            }
            aggregate.into_value()
        }
        b'#' | b'(' => redis::parse_redis_value(&input[..used])?,
        _ => return Err(garbled()),
    };
    Ok(Some((Piece::Whole(value), used)))
}

impl Aggregate {
    fn into_value(mut self) -> Value {
        let pairs = |items: Vec<Value>| {
            let mut items = items.into_iter();
            std::iter::from_fn(|| items.next().zip(items.next())).collect()
        };
        match self.marker {
            b'~' => Value::Set(self.items),
            b'%' => Value::Map(pairs(self.items)),
            b'|' => {
                let data = Box::new(self.items.pop().unwrap_or(Value::Nil));
                Value::Attribute { data, attributes: pairs(self.items) }
            }
            // Pushes are dropped unread, so their kind does not matter.
            b'>' => Value::Push { kind: PushKind::Other(String::new()), data: self.items },
            _ => Value::Array(self.items),
        }
    }
}

fn garbled() -> RedisError {
    let hint = "the reply is not in Redis's protocol; check the port, and whether it expects TLS";
    in_doubt(io::ErrorKind::InvalidData, hint)
}

fn too_large() -> RedisError {
    in_doubt(io::ErrorKind::InvalidData, "the reply would take more memory than `max_reply_size`")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn reply() -> impl Strategy<Value = Vec<u8>> {
        const LINES: &[&str] = &[
            "+OK",
            "+QUEUED",
            "-ERR no",
            "-READONLY no",
            "_",
            "$-1",
            "*-1",
            ",1.5",
            ",-inf",
            "#t",
            "#f",
            "(12345678901234567890123",
            "!6\r\nERR no",
            "=6\r\ntxt:hi",
        ];
        let frame = |marker: char, count: usize, body: Vec<u8>| {
            [format!("{marker}{count}\r\n").into_bytes(), body].concat()
        };
        let leaf =
            prop_oneof![
                select(LINES).prop_map(|line| format!("{line}\r\n").into_bytes()),
                any::<i64>().prop_map(|number| format!(":{number}\r\n").into_bytes()),
                prop::collection::vec(select(&b"a\r\n$\xff"[..]), 0..9)
                    .prop_map(move |bytes| frame('$', bytes.len(), [&bytes[..], b"\r\n"].concat())),
            ];
        leaf.prop_recursive(4, 30, 5, move |inner| {
            (prop::collection::vec(inner, 0..5), any::<bool>()).prop_map(move |(items, plain)| {
                match (plain, items.len() % 2) {
                    (true, _) => frame(
                        if items.len() % 3 == 0 { '~' } else { '*' },
                        items.len(),
                        items.concat(),
                    ),
                    (false, odd) => frame(['%', '|'][odd], items.len() / 2, items.concat()),
                }
            })
        })
    }

    proptest! {
        #![proptest_config(crate::analysis::tests::seeded())]

        #[test]
        fn agrees_with_the_client_however_the_bytes_arrive(replies in prop::collection::vec(reply(), 1..4), chunk in 1..20_usize) {
            let (mut decoder, mut input, mut values) = (Decoder::new(usize::MAX), BytesMut::new(), Vec::new());
            for bytes in replies.concat().chunks(chunk) {
                input.extend_from_slice(bytes);
                values.extend(std::iter::from_fn(|| decoder.decode(&mut input).unwrap()));
            }
            let expected: Vec<_> = replies.iter().map(|reply| redis::parse_redis_value(reply).unwrap()).collect();
            prop_assert_eq!(values, expected);
            prop_assert!(input.is_empty() && decoder.is_between_values());
        }
    }

    #[test]
    fn long_string_is_whole_wherever_its_bytes_are_cut() {
        let text = vec![b'x'; 3 * LONG_STRING];
        let bytes =
            [format!("*2\r\n${}\r\n", text.len()).as_bytes(), &text, b"\r\n:1\r\n"].concat();
        for cut in (0..20).chain(bytes.len() - 20..bytes.len()) {
            let (mut decoder, mut input) =
                (Decoder::new(usize::MAX), BytesMut::from(&bytes[..cut]));
            assert_eq!(decoder.decode(&mut input).unwrap(), None);
            input.extend_from_slice(&bytes[cut..]);
            let whole = Value::Array(vec![Value::BulkString(text.clone()), Value::Int(1)]);
            assert!(decoder.decode(&mut input).unwrap() == Some(whole) && input.is_empty());
        }
    }

    #[test]
    fn reply_past_the_limit_is_refused_as_soon_as_that_shows() {
        let nested = "*1000\r\n".repeat(50);
        for start in ["*2000000000\r\n", "$2000000\r\n", "=2000000\r\n", &nested] {
            let error = Decoder::new(1 << 20).decode(&mut start.into()).unwrap_err();
            assert!(error.to_string().contains("max_reply_size"), "{error}");
        }
    }

    #[test]
    fn garbage_is_an_error() {
        let deep = "*1\r\n".repeat(DEEPEST + 1);
        let endless = "+".repeat(LONGEST_LINE + 1);
        for garbage in
            ["HTTP/1.1 400\r\n", "\n", ":x\r\n", "$-2\r\n", "$1\r\nabc", "*-5\r\n", &deep, &endless]
        {
            assert!(Decoder::new(usize::MAX).decode(&mut garbage.into()).is_err());
        }
    }
}
