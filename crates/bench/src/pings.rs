//! How the pools in front of a real server are set.

use std::time::Duration;

use millpond::{Pool, Resource};

pub const SIZE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Pings {
    AsByDefault,
    Always,
    Never,
}

impl Pings {
    pub fn pool<R: Resource>(self, resource: R) -> Pool<R> {
        let pool = Pool::builder(resource).max_size(SIZE);
        let pool = match self {
            Self::AsByDefault => pool,
            Self::Always => pool.ping_window(Duration::ZERO),
            Self::Never => pool.ping_window(Duration::MAX),
        };
        pool.build().unwrap()
    }
}
