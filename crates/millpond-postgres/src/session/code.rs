//! What the database's own functions and views can do to a session, beyond what each cleaning undoes.
//!
//! No statement's text shows that, and the remedies cost too much to use everywhere. So a pool
//! searches the catalogue for such code, and applies a remedy to every lease once it has found some.
//! A false alarm costs only time.

use tokio_postgres::SimpleQueryRow;

bitflags::bitflags! {
    /// In the order of [`Code::QUERY`]'s columns.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) struct Code: u8 {
        /// It sets the search path or the role, under which a statement is prepared differently.
        const SETS_SCOPE = 1;
        const PREPARES = 1 << 1;
        const SEEDS = 1 << 2;
    }
}

impl Code {
    /// The server's own objects have the lower ids. A view or a body in standard SQL is kept parsed,
    /// and calls `set_config` as 2078 and `setseed` as 1599. A regular expression is slow, so it sees
    /// only what has passed a plain search.
    pub(crate) const QUERY: &str = r#"SELECT
        pg_catalog.bool_or(source LIKE '%:funcid 2078 %' OR source LIKE '%search_path%' OR source LIKE '%set schema%'
            OR source LIKE '%role%' AND source ~ $$(set|local|session)\s+role\M|'role'$$),
        pg_catalog.bool_or(source LIKE '%prepare%'
            AND source ~ $$(^|[\n;'$/]|begin|then|else|loop)\s*prepare\s+(['"]|\S+\s*(\(|\mas\M))$$),
        pg_catalog.bool_or(source LIKE '%:funcid 1599 %' OR source LIKE '%setseed%'
            OR source LIKE '%seed%' AND source ~ $$(set|local|session)\s+seed\M|'seed'$$)
        FROM (
            SELECT pg_catalog.lower(CASE prosrc WHEN '' THEN p::text ELSE prosrc END COLLATE "C")
            FROM pg_catalog.pg_proc p WHERE oid >= 16384
            UNION ALL SELECT ev_action::text FROM pg_catalog.pg_rewrite WHERE oid >= 16384 OFFSET 0
        ) sources (source)"#;

    pub(crate) fn read(row: &SimpleQueryRow) -> Self {
        let is_found = |column| matches!(row.try_get(column), Ok(Some("t")));
        Self::all()
            .iter()
            .enumerate()
            .filter_map(|(at, code)| is_found(at).then_some(code))
            .collect()
    }
}
