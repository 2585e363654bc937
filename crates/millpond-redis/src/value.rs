//! Reads the parts of replies to the driver's own commands.

use redis::Value;

/// A field of a reply that lists names and values, in either protocol.
pub(crate) fn field<'reply>(reply: &'reply Value, name: &str) -> Option<&'reply Value> {
    reply.as_map_iter()?.find(|(other, _)| text(other) == Some(name)).map(|(_, value)| value)
}

pub(crate) fn text(value: &Value) -> Option<&str> {
    match value {
        Value::BulkString(bytes) => str::from_utf8(bytes).ok(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => Some(text),
        _ => None,
    }
}

/// A number, whether it came as one or as text.
pub(crate) fn number<N: TryFrom<i64>>(value: &Value) -> Option<N> {
    match value {
        Value::Int(number) => *number,
        other => text(other)?.parse().ok()?,
    }
    .try_into()
    .ok()
}
