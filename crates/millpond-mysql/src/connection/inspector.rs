//! Looks at sessions and stops their statements, from a host's one extra connection.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use millpond_driver::Sighting;
use mysql_async::prelude::Queryable;
use mysql_async::{DriverError, Error, IoError, Result, Row};

use super::raw::Socket;
use crate::error::{is_lost, server_code};
use crate::session::{Baseline, Identity, all_roll_back, ask, text};

/// The only error that shows a session to be gone.
const UNKNOWN_THREAD: u16 = 1094;

/// How long it is remembered whether all tables can roll back.
const MEMORY: Duration = Duration::from_secs(3);

pub(super) struct Inspector(
    pub(super) Box<dyn Fn() -> BoxFuture<'static, Result<Socket>> + Send + Sync>,
);

/// The extra connection.
pub(super) struct Lookout {
    socket: Socket,
    identity: Option<Identity>,
    all_roll_back: Option<(Instant, bool)>,
}

#[derive(Clone)]
pub(super) struct Question {
    pub(super) session: Option<Identity>,
    pub(super) action: Action,
    /// Its statement may write any table, so it is left to run unless all of them can roll back.
    pub(super) writes_unseen: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Look,
    StopStatement,
    EndSession,
    /// The same, unless it is running a statement, which would be left half done.
    EndIdleSession,
}

impl millpond_driver::Inspector for Inspector {
    type Connection = Lookout;
    type Question = Question;

    async fn connect(&self) -> std::result::Result<Self::Connection, Sighting> {
        let connecting = async {
            let mut socket = self.0().await?;
            let [rows] = ask(&mut socket, [Identity::QUERY]).await?;
            let identity = Identity::read(rows, &socket);
            Ok(Lookout { socket, identity, all_roll_back: None })
        };
        connecting.await.map_err(|error: Error| match error {
            Error::Io(IoError::Io(error)) if is_out_of_reach(error.kind()) => Sighting::Unreachable,
            Error::Driver(DriverError::ConnectionClosed) => Sighting::Unreachable,
            _ => Sighting::Unclear,
        })
    }

    async fn answer(&self, lookout: &mut Lookout, questions: &[Question]) -> Option<Vec<Sighting>> {
        let ids = questions.iter().filter_map(|it| Some(format!(",{}", it.session.as_ref()?.id)));
        let listing = format!(
            "SELECT id, command, state, info IS NULL FROM information_schema.processlist WHERE id IN (0{}) LIMIT 1000",
            ids.collect::<String>()
        );
        let [listed] = ask(&mut lookout.socket, [&listing]).await.ok()?;
        let mut sightings = Vec::new();
        for question in questions {
            let action = lookout.safe_action(question).await.ok()?;
            let socket = &mut lookout.socket;
            sightings.push(match (&question.session, &lookout.identity) {
                // An id is used again by another run of the server, and by any other server.
                (Some(session), Some(own)) if session.server != own.server => Sighting::Elsewhere,
                (Some(session), Some(own)) => match session.is_of_same_run(own) {
                    Some(true) => act(socket, session.id, action, listed.as_deref()).await.ok()?,
                    Some(false) => Sighting::Gone,
                    None => Sighting::Unclear,
                },
                _ => Sighting::Unclear,
            });
        }
        Some(sightings)
    }

    fn is_misplaced(&self, lookout: &Lookout, question: &Question) -> bool {
        let both = question.session.as_ref().zip(lookout.identity.as_ref());
        both.is_some_and(|(session, own)| session.server != own.server)
    }
}

impl Question {
    pub(super) fn look(at: &Baseline) -> Self {
        Self { session: at.identity.clone(), action: Action::Look, writes_unseen: false }
    }
}

impl Lookout {
    /// What was asked for, or the nearest thing that leaves no write half done.
    async fn safe_action(&mut self, question: &Question) -> Result<Action> {
        let milder = match question.action {
            Action::StopStatement if question.writes_unseen => Action::Look,
            Action::EndSession if question.writes_unseen => Action::EndIdleSession,
            harmless => return Ok(harmless),
        };
        let is_safe = match self.all_roll_back {
            Some((read_at, is_safe)) if read_at.elapsed() < MEMORY => is_safe,
            _ => {
                let is_safe = all_roll_back(&mut self.socket).await?;
                self.all_roll_back.insert((Instant::now(), is_safe)).1
            }
        };
        Ok(if is_safe { question.action } else { milder })
    }
}

async fn act(
    socket: &mut Socket,
    id: u64,
    action: Action,
    listed: Option<&[Row]>,
) -> Result<Sighting> {
    let row = listed.into_iter().flatten().find(|row| text(row, 0).parse() == Ok(id));
    let statements: &[_] = match (action, row) {
        (Action::EndIdleSession, Some(row)) if is_idle(row) => &["KILL"],
        (Action::Look | Action::EndIdleSession, Some(row)) => {
            return Ok(if is_idle(row) { Sighting::Idle } else { Sighting::Running });
        }
        (Action::EndIdleSession, None) => return Ok(Sighting::Unclear),
        // Inside another definer's trigger, a session is missing from the list. Asking for its plan
        // harms nothing, and tells that from its end. Each server knows one of these.
        (Action::Look, None) => &["SHOW EXPLAIN FOR", "EXPLAIN FOR CONNECTION"],
        (Action::StopStatement, _) => &["KILL QUERY"],
        (Action::EndSession, _) => &["KILL"],
    };
    for statement in statements {
        match socket.query_drop(format!("{statement} {id}")).await {
            Err(error) if is_lost(&error) => return Err(error),
            Err(error) if server_code(&error) == Some(UNKNOWN_THREAD) => return Ok(Sighting::Gone),
            _ => {}
        }
    }
    Ok(Sighting::Running)
}

/// A server that is stuck writing to a quiet connection is not being heard.
fn is_idle(row: &Row) -> bool {
    // After a `KILL QUERY` that found no statement, MariaDB shows this until the next one.
    let was_stopped_idle = [1, 2, 3].map(|column| text(row, column)) == ["Killed", "", "1"];
    text(row, 1) == "Sleep"
        || was_stopped_idle
        || matches!(text(row, 2), "Writing to net" | "Sending to client")
}

/// Trouble on this side, such as a lack of file descriptors, says nothing of the server.
fn is_out_of_reach(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, TimedOut | HostUnreachable | NetworkUnreachable)
        || matches!(kind, ConnectionRefused | ConnectionReset | ConnectionAborted | UnexpectedEof)
}
