//! The settings that change how the server reads a statement.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    pub(crate) is_mariadb: bool,
    pub(super) ansi_quotes: bool,
    pub(super) no_backslash_escapes: bool,
    pub(super) is_utf8: bool,
    /// In these character sets, a backslash or a backtick can be half of a character.
    pub(super) has_ascii_tails: bool,
    /// It imitates another database's grammar.
    pub(super) is_foreign: bool,
}

impl Dialect {
    /// For a server that does not say, under which no text is plain.
    pub(crate) const UNKNOWN: Self = Self {
        is_mariadb: false,
        ansi_quotes: false,
        no_backslash_escapes: false,
        is_utf8: true,
        has_ascii_tails: false,
        is_foreign: true,
    };

    pub(crate) fn new(is_mariadb: bool, sql_mode: &str, character_set: &str) -> Self {
        let has = |mode| sql_mode.split(',').any(|other| other == mode);
        Self {
            is_mariadb,
            ansi_quotes: has("ANSI_QUOTES"),
            no_backslash_escapes: has("NO_BACKSLASH_ESCAPES"),
            is_utf8: character_set.starts_with("utf8"),
            has_ascii_tails: ["big5", "cp932", "euckr", "gb18030", "gbk", "sjis"]
                .contains(&character_set),
            is_foreign: has("ORACLE") || has("MSSQL"),
        }
    }

    /// Whether the server may split this text otherwise than the lexer does.
    pub(super) fn may_be_misread(self, sql: &[u8]) -> bool {
        self.is_foreign || (self.has_ascii_tails && !sql.is_ascii())
    }
}
