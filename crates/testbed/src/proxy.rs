use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};

/// A loopback TCP proxy that counts round trips, and cuts, delays or silences connections.
/// It has a thread of its own, so it works whatever the test runs on.
pub struct Proxy {
    port: u16,
    wires: Arc<Wires>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Wires {
    target: AtomicU16,
    accepted: AtomicUsize,
    open: AtomicUsize,
    round_trips: AtomicUsize,
    bytes_sent: AtomicUsize,
    faults: watch::Sender<Faults>,
}

/// Connections are numbered as they come.
#[derive(Clone, Copy, Default)]
struct Faults {
    cut_below: usize,
    silent_below: usize,
    delay: Duration,
}

impl Proxy {
    /// Forwards to a loopback port.
    pub fn to(target: u16) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (_stop, stopped) = oneshot::channel();
        let wires = Arc::new(Wires { target: target.into(), ..Wires::default() });
        let proxy =
            Self { port: listener.local_addr().unwrap().port(), wires: wires.clone(), _stop };
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(accept(listener, wires));
            _ = runtime.block_on(stopped);
        });
        proxy
    }

    /// The port to connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A server's URL, changed to lead through the proxy.
    pub fn url(&self, direct: &str) -> String {
        let port = |port: u16| format!(":{port}");
        direct.replace(&port(self.wires.target.load(SeqCst)), &port(self.port))
    }

    /// Sends new connections to another loopback port.
    pub fn redirect(&self, target: u16) {
        self.wires.target.store(target, SeqCst);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.wires.faults.send_modify(|faults| faults.cut_below = self.accepted());
    }

    /// Drops all bytes on the connections that are open now.
    pub fn silence(&self) {
        self.wires.faults.send_modify(|faults| faults.silent_below = self.accepted());
    }

    /// Holds all bytes for this long, each way.
    pub fn delay(&self, delay: Duration) {
        self.wires.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Connections so far.
    pub fn accepted(&self) -> usize {
        self.wires.accepted.load(SeqCst)
    }

    /// Connections open now.
    pub fn open(&self) -> usize {
        self.wires.open.load(SeqCst)
    }

    /// How often a client has spoken first, or after the server.
    pub fn round_trips(&self) -> usize {
        self.wires.round_trips.load(SeqCst)
    }

    /// How much the clients have sent.
    pub fn bytes_sent(&self) -> usize {
        self.wires.bytes_sent.load(SeqCst)
    }
}

async fn accept(listener: std::net::TcpListener, wires: Arc<Wires>) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (client, _) = listener.accept().await?;
        let (wires, number) = (wires.clone(), wires.accepted.fetch_add(1, SeqCst));
        tokio::spawn(async move {
            wires.open.fetch_add(1, SeqCst);
            _ = relay(client, number, &wires).await;
            wires.open.fetch_sub(1, SeqCst);
        });
    }
}

async fn relay(mut client: TcpStream, number: usize, wires: &Wires) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", wires.target.load(SeqCst))).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let answered = AtomicBool::new(true);
    let asks = |length| {
        wires.round_trips.fetch_add(answered.swap(false, SeqCst).into(), SeqCst);
        wires.bytes_sent.fetch_add(length, SeqCst);
    };
    let mut faults = wires.faults.subscribe();
    tokio::select! {
        biased;
        _ = faults.wait_for(|faults| number < faults.cut_below) => Ok(()),
        ended = forward(from_client, to_server, number, wires, asks) => ended,
        ended = forward(from_server, to_client, number, wires, |_| answered.store(true, SeqCst)) => ended,
    }
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    number: usize,
    wires: &Wires,
    on_bytes: impl Fn(usize),
) -> io::Result<()> {
    let mut buffer = vec![0; 32 * 1024];
    while let length @ 1.. = from.read(&mut buffer).await? {
        on_bytes(length);
        let faults = *wires.faults.borrow();
        if !faults.delay.is_zero() {
            tokio::time::sleep(faults.delay).await;
        }
        if number >= faults.silent_below {
            to.write_all(&buffer[..length]).await?;
        }
    }
    Ok(())
}
