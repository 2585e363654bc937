//! MySQL, on a server of the benchmark's own.

use std::cell::LazyCell;
use std::sync::LazyLock;

use futures::StreamExt;
use millpond_mysql::{MySql, MySqlPool};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, PoolConstraints, PoolOpts, TxOpts};
use sqlx::Acquire;
use sqlx::mysql::MySqlPoolOptions;
use testbed::MySqlServer;

use crate::entrant;
use crate::harness::{Bench, Entrant, On, TOKIO};
use crate::link::through_link;
use crate::pings::{Pings, SIZE};

const ROWS: u64 = 100_000;
const READ: &str = "SELECT n FROM t WHERE id = ?";
const UPDATE: &str = "UPDATE t SET hits = hits + 1 WHERE id = ?";
const INSERT: &str = "INSERT INTO log (n) VALUES (?)";
const DIRTY: &str = "SELECT CAST(@n := 7 AS SIGNED)";
const ALL: &str = "SELECT n FROM t";
static LARGE: LazyLock<String> =
    LazyLock::new(|| format!("SELECT COUNT(*) FROM t WHERE id IN (0{})", ",1".repeat(1 << 19)));

#[derive(Clone, Copy)]
enum Work {
    Read,
    Write(&'static str),
    Transaction,
    Savepoint,
    Dirty,
    ManyRows,
    LargeStatement,
    /// This many different prepared reads, and `other` in the place of one in `one_in`.
    Mixed {
        reads: usize,
        other: &'static [&'static str],
        one_in: u8,
    },
    Stream,
}

static READS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..200).map(|n| format!("SELECT n AS n{n} FROM t WHERE id = ?")).collect());
const HARMLESS: &[&str] =
    &["SELECT @@read_only", "SHOW TABLES", "EXPLAIN SELECT n FROM t WHERE id = 1"];
const SETS: &[&str] = &["SET @n = 7", "SET time_zone = '+01:00'"];
/// Its table has a trigger that `clerk` may not read.
const HIDDEN_WRITE: &[&str] = &["UPDATE audited SET n = n + 1 WHERE id = CONNECTION_ID() % 64"];

fn instead(other: &'static [&'static str], one_in: u8) -> Option<&'static str> {
    fastrand::choice(other).copied().filter(|_| fastrand::u8(..one_in) == 0)
}

/// The same source serves a lease and the client's own connection.
macro_rules! perform {
    ($work:expr, $conn:expr) => {{
        let (conn, id) = ($conn, fastrand::i64(0..ROWS as i64));
        match $work {
            Work::Read => assert_eq!(conn.exec_first(READ, (id,)).await.unwrap(), Some(id * 2)),
            Work::Write(sql) => {
                conn.exec_drop(sql, (id,)).await.unwrap();
                assert_eq!(conn.affected_rows(), 1);
            }
            Work::Transaction => {
                let mut tx = conn.start_transaction(TxOpts::default()).await.unwrap();
                tx.exec_drop(UPDATE, (id,)).await.unwrap();
                assert_eq!(tx.affected_rows(), 1);
                tx.commit().await.unwrap();
            }
            Work::Savepoint => unreachable!("the client has none"),
            Work::Dirty => assert_eq!(conn.query_first(DIRTY).await.unwrap(), Some(7)),
            Work::ManyRows => {
                assert_eq!(conn.exec::<i64, _, _>(ALL, ()).await.unwrap().len() as u64, ROWS)
            }
            Work::LargeStatement => assert_eq!(conn.query_first(&*LARGE).await.unwrap(), Some(2)),
            Work::Mixed { reads, other, one_in } => match instead(other, one_in) {
                Some(sql) => conn.query_drop(sql).await.unwrap(),
                None => {
                    let sql = READS[fastrand::usize(..reads)].as_str();
                    assert_eq!(conn.exec_first(sql, (id,)).await.unwrap(), Some(id * 2))
                }
            },
            Work::Stream => {
                let rows = conn.exec_stream::<i64, _, _>(ALL, ()).await.unwrap();
                assert_eq!(rows.count().await as u64, ROWS)
            }
        }
    }};
}

async fn perform_with_sqlx(work: Work, conn: &mut sqlx::MySqlConnection) {
    let id = fastrand::i64(0..ROWS as i64);
    let scalar = sqlx::query_scalar::<_, i64>;
    match work {
        Work::Read => assert_eq!(scalar(READ).bind(id).fetch_one(conn).await.unwrap(), id * 2),
        Work::Write(sql) => {
            assert_eq!(sqlx::query(sql).bind(id).execute(conn).await.unwrap().rows_affected(), 1)
        }
        Work::Transaction => {
            let mut tx = conn.begin().await.unwrap();
            assert_eq!(
                sqlx::query(UPDATE).bind(id).execute(&mut *tx).await.unwrap().rows_affected(),
                1
            );
            tx.commit().await.unwrap();
        }
        Work::Savepoint => {
            let mut tx = conn.begin().await.unwrap();
            let mut inner = tx.begin().await.unwrap();
            let updated = sqlx::query(UPDATE).bind(id).execute(&mut *inner).await.unwrap();
            assert_eq!(updated.rows_affected(), 1);
            inner.commit().await.unwrap();
            tx.commit().await.unwrap();
        }
        Work::Dirty => assert_eq!(scalar(DIRTY).fetch_one(conn).await.unwrap(), 7),
        Work::ManyRows => assert_eq!(scalar(ALL).fetch_all(conn).await.unwrap().len() as u64, ROWS),
        Work::Mixed { reads, other, one_in } => match instead(other, one_in) {
            Some(sql) => drop(sqlx::raw_sql(sql).execute(conn).await.unwrap()),
            None => {
                let read = scalar(READS[fastrand::usize(..reads)].as_str()).bind(id);
                assert_eq!(read.fetch_one(conn).await.unwrap(), id * 2)
            }
        },
        Work::Stream => assert_eq!(scalar(ALL).fetch(conn).count().await as u64, ROWS),
        Work::LargeStatement => {
            let row = sqlx::raw_sql(LARGE.as_str()).fetch_one(conn).await.unwrap();
            assert_eq!(sqlx::Row::get::<i64, _>(&row, 0), 2);
        }
    }
}

fn ours(url: &str, pings: Pings) -> MySqlPool {
    pings.pool(MySql::from_url(url).unwrap()).into()
}

/// TCP, as for the others: by default the client would switch to the Unix socket.
fn over_tcp(url: &str) -> OptsBuilder {
    OptsBuilder::from_opts(url).prefer_socket(false)
}

fn field(url: &str, load: (On, usize), pings: Pings, work: Work) -> Vec<Entrant> {
    let _context = load.0.home().enter();
    let own = PoolOpts::new().with_constraints(PoolConstraints::new(SIZE, SIZE).unwrap());
    let own = mysql_async::Pool::new(
        over_tcp(url).pool_opts(own.with_reset_connection(pings == Pings::AsByDefault)),
    );
    let sqlx = MySqlPoolOptions::new()
        .max_connections(SIZE as u32)
        .test_before_acquire(pings != Pings::Never);
    vec![
        entrant!("", load, ours(url, pings), |pool, _| perform!(
            work,
            &mut pool.acquire().await.unwrap()
        )),
        entrant!("mysql_async", load, own, |pool, _| {
            let mut conn = pool.get_conn().await.unwrap();
            if pings == Pings::Always {
                conn.ping().await.unwrap();
            }
            perform!(work, &mut conn);
        }),
        entrant!("sqlx", load, sqlx.connect_lazy(url).unwrap(), |pool, _| {
            perform_with_sqlx(work, &mut pool.acquire().await.unwrap()).await
        }),
    ]
}

/// A connection for each task and no pool at all: the limit for any pool on this client.
fn unpooled(url: &str, load: (On, usize)) -> Entrant {
    let conns = (0..load.1).map(|_| TOKIO.block_on(Conn::new(over_tcp(url))).unwrap());
    Entrant::each_with("no pool", load, conns.collect(), |mut conn, count| {
        Box::pin(async move {
            for _ in 0..count {
                perform!(Work::Read, &mut conn);
            }
            conn
        })
    })
}

/// The time from nothing to one row.
fn from_cold(url: &str) -> Vec<Entrant> {
    let [ours, bare, sqlx] = [(); 3].map(|()| url.to_owned());
    vec![
        Entrant::once("", async move || {
            let pool = self::ours(&ours, Pings::AsByDefault);
            let mut lease = pool.acquire().await.unwrap();
            perform!(Work::Read, &mut lease);
            // On return it would read the catalogue, during the next entrant's turn.
            (pool, millpond::Lease::detach(lease))
        }),
        Entrant::once("no pool", async move || {
            let mut conn = Conn::new(over_tcp(&bare)).await.unwrap();
            perform!(Work::Read, &mut conn);
            conn
        }),
        Entrant::once("sqlx", async move || {
            let pool = sqlx::MySqlPool::connect_lazy(&sqlx).unwrap();
            perform_with_sqlx(Work::Read, &mut pool.acquire().await.unwrap()).await;
            pool
        }),
    ]
}

pub fn run(bench: &mut Bench) {
    let server = LazyCell::new(|| {
        let server = MySqlServer::start();
        let rows: Vec<_> = (0..ROWS).map(|id| format!("({id}, {}, 0)", id * 2)).collect();
        let script = format!(
            "CREATE TABLE log (id SERIAL, n BIGINT); CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT, hits INT);
            CREATE TABLE audited (id INT PRIMARY KEY, n INT); INSERT INTO audited SELECT seq, 0 FROM seq_0_to_63;
            CREATE TRIGGER audited BEFORE UPDATE ON audited FOR EACH ROW SET NEW.n = NEW.n % 1000;
            CREATE USER clerk@localhost; GRANT SELECT, INSERT, UPDATE, DELETE ON app.* TO clerk@localhost;
            INSERT INTO t VALUES {}",
            rows.join(",")
        );
        TOKIO
            .block_on(async { Conn::new(over_tcp(&server.url())).await?.query_drop(script).await })
            .unwrap();
        server
    });
    let pools = |load, pings, work| field(&server.url(), load, pings, work);

    bench.section("MySQL");
    for (tasks, target) in [(1, 1.5), (16, 2.0), (256, 2.0)] {
        bench.row(&format!("prepared read, tasks: {tasks}"), Some(target), || {
            pools((On::Tokio, tasks), Pings::AsByDefault, Work::Read)
        });
    }

    bench.section("MySQL, mixed statements");
    for (title, reads, other) in [
        ("19 reads, with 5% `SELECT @@x`, `SHOW` or `EXPLAIN`", 19, HARMLESS),
        ("19 reads, with 5% `SET`", 19, SETS),
        ("200 reads", 200, &[]),
    ] {
        bench.row(title, Some(1.9), || {
            pools((On::Tokio, 16), Pings::AsByDefault, Work::Mixed { reads, other, one_in: 20 })
        });
    }
    // sqlx cleans nothing, and sits out where cleaning is the work.
    bench.row("19 reads, with 10% writes behind a hidden trigger", Some(1.0), || {
        let (url, work) = (
            server.url().replace("root", "clerk"),
            Work::Mixed { reads: 19, other: HIDDEN_WRITE, one_in: 10 },
        );
        field(&url, (On::Tokio, 16), Pings::AsByDefault, work).drain(..2).collect()
    });
    bench.row("every lease sets a variable", Some(0.95), || {
        pools((On::Tokio, 16), Pings::AsByDefault, Work::Dirty).drain(..2).collect()
    });

    bench.section("MySQL, over a link of 1 ms");
    let far = LazyCell::new(|| through_link(&server.url(), server.port(), 1));
    for (title, work) in [
        ("prepared read", Work::Read),
        ("update", Work::Write(UPDATE)),
        ("transaction", Work::Transaction),
    ] {
        bench.row(title, None, || field(&far, (On::Tokio, 16), Pings::AsByDefault, work));
    }
    bench.row("a new pool's first answer", None, || from_cold(&far));

    bench.section("MySQL, like for like");
    for (name, pings) in [("everyone", Pings::Always), ("nobody", Pings::Never)] {
        for tasks in [1, 16, 256] {
            bench.row(&format!("{name} pings, tasks: {tasks}"), Some(1.0), || {
                pools((On::Tokio, tasks), pings, Work::Read)
            });
        }
    }

    // Here no round trip has an idle core to wake.
    if std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        bench.section("MySQL, like for like, on one core");
        for (name, pings) in [("everyone", Pings::Always), ("nobody", Pings::Never)] {
            bench.row(&format!("{name} pings, tasks: 1"), None, || {
                pools((On::Tokio, 1), pings, Work::Read)
            });
        }
    }

    bench.section("MySQL, other work");
    for tasks in [1, 16] {
        let load = (On::Tokio, tasks);
        bench.row(&format!("prepared read against no pool, tasks: {tasks}"), None, || {
            vec![
                pools(load, Pings::AsByDefault, Work::Read).remove(0),
                unpooled(&server.url(), load),
            ]
        });
        bench.row(&format!("prepared read on `MySqlPool`, tasks: {tasks}"), None, || {
            let mut field = pools(load, Pings::AsByDefault, Work::Read);
            field[0] = entrant!("", load, ours(&server.url(), Pings::AsByDefault), |pool, _| {
                let id = fastrand::u64(..ROWS);
                assert_eq!(pool.exec_first(READ, (id,)).await.unwrap(), Some(id * 2));
            });
            field
        });
        bench.row(&format!("transaction in a closure, tasks: {tasks}"), None, || {
            let mut field = pools(load, Pings::AsByDefault, Work::Transaction);
            field[0] = entrant!("", load, ours(&server.url(), Pings::AsByDefault), |pool, _| {
                let (mut lease, id) = (pool.acquire().await.unwrap(), fastrand::u64(..ROWS));
                let updated = lease.transaction(async |tx| {
                    tx.exec_drop(UPDATE, (id,)).await.map(|()| tx.affected_rows())
                });
                assert_eq!(updated.await.unwrap(), 1);
            });
            field
        });
        for (name, work) in
            [("update", Work::Write(UPDATE)), ("insert that makes an id", Work::Write(INSERT))]
        {
            bench.row(&format!("{name}, tasks: {tasks}"), None, || {
                pools(load, Pings::AsByDefault, work)
            });
        }
        bench.row(&format!("current-thread tokio, tasks: {tasks}"), None, || {
            pools((On::CurrentThread, tasks), Pings::AsByDefault, Work::Read)
        });
        for (name, on) in [("async-std", On::AsyncStd), ("smol", On::Smol)] {
            bench.row(&format!("{name} against no pool, tasks: {tasks}"), None, || {
                vec![
                    pools((on, tasks), Pings::AsByDefault, Work::Read).remove(0),
                    unpooled(&server.url(), (on, tasks)),
                ]
            });
        }
    }
    for (name, work) in [
        ("100,000 rows", Work::ManyRows),
        ("100,000 rows, streamed", Work::Stream),
        ("statement of 1 MB", Work::LargeStatement),
    ] {
        bench.row(name, None, || pools((On::Tokio, 1), Pings::AsByDefault, work));
    }
    let (load, as_ours) = ((On::Tokio, 16), || ours(&server.url(), Pings::AsByDefault));
    bench.row("owned transaction", None, || {
        let mut field = pools(load, Pings::AsByDefault, Work::Transaction);
        field[0] = entrant!("", load, as_ours(), |pool, _| {
            let mut tx = pool.begin().await.unwrap();
            perform!(Work::Write(UPDATE), &mut tx);
            tx.commit().await.unwrap();
        });
        field
    });
    bench.row("transaction with a savepoint", None, || {
        let ours = entrant!("", load, as_ours(), |pool, _| {
            let mut tx = pool.begin().await.unwrap();
            perform!(Work::Transaction, &mut tx);
            tx.commit().await.unwrap();
        });
        vec![ours, pools(load, Pings::AsByDefault, Work::Savepoint).remove(2)]
    });
    bench.row("100,000 rows, in an owned stream", None, || {
        let mut field = pools((On::Tokio, 1), Pings::AsByDefault, Work::Stream);
        field[0] = entrant!("", (On::Tokio, 1), as_ours(), |pool, _| {
            let rows = pool.exec_stream::<i64, _, _>(ALL, ()).await.unwrap();
            assert_eq!(rows.count().await as u64, ROWS)
        });
        field
    });

    // This comes last, since the tables stay.
    bench.section("MySQL, with 10,000 tables");
    let crowded = LazyCell::new(|| {
        let create = |n| format!("CREATE TABLE table{n} (id INT PRIMARY KEY) ENGINE = MEMORY;");
        let script: String = (0..10_000).map(create).collect();
        TOKIO.block_on(as_ours().query_drop(script)).unwrap();
        server.url()
    });
    bench.row("prepared read", None, || field(&crowded, load, Pings::AsByDefault, Work::Read));
    bench.row("a new pool's first answer", None, || from_cold(&crowded));
}
