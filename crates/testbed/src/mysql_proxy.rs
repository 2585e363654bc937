use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Stands in for a proxy that speaks MySQL, in front of a real server. It has the rules of
/// ProxySQL or Vitess that matter to a pool, as read from their source.
pub struct MySqlProxy {
    port: u16,
    queries: Arc<Mutex<Vec<String>>>,
}

/// Whose rules a [`MySqlProxy`] has.
#[derive(Clone, Copy, PartialEq)]
pub enum Imitating {
    /// Numbers its clients by itself, and refuses a `USE` with more after it.
    ProxySql,
    /// Knows only the bare `COMMIT` and `ROLLBACK`, and acknowledges a reset without making it.
    Vitess,
}

const QUERY: u8 = 0x03;
const RESET: u8 = 0x1f;

impl MySqlProxy {
    /// Forwards to a loopback port, for as long as the process runs.
    pub fn to(target: u16, rules: Imitating) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), queries: Arc::default() };
        let queries = proxy.queries.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let queries = queries.clone();
                std::thread::spawn(move || relay(client, target, rules, &queries));
            }
        });
        proxy
    }

    /// The port to connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Every text that clients have sent.
    pub fn queries(&self) -> Vec<String> {
        self.queries.lock().unwrap().clone()
    }
}

fn relay(
    mut client: TcpStream,
    target: u16,
    rules: Imitating,
    queries: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target))?;
    client.set_nodelay(true)?;
    let (_, mut greeting) = read_packet(&mut server)?;
    if rules == Imitating::ProxySql {
        // The id follows the server's version, which ends in a zero byte.
        let id = greeting.iter().position(|&byte| byte == 0).unwrap() + 1;
        greeting[id + 2] += 1;
    }
    write_packet(&mut client, 0, &greeting)?;
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || {
        (io::copy(&mut from_server, &mut to_client), to_client.shutdown(Shutdown::Both))
    });

    while let Ok((sequence, packet)) = read_packet(&mut client) {
        let command = packet.first().copied().filter(|_| sequence == 0);
        let text = String::from_utf8_lossy(packet.get(1..).unwrap_or_default()).into_owned();
        let is_refused = match rules {
            Imitating::ProxySql => text.contains("USE ") && text.contains(';'),
            Imitating::Vitess => text.contains("COMMIT AND") || text.contains("ROLLBACK AND"),
        };
        queries.lock().unwrap().extend((command == Some(QUERY)).then_some(text));
        match command {
            Some(QUERY) if is_refused => {
                write_packet(&mut client, 1, b"\xff\x28\x04#42000syntax error")?
            }
            Some(RESET) if rules == Imitating::Vitess => {
                write_packet(&mut client, 1, &[0, 0, 0, 2, 0, 0, 0])?
            }
            _ => write_packet(&mut server, sequence, &packet)?,
        }
    }
    server.shutdown(Shutdown::Both)
}

fn read_packet(from: &mut TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let mut body = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
    from.read_exact(&mut body).map(|()| (header[3], body))
}

fn write_packet(to: &mut TcpStream, sequence: u8, body: &[u8]) -> io::Result<()> {
    let header = (body.len() as u32 | u32::from(sequence) << 24).to_le_bytes();
    to.write_all(&[&header, body].concat())
}
