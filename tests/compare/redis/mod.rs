//! Redis: the pool, with or without a prefix, against the client's own connection without one.

mod vocabulary;

use millpond::Pool;
use millpond_redis::redis::aio::{ConnectionLike, MultiplexedConnection};
use millpond_redis::redis::{self, Cmd, ErrorKind, RedisError, RedisResult, Value, cmd};
use millpond_redis::{Redis, RedisPool};
use testbed::{PATIENCE, RedisCluster, RedisServer};

use super::*;

/// Its words, and whether it may be given under a variant, on the handle or on a lease.
type Refusal = (&'static str, fn(&Variant, bool) -> bool);

/// The deliberate refusals.
const REFUSALS: &[Refusal] = &[
    ("would derail the replies", |_, _| true),
    ("changes the state of a connection that others share", |_, on_handle| on_handle),
    ("speaks only of its own connection's writes", |_, on_handle| on_handle),
    ("names a connection that the next command may not get", |_, on_handle| on_handle),
    ("blocks, so its reply must be waited for", |_, on_handle| on_handle),
    ("reaches beyond the key prefix", |variant, _| !variant.prefix.is_empty()),
    ("its keys are in different hash slots", |variant, _| variant.moves_slot_at.is_some()),
    ("is not bound to a slot", |variant, _| variant.moves_slot_at.is_some()),
    ("cannot be inside MULTI on a cluster", |variant, _| variant.moves_slot_at.is_some()),
    ("this lease writes to other nodes", |variant, _| variant.moves_slot_at.is_some()),
];

/// Blocking commands time out only as often as `hz` says.
const CONFIG: &str = "hz 500\nuser other on >secret ~* &* +@all -incr";

#[tokio::test(flavor = "multi_thread")]
async fn redis_pool_equals_a_new_connection() {
    compare("Redis", &Servers::start(None).await, 150).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_cluster_equals_a_single_server() {
    let cluster = RedisCluster::with_config(3, false, CONFIG);
    compare("Redis Cluster", &Servers::start(Some(cluster)).await, 60).await;
}

struct Servers {
    server: RedisServer,
    /// If there is one, the pool goes there instead.
    cluster: Option<RedisCluster>,
    /// The server's own list of the commands that have keys, with their arities.
    commands: Vec<(String, i64)>,
}

#[derive(Debug)]
struct Variant {
    protocol: u8,
    prefix: &'static str,
    /// On a cluster, the visit before which the busiest slot goes to another node.
    moves_slot_at: Option<usize>,
}

#[derive(Clone, Debug)]
enum Step {
    Command(String),
    Unawaited(String),
    Pipeline(Vec<String>),
    Atomic(Vec<String>),
    /// Through the client's `Script`: a body, and a key.
    Script(&'static str, String),
}

impl Servers {
    async fn start(cluster: Option<RedisCluster>) -> Self {
        let server = RedisServer::with_config(CONFIG);
        let commands = vocabulary::keyed_commands(&mut connect(&server.url()).await).await;
        Self { server, cluster, commands }
    }
}

impl Subject for Servers {
    type Variant = Variant;
    type Step = Step;

    fn variant(&self, rng: &mut Rng) -> Variant {
        Variant {
            protocol: rng.u8(2..=3),
            prefix: ["", "", "app:", "[a]?\\"][rng.usize(..4)],
            moves_slot_at: self.cluster.as_ref().map(|_| rng.usize(..16)),
        }
    }

    fn vocabulary(&self, rng: &mut Rng) -> Vec<Step> {
        vocabulary::draw(&self.commands, self.cluster.is_some(), rng)
    }

    async fn run(&self, side: Side, variant: &Variant, script: &[Visit<Step>]) -> Transcript {
        let cluster = self.cluster.as_ref().filter(|_| side == Side::Pool);
        let servers = cluster.map_or(std::slice::from_ref(&self.server), |cluster| &cluster.nodes);
        let mut admins = Vec::new();
        for server in servers {
            let mut admin = connect(&server.url()).await;
            redis::pipe()
                .cmd("FLUSHALL")
                .cmd("SCRIPT")
                .arg("FLUSH")
                .exec_async(&mut admin)
                .await
                .unwrap();
            admins.push(admin);
        }
        let url = format!("{}?protocol={}", servers[0].url(), variant.protocol);
        let replies = match side {
            Side::Pool => through_pool(&url, cluster, variant, script).await,
            Side::Oracle => through_client(&url, script).await,
        };
        let prefix = if side == Side::Pool { variant.prefix } else { "" };
        let mut data = Vec::new();
        for database in 0..if cluster.is_some() { 1 } else { 3 } {
            for admin in &mut admins {
                cmd("SELECT").arg(database).exec_async(admin).await.unwrap();
                let keys = read_all(admin, prefix).await;
                data.extend(keys.into_iter().map(|key| format!("{database} {key}")));
            }
        }
        data.sort();
        Transcript { replies, data: data.join("\n    ") }
    }
}

async fn through_pool(
    url: &str,
    cluster: Option<&RedisCluster>,
    variant: &Variant,
    script: &[Visit<Step>],
) -> Vec<Vec<Reply>> {
    let pool = Pool::builder(Redis::from_url(url).unwrap().prefix(variant.prefix)).max_size(1);
    let mut pool = RedisPool::from(pool.acquire_timeout(PATIENCE).build().unwrap());
    let judge = |outcome: RedisResult<String>, on_handle| match outcome {
        Err(error) if error.kind() == ErrorKind::Client => {
            let is_listed = |(words, applies): &Refusal| {
                error.to_string().contains(words) && applies(variant, on_handle)
            };
            if REFUSALS.iter().any(is_listed) {
                Reply::Refused
            } else {
                Reply::Said(error.to_string())
            }
        }
        outcome => Reply::Said(outcome.unwrap_or_else(describe)),
    };
    let mut replies = Vec::new();
    for (number, visit) in script.iter().enumerate() {
        if let Some(cluster) = cluster.filter(|_| variant.moves_slot_at == Some(number)) {
            let slot = cluster.slot("{t}");
            cluster.move_slot(slot, (cluster.owner(slot) + 1) % 3);
        }
        let mut said = Vec::new();
        if let Visit::Handle(step) = visit {
            said.push(judge(step.run(&mut pool).await, true));
        } else {
            let mut lease = pool.acquire().await.unwrap();
            for step in visit.steps() {
                said.push(judge(step.run(&mut lease).await, false));
            }
        }
        replies.push(said);
    }
    pool.pool().close().await;
    replies
}

async fn through_client(url: &str, script: &[Visit<Step>]) -> Vec<Vec<Reply>> {
    let mut replies = Vec::new();
    for visit in script {
        let (mut connection, mut said) = (connect(url).await, Vec::new());
        for step in visit.steps() {
            said.push(Reply::Said(step.run(&mut connection).await.unwrap_or_else(describe)));
        }
        // The client drops what it has yet to send.
        _ = cmd("PING").exec_async(&mut connection).await;
        replies.push(said);
    }
    replies
}

impl Step {
    async fn run(&self, on: &mut impl ConnectionLike) -> RedisResult<String> {
        let pipeline = |lines: &[String]| {
            let mut pipeline = redis::pipe();
            lines.iter().for_each(|line| _ = pipeline.add_command(command(line)));
            pipeline
        };
        let mut reply: Value = match self {
            Self::Command(line) => on.req_packed_command(&command(line)).await,
            Self::Unawaited(line) => command(line).set_no_response(true).query_async(on).await,
            Self::Pipeline(lines) => pipeline(lines).ignore_errors().query_async(on).await,
            Self::Atomic(lines) => match cmd("PING").query_async::<String>(on).await? {
                // A debug build of the client panics at a transaction inside a transaction.
                queued if queued == "QUEUED" => return Ok(queued),
                _ => pipeline(lines).atomic().query_async(on).await,
            },
            Self::Script(body, key) => {
                // Not `invoke_async`, which panics in a debug build if its load is queued.
                let script = redis::Script::new(body);
                let mut both = redis::pipe();
                both.load_script(&script).invoke_script(script.key(key).arg(2));
                both.ignore_errors().query_async(on).await
            }
        }?;
        normalize(&mut reply);
        Ok(format!("{reply:?}"))
    }
}

/// Takes out what differs between any two connections or databases: ids, addresses, the order of
/// a list of keys, and the text of errors, which may quote a key.
fn normalize(reply: &mut Value) {
    let text = |value: &Value| redis::from_redis_value_ref::<String>(value).unwrap_or_default();
    match reply {
        Value::ServerError(error) => *reply = Value::SimpleString(format!("-{}", error.code())),
        Value::BulkString(_) | Value::VerbatimString { .. } if text(reply).starts_with("id=") => {
            let is_state = |pair: &&str| {
                ["name=", "db=", "user=", "resp=", "redir="].iter().any(|it| pair.starts_with(it))
            };
            *reply = Value::SimpleString(text(reply).split_whitespace().filter(is_state).collect());
        }
        Value::Map(pairs) if pairs.first().is_some_and(|it| text(&it.0) == "server") => {
            pairs.truncate(3)
        }
        Value::Array(items) if items.first().is_some_and(|it| text(it) == "server") => {
            items.truncate(6)
        }
        Value::Array(keys) if keys.iter().all(|key| text(key).starts_with("{t}")) => {
            keys.sort_by_key(text)
        }
        Value::Array(items) | Value::Set(items) => items.iter_mut().for_each(normalize),
        _ => {}
    }
}

fn describe(error: RedisError) -> String {
    let head = format!("{:?} {:?}", error.kind(), error.code());
    let parts = error.into_server_errors().unwrap_or_default();
    parts.iter().fold(head, |text, (place, error)| format!("{text} {place}:{}", error.code()))
}

async fn read_all(on: &mut MultiplexedConnection, prefix: &str) -> Vec<String> {
    let mut data = Vec::new();
    for key in cmd("KEYS").arg("*").query_async::<Vec<String>>(on).await.unwrap() {
        let kind: String = cmd("TYPE").arg(&key).query_async(on).await.unwrap();
        let (name, rest): (_, &[&str]) = match &*kind {
            "list" => ("LRANGE", &["0", "-1"]),
            "set" => ("SORT", &["ALPHA"]),
            "zset" => ("ZRANGE", &["0", "-1", "WITHSCORES"]),
            "hash" => ("HGETALL", &[]),
            "stream" => ("XRANGE", &["-", "+"]),
            _ => ("DUMP", &[]),
        };
        let mut read = redis::pipe();
        read.cmd(name).arg(&key).arg(rest).cmd("EXPIRETIME").arg(&key);
        let value: Value = read.query_async(on).await.unwrap();
        let name = key.strip_prefix(prefix).map_or(format!("unprefixed {key}"), String::from);
        data.push(format!("{name} = {value:?}"));
    }
    data
}

fn command(line: &str) -> Cmd {
    Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).take()
}

async fn connect(url: &str) -> MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new()
        .set_response_timeout(Some(PATIENCE))
        .set_connection_timeout(None);
    redis::Client::open(url)
        .unwrap()
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}
