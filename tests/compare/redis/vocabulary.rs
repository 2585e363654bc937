//! The commands that scripts are made of. In a template, `K` is a key, `V` a word and `N` a number.

use super::*;

const DATA: &str = "SET K V|SET K N|GET K|GET K|INCR K|APPEND K V|GETDEL K|SETNX K V|MSET K V K N|MSETNX K V K V|\
    MGET K K K|DEL K K|UNLINK K K|EXISTS K K K|TOUCH K K|RENAME K K|COPY K K REPLACE|TYPE K|LCS K K|\
    BITOP OR K K K|PFADD K V|PFMERGE K K|PFCOUNT K K|EXPIREAT K 9999999999|EXPIRETIME K|PERSIST K|\
    RPUSH K N N N|LPOP K|LRANGE K 0 -1|LMOVE K K LEFT RIGHT|LMPOP 2 K K LEFT|SORT K STORE K|\
    BLPOP K K 0.001|BLMOVE K K LEFT LEFT 0.001|BLMPOP 0.001 2 K K RIGHT COUNT 2|BZPOPMIN K K 0.001|\
    HSET K V N|HGETALL K|HINCRBYFLOAT K V 1.5|HSCAN K 0|SADD K N N|SMEMBERS K|SUNIONSTORE K K K|\
    SINTERCARD 2 K K|ZADD K N V N V|ZRANGE K 0 -1 WITHSCORES|ZUNIONSTORE K 2 K K WEIGHTS N N|\
    ZMPOP 2 K K MIN|ZDIFF 2 K K|GEOADD K N N V|GEORADIUS K 1 1 500 km STORE K|\
    XADD K N-N V V|XREAD COUNT 2 STREAMS K K 0 0|XREAD BLOCK 1 STREAMS K 0|XGROUP CREATE K g 0 MKSTREAM|\
    XREADGROUP GROUP g STREAMS STREAMS K >|KEYS {t}*|DBSIZE|FLUSHDB|ECHO V|PING|PUBLISH V V|\
    EVAL return(redis.call('INCR',KEYS[1])) 1 K|EVAL return{1.5,true,{ok='x'}} 0|EVAL return(1) 2 K K|\
    EVAL_RO return(redis.call('DEL',KEYS[1])) 1 K|EVALSHA 0000000000000000000000000000000000000000 1 K|\
    MSET K V K|WAIT 0 1";

const TRANSACTIONS: &str = "MULTI|MULTI|multi|EXEC|EXEC|EXEC|DISCARD|WATCH K|WATCH K K|UNWATCH";

/// What a cluster lacks or, by design, does in another way: databases, a lease's own state, and
/// errors while `MULTI` queues. It has no wrong password: inside `MULTI`, Redis 8.8 never finishes
/// its reply to that.
const ONE_SERVER: &str = "CLIENT GETNAME|CLIENT SETNAME V|CLIENT INFO|CLIENT TRACKING on|CLIENT GETREDIR|\
    CLIENT NO-EVICT on|ACL WHOAMI|AUTH other secret|HELLO 2|HELLO 3|HELLO 4|RESET|SUBSCRIBE V|MONITOR|\
    CLIENT REPLY off|READONLY|SELECT 1|SELECT 2|SELECT 0|SELECT 99|SELECT x|MOVE K 1|COPY K K DB 2|\
    SWAPDB 0 1|EVAL redis.call('SELECT',1) 0|SORT K BY {t}* GET # GET {t}*|SCAN 0 COUNT 1000 MATCH {t}*|\
    NONSENSE K|GET|OBJECT NONSENSE K";

const SCRIPTS: &[&str] = &[
    "return redis.call('INCRBY', KEYS[1], ARGV[1])",
    "redis.call('RPUSH', KEYS[1], ARGV[1]) return redis.error_reply('OOPS after a write')",
    "redis.setresp(3) return redis.call('HGETALL', KEYS[1])",
];

/// Their replies or effects depend on the clock or on chance.
const UNSTEADY: &str =
    "RAND SPOP EXPIRE TTL SETEX GETEX RESTORE DUMP MIGRATE CLAIM XINFO XPENDING PFDEBUG";

pub async fn keyed_commands(on: &mut MultiplexedConnection) -> Vec<(String, i64)> {
    let listed: Vec<Vec<Value>> = cmd("COMMAND").query_async(on).await.unwrap();
    let read = |info: Vec<Value>| {
        let (name, arity, flags, first_key): (String, i64, Vec<String>, i64) =
            redis::from_redis_value(Value::Array(info[..4].into())).unwrap();
        let (name, has) = (name.to_uppercase(), |flag| flags.iter().any(|other| other == flag));
        // A set of anything but numbers comes in another order on each server.
        let is_steady = !["MOVE", "SADD"].contains(&&*name)
            && !UNSTEADY.split(' ').any(|part| name.contains(part));
        let is_data = (has("write") || has("readonly")) && !has("blocking") && !has("module");
        ((first_key > 0 || has("movablekeys")) && is_data && is_steady).then_some((name, arity))
    };
    let mut commands: Vec<_> = listed.into_iter().filter_map(read).collect();
    commands.sort();
    commands
}

pub fn draw(commands: &[(String, i64)], is_cluster: bool, rng: &mut Rng) -> Vec<Step> {
    let mut step = || {
        let line = |rng: &mut Rng| line(commands, is_cluster, rng);
        let lines = |rng: &mut Rng| (0..rng.usize(1..5)).map(|_| line(rng)).collect();
        match rng.u8(..20) {
            0..2 => Step::Pipeline(lines(rng)),
            2..4 => Step::Atomic(lines(rng)),
            4 => Step::Unawaited(line(rng)),
            5 => Step::Script(SCRIPTS[rng.usize(..SCRIPTS.len())], fill("K", rng)),
            _ => Step::Command(line(rng)),
        }
    };
    (0..24).map(|_| step()).collect()
}

fn line(commands: &[(String, i64)], is_cluster: bool, rng: &mut Rng) -> String {
    let group = match rng.u8(..20) {
        0..3 => TRANSACTIONS,
        3..7 if !is_cluster => ONE_SERVER,
        3..16 => DATA,
        _ => {
            let (name, arity) = &commands[rng.usize(..commands.len())];
            let count =
                arity.unsigned_abs() as usize - 1 + if *arity < 0 { rng.usize(..3) } else { 0 };
            let arguments =
                (0..count).map(|place| if place == 0 || rng.bool() { " K" } else { " N" });
            return fill(&format!("{name}{}", arguments.collect::<String>()), rng);
        }
    };
    fill(rng.choice(group.split('|').collect::<Vec<_>>()).unwrap().trim(), rng)
}

fn fill(template: &str, rng: &mut Rng) -> String {
    let word = |word: &str| match word {
        // Most share a slot, or a cluster would refuse too many commands.
        "K" if rng.u8(..8) == 0 => ["a", "b"][rng.usize(..2)].into(),
        "K" => format!("{{t}}{}", rng.u8(1..4)),
        "V" => ["x", "y", "STORE"][rng.usize(..3)].into(),
        "N" => rng.u8(1..4).to_string(),
        "N-N" => format!("{}-1", rng.u8(1..9)),
        word => word.to_owned(),
    };
    template.split(' ').map(word).collect::<Vec<_>>().join(" ")
}
