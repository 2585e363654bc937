#![doc = include_str!("../README.md")]

mod connection;
mod dial;
mod error;
mod kill;
mod ledger;
mod pool;
mod queries;
mod queryable;
mod resource;
mod rows;
mod session;
mod sql;
mod transaction;
mod url;

pub use connection::Connection;
pub use error::Error;
pub use millpond_driver::{Credentials, Role};
pub use pool::{MySqlPool, Written};
pub use queries::Statement;
pub use resource::MySql;
pub use rows::Rows;
pub use transaction::Transaction;
pub use {millpond, mysql_async};

/// The way in for `cargo fuzz`.
#[cfg(fuzzing)]
pub use sql::check_analysis;
