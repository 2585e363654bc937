//! The settings, their defaults and their limits.

#[cfg(feature = "serde")]
mod load;

use std::time::Duration;

/// The largest `max_size`. Shrinking gives up slots one at a time.
const MOST_SLOTS: usize = 1_000_000;

/// Calls `$then!` with the one table of settings. A row has the name, the type that the builder's
/// method takes, the type of the field, and the default.
macro_rules! with_settings {
    ($then:ident) => {
        $then! {
            /// The name in errors, reports, traces and metrics. Default: `pool-1`, `pool-2`, ...
            name(impl Into<String>): String = String::new(),
            /// The most items, counting those being made or closed. Default: 16.
            max_size(usize): usize = 16,
            /// The fewest items, leased ones included. Default: 0.
            min_size(usize): usize = 0,
            /// The limit on a whole `acquire`. Default: 3 s.
            acquire_timeout(Duration): Duration = Duration::from_secs(3),
            /// Once creates have failed for this long and the pool has no item, callers fail at
            /// once, while the pool keeps trying. Zero suits a cache. Default: `acquire_timeout`.
            outage_timeout(Duration): Option<Duration> = None,
            /// Closes an item this long after its return, down to `min_size`. Default: 200 s.
            idle_timeout(Duration): Duration = Duration::from_secs(200),
            /// No older item is lent. Each item's is up to 10% shorter. Default: 30 min.
            max_lifetime(Duration): Duration = Duration::from_secs(30 * 60),
            /// An item made or pinged this recently is lent without a ping. Zero pings before
            /// every use. Default: 500 ms.
            ping_window(Duration): Duration = Duration::from_millis(500),
            /// The limit on `ping`, `reset` and `close`. Default: 1 s.
            ping_timeout(Duration): Duration = Duration::from_secs(1),
            /// Pings an idle item this long after its last ping. Default: 60 s.
            keepalive(Duration): Duration = Duration::from_secs(60),
            /// The limit on `create`. Default: 5 s.
            create_timeout(Duration): Duration = Duration::from_secs(5),
            /// The most `create` calls at a time. Default: 8.
            max_concurrent_creates(usize): usize = 8,
            /// The most waiters; one more is refused at once. Default: 100,000.
            max_waiters(usize): usize = 100_000,
            /// A lease held this long gets one `tracing` warning. Default: 30 s.
            hold_warning(Duration): Duration = Duration::from_secs(30),
        }
    };
}
pub(crate) use with_settings;

macro_rules! define_settings {
    ($($(#[$doc:meta])* $key:ident($argument:ty): $type:ty = $default:expr,)*) => {
        /// All settings as one value, for [`Builder::settings`](crate::Builder::settings).
        /// `Duration::MAX` means never.
        ///
        /// With the `serde` feature it deserializes from any subset of its fields, with
        /// durations such as `"500ms"`, `"3s"`, `"30min"` or `"never"`.
        ///
        /// ```
        /// let mut settings = millpond::Settings::default();
        /// settings.max_size = 4;
        /// # let buffers = millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
        /// let pool = millpond::Pool::builder(buffers).settings(settings).build()?;
        /// assert_eq!(pool.stats().max_size, 4);
        /// # Ok::<_, millpond::BuildError>(())
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[$doc])* pub $key: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}
with_settings!(define_settings);

impl Settings {
    pub(crate) fn check(&self) -> Result<(), BuildError> {
        self.check_max_size(self.max_size)?;
        for (setting, count) in [
            ("max_concurrent_creates", self.max_concurrent_creates),
            ("max_waiters", self.max_waiters),
        ] {
            require(count > 0, setting, || "must be at least 1".into())?;
        }
        for (setting, span) in [
            ("acquire_timeout", self.acquire_timeout),
            ("max_lifetime", self.max_lifetime),
            ("ping_timeout", self.ping_timeout),
            ("keepalive", self.keepalive),
            ("create_timeout", self.create_timeout),
            ("hold_warning", self.hold_warning),
        ] {
            require(span >= Duration::from_millis(1), setting, || {
                format!("is {span:?}, but must be at least 1ms (Duration::MAX means never)")
            })?;
        }
        Ok(())
    }

    pub(crate) fn check_max_size(&self, max_size: usize) -> Result<(), BuildError> {
        require((1..=MOST_SLOTS).contains(&max_size), "max_size", || {
            format!("is {max_size}, but must be from 1 to {MOST_SLOTS}")
        })?;
        require(self.min_size <= max_size, "min_size", || {
            format!("is {}, which is above a max_size of {max_size}", self.min_size)
        })
    }
}

fn require(
    holds: bool,
    setting: &'static str,
    problem: impl FnOnce() -> String,
) -> Result<(), BuildError> {
    if holds { Ok(()) } else { Err(BuildError { setting, problem: problem() }) }
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} {problem}")]
pub struct BuildError {
    setting: &'static str,
    problem: String,
}

impl BuildError {
    /// The name of the setting at fault.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}
