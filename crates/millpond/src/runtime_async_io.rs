//! Where slow work runs without the `tokio` feature: on one thread that all pools share.

use std::sync::{Arc, Once};

use async_executor::Executor;

use crate::shared::Shared;
use crate::state::Origin;
use crate::{Resource, upkeep};

/// Runs a task on the thread that all pools share, which outlives every runtime. It is for a
/// resource's own background work, and must not block.
pub fn spawn_in_background(task: impl Future<Output = ()> + Send + 'static) {
    static WORK: Executor<'static> = Executor::new();
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        upkeep::start_thread("millpond-work", || {
            async_io::block_on(WORK.run(std::future::pending()))
        });
    });
    WORK.spawn(task).detach();
}

#[derive(Default)]
pub(crate) struct Runtimes {}

impl Runtimes {
    pub(crate) fn spawn<R: Resource, Task>(
        &self,
        _: &Arc<Shared<R>>,
        task: impl FnOnce(Origin) -> Task,
    ) where
        Task: Future<Output = ()> + Send + 'static,
    {
        spawn_in_background(task(Origin::default()));
    }
}
