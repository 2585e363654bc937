use std::collections::HashSet;

use futures::future::join_all;
use millpond_mysql::mysql_async::Conn;
use millpond_mysql::mysql_async::prelude::Queryable;
use millpond_redis::redis;
use testbed::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn service(name: &str, variables: &[String]) -> (Example, u16) {
    let port = free_port();
    (Example::start(name, &[variables, &[format!("PORT={port}")]].concat(), "listening"), port)
}

/// The body of a reply that must be a success.
async fn get(port: u16, path: &str) -> String {
    let (status, body) = request(port, &format!("GET {path}"), "").await;
    assert_eq!(status, 200, "{body}");
    body
}

async fn request(port: u16, line: &str, json: &str) -> (u16, String) {
    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let head = format!("Content-Type: application/json\r\nContent-Length: {}", json.len());
    stream.write_all(format!("{line} HTTP/1.0\r\n{head}\r\n\r\n{json}").as_bytes()).await.unwrap();
    let mut reply = String::new();
    within(PATIENCE, stream.read_to_string(&mut reply)).await.expect("a request hangs").unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn tour_survives_the_crash_within_its_bound() {
    let output = Example::start("tour", &[], "of 50 allowed").output();
    for words in ["backend failing", "10000 calls were answered", "peak was 50 connections"] {
        assert!(output.contains(words), "{output}");
    }
}

#[tokio::test]
async fn mysql_service_grows_shrinks_and_rebuilds() {
    let server = MySqlServer::start();
    let url = format!("MYSQL_URL={}", server.url());
    let mut admin =
        Conn::from_url(server.url().replace("/app", "?prefer_socket=false")).await.unwrap();
    let (_service, port) = service("http_mysql", &[url.clone(), "SECOND_MS=400".into()]);
    let sessions = async |admin: &mut Conn| -> Vec<u32> {
        admin.query("SELECT id FROM information_schema.processlist WHERE db = 'app'").await.unwrap()
    };
    let burst = async || {
        let started = std::time::Instant::now();
        let replies = join_all((0..8).map(|_| get(port, "/"))).await;
        assert!(started.elapsed() >= ms(800), "there were not two waves");
        let stats =
            replies.iter().map(|reply| serde_json::from_str::<serde_json::Value>(reply).unwrap());
        assert_eq!(stats.map(|stats| stats["size"].as_u64()).max(), Some(Some(4)));
    };

    burst().await;
    let opened = sessions(&mut admin).await;
    assert_eq!(opened.len(), 4);
    eventually!(sessions(&mut admin).await.len() == 2);
    for id in sessions(&mut admin).await {
        assert!(opened.contains(&id));
        admin.query_drop(format!("KILL {id}")).await.unwrap();
    }
    burst().await;
    assert_eq!(sessions(&mut admin).await.len(), 4);
    eventually!(get(port, "/metrics").await.contains(r#"close_reason="idle"} 2"#));

    Example::start("async_std_mysql", &[url], "the server says Some(42)");
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_service_answers_a_crowd_on_at_most_50_clients() {
    let server = RedisServer::start();
    let url = [format!("REDIS_URL={}", server.url())];
    let (_service, port) = service("http_redis", &url);
    // Stays within the common limit of 1,024 open files.
    let visitors = (0..500).map(|_| {
        tokio::spawn(async move {
            let mut counts = Vec::new();
            for _ in 0..10 {
                counts.push(get(port, "/").await);
            }
            counts
        })
    });
    let counts: HashSet<_> =
        join_all(visitors).await.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(counts.len(), 5000);
    assert!(
        get(port, "/metrics")
            .await
            .contains(r#"wait_time_count{db_client_connection_pool_name="redis"} 5000"#)
    );

    let mut observer = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let info: redis::InfoDict = redis::cmd("INFO").query(&mut observer).unwrap();
    assert!(info.get::<u32>("total_connections_received").unwrap() <= 50 + 1);

    Example::start("smol_redis", &url, "this is run 1");
}

#[tokio::test]
async fn order_service_oversells_nothing_outlives_its_cache_and_stops_cleanly() {
    let (mut mysql, mut redis) = (MySqlServer::start(), RedisServer::start());
    let urls = [format!("MYSQL_URL={}", mysql.url()), format!("REDIS_URL={}", redis.url())];
    let settings =
        ["DB_MAX_SIZE=3".into(), "DB_OUTAGE_TIMEOUT=0".into(), "DB_ACQUIRE_TIMEOUT=30s".into()];
    let (service, port) = service("orders", &[&urls[..], &settings].concat());
    let order = |_| request(port, "POST /orders", r#"{"item": 1, "count": 7}"#);
    let statuses: Vec<_> = join_all((0..20).map(order)).await.into_iter().map(|it| it.0).collect();
    assert_eq!(
        [201, 409].map(|status| statuses.iter().filter(|&&it| it == status).count()),
        [14, 6]
    );
    assert_eq!(get(port, "/orders").await.lines().count(), 14);
    assert_eq!(request(port, "GET /orders/99", "").await.0, 404);
    assert!(get(port, "/health").await.contains("0 of 3 leased"));

    let mut cache = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut is_cached = || redis::cmd("EXISTS").arg("orders:1").query(&mut cache).unwrap();
    eventually!(get(port, "/orders/1").await.contains(r#""count":7"#) && is_cached());
    redis.kill();
    assert!(get(port, "/orders/1").await.contains(r#""count":7"#));
    mysql.kill();
    assert_eq!(request(port, "GET /health", "").await.0, 503);
    assert_eq!(request(port, "GET /orders", "").await.0, 503);
    mysql.restart();
    eventually!(request(port, "GET /health", "").await.0 == 200);

    service.terminate();
    eventually!(service.output().contains("stopped"));
}
