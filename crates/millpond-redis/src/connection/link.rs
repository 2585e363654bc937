//! One socket to one server, with the session on it.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use millpond::{Condition, Timer};
use millpond_driver::Advice;
use redis::{RedisError, RedisResult, Value, cmd};

use super::watchdog::Watchdog;
use crate::analysis::{Answer, Audience, Call, Replies, Request};
use crate::error::{before_sending, in_doubt, not_sent};
use crate::session::Session;
use crate::topology::Site;
use crate::wire::{self, Wire};

/// How long a reply that is already on its way is waited for, after the wait was ended.
const LAST_CHANCE: Duration = Duration::from_millis(400);
/// How long a command that was sent whole, and that nobody waits for, may keep its slot in silence.
const ABANDONED_LIMIT: Duration = Duration::from_secs(2);
/// The same if hanging up would cut it short: it is one of several, half sent, or held back.
const UNFINISHED_LIMIT: Duration = Duration::from_secs(10);

/// How long a reply may take, on top of a few round trips, before other ways are looked for.
const STALL: Duration = Duration::from_millis(200);

const DEPOSED: &str = "the sentinels named another primary";

pub(crate) struct Link {
    wire: Result<Wire, Loss>,
    pub(crate) session: Session,
    pub(crate) site: Site,
    watchdog: Watchdog,
    /// How long the server may hold the replies that it owes, if a command blocks.
    wait: Option<Duration>,
    /// Why the wait has been ended, and how quiet the connection was then.
    ending: Option<(&'static str, Duration)>,
    /// A borrower's reply has just shown the socket to be open.
    pub(crate) just_answered: bool,
}

#[derive(Clone, Copy)]
enum Loss {
    Failed,
    Interrupted,
}

impl Link {
    pub(crate) fn new(wire: Wire, site: Site) -> Self {
        let config = site.config();
        Self {
            wire: Ok(wire),
            session: Session::new(config.login.db(), config.rules.clone()),
            watchdog: Watchdog::new(config.reply_timeout),
            site,
            wait: None,
            ending: None,
            just_answered: false,
        }
    }

    /// Looks over a borrower's call.
    #[inline]
    pub(crate) async fn prepare(&mut self, call: Call<'_>) -> RedisResult<Request> {
        if let Some(request) = Request::if_known(call, &self.session.rules, Audience::Lease)? {
            return Ok(request);
        }
        // Boxed, or every command's future would be as large as this one.
        Box::pin(self.learn(call)).await?;
        Request::new(call, &self.session.rules, Audience::Lease)
    }

    /// An exchange for a borrower.
    #[inline]
    pub(crate) async fn serve(&mut self, request: Request) -> RedisResult<Answer> {
        let _span = self.site.address().span(&request, self.session.database);
        let answer = self.exchange(request, || false).await;
        self.just_answered = true;
        answer
    }

    /// Sends a request and waits for its replies, or until `is_closed`.
    pub(crate) async fn exchange(
        &mut self,
        request: Request,
        is_closed: impl Fn() -> bool,
    ) -> RedisResult<Answer> {
        self.check()?;
        let (mut abandoned, mut replies) = (self.session.owed(), Replies::expect(request.replies));
        let is_unawaited = request.is_unawaited;
        let mut exchange = Exchange { blocks: request.wait.is_some() && !is_unawaited, link: self };
        let link = &mut *exchange.link;
        link.send(request, true);
        link.watchdog.start_waiting();
        let answer = poll_fn(|cx| {
            loop {
                match link.poll_reply(cx)? {
                    Poll::Ready(Some(_)) if abandoned > 0 => abandoned -= 1,
                    Poll::Ready(Some(_)) if is_unawaited => {
                        return Poll::Ready(Ok(Value::Nil.into()));
                    }
                    Poll::Ready(Some(reply)) => {
                        if let Some(answer) = replies.add(reply) {
                            return Poll::Ready(Ok(answer));
                        }
                    }
                    Poll::Ready(None) if link.wait.is_some() && is_closed() => {
                        link.end_wait("the pool was closed");
                    }
                    Poll::Ready(None) => {}
                    Poll::Pending if is_unawaited && link.is_flushed() => {
                        return Poll::Ready(Ok(Value::Nil.into()));
                    }
                    Poll::Pending => return Poll::Pending,
                }
            }
        })
        .await;
        exchange.blocks = false;
        answer
    }

    /// An exchange of the driver's own.
    pub(crate) async fn ask(&mut self, command: &redis::Cmd) -> RedisResult<Value> {
        Ok(self.exchange(Request::own(command), || false).await?.last)
    }

    #[inline]
    fn check(&self) -> RedisResult<()> {
        let when = match (&self.wire, self.ending) {
            (_, Some((reason, _))) => reason,
            (Err(Loss::Failed), _) => "an earlier command failed",
            (Err(Loss::Interrupted), _) => "a blocking command was cancelled",
            _ if self.site.is_deposed() => DEPOSED,
            _ => return Ok(()),
        };
        let problem = format!("this connection closed when {when}; acquire another");
        Err(not_sent(io::ErrorKind::NotConnected, problem))
    }

    /// Queues a request whose replies the caller collects with [`poll_reply`](Self::poll_reply).
    /// The socket `may_follow` that caller to its current-thread runtime.
    pub(crate) fn send(&mut self, request: Request, may_follow: bool) {
        let Ok(wire) = &mut self.wire else { return };
        if self.session.owed() == 0 {
            self.wait = None;
            self.watchdog.start_waiting();
        }
        if let Some(wait) = request.wait {
            self.wait = Some(self.wait.unwrap_or_default().saturating_add(wait));
        }
        self.session.expect(request.replies, &request.steps);
        wire.may_follow = may_follow;
        wire.queue(request.bytes);
    }

    /// The next reply, or `None` about ten times a second while there is none.
    pub(crate) fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Option<Value>>> {
        let Ok(wire) = &mut self.wire else { return Poll::Ready(self.check().map(|()| None)) };
        match wire.poll_reply(cx) {
            Poll::Ready(Ok(mut reply)) => {
                self.session.observe(&mut reply);
                Poll::Ready(Ok(Some(reply)))
            }
            Poll::Ready(Err(error)) => Poll::Ready(Err(self.fail(error))),
            Poll::Pending => {
                let marks = (wire.progress, self.session.received);
                ready!(self.watchdog.poll_tick(marks, self.wait.is_some(), cx));
                // The borrower may be blocking the very runtime that would bring the reply.
                wire.may_follow &= self.watchdog.quiet.is_zero();
                Poll::Ready(self.judge_silence().map(|()| None).map_err(|error| self.fail(error)))
            }
        }
    }

    fn judge_silence(&mut self) -> RedisResult<()> {
        let (quiet, blocks) = (self.watchdog.quiet, self.wait.is_some());
        if !quiet.is_zero() && !blocks && self.is_stalled() {
            self.site.config().is_troubled.store(true, Relaxed);
        }
        if self.site.is_deposed() && !quiet.is_zero() {
            self.end_wait(DEPOSED);
        }
        let limit = match self.ending {
            Some((_, since)) => since + LAST_CHANCE,
            None => self.site.config().reply_timeout.saturating_add(self.wait.unwrap_or_default()),
        };
        if quiet >= limit {
            Err(in_doubt(io::ErrorKind::TimedOut, format_args!("no reply within {limit:?}")))
        } else if self.watchdog.is_lost(&self.site, blocks) {
            Err(in_doubt(io::ErrorKind::TimedOut, "the connection has gone silent"))
        } else {
            Ok(())
        }
    }

    /// Makes the server hang up, without dropping an element that it has already sent.
    fn end_wait(&mut self, reason: &'static str) {
        if let (Ok(wire), None) = (&self.wire, self.ending) {
            wire.stop_sending();
            self.ending = Some((reason, self.watchdog.quiet));
        }
    }

    fn fail(&mut self, error: RedisError) -> RedisError {
        self.wire = Err(Loss::Failed);
        self.site.config().is_troubled.store(true, Relaxed);
        self.ending.map_or(error, |(reason, _)| in_doubt(io::ErrorKind::ConnectionAborted, reason))
    }

    /// Closes the socket, with no doubt cast on the pool's other connections.
    pub(crate) fn hang_up(&mut self) {
        self.wire = Err(Loss::Interrupted);
    }

    /// Whether the watchdog's next tick is still to come, and will wake this task.
    pub(crate) fn will_tick(&mut self, cx: &mut Context<'_>) -> bool {
        self.watchdog.will_tick(cx)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.wire.as_ref().is_ok_and(|wire| wire.is_drained() && wire.is_open())
    }

    fn is_flushed(&self) -> bool {
        self.wire.as_ref().is_ok_and(Wire::is_flushed)
    }

    pub(crate) fn bytes_received(&self) -> u64 {
        self.wire.as_ref().map_or(0, |wire| wire.received)
    }

    /// Whether bytes were arriving at the last tick.
    pub(crate) fn is_receiving(&self) -> bool {
        self.watchdog.quiet.is_zero()
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.watchdog.unanswered >= STALL + 3 * self.site.greeting.round_trip
    }

    /// How long the oldest reply has been awaited, as of the last tick.
    pub(crate) fn unanswered(&self) -> Duration {
        self.watchdog.unanswered
    }

    /// Asks the server about the call's unknown commands, if it may be asked.
    pub(crate) async fn learn(&mut self, call: Call<'_>) -> RedisResult<()> {
        let rules = self.session.rules.clone();
        if self.site.config().is_strict_proxy.load(Relaxed) {
            rules.catalog.forbid();
        }
        let Some(question) = rules.catalog.question(call) else { return Ok(()) };
        let reply = if self.session.stage().is_in_multi || self.session.awaits_change() {
            // Here the question could become part of the borrower's transaction.
            let aside = async {
                let (mut wire, _) = wire::open(self.site.config(), self.site.address()).await?;
                wire.ask([question.clone()]).await
            };
            match Timer::new().timeout(self.site.config().reply_timeout, aside).await {
                Some(Ok([reply])) => reply,
                _ => return Ok(()),
            }
        } else {
            self.ask(&question).await.map_err(before_sending)?
        };
        rules.catalog.learn(&question, &reply);
        Ok(())
    }

    #[inline]
    pub(crate) fn advice(&mut self) -> Advice {
        if let Some(ability) = self.session.host_ability.take() {
            self.site.report(ability);
        }
        self.site.advice()
    }

    pub(crate) fn condition(&mut self) -> Condition {
        let advice = self.advice();
        // That spares the system call at return, and never the one before lending.
        let is_known_open = std::mem::take(&mut self.just_answered);
        match &self.wire {
            _ if advice == Advice::LeaveAll => Condition::RetireAll,
            // Not `Broken`, which would cast doubt on the other connections.
            _ if advice == Advice::Leave || self.ending.is_some() => Condition::Dirty,
            Err(Loss::Interrupted) => Condition::Dirty,
            Err(Loss::Failed) => Condition::Broken,
            Ok(_) if !self.session.is_clean() => Condition::Dirty,
            Ok(wire) if wire.is_drained() && (is_known_open || wire.is_open()) => Condition::Clean,
            Ok(_) => Condition::Broken,
        }
    }

    /// Sends the rest of what a borrower queued, and reads the replies that nobody waited for.
    pub(crate) async fn finish(&mut self) {
        self.watchdog.start_waiting();
        while self.session.owed() > 0 {
            let is_whole = self.is_flushed() && self.session.owed() == 1;
            let is_cut_short = !is_whole || self.watchdog.is_held();
            let limit = if is_cut_short { UNFINISHED_LIMIT } else { ABANDONED_LIMIT };
            match poll_fn(|cx| self.poll_reply(cx)).await {
                Ok(None) if self.watchdog.quiet >= limit => return self.wire = Err(Loss::Failed),
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }

    pub(crate) async fn undo(&mut self) -> RedisResult<()> {
        let undoing = self.session.undoing();
        if self.check().is_ok() && !self.session.is_tainted && !undoing.is_empty() {
            let request =
                Request::new(Call::Pipeline(&undoing), &self.session.rules, Audience::Lease)?;
            self.exchange(request, || false).await?;
        }
        Ok(())
    }

    /// Waits for the server to hang up, so that it never counts this client beside its successor.
    pub(crate) async fn quit(self) {
        if let (Ok(mut wire), false) = (self.wire, self.site.is_deposed()) {
            wire.queue(cmd("QUIT").get_packed_command());
            while wire.reply().await.is_ok_and(|reply| !matches!(reply, Value::ServerError(_))) {}
        }
    }
}

/// Hangs up if it is dropped while a command blocks. Nothing else stops that command.
struct Exchange<'link> {
    link: &'link mut Link,
    blocks: bool,
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if self.blocks {
            self.link.hang_up();
        }
    }
}
