//! Looks at sessions from a host's one extra connection.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use millpond::Timer;
use millpond_driver::Sighting;
use tokio_postgres::{Client, SimpleQueryRow};

use super::dial::{Server, ask};
use crate::wire::Pump;
use crate::{Error, Result};

/// A pooler with no session to spare leaves a query waiting. It is not out of reach for that.
const WAIT_FOR_POOLER: Duration = Duration::from_millis(700);

/// Which session a connection has. Times are in seconds, on the server's clock.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) process: i32,
    /// When the session was there. A later one may have the same process id.
    seen: f64,
    server_started: f64,
    server_address: String,
}

impl Identity {
    pub(super) const COLUMNS: &str = "pg_catalog.pg_backend_pid(), \
        EXTRACT(epoch FROM pg_catalog.clock_timestamp()), \
        EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()), \
        pg_catalog.concat(pg_catalog.inet_server_addr(), ':', pg_catalog.inet_server_port())";

    pub(super) fn read(row: &SimpleQueryRow, first: usize) -> Option<Self> {
        let text = |offset| row.try_get(first + offset).ok().flatten();
        Some(Self {
            process: text(0)?.parse().ok()?,
            seen: text(1)?.parse().ok()?,
            server_started: text(2)?.parse().ok()?,
            server_address: text(3)?.into(),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Look,
    /// Answers `Running` only if the session's transaction has written something.
    LookForWrites,
    EndSession,
}

pub(super) struct Inspector {
    pub(super) server: Arc<Server>,
    pub(super) address: Option<IpAddr>,
    pub(super) is_pooled: bool,
}

pub(super) struct Viewpoint {
    client: Client,
    pump: Pump,
    own: Option<Identity>,
}

type Question = (Option<Identity>, Action);

impl millpond_driver::Inspector for Inspector {
    type Connection = Viewpoint;
    type Question = Question;

    async fn connect(&self) -> Result<Viewpoint, Sighting> {
        use ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        match self.server.log_in(self.address).await {
            Ok((client, pump, _)) => Ok(Viewpoint { client, pump, own: None }),
            Err(Error::NotConnected(cause)) => match cause.downcast_ref().map(io::Error::kind) {
                Some(TimedOut | HostUnreachable | NetworkUnreachable) => Err(Sighting::Unreachable),
                _ => Err(Sighting::Unclear),
            },
            Err(_) => Err(Sighting::Unclear),
        }
    }

    async fn answer(
        &self,
        viewpoint: &mut Viewpoint,
        questions: &[Question],
    ) -> Option<Vec<Sighting>> {
        let limit = if self.is_pooled { WAIT_FOR_POOLER } else { Duration::MAX };
        match Timer::new().timeout(limit, viewpoint.answer(questions)).await {
            Some(Ok(sightings)) => Some(sightings),
            _ => viewpoint
                .pump
                .wire()
                .loss()
                .is_none()
                .then(|| vec![Sighting::Unclear; questions.len()]),
        }
    }

    fn is_misplaced(&self, viewpoint: &Viewpoint, (session, _): &Question) -> bool {
        let both = session.as_ref().zip(viewpoint.own.as_ref());
        both.is_some_and(|(session, own)| session.server_address != own.server_address)
    }
}

impl Viewpoint {
    async fn answer(&mut self, questions: &[Question]) -> Result<Vec<Sighting>> {
        let Self { client, pump, own } = self;
        pump.drain().await;
        if own.is_none() {
            let rows = ask(client, pump, &format!("SELECT {}", Identity::COLUMNS)).await?;
            *own = rows.first().and_then(|row| Identity::read(row, 0));
        }
        let (mut sightings, mut asked) = (Vec::new(), Vec::new());
        for (index, (session, action)) in questions.iter().enumerate() {
            sightings.push(match (session, &*own) {
                (Some(session), Some(own)) if session.server_started == own.server_started => {
                    asked.push(query(index, session, *action));
                    Sighting::Gone
                }
                // The same server, since restarted.
                (Some(session), Some(own))
                    if session.server_address == own.server_address
                        && own.server_started > session.seen =>
                {
                    Sighting::Gone
                }
                _ => Sighting::Unclear,
            });
        }
        for row in ask(client, pump, &asked.join(" UNION ALL ")).await? {
            let index: Option<usize> = row.get(0).and_then(|index| index.parse().ok());
            if let Some(sighting) = index.and_then(|index| sightings.get_mut(index)) {
                *sighting =
                    if row.get(1) == Some("t") { Sighting::Idle } else { Sighting::Running };
            }
        }
        Ok(sightings)
    }
}

/// Gives a row if the session is there: `index`, and whether it is idle.
fn query(index: usize, Identity { process, seen, .. }: &Identity, action: Action) -> String {
    let is_idle = match action {
        // A server that is stuck writing to a quiet connection is not being heard.
        Action::Look => "wait_event IN ('ClientRead', 'ClientWrite')",
        Action::LookForWrites => "backend_xid IS NULL",
        Action::EndSession => {
            "CASE WHEN backend_start IS NOT NULL THEN pg_catalog.pg_terminate_backend(pid) END"
        }
    };
    // The start of another account's session is hidden.
    format!(
        "SELECT {index}, {is_idle} FROM pg_catalog.pg_stat_get_activity({process}) \
         WHERE (EXTRACT(epoch FROM backend_start) > {seen}) IS NOT TRUE"
    )
}
