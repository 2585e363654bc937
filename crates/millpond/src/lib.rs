#![doc = include_str!("../README.md")]

mod acquire;
mod builder;
mod cells;
mod error;
mod holder;
mod jobs;
mod lease;
#[cfg(test)]
mod loom_models;
mod mailbox;
#[cfg_attr(feature = "metrics", path = "meter.rs")]
#[cfg_attr(not(feature = "metrics"), path = "meter_off.rs")]
mod meter;
mod pool;
#[cfg(feature = "redis")]
mod redis;
mod report;
mod resource;
#[cfg_attr(feature = "tokio", path = "runtime_tokio.rs")]
#[cfg_attr(not(feature = "tokio"), path = "runtime_async_io.rs")]
mod runtime;
mod settings;
#[cfg(feature = "serde")]
mod settings_serde;
mod shared;
mod state;
mod stats;
mod sync;
mod time;
mod timer;
mod upkeep;

pub use builder::Builder;
pub use error::{Error, ErrorKind, RunError};
pub use holder::Holder;
pub use lease::Lease;
pub use pool::Pool;
pub use report::{Report, SlotReport, SlotState};
pub use resource::{CloseReason, Condition, FromFn, Resource, from_fn};
pub use runtime::spawn_in_background;
pub use settings::{BuildError, Settings};
pub use stats::{Closes, Stats};
pub use timer::Timer;
