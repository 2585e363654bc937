//! One suite, for each backend under each runtime.

use std::sync::LazyLock;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use millpond::{CloseReason, Condition, ErrorKind, Lease, Pool, Resource};
use millpond_mysql::{MySql, MySqlPool};
use millpond_postgres::{Postgres, PostgresPool};
use millpond_redis::{Redis, RedisPool, redis};
use testbed::*;

trait Backend: Resource + Sized {
    fn resource() -> Self;
    /// Checks that the item is clean, and that it answers with `n`.
    fn echo(item: &mut Self::Item, n: u32) -> impl Future<Output = ()> + Send;
    fn soil(item: &mut Self::Item) -> impl Future<Output = ()> + Send;
    /// Starts a call that never ends.
    fn hang(item: &mut Self::Item) -> impl Future<Output = ()> + Send;
    /// The same as `echo`, with no lease in sight.
    fn one_shot(pool: Pool<Self>, n: u32) -> impl Future<Output = ()> + Send;
}

impl Backend for Fake {
    fn resource() -> Self {
        let fake = Self::default();
        // As a connect does.
        fake.always(Call::Create, Act::Take(ms(1)));
        fake
    }

    async fn echo(item: &mut Item, _: u32) {
        assert_eq!(item.condition, Some(Condition::Clean));
        sleep(ms(1)).await;
    }

    async fn soil(item: &mut Item) {
        item.condition = Some(Condition::Dirty);
    }

    async fn hang(item: &mut Item) {
        item.condition = Some(Condition::Broken);
        std::future::pending().await
    }

    async fn one_shot(pool: Pool<Self>, n: u32) {
        assert_eq!(pool.run(async |_| Ok(n)).await.unwrap(), n);
    }
}

impl Backend for Redis {
    fn resource() -> Self {
        static SERVER: LazyLock<RedisServer> = LazyLock::new(RedisServer::start);
        Self::from_url(SERVER.url()).unwrap()
    }

    async fn echo(item: &mut Self::Item, n: u32) {
        assert_eq!(redis::cmd("ECHO").arg(n).query_async(item).await, Ok(n));
    }

    async fn soil(item: &mut Self::Item) {
        redis::cmd("MULTI").exec_async(item).await.unwrap();
    }

    async fn hang(item: &mut Self::Item) {
        redis::cmd("BLPOP").arg("empty").arg(0).exec_async(item).await.unwrap();
    }

    async fn one_shot(pool: Pool<Self>, n: u32) {
        assert_eq!(redis::cmd("ECHO").arg(n).query_async(&mut RedisPool::from(pool)).await, Ok(n));
    }
}

impl Backend for MySql {
    fn resource() -> Self {
        static SERVER: LazyLock<MySqlServer> = LazyLock::new(MySqlServer::start);
        Self::from_url(SERVER.url()).unwrap()
    }

    async fn echo(item: &mut Self::Item, n: u32) {
        assert_eq!(
            item.exec_first("SELECT ?, DATABASE()", (n,)).await.unwrap(),
            Some((n, "app".to_string()))
        );
    }

    async fn soil(item: &mut Self::Item) {
        item.query_drop("USE mysql").await.unwrap();
    }

    async fn hang(item: &mut Self::Item) {
        item.query_drop("SELECT SLEEP(1000)").await.unwrap();
    }

    async fn one_shot(pool: Pool<Self>, n: u32) {
        assert_eq!(MySqlPool::from(pool).exec_first("SELECT ?", (n,)).await.unwrap(), Some(n));
    }
}

impl Backend for Postgres {
    fn resource() -> Self {
        static SERVER: LazyLock<PostgresServer> = LazyLock::new(PostgresServer::start);
        Self::from_url(SERVER.url()).unwrap()
    }

    async fn echo(item: &mut Self::Item, n: u32) {
        let row = item.query_one("SELECT $1::oid, current_schema::text", &[&n]).await.unwrap();
        assert_eq!((row.get(0), row.get(1)), (n, "public"));
    }

    async fn soil(item: &mut Self::Item) {
        item.batch_execute("SET search_path = pg_catalog").await.unwrap();
    }

    async fn hang(item: &mut Self::Item) {
        item.batch_execute("SELECT pg_sleep(1000)").await.unwrap();
    }

    async fn one_shot(pool: Pool<Self>, n: u32) {
        let pool = PostgresPool::from(pool);
        assert_eq!(pool.query_one_scalar::<u32, _>("SELECT $1::oid", &[&n]).await.unwrap(), n);
    }
}

type Task = BoxFuture<'static, ()>;

fn patient<B: Backend>() -> millpond::Builder<B> {
    Pool::builder(B::resource()).max_size(4).acquire_timeout(PATIENCE).ping_timeout(PATIENCE)
}

async fn suite<B: Backend>(spawn: fn(Task) -> Task) {
    let pool =
        patient::<B>().min_size(1).idle_timeout(ms(200)).ping_window(ms(20)).build().unwrap();
    pool.warm_up().await.unwrap();
    let callers = (0..40).map(|n| {
        let pool = pool.clone();
        spawn(Box::pin(async move {
            let mut lease = pool.acquire().await.unwrap();
            B::echo(&mut lease, n).await;
            match n % 10 {
                0 => B::soil(&mut lease).await,
                1 => assert!(within(ms(5), B::hang(&mut lease)).await.is_none()),
                2 => return Lease::discard(lease),
                _ => {}
            }
            drop(lease);
            B::one_shot(pool, n).await;
        }))
    });
    join_all(callers).await;

    let held = futures::future::try_join_all((0..4).map(|_| pool.acquire())).await.unwrap();
    assert_eq!(pool.acquire_within(ms(20)).await.unwrap_err().kind(), ErrorKind::AllLeased);
    drop(held);
    eventually!(pool.stats().size == 1);
    assert_full_capacity(&pool).await;
    pool.close_within(PATIENCE).await.unwrap();
    assert_eq!(pool.stats().closed.total(), pool.stats().created);
}

/// No ping may be what saves it, so the window never ends.
fn outlives_runtimes<B: Backend>() {
    let pool = patient::<B>().min_size(2).ping_window(Duration::MAX).build().unwrap();
    let work = async || {
        join_all((0..8).map(async |n| B::echo(&mut pool.acquire().await.unwrap(), n).await)).await;
        B::one_shot(pool.clone(), 1).await;
    };
    let current_thread =
        || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let left_idle = current_thread();
    for _ in 0..3 {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let straggler = runtime.block_on(async {
            pool.invalidate();
            work().await;
            pool.acquire().await.unwrap()
        });
        drop(runtime);
        drop(straggler);
        tokio::runtime::Runtime::new().unwrap().block_on(work());
        smol::block_on(work());
        current_thread().block_on(work());
        left_idle.block_on(work());
        futures::executor::block_on(work());
    }
    assert!(pool.stats().closed[CloseReason::RuntimeEnded] > 0);
    smol::block_on(assert_full_capacity(&pool));
}

fn lease_outlives_another_runtime<B: Backend>() {
    let pool = patient::<B>().ping_window(Duration::MAX).build().unwrap();
    let [first, second] = [(); 2].map(|()| tokio::runtime::Runtime::new().unwrap());
    first.block_on(fill(&pool, 4));
    let mut lease = second.block_on(pool.acquire()).unwrap();
    first.block_on(fill(&pool, 3));
    drop(first);
    second.block_on(B::echo(&mut lease, 1));
    drop(lease);
    second.block_on(assert_full_capacity(&pool));
    assert_eq!(pool.stats().closed.total(), 4, "the items move only once");
}

/// As a static pool is used by tests that each have a runtime.
fn shared_by_short_lived_runtimes<B: Backend>() {
    let pool = patient::<B>().ping_window(Duration::MAX).build().unwrap();
    let test = |calls| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for n in 0..calls {
                B::echo(&mut pool.acquire().await.unwrap(), n).await;
                B::one_shot(pool.clone(), n).await;
            }
        });
    };
    std::thread::scope(|scope| (1..=8).for_each(|calls| _ = scope.spawn(move || test(calls * 3))));
}

/// Each pause is longer than both the ping window and the timeout.
async fn slow_consumer<B: Backend>() {
    let pool = patient::<B>().max_size(8).ping_window(ms(50)).acquire_timeout(ms(400));
    let pool = pool.build().unwrap();
    fill(&pool, 8).await;
    let calls = futures::stream::iter(0..12).map(|n| B::one_shot(pool.clone(), n));
    calls.buffer_unordered(8).for_each(|()| sleep(ms(450))).await;
    assert_eq!(pool.stats().timeouts, 0);
}

/// The handle carries the commands of both runtimes over one connection, if it can.
#[test]
fn redis_handle_fails_no_command_when_the_runtime_that_kept_it_busy_ends() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let handle = Pool::builder(Redis::from_url(proxy.url(&server.url())).unwrap());
    let handle = RedisPool::from(handle.acquire_timeout(PATIENCE).build().unwrap());
    let [first, second] = [(); 2].map(|()| tokio::runtime::Runtime::new().unwrap());
    let count = |mut handle: RedisPool| async move {
        redis::cmd("INCR").arg("n").query_async::<u64>(&mut handle).await
    };
    first.block_on(count(handle.clone())).unwrap();
    proxy.delay(ms(10));
    for task in 0..8 {
        let handle = handle.clone();
        first.spawn(async move {
            sleep(ms(3 * task)).await;
            while count(handle.clone()).await.is_ok() {}
        });
    }
    second.block_on(sleep(ms(100)));
    let calls = second.spawn(async move {
        for _ in 0..10 {
            count(handle.clone()).await.unwrap();
        }
    });
    second.block_on(sleep(ms(60)));
    drop(first);
    second.block_on(calls).unwrap();
}

macro_rules! under_every_runtime {
    ($($name:ident: $backend:ty),*) => {$(
        mod $name {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn under_tokio() {
                suite::<$backend>(|task| tokio::spawn(task).map(Result::unwrap).boxed()).await;
            }

            #[tokio::test(flavor = "current_thread")]
            async fn under_current_thread_tokio() {
                suite::<$backend>(|task| tokio::spawn(task).map(Result::unwrap).boxed()).await;
            }

            #[test]
            fn under_async_std() {
                async_std::task::block_on(suite::<$backend>(|task| async_std::task::spawn(task).boxed()));
            }

            #[test]
            fn under_smol() {
                smol::block_on(suite::<$backend>(|task| smol::spawn(task).boxed()));
            }

            #[test]
            fn under_bare_block_on() {
                futures::executor::block_on(suite::<$backend>(|task| task));
            }

            #[test]
            fn across_runtimes_that_start_and_end() {
                outlives_runtimes::<$backend>();
            }

            #[test]
            fn lease_survives_the_end_of_another_runtime() {
                lease_outlives_another_runtime::<$backend>();
            }

            #[test]
            fn no_call_fails_as_other_runtimes_end() {
                shared_by_short_lived_runtimes::<$backend>();
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn no_call_fails_in_a_stream_that_is_read_slowly() {
                slow_consumer::<$backend>().await;
            }
        }
    )*};
}

under_every_runtime!(custom: Fake, on_redis: Redis, on_mysql: MySql, on_postgres: Postgres);
