//! The driver's own failures, in the client's error type, and how to read them back.

pub(crate) mod replay;

use std::error::Error;
use std::io;
use std::sync::Arc;

use millpond_driver::Outcome;
use redis::{ErrorKind, RedisError};

/// What every [`RedisError`] from this driver can tell.
///
/// ```
/// use millpond_redis::redis::RedisError;
/// use millpond_redis::{ErrorExt, Outcome};
///
/// fn status(error: &RedisError) -> u16 {
///     match error.outcome() {
///         Outcome::NotRun if error.pool_error().is_some() => 503,
///         Outcome::Unknown => 504,
///         _ => 500,
///     }
/// }
/// assert_eq!(status(&millpond_redis::Redis::from_url("http://host").unwrap_err()), 500);
/// ```
pub trait ErrorExt {
    /// What the command did on the server. One whose reply could not be converted to the type
    /// that was asked for counts as [`Outcome::Unknown`], since it is not safe to repeat.
    fn outcome(&self) -> Outcome;

    /// The pool's own error, if the pool had no connection to give.
    ///
    /// A refused login or unusable settings give `None`. They keep the client's kinds,
    /// `AuthenticationFailed` and `InvalidClientConfig`, which cannot carry another error.
    fn pool_error(&self) -> Option<&millpond::Error>;
}

impl ErrorExt for RedisError {
    fn outcome(&self) -> Outcome {
        let is_unsent = |it: &(dyn Error + Send + Sync + 'static)| {
            it.is::<NotSent>() || it.is::<millpond::Error>()
        };
        match self.kind() {
            ErrorKind::Server(_) | ErrorKind::Extension => Outcome::Refused,
            ErrorKind::Client
            | ErrorKind::InvalidClientConfig
            | ErrorKind::AuthenticationFailed => Outcome::NotRun,
            _ if as_io(self).and_then(io::Error::get_ref).is_some_and(is_unsent) => Outcome::NotRun,
            _ => Outcome::Unknown,
        }
    }

    fn pool_error(&self) -> Option<&millpond::Error> {
        as_io(self)?.get_ref()?.downcast_ref()
    }
}

/// The client gives its shared pointer as the source, rather than the error behind it.
fn as_io(error: &RedisError) -> Option<&io::Error> {
    error.source()?.downcast_ref::<Arc<dyn Error + Send + Sync>>()?.downcast_ref()
}

pub(crate) fn io_kind(error: &RedisError) -> io::ErrorKind {
    as_io(error).map_or(io::ErrorKind::Other, io::Error::kind)
}

/// Marks an I/O error that came before the command was sent. Any other leaves it in doubt.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotSent(String);

pub(crate) fn not_sent(kind: io::ErrorKind, problem: impl ToString) -> RedisError {
    io::Error::new(kind, NotSent(problem.to_string())).into()
}

/// An error from the driver's own preparations, which the caller's command had no part in.
pub(crate) fn before_sending(error: RedisError) -> RedisError {
    if error.outcome() == Outcome::NotRun { error } else { not_sent(io_kind(&error), error) }
}

pub(crate) fn in_doubt(kind: io::ErrorKind, problem: impl std::fmt::Display) -> RedisError {
    io::Error::new(kind, format!("{problem}; the command may have run")).into()
}

/// The error of a call that went out in parts, of which some may have run by now.
pub(crate) fn after_part(error: RedisError, has_run: bool) -> RedisError {
    if has_run && error.outcome() == Outcome::NotRun {
        return in_doubt(io_kind(&error), format_args!("only a part was sent: {error}"));
    }
    error
}

/// Settings that cannot work. Trying again does not help.
pub(crate) fn bad_settings(problem: impl ToString) -> RedisError {
    (ErrorKind::InvalidClientConfig, "cannot connect with these settings", problem.to_string())
        .into()
}

/// Whether the login or the settings are at fault, rather than the server's health.
pub(crate) fn is_rejection(error: &RedisError) -> bool {
    matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
}

/// One error for several hosts, none of which could be used.
pub(crate) fn of_all_hosts(mut errors: Vec<RedisError>) -> RedisError {
    match errors.iter().find(|error| !is_rejection(error)) {
        Some(first) if errors.len() > 1 => {
            let each: Vec<_> = errors.iter().map(RedisError::to_string).collect();
            not_sent(io_kind(first), each.join("; "))
        }
        _ => errors.swap_remove(0),
    }
}

/// A command that the driver will not send.
pub(crate) fn refused(command: &str, reason: &str) -> RedisError {
    (ErrorKind::Client, "command refused", format!("{command} {reason}")).into()
}

/// The pool's error, under the kind that callers would test its cause for.
pub(crate) fn no_connection(error: millpond::Error) -> RedisError {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<RedisError>());
    let kind = match cause.filter(|_| error.kind() == millpond::ErrorKind::BackendFailing) {
        Some(cause) if is_rejection(cause) => return cause.clone(),
        Some(cause) if cause.is_connection_refusal() => io::ErrorKind::ConnectionRefused,
        _ if error.is_timeout() => io::ErrorKind::TimedOut,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, error).into()
}

pub(crate) fn executor_ended() -> RedisError {
    in_doubt(io::ErrorKind::ConnectionAborted, "the pool's executor ended")
}
