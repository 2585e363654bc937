//! PostgreSQL: money moves between accounts in transactions, each under a tenant of its own.

use futures::{SinkExt, StreamExt};
use millpond_postgres::tokio_postgres::{self, Client, NoTls};
use millpond_postgres::{Connection, Postgres, PostgresPool, Tenant};

use super::*;

const ACCOUNTS: i32 = 500;
/// The job comes from the tenant, so a write under another's would show as one made twice.
const ENTRY: &str = "INSERT INTO entry VALUES (current_setting('app.job')::int8, $1, $2, $3)";
const STATE: &str = "SELECT $1::int8, concat(pg_backend_pid(), pg_postmaster_start_time()), \
    concat_ws(' ', current_user, current_setting('TimeZone'), nullif(current_setting('app.job', true), ''), \
    (SELECT count(*) FROM vacant), (SELECT count(*) FROM pg_listening_channels()))";
const LEFTOVERS: [&str; 5] = [
    "SET TIME ZONE 5; SET ROLE pg_monitor; RESET ROLE",
    "CREATE TEMP TABLE vacant AS SELECT 1 n",
    "LISTEN news",
    "SELECT pg_advisory_lock_shared(1)",
    "SET statement_timeout = 1000",
];

pub struct Ledger {
    postgres: PostgresPool,
    proxy: Proxy,
    url: String,
    server: Mutex<PostgresServer>,
}

impl Ledger {
    async fn observer(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

async fn pay(
    tx: &Connection,
    (payer, payee, cents): (i32, i32, i32),
) -> millpond_postgres::Result<u64> {
    tx.execute("UPDATE account SET cents = cents - $1 WHERE id = $2", &[&cents, &payer]).await?;
    tx.execute("UPDATE account SET cents = cents + $1 WHERE id = $2", &[&cents, &payee]).await?;
    tx.execute(ENTRY, &[&payer, &payee, &cents]).await
}

impl Workload for Ledger {
    type Resource = Postgres;

    fn start() -> Self {
        let server = PostgresServer::start();
        let (proxy, url) = (Proxy::to(server.port()), server.url());
        let postgres = Postgres::from_url(proxy.url(&url) + "?application_name=pool").unwrap();
        let postgres = Pool::builder(postgres).max_size(MAX_SIZE).build().unwrap().into();
        Self { postgres, proxy, url, server: server.into() }
    }

    fn pool(&self) -> &Pool<Postgres> {
        self.postgres.pool()
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn restart(&self) {
        self.server.lock().unwrap().restart();
    }

    async fn prepare(&self) {
        let script = format!(
            "DROP TABLE IF EXISTS account, entry, vacant; CREATE TABLE vacant (n int);
            CREATE TABLE account AS SELECT generate_series(1, {ACCOUNTS}) id, 0 cents;
            CREATE INDEX ON account (id); CREATE TABLE entry (job int8, payer int, payee int, cents int)"
        );
        self.observer().await.batch_execute(&script).await.unwrap();
    }

    async fn step(&self, job: u64, rng: &mut Rng, log: &Log) -> Option<()> {
        let terms = (rng.i32(1..=ACCOUNTS), rng.i32(1..=ACCOUNTS), rng.i32(1..100));
        let own = self.postgres.with_tenant(Tenant::new().set("app.job", job));
        match rng.u8(..100) {
            0..50 => _ = own.transaction(async |tx| pay(tx, terms).await).await.ok()?,
            50..60 => _ = own.execute(ENTRY, &[&1, &1, &0]).await.ok()?,
            60..65 => {
                let mut sink = own.copy_in("COPY entry FROM STDIN (FORMAT csv)").await.ok()?;
                sink.send(std::io::Cursor::new(format!("{job},1,1,0\n"))).await.ok()?;
                assert_eq!(sink.finish().await.ok()?, 1);
            }
            65..70 => {
                let sum = "SELECT sum(cents) OVER () FROM account";
                let first = own.query_raw(sum, [0; 0]).await.ok()?.next().await?.ok()?;
                assert_eq!(first.get::<_, i64>(0), 0);
                return None;
            }
            choice => {
                let (mut lease, asked) = (self.postgres.acquire().await.ok()?, Instant::now());
                let row = lease.query_one(STATE, &[&(job as i64)]).await.ok()?;
                assert_eq!((row.get(0), row.get(2)), (job as i64, "postgres UTC 0 0"));
                log.saw(row.get(1), asked);
                log.never_committed.lock().unwrap().push(job);
                lease.set_tenant(Tenant::new().set("app.job", job)).unwrap();
                lease.batch_execute(rng.choice(LEFTOVERS)?).await.ok()?;
                if choice >= 85 {
                    lease.batch_execute("BEGIN").await.ok()?;
                    pay(&lease, terms).await.ok()?;
                }
                return if choice == 99 { panic_holding(lease) } else { None };
            }
        }
        log.acknowledged.lock().unwrap().push(job);
        Some(())
    }

    async fn audit(&self) -> Vec<u64> {
        let observer = self.observer().await;
        let wrong = "SELECT id FROM (SELECT id, cents FROM account UNION ALL SELECT payer, cents FROM entry \
            UNION ALL SELECT payee, -cents FROM entry) moves GROUP BY id HAVING sum(cents) <> 0";
        assert_eq!(
            observer.execute(wrong, &[]).await.unwrap(),
            0,
            "the balances do not match the entries"
        );
        let jobs: Vec<i64> = observer.query_scalar("SELECT job FROM entry", &[]).await.unwrap();
        jobs.into_iter().map(|job| job as u64).collect()
    }

    async fn sessions(&self) -> usize {
        let own = "SELECT FROM pg_stat_activity WHERE application_name = 'pool'";
        self.observer().await.execute(own, &[]).await.unwrap() as usize
    }
}
