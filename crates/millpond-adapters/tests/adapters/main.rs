//! The adapters, with real managers on real databases. These tests are here rather than in the root
//! package, so that its tests need not build diesel and SQLite.

mod on_diesel;
mod on_sqlite;
mod recycling;

use millpond::{CloseReason, Pool};
use millpond_adapters::{Bb8, Deadpool, R2d2};
use testbed::*;
