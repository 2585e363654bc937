//! Redis Cluster: numbered jobs are pushed while slots move, primaries fail over, and nodes come
//! and go. None may be applied twice, and only a forced failover may lose one.

use std::ops::Range;

use millpond_redis::redis::{self, AsyncCommands, RedisResult};
use millpond_redis::{ErrorExt, Outcome, Redis, RedisPool};

use super::*;

const TASKS: u64 = 100;
const LISTS: u64 = 12;

#[derive(Default)]
struct Record {
    /// Each job, and when its call began.
    acknowledged: Mutex<Vec<(u64, Instant)>>,
    not_run: Mutex<Vec<u64>>,
    errors: Mutex<Vec<(Range<Instant>, String)>>,
}

/// When a node was away, and whether it had slots.
struct Outage {
    span: Range<Instant>,
    may_lose_writes: bool,
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_cluster_rides_out_every_fault() {
    let _alone = ALONE.lock().await;
    let seed = setting("FAULT_SEED").unwrap_or(1);
    let span = Duration::from_secs(setting("FAULT_SECONDS").unwrap_or(0));
    let (mut cluster, mut rng) = (RedisCluster::with_replicas(), Rng::with_seed(seed));
    let redis = Redis::from_url(cluster.url()).unwrap().prefix("f:").client_name("pool");
    let mut pool = RedisPool::from(Pool::builder(redis).max_size(MAX_SIZE).build().unwrap());
    let (record, stop) = (Arc::<Record>::default(), Arc::<AtomicBool>::default());
    let tasks = (0..TASKS).map(|task| {
        tokio::spawn(work(pool.clone(), task, rng.fork(), record.clone(), stop.clone()))
    });
    let tasks: Vec<_> = tasks.collect();

    let (started, mut outages, mut faults) = (Instant::now(), Vec::new(), 0);
    while faults == 0 || started.elapsed() < span {
        let mut each =
            ["reshard", "reshard", "fail over", "kill", "freeze", "add and remove", "invalidate"];
        rng.shuffle(&mut each);
        for fault in each {
            let outage =
                tokio::task::block_in_place(|| inflict(fault, &mut cluster, &pool, &mut rng));
            // Every list is served again.
            let lengths =
                (0..LISTS).fold(redis::pipe(), |mut all, list| all.llen(key(list)).clone());
            eventually!(lengths.exec_async(&mut pool).await.is_ok());
            outages.extend(outage.map(|it| Outage { span: it.span.start..Instant::now(), ..it }));
            sleep(ms(rng.u64(50..300))).await;
            faults += 1;
        }
    }
    stop.store(true, SeqCst);
    join_all(tasks).await.into_iter().for_each(Result::unwrap);

    let mut applied = Vec::<u64>::new();
    for list in (0..LISTS).map(key) {
        let owner = cluster.owner(cluster.slot(&list));
        let jobs: Vec<u64> = cluster.run(owner, &format!("LRANGE f:{list} 0 -1"));
        let count: usize = cluster.run(owner, &format!("GET f:{list}count"));
        assert_eq!(
            jobs.iter().filter(|&&job| is_counted(job)).count(),
            count,
            "a transaction is half applied"
        );
        applied.extend(jobs);
    }
    applied.sort_unstable();
    let is_applied = |job: &u64| applied.binary_search(job).is_ok();
    assert!(applied.windows(2).all(|pair| pair[0] != pair[1]), "a write was applied twice");
    assert!(
        !record.not_run.lock().unwrap().iter().any(is_applied),
        "a write that had not run was applied"
    );
    let (acknowledged, errors) =
        (record.acknowledged.lock().unwrap().clone(), record.errors.lock().unwrap().clone());
    let lost: Vec<_> = acknowledged.iter().filter(|(job, _)| !is_applied(job)).collect();
    for (_, began) in &lost {
        // Replication may have been a little behind.
        let is_cause = |it: &Outage| {
            it.may_lose_writes && (it.span.start - ms(2000)..it.span.end).contains(began)
        };
        assert!(outages.iter().any(is_cause), "an acknowledged write was lost");
    }
    for (call, error) in &errors {
        let is_cause = |it: &Outage| call.start < it.span.end && it.span.start < call.end;
        assert!(outages.iter().any(is_cause), "with every node up: {error}");
    }
    println!(
        "Redis Cluster, seed {seed}, {:.0?}: {faults} faults, {} writes acknowledged of {} applied, \
         {} lost by Redis, {} errors",
        started.elapsed(),
        acknowledged.len(),
        applied.len(),
        lost.len(),
        errors.len()
    );
    let is_main = |branch: &&millpond::Report| !branch.name.ends_with("/guests");
    eventually!(pool.pool().report().branches.iter().filter(is_main).count() == 3);
    pool.pool().close_within(PATIENCE).await.unwrap();
    eventually!(
        cluster
            .running()
            .all(|node| !cluster.run::<String>(node, "CLIENT LIST").contains("name=pool"))
    );
}

fn inflict(
    fault: &str,
    cluster: &mut RedisCluster,
    pool: &RedisPool,
    rng: &mut Rng,
) -> Option<Outage> {
    let shard = rng.usize(..3);
    let (primary, replica) =
        if cluster.is_primary(shard) { (shard, shard + 3) } else { (shard + 3, shard) };
    let slots: Vec<_> = (0..3).map(|_| cluster.slot(&key(rng.u64(..LISTS)))).collect();
    let mut began = Instant::now();
    match fault {
        "reshard" => slots.iter().for_each(|&slot| cluster.move_slot(slot, primary)),
        "invalidate" => pool.pool().invalidate(),
        "fail over" => {
            cluster.fail_over(replica);
            cluster.wait_for_replica(primary);
        }
        "add and remove" => {
            let new = cluster.add_node();
            slots.iter().for_each(|&slot| cluster.move_slot(slot, new));
            std::thread::sleep(ms(300));
            slots.iter().for_each(|&slot| cluster.move_slot(slot, primary));
            began = Instant::now();
            cluster.remove_node(new);
            cluster.settle();
            return Some(Outage { span: began..began, may_lose_writes: false });
        }
        _ => {
            if fault == "kill" {
                cluster.kill(primary)
            } else {
                cluster.freeze(primary, true)
            }
            while !cluster.is_primary(replica) {
                std::thread::sleep(ms(50));
            }
            if fault == "kill" {
                cluster.restart(primary)
            } else {
                cluster.freeze(primary, false)
            }
            cluster.wait_for_replica(primary);
            return Some(Outage { span: began..began, may_lose_writes: true });
        }
    }
    None
}

fn key(list: u64) -> String {
    format!("{{{list}}}")
}

/// These are pushed in a transaction that also counts them.
fn is_counted(job: u64) -> bool {
    job % 2 == 1
}

async fn work(
    mut pool: RedisPool,
    task: u64,
    mut rng: Rng,
    record: Arc<Record>,
    stop: Arc<AtomicBool>,
) {
    for step in (0..).take_while(|_| !stop.load(SeqCst)) {
        // Room for three plain jobs and a counted one.
        let (first, began) = ((step * TASKS + task) * 6, Instant::now());
        let limit =
            if rng.u8(..10) == 0 { Duration::from_micros(rng.u64(..2000)) } else { PATIENCE };
        let mut jobs = Vec::new();
        match within(limit, push(&mut pool, first, &mut jobs, &mut rng)).await {
            Some(Ok(())) => {
                record.acknowledged.lock().unwrap().extend(jobs.iter().map(|&job| (job, began)))
            }
            Some(Err(error)) => {
                let text = error.to_string();
                assert!(
                    !["Moved", "Ask", "TryAgain"].iter().any(|word| text.contains(word)),
                    "{text}"
                );
                if error.outcome() == Outcome::NotRun {
                    record.not_run.lock().unwrap().extend(jobs);
                }
                record.errors.lock().unwrap().push((began..Instant::now(), text));
            }
            None => assert!(limit < PATIENCE, "a call hung"),
        }
        sleep(ms(rng.u64(5..30))).await;
    }
}

async fn push(
    pool: &mut RedisPool,
    first: u64,
    jobs: &mut Vec<u64>,
    rng: &mut Rng,
) -> RedisResult<()> {
    let (list, mut pipeline) = (key(rng.u64(..LISTS)), redis::pipe());
    let count = format!("{list}count");
    match rng.u8(..10) {
        0..3 => {
            jobs.push(first);
            pool.rpush(list, first).await
        }
        3..6 => {
            for job in [first, first + 2, first + 4] {
                jobs.push(job);
                pipeline.rpush(key(rng.u64(..LISTS)), job).ignore().cmd("ECHO").arg(job);
            }
            pipeline.query_async(pool).await.map(|echoes: Vec<u64>| assert_eq!(echoes, *jobs))
        }
        6 => pool.mget::<_, Vec<Option<u64>>>(&[count, key(0) + "count"]).await.map(drop),
        7..9 => {
            jobs.push(first + 1);
            pipeline.atomic().rpush(list, first + 1).incr(count, 1).exec_async(pool).await
        }
        _ => {
            jobs.push(first + 1);
            let mut lease =
                if rng.bool() { pool.acquire_for(&list).await? } else { pool.acquire().await? };
            let pushing = lease.transaction(&count, async |connection| {
                let so_far: Option<u64> = connection.get(&count).await?;
                Ok(redis::pipe()
                    .rpush(&list, first + 1)
                    .set(&count, so_far.unwrap_or(0) + 1)
                    .clone())
            });
            pushing.await
        }
    }
}
