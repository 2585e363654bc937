use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::*;

/// Tasks that read in a loop, and fail the test at any error.
struct Readers {
    rounds: Vec<Arc<AtomicU64>>,
    stop: Arc<AtomicBool>,
    tasks: Vec<tokio::task::JoinHandle<()>>,
}

impl Readers {
    fn start(pool: &RedisPool, count: usize) -> Self {
        let (rounds, stop): (Vec<Arc<AtomicU64>>, Arc<AtomicBool>) =
            ((0..count).map(|_| Arc::default()).collect(), Arc::default());
        let read = |rounds: &Arc<AtomicU64>| {
            let (mut pool, rounds, stop) = (pool.clone(), rounds.clone(), stop.clone());
            tokio::spawn(async move {
                while !stop.load(SeqCst) {
                    run::<()>(&mut pool, "GET small").await;
                    rounds.fetch_add(1, SeqCst);
                }
            })
        };
        Self { tasks: rounds.iter().map(read).collect(), rounds, stop }
    }

    async fn all_make_progress(&self) {
        let before: Vec<_> = self.rounds.iter().map(|rounds| rounds.load(SeqCst)).collect();
        eventually!(self.rounds.iter().zip(&before).all(|(now, then)| now.load(SeqCst) > then + 3));
    }

    async fn stop(self) {
        self.stop.store(true, SeqCst);
        join_all(self.tasks).await.into_iter().for_each(Result::unwrap);
    }
}

#[tokio::test]
async fn server_that_cannot_save_still_serves_reads() {
    let server = RedisServer::with_config("save 3600 1\ndbfilename taken");
    let mut admin = observer(server.url()).await;
    run::<()>(&mut admin, "SET k v").await;
    std::fs::create_dir(server.socket().replace("socket", "taken")).unwrap();
    run::<()>(&mut admin, "BGSAVE").await;
    eventually!(try_run(&mut admin, "PING").await.is_err());

    let mut pool =
        RedisPool::from(Pool::builder(at(server.url())).ping_window(ms(0)).build().unwrap());
    for _ in 0..5 {
        assert_eq!(run::<String>(&mut pool, "GET k").await, "v");
        assert_eq!(try_run(&mut pool, "SET k w").await.unwrap_err().code(), Some("MISCONF"));
    }
    assert_eq!(pool.pool().stats().closed.total(), 0);
}

#[tokio::test]
async fn endless_script_can_be_killed_through_a_new_pool() {
    let server = RedisServer::with_config("lua-time-limit 10");
    let mut admin = observer(server.url()).await;
    let mut endless = redis::cmd("EVAL");
    endless.arg("while true do end").arg(0).set_no_response(true);
    let mut culprit = observer(server.url()).await;
    endless.exec_async(&mut culprit).await.unwrap();
    eventually!(try_run(&mut admin, "PING").await.is_err());
    run::<()>(&mut RedisPool::connect(server.url()).await.unwrap(), "SCRIPT KILL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn blocking_commands_leave_a_connection_for_the_rest_and_end_at_close() {
    let server = RedisServer::start();
    let (mut pool, mut admin) = (default_pool(at(server.url())), observer(server.url()).await);
    let pop =
        |mut pool: RedisPool| tokio::spawn(async move { try_run(&mut pool, "BLPOP q 0").await });
    let poppers: Vec<_> = std::iter::repeat_n(pool.clone(), 20).map(pop).collect();
    eventually!(info_has(&mut admin, "blocked_clients:15").await);
    run::<()>(&mut pool, "LPUSH q a b").await;
    eventually!(info_has(&mut admin, "blocked_clients:15").await);
    pool.pool().close_within(PATIENCE).await.unwrap();
    let ends = join_all(poppers).await.into_iter().filter_map(|end| end.unwrap().err());
    assert_eq!(ends.filter(|error| error.to_string().contains("closed")).count(), 18);
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_shared_connection_is_left_and_shows_in_the_report() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let mut pool = default_pool(at(proxy.url(&server.url())).reply_timeout(Duration::MAX));
    run::<()>(&mut pool, "PING").await;
    proxy.silence();
    let mut unlucky = pool.clone();
    let unlucky = tokio::spawn(async move { try_run(&mut unlucky, "APPEND k v").await });
    eventually!(pool.pool().stats().leased == 1);

    let readers = Readers::start(&pool, 20);
    readers.all_make_progress().await;
    run::<()>(&mut pool, "INCR n").await;
    assert!(!unlucky.is_finished());
    let is_stall = |holder: millpond::Holder| holder.name == "APPEND" && holder.held > ms(1000);
    eventually!(pool.pool().report().slots.into_iter().filter_map(|it| it.holder).any(is_stall));
    let error = unlucky.await.unwrap().unwrap_err();
    assert!(error.outcome() == Outcome::Unknown && error.to_string().contains("silent"), "{error}");
    readers.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_leases_fail_and_a_healthy_long_wait_is_left_alone() {
    let server = RedisServer::start();
    let (proxy, mut admin) = (Proxy::to(server.port()), observer(server.url()).await);
    let pool = default_pool(at(proxy.url(&server.url())).reply_timeout(Duration::MAX));
    let leases = join_all((0..15).map(|_| pool.acquire())).await;
    proxy.silence();
    let lines = ["GET k", "BLPOP lost 0"].into_iter().cycle();
    let stuck = leases.into_iter().zip(lines).map(async |(lease, line)| {
        assert!(try_run(&mut lease.unwrap(), line).await.unwrap_err().is_timeout());
    });
    let mut healthy = pool.clone();
    let (popped, ()) = tokio::join!(run::<(String, String)>(&mut healthy, "BLPOP q 0"), async {
        within(PATIENCE, join_all(stuck)).await.unwrap();
        run::<()>(&mut admin, "RPUSH q job").await;
    });
    assert_eq!(popped.1, "job");
    assert!(proxy.accepted() < 22, "{} connections", proxy.accepted());
}

#[tokio::test(flavor = "multi_thread")]
async fn large_reply_on_a_slow_link_arrives_and_holds_up_nobody() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    run::<()>(&mut observer(server.url()).await, "SETRANGE large 7999999 x").await;
    let mut pool = default_pool(at(proxy.url(&server.url())).reply_timeout(ms(1500)));
    // The proxy holds each 32 KiB for this long, so the reply takes over 3 s.
    proxy.delay(ms(12));
    let readers = Readers::start(&pool, 50);
    readers.all_make_progress().await;
    let large = tokio::spawn(async move { run::<Vec<u8>>(&mut pool, "GET large").await.len() });
    sleep(ms(100)).await;
    readers.all_make_progress().await;
    assert!(!large.is_finished());
    assert_eq!(large.await.unwrap(), 8_000_000);
    readers.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn paused_writes_hold_up_no_read() {
    let server = RedisServer::start();
    let (pool, mut admin) = (default_pool(at(server.url())), observer(server.url()).await);
    let readers = Readers::start(&pool, 20);
    run::<()>(&mut admin, "CLIENT PAUSE 60000 WRITE").await;
    for _ in 0..8 {
        assert!(within(ms(250), try_run(&mut pool.clone(), "INCR n")).await.is_none());
        readers.all_make_progress().await;
    }
    assert!(pool.pool().stats().size <= 8);
    run::<()>(&mut admin, "CLIENT UNPAUSE").await;
    readers.stop().await;
    pool.pool().close().await;
    assert_eq!(run::<u8>(&mut admin, "GET n").await, 8);
}

#[tokio::test(flavor = "multi_thread")]
async fn burst_of_large_replies_evicts_nothing() {
    let server = RedisServer::with_config("maxmemory 100mb\nmaxmemory-policy allkeys-lru");
    let mut pool = default_pool(at(server.url()));
    for key in 0..200 {
        let () = pool.set(key, vec![0_u8; 256 << 10]).await.unwrap();
    }
    let reads = (0..2000).map(|number| {
        let mut pool = pool.clone();
        tokio::spawn(async move { pool.get::<_, Vec<u8>>(number % 200).await.unwrap().len() })
    });
    assert!(join_all(reads).await.into_iter().all(|length| length.unwrap() == 256 << 10));
    assert_eq!(counter(&mut pool, "evicted_keys").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_who_give_up_during_a_stall_cost_no_connection() {
    let server = RedisServer::start();
    let pool = pool_of(16, at(server.url()));
    fill(pool.pool(), 16).await;
    server.freeze(true);
    let give_up = |number: u64| {
        let mut pool = pool.clone();
        within(ms(300 + 5 * number), async move {
            match number % 2 {
                0 => try_run(&mut pool, "GET k").await,
                _ => try_run(&mut pool.acquire().await?, "GET k").await,
            }
        })
    };
    assert!(join_all((0..100).map(give_up)).await.iter().all(Option::is_none));
    server.freeze(false);
    assert_full_capacity(pool.pool()).await;
    assert_eq!(pool.pool().stats().created, 16);
}

/// It counts on the server's side how much of its work was for callers who were still there.
#[tokio::test(flavor = "multi_thread")]
async fn overloaded_handle_spends_the_server_on_callers_who_can_still_be_served() {
    let server = RedisServer::with_config("enable-debug-command local");
    let (pool, mut admin) = (default_pool(at(server.url())), observer(server.url()).await);
    run::<()>(&mut pool.clone(), "DEBUG SLEEP 0").await;
    let served = Arc::<AtomicU64>::default();
    let offer_for = async |span| {
        let (started, mut pace) = (Instant::now(), tokio::time::interval(ms(2)));
        while started.elapsed() < span {
            pace.tick().await;
            let (mut pool, served) = (pool.clone(), served.clone());
            tokio::spawn(async move {
                let outcome = within(ms(350), try_run(&mut pool, "DEBUG SLEEP 0.005")).await;
                served.fetch_add(matches!(outcome, Some(Ok(_))).into(), SeqCst);
            });
        }
    };
    offer_for(ms(2500)).await;
    let (before, ()) = tokio::join!(
        async { (calls(&mut admin, "debug").await, served.load(SeqCst)) },
        offer_for(ms(2000))
    );
    let (ran, served) =
        (calls(&mut admin, "debug").await - before.0, served.load(SeqCst) - before.1);
    println!("{served} served of {ran} that ran");
    assert!(ran > 100 && served * 10 > ran * 8, "{served} served of {ran} that ran");
}

#[tokio::test]
async fn endless_reply_is_refused_at_the_limit() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || -> std::io::Result<()> {
        let mut client = listener.accept()?.0;
        client.write_all(b"+PONG\r\n*0\r\n$0\r\n\r\n")?;
        let mut heard = Vec::new();
        while !heard.ends_with(b"KEYS") {
            heard.push(0);
            client.read_exact(heard.last_mut().map(std::slice::from_mut).unwrap())?;
        }
        client.write_all(b"*2000000000\r\n")?;
        loop {
            client.write_all(&b":1\r\n".repeat(1000))?;
        }
    });
    let error = try_run(&mut pool_of(1, at(url)), "KEYS *").await.unwrap_err();
    assert!(error.to_string().contains("max_reply_size"), "{error}");
}

#[tokio::test]
async fn dead_cache_fails_its_callers_without_a_wait() {
    let redis = at(format!("127.0.0.1:{}", free_port()));
    let mut pool = RedisPool::from(Pool::builder(redis).outage_timeout(ms(0)).build().unwrap());
    assert!(try_run(&mut pool, "GET k").await.unwrap_err().is_connection_refusal());
    let mut fails_in_its_first_poll = |line| {
        matches!(poll_once(&mut Box::pin(try_run(&mut pool, line))), std::task::Poll::Ready(Err(_)))
    };
    eventually!(["GET k", "BLPOP q 0", "JSON.GET k"].into_iter().all(&mut fails_in_its_first_poll));
}
