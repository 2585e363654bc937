//! The Redis driver's memory, spans and threads. They are global, so this is a process of its own.

use std::sync::Mutex;

use millpond_redis::RedisPool;
use millpond_redis::redis::{self, AsyncCommands};
use testbed::*;
use tracing_subscriber::fmt::format::FmtSpan;

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

#[tokio::test]
async fn large_values_are_given_back_at_once() {
    let server = RedisServer::start();
    let mut pool = RedisPool::connect(server.url()).await.unwrap();
    let mut leases = futures::future::try_join_all((0..3).map(|_| pool.acquire())).await.unwrap();
    let before = HEAP.allocated();
    for lease in &mut leases {
        let () = lease.set("k", vec![1_u8; 20 << 20]).await.unwrap();
        assert_eq!(lease.get::<_, Vec<u8>>("k").await.unwrap().len(), 20 << 20);
    }
    assert_eq!(pool.get::<_, Vec<u8>>("k").await.unwrap().len(), 20 << 20);
    assert!(HEAP.allocated() < before + (1 << 20), "{} bytes more", HEAP.allocated() - before);
}

#[tokio::test]
async fn each_command_has_a_span_with_no_values() {
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    subscriber.with_writer(|| Log).init();
    let server = RedisServer::start();
    let mut pool = RedisPool::connect(format!("{}/3", server.url())).await.unwrap();
    let () = pool.hset("secret", "secret", "secret").await.unwrap();
    redis::pipe()
        .atomic()
        .get("other")
        .exec_async(&mut pool.acquire().await.unwrap())
        .await
        .unwrap();

    let log = String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned();
    for operation in ["HSET", "MULTI"] {
        let fields = format!(
            r#"db.system.name="redis" db.operation.name="{operation}" db.namespace="3" server.address="127.0.0.1" server.port={}"#,
            server.port()
        );
        assert_eq!(log.matches(&fields).count(), 1, "{log}");
    }
    assert!(!log.contains("secret"), "{log}");
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn lease_on_current_thread_tokio_needs_no_other_thread() {
    let server = RedisServer::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let task = runtime.spawn(async move {
        let mut lease = RedisPool::connect(server.url()).await.unwrap().acquire().await.unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (stop, stopped) = futures::channel::oneshot::channel();
        millpond::spawn_in_background(async move { _ = (stop.send(()), released.recv()) });
        stopped.await.unwrap();
        for count in 1..=20 {
            assert_eq!(lease.incr::<_, _, u8>("n", 1).await.unwrap(), count);
        }
        drop(release);
    });
    runtime.block_on(task).unwrap();
}
