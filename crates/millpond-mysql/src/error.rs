//! The driver's error, and whether a server's error speaks of the statement, the connection or
//! the host.

use std::io::ErrorKind;

use millpond_driver::{Ability, Outcome, Stall, UrlError};
use mysql_async::{DriverError, Error as ClientError, IoError};

pub(crate) const DEADLOCK: u16 = 1213;

/// Why any of this driver's calls failed. It converts to and from the client's error.
///
/// ```
/// use millpond_mysql::{Error, Outcome};
///
/// fn status(error: &Error) -> u16 {
///     match (error.outcome(), error.code()) {
///         (Outcome::Refused, Some(1062)) => 409, // A duplicate key.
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
    /// Connecting failed, or the connection proved unusable before the statement was sent.
    #[error("{}", plainly(.0))]
    NotConnected(#[source] ClientError),
    /// A set-up query failed.
    #[error("a set-up query failed: {0}")]
    SetUp(#[source] ClientError),
    /// The statement makes sense only on a lease.
    #[error("the statement {0}; run it on a lease from `acquire`")]
    NeedsLease(&'static str),
    /// The statement was not sent, since it would have committed a part of a transaction.
    #[error("the statement {0}")]
    BreaksTransaction(&'static str),
    /// The statement was not sent, since the server had ended the transaction that it was in.
    #[error("the server has ended this transaction{}", after(*.code))]
    #[non_exhaustive]
    TransactionEnded {
        /// The error that ended it, if one did.
        code: Option<u16>,
    },
    /// The statement was not sent, since the unread reply to an earlier one held this error.
    #[error("an earlier statement failed, so this one was not sent: {0}")]
    Earlier(#[source] ClientError),
    /// A statement on the handle has run, and what it left uncommitted is being rolled back.
    #[error("the statement left a transaction open; run it on a lease from `acquire`")]
    LeftTransactionOpen,
    /// The connection was lost, or the statement ran out of time. It was not repeated.
    #[error("the statement's outcome is unknown: {}", plainly(.0))]
    OutcomeUnknown(#[source] ClientError),
    /// The server or the client refused the statement.
    #[error(transparent)]
    Client(ClientError),
}

/// Without the client's labels, such as "Input/output error: Input/output error".
fn plainly(error: &ClientError) -> &dyn std::fmt::Display {
    match error {
        ClientError::Io(IoError::Io(cause)) => cause,
        ClientError::Other(cause) => cause,
        other => other,
    }
}

fn after(code: Option<u16>) -> String {
    match code {
        Some(DEADLOCK) => " and rolled it back, after a deadlock (1213)".into(),
        Some(code) => format!(", after error {code}"),
        None => "; a statement in it has rolled back or committed".into(),
    }
}

impl Error {
    /// Whether the call did not run, was refused by the server, or may have run.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::OutcomeUnknown(_) | Self::LeftTransactionOpen => Outcome::Unknown,
            // The transaction's earlier writes may have been committed.
            Self::TransactionEnded { code: None } => Outcome::Unknown,
            Self::Client(ClientError::Server(_)) => Outcome::Refused,
            _ => Outcome::NotRun,
        }
    }

    /// The pool's own error, if there was no connection to be had.
    pub fn pool_error(&self) -> Option<&millpond::Error> {
        if let Self::Acquire(error) = self { Some(error) } else { None }
    }

    /// The server's error code, such as 1062 for a duplicate key.
    pub fn code(&self) -> Option<u16> {
        self.client_error().and_then(server_code)
    }

    /// Whether `acquire_timeout` or `statement_timeout` ran out.
    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Acquire(error) => error.is_timeout(),
            Self::OutcomeUnknown(ClientError::Other(cause))
            | Self::NotConnected(ClientError::Other(cause)) => {
                matches!(cause.downcast_ref(), Some(Stall::Overdue(_)))
            }
            _ => false,
        }
    }

    /// The client's error inside this one.
    pub fn client_error(&self) -> Option<&ClientError> {
        match self {
            Self::NotConnected(error) | Self::SetUp(error) | Self::Earlier(error) => Some(error),
            Self::OutcomeUnknown(error) | Self::Client(error) => Some(error),
            _ => None,
        }
    }

    /// The same failure, where it came before the caller's statement was sent.
    pub(crate) fn before_sending(self) -> Self {
        match self {
            Self::OutcomeUnknown(cause) => Self::NotConnected(cause),
            other => other,
        }
    }

    /// Whether connecting again with the same settings would fail in the same way.
    pub(crate) fn is_permanent(&self, login_may_change: bool) -> bool {
        match self {
            Self::NotConnected(error) if is_refused_login(error) => !login_may_change,
            Self::NotConnected(error) => is_misconfigured(error),
            Self::SetUp(error @ ClientError::Server(_)) => {
                !is_lost(error) && !is_passing(error) && host_ability(error).is_none()
            }
            _ => false,
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Other(cause) => match cause.downcast() {
                Ok(own) => *own,
                Err(cause) => Self::OutcomeUnknown(ClientError::Other(cause)),
            },
            ClientError::Driver(
                DriverError::Params(_)
                | DriverError::MixedParams
                | DriverError::StmtParamsMismatch { .. }
                | DriverError::StmtParamsNumberExceedsLimit { .. },
            )
            | ClientError::Url(_) => Self::Client(error),
            ClientError::Server(_) if !is_lost(&error) => Self::Client(error),
            _ => Self::OutcomeUnknown(error),
        }
    }
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        match error {
            Error::Client(error) | Error::Earlier(error) | Error::OutcomeUnknown(error) => error,
            own => Self::Other(own.into()),
        }
    }
}

/// An error of the driver's own, where the client's type is expected.
pub(crate) fn other(message: impl Into<String>) -> ClientError {
    ClientError::Other(message.into().into())
}

pub(crate) fn server_code(error: &ClientError) -> Option<u16> {
    if let ClientError::Server(error) = error { Some(error.code) } else { None }
}

/// Whether the network or the server ended the session.
pub(crate) fn is_lost(error: &ClientError) -> bool {
    match error {
        ClientError::Io(_) => true,
        ClientError::Driver(error) => {
            matches!(error, DriverError::ConnectionClosed | DriverError::PacketOutOfOrder)
        }
        // Shutdown, network faults, killed, idle for too long, and a proxy's loss of its server.
        _ => matches!(
            server_code(error),
            Some(1053 | 1080 | 1152 | 1154..=1161 | 1184 | 1927 | 2006 | 2013 | 3169 | 4031)
        ),
    }
}

/// What the host can still do, if the error speaks of the host.
pub(crate) fn host_ability(error: &ClientError) -> Option<Ability> {
    let ClientError::Server(error) = error else { return None };
    match error.code {
        // This stands for any option that forbids a statement.
        1290 if error.message.replace('_', "-").contains("read-only") => Some(Ability::Reads),
        // Read-only transactions, a read-only server, and InnoDB read-only or in recovery.
        READ_ONLY_TRANSACTION | 1836 | 1874 | 1881 => Some(Ability::Reads),
        // A Galera node outside its cluster, and offline mode.
        1047 | 3032 => Some(Ability::Nothing),
        _ => None,
    }
}

/// The server has lost a prepared statement, or can no longer use it.
pub(crate) const STALE_STATEMENT: [u16; 2] = [1243, 1615];

/// It speaks of the host only if the borrower has not asked for such a transaction.
pub(crate) const READ_ONLY_TRANSACTION: u16 = 1792;

/// Whether the server is known to undo only the statement: its syntax, names, values and keys.
pub(crate) fn spares_transaction(code: u16) -> bool {
    matches!(
        code,
        1048 | 1054 | 1062 | 1064 | 1146 | 1264 | 1366 | 1406 | 1451 | 1452 | 3819 | 4025
    )
}

/// Lack of memory, connections, locks or time.
fn is_passing(error: &ClientError) -> bool {
    matches!(
        server_code(error),
        Some(1021 | 1037..=1041 | 1203 | 1205 | DEADLOCK | 1226 | 1317 | 1461 | 1969 | 3024)
    )
}

/// A wrong or expired password, or a locked account.
fn is_refused_login(error: &ClientError) -> bool {
    matches!(server_code(error), Some(1045 | 1698 | 1820 | 1862 | 3118 | 3955 | 4150 | 4151))
}

fn is_misconfigured(error: &ClientError) -> bool {
    match error {
        ClientError::Driver(error) => matches!(
            error,
            DriverError::NoClientSslFlagFromServer
                | DriverError::UnknownAuthPlugin { .. }
                | DriverError::CleartextPluginDisabled
                | DriverError::MysqlOldPasswordDisabled
                | DriverError::NoKeyFound
        ),
        ClientError::Io(IoError::Io(error)) => {
            error.kind() == ErrorKind::InvalidData && error.to_string().contains("certificate")
        }
        #[cfg(feature = "tls")]
        ClientError::Io(IoError::Tls(_)) => true,
        // The database, the client's address, the way of logging in, and the transport.
        _ => matches!(server_code(error), Some(1044 | 1049 | 1102 | 1130 | 1251 | 1524 | 3159)),
    }
}
