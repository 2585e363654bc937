#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module imports only from the groups above its own.

mod panics;
mod settings;
mod time;

mod resource;

mod observe;

mod error;

mod run;
mod state;

mod lend;

mod lease;

mod pool;
#[cfg(feature = "redis")]
mod redis;

pub use error::{Error, ErrorKind, RunError};
pub use lease::Lease;
pub use observe::{Closes, Holder, Report, SlotReport, SlotState, Stats, Usage};
pub use pool::{Builder, Pool};
pub use resource::{CloseReason, Condition, FromFn, Resource, from_blocking_fn, from_fn};
pub use run::{Timer, spawn_in_background};
pub use settings::{BuildError, Settings};
