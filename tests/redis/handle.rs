use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_share_one_connection_and_each_gets_its_own_replies() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    proxy.delay(ms(1));
    let mut pool = pool_of(16, at(proxy.url(&server.url())));
    let tasks = (0..200).map(|task| {
        let mut pool = pool.clone();
        tokio::spawn(async move {
            for round in 0..10 {
                let word = format!("{task}-{round}");
                drop(within(ms(round % 3), try_run(&mut pool, "ECHO cancelled")).await);
                assert_eq!(run::<String>(&mut pool, &format!("ECHO {word}")).await, word);
                let mut both = redis::pipe();
                both.atomic().incr("a", 1).incr("b", 1);
                let (a, b): (u32, u32) = both.query_async(&mut pool).await.unwrap();
                assert_eq!(a, b);
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!((run::<u32>(&mut pool, "GET a").await, proxy.accepted()), (2000, 1));
    assert!(proxy.round_trips() < 2000, "the commands were not pipelined");
    eventually!(pool.pool().stats().leased == 0);
}

#[tokio::test]
async fn blocking_command_takes_a_lease_of_its_own_under_its_name() {
    let server = RedisServer::start();
    let mut pool = pool_of(2, at(server.url()));
    let mut consumer = pool.clone();
    let (popped, ()) = tokio::join!(run::<(String, String)>(&mut consumer, "blpop q 0"), async {
        eventually!(info_has(&mut pool, "blocked_clients:1").await);
        assert!(pool.pool().report().to_string().contains("by BLPOP"));
        run::<()>(&mut pool, "RPUSH q job").await;
    });
    assert_eq!(popped.1, "job");
}

#[tokio::test]
async fn stateful_commands_and_a_lone_wait_are_refused() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()));
    for line in [
        "multi",
        "EXEC",
        "WATCH k",
        "SELECT 3",
        "AUTH hunter2",
        "CLIENT SETNAME x",
        "RESET",
        "WAIT 0 1",
        "CLIENT ID",
    ] {
        let alone = try_run(&mut pool, line).await.unwrap_err().to_string();
        assert!(alone.contains("`acquire`") && !alone.contains("hunter2"), "{alone}");
        assert!(
            redis::pipe().get("k").add_command(command(line)).exec_async(&mut pool).await.is_err()
        );
    }
    let mut write_and_wait = redis::pipe();
    write_and_wait.incr("n", 1).add_command(command("WAIT 0 1"));
    assert_eq!(write_and_wait.query_async::<(u8, u8)>(&mut pool).await.unwrap(), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn busy_shared_connection_takes_turns_ages_and_drains() {
    let server = RedisServer::start();
    let pool =
        Pool::builder(at(server.url())).max_size(1).max_lifetime(ms(100)).acquire_timeout(PATIENCE);
    let pool = RedisPool::from(pool.build().unwrap());
    let tasks: Vec<_> = (0..32)
        .map(|_| {
            let mut pool = pool.clone();
            tokio::spawn(async move {
                let mut done = 0_u64;
                loop {
                    match try_run(&mut pool, "INCR n").await {
                        Ok(_) => done += 1,
                        Err(error) => return (done, error.to_string()),
                    }
                }
            })
        })
        .collect();
    eventually!(pool.pool().stats().closed[CloseReason::Expired] >= 3);
    for _ in 0..20 {
        run::<()>(&mut *pool.acquire().await.unwrap(), "PING").await;
    }
    pool.pool().close_within(PATIENCE).await.unwrap();
    let ends: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
    assert!(ends.iter().all(|(_, error)| error.contains("closed: ")), "{ends:?}");
    let acknowledged: u64 = ends.iter().map(|(done, _)| done).sum();
    assert_eq!(run::<u64>(&mut observer(server.url()).await, "GET n").await, acknowledged);
}

#[tokio::test]
async fn stalled_server_is_sent_a_bounded_amount_however_many_callers_give_up() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()).reply_timeout(Duration::MAX));
    run::<()>(&mut pool, "PING").await;
    server.freeze(true);
    let value = "x".repeat(100 * 1024);
    for _ in 0..400 {
        assert!(within(ms(1), pool.append::<_, _, ()>("k", &value)).await.is_none());
    }
    assert!(pool.pool().report().to_string().contains("by APPEND"));
    server.freeze(false);
    assert!((1..=8 << 20).contains(&run::<usize>(&mut pool, "STRLEN k").await));
}

#[tokio::test]
async fn command_that_may_have_arrived_is_not_sent_again() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let mut pool = pool_of(1, at(proxy.url(&server.url())).reply_timeout(ms(1500)));
    run::<()>(&mut pool, "PING").await;

    server.freeze(true);
    let before = proxy.round_trips();
    let (lost, ()) = tokio::join!(try_run(&mut pool, "INCR n"), async {
        eventually!(proxy.round_trips() > before);
        proxy.cut();
    });
    assert!(lost.unwrap_err().is_connection_dropped());
    server.freeze(false);
    eventually!(run::<Option<u8>>(&mut pool, "GET n").await == Some(1));

    proxy.silence();
    assert!(try_run(&mut pool, "INCR n").await.unwrap_err().is_timeout());
    assert_eq!(run::<u8>(&mut pool, "GET n").await, 1);
}

#[test]
fn runtime_that_ends_under_the_shared_connection_strands_nobody() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(run::<()>(&mut pool, "PING"));
    server.freeze(true);
    assert!(runtime.block_on(within(ms(20), try_run(&mut pool, "PING"))).is_none());
    drop(runtime);
    server.freeze(false);
    assert_eq!(smol::block_on(run::<String>(&mut pool, "ECHO alive")), "alive");
}

#[tokio::test]
async fn late_command_does_not_inherit_an_earlier_ones_deadline() {
    let server = RedisServer::start();
    let pool = RedisPool::from(
        Pool::builder(at(server.url())).max_size(1).acquire_timeout(ms(500)).build().unwrap(),
    );
    let held = pool.pool().acquire_within(PATIENCE).await.unwrap();
    let (mut early, mut late) = (pool.clone(), pool.clone());
    let give_up_and_release = async {
        assert!(try_run(&mut early, "PING").await.unwrap_err().is_timeout());
        drop(held);
    };
    tokio::join!(biased; give_up_and_release, run::<()>(&mut late, "PING"));
}

#[tokio::test]
async fn caller_that_never_collects_its_answer_stalls_no_batch() {
    let server = RedisServer::start();
    let pool = pool_of(1, at(server.url()));
    let mut absent = pool.clone();
    let mut stalled = Box::pin(try_run(&mut absent, "PING"));
    let only_lease = pool.acquire().await.unwrap();
    assert!(testbed::poll_once(&mut stalled).is_pending());
    drop(only_lease);

    // Each stops at another round, so the last batches are never full.
    let crowd = (0..64).map(|rounds| {
        let mut pool = pool.clone();
        async move {
            for _ in 0..rounds {
                run::<u32>(&mut pool, "INCR n").await;
            }
        }
    });
    within(PATIENCE, join_all(crowd.map(tokio::spawn))).await.unwrap();
    assert_eq!(run::<u32>(&mut pool.clone(), "GET n").await, 63 * 64 / 2);
    eventually!(pool.pool().stats().leased == 0);
}

/// The shared connection is driven by the runtime of the task that asks first.
#[test]
fn current_thread_runtime_that_stops_under_the_shared_connection_holds_up_nobody() {
    let server = RedisServer::start();
    for (ends, is_joined) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut pool = pool_of(1, at(server.url()));
        smol::block_on(run::<()>(&mut pool, "DEL n"));
        server.freeze(true);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let mut first = pool.clone();
        runtime.spawn(async move { try_run(&mut first, "INCR n").await });
        runtime.block_on(sleep(ms(5)));
        let _idle = (!ends).then_some(runtime);
        server.freeze(false);
        let read = move || {
            smol::block_on(async {
                match is_joined {
                    true => run::<u8>(&mut pool, "GET n").await,
                    false => run(&mut pool.acquire().await.unwrap(), "GET n").await,
                }
            })
        };
        assert_eq!(std::thread::spawn(read).join().unwrap(), 1);
    }
}

#[test]
fn task_that_blocks_its_own_runtime_on_the_handle_is_served() {
    let server = RedisServer::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let mut pool = pool_of(1, at(server.url()));
    let task = runtime.spawn(async move {
        // The shared connection is waiting for the only lease as the blocking begins.
        let (lease, mut other) = (pool.acquire().await.unwrap(), pool.clone());
        let mut waiting = Box::pin(try_run(&mut other, "PING"));
        assert!(poll_once(&mut waiting).is_pending());
        drop(lease);
        for count in 1..=20 {
            assert_eq!(futures::executor::block_on(run::<u8>(&mut pool, "INCR n")), count);
        }
    });
    runtime.block_on(task).unwrap();
}

#[test]
fn current_thread_runtimes_each_get_a_connection_and_keep_the_order_among_them() {
    let server = RedisServer::start();
    let pool = pool_of(5, at(server.url()));
    smol::block_on(fill(pool.pool(), 5));

    // With the server held up, each shared connection keeps its lease: two own ones, and the common one.
    server.freeze(true);
    let sent = std::sync::Arc::new(std::sync::Barrier::new(6));
    let threads = [(); 5].map(|()| {
        let (mut pool, sent) = (pool.clone(), sent.clone());
        in_current_thread_runtime(async move {
            let mut adding = Box::pin(try_run(&mut pool, "INCR n"));
            assert!(poll_once(&mut adding).is_pending());
            sent.wait();
            adding.await.unwrap();
        })
    });
    sent.wait();
    smol::block_on(async { eventually!(pool.pool().stats().leased == 3) });
    server.freeze(false);
    threads.into_iter().for_each(|thread| thread.join().unwrap());

    let (tell, told) = smol::channel::bounded(1);
    let (mut writer, mut reader) = (pool.clone(), pool);
    let writing = in_current_thread_runtime(async move {
        for count in 6..300 {
            let mut add = redis::cmd("INCR");
            add.arg("n").set_no_response(true).exec_async(&mut writer).await.unwrap();
            tell.send(count).await.unwrap();
        }
    });
    let reading = in_current_thread_runtime(async move {
        while let Ok(count) = told.recv().await {
            assert!(run::<u16>(&mut reader, "GET n").await >= count);
        }
    });
    [writing, reading].into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn paused_writes_of_many_runtimes_hold_up_no_read() {
    let server = RedisServer::start();
    let mut admin = pool_of(1, at(server.url()));
    for (size, runtimes) in [(16, 8), (8, 6), (4, 8), (3, 2)] {
        let pool = pool_of(16, at(server.url()).reply_timeout(Duration::MAX));

        let (tell, told) = std::sync::mpsc::channel();
        let step = std::sync::Arc::new(std::sync::Barrier::new(runtimes + 1));
        let work = |mut pool: RedisPool,
                    tell: std::sync::mpsc::Sender<bool>,
                    step: std::sync::Arc<std::sync::Barrier>| async move {
            // Each gets its own connection while the pool is large.
            run::<()>(&mut pool, "PING").await;
            step.wait();
            step.wait();
            let mut writes = Vec::new();
            for _ in 0..3 {
                let mut writer = pool.clone();
                writes.push(Box::pin(async move { run::<u8>(&mut writer, "INCR n").await }));
                assert!(poll_once(writes.last_mut().unwrap()).is_pending());
                let read = within(PATIENCE, run::<()>(&mut pool.clone(), "GET n")).await;
                if read.is_none() {
                    return tell.send(false).unwrap();
                }
            }
            tell.send(true).unwrap();
            join_all(writes).await;
        };
        let threads: Vec<_> = (0..runtimes)
            .map(|_| in_current_thread_runtime(work(pool.clone(), tell.clone(), step.clone())))
            .collect();
        step.wait();
        pool.pool().resize(size).unwrap();
        smol::block_on(fill(pool.pool(), size));
        smol::block_on(run::<()>(&mut admin, "CLIENT PAUSE 600000 WRITE"));
        step.wait();
        let served = told.iter().take(runtimes).filter(|&has_read| has_read).count();
        assert_eq!(served, runtimes, "with {size} connections");
        smol::block_on(run::<()>(&mut admin, "CLIENT UNPAUSE"));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(smol::block_on(run::<usize>(&mut admin, "GETDEL n")), 3 * runtimes);
    }
}

#[test]
fn runtimes_that_come_and_go_while_the_pool_shrinks_leave_no_lease_behind() {
    let server = RedisServer::start();
    let mut pool = pool_of(16, at(server.url()));
    for size in [16, 16, 2, 1, 16] {
        pool.pool().resize(size).unwrap();
        let threads = [(); 10].map(|()| {
            let mut pool = pool.clone();
            in_current_thread_runtime(async move {
                for _ in 0..20 {
                    run::<()>(&mut pool, "INCR n").await;
                }
                // The runtime ends with this one in flight.
                _ = poll_once(&mut Box::pin(try_run(&mut pool, "GET n")));
            })
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
    smol::block_on(async {
        assert_eq!(run::<u16>(&mut pool, "GET n").await, 1000);
        pool.pool().close_within(PATIENCE).await.unwrap();
    });
}

#[test]
fn burst_of_large_replies_to_many_runtimes_evicts_nothing() {
    let server = RedisServer::with_config("maxmemory 100mb\nmaxmemory-policy allkeys-lru");
    let mut pool = pool_of(16, at(server.url()));
    smol::block_on(fill(pool.pool(), 16));
    for key in 0..200 {
        let () = smol::block_on(pool.set(key, vec![0_u8; 256 << 10])).unwrap();
    }
    let ready = std::sync::Arc::new(std::sync::Barrier::new(8));
    let threads = [(); 8].map(|()| {
        let (mut pool, ready) = (pool.clone(), ready.clone());
        in_current_thread_runtime(async move {
            run::<()>(&mut pool, "PING").await;
            ready.wait();
            let read = async |key| pool.clone().get::<_, Vec<u8>>(key).await.unwrap().len();
            let lengths = join_all((0..200).map(read)).await;
            assert!(lengths.into_iter().all(|length| length == 256 << 10));
        })
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(smol::block_on(counter(&mut pool, "evicted_keys")), 0);
}

fn in_current_thread_runtime(
    work: impl Future<Output = ()> + Send + 'static,
) -> std::thread::JoinHandle<()> {
    std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(runtime.spawn(work)).unwrap();
    })
}
