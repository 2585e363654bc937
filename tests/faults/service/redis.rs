use millpond_redis::RedisPool;
use millpond_redis::redis::{AsyncCommands, Client, Cmd, cmd, pipe};

use super::*;

pub struct Counters {
    redis: RedisPool,
    proxy: Proxy,
    servers: [RedisServer; 2],
}

impl Counters {
    fn administer(&self, server: usize, command: &Cmd) {
        let admin = Client::open(self.servers[server].url()).unwrap().get_connection();
        command.exec(&mut admin.unwrap()).unwrap();
    }
}

impl Service for Counters {
    async fn start() -> Self {
        let servers = [(); 2].map(|()| RedisServer::start());
        let proxy = Proxy::to(servers[0].port());
        let redis = RedisPool::connect(proxy.url(&servers[0].url())).await.unwrap();
        Self { redis, proxy, servers }
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn port(&self, server: usize) -> u16 {
        self.servers[server].port()
    }

    /// Some go through a lease, and the rest over the handle's shared connection.
    async fn read(&self, n: u64) -> bool {
        let mut read = pipe();
        read.get("counter").ignore().cmd("ECHO").arg(n);
        let echo = match n % 4 {
            0 => async { read.query_async(&mut *self.redis.acquire().await?).await }.await,
            _ => read.query_async(&mut self.redis.clone()).await,
        };
        echo.map(|echo: (u64,)| assert_eq!(echo, (n,))).is_ok()
    }

    async fn write(&self, _: u64) -> bool {
        self.redis.clone().incr::<_, _, ()>("counter", 1).await.is_ok()
    }

    async fn stall(&self, server: usize, span: Duration) {
        self.administer(server, cmd("CLIENT").arg("PAUSE").arg(span.as_millis() as u64));
        sleep(span).await;
    }

    async fn set_read_only(&self, server: usize, is_read_only: bool) {
        let other = self.port(1 - server).to_string();
        let primary = if is_read_only { ["127.0.0.1", &other] } else { ["NO", "ONE"] };
        self.administer(server, cmd("REPLICAOF").arg(&primary));
    }
}
