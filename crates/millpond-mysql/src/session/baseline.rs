//! Sets a session up, learns what it is like, and makes it like that again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use millpond_driver::Ability;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Result, Row};

use super::grants::Grants;
use super::{Budget, Known, ask, bytes, text, unless_refused};
use crate::Error;
use crate::analysis::{Dialect, Kind, Traits, classify, variables};
use crate::config::Config;
use crate::error::other;

/// What a new session was like, and how it got there.
pub(crate) struct Baseline {
    /// `None` if the server, or a proxy before it, cannot say. No reset is trusted then.
    probe: Option<Probe>,
    /// `None` if a proxy numbers its clients apart from the server's sessions.
    pub(crate) identity: Option<Identity>,
    pub(crate) ability: Ability,
    /// The server records each session's statements, and a reset keeps them.
    pub(crate) keeps_history: bool,
    /// A bare `COMMIT` would begin another transaction, or hang up.
    chains: bool,
    pub(crate) statement_limit: usize,
    /// How long the server took to answer, at most.
    pub(crate) round_trip: Duration,
    /// The server runs this at login, but not after a reset.
    init_connect: Option<Vec<u8>>,
    /// What puts back the variables of the set-up, if setting those is all that it does.
    setup_undo: Option<Vec<String>>,
    config: Arc<Config>,
}

/// What can differ between a session and a new one, even after a reset.
#[derive(Clone, Default)]
pub(crate) struct Probe {
    pub(crate) database: Option<Vec<u8>>,
    login: Vec<u8>,
    set_character_sets: String,
    pub(crate) dialect: Dialect,
    pub(crate) autocommit: bool,
    pub(crate) is_read_only: bool,
    has_canary: bool,
}

/// A session's id, which means something only to one run of one server.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) id: u64,
    pub(crate) server: Vec<u8>,
    run: [Vec<u8>; 2],
}

/// What is known of one host's resets. Some proxies acknowledge a reset and keep the variables.
#[derive(Default)]
pub(crate) struct Resets {
    are_tested: AtomicBool,
    are_futile: AtomicBool,
}

/// The comments run only on servers that have roles.
const PROBE: &str = "SELECT DATABASE(), CONCAT_WS(' ', CURRENT_USER(), /*!80000 CURRENT_ROLE(), */ /*M!100005 CURRENT_ROLE(), */ ''), \
    @@character_set_client, @@character_set_results, @@collation_connection, \
    @@sql_mode, @@autocommit, @@read_only, '' /*M! 'MariaDB' */, @millpond_canary LIMIT 1";

/// Unlike `@@name`, this does not fail for a variable that the server lacks.
const VARIABLES: &str = "SHOW VARIABLES WHERE Variable_name IN ('completion_type', 'init_connect', \
    'innodb_force_recovery', 'innodb_read_only', 'max_prepared_stmt_count', 'optimizer_trace', \
    'profiling', 'transaction_read_only', 'tx_read_only', 'wsrep_dirty_reads', 'wsrep_on')";
const STATUS: &str =
    "SHOW GLOBAL STATUS WHERE Variable_name IN ('Prepared_stmt_count', 'wsrep_ready')";

/// What unseen code may have turned on. MariaDB goes on profiling for a statement after a reset, so
/// that comes second.
const HISTORY: [&str; 2] = [
    "SELECT 1 FROM information_schema.optimizer_trace LIMIT 1",
    "SELECT 1 FROM information_schema.profiling LIMIT 1",
];

impl Baseline {
    /// Runs the set-up queries, and then takes one round trip.
    pub(crate) async fn establish(
        conn: &mut Conn,
        config: Arc<Config>,
        budget: &Budget,
    ) -> crate::Result<Self> {
        run_all(conn, &config.setup).await.map_err(Error::SetUp)?;
        let asked = Instant::now();
        let answers = ask(conn, [VARIABLES, STATUS, Identity::QUERY, PROBE]).await;
        let round_trip = asked.elapsed();
        let [variables, status, identity, probe] = answers.map_err(Error::NotConnected)?;
        let facts: Vec<Row> = variables.into_iter().chain(status).flatten().collect();
        let find = |name: &str| facts.iter().find(|row| text(row, 0).eq_ignore_ascii_case(name));
        let fact = |name| find(name).map_or("", |row| text(row, 1));
        let probe = probe.and_then(Probe::read);

        let is_read_only = probe.as_ref().is_some_and(|probe| probe.is_read_only)
            || ["innodb_read_only", "transaction_read_only", "tx_read_only"]
                .map(fact)
                .contains(&"ON")
            || fact("innodb_force_recovery") >= "4";
        let ability = match (fact("wsrep_on"), fact("wsrep_ready"), fact("wsrep_dirty_reads")) {
            ("ON", "OFF", "ON") => Ability::Reads,
            ("ON", "OFF", _) => Ability::Nothing,
            _ if is_read_only => Ability::Reads,
            _ => Ability::Writes,
        };
        let statement_limit = fact("max_prepared_stmt_count").parse().unwrap_or(usize::MAX);
        budget.set(statement_limit, fact("Prepared_stmt_count").parse().unwrap_or(0));

        let mut init_connect = find("init_connect")
            .and_then(|row| bytes(row, 1))
            .filter(|it| !it.is_empty())
            .map(Vec::from);
        if init_connect.is_some() {
            // `SHOW VARIABLES` cuts a long value short.
            let answers = ask(conn, ["SHOW GRANTS", "SELECT @@init_connect LIMIT 1"]).await;
            let [grants, whole] =
                answers.map_err(Error::NotConnected)?.map(Option::unwrap_or_default);
            let is_spared = Grants::read(&grants).is_administrator();
            init_connect =
                whole.first().and_then(|row| bytes(row, 0)).filter(|_| !is_spared).map(Vec::from);
        }
        let is_seen = init_connect.is_none() && conn.opts().after_connect().is_none();
        Ok(Self {
            setup_undo: probe
                .as_ref()
                .filter(|_| is_seen)
                .and_then(|it| undoing(&config, it.dialect)),
            identity: Identity::read(identity, conn),
            ability,
            keeps_history: fact("profiling") == "ON"
                || fact("optimizer_trace").contains("enabled=on"),
            chains: !matches!(fact("completion_type"), "" | "NO_CHAIN"),
            statement_limit,
            round_trip,
            init_connect,
            probe,
            config,
        })
    }

    /// What the session was like when it was new. If unknown, every statement is dirty.
    pub(crate) fn probe(&self) -> Probe {
        let unknown = || Probe { dialect: Dialect::UNKNOWN, autocommit: true, ..Probe::default() };
        self.probe.clone().unwrap_or_else(unknown)
    }

    /// The words that end a transaction and do nothing more. Some proxies know only the bare ones.
    pub(crate) fn ending(&self, commits: bool) -> &'static str {
        match (commits, self.chains) {
            (true, false) => "COMMIT",
            (true, true) => "COMMIT AND NO CHAIN NO RELEASE",
            (false, false) => "ROLLBACK",
            (false, true) => "ROLLBACK AND NO CHAIN NO RELEASE",
        }
    }

    /// Whether a text may have several statements. A proxy has to parse each.
    pub(crate) fn can_batch(&self) -> bool {
        self.identity.is_some()
    }

    /// Joins statements into one text, if they may be.
    pub(crate) fn batched(&self, statements: &[&str]) -> Vec<String> {
        match self.can_batch() && !statements.is_empty() {
            true => vec![statements.join("; ")],
            false => statements.iter().map(|&sql| sql.into()).collect(),
        }
    }

    /// Resets a session whose statements had these traits. `None` if it does not equal a new one
    /// afterwards: it has another user or role, a database where it had none, or a history.
    pub(crate) async fn renew(
        &self,
        conn: &mut Conn,
        traits: Traits,
        resets: &Resets,
    ) -> Result<Option<Probe>> {
        let Some(new) = self.probe.as_ref().filter(|_| !resets.are_futile.load(Relaxed)) else {
            return Ok(None);
        };
        let is_test = !resets.are_tested.load(Relaxed);
        if is_test && unless_refused(conn.query_drop("SET @millpond_canary = 1").await)?.is_none() {
            return Ok(None);
        }
        match unless_refused(conn.reset().await)? {
            Some(true) => {}
            Some(false) => conn.change_user(Default::default()).await?,
            None => return Ok(None),
        }
        if traits.contains(Traits::OPAQUE)
            && ask(conn, HISTORY).await?.iter().flatten().any(|rows| !rows.is_empty())
        {
            return Ok(None);
        }
        // A reset keeps the database, and on MySQL loses its character set.
        let mut steps = Vec::new();
        let choose = conn.opts().db_name().map(|name| {
            steps.extend((!name.is_ascii()).then_some("SET NAMES utf8mb4"));
            format!("USE `{}`", name.replace('`', "``"))
        });
        steps.extend(choose.as_deref());
        steps.push(&new.set_character_sets);
        if self.has_set_up(conn) {
            run_all(conn, &self.batched(&std::mem::take(&mut steps))).await?;
            self.set_up(conn).await?;
        }
        steps.push(PROBE);
        let mut probe = None;
        for sql in self.batched(&steps) {
            probe = Probe::read(last_rows(conn, sql).await?);
        }
        // Any other reply means that raw access has left the stream out of step.
        let probe = probe.ok_or_else(|| other("the server's reply does not match the request"))?;
        if is_test {
            resets.are_futile.store(probe.has_canary, Relaxed);
            resets.are_tested.store(!probe.has_canary, Relaxed);
        }
        let is_like_new = (&probe.database, &probe.login) == (&new.database, &new.login);
        Ok((is_like_new && !probe.has_canary).then_some(probe))
    }

    /// Whether variables can be put back in the same text as another statement.
    pub(crate) fn can_put_back_in_passing(&self) -> bool {
        self.can_batch() && self.setup_undo.is_some()
    }

    /// The statements that put these variables back, or `None` if that takes a reset.
    pub(crate) fn putting_back(&self, undo: &[String]) -> Option<Vec<String>> {
        if undo.is_empty() {
            return Some(Vec::new());
        }
        let all = [undo, self.setup_undo.as_ref()?].concat().join(", ");
        Some([format!("SET {all}")].into_iter().chain(self.config.setup.iter().cloned()).collect())
    }

    /// Sets the session up after a reset that the borrower has made.
    pub(crate) async fn set_up_again(&self, conn: &mut Conn) -> Result<()> {
        if let Some(new) = &self.probe {
            conn.query_drop(&new.set_character_sets).await?;
        }
        self.set_up(conn).await
    }

    fn has_set_up(&self, conn: &Conn) -> bool {
        !self.config.setup.is_empty()
            || self.init_connect.is_some()
            || conn.opts().after_connect().is_some()
    }

    async fn set_up(&self, conn: &mut Conn) -> Result<()> {
        if let Some(script) = &self.init_connect {
            conn.query_drop(script).await?;
        }
        if let Some(callback) = conn.opts().after_connect() {
            callback(conn).await?;
        }
        run_all(conn, &self.config.setup).await
    }
}

impl Probe {
    fn read(mut rows: Vec<Row>) -> Option<Self> {
        let row = rows.pop().filter(|row| row.len() == 10)?;
        let is_on = |column| !matches!(text(&row, column), "0" | "OFF");
        let [client, results, collation] = [2, 3, 4].map(|column| match text(&row, column) {
            "" => "NULL".into(),
            name => format!("'{name}'"),
        });
        Some(Self {
            database: bytes(&row, 0).map(Vec::from),
            login: bytes(&row, 1)?.into(),
            // MySQL's reset moves the session to the server's own character set.
            set_character_sets: format!(
                "SET character_set_client = {client}, character_set_results = {results}, collation_connection = {collation}"
            ),
            dialect: Dialect::new(text(&row, 8) == "MariaDB", text(&row, 5), text(&row, 2)),
            autocommit: is_on(6),
            is_read_only: is_on(7),
            has_canary: bytes(&row, 9).is_some(),
        })
    }
}

impl Identity {
    /// `UUID_SHORT` starts with the server's id and start time, and `UUID` ends in bits that it
    /// draws once for each run.
    pub(crate) const QUERY: &str = "SELECT CONNECTION_ID(), CONCAT_WS(' ', @@hostname, @@port), \
        UUID_SHORT() >> 24, RIGHT(UUID(), 17) LIMIT 1";

    /// `None` where the ids differ, as a `KILL` would then hit another of the proxy's clients.
    pub(crate) fn read(rows: Option<Vec<Row>>, conn: &Conn) -> Option<Self> {
        let row = rows?.pop()?;
        let id: u64 = text(&row, 0).parse().ok()?;
        let (server, run) =
            (bytes(&row, 1)?.into(), [bytes(&row, 2)?.into(), bytes(&row, 3)?.into()]);
        (id as u32 == conn.id()).then_some(Self { id, server, run })
    }

    /// `None` if the two marks disagree. The first also moves after 2²⁴ calls of `UUID_SHORT`, and
    /// the second when the clock is set back.
    pub(crate) fn is_of_same_run(&self, other: &Self) -> Option<bool> {
        let [first, second] = [0, 1].map(|mark| self.run[mark] == other.run[mark]);
        (first == second).then_some(first)
    }
}

fn undoing(config: &Config, dialect: Dialect) -> Option<Vec<String>> {
    let undo = |sql: &String| {
        let class = classify(sql.as_bytes(), dialect, &Known::default().schema(None, config));
        // It is run again in one text with others, so it must not end in a comment or a semicolon.
        let is_simple = class.kind == Kind::SetsState
            && !class.has(Traits::DIRTY)
            && !sql.contains([';', '#'])
            && !sql.contains("--");
        variables(sql.as_bytes(), dialect).filter(|_| is_simple)
    };
    Some(config.setup.iter().map(undo).collect::<Option<Vec<_>>>()?.concat())
}

async fn run_all(conn: &mut Conn, queries: &[String]) -> Result<()> {
    for query in queries {
        conn.query_drop(query).await?;
    }
    Ok(())
}

async fn last_rows(conn: &mut Conn, sql: String) -> Result<Vec<Row>> {
    let mut results = conn.query_iter(sql).await?;
    let mut rows = results.collect().await?;
    while !results.is_empty() {
        rows = results.collect().await?;
    }
    results.drop_result().await.map(|()| rows)
}
