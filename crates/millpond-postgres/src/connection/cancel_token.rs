//! Stops a statement whose caller goes on waiting for it.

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
pub struct CancelToken(watch::Sender<bool>);

impl CancelToken {
    /// Stops the call in progress, if there is one and it goes on for another 200 ms. That call then
    /// fails with `SqlState::QUERY_CANCELED`, and its connection is kept.
    pub fn cancel_query(&self) {
        self.0.send_replace(true);
    }
}

impl Connection {
    /// Gives a way to stop this lease's calls from elsewhere, and learn how they ended. Dropping a
    /// call stops it too.
    pub fn cancel_token(&mut self) -> CancelToken {
        let link = self.link();
        link.lease.is_used = true;
        CancelToken(link.line.is_cancelled.get_or_insert_default().clone())
    }
}
