use millpond_mysql::MySqlPool;
use millpond_mysql::mysql_async::Conn;
use millpond_mysql::mysql_async::prelude::Queryable;

use super::*;

pub struct Counters {
    mysql: MySqlPool,
    proxy: Proxy,
    servers: [MySqlServer; 2],
}

async fn administer(server: &MySqlServer, script: &str) {
    let mut admin = Conn::from_url(server.url() + "?prefer_socket=false").await.unwrap();
    admin.query_drop(script).await.unwrap();
    admin.disconnect().await.unwrap();
}

impl Service for Counters {
    async fn start() -> Self {
        let servers = [(); 2].map(|()| MySqlServer::start());
        // An account of its own, since `read_only` does not bind `root`.
        let script = "CREATE TABLE counter (id INT PRIMARY KEY, n INT);
            INSERT INTO counter VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0);
            CREATE USER service@localhost; GRANT ALL ON app.* TO service@localhost";
        for server in &servers {
            administer(server, script).await;
        }
        let proxy = Proxy::to(servers[0].port());
        let url = proxy.url(&servers[0].url()).replace("root@", "service@");
        Self { mysql: MySqlPool::connect(url).await.unwrap(), proxy, servers }
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn port(&self, server: usize) -> u16 {
        self.servers[server].port()
    }

    async fn read(&self, n: u64) -> bool {
        let echo = self.mysql.exec_first("SELECT ? FROM counter WHERE id = 0", (n,)).await;
        echo.map(|echo| assert_eq!(echo, Some(n))).is_ok()
    }

    async fn write(&self, n: u64) -> bool {
        self.mysql.exec_drop("UPDATE counter SET n = n + 1 WHERE id = ?", (n % 7,)).await.is_ok()
    }

    async fn stall(&self, server: usize, span: Duration) {
        let seconds = span.as_secs_f64();
        let script = format!("LOCK TABLES counter WRITE; DO SLEEP({seconds}); UNLOCK TABLES");
        administer(&self.servers[server], &script).await;
    }

    async fn set_read_only(&self, server: usize, is_read_only: bool) {
        administer(&self.servers[server], &format!("SET GLOBAL read_only = {is_read_only}")).await;
    }
}
