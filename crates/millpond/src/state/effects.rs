//! What a transition leaves to be done once the lock is released.

use super::entry::Entry;
use crate::error::{Cause, Error};
use crate::observe::Holder;
use crate::resource::CloseReason;

pub(crate) struct Effects<T, Reply> {
    /// The timer is needed earlier than it was set for. This is not in the list, because lending
    /// may cause it and must not allocate.
    pub(crate) wakes_timer: bool,
    pub(crate) list: Vec<Effect<T, Reply>>,
}

pub(crate) enum Effect<T, Reply> {
    Answer(Reply, Result<Box<Entry<T>>, Error>),
    Start(Job<T>),
    /// Wake the warm-ups and drains.
    AnnounceProgress,
    WarnOfLongLease(Holder),
    /// Dropping an error runs the resource's code, which must not happen under the lock.
    DropError(Cause),
}

/// A call to the resource. Whoever runs it must report back, or its slot is lost.
pub(crate) enum Job<T> {
    Create { slot: usize },
    Ping(Box<Entry<T>>),
    Reset(Box<Entry<T>>),
    Close(Box<Entry<T>>, CloseReason),
}
