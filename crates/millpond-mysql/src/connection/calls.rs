//! A borrower's call, from its text to its last row.

use std::time::{Duration, Instant};

use futures::channel::oneshot;
use millpond::{Condition, Timer};
use millpond_driver::{Attempts, call_span};
use mysql_async::prelude::Queryable;
use mysql_async::{Params, Row};
use tracing::{Instrument, Span};

use super::exchange::{Reply, Request, Want};
use super::link::{Link, Loss, Purpose};
use super::{Connection, Cursor, Raw, Written};
use crate::analysis::{self, Class, Kind, Traits};
use crate::error::{other, server_code};
use crate::session::{Missing, Types};
use crate::{Error, Result};

/// The client cannot show that the server has closed an idle socket. After this long, a lease's
/// first call checks, unless it is one that can simply be repeated.
const IDLE: Duration = Duration::from_millis(80);
/// A read that fails later than this, plus two round trips, was running, and someone has ended it.
const DEAD_ALREADY: Duration = Duration::from_millis(200);
const RECONNECT_LIMIT: Duration = Duration::from_secs(3);
/// A longer text might no longer fit `max_allowed_packet` with other statements in front of it.
const LONGEST_BEHIND: usize = 8 << 10;
/// The server's limit on prepared statements.
const NO_ROOM: u16 = 1461;

/// How a statement is run.
#[derive(Clone)]
pub(crate) enum Input {
    Text,
    Params(Params),
    Batch(Vec<Params>),
}

pub(crate) struct Call<'sql> {
    pub(crate) sql: &'sql [u8],
    /// It is still here after an [`Error::NotConnected`], for another try.
    pub(crate) input: Input,
    pub(crate) want: Want,
    /// The lease ends with this call.
    pub(crate) is_alone: bool,
}

impl Connection {
    /// Runs a statement, and gives its rows to `sink`. Returns a batch's totals, where its last
    /// status lacks them.
    pub(crate) async fn run(
        &mut self,
        call: &mut Call<'_>,
        sink: &mut impl FnMut(Row),
    ) -> Result<Option<Written>> {
        let span = self.span(call.sql);
        let run = async {
            let is_first = !self.ledger.has_run;
            let mut reply = match self.first_exchange(call, is_first).await {
                Err(Error::NotConnected(_)) if self.should_reconnect(is_first) => {
                    Box::pin(self.reconnect()).await?;
                    Box::pin(self.first_exchange(call, false)).await?
                }
                outcome => outcome?,
            };
            loop {
                reply.rows.into_iter().for_each(&mut *sink);
                reply.outcome?;
                if reply.is_set_over || call.want != Want::FirstSet {
                    return Ok(reply.totals);
                }
                reply = self.read_on(call.want).await?;
            }
        };
        run.instrument(span).await
    }

    fn span(&self, sql: &[u8]) -> Span {
        call_span(if self.probe.dialect.is_mariadb { "mariadb" } else { "mysql" }, || {
            let opts = &self.server.opts;
            let address = opts.socket().unwrap_or(opts.ip_or_hostname());
            let operation = analysis::operation(sql, self.probe.dialect);
            (operation, opts.db_name().unwrap_or_default(), address, opts.tcp_port())
        })
    }

    async fn first_exchange(&mut self, call: &mut Call<'_>, is_first: bool) -> Result<Reply> {
        if !self.is_settled() {
            Box::pin(self.catch_up()).await?;
        }
        self.shared.catalogue.update(&mut self.known);
        let class = self.class_of(call);
        if let Some(reason) = class.needs_lease().filter(|_| call.is_alone) {
            return Err(Error::NeedsLease(reason));
        }
        let may_repeat = is_first && class.is_repeatable();
        let must_check = is_first && !may_repeat && self.last_heard.elapsed() >= IDLE;
        let assigns = matches!(call.input, Input::Text)
            && class.has(Traits::ASSIGNS)
            && !class.has(Traits::DIRTY);
        if is_first {
            self.ledger.note_opening(assigns);
        }
        let must_check = must_check
            || !(self.ledger.owed.is_empty() || (assigns && call.sql.len() <= LONGEST_BEHIND));
        if must_check || self.ledger.would_see_foreign_counts(class) || self.guard.minds(class) {
            Box::pin(self.make_way_for(class, must_check)).await?;
        }
        let statement = match &call.input {
            Input::Text => None,
            Input::Params(params) => {
                Some(self.statement(call.sql, class, Some(std::slice::from_ref(params))).await?)
            }
            Input::Batch(batch) => Some(self.statement(call.sql, class, Some(batch)).await?),
        };

        if class.has(Traits::ASSIGNS) {
            self.ledger.note_variables(analysis::variables(call.sql, self.probe.dialect));
        }

        let input = if may_repeat {
            call.input.clone()
        } else {
            std::mem::replace(&mut call.input, Input::Text)
        };
        let (request, class) = match (input, statement) {
            (Input::Params(params), Some(statement)) => {
                (Request::Execute(statement, params), class)
            }
            (Input::Batch(batch), Some(statement)) => {
                let is_bulk = self.probe.dialect.is_mariadb && statement.num_params() > 0;
                (Request::Batch { statement, batch, is_bulk }, class.with_unseen_ids())
            }
            _ => (self.behind_what_is_owed(call.sql), class),
        };
        let sent = may_repeat.then(Instant::now);
        let mut reply = self.send(request, class, call.want).await?;
        if matches!(self.link, Link::Lost(_))
            && reply.rows.is_empty()
            && sent.is_some_and(|sent| sent.elapsed() < DEAD_ALREADY + 2 * self.baseline.round_trip)
        {
            std::mem::replace(&mut reply.outcome, Ok(()))
                .map_err(|it| Error::from(it).before_sending())?;
        }
        Ok(reply)
    }

    /// The request for a text, with the last lease's variables put back in front of it.
    fn behind_what_is_owed(&mut self, sql: &[u8]) -> Request {
        let owed = std::mem::take(&mut self.ledger.owed);
        match self.baseline.putting_back(&owed).filter(|_| !owed.is_empty()) {
            Some(own) => {
                Request::QueryBehind(own.len(), [own.join("; ").as_bytes(), b"; ", sql].concat())
            }
            None => Request::Query(sql.into()),
        }
    }

    fn class_of(&mut self, call: &Call<'_>) -> Class {
        if matches!(call.input, Input::Text) {
            return self.classify(call.sql);
        }
        let version = self.known.version;
        if let Some(&mut (class, _)) = self.statements.class(call.sql).filter(|it| it.1 == version)
        {
            return class;
        }
        let class = self.classify(call.sql);
        self.statements.class(call.sql).into_iter().for_each(|kept| *kept = (class, version));
        class
    }

    /// A statement that behaves as if it were prepared now, for these parameters if they are known.
    pub(super) async fn statement(
        &mut self,
        sql: &[u8],
        class: Class,
        batch: Option<&[Params]>,
    ) -> Result<mysql_async::Statement> {
        let is_write = class.kind == Kind::Write;
        let typed = batch.filter(|_| !self.probe.dialect.is_mariadb);
        // A statement keeps the types that its variables had when it was prepared. And the server
        // refuses even to prepare a write in a read-only transaction.
        let has_variables = self.ledger.traits.intersects(Traits::DIRTY | Traits::ASSIGNS);
        let mut must_be_new = (has_variables && class.has(Traits::NAMES_VARIABLE))
            || (is_write && self.ledger.is_read_only);
        loop {
            let types = typed.map(|it| Types::of(it, is_write));
            let missing = match self.statements.find(sql, types, std::mem::take(&mut must_be_new)) {
                Ok(statement) => return Ok(statement),
                Err(missing) => missing,
            };
            // A prepare can warn too, but the client drops the count.
            self.ledger.has_warnings |= batch.is_none();
            let statement = Box::pin(self.prepare(missing, class)).await?;
            if typed.is_none() || !self.statements.is_borrowed(&statement) {
                return Ok(statement);
            }
        }
    }

    async fn send(&mut self, request: Request, class: Class, want: Want) -> Result<Reply> {
        let is_binary = !matches!(request, Request::Query(_) | Request::QueryBehind(..));
        self.start(request, want, Purpose::Statement)?;
        self.ledger.has_run = true;
        self.cursor =
            Some(Cursor::new(class, Some(is_binary), self.shared.config.statement_timeout));
        match self.wait().await? {
            Reply { has_stopped_short: true, outcome: Err(cause), .. } => {
                Err(Error::NotConnected(cause))
            }
            reply => Ok(reply),
        }
    }

    /// Runs one of the driver's own statements.
    pub(super) async fn control(&mut self, class: Class, sql: impl Into<Vec<u8>>) -> Result<()> {
        self.control_wanting(class, sql, Want::Nothing).await
    }

    pub(super) async fn control_wanting(
        &mut self,
        class: Class,
        sql: impl Into<Vec<u8>>,
        want: Want,
    ) -> Result<()> {
        let sql = sql.into();
        let span = self.span(&sql);
        Ok(self.send(Request::Query(sql), class, want).instrument(span).await?.outcome?)
    }

    /// Goes on with the last statement's reply, or with a read of it that was dropped.
    pub(super) async fn read_on(&mut self, want: Want) -> Result<Reply> {
        if !matches!(self.link, Link::Running(_, Purpose::Reading)) {
            let request = match self.cursor.as_ref().map_or(Some(false), |cursor| cursor.is_binary)
            {
                Some(is_binary) => Request::Continue { is_binary },
                None => Request::SkipUnseen,
            };
            self.start(request, want, Purpose::Reading)?;
        }
        self.wait().await
    }

    fn is_settled(&self) -> bool {
        matches!(self.link, Link::Ready(_)) && self.cursor.is_none() && self.guard.is_settled()
    }

    /// Deals with what earlier calls have left. An error in an unread reply goes to this caller.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        self.skip_reply().await.map_err(|error| match error {
            Error::Client(cause) => Error::Earlier(cause),
            other => other,
        })?;
        self.settle_guard().await.map_err(Error::before_sending)
    }

    pub(super) async fn skip_reply(&mut self) -> Result<()> {
        self.notice_interruption();
        while self.cursor.is_some() || matches!(self.link, Link::Running(_, Purpose::Reading)) {
            self.read_on(Want::Nothing).await?.outcome?;
            self.end_unseen();
        }
        self.link.ready().map(drop)
    }

    /// The client shows that one of its own calls was dropped only until its next command.
    pub(super) fn notice_interruption(&mut self) {
        if matches!(&self.link, Link::Ready(raw) if raw.is_disconnected()) {
            self.lose(Loss::Interrupted);
        }
    }

    /// Books the cursor's statement if the client is left with no status: it has given the
    /// statement's error to a borrower who read the reply without passing through here.
    pub(super) fn end_unseen(&mut self) {
        if matches!(&self.link, Link::Ready(raw) if raw.last_ok_packet().is_none())
            && let Some(cursor) = self.cursor.take_if(|cursor| cursor.is_binary.is_none())
        {
            self.guard.note_error(None);
            self.record(cursor.class, None);
        }
    }

    /// What has to come before a statement of this class.
    async fn make_way_for(&mut self, class: Class, must_check: bool) -> Result<()> {
        if self.guard.minds(class) {
            self.admit(class).await?;
        }
        if must_check || self.ledger.would_see_foreign_counts(class) {
            let request = self.behind_what_is_owed(b"SELECT 1 LIMIT 1");
            let checked =
                async { Ok(self.send(request, Class::ONE_ROW, Want::Nothing).await?.outcome?) };
            checked.await.map_err(Error::before_sending)?;
        }
        Ok(())
    }

    /// Gets ready for a call that is not a borrower's statement.
    pub(super) async fn begin(&mut self, class: Class) -> Result<()> {
        let is_first = !self.ledger.has_run;
        if !self.is_settled() {
            Box::pin(self.catch_up()).await?;
        }
        if is_first {
            self.ledger.note_opening(false);
        }
        let must_check =
            (is_first && self.last_heard.elapsed() >= IDLE) || !self.ledger.owed.is_empty();
        match self.make_way_for(class, must_check).await {
            Err(Error::NotConnected(_)) if self.should_reconnect(is_first) => {
                Box::pin(self.reconnect()).await
            }
            outcome => outcome,
        }
    }

    async fn prepare(&mut self, missing: Missing, class: Class) -> Result<mysql_async::Statement> {
        let mut attempts = Attempts::default();
        loop {
            self.statements.trim();
            let request = Request::Prepare(missing.text.to_vec());
            self.start(request, Want::Nothing, Purpose::Prepare(missing.clone(), class))?;
            let reply = self.wait().await.map_err(Error::before_sending)?;
            let Err(error) = reply.outcome else {
                return Ok(reply.prepared.expect("it was just prepared"));
            };
            if server_code(&error) == Some(NO_ROOM) {
                // The other connections give theirs up as they return, and idle ones by closing.
                self.statements.give_way();
                let others_hold_some = self.server.budget.held() > 0;
                if self.statements.has_some_to_close()
                    || (others_hold_some && attempts.again().await)
                {
                    continue;
                } else if others_hold_some {
                    self.verdict = Some(Condition::RetireAll);
                    return Err(Error::NotConnected(error));
                }
            }
            return Err(Error::from(error).before_sending());
        }
    }

    /// The client's own connection. The session then counts as dirty, and is reset on return.
    ///
    /// The driver cannot see calls made on it: after cancelling one, make no other. The statement
    /// is then left to the server, as under the bare client, and keeps its slot until it ends.
    ///
    /// ```no_run
    /// # async fn demo(lease: &mut millpond_mysql::Connection) -> millpond_mysql::Result<()> {
    /// println!("logged in as {:?}", lease.raw().await?.opts().user());
    /// # Ok(()) }
    /// ```
    pub async fn raw(&mut self) -> Result<&mut Raw> {
        self.begin(Class { traits: Traits::UNCLEAR | Traits::LOOKS_BACK, ..Class::UNKNOWN })
            .await?;
        // The client would find them in its own cache, whatever the borrower does to the session.
        self.statements.forget_all();
        for statement in self.statements.take_those_to_close() {
            Queryable::close(&mut **self.unseen()?, statement).await?;
        }
        self.unseen()
    }

    /// Hands the connection over to the client's own code.
    pub(super) fn unseen(&mut self) -> Result<&mut Raw> {
        self.ledger.has_run = true;
        self.cursor = Some(Cursor::new(Class::UNKNOWN, None, self.shared.config.statement_timeout));
        self.link.ready()
    }

    /// Commits what a lone statement has left open, as returning the lease would roll it back.
    pub(super) async fn settle(&mut self) -> Result<()> {
        match self.ledger.transaction {
            None => Ok(()),
            Some(open) if open.is_explicit || self.probe.autocommit => {
                Err(Error::LeftTransactionOpen)
            }
            Some(_) => self.control(Class::plain(Kind::End), self.baseline.ending(true)).await,
        }
    }

    /// Whether the connection was dead before this lease did anything, so that a new one is as good.
    fn should_reconnect(&self, is_first: bool) -> bool {
        is_first && matches!(self.link, Link::Lost(Loss::Failed)) && self.verdict.is_none()
    }

    /// The new connection serves only this lease. It is then reported broken in the old one's
    /// place, so that the pool checks the others.
    async fn reconnect(&mut self) -> Result<()> {
        self.verdict = Some(Condition::Broken);
        let (shared, (sender, dialled)) = (self.shared.clone(), oneshot::channel());
        // The client needs tokio for this, which the borrower may not be in.
        millpond::spawn_in_background(async move {
            _ = sender.send(Timer::new().timeout(RECONNECT_LIMIT, shared.dial()).await);
        });
        let failed =
            || Error::NotConnected(other("the connection was lost, and no new one came in time"));
        let (dialled, placement) = dialled.await.ok().flatten().ok_or_else(failed)??;
        *self = Self::new(self.shared.clone(), dialled, placement);
        self.verdict = Some(Condition::Broken);
        Ok(())
    }
}

impl Class {
    const ONE_ROW: Self = Self { kind: Kind::Read, traits: Traits::SETS_FOUND_ROWS };

    /// For a statement whose last status need not show the ids that it has made.
    pub(super) fn with_unseen_ids(mut self) -> Self {
        self.traits.set(Traits::SETS_ID, self.has(Traits::INSERTS | Traits::SETS_ID));
        self
    }
}
