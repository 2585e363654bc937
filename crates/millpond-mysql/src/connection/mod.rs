//! The item: a connection that sees each statement start and end.

mod between_leases;
mod calls;
mod dial;
mod exchange;
mod inspector;
mod link;
mod queries;
mod queryable;
mod raw;
mod rows;
mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use millpond::Timer;
use millpond_driver::{Monitor, Placement};

pub(crate) use calls::{Call, Input};
pub(crate) use dial::Shared;
use dial::{Dialled, Server};
pub(crate) use exchange::Want;
use inspector::Inspector;
use link::Link;
pub(crate) use queries::query_methods;
pub use queries::{Statement, Written};
pub use raw::Raw;
use rows::Cursor;
pub use rows::{RowStream, Rows};
pub(crate) use transaction::Afterwards;
use transaction::Guard;
pub use transaction::Transaction;

use crate::Result;
use crate::analysis::{self, Class};
use crate::session::{Baseline, Known, Ledger, Probe, Statements, Status, Turn};

/// An exclusive connection, with the query methods of the client's `Queryable` under the same names.
///
/// ```no_run
/// # async fn demo(pool: millpond_mysql::MySqlPool) -> millpond_mysql::Result<()> {
/// let mut lease = pool.acquire().await?;
/// lease.exec_drop("INSERT INTO pet (name) VALUES (?)", ("Rex",)).await?;
/// let id: Option<u64> = lease.query_first("SELECT LAST_INSERT_ID()").await?;
/// assert_eq!(id, lease.last_insert_id());
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// If a call is dropped midway, every later call on the lease fails. On return, the pool lets the
/// statement end, or stops it where that leaves nothing half done, and keeps the connection.
/// Reading from [`Rows`] may be dropped safely: the next call skips what is left.
pub struct Connection {
    shared: Arc<Shared>,
    server: Arc<Server>,
    placement: Placement,
    monitor: Arc<Monitor<Inspector>>,
    link: Link,
    timer: Timer,
    /// When the server last answered.
    last_heard: Instant,
    id: u32,
    server_version: (u16, u16, u16),

    baseline: Arc<Baseline>,
    /// What the session was like after its last reset.
    probe: Probe,
    ledger: Ledger,
    statements: Statements,
    known: Known,
    /// The catalogue's surprises up to the last reset.
    surprises: u64,
    catalogue_turn: Option<Turn>,
    /// What the pool is to conclude from this lease, whatever else holds.
    verdict: Option<millpond::Condition>,

    guard: Guard,
    /// The statement whose reply has not all been read.
    cursor: Option<Cursor>,
}

impl Connection {
    pub(crate) async fn open(shared: Arc<Shared>) -> Result<Self> {
        let (dialled, placement) = shared.dial().await?;
        Ok(Self::new(shared, dialled, placement))
    }

    fn new(
        shared: Arc<Shared>,
        Dialled { raw, server, monitor }: Dialled,
        placement: Placement,
    ) -> Self {
        let (probe, mut known) = (raw.baseline.probe(), Known::default());
        shared.catalogue.update(&mut known);
        let mut ledger = Ledger::new(probe.autocommit);
        raw.last_ok_packet().into_iter().for_each(|it| ledger.confirm(Status::of(it)));
        Self {
            placement,
            monitor,
            timer: Timer::new(),
            last_heard: Instant::now(),
            id: raw.id(),
            server_version: raw.server_version(),
            baseline: raw.baseline.clone(),
            ledger,
            probe,
            statements: Statements::new(shared.config.statements, server.budget.clone()),
            surprises: known.surprises,
            known,
            catalogue_turn: None,
            verdict: None,
            guard: Guard::default(),
            cursor: None,
            link: Link::Ready(raw),
            server,
            shared,
        }
    }

    fn classify(&self, sql: &[u8]) -> Class {
        let schema = self.known.schema(self.probe.database.as_deref(), &self.shared.config);
        analysis::classify(sql, self.probe.dialect, &schema)
    }

    /// The session's id on the server.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The server's version.
    pub fn server_version(&self) -> (u16, u16, u16) {
        self.server_version
    }
}

/// The client's `Debug` would print the password.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("id", &self.id).finish_non_exhaustive()
    }
}
