//! What a session has, and how it is made like a new one.

mod cleanup;
mod statements;
mod tenant;

pub(crate) use cleanup::Cleanup;
pub(crate) use statements::{Key, Statements};
pub use tenant::Tenant;
