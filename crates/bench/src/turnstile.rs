//! The least that a fair pool has to do: a count and a queue of wakers under one lock. It has no
//! items or timeouts, and a cancelled waiter would lose its turn for good.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use tokio::task::yield_now;

use crate::harness::{Entrant, On};

struct Turnstile {
    free: usize,
    waiters: VecDeque<(Waker, &'static Turn)>,
}

#[derive(Default)]
#[repr(align(128))]
struct Turn(AtomicBool);

async fn enter(turnstile: &Mutex<Turnstile>, turn: &'static Turn) {
    let mut is_queued = false;
    poll_fn(|cx| {
        if !is_queued {
            let (waker, mut turnstile) = (cx.waker().clone(), turnstile.lock().unwrap());
            if turnstile.free > 0 {
                turnstile.free -= 1;
                return Poll::Ready(());
            }
            turn.0.store(false, Ordering::Relaxed);
            turnstile.waiters.push_back((waker, turn));
            is_queued = true;
        }
        if turn.0.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

fn leave(turnstile: &Mutex<Turnstile>) {
    let mut turnstile = turnstile.lock().unwrap();
    let Some((waker, turn)) = turnstile.waiters.pop_front() else { return turnstile.free += 1 };
    drop(turnstile);
    turn.0.store(true, Ordering::Release);
    waker.wake();
}

pub fn entrant(load: (On, usize), size: usize) -> Entrant {
    let turnstile = Arc::new(Mutex::new(Turnstile { free: size, waiters: VecDeque::new() }));
    Entrant::looping("a bare queue", load, move |count| {
        // Leaked, so that a wait counts no references.
        let (turnstile, turn) = (turnstile.clone(), &*Box::leak(Box::default()));
        Box::pin(async move {
            for _ in 0..count {
                enter(&turnstile, turn).await;
                yield_now().await;
                leave(&turnstile);
            }
        })
    })
}
