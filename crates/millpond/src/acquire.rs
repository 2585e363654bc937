//! The future that gets a lease.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::mailbox::{Answer, Mailbox};
use crate::meter::Stopwatch;
use crate::shared::{Shared, Stock, Stocked};
use crate::state::{Patience, Progress, Request, Verdict};
use crate::time::Time;
use crate::{Condition, Error, Lease, Resource};

pub(crate) struct Acquire<'pool, R: Resource> {
    pool: &'pool Arc<Shared<R>>,
    request: Request,
    /// Set while it waits.
    mailbox: Option<Mailbox<R>>,
    queued: Option<Stopwatch>,
}

impl<'pool, R: Resource> Acquire<'pool, R> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(pool: &'pool Arc<Shared<R>>, patience: Patience) -> Self {
        Self {
            pool,
            request: Request::new(Location::caller(), patience),
            mailbox: None,
            queued: None,
        }
    }

    #[inline(never)]
    fn ask(
        &mut self,
        stale: Option<Stocked<R>>,
        now: Time,
        cx: &Context<'_>,
    ) -> Progress<Stock<R>> {
        // Behind a shut gate it will most likely wait. If not, this is dropped off the lock.
        let mut waker = (!self.pool.cells.is_open()).then(|| cx.waker().clone());
        self.pool.transition(now, |state| {
            if let Some(entry) = stale {
                state.take_back(entry, Verdict::Keep);
            }
            state.lend_recent().map(Progress::Lent).unwrap_or_else(|| {
                self.pool.sweep(state);
                state
                    .request(&mut self.request, || Mailbox::put_up(&mut self.mailbox, waker.take()))
            })
        })
    }

    fn open(&mut self, answer: Answer<R>, now: Time) -> Progress<Stock<R>> {
        match answer {
            Ok(entry)
                if entry.era == self.pool.cells.era()
                    && !self.request.finds_lapsed(&entry, now) =>
            {
                Progress::Lent(entry)
            }
            Ok(lapsed) => self.turn_down(lapsed, Condition::Clean),
            Err(mut error) => {
                error.timeout =
                    error.timeout.map(|usual| self.request.own_timeout().unwrap_or(usual));
                Progress::Failed(error)
            }
        }
    }

    #[cold]
    fn turn_down(&mut self, entry: Stocked<R>, condition: Condition) -> Progress<Stock<R>> {
        let reply = || Mailbox::put_up(&mut self.mailbox, None);
        self.pool.update(|state| state.turn_down(entry, condition.into(), &mut self.request, reply))
    }
}

impl<R: Resource> Future for Acquire<'_, R> {
    type Output = Result<Lease<R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let now = Time::now();
        let mut progress = match this.mailbox {
            Some(_) => Progress::Queued,
            None => this
                .pool
                .cells
                .take(now)
                .map_or_else(|stale| this.ask(stale, now, cx), Progress::Lent),
        };
        loop {
            progress = match progress {
                Progress::Lent(mut entry) => match this.pool.condition(&mut entry.item.item) {
                    Condition::Clean => {
                        let caller = this.request.caller;
                        entry.card.sign(caller, now);
                        tracing::trace!(pool = this.pool.settings.name, slot = entry.slot, %caller, "lend");
                        return Poll::Ready(Ok(Lease::new(
                            entry,
                            this.pool.meter.lent(this.queued),
                        )));
                    }
                    unfit => this.turn_down(entry, unfit),
                },
                Progress::Queued => {
                    this.queued.get_or_insert_with(Stopwatch::start);
                    match this.mailbox.take().expect("a waiter has a mailbox").check(cx.waker()) {
                        Ok(answer) => this.open(answer, now),
                        Err(empty) => {
                            this.mailbox = Some(empty);
                            return Poll::Pending;
                        }
                    }
                }
                Progress::Failed(error) => return Poll::Ready(Err(error)),
            };
        }
    }
}

impl<R: Resource> Drop for Acquire<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if self.mailbox.is_some() {
            // The reply is dropped off the lock, since a waker goes with it.
            drop(self.pool.transition(Time::now(), |state| state.give_up(&self.request)));
        }
    }
}
