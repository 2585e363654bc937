//! Pipelines that span nodes, and commands that are split like one.
//!
//! A pipeline goes out in rounds: one request for each node, all at once. Commands that were
//! turned away go again in the next round, ahead of any that have yet to be sent. A round ends
//! early where a command could otherwise overtake one that shares a key with it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::join_all;
use millpond_driver::Outcome;
use redis::{Cmd, RedisResult, Value};

use super::detour::{Course, Detour, Pace};
use super::order::{Round, TurnedAway};
use super::plan::{self, Merge, Plan};
use super::scan::Cursor;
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
    /// The caller's, if the command has one.
    cursor: Option<Cursor>,
}

/// How to get one of the caller's replies from those of the parts.
enum Shape {
    Whole,
    Split { merge: Merge, places: Vec<Vec<usize>>, is_write: bool },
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
            Shape::Whole => Ok(replies.next().unwrap_or(Value::Nil)),
            Shape::Split { merge, places, is_write } => {
                merge.apply(replies.by_ref().take(places.len()).collect(), &places, is_write)
            }
        };
        let mut earlier = shapes.into_iter().map(reply).collect::<RedisResult<Vec<_>>>()?;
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
            let mut add = |command, slot, cursor: Option<Cursor>| {
                // Every page must come from the same server.
                let course = Course { avoids_replicas: cursor.is_some(), ..Course::default() };
                pending.push_back(Part {
                    command,
                    slot,
                    number: progress.replies.len(),
                    course,
                    cursor,
                });
                progress.replies.push(Value::Nil);
            };
            let mut shape = Shape::Whole;
            match plan {
                Plan::Slot(slot) => add(Cow::Borrowed(command), Some(slot), None),
                Plan::Page(slot) => {
                    let (command, cursor) = Cursor::take_from(command);
                    add(command, Some(slot), cursor);
                }
                Plan::Anywhere | Plan::OwnNode => add(Cow::Borrowed(command), None, None),
                Plan::Split(merge) => {
                    let places =
                        plan::split(command, merge, self.rules()).into_iter().map(|piece| {
                            add(Cow::Owned(piece.command), Some(piece.slot), None);
                            piece.places
                        });
                    let is_write = self.rules().spec(command).effect != Effect::Read;
                    shape = Shape::Split { merge, places: places.collect(), is_write };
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
                        down += self.sort_replies(batch, answer, &mut again, progress)?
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
        let (mut batches, mut round) = (Vec::<Batch>::new(), Round::default());
        while let Some(part) = pending.pop_front() {
            let node = match (part.slot, batches.first()) {
                (None, Some(first)) if !part.course.avoids_replicas => first.node.clone(),
                _ => self.node(part.slot, &part.course, is_read),
            };
            if !is_read && !round.admits(&part.command, part.slot, &node, self.rules()) {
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
    ) -> RedisResult<usize> {
        let (mut replies, mut down) = (answer.into_replies().into_iter(), 0);
        let (mut turned_away, mut last) = (TurnedAway::default(), None);
        for part in batch.parts {
            let mut reply = replies.nth(part.course.asked.is_some().into()).unwrap_or(Value::Nil);
            let number = part.number;
            if let Some(detour) = Detour::of(&reply, part.slot, &batch.node) {
                let course = self.cluster.follow(&detour, &batch.node);
                let is_down = matches!(detour, Detour::Down);
                down += usize::from(is_down);
                last = Some((course.clone(), is_down, reply.clone()));
                turned_away.add(&part.command, self.rules());
                again.push(Part { course, ..part });
            } else if let Some((course, is_down, refusal)) = &last
                && turned_away.must_precede(&part.command, &reply, self.rules())?
            {
                // If those are given up, so is this.
                (reply, down) = (refusal.clone(), down + usize::from(*is_down));
                again.push(Part { course: course.clone(), ..part });
            } else {
                progress.has_run = true;
                part.cursor.map_or(Ok(()), |cursor| cursor.mark_reply(&mut reply, &batch.node))?;
            }
            progress.replies[number] = reply;
        }
        Ok(down)
    }
}
