//! Calls served in time against the load offered, on MySQL. Each caller has a timeout of its own,
//! which no pool is told.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use millpond_mysql::MySql;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, PoolConstraints, PoolOpts};
use testbed::{MySqlServer, ms};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::chart;
use crate::harness::{Bench, TOKIO};
use crate::pings::{Pings, SIZE};

/// It sleeps, so that the pool's size is the limit, and not this machine's cores.
const CALL: &str = "SELECT CAST(? + SLEEP(0.02) AS SIGNED)";
const CALLERS_TIMEOUT: Duration = ms(250);
/// In times the capacity. They follow one another with no rest, as a rising load does.
const LOADS: [f64; 6] = [0.5, 0.9, 1.1, 1.5, 3.0, 10.0];
const SETTLING: Duration = ms(800);
const MEASURED: Duration = ms(1500);

/// Makes one call, and gives its answer, which should be the number that it was given.
type Caller = Box<dyn Fn(i64) -> BoxFuture<'static, Option<i64>>>;

type FromUrl = fn(&str) -> Caller;

macro_rules! caller {
    ($pool:expr, |$own:ident, $n:ident| $call:expr) => {{
        let pool = $pool;
        Box::new(move |$n: i64| {
            let $own = pool.clone();
            async move { $call }.boxed()
        }) as Caller
    }};
}

/// A careful manager for deadpool and bb8. After a cancelled call, the client would give the next
/// borrower that call's result, so such a connection is closed.
struct Sessions(Opts);

struct Session {
    conn: Conn,
    is_in_call: bool,
}

impl Session {
    async fn call(&mut self, n: i64) -> Option<i64> {
        self.is_in_call = true;
        let answer = self.conn.exec_first(CALL, (n,)).await.ok()?;
        self.is_in_call = false;
        answer
    }
}

impl bb8::ManageConnection for Sessions {
    type Connection = Session;
    type Error = mysql_async::Error;

    async fn connect(&self) -> mysql_async::Result<Session> {
        Ok(Session { conn: Conn::new(self.0.clone()).await?, is_in_call: false })
    }

    async fn is_valid(&self, session: &mut Session) -> mysql_async::Result<()> {
        session.conn.ping().await
    }

    fn has_broken(&self, session: &mut Session) -> bool {
        session.is_in_call
    }
}

impl deadpool::managed::Manager for Sessions {
    type Type = Session;
    type Error = mysql_async::Error;

    async fn create(&self) -> mysql_async::Result<Session> {
        bb8::ManageConnection::connect(self).await
    }

    async fn recycle(
        &self,
        session: &mut Session,
        _: &deadpool::managed::Metrics,
    ) -> deadpool::managed::RecycleResult<mysql_async::Error> {
        if session.is_in_call {
            return Err(deadpool::managed::RecycleError::message("cancelled in a call"));
        }
        Ok(session.conn.ping().await?)
    }
}

fn over_tcp(url: &str) -> OptsBuilder {
    OptsBuilder::from_opts(url).prefer_socket(false)
}

/// Each pool is made only when its turn comes.
const ENTRANTS: [(&str, FromUrl); 5] = [
    ("millpond", |url| {
        caller!(Pings::AsByDefault.pool(MySql::from_url(url).unwrap()), |pool, n| {
            pool.acquire().await.ok()?.exec_first(CALL, (n,)).await.ok()?
        })
    }),
    ("deadpool", |url| {
        let pool = deadpool::managed::Pool::<Sessions>::builder(Sessions(over_tcp(url).into()));
        caller!(pool.max_size(SIZE).build().unwrap(), |pool, n| pool
            .get()
            .await
            .ok()?
            .call(n)
            .await)
    }),
    ("bb8", |url| {
        let pool = bb8::Pool::builder().max_size(SIZE as u32);
        caller!(pool.build_unchecked(Sessions(over_tcp(url).into())), |pool, n| {
            pool.get().await.ok()?.call(n).await
        })
    }),
    ("sqlx", |url| {
        let pool = sqlx::mysql::MySqlPoolOptions::new().max_connections(SIZE as u32);
        caller!(pool.connect_lazy(url).unwrap(), |pool, n| {
            sqlx::query_scalar(CALL).bind(n).fetch_one(&pool).await.ok()
        })
    }),
    ("mysql_async", |url| {
        let size = PoolOpts::new().with_constraints(PoolConstraints::new(SIZE, SIZE).unwrap());
        caller!(mysql_async::Pool::new(over_tcp(url).pool_opts(size)), |pool, n| {
            pool.get_conn().await.ok()?.exec_first(CALL, (n,)).await.ok()?
        })
    }),
];

/// The calls a second that as many connections make with no pool.
async fn capacity(url: &str) -> f64 {
    const CALLS: i64 = 50;
    let connection = async |_| {
        let mut session =
            bb8::ManageConnection::connect(&Sessions(over_tcp(url).into())).await.unwrap();
        let started = Instant::now();
        for n in 0..CALLS {
            assert_eq!(session.call(n).await, Some(n));
        }
        CALLS as f64 / started.elapsed().as_secs_f64()
    };
    futures::future::join_all((0..SIZE).map(connection)).await.into_iter().sum()
}

/// For each load, the calls answered rightly and in time, as a share of the capacity.
async fn climb(call: Caller, capacity: f64) -> Vec<f64> {
    let (served, mut calls, mut rng) =
        (Arc::<AtomicU64>::default(), JoinSet::new(), fastrand::Rng::with_seed(1));
    let mut offer =
        async |rate: f64, span: Duration| {
            let (mut due, before) = (Instant::now(), served.load(Relaxed));
            let end = due + span;
            while Instant::now() < end {
                while due <= Instant::now() {
                    let (n, served) = (rng.i64(0..1 << 30), served.clone());
                    let answer = timeout(CALLERS_TIMEOUT, call(n));
                    calls.spawn(answer.map(move |answer| {
                        served.fetch_add((answer == Ok(Some(n))).into(), Relaxed)
                    }));
                    due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / rate);
                }
                while calls.try_join_next().is_some() {}
                sleep(ms(1)).await;
            }
            (served.load(Relaxed) - before) as f64 / span.as_secs_f64()
        };
    let mut shares = Vec::new();
    for load in LOADS {
        // Under slight overload, the wait takes a while to grow to the callers' timeout.
        let filling = if load > 1.0 { CALLERS_TIMEOUT.div_f64(load - 1.0) } else { Duration::ZERO };
        offer(load * capacity, SETTLING + filling).await;
        shares.push(offer(load * capacity, MEASURED).await / capacity);
    }
    calls.join_all().await;
    shares
}

pub fn run(bench: &mut Bench) -> std::io::Result<()> {
    bench.section("Overload");
    let chosen: Vec<_> =
        ENTRANTS.iter().filter(|(name, _)| bench.is_chosen(&format!("served by {name}"))).collect();
    if chosen.is_empty() {
        return Ok(());
    }
    let server = MySqlServer::start();
    let capacity = TOKIO.block_on(capacity(&server.url()));
    println!("\n## Overload\n\nCalls served in time, of a capacity of {capacity:.0} a second.\n");
    println!("| Load | {} |", LOADS.map(|load| format!("{load}x")).join(" | "));
    println!("|---|{}", "---|".repeat(LOADS.len()));
    let lines = chosen.into_iter().map(|&(name, make)| {
        let shares = TOKIO.block_on(async { climb(make(&server.url()), capacity).await });
        let cells: Vec<_> = shares.iter().map(|share| format!("{:.0}%", share * 100.0)).collect();
        println!("| {name} | {} |", cells.join(" | "));
        (name, shares)
    });
    let lines: Vec<_> = lines.collect();
    if lines.len() < ENTRANTS.len() {
        return Ok(());
    }
    std::fs::write(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/overload.svg"),
        chart::draw_overload(&LOADS, &lines),
    )
}
