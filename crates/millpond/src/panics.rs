//! Keeps a panic in the user's code from unwinding through the pool's.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs code that may panic, such as a waker, a tracing subscriber or a metrics recorder. The
/// panic hook has reported a panic by the time that this returns `None`.
#[inline]
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(code)).ok()
}
