//! The way from the pool to one waiter. Each holds an end, and either may go first.
//!
//! It is a lock and a reference count, so that loom runs all of it. The one-shot channel of
//! `futures` makes a hand-off a fifth slower, and the `oneshot` crate (0.2.1) frees its channel
//! under the sender if the receiver is dropped mid-send.

use std::task::Waker;

use super::sync::{Arc, Mutex};

/// What a waiter is sent.
pub(crate) trait Answer {
    /// The waiter has left without it. An item must be passed on, or the next waiter would sleep
    /// beside it.
    fn handle_unclaimed(self);
}

/// The waiter's end.
pub(crate) struct Mailbox<A: Answer> {
    contents: Arc<Mutex<Contents<A>>>,
    /// It was given the waker of the poll that is still running.
    has_waker: bool,
}

/// The pool's end. It is used unless the waiter has left the queue.
pub(crate) struct Reply<A: Answer>(Arc<Mutex<Contents<A>>>);

struct Contents<A: Answer> {
    answer: Option<A>,
    waker: Option<Waker>,
}

const UNPOISONED: &str = "only moves happen under the lock";

impl<A: Answer> Mailbox<A> {
    /// Puts a new mailbox in `place`, and returns the pool's end. The waiter must check it before
    /// its poll ends.
    #[inline]
    pub(crate) fn open(place: &mut Option<Self>, waker: Option<Waker>) -> Reply<A> {
        let has_waker = waker.is_some();
        let contents = Arc::new(Mutex::new(Contents { answer: None, waker }));
        *place = Some(Self { contents: contents.clone(), has_waker });
        Reply(contents)
    }

    /// The answer, or else the mailbox, set to wake `waker`. The usual two checks need no lock.
    #[inline]
    pub(crate) fn check(self, waker: &Waker) -> Result<A, Self> {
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

impl<A: Answer> Reply<A> {
    #[inline]
    pub(crate) fn send(self, answer: A) {
        let waker = {
            let mut contents = self.0.lock().expect(UNPOISONED);
            contents.answer = Some(answer);
            contents.waker.take()
        };
        // Dropped before the wake, so that the waiter is the only owner and needs no lock.
        drop(self);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<A: Answer> Drop for Contents<A> {
    #[inline]
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take() {
            answer.handle_unclaimed();
        }
    }
}
