//! The calls to the resource, each with its deadline and a guard against panics.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures_lite::future::poll_once;

use super::timer::Timer;
use crate::error::{CallFailure, Cause, CreateFailure};
use crate::observe::{Meter, Stopwatch, event};
use crate::panics::contain;
use crate::resource::{CloseReason, Condition, Resource};
use crate::settings::Settings;

/// A resource, with what is needed to call it.
pub(crate) struct Backend<R> {
    pub(crate) resource: R,
    /// As built. The current `max_size` is in the state.
    pub(crate) settings: Settings,
    pub(crate) meter: Meter,
}

impl<R: Resource> Backend<R> {
    /// Asks the resource about an item. If that panics, the item cannot be trusted.
    #[inline]
    pub(crate) fn condition(&self, item: &mut R::Item) -> Condition {
        contain(|| self.resource.condition(item)).unwrap_or(Condition::Broken)
    }

    /// The same, for an item that a borrower has just had.
    #[inline]
    pub(crate) fn condition_after_lease(&self, item: &mut R::Item) -> Condition {
        let ask = || match self.resource.condition(item) {
            Condition::Clean if self.resource.resets_after_every_lease() => Condition::Dirty,
            condition => condition,
        };
        contain(ask).unwrap_or(Condition::Broken)
    }

    pub(crate) async fn create(
        &self,
        slot: usize,
        timer: &mut Timer,
    ) -> Result<R::Item, CreateFailure> {
        let (pool, started) = (&self.settings.name, Stopwatch::start());
        let made =
            guarded("create", self.settings.create_timeout, timer, self.create_clean()).await;
        let made = made.unwrap_or_else(|cause| Err(CreateFailure::transient(cause)));
        match &made {
            Ok(_) => {
                self.meter.created(started);
                event!(DEBUG, pool, slot, "create");
            }
            Err(CreateFailure { cause, is_permanent: permanent }) => {
                event!(WARN, pool, slot, error = %cause, permanent, "create failed");
            }
        }
        made
    }

    /// An item that is unfit from the start must count as a failure, or nothing would slow the
    /// cycle of making and closing it.
    async fn create_clean(&self) -> Result<R::Item, CreateFailure> {
        let mut item = self.resource.create().await.map_err(|error| CreateFailure {
            is_permanent: self.resource.is_permanent(&error),
            cause: Arc::new(error),
        })?;
        let mut condition = self.condition(&mut item);
        if condition == Condition::Dirty {
            self.resource.finish(&mut item).await;
            condition = self.reset_and_confirm(&mut item).await.unwrap_or(Condition::Broken);
        }
        if condition == Condition::Clean {
            return Ok(item);
        }
        self.resource.finish(&mut item).await;
        self.resource.close(item, CloseReason::Broken).await;
        Err(CreateFailure::transient(Arc::new(CallFailure::Unfit)))
    }

    /// Returns the condition that the ping has left the item in.
    pub(crate) async fn ping(
        &self,
        slot: usize,
        item: &mut R::Item,
        timer: &mut Timer,
    ) -> Result<Condition, Cause> {
        let ping =
            async { self.resource.ping(item).await.map_err(|error| Arc::new(error) as Cause) };
        let outcome = guarded("ping", self.settings.ping_timeout, timer, ping).await;
        let outcome = outcome.unwrap_or_else(Err).map(|()| self.condition(item));
        if let Err(error) = &outcome {
            event!(WARN, pool = self.settings.name, slot, %error, "ping failed");
        }
        outcome
    }

    /// `on_finishing` hears when `finish` has to wait, and when that is over.
    pub(crate) async fn reset(
        &self,
        slot: usize,
        item: &mut R::Item,
        timer: &mut Timer,
        on_finishing: impl Fn(bool),
    ) -> Result<Condition, Cause> {
        let (pool, limit) = (&self.settings.name, self.settings.ping_timeout);
        let outcome = match self.finish(item, on_finishing).await {
            Ok(()) => guarded("reset", limit, timer, self.reset_and_confirm(item)).await,
            Err(panicked) => Err(panicked),
        };
        let outcome = outcome.unwrap_or_else(Err);
        match &outcome {
            Ok(condition) => event!(DEBUG, pool, slot, ?condition, "reset"),
            Err(error) => event!(WARN, pool, slot, %error, "reset failed"),
        }
        outcome
    }

    /// Believes `Clean` only if `condition` agrees.
    async fn reset_and_confirm(&self, item: &mut R::Item) -> Result<Condition, Cause> {
        match self.resource.reset(item).await {
            Ok(Condition::Clean) => Ok(self.condition(item)),
            Ok(condition) => Ok(condition),
            Err(error) => Err(Arc::new(error)),
        }
    }

    pub(crate) async fn close(
        &self,
        slot: usize,
        mut item: R::Item,
        reason: CloseReason,
        timer: &mut Timer,
        on_finishing: impl Fn(bool),
    ) {
        let pool = &self.settings.name;
        event!(DEBUG, pool, slot, %reason, "close");
        let finished = self.finish(&mut item, on_finishing).await;
        let limit = match contain(|| self.resource.close_connects(&item)) {
            Some(true) => self.settings.create_timeout,
            _ => self.settings.ping_timeout,
        };
        let close = async { self.resource.close(item, reason).await };
        if let Err(error) = finished.and(guarded("close", limit, timer, close).await) {
            event!(WARN, pool, slot, %error, "close failed");
        }
    }

    async fn finish(&self, item: &mut R::Item, on_finishing: impl Fn(bool)) -> Result<(), Cause> {
        let mut finish = pin!(catching("finish", async { self.resource.finish(item).await }));
        if let Some(outcome) = poll_once(&mut finish).await {
            return outcome;
        }
        on_finishing(true);
        let outcome = finish.await;
        on_finishing(false);
        outcome
    }
}

async fn guarded<T>(
    name: &'static str,
    limit: Duration,
    timer: &mut Timer,
    call: impl Future<Output = T>,
) -> Result<T, Cause> {
    let output = catching(name, timer.timeout(limit, call)).await?;
    output.ok_or_else(|| Arc::new(CallFailure::TimedOut(name, limit)) as Cause)
}

fn catching<T>(
    name: &'static str,
    call: impl Future<Output = T>,
) -> impl Future<Output = Result<T, Cause>> {
    AssertUnwindSafe(call).catch_unwind().map(move |outcome| {
        outcome.map_err(|panic| Arc::new(CallFailure::Panicked(name, message(&*panic))) as Cause)
    })
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").into()
}
