//! The future that gets an item.

use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::mailbox::Mailbox;
use super::shared::{PoolAnswer, PoolEntry, Pooled, Shared};
use crate::error::Error;
use crate::observe::{Stopwatch, event};
use crate::resource::{Condition, Resource};
use crate::state::{Progress, Request, Wait};
use crate::time::Time;

/// An item that has just been lent. Whoever takes this must give the item back.
pub(crate) struct Loan<R: Resource> {
    pub(crate) entry: PoolEntry<R>,
    pub(crate) began: Stopwatch,
}

/// `L` is the lease that the [`Loan`] is wrapped in.
pub(crate) struct Acquire<'pool, R: Resource, L> {
    pool: &'pool Arc<Shared<R>>,
    request: Request,
    /// Set while it waits.
    mailbox: Option<Mailbox<PoolAnswer<R>>>,
    queued: Option<Stopwatch>,
    lease: PhantomData<fn() -> L>,
}

impl<'pool, R: Resource, L> Acquire<'pool, R, L> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(pool: &'pool Arc<Shared<R>>, wait: Wait) -> Self {
        Self::for_caller(pool, wait, Location::caller())
    }

    #[inline]
    pub(crate) fn for_caller(
        pool: &'pool Arc<Shared<R>>,
        wait: Wait,
        caller: &'static Location<'static>,
    ) -> Self {
        let request = Request::new(caller, wait);
        Self { pool, request, mailbox: None, queued: None, lease: PhantomData }
    }

    #[inline(never)]
    fn ask(
        &mut self,
        stale: Option<PoolEntry<R>>,
        now: Time,
        cx: &Context<'_>,
    ) -> Progress<Pooled<R>> {
        // A waker must not be cloned or dropped under the lock. A shut gate means that this caller
        // will most likely wait, so its mailbox can have the waker from the start.
        let mut waker = (!self.pool.cells().is_open()).then(|| cx.waker().clone());
        let reply = || Mailbox::open(&mut self.mailbox, waker.take());
        self.pool.request(&mut self.request, stale, now, reply)
    }

    #[inline]
    fn read(&mut self, answer: PoolAnswer<R>, now: Time) -> Progress<Pooled<R>> {
        match answer {
            Ok(entry) if self.request.accepts(&entry, self.pool.epoch(), now) => {
                Progress::Lent(entry)
            }
            Ok(no_longer_fresh) => self.turn_down(no_longer_fresh, Condition::Clean),
            Err(error) => self.fail_or_wait_again(error),
        }
    }

    /// Whether this caller may have the item. If not, the condition to turn it down with.
    #[inline]
    fn inspect(&self, pooled: &mut Pooled<R>) -> Result<(), Condition> {
        if let Some(origin) = &pooled.tied_to
            && let Err(reason) = origin.check_caller()
        {
            self.pool.update(|state| state.handle_runtime_lost(reason));
            return Err(Condition::Clean);
        }
        match self.pool.backend.condition(&mut pooled.item) {
            Condition::Clean => Ok(()),
            unfit => Err(unfit),
        }
    }

    #[cold]
    fn turn_down(&mut self, entry: PoolEntry<R>, condition: Condition) -> Progress<Pooled<R>> {
        let (request, reply) = (&mut self.request, || Mailbox::open(&mut self.mailbox, None));
        self.pool.update(|state| state.handle_turn_down(entry, condition.into(), request, reply))
    }

    #[cold]
    fn fail_or_wait_again(&mut self, mut error: Error) -> Progress<Pooled<R>> {
        let (request, reply) = (&mut self.request, || Mailbox::open(&mut self.mailbox, None));
        if self.pool.update(|state| state.handle_error_seen(&error, request, reply)) {
            return Progress::Queued;
        }
        error.timeout = error.timeout.map(|usual| self.request.own_timeout().unwrap_or(usual));
        Progress::Failed(error)
    }

    #[inline]
    fn lend(&self, entry: PoolEntry<R>, now: Time) -> Loan<R> {
        let (backend, caller) = (&self.pool.backend, self.request.caller);
        entry.holder.set(caller, now);
        entry.holder.count_lease();
        event!(TRACE, pool = backend.settings.name, slot = entry.slot, %caller, "lend");
        Loan { entry, began: backend.meter.lent(self.queued) }
    }
}

impl<R: Resource, L: From<Loan<R>>> Future for Acquire<'_, R, L> {
    type Output = Result<L, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let now = Time::now();
        let mut progress = match this.mailbox {
            Some(_) => Progress::Queued,
            None => match this.pool.cells().take(now) {
                Ok(entry) => Progress::Lent(entry),
                Err(stale) => this.ask(stale, now, cx),
            },
        };
        loop {
            progress = match progress {
                Progress::Lent(mut entry) => match this.inspect(&mut entry.contents) {
                    Ok(()) => return Poll::Ready(Ok(this.lend(entry, now).into())),
                    Err(condition) => this.turn_down(entry, condition),
                },
                Progress::Queued => {
                    this.queued.get_or_insert_with(Stopwatch::start);
                    match this.mailbox.take().expect("a waiter has a mailbox").check(cx.waker()) {
                        Ok(answer) => this.read(answer, now),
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

impl<R: Resource, L> Drop for Acquire<'_, R, L> {
    #[inline]
    fn drop(&mut self) {
        if self.mailbox.is_some() {
            self.pool.give_up(&self.request);
        }
    }
}
