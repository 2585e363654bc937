//! Reads the catalogue for the pool, and follows what any connection has read.

use std::future::pending;
use std::time::{Duration, Instant};

use millpond::Timer;

use super::line::Fate;
use super::link::Link;
use crate::Error;
use crate::analysis::Effects;
use crate::session::{Checksums, Finding, Schema, Search};

/// Behind a pooler in transaction mode, nothing else would end a wait on a silent connection.
const READING_LIMIT: Duration = Duration::from_secs(10);
/// Compiling these queries takes longer than running them, and the URL's limit is the borrowers'.
const SETTINGS: &str = "SET LOCAL jit = off; SET LOCAL statement_timeout = 0;";
/// Only the first reading can tell whether a used session is fit for another lease. One that
/// has waited this long for it is closed.
const FIRST_READING_WAIT: Duration = Duration::from_secs(1);
/// A lease has no cache while a reading is due. After this many calls, it does not wait for
/// a connection to come back and make it.
const EARLY_CALLS: usize = 32;

impl Link {
    /// Whether it has to make a reading, or wait for the first, before it is lent again.
    pub(super) fn needs_reading(&self) -> bool {
        self.catalogue_turn.is_some()
            || (self.has_served && self.code.edition == 0 && self.shared.schema.code().edition == 0)
    }

    /// A loss shows in the next `condition`.
    pub(super) async fn read_catalogue(&mut self) {
        let started = Instant::now();
        let found = Timer::new().timeout(READING_LIMIT, self.read_or_wait(started)).await;
        if found.is_none() {
            self.line.pump.wire().lose("reading the catalogue took too long");
            self.line.end_lost_session(Fate::Stopped);
        }
        if let Some(reading) = self.catalogue_turn.take() {
            let found = found.flatten().filter(|_| self.line.pump.wire().loss().is_none());
            let (checksums, finding) = found.unwrap_or((reading.before, Finding::Nothing));
            reading.finish(checksums, finding, started.elapsed());
        }
    }

    async fn read_or_wait(&mut self, started: Instant) -> Option<(Checksums, Finding)> {
        // This rolls back what the lease has left open.
        if self.ping().await.is_err() {
            self.catalogue_turn = None;
            return None;
        }
        while self.needs_reading() {
            if let Some(reading) = &self.catalogue_turn {
                return Some(self.read_since(reading.before).await);
            } else if started.elapsed() > FIRST_READING_WAIT {
                self.line.pump.wire().is_spent = true;
                break;
            }
            Timer::new().timeout(FIRST_READING_WAIT / 200, pending::<()>()).await;
            self.catalogue_turn = self.shared.schema.claim_reading();
        }
        None
    }

    async fn read_since(&mut self, before: Checksums) -> (Checksums, Finding) {
        let mut checksums = [None; 2];
        for (checksum, sql) in checksums.iter_mut().zip([Schema::CHECKSUM, Search::CHECKSUM]) {
            let sql = format!("{SETTINGS} {sql}");
            _ = self.ask(&sql, |row| *checksum = row.get(0).and_then(|it| it.parse().ok())).await;
        }
        if checksums == before && checksums[1].is_some() {
            return (checksums, Finding::Same);
        }
        let (mut search, sql) = (Search::default(), format!("{SETTINGS} {}", Search::QUERY));
        let finding = match self.ask(&sql, |row| search.add(&row)).await {
            Ok(()) => Finding::New(search.finish(&self.shared.config.setup.join("\n"))),
            Err(Error::Client(_)) => Finding::Refused,
            Err(_) => Finding::Nothing,
        };
        (checksums, finding)
    }

    fn read_catalogue_elsewhere(&self) {
        let Some(reading) = self.shared.schema.claim_reading() else { return };
        let shared = self.shared.clone();
        millpond::spawn_in_background(async move {
            let (limit, mut timer) = (shared.config.settings.create_timeout, Timer::new());
            if let Some(Ok(mut link)) = timer.timeout(limit, Self::open(shared)).await {
                link.catalogue_turn = Some(reading);
                link.read_catalogue().await;
                timer.timeout(limit, link.quit()).await;
            }
        });
    }

    /// Takes over what the pool has learnt, and makes up for what ran while that was not known.
    pub(super) fn follow_catalogue(&mut self) {
        let (version, edition) = (self.shared.schema.version(), self.code.edition);
        if std::mem::replace(&mut self.schema_version, version) != version {
            self.forget_statements();
            self.code = self.shared.schema.code();
        }
        if self.code.is_stand_in {
            self.lease.early_calls += 1;
            // Ever more seldom, since the server may have no connection to spare.
            if self.lease.early_calls >= EARLY_CALLS && self.lease.early_calls.is_power_of_two() {
                self.read_catalogue_elsewhere();
            }
        }
        let (is_new, has_run) = (self.code.edition != edition, self.lease.has_run);
        if self.shared.config.has_transaction_pooler {
            // Any client may have had the session. Before the first reading, the server could refuse a remedy.
            let missed = if self.code.edition == 0 { Effects::empty() } else { self.code.missed() };
            self.line.pump.wire().cleanup.remedies.effects =
                missed | self.shared.schema.share(self.lease.effects);
        } else if (is_new || (self.code.is_stand_in && !has_run)) && (self.has_served || has_run) {
            let (missed, mut wire) = (self.code.missed(), self.line.pump.wire());
            wire.cleanup.remedies.effects |= missed;
            wire.owed.cleaning |= !has_run && !missed.is_empty();
            if has_run {
                self.lease.effects |= missed & Effects::SETS_SCOPE_LATE;
            }
            // The second is a new tenant on the pool's first lease.
            wire.is_spent |= (is_new && missed.contains(Effects::LASTS)) || self.code.edition == 0;
            if wire.is_spent && !has_run {
                wire.lose("a function may have left something that no cleaning undoes");
            }
        }
    }
}
