//! The calls that lend an item to a closure.

use std::panic::Location;

use super::Pool;
use crate::error::{Error, RunError};
use crate::lease::{Ending, Lease};
use crate::lend::Acquire;
use crate::resource::{CloseReason, Condition, Resource};
use crate::run::allow_thread_to_block;
use crate::state::Wait;

impl<R: Resource> Pool<R> {
    /// Acquires an item, runs `work` on it and returns it. [`Resource::on_error`] judges an error.
    /// For an error type of your own, see [`run_as`](Self::run_as).
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let resource = millpond::from_fn(|| async { Ok::<_, std::io::Error>(Vec::<u8>::new()) });
    /// # let pool = millpond::Pool::builder(resource).build()?;
    /// let length = pool.run(async |buffer| Ok(buffer.len())).await?;
    /// # assert_eq!(length, 0);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// If the future is dropped while `work` runs, the item is closed.
    #[inline]
    #[track_caller]
    pub fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut R::Item) -> Result<T, R::Error>,
    ) -> impl Future<Output = Result<T, RunError<R::Error>>> {
        let caller = Location::caller();
        async move {
            let mut working =
                Working(Acquire::for_caller(&self.shared, Wait::Default, caller).await?);
            let outcome = work(&mut working.0).await;
            let condition = match &outcome {
                Ok(_) => Condition::Clean,
                Err(error) => self.resource().on_error(&mut working.0, error),
            };
            working.0.end(Ending::Return(condition));
            outcome.map_err(RunError::Work)
        }
    }

    /// As [`run`](Self::run), for code that has an error type of its own.
    ///
    /// The resource cannot judge such an error, so after one the item is pinged before its next
    /// use. [`Resource::condition`] applies as always.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// #[derive(Debug, thiserror::Error)]
    /// enum AppError {
    ///     #[error(transparent)]
    ///     Pool(#[from] millpond::Error),
    ///     #[error("the buffer is too short")]
    ///     TooShort,
    /// }
    ///
    /// let byte = pool.run_as(async |buffer| buffer.get(99).copied().ok_or(AppError::TooShort));
    /// assert!(matches!(byte.await, Err(AppError::TooShort)));
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// As [`run`](Self::run).
    #[inline]
    #[track_caller]
    pub fn run_as<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(&mut R::Item) -> Result<T, E>,
    ) -> impl Future<Output = Result<T, E>> {
        let caller = Location::caller();
        async move {
            let mut working =
                Working(Acquire::for_caller(&self.shared, Wait::Default, caller).await?);
            let outcome = work(&mut working.0).await;
            if outcome.is_err() {
                working.0.doubt();
            }
            working.0.end(Ending::Return(Condition::Clean));
            outcome
        }
    }

    /// Acquires an item, and runs `work` on it on a thread where it may block.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// # let pool = millpond::Pool::builder(buffers).build()?;
    /// let sum = pool.run_blocking(|buffer| buffer.iter().sum::<u8>()).await?;
    /// assert_eq!(sum, 0);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    /// Once `work` has begun, it runs to its end and keeps the lease until then.
    #[track_caller]
    pub fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut R::Item) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let acquire = self.acquire();
        async move {
            let mut lease = acquire.await?;
            let on_thread = move || {
                allow_thread_to_block();
                work(&mut lease)
            };
            Ok(blocking::unblock(on_thread).await)
        }
    }
}

/// A lease whose item is in an unknown state until the work on it has ended.
struct Working<R: Resource>(Lease<R>);

impl<R: Resource> Drop for Working<R> {
    #[inline]
    fn drop(&mut self) {
        self.0.end(Ending::Close(CloseReason::Cancelled));
    }
}
