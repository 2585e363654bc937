//! A command or a pipeline, looked over and ready for the wire.

use std::borrow::Cow;
use std::time::Duration;

use redis::{Cmd, ErrorKind, Pipeline, RedisResult, ServerErrorKind, Value};

use crate::command::{Effect, Spec, number, words};
use crate::errors::refused;
use crate::prefix::Prefix;
use crate::session::Step;

pub(crate) struct Request {
    pub(crate) bytes: Vec<u8>,
    pub(crate) replies: usize,
    /// The commands whose replies the session has to see, by their place in the request.
    pub(crate) steps: Vec<(usize, Step)>,
    /// How long the server may hold its replies, if a command blocks.
    pub(crate) wait: Option<Duration>,
    /// The name of its first command.
    pub(crate) name: Cow<'static, str>,
    has_written: bool,
}

/// Whose connection a request is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    Lease,
    Anyone,
}

impl Request {
    pub(crate) fn command(
        command: &Cmd,
        prefix: Option<&Prefix>,
        audience: Audience,
    ) -> RedisResult<Self> {
        let mut request = Self::empty();
        request.add(command, prefix, audience)?;
        Ok(request)
    }

    pub(crate) fn pipeline(
        pipeline: &Pipeline,
        prefix: Option<&Prefix>,
        audience: Audience,
    ) -> RedisResult<Self> {
        let mut request = Self::empty();
        if pipeline.is_transaction() {
            request.add_own("MULTI", Step::Multi);
        }
        for command in pipeline.cmd_iter() {
            request.add(command, prefix, audience)?;
        }
        if pipeline.is_transaction() {
            request.add_own("EXEC", Step::Exec);
            // Nothing blocks inside a transaction.
            request.wait = None;
        }
        if request.replies == 0 {
            Err(refused("a pipeline", "needs at least one command"))
        } else {
            Ok(request)
        }
    }

    fn empty() -> Self {
        Self {
            bytes: Vec::new(),
            replies: 0,
            steps: Vec::new(),
            wait: None,
            name: Cow::Borrowed(""),
            has_written: false,
        }
    }

    fn add_own(&mut self, name: &str, step: Step) {
        redis::cmd(name).write_packed_command(&mut self.bytes);
        self.steps.push((self.replies, step));
        self.replies += 1;
    }

    fn add(
        &mut self,
        command: &Cmd,
        prefix: Option<&Prefix>,
        audience: Audience,
    ) -> RedisResult<()> {
        let Some(first_word) = words(command).next() else {
            return Err(refused("a command", "needs a name"));
        };
        let spec = Spec::of(command);
        let name = || match spec.name {
            // A whole line given as the name may hold a secret after its first word.
            "" => first_word
                .iter()
                .take(40)
                .take_while(|byte| byte.is_ascii_graphic())
                .map(|byte| char::from(byte.to_ascii_uppercase()))
                .collect(),
            known => Cow::Borrowed(known),
        };
        let refuse = |reason| refused(&name().replace('|', " "), reason);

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
            self.name = name();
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
                    "would derail the replies of a pooled connection; use a dedicated one, such as `RedisPool::pubsub` gives",
                );
            }
            Effect::AwaitsWrites if audience == Audience::Anyone && !self.has_written => {
                return Err(
                    "speaks only of its own connection's writes; pipeline it after them, or use `acquire`",
                );
            }
            Effect::Read | Effect::Write | Effect::Blocks(_) | Effect::AwaitsWrites => {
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

pub(crate) struct Answer {
    earlier: Vec<Value>,
    pub(crate) last: Value,
}

impl Answer {
    /// The replies that the client asked for. It skips those to `MULTI` and to queued commands,
    /// which is where a transaction's real error is.
    pub(crate) fn select(self, offset: usize, count: usize) -> RedisResult<Vec<Value>> {
        let mut replies = self.earlier;
        replies.push(self.last);
        for (index, skipped) in replies.drain(..offset.min(replies.len())).enumerate() {
            if let Value::ServerError(error) = skipped {
                let kind = ErrorKind::Server(ServerErrorKind::ExecAbort);
                let place =
                    index.checked_sub(1).map_or("MULTI".into(), |index| format!("command {index}"));
                return Err((kind, "transaction aborted", format!("{place}: {error}")).into());
            }
        }
        replies.truncate(count);
        Ok(replies)
    }
}

/// Panics unless the analysis of these words holds together. For property tests and fuzzing.
#[cfg(any(test, fuzzing))]
pub fn check_analysis(words: &[&[u8]]) {
    const MARK: &[u8] = b"\x01marked\x01";
    let analyse = |words: &[&[u8]], prefix, audience| {
        Request::command(Cmd::new().arg(words), prefix, audience).ok()
    };
    let prefix = Prefix::new(MARK);

    let plain = analyse(words, None, Audience::Lease);
    let upper: Vec<_> = words.iter().map(|word| word.to_ascii_uppercase()).collect();
    let shouted =
        analyse(&upper.iter().map(Vec::as_slice).collect::<Vec<_>>(), None, Audience::Lease);
    let meaning = |request: &Option<Request>| {
        request.as_ref().map(|request| (request.steps.clone(), request.wait))
    };
    assert_eq!(meaning(&plain), meaning(&shouted), "letter case matters");
    if let Some(shared) = analyse(words, None, Audience::Anyone) {
        assert!(shared.steps.is_empty(), "a stateful command would be shared");
    }

    let Some(prefixed) = analyse(words, prefix.as_ref(), Audience::Lease) else { return };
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
