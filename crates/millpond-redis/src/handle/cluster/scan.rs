//! Cursors, which mean something only on the server that gave them.
//!
//! The cursor that the caller sees has a mark in its high bits, which says where it came from. If
//! the next page would come from elsewhere, the scan starts over: it may repeat, but not miss.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;

use redis::{Cmd, RedisResult, Value};
use rustc_hash::FxBuildHasher;

use super::detour::Pace;
use super::trip::Trip;
use crate::analysis::{self, words};
use crate::error::in_doubt;
use crate::handle::node::Node;
use crate::value;

/// A cursor holds, from the top: the number of a primary, a mark, and the server's own cursor.
const MARK_BITS: u32 = 12;
const OWN_BITS: u32 = 42;

#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    primary: usize,
    /// Zero if no node has given this cursor.
    mark: u64,
    own: u64,
}

impl Cursor {
    /// The cursor at this place in the command, unless it is one that the server will refuse.
    fn of(command: &Cmd, place: usize) -> Option<Self> {
        let hidden = analysis::cursor(command).map(|(_, digits)| digits);
        let bits: u64 = analysis::number(hidden.as_deref().or(words(command).nth(place))?)?;
        Some(Self {
            primary: (bits >> (MARK_BITS + OWN_BITS)) as usize,
            mark: (bits >> OWN_BITS) % (1 << MARK_BITS),
            own: bits % (1 << OWN_BITS),
        })
    }

    /// The command with the server's own cursor at this place.
    fn put_in(self, command: &Cmd, place: usize) -> Cmd {
        let (words, mut page) = (words(command).collect::<Vec<_>>(), Cmd::new());
        page.arg(&words[..place]).arg(self.own).arg(&words[place + 1..]).take()
    }

    fn to_value(self) -> RedisResult<Value> {
        let primary = self.primary as u64;
        if self.own >> OWN_BITS != 0 || primary >> (64 - MARK_BITS - OWN_BITS) != 0 {
            return Err(in_doubt(io::ErrorKind::InvalidData, "a node's cursor is too long"));
        }
        let bits = (primary << MARK_BITS | self.mark) << OWN_BITS | self.own;
        Ok(Value::BulkString(bits.to_string().into()))
    }

    /// Takes the cursor out of an `HSCAN`, `SSCAN` or `ZSCAN`, and leaves the server's own.
    pub(super) fn take_from(command: &Cmd) -> (Cow<'_, Cmd>, Option<Self>) {
        match Self::of(command, 2) {
            Some(cursor) if cursor.mark != 0 => {
                (Cow::Owned(cursor.put_in(command, 2)), Some(cursor))
            }
            cursor => (Cow::Borrowed(command), cursor),
        }
    }

    /// Marks the cursor in `node`'s reply to that command.
    pub(super) fn mark_reply(self, reply: &mut Value, node: &Node) -> RedisResult<()> {
        let Some((shown, own)) = next_cursor(reply) else { return Ok(()) };
        let mark = mark_of([node].into_iter());
        if self.own != 0 && self.mark != 0 && self.mark != mark {
            *shown = Self { mark, ..Self::default() }.to_value()?;
        } else if own != 0 {
            *shown = Self { mark, own, ..Self::default() }.to_value()?;
        }
        Ok(())
    }
}

impl Trip<'_> {
    /// Goes through the primaries in the order of their slots. The mark covers all of them so far,
    /// as a failover or a moved slot can put one that has yet to be scanned in front.
    pub(super) async fn scan(&self, command: &Cmd) -> RedisResult<Value> {
        let Some(given) = Cursor::of(command, 1) else {
            return self.send_to(&self.node(None, &Default::default(), false), command).await;
        };
        let mut pace = Pace::default();
        loop {
            let primaries = match given.mark {
                0 => self.cluster.current_primaries().await?,
                _ => self.cluster.map().primaries(),
            };
            let start_of = |primary: usize| {
                let so_far = primaries.get(..=primary)?.iter().map(|(_, node)| Arc::as_ref(node));
                Some(Cursor { primary, mark: mark_of(so_far), own: 0 })
            };
            let cursor = match start_of(given.primary) {
                Some(start) if start.mark == given.mark => given,
                _ => start_of(0).unwrap_or_default(),
            };
            let (slot, node) = &primaries[cursor.primary];
            match self.send_to(node, &cursor.put_in(command, 1)).await {
                Ok(mut reply) => {
                    if let Some((shown, own)) = next_cursor(&mut reply) {
                        let next = match own {
                            0 => start_of(cursor.primary + 1).unwrap_or_default(),
                            _ => Cursor { own, ..cursor },
                        };
                        *shown = next.to_value()?;
                    }
                    return Ok(reply);
                }
                Err(error) => _ = self.cluster.reroute(error, Some(*slot), node)?,
            }
            pace.wait(self.cluster, None).await?;
        }
    }
}

/// The place of the cursor in a page, and what it is.
fn next_cursor(reply: &mut Value) -> Option<(&mut Value, u64)> {
    let Value::Array(parts) = reply else { return None };
    let own = value::text(parts.first()?)?.parse().ok()?;
    Some((&mut parts[0], own))
}

/// Never zero.
fn mark_of<'node>(nodes: impl Iterator<Item = &'node Node>) -> u64 {
    let addresses: Vec<_> = nodes.map(Node::address).collect();
    FxBuildHasher.hash_one(addresses) % ((1 << MARK_BITS) - 1) + 1
}
