use std::ops::{Deref, DerefMut};

use futures::FutureExt;
use mysql_async::Conn;

/// A `Conn` that closes when it is dropped. The client's own drop starts a task that keeps the
/// socket open until all pending rows have come.
pub(super) struct Socket(Option<Conn>);

impl Socket {
    pub(super) fn new(conn: Conn) -> Self {
        Self(Some(conn))
    }

    pub(super) async fn close(mut self) {
        if let Some(conn) = self.0.take() {
            _ = conn.disconnect().await;
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // One poll is enough to say goodbye on an idle socket.
        self.0.take().and_then(|conn| conn.disconnect().now_or_never());
    }
}

impl Deref for Socket {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        self.0.as_ref().expect("taken only to close it")
    }
}

impl DerefMut for Socket {
    fn deref_mut(&mut self) -> &mut Conn {
        self.0.as_mut().expect("taken only to close it")
    }
}
