use millpond_redis::RedisPool;
use millpond_redis::redis::{self, AsyncCommands};
use testbed::{RedisCluster, RedisServer};

use crate::LOG;

/// The operations of the spans that have closed for this server.
fn operations(server: &RedisServer, database: u8) -> Vec<String> {
    let port = server.port();
    let place =
        format!(r#"db.namespace="{database}" server.address="127.0.0.1" server.port={port}"#);
    let spans = LOG.lines_with(&place);
    assert!(spans.iter().all(|span| span.contains(r#"db.system.name="redis""#)), "{spans:?}");
    assert!(spans.iter().all(|span| !span.to_lowercase().contains("hidden")), "{spans:?}");
    spans.iter().map(|span| span.split('"').nth(1).unwrap().into()).collect()
}

#[tokio::test]
async fn each_command_has_a_span_without_its_values() {
    let (_log, server) = (&*LOG, RedisServer::start());
    let mut pool = RedisPool::connect(format!("{}/3", server.url())).await.unwrap();
    let () = pool.hset("hidden", "hidden", "hidden").await.unwrap();
    let () = pool.blpop("hidden list", 0.01).await.unwrap();
    redis::pipe().exists("hidden").exists("hidden").exec_async(&mut pool).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    redis::pipe().atomic().exists("hidden").exec_async(&mut lease).await.unwrap();
    redis::cmd("memory").arg("usage").arg("hidden").exec_async(&mut lease).await.unwrap();
    redis::cmd("auth hidden").exec_async(&mut lease).await.unwrap_err();
    assert_eq!(
        operations(&server, 3),
        ["HSET", "BLPOP", "PIPELINE", "MULTI", "MEMORY USAGE", "AUTH"]
    );
}

#[tokio::test]
async fn on_a_cluster_each_nodes_share_has_a_span() {
    let (_log, cluster) = (&*LOG, RedisCluster::with_config(2, false, ""));
    let mut pool = RedisPool::connect(cluster.url()).await.unwrap();
    let () = pool.mset(&[("a", "hidden"), ("b", "hidden")]).await.unwrap();
    let () = pool.get("a").await.unwrap();
    assert_eq!(operations(&cluster.nodes[0], 0), ["MSET"]);
    assert_eq!(operations(&cluster.nodes[1], 0), ["MSET", "GET"]);
}
