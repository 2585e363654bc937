//! The pool's gauges and counters.

use std::fmt;
use std::ops::Index;
use std::time::Duration;

use crate::resource::CloseReason;

/// The pool's gauges at one moment, and its counters since it was built.
///
/// ```
/// # futures_lite::future::block_on(async {
/// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
/// let pool = millpond::Pool::builder(buffers).build()?;
/// let _held = pool.acquire().await?;
/// assert_eq!(pool.stats().acquires, 1);
/// assert!(pool.stats().to_string().starts_with("1 of 16 leased"));
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The current limit on `size`.
    pub max_size: usize,
    /// Slots in use: the sum of the next six.
    pub size: usize,
    /// Items that nobody is using.
    pub idle: usize,
    /// Items on loan.
    pub leased: usize,
    /// Items that wait for work which their last borrower left running.
    pub finishing: usize,
    /// Items being made.
    pub creating: usize,
    /// Items being pinged or reset.
    pub checking: usize,
    /// Items being closed.
    pub closing: usize,
    /// Callers in the queue.
    pub waiting: usize,
    /// Whether waiters that are about to give up are being passed over for ones that can finish.
    pub overloaded: bool,

    /// Leases given. In an error's stats, this may lag by a quarter of a second.
    pub acquires: u64,
    /// Dirty items that were sent to `reset`. It may lag in the same way.
    pub resets: u64,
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
    /// Times that an item went to a later waiter, because the oldest was about to give up.
    pub passed_over: u64,
    /// Callers who joined the queue.
    pub waits: u64,
    /// The time that all callers together have spent in the queue, served or not.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::time::seconds"))]
    pub time_waited: Duration,
}

impl Stats {
    /// Adds a branch's numbers to its pool's.
    pub(crate) fn add(&mut self, other: &Self) {
        macro_rules! add {
            ($($field:ident)*) => {
                // Taken apart, so that a new field cannot be forgotten.
                let Self { $($field,)* overloaded, closed } = other;
                $(self.$field += *$field;)*
                self.overloaded |= overloaded;
                self.closed.0.iter_mut().zip(closed.0).for_each(|(total, count)| *total += count);
            };
        }
        add!(max_size size idle leased finishing creating checking closing waiting acquires resets
            created failed_creates detached timeouts refused passed_over waits time_waited);
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} leased", self.leased, self.max_size)?;
        for (count, state) in [
            (self.finishing, "finishing abandoned work"),
            (self.idle, "idle"),
            (self.creating, "being made"),
            (self.checking, "being checked"),
            (self.closing, "closing"),
        ] {
            if count > 0 {
                write!(f, ", {count} {state}")?;
            }
        }
        write!(f, ", {} waiting", self.waiting)?;
        if self.overloaded {
            f.write_str(", overloaded: passing over waiters that are about to give up")?;
        }
        Ok(())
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
