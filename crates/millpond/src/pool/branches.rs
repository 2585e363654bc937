//! Pools that belong to another, for a backend that has several servers.

use std::sync::{Arc, MutexGuard, PoisonError};

use super::{ClosesOnDrop, Pool};
use crate::lend::Shared;
use crate::observe::Stats;
use crate::resource::Resource;
use crate::settings::Settings;
use crate::state::State;

pub(super) struct Branches<R: Resource> {
    /// Each stays until it has been closed and drained.
    live: Vec<Arc<Shared<R>>>,
    /// What the others counted, so that no sum ever falls.
    gone: Stats,
}

impl<R: Resource> Default for Branches<R> {
    fn default() -> Self {
        Self { live: Vec::new(), gone: Stats::default() }
    }
}

impl<R: Resource> Pool<R> {
    /// Makes another pool with the same settings and spawner, named `this/name`. This pool's
    /// `stats`, `report`, `resize`, `invalidate`, `retain` and `close` cover it too. It has slots
    /// of its own, and closes when it is dropped. A branch's own branches are not covered.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// # let buffers = || millpond::from_fn(|| async { Ok::<_, std::io::Error>(vec![0_u8; 64]) });
    /// let pool = millpond::Pool::builder(buffers()).name("cache").max_size(4).build()?;
    /// let east = pool.branch("east", buffers());
    /// drop(east.acquire().await?);
    /// assert_eq!((east.name(), pool.stats().idle, pool.stats().max_size), ("cache/east", 1, 8));
    /// pool.close().await;
    /// assert!(east.is_closed() && pool.stats().created == 1);
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn branch(&self, name: &str, resource: R) -> Self {
        let name = format!("{}/{name}", self.name());
        let settings = Settings { name, max_size: self.max_size(), ..self.settings().clone() };
        let branch = Self::start(Shared::start(resource, settings, self.shared.spawner.clone()));
        self.forget_drained_branches();
        self.branches().live.push(branch.shared.clone());
        // A `resize` or `close` that was under way may have missed it.
        self.pass_size_to(&branch.shared);
        if self.is_closed() {
            branch.shared.update(State::handle_close);
        }
        branch
    }

    /// Gives a branch this pool's `max_size`, and does so again if a `resize` came in between.
    pub(super) fn pass_size_to(&self, branch: &Arc<Shared<R>>) {
        let mut passed = None;
        while let Some(size) = Some(self.max_size()).filter(|&size| passed != Some(size)) {
            // It cannot fail, since the two have the same limits.
            _ = branch.resize(size);
            passed = Some(size);
        }
    }

    pub(super) fn start(shared: Arc<Shared<R>>) -> Self {
        Self {
            open: Arc::new(ClosesOnDrop { shared: shared.clone(), branches: Default::default() }),
            shared,
        }
    }

    /// This pool and then its branches, which are listed only once it has been dealt with.
    pub(super) fn family(&self) -> impl Iterator<Item = Arc<Shared<R>>> {
        let branches = std::iter::once_with(|| self.branches().live.clone()).flatten();
        std::iter::once(self.shared.clone()).chain(branches)
    }

    pub(super) fn add_branches_to(&self, total: &mut Stats) {
        self.forget_drained_branches();
        let live = {
            let branches = self.branches();
            total.add(&branches.gone);
            branches.live.clone()
        };
        live.iter().for_each(|branch| total.add(&own_stats(branch)));
    }

    pub(super) fn forget_drained_branches(&self) {
        let is_gone =
            |branch: &Arc<Shared<R>>| branch.update(|it| it.is_closed() && it.is_drained());
        for branch in self.family().skip(1).filter(is_gone) {
            let last = Stats { max_size: 0, ..own_stats(&branch) };
            let mut branches = self.branches();
            if let Some(index) = branches.live.iter().position(|it| Arc::ptr_eq(it, &branch)) {
                branches.live.remove(index);
                branches.gone.add(&last);
            }
        }
    }

    fn branches(&self) -> MutexGuard<'_, Branches<R>> {
        self.open.branches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn own_stats<R: Resource>(pool: &Arc<Shared<R>>) -> Stats {
    pool.update(|state| {
        state.count_uses();
        state.stats()
    })
}
