//! What the pool does with a connection between leases: judge, ping, clean and close it.

use std::time::Duration;

use millpond::Condition;
use millpond::Timer;
use millpond_driver::Failover;
use mysql_async::prelude::Queryable;
use mysql_async::{Error, Result};

use super::{Connection, Guard, Health, ROLLBACK};
use crate::kill::Identity;
use crate::sql::Effect;

/// How long the unread rows of a read may take to arrive. Beyond it, reconnecting is cheaper.
const DRAIN_LIMIT: Duration = Duration::from_millis(50);

impl Connection {
    pub(crate) fn condition(&mut self, failover: &Failover, always_reset: bool) -> Condition {
        self.latch_interruption();
        if let Some(class) = self.streaming
            && self.health == Health::Ready
            && !class.effect.is_dirty()
            && !self.has_unread_rows()
        {
            self.streaming = None;
            self.record(class, true, true);
        }
        // Without a cache, the client never closes the statements that it prepares.
        let always_reset = always_reset || self.conn.opts().stmt_cache_size() == 0;
        self.ledger.is_dirty |= always_reset && self.has_run();
        self.ledger.end_lease();
        self.guard = Guard::None;
        self.was_refused_a_write = self.was_refused_a_write && failover.is_demotion(self.connected);
        match self.health {
            _ if self.was_refused_a_write => Condition::RetireAll,
            Health::Dead => Condition::Broken,
            Health::Ready if self.streaming.is_none() && self.ledger.is_clean() => Condition::Clean,
            // An interrupted one is not `Broken`, which would cast doubt on the others.
            Health::Ready | Health::Busy => Condition::Dirty,
        }
    }

    pub(crate) async fn verify(&mut self) -> Result<()> {
        // Not `Busy`: if the pool's own call is cut short, no statement is left to stop.
        self.health = Health::Dead;
        self.conn.ping().await?;
        self.health = Health::Ready;
        Ok(())
    }

    pub(crate) async fn clean(&mut self) -> Result<Condition> {
        if self.health != Health::Ready {
            return Ok(Condition::Dirty);
        }
        self.health = Health::Busy;
        // Anything but a read has work still to do, and gets all of the reset's time.
        let is_read = self.streaming.is_some_and(|class| class.effect == Effect::Read);
        let limit = if is_read { DRAIN_LIMIT } else { Duration::MAX };
        match Timer::new().timeout(limit, self.drain()).await {
            Some(Ok(()) | Err(Error::Server(_))) => {}
            Some(Err(_)) | None => return Ok(Condition::Dirty),
        }
        self.ledger.end_lease();
        self.health = Health::Dead; // Until it is clean, as in `verify`.
        if self.ledger.is_dirty {
            if !self.renew().await? {
                return Ok(Condition::Dirty);
            }
        } else {
            // These keep the statement cache.
            let steps = [
                (&mut self.ledger.in_transaction, ROLLBACK),
                (&mut self.ledger.made_id, "DO LAST_INSERT_ID(0)"),
            ];
            let due: Vec<_> = steps
                .into_iter()
                .filter_map(|(is_due, sql)| std::mem::take(is_due).then_some(sql))
                .collect();
            if !due.is_empty() {
                self.conn.query_drop(due.join(";")).await?;
            }
        }
        self.health = Health::Ready;
        Ok(Condition::Clean)
    }

    pub(crate) fn may_be_running(&self) -> bool {
        self.health == Health::Busy || self.streaming.is_some()
    }

    /// Closes the socket, and says which session may still be running a statement.
    pub(crate) async fn hang_up(mut self, politely: bool) -> Option<Identity> {
        self.latch_interruption();
        if self.health == Health::Busy || (self.health == Health::Ready && self.has_unread_rows()) {
            return self.identity;
        }
        if politely {
            self.conn.close().await;
        }
        None
    }
}
