//! The Redis driver's memory and threads. They are global, so this is a process of its own.

use millpond_redis::RedisPool;
use millpond_redis::redis::AsyncCommands;
use testbed::*;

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

#[test]
fn lease_and_handle_on_current_thread_tokio_need_no_other_thread() {
    let server = RedisServer::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let task = runtime.spawn(async move {
        let mut pool = RedisPool::connect(server.url()).await.unwrap();
        fill(pool.pool(), 2).await;
        let mut lease = pool.acquire().await.unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (stop, stopped) = futures::channel::oneshot::channel();
        millpond::spawn_in_background(async move { _ = (stop.send(()), released.recv()) });
        stopped.await.unwrap();
        for count in 1..=20 {
            assert_eq!(lease.incr::<_, _, u8>("n", 1).await.unwrap(), count);
            assert_eq!(pool.get::<_, u8>("n").await.unwrap(), count);
        }
        drop(release);
    });
    runtime.block_on(task).unwrap();
}
