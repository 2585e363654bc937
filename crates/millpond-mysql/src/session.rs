//! Sets a session up, and makes it like a new one again.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Result, Row};

use crate::error::other;
use crate::sql::Dialect;

/// What a new session was like, and how it got there.
pub(crate) struct Baseline {
    pub(crate) probe: Probe,
    /// Undoes what the protocol's reset keeps (the database) or gets wrong (the character set).
    restore: String,
    /// The server runs this at login, but not after a reset.
    init_connect: Option<Vec<u8>>,
    setup: Arc<[String]>,
}

pub(crate) struct Probe {
    database_and_login: [Option<Vec<u8>>; 2],
    character_sets: [Option<String>; 3],
    init_connect: Vec<u8>,
    pub(crate) dialect: Dialect,
    pub(crate) autocommit: bool,
    pub(crate) writable: bool,
}

/// The comments run only on servers that have roles.
const PROBE: &str = "SELECT DATABASE(), CONCAT_WS(' ', CURRENT_USER(), /*!80000 CURRENT_ROLE(), */ /*M!100005 CURRENT_ROLE(), */ ''), \
    @@character_set_client, @@character_set_results, @@collation_connection, @@init_connect, \
    @@sql_mode, CONCAT(@@autocommit), CONCAT(@@read_only), '' /*M! 'MariaDB' */ LIMIT 1";

impl Baseline {
    pub(crate) async fn establish(conn: &mut Conn, setup: Arc<[String]>) -> Result<Self> {
        run_all(conn, &setup).await?;
        let mut probe = Probe::take(conn, "").await?;
        let script = std::mem::take(&mut probe.init_connect);
        let init_connect =
            if script.is_empty() || is_administrator(conn).await? { None } else { Some(script) };

        let mut restore = String::new();
        if let Some(name) = conn.opts().db_name() {
            restore += if name.is_ascii() { "" } else { "SET NAMES utf8mb4; " };
            restore += &format!("USE `{}`; ", name.replace('`', "``"));
        }
        let [client, results, collation] = probe
            .character_sets
            .each_ref()
            .map(|name| name.as_ref().map_or("NULL".into(), |name| format!("'{name}'")));
        restore += &format!(
            "SET character_set_client = {client}, character_set_results = {results}, collation_connection = {collation};"
        );
        Ok(Self { probe, restore, init_connect, setup })
    }

    /// Resets the session, and says whether it now equals a new one. It does not if it has
    /// another user or role, or a database where it had none.
    pub(crate) async fn renew(&mut self, conn: &mut Conn) -> Result<bool> {
        if !conn.reset().await? {
            conn.change_user(Default::default()).await?;
        }
        let callback = conn.opts().after_connect();
        let probe = if self.setup.is_empty() && self.init_connect.is_none() && callback.is_none() {
            Probe::take(conn, &self.restore).await?
        } else {
            conn.query_drop(&self.restore).await?;
            if let Some(script) = &self.init_connect {
                conn.query_drop(script).await?;
            }
            if let Some(callback) = callback {
                callback(conn).await?;
            }
            run_all(conn, &self.setup).await?;
            Probe::take(conn, "").await?
        };
        let is_like_new = probe.database_and_login == self.probe.database_and_login;
        // A reset takes up the server's current defaults, as a new session would.
        self.probe = probe;
        Ok(is_like_new)
    }
}

impl Probe {
    /// Runs `first` and the probe in one round trip.
    async fn take(conn: &mut Conn, first: &str) -> Result<Self> {
        let mut results = conn.query_iter(format!("{first}{PROBE}")).await?;
        let mut rows: Vec<Row> = results.collect().await?;
        while rows.is_empty() && !results.is_empty() {
            rows = results.collect().await?;
        }
        results.drop_result().await?;
        // Any other reply means that raw access has left the stream out of step.
        rows.pop()
            .and_then(Self::read)
            .ok_or_else(|| other("the server's reply does not match the request"))
    }

    fn read(row: Row) -> Option<Self> {
        type Text = Option<String>;
        let (
            database,
            role,
            client,
            results,
            collation,
            init_connect,
            mode,
            autocommit,
            read_only,
            brand,
        ): (_, _, Text, Text, Text, Option<Vec<u8>>, Text, String, String, Text) =
            mysql_async::from_row_opt(row).ok()?;
        let is_off = |value: &str| matches!(value, "0" | "OFF");
        Some(Self {
            dialect: Dialect::new(
                brand.as_deref() == Some("MariaDB"),
                &mode.unwrap_or_default(),
                client.as_ref()?,
            ),
            database_and_login: [database, role],
            character_sets: [client, results, collation],
            init_connect: init_connect.unwrap_or_default(),
            autocommit: !is_off(&autocommit),
            writable: is_off(&read_only),
        })
    }
}

async fn run_all(conn: &mut Conn, queries: &[String]) -> Result<()> {
    for query in queries {
        conn.query_drop(query).await?;
    }
    Ok(())
}

/// The server spares these accounts `init_connect`.
async fn is_administrator(conn: &mut Conn) -> Result<bool> {
    let grants: Vec<Vec<u8>> = conn.query("SHOW GRANTS").await?;
    Ok(grants.iter().any(|grant| {
        let grant = String::from_utf8_lossy(grant).replace('_', " ");
        let global = grant.split_once(" ON *.* TO ").map_or("", |(rights, _)| rights);
        ["ALL PRIVILEGES", "SUPER", "CONNECTION ADMIN"].iter().any(|right| global.contains(right))
    }))
}
