//! The primitives that threads meet on. This crate's unit tests get loom's instead.

#[cfg(not(test))]
pub(crate) use {
    ::oneshot,
    crossbeam_utils::atomic::AtomicCell,
    std::sync::{Mutex, atomic::AtomicU64},
};

#[cfg(test)]
pub(crate) use {
    loom::sync::{Mutex, atomic::AtomicU64},
    stand_in::{AtomicCell, oneshot},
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

    /// The real channel, with a loom operation before each of its own, so that loom tries them
    /// in every order.
    pub(crate) mod oneshot {
        use std::pin::Pin;
        use std::sync::Arc;
        use std::sync::atomic::Ordering::AcqRel;
        use std::task::{Context, Poll};

        use loom::sync::atomic::AtomicU64;

        pub(crate) struct Sender<T>(::oneshot::Sender<T>, Arc<AtomicU64>);
        pub(crate) struct AsyncReceiver<T>(::oneshot::AsyncReceiver<T>, Arc<AtomicU64>);

        pub(crate) fn async_channel<T>() -> (Sender<T>, AsyncReceiver<T>) {
            let ((sender, receiver), turns) =
                (::oneshot::async_channel(), Arc::<AtomicU64>::default());
            (Sender(sender, turns.clone()), AsyncReceiver(receiver, turns))
        }

        impl<T> Sender<T> {
            pub(crate) fn send(self, message: T) -> Result<(), ::oneshot::SendError<T>> {
                self.1.fetch_add(1, AcqRel);
                self.0.send(message)
            }
        }

        impl<T> Future for AsyncReceiver<T> {
            type Output = Result<T, ::oneshot::RecvError>;

            fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
                self.1.fetch_add(1, AcqRel);
                Pin::new(&mut self.0).poll(cx)
            }
        }

        impl<T> Drop for AsyncReceiver<T> {
            fn drop(&mut self) {
                self.1.fetch_add(1, AcqRel);
            }
        }
    }
}
