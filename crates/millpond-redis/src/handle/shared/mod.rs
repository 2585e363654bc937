//! The shared connection: the commands of many tasks, pipelined over one lease.
//!
//! Callers leave jobs in a [`Line`], whose queue decides their order. A [`Pump`] sends as many as
//! its window allows, and hands out the replies.

mod line;
mod lines;
mod local;
mod pump;
mod queue;
mod window;

use std::sync::Arc;

use redis::RedisResult;

use crate::analysis::{Answer, Request};
pub(super) use line::Line;
use line::Start;
pub(super) use lines::Lines;
use pump::Pump;

/// `None` if the request had no effect here, and should be routed again.
pub(super) type Reply = RedisResult<Option<Answer>>;

/// Queues the request at once, and starts a pump if none runs.
#[inline]
pub(super) fn submit(line: &Arc<Line>, request: Request) -> impl Future<Output = Reply> + Unpin {
    let (ticket, start) = line.enqueue(request);
    if let Some(Start { window, is_local }) = start {
        Pump::start(line, window, is_local);
    }
    ticket
}
