//! Starts an exchange, waits for it, and books what it did. Whoever waits for an exchange, the
//! borrower or the pool, it is booked in the same way.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use millpond::Condition;
use millpond_driver::{Sighting, Stall, supervise};
use mysql_async::{DriverError, Error as ClientError};
use sync_wrapper::SyncWrapper;

use super::exchange::{Reply, Request, Want, exchange, is_drained};
use super::inspector::{Action, Question};
use super::{Connection, Raw};
use crate::analysis::{Class, Traits};
use crate::error::{
    READ_ONLY_TRANSACTION, STALE_STATEMENT, host_ability, is_lost, other, server_code,
};
use crate::session::{Missing, Status};
use crate::{Error, Result};

pub(super) enum Link {
    Ready(Raw),
    /// To find this at the start of a call means that the last one was dropped.
    Running(SyncWrapper<BoxFuture<'static, (Raw, Reply)>>, Purpose),
    Lost(Loss),
}

pub(super) enum Purpose {
    /// The cursor's statement.
    Statement,
    /// More of its reply. A later call may take this over.
    Reading,
    Prepare(Missing, Class),
    Ping,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loss {
    Failed,
    /// A call on the client's own connection was dropped, and may still run on the server.
    Interrupted,
    /// The driver has closed it, and nothing is wrong with the others.
    Retired,
}

impl Link {
    pub(super) fn ready(&mut self) -> Result<&mut Raw> {
        match self {
            Self::Ready(raw) => Ok(raw),
            Self::Running(..) | Self::Lost(Loss::Interrupted) => Err(Error::NotConnected(other(
                "an earlier call on this connection was cancelled or timed out; acquire another",
            ))),
            Self::Lost(_) => Err(Error::NotConnected(DriverError::ConnectionClosed.into())),
        }
    }

    /// The connection, which counts as lost until it is put back.
    pub(super) fn take(&mut self) -> Result<Raw> {
        self.ready()?;
        match std::mem::replace(self, Self::Lost(Loss::Failed)) {
            Self::Ready(raw) => Ok(raw),
            _ => unreachable!("it was ready just now"),
        }
    }
}

/// The server may never hear that a connection was lost, and would keep its locks.
impl Drop for Connection {
    fn drop(&mut self) {
        let may_hold_locks = self.ledger.transaction.is_some() || self.ledger.is_dirty();
        if matches!(self.link, Link::Lost(Loss::Failed))
            && may_hold_locks
            && self.baseline.identity.is_some()
        {
            drop(self.ask(Action::EndIdleSession));
        }
    }
}

impl Connection {
    pub(super) fn start(&mut self, request: Request, want: Want, purpose: Purpose) -> Result<()> {
        let raw = self.link.take()?;
        // Its status is that of a ping.
        self.ledger.has_warnings |= matches!(request, Request::SkipUnseen);
        let to_close = match purpose {
            Purpose::Reading => Vec::new(),
            _ => self.statements.take_those_to_close(),
        };
        let future: BoxFuture<'static, _> = Box::pin(exchange(raw, to_close, request, want));
        self.link = Link::Running(SyncWrapper::new(future), purpose);
        Ok(())
    }

    /// Waits for the exchange that is running, on a borrower's behalf.
    pub(super) async fn wait(&mut self) -> Result<Reply> {
        let Link::Running(future, _) = &mut self.link else { unreachable!("one has been started") };
        let limit =
            self.cursor.as_ref().map_or(self.shared.config.statement_timeout, |it| it.time_left);
        let started = (limit != Duration::MAX).then(Instant::now);
        let (monitor, baseline) = (&self.monitor, &self.baseline);
        let look = || monitor.ask(Question::look(baseline));
        let ended = supervise(&mut self.timer, limit, future.get_mut(), look).await;
        if let Some((cursor, started)) = self.cursor.as_mut().zip(started) {
            cursor.time_left = limit.saturating_sub(started.elapsed());
        }
        match ended {
            Ok((raw, reply)) => Ok(self.book(raw, reply)),
            Err(stall) => Err(Box::pin(self.give_up(stall)).await),
        }
    }

    async fn give_up(&mut self, stall: Stall) -> Error {
        let stall = match stall {
            Stall::Overdue(_) => {
                if let Link::Running(_, purpose @ Purpose::Reading) = &mut self.link {
                    *purpose = Purpose::Statement;
                }
                if self.may_be_stopped() {
                    // Until the answer, the stop could still hit a later borrower's statement.
                    let earlier = self.verdict.replace(Condition::Dirty);
                    if self.ask(Action::StopStatement).await != Sighting::Unreachable {
                        (self.verdict, self.ledger.has_warnings) = (earlier, true);
                    }
                }
                Stall::Overdue(self.shared.config.statement_timeout)
            }
            silent => {
                self.abandon();
                silent
            }
        };
        Error::OutcomeUnknown(ClientError::Other(stall.into()))
    }

    /// Closes a silent connection, and frees its locks without waiting for the lease to end.
    pub(super) fn abandon(&mut self) {
        let action =
            if self.may_be_stopped() { Action::EndSession } else { Action::EndIdleSession };
        drop(self.ask(action));
        self.lose(Loss::Failed);
    }

    pub(super) fn lose(&mut self, loss: Loss) {
        self.link = Link::Lost(loss);
        if let Some(cursor) = self.cursor.take() {
            self.record(cursor.class, None);
        }
    }

    pub(super) fn ask(&self, action: Action) -> impl Future<Output = Sighting> + use<> {
        self.monitor.ask(self.question(action))
    }

    pub(super) fn question(&self, action: Action) -> Question {
        let writes_unseen = !self.shared.config.trusts_schema
            && self.cursor.as_ref().is_some_and(|cursor| cursor.class.writes_unseen());
        Question { action, writes_unseen, ..Question::look(&self.baseline) }
    }

    pub(super) fn may_be_stopped(&self) -> bool {
        let in_transaction = (self.ledger.transaction.is_some() && !self.ledger.is_in_doubt)
            || self.guard.is_open()
            || !self.ledger.autocommit;

        match &self.cursor {
            Some(cursor) => cursor.class.may_be_stopped(in_transaction),
            None => matches!(self.link, Link::Running(_, Purpose::Prepare(..))),
        }
    }

    pub(super) fn book(&mut self, mut raw: Raw, reply: Reply) -> Reply {
        self.last_heard = Instant::now();
        let status = raw.last_ok_packet().filter(|_| reply.outcome.is_ok()).map(Status::of);
        let is_over = reply.outcome.is_err() || (status.is_some() && is_drained(&mut raw));
        // A session that still has another borrower's variables must serve no further call.
        let is_lost = reply.has_stopped_short
            || raw.is_disconnected()
            || reply.outcome.as_ref().is_err_and(is_lost);
        let link = if is_lost { Link::Lost(Loss::Failed) } else { Link::Ready(raw) };
        let Link::Running(_, purpose) = std::mem::replace(&mut self.link, link) else {
            return reply;
        };
        if let Err(error) = &reply.outcome {
            self.note_error(error);
        }
        match purpose {
            Purpose::Statement | Purpose::Reading => {
                if let Some(cursor) = self.cursor.take_if(|_| is_over) {
                    self.record(cursor.class, status);
                }
            }
            Purpose::Prepare(missing, class) => match reply.prepared.clone() {
                Some(statement) => {
                    self.statements.insert(missing, statement, (class, self.known.version))
                }
                None => self.record(Class::NONE, None),
            },
            Purpose::Ping => {
                status.into_iter().for_each(|status| self.ledger.confirm(status));
                self.ledger.note_call();
            }
        }
        reply
    }

    pub(super) fn record(&mut self, class: Class, status: Option<Status>) {
        let was_open = self.ledger.transaction.is_some();
        self.ledger.record(class, status);
        if status.is_some() && was_open && self.ledger.transaction.is_none() {
            self.guard.note_end();
        }
        if class.has(Traits::CHANGES_MEANING) {
            self.statements.note_change();
        }
        if class.has(Traits::CHANGES_SCHEMA) {
            self.shared.catalogue.note_ddl();
        }
    }

    pub(super) fn note_error(&mut self, error: &ClientError) {
        let code = server_code(error);
        self.guard.note_error(code);
        if code.is_some_and(|code| STALE_STATEMENT.contains(&code)) {
            self.statements.forget_all();
        }
        let own = self.cursor.as_ref().map_or(Traits::empty(), |it| it.class.traits);
        let may_be_own = self.ledger.is_dirty()
            || (self.ledger.traits | own).intersects(Traits::FORBIDS_WRITES | Traits::OPAQUE);
        if let Some(ability) = host_ability(error)
            && !(code == Some(READ_ONLY_TRANSACTION) && may_be_own)
        {
            self.placement.report(ability);
        }
    }
}
