//! The pool's gauges and counters.

use std::fmt;
use std::ops::Index;
use std::time::Duration;

use crate::CloseReason;

/// The pool's gauges at one moment, and its counters since it was built.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The current limit on `size`.
    pub max_size: usize,
    /// Slots in use: the sum of the next five.
    pub size: usize,
    /// Items that nobody is using.
    pub idle: usize,
    /// Items on loan.
    pub leased: usize,
    /// Items being made.
    pub creating: usize,
    /// Items being pinged or reset.
    pub checking: usize,
    /// Items being closed.
    pub closing: usize,
    /// Callers in the queue.
    pub waiting: usize,

    /// Items made.
    pub created: u64,
    /// Calls of `create` that failed, panicked or ran out of time.
    pub failed_creates: u64,
    /// Items closed or being closed, by reason.
    pub closed: Closes,
    /// Items taken out by [`Lease::detach`](crate::Lease::detach).
    pub detached: u64,
    /// Callers whose timeout ran out.
    pub timeouts: u64,
    /// Callers refused because the queue was full.
    pub refused: u64,
    /// Callers who joined the queue.
    pub waits: u64,
    /// The time that all callers together have spent in the queue, served or not.
    #[cfg_attr(feature = "serde", serde(serialize_with = "seconds"))]
    pub time_waited: Duration,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} leased", self.leased, self.max_size)?;
        for (count, state) in [
            (self.idle, "idle"),
            (self.creating, "being made"),
            (self.checking, "being checked"),
            (self.closing, "closing"),
        ] {
            if count > 0 {
                write!(f, ", {count} {state}")?;
            }
        }
        write!(f, ", {} waiting", self.waiting)
    }
}

/// A count for each [`CloseReason`]: `stats.closed[CloseReason::Idle]`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Closes([u64; CloseReason::ALL.len()]);

impl Closes {
    /// The sum over all reasons.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each reason that has occurred, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (CloseReason, u64)> {
        CloseReason::ALL.iter().copied().zip(self.0).filter(|(_, count)| *count > 0)
    }

    pub(crate) fn count(&mut self, reason: CloseReason) {
        self.0[reason as usize] += 1;
    }
}

impl Index<CloseReason> for Closes {
    type Output = u64;

    fn index(&self, reason: CloseReason) -> &u64 {
        &self.0[reason as usize]
    }
}

impl fmt::Debug for Closes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Closes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(CloseReason::ALL.iter().map(|reason| reason.name()).zip(self.0))
    }
}

#[cfg(feature = "serde")]
pub(crate) fn seconds<S: serde::Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(crate::time::rounded(*span).as_secs_f64())
}
