//! PostgreSQL, on a server of the benchmark's own.

use std::cell::LazyCell;
use std::sync::LazyLock;

use bb8_postgres::PostgresConnectionManager;
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use futures::{SinkExt, StreamExt};
use millpond_postgres::tokio_postgres::{self, Client, NoTls};
use millpond_postgres::{Event, Postgres, PostgresPool, Tenant};
use sqlx::postgres::{PgListener, PgPoolOptions};
use testbed::PostgresServer;

use crate::entrant;
use crate::harness::{Bench, Entrant, On, TOKIO};
use crate::link::through_link;
use crate::pings::{Pings, SIZE};
use crate::postgres_floor::bare_sockets;

pub const ROWS: i64 = 100_000;
pub const READ: &str = "SELECT n FROM t WHERE id = $1";
const CALL: &str = "SELECT look_up($1)";
const UPDATE: &str = "UPDATE t SET hits = hits + 1 WHERE id = $1";
const FIRST: &str = "SELECT n FROM t WHERE id < $1";
/// The server reads each row and keeps none, so that the table does not grow.
const COPY_IN: &str = "COPY void FROM STDIN WHERE n < 0";
const LINE: &[u8] = b"1\tsome words of an ordinary length\n";
static LINES: LazyLock<Vec<u8>> = LazyLock::new(|| LINE.repeat(ROWS as usize));

/// The numbers count statements or rows.
#[derive(Clone, Copy)]
enum Work {
    Read,
    /// A read by a function that puts its SQL together.
    Call,
    Update,
    TenantRead,
    /// Of reads. For millpond it is an owned one.
    Transaction(usize),
    WriteInClosure,
    Savepoint,
    Rows(i64),
    Stream(i64),
    CopyIn(usize),
    CopyOut(usize),
}

fn copy_out(rows: usize) -> String {
    format!("COPY (SELECT id, n FROM t WHERE id < {rows}) TO STDOUT")
}

/// The same source serves a lease and deadpool's client, as both have the client's methods.
macro_rules! perform {
    ($work:expr, $conn:expr, $id:expr, $statement:ident) => {{
        let (conn, id) = ($conn, $id);
        match $work {
            Work::Read => read!(conn, id, $statement),
            Work::Call => {
                let row = conn.query_one($statement!(conn, CALL), &[&id]).await.unwrap();
                assert_eq!(row.get::<_, i64>(0), id * 2)
            }
            Work::Update => {
                assert_eq!(conn.execute($statement!(conn, UPDATE), &[&id]).await.unwrap(), 1)
            }
            Work::Savepoint => {
                let mut tx = conn.transaction().await.unwrap();
                let inner = tx.transaction().await.unwrap();
                read!(inner, id, $statement);
                inner.commit().await.unwrap();
                tx.commit().await.unwrap();
            }
            Work::Rows(count) => {
                let rows = conn.query($statement!(conn, FIRST), &[&count]).await.unwrap();
                assert_eq!(rows.len() as i64, count);
            }
            Work::Stream(count) => {
                let rows = conn.query_raw($statement!(conn, FIRST), [count]).await.unwrap();
                assert_eq!(rows.count().await as i64, count);
            }
            Work::CopyIn(count) => {
                let mut sink = Box::pin(conn.copy_in($statement!(conn, COPY_IN)).await.unwrap());
                for line in LINES.chunks(LINE.len()).take(count) {
                    sink.feed(line).await.unwrap();
                }
                sink.close().await.unwrap();
            }
            Work::CopyOut(count) => {
                let data = conn.copy_out($statement!(conn, &copy_out(count))).await.unwrap();
                assert_eq!(data.count().await, count);
            }
            _ => unreachable!("the pools differ in this"),
        }
    }};
}

macro_rules! read {
    ($conn:expr, $id:expr, $statement:ident) => {{
        let row = $conn.query_one($statement!($conn, READ), &[&$id]).await.unwrap();
        assert_eq!(row.get::<_, i64>(0), $id * 2)
    }};
}

macro_rules! as_text {
    ($conn:expr, $sql:expr) => {
        $sql
    };
}

macro_rules! from_cache {
    ($conn:expr, $sql:expr) => {
        &$conn.prepare_cached($sql).await.unwrap()
    };
}

async fn with_millpond(work: Work, pool: &PostgresPool) {
    let id = fastrand::i64(0..ROWS);
    match work {
        Work::TenantRead => read!(pool.with_tenant(Tenant::new().set("app.shop", id)), id, as_text),
        Work::Transaction(reads) => {
            let tx = pool.begin().await.unwrap();
            for _ in 0..reads {
                read!(tx, id, as_text);
            }
            tx.commit().await.unwrap();
        }
        Work::WriteInClosure => {
            assert_eq!(
                pool.transaction(async |tx| tx.execute(UPDATE, &[&id]).await).await.unwrap(),
                1
            )
        }
        _ => perform!(work, &mut pool.acquire().await.unwrap(), id, as_text),
    }
}

async fn with_deadpool(work: Work, pool: &deadpool_postgres::Pool) {
    let (mut conn, id) = (pool.get().await.unwrap(), fastrand::i64(0..ROWS));
    if !matches!(work, Work::TenantRead | Work::Transaction(_) | Work::WriteInClosure) {
        return perform!(work, &mut conn, id, from_cache);
    }
    let tx = conn.transaction().await.unwrap();
    match work {
        // The usual way to keep a tenant from the next borrower.
        Work::TenantRead => {
            let set = from_cache!(tx, "SELECT set_config('app.shop', $1, true)");
            tx.execute(set, &[&id.to_string()]).await.unwrap();
            read!(tx, id, from_cache);
        }
        Work::Transaction(reads) => {
            for _ in 0..reads {
                read!(tx, id, from_cache);
            }
        }
        _ => assert_eq!(tx.execute(from_cache!(tx, UPDATE), &[&id]).await.unwrap(), 1),
    }
    tx.commit().await.unwrap();
}

async fn read_with_sqlx(pool: &sqlx::PgPool) {
    let id = fastrand::i64(0..ROWS);
    assert_eq!(sqlx::query_scalar::<_, i64>(READ).bind(id).fetch_one(pool).await.unwrap(), id * 2);
}

fn ours(url: &str) -> PostgresPool {
    Pings::AsByDefault.pool(Postgres::from_url(url).unwrap()).into()
}

fn deadpool(url: &str, recycling_method: RecyclingMethod) -> deadpool_postgres::Pool {
    let manager =
        Manager::from_config(url.parse().unwrap(), NoTls, ManagerConfig { recycling_method });
    deadpool_postgres::Pool::builder(manager).max_size(SIZE).build().unwrap()
}

async fn bare(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Beside deadpool-postgres at its default, which neither cleans nor pings.
fn beside_deadpool(url: &str, load: (On, usize), work: Work) -> Vec<Entrant> {
    let _context = load.0.home().enter();
    vec![
        entrant!("", load, ours(url), |pool, _| with_millpond(work, &pool).await),
        entrant!("deadpool-postgres", load, deadpool(url, RecyclingMethod::Fast), |pool, _| {
            with_deadpool(work, &pool).await
        }),
    ]
}

/// Reads, beside the pools that spend a round trip on each lease.
fn beside_careful_pools(url: &str) -> Vec<Entrant> {
    let (_context, load) = (TOKIO.enter(), (On::Tokio, 16));
    let sqlx = PgPoolOptions::new().max_connections(SIZE as u32).connect_lazy(url).unwrap();
    let manager = PostgresConnectionManager::new_from_stringlike(url, NoTls).unwrap();
    let bb8 = bb8::Pool::builder().max_size(SIZE as u32).build_unchecked(manager);
    vec![
        entrant!("", load, ours(url), |pool, _| with_millpond(Work::Read, &pool).await),
        entrant!(
            "deadpool-postgres with `Clean`",
            load,
            deadpool(url, RecyclingMethod::Clean),
            |pool, _| { with_deadpool(Work::Read, &pool).await }
        ),
        entrant!("sqlx", load, sqlx, |pool, _| read_with_sqlx(&pool).await),
        entrant!("bb8-postgres", load, bb8, |pool, _| {
            let id = fastrand::i64(0..ROWS);
            read!(pool.get().await.unwrap(), id, as_text)
        }),
    ]
}

/// The time from nothing to one row.
fn from_cold(url: &str) -> Vec<Entrant> {
    let [for_ours, for_bare, for_sqlx] = [(); 3].map(|()| url.to_owned());
    vec![
        Entrant::once("", async move || {
            let pool = ours(&for_ours);
            with_millpond(Work::Read, &pool).await;
            pool
        }),
        Entrant::once("no pool", async move || {
            let client = bare(&for_bare).await;
            read!(client, 7_i64, as_text);
            client
        }),
        Entrant::once("sqlx", async move || {
            let pool = sqlx::PgPool::connect_lazy(&for_sqlx).unwrap();
            read_with_sqlx(&pool).await;
            pool
        }),
    ]
}

/// The time from one statement that notifies `count` times until all of that is heard.
fn listeners(url: &str, count: i32) -> Vec<Entrant> {
    const NOTIFY: &str = "SELECT count(pg_notify($1, n::text)) FROM generate_series(1, $2) n";
    let (load, _context) = ((On::Tokio, 1), TOKIO.enter());
    let own = TOKIO
        .block_on(async { (ours(url).listen(["ours"]).await.unwrap(), bare(url).await, count) });
    let theirs = TOKIO.block_on(async {
        let mut listener = PgListener::connect(url).await.unwrap();
        listener.listen("theirs").await.unwrap();
        (listener, bare(url).await, count)
    });
    vec![
        Entrant::each_with("", load, vec![own], |(mut listener, sender, count), turns| {
            Box::pin(async move {
                let notify = sender.prepare(NOTIFY).await.unwrap();
                for _ in 0..turns {
                    sender.execute(&notify, &[&"ours", &count]).await.unwrap();
                    for _ in 0..count {
                        assert!(matches!(listener.recv().await, Some(Event::Notification(_))));
                    }
                }
                (listener, sender, count)
            })
        }),
        Entrant::each_with("sqlx", load, vec![theirs], |(mut listener, sender, count), turns| {
            Box::pin(async move {
                let notify = sender.prepare(NOTIFY).await.unwrap();
                for _ in 0..turns {
                    sender.execute(&notify, &[&"theirs", &count]).await.unwrap();
                    for _ in 0..count {
                        listener.recv().await.unwrap();
                    }
                }
                (listener, sender, count)
            })
        }),
    ]
}

pub fn run(bench: &mut Bench) {
    // sqlx drops its listener within tokio.
    let _context = TOKIO.enter();
    let server = LazyCell::new(|| {
        let server = PostgresServer::start();
        let script = format!(
            "CREATE TABLE t (id int8 PRIMARY KEY, n int8, hits int) WITH (fillfactor = 80);
            INSERT INTO t SELECT id, id * 2, 0 FROM generate_series(0, {ROWS} - 1) id; ANALYZE t;
            CREATE TABLE void (n int, words text);
            CREATE FUNCTION look_up(id int8, OUT n int8) LANGUAGE plpgsql AS $$ BEGIN
                EXECUTE 'SELECT n FROM t WHERE id = ' || id INTO n; END $$"
        );
        TOKIO.block_on(async { bare(&server.url()).await.batch_execute(&script).await.unwrap() });
        server
    });
    let near = LazyCell::new(|| server.url() + "?sslmode=disable");
    let far = LazyCell::new(|| through_link(&near, server.port(), 1));
    let farther = LazyCell::new(|| through_link(&near, server.port(), 5));
    let (one, many) = ((On::Tokio, 1), (On::Tokio, 16));

    let sections: [(_, &dyn Fn() -> String, _); 3] = [
        ("PostgreSQL", &|| near.clone(), [Some(1.3), Some(0.7), None]),
        ("PostgreSQL, over a link of 1 ms", &|| far.clone(), [Some(1.9), Some(0.95), Some(1.4)]),
        (
            "PostgreSQL, over a link of 5 ms",
            &|| farther.clone(),
            [Some(1.9), Some(0.95), Some(1.4)],
        ),
    ];
    for (section, url, [careful, careless, transaction]) in sections {
        bench.section(section);
        bench.row("prepared read, beside pools that clean or ping", careful, || {
            beside_careful_pools(&url())
        });
        bench.row(
            "the same cleaning and read on bare sockets, beside a pool that does neither",
            None,
            || {
                vec![
                    bare_sockets(&url(), many),
                    beside_deadpool(&url(), many, Work::Read).remove(1),
                ]
            },
        );
        for (title, target, work) in [
            ("prepared read, beside one that does neither", careless, Work::Read),
            ("owned transaction of one statement", transaction, Work::Transaction(1)),
            ("update", None, Work::Update),
            ("update in a transaction's closure", None, Work::WriteInClosure),
            ("read under a tenant", None, Work::TenantRead),
            ("transaction of ten statements", None, Work::Transaction(10)),
            ("transaction with a savepoint", None, Work::Savepoint),
            ("stream of 10 rows", None, Work::Stream(10)),
            ("`COPY` in of 10 rows", None, Work::CopyIn(10)),
            ("`COPY` out of 10 rows", None, Work::CopyOut(10)),
        ] {
            bench.row(title, target, || beside_deadpool(&url(), many, work));
        }
        bench.row("a new pool's first answer", None, || from_cold(&url()));
    }

    bench.section("PostgreSQL, other work");
    for (title, load, work) in [
        ("prepared read, tasks: 1", one, Work::Read),
        ("prepared read, tasks: 256", (On::Tokio, 256), Work::Read),
        ("current-thread tokio, tasks: 1", (On::CurrentThread, 1), Work::Read),
        ("current-thread tokio, tasks: 16", (On::CurrentThread, 16), Work::Read),
        ("a function that puts its SQL together", many, Work::Call),
        ("100,000 rows", one, Work::Rows(ROWS)),
        ("100,000 rows, streamed", one, Work::Stream(ROWS)),
        ("100,000 rows, copied in", one, Work::CopyIn(ROWS as usize)),
        ("100,000 rows, copied out", one, Work::CopyOut(ROWS as usize)),
    ] {
        bench.row(title, None, || beside_deadpool(&near, load, work));
    }
    bench.row("`LISTEN`: one notification", None, || listeners(&near, 1));
    bench.row("`LISTEN`: 10,000 notifications", None, || listeners(&near, 10_000));

    // This comes last, since the catalogue stays.
    bench.section("PostgreSQL, with a large catalogue");
    let create = |count, sql: &str| {
        let client = TOKIO.block_on(bare(&near));
        for n in 0..count {
            TOKIO.block_on(client.batch_execute(&sql.replace('#', &n.to_string()))).unwrap();
        }
    };
    bench.row("10,000 tables and 2,000 functions", None, || {
        create(10_000, "CREATE TABLE table# (id int, a int, b int, c int, d int)");
        create(
            2000,
            &format!(
                "CREATE FUNCTION plain#() RETURNS void LANGUAGE plpgsql AS 'BEGIN {} END'",
                "PERFORM #; ".repeat(100)
            ),
        );
        beside_careful_pools(&near)
    });
}
