//! Waits for the server: notices a silent connection, and stops a statement that nobody waits for.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, join, select};
use millpond::Timer;
use millpond_driver::{GRACE, Monitor, Sighting, Stall, stop_after_grace, supervise};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_postgres::error::SqlState;

use super::cancel_token::{Cancel, CancelToken};
use super::dial::{Route, Server};
use super::inspector::{Action, Identity, Inspector};
use crate::wire::{Pump, Status, Uploads};

const CANCEL_CODE: [u8; 4] = 80_877_102_u32.to_be_bytes();
/// The limit on each half of a cancel request: connecting, and the server's confirmation.
const CANCEL_LIMIT: Duration = Duration::from_secs(3);

/// How long a statement may outlast its cancel requests, where nobody can see its session.
const BLIND_LIMIT: Duration = Duration::from_secs(4);

/// What becomes of a request whose caller has left, once it has outlasted its grace.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    RunsOn,
    Stopped,
    StoppedUnlessWriting,
}

/// The socket, and the ways to find out what is going on at its other end.
pub(crate) struct Line {
    pub(crate) pump: Pump,
    timer: Timer,
    pub(super) contact: Contact,
    /// Whether a cancel request may be on its way.
    pub(super) is_stopping: bool,
    /// If the lease has given one out.
    pub(super) token: Option<CancelToken>,
}

/// How to get at the session from outside.
pub(super) struct Contact {
    pub(super) server: Arc<Server>,
    route: Route,
    /// `None` if each transaction may have another session.
    identity: Option<Identity>,
    key: Vec<u8>,
    monitor: Arc<Monitor<Inspector>>,
    is_pooled: bool,
    uploads: Uploads,
    /// Locked while a cancel request is on its way.
    cancelling: Arc<Mutex<Cancels>>,
}

/// The cancel requests for the statement in flight.
#[derive(Default)]
struct Cancels {
    sent: usize,
    has_unconfirmed: bool,
}

impl Line {
    pub(super) fn new(
        pump: Pump,
        server: Arc<Server>,
        route: Route,
        identity: Option<Identity>,
        is_pooled: bool,
    ) -> Self {
        let inspector = || Inspector { server: server.clone(), address: route.address, is_pooled };
        let (monitor, key) =
            (server.monitors.at(route.address, inspector), pump.wire().key.clone());
        let (uploads, cancelling) = (pump.uploads(), Arc::default());
        let contact =
            Contact { server, route, identity, key, monitor, is_pooled, uploads, cancelling };
        Self { pump, timer: Timer::new(), contact, is_stopping: false, token: None }
    }

    /// Forgets what the token has asked of earlier calls.
    pub(super) fn start_call(&self) {
        self.token.iter().for_each(|token| _ = token.0.send_replace(Cancel::No));
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.token.as_ref().is_some_and(|token| *token.0.borrow() != Cancel::No)
    }

    /// Runs one of the client's calls. If `is_last` holds of its output, the rest of the reply is
    /// read too: an error comes before the status of its transaction. The call comes pinned, since each
    /// layer that took it by value would keep room for it twice.
    pub(super) async fn wait<T>(
        &mut self,
        limit: Duration,
        call: Pin<&mut impl Future<Output = T>>,
        is_last: fn(&T) -> bool,
    ) -> Result<T, Stall> {
        let Self { pump, timer, contact, is_stopping, token } = self;
        let call = async {
            let output = pump.drive(call).await;
            if is_last(&output) {
                pump.drain().await;
            }
            output
        };
        let outcome = {
            let call = pin!(call);
            let call = pin!(match token {
                None => Either::Left(call),
                Some(token) =>
                    Either::Right(Box::pin(contact.stop_if_asked(token, is_stopping, call))),
            });
            supervise(timer, limit, call, || contact.look()).await
        };
        if let Err(Stall::Silent) = outcome {
            self.pump.wire().lose(Stall::Silent);
        }
        outcome
    }

    /// Waits for the end of whatever is in flight. Afterwards no cancel request can hit a statement.
    pub(super) async fn drain(&mut self, fate: Fate) {
        let Self { pump, timer, contact, is_stopping, .. } = self;
        let is_blind = fate != Fate::RunsOn && contact.identity.is_none();
        let limit = if is_blind { BLIND_LIMIT } else { Duration::MAX };
        let draining = supervise(timer, limit, pump.drain(), || contact.look());
        *is_stopping |= fate != Fate::RunsOn;
        let outcome = match fate {
            Fate::RunsOn => draining.await,
            _ => stop_after_grace(draining, || contact.stop(fate)).await.0,
        };
        if outcome.is_err() {
            pump.wire().lose(Stall::Silent);
        }
        let cancels = std::mem::take(&mut *contact.cancelling.lock().await);
        let mut wire = pump.wire();
        // A pooler may confirm a request before it has passed it on. Only the statement's error
        // shows that one has arrived.
        let arrived = usize::from(wire.error == Some(SqlState::QUERY_CANCELED));
        if cancels.has_unconfirmed || (contact.is_pooled && cancels.sent > arrived) {
            wire.lose("a cancel request is unaccounted for, and could hit a later statement");
        }
        *is_stopping = false;
    }

    /// Ends the session of a lost connection, whose server may not know and would keep its locks.
    pub(super) fn end_lost_session(&mut self, fate: Fate) {
        let wire = self.pump.wire();
        let is_at_work = wire.status != Status::Idle || wire.is_busy();
        let is_silent = wire.loss().is_some_and(|loss| loss == Stall::Silent.to_string());
        let may_end = fate != Fate::RunsOn || !wire.is_busy() || is_silent;
        // After an error that closed the connection, the server knows.
        if wire.loss().is_some() && is_at_work && may_end && wire.error.is_none() {
            drop(self.contact.ask(Action::EndSession));
            self.contact.identity = None;
        }
    }
}

impl Contact {
    fn ask(&self, action: Action) -> impl Future<Output = Sighting> + use<> {
        self.monitor.ask((self.identity.clone(), action))
    }

    /// A server that is still receiving a large request also waits for its client.
    fn look(&self) -> impl Future<Output = Sighting> + use<> {
        let is_receiving = self.uploads.may_be_under_way();
        self.ask(Action::Look).map(move |sighting| match sighting {
            Sighting::Idle if is_receiving => Sighting::Unclear,
            other => other,
        })
    }

    /// Sees a call to its end, and stops its statement once the token asks for that.
    async fn stop_if_asked<T>(
        &self,
        CancelToken(state): &CancelToken,
        is_stopping: &mut bool,
        mut call: Pin<&mut impl Future<Output = T>>,
    ) -> T {
        let asking = async { _ = state.subscribe().wait_for(|&it| it != Cancel::No).await };
        if let Either::Right((output, _)) = select(pin!(asking), call.as_mut()).await {
            return output;
        }
        *is_stopping = true;
        // The steps of a stream may each end within the grace.
        let first = async {
            let is_due = matches!(*state.borrow(), Cancel::Asked(at) if at.elapsed() >= GRACE);
            if is_due {
                state.send_replace(Cancel::Sent);
                self.stop(Fate::Stopped).await;
            }
        };
        join(stop_after_grace(call, || self.stop(Fate::Stopped)), first).await.0.0
    }

    async fn stop(&self, fate: Fate) {
        if fate == Fate::StoppedUnlessWriting
            && self.ask(Action::LookForWrites).await == Sighting::Running
        {
            return;
        }
        let mut cancels = self.cancelling.clone().lock_owned().await;
        let (server, mut route, key) = (self.server.clone(), self.route, self.key.clone());
        // In the background, since a socket is made within tokio and the caller may leave.
        millpond::spawn_in_background(async move {
            let mut timer = Timer::new();
            let Some(Ok(mut stream)) = timer.timeout(CANCEL_LIMIT, server.reach(&mut route)).await
            else {
                return;
            };
            let request = async {
                let length = (8 + key.len() as u32).to_be_bytes();
                stream.write_all(&[&length, &CANCEL_CODE[..], &key].concat()).await?;
                stream.flush().await?;
                // The server closes the socket once it has signalled the session.
                _ = stream.read_u8().await;
                io::Result::Ok(())
            };
            cancels.sent += 1;
            cancels.has_unconfirmed |= timer.timeout(CANCEL_LIMIT, request).await.is_none();
        });
        // The lock is free again once that task has ended.
        drop(self.cancelling.lock().await);
    }
}
