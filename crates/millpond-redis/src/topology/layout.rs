//! Which node of a cluster has which slots.

use std::ops::RangeInclusive;

use redis::{RedisResult, Value, cmd};

use crate::config::{Address, Members};
use crate::value::{field, number, text};
use crate::wire::Wire;

pub(crate) const SLOTS: u16 = 16384;

#[derive(Clone, PartialEq)]
pub(crate) struct Layout {
    /// In the order of the slots.
    pub(crate) stretches: Vec<Stretch>,
    pub(crate) members: Members,
    pub(crate) is_guess: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Stretch {
    pub(crate) slots: RangeInclusive<u16>,
    pub(crate) primary: Address,
    pub(crate) replicas: Vec<Address>,
}

impl Layout {
    /// Asks the node at `address`. `None` if it will not say, or knows of no slots.
    pub(crate) async fn ask(wire: &mut Wire, address: &Address) -> RedisResult<Option<Self>> {
        let about = |topic| cmd("CLUSTER").arg(topic).take();
        let [slots, own_id] = wire.ask([about("SLOTS"), about("MYID")]).await?;
        let rows = slots.as_sequence().unwrap_or_default();
        let nodes = |row| Value::as_sequence(row).and_then(|row| row.get(2..)).unwrap_or_default();
        let is_own =
            |node: &Value| node.as_sequence().and_then(|node| node.get(2)) == Some(&own_id);
        // A lone node is often reached through a tunnel or a mapped port that it knows nothing of.
        let is_alone = rows.iter().flat_map(nodes).all(is_own);
        let locate =
            |node| if is_alone { Some(address.clone()) } else { node_address(node, address) };
        let stretch = |row: &'_ Value, nodes: Vec<Option<Address>>| {
            let slot = |at| number::<u16>(row.as_sequence()?.get(at)?).filter(|&slot| slot < SLOTS);
            let mut nodes = nodes.into_iter();
            let (primary, mut replicas) = (nodes.next()??, nodes.flatten().collect::<Vec<_>>());
            replicas.sort();
            Some(Stretch { slots: slot(0)?..=slot(1)?, primary, replicas })
        };
        let mut stretches: Vec<_> = rows
            .iter()
            .filter_map(|row| stretch(row, nodes(row).iter().map(locate).collect()))
            .collect();
        stretches.sort_by_key(|stretch| *stretch.slots.start());
        let addresses = stretches.iter().flat_map(|it| it.replicas.iter().chain([&it.primary]));
        let mut members = Members { addresses: addresses.cloned().collect(), ..Members::default() };
        // Some providers list made-up ids, which no node answers to.
        if rows.iter().flat_map(nodes).any(is_own) {
            let id = |node: &Value| text(node.as_sequence()?.get(2)?).map(String::from);
            members.ids = rows.iter().flat_map(nodes).filter_map(id).collect();
        }
        Ok((!stretches.is_empty()).then_some(Self { stretches, members, is_guess: false }))
    }

    /// A guess, which redirects will put right.
    pub(crate) fn all_at(address: &Address) -> Self {
        let all = Stretch { slots: 0..=SLOTS - 1, primary: address.clone(), replicas: Vec::new() };
        Self { stretches: vec![all], members: Members::default(), is_guess: true }
    }
}

fn node_address(node: &Value, asked: &Address) -> Option<Address> {
    let node = node.as_sequence()?;
    let host = match text(node.first()?).unwrap_or_default() {
        // It is set to announce a name, and has none.
        "?" => node.get(3).and_then(|more| text(field(more, "ip")?)).unwrap_or_default(),
        host => host,
    };
    Some(beside(asked, host, number(node.get(1)?).filter(|&port| port != 0)?))
}

/// A node that names no host means the one that it was reached at.
pub(crate) fn beside(asked: &Address, host: &str, port: u16) -> Address {
    let host = match (host.trim_matches(['[', ']']), asked) {
        ("" | "?", Address::Tcp(own, _)) => own,
        ("" | "?", Address::Unix(_)) => "localhost",
        (host, _) => host,
    };
    Address::Tcp(host.into(), port)
}

/// Only what is inside a key's first braces counts, if there is anything.
#[inline]
pub(crate) fn slot_of(key: &[u8]) -> u16 {
    let tag = memchr::memchr(b'{', key).and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}
