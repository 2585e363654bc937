//! The future that gets a lease.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::meter::Stopwatch;
use crate::shared::{Shared, Stock, Stocked};
use crate::state::{Patience, Progress, Request, Verdict};
use crate::sync::oneshot;
use crate::time::Time;
use crate::{Condition, Error, Lease, Resource};

pub(crate) struct Acquire<'pool, R: Resource> {
    pool: &'pool Arc<Shared<R>>,
    request: Request,
    /// Set while it waits.
    answer: Option<oneshot::AsyncReceiver<Answer<R>>>,
    queued: Option<Stopwatch>,
}

type Answer<R> = Result<Parcel<R>, Error>;

/// The way to a waiter.
pub(crate) struct Reply<R: Resource>(oneshot::Sender<Answer<R>>);

/// An item on its way to a waiter.
struct Parcel<R: Resource>(Option<Stocked<R>>);

impl<'pool, R: Resource> Acquire<'pool, R> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(pool: &'pool Arc<Shared<R>>, patience: Patience) -> Self {
        Self {
            pool,
            request: Request::new(Location::caller(), patience),
            answer: None,
            queued: None,
        }
    }

    #[inline(never)]
    fn ask(&mut self, stale: Option<Stocked<R>>, now: Time) -> Progress<Stock<R>> {
        self.pool.transition(now, |state| {
            if let Some(entry) = stale {
                state.take_back(entry, Verdict::Keep);
            }
            state.lend_recent().map(Progress::Lent).unwrap_or_else(|| {
                self.pool.sweep(state);
                state.request(&mut self.request, || Reply::to(&mut self.answer))
            })
        })
    }

    fn open(&mut self, answer: Answer<R>, now: Time) -> Progress<Stock<R>> {
        self.answer = None;
        match answer.map(|mut parcel| parcel.0.take().expect("a parcel is opened once")) {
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
        let reply = || Reply::to(&mut self.answer);
        self.pool.update(|state| state.turn_down(entry, condition.into(), &mut self.request, reply))
    }
}

impl<R: Resource> Future for Acquire<'_, R> {
    type Output = Result<Lease<R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let now = Time::now();
        let mut progress = match this.answer {
            Some(_) => Progress::Queued,
            None => {
                this.pool.cells.take(now).map_or_else(|stale| this.ask(stale, now), Progress::Lent)
            }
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
                    let answer = this.answer.as_mut().expect("a waiter has left a reply");
                    let answer = ready!(Pin::new(answer).poll(cx));
                    this.open(answer.expect("the pool answers all who stay in its queue"), now)
                }
                Progress::Failed(error) => return Poll::Ready(Err(error)),
            };
        }
    }
}

impl<R: Resource> Drop for Acquire<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if self.answer.is_some() {
            // The reply is dropped off the lock, since that can wake a task.
            let unused = self.pool.transition(Time::now(), |state| state.give_up(&self.request));
            self.answer = None;
            drop(unused);
        }
    }
}

impl<R: Resource> Reply<R> {
    #[inline]
    fn to(waiter: &mut Option<oneshot::AsyncReceiver<Answer<R>>>) -> Self {
        let (reply, answer) = oneshot::async_channel();
        *waiter = Some(answer);
        Self(reply)
    }

    #[inline]
    pub(crate) fn send(self, answer: Result<Stocked<R>, Error>) {
        _ = self.0.send(answer.map(|entry| Parcel(Some(entry))));
    }
}

impl<R: Resource> Drop for Parcel<R> {
    /// Its waiter has left. Pass the item on, or the next waiter sleeps beside it.
    #[inline]
    fn drop(&mut self) {
        if let Some(entry) = self.0.take() {
            entry.item.home.clone().take_back(entry, Verdict::Keep);
        }
    }
}
