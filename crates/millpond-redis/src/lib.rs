#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each imports only those before it: error and value, analysis, session and config, wire, topology,
// connection, resource, handle.
mod analysis;
mod config;
mod connection;
mod error;
mod handle;
mod resource;
mod session;
mod topology;
mod value;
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
