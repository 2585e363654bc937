//! A pool's lines, and which of them a request joins.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use millpond::Pool;
use millpond_driver::{Follower, Role};
use thread_local::ThreadLocal;

use super::Line;
use crate::Redis;
use crate::analysis::Request;

/// One line uses one host, so a pool for several replicas has this many.
const LINES_TO_SPREAD: usize = 4;
/// The common line's stalled lease, its next one, and the relief line's.
const LEASES_IN_STALL: usize = 3;

pub(crate) struct Lines {
    common: Vec<Arc<Line>>,
    next: AtomicUsize,
    /// A thread that runs a current-thread runtime has a line of its own, whose pump can stay there.
    /// They are numbered, and the pool may have room for only the first few.
    own: ThreadLocal<Option<(usize, Arc<Line>)>>,
    /// Takes the reads while a line is stalled. Whatever stalled it may stall the next write too.
    relief: Arc<Line>,
}

impl Lines {
    pub(crate) fn new(pool: Pool<Redis>) -> Self {
        let config = &pool.resource().config;
        let has_several = config.addresses.len() > 1 || config.service.is_some();
        let count = if config.role == Role::Replica && has_several { LINES_TO_SPREAD } else { 1 };
        let line = || Arc::new(Line::new(pool.clone(), None));
        let (next, own) = Default::default();
        Self { common: (0..count).map(|_| line()).collect(), next, own, relief: line() }
    }

    pub(crate) fn pool(&self) -> &Pool<Redis> {
        &self.relief.pool
    }

    /// Whether one command after another may go to different servers.
    pub(crate) fn spreads(&self) -> bool {
        self.common.len() > 1
    }

    #[inline]
    pub(crate) fn choose(&self, request: &Request) -> &Arc<Line> {
        let common = match &self.common[..] {
            [only] => only,
            lines => &lines[self.next.fetch_add(1, Relaxed) % lines.len()],
        };
        // Whatever any thread sends after a command that nobody waits for must come behind it.
        if request.is_unawaited || common.has_unawaited() {
            common
        } else if common.is_stalled() {
            // On the runtimes' own lines, writes would stall another lease for each.
            if request.has_written { common } else { &self.relief }
        } else {
            match self.own.get_or(|| self.make_own()) {
                Some((number, own)) if *number < most_own_lines(self.pool()) => own,
                _ => common,
            }
        }
    }

    fn make_own(&self) -> Option<(usize, Arc<Line>)> {
        let common = &self.common[0];
        (!self.spreads() && Follower::borrowers_runtime().is_some()).then(|| {
            let number = common.totals.own_lines.fetch_add(1, Relaxed);
            (number, Line::new(self.pool().clone(), Some(common)).into())
        })
    }

    /// Those with a command in flight that nobody waits for.
    pub(crate) fn with_unawaited(&self) -> impl Iterator<Item = &Arc<Line>> {
        self.common.iter().filter(|line| line.has_unawaited())
    }

    /// Has all callers that wait for a shared connection route their requests again.
    pub(crate) fn send_back(&self) {
        let own = self.own.iter().flatten().map(|(_, line)| line);
        let all = self.common.iter().chain(own).chain([&self.relief]);
        all.for_each(|line| line.send_back());
    }
}

/// How many own lines may be in use. Half of the pool is kept for other work, and enough for a stall.
pub(super) fn most_own_lines(pool: &Pool<Redis>) -> usize {
    let size = pool.max_size();
    (size / 2).min(size.saturating_sub(LEASES_IN_STALL))
}
