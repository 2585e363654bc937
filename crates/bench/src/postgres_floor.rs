//! The limit for any pool that cleans as millpond does: a socket for each task, which sends the
//! cleaning and a read as one request, with no client and no pool.

use bytes::{BufMut, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Entrant, On, TOKIO};
use crate::postgres::{READ, ROWS};

const CLEANING: [&str; 9] = [
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ALL",
    "CLOSE ALL",
    "UNLISTEN *",
    "SELECT pg_catalog.pg_advisory_unlock_all()",
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
    "COMMIT",
];
const READY: &[u8] = b"Z\0\0\0\x05I";

pub fn bare_sockets(url: &str, load: (On, usize)) -> Entrant {
    let port = url.parse::<millpond_postgres::tokio_postgres::Config>().unwrap().get_ports()[0];
    let sockets = (0..load.1).map(|_| TOKIO.block_on(connect(port)));
    Entrant::each_with("", load, sockets.collect(), |mut socket, count| {
        Box::pin(async move {
            let mut cleaning = BytesMut::new();
            (0..CLEANING.len()).for_each(|step| run(&step.to_string(), None, &mut cleaning));
            for _ in 0..count {
                let (id, mut request) = (fastrand::i64(0..ROWS), cleaning.clone());
                run("read", Some(id), &mut request);
                frontend::sync(&mut request);
                let reply = exchange(&mut socket, &request).await;
                assert!(reply.windows(8).rev().any(|it| it == (id * 2).to_be_bytes()));
            }
            socket
        })
    })
}

async fn connect(port: u16) -> TcpStream {
    let (mut socket, mut request) =
        (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), BytesMut::new());
    frontend::startup_message([("user", "postgres")], &mut request).unwrap();
    exchange(&mut socket, &request.split()).await;
    for (step, sql) in CLEANING.iter().enumerate() {
        frontend::parse(&step.to_string(), sql, [], &mut request).unwrap();
    }
    frontend::parse("read", READ, [], &mut request).unwrap();
    frontend::sync(&mut request);
    exchange(&mut socket, &request).await;
    socket
}

fn run(name: &str, id: Option<i64>, request: &mut BytesMut) {
    let encode = |id, bytes: &mut BytesMut| {
        bytes.put_i64(id);
        Ok(IsNull::No)
    };
    assert!(frontend::bind("", name, [1], id, encode, [1], request).is_ok());
    frontend::execute("", 0, request).unwrap();
}

async fn exchange(socket: &mut TcpStream, request: &[u8]) -> Vec<u8> {
    socket.write_all(request).await.unwrap();
    let mut reply = Vec::with_capacity(512);
    while !reply.ends_with(READY) {
        assert!(socket.read_buf(&mut reply).await.unwrap() > 0);
    }
    reply
}
