//! The way from the pool to one waiter. Each holds an end, and either may go first.
//!
//! It is a plain lock, so that loom runs all of it. The `oneshot` crate (0.2.1) frees its channel
//! under a sender when the receiver is dropped mid-send, and that of `futures` is slower.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::shared::Stocked;
use crate::state::Verdict;
use crate::sync::Mutex;
use crate::{Error, Resource};

pub(crate) type Answer<R> = Result<Stocked<R>, Error>;

/// The waiter's end.
pub(crate) struct Mailbox<R: Resource>(Arc<Mutex<Contents<R>>>);

/// The pool's end. It is used unless the waiter has left the queue.
pub(crate) struct Reply<R: Resource>(Arc<Mutex<Contents<R>>>);

struct Contents<R: Resource> {
    answer: Option<Answer<R>>,
    waker: Option<Waker>,
}

const UNPOISONED: &str = "a waker's clone does not panic";

impl<R: Resource> Mailbox<R> {
    /// Puts up a new one at `place`, and returns the way to it.
    #[inline]
    pub(crate) fn put_up(place: &mut Option<Self>) -> Reply<R> {
        let contents = Arc::new(Mutex::new(Contents { answer: None, waker: None }));
        *place = Some(Self(contents.clone()));
        Reply(contents)
    }

    #[inline]
    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<Answer<R>> {
        let mut contents = self.0.lock().expect(UNPOISONED);
        if let Some(answer) = contents.answer.take() {
            return Poll::Ready(answer);
        }
        let earlier = contents.waker.replace(cx.waker().clone());
        // Dropping a waker can drop a task, and with it a lease that is on its way here.
        drop((contents, earlier));
        Poll::Pending
    }
}

impl<R: Resource> Reply<R> {
    #[inline]
    pub(crate) fn send(self, answer: Answer<R>) {
        let waker = {
            let mut contents = self.0.lock().expect(UNPOISONED);
            contents.answer = Some(answer);
            contents.waker.take()
        };
        drop(self);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<R: Resource> Drop for Contents<R> {
    /// The waiter has left. Pass its item on, or the next waiter sleeps beside it.
    #[inline]
    fn drop(&mut self) {
        if let Some(Ok(entry)) = self.answer.take() {
            entry.item.home.clone().take_back(entry, Verdict::Keep);
        }
    }
}
