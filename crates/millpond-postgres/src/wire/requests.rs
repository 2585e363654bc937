//! The way to the server: the client's requests, and what is put in front of them.

use bytes::BufMut;

use super::messages::{HEADER, length, put, string};
use super::{
    Asking, FULL, Flight, HUGE, Kind, Manner, Parsed, Stage, Status, Wire, consume, portals,
};
use crate::session::Cleanup;

const SHIELD: &str = "SAVEPOINT millpond_cache";
const UNSHIELD: &str = "RELEASE millpond_cache";
/// Takes a transaction back to where it was before a shielded statement failed to bind.
pub(crate) const UNDO_SHIELD: [&str; 2] = ["ROLLBACK TO millpond_cache", UNSHIELD];

impl Wire {
    /// Gets ready for a call of the client. Nothing may be in flight.
    pub(crate) fn expect(&mut self, manner: Manner) {
        (self.manner, self.stage, self.error) = (manner, Stage::Unsent, None);
        self.asks_scope = false;
        if let Some(name) = self.unclaimed.take() {
            self.close(&name);
        }
    }

    /// Notes that the client has the statement that it was preparing, and will close it.
    pub(crate) fn claim(&mut self) {
        self.unclaimed = None;
    }

    /// Starts a request of the driver's own, which with no statements is a ping. Nothing may be in flight.
    pub(crate) fn send(&mut self, statements: &[&str]) {
        statements.iter().for_each(|sql| self.to_server.run(sql));
        put(&mut self.to_server.bytes, b'S', &[]);
        (self.flight, self.error) = (Some(Flight::default()), None);
    }

    /// Sends by itself the rollback and the cleaning that are due. With neither, it is a ping.
    pub(crate) fn send_cleaning(&mut self) {
        self.expect(Manner::Plain);
        self.to_server.statements = 0;
        self.to_server.bytes.put_slice(&std::mem::take(&mut self.closes));
        if self.status != Status::Idle {
            self.to_server.run("ROLLBACK");
        }
        if self.owed.cleaning && !self.is_shared {
            self.cleanup.write(&mut self.to_server, None);
        }
        let cleaning = self.to_server.statements;
        self.send(&[]);
        self.flight = Some(Flight { cleaning, ..Flight::default() });
    }

    /// Says goodbye. The server answers by closing the socket.
    pub(crate) fn send_goodbye(&mut self) {
        put(&mut self.to_server.bytes, b'X', &[]);
        self.flight = Some(Flight::default());
    }

    /// Passes on as much of what the client has written as may go now. The client writes only
    /// whole messages.
    pub(super) fn take_requests(&mut self) -> bool {
        let before = self.from_client.len();
        while !self.from_client.is_empty() {
            let mut bytes = std::mem::take(&mut self.from_client);
            let taken = match self.flight.as_mut().map(|flight| &mut flight.kind) {
                None => self.start(&bytes[..request_length(&bytes).0]),
                Some(Kind::Login) => {
                    self.to_server.bytes.put_slice(&bytes);
                    bytes.len()
                }
                Some(Kind::CopyIn { is_sent })
                    if !*is_sent && self.to_server.bytes.len() < FULL =>
                {
                    let length;
                    (length, *is_sent) = request_length(&bytes);
                    self.to_server.bytes.put_slice(&bytes[..length]);
                    length
                }
                Some(_) => 0,
            };
            self.is_spent |= taken > HUGE;
            consume(&mut bytes, taken);
            self.from_client = bytes;
            if taken == 0 {
                break;
            }
        }
        self.from_client.len() < before
    }

    /// Starts one request, and returns its length.
    fn start(&mut self, request: &[u8]) -> usize {
        let (first, rest) = request.split_at(length(request).unwrap_or(request.len()));
        let body = &first[HEADER..];
        if first[0] == b'C' {
            // A dropped statement. Its Close goes out with the next request, at no round trip.
            self.close(string(&body[1..]).0);
            put(&mut self.to_client, b'3', &[]);
            put(&mut self.to_client, b'Z', &[b"I"]);
            return request.len();
        }
        let mut flight = self.pay_what_is_owed();
        match first[0] {
            b'P' => self.start_prepare(&mut flight, request, body),
            b'B' => self.start_execute(&mut flight, first, rest),
            _ => {
                flight.kind = Kind::Simple;
                self.to_server.bytes.put_slice(request);
            }
        }
        (self.stage, self.error) = (flight.stage(), None);
        self.flight = Some(flight);
        request.len()
    }

    fn pay_what_is_owed(&mut self) -> Flight {
        self.to_server.bytes.put_slice(&std::mem::take(&mut self.closes));
        if self.is_shared && self.status == Status::Idle {
            (self.owed.cleaning, self.owed.tenant) = (true, true);
        }
        let (script, mut cleaning) = (&mut self.to_server, 0);
        script.statements = 0;
        let tenant = self.tenant.as_deref().filter(|_| self.owed.tenant);
        // In a shared session the tenant must end with the transaction, or others would get it.
        let (lasting, local) = if self.is_shared { (None, tenant) } else { (tenant, None) };
        if self.owed.cleaning {
            cleaning = self.cleanup.write(script, lasting);
        } else if let Some(tenant) = lasting {
            Cleanup::write_tenant(script, tenant, false);
        }
        self.owed.begin.iter().for_each(|begin| script.run(begin));
        local.into_iter().for_each(|tenant| Cleanup::write_tenant(script, tenant, true));
        Flight { cleaning, opening: script.statements - cleaning, ..Flight::default() }
    }

    fn start_prepare(&mut self, flight: &mut Flight, request: &[u8], body: &[u8]) {
        let (name, body) = string(body);
        if self.repeats_statements {
            describe_unnamed(&mut self.to_server.bytes, body);
            put(&mut self.to_server.bytes, b'S', &[]);
        } else {
            self.to_server.bytes.put_slice(request);
        }
        self.statements.insert(name.into(), Parsed { body: body.into(), columns: Vec::new() });
        // Those that follow in the same call are the client's own, for looking up types.
        self.unclaimed.get_or_insert_with(|| name.into());
        (flight.kind, flight.statement) = (Kind::Prepare, Some(name.into()));
    }

    fn start_execute(&mut self, flight: &mut Flight, bind: &[u8], rest: &[u8]) {
        let (out, (name, values)) = (&mut self.to_server, string(string(&bind[HEADER..]).1));
        flight.kind = Kind::Execute;
        let portal = match self.manner {
            Manner::Bind(id) | Manner::Fetch(id, _) => &portals::name(id)[..],
            _ => b"\0",
        };
        if let Manner::Fetch(_, rows) = self.manner {
            put(&mut out.bytes, b'E', &[portal, &rows.to_be_bytes()]);
            put(&mut self.to_client, b'2', &[]);
            flight.is_bound = true;
        } else if let Some(parsed) =
            self.repeats_statements.then(|| self.statements.get(name)).flatten()
        {
            describe_unnamed(&mut out.bytes, &parsed.body);
            put(&mut out.bytes, b'B', &[portal, b"\0", values]);
            flight.statement = Some(name.into());
        } else if self.manner == Manner::Shielded {
            out.run(SHIELD);
            out.bytes.put_slice(bind);
            out.run_aside(UNSHIELD);
            flight.shielding = 2;
        } else {
            put(&mut out.bytes, b'B', &[portal, name, b"\0", values]);
        }
        if matches!(self.manner, Manner::Bind(_) | Manner::Fetch(..)) {
            put(&mut out.bytes, b'S', &[]);
        } else if self.manner == Manner::CopyIn {
            // The client sends a Sync now and one after the data. The server answers the first
            // only if the copy fails early, so a Flush takes its place.
            out.bytes.put_slice(&rest[..rest.len() - HEADER]);
            put(&mut out.bytes, b'H', &[]);
            flight.kind = Kind::CopyIn { is_sent: false };
        } else if self.asks_scope {
            // Neither needs a right or a prepared statement, whose lack would undo the client's.
            out.bytes.put_slice(&rest[..rest.len() - HEADER]);
            out.run("SHOW search_path");
            out.run("SHOW role");
            put(&mut out.bytes, b'S', &[]);
            flight.scope = Asking::Later;
        } else {
            out.bytes.put_slice(rest);
        }
    }

    fn close(&mut self, name: &[u8]) {
        if self.statements.remove(name).is_some() && !self.is_shared {
            put(&mut self.closes, b'C', &[b"S", name, b"\0"]);
        }
    }
}

fn describe_unnamed(out: &mut bytes::BytesMut, body: &[u8]) {
    put(out, b'P', &[b"\0", body]);
    put(out, b'D', &[b"S\0"]);
}

/// The length up to the end of the first Sync or Query, or else of all; and whether there was one.
fn request_length(bytes: &[u8]) -> (usize, bool) {
    let mut end = 0;
    while let Some(length) = length(&bytes[end..]) {
        let is_last = matches!(bytes[end], b'S' | b'Q');
        end += length;
        if is_last {
            return (end, true);
        }
    }
    (end, false)
}
