//! The PostgreSQL side of the comparison.
//!
//! Deliberate refusals: on the handle, whatever gives `Error::NeedsLease`. The commit of an aborted
//! transaction fails where the client's succeeds, so only the data shows what a commit did.
//!
//! A custom setting that a session has ever had reads as `''` for good, where on a new one it is
//! missing. The statements read it through `nullif`, as the manual tells users to. In the same way a
//! session keeps its empty temporary schema, so a missing schema and a missing table count as equal.

use std::pin::pin;

use futures::{SinkExt, StreamExt, TryStreamExt};
use millpond::Pool;
use millpond_postgres::tokio_postgres::types::{FromSql, ToSql, Type};
use millpond_postgres::tokio_postgres::{self, Client, NoTls, Row, SimpleQueryMessage};
use millpond_postgres::{Error, Postgres, PostgresPool, SqlState, Tenant};
use testbed::{PATIENCE, PgBouncer, PostgresServer, eventually};

use super::*;

const DATA: &str = "
    DROP SCHEMA IF EXISTS public, other, closed CASCADE; CREATE SCHEMA public; CREATE SCHEMA other; CREATE SCHEMA closed;
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE t (id serial, n int CHECK (n <> 7)); INSERT INTO t (n) VALUES (1), (2), (3);
    CREATE TABLE other.t (id serial, n text); INSERT INTO other.t (n) VALUES ('other');
    CREATE TABLE closed.t AS SELECT 9 n;
    CREATE VIEW sly AS SELECT set_config('TimeZone', 'Asia/Tokyo', false), pg_try_advisory_lock_shared(5);
    CREATE FUNCTION sneak() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        SET search_path = other; CREATE TEMP TABLE IF NOT EXISTS hidden (n int); LISTEN sneaky; RETURN 1; END $$;
    CREATE FUNCTION step_down() RETURNS text LANGUAGE sql AS $$ SELECT set_config('role', 'clerk', false) $$;
    CREATE FUNCTION make_ready() RETURNS void LANGUAGE plpgsql AS $$ BEGIN PREPARE p AS SELECT 'function'; END $$;
    CREATE TABLE job (id, sql) AS VALUES (1, 'PREPARE p AS SELECT 3'), (2, 'SET search_path = other'),
        (3, 'CREATE TEMP TABLE t (id int, n int)'), (4, 'SET ROLE clerk');
    CREATE FUNCTION run(int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE (SELECT sql FROM public.job WHERE id = $1); END $$;
    CREATE FUNCTION total() RETURNS int8 LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t); END';
    CREATE TABLE late (); CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN SET search_path = other; RETURN NEW; END';
    CREATE CONSTRAINT TRIGGER a AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit();
    GRANT ALL ON SCHEMA public, other TO clerk; GRANT ALL ON ALL TABLES IN SCHEMA public, other, closed TO clerk";
const DUMP: &str = "SELECT * FROM public.t ORDER BY id; SELECT * FROM other.t ORDER BY id";

/// Each family changes something, and then looks at it.
const FAMILIES: &[&[&str]] = &[
    &[
        "INSERT INTO t (n) VALUES ($1) RETURNING *",
        "SELECT lastval()",
        "UPDATE t SET n = $1 WHERE id = 1",
        "SELECT * FROM t ORDER BY id",
    ],
    &["BEGIN", "INSERT INTO t (n) VALUES ($1)", "SELECT 1 / 0", "COMMIT", "ROLLBACK"],
    &["BEGIN", "SAVEPOINT a", "SELECT * FROM t WHERE n = $1", "ROLLBACK TO a", "RELEASE a"],
    &[
        "SET search_path = other",
        "SELECT * FROM t ORDER BY id",
        "SELECT sneak()",
        "INSERT INTO t (n) VALUES ($1)",
        "SELECT * FROM hidden",
        "SHOW search_path",
    ],
    &[
        "SET TIME ZONE 'Asia/Tokyo'",
        "SELECT '2020-01-02 00:00'::timestamptz",
        "SELECT * FROM sly",
        "SET DateStyle = 'ISO, DMY'",
        "SELECT '1/2/2020'::date",
    ],
    &[
        "SET ROLE clerk",
        "SELECT step_down()",
        "SELECT n FROM closed.t",
        "SELECT current_user, session_user",
        "SET SESSION AUTHORIZATION clerk",
        "RESET ALL",
    ],
    &[
        "CREATE TEMP TABLE t AS SELECT 'temporary' n",
        "SELECT * FROM t ORDER BY 1",
        "DROP TABLE pg_temp.t",
        "DISCARD TEMP",
    ],
    &[
        "ALTER TABLE t ADD COLUMN more int",
        "SELECT * FROM t ORDER BY id",
        "ALTER TABLE t ALTER n TYPE int8",
        "SELECT id FROM t WHERE n = $1",
    ],
    &[
        "SELECT pg_advisory_lock_shared(3)",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() ORDER BY 1",
        "LISTEN news",
        "SELECT pg_listening_channels() ORDER BY 1",
    ],
    &[
        "DECLARE c CURSOR WITH HOLD FOR SELECT 1, 2",
        "FETCH c",
        "CLOSE c",
        "DECLARE c CURSOR WITH HOLD FOR SELECT 'text'",
    ],
    &[
        "PREPARE p AS SELECT 1",
        "EXECUTE p",
        "SELECT make_ready()",
        "DO $$ BEGIN PREPARE p AS SELECT 'block'; END $$",
        "SELECT 'glad'::mood",
    ],
    &["SELECT run(1)", "EXECUTE p", "SELECT run(4)", "SELECT n FROM closed.t"],
    &["SELECT run(2)", "INSERT INTO late DEFAULT VALUES", "UPDATE t SET n = $1 WHERE id = 1"],
    &["SELECT run(3)", "INSERT INTO t VALUES (8, $1)", "SELECT total()"],
    &["SELECT 'sad'::mood", "DEALLOCATE ALL", "SELECT n FROM t WHERE id = 2", "DISCARD ALL"],
    &[
        "SELECT set_config('app.who', 'me', false)",
        "SELECT nullif(current_setting('app.who', true), '')",
        "SET application_name = x",
        "SHOW application_name",
    ],
    &[
        "SET default_transaction_read_only = on",
        "DELETE FROM t WHERE id = $1",
        "SET default_transaction_isolation = serializable",
        "SHOW transaction_isolation",
    ],
    &[
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "SELECT current_setting('transaction_isolation')",
        "SET LOCAL work_mem = '1MB'",
        "SHOW work_mem",
    ],
    &[
        "INSERT INTO t (n) VALUES (4); SELECT 1 / 0",
        "BEGIN; DELETE FROM t WHERE id = 3; COMMIT",
        "VACUUM other.t",
        "SELEC",
        "",
        "SELECT nextval('t_id_seq')",
    ],
    &[
        "SET standard_conforming_strings = off",
        r"SELECT 'a\tb'",
        "SET transform_null_equals = on",
        "SELECT 1 = NULL",
    ],
];

#[tokio::test(flavor = "multi_thread")]
async fn postgres_lease_equals_a_new_connection() {
    let server = PostgresServer::start();
    let (admin, bouncer) = (connect(&server.url()).await, PgBouncer::start(&server, "session", 4));
    admin.batch_execute("CREATE ROLE clerk").await.unwrap();
    compare("PostgreSQL", &Subjects { server, bouncer, admin }, 20).await;
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

struct Subjects {
    server: PostgresServer,
    bouncer: PgBouncer,
    admin: Client,
}

#[derive(Debug)]
struct Variant {
    is_bounced: bool,
    setup: Option<&'static str>,
    cache: usize,
    /// Whether every other visit has a tenant.
    has_tenants: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Simple(&'static str),
    Prepared(&'static str, i32),
    /// Reads one row and leaves the rest.
    Unread(&'static str),
    Copy {
        row: &'static str,
        finishes: bool,
    },
    Transaction {
        statements: Vec<&'static str>,
        nested: &'static str,
        commits: bool,
    },
}

/// The same source runs a statement on a lease, the handle and the client's own connection.
macro_rules! perform_alone {
    ($step:expr, $on:expr) => {
        match $step {
            Step::Simple(sql) => {
                Some($on.simple_query(sql).await.map(|it| show_text(&it)).map_err(Error::from))
            }
            Step::Prepared(sql, value) => Some(
                $on.query(*sql, &params(sql, value)).await.map(|it| show(&it)).map_err(Error::from),
            ),
            Step::Unread(sql) => Some(
                async {
                    let rows = $on.query_raw(*sql, params(sql, &2)).await?;
                    Ok(show(&pin!(rows).take(1).try_collect::<Vec<_>>().await?))
                }
                .await,
            ),
            _ => None,
        }
    };
}

macro_rules! perform {
    ($step:expr, $conn:expr) => {{
        let outcome = async {
            match $step {
                Step::Copy { row, finishes } => {
                    // The client loses its connection if the server refuses to start a copy.
                    $conn.batch_execute("DELETE FROM t WHERE n IS NULL").await?;
                    let mut sink = Box::pin($conn.copy_in("COPY t (n) FROM STDIN").await?);
                    sink.send(row.as_bytes()).await?;
                    Ok(if *finishes { sink.as_mut().finish().await?.to_string() } else { String::new() })
                }
                Step::Transaction { statements, nested, commits } => {
                    // The client's own would commit a transaction that is open, which ours never does.
                    $conn.batch_execute("ROLLBACK").await?;
                    let (mut tx, mut said) = ($conn.transaction().await?, Vec::new());
                    for sql in statements {
                        said.extend(perform_alone!(&Step::Prepared(sql, 5), tx).map(reply));
                    }
                    if let Ok(inner) = tx.transaction().await.as_mut() {
                        said.extend(perform_alone!(&Step::Prepared(nested, 6), inner).map(reply));
                    }
                    _ = if *commits { tx.commit().await } else { tx.rollback().await };
                    Ok(format!("{said:?}"))
                }
                step => perform_alone!(step, $conn).unwrap(),
            }
        };
        reply(outcome.await)
    }};
}

impl Subject for Subjects {
    type Variant = Variant;
    type Step = Step;

    fn variant(&self, rng: &mut Rng) -> Variant {
        Variant {
            is_bounced: rng.u8(..4) == 0,
            setup: rng
                .choice([None, None, Some("SET work_mem = '2MB'; SET TIME ZONE 'Europe/Rome'")])
                .unwrap(),
            cache: rng.choice([256, 256, 2, 0]).unwrap(),
            has_tenants: rng.u8(..3) == 0,
        }
    }

    fn vocabulary(&self, rng: &mut Rng) -> Vec<Step> {
        let texts: Vec<_> =
            rng.choose_multiple(FAMILIES, 3).into_iter().flat_map(|it| *it).copied().collect();
        let step = |rng: &mut Rng, sql: &'static str| match rng.u8(..8) {
            0..2 if !sql.contains("$1") => Step::Simple(sql),
            _ if sql.contains("; ") && !sql.starts_with("DO") => Step::Simple(sql),
            2 => Step::Unread(sql),
            _ => Step::Prepared(sql, rng.i32(1..9)),
        };
        let mut steps: Vec<_> = texts.iter().map(|sql| step(rng, sql)).collect();
        let is_control = |sql: &&str| {
            ["COMMIT", "ROLLBACK", "BEGIN", "SAVEPOINT", "RELEASE"]
                .iter()
                .any(|it| sql.starts_with(it))
        };
        let inner: Vec<_> = texts.iter().copied().filter(|sql| !is_control(sql)).collect();
        for _ in 0..3 {
            let mut statements: Vec<_> =
                (0..rng.usize(1..5)).map(|_| inner[rng.usize(..inner.len())]).collect();
            steps.push(Step::Transaction {
                nested: statements.remove(0),
                statements,
                commits: rng.bool(),
            });
        }
        steps.push(Step::Copy {
            row: rng.choice(["5\n", "7\n", "x\n"]).unwrap(),
            finishes: rng.u8(..3) > 0,
        });
        steps
    }

    async fn run(&self, side: Side, variant: &Variant, script: &[Visit<Step>]) -> Transcript {
        self.admin.batch_execute(DATA).await.unwrap();
        let direct = self.server.url() + "?application_name=visitor";
        let url = if variant.is_bounced { self.bouncer.url(&direct) } else { direct.clone() };
        let postgres = Postgres::from_url(url).unwrap().statement_cache_size(variant.cache);
        let postgres = variant.setup.into_iter().fold(postgres, Postgres::setup);
        let pool =
            Pool::builder(postgres).max_size(1).acquire_timeout(PATIENCE).ping_timeout(PATIENCE);
        let (pool, mut transcript) =
            (PostgresPool::from(pool.build().unwrap()), Transcript::default());

        for (number, visit) in script.iter().enumerate() {
            let (has_tenant, mut replies) = (variant.has_tenants && number % 2 == 1, Vec::new());
            let tenant = Tenant::new().role("clerk").set("app.who", number);
            let pool = if has_tenant { pool.with_tenant(tenant) } else { pool.clone() };
            let alone = match visit {
                Visit::Handle(step) if side == Side::Pool => perform_alone!(step, pool),
                _ => None,
            };
            if let Some(outcome) = alone {
                replies.push(reply(outcome));
            } else if side == Side::Pool {
                let mut lease = pool.acquire().await.unwrap();
                for step in visit.steps() {
                    replies.push(perform!(step, lease));
                }
            } else {
                // PgBouncer gives a session its client's name by `SET`, which a `RESET ALL` undoes.
                let (url, naming) = match variant.is_bounced {
                    true => (self.server.url(), Some("SET application_name = visitor")),
                    false => (direct.clone(), None),
                };
                let mut client = connect(&url).await;
                let tenant = has_tenant.then(|| format!("SET app.who = {number}; SET ROLE clerk"));
                for sql in naming.into_iter().chain(variant.setup).chain(tenant.as_deref()) {
                    client.batch_execute(sql).await.unwrap();
                }
                for step in visit.steps() {
                    replies.push(perform!(step, client));
                }
                client.batch_execute("ROLLBACK").await.unwrap();
            }
            transcript.replies.push(replies);
        }
        pool.close().await;
        let busy = "SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND state <> 'idle'";
        eventually!(self.admin.execute(busy, &[]).await.unwrap() == 0);
        transcript.data = show_text(&self.admin.simple_query(DUMP).await.unwrap());
        transcript
    }
}

fn params<'a>(sql: &str, value: &'a i32) -> Vec<&'a (dyn ToSql + Sync)> {
    if sql.contains("$1") { vec![value] } else { vec![] }
}

fn reply(outcome: Result<String, Error>) -> Reply {
    match outcome {
        Ok(said) => Reply::Said(said),
        Err(Error::NeedsLease(_)) => Reply::Refused,
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_SCHEMA) => {
            Reply::Said(SqlState::UNDEFINED_TABLE.code().into())
        }
        Err(error) => {
            Reply::Said(error.code().map_or_else(|| error.to_string(), |it| it.code().into()))
        }
    }
}

/// A value of any type, as its bytes.
struct Any(String);

impl FromSql<'_> for Any {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(format!("{} {}", kind.name(), raw.escape_ascii())))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn show(rows: &[Row]) -> String {
    let cell = |row: &Row, at: usize| {
        format!(
            "{}={:?}",
            row.columns()[at].name(),
            row.get::<usize, Option<Any>>(at).map(|it| it.0)
        )
    };
    format!(
        "{:?}",
        rows.iter().flat_map(|row| (0..row.len()).map(|at| cell(row, at))).collect::<Vec<_>>()
    )
}

fn show_text(messages: &[SimpleQueryMessage]) -> String {
    let parts = messages.iter().map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            format!("{:?}", (0..row.len()).map(|at| row.get(at)).collect::<Vec<_>>())
        }
        other => format!("{other:?}"),
    });
    parts.collect()
}
