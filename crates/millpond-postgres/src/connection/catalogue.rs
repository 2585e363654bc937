//! Reads the catalogue for the pool, and follows what any connection has read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond::Timer;

use super::line::Fate;
use super::link::Link;
use crate::analysis::Effects;
use crate::session::{Checksums, Code, Schema, Search};

/// Behind a pooler in transaction mode, nothing else would end a wait on a silent connection.
const READING_LIMIT: Duration = Duration::from_secs(10);

/// A lease has no cache while the catalogue is unread. After this many calls, it does not wait for
/// a connection to come back and do that.
const EARLY_CALLS: usize = 32;

impl Link {
    /// A loss shows in the next `condition`.
    pub(super) async fn read_catalogue(&mut self) {
        self.reads_catalogue = false;
        let (started, (edition, before)) =
            (Instant::now(), self.shared.schema.edition_and_checksums());
        let reading = Timer::new().timeout(READING_LIMIT, self.read_since(before)).await;
        let (took, (checksums, code)) = match reading {
            Some(_) if self.line.pump.wire().loss().is_some() => return,
            Some(reading) => (started.elapsed(), reading),
            None => {
                self.line.pump.wire().lose("reading the catalogue took too long");
                self.line.end_lost_session(Fate::Stopped);
                // Most likely it was held up by a lock, so the pause need not be that of a slow one.
                (READING_LIMIT / 10, ([before[0], None], None))
            }
        };
        self.shared.schema.note_reading(edition, checksums, code, took);
    }

    async fn read_since(&mut self, before: Checksums) -> (Checksums, Option<Code>) {
        // This rolls back what the lease has left open.
        _ = self.ping().await;
        let mut checksums = [None; 2];
        for (checksum, sql) in checksums.iter_mut().zip([Schema::CHECKSUM, Search::CHECKSUM]) {
            _ = self.ask(sql, |row| *checksum = row.get(0).and_then(|it| it.parse().ok())).await;
        }
        if checksums == before || checksums[1].is_none() {
            return (checksums, None);
        }
        let mut search = Search::default();
        match self.ask(Search::QUERY, |row| search.add(&row)).await {
            Ok(()) => (checksums, Some(search.finish(&self.shared.config.setup.join("\n")))),
            // So the next reading tries again.
            Err(_) => ([checksums[0], None], None),
        }
    }

    fn read_catalogue_elsewhere(&self) {
        let shared = self.shared.clone();
        millpond::spawn_in_background(async move {
            let (limit, mut timer) = (shared.config.settings.create_timeout, Timer::new());
            if let Some(Ok(mut link)) = timer.timeout(limit, Self::open(shared)).await {
                link.read_catalogue().await;
                timer.timeout(limit, link.quit()).await;
            }
        });
    }

    /// Takes over what the pool has learnt, and makes up for what ran while that was not known.
    pub(super) fn follow_catalogue(&mut self) {
        let (version, mut is_new) = (self.shared.schema.version(), false);
        if std::mem::replace(&mut self.schema_version, version) != version {
            self.forget_statements();
            let before = std::mem::replace(&mut self.code, self.shared.schema.code());
            is_new = !Arc::ptr_eq(&before, &self.code);
        }
        if !self.code.is_settled {
            self.lease.early_calls += 1;
            if self.lease.early_calls > EARLY_CALLS && self.shared.schema.claim_reading() {
                self.read_catalogue_elsewhere();
            }
        }
        let (missed, has_run) = (self.code.anywhere, self.lease.has_run);
        if self.shared.config.has_transaction_pooler {
            // Any client may have had the session. A remedy that the server refuses must not keep a
            // new connection from finding that out.
            let missed =
                if self.code.is_settled || self.has_served { missed } else { Effects::empty() };
            self.line.pump.wire().cleanup.effects =
                missed | self.shared.schema.share(self.lease.effects);
        } else if (is_new || !(self.code.is_settled || has_run))
            && (self.has_served || has_run)
            && !missed.is_empty()
        {
            let mut wire = self.line.pump.wire();
            wire.cleanup.effects |= missed;
            wire.owed.cleaning |= !has_run;
            if has_run {
                self.lease.effects |= missed & Effects::SETS_SCOPE_LATE;
            }
            wire.is_spent |= missed.contains(Effects::LASTS);
            if wire.is_spent && !has_run {
                wire.lose("a function may have left something that no cleaning undoes");
            }
        }
    }
}
