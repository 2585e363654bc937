//! Pipelines that span nodes, and commands that are split like one.
//!
//! A pipeline goes out in rounds: one request for each node, all at once. Commands that were
//! turned away go again in the next round, ahead of any that have yet to be sent. A round ends
//! early where a command could otherwise overtake one that shares a key with it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use futures::future::join_all;
use millpond_driver::Outcome;
use redis::{Cmd, RedisResult, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::detour::{Course, Detour, Pace};
use super::plan::{self, Merge, Plan};
use super::trip::Trip;
use crate::ErrorExt;
use crate::analysis::{Answer, Audience, Call, Effect, Request};
use crate::error::after_part;
use crate::handle::node::Node;

/// A command for one slot, or for none.
struct Part<'call> {
    command: Cow<'call, Cmd>,
    slot: Option<u16>,
    /// Its place among the replies.
    number: usize,
    course: Course,
}

/// How to get one of the caller's replies from those of the parts.
enum Shape {
    Whole,
    Split(Merge, Vec<Vec<usize>>),
}

/// One node's share of a round.
struct Batch<'call> {
    node: Arc<Node>,
    request: Request,
    parts: Vec<Part<'call>>,
}

#[derive(Default)]
struct Progress {
    replies: Vec<Value>,
    is_read: bool,
    has_run: bool,
}

impl Trip<'_> {
    pub(super) async fn pipeline(&self, call: Call<'_>) -> RedisResult<Answer> {
        let rules = self.rules();
        // `WAIT` speaks of one connection's writes.
        let wait_slot = match call.commands().any(plan::awaits_writes) {
            true => plan::common_slot(call, rules, "a pipeline with WAIT")?,
            false => None,
        };
        let plans = call.commands().map(|command| match plan::plan(command, rules)? {
            Plan::OwnNode => Err(plan::own_node_only(command)),
            Plan::Anywhere => Ok((command, wait_slot.map_or(Plan::Anywhere, Plan::Slot))),
            plan => Ok((command, plan)),
        });
        let plans = plans.collect::<RedisResult<Vec<_>>>()?;
        let is_read = call.commands().all(|command| rules.spec(command).effect == Effect::Read);
        let mut progress = Progress { is_read, ..Progress::default() };
        let shapes = self.run(plans, &mut progress).await;
        let shapes = shapes.map_err(|error| after_part(error, progress.has_run && !is_read))?;

        let mut replies = progress.replies.into_iter();
        let reply = |shape| match shape {
            Shape::Whole => replies.next().unwrap_or(Value::Nil),
            Shape::Split(merge, places) => {
                merge.apply(replies.by_ref().take(places.len()).collect(), &places)
            }
        };
        let mut earlier: Vec<_> = shapes.into_iter().map(reply).collect();
        Ok(Answer { last: earlier.pop().unwrap_or(Value::Nil), earlier })
    }

    async fn run(
        &self,
        plans: Vec<(&Cmd, Plan)>,
        progress: &mut Progress,
    ) -> RedisResult<Vec<Shape>> {
        let (mut pending, mut shapes) =
            (VecDeque::with_capacity(plans.len()), Vec::with_capacity(plans.len()));
        for (command, plan) in plans {
            let mut add = |command, slot| {
                let (number, course) = (progress.replies.len(), Course::default());
                pending.push_back(Part { command, slot, number, course });
                progress.replies.push(Value::Nil);
            };
            let mut shape = Shape::Whole;
            match plan {
                Plan::Slot(slot) => add(Cow::Borrowed(command), Some(slot)),
                Plan::Anywhere | Plan::OwnNode => add(Cow::Borrowed(command), None),
                Plan::Split(merge) => {
                    let places =
                        plan::split(command, merge, self.rules()).into_iter().map(|piece| {
                            add(Cow::Owned(piece.command), Some(piece.slot));
                            piece.places
                        });
                    shape = Shape::Split(merge, places.collect());
                }
                // These touch every key, so they wait for all that comes before them.
                Plan::Everywhere(_) | Plan::Script | Plan::Scan => {
                    self.send_all(&mut pending, progress).await?;
                    let reply = match plan {
                        Plan::Everywhere(merge) => {
                            self.everywhere(command, merge, &mut progress.has_run).await?
                        }
                        Plan::Script => self.load_script(command).await?,
                        _ => self.scan(command).await?,
                    };
                    progress.replies.push(reply);
                }
            }
            shapes.push(shape);
        }
        self.send_all(&mut pending, progress).await.map(|()| shapes)
    }

    async fn send_all(
        &self,
        pending: &mut VecDeque<Part<'_>>,
        progress: &mut Progress,
    ) -> RedisResult<()> {
        let mut pace = Pace::default();
        while !pending.is_empty() {
            let mut batches = self.next_round(pending, progress.is_read)?;
            let sends =
                batches.iter_mut().map(|it| self.send(&it.node, std::mem::take(&mut it.request)));
            let replies = join_all(sends).await;

            let (mut again, mut down, mut failure) = (Vec::new(), 0, None);
            let sent: usize = batches.iter().map(|batch| batch.parts.len()).sum();
            for (batch, reply) in batches.into_iter().zip(replies) {
                match reply {
                    Ok(Some(answer)) => {
                        down += self.sort_replies(batch, answer, &mut again, progress)
                    }
                    Ok(None) => again.extend(batch.parts),
                    Err(error) => {
                        progress.has_run |= error.outcome() != Outcome::NotRun;
                        for part in batch.parts {
                            match self.cluster.reroute(error.clone(), part.slot, &batch.node) {
                                Ok(course) => again.push(Part { course, ..part }),
                                Err(error) => {
                                    failure = Some(error);
                                    break;
                                }
                            }
                        }
                    }
                }
            }
            if let Some(error) = failure {
                return Err(error);
            } else if again.len() < sent {
                pace = Pace::default();
            }
            // If the cluster stays down, its errors are the replies.
            let detour = (down == again.len()).then_some(&Detour::Down);
            if !again.is_empty() && pace.wait(self.cluster, detour).await? {
                again.sort_by_key(|part| part.number);
                again.into_iter().rev().for_each(|part| pending.push_front(part));
            }
        }
        Ok(())
    }

    fn next_round<'call>(
        &self,
        pending: &mut VecDeque<Part<'call>>,
        is_read: bool,
    ) -> RedisResult<Vec<Batch<'call>>> {
        let (mut batches, mut order) = (Vec::<Batch>::new(), Order::default());
        while let Some(part) = pending.pop_front() {
            let node = match (part.slot, batches.first()) {
                (None, Some(first)) if !part.course.avoids_replicas => first.node.clone(),
                _ => self.node(part.slot, &part.course, is_read),
            };
            if !is_read && !order.admits(&part, &node, self) {
                pending.push_front(part);
                break;
            }
            let at = batches
                .iter()
                .position(|batch| Arc::ptr_eq(&batch.node, &node))
                .unwrap_or_else(|| {
                    batches.push(Batch { node, request: Request::default(), parts: Vec::new() });
                    batches.len() - 1
                });
            let Batch { request, parts, .. } = &mut batches[at];
            if part.course.asked.is_some() {
                request.add_asking();
            }
            request.add(&part.command, self.rules(), Audience::Lease)?;
            parts.push(part);
        }
        Ok(batches)
    }

    /// Files each reply, and lists the parts that must go again. Returns how many of those met
    /// a cluster that is down.
    fn sort_replies<'call>(
        &self,
        batch: Batch<'call>,
        answer: Answer,
        again: &mut Vec<Part<'call>>,
        progress: &mut Progress,
    ) -> usize {
        let (mut replies, mut last, mut down) = (answer.into_replies().into_iter(), None, 0);
        for part in batch.parts {
            let reply = replies.nth(part.course.asked.is_some().into()).unwrap_or(Value::Nil);
            let number = part.number;
            if let Some(detour) = Detour::of(&reply, part.slot, &batch.node) {
                let course = self.cluster.follow(&detour, &batch.node);
                last = Some(course.clone());
                down += usize::from(matches!(detour, Detour::Down));
                again.push(Part { course, ..part });
            } else if let Some(course) =
                last.as_ref().filter(|_| plan::awaits_writes(&part.command))
            {
                // The writes that it is meant for have yet to run.
                again.push(Part { course: course.clone(), ..part });
            } else {
                progress.has_run = true;
            }
            progress.replies[number] = reply;
        }
        down
    }
}

/// What one round has so far, as far as it bears on the order of commands.
#[derive(Default)]
struct Order {
    /// Where each slot's commands go.
    nodes: FxHashMap<u16, usize>,
    /// For each key of a command that has several: all its keys, and whether it writes. As hashes.
    shared_keys: FxHashMap<u64, (u64, bool)>,
}

impl Order {
    /// During a migration, a command with several keys can be turned away while a later one, with
    /// only some of them, is served.
    fn admits(&mut self, part: &Part<'_>, node: &Arc<Node>, trip: &Trip<'_>) -> bool {
        let Some(slot) = part.slot else { return true };
        let node = Arc::as_ptr(node).addr();
        if *self.nodes.entry(slot).or_insert(node) != node {
            return false;
        }
        let spec = trip.rules().spec(&part.command);
        if self.shared_keys.is_empty() && spec.has_one_key() {
            return true;
        }
        let keys = plan::keys(&part.command, &spec);
        let (all, writes) = (FxBuildHasher.hash_one(&keys), spec.effect != Effect::Read);
        keys.iter().map(|key| FxBuildHasher.hash_one(key)).all(|key| {
            let earlier = self.shared_keys.get(&key).copied();
            if keys.len() > 1 {
                self.shared_keys.insert(key, (all, writes || earlier.is_some_and(|it| it.1)));
            }
            earlier.is_none_or(|(others, wrote)| others == all || !(writes || wrote))
        })
    }
}
