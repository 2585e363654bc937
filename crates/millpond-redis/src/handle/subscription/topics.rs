//! What a subscriber has asked for, whichever connection has it at the moment.

use std::collections::HashMap;

use redis::{RedisError, RedisResult};
use tokio::sync::oneshot;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Channel,
    Pattern,
    Shard,
}

pub(super) type Topic = (Kind, Vec<u8>);

/// Tells a topic from the same one that was dropped earlier, whose orders may still be about.
pub(super) type Serial = u64;

type Caller = oneshot::Sender<RedisResult<()>>;

#[derive(Default)]
pub(super) struct Topics {
    wanted: HashMap<Topic, Wish>,
    last_serial: Serial,
}

struct Wish {
    serial: Serial,
    /// Who waits for the server's first confirmation. `None` once that has come.
    callers: Option<Vec<Caller>>,
}

impl Topics {
    /// Returns a serial if the topic is new, so that it must be given to a connection.
    pub(super) fn add(&mut self, topic: &Topic, caller: Caller) -> Option<Serial> {
        match self.wanted.get_mut(topic).map(|wish| &mut wish.callers) {
            Some(Some(callers)) => {
                callers.retain(|caller| !caller.is_closed());
                callers.push(caller);
            }
            Some(None) => _ = caller.send(Ok(())),
            None => {
                self.last_serial += 1;
                let wish = Wish { serial: self.last_serial, callers: Some(vec![caller]) };
                self.wanted.insert(topic.clone(), wish);
                return Some(self.last_serial);
            }
        }
        None
    }

    pub(super) fn remove(&mut self, topic: &Topic) -> bool {
        self.wanted.remove(topic).is_some()
    }

    pub(super) fn wants(&self, topic: &Topic, serial: Serial) -> bool {
        self.wanted.get(topic).is_some_and(|wish| wish.serial == serial)
    }

    pub(super) fn was_confirmed(&self, topic: &Topic) -> bool {
        self.wanted.get(topic).is_some_and(|wish| wish.callers.is_none())
    }

    /// Tells those who wait. Returns whether it is instead a topic that had been lost.
    pub(super) fn confirm(&mut self, topic: &Topic, serial: Serial) -> bool {
        let Some(wish) = self.wanted.get_mut(topic).filter(|wish| wish.serial == serial) else {
            return false;
        };
        let Some(callers) = wish.callers.take() else { return true };
        callers.into_iter().for_each(|caller| _ = caller.send(Ok(())));
        false
    }

    /// Gives up a topic that was never confirmed. Returns whether it should instead be tried again.
    pub(super) fn fail(&mut self, topic: &Topic, serial: Serial, error: &RedisError) -> bool {
        let is_wanted = self.wants(topic, serial);
        if !is_wanted || self.was_confirmed(topic) {
            return is_wanted;
        }
        let callers = self.wanted.remove(topic).and_then(|wish| wish.callers);
        callers.into_iter().flatten().for_each(|caller| _ = caller.send(Err(error.clone())));
        false
    }
}
