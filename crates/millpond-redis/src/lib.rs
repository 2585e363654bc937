#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod analysis;
mod config;
mod connection;
mod error;
mod handle;
mod resource;
mod session;
mod topology;
mod wire;

pub use connection::Connection;
pub use error::ErrorExt;
pub use handle::{Event, RedisPool, Subscription};
pub use millpond_driver::{Credentials, Outcome, Role};
pub use resource::Redis;
pub use {millpond, redis};

/// The way in for `cargo fuzz`.
#[cfg(fuzzing)]
pub use analysis::check_analysis;
