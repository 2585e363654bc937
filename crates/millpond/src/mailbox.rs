//! The way from the pool to one waiter. Each holds an end, and either may go first.
//!
//! It is a lock and a reference count, so that loom runs all of it. The one-shot channel of
//! `futures` makes a hand-off a fifth slower, and the `oneshot` crate (0.2.1) frees its channel
//! under the sender if the receiver is dropped mid-send.

use std::task::Waker;

use crate::shared::Stocked;
use crate::state::Verdict;
use crate::sync::{Arc, Mutex};
use crate::{Error, Resource};

pub(crate) type Answer<R> = Result<Stocked<R>, Error>;

/// The waiter's end.
pub(crate) struct Mailbox<R: Resource> {
    contents: Arc<Mutex<Contents<R>>>,
    /// It was given the waker of the poll that is still running.
    has_waker: bool,
}

/// The pool's end. It is used unless the waiter has left the queue.
pub(crate) struct Reply<R: Resource>(Arc<Mutex<Contents<R>>>);

struct Contents<R: Resource> {
    answer: Option<Answer<R>>,
    waker: Option<Waker>,
}

const UNPOISONED: &str = "only moves happen under the lock";

impl<R: Resource> Mailbox<R> {
    /// Puts up a new one at `place`, and returns the way to it. The caller checks it next.
    #[inline]
    pub(crate) fn put_up(place: &mut Option<Self>, waker: Option<Waker>) -> Reply<R> {
        let has_waker = waker.is_some();
        let contents = Arc::new(Mutex::new(Contents { answer: None, waker }));
        *place = Some(Self { contents: contents.clone(), has_waker });
        Reply(contents)
    }

    /// The answer, or else the mailbox, set to wake `waker`. The usual two checks need no lock.
    #[inline]
    pub(crate) fn check(self, waker: &Waker) -> Result<Answer<R>, Self> {
        let shared = match Arc::try_unwrap(self.contents) {
            Ok(own) => {
                let answer = own.into_inner().expect(UNPOISONED).answer.take();
                return Ok(answer.expect("the pool answers all who stay in its queue"));
            }
            Err(shared) => shared,
        };
        if !self.has_waker {
            // Swapped, so that no waker is cloned or dropped under the lock.
            let mut waker = Some(waker.clone());
            let mut contents = shared.lock().expect(UNPOISONED);
            std::mem::swap(&mut contents.waker, &mut waker);
            if let Some(answer) = contents.answer.take() {
                return Ok(answer);
            }
        }
        Err(Self { contents: shared, has_waker: false })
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
        // First, so that the waiter finds the mailbox its own.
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
