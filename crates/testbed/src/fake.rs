use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use millpond::{CloseReason, Condition, Resource};

/// A resource that follows a script, and counts its items on its own side. Clones share both.
#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<Backend>>);

#[derive(Default)]
struct Backend {
    usual: [Act; 4],
    next: [VecDeque<Act>; 4],
    calls: [usize; 4],
    made: usize,
    silent_below: usize,
    live: usize,
    peak: usize,
    closes: Vec<(usize, CloseReason, Instant)>,
}

/// One of the resource's async methods.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Call {
    Create,
    Ping,
    Reset,
    Close,
}

/// What a call does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Act {
    #[default]
    Succeed,
    Take(Duration),
    BlockThread(Duration),
    Fail(FakeError),
    Hang,
    Panic,
}

/// The fake's error.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum FakeError {
    #[error("connection refused")]
    Refused,
    #[error("wrong password")]
    WrongPassword,
}

/// The fake's item.
pub struct Item {
    /// Counts up from zero.
    pub id: usize,
    /// What `condition` says of it, or `None` to panic there.
    pub condition: Option<Condition>,
    /// What `finish` does next, as if its borrower had left work running.
    pub unfinished: Option<Act>,
    _alive: Alive,
}

/// Counts from the start of `create` until the item is dropped.
struct Alive(Fake);

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.backend().live -= 1;
    }
}

impl Fake {
    fn backend(&self) -> MutexGuard<'_, Backend> {
        self.0.lock().unwrap()
    }

    /// Sets what every such call does from now on.
    pub fn always(&self, call: Call, act: Act) {
        self.backend().usual[call as usize] = act;
    }

    /// Scripts one call, ahead of the usual act.
    pub fn once(&self, call: Call, act: Act) {
        self.backend().next[call as usize].push_back(act);
    }

    /// Makes the pings of all existing items hang.
    pub fn silence_existing(&self) {
        let mut backend = self.backend();
        backend.silent_below = backend.made;
    }

    /// How many such calls have started.
    pub fn calls(&self, call: Call) -> usize {
        self.backend().calls[call as usize]
    }

    /// Items that exist or are being made.
    pub fn live(&self) -> usize {
        self.backend().live
    }

    /// The highest that [`live`](Self::live) has been.
    pub fn peak(&self) -> usize {
        self.backend().peak
    }

    /// The id and reason of each `close` so far.
    pub fn closes(&self) -> Vec<(usize, CloseReason)> {
        self.backend().closes.iter().map(|&(id, reason, _)| (id, reason)).collect()
    }

    /// When each `close` began.
    pub fn close_times(&self) -> Vec<Instant> {
        self.backend().closes.iter().map(|&(.., at)| at).collect()
    }

    /// Whether no pool holds a clone of it any longer.
    pub fn is_released(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    async fn perform(&self, call: Call) -> Result<(), FakeError> {
        let act = {
            let mut backend = self.backend();
            backend.calls[call as usize] += 1;
            backend.next[call as usize].pop_front().unwrap_or(backend.usual[call as usize])
        };
        act.perform().await
    }
}

impl Act {
    async fn perform(self) -> Result<(), FakeError> {
        match self {
            Act::Succeed => {}
            Act::Take(span) => crate::sleep(span).await,
            Act::BlockThread(span) => std::thread::sleep(span),
            Act::Fail(error) => return Err(error),
            Act::Hang => std::future::pending().await,
            // Unwinds without the panic hook, whose backtrace would take the test's time.
            Act::Panic => std::panic::resume_unwind(Box::new("scripted panic")),
        }
        Ok(())
    }
}

impl Resource for Fake {
    type Item = Item;
    type Error = FakeError;

    async fn create(&self) -> Result<Item, FakeError> {
        let alive = {
            let mut backend = self.backend();
            backend.live += 1;
            backend.peak = backend.peak.max(backend.live);
            Alive(self.clone())
        };
        self.perform(Call::Create).await?;
        let mut backend = self.backend();
        backend.made += 1;
        let (id, condition) = (backend.made - 1, Some(Condition::Clean));
        Ok(Item { id, condition, unfinished: None, _alive: alive })
    }

    async fn ping(&self, item: &mut Item) -> Result<(), FakeError> {
        self.perform(Call::Ping).await?;
        if item.id < self.backend().silent_below {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    fn condition(&self, item: &mut Item) -> Condition {
        item.condition.unwrap_or_else(|| std::panic::resume_unwind(Box::new("scripted panic")))
    }

    async fn finish(&self, item: &mut Item) {
        _ = item.unfinished.take().unwrap_or_default().perform().await;
    }

    async fn reset(&self, item: &mut Item) -> Result<Condition, FakeError> {
        self.perform(Call::Reset).await?;
        item.condition = Some(Condition::Clean);
        Ok(Condition::Clean)
    }

    async fn close(&self, item: Item, reason: CloseReason) {
        self.backend().closes.push((item.id, reason, Instant::now()));
        _ = self.perform(Call::Close).await;
    }

    fn on_error(&self, _: &mut Item, error: &FakeError) -> Condition {
        if *error == FakeError::Refused { Condition::Broken } else { Condition::Clean }
    }

    fn is_permanent(&self, error: &FakeError) -> bool {
        *error == FakeError::WrongPassword
    }
}
