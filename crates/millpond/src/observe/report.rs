//! A listing of everything in the pool.

use std::fmt;
use std::time::Duration;

use super::holder::Holder;
use super::stats::Stats;
use crate::time::rounded;

/// Every slot, the queue and the last backend error, from [`Pool::report`](crate::Pool::report).
///
/// It prints as a table. With the `serde` feature it serializes, with times in seconds.
///
/// ```
/// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
/// let pool = millpond::Pool::builder(buffers).build()?;
/// let _held = pool.acquire_blocking()?;
/// let holders = pool.report().slots.into_iter().filter_map(|slot| slot.holder);
/// let longest = holders.max_by_key(|holder| holder.held).unwrap();
/// assert!(longest.name.starts_with(file!()));
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The pool's name.
    pub name: String,
    /// The gauges and counters.
    pub stats: Stats,
    /// The slots in use.
    pub slots: Vec<SlotReport>,
    /// The waiters, oldest first, each with the time that it has waited.
    pub queue: Vec<Holder>,
    /// While the pool is [overloaded](Stats::overloaded), how long its callers are seen to wait.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::time::seconds"))]
    pub callers_give_up_after: Option<Duration>,
    /// The last failure of `create`, `ping` or `reset`, with its causes and its age.
    pub last_error: Option<String>,
    /// The reports of its [branches](crate::Pool::branch), which the fields above leave out.
    pub branches: Vec<Report>,
}

/// One slot of a [`Report`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct SlotReport {
    /// The `slot` field of the pool's `tracing` events. Numbers are reused.
    pub slot: usize,
    /// What its item is doing.
    pub state: SlotState,
    /// The time since the slot was reserved.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::time::seconds"))]
    pub age: Duration,
    /// Who holds it, or whose work it is finishing.
    pub holder: Option<Holder>,
}

/// What the item in a slot is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum SlotState {
    /// In `create`.
    Creating,
    /// Waiting for a borrower.
    Idle,
    /// On loan.
    Leased,
    /// In `finish`: waiting for work that its last borrower left running.
    Finishing,
    /// In `ping`.
    Pinging,
    /// In `reset`.
    Resetting,
    /// In `close`.
    Closing,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WAITERS_SHOWN: usize = 10;
        writeln!(f, "pool {:?}: {}", self.name, self.stats)?;
        writeln!(f, "{:>5}  {:<9}  {:>10}  held", "slot", "state", "age")?;
        for SlotReport { slot, state, age, holder } in &self.slots {
            let state = format!("{state:?}").to_lowercase();
            let holder = holder.as_ref().map_or("-".into(), Holder::to_string);
            writeln!(f, "{slot:>5}  {state:<9}  {:>10?}  {holder}", rounded(*age))?;
        }
        for waiter in self.queue.iter().take(WAITERS_SHOWN) {
            writeln!(f, "waited {waiter}")?;
        }
        if self.queue.len() > WAITERS_SHOWN {
            writeln!(f, "and {} more waiting", self.queue.len() - WAITERS_SHOWN)?;
        }
        if let Some(patience) = self.callers_give_up_after {
            writeln!(f, "callers give up after about {:?}", rounded(patience))?;
        }
        write!(f, "last backend error: {}", self.last_error.as_deref().unwrap_or("none"))?;
        self.branches.iter().try_for_each(|branch| write!(f, "\n\n{branch}"))
    }
}
