//! Logs in, and learns what kind of server this is. It usually takes one round trip.

use std::time::{Duration, Instant};

use millpond_driver::{Ability, Role};
use redis::{Cmd, RedisConnectionInfo, RedisError, RedisResult, ServerError, Value, cmd};

use super::Wire;
use crate::config::Config;
use crate::error::{bad_settings, replay};
use crate::session::Scope;
use crate::value::{field, text};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    Full,
    /// Only the commands that every proxy knows.
    Plain,
}

pub(crate) struct Greeting {
    pub(crate) ability: Ability,
    pub(crate) mode: Mode,
    pub(crate) identity: Option<Identity>,
    /// Its name in its cluster, if that was asked for.
    pub(super) node_id: Option<String>,
    pub(crate) round_trip: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

/// How the server lists a connection. The id alone may also be another's, on another server.
#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    pub(crate) id: u64,
    peer: String,
}

impl Identity {
    /// From a line of `CLIENT LIST`.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let value = |name| line.split(' ').find_map(|pair| pair.strip_prefix(name));
        Some(Self { id: value("id=")?.parse().ok()?, peer: value("addr=")?.into() })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Auth,
    Ping,
    Hello,
    Select,
    Identify,
    NodeId,
    Name,
    /// One that nothing depends on.
    Courtesy,
}

pub(super) async fn handshake(
    wire: &mut Wire,
    config: &Config,
    login: &RedisConnectionInfo,
    manner: Manner,
) -> RedisResult<Greeting> {
    let mut user = login.username().filter(|&user| manner == Manner::Full || user != "default");
    let started = Instant::now();
    let mut replies = exchange(wire, steps(config, login, user, manner)).await?;
    let (round_trip, ability) = (started.elapsed(), Ability::Writes);
    let (mode, identity, node_id) = (Mode::Standalone, None, None);
    let mut greeting = Greeting { ability, mode, identity, node_id, round_trip };
    // Servers and proxies from before ACLs take only a password.
    if let Some((Step::Auth, Value::ServerError(error))) = replies.first()
        && error.details().is_some_and(|words| words.contains("wrong number of arguments"))
        && user.take().is_some()
    {
        replies = exchange(wire, steps(config, login, user, manner)).await?;
    }

    for (step, reply) in replies {
        match (step, reply) {
            (_, Value::ServerError(error)) if is_fatal(step, &error, login) => {
                return Err(rejection(step, error).await);
            }
            (Step::Ping, Value::ServerError(error)) => {
                if let Scope::Host(ability) = Scope::of(&error) {
                    greeting.ability = ability;
                }
            }
            (Step::Hello, Value::ServerError(_)) => {
                let [info] = wire.ask([cmd("INFO")]).await?;
                let lines = || text(&info).unwrap_or_default().lines();
                let value = |name| lines().find_map(|line| line.strip_prefix(name));
                greeting.note(value("redis_mode:").or(value("server_mode:")), value("role:"));
            }
            (Step::Hello, hello) => {
                let value = |name| field(&hello, name).and_then(text);
                greeting.note(value("mode"), value("role"));
            }
            (Step::NodeId, id) => greeting.node_id = text(&id).map(String::from),
            (Step::Identify, line) => greeting.identity = text(&line).and_then(Identity::parse),
            _ => {}
        }
    }
    set_up(wire, config, greeting.mode).await?;
    Ok(greeting)
}

fn steps(
    config: &Config,
    login: &RedisConnectionInfo,
    user: Option<&str>,
    manner: Manner,
) -> Vec<(Step, Cmd)> {
    let mut steps = Vec::new();
    let mut add = |step, command: &mut Cmd| steps.push((step, command.take()));
    if login.username().is_some() || login.password().is_some() {
        add(Step::Auth, cmd("AUTH").arg(user).arg(login.password().unwrap_or("")));
    }
    // Unlike the others, this fails on a server that cannot do all of its work.
    add(Step::Ping, &mut cmd("PING"));
    let resp3 = login.protocol().supports_resp3();
    if resp3 || manner == Manner::Full {
        add(Step::Hello, cmd("HELLO").arg(if resp3 { 3 } else { 2 }));
    }
    if login.db() != 0 {
        add(Step::Select, cmd("SELECT").arg(login.db()));
    }
    if manner == Manner::Full {
        add(Step::Identify, cmd("CLIENT").arg("INFO"));
        if config.roster.has_ids() {
            add(Step::NodeId, cmd("CLUSTER").arg("MYID"));
        }
        if let Some(name) = &config.client_name {
            add(Step::Name, cmd("CLIENT").arg("SETNAME").arg(name));
        }
        for (field, value) in [("LIB-NAME", login.lib_name()), ("LIB-VER", login.lib_ver())] {
            if let Some(value) = value {
                add(Step::Courtesy, cmd("CLIENT").arg(&["SETINFO", field, value]));
            }
        }
    }
    steps
}

async fn exchange(wire: &mut Wire, steps: Vec<(Step, Cmd)>) -> RedisResult<Vec<(Step, Value)>> {
    steps.iter().for_each(|(_, command)| wire.queue(command.get_packed_command()));
    let mut replies = Vec::new();
    for (step, _) in steps {
        match wire.reply().await {
            Ok(reply) => replies.push((step, reply)),
            // A server that is full, or in protected mode, says so and hangs up.
            Err(error) => match replies.pop() {
                Some((step, Value::ServerError(why))) if Scope::of(&why) == Scope::Connection => {
                    return Err(rejection(step, why).await);
                }
                _ => return Err(error),
            },
        }
    }
    Ok(replies)
}

/// The user's commands get a round trip of their own, so that they never run under the wrong
/// login or in the wrong database.
async fn set_up(wire: &mut Wire, config: &Config, mode: Mode) -> RedisResult<()> {
    let read_only =
        (mode == Mode::Cluster && config.role == Role::Replica).then(|| cmd("READONLY"));
    let commands: Vec<_> = read_only.iter().chain(&config.setup).collect();
    commands.iter().for_each(|command| wire.queue(command.get_packed_command()));
    for command in commands {
        if let Value::ServerError(error) = wire.reply().await? {
            let name = crate::analysis::name(command);
            return Err(match Scope::of(&error) {
                Scope::Statement => bad_settings(format!(
                    "the server refused to set up with {name}: {}",
                    words(&error)
                )),
                _ => error.into(),
            });
        }
    }
    Ok(())
}

impl Greeting {
    fn note(&mut self, mode: Option<&str>, role: Option<&str>) {
        match (mode, role) {
            // Any node can tell where the primaries are.
            (Some("cluster"), _) => self.mode = Mode::Cluster,
            (Some("sentinel"), _) => self.mode = Mode::Sentinel,
            (_, Some("replica" | "slave")) => self.ability = self.ability.min(Ability::Reads),
            _ => {}
        }
    }
}

fn is_fatal(step: Step, error: &ServerError, login: &RedisConnectionInfo) -> bool {
    match step {
        Step::Auth | Step::Select => true,
        // Callers are better off waiting for the data than hearing that it is not there yet.
        Step::Ping => Scope::of(error) == Scope::Connection || error.code() == "LOADING",
        Step::Hello => login.protocol().supports_resp3(),
        Step::Name => error.details().is_some_and(|words| words.contains("names cannot contain")),
        Step::Identify | Step::NodeId | Step::Courtesy => false,
    }
}

async fn rejection(step: Step, error: ServerError) -> RedisError {
    let words = words(&error);
    let may_pass = matches!(Scope::of(&error), Scope::Host(_) | Scope::Moment)
        || words.contains("max number of clients");
    let what = match step {
        _ if may_pass => return error.into(),
        _ if error.code() == "DENIED" => "the connection",
        _ if step == Step::Auth || error.code() == "NOAUTH" => {
            return replay::refused_login(&words).await;
        }
        Step::Select => "SELECT",
        Step::Name => "the client's name",
        _ => "HELLO",
    };
    bad_settings(format!("the server refused {what}: {words}"))
}

/// "unknown command" goes on to quote the arguments, and with them a password.
fn words(error: &ServerError) -> String {
    let details = error.details().unwrap_or_default();
    format!("{} {}", error.code(), details.split(", with args").next().unwrap_or_default())
}
