//! What the first words of a statement say about it.

use super::lexer::{Token, Upper};
use super::{Class, Kind, Tokens, Traits};

const STATE: Traits = Traits::DIRTY.union(Traits::CHANGES_MEANING);
const ADMINISTERS: Traits = STATE.union(Traits::COMMITS);

/// Takes no token: the scanner still reads them all.
pub(super) fn opening(mut tokens: Tokens<'_>) -> Class {
    let mut next = || tokens.next().filter(|&token| token != Token::Semicolon);
    let (Some(first), second) = (next(), next()) else { return Class::UNKNOWN };
    let then = |words: &[&str]| second.is_some_and(|token| token.is_any(words));
    let (kind, traits) = match Upper::of(first).bytes() {
        _ if matches!(first, Token::Open { .. }) => (Kind::Read, Traits::empty()),
        b"SHOW" if then(&["WARNINGS", "ERRORS", "COUNT", "PROFILE", "PROFILES"]) => {
            (Kind::Read, Traits::LOOKS_BACK)
        }
        b"SHOW" | b"TABLE" | b"VALUES" => (Kind::Read, Traits::SETS_FOUND_ROWS),
        b"SELECT" | b"WITH" | b"DO" => (Kind::Read, Traits::empty()),
        b"EXPLAIN" | b"DESCRIBE" | b"DESC" => (Kind::Read, Traits::empty()),
        b"INSERT" | b"REPLACE" => (Kind::Write, Traits::WORKS | Traits::INSERTS),
        b"UPDATE" | b"DELETE" => (Kind::Write, Traits::WORKS),
        b"SAVEPOINT" => (Kind::Savepoint, Traits::WORKS),
        b"RELEASE" => (Kind::Savepoint, Traits::WORKS | Traits::DROPS_SAVEPOINTS),

        b"START" if then(&["TRANSACTION"]) => {
            match std::iter::from_fn(next).any(|it| it.is("ONLY")) {
                true => (Kind::Begin, Traits::COMMITS | Traits::FORBIDS_WRITES),
                false => (Kind::Begin, Traits::COMMITS),
            }
        }
        b"BEGIN" if then(&["NOT"]) => (Kind::Other, Traits::UNCLEAR),
        b"BEGIN" => (Kind::Begin, Traits::COMMITS),
        b"COMMIT" | b"ROLLBACK" => {
            let ends = if first.is("COMMIT") { Traits::COMMITS } else { Traits::ROLLS_BACK };
            match if then(&["WORK"]) { next() } else { second } {
                None => (Kind::End, ends),
                Some(word) if word.is("TO") && ends == Traits::ROLLS_BACK => {
                    (Kind::Savepoint, Traits::WORKS | Traits::DROPS_SAVEPOINTS)
                }
                Some(_) => (Kind::End, ends | Traits::DIRTY),
            }
        }
        b"XA" if then(&["START", "BEGIN"]) => (Kind::Begin, Traits::DIRTY),
        b"XA" if then(&["END"]) => (Kind::End, Traits::DIRTY),
        // MariaDB's reset would drop the prepared work and still let it be committed.
        b"XA" if then(&["PREPARE"]) => (Kind::End, Traits::DIRTY | Traits::LASTING),
        b"XA" | b"KILL" | b"CHECKSUM" | b"SIGNAL" | b"HELP" => (Kind::Other, Traits::DIRTY),

        b"USE" => (Kind::SetsState, STATE),
        b"SET" if then(&["STATEMENT"]) => {
            std::iter::from_fn(next).find(|token| token.is("FOR"));
            let is_nested = tokens.peek().is_some_and(|token| token.is("SET"));
            let inner = if is_nested { Traits::COMMITS } else { opening(tokens).traits };
            (Kind::Other, Traits::UNCLEAR | inner)
        }
        b"SET" => set(second, next()),
        b"GET" => (Kind::SetsState, STATE | Traits::LOOKS_BACK | Traits::READS_ROW_COUNT),
        b"LOCK" | b"BACKUP" => (Kind::SetsState, ADMINISTERS),
        b"UNLOCK" | b"PREPARE" | b"DEALLOCATE" | b"HANDLER" => (Kind::SetsState, STATE),
        b"DROP" if then(&["TEMPORARY", "PREPARE"]) => (Kind::SetsState, STATE),
        b"CREATE" if then(&["TEMPORARY"]) => temporary(next()),
        b"CREATE" if then(&["OR"]) && next().and(next()).is_some_and(|it| it.is("TEMPORARY")) => {
            temporary(next())
        }

        // The server restores what a prepared statement depends on when a routine ends.
        b"CALL" => (Kind::Other, Traits::UNREADABLE | Traits::WORKS),
        // Its text is not known, and may be DDL.
        b"EXECUTE" => (Kind::Other, Traits::UNCLEAR | Traits::COMMITS),
        b"LOAD" if then(&["DATA", "XML"]) => (Kind::Other, Traits::UNREADABLE | Traits::WORKS),
        b"CREATE" | b"ALTER" | b"DROP" | b"RENAME" | b"GRANT" | b"REVOKE" => {
            (Kind::Other, ADMINISTERS | Traits::CHANGES_SCHEMA)
        }
        b"FLUSH" if tokens.take_while(|&it| it != Token::Semicolon).any(holds_flush) => {
            (Kind::SetsState, ADMINISTERS)
        }
        b"ANALYZE" if !then(&["TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG"]) => {
            (Kind::Other, Traits::UNCLEAR)
        }
        b"ANALYZE" | b"CACHE" | b"CHANGE" | b"CHECK" | b"FLUSH" | b"INSTALL" | b"LOAD"
        | b"OPTIMIZE" | b"REPAIR" | b"RESET" | b"START" | b"STOP" | b"TRUNCATE" | b"UNINSTALL" => {
            (Kind::Other, ADMINISTERS)
        }
        _ => (Kind::Other, Traits::UNCLEAR),
    };
    Class { kind, traits }
}

/// Whether it defines a routine, a trigger or an event, whose body has semicolons of its own.
pub(super) fn has_body(mut tokens: Tokens<'_>) -> bool {
    const WITH: [&str; 5] = ["PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "PACKAGE"];
    let is_object = |token: &Token<'_>| {
        *token == Token::Semicolon
            || token.is_any(&WITH)
            || token.is_any(&["TABLE", "VIEW", "INDEX"])
    };
    tokens.next().is_some_and(|first| first.is_any(&["CREATE", "ALTER"]))
        && tokens.find(is_object).is_some_and(|object| object.is_any(&WITH))
}

/// A temporary table commits nothing, but MariaDB's temporary sequence does.
fn temporary(object: Option<Token<'_>>) -> (Kind, Traits) {
    (Kind::SetsState, if object.is_some_and(|it| it.is("SEQUENCE")) { ADMINISTERS } else { STATE })
}

fn holds_flush(token: Token<'_>) -> bool {
    token.is_any(&["LOCK", "EXPORT"])
}

fn set(second: Option<Token<'_>>, third: Option<Token<'_>>) -> (Kind, Traits) {
    let scope = match second {
        Some(Token::Variable([b'@', name @ ..])) => {
            Token::Word(name.split(|byte| *byte == b'.').next().unwrap_or(name))
        }
        other => other.unwrap_or(Token::Inert),
    };
    match Upper::of(scope).bytes() {
        b"GLOBAL" | b"PERSIST" | b"PERSIST_ONLY" => (Kind::Other, STATE),
        b"PASSWORD" | b"DEFAULT" => (Kind::Other, ADMINISTERS),
        b"RESOURCE" if third.is_some_and(|word| word.is("GROUP")) => {
            (Kind::SetsState, STATE | Traits::LASTING)
        }
        // The scanner judges each of its targets.
        _ => (Kind::SetsState, Traits::ASSIGNS),
    }
}
