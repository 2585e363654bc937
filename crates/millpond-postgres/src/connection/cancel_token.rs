//! Stops a statement whose caller goes on waiting for it.

use std::time::Instant;

use tokio::sync::watch;

use super::Connection;

/// Lets another task or thread stop the call that one lease is waiting for. Once that lease has
/// ended it does nothing, so it cannot hit another borrower.
///
/// ```no_run
/// # async fn demo(pool: millpond_postgres::PostgresPool, pressed: impl Future + Send + 'static) -> millpond_postgres::Result<()> {
/// let mut lease = pool.acquire().await?;
/// let token = lease.cancel_token();
/// tokio::spawn(async move {
///     pressed.await;
///     token.cancel_query();
/// });
/// lease.batch_execute("REFRESH MATERIALIZED VIEW report").await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct CancelToken(pub(super) watch::Sender<Cancel>);

/// How far the cancelling of the call in progress has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Cancel {
    #[default]
    No,
    Asked(Instant),
    Sent,
}

impl CancelToken {
    /// Stops the call or the stream in progress, if there is one. Unless that ends within about 200 ms, it
    /// fails with the code `SqlState::QUERY_CANCELED`. The lease can go on, except where the statement ends
    /// just as a pooler is passing the request on.
    pub fn cancel_query(&self) {
        self.0.send_replace(Cancel::Asked(Instant::now()));
    }
}

impl Connection {
    /// Gives a way to stop this lease's calls from elsewhere, and learn how they ended. Dropping a
    /// call stops it too.
    pub fn cancel_token(&mut self) -> CancelToken {
        let link = self.link();
        link.lease.is_used = true;
        link.line.token.get_or_insert_with(|| CancelToken(watch::Sender::default())).clone()
    }
}
