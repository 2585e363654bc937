//! Stops an abandoned statement. Closing its socket does not; only `KILL` from another session does.

use std::time::Duration;

use millpond::Timer;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Result};

/// A session's id, which means something only to one run of one server.
#[derive(Debug)]
pub(crate) struct Identity {
    id: u64,
    server_run: Vec<u8>,
}

/// `UUID_SHORT` starts with the server's id and start time, and `UUID` ends in bits that it draws
/// once for each run. Should either change within a run, the `KILL` is skipped: the safe side.
const IDENTIFY: &str = "SELECT CONNECTION_ID(), CONCAT_WS(' ', @@hostname, @@port, UUID_SHORT() >> 24, RIGHT(UUID(), 17)) LIMIT 1";

impl Identity {
    /// `None` if the server, or a proxy before it, cannot say.
    pub(crate) async fn of(conn: &mut Conn) -> Result<Option<Self>> {
        match conn.query_first(IDENTIFY).await {
            Ok(row) => Ok(row
                .and_then(|row| mysql_async::from_row_opt(row).ok())
                .map(|(id, server_run)| Self { id, server_run })),
            Err(Error::Server(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Ends the session, and waits until it is gone. Checking and killing on one connection
    /// leaves no gap for a restart.
    pub(crate) async fn kill(&self, killer: &mut Conn) -> Result<()> {
        if Self::of(killer).await?.is_none_or(|own| own.server_run != self.server_run) {
            return Ok(());
        }
        let (mut timer, mut pause) = (Timer::new(), Duration::from_millis(1));
        // It fails with "unknown thread" once the session has rolled back and left.
        while killer.query_drop(format!("KILL {}", self.id)).await.is_ok() {
            timer.timeout(pause, std::future::pending::<()>()).await;
            pause = Duration::from_millis(100).min(pause * 2);
        }
        Ok(())
    }
}
