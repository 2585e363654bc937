//! Looks at sessions and stops their statements, from a host's one extra connection.

use std::io::ErrorKind;

use futures::future::BoxFuture;
use millpond_driver::Sighting;
use mysql_async::prelude::Queryable;
use mysql_async::{DriverError, Error, IoError, Result, Row};

use super::raw::Socket;
use crate::error::{is_lost, server_code};
use crate::session::{Identity, ask, text};

/// The only error that shows a session to be gone.
const UNKNOWN_THREAD: u16 = 1094;

pub(super) struct Inspector(
    pub(super) Box<dyn Fn() -> BoxFuture<'static, Result<Socket>> + Send + Sync>,
);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Look,
    StopStatement,
    EndSession,
    /// The same, unless it is running a statement, which would be left half done.
    EndIdleSession,
}

impl millpond_driver::Inspector for Inspector {
    type Connection = (Socket, Option<Identity>);
    type Question = (Option<Identity>, Action);

    async fn connect(&self) -> std::result::Result<Self::Connection, Sighting> {
        let connecting = async {
            let mut socket = self.0().await?;
            let [rows] = ask(&mut socket, [Identity::QUERY]).await?;
            let identity = Identity::read(rows, &socket);
            Ok((socket, identity))
        };
        connecting.await.map_err(|error: Error| match error {
            Error::Io(IoError::Io(error)) if is_out_of_reach(error.kind()) => Sighting::Unreachable,
            Error::Driver(DriverError::ConnectionClosed) => Sighting::Unreachable,
            _ => Sighting::Unclear,
        })
    }

    async fn answer(
        &self,
        (socket, own): &mut Self::Connection,
        questions: &[Self::Question],
    ) -> Option<Vec<Sighting>> {
        let ids =
            questions.iter().filter_map(|(session, _)| Some(format!(",{}", session.as_ref()?.id)));
        let listing = format!(
            "SELECT id, command, state FROM information_schema.processlist WHERE id IN (0{}) LIMIT 1000",
            ids.collect::<String>()
        );
        let [listed] = ask(socket, [&listing]).await.ok()?;
        let mut sightings = Vec::new();
        for (session, action) in questions {
            sightings.push(match (session, &*own) {
                // An id is used again by another run of the server, and by any other server.
                (Some(session), Some(own)) if session.server != own.server => Sighting::Elsewhere,
                (Some(session), Some(own)) => match session.is_of_same_run(own) {
                    Some(true) => act(socket, session.id, *action, listed.as_deref()).await.ok()?,
                    Some(false) => Sighting::Gone,
                    None => Sighting::Unclear,
                },
                _ => Sighting::Unclear,
            });
        }
        Some(sightings)
    }

    fn is_misplaced(&self, (_, own): &Self::Connection, (session, _): &Self::Question) -> bool {
        session
            .as_ref()
            .zip(own.as_ref())
            .is_some_and(|(session, own)| session.server != own.server)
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
    text(row, 1) == "Sleep" || matches!(text(row, 2), "Writing to net" | "Sending to client")
}

/// Trouble on this side, such as a lack of file descriptors, says nothing of the server.
fn is_out_of_reach(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, TimedOut | HostUnreachable | NetworkUnreachable)
        || matches!(kind, ConnectionRefused | ConnectionReset | ConnectionAborted | UnexpectedEof)
}
