//! Connections that carry nothing more, beside those that are only slow.

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::*;

#[tokio::test]
async fn long_query_is_left_alone_on_a_server_that_hands_out_many_short_uuids() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    db.run("DO BENCHMARK(17000000, UUID_SHORT())").await;
    lease.query_drop("SELECT SLEEP(4)").await.unwrap();
}

#[tokio::test]
async fn silent_call_fails_when_its_address_leads_to_a_new_server() {
    let db = Database::new().await;
    let successor = MySqlServer::start();
    let mut other = Database::on(&successor).await;
    other.run(format!("CREATE DATABASE IF NOT EXISTS {}", db.name)).await;
    let (pool, proxy) = db.proxied().await;
    let mut lease = pool.acquire().await.unwrap();
    proxy.silence();
    proxy.redirect(successor.port());
    assert!(within(ms(50_000), lease.query_drop("SELECT 1")).await.is_some(), "it hangs");
}

#[tokio::test]
async fn silent_call_fails_when_its_server_has_died() {
    let mut server = MySqlServer::start();
    let db = Database::on(&server).await;
    let (url, silence) = lossy_link(&db.url, server.port()).await;
    let mut lease = pool_of(1, at(url)).acquire().await.unwrap();
    silence.notify_waiters();
    let mut call = Box::pin(lease.query_drop("SELECT 1"));
    assert!(within(ms(200), &mut call).await.is_none());
    server.kill();
    assert!(within(ms(20_000), call).await.is_some(), "it hangs");
}

async fn frees_its_locks_after_silence(end: impl AsyncFnOnce(millpond_mysql::OwnedTransaction)) {
    let mut db = Database::new().await;
    db.run("INSERT INTO t VALUES (1, 1)").await;
    let (url, silence) = lossy_link(&db.url, SERVER.port()).await;
    let pool = MySqlPool::connect(url).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    tx.query_drop("UPDATE t SET n = 2").await.unwrap();
    silence.notify_waiters();
    end(tx).await;
    db.run("SET innodb_lock_wait_timeout = 15; UPDATE t SET n = 3").await;
}

#[tokio::test]
async fn silent_write_frees_its_transactions_locks() {
    frees_its_locks_after_silence(async |mut tx| {
        tx.query_drop("UPDATE t SET n = 4").await.unwrap_err();
    })
    .await;
}

#[tokio::test]
async fn silent_call_that_was_cancelled_frees_its_locks() {
    frees_its_locks_after_silence(async |mut tx| {
        assert!(within(ms(10), tx.query_drop("SELECT n FROM t")).await.is_none());
    })
    .await;
}

#[tokio::test]
async fn silent_commit_frees_its_locks() {
    frees_its_locks_after_silence(async |tx| drop(tx.commit().await.unwrap_err())).await;
}

#[tokio::test]
async fn silent_dropped_transaction_frees_its_locks() {
    frees_its_locks_after_silence(async |tx| drop(tx)).await;
}

#[tokio::test]
async fn session_that_the_server_timed_out_fails_no_write() {
    let mut db = Database::new().await;
    let pool = pool_of(1, at(&db.url).setup("SET wait_timeout = 1"));
    for _ in 0..2 {
        pool.exec_drop("INSERT INTO t (n) VALUES (?)", (1,)).await.unwrap();
        sleep(ms(1500)).await;
    }
    pool.begin().await.unwrap().commit().await.unwrap();
    assert_eq!(db.numbers().await, [1, 1]);
}

/// A relay whose open connections, once notified, carry nothing more: not even a close.
async fn lossy_link(url: &str, port: u16) -> (String, Arc<Notify>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = listener.local_addr().unwrap().port();
    let silence = Arc::new(Notify::new());
    let link = (url.replace(&format!(":{port}"), &format!(":{own}")), silence.clone());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let silence = silence.clone();
            tokio::spawn(async move {
                let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
                tokio::select! {
                    biased;
                    () = silence.notified() => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    link
}
