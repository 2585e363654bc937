//! The client's connection, as the driver holds it and as a borrower may reach it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures::FutureExt;
use mysql_async::{ChangeUserOpts, Conn, Result};

use crate::session::Baseline;

/// The client's own [`Conn`], from [`Connection::raw`](crate::Connection::raw). It derefs to that,
/// and keeps the password out of `Debug`.
pub struct Raw {
    pub(super) socket: Socket,
    pub(super) baseline: Arc<Baseline>,
}

impl Raw {
    /// As [`Conn::reset`], and then runs the set-up queries again.
    pub async fn reset(&mut self) -> Result<bool> {
        let was_reset = self.socket.reset().await?;
        if was_reset {
            self.baseline.set_up_again(&mut self.socket).await?;
        }
        Ok(was_reset)
    }

    /// As [`Conn::change_user`], and then runs the set-up queries again.
    pub async fn change_user(&mut self, opts: ChangeUserOpts) -> Result<()> {
        self.socket.change_user(opts).await?;
        self.baseline.set_up_again(&mut self.socket).await
    }
}

impl Deref for Raw {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.socket
    }
}

impl DerefMut for Raw {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.socket
    }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Raw").field("id", &self.id()).finish_non_exhaustive()
    }
}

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
