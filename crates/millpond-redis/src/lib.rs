#![doc = include_str!("../README.md")]

mod command;
mod connection;
mod dial;
mod errors;
mod handshake;
mod line;
mod pool;
mod prefix;
mod pump;
mod request;
mod resource;
mod resp;
#[cfg(feature = "sentinel")]
mod sentinel;
mod session;
#[cfg(feature = "tls")]
mod tls;
mod url;
mod wire;

pub use connection::Connection;
pub use millpond_driver::{Credentials, Role};
pub use pool::RedisPool;
pub use resource::Redis;
pub use {millpond, redis};

/// The way in for `cargo fuzz`.
#[cfg(fuzzing)]
pub use request::check_analysis;
