//! Who belongs to a cluster.
//!
//! A dead node stays listed for a while, and meanwhile its address may be given to somebody else's
//! server, as happens under Kubernetes. That one must get no commands, and not be asked for the map.

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use super::Address;

#[derive(Default)]
pub(crate) struct Roster(RwLock<Members>);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Members {
    pub(crate) addresses: HashSet<Address>,
    /// Empty if the nodes cannot be told apart by `CLUSTER MYID`.
    pub(crate) ids: HashSet<String>,
}

impl Roster {
    pub(crate) fn replace(&self, members: Members) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = members;
    }

    pub(crate) fn has_ids(&self) -> bool {
        !self.members().ids.is_empty()
    }

    /// Whether the node with this id is at a member's address without being one. An address that is
    /// not listed came from a member's redirect, and is trusted.
    pub(crate) fn is_stranger(&self, address: &Address, id: &str) -> bool {
        let members = self.members();
        members.addresses.contains(address) && !members.ids.is_empty() && !members.ids.contains(id)
    }

    fn members(&self) -> RwLockReadGuard<'_, Members> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}
