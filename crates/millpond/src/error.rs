//! Errors that say what the pool was doing.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::observe::{Holder, Stats};
use crate::time::Time;

/// A failure of the resource: its own error, or a [`CallFailure`].
pub(crate) type Cause = Arc<dyn StdError + Send + Sync>;

/// Why the pool gave no item, or did not drain.
///
/// If it comes from a call that takes code to run, that code has not run.
///
/// Its `source()` is the last backend error, if that is recent. It downcasts to the resource's
/// error type, unless the call timed out or panicked.
///
/// ```
/// # use std::time::Duration;
/// # futures_lite::future::block_on(async {
/// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
/// let pool = millpond::Pool::builder(buffers).max_size(1).build()?;
/// let _held = pool.acquire().await?;
///
/// let error = pool.acquire_within(Duration::from_millis(5)).await.unwrap_err();
/// assert_eq!(error.kind(), millpond::ErrorKind::AllLeased);
/// assert!(error.is_timeout());
/// assert_eq!(error.stats().leased, 1);
/// println!("held by {}", error.holders()[0].name);
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Error {
    pub(crate) kind: ErrorKind,
    pub(crate) timeout: Option<Duration>,
    pub(crate) snapshot: Arc<Snapshot>,
}

/// The pool when it failed. All who fail together share one.
pub(crate) struct Snapshot {
    pub(crate) taken: Time,
    pub(crate) name: String,
    pub(crate) stats: Stats,
    pub(crate) holders: Vec<Holder>,
    pub(crate) cause: Option<Cause>,
}

/// What kept the pool from serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The items are all on loan, or finishing what their borrowers left running.
    AllLeased,
    /// Items are still being made or checked.
    Connecting,
    /// Making items fails.
    BackendFailing,
    /// `max_waiters` callers wait already.
    QueueFull,
    /// The pool is closed.
    Closed,
    /// [`Pool::close_within`](crate::Pool::close_within) ran out of time.
    Draining,
}

impl Error {
    /// What kept the pool from serving.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the call waited for all of its time, rather than failing early.
    pub fn is_timeout(&self) -> bool {
        self.timeout.is_some()
    }

    /// The pool's counts when it failed.
    pub fn stats(&self) -> &Stats {
        &self.snapshot.stats
    }

    /// After a wait, up to five of the longest holders, longest first.
    pub fn holders(&self) -> &[Holder] {
        &self.snapshot.holders
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Snapshot { name, stats, holders, cause, .. } = &*self.snapshot;
        write!(f, "pool {name:?}: ")?;
        match (self.kind, self.timeout) {
            (ErrorKind::Draining, Some(limit)) => write!(f, "not drained within {limit:?}, ")?,
            (_, Some(limit)) => write!(f, "no item within {limit:?}, ")?,
            (_, None) => {}
        }
        let problem = match self.kind {
            ErrorKind::AllLeased => "all leased",
            ErrorKind::Connecting => "still connecting",
            ErrorKind::BackendFailing => "backend failing",
            ErrorKind::QueueFull => "queue full",
            ErrorKind::Closed => "closed",
            ErrorKind::Draining => "still closing",
        };
        write!(f, "{problem}: {stats}")?;
        for (rank, holder) in holders.iter().enumerate() {
            write!(f, "{}{holder}", if rank == 0 { "; longest held " } else { ", " })?;
        }
        // Repeats `source()`, because most logs print only the top of an error.
        cause
            .as_ref()
            .map_or(Ok(()), |cause| write!(f, "; last backend error: {}", describe(cause)))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&**self.snapshot.cause.as_ref()?)
    }
}

/// The error's message, and those of its sources that add to it.
pub(crate) fn describe(cause: &Cause) -> String {
    let mut text = cause.to_string();
    let sources = std::iter::successors(cause.source(), |error| (*error).source());
    let details: Vec<_> = sources.map(ToString::to_string).collect();
    // Once it has the root cause, the layers between are only noise, such as "db error".
    if details.last().is_some_and(|root| text.contains(root)) {
        return text;
    }
    for detail in details {
        if !text.contains(&detail) {
            text = format!("{text}: {detail}");
        }
    }
    text
}

/// Why [`Pool::run`](crate::Pool::run) failed.
#[derive(Debug, thiserror::Error)]
pub enum RunError<E> {
    /// There was no item, so the code did not run.
    #[error(transparent)]
    Acquire(#[from] Error),
    /// The code returned this error.
    #[error(transparent)]
    Work(E),
}

/// Why a `create` gave no item.
pub(crate) struct CreateFailure {
    pub(crate) cause: Cause,
    pub(crate) is_permanent: bool,
}

impl CreateFailure {
    pub(crate) fn transient(cause: Cause) -> Self {
        Self { cause, is_permanent: false }
    }
}

/// A call of the resource that gave no usable answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallFailure {
    #[error("{0} did not finish within {1:?}")]
    TimedOut(&'static str, Duration),
    #[error("{0} panicked: {1}")]
    Panicked(&'static str, String),
    #[error("a call was dropped by the executor that ran it")]
    Dropped,
    #[error("create made an item that its resource does not call clean")]
    Unfit,
}
