//! The trait that a backend implements.

use std::fmt;

use futures::future::BoxFuture;

use crate::settings::Settings;

/// A kind of thing to pool, and how to make it. Implement it with plain `async fn`s.
///
/// The async methods run in tasks of the pool, so a caller who gives up does not cancel them.
/// Each is dropped at its deadline, and a panic in one counts as its failure.
///
/// ```
/// use std::io;
/// use std::net::{SocketAddr, TcpStream};
///
/// struct Sockets(SocketAddr);
///
/// impl millpond::Resource for Sockets {
///     type Item = async_io::Async<TcpStream>;
///     type Error = io::Error;
///
///     async fn create(&self) -> io::Result<Self::Item> {
///         async_io::Async::<TcpStream>::connect(self.0).await
///     }
///
///     fn is_permanent(&self, error: &io::Error) -> bool {
///         error.kind() == io::ErrorKind::PermissionDenied
///     }
/// }
///
/// let server = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let pool = millpond::Pool::builder(Sockets(server.local_addr()?)).build()?;
/// assert_eq!(pool.acquire_blocking()?.get_ref().peer_addr()?, server.local_addr()?);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub trait Resource: Send + Sync + 'static {
    /// What a lease gives access to.
    type Item: Send + 'static;
    /// Why a call failed. Callers find it as the `source()` of the pool's error.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Makes an item.
    ///
    /// # Cancel safety
    /// Dropped after `create_timeout`, which counts as a failed attempt.
    fn create(&self) -> impl Future<Output = Result<Self::Item, Self::Error>> + Send;

    /// Proves that the item still works. By default it always does.
    ///
    /// # Cancel safety
    /// Dropped after `ping_timeout`; the item is then closed.
    fn ping(&self, item: &mut Self::Item) -> impl Future<Output = Result<(), Self::Error>> + Send {
        let _ = item;
        async { Ok(()) }
    }

    /// Says whether the item is fit for another borrower. Asked at return and again before
    /// lending, on the borrower's thread, so it must not wait. It is also asked after each
    /// `create`, `ping` and `reset`. By default: `Clean`.
    fn condition(&self, item: &mut Self::Item) -> Condition {
        let _ = item;
        Condition::Clean
    }

    /// Waits for work that a borrower left running, such as a cancelled write. It runs before
    /// every `reset` and `close`, and the item keeps its slot meanwhile. An item with such work
    /// must be `Dirty`. By default there is none.
    ///
    /// It alone has no deadline, so it must notice by itself when the work will never end. While
    /// it waits, the slot shows as [`Finishing`](crate::SlotState::Finishing) under the name of
    /// that borrower, and waiters count on it no longer than on a slow ping.
    fn finish(&self, item: &mut Self::Item) -> impl Future<Output = ()> + Send {
        let _ = item;
        async {}
    }

    /// Cleans a `Dirty` item and says how that left it. Anything but `Clean` closes it, and
    /// so does `condition` disagreeing afterwards. The default leaves it `Dirty`.
    ///
    /// # Cancel safety
    /// Dropped after `ping_timeout`; the item is then closed.
    fn reset(
        &self,
        item: &mut Self::Item,
    ) -> impl Future<Output = Result<Condition, Self::Error>> + Send {
        let _ = item;
        async { Ok(Condition::Dirty) }
    }

    /// Ends the item, which keeps its slot until this returns. Say goodbye only if
    /// [`CloseReason::may_answer`]. By default the item is dropped.
    ///
    /// # Cancel safety
    /// Dropped after `ping_timeout`, or `create_timeout` if
    /// [`close_connects`](Self::close_connects).
    fn close(&self, item: Self::Item, reason: CloseReason) -> impl Future<Output = ()> + Send {
        let _ = reason;
        async { drop(item) }
    }

    /// Whether closing this item has to open another connection, as to cancel a query, and so
    /// needs more time.
    fn close_connects(&self, item: &Self::Item) -> bool {
        let _ = item;
        false
    }

    /// Says what an error from the code given to [`Pool::run`](crate::Pool::run) means for the
    /// item. The worse of this and [`condition`](Self::condition) applies.
    fn on_error(&self, item: &mut Self::Item, error: &Self::Error) -> Condition {
        let _ = (item, error);
        Condition::Clean
    }

    /// Whether trying `create` again cannot help, as with a wrong password. While the pool has
    /// no item, such an error fails the waiters. Later callers wait for the next attempt, which
    /// comes within a second.
    fn is_permanent(&self, error: &Self::Error) -> bool {
        let _ = error;
        false
    }

    /// The settings that [`Pool::builder`](crate::Pool::builder) starts from, for a resource whose
    /// URL or options say something about the pool. By default: the usual ones.
    fn settings(&self) -> Settings {
        Settings::default()
    }

    /// Whether every lease leaves its item `Dirty`, for an item that cannot tell what its borrower
    /// did. `reset` then runs between any two borrowers. By default: no.
    ///
    /// If that `reset` has never awaited anything and takes only microseconds, it runs as the lease
    /// is dropped, like `condition`. For a resource that [blocks](Self::is_blocking), it does so only
    /// on a thread of `acquire_blocking` or `run_blocking`.
    fn resets_after_every_lease(&self) -> bool {
        false
    }

    /// Whether the async methods block their thread, as with a synchronous client. They then run
    /// on threads that are meant for that, and stall no executor. By default: no.
    ///
    /// A deadline cannot interrupt a call that blocks. The call keeps its slot until it returns,
    /// so the pool stays within `max_size`, and callers still time out.
    fn is_blocking(&self) -> bool {
        false
    }
}

/// How fit an item is for another borrower, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Condition {
    /// As good as new.
    Clean,
    /// A borrower left state behind: reset it, or else close it.
    Dirty,
    /// Dead: close it, and ping the others before they are used.
    Broken,
    /// This server is the wrong one now: as [`Pool::invalidate`](crate::Pool::invalidate).
    RetireAll,
}

macro_rules! close_reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Why an item is closed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum CloseReason {
            $($(#[$doc])* $variant,)*
        }

        impl CloseReason {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

close_reasons! {
    /// Unused for `idle_timeout`.
    Idle = "idle",
    /// Older than `max_lifetime`.
    Expired = "expired",
    /// The resource called it [`Condition::Broken`].
    Broken = "broken",
    /// Still [`Condition::Dirty`] after `reset`.
    Dirty = "dirty",
    /// `ping` failed, panicked or ran out of time.
    PingFailed = "ping_failed",
    /// `reset` failed, panicked or ran out of time.
    ResetFailed = "reset_failed",
    /// Its holder panicked.
    Panicked = "panicked",
    /// [`Pool::run`](crate::Pool::run) was dropped midway.
    Cancelled = "cancelled",
    /// [`Lease::discard`](crate::Lease::discard), or [`Pool::retain`](crate::Pool::retain).
    Discarded = "discarded",
    /// [`Pool::invalidate`](crate::Pool::invalidate), or [`Condition::RetireAll`].
    Invalidated = "invalidated",
    /// [`Pool::resize`](crate::Pool::resize) left no room for it.
    Resized = "resized",
    /// The tokio runtime that it was made on has ended.
    RuntimeEnded = "runtime_ended",
    /// It was made on one tokio runtime, and the pool is now also used outside of that.
    Relocated = "relocated",
    /// The pool was closed or dropped.
    PoolClosed = "pool_closed",
}

impl CloseReason {
    /// False if the item is known or feared dead, so that a goodbye would only hold its slot:
    /// `Broken`, `PingFailed`, `ResetFailed` and `RuntimeEnded`.
    pub fn may_answer(self) -> bool {
        !matches!(self, Self::Broken | Self::PingFailed | Self::ResetFailed | Self::RuntimeEnded)
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Makes a resource from a closure that creates items. They are never pinged or reset.
///
/// ```
/// # futures_lite::future::block_on(async {
/// let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 4096]) });
/// let pool = millpond::Pool::builder(buffers).build()?;
/// assert_eq!(pool.acquire().await?.len(), 4096);
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub fn from_fn<T, E, Creating>(
    create: impl Fn() -> Creating + Send + Sync + 'static,
) -> FromFn<T, E>
where
    Creating: Future<Output = Result<T, E>> + Send + 'static,
{
    FromFn(Create::Async(Box::new(move || Box::pin(create()))))
}

/// As [`from_fn`], for a closure that blocks its thread. Items are made and dropped on threads
/// that are meant for that. Use them through [`Pool::run_blocking`](crate::Pool::run_blocking).
///
/// ```
/// # futures_lite::future::block_on(async {
/// let files = millpond::from_blocking_fn(|| std::fs::File::open("Cargo.toml"));
/// let pool = millpond::Pool::builder(files).build()?;
/// assert!(pool.run_blocking(|file| file.metadata()).await??.is_file());
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub fn from_blocking_fn<T, E>(
    create: impl Fn() -> Result<T, E> + Send + Sync + 'static,
) -> FromFn<T, E> {
    FromFn(Create::Blocking(Box::new(create)))
}

/// The resource that [`from_fn`] and [`from_blocking_fn`] return.
pub struct FromFn<T, E>(Create<T, E>);

enum Create<T, E> {
    Async(Box<dyn Fn() -> BoxFuture<'static, Result<T, E>> + Send + Sync>),
    Blocking(Box<dyn Fn() -> Result<T, E> + Send + Sync>),
}

impl<T: Send + 'static, E: std::error::Error + Send + Sync + 'static> Resource for FromFn<T, E> {
    type Item = T;
    type Error = E;

    async fn create(&self) -> Result<T, E> {
        match &self.0 {
            Create::Async(create) => create().await,
            Create::Blocking(create) => create(),
        }
    }

    fn is_blocking(&self) -> bool {
        matches!(self.0, Create::Blocking(_))
    }
}

impl<T, E> fmt::Debug for FromFn<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromFn").finish_non_exhaustive()
    }
}
