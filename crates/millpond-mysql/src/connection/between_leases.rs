//! What the pool does with a connection between leases: judge, ping, finish, clean and close it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::FutureExt;
use millpond::{Condition, Timer};
use millpond_driver::{Ability, Advice, Sighting, stop_after_grace, supervise};
use mysql_async::prelude::Queryable;

use super::exchange::{Request, Want, is_drained};
use super::inspector::{Action, Question};
use super::link::{Link, Loss, Purpose};
use super::{Connection, Guard, Raw};
use crate::analysis::Traits;
use crate::session::{Ledger, Status, unless_refused};
use crate::{Error, Result};

const LONGEST_READING: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) const FORGET_ID: &str = "DO LAST_INSERT_ID(0)";
/// The same, and clears the warnings, which MariaDB does only for a statement that reads a table.
/// It leaves both row counts as they are on a new connection.
/// The sleep takes up a `KILL QUERY` that came just after its statement had ended.
const FORGET_ID_AND_WARNINGS: &str = "SELECT LAST_INSERT_ID(0), SLEEP(0) FROM (SELECT 1) t LIMIT 1";

impl Connection {
    pub(crate) fn condition(&mut self) -> Condition {
        self.notice_interruption();
        if self.ledger.has_run || self.statements.is_in_use() {
            self.end_lease();
        }
        self.shared.catalogue.update(&mut self.known);
        if self.surprises != self.known.surprises {
            self.surprises = self.known.surprises;
            self.ledger.traits.set(Traits::DIRTY, self.ledger.is_used);
        }
        let is_done = self.cursor.is_none()
            && self.catalogue_turn.is_none()
            && !self.statements.has_some_to_close();
        if is_done && !self.ledger.undo.is_empty() && self.baseline.can_put_back_in_passing() {
            self.ledger.leave_undo_to_next_lease();
        }
        let is_clean = is_done && self.ledger.is_clean();
        let own = match (&self.link, self.placement.advice()) {
            (_, Advice::LeaveAll) => Condition::RetireAll,
            (Link::Lost(Loss::Failed), _) => Condition::Broken,
            (Link::Ready(_), Advice::Stay) if is_clean => Condition::Clean,
            _ => Condition::Dirty,
        };
        own.max(self.verdict.unwrap_or(Condition::Clean))
    }

    fn end_lease(&mut self) {
        // The client's own code has read this reply to its end, so that needs no task.
        if let Link::Ready(raw) = &mut self.link
            && is_drained(raw)
            && let Some(status) = raw.last_ok_packet().map(Status::of)
            && let Some(cursor) = self.cursor.take()
        {
            self.record(cursor.class, Some(status));
        }
        if self.shared.config.reset_after_every_lease {
            self.ledger.traits |= Traits::DIRTY;
        }
        if self.baseline.keeps_history {
            self.ledger.traits |= Traits::DIRTY | Traits::LASTING;
        }
        if self.cursor.is_none() {
            self.guard = Guard::default();
        }
        self.ledger.end_lease();
        self.statements.end_lease();
        self.shared.search();
        if self.catalogue_turn.is_none() {
            self.catalogue_turn = self.shared.catalogue.turn(self.last_heard);
        }
    }

    pub(crate) async fn verify(&mut self) -> Result<()> {
        let mut raw = self.link.take()?;
        raw.ping().await?;
        (self.link, self.last_heard) = (Link::Ready(raw), Instant::now());
        self.ledger.set_counts_foreign(true);
        Ok(())
    }

    /// Sees the borrower's last statement to its end, and reads the catalogue if it has the turn.
    pub(crate) async fn finish(&mut self) {
        self.notice_interruption();
        while matches!(self.link, Link::Running(..)) || self.cursor.is_some() {
            Box::pin(self.finish_exchange()).await;
            self.end_lease();
        }
        if matches!(self.link, Link::Lost(Loss::Interrupted)) {
            Box::pin(self.wait_until_gone()).await;
            self.link = Link::Lost(Loss::Retired);
        }
        if self.catalogue_turn.is_some() {
            Box::pin(self.read_catalogue()).await;
        }
    }

    async fn finish_exchange(&mut self) {
        if !matches!(self.link, Link::Running(..)) {
            let request = self.cursor.as_ref().and_then(|cursor| cursor.is_binary);
            let request =
                request.map_or(Request::SkipUnseen, |is_binary| Request::Continue { is_binary });
            if self.start(request, Want::Nothing, Purpose::Reading).is_err() {
                return self.cursor = None;
            }
        }
        let stop = self.question(Action::StopStatement);
        let may_be_stopped = self.may_be_stopped() && stop.session.is_some();
        let Link::Running(future, _) = &mut self.link else { return };
        let (monitor, baseline) = (&self.monitor, &self.baseline);
        let look = || monitor.ask(Question::look(baseline));
        let call = supervise(&mut self.timer, Duration::MAX, future.get_mut(), look);

        let may_hit_later = AtomicBool::new(false);
        let note = |seen| _ = may_hit_later.fetch_or(seen == Sighting::Unreachable, Relaxed);
        let (ended, was_stopped) = match may_be_stopped {
            true => stop_after_grace(call, || monitor.ask(stop.clone()).map(note)).await,
            false => (call.await, false),
        };
        let Ok((raw, reply)) = ended else { return self.abandon() };
        let was_prepare = self.cursor.is_none();
        self.book(raw, reply);
        self.end_unseen();
        self.ledger.has_warnings |= was_stopped || was_prepare;
        if may_hit_later.into_inner() && matches!(self.link, Link::Ready(_)) {
            self.lose(Loss::Retired);
        }
    }

    /// The socket is closed, as the bare client would have done. The server notices in its own time.
    async fn wait_until_gone(&mut self) {
        let mut pause = Duration::from_millis(10);
        while self.ask(Action::Look).await == Sighting::Running {
            self.timer.timeout(pause, std::future::pending::<()>()).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn read_catalogue(&mut self) {
        let Some(turn) = self.catalogue_turn.take() else { return };
        let (monitor, baseline) = (self.monitor.clone(), self.baseline.clone());
        let look = || monitor.ask(Question::look(&baseline));
        let reading = async {
            if self.clean().await? == Condition::Clean {
                let (mut raw, config) = (self.link.take()?, &self.shared.config);
                if let Some(in_use) =
                    turn.read(&mut raw, self.probe.dialect.is_mariadb, config).await?
                {
                    self.server.budget.set(self.baseline.statement_limit, in_use);
                }
                self.ledger.has_warnings = true;
                self.ledger.transaction = (!self.probe.autocommit).then(Default::default);
                self.link = Link::Ready(raw);
                self.condition();
                self.clean().await?;
            }
            Ok::<_, Error>(())
        };
        // If it fails, the connection is left lost, and the pool hears of that.
        _ = supervise(&mut Timer::new(), LONGEST_READING, reading, look).await;
    }

    pub(crate) async fn clean(&mut self) -> Result<Condition> {
        let must_close = self.ledger.traits.contains(Traits::LASTING)
            || self.verdict.is_some()
            || self.placement.advice() != Advice::Stay;
        if must_close || !matches!(self.link, Link::Ready(_)) {
            return Ok(self.condition().max(Condition::Dirty));
        }
        let mut raw = self.link.take()?;
        if self.ledger.is_dirty() || !self.tidy(&mut raw).await? {
            // A plain rollback is refused in an XA transaction, which a reset could spoil.
            let is_in_xa = self.ledger.may_be_in_xa()
                && unless_refused(raw.query_drop(self.baseline.ending(false)).await)?.is_none();
            let renewed = match is_in_xa {
                true => None,
                false => {
                    Box::pin(self.baseline.renew(&mut raw, self.ledger.traits, &self.server.resets))
                        .await?
                }
            };
            let Some(probe) = renewed else {
                (self.link, self.verdict) = (Link::Ready(raw), Some(Condition::Dirty));
                return Ok(Condition::Dirty);
            };
            // A write that was refused during raw access went unseen.
            if probe.is_read_only && !self.probe.is_read_only {
                self.placement.report(Ability::Reads);
            }
            self.statements.clear();
            // A reset takes up the server's current defaults, as a new session would.
            (self.ledger, self.probe) = (Ledger::new(probe.autocommit), probe);
        }
        (self.link, self.last_heard) = (Link::Ready(raw), Instant::now());
        Ok(self.condition())
    }

    /// Cleans in one round trip at most, and keeps the statement cache. False if it takes a reset.
    async fn tidy(&mut self, raw: &mut Raw) -> Result<bool> {
        self.ledger.undo.append(&mut self.ledger.owed);
        let Some(putting_back) = self.baseline.putting_back(&self.ledger.undo) else {
            return Ok(false);
        };
        for statement in self.statements.take_those_to_close() {
            raw.close(statement).await?;
        }
        if self.ledger.is_clean() {
            return Ok(true);
        }
        // A rollback warns of tables that it could not restore.
        let may_warn = self.ledger.has_warnings || self.ledger.transaction.is_some();
        let rollback = self.ledger.transaction.map(|_| self.baseline.ending(false));
        let last = if may_warn {
            Some(FORGET_ID_AND_WARNINGS)
        } else {
            self.ledger.made_id.then_some(FORGET_ID)
        };
        let steps = rollback.into_iter().chain(putting_back.iter().map(String::as_str));
        let steps: Vec<_> = steps.chain(last).collect();
        for sql in self.baseline.batched(&steps) {
            if unless_refused(raw.query_drop(sql).await)?.is_none() {
                return Ok(false);
            }
        }
        self.ledger.note_tidied(self.probe.autocommit);
        self.ledger.set_counts_foreign(!may_warn);
        Ok(true)
    }

    pub(crate) async fn quit(mut self) {
        if let Ok(raw) = self.link.take() {
            raw.socket.close().await;
            self.link = Link::Lost(Loss::Retired);
        }
    }
}
