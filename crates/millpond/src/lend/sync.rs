//! The primitives that threads meet on. This crate's unit tests get loom's instead.

#[cfg(not(test))]
pub(crate) use {
    crossbeam_utils::atomic::AtomicCell,
    std::sync::{Mutex, atomic::AtomicU64},
    // With no weak count, it tells its last owner by a plain load.
    triomphe::Arc,
};

#[cfg(test)]
pub(crate) use {
    loom::sync::{Arc, Mutex, atomic::AtomicU64},
    stand_in::AtomicCell,
};

/// A small number that differs between threads, as far as possible.
#[inline]
pub(crate) fn thread_number() -> usize {
    #[cfg(test)]
    use loom::{lazy_static, thread_local};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    #[cfg(not(test))]
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    #[cfg(test)]
    lazy_static! {
        static ref THREADS: AtomicUsize = AtomicUsize::new(0);
    }
    thread_local! {
        static NUMBER: usize = THREADS.fetch_add(1, Relaxed);
    }
    NUMBER.with(|number| *number)
}

#[cfg(test)]
mod stand_in {
    /// A lock orders its users as the real cell's acquire-release swap does.
    #[derive(Default)]
    pub(crate) struct AtomicCell<T>(loom::sync::Mutex<T>);

    impl<T> AtomicCell<T> {
        pub(crate) fn swap(&self, value: T) -> T {
            std::mem::replace(&mut self.0.lock().unwrap(), value)
        }
    }
}
