//! What a session has, and how it is made like a new one.

mod cleanup;
mod code;
mod remedies;
mod schema;
mod search;
mod statements;
mod tenant;

pub(crate) use cleanup::Cleanup;
pub(crate) use code::Code;
pub(crate) use remedies::Lessons;
pub(crate) use schema::{Checksums, Finding, Reading, Schema};
pub(crate) use search::Search;
pub(crate) use statements::{Key, Statements};
pub use tenant::Tenant;
