//! The PostgreSQL driver on real servers.

mod bad_days;
mod cancelling;
mod cleaning;
mod connecting;
mod extensions;
mod functions;
mod handle;
mod plans;
mod poolers;
mod reaching;
mod readings;
mod reports;
mod rights;
mod round_trips;
mod statements;
mod streams;
mod transactions;
mod unseen_sql;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::future::join_all;
use futures::{SinkExt, StreamExt, TryStreamExt};
use millpond::Pool;
use millpond_postgres::tokio_postgres::types::{FromSqlOwned, Type};
use millpond_postgres::tokio_postgres::{self, Client, NoTls};
use millpond_postgres::*;
use testbed::{Certificates, *};

/// Tests that leave the server itself alone share this one.
static SERVER: LazyLock<PostgresServer> = LazyLock::new(PostgresServer::start);

/// A database of the test's own with a table `t`, a role of the same name that may use that, and
/// the client's own connection.
struct Database {
    name: String,
    url: String,
    admin: Client,
}

impl Database {
    async fn new() -> Self {
        Self::on(&SERVER).await
    }

    async fn on(server: &PostgresServer) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{}", MADE.fetch_add(1, SeqCst));
        bare(&server.url()).await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        let url = format!("postgres://postgres@127.0.0.1:{}/{name}", server.port());
        let db = Self { admin: bare(&url).await, url, name };
        db.run("CREATE TABLE t (n int); CREATE ROLE $role LOGIN; GRANT ALL ON t TO $role").await;
        db
    }

    fn url_of_role(&self) -> String {
        self.url.replace("postgres@", &format!("{}@", self.name))
    }

    fn pool_of(&self, size: usize) -> PostgresPool {
        pool_of(size, at(&self.url))
    }

    /// A pool behind a proxy, with all its connections open.
    async fn proxied(&self, size: usize) -> (PostgresPool, Proxy) {
        let proxy = Proxy::to(SERVER.port());
        let pool = pool_of(size, at(proxy.url(&self.url)));
        fill(pool.pool(), size).await;
        (pool, proxy)
    }

    async fn run(&self, sql: &str) {
        self.admin.batch_execute(&sql.replace("$role", &self.name)).await.unwrap();
    }

    async fn numbers(&self) -> Vec<i32> {
        self.admin.query_scalar("SELECT n FROM t ORDER BY n", &[]).await.unwrap()
    }

    /// How many of its other sessions meet a condition on `pg_stat_activity`.
    async fn sessions(&self, condition: &str) -> u64 {
        let sql = format!(
            "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND {condition}"
        );
        self.admin.execute(&sql, &[]).await.unwrap()
    }

    async fn sleepers(&self) -> u64 {
        self.sessions("wait_event = 'PgSleep'").await
    }

    async fn end_sessions(&self) {
        let all = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
            WHERE datname = current_database() AND pid <> pg_backend_pid()";
        self.run(all).await;
        eventually!(self.sessions("true").await == 0);
    }

    /// Cancels `call` once the server is in a `pg_sleep`.
    async fn cancel_asleep<T>(&self, call: impl Future<Output = T>) {
        tokio::select! {
            _ = call => panic!("it ended by itself"),
            () = async { eventually!(self.sleepers().await > 0) } => {}
        }
    }
}

async fn bare(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// With one slot, the next borrower gets the same connection unless it was closed. With an
/// endless window, no ping hides a fault or adds a round trip.
fn pool_of(size: usize, postgres: Postgres) -> PostgresPool {
    let pool = Pool::builder(postgres).max_size(size).ping_window(Duration::MAX);
    pool.acquire_timeout(PATIENCE)
        .ping_timeout(PATIENCE)
        .create_timeout(PATIENCE)
        .build()
        .unwrap()
        .into()
}

/// A pool whose one connection has read the catalogue, and made up for the time before that.
async fn informed(postgres: Postgres) -> PostgresPool {
    let pool = pool_of(1, postgres);
    for _ in 0..2 {
        text(&pool, "1").await;
    }
    pool
}

fn at(url: impl AsRef<str>) -> Postgres {
    Postgres::from_url(url).unwrap()
}

async fn value<T: FromSqlOwned>(on: impl Into<Executor<'_>>, sql: &str) -> T {
    on.into().query_one_scalar(sql, &[]).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

async fn text(on: impl Into<Executor<'_>>, expression: &str) -> String {
    value(on, &format!("SELECT ({expression})::text")).await
}

#[track_caller]
fn code<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    let error = outcome.unwrap_err();
    error.code().unwrap_or_else(|| panic!("{error:?}")).code().into()
}

const INSERT: &str = "INSERT INTO t VALUES ($1)";
const SLEEP: &str = "SELECT pg_sleep(1000)";
const PROCESS: &str = "pg_backend_pid()";
const SHOP: &str = "CREATE FUNCTION shop() RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT current_setting('app.shop') $$";
/// A trigger on `t` that puts its SQL together.
const AUDIT: &str = "CREATE TABLE log (n int); GRANT ALL ON log TO $role;
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE 'INSERT INTO ' || quote_ident(TG_ARGV[0]) || ' SELECT ($1).*' USING NEW; RETURN NULL; END $$;
    CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION audit('log')";

/// What three tenants in a row get.
async fn by_tenant(pool: &PostgresPool, expression: &str) -> Vec<String> {
    let mut got = Vec::new();
    for n in 1..4 {
        got.push(text(&pool.with_tenant(Tenant::new().set("app.shop", n)), expression).await);
    }
    got
}
