//! The driver's error, and what the client's errors mean.

use std::io::ErrorKind;

use millpond_driver::UrlError;
use mysql_async::{DriverError, Error as ClientError, IoError};

/// Why a [`MySqlPool`](crate::MySqlPool) or a URL failed. A lease gives the client's own errors.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL cannot be used.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// There was no connection, so the statement did not run.
    #[error(transparent)]
    Acquire(#[from] millpond::Error),
    /// The statement makes sense only on a lease.
    #[error("the statement {0}; run it on a lease from `acquire`")]
    NeedsLease(&'static str),
    /// The connection was lost while the statement may have been running. It was not repeated.
    #[error("the connection was lost, so the statement's outcome is unknown: {0}")]
    OutcomeUnknown(#[source] ClientError),
    /// The server or the client refused the statement.
    #[error(transparent)]
    Client(#[from] ClientError),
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
        // Shutdown, network faults, killed, and idle for too long.
        _ => matches!(server_code(error), Some(1053 | 1152 | 1154..=1161 | 1927 | 4031)),
    }
}

/// "Interrupted" may mean that the whole session was killed, and an oversized packet ends it.
pub(crate) fn casts_doubt(error: &ClientError) -> bool {
    matches!(server_code(error), Some(1317 | 1153))
}

pub(crate) fn is_read_only(error: &ClientError) -> bool {
    let ClientError::Server(error) = error else { return false };
    // 1290 stands for any option that forbids a statement.
    error.code == 1836
        || (error.code == 1290 && error.message.replace('_', "-").contains("read-only"))
}

pub(crate) fn is_refused_login(error: &ClientError) -> bool {
    matches!(server_code(error), Some(1045 | 1698 | 1820 | 1862))
}

/// Whether connecting failed because of the settings.
pub(crate) fn is_misconfigured(error: &ClientError) -> bool {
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
        // The database, the transport, or a set-up query's syntax, names, values and rights.
        _ => matches!(
            server_code(error),
            Some(1044 | 1049 | 1251 | 3159 | 1064 | 1115 | 1142 | 1193 | 1227 | 1231 | 1298)
        ),
    }
}
