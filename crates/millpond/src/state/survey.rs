//! What the timer does: timeouts, second chances, and a survey of the slots.
//!
//! Transitions do not work out when an item will idle out, expire or need a keepalive. They only
//! `stir` the pool, which brings a survey within `survey_period`. The survey finds the exact
//! next deadline, so a pool that nobody stirs sleeps until then.

use std::time::Duration;

use super::{Effect, State};
use crate::time::Time;
use crate::{CloseReason, SlotState};

/// The longest that items hide in the cells, and that published gauges lag.
const LONGEST_PERIOD: Duration = Duration::from_millis(250);

/// The rest between surveys for each slot, which bounds their share of a core at any size.
const REST_PER_SLOT: Duration = Duration::from_micros(20);

impl<T, Reply> State<T, Reply> {
    /// Does what is due, and returns when to call again.
    pub(crate) fn tick(&mut self) -> Time {
        // An alarm that is no longer needed stays set, or each ping would wake the timer anew.
        if self.now >= self.alarm {
            self.alarm = Time::NEVER;
        }
        if self.now >= self.survey_at {
            self.survey();
        }
        self.time_out_waiters();
        self.balance();
        self.wake_by(self.survey_at);
        self.effects.rearm = false;
        self.alarm
    }

    #[inline]
    pub(crate) fn stir(&mut self) {
        if !self.stirred {
            self.stirred = true;
            self.survey_at = self.survey_at.min(self.now + self.survey_period().max(self.rest()));
            self.wake_by(self.survey_at);
        }
    }

    fn survey_period(&self) -> Duration {
        let s = &self.settings;
        let shortest = s.idle_timeout.min(s.keepalive).min(s.max_lifetime).min(s.hold_warning);
        (shortest / 4).clamp(Duration::from_millis(1), LONGEST_PERIOD)
    }

    fn rest(&self) -> Duration {
        REST_PER_SLOT * self.slots.len() as u32
    }

    fn survey(&mut self) {
        let next = self.survey_live_slots().min(self.survey_idle_items());
        (self.stirred, self.behind_resets) = (false, Duration::ZERO);
        self.survey_at = next.max(self.now + self.rest());
    }

    /// Marks items that need a successor, and warns of long leases.
    fn survey_live_slots(&mut self) -> Time {
        let mut next = Time::NEVER;
        let lead = self.settings.create_timeout.min(self.settings.max_lifetime / 10);
        let live: Vec<usize> = (self.slots.iter())
            .filter(|(_, slot)| !matches!(slot.state(), SlotState::Creating | SlotState::Closing))
            .map(|(id, _)| id)
            .collect();
        for id in live {
            let expires = self.slots[id].expires;
            if self.settings.min_size > 0 && expires != Time::NEVER {
                let ageing = self.now + lead >= expires;
                self.slots.set_ageing(id, ageing);
                if !ageing {
                    next = next.min(self.now + (expires - (self.now + lead)));
                }
            }

            let slot = &mut self.slots[id];
            if let Some(since) = slot.card.held_since().filter(|&at| slot.warned_of != Some(at)) {
                let due = since + self.settings.hold_warning;
                if due > self.now {
                    next = next.min(due);
                } else {
                    slot.warned_of = Some(since);
                    self.effects.list.extend(slot.card.holder(self.now).map(Effect::Warn));
                }
            }
        }
        next
    }

    /// Closes or pings the idle items that are due, least recently used first.
    fn survey_idle_items(&mut self) -> Time {
        let mut next = Time::NEVER;
        for _ in 0..self.idle.len() {
            let Some(entry) = self.idle.pop_front() else { break };
            let counts = usize::from(!self.slots[entry.slot].is_ageing());
            let is_spare = self.slots.lasting() >= self.floor() + counts;
            let idles_out =
                if is_spare { entry.last_used + self.settings.idle_timeout } else { Time::NEVER };
            let ping_due = entry.verified + self.settings.keepalive;
            if self.now >= entry.expires {
                self.start_close(entry, CloseReason::Expired);
            } else if self.now >= idles_out {
                self.start_close(entry, CloseReason::Idle);
            } else if self.now >= ping_due {
                self.start_ping(entry);
            } else {
                next = next.min(entry.expires).min(idles_out).min(ping_due);
                self.idle.push_back(entry);
            }
        }
        next
    }
}
