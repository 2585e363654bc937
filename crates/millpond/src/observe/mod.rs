//! What the pool tells of itself: stats, the report, holders, traces and metrics.

mod holder;
#[cfg_attr(feature = "metrics", path = "meter.rs")]
#[cfg_attr(not(feature = "metrics"), path = "meter_off.rs")]
mod meter;
mod report;
mod stats;
mod usage;

pub use holder::Holder;
pub(crate) use holder::HolderRecord;
pub(crate) use meter::{Meter, Stopwatch};
pub use report::{Report, SlotReport, SlotState};
pub use stats::{Closes, Stats};
pub use usage::Usage;

/// Emits a `tracing` event. A subscriber is the user's code, so its panic stops here.
macro_rules! event {
    ($level:ident, $($fields:tt)*) => {{
        $crate::panics::contain(|| tracing::event!(tracing::Level::$level, $($fields)*));
    }};
}
pub(crate) use event;
