//! Puts a pool together.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::future::BoxFuture;

use crate::shared::{Shared, Spawner};
use crate::{BuildError, Pool, Resource, Settings};

/// The settings of a pool to be, from [`Pool::builder`]. `Duration::MAX` means never.
#[must_use = "call `build` to get the pool"]
pub struct Builder<R> {
    resource: R,
    pub(crate) settings: Settings,
    spawner: Option<Spawner>,
}

impl<R: Resource> Builder<R> {
    pub(crate) fn new(resource: R) -> Self {
        Self { resource, settings: Settings::default(), spawner: None }
    }

    /// Replaces all settings. Call it before the methods that set one.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Runs the resource's async calls on an executor of your choice.
    ///
    /// `spawn` is called from any thread, so it must own a handle to its executor, unlike
    /// `tokio::spawn`. It must not block. The executor must outlive the
    /// pool, and be one that the resource works on: the MySQL and Redis drivers need tokio.
    pub fn spawner(
        mut self,
        spawn: impl Fn(BoxFuture<'static, ()>) + Send + Sync + 'static,
    ) -> Self {
        self.spawner = Some(Box::new(spawn));
        self
    }

    /// Makes the pool, which starts to fill to `min_size` in the background.
    ///
    /// # Errors
    /// Names a setting that cannot work.
    pub fn build(mut self) -> Result<Pool<R>, BuildError> {
        static UNNAMED: AtomicUsize = AtomicUsize::new(1);
        self.settings.check()?;
        if self.settings.name.is_empty() {
            self.settings.name = format!("pool-{}", UNNAMED.fetch_add(1, Relaxed));
        }
        Ok(Pool::new(Shared::start(self.resource, self.settings, self.spawner)))
    }
}

impl<R> fmt::Debug for Builder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
