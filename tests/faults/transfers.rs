//! MySQL: money moves between accounts in transactions, each with a line in a journal.

use millpond_mysql::mysql_async::Conn;
use millpond_mysql::mysql_async::prelude::Queryable;
use millpond_mysql::{Connection, MySql, MySqlPool};

use super::*;

const ACCOUNTS: u32 = 500;
/// The job is not a unique key, so that a repeated write would show.
const JOURNAL: &str = "INSERT INTO journal (job, payer, payee, cents) VALUES (?, ?, ?, ?)";

pub struct Transfers {
    mysql: MySqlPool,
    proxy: Proxy,
    url: String,
    server: Mutex<MySqlServer>,
}

impl Transfers {
    async fn observer(&self) -> Conn {
        Conn::from_url(self.url.replace("/app", "?prefer_socket=false")).await.unwrap()
    }

    /// A lease that shows no sign of an earlier borrower.
    async fn lease(&self, job: u64, log: &Log) -> Option<Lease<MySql>> {
        let mut lease = self.mysql.acquire().await.ok()?;
        let probe = "SELECT ?, CONCAT_WS(' ', CONNECTION_ID(), UUID_SHORT() >> 24, RIGHT(UUID(), 17)), \
            CONCAT_WS(' ', DATABASE(), \
            LAST_INSERT_ID(), CHARSET('a'), HOUR(FROM_UNIXTIME(1)), (SELECT COUNT(*) FROM app.vacant))";
        let asked = Instant::now();
        let (echo, session, state): (u64, String, String) =
            lease.exec_first(probe, (job,)).await.ok()?.unwrap();
        assert_eq!((echo, &*state), (job, "app 0 utf8mb4 0 0"));
        log.saw(session, asked);
        Some(lease)
    }
}

async fn transfer(
    tx: &mut Connection,
    job: u64,
    (payer, payee, cents): (u32, u32, i32),
) -> millpond_mysql::Result<()> {
    for (account, change) in [(payer, -cents), (payee, cents)] {
        tx.exec_drop("UPDATE account SET cents = cents + ? WHERE id = ?", (change, account))
            .await?;
    }
    tx.exec_drop(JOURNAL, (job, payer, payee, cents)).await
}

impl Workload for Transfers {
    type Resource = MySql;

    fn start() -> Self {
        let server = MySqlServer::with_options(&["--default-time-zone=+00:00"]);
        let proxy = Proxy::to(server.port());
        let pool =
            Pool::builder(MySql::from_url(proxy.url(&server.url())).unwrap()).max_size(MAX_SIZE);
        Self {
            mysql: pool.build().unwrap().into(),
            proxy,
            url: server.url(),
            server: server.into(),
        }
    }

    fn pool(&self) -> &Pool<MySql> {
        self.mysql.pool()
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn restart(&self) {
        self.server.lock().unwrap().restart();
    }

    async fn prepare(&self) {
        let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        let script = format!(
            "USE app; DROP TABLE IF EXISTS account, journal, vacant; CREATE TABLE vacant (n INT);
            CREATE TABLE account (id INT PRIMARY KEY, cents BIGINT); INSERT INTO account VALUES {};
            CREATE TABLE journal (id SERIAL, job BIGINT, payer INT, payee INT, cents INT)",
            accounts.join(",")
        );
        let mut observer = self.observer().await;
        observer.query_drop(script).await.unwrap();
        observer.disconnect().await.unwrap();
    }

    async fn step(&self, job: u64, rng: &mut Rng, log: &Log) -> Option<()> {
        let terms = (rng.u32(..ACCOUNTS), rng.u32(..ACCOUNTS), rng.i32(1..100));
        match rng.u8(..100) {
            0..60 => self
                .lease(job, log)
                .await?
                .transaction(async |tx| transfer(tx, job, terms).await)
                .await
                .ok()?,
            60..70 => _ = self.mysql.exec_drop(JOURNAL, (job, 0, 0, 0)).await.ok()?,
            70..85 => {
                let read = self
                    .mysql
                    .exec_first("SELECT ?, SUM(cents), @mark FROM account", (job,))
                    .await
                    .ok()?;
                assert_eq!(read, Some((job, 0, None::<u8>)));
                return self
                    .mysql
                    .exec_first("SELECT ?", (job,))
                    .await
                    .ok()
                    .map(|echo| assert_eq!(echo, Some(job)));
            }
            choice => {
                let mut lease = self.lease(job, log).await?;
                log.never_committed.lock().unwrap().push(job);
                lease.query_drop("BEGIN").await.ok()?;
                transfer(&mut lease, job, terms).await.ok()?;
                let leftovers = [
                    "SELECT 1",
                    "SET @mark = 1, time_zone = '+05:00', NAMES latin1",
                    "USE mysql",
                    "CREATE TEMPORARY TABLE vacant AS SELECT 1 n",
                ];
                lease.query_drop(rng.choice(leftovers)?).await.ok()?;
                return if choice == 99 { panic_holding(lease) } else { None };
            }
        }
        log.acknowledged.lock().unwrap().push(job);
        Some(())
    }

    async fn audit(&self) -> Vec<u64> {
        let mut observer = self.observer().await;
        let journal: Vec<(u64, usize, usize, i64)> =
            observer.query("SELECT job, payer, payee, cents FROM app.journal").await.unwrap();
        let mut balances: Vec<i64> =
            observer.query("SELECT cents FROM app.account ORDER BY id").await.unwrap();
        observer.disconnect().await.unwrap();
        for &(_, payer, payee, cents) in &journal {
            balances[payer] += cents;
            balances[payee] -= cents;
        }
        assert_eq!(balances, [0; ACCOUNTS as usize], "the balances do not match the journal");
        journal.iter().map(|line| line.0).collect()
    }

    async fn sessions(&self) -> usize {
        let mut observer = self.observer().await;
        let count = observer
            .query_first("SELECT COUNT(*) FROM information_schema.processlist WHERE db IS NOT NULL")
            .await;
        observer.disconnect().await.unwrap();
        count.unwrap().unwrap()
    }
}
