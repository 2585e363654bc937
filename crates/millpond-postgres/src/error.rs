//! The driver's error.

use std::error::Error as _;
use std::io;

use millpond_driver::{Outcome, Stall, UrlError};
use tokio_postgres::Error as ClientError;
use tokio_postgres::error::{DbError, Severity, SqlState};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why any of this driver's calls failed. It converts from the client's error, so `?` also works
/// on `row.try_get(..)`.
///
/// ```
/// use millpond_postgres::{Error, Outcome, SqlState};
///
/// fn status(error: &Error) -> u16 {
///     match (error.outcome(), error.code()) {
///         (Outcome::Refused, Some(&SqlState::UNIQUE_VIOLATION)) => 409,
///         (Outcome::NotRun, _) if error.pool_error().is_some() => 503,
///         _ => 500,
///     }
/// }
/// assert_eq!(status(&Error::NeedsLease("begins a transaction")), 500);
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL cannot be used.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// The pool gave no connection.
    #[error(transparent)]
    Acquire(#[from] millpond::Error),
    /// Connecting failed, or the connection proved unusable before the statement could run.
    #[error("{}", describe(&**.0))]
    NotConnected(#[source] Cause),
    /// A set-up statement failed.
    #[error("a set-up statement failed: {}", describe(.0))]
    SetUp(#[source] ClientError),
    /// The statement makes sense only on a lease.
    #[error("the statement {0}; run it on a lease from `acquire`")]
    NeedsLease(&'static str),
    /// A pooler in transaction mode cannot give what was asked for.
    #[error("{0}")]
    NeedsSession(&'static str),
    /// The call was not sent, since it does not fit the transaction that is open.
    #[error("the call {0}")]
    BreaksTransaction(&'static str),
    /// The call was not sent, since an error had aborted its transaction or a statement had ended it.
    #[error("the transaction cannot go on or commit, {}", after(.code))]
    #[non_exhaustive]
    TransactionEnded {
        /// The error that aborted it, if one did.
        code: Option<SqlState>,
    },
    /// The call was not sent, since a [`CancelToken`](crate::CancelToken) had stopped it.
    #[error("the call was cancelled before it was sent")]
    Cancelled,
    /// A parameter, a name or the text could not be put into a request, so nothing was sent.
    #[error("{}", describe(&**.0))]
    BadInput(#[source] Cause),
    /// The statement ran, and gave this many columns where one was asked for.
    #[error("the query returned {0} columns instead of one")]
    ColumnCount(usize),
    /// The connection was lost, or the statement ran out of time. It was not repeated.
    #[error("the statement's outcome is unknown: {}", describe(&**.0))]
    OutcomeUnknown(#[source] Cause),
    /// The server refused the statement, or the client could not use its result.
    #[error("{}", describe(.0))]
    Client(#[source] ClientError),
}

fn after(code: &Option<SqlState>) -> String {
    code.as_ref().map_or("as a statement has ended it".into(), |code| {
        format!("as an earlier error ({}) has aborted it", code.code())
    })
}

/// The client's own message is no more than "db error".
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    match error.downcast_ref::<ClientError>().and_then(ClientError::source) {
        Some(cause) if cause.is::<DbError>() => cause.to_string(),
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}

impl Error {
    /// Whether the call did not run, was refused by the server, or may have run. A statement
    /// whose result was of no use, such as two rows for `query_one`, is among the last.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Client(error) if error.code().is_some() => Outcome::Refused,
            Self::OutcomeUnknown(_) | Self::Client(_) | Self::ColumnCount(_) => Outcome::Unknown,
            _ => Outcome::NotRun,
        }
    }

    /// The pool's own error, if there was no connection to be had.
    pub fn pool_error(&self) -> Option<&millpond::Error> {
        if let Self::Acquire(error) = self { Some(error) } else { None }
    }

    /// The server's error code, such as [`SqlState::UNIQUE_VIOLATION`].
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Cancelled => Some(&SqlState::QUERY_CANCELED),
            _ => self.client_error()?.code(),
        }
    }

    /// The server's whole error, with its constraint, detail and hint.
    pub fn as_db_error(&self) -> Option<&DbError> {
        self.client_error()?.as_db_error()
    }

    /// Whether `acquire_timeout` or this driver's `statement_timeout` ran out.
    pub fn is_timeout(&self) -> bool {
        let stall = self.source().and_then(|cause| cause.downcast_ref());
        matches!(stall, Some(Stall::Overdue(_)))
            || self.pool_error().is_some_and(|e| e.is_timeout())
    }

    /// The client's error inside this one.
    pub fn client_error(&self) -> Option<&ClientError> {
        self.source()?.downcast_ref()
    }

    /// The same failure, where it came before the caller's statement was sent.
    pub(crate) fn before_sending(self) -> Self {
        match self {
            Self::OutcomeUnknown(cause) => Self::NotConnected(cause),
            other => other,
        }
    }

    pub(crate) fn not_connected(cause: impl Into<Cause>) -> Self {
        Self::NotConnected(cause.into())
    }

    /// Whether connecting again with the same settings would fail in the same way.
    pub(crate) fn is_permanent(&self, login_may_change: bool) -> bool {
        let refusal = self.as_db_error();
        match (self, refusal.map(|it| (it.code().code(), it.message()))) {
            (Self::NeedsSession(_), _) => true,
            // Not lack of resources, a lost race, a lock, a shutdown or a host's being read-only.
            (Self::SetUp(_), Some((code, _))) => {
                !["08", "25", "40", "53", "55", "57", "58"].contains(&&code[..2.min(code.len())])
            }
            (_, Some(("28000" | "28P01", _))) => !login_may_change,
            // The database, the right to it, and the start-up options.
            (_, Some(("3D000" | "42501" | "42601" | "42704" | "22023" | "55P02", _))) => true,
            // PgBouncer has one code for everything.
            (_, Some(("08P01", message))) => {
                (message.contains("authentication failed") && !login_may_change)
                    || message.contains("unsupported startup parameter")
                    || message.contains("no such database")
            }
            (Self::NotConnected(cause), None) => match cause.downcast_ref::<ClientError>() {
                // A missing password, or a way of logging in that the two sides do not share.
                Some(error) => error.source().is_some_and(|cause| !cause.is::<io::Error>()),
                None => (cause.downcast_ref::<io::Error>())
                    .is_some_and(|error| error.kind() == io::ErrorKind::InvalidInput),
            },
            _ => false,
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        let severity = error.as_db_error().and_then(DbError::parsed_severity);
        if error.is_closed() || matches!(severity, Some(Severity::Fatal | Severity::Panic)) {
            Self::OutcomeUnknown(error.into())
        } else {
            Self::Client(error)
        }
    }
}
