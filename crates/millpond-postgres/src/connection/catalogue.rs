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
/// Compiling these queries takes longer than running them, and the URL's limits are the borrowers'.
const SETTINGS: &str =
    "SET LOCAL jit = off; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '1s';";
/// Lost races, lack of resources, locks, cancels, and objects that are dropped meanwhile.
const PASSING_ERRORS: [&str; 5] = ["40", "53", "55", "57", "XX"];
/// Once a pool has waited this long for a reading that says which used sessions it may lend, it
/// closes them instead.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A lease has no cache while a reading is due. After this many calls, it does not wait for
/// a connection to come back and make it.
const EARLY_CALLS: usize = 32;

impl Link {
    /// Whether it has to make a reading, or wait for one, before it is lent again.
    pub(super) fn needs_reading(&self) -> bool {
        self.catalogue_turn.is_some() || self.awaited_for().is_some()
    }

    fn awaited_for(&self) -> Option<Duration> {
        // Behind a pooler in transaction mode, closing would not end a session.
        let may_wait =
            self.code.is_awaited && self.has_served && !self.shared.config.has_transaction_pooler;
        may_wait.then(|| self.shared.schema.awaited_for()).flatten()
    }

    /// A loss shows in the next `condition`.
    pub(super) async fn read_catalogue(&mut self) {
        let started = Instant::now();
        let found = Timer::new().timeout(READING_LIMIT, self.read_or_wait()).await;
        let found = found.unwrap_or_else(|| {
            self.line.pump.wire().lose("reading the catalogue took too long");
            self.line.end_lost_session(Fate::Stopped);
            let before = self.catalogue_turn.as_ref()?.before;
            // It may always take that long, so a pool that knows no better has to guess.
            Some((before, if self.code.is_stand_in { Finding::Unreadable } else { Finding::Same }))
        });
        if let (Some(reading), Some((checksums, finding))) = (self.catalogue_turn.take(), found) {
            reading.finish(checksums, finding, started.elapsed());
        }
    }

    async fn read_or_wait(&mut self) -> Option<(Checksums, Finding)> {
        // This rolls back what the lease has left open.
        self.ping().await.ok()?;
        loop {
            if let Some(reading) = &self.catalogue_turn {
                let found = self.read_since(reading.before).await;
                if matches!(found.1, Finding::Nothing) {
                    self.line.pump.wire().is_spent |= self.awaited_for().is_some();
                }
                return Some(found);
            } else if self.awaited_for()? > LONGEST_WAIT {
                self.line.pump.wire().is_spent = true;
                return None;
            }
            Timer::new().timeout(LONGEST_WAIT / 200, pending::<()>()).await;
            self.catalogue_turn = self.shared.schema.claim_reading();
        }
    }

    async fn read_since(&mut self, before: Checksums) -> (Checksums, Finding) {
        let mut checksums = [None; 2];
        for (checksum, sql) in checksums.iter_mut().zip([Schema::CHECKSUM, Search::CHECKSUM]) {
            let sql = format!("{SETTINGS} {sql}");
            let asked =
                self.ask(&sql, |row| *checksum = row.get(0).and_then(|it| it.parse().ok())).await;
            if asked.is_err_and(|error| may_pass(&error)) {
                return (before, Finding::Nothing);
            }
        }
        if checksums == before && checksums[1].is_some() {
            return (checksums, Finding::Same);
        }
        let (mut search, sql) = (Search::default(), format!("{SETTINGS} {}", Search::QUERY));
        let finding = match self.ask(&sql, |row| search.add(&row)).await {
            Ok(()) => Finding::New(search.finish(&self.shared.config.setup.join("\n"))),
            Err(error) if may_pass(&error) => Finding::Nothing,
            Err(_) => Finding::Unreadable,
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
            // Any client may have had the session.
            self.line.pump.wire().cleanup.remedies.effects =
                self.code.missed() | self.shared.schema.share(self.lease.effects);
        } else if (is_new || (self.code.is_stand_in && !has_run)) && (self.has_served || has_run) {
            let (missed, mut wire) = (self.code.missed(), self.line.pump.wire());
            wire.cleanup.remedies.effects |= missed;
            wire.owed.cleaning |= !has_run && !missed.is_empty();
            if has_run {
                self.lease.effects |= missed & Effects::SETS_SCOPE_LATE;
            }
            wire.is_spent |= (is_new && self.must_close_after(self.code.anywhere))
                || (self.code.is_awaited && !has_run);
        }
    }

    pub(super) fn must_close_after(&self, effects: Effects) -> bool {
        // A guess has them all, and is no reason to close every connection.
        effects.contains(Effects::LASTS)
            || (!self.code.is_guess && self.shared.lessons.lacks_remedy_for(effects))
    }
}

fn may_pass(error: &Error) -> bool {
    let is_passing = |code: &str| PASSING_ERRORS.iter().any(|class| code.starts_with(class));
    !matches!(error, Error::Client(_)) || error.code().is_some_and(|code| is_passing(code.code()))
}
