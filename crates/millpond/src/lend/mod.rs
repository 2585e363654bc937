//! How items get to callers and back: the lock around the state, the per-thread cells that avoid
//! it, the mailbox of a waiter, and the future that puts them together.

mod acquire;
mod cells;
#[cfg(test)]
mod loom_models;
mod mailbox;
mod shared;
mod sync;

pub(crate) use acquire::{Acquire, Loan};
pub(crate) use shared::{PoolEntry, Shared, Spawner};
