//! The MySQL driver on real servers.

mod bad_days;
mod cancelling;
mod catalogue;
mod cleaning;
mod connecting;
mod failover;
mod handle;
mod lease;
mod outcomes;
mod proxies;
mod silence;
mod statements;
mod transactions;
mod variables;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::future::join_all;
use millpond::{CloseReason, Lease, Pool};
use millpond_mysql::mysql_async::prelude::*;
use millpond_mysql::mysql_async::{self, Conn, Row, TxOpts, Value};
use millpond_mysql::{Connection, Error, MySql, MySqlPool, Outcome};
use testbed::*;

/// Far longer than the pool should take, and far shorter than the statements that it must not wait for.
const SOON: Duration = Duration::from_secs(8);

/// Tests that leave the server itself alone share this one.
static SERVER: LazyLock<MySqlServer> = LazyLock::new(MySqlServer::start);

/// A database of the test's own with a table `t`, and the client's own connection to it.
struct Database {
    name: String,
    url: String,
    admin: Conn,
}

impl Database {
    async fn new() -> Self {
        Self::on(&SERVER).await
    }

    async fn on(server: &MySqlServer) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{}", MADE.fetch_add(1, SeqCst));
        let mut admin =
            Conn::from_url(format!("{}?prefer_socket=false", server.url())).await.unwrap();
        let table = "t (id INT PRIMARY KEY AUTO_INCREMENT, n INT)";
        admin
            .query_drop(format!("CREATE DATABASE {name}; USE {name}; CREATE TABLE {table}"))
            .await
            .unwrap();
        Self { url: server.url().replace("/app", &format!("/{name}")), name, admin }
    }

    fn pool_of(&self, size: usize) -> MySqlPool {
        pool_of(size, at(&self.url))
    }

    /// A pool of one, behind a proxy, that is connected and knows the tables.
    async fn proxied(&self) -> (MySqlPool, Proxy) {
        let proxy = Proxy::to(SERVER.port());
        let pool = pool_of(1, at(proxy.url(&self.url)));
        (informed(pool).await, proxy)
    }

    async fn run(&mut self, sql: impl AsQuery) {
        self.admin.query_drop(sql).await.unwrap();
    }

    /// The URL for a new account that has these rights on this database.
    async fn account(&mut self, rights: &str) -> String {
        let name = self.name.clone();
        self.run(format!(
            "CREATE USER {name}@localhost; GRANT {rights} ON {name}.* TO {name}@localhost"
        ))
        .await;
        self.url.replace("root", &self.name)
    }

    async fn numbers(&mut self) -> Vec<i32> {
        self.admin.query("SELECT n FROM t ORDER BY id").await.unwrap()
    }

    /// How many of its sessions are running a statement that has `text`.
    async fn running(&mut self, text: &str) -> usize {
        let sql = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = ? AND INSTR(info, ?) AND id <> CONNECTION_ID()";
        self.admin.exec_first(sql, (&self.name, text)).await.unwrap().unwrap()
    }
}

/// With one slot, the next borrower gets the same connection unless it was closed. With an
/// endless window, no ping hides a fault or adds a round trip.
fn pool_of(size: usize, mysql: MySql) -> MySqlPool {
    let pool = Pool::builder(mysql).max_size(size).ping_window(Duration::MAX);
    pool.acquire_timeout(PATIENCE)
        .ping_timeout(PATIENCE)
        .create_timeout(PATIENCE)
        .build()
        .unwrap()
        .into()
}

/// The pool, once it has read the catalogue, which it does after its first lease.
async fn informed(pool: MySqlPool) -> MySqlPool {
    pool.query_drop("SELECT 1").await.unwrap();
    eventually!(pool.pool().stats().idle == 1);
    pool
}

fn at(url: impl AsRef<str>) -> MySql {
    MySql::from_url(url).unwrap()
}

async fn value<T: FromRow + Send + 'static>(on: &mut Connection, sql: &str) -> T {
    on.query_first(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}")).unwrap()
}

/// Cancels `call` once the server is running a statement that has `text`.
async fn cancel_when_running<T>(db: &mut Database, text: &str, call: impl Future<Output = T>) {
    tokio::select! {
        _ = call => panic!("it ended by itself"),
        () = async { eventually!(db.running(text).await > 0) } => {}
    }
}

/// A counter of the lease's own session, which a reset puts back to zero.
async fn count(lease: &mut Connection, name: &str) -> u64 {
    value::<(String, u64)>(lease, &format!("SHOW SESSION STATUS LIKE '{name}'")).await.1
}

/// How often the lease's session was asked to prepare. MySQL also counts the times that it chose to.
async fn prepares(lease: &mut Connection) -> u64 {
    count(lease, "Com_stmt_prepare").await - count(lease, "Com_stmt_reprepare").await
}

async fn status(admin: &mut Conn, name: &str) -> u64 {
    let row: Option<(String, u64)> =
        admin.query_first(format!("SHOW GLOBAL STATUS LIKE '{name}'")).await.unwrap();
    row.unwrap().1
}
