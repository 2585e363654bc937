//! The driver's own failures, in the client's error type.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use redis::{ErrorKind, RedisError};

/// Settings that cannot work. Trying again does not help.
pub(crate) fn bad_settings(problem: impl ToString) -> RedisError {
    (ErrorKind::InvalidClientConfig, "cannot connect with these settings", problem.to_string())
        .into()
}

/// A command that was not sent.
pub(crate) fn refused(command: &str, reason: &str) -> RedisError {
    (ErrorKind::Client, "command refused", format!("{command} {reason}")).into()
}

pub(crate) fn io_error(kind: io::ErrorKind, message: impl Into<String>) -> RedisError {
    io::Error::new(kind, message.into()).into()
}

pub(crate) fn no_reply(limit: Duration) -> RedisError {
    io_error(
        io::ErrorKind::TimedOut,
        format!("no reply within {limit:?}; the command may have run"),
    )
}

/// The pool's error, under the kind that callers would test its cause for.
pub(crate) fn no_connection(error: millpond::Error) -> RedisError {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<RedisError>());
    let kind = match cause.filter(|_| error.kind() == millpond::ErrorKind::BackendFailing) {
        Some(cause) if !cause.is_io_error() => {
            return (cause.kind(), "no connection", error.to_string()).into();
        }
        Some(cause) if cause.is_connection_refusal() => io::ErrorKind::ConnectionRefused,
        _ if error.is_timeout() => io::ErrorKind::TimedOut,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, error).into()
}

pub(crate) fn executor_ended() -> RedisError {
    io_error(
        io::ErrorKind::ConnectionAborted,
        "the pool's executor ended; the command may have run",
    )
}
