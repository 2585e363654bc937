//! Redis, on a server of the benchmark's own.

use std::cell::LazyCell;

use fred::interfaces::{ClientLike, KeysInterface};
use futures::future::try_join_all;
use millpond_redis::{Redis, RedisPool};
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use redis::{AsyncCommands, Commands, Pipeline, RedisResult};
use testbed::RedisServer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::entrant;
use crate::harness::{Bench, Entrant, On, TOKIO};
use crate::link::through_link;
use crate::pings::{Pings, SIZE};

const VALUE: &str = "sixteen bytes ok";
const LARGE: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Work {
    Get,
    Set,
    Pipeline,
    GetLarge,
    SetLarge,
    Watch,
}

impl Work {
    async fn on(self, connection: &mut (impl ConnectionLike + Send + Sync)) {
        match self {
            Self::Get => assert_eq!(connection.get::<_, String>("k").await.unwrap(), VALUE),
            Self::Set => {
                assert_eq!(connection.set::<_, _, String>("k", VALUE).await.unwrap(), "OK")
            }
            Self::Pipeline => {
                let mut pipeline = redis::pipe();
                (0..100).for_each(|_| _ = pipeline.get("k"));
                assert_eq!(
                    pipeline.query_async::<Vec<String>>(connection).await.unwrap(),
                    [VALUE; 100]
                );
            }
            Self::GetLarge => {
                assert_eq!(connection.get::<_, Vec<u8>>("large").await.unwrap().len(), LARGE)
            }
            Self::SetLarge => assert_eq!(
                connection.set::<_, _, String>("large", vec![1_u8; LARGE]).await.unwrap(),
                "OK"
            ),
            Self::Watch => {
                redis::cmd("WATCH").arg("k").exec_async(connection).await.unwrap();
                let mut writes = copying(connection).await.unwrap();
                let (copy,): (String,) = writes.atomic().query_async(connection).await.unwrap();
                assert_eq!(copy, VALUE);
            }
        }
    }
}

/// The plan of an optimistic transaction.
async fn copying(connection: &mut (impl ConnectionLike + Send + Sync)) -> RedisResult<Pipeline> {
    let value: String = connection.get("k").await?;
    Ok(redis::pipe().set("copy", value).ignore().get("copy").clone())
}

/// Starts a task for each `GET`, all at once, as a server does for a burst of requests.
async fn burst(handle: &(impl ConnectionLike + Clone + Send + Sync + 'static), tasks: usize) {
    let start = |mut handle| tokio::spawn(async move { Work::Get.on(&mut handle).await });
    try_join_all(std::iter::repeat_n(handle.clone(), tasks).map(start)).await.unwrap();
}

fn through_leases(url: &str, load: (On, usize), pings: Pings, work: Work) -> Vec<Entrant> {
    let _context = load.0.home().enter();
    let ours = pings.pool(Redis::from_url(url).unwrap());
    let bb8 = bb8::Pool::builder().max_size(SIZE as u32).test_on_check_out(pings != Pings::Never);
    let bb8 = bb8.build_unchecked(bb8_redis::RedisConnectionManager::new(url).unwrap());
    let deadpool =
        deadpool_redis::Config::from_url(url).builder().unwrap().max_size(SIZE).build().unwrap();
    let mut field = vec![entrant!("", load, ours, |pool, _| work
        .on(&mut *pool.acquire().await.unwrap())
        .await)];
    field.push(entrant!("bb8-redis", load, bb8, |pool, _| work
        .on(&mut *pool.get().await.unwrap())
        .await));
    // It has no way not to ping.
    if pings != Pings::Never {
        field.push(entrant!("deadpool-redis", load, deadpool, |pool, _| work
            .on(&mut pool.get().await.unwrap())
            .await));
    }
    field
}

fn on_handles(url: &str, load: (On, usize), prefix: &str, work: Work) -> Vec<Entrant> {
    let ours =
        RedisPool::from(Pings::AsByDefault.pool(Redis::from_url(url).unwrap().prefix(prefix)));
    let mut config = ConnectionManagerConfig::new();
    if matches!(load.0, On::AsyncStd | On::Smol) {
        // Its timer would panic outside tokio.
        config = config.set_response_timeout(None);
    }
    let manager = ConnectionManager::new_with_config(redis::Client::open(url).unwrap(), config);
    let manager = load.0.home().block_on(manager).unwrap();
    let mut field = vec![
        entrant!("", load, ours, |mut pool, _| work.on(&mut pool).await),
        entrant!("ConnectionManager", load, manager, |mut manager, _| work.on(&mut manager).await),
    ];
    if matches!((work, load.0), (Work::Get, On::Tokio | On::CurrentThread | On::Workers)) {
        let fred =
            fred::types::Builder::from_config(fred::types::config::Config::from_url(url).unwrap())
                .build()
                .unwrap();
        load.0.home().block_on(fred.init()).unwrap();
        field.push(entrant!("fred", load, fred, |fred, _| assert_eq!(
            fred.get::<String, _>("k").await.unwrap(),
            VALUE
        )));
    }
    field
}

/// A socket for each task, with no pool and no client: the limit for any lease.
fn bare_sockets(port: u16, load: (On, usize)) -> Entrant {
    let connect = |_| load.0.home().block_on(TcpStream::connect(("127.0.0.1", port))).unwrap();
    Entrant::each_with(
        "a bare socket",
        load,
        (0..load.1).map(connect).collect(),
        |mut socket, count| {
            Box::pin(async move {
                let mut reply = [0; 64];
                for _ in 0..count {
                    socket.write_all(b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n").await.unwrap();
                    let length = socket.read(&mut reply).await.unwrap();
                    assert_eq!(&reply[5..length - 2], VALUE.as_bytes());
                }
                socket
            })
        },
    )
}

fn from_cold(url: &str) -> Vec<Entrant> {
    let [ours, bare] = [(); 2].map(|()| url.to_owned());
    vec![
        Entrant::once("", async move || {
            let mut pool = RedisPool::connect(&ours).await.unwrap();
            Work::Get.on(&mut pool).await;
            pool
        }),
        Entrant::once("no pool", async move || {
            let client = redis::Client::open(&*bare).unwrap();
            let mut connection = client.get_multiplexed_async_connection().await.unwrap();
            Work::Get.on(&mut connection).await;
            connection
        }),
    ]
}

pub fn run(bench: &mut Bench) {
    let server = LazyCell::new(|| {
        let server = RedisServer::start();
        let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
        let () = connection
            .mset(&[("k", VALUE), ("app:k", VALUE), ("large", &"x".repeat(LARGE))])
            .unwrap();
        server
    });
    let leases = |load, pings, work| through_leases(&server.url(), load, pings, work);
    let handles = |load, prefix, work| on_handles(&server.url(), load, prefix, work);

    bench.section("Redis");
    for (tasks, target) in [(1, 1.8), (16, 2.2), (256, 2.2)] {
        bench.row(&format!("`GET` on a lease, tasks: {tasks}"), Some(target), || {
            leases((On::Tokio, tasks), Pings::AsByDefault, Work::Get)
        });
    }
    for (tasks, target) in [(1, 1.0), (16, 1.0), (256, 1.5)] {
        bench.row(&format!("`GET` on `RedisPool`, tasks: {tasks}"), Some(target), || {
            handles((On::Tokio, tasks), "", Work::Get)
        });
    }

    bench.section("Redis, on current-thread tokio");
    for (name, on, counts) in [
        ("one runtime", On::CurrentThread, [1, 16, 256]),
        ("two runtimes", On::Workers, [2, 16, 256]),
    ] {
        for tasks in counts {
            let target = |ratio| (on == On::CurrentThread && tasks <= 16).then_some(ratio);
            bench.row(&format!("{name}, lease, tasks: {tasks}"), target(1.8), || {
                leases((on, tasks), Pings::AsByDefault, Work::Get)
            });
            bench.row(&format!("{name}, `RedisPool`, tasks: {tasks}"), target(1.0), || {
                handles((on, tasks), "", Work::Get)
            });
        }
    }

    bench.section("Redis, over a link of 1 ms");
    let (far, load) =
        (LazyCell::new(|| through_link(&server.url(), server.port(), 1)), (On::Tokio, 16));
    for (name, work) in [("`GET`", Work::Get), ("`SET`", Work::Set), ("transaction", Work::Watch)] {
        bench.row(&format!("{name} on a lease"), None, || {
            through_leases(&far, load, Pings::AsByDefault, work)
        });
    }
    for (name, work) in [("`GET`", Work::Get), ("`SET`", Work::Set)] {
        bench.row(&format!("{name} on `RedisPool`"), None, || on_handles(&far, load, "", work));
    }
    bench.row("a new pool's first answer", None, || from_cold(&far));

    bench.section("Redis, like for like");
    for (name, pings) in [("everyone", Pings::Always), ("nobody", Pings::Never)] {
        for tasks in [1, 16, 256] {
            bench.row(&format!("{name} pings, tasks: {tasks}"), Some(1.0), || {
                leases((On::Tokio, tasks), pings, Work::Get)
            });
        }
    }

    bench.section("Redis, other work");
    for tasks in [1, 16] {
        bench.row(&format!("lease against no pool, tasks: {tasks}"), None, || {
            let load = (On::Tokio, tasks);
            vec![
                leases(load, Pings::AsByDefault, Work::Get).remove(0),
                bare_sockets(server.port(), load),
            ]
        });
    }
    for tasks in [4, 64, 2000] {
        bench.row(&format!("`GET` on `RedisPool`, tasks: {tasks}"), None, || {
            handles((On::Tokio, tasks), "", Work::Get)
        });
    }
    for tasks in [16, 256] {
        bench.row(&format!("a burst of {tasks} new tasks on `RedisPool`"), None, || {
            let (load, url) = ((On::Tokio, 1), server.url());
            let ours = TOKIO.block_on(RedisPool::connect(&url)).unwrap();
            let manager = ConnectionManager::new(redis::Client::open(url).unwrap());
            vec![
                entrant!("", load, ours, |pool, _| burst(&pool, tasks).await),
                entrant!(
                    "ConnectionManager",
                    load,
                    TOKIO.block_on(manager).unwrap(),
                    |manager, _| burst(&manager, tasks).await
                ),
            ]
        });
    }
    for tasks in [1, 16] {
        bench.row(&format!("`transaction` against `WATCH` by hand, tasks: {tasks}"), None, || {
            let load = (On::Tokio, tasks);
            let ours = Pings::AsByDefault.pool(Redis::from_url(server.url()).unwrap());
            let mut field = leases(load, Pings::AsByDefault, Work::Watch);
            field[0] = entrant!("", load, ours, |pool, _| {
                let mut lease = pool.acquire().await.unwrap();
                let copied = lease.transaction::<(String,)>("k", async |on| copying(on).await);
                assert_eq!(copied.await.unwrap().0, VALUE);
            });
            field
        });
    }
    bench.row("`RedisPool` with a prefix, tasks: 256", None, || {
        handles((On::Tokio, 256), "app:", Work::Get)
    });
    for (name, work) in [
        ("pipeline of 100", Work::Pipeline),
        ("`GET` of 1 MB", Work::GetLarge),
        ("`SET` of 1 MB", Work::SetLarge),
    ] {
        bench.row(&format!("{name} on a lease, tasks: 4"), None, || {
            leases((On::Tokio, 4), Pings::AsByDefault, work)
        });
        bench.row(&format!("{name} on `RedisPool`, tasks: 4"), None, || {
            handles((On::Tokio, 4), "", work)
        });
    }
    for tasks in [1, 16, 256] {
        for (name, on) in [("async-std", On::AsyncStd), ("smol", On::Smol)] {
            bench.row(&format!("{name}, `RedisPool`, tasks: {tasks}"), None, || {
                handles((on, tasks), "", Work::Get)
            });
        }
    }
}
