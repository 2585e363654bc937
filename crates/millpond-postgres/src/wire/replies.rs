//! The way back: which of the server's messages the client gets, and what they show.

use bytes::BufMut;
use tokio_postgres::error::SqlState;

use super::messages::{HEADER, field, length, put, string};
use super::{Asking, Flight, HUGE, Kind, Owed, Stage, Status, Wire, consume};

/// The server sends no longer message.
const LONGEST: usize = 1 << 30;
const READING: [&[u8]; 4] =
    [b"TimeZone", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings"];

impl Flight {
    /// The stage, as far as the acknowledgements of the driver's statements show it.
    pub(super) fn stage(&self) -> Stage {
        match self {
            Self { cleaning: 1.., .. } => Stage::Cleaning,
            Self { opening: 1.., .. } => Stage::Opening,
            Self { kind: Kind::Simple, .. } | Self { is_bound: true, .. } => Stage::Running,
            _ => Stage::Binding,
        }
    }
}

impl Wire {
    pub(super) fn take_replies(&mut self) {
        let (mut bytes, mut start) = (std::mem::take(&mut self.from_server), 0);
        while let Some(length) = length(&bytes[start..]).filter(|_| self.stream.is_ok()) {
            let is_login = self.flight.as_ref().is_some_and(|flight| flight.kind == Kind::Login);
            if !(HEADER..=if is_login { HUGE } else { LONGEST }).contains(&length) {
                self.lose("the server does not speak PostgreSQL's protocol");
            } else if let Some(message) = bytes.get(start..start + length) {
                if self.is_for_client(message) {
                    self.to_client.put_slice(message);
                }
                self.is_spent |= length > HUGE;
                start += length;
            } else {
                break;
            }
        }
        consume(&mut bytes, start);
        self.from_server = bytes;
    }

    fn is_for_client(&mut self, message: &[u8]) -> bool {
        let (tag, body) = (message[0], &message[HEADER..]);
        let flight = match (tag, &mut self.flight) {
            // Notices and notifications.
            (b'N' | b'A', _) => return true,
            (b'S', _) => {
                let (name, value) = string(body);
                if let Some(index) = READING.iter().position(|&known| known == name) {
                    self.reading[index] = value.into();
                } else if name == b"search_path" {
                    self.search_path = Some(string(value).0.into());
                } else if name == b"session_authorization" {
                    self.user = value.into();
                }
                return true;
            }
            (b'E', _) => return self.take_error(body),
            (b'Z', Some(_)) => return self.take_ready(body),
            (_, Some(flight)) => flight,
            (_, None) => {
                self.lose("the server has sent a reply to no request");
                return false;
            }
        };
        if flight.cleaning + flight.opening + flight.shielding > 0 {
            if matches!(tag, b'C' | b'I') {
                self.take_acknowledgement();
            } else if tag == b'D' {
                self.cleanup.remedies.note_row(body);
            }
            return false;
        }
        self.has_ended_work |= tag == b'C' && matches!(body, b"COMMIT\0" | b"ROLLBACK\0");
        match (tag, flight.scope) {
            (b'C' | b'I', Asking::Later) => flight.scope = Asking::Now,
            (_, Asking::Now) => {
                // A row of one value, after the count of its values and that one's length.
                let value = body.get(6..).filter(|_| tag == b'D' && !flight.is_left_over);
                self.scope.extend(value.map(Vec::from));
                return false;
            }
            _ => {}
        }
        match (tag, flight.kind) {
            (_, Kind::Own) | (b'3', _) => false,
            (b'K', _) => {
                self.key = body.into();
                true
            }
            (b'2', _) => {
                self.stage = Stage::Running;
                true
            }
            // The answers to a Parse and a Describe, which the client may not have sent.
            (b'1', kind) => kind == Kind::Prepare,
            (b't', Kind::Prepare) => {
                // The client encodes values for these types, so a repeat must not infer others.
                if let Some(parsed) =
                    flight.statement.as_ref().and_then(|name| self.statements.get_mut(name))
                {
                    parsed.body.truncate(string(&parsed.body).0.len() + 1);
                    parsed.body.extend_from_slice(body);
                }
                true
            }
            (b't', _) => false,
            (b'T' | b'n', kind) if kind != Kind::Simple => {
                let parsed =
                    flight.statement.as_ref().and_then(|name| self.statements.get_mut(name));
                match parsed {
                    Some(parsed) if kind == Kind::Prepare => parsed.columns = body.into(),
                    // The client would read the rows by the old types.
                    Some(parsed) if parsed.columns != body => {
                        self.lose("the statement's columns changed while it was being sent");
                    }
                    _ => {}
                }
                kind == Kind::Prepare
            }
            // The server now waits for data, which this call has no way to send.
            (b'G', kind @ (Kind::Execute | Kind::Simple)) => {
                put(&mut self.to_server.bytes, b'f', &[b"use `copy_in` for this statement\0"]);
                if kind == Kind::Execute {
                    put(&mut self.to_server.bytes, b'S', &[]);
                }
                false
            }
            (b'c', Kind::Execute) | (b'C', Kind::CopyIn { .. }) => {
                flight.held_back = message.into();
                false
            }
            (b'C', _) => flight.held_back.is_empty(),
            _ => true,
        }
    }

    /// One of the driver's statements in front of the client's has run.
    fn take_acknowledgement(&mut self) {
        let Some(flight) = &mut self.flight else { return };
        flight.done += 1;
        if flight.cleaning + flight.opening == 0 {
            flight.shielding -= 1;
            if flight.shielding == 0 {
                // The client's own BindComplete was hidden among the others.
                put(&mut self.to_client, b'2', &[]);
                self.stage = Stage::Running;
            }
            return;
        }
        *(if flight.cleaning > 0 { &mut flight.cleaning } else { &mut flight.opening }) -= 1;
        match (flight.kind, flight.cleaning + flight.opening) {
            _ if flight.is_left_over => {}
            (Kind::Own, 0) => self.owed.cleaning = false,
            (Kind::Own, _) => {}
            (_, 0) => (self.owed, self.stage) = (Owed::default(), flight.stage()),
            _ => self.stage = flight.stage(),
        }
    }

    fn take_error(&mut self, body: &[u8]) -> bool {
        self.error = Some(SqlState::from_code(&field(body, b'C')));
        let is_fatal =
            [b'V', b'S'].iter().any(|&kind| matches!(&*field(body, kind), "FATAL" | "PANIC"));
        let Some(flight) = &mut self.flight else {
            self.lose(field(body, b'M'));
            return false;
        };
        let kind = flight.kind;
        flight.held_back.clear();
        if is_fatal {
            self.lose(field(body, b'M'));
        } else if flight.cleaning > 0 {
            self.error
                .iter()
                .for_each(|code| self.cleanup.remedies.note_failure(flight.done, code));
            self.has_failed_cleaning = true;
            self.lose(format_args!("cleaning the session failed: {}", field(body, b'M')));
        } else if flight.opening > 0 && kind == Kind::Simple {
            // The server skips all up to a Sync, and a simple query has none. A pooler now counts
            // on one more answer than it will see.
            put(&mut self.to_server.bytes, b'S', &[]);
            self.is_spent |= self.is_shared;
        }
        kind != Kind::Own
    }

    fn take_ready(&mut self, body: &[u8]) -> bool {
        let Some(flight) = self.flight.take() else { return false };
        self.status = match body {
            b"I" => Status::Idle,
            b"T" => Status::InTransaction,
            _ => Status::Aborted,
        };
        self.to_client.put_slice(&flight.held_back);
        if flight.opening > 0 && self.status != Status::Idle {
            // The aborted transaction is the driver's own. What was owed still is.
            self.send(&["ROLLBACK"]);
        }
        flight.kind != Kind::Own
    }
}
