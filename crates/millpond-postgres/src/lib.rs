#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod analysis;
mod config;
mod connection;
mod error;
mod handle;
mod resource;
mod session;
mod wire;

pub use connection::{
    BinaryCopyIn, CancelToken, Connection, CopyInSink, Portal, RowStream, Statement, ToStatement,
    Transaction, TransactionBuilder, TransactionOptions,
};
pub use error::Error;
pub use handle::{Event, Executor, OwnedTransaction, PostgresPool, Subscription};
#[cfg(feature = "tls")]
pub use millpond_driver::Certificates;
pub use millpond_driver::{Credentials, Outcome, Role};
pub use resource::Postgres;
pub use session::Tenant;
pub use tokio_postgres::error::SqlState;
pub use tokio_postgres::{IsolationLevel, Row};
pub use {millpond, tokio_postgres};

/// The result of any of this driver's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;
