//! Each adapter beside the pool that its manager was written for.

use std::cell::LazyCell;

use millpond::{Pool, Resource};
use millpond_adapters::{Bb8, Deadpool, R2d2};
use redis::AsyncCommands;
use testbed::RedisServer;

use crate::bare::Seven;
use crate::entrant;
use crate::harness::{Bench, On, TOKIO};
use crate::pings::{Pings, SIZE};

fn ours<R: Resource>(adapter: R) -> Pool<R> {
    Pings::AsByDefault.pool(adapter)
}

/// A row in which both pools lend an item to the same `$work`.
macro_rules! pair {
    ($load:expr, $adapter:expr, $name:literal, $peer:expr, |$item:pat_param| $work:expr) => {{
        let _context = TOKIO.enter();
        vec![
            entrant!("", $load, ours($adapter), |pool, _| {
                let $item = pool.acquire().await.unwrap();
                $work
            }),
            entrant!($name, $load, $peer, |pool, _| {
                let $item = pool.get().await.unwrap();
                $work
            }),
        ]
    }};
}

pub fn run(bench: &mut Bench) {
    let server = LazyCell::new(RedisServer::start);
    let bb8_manager = || bb8_redis::RedisConnectionManager::new(server.url()).unwrap();
    let deadpool_manager = || deadpool_redis::Manager::new(server.url()).unwrap();

    bench.section("Adapters");
    for tasks in [1, 16] {
        let load = (On::Tokio, tasks);
        bench.row(&format!("deadpool-redis's manager, `GET`, tasks: {tasks}"), None, || {
            let peer = deadpool_redis::Pool::builder(deadpool_manager()).max_size(SIZE);
            pair!(
                load,
                Deadpool::new(deadpool_manager()),
                "deadpool",
                peer.build().unwrap(),
                |mut conn| assert_eq!(conn.get("missing").await, Ok(None::<u8>))
            )
        });
        bench.row(&format!("bb8-redis's manager, `GET`, tasks: {tasks}"), None, || {
            let peer = bb8::Pool::builder().max_size(SIZE as u32);
            pair!(
                load,
                Bb8::new(bb8_manager()),
                "bb8",
                peer.build_unchecked(bb8_manager()),
                |mut conn| assert_eq!(conn.get("missing").await, Ok(None::<u8>))
            )
        });
        bench.row(&format!("deadpool's manager, no backend, tasks: {tasks}"), None, || {
            pair!(load, Deadpool::new(Seven), "deadpool", crate::bare::deadpool(SIZE), |item| {
                assert_eq!(*item, 7)
            })
        });
        bench.row(&format!("bb8's manager, no backend, tasks: {tasks}"), None, || {
            let peer = bb8::Pool::builder().max_size(SIZE as u32);
            pair!(load, Bb8::new(Seven), "bb8", peer.build_unchecked(Seven), |item| assert_eq!(
                *item,
                7
            ))
        });
    }
    for (title, span) in
        [("no backend", std::time::Duration::ZERO), ("held for 200 µs", crate::blocking::QUERY)]
    {
        bench.row(&format!("r2d2's manager, {title}, 4 threads"), None, || {
            use crate::blocking::{hold, r2d2};
            let load = (On::Threads, 4);
            vec![
                entrant!("", load, ours(R2d2::new(Seven)), |pool, _| hold(
                    pool.acquire_blocking().unwrap(),
                    span
                )),
                entrant!("r2d2", load, r2d2(SIZE), |pool, _| hold(pool.get().unwrap(), span)),
            ]
        });
    }
}
