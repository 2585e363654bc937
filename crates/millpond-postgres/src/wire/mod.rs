//! What lies between the client and the socket.
//!
//! The client ends each request with a Sync, so it cannot send the cleaning and a statement as one
//! request. The wire can. It takes the client's requests one at a time, puts in front whatever the
//! session is owed, and hides the replies to that. If any of it fails, the server skips the
//! statement, which therefore never runs in a dirty session or without its tenant.
//!
//! All that is known of a request in flight is here and not in a future, so a caller can leave at
//! any point.

mod messages;
mod portals;
mod pump;
mod replies;
mod requests;
mod resting;
mod uploads;

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use millpond_driver::{Follower, Stream};
use rustc_hash::FxHashMap;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio_postgres::error::SqlState;

pub(crate) use messages::{Script, parse};
pub(crate) use portals::PortalName;
pub(crate) use pump::Pump;
pub(crate) use requests::UNDO_SHIELD;
pub(crate) use uploads::Uploads;

use crate::session::{Cleanup, Tenant};

/// A buffer that holds this much takes no more, so that a slow side slows the other.
const FULL: usize = 64 * 1024;
/// The client keeps the room that its largest message took, until the connection closes.
const HUGE: usize = 16 << 20;

pub(crate) struct Wire {
    /// The socket, or why the connection is lost.
    stream: Result<Stream, String>,
    follower: Follower,
    from_client: BytesMut,
    to_server: Script,
    needs_flush: bool,
    from_server: BytesMut,
    to_client: BytesMut,
    flight: Option<Flight>,
    rest: resting::Rest,

    pub(crate) cleanup: Cleanup,
    pub(crate) owed: Owed,
    pub(crate) tenant: Option<Arc<Tenant>>,
    /// Whether each transaction may get another session, which is then owed everything anew.
    pub(crate) is_shared: bool,
    /// Whether the server may have lost the client's statements, which are then sent with each use.
    pub(crate) repeats_statements: bool,
    /// Whether the connection should close when its lease ends.
    pub(crate) is_spent: bool,
    /// Whether it was lost by an error in a cleaning, and so with nothing of the borrower's in its session.
    pub(crate) has_failed_cleaning: bool,
    statements: FxHashMap<Vec<u8>, Parsed>,
    /// The messages that close dropped statements and portals, which wait for the next request.
    closes: BytesMut,
    /// A statement that the client is preparing. If its caller leaves, nobody else would close it.
    unclaimed: Option<Vec<u8>>,

    manner: Manner,
    /// How far the client's last request came, and the error that ended it.
    pub(crate) stage: Stage,
    pub(crate) error: Option<SqlState>,
    pub(crate) status: Status,
    /// Set by each commit and each rollback, even one to a savepoint.
    pub(crate) has_ended_work: bool,
    /// The reported settings by which the server reads a literal.
    pub(crate) reading: [Vec<u8>; 4],
    /// Reported from PostgreSQL 18 on.
    pub(crate) search_path: Option<Vec<u8>>,
    /// As `SET SESSION AUTHORIZATION` changes it, which `SHOW role` does not show.
    pub(crate) user: Vec<u8>,
    /// Whether to have the search path and the role shown after the client's next statement.
    pub(crate) asks_scope: bool,
    /// The answers to that, as far as they have come.
    pub(crate) scope: Vec<Vec<u8>>,
    /// The process id and the secret, with which a statement is stopped.
    pub(crate) key: Vec<u8>,
}

/// What goes in front of the next request. It stays owed until the server has acknowledged it all.
#[derive(Default)]
pub(crate) struct Owed {
    pub(crate) cleaning: bool,
    pub(crate) tenant: bool,
    pub(crate) begin: Option<String>,
}

/// One of the client's prepared statements, kept so that it can be sent again.
struct Parsed {
    /// The text and the parameters' types, as in a Parse message.
    body: Vec<u8>,
    /// As in a RowDescription message.
    columns: Vec<u8>,
}

/// How to send the client's next statement.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    Plain,
    /// Binds it inside a savepoint, so that the transaction survives if it is out of date. It
    /// runs after the savepoint's release, so no subtransaction gets an id.
    Shielded,
    CopyIn,
    /// Only binds it, to the portal with this id.
    Bind(u32),
    /// Fetches up to so many rows from that portal instead.
    Fetch(u32, i32),
}

/// How far a request has come. Before `Running`, an error means that its statement has not run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Stage {
    Unsent,
    Cleaning,
    /// The tenant, or `BEGIN`.
    Opening,
    Binding,
    Running,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Idle,
    InTransaction,
    Aborted,
}

/// The request that the server is working on.
#[derive(Default)]
struct Flight {
    kind: Kind,
    /// How many of the driver's statements are yet to be acknowledged, in each part.
    cleaning: usize,
    opening: usize,
    shielding: usize,
    /// How many of them are acknowledged, in all.
    done: usize,
    /// Whether its lease has ended. A cleaning in it came before that lease's statement, and so
    /// does not pay for the one that is owed now.
    is_left_over: bool,
    /// Whether the client's statement runs with no bind before it.
    is_bound: bool,
    /// The client's statement, where its columns are to be noted or compared.
    statement: Option<Vec<u8>>,
    /// The end of a copy. The client takes that for success, but the commit is still to come.
    held_back: Vec<u8>,
    upload: uploads::Upload,
    scope: Asking,
}

/// How far a request is with the questions behind the client's statement.
#[derive(Clone, Copy, Default, PartialEq)]
enum Asking {
    #[default]
    No,
    Later,
    Now,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    /// The driver's own, of which the client hears nothing.
    #[default]
    Own,
    Login,
    Prepare,
    Execute,
    Simple,
    CopyIn {
        is_sent: bool,
    },
}

impl Wire {
    fn new(stream: Stream) -> Self {
        Self {
            stream: Ok(stream),
            follower: Follower::default(),
            from_client: BytesMut::new(),
            to_server: Script::default(),
            needs_flush: false,
            from_server: BytesMut::new(),
            to_client: BytesMut::new(),
            flight: Some(Flight { kind: Kind::Login, ..Flight::default() }),
            rest: resting::Rest::default(),
            cleanup: Cleanup::default(),
            owed: Owed::default(),
            tenant: None,
            is_shared: false,
            repeats_statements: false,
            is_spent: false,
            has_failed_cleaning: false,
            statements: FxHashMap::default(),
            closes: BytesMut::new(),
            unclaimed: None,
            manner: Manner::Plain,
            stage: Stage::Unsent,
            error: None,
            status: Status::Idle,
            has_ended_work: false,
            reading: Default::default(),
            search_path: None,
            user: Vec::new(),
            asks_scope: false,
            scope: Vec::new(),
            key: Vec::new(),
        }
    }

    /// Why the connection is lost, if it is.
    pub(crate) fn loss(&self) -> Option<&str> {
        self.stream.as_ref().err().map(String::as_str)
    }

    /// Closes the socket. The client still gets what has arrived.
    pub(crate) fn lose(&mut self, why: impl ToString) {
        if self.stream.is_ok() {
            self.stream = Err(why.to_string());
        }
    }

    /// Whether a request is unanswered, or was when the connection was lost.
    pub(crate) fn is_busy(&self) -> bool {
        self.flight.is_some()
    }

    /// Moves what bytes it can without waiting, where there is no task to wake.
    pub(crate) fn nudge(&mut self) {
        self.advance(&mut Context::from_waker(Waker::noop()));
    }

    /// Moves what bytes it can, and says whether any moved.
    fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        let Ok(stream) = &mut self.stream else { return false };
        if let Err(error) = self.follower.follow(stream, true) {
            self.lose(error);
            return true;
        }
        let has_taken = self.take_requests();
        // Read even if the write has failed: the server's last words say what has run.
        let (written, read) = (self.write(cx), self.read(cx));
        match (written, read) {
            (_, Ok(true)) => self.take_replies(),
            (Err(error), _) | (_, Err(error)) => self.lose(error),
            (Ok(has_written), Ok(false)) => return has_taken || has_written,
        }
        true
    }

    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let (Ok(stream), bytes) = (&mut self.stream, &mut self.to_server.bytes) else {
            return Ok(false);
        };
        let before = bytes.len();
        while !bytes.is_empty() {
            match Pin::new(&mut *stream).poll_write(cx, bytes)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => consume(bytes, count),
                Poll::Pending => break,
            }
            self.needs_flush = true;
        }
        if self.needs_flush {
            self.needs_flush = Pin::new(stream).poll_flush(cx)?.is_pending();
        }
        if let Some(flight) = &mut self.flight {
            flight.upload.add(before - bytes.len());
        }
        Ok(bytes.len() < before)
    }

    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let (Ok(stream), true) = (&mut self.stream, self.to_client.len() < FULL) else {
            return Ok(false);
        };
        self.from_server.reserve(FULL / 4);
        match pin!(stream.read_buf(&mut self.from_server)).poll(cx)? {
            Poll::Ready(0) => Err(io::Error::other("the server has closed the connection")),
            read => Ok(read.is_ready()),
        }
    }
}

/// Drops a buffer's first bytes. The room that a large message took is given back.
fn consume(buffer: &mut BytesMut, count: usize) {
    buffer.advance(count);
    if buffer.is_empty() && buffer.try_reclaim(4 * FULL) {
        *buffer = BytesMut::new();
    }
}
