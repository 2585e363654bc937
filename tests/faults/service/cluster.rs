//! A cluster has faults of its own, and no one proxy that could stand in front of it.

use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;

use millpond_redis::redis::{AsyncCommands, pipe};
use millpond_redis::{Credentials, Redis, RedisPool};
use tokio::task::block_in_place;

use super::*;

/// They start out on nodes 0, 1 and 2.
const KEYS: [&str; 3] = ["b", "c", "a"];

pub struct Counters {
    redis: RedisPool,
    cluster: Mutex<RedisCluster>,
    /// The login is asked for at each dial, so this also counts those that a dead node refuses.
    dials: Arc<AtomicUsize>,
    /// The shard that faults hit is that of this node, and of the third after it.
    victim: AtomicUsize,
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_cluster_serves_again_soon_after_every_fault() {
    measure_subject::<Counters>("Redis Cluster").await;
}

impl Subject for Counters {
    const FAULTS: &[Fault] = {
        use Fault::*;
        &[Stall, Burst, Cut, Reshard, Failover, Crash, Freeze]
    };
    /// The user's own, and one for each primary.
    const POOLS: usize = 4;

    async fn start() -> Self {
        let cluster = RedisCluster::with_config(3, true, "user app on >secret ~* +@all");
        let dials = Arc::<AtomicUsize>::default();
        let counted = dials.clone();
        let redis = Redis::from_url(cluster.url().replace("//", "//app@")).unwrap();
        let redis = redis.credentials(move || {
            counted.fetch_add(1, SeqCst);
            async { Ok::<_, Infallible>(Credentials::password("secret")) }
        });
        let redis = Pool::builder(redis).build().unwrap().into();
        Self { redis, cluster: cluster.into(), dials, victim: 0.into() }
    }

    fn connects(&self) -> usize {
        self.dials.load(SeqCst)
    }

    async fn call(&self, n: u64, is_write: bool) -> bool {
        let (key, mut read) = (KEYS[n as usize % 3], pipe());
        if is_write {
            return self.redis.clone().incr::<_, _, ()>(key, 1).await.is_ok();
        }
        read.get(key).ignore().cmd("ECHO").arg(n);
        let echo = match n % 8 {
            0 => async { read.query_async(&mut self.redis.acquire().await?).await }.await,
            1 => async { read.query_async(&mut self.redis.acquire_for(key).await?).await }.await,
            2 => read.mget(&KEYS).ignore().query_async(&mut self.redis.clone()).await,
            _ => read.query_async(&mut self.redis.clone()).await,
        };
        echo.map(|echo: (u64,)| assert_eq!(echo, (n,))).is_ok()
    }

    async fn inflict(&self, fault: Fault) {
        block_in_place(|| {
            let mut cluster = self.cluster.lock().unwrap();
            let slot = cluster.slot(KEYS[0]);
            let primary = cluster.owner(slot);
            let replica = (primary + 3) % 6;
            self.victim.store(primary, SeqCst);
            match fault {
                Fault::Stall => {
                    cluster.run::<()>(primary, "CLIENT PAUSE 800");
                    std::thread::sleep(ms(800));
                }
                Fault::Cut => {
                    cluster.running().for_each(|node| cluster.run(node, "CLIENT KILL USER app"));
                }
                Fault::Reshard => {
                    let mut others = cluster.running().filter(|&node| node != primary);
                    cluster.move_slot(slot, others.find(|&node| cluster.is_primary(node)).unwrap());
                }
                Fault::Failover => cluster.fail_over(replica),
                Fault::Crash => cluster.kill(primary),
                Fault::Freeze => cluster.freeze(primary, true),
                other => unreachable!("{other:?} is not listed"),
            }
            // Such a fault ends when the replica has taken over, though the node stays away.
            while matches!(fault, Fault::Crash | Fault::Freeze) && !cluster.is_primary(replica) {
                std::thread::sleep(ms(50));
            }
        });
    }

    async fn mend(&self, fault: Fault) {
        block_in_place(|| {
            let (mut cluster, node) = (self.cluster.lock().unwrap(), self.victim.load(SeqCst));
            match fault {
                Fault::Crash => cluster.restart(node),
                Fault::Freeze => cluster.freeze(node, false),
                Fault::Failover => {}
                _ => return,
            }
            cluster.wait_for_replica(node);
        });
    }
}
