//! Logs in, in one round trip.

use std::future::poll_fn;

use redis::{ErrorKind, RedisConnectionInfo, RedisError, RedisResult, ServerError, Value, cmd};

use crate::errors::bad_settings;
use crate::wire::Wire;

/// Returns whether the server takes writes, as far as it says.
pub(crate) async fn handshake(wire: &mut Wire, login: &RedisConnectionInfo) -> RedisResult<bool> {
    let resp3 = login.protocol().supports_resp3();
    let mut steps = Vec::new();
    if login.username().is_some() || login.password().is_some() {
        steps.push((
            "AUTH",
            cmd("AUTH").arg(login.username()).arg(login.password().unwrap_or("")).take(),
        ));
    }
    // Unlike the others, this fails while the server is loading its data.
    steps.push(("PING", cmd("PING")));
    steps.push(("HELLO", cmd("HELLO").arg(if resp3 { 3 } else { 2 }).take()));
    if login.db() != 0 {
        steps.push(("SELECT", cmd("SELECT").arg(login.db()).take()));
    }
    for (field, value) in [("LIB-NAME", login.lib_name()), ("LIB-VER", login.lib_ver())] {
        steps.extend(
            value.map(|value| ("SETINFO", cmd("CLIENT").arg(&["SETINFO", field, value]).take())),
        );
    }
    steps.iter().for_each(|(_, command)| wire.queue(command.get_packed_command()));

    let mut writable = true;
    for (step, _) in steps {
        match (step, poll_fn(|cx| wire.poll_reply(cx)).await?) {
            ("SETINFO", _) => {}
            // Old servers and proxies lack it, and RESP2 only wants it for the role.
            ("HELLO", Value::ServerError(_)) if !resp3 => {}
            ("PING", Value::ServerError(error)) if is_only_forbidden(&error) => {}
            (_, Value::ServerError(error)) => return Err(rejection(step, error)),
            ("HELLO", greeting) => writable = !is_replica(&greeting),
            _ => {}
        }
    }
    Ok(writable)
}

/// A user who may not `PING` still learns from the refusal that the server is there.
pub(crate) fn is_only_forbidden(error: &ServerError) -> bool {
    error.code() == "NOPERM"
}

fn is_replica(greeting: &Value) -> bool {
    let is = |value: &Value, text: &str| matches!(value, Value::BulkString(bytes) if bytes == text.as_bytes());
    let mut fields = greeting.as_map_iter().into_iter().flatten();
    fields.any(|(name, value)| is(name, "role") && is(value, "replica"))
}

fn rejection(step: &str, error: ServerError) -> RedisError {
    let details = error.details().unwrap_or_default();
    // "unknown command" goes on to quote the arguments, and with them the password.
    let words =
        format!("{} {}", error.code(), details.split(", with args").next().unwrap_or_default());
    let may_pass =
        details.contains("max number of clients") || matches!(error.code(), "LOADING" | "BUSY");
    match step {
        _ if may_pass => error.into(),
        _ if step == "AUTH" || error.code() == "NOAUTH" => {
            (ErrorKind::AuthenticationFailed, "the server refused the login", words).into()
        }
        "PING" => error.into(),
        _ => bad_settings(format!("the server refused {step}: {words}")),
    }
}
