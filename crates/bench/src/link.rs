//! A link with a round trip of some milliseconds. The testbed's proxy sleeps in whole milliseconds and
//! holds one piece at a time; this one keeps many in flight, as a wire does.
//!
//! A wire takes no processor time from its two ends, so this wakes as few threads as it can: all of
//! the delay is on the way to the server, and one thread keeps the time for every connection.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// `url`, changed to reach its loopback `port` over a link that lasts as long as the process.
pub fn through_link(url: &str, port: u16, milliseconds: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = listener.local_addr().unwrap().port();
    let round_trip = Duration::from_millis(milliseconds);
    let (wire, in_flight) = mpsc::channel::<(Instant, Arc<TcpStream>, Vec<u8>)>();
    thread::spawn(move || {
        for (due, server, piece) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            deliver(&server, &piece);
        }
    });
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap).map(Arc::new) {
            let (server, wire) =
                (Arc::new(TcpStream::connect(("127.0.0.1", port)).unwrap()), wire.clone());
            let (to_server, to_client) = (server.clone(), client.clone());
            carry(client, move |piece| {
                _ = wire.send((Instant::now() + round_trip, to_server.clone(), piece.into()));
            });
            carry(server, move |piece| deliver(&to_client, piece));
        }
    });
    url.replace(&format!(":{port}"), &format!(":{near}"))
}

/// Passes on each piece that arrives, and an empty one at the end.
fn carry(from: Arc<TcpStream>, pass_on: impl Fn(&[u8]) + Send + 'static) {
    from.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
            pass_on(&buffer[..length]);
        }
        pass_on(&[]);
    });
}

fn deliver(mut to: &TcpStream, piece: &[u8]) {
    _ = if piece.is_empty() { to.shutdown(Shutdown::Write) } else { to.write_all(piece) };
}
