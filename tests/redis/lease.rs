use super::*;

#[tokio::test]
async fn clean_lease_costs_one_round_trip_for_each_command() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let pool = pool_of(1, at(proxy.url(&server.url())));
    pool.pool().warm_up().await.unwrap();
    let before = proxy.round_trips();
    let lines = [
        "SET k v", "WATCH k", "MULTI", "SELECT 3", "SELECT 0", "EXEC", "WATCH k", "UNWATCH",
        "MULTI", "DISCARD",
    ];
    for _ in 0..10 {
        let mut lease = pool.acquire().await.unwrap();
        for line in lines {
            run::<Value>(&mut *lease, line).await;
        }
    }
    assert_eq!((proxy.round_trips() - before, pool.pool().stats().waits), (100, 0));
}

#[tokio::test]
async fn state_is_undone_or_else_the_connection_is_closed() {
    let server = RedisServer::start();
    let mut other = observer(format!("{}/1", server.url())).await;
    let pool = pool_of(1, at(format!("{}/1", server.url())));
    for (lines, is_kept) in [
        (&["MULTI", "SET k lost"][..], true),
        (&["wAtCh k"], true),
        (&["select 3"], true),
        (&["WATCH k", "EXEC"], true),
        (&["WATCH k", "SELECT 3", "MULTI", "UNWATCH", "MULTI"], true),
        (&["MULTI", "SELECT 3", "EXEC", "SELECT 99"], true),
        (&["SELECT 3", "MULTI", "SELECT 1", "NONSENSE", "EXEC"], true),
        (&["client setname mine"], false),
        (&["CLIENT TRACKING on"], false),
        (&["HELLO 3"], false),
        (&["MULTI", "RESET"], false),
        (&["QUIT"], false),
    ] {
        for as_pipeline in [false, true] {
            let mut lease = pool.acquire().await.unwrap();
            let id: u64 = run(&mut *lease, "CLIENT ID").await;
            let mut pipeline = redis::pipe();
            for line in lines {
                match as_pipeline {
                    true => _ = pipeline.add_command(command(line)),
                    false => _ = try_run(&mut *lease, line).await,
                }
            }
            _ = pipeline.exec_async(&mut *lease).await;
            drop(lease);

            run::<()>(&mut other, "SET k mine").await;
            let mut next = pool.acquire().await.unwrap();
            let seen: (String,) =
                redis::pipe().atomic().get("k").query_async(&mut *next).await.unwrap();
            assert_eq!(seen.0, "mine", "{lines:?}");
            assert_eq!(run::<u64>(&mut *next, "CLIENT ID").await == id, is_kept, "{lines:?}");
        }
    }
}

#[tokio::test]
async fn commands_that_would_derail_the_replies_are_refused() {
    let server = RedisServer::start();
    let mut lease = pool_of(1, at(server.url())).acquire().await.unwrap();
    for line in [
        "subscribe c",
        "PSUBSCRIBE *",
        "SSUBSCRIBE c",
        "UNSUBSCRIBE",
        "MONITOR",
        "Client Reply off",
        "SYNC",
    ] {
        assert!(try_run(&mut *lease, line).await.unwrap_err().to_string().contains("pubsub"));
        let pipeline =
            redis::pipe().incr("n", 1).add_command(command(line)).exec_async(&mut *lease).await;
        assert!(pipeline.unwrap_err().to_string().contains("pubsub"));
    }
    assert!(Cmd::new().exec_async(&mut *lease).await.is_err());
    assert_eq!(run::<Value>(&mut *lease, "GET n").await, Value::Nil);
}

#[tokio::test]
async fn cancelled_command_leaves_its_reply_to_nobody() {
    let server = RedisServer::start();
    let pool = pool_of(1, at(server.url()));
    for same_lease in [true, false] {
        let mut lease = pool.acquire().await.unwrap();
        server.freeze(true);
        assert!(within(ms(5), try_run(&mut *lease, "ECHO first")).await.is_none());
        assert!(within(ms(5), try_run(&mut *lease, "SELECT 3")).await.is_none());
        server.freeze(false);
        if same_lease {
            assert_eq!(run::<String>(&mut *lease, "ECHO second").await, "second");
        }
        drop(lease);
        assert!(
            run::<String>(&mut *pool.acquire().await.unwrap(), "CLIENT INFO")
                .await
                .contains(" db=0 ")
        );
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn cancelled_blocking_pop_swallows_nothing() {
    let server = RedisServer::start();
    let (pool, mut other) = (pool_of(1, at(server.url())), observer(server.url()).await);
    let mut lease = pool.acquire().await.unwrap();
    tokio::select! {
        _ = try_run(&mut *lease, "BLPOP q 0") => panic!("the list is empty"),
        () = async { eventually!(info_has(&mut other, "blocked_clients:1").await) } => {}
    }
    eventually!(info_has(&mut other, "blocked_clients:0").await);
    run::<()>(&mut other, "RPUSH q job").await;
    assert!(try_run(&mut *lease, "PING").await.unwrap_err().to_string().contains("was cancelled"));
    drop(lease);
    assert_eq!(run::<String>(&mut *pool.acquire().await.unwrap(), "LPOP q").await, "job");
}

#[tokio::test]
async fn reply_timeout_adds_a_blocking_commands_own_wait() {
    let server = RedisServer::start();
    let pool = pool_of(2, at(server.url()).reply_timeout(ms(500)));
    let (mut lease, mut endless) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    let started = Instant::now();
    let (popped, ()) =
        tokio::join!(run::<(String, String)>(&mut *endless, "BLPOP late 0"), async {
            assert_eq!(run::<Value>(&mut *lease, "BLPOP q 2").await, Value::Nil);
            assert!(started.elapsed() >= ms(2000));
            run::<()>(&mut *lease, "RPUSH late job").await;
        });
    assert_eq!(popped.1, "job");

    server.freeze(true);
    assert!(try_run(&mut *lease, "GET k").await.unwrap_err().is_timeout());
    server.freeze(false);
    assert!(
        try_run(&mut *lease, "GET k").await.unwrap_err().to_string().contains("acquire another")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn optimistic_transactions_lose_no_update() {
    let server = RedisServer::start();
    let mut pool = pool_of(8, at(server.url()).prefix("app:"));
    let tasks = (0..8).map(|_| {
        let (pool, key) = (pool.clone(), String::from("n"));
        tokio::spawn(async move {
            for _ in 0..25 {
                let mut lease = pool.acquire().await.unwrap();
                let add_one = lease.transaction::<()>(&key, async |connection| {
                    let n: Option<u32> = connection.get(&key).await?;
                    Ok(redis::pipe().set(&key, n.unwrap_or(0) + 1).clone())
                });
                add_one.await.unwrap();
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(run::<u32>(&mut pool, "GET n").await, 200);
}

#[tokio::test]
async fn transaction_that_writes_nothing_stops_watching() {
    let server = RedisServer::start();
    let mut lease = pool_of(1, at(server.url())).acquire().await.unwrap();
    lease.transaction::<()>("k", async |_| Ok(redis::pipe())).await.unwrap();
    let failing = lease.transaction::<()>("k", async |connection| {
        try_run(connection, "NONSENSE").await.map(|_| redis::pipe())
    });
    assert!(failing.await.is_err());
    run::<()>(&mut *lease, "SET k 1").await;
    assert_eq!(
        redis::pipe().atomic().incr("k", 1).query_async::<(u8,)>(&mut *lease).await.unwrap(),
        (2,)
    );
}

#[tokio::test]
async fn scripts_and_pipelines_behave_as_on_the_clients_own_connection() {
    async fn outcomes(on: &mut impl ConnectionLike) -> Vec<Result<Value, redis::ErrorKind>> {
        run::<()>(on, "FLUSHALL").await;
        let mut failing = redis::pipe();
        failing.set("k", "text").ignore().incr("k", 1).hset("h", "f", 1.5).hgetall("h");
        let outcomes = [
            redis::Script::new("return {KEYS[1], 7, {ARGV[1]}}")
                .key("k")
                .arg("x")
                .invoke_async(on)
                .await,
            failing.query_async(on).await,
            failing.clone().atomic().query_async(on).await,
            failing.clone().ignore_errors().query_async(on).await,
            redis::pipe().atomic().set("k", 1).cmd("NONSENSE").query_async(on).await,
            redis::pipe()
                .atomic()
                .zadd("z", "m", 1.5)
                .zscore("z", "m")
                .smembers("s")
                .query_async(on)
                .await,
        ];
        outcomes.map(|outcome| outcome.map_err(|error| error.kind())).into()
    }
    let server = RedisServer::start();
    for url in [server.url(), format!("{}?protocol=resp3", server.url())] {
        let (mut pool, expected) =
            (pool_of(2, at(&url)), outcomes(&mut observer(&url).await).await);
        assert_eq!(outcomes(&mut *pool.acquire().await.unwrap()).await, expected);
        assert_eq!(outcomes(&mut pool).await, expected);
    }
}

#[tokio::test]
async fn pipeline_larger_than_the_sockets_buffers_completes() {
    let server = RedisServer::start();
    let (mut pipeline, text) = (redis::pipe(), "x".repeat(2000));
    (0..10_000).for_each(|_| _ = pipeline.cmd("ECHO").arg(&text));
    let echoes: Vec<String> =
        pipeline.query_async(&mut pool_of(1, at(server.url()))).await.unwrap();
    assert!(echoes.len() == 10_000 && echoes.iter().all(|echo| *echo == text));
}

#[tokio::test]
async fn transaction_whose_plan_ends_the_watch_commits_nothing() {
    let server = RedisServer::start();
    let mut lease = pool_of(1, at(server.url())).acquire().await.unwrap();
    for lines in [&["UNWATCH"][..], &["MULTI", "EXEC"], &["MULTI", "EXEC", "WATCH k"], &["MULTI"]] {
        let unguarded = lease.transaction::<()>("k", async |connection| {
            for line in lines {
                try_run(connection, line).await?;
            }
            Ok(redis::pipe().set("k", 1).clone())
        });
        assert_eq!(unguarded.await.unwrap_err().outcome(), Outcome::NotRun, "{lines:?}");
        assert_eq!(run::<Value>(&mut lease, "GET k").await, Value::Nil);
    }
}

#[tokio::test]
async fn transaction_takes_the_users_own_error_inside_a_spawned_task() {
    type Error = Box<dyn std::error::Error + Send + Sync>;
    let server = RedisServer::start();
    let pool = pool_of(1, at(server.url()));
    let task = tokio::spawn(async move {
        let (mut lease, key) = (pool.acquire().await?, String::from("stock"));
        let sold = lease.try_transaction::<(), Error>(&key, async |connection| {
            connection.get::<_, Option<u8>>(&key).await?.ok_or("sold out")?;
            Ok(redis::pipe().decr(&key, 1).clone())
        });
        sold.await
    });
    assert_eq!(task.await.unwrap().unwrap_err().to_string(), "sold out");
}

#[tokio::test]
async fn queued_commands_are_sent_whole_before_their_connection_closes() {
    let server = RedisServer::start();
    let (mut pipeline, text) = (redis::pipe(), "x".repeat(100_000));
    (0..200).for_each(|_| _ = pipeline.rpush("list", &text));
    let mut other = observer(server.url()).await;
    for (round, ending) in ["invalidate", "discard", "close"].into_iter().enumerate() {
        let pool = pool_of(1, at(server.url()));
        let mut lease = pool.acquire().await.unwrap();
        server.freeze(true);
        assert!(within(ms(20), pipeline.exec_async(&mut lease)).await.is_none());
        match ending {
            "invalidate" => pool.pool().invalidate(),
            "close" => assert!(pool.pool().close_within(ms(1)).await.is_err()),
            _ => {}
        }
        if ending == "discard" {
            millpond::Lease::discard(lease)
        } else {
            drop(lease)
        }
        server.freeze(false);
        pool.pool().close().await;
        assert_eq!(run::<usize>(&mut other, "LLEN list").await, 200 * (round + 1));
    }
}

#[tokio::test]
async fn borrower_that_is_polled_late_still_gets_its_reply() {
    let server = RedisServer::start();
    let mut lease = pool_of(1, at(server.url()).reply_timeout(ms(100))).acquire().await.unwrap();
    server.freeze(true);
    let mut reply = Box::pin(run::<String>(&mut lease, "ECHO late"));
    assert!(poll_once(&mut reply).is_pending());
    server.freeze(false);
    std::thread::sleep(ms(500));
    assert_eq!(reply.await, "late");
}

/// As in actix-web. No runtime is driven outside its turn, and no ping may hide a hang.
#[test]
fn connection_serves_current_thread_runtimes_that_take_turns_and_end() {
    let (files, port) = (Certificates::generate(), free_port());
    let (certificate, key) = (files.certificate(), files.key());
    let lines = format!(
        "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no"
    );
    let server = RedisServer::with_config(&lines);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    for url in [server.url(), server.socket(), format!("rediss://localhost:{port}#insecure")] {
        let (mut pool, idle) = (pool_of(1, at(url)), runtime());
        let borrow = |runtime: &tokio::runtime::Runtime, pool: RedisPool, line: &'static str| {
            let task = runtime
                .spawn(async move { run::<()>(&mut pool.acquire().await.unwrap(), line).await });
            runtime.block_on(task).unwrap();
        };
        for line in ["PING", "WATCH k"] {
            borrow(&idle, pool.clone(), line);
            borrow(&runtime(), pool.clone(), line);
            smol::block_on(run::<()>(&mut pool, "PING"));
            borrow(&idle, pool.clone(), line);
            smol::block_on(async { run::<()>(&mut pool.acquire().await.unwrap(), "PING").await });
        }
        let blocks_its_runtime = idle.spawn(async move {
            smol::block_on(async { run::<()>(&mut pool.acquire().await.unwrap(), "PING").await });
            pool.pool().stats().created
        });
        assert_eq!(idle.block_on(blocks_its_runtime).unwrap(), 1);
    }
}
