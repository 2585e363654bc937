//! What each command does to a connection, and where its keys are.
//!
//! The server is asked about a command that is not listed. Such a one is taken to leave the
//! connection as it was, as module commands do.

use super::keys::Keys::{self, *};
use super::{Effect, Effect::*, Names, Wait};

const ONE: Keys = Range { first: 1, last: 1, step: 1 };
const TWO: Keys = Range { first: 1, last: 2, step: 1 };
const SECOND: Keys = Range { first: 2, last: 2, step: 1 };
const ALL: Keys = Range { first: 1, last: -1, step: 1 };
const ALL_BUT_LAST: Keys = Range { first: 1, last: -2, step: 1 };
const COUNT_FIRST: Keys = Counted { at: 1, step: 1 };
const COUNT_SECOND: Keys = Counted { at: 2, step: 1 };

/// `A|B` is subcommand `B` of `A`. A bare `A` stands for the subcommands that are not listed.
#[rustfmt::skip]
pub(super) const TABLE: &[(Effect, Keys, Option<Names>, &str)] = &[
    (Read, ONE, None, "
        BITCOUNT BITFIELD_RO BITPOS DUMP EXPIRETIME GEODIST GEOHASH GEOPOS GEORADIUSBYMEMBER_RO
        GEORADIUS_RO GEOSEARCH GET GETBIT GETRANGE HEXISTS HEXPIRETIME HGET HGETALL HKEYS HLEN
        HMGET HPEXPIRETIME HPTTL HRANDFIELD HSCAN HSTRLEN HTTL HVALS LINDEX LLEN LPOS LRANGE
        PEXPIRETIME PTTL SCARD SISMEMBER SMEMBERS SMISMEMBER SRANDMEMBER SSCAN STRLEN SUBSTR TTL
        TYPE XLEN XPENDING XRANGE XREVRANGE ZCARD ZCOUNT ZLEXCOUNT ZMSCORE ZRANDMEMBER ZRANGE
        ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN
        ZSCORE"),
    (Write, ONE, None, "
        APPEND BITFIELD DECR DECRBY DELIFEQ EXPIRE EXPIREAT GEOADD GETDEL GETEX GETSET HDEL HEXPIRE
        HEXPIREAT HGETDEL HGETEX HINCRBY HINCRBYFLOAT HMSET HPERSIST HPEXPIRE HPEXPIREAT HSET HSETEX
        HSETNX INCR INCRBY INCRBYFLOAT LINSERT LPOP LPUSH LPUSHX LREM LSET LTRIM MOVE PERSIST
        PEXPIRE PEXPIREAT PFADD PSETEX RESTORE RESTORE-ASKING RPOP RPUSH RPUSHX SADD SET SETBIT
        SETEX SETNX SETRANGE SPOP SREM XACK XADD XAUTOCLAIM XCLAIM XDEL XSETID XTRIM ZADD ZINCRBY
        ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE"),
    (Read, TWO, None, "LCS"),
    (Write, TWO, None, "COPY GEOSEARCHSTORE LMOVE RENAME RENAMENX RPOPLPUSH SMOVE ZRANGESTORE"),
    (Read, SECOND, None, "
        MEMORY|USAGE OBJECT|ENCODING OBJECT|FREQ OBJECT|IDLETIME OBJECT|REFCOUNT XINFO|CONSUMERS
        XINFO|GROUPS XINFO|STREAM"),
    (Write, SECOND, None, "
        PFDEBUG XGROUP|CREATE XGROUP|CREATECONSUMER XGROUP|DELCONSUMER XGROUP|DESTROY XGROUP|SETID"),
    (Read, ALL, None, "EXISTS MGET PFCOUNT SDIFF SINTER SUNION TOUCH"),
    (Write, ALL, None, "DEL PFMERGE SDIFFSTORE SINTERSTORE SUNIONSTORE UNLINK"),
    (Write, Range { first: 1, last: -1, step: 2 }, None, "MSET MSETNX"),
    (Write, Range { first: 2, last: -1, step: 1 }, None, "BITOP"),
    (Read, COUNT_FIRST, None, "SINTERCARD ZDIFF ZINTER ZINTERCARD ZUNION"),
    (Write, Counted { at: 1, step: 2 }, None, "MSETEX"),
    (Write, COUNT_FIRST, Some(Names::First), "LMPOP ZMPOP"),
    (Read, COUNT_SECOND, None, "EVALSHA_RO EVAL_RO FCALL_RO"),
    (Write, COUNT_SECOND, None, "EVAL EVALSHA FCALL"),
    (Write, TargetAndCounted, None, "ZDIFFSTORE ZINTERSTORE ZUNIONSTORE"),
    (Write, Radius { options: 6 }, None, "GEORADIUS"),
    (Write, Radius { options: 5 }, None, "GEORADIUSBYMEMBER"),
    (Write, Sort, None, "SORT"),
    (Read, Sort, None, "SORT_RO"),
    (Write, Migrate, None, "MIGRATE"),
    (Read, Glob, Some(Names::All), "KEYS"),
    (Read, Scan, Some(Names::Page), "SCAN"),

    (Blocks(Wait::SecondsLast), ALL_BUT_LAST, Some(Names::First), "BLPOP BRPOP BZPOPMAX BZPOPMIN"),
    (Blocks(Wait::SecondsLast), TWO, None, "BLMOVE BRPOPLPUSH"),
    (Blocks(Wait::SecondsFirst), COUNT_SECOND, Some(Names::First), "BLMPOP BZMPOP"),
    (Blocks(Wait::BlockOption), Streams, Some(Names::Streams), "XREAD XREADGROUP"),
    (AwaitsWrites, Keyless, None, "WAIT WAITAOF"),

    (Read, Keyless, None, "
        ACL|WHOAMI CLIENT|GETNAME CLIENT|GETREDIR CLIENT|HELP CLIENT|INFO CLIENT|LIST
        CLIENT|TRACKINGINFO COMMAND CONFIG|GET ECHO FUNCTION|LIST INFO LASTSAVE PING PUBSUB ROLE
        SCRIPT|EXISTS TIME"),
    (Write, Keyless, None, "FUNCTION|LOAD PUBLISH SCRIPT|LOAD SPUBLISH"),
    (Read, Unknown, None, "DBSIZE RANDOMKEY"),
    (Write, Unknown, None, "
        CLIENT|KILL CLIENT|PAUSE CLIENT|UNBLOCK CLIENT|UNPAUSE CONFIG|SET FLUSHALL FLUSHDB
        FUNCTION|DELETE FUNCTION|FLUSH FUNCTION|KILL FUNCTION|RESTORE SCRIPT|FLUSH SCRIPT|KILL
        SHUTDOWN SWAPDB"),
    (Identifies, Keyless, None, "CLIENT|ID"),

    (Multi, Keyless, None, "MULTI"),
    (Exec, Keyless, None, "EXEC"),
    (Discard, Keyless, None, "DISCARD"),
    (Watch, ALL, None, "WATCH"),
    (Unwatch, Keyless, None, "UNWATCH"),
    (Select, Keyless, None, "SELECT"),
    (Taints, Keyless, None, "ASKING AUTH CLIENT HELLO QUIT READONLY READWRITE RESET"),
    (Derails, Keyless, None, "
        CLIENT|REPLY MONITOR PSUBSCRIBE PSYNC PUNSUBSCRIBE REPLCONF SCRIPT|DEBUG SSUBSCRIBE SUBSCRIBE
        SUNSUBSCRIBE SYNC UNSUBSCRIBE"),
];
