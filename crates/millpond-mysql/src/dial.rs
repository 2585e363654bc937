//! Picks the server among the hosts, and connects.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millpond::Resource;
use millpond::Timer;
use millpond_driver::Role;
use mysql_async::{Conn, Error, IoError, Opts, OptsBuilder, Result};

use crate::error::other;
use crate::kill::Identity;
use crate::session::Baseline;
use crate::{Connection, MySql};

/// How long a host has to answer before the next is tried beside it. A host that is down often
/// says nothing, and would use up all of `create_timeout`.
const HEAD_START: Duration = Duration::from_millis(300);

impl MySql {
    pub(crate) async fn connect(&self) -> Result<Connection> {
        if self.hosts.len() == 1 {
            return self.open(0).await;
        }
        let (mut timer, mut attempts, mut failures) =
            (Timer::new(), FuturesUnordered::new(), Vec::new());
        let mut untried = 0..self.hosts.len();
        loop {
            attempts
                .extend(untried.next().map(|host| async move { (host, self.open(host).await) }));
            match timer.timeout(HEAD_START, attempts.next()).await {
                None => {}
                Some(None) => return Err(self.summarize(failures)),
                Some(Some((host, Err(error)))) => failures.push((host, Some(error))),
                Some(Some((_, Ok(connection))))
                    if connection.is_writable() || self.failover.role == Role::Replica =>
                {
                    return Ok(connection);
                }
                Some(Some((host, Ok(_)))) => failures.push((host, None)),
            }
        }
    }

    /// One error for all hosts. `None` stands for a host that is read-only.
    fn summarize(&self, mut failures: Vec<(usize, Option<Error>)>) -> Error {
        let is_hopeless = |(_, error): &(_, Option<Error>)| {
            error.as_ref().is_some_and(|error| self.is_permanent(error))
        };
        if failures.iter().all(is_hopeless)
            && let Some((_, Some(error))) = failures.pop()
        {
            return error;
        }
        failures.sort_by_key(|(host, _)| *host);
        let accounts = failures.iter().map(|(host, error)| match error {
            Some(Error::Io(IoError::Io(named))) => named.to_string(),
            Some(error) => format!("{}: {error}", address(&self.hosts[*host])),
            None => format!("{}: read-only", address(&self.hosts[*host])),
        });
        other(format!("no host will do: {}", accounts.collect::<Vec<_>>().join("; ")))
    }

    async fn open(&self, host: usize) -> Result<Connection> {
        let mut conn = self.log_in(host).await?;
        let identity = Identity::of(&mut conn).await?;
        let baseline = Baseline::establish(&mut conn, self.setup.clone()).await?;
        self.failover.connected(baseline.probe.writable);
        Ok(Connection::new(conn, host, identity, baseline))
    }

    pub(crate) async fn log_in(&self, host: usize) -> Result<Conn> {
        let mut opts = self.hosts[host].clone();
        if let Some(provider) = &self.provider {
            let login = provider.ask().await?;
            let user = login.user.or(opts.user().map(Into::into));
            opts = OptsBuilder::from_opts(opts).user(user).pass(Some(login.password)).into();
        }
        Conn::new(opts).await.map_err(|error| match error {
            Error::Io(IoError::Io(error)) => {
                io::Error::new(error.kind(), format!("{}: {error}", address(&self.hosts[host])))
                    .into()
            }
            error => error,
        })
    }
}

pub(crate) fn address(opts: &Opts) -> String {
    opts.socket()
        .map_or_else(|| format!("{}:{}", opts.ip_or_hostname(), opts.tcp_port()), Into::into)
}
