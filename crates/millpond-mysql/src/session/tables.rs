//! One reading of the catalogue: which tables and views are plain to read, and which to write.

use mysql_async::{Conn, Result, Row};
use rustc_hash::FxHashMap;

use super::grants::Grants;
use super::{ask, bytes, text};
use crate::analysis::{Dialect, Schema, Traits, classify, classify_trigger};

#[derive(Default, PartialEq)]
pub(super) struct Tables {
    by_key: FxHashMap<Vec<u8>, Table>,
}

/// What each use of a table adds to a statement.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Table {
    pub(super) read: Traits,
    pub(super) write: Traits,
    /// The account would see its triggers even if only a view or a trigger may write it.
    is_fully_seen: bool,
}

pub(super) struct Reading {
    pub(super) tables: Tables,
    /// A table or view that is dirty only because the account may not see enough of it.
    pub(super) hidden: Option<String>,
    /// The statements that all of the server's sessions hold.
    pub(super) prepared: Option<usize>,
}

/// The limit overrides the session's `sql_select_limit`. MariaDB would wait for anybody's DDL; this
/// way it lists a locked table with no engine, and skips its triggers with a warning.
macro_rules! rows_of {
    ($columns:literal, $table:literal, $schema:literal) => {
        concat!(
            "/*M!100102 SET STATEMENT lock_wait_timeout = 0 FOR */ SELECT ",
            $schema,
            ", ",
            $columns,
            " FROM information_schema.",
            $table,
            " WHERE ",
            $schema,
            " NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys') LIMIT 4294967295"
        )
    };
}

const TABLES: &str = rows_of!("table_name, table_type, engine", "tables", "table_schema");
const VIEWS: &str = rows_of!("table_name, view_definition", "views", "table_schema");
const TRIGGERS: &str =
    rows_of!("event_object_table, action_statement, sql_mode", "triggers", "event_object_schema");
const PREPARED: &str = "SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'";
/// Slow, so it is asked only where there are sequences.
const SEQUENCE_USERS: &str = "SET STATEMENT lock_wait_timeout = 0 FOR \
    SELECT table_schema, table_name FROM information_schema.columns WHERE column_default LIKE '%val(%' LIMIT 4294967295";

/// How often a reading starts over when somebody's DDL cuts across it.
const TRIES: usize = 4;

impl Tables {
    /// `None` if the server refuses to say.
    pub(super) async fn read(
        conn: &mut Conn,
        is_mariadb: bool,
        trusted: &[String],
    ) -> Result<Option<Reading>> {
        let mut tries = 0..TRIES;
        let (tables, views, triggers, grants, prepared) = loop {
            if tries.next().is_none() {
                return Ok(None);
            }
            let [Some(tables), Some(views), Some(triggers), warnings, grants, prepared] =
                ask(conn, [TABLES, VIEWS, TRIGGERS, "SHOW WARNINGS", "SHOW GRANTS", PREPARED])
                    .await?
            else {
                return Ok(None);
            };
            // A table that was locked only after it was listed would seem to have no trigger.
            let skipped = warnings.iter().flatten().filter(|row| text(row, 1) == "1205").count();
            if skipped <= tables.iter().filter(|row| is_locked(row)).count() {
                break (tables, views, triggers, grants, prepared);
            }
        };
        let mut sequence_users = Vec::new();
        if tables.iter().any(|row| text(row, 2) == "SEQUENCE") {
            let [Some(rows)] = ask(conn, [SEQUENCE_USERS]).await? else { return Ok(None) };
            sequence_users = rows;
        }
        let grants = Grants::read(&grants.unwrap_or_default());
        // It lists the triggers of any table that the account may write.
        let lists_triggers = is_mariadb && conn.server_version() >= (10, 5, 7);

        let (mut known, mut sees) = (Self::default(), FxHashMap::default());
        for row in &tables {
            let database = bytes(row, 0).unwrap_or_default();
            let is_fully_seen =
                *sees.entry(database).or_insert_with(|| grants.sees_triggers(database));
            // After a write to another engine, MySQL can give a later statement a warning.
            let is_odd = !is_mariadb && text(row, 3) != "InnoDB";
            known.add(row, is_fully_seen, (is_fully_seen || lists_triggers) && !is_odd);
        }
        for row in &sequence_users {
            known.by_key.entry(key_of(row)).and_modify(|table| table.write |= Traits::DIRTY);
        }
        known.judge_texts(&views, &triggers, is_mariadb, trusted);

        let blank =
            views.iter().chain(&triggers).find(|row| bytes(row, 2).is_none_or(<[u8]>::is_empty));
        let unseen =
            tables.iter().find(|row| !lists_triggers && !sees[bytes(row, 0).unwrap_or_default()]);
        Ok(Some(Reading {
            tables: known,
            hidden: blank.or(unseen).map(|row| format!("{}.{}", text(row, 0), text(row, 1))),
            prepared: prepared.and_then(|rows| text(rows.first()?, 1).parse().ok()),
        }))
    }

    fn add(&mut self, row: &Row, is_fully_seen: bool, may_be_plain: bool) {
        let mut table = Table { read: Traits::empty(), write: Traits::empty(), is_fully_seen };
        table.read.set(Traits::DIRTY, !is_table(row) || is_locked(row));
        table.write.set(Traits::DIRTY, !may_be_plain || !table.read.is_empty());
        table.write.set(Traits::NOT_ATOMIC, !rolls_back(row));

        // Two names may differ only in their letter case. Neither is then trusted.
        let (read, write) = (Traits::DIRTY, Traits::DIRTY | Traits::NOT_ATOMIC);
        let ambiguous = Table { read, write, is_fully_seen: false };
        self.by_key.entry(key_of(row)).and_modify(|twin| *twin = ambiguous).or_insert(table);
    }

    /// Starts with every view and triggered table dirty, and clears those whose texts are plain
    /// until no more clear. That reaches any depth, and leaves a cycle dirty.
    fn judge_texts(
        &mut self,
        views: &[Row],
        triggers: &[Row],
        is_mariadb: bool,
        trusted: &[String],
    ) {
        let mut triggered: FxHashMap<_, (Traits, Vec<_>)> = FxHashMap::default();
        for row in triggers {
            let Some(table) = self.by_key.get_mut(&key_of(row)) else { continue };
            triggered.entry(key_of(row)).or_insert((table.write, Vec::new())).1.push(row);
            table.write |= Traits::DIRTY;
        }
        let mut counts: FxHashMap<_, usize> = FxHashMap::default();
        views.iter().for_each(|row| *counts.entry(key_of(row)).or_default() += 1);
        let views: Vec<_> = views.iter().filter(|row| counts[&key_of(row)] == 1).collect();

        for _ in 0..DEEPEST {
            let inside = |row, writes_all| Inside { tables: self, row, writes_all, trusted };
            let mut verdicts = Vec::new();
            for row in &views {
                let judge = |writes_all| {
                    let (sql, dialect) =
                        (bytes(row, 2).unwrap_or_default(), Dialect::new(is_mariadb, "", "utf8"));
                    classify(sql, dialect, &inside(row, writes_all)).traits.as_stored()
                };
                verdicts.push((key_of(row), Some(judge(false)), judge(true)));
            }
            for (key, (own, rows)) in &triggered {
                let added = rows.iter().map(|row| {
                    let dialect = Dialect::new(is_mariadb, text(row, 3), "utf8");
                    classify_trigger(
                        bytes(row, 2).unwrap_or_default(),
                        dialect,
                        &inside(row, false),
                    )
                });
                verdicts.push((key.clone(), None, added.fold(*own, Traits::union)));
            }
            let mut has_changed = false;
            for (key, read, write) in verdicts {
                let Some(table) = self.by_key.get_mut(&key) else { continue };
                let is_fully_seen = table.is_fully_seen || read.is_some();
                let judged = Table { read: read.unwrap_or(table.read), write, is_fully_seen };
                has_changed |= std::mem::replace(table, judged) != judged;
            }
            if !has_changed {
                return;
            }
        }
    }

    pub(super) fn get(&self, database: &[u8], name: &[u8]) -> Option<Table> {
        self.by_key.get(&key(database, name)).copied()
    }

    /// Whether something that was plain in `earlier` no longer is.
    pub(super) fn is_dirtier_than(&self, earlier: &Self) -> bool {
        let is_worse = |now: Traits, then: Traits| (now - then).contains(Traits::DIRTY);
        self.by_key.iter().any(|(key, now)| {
            let then = earlier.by_key.get(key);
            then.is_some_and(|then| {
                is_worse(now.read, then.read) || is_worse(now.write, then.write)
            })
        })
    }
}

/// Whether the session's database, or with none the server, shows tables and all of them can roll
/// back. A server that has too many to list in half a second counts as a no.
pub(crate) async fn all_roll_back(conn: &mut Conn) -> Result<bool> {
    let own = if conn.opts().db_name().is_some() { "AND table_schema = DATABASE() " } else { "" };
    let listing = TABLES
        .replace(
            " FOR */ SELECT",
            ", max_statement_time = 0.5 FOR */ SELECT /*+ MAX_EXECUTION_TIME(500) */",
        )
        .replace("LIMIT", &format!("{own}LIMIT"));
    let [rows] = ask(conn, [&listing]).await?;
    let tables = rows.iter().flatten().filter(|row| is_table(row));
    Ok(tables.map(rolls_back).min() == Some(true))
}

/// A longer chain of views and triggers stays dirty.
const DEEPEST: usize = 64;

/// The catalogue as the text of a view or a trigger sees it.
struct Inside<'a> {
    tables: &'a Tables,
    row: &'a Row,
    /// The view is being written.
    writes_all: bool,
    trusted: &'a [String],
}

impl Schema for Inside<'_> {
    fn table(&self, database: Option<&[u8]>, name: &[u8], is_written: bool) -> Option<Traits> {
        let table = self.tables.get(database.or(bytes(self.row, 0))?, name)?;
        match is_written || self.writes_all {
            true => table.is_fully_seen.then_some(table.write),
            false => Some(table.read),
        }
    }

    fn is_trusted_function(&self, name: &[u8]) -> bool {
        is_among(name, self.trusted)
    }
}

fn is_table(row: &Row) -> bool {
    matches!(text(row, 2), "BASE TABLE" | "SYSTEM VERSIONED")
}

fn rolls_back(row: &Row) -> bool {
    matches!(text(row, 3), "InnoDB" | "ROCKSDB")
}

fn is_locked(row: &Row) -> bool {
    text(row, 2) == "BASE TABLE" && bytes(row, 3).is_none()
}

pub(super) fn is_among(function: &[u8], trusted: &[String]) -> bool {
    trusted.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(function))
}

/// In lower case, since some servers ignore it in names.
fn key(database: &[u8], name: &[u8]) -> Vec<u8> {
    let mut key = [database, b"\0", name].concat();
    key.make_ascii_lowercase();
    key
}

fn key_of(row: &Row) -> Vec<u8> {
    key(bytes(row, 0).unwrap_or_default(), bytes(row, 1).unwrap_or_default())
}
