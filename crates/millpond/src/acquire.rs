//! The future that gets a lease.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::meter::Stopwatch;
use crate::shared::{Shared, Stock, Stocked};
use crate::state::{Patience, Progress, Request, Ticket, Verdict};
use crate::time::Time;
use crate::{Condition, Error, Lease, Resource};

pub(crate) struct Acquire<'pool, R: Resource> {
    pool: &'pool Arc<Shared<R>>,
    request: Request,
    ticket: Option<Ticket>,
    queued: Option<Stopwatch>,
}

impl<'pool, R: Resource> Acquire<'pool, R> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(pool: &'pool Arc<Shared<R>>, patience: Patience) -> Self {
        Self {
            pool,
            request: Request::new(Location::caller(), patience),
            ticket: None,
            queued: None,
        }
    }

    #[inline(never)]
    fn ask(&mut self, stale: Option<Stocked<R>>, now: Time, waker: &Waker) -> Progress<Stock<R>> {
        self.pool.transition(now, |state| {
            if let Some(entry) = stale {
                state.take_back(entry, Verdict::Keep);
            }
            state.lend_recent().map(Progress::Lent).unwrap_or_else(|| {
                self.pool.sweep(state);
                state.request(&mut self.request, waker)
            })
        })
    }

    #[inline(never)]
    fn collect(&mut self, ticket: Ticket, now: Time, waker: &Waker) -> Progress<Stock<R>> {
        let mut replaced = None;
        let collected = self
            .pool
            .transition(now, |state| state.collect(ticket, &self.request, waker, &mut replaced));
        collected.unwrap_or_else(|lapsed| self.turn_down(lapsed, Condition::Clean, waker))
    }

    #[cold]
    fn turn_down(
        &mut self,
        entry: Stocked<R>,
        condition: Condition,
        waker: &Waker,
    ) -> Progress<Stock<R>> {
        self.pool.update(|state| state.turn_down(entry, condition.into(), &mut self.request, waker))
    }
}

impl<R: Resource> Future for Acquire<'_, R> {
    type Output = Result<Lease<R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let now = Time::now();
        let mut progress = match this.ticket.take() {
            Some(ticket) => this.collect(ticket, now, cx.waker()),
            None => match this.pool.cells.take(now) {
                Ok(entry) => Progress::Lent(entry),
                Err(stale) => this.ask(stale, now, cx.waker()),
            },
        };
        loop {
            match progress {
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
                    unfit => progress = this.turn_down(entry, unfit, cx.waker()),
                },
                Progress::Queued(ticket) => {
                    this.ticket = Some(ticket);
                    this.queued.get_or_insert_with(Stopwatch::start);
                    return Poll::Pending;
                }
                Progress::Failed(error) => return Poll::Ready(Err(error)),
            }
        }
    }
}

impl<R: Resource> Drop for Acquire<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.pool.transition(Time::now(), |state| state.give_up(ticket));
        }
    }
}
