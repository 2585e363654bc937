//! What a session has, and how it is made like a new one.

mod cleanup;
mod code;
mod schema;
mod statements;
mod tenant;

pub(crate) use cleanup::Cleanup;
pub(crate) use code::{Code, Search};
pub(crate) use schema::{Checksums, Schema};
pub(crate) use statements::{Key, Statements};
pub use tenant::Tenant;
