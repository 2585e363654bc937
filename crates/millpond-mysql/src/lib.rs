#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod analysis;
mod config;
mod connection;
mod error;
mod handle;
mod resource;
mod session;

pub use connection::{Connection, Raw, RowStream, Rows, Statement, Transaction, Written};
pub use error::Error;
pub use handle::{Executor, MySqlPool, OwnedTransaction};
pub use millpond_driver::{Credentials, Outcome, Role};
pub use resource::MySql;
pub use {millpond, mysql_async};

/// The result of any of this driver's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The way in for `cargo fuzz`.
#[cfg(fuzzing)]
pub use analysis::check_analysis;
