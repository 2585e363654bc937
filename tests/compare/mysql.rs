//! The MySQL side of the comparison.
//!
//! Deliberate refusals: on the handle, whatever gives `Error::NeedsLease`. Transactions of the API
//! that would commit in part are refused too, and `tests/mysql/transactions.rs` covers those.
//!
//! The oracle has no statement cache, since the client's own is wrong after a `USE`. Ids, timings
//! and the counters of `SHOW STATUS` differ between any two connections, and are not drawn on.

use std::fmt::Display;

use millpond::Pool;
use millpond_mysql::mysql_async::prelude::Queryable;
use millpond_mysql::mysql_async::{Conn, OptsBuilder, Params, Row, TxOpts, Value};
use millpond_mysql::{MySql, MySqlPool};
use testbed::{MySqlServer, PATIENCE, eventually};
use tokio::sync::Mutex;

use super::mysql_statements::*;
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn mysql_lease_equals_a_new_connection() {
    let server = MySqlServer::with_options(&["--default-time-zone=+00:00"]);
    let mut admin =
        Conn::new(OptsBuilder::from_opts(&*server.url()).prefer_socket(false)).await.unwrap();
    admin.query_drop(SCHEMA).await.unwrap();
    compare("MySQL", &Subjects { server, admin: admin.into() }, 60).await;
}

struct Subjects {
    server: MySqlServer,
    admin: Mutex<Conn>,
}

#[derive(Debug)]
struct Variant {
    account: &'static str,
    setup: Option<&'static str>,
    cache: usize,
}

#[derive(Clone, Debug)]
enum Step {
    Text(&'static str),
    Prepared(&'static str, Value),
    Batch(&'static str),
    /// Reads one row and leaves the rest.
    Unread(&'static str),
    /// Prepares the first, runs the second, and then the first.
    Handle(&'static str, &'static str),
    Transaction {
        statements: Vec<&'static str>,
        commits: bool,
    },
    /// Loses a deadlock inside a `BEGIN`.
    Deadlock,
}

/// The same source runs a step on a lease and on the client's own connection.
macro_rules! perform {
    ($step:expr, $conn:expr, $admin:expr) => {{
        let conn = $conn;
        let mut said = match $step {
            Step::Text(sql) => match conn.query_iter(*sql).await {
                Ok(mut sets) => {
                    let mut said = String::new();
                    while !sets.is_empty() {
                        said += &show(sets.collect().await);
                    }
                    said + &show(sets.drop_result().await.map(|()| Vec::new()))
                }
                Err(error) => show(Err(error)),
            },
            Step::Prepared(sql, value) => show(conn.exec(*sql, params(sql, value)).await),
            Step::Batch(sql) => {
                let batch = [7, 1, 8].map(|n| params(sql, &n.into()));
                show(conn.exec_batch(*sql, batch).await.map(|()| Vec::new()))
            }
            Step::Unread(sql) => match conn.query_iter(*sql).await {
                Ok(mut sets) => show(sets.next().await.map(Vec::from_iter)),
                Err(error) => show(Err(error)),
            },
            Step::Handle(sql, between) => match conn.prep(*sql).await {
                Ok(handle) => {
                    let between = show(conn.query(*between).await);
                    between + &show(conn.exec(&handle, params(sql, &4.into())).await)
                }
                Err(error) => show(Err(error)),
            },
            Step::Transaction { statements, commits } => {
                // The client's own would commit a transaction that is open, which ours never does.
                let mut said = show(conn.query("ROLLBACK").await);
                said += &show(conn.query("ROLLBACK").await);
                if said == "[][]" {
                    let mut tx = conn.start_transaction(TxOpts::default()).await.unwrap();
                    for sql in statements {
                        said += &show(tx.query(*sql).await);
                    }
                    let ended = if *commits { tx.commit().await } else { tx.rollback().await };
                    said += &show(ended.map(|()| Vec::new()));
                }
                said
            }
            Step::Deadlock => {
                let take = |id| format!("UPDATE app.duel SET n = n + 1 WHERE id {id}");
                let mut said = show(conn.query("BEGIN").await) + &show(conn.query("BEGIN").await);
                if said == "[][]" && conn.query_drop(take("= 1")).await.is_ok() {
                    // The server rolls back the side that has changed less.
                    let mut rival = $admin.lock().await;
                    rival.query_drop(format!("BEGIN; {}", take("> 1"))).await.unwrap();
                    let (own, _) =
                        tokio::join!(conn.query(take("= 2")), rival.query_drop(take("= 1")));
                    rival.query_drop("ROLLBACK").await.unwrap();
                    said += &show(own);
                    assert!(said.ends_with("1213"), "{said}");
                }
                said
            }
        };
        if matches!($step, Step::Text(_) | Step::Prepared(..)) {
            let status = (conn.affected_rows(), conn.last_insert_id(), conn.get_warnings());
            said += &format!(" {status:?}");
        }
        Reply::Said(said)
    }};
}

/// The same for a statement that stands alone, on the handle or on the client's connection.
macro_rules! perform_alone {
    ($step:expr, $on:expr) => {
        match $step {
            Step::Text(sql) | Step::Unread(sql) => Some(show($on.query(*sql).await)),
            Step::Prepared(sql, value) => Some(show($on.exec(*sql, params(sql, value)).await)),
            _ => None,
        }
    };
}

impl Subject for Subjects {
    type Variant = Variant;
    type Step = Step;

    fn variant(&self, rng: &mut Rng) -> Variant {
        let setups = [
            None,
            None,
            None,
            Some("SET @v = 2, time_zone = '+01:00'"),
            Some("SET autocommit = 0"),
        ];
        Variant {
            account: rng.choice(["owner", "clerk"]).unwrap(),
            setup: rng.choice(setups).unwrap(),
            cache: rng.choice([0, 2, 64, 64]).unwrap(),
        }
    }

    fn vocabulary(&self, rng: &mut Rng) -> Vec<Step> {
        let groups = rng.choose_multiple(GROUPS.iter(), rng.clone().usize(1..4));
        let pool: Vec<_> = groups.iter().flat_map(|group| group.lines().map(str::trim)).collect();
        let values = [Value::from(2), 9.into(), "4".into(), "x".into(), 2.5.into(), Value::NULL];
        let mut line = 0;
        let mut step = |rng: &mut Rng| {
            line = if rng.bool() { line + 1 } else { rng.usize(..pool.len()) };
            let (sql, other) = (pool[line % pool.len()], *rng.choice(&pool).unwrap());
            match rng.u8(..40) {
                0 => Step::Deadlock,
                1 | 2 => {
                    let statements =
                        (0..3).map(|_| *rng.choice(IN_TRANSACTIONS).unwrap()).collect();
                    Step::Transaction { statements, commits: rng.bool() }
                }
                3..6 => Step::Handle(sql, other),
                6..9 if sql.contains('?') => Step::Batch(sql),
                6..9 => Step::Unread(sql),
                choice if choice < 22 || sql.contains('?') => {
                    Step::Prepared(sql, rng.choice(&values).unwrap().clone())
                }
                _ => Step::Text(sql),
            }
        };
        (0..rng.usize(6..16)).map(|_| step(rng)).collect()
    }

    async fn run(&self, side: Side, variant: &Variant, script: &[Visit<Step>]) -> Transcript {
        self.admin.lock().await.query_drop(RESTORE).await.unwrap();
        let url = self.server.url().replace("root", variant.account);
        let replies = match side {
            Side::Pool => self.through_pool(&url, variant, script).await,
            Side::Oracle => self.on_new_connections(&url, variant, script).await,
        };
        let mut data = String::new();
        for table in TABLES {
            let rows =
                self.admin.lock().await.query(format!("SELECT * FROM {table} ORDER BY 1")).await;
            data += &format!("{table} {} ", show(rows));
        }
        Transcript { replies, data }
    }
}

impl Subjects {
    async fn through_pool(
        &self,
        url: &str,
        variant: &Variant,
        script: &[Visit<Step>],
    ) -> Vec<Vec<Reply>> {
        let mysql = MySql::from_url(format!("{url}?stmt_cache_size={}", variant.cache)).unwrap();
        let mysql = variant.setup.into_iter().fold(mysql, MySql::setup);
        let pool =
            Pool::builder(mysql).max_size(2).acquire_timeout(PATIENCE).ping_timeout(PATIENCE);
        let (pool, mut replies) = (MySqlPool::from(pool.build().unwrap()), Vec::new());
        for visit in script {
            let mut said = Vec::new();
            match visit {
                Visit::Handle(step) => {
                    let reply =
                        perform_alone!(step, pool).filter(|said| !said.contains("`acquire`"));
                    said.push(reply.map_or(Reply::Refused, Reply::Said));
                }
                Visit::Lease(steps) => {
                    let mut lease = pool.acquire().await.unwrap();
                    for step in steps {
                        said.push(perform!(step, &mut *lease, self.admin));
                    }
                }
            }
            replies.push(said);
            // The next borrower would otherwise race the clean-up for locks.
            while pool.pool().stats().checking > 0 {
                tokio::task::yield_now().await;
            }
            eventually!(
                self.sessions().await == pool.pool().stats().idle
                    && pool.pool().stats().closing == 0
            );
        }
        pool.pool().close().await;
        eventually!(self.sessions().await == 0);
        replies
    }

    async fn on_new_connections(
        &self,
        url: &str,
        variant: &Variant,
        script: &[Visit<Step>],
    ) -> Vec<Vec<Reply>> {
        let mut replies = Vec::new();
        for visit in script {
            // As without a set-up, the last statement is a `SELECT` of one row.
            let setup = variant.setup.iter().map(|sql| format!("{sql}; SELECT 1")).collect();
            let opts =
                OptsBuilder::from_opts(url).prefer_socket(false).stmt_cache_size(0).setup(setup);
            let (mut conn, mut said) = (Conn::new(opts).await.unwrap(), Vec::new());
            match visit {
                Visit::Handle(step) => {
                    said.extend(perform_alone!(step, conn).map(Reply::Said));
                    if !format!("{said:?}").contains("error") {
                        conn.query_drop("COMMIT").await.unwrap();
                    }
                }
                Visit::Lease(steps) => {
                    for step in steps {
                        said.push(perform!(step, &mut conn, self.admin));
                    }
                }
            }
            replies.push(said);
            _ = conn.ping().await; // Reads what is left unread, as dropping it would.
            conn.disconnect().await.unwrap();
            while self.sessions().await > 0 {}
        }
        replies
    }

    async fn sessions(&self) -> usize {
        let count =
            "SELECT COUNT(*) FROM information_schema.processlist WHERE user IN ('owner', 'clerk')";
        self.admin.lock().await.query_first(count).await.unwrap().unwrap()
    }
}

fn params(sql: &str, value: &Value) -> Params {
    vec![value.clone(); sql.matches('?').count()].into()
}

/// Rows with their columns' names, or the server's error code.
fn show(outcome: Result<Vec<Row>, impl Display>) -> String {
    let row = |row: Row| {
        let names =
            row.columns().iter().map(|column| column.name_str().into_owned()).collect::<Vec<_>>();
        let text = |value| match value {
            Value::Bytes(bytes) => format!("'{}'", bytes.escape_ascii()),
            other => format!("{other:?}"),
        };
        std::iter::zip(names, row.unwrap())
            .map(|(name, value)| format!("{name}={}", text(value)))
            .collect::<Vec<_>>()
            .join(" ")
    };
    match outcome.map_err(|error| error.to_string()) {
        Ok(rows) => format!("[{}]", rows.into_iter().map(row).collect::<Vec<_>>().join("; ")),
        // As in "ERROR 1062 (23000): Duplicate entry".
        Err(text) => match text.split_once("ERROR ") {
            Some((_, rest)) => format!("error {}", &rest[..4]),
            None => format!("error: {text}"),
        },
    }
}
