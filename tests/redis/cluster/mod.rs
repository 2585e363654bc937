//! Real clusters. The keys `b`, `c` and `a` start out on nodes 0, 1 and 2.

mod failing;
mod reports;
mod resharding;
mod routing;

use super::*;

/// The errors with this code that the running nodes have given, all together.
fn errors(cluster: &RedisCluster, code: &str) -> u64 {
    let count = |node| {
        let stats: String = cluster.run(node, "INFO errorstats");
        let line = stats.split_once(&format!("errorstat_{code}:count="));
        line.map_or(0, |(_, rest)| rest.lines().next().unwrap().parse::<u64>().unwrap())
    };
    cluster.running().map(count).sum()
}

async fn add_one(lease: &mut millpond_redis::Connection, key: &str) -> RedisResult<u32> {
    let adding = lease.transaction::<(u32,)>(key, async |connection| {
        let n: Option<u32> = connection.get(key).await?;
        Ok(redis::pipe().set(key, n.unwrap_or(0) + 1).ignore().get(key).clone())
    });
    Ok(adding.await?.0)
}
