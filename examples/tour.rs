//! A pool for a backend of one's own, through load, a crash and rest. It needs nothing installed.
//!
//! `cargo run -p tour`

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use millpond::{CloseReason, Pool, Resource};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

const CALLERS: u64 = 1000;
const CALLS_EACH: u64 = 10;

/// Connections to a server that echoes numbers.
struct Echo(SocketAddr);

async fn echo(stream: &mut TcpStream, number: u64) -> io::Result<u64> {
    stream.write_u64(number).await?;
    stream.read_u64().await
}

impl Resource for Echo {
    type Item = TcpStream;
    type Error = io::Error;

    async fn create(&self) -> io::Result<TcpStream> {
        TcpStream::connect(self.0).await
    }

    async fn ping(&self, stream: &mut TcpStream) -> io::Result<()> {
        echo(stream, 0).await.map(drop)
    }

    async fn close(&self, mut stream: TcpStream, reason: CloseReason) {
        if reason.may_answer() && stream.shutdown().await.is_ok() {
            _ = stream.read_u8().await; // Ends when the server hangs up too.
        }
    }

    fn on_error(&self, _: &mut TcpStream, _: &io::Error) -> millpond::Condition {
        millpond::Condition::Broken
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let clients = Arc::<Clients>::default();
    let (address, server) = start_server(([127, 0, 0, 1], 0).into(), &clients).await?;
    let pool = Pool::builder(Echo(address))
        .name("tour")
        .max_size(50)
        .min_size(2)
        .idle_timeout(Duration::from_secs(1))
        .build()?;

    let started = Instant::now();
    let show = |event: &str| {
        println!("{:4.1}s  {event:<14} {}", started.elapsed().as_secs_f32(), pool.stats())
    };
    let watch = async |event: &str, ticks| {
        for _ in 0..ticks {
            sleep(Duration::from_millis(250)).await;
            show(event);
        }
    };

    let mut callers: JoinSet<u64> = (0..CALLERS).map(|id| caller(pool.clone(), id)).collect();
    watch("under load", 2).await;
    server.abort();
    watch("server killed", 2).await;
    if let Err(error) = pool.acquire_within(Duration::from_millis(50)).await {
        println!("       an impatient caller hears: {error}");
    }
    start_server(address, &clients).await?;
    let mut retries = 0;
    while !callers.is_empty() {
        watch("server back", 1).await;
        while let Some(failures) = callers.try_join_next() {
            retries += failures?;
        }
    }
    while pool.stats().size > 2 {
        watch("at rest", 1).await;
    }

    println!("\n{}\n", pool.report());
    pool.close().await;
    println!("{} calls were answered, {retries} of them on a second try", CALLERS * CALLS_EACH);
    println!("the server's peak was {} connections, of 50 allowed", clients.peak.load(SeqCst));
    Ok(())
}

/// Makes its calls, repeating any that the crash broke, and returns how many those were.
async fn caller(pool: Pool<Echo>, id: u64) -> u64 {
    let mut retries = 0;
    for number in id * CALLS_EACH..(id + 1) * CALLS_EACH {
        loop {
            match pool.run(async |stream| echo(stream, number).await).await {
                Ok(answer) => break assert_eq!(answer, number),
                Err(_) => retries += 1,
            }
        }
    }
    retries
}

#[derive(Default)]
struct Clients {
    /// Each connection holds a clone.
    tokens: Arc<()>,
    peak: AtomicUsize,
}

/// Aborting the returned task drops the listener and all of its connections.
async fn start_server(
    address: SocketAddr,
    clients: &Arc<Clients>,
) -> io::Result<(SocketAddr, JoinHandle<()>)> {
    let (listener, clients) = (TcpListener::bind(address).await?, clients.clone());
    let address = listener.local_addr()?;
    let server = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            let token = clients.tokens.clone();
            clients.peak.fetch_max(Arc::strong_count(&token) - 1, SeqCst);
            connections.spawn(async move {
                while let Ok(number) = stream.read_u64().await {
                    sleep(Duration::from_millis(5)).await;
                    _ = stream.write_u64(number).await;
                }
                drop(token);
            });
        }
    });
    Ok((address, server))
}
