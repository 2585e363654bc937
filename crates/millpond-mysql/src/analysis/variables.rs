//! The variables that can be put back by name, which is cheaper than a reset and keeps the cache.

use super::lexer::{Lexer, Token, Upper};
use super::{Dialect, Tokens, Traits};

/// A new session has the global value of each, and none changes how a text is split.
const SETTINGS: &[&str] = &[
    "CTE_MAX_RECURSION_DEPTH",
    "DIV_PRECISION_INCREMENT",
    "FOREIGN_KEY_CHECKS",
    "GROUP_CONCAT_MAX_LEN",
    "INNODB_LOCK_WAIT_TIMEOUT",
    "JOIN_BUFFER_SIZE",
    "LC_TIME_NAMES",
    "LOCK_WAIT_TIMEOUT",
    "MAX_EXECUTION_TIME",
    "NET_READ_TIMEOUT",
    "NET_WRITE_TIMEOUT",
    "SORT_BUFFER_SIZE",
    "SQL_SAFE_UPDATES",
    "SQL_SELECT_LIMIT",
    "TIME_ZONE",
    "UNIQUE_CHECKS",
    "WAIT_TIMEOUT",
];

/// What assigning to this target of a `SET` adds to the statement.
pub(super) fn assigning<'sql>(target: Token<'sql>, rest: &mut Tokens<'sql>) -> Traits {
    let name =
        if target.is_any(&["SESSION", "LOCAL"]) { rest.peek().copied() } else { Some(target) };
    match name {
        Some(Token::Variable(name)) if !name.starts_with(b"@") => Traits::empty(),
        _ if name.and_then(setting).is_some() => Traits::CHANGES_MEANING,
        _ => Traits::DIRTY | Traits::CHANGES_MEANING,
    }
}

fn setting(token: Token<'_>) -> Option<&'static str> {
    let upper = match token {
        Token::Variable([b'@', name @ ..]) => {
            let scope = name.get(..8).filter(|scope| scope.eq_ignore_ascii_case(b"session."));
            Upper::of(Token::Word(&name[scope.map_or(0, <[u8]>::len)..]))
        }
        word => Upper::of(word),
    };
    SETTINGS.iter().copied().find(|name| name.as_bytes() == upper.bytes())
}

/// For each variable that the text may set, the assignment that puts it back. `None` if that takes
/// a reset.
pub(crate) fn variables(sql: &[u8], dialect: Dialect) -> Option<Vec<String>> {
    let mut tokens = Lexer::new(sql, dialect).peekable();
    let is_set = tokens.next_if(|first| first.is("SET")).is_some();
    let undo = |token| match token {
        Token::Variable(name) if !name.starts_with(b"@") => {
            // To MariaDB, a variable that was never set is a binary `NULL`. MySQL gives it a type to
            // suit its place, which no assignment can bring back.
            let name = str::from_utf8(name).ok().filter(|name| name.is_ascii() && !name.is_empty());
            let name = name.filter(|_| dialect.is_mariadb).map(str::to_lowercase);
            Some(name.map(|name| format!("@{name} = CAST(NULL AS BINARY)")))
        }
        // Not `DEFAULT`, which on MySQL turns `foreign_key_checks` off.
        _ => {
            setting(token).filter(|_| is_set).map(|name| Some(format!("{name} = @@global.{name}")))
        }
    };
    tokens.filter_map(undo).collect()
}
