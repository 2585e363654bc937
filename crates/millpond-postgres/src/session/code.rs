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
        /// It makes a plan wrong without the server's knowing: it claims to be immutable and reads
        /// the session's state, or makes a temporary table that hides a lasting one.
        const SPOILS_PLANS = 1 << 3;
    }
}

impl Code {
    /// The server's own objects have the lower ids. A view or a body in standard SQL is kept parsed,
    /// and calls `set_config` as 2078 and `setseed` as 1599. A regular expression is slow, so it sees
    /// only what has passed a plain search. `current_setting` is 2077 and 3294, and an extension is
    /// believed when it calls a function immutable.
    pub(crate) const QUERY: &str = r#"SELECT
        pg_catalog.bool_or(strpos(source, ':funcid 2078 ') > 0 OR strpos(source, 'search_path') > 0 OR strpos(source, 'set schema') > 0
            OR strpos(source, 'role') > 0 AND source ~ $$(set|local|session)\s+role\M|'role'$$
            OR strpos(source, 'set_config') > 0 AND source ~ $$set_config\s*\(\s*[^'\s]$$),
        pg_catalog.bool_or(strpos(source, 'prepare') > 0
            AND source ~ $$(^|[\n;'"$/]|begin|then|else|loop)\s*prepare\s+(['"]|\S+\s*(\(|\|\||\mas\M))$$),
        pg_catalog.bool_or(strpos(source, ':funcid 1599 ') > 0 OR strpos(source, 'setseed') > 0
            OR strpos(source, 'seed') > 0 AND source ~ $$(set|local|session)\s+seed\M|'seed'$$),
        pg_catalog.bool_or(is_immutable
            AND (strpos(source, 'current') > 0 OR strpos(source, 'session_user') > 0 OR strpos(source, ':funcid ') > 0)
            AND source ~ $$\m(current_(setting|user|role)|session_user|funcid (2077|3294))\M$$
            AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend
                WHERE classid = 1255 AND objid = id AND deptype = 'e' OFFSET 0)
            OR strpos(source, 'temp') > 0 AND EXISTS (SELECT FROM pg_catalog.regexp_matches(source,
                $$\mtemp(?:orary)?\s+(?:table|view)\s+(?:if\s+not\s+exists\s+)?"?(\w+)$$, 'g') made
                WHERE EXISTS (SELECT FROM pg_catalog.pg_class
                    WHERE relname = made[1]::name AND oid >= 16384 AND relpersistence <> 't' OFFSET 0)))
        FROM (
            SELECT pg_catalog.lower(CASE prosrc WHEN '' THEN p::text ELSE prosrc END COLLATE "C"),
                oid, provolatile = 'i'
            FROM pg_catalog.pg_proc p WHERE oid >= 16384
            UNION ALL SELECT tree, oid, false
            FROM (SELECT ev_action::text || '', oid FROM pg_catalog.pg_rewrite WHERE oid >= 16384 OFFSET 0) rules (tree)
            WHERE strpos(tree, ':funcid 2078 ') > 0 OR strpos(tree, ':funcid 1599 ') > 0 OFFSET 0
        ) sources (source, id, is_immutable)"#;

    pub(crate) fn read(row: &SimpleQueryRow) -> Self {
        let is_found = |column| matches!(row.try_get(column), Ok(Some("t")));
        Self::all()
            .iter()
            .enumerate()
            .filter_map(|(at, code)| is_found(at).then_some(code))
            .collect()
    }
}
