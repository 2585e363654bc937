//! How old an item is, and how much it has been used.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

/// An item's history, from [`Lease::usage`](crate::Lease::usage) or
/// [`Pool::retain`](crate::Pool::retain).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The time since it was made.
    pub age: Duration,
    /// The time since its last lease ended, or else its age.
    pub idle: Duration,
    /// How often it has been lent.
    pub leases: u64,
}

thread_local! {
    static CURRENT: Cell<Option<Usage>> = const { Cell::new(None) };
}

impl Usage {
    /// Inside a resource's `ping` or `reset`, the history of the item that it was called for.
    ///
    /// ```
    /// use millpond::{Condition, Usage};
    ///
    /// /// What a `reset` may answer, to close each item after its thousandth lease.
    /// fn condition_after_reset() -> Condition {
    ///     let is_worn = Usage::current().is_some_and(|usage| usage.leases >= 1000);
    ///     if is_worn { Condition::Dirty } else { Condition::Clean }
    /// }
    /// assert_eq!(condition_after_reset(), Condition::Clean);
    /// ```
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// Makes this [`current`](Self::current) whenever `call` is being polled.
    pub(crate) async fn scope<T>(self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        poll_fn(|cx| {
            let outer = CURRENT.replace(Some(self));
            let poll = call.as_mut().poll(cx);
            CURRENT.set(outer);
            poll
        })
        .await
    }
}
