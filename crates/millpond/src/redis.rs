//! Lets a lease stand for the Redis connection in it. Rust allows that impl only in this crate.

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, Value};

use crate::{Lease, Resource};

impl<R: Resource<Item: ConnectionLike>> ConnectionLike for Lease<R> {
    #[inline]
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        R::Item::req_packed_command(self, command)
    }

    #[inline]
    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        R::Item::req_packed_commands(self, pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        R::Item::get_db(self)
    }
}
