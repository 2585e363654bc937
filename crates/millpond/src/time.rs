//! The coarse clock, which costs a fifth of `Instant::now` and may lag it by a tick.

use std::ops::{Add, Sub};
use std::time::Duration;

/// The most that the clock lags. Limits are moved by this much towards their safe side.
pub(crate) const CLOCK_LAG: Duration = Duration::from_millis(10);

/// A reading of the coarse clock, in nanoseconds. Sums saturate at [`Time::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) u64);

impl Time {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        if cfg!(test) {
            // Loom replays each run, so a model must not see time pass.
            return Self(0);
        }
        let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
        Self(coarsetime::Duration::from_ticks(ticks).as_nanos())
    }

    /// The time that was `span` earlier.
    pub(crate) fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub((Self(0) + span).0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        let nanos = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Drops the digits that the clock cannot vouch for, so that `{:?}` prints `28.004s`.
pub(crate) fn rounded(span: Duration) -> Duration {
    Duration::new(span.as_secs(), span.subsec_millis() * 1_000_000)
}

/// Serializes a `Duration`, or an `Option` of one, in seconds.
#[cfg(feature = "serde")]
pub(crate) fn seconds<S: serde::Serializer>(
    span: &(impl Copy + Into<Option<Duration>>),
    to: S,
) -> Result<S::Ok, S::Error> {
    match (*span).into() {
        Some(span) => to.serialize_f64(rounded(span).as_secs_f64()),
        None => to.serialize_none(),
    }
}
