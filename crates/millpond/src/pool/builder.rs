//! Puts a pool together.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::BoxFuture;

use super::Pool;
use crate::lend::{Shared, Spawner};
use crate::resource::Resource;
use crate::settings::{BuildError, Settings, with_settings};

/// The settings of a pool to be, from [`Pool::builder`]. `Duration::MAX` means never.
///
/// ```
/// # futures_lite::future::block_on(async {
/// # use std::time::Duration;
/// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
/// let pool = millpond::Pool::builder(buffers)
///     .name("buffers")
///     .max_size(50)
///     .acquire_timeout(Duration::from_secs(1))
///     .build()?;
/// assert_eq!(pool.name(), "buffers");
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[must_use = "call `build` to get the pool"]
pub struct Builder<R> {
    resource: R,
    base: Settings,
    overrides: Overrides,
    spawner: Option<Spawner>,
}

macro_rules! define_setters {
    ($($(#[$doc:meta])* $key:ident($argument:ty): $type:ty = $default:expr,)*) => {
        /// The settings that were given one by one.
        #[derive(Default)]
        struct Overrides {
            $($key: Option<$type>,)*
        }

        impl Overrides {
            fn over(&self, base: &Settings) -> Settings {
                Settings { $($key: self.$key.as_ref().unwrap_or(&base.$key).to_owned(),)* }
            }
        }

        impl<R: Resource> Builder<R> {
            $($(#[$doc])*
            pub fn $key(mut self, $key: $argument) -> Self {
                self.overrides.$key = Some($key.into());
                self
            })*
        }
    };
}
with_settings!(define_setters);

impl<R: Resource> Pool<R> {
    /// Starts a pool's settings from the defaults, as [`Resource::settings`] gives them.
    pub fn builder(resource: R) -> Builder<R> {
        let base = resource.settings();
        Builder { resource, base, overrides: Overrides::default(), spawner: None }
    }
}

impl<R: Resource> Builder<R> {
    /// Takes these settings in place of the defaults and the resource's own. A setting that is
    /// also given by its own method keeps that value, whichever call comes first.
    ///
    /// ```
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// let pool = millpond::Pool::builder(buffers).max_size(4).settings(Default::default()).build()?;
    /// assert_eq!(pool.settings().max_size, 4);
    /// # Ok::<_, millpond::BuildError>(())
    /// ```
    pub fn settings(mut self, settings: Settings) -> Self {
        self.base = settings;
        self
    }

    /// Runs the resource's async calls on an executor of your choice.
    ///
    /// `spawn` is called from any thread, so it must own a handle to its executor, unlike
    /// `tokio::spawn`. It must not block. The executor must outlive the pool, and be one that the
    /// resource works on: millpond's drivers need tokio.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// let spawn = |task| drop(std::thread::spawn(|| futures_lite::future::block_on(task)));
    /// let pool = millpond::Pool::builder(buffers).spawner(spawn).build()?;
    /// pool.warm_up().await?;
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn spawner(
        mut self,
        spawn: impl Fn(BoxFuture<'static, ()>) + Send + Sync + 'static,
    ) -> Self {
        self.spawner = Some(Arc::new(spawn));
        self
    }

    /// Makes the pool, which starts to fill to `min_size` in the background.
    ///
    /// ```
    /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// let error = millpond::Pool::builder(buffers).max_size(0).build().unwrap_err();
    /// assert_eq!(error.setting(), "max_size");
    /// ```
    ///
    /// # Errors
    /// Names a setting that cannot work.
    pub fn build(self) -> Result<Pool<R>, BuildError> {
        static UNNAMED: AtomicUsize = AtomicUsize::new(1);
        let mut settings = self.overrides.over(&self.base);
        settings.check()?;
        if settings.name.is_empty() {
            settings.name = format!("pool-{}", UNNAMED.fetch_add(1, Relaxed));
        }
        let shared = Shared::start(self.resource, settings, self.spawner);
        Ok(Pool::start(shared))
    }
}

impl<R> fmt::Debug for Builder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.overrides.over(&self.base))
            .finish_non_exhaustive()
    }
}
