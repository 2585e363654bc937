//! Redis: uniquely numbered jobs are pushed, counted, and moved from one list to another.

use millpond_redis::redis::{self, AsyncCommands, cmd};
use millpond_redis::{Redis, RedisPool};

use super::*;

pub struct Jobs {
    redis: RedisPool,
    proxy: Proxy,
    url: String,
    server: Mutex<RedisServer>,
}

impl Jobs {
    fn observer(&self) -> redis::Connection {
        redis::Client::open(&*self.url).unwrap().get_connection().unwrap()
    }

    /// A lease that shows no sign of an earlier borrower.
    async fn lease(&self, job: u64, log: &Log) -> Option<Lease<Redis>> {
        let mut lease = self.redis.acquire().await.ok()?;
        let (asked, mut probe) = (Instant::now(), redis::pipe());
        // A leftover `WATCH` would abort this, and a leftover `MULTI` would be an error.
        probe.atomic().cmd("ECHO").arg(job).cmd("CLIENT").arg("INFO").cmd("INFO").arg("server");
        let seen = probe.query_async::<Option<(u64, String, redis::InfoDict)>>(&mut *lease).await;
        assert!(seen.as_ref().err().is_none_or(|error| error.is_io_error()), "{seen:?}");
        let (echo, info, server) = seen.ok()?.expect("an earlier borrower's WATCH");
        assert!(echo == job && info.contains(" name= ") && info.contains(" db=0 "), "{info}");
        // Ids and ports both come round again after a restart.
        log.saw(server.get::<String>("run_id").unwrap() + info.split(' ').next()?, asked);
        Some(lease)
    }
}

impl Workload for Jobs {
    type Resource = Redis;

    fn start() -> Self {
        // Each write reaches the file before its reply, so it survives a killed server.
        let server = RedisServer::with_config(
            "appendonly yes\nappendfsync no\nauto-aof-rewrite-percentage 0",
        );
        let proxy = Proxy::to(server.port());
        let redis =
            Redis::from_url(proxy.url(&server.url())).unwrap().prefix("f:").reply_timeout(ms(1000));
        let redis = Pool::builder(redis).max_size(MAX_SIZE).build().unwrap().into();
        Self { redis, proxy, url: server.url(), server: server.into() }
    }

    fn pool(&self) -> &Pool<Redis> {
        self.redis.pool()
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn restart(&self) {
        self.server.lock().unwrap().restart();
    }

    async fn prepare(&self) {
        cmd("FLUSHALL").exec(&mut self.observer()).unwrap();
    }

    async fn step(&self, job: u64, rng: &mut Rng, log: &Log) -> Option<()> {
        let (mut shared, mut push) = (self.redis.clone(), redis::pipe());
        push.atomic().rpush("todo", job).ignore().incr("pushed", 1).ignore().cmd("ECHO").arg(job);
        let (echo,): (u64,) = match rng.u8(..100) {
            0..25 => push.query_async(&mut shared).await.ok()?,
            25..45 => push.query_async(&mut *self.lease(job, log).await?).await.ok()?,
            45..50 => {
                let mut lease = self.lease(job, log).await?;
                let push_and_tally = async |lease: &mut millpond_redis::Connection| {
                    let tally: Option<u64> = lease.get("tally").await?;
                    Ok(push
                        .clone()
                        .set("tally", tally.unwrap_or(0) + 1)
                        .ignore()
                        .incr("tallied", 1)
                        .ignore()
                        .clone())
                };
                lease.transaction("tally", push_and_tally).await.ok()?
            }
            50..65 => return shared.rpoplpush::<_, _, ()>("todo", "done").await.ok(),
            65..75 => return shared.brpoplpush::<_, _, ()>("todo", "done", 0.01).await.ok(),
            75..88 => {
                return cmd("ECHO")
                    .arg(job)
                    .query_async(&mut shared)
                    .await
                    .ok()
                    .map(|echo: u64| assert_eq!(echo, job));
            }
            choice => {
                let mut lease = self.lease(job, log).await?;
                log.never_committed.lock().unwrap().push(job);
                match rng.u8(..4) {
                    0 => cmd("WATCH").arg("pushed").exec_async(&mut *lease).await.ok()?,
                    1 => cmd("SELECT").arg(3).exec_async(&mut *lease).await.ok()?,
                    2 => cmd("CLIENT")
                        .arg("SETNAME")
                        .arg("mine")
                        .exec_async(&mut *lease)
                        .await
                        .ok()?,
                    _ => redis::pipe()
                        .cmd("MULTI")
                        .rpush("todo", job)
                        .exec_async(&mut *lease)
                        .await
                        .ok()?,
                }
                return if choice == 99 { panic_holding(lease) } else { None };
            }
        };
        assert_eq!(echo, job);
        log.acknowledged.lock().unwrap().push(job);
        Some(())
    }

    async fn audit(&self) -> Vec<u64> {
        let mut read = redis::pipe();
        read.atomic()
            .lrange("f:todo", 0, -1)
            .lrange("f:done", 0, -1)
            .get("f:pushed")
            .get("f:tally")
            .get("f:tallied");
        let (todo, done, pushed, tally, tallied): (
            Vec<u64>,
            Vec<u64>,
            usize,
            Option<u64>,
            Option<u64>,
        ) = read.query(&mut self.observer()).unwrap();
        assert_eq!((todo.len() + done.len(), tally), (pushed, tallied));
        [todo, done].concat()
    }

    async fn sessions(&self) -> usize {
        cmd("CLIENT").arg("LIST").query::<String>(&mut self.observer()).unwrap().lines().count() - 1
    }
}
