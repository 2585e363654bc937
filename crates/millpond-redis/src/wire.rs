//! A socket and its buffers. Whoever waits for a reply drives it, so there is no task between
//! a borrower and the server.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use redis::{RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::errors::io_error;
use crate::resp::Decoder;
use millpond_driver::Stream;

const READ_SIZE: usize = 16 * 1024;

pub(crate) struct Wire {
    stream: Stream,
    output: Vec<u8>,
    written: usize,
    input: BytesMut,
    decoder: Decoder,
}

impl Wire {
    pub(crate) fn new(stream: Stream) -> Self {
        Self {
            stream,
            output: Vec::new(),
            written: 0,
            input: BytesMut::new(),
            decoder: Decoder::default(),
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

    /// Writes and reads at once: a long pipeline would otherwise fill both directions and stop.
    pub(crate) fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Value>> {
        if let Poll::Ready(Err(error)) = self.poll_send(cx) {
            return Poll::Ready(Err(error.into()));
        }
        loop {
            match self.decoder.decode(&mut self.input)? {
                Some(Value::Push { .. }) => continue,
                Some(reply) => return Poll::Ready(Ok(reply)),
                None => {}
            }
            if self.input.capacity() - self.input.len() < READ_SIZE / 4 {
                self.input.reserve(READ_SIZE);
            }
            if ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))? == 0 {
                let closed = "the server closed the connection; the command may have run";
                return Poll::Ready(Err(io_error(io::ErrorKind::UnexpectedEof, closed)));
            }
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.output.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.written < self.output.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.output.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    /// Whether nothing has been read that nobody asked for.
    pub(crate) fn is_drained(&self) -> bool {
        self.input.is_empty() && self.decoder.is_between_values()
    }

    /// Whether the socket is open and silent. It asks the kernel, since the runtime may not have
    /// heard of a close yet.
    pub(crate) fn is_open(&self) -> bool {
        self.stream.is_open()
    }

    /// Gives back the memory that one large value claimed.
    pub(crate) fn trim(&mut self) {
        self.output.shrink_to(READ_SIZE);
        if self.input.is_empty() && self.input.try_reclaim(4 * READ_SIZE) {
            self.input = BytesMut::new();
        }
    }
}
