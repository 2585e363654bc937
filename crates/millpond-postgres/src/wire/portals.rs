//! Named portals. The client has them only in transactions of its own, which the driver does not use.

use std::sync::Weak;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Pump;
use super::messages::put;
use super::pump::{SharedWire, lock};

/// Closes its portal when it is dropped, with the next request.
pub(crate) struct PortalName {
    /// Its own among all connections, so that another lease cannot take it for one of that lease's.
    pub(crate) id: u32,
    wire: Weak<SharedWire>,
}

impl Pump {
    pub(crate) fn name_portal(&self) -> PortalName {
        static NAMED: AtomicU32 = AtomicU32::new(0);
        PortalName { id: NAMED.fetch_add(1, Relaxed), wire: self.downgrade() }
    }
}

impl PortalName {
    /// For when a new connection may have stood in.
    pub(crate) fn move_to(&mut self, pump: &Pump) {
        self.wire = pump.downgrade();
    }
}

impl Drop for PortalName {
    fn drop(&mut self) {
        if let Some(wire) = self.wire.upgrade() {
            put(&mut lock(&wire).closes, b'C', &[b"P", &name(self.id)]);
        }
    }
}

/// As the protocol has it, with its terminator.
pub(super) fn name(id: u32) -> Vec<u8> {
    format!("millpond_{id}\0").into()
}
