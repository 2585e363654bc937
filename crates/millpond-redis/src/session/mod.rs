//! What borrowers have done to a connection, as the server's replies confirm it.

mod scope;

use std::collections::VecDeque;
use std::sync::Arc;

use millpond_driver::Ability;
use redis::{Pipeline, Value};

use crate::analysis::{Rules, Step};
pub(crate) use scope::Scope;

pub(crate) struct Session {
    pub(crate) rules: Arc<Rules>,
    home_database: i64,
    pub(crate) database: i64,
    /// Inside `MULTI`, the queued commands, whose real replies come with `EXEC`.
    queued: Option<Vec<Option<Step>>>,
    is_watching: bool,
    pub(crate) is_tainted: bool,
    watches_ended: u64,
    /// The most that the host can do, if an error has just shown that.
    pub(crate) host_ability: Option<Ability>,
    sent: usize,
    pub(crate) received: usize,
    /// The steps still unanswered, by the number of their reply.
    awaited: VecDeque<(usize, Step)>,
}

/// How far a session is with a transaction.
#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub(crate) is_in_multi: bool,
    pub(crate) is_watching: bool,
    /// How often watched keys have been let go.
    pub(crate) watches_ended: u64,
}

impl Session {
    pub(crate) fn new(database: i64, rules: Arc<Rules>) -> Self {
        Self {
            rules,
            home_database: database,
            database,
            queued: None,
            is_watching: false,
            is_tainted: false,
            watches_ended: 0,
            host_ability: None,
            sent: 0,
            received: 0,
            awaited: VecDeque::new(),
        }
    }

    pub(crate) fn expect(&mut self, replies: usize, steps: &[(usize, Step)]) {
        self.awaited
            .extend(steps.iter().map(|&(place, step)| (self.sent.wrapping_add(place), step)));
        self.sent = self.sent.wrapping_add(replies);
    }

    /// The replies that the server has yet to send.
    pub(crate) fn owed(&self) -> usize {
        self.sent.wrapping_sub(self.received)
    }

    pub(crate) fn observe(&mut self, reply: &mut Value) {
        let is_awaited = self.awaited.front().is_some_and(|(number, _)| *number == self.received);
        let step = if is_awaited { self.awaited.pop_front() } else { None };
        self.received = self.received.wrapping_add(1);
        self.apply(step.map(|(_, step)| step), reply);
    }

    fn apply(&mut self, step: Option<Step>, reply: &mut Value) {
        if let Value::ServerError(error) = reply {
            match Scope::of(error) {
                Scope::Statement | Scope::Moment => {}
                Scope::Connection => self.is_tainted = true,
                Scope::Host(ability) => self.host_ability = Some(ability),
            }
        }
        match (step, reply, &mut self.queued) {
            (Some(Step::Exec), reply, Some(queued)) => {
                let queued = std::mem::take(queued);
                self.end_transaction();
                match reply {
                    Value::Array(replies) => queued
                        .into_iter()
                        .zip(replies)
                        .for_each(|(step, reply)| self.apply(step, reply)),
                    // Any other error may have left the transaction open.
                    Value::ServerError(error) => {
                        self.is_tainted |= !matches!(
                            error.code(),
                            "EXECABORT" | "MOVED" | "ASK" | "TRYAGAIN" | "CLUSTERDOWN"
                        );
                    }
                    _ => {}
                }
            }
            (step, Value::SimpleString(status), Some(queued)) if status == "QUEUED" => {
                queued.push(step)
            }
            (Some(Step::Taint), ..) => self.is_tainted = true,
            (None | Some(Step::Exec), ..) | (_, Value::ServerError(_), _) => {}
            (Some(Step::Multi), ..) => self.queued = Some(Vec::new()),
            (Some(Step::Discard), ..) => self.end_transaction(),
            (Some(Step::Watch), ..) => self.is_watching = true,
            (Some(Step::Unwatch), ..) => self.end_transaction(),
            (Some(Step::Select(database)), ..) => self.database = database,
            (Some(Step::Strip(names)), reply, _) => {
                self.rules.prefix.iter().for_each(|prefix| prefix.strip(names, reply))
            }
        }
    }

    fn end_transaction(&mut self) {
        self.watches_ended += u64::from(self.is_watching);
        (self.queued, self.is_watching) = (None, false);
    }

    pub(crate) fn stage(&self) -> Stage {
        let Self { is_watching, watches_ended, .. } = *self;
        Stage { is_in_multi: self.queued.is_some(), is_watching, watches_ended }
    }

    /// Whether a reply that is still owed may change it.
    pub(crate) fn awaits_change(&self) -> bool {
        self.awaited.iter().any(|(_, step)| !matches!(step, Step::Strip(_)))
    }

    pub(crate) fn is_clean(&self) -> bool {
        let is_undone =
            self.queued.is_none() && !self.is_watching && self.database == self.home_database;
        is_undone && !self.is_tainted && self.owed() == 0
    }

    /// The commands that undo what can be undone.
    pub(crate) fn undoing(&self) -> Pipeline {
        let mut undo = Pipeline::new();
        if self.queued.is_some() {
            undo.cmd("DISCARD");
        } else if self.is_watching {
            undo.cmd("UNWATCH");
        }
        if self.database != self.home_database {
            undo.cmd("SELECT").arg(self.home_database);
        }
        undo
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(exchanges: &[(Option<Step>, &str)]) -> Session {
        let mut session = Session::new(0, Arc::default());
        for (step, reply) in exchanges {
            session.expect(1, step.map(|step| (0, step)).as_slice());
            session
                .observe(&mut redis::parse_redis_value(format!("{reply}\r\n").as_bytes()).unwrap());
        }
        session
    }

    #[test]
    fn exec_that_fails_without_aborting_leaves_the_session_in_doubt() {
        let exec = |reply| after(&[(Some(Step::Multi), "+OK"), (Some(Step::Exec), reply)]);
        assert!(exec("-EXECABORT Transaction discarded").is_clean());
        assert!(exec("-NOPERM no permissions to run 'exec'").is_tainted);
        assert!(after(&[(Some(Step::Multi), "+OK"), (Some(Step::Taint), "+RESET")]).is_tainted);
    }

    #[test]
    fn refused_write_is_recognized_in_its_wrappers() {
        for (reply, is_refusal) in [
            ("-UNBLOCKED force unblock, instance state changed (master -> replica?)", true),
            ("-UNBLOCKED client unblocked via CLIENT UNBLOCK", false),
            ("-EXECABORT Transaction discarded because of: READONLY You can't write", true),
            ("-ERR Error running script: -READONLY You can't write", true),
            ("-ERR syntax error", false),
        ] {
            assert_eq!(after(&[(None, reply)]).host_ability.is_some(), is_refusal, "{reply}");
        }
    }
}
