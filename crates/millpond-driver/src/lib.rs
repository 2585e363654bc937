#![doc = include_str!("../README.md")]

mod credentials;
mod failover;
mod url;

pub use credentials::{Credentials, Provider};
pub use failover::{Failover, Role};
pub use url::{Host, Url, UrlError};
