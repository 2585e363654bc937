//! Redis Cluster, on three primaries of the benchmark's own.

use std::cell::LazyCell;
use std::sync::LazyLock;

use fred::interfaces::{ClientLike, KeysInterface};
use millpond_redis::{Redis, RedisPool};
use redis::AsyncCommands;
use redis::aio::ConnectionLike;
use redis::cluster::ClusterClient;
use testbed::RedisCluster;

use crate::entrant;
use crate::harness::{Bench, Entrant, On, TOKIO};
use crate::pings::Pings;

const VALUE: &str = "sixteen bytes ok";

static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| (0..100).map(|n| format!("k{n}")).collect());

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Get,
    Pipeline,
    Mget,
}

fn any_key() -> &'static str {
    &KEYS[fastrand::usize(..KEYS.len())]
}

impl Work {
    async fn on(self, connection: &mut (impl ConnectionLike + Send + Sync)) {
        let values: Vec<String> = match self {
            Self::Get => {
                return assert_eq!(connection.get::<_, String>(any_key()).await.unwrap(), VALUE);
            }
            Self::Pipeline => {
                let mut pipeline = redis::pipe();
                KEYS.iter().for_each(|key| _ = pipeline.get(key));
                pipeline.query_async(connection).await.unwrap()
            }
            Self::Mget => connection.mget(&*KEYS).await.unwrap(),
        };
        assert_eq!(values, [VALUE; 100]);
    }

    /// fred does not split `MGET`, so it gets the same keys by a pipeline.
    async fn on_fred(self, fred: &fred::clients::Client) {
        if self == Self::Get {
            return assert_eq!(fred.get::<String, _>(any_key()).await.unwrap(), VALUE);
        }
        let pipeline = fred.pipeline();
        for key in KEYS.iter() {
            let () = pipeline.get(key.as_str()).await.unwrap();
        }
        assert_eq!(pipeline.all::<Vec<String>>().await.unwrap(), [VALUE; 100]);
    }
}

fn field(url: &str, tasks: usize, work: Work) -> Vec<Entrant> {
    let load = (On::Tokio, tasks);
    let ours = RedisPool::from(Pings::AsByDefault.pool(Redis::from_url(url).unwrap()));
    let config = fred::types::config::Config::from_url_clustered(url).unwrap();
    let fred = fred::types::Builder::from_config(config).build().unwrap();
    TOKIO.block_on(fred.init()).unwrap();
    let mut field = vec![
        entrant!("", load, ours, |mut pool, _| work.on(&mut pool).await),
        entrant!("fred", load, fred, |fred, _| work.on_fred(&fred).await),
    ];
    // It refuses a pipeline over two slots.
    if work != Work::Pipeline {
        let theirs =
            TOKIO.block_on(ClusterClient::new([url]).unwrap().get_async_connection()).unwrap();
        field.push(entrant!("ClusterConnection", load, theirs, |mut on, _| work.on(&mut on).await));
    }
    field
}

pub fn run(bench: &mut Bench) {
    let cluster = LazyCell::new(|| {
        let cluster = RedisCluster::start();
        let pairs: Vec<_> = KEYS.iter().map(|key| (key, VALUE)).collect();
        let mut pool = TOKIO.block_on(RedisPool::connect(cluster.url())).unwrap();
        let () = TOKIO.block_on(pool.mset(&pairs)).unwrap();
        cluster
    });
    bench.section("Redis Cluster");
    for (tasks, target) in [(1, 1.0), (16, 1.3), (256, 1.8)] {
        let title = format!("`GET` over three nodes, tasks: {tasks}");
        bench.row(&title, Some(target), || field(&cluster.url(), tasks, Work::Get));
    }
    for (name, work) in [("pipeline", Work::Pipeline), ("`MGET`", Work::Mget)] {
        for tasks in [1, 16] {
            let title = format!("{name} of 100 keys over three nodes, tasks: {tasks}");
            bench.row(&title, None, || field(&cluster.url(), tasks, work));
        }
    }
}
