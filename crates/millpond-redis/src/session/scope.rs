//! Sorts the server's errors by what they speak of.

use millpond_driver::Ability;
use redis::ServerError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    /// The command alone: `ERR`, `WRONGTYPE`, `NOPERM`, `NOSCRIPT`, `NOGROUP`, `BUSYKEY`,
    /// `CROSSSLOT`, `EXECABORT`, a module's or a script's own codes, and the like.
    Statement,
    /// A state of the server that passes, or that a new connection would meet too. Callers need
    /// their connections to end it, as with `SCRIPT KILL` or `DEL`.
    Moment,
    /// This connection is of no more use.
    Connection,
    /// The host can do no more than this, and another may do better.
    Host(Ability),
}

impl Scope {
    pub(crate) fn of(error: &ServerError) -> Self {
        let details = error.details().unwrap_or_default();
        let says = |words| details.contains(words);
        match error.code() {
            "BUSY" | "OOM" | "CLUSTERDOWN" | "TRYAGAIN" | "MOVED" | "ASK" => Self::Moment,
            // A login by token can expire while its connection is open.
            "NOAUTH" | "WRONGPASS" | "DENIED" => Self::Connection,
            "ERR" if details.starts_with("max number of clients") => Self::Connection,
            "ERR" if details.starts_with("Protocol error") => Self::Connection,
            "LOADING" | "MASTERDOWN" => Self::Host(Ability::Nothing),
            "READONLY" | "REDIRECT" | "MISCONF" | "NOREPLICAS" => Self::Host(Ability::Reads),
            // A blocked command is woken with words of its own, and scripts and `EXEC` wrap theirs.
            "UNBLOCKED" if says("instance state changed") => Self::Host(Ability::Reads),
            "ERR" | "EXECABORT" if says("READONLY You can't write") => Self::Host(Ability::Reads),
            _ => Self::Statement,
        }
    }
}
