//! The item: a connection that sees each statement start and end.

mod between_leases;
mod socket;

use std::fmt;
use std::time::Instant;

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, QueryResult, Result, TextProtocol};

use crate::error::{casts_doubt, is_lost, is_read_only, other};
use crate::kill::Identity;
use crate::ledger::{Ledger, Status};
use crate::session::Baseline;
use crate::sql::{self, Class};
use socket::Socket;

/// Ignores the server's `completion_type`.
pub(crate) const ROLLBACK: &str = "ROLLBACK AND NO CHAIN NO RELEASE";

/// An exclusive connection, with the query methods of [`Queryable`] under the same names.
///
/// # Cancel safety
/// If a call is dropped midway, its statement may or may not take effect. Every later call on
/// the lease fails, and on return the connection is closed and the statement stopped. Reading
/// from [`Rows`](crate::Rows) may be dropped safely: the next call skips what is left.
pub struct Connection {
    conn: Socket,
    health: Health,
    pub(crate) ledger: Ledger,
    /// A statement whose rows the borrower reads without passing through here.
    streaming: Option<Class>,
    pub(crate) guard: Guard,
    was_refused_a_write: bool,
    baseline: Baseline,
    identity: Option<Identity>,
    pub(crate) host: usize,
    connected: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Ready,
    /// A call has started. To find this at any other time means that it was dropped, and the
    /// client would hand its result to the next one.
    Busy,
    Dead,
}

/// The state of a [`Transaction`](crate::Transaction).
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Guard {
    None,
    Open,
    Dropped,
}

/// How much of a statement's reply its call has read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    Whole,
    /// The status is only that of the last of several executions.
    Batch,
    FirstPacket,
}

impl Connection {
    pub(crate) fn new(
        conn: Conn,
        host: usize,
        identity: Option<Identity>,
        baseline: Baseline,
    ) -> Self {
        Self {
            conn: Socket::new(conn),
            health: Health::Ready,
            ledger: Ledger::default(),
            streaming: None,
            guard: Guard::None,
            was_refused_a_write: false,
            baseline,
            identity,
            host,
            connected: Instant::now(),
        }
    }

    /// The client's own connection. The session then counts as dirty, and is reset on return.
    ///
    /// The driver cannot see calls made on it: after cancelling one, make no other. Its `Debug`
    /// prints the password.
    ///
    /// # Cancel safety
    /// As for any other call, since the session may be reset first.
    pub async fn raw(&mut self) -> Result<&mut Conn> {
        self.begin(Class::UNKNOWN).await?;
        self.health = Health::Ready;
        self.ledger.record(Class::UNKNOWN, None, self.autocommit());
        self.streaming = Some(Class::UNKNOWN);
        Ok(&mut self.conn)
    }

    pub(crate) fn conn(&self) -> &Conn {
        &self.conn
    }

    pub(crate) fn conn_mut(&mut self) -> &mut Conn {
        &mut self.conn
    }

    pub(crate) fn classify(&self, sql: &[u8]) -> Class {
        sql::classify(sql, self.baseline.probe.dialect)
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.baseline.probe.writable
    }

    pub(crate) fn autocommit(&self) -> bool {
        self.baseline.probe.autocommit
    }

    /// Starts a call, which [`end`](Self::end) or [`end_unseen`](Self::end_unseen) must finish.
    pub(crate) async fn begin(&mut self, class: Class) -> Result<&mut Conn> {
        self.latch_interruption();
        match self.health {
            Health::Ready => self.health = Health::Busy,
            Health::Busy => {
                return Err(other(
                    "an earlier call on this connection was cancelled; acquire another",
                ));
            }
            Health::Dead => return Err(mysql_async::DriverError::ConnectionClosed.into()),
        }
        if self.streaming.is_some()
            || self.guard == Guard::Dropped
            || self.ledger.must_reset_before(class.peek)
        {
            // Boxed, or every call's future would be as large as this one.
            if let Err(error) = Box::pin(self.catch_up(class)).await {
                return self.end_unseen(Err(error));
            }
        }
        Ok(&mut self.conn)
    }

    async fn catch_up(&mut self, class: Class) -> Result<()> {
        self.drain().await?;
        if self.guard == Guard::Dropped {
            self.conn.query_drop(ROLLBACK).await?;
            (self.guard, self.ledger.in_transaction) = (Guard::None, false);
        }
        if self.ledger.must_reset_before(class.peek) {
            let renewed = self.renew().await;
            if !matches!(renewed, Ok(true)) {
                // A session that is half set up must not serve the lease's next call.
                self.health = Health::Dead;
                return Err(renewed
                    .err()
                    .unwrap_or_else(|| other("the session's database or role is gone")));
            }
        }
        Ok(())
    }

    pub(crate) fn end<T>(
        &mut self,
        class: Class,
        reading: Reading,
        outcome: Result<T>,
    ) -> Result<T> {
        if outcome.is_ok() && reading == Reading::FirstPacket && self.has_unread_rows() {
            self.streaming = Some(class);
        } else {
            self.record(class, outcome.is_ok(), reading != Reading::Whole);
        }
        self.end_unseen(outcome)
    }

    /// Finishes a call that ran no statement.
    pub(crate) fn end_unseen<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if self.health == Health::Busy {
            self.health = Health::Ready;
        }
        if let Err(error) = &outcome {
            if is_lost(error) || self.conn.is_disconnected() {
                self.health = Health::Dead;
            }
            self.ledger.is_dirty |= casts_doubt(error);
            self.was_refused_a_write |= is_read_only(error);
        }
        outcome
    }

    fn record(&mut self, class: Class, succeeded: bool, may_hide_ids: bool) {
        let status = self.conn.last_ok_packet().filter(|_| succeeded).map(|packet| Status {
            in_transaction: packet.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS),
            warned: packet.warnings() > 0,
            // The end of a result set, as after `RETURNING`, has neither an id nor a row count.
            may_have_made_id: may_hide_ids
                || packet.last_insert_id().is_some()
                || packet.affected_rows() == 0,
        });
        self.ledger.record(class, status, self.autocommit());
    }

    /// The client shows a cancel in calls that bypass this type only until its next command.
    fn latch_interruption(&mut self) {
        if self.health == Health::Ready && self.conn.is_disconnected() {
            self.health = Health::Busy;
        }
    }

    fn has_unread_rows(&mut self) -> bool {
        !QueryResult::<TextProtocol>::new(&mut *self.conn).is_empty()
    }

    /// Reads what the borrower left unread. An error among it goes to whoever calls.
    async fn drain(&mut self) -> Result<()> {
        let Some(class) = self.streaming else { return Ok(()) };
        let drained = if self.has_unread_rows() {
            // Only the client knows if the rows are text or binary. It skips them before a command.
            self.conn.ping().await
        } else {
            QueryResult::<TextProtocol>::new(&mut *self.conn).drop_result().await
        };
        self.streaming = None;
        self.record(class, drained.is_ok(), true);
        drained
    }

    async fn renew(&mut self) -> Result<bool> {
        let was_writable = self.is_writable();
        let is_like_new = self.baseline.renew(&mut self.conn).await?;
        // A write refused during raw access goes unseen, but a reset always follows that.
        self.was_refused_a_write |= was_writable && !self.is_writable();
        self.ledger = Ledger::default();
        Ok(is_like_new)
    }

    /// Whether the client's last status belongs to this lease.
    pub(crate) fn has_run(&self) -> bool {
        self.ledger.has_run() || self.streaming.is_some()
    }
}

/// The client's `Debug` would print the password.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.conn.id())
            .field("health", &self.health)
            .finish_non_exhaustive()
    }
}
