use millpond_postgres::PostgresPool;
use millpond_postgres::tokio_postgres::{self, NoTls};

use super::*;

pub struct Counters {
    postgres: PostgresPool,
    proxy: Proxy,
    servers: [PostgresServer; 2],
}

/// Each statement is sent by itself, as `ALTER SYSTEM` must be.
async fn administer(server: &PostgresServer, statements: &[&str]) {
    let (admin, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    for sql in statements {
        admin.batch_execute(sql).await.unwrap();
    }
}

impl Service for Counters {
    async fn start() -> Self {
        let servers = [(); 2].map(|()| PostgresServer::start());
        for server in &servers {
            administer(server, &["CREATE TABLE counter AS SELECT generate_series(0, 6) id, 0 n"])
                .await;
        }
        let proxy = Proxy::to(servers[0].port());
        let postgres = PostgresPool::connect(proxy.url(&servers[0].url())).await.unwrap();
        Self { postgres, proxy, servers }
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn port(&self, server: usize) -> u16 {
        self.servers[server].port()
    }

    async fn read(&self, n: u64) -> bool {
        let (sql, n) = ("SELECT $1::int8 FROM counter WHERE id = 0", n as i64);
        let echo = self.postgres.query_one_scalar::<i64, _>(sql, &[&n]).await;
        echo.map(|echo| assert_eq!(echo, n)).is_ok()
    }

    async fn write(&self, n: u64) -> bool {
        let id = (n % 7) as i32;
        self.postgres.execute("UPDATE counter SET n = n + 1 WHERE id = $1", &[&id]).await.is_ok()
    }

    async fn stall(&self, server: usize, span: Duration) {
        let sleep = format!("SELECT pg_sleep({})", span.as_secs_f64());
        administer(&self.servers[server], &["BEGIN", "LOCK counter", &sleep, "COMMIT"]).await;
    }

    async fn set_read_only(&self, server: usize, is_read_only: bool) {
        let change = format!("ALTER SYSTEM SET default_transaction_read_only = {is_read_only}");
        administer(&self.servers[server], &[&change, "SELECT pg_reload_conf()"]).await;
    }
}
