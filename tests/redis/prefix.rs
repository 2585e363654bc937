use futures::TryStreamExt;

use super::*;

const SCRIPT: &str = "MSET a 1 b 2|RENAME b c|MGET a b c|COPY a d|BITOP OR bits a c|OBJECT ENCODING a|\
    RPUSH l 2 1 3 4 5 6 7 8|SET w1 9|HSET h1 f x|SORT l BY w* GET # GET h*->f STORE sorted|LRANGE sorted 0 -1|\
    SORT l BY nosort|LMOVE l m LEFT LEFT|BLPOP none l 1|LMPOP 2 none l LEFT|BLMPOP 1 1 l LEFT|\
    ZADD z 1 a 2 b 3 c|ZUNIONSTORE u 1 z WEIGHTS 2|BZPOPMIN u 1|ZMPOP 1 u MIN|\
    GEOADD g 1 1 p|GEORADIUS g 1 1 5 km STORE near|ZCARD near|\
    XADD s 1-1 f a|XGROUP CREATE s STREAMS 0|XREAD COUNT 1 STREAMS s none 0 0|\
    XREADGROUP GROUP STREAMS c BLOCK 5 STREAMS s >|EVAL return(redis.call('GET',KEYS[1])..ARGV[1]) 1 a a|\
    WATCH a|MULTI|KEYS a|LMPOP 1 l LEFT|EXEC|KEYS [x]|SCAN 0 COUNT 1000 MATCH bit?|SCAN 0 COUNT 1000 TYPE hash|DEL a none";

/// Database 0 has no prefix, and is the reference for database 1, which has.
#[tokio::test]
async fn prefixed_pool_behaves_as_if_it_had_the_database_to_itself() {
    let server = RedisServer::start();
    for (protocol, prefix) in [(2, "app:"), (3, "a?[p]\\ \r\n:")] {
        let url = |database| format!("{}/{database}?protocol={protocol}", server.url());
        let (mut plain, mut raw) = (observer(url(0)).await, observer(url(1)).await);
        run::<()>(&mut raw, "FLUSHALL").await;
        run::<()>(&mut raw, "HSET a other 1").await;
        let () =
            raw.set("axp \r\n:a", "matches the prefix if it is taken for a glob").await.unwrap();
        let mut lease = pool_of(1, at(url(1)).prefix(prefix)).acquire().await.unwrap();
        for line in SCRIPT.split('|') {
            assert_eq!(
                run::<Value>(&mut *lease, line).await,
                run::<Value>(&mut plain, line).await,
                "{line}"
            );
        }
        let sorted = |mut keys: Vec<String>| {
            keys.sort();
            keys
        };
        let expected = sorted(run(&mut plain, "KEYS *").await);
        assert_eq!(sorted(run(&mut *lease, "KEYS *").await), expected);
        let stored = sorted(run(&mut raw, "KEYS *").await);
        assert_eq!(
            stored.iter().filter_map(|key| key.strip_prefix(prefix)).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(stored.len(), expected.len() + 2);
    }
}

#[tokio::test]
async fn scan_yields_every_match_however_many_pages_are_empty() {
    let server = RedisServer::start();
    let mut raw = observer(server.url()).await;
    let () =
        raw.mset(&(0..5000).map(|n| (format!("other:{n}"), n)).collect::<Vec<_>>()).await.unwrap();
    let mut pool = pool_of(1, at(server.url()).prefix("a*:"));
    run::<()>(&mut pool, "MSET k1 1 k2 2 a*:k3 3").await;
    let mut keys: Vec<String> = pool.scan().await.unwrap().try_collect().await.unwrap();
    keys.sort();
    assert_eq!(keys, ["a*:k3", "k1", "k2"]);
    let matches: Vec<String> = pool.scan_match("?2").await.unwrap().try_collect().await.unwrap();
    assert_eq!(matches, ["k2"]);

    let () =
        pool.sadd("set", (0..1000).map(|n| format!("m{n}")).collect::<Vec<_>>()).await.unwrap();
    let members: Vec<String> = pool.sscan("set").await.unwrap().try_collect().await.unwrap();
    assert_eq!(members.len(), 1000);
    let mut atomic = redis::pipe();
    atomic.atomic().get("k1").keys("s*");
    assert_eq!(
        atomic.query_async::<(u8, Vec<String>)>(&mut pool).await.unwrap(),
        (1, vec!["set".into()])
    );
}

#[tokio::test]
async fn commands_that_reach_beyond_the_prefix_are_refused() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()).prefix("a*:"));
    run::<()>(&mut pool, "SET k v").await;
    for line in [
        "FLUSHDB",
        "flushall",
        "SWAPDB 0 1",
        "RANDOMKEY",
        "DBSIZE",
        "JSON.GET k",
        "EVAL return 2 k",
        "SORT l BY w*",
    ] {
        let error = try_run(&mut pool, line).await.unwrap_err().to_string();
        assert!(
            error.contains("prefix")
                && error.contains(&line.split(' ').next().unwrap().to_uppercase()),
            "{error}"
        );
    }
    assert_eq!(run::<String>(&mut pool, "GET k").await, "v");
}

/// Renamed commands stand for a module's: the driver's table has neither.
#[tokio::test]
async fn unknown_command_gets_its_prefix_and_its_own_lease_from_what_the_server_says() {
    let renames = "rename-command MSET MY.SET\nrename-command ZUNIONSTORE MY.MERGE\nrename-command BLMOVE MY.MOVE";
    let server = RedisServer::with_config(renames);
    let mut raw = observer(server.url()).await;
    let mut pool = pool_of(2, at(server.url()).prefix("app:").reply_timeout(ms(300)));
    for _ in 0..3 {
        run::<()>(&mut pool, "my.set a b b a").await;
    }
    assert_eq!(calls(&mut raw, "command|info").await, 1);

    let mut lease = pool.acquire().await.unwrap();
    for line in ["ZADD z 1 m", "MULTI", "MY.MERGE out 1 z WEIGHTS 2"] {
        run::<()>(&mut lease, line).await;
    }
    assert_eq!(run::<(u8,)>(&mut lease, "EXEC").await, (1,));
    drop(lease);

    let mut consumer = pool.clone();
    let (moved, ()) =
        tokio::join!(run::<String>(&mut consumer, "MY.MOVE q done LEFT LEFT 0"), async {
            eventually!(info_has(&mut raw, "blocked_clients:1").await);
            sleep(ms(600)).await;
            run::<()>(&mut pool, "RPUSH q job").await;
        });
    let mut keys: Vec<String> = run(&mut raw, "KEYS *").await;
    keys.sort();
    assert_eq!((&*moved, &*keys.join(" ")), ("job", "app:a app:b app:done app:out app:z"));
}

#[tokio::test]
async fn unknown_command_is_refused_only_under_a_prefix_if_the_server_may_not_be_asked() {
    let server = RedisServer::with_config(
        "rename-command SET MY.SET\nuser default on nopass ~* +@all -command",
    );
    run::<()>(&mut pool_of(1, at(server.url())), "MY.SET k v").await;
    let refusal = try_run(&mut pool_of(1, at(server.url()).prefix("app:")), "MY.SET k v").await;
    assert_eq!(refusal.unwrap_err().outcome(), Outcome::NotRun);
}
