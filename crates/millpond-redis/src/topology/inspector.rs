//! Asks a server what its quiet connections are doing.

use std::sync::Arc;

use millpond_driver::Sighting;
use redis::cmd;

use crate::config::{Address, Config};
use crate::error::is_rejection;
use crate::value;
use crate::wire::{self, Identity, Wire};

pub(super) struct Inspector {
    config: Arc<Config>,
    address: Address,
}

impl Inspector {
    pub(super) fn new(config: &Arc<Config>, address: &Address) -> Self {
        Self { config: config.clone(), address: address.clone() }
    }
}

impl millpond_driver::Inspector for Inspector {
    type Connection = Wire;
    /// `None` if the server would not say who the connection is.
    type Question = Option<Identity>;

    async fn connect(&self) -> Result<Wire, Sighting> {
        wire::open(&self.config, &self.address).await.map(|(wire, _)| wire).map_err(|error| {
            // A server that is full or refuses the login is still there.
            let has_answered = is_rejection(&error) || error.to_string().contains("max number");
            if has_answered { Sighting::Unclear } else { Sighting::Unreachable }
        })
    }

    async fn answer(&self, wire: &mut Wire, asked: &[Option<Identity>]) -> Option<Vec<Sighting>> {
        let ids: Vec<_> = asked.iter().flatten().map(|identity| identity.id).collect();
        let question = if ids.is_empty() {
            cmd("PING")
        } else {
            cmd("CLIENT").arg(&["LIST", "ID"]).arg(ids).take()
        };
        let [list] = wire.ask([question]).await.ok()?;
        let lines = value::text(&list).unwrap_or_default().lines();
        let listed: Vec<_> = lines.map(|line| (Identity::parse(line), sighting(line))).collect();
        // One that is not listed may be on another server behind the same address.
        let find = |identity: &Option<_>| {
            let found = listed.iter().find(|(other, _)| other.is_some() && other == identity);
            found.map_or(Sighting::Unclear, |&(_, sighting)| sighting)
        };
        Some(asked.iter().map(find).collect())
    }
}

/// The server runs one command at a time. So while it answers here, any other connection is
/// either blocked, moving bytes, or waiting for its client.
fn sighting(line: &str) -> Sighting {
    let value = |name| line.split(' ').find_map(|pair| pair.strip_prefix(name));
    match (value("flags="), value("idle=")) {
        (Some(flags), Some(idle)) if flags.contains('b') || idle == "0" => Sighting::Running,
        (Some(_), Some(_)) => Sighting::Idle,
        _ => Sighting::Unclear,
    }
}
