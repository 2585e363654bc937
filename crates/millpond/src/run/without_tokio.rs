//! Where tasks run without the `tokio` feature: all on the [`worker`].

use super::task_kind::TaskKind;
use super::worker;
use crate::resource::CloseReason;

pub(super) use worker::spawn as spawn_in_background;

pub(crate) use crate::panics::contain as run_in_place;

/// No item is tied to a caller's runtime here, so there is no such value.
#[derive(Clone)]
pub(crate) enum Origin {}

impl Origin {
    pub(crate) fn lost(&self) -> Option<CloseReason> {
        match *self {}
    }

    pub(crate) fn check_caller(&self) -> Result<(), CloseReason> {
        match *self {}
    }
}

pub(crate) struct Runtimes;

impl Runtimes {
    pub(crate) fn new(_on_end: impl Fn() + Send + Sync + 'static) -> Self {
        Self
    }

    pub(crate) fn spawn<Task>(&self, kind: TaskKind, task: impl FnOnce(Option<Origin>) -> Task)
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        match kind {
            TaskKind::BlockingCall => worker::spawn_blocking(task(None)),
            _ => worker::spawn(task(None)),
        }
    }
}
