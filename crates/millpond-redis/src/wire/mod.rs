//! A socket and its buffers. Whoever waits for a reply drives it, so there is no task between
//! a borrower and the server.

mod dial;
mod handshake;
pub(crate) mod resp;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use millpond_driver::{Follower, Stream};
use redis::{Cmd, RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::error::in_doubt;
pub(crate) use dial::{dial, open};
pub(crate) use handshake::{Greeting, Identity, Mode};
use resp::Decoder;

const READ_SIZE: usize = 16 * 1024;
/// A buffer that has grown past this is given back as soon as it is empty.
const LARGEST_KEPT: usize = 256 * 1024;

pub(crate) struct Wire {
    stream: Stream,
    follower: Follower,
    /// Whether the socket may move to the runtime of whoever polls it.
    pub(crate) may_follow: bool,
    output: Vec<u8>,
    written: usize,
    is_write_blocked: bool,
    input: BytesMut,
    decoder: Decoder,
    /// Bytes read so far.
    pub(crate) received: u64,
    /// Changes whenever the other end shows life: it sends bytes, or takes some from a full socket.
    pub(crate) progress: u64,
}

impl Wire {
    fn new(stream: Stream, max_reply_size: usize) -> Self {
        Self {
            stream,
            follower: Follower::default(),
            may_follow: false,
            output: Vec::new(),
            written: 0,
            is_write_blocked: false,
            input: BytesMut::new(),
            decoder: Decoder::new(max_reply_size),
            received: 0,
            progress: 0,
        }
    }

    /// Queues bytes, which go out when the wire is next polled.
    pub(crate) fn queue(&mut self, bytes: Vec<u8>) {
        if self.output.is_empty() && bytes.len() > self.output.capacity() {
            self.output = bytes;
            return;
        }
        // Or a wire that never quite catches up would keep all that it ever sent.
        if self.written > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        self.output.extend_from_slice(&bytes);
    }

    /// Sends the driver's own commands, in one round trip, while no reply is owed.
    pub(crate) async fn ask<const N: usize>(
        &mut self,
        commands: [Cmd; N],
    ) -> RedisResult<[Value; N]> {
        commands.iter().for_each(|command| self.queue(command.get_packed_command()));
        let mut replies = [const { Value::Nil }; N];
        for reply in &mut replies {
            *reply = self.reply().await?;
        }
        Ok(replies)
    }

    pub(crate) fn reply(&mut self) -> impl Future<Output = RedisResult<Value>> + Unpin {
        poll_fn(|cx| self.poll_reply(cx))
    }

    /// Writes and reads at once: a long pipeline would otherwise fill both directions and stop.
    pub(crate) fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Value>> {
        let followed = self.follower.follow(&mut self.stream, self.may_follow);
        followed.map_err(|error| in_doubt(error.kind(), error))?;
        match (self.poll_send(cx), self.poll_receive(cx)) {
            // A server that hangs up may first have said why.
            (Poll::Ready(Err(error)), Poll::Pending) => {
                Poll::Ready(Err(in_doubt(error.kind(), error)))
            }
            (_, reply) => reply,
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Value>> {
        loop {
            match self.decoder.decode(&mut self.input)? {
                Some(Value::Push { .. }) => continue,
                Some(reply) => return Poll::Ready(Ok(reply)),
                None => {}
            }
            let read = if let Some((bytes, missing)) = self.decoder.long_string() {
                pin!(self.stream.read_buf(&mut bytes.limit(missing))).poll(cx)
            } else {
                if self.input.capacity() - self.input.len() < READ_SIZE / 4 {
                    self.input.reserve(READ_SIZE);
                }
                pin!(self.stream.read_buf(&mut self.input)).poll(cx)
            };
            let count = ready!(read).map_err(|error| in_doubt(error.kind(), error))?;
            if count == 0 {
                let closed = "the server closed the connection";
                return Poll::Ready(Err(in_doubt(io::ErrorKind::UnexpectedEof, closed)));
            }
            self.received += count as u64;
            self.progress += 1;
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.output.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.written < self.output.len() {
            let was_blocked = std::mem::replace(&mut self.is_write_blocked, true);
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
            self.is_write_blocked = false;
            self.progress += u64::from(was_blocked);
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.output.clear();
        self.written = 0;
        if self.output.capacity() > LARGEST_KEPT {
            self.output = Vec::new();
        }
        Poll::Ready(Ok(()))
    }

    /// Whether the kernel has all that was queued.
    pub(crate) fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    /// Whether nothing has been read that nobody asked for.
    pub(crate) fn is_drained(&self) -> bool {
        self.input.is_empty() && self.decoder.is_between_values()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.stream.is_open()
    }

    /// Makes the server hang up. A reply that it has already sent can still be read.
    pub(crate) fn stop_sending(&self) {
        _ = self.stream.socket().shutdown(std::net::Shutdown::Write);
    }
}
