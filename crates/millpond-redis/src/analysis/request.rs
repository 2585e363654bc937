//! A command or a pipeline, looked over and ready for the wire.

use std::borrow::Cow;
use std::time::Duration;

use redis::{Cmd, Pipeline, RedisResult, Value};

use super::{Effect, Names, Rules, Spec, number, words};
use crate::error::{refused, replay};

/// What a caller has asked for.
#[derive(Clone, Copy)]
pub(crate) enum Call<'a> {
    Command(&'a Cmd),
    Pipeline(&'a Pipeline),
}

impl<'a> Call<'a> {
    pub(crate) fn commands(self) -> impl Iterator<Item = &'a Cmd> + Send {
        let (single, pipeline) = match self {
            Self::Command(command) => (Some(command), None),
            Self::Pipeline(pipeline) => (None, Some(pipeline)),
        };
        single.into_iter().chain(pipeline.into_iter().flat_map(Pipeline::cmd_iter))
    }
}

#[derive(Default)]
pub(crate) struct Request {
    pub(crate) bytes: Vec<u8>,
    pub(crate) replies: usize,
    /// The commands whose replies the session has to see, by their place in the request.
    pub(crate) steps: Vec<(usize, Step)>,
    /// How long the server may hold its replies, if a command blocks.
    pub(crate) wait: Option<Duration>,
    /// The name of its first command.
    pub(crate) name: Cow<'static, str>,
    /// Its caller goes on once it is sent, as after the client's `set_no_response`.
    pub(crate) is_unawaited: bool,
    /// Whether a command in it may change data.
    pub(crate) has_written: bool,
    has_unlisted: bool,
}

/// Whose connection a request is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    Lease,
    Anyone,
}

/// A command whose reply matters to its session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Select(i64),
    Taint,
    Strip(Names),
}

impl Request {
    pub(crate) fn new(call: Call<'_>, rules: &Rules, audience: Audience) -> RedisResult<Self> {
        let mut request = Self::default();
        request.fill(call, rules, audience).map(|()| request)
    }

    /// `None` if the server should first be asked about one of the commands.
    #[inline]
    pub(crate) fn if_known(
        call: Call<'_>,
        rules: &Rules,
        audience: Audience,
    ) -> RedisResult<Option<Self>> {
        let mut request = Self::default();
        match request.fill(call, rules, audience) {
            _ if request.has_unlisted && rules.catalog.question(call).is_some() => Ok(None),
            filled => filled.map(|()| Some(request)),
        }
    }

    /// A call that has passed once already, for a cluster's node. Its reply is always awaited.
    pub(crate) fn routed(call: Call<'_>, rules: &Rules, is_asking: bool) -> RedisResult<Self> {
        let mut request = Self::default();
        if is_asking {
            request.add_asking();
        }
        request.fill(call, rules, Audience::Lease)?;
        Ok(Self { is_unawaited: false, ..request })
    }

    /// It counts only for the next command or transaction, so it leaves no state.
    pub(crate) fn add_asking(&mut self) {
        self.add_own(&redis::cmd("ASKING"), None);
    }

    /// A command of the driver's own, which is sent as it is.
    pub(crate) fn own(command: &Cmd) -> Self {
        let mut request = Self::default();
        request.add_own(command, None);
        request
    }

    /// Its name in a span.
    pub(crate) fn operation(&self) -> String {
        match (self.replies, self.steps.first()) {
            (1, _) => self.name.replace('|', " "),
            (_, Some((_, Step::Multi))) => "MULTI".into(),
            _ => "PIPELINE".into(),
        }
    }

    #[inline]
    fn fill(&mut self, call: Call<'_>, rules: &Rules, audience: Audience) -> RedisResult<()> {
        let pipeline = match call {
            Call::Command(command) => {
                self.is_unawaited = command.is_no_response();
                return self.add(command, rules, audience);
            }
            Call::Pipeline(pipeline) => pipeline,
        };
        if pipeline.is_transaction() {
            self.add_own(&redis::cmd("MULTI"), Some(Step::Multi));
        }
        for command in pipeline.cmd_iter() {
            self.add(command, rules, audience)?;
        }
        if pipeline.is_transaction() {
            self.add_own(&redis::cmd("EXEC"), Some(Step::Exec));
            // Nothing blocks inside a transaction.
            self.wait = None;
        }
        if self.replies == 0 {
            Err(refused("a pipeline", "needs at least one command"))
        } else {
            Ok(())
        }
    }

    fn add_own(&mut self, command: &Cmd, step: Option<Step>) {
        command.write_packed_command(&mut self.bytes);
        self.steps.extend(step.map(|step| (self.replies, step)));
        self.replies += 1;
    }

    pub(crate) fn add(
        &mut self,
        command: &Cmd,
        rules: &Rules,
        audience: Audience,
    ) -> RedisResult<()> {
        if words(command).next().is_none() {
            return Err(refused("a command", "needs a name"));
        }
        let (spec, prefix) = (&*rules.spec(command), rules.prefix.as_ref());
        let refuse = |reason| refused(&super::name(command), reason);
        self.has_unlisted |= !spec.is_listed();

        let change = self.change(spec, command, audience).map_err(refuse)?;
        match prefix {
            Some(prefix) => prefix.write(spec, command, &mut self.bytes).map_err(refuse)?,
            None => command.write_packed_command(&mut self.bytes),
        }
        if let Some(step) = change.or(prefix.and(spec.names).map(Step::Strip)) {
            self.steps.push((self.replies, step));
        }
        if let Some(wait) = spec.wait(command) {
            self.wait = Some(self.wait.unwrap_or_default().saturating_add(wait));
        }
        if self.name.is_empty() {
            self.name = spec.label(command);
        }
        self.has_written |= matches!(spec.effect, Effect::Write | Effect::Blocks(_));
        self.replies += 1;
        Ok(())
    }

    /// How the command changes its session, or why it is refused.
    fn change(
        &self,
        spec: &Spec,
        command: &Cmd,
        audience: Audience,
    ) -> Result<Option<Step>, &'static str> {
        let step = match spec.effect {
            Effect::Derails => {
                return Err(
                    "would derail the replies of a pooled connection; use `RedisPool::subscribe`, or `RedisPool::pubsub`",
                );
            }
            Effect::AwaitsWrites if audience == Audience::Anyone && !self.has_written => {
                return Err(
                    "speaks only of its own connection's writes; pipeline it after them, or use `acquire`",
                );
            }
            Effect::Identifies if audience == Audience::Anyone => {
                return Err("names a connection that the next command may not get; use `acquire`");
            }
            Effect::Read
            | Effect::Write
            | Effect::Blocks(_)
            | Effect::AwaitsWrites
            | Effect::Identifies => {
                return Ok(None);
            }
            _ if audience == Audience::Anyone => {
                return Err(
                    "changes the state of a connection that others share; use `acquire` for one of your own",
                );
            }
            Effect::Multi => Step::Multi,
            Effect::Exec => Step::Exec,
            Effect::Discard => Step::Discard,
            Effect::Watch => Step::Watch,
            Effect::Unwatch => Step::Unwatch,
            Effect::Select => {
                words(command).nth(1).and_then(number).map_or(Step::Taint, Step::Select)
            }
            Effect::Taints => Step::Taint,
        };
        Ok(Some(step))
    }
}

/// The replies to one request, as they arrive. A single one needs no list.
pub(crate) struct Replies {
    earlier: Vec<Value>,
    expected: usize,
}

impl Replies {
    pub(crate) fn expect(expected: usize) -> Self {
        Self { earlier: Vec::with_capacity(if expected > 1 { expected } else { 0 }), expected }
    }

    /// Takes one in. After the last, gives it back with those before it.
    pub(crate) fn add(&mut self, reply: Value) -> Option<Answer> {
        if self.earlier.len() + 1 == self.expected {
            return Some(Answer { earlier: std::mem::take(&mut self.earlier), last: reply });
        }
        self.earlier.push(reply);
        None
    }
}

/// All the replies to one request.
pub(crate) struct Answer {
    pub(crate) earlier: Vec<Value>,
    pub(crate) last: Value,
}

impl From<Value> for Answer {
    fn from(last: Value) -> Self {
        Self { earlier: Vec::new(), last }
    }
}

impl Answer {
    pub(crate) fn into_replies(mut self) -> Vec<Value> {
        self.earlier.push(self.last);
        self.earlier
    }

    /// The replies that the client asked for. It skips those to `MULTI` and to queued commands,
    /// which is where a transaction's real error is.
    pub(crate) async fn select(self, offset: usize, count: usize) -> RedisResult<Vec<Value>> {
        let mut replies = self.into_replies();
        let skipped = &replies[..offset.min(replies.len())];
        if let [Value::ServerError(error), ..] = skipped {
            return Err(error.clone().into());
        } else if skipped.iter().any(|reply| matches!(reply, Value::ServerError(_))) {
            return Err(Box::pin(replay::aborted_transaction(&skipped[1..])).await);
        }
        replies.drain(..skipped.len());
        replies.truncate(count);
        Ok(replies)
    }
}

/// Panics unless the analysis of these words holds together. For property tests and fuzzing.
#[cfg(any(test, fuzzing))]
pub fn check_analysis(words: &[&[u8]]) {
    const MARK: &[u8] = b"\x01marked\x01";
    let analyse = |words: &[&[u8]], prefix, audience| {
        Request::new(Call::Command(Cmd::new().arg(words)), &Rules::new(prefix), audience).ok()
    };

    let plain = analyse(words, b"".as_slice(), Audience::Lease);
    let upper: Vec<_> = words.iter().map(|word| word.to_ascii_uppercase()).collect();
    let shouted = analyse(
        &upper.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        b"".as_slice(),
        Audience::Lease,
    );
    let meaning = |request: &Option<Request>| {
        request.as_ref().map(|request| (request.steps.clone(), request.wait))
    };
    assert_eq!(meaning(&plain), meaning(&shouted), "letter case matters");
    if let Some(shared) = analyse(words, b"".as_slice(), Audience::Anyone) {
        assert!(shared.steps.is_empty(), "a stateful command would be shared");
    }

    let Some(prefixed) = analyse(words, MARK, Audience::Lease) else { return };
    assert_eq!(prefixed.wait, plain.expect("a prefix only adds refusals").wait);
    let mut sent: Vec<Vec<u8>> =
        redis::from_redis_value(redis::parse_redis_value(&prefixed.bytes).unwrap()).unwrap();
    if sent.len() != words.len() {
        assert!(words[0].eq_ignore_ascii_case(b"SCAN"));
        assert_eq!(sent.drain(2..4).as_slice(), [b"MATCH".to_vec(), [MARK, b"*"].concat()]);
    }
    assert_eq!(sent.len(), words.len());
    for (sent, word) in sent.iter().zip(words) {
        assert!(sent == word || sent.strip_prefix(MARK) == Some(word), "a word was changed");
    }
}
