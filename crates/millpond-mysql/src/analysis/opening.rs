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
        b"SAVEPOINT" | b"RELEASE" => (Kind::Savepoint, Traits::WORKS),

        b"START" if then(&["TRANSACTION"]) => (Kind::Begin, Traits::COMMITS),
        b"BEGIN" if then(&["NOT"]) => (Kind::Other, Traits::UNCLEAR),
        b"BEGIN" => (Kind::Begin, Traits::COMMITS),
        b"COMMIT" | b"ROLLBACK" => {
            let commits = if first.is("COMMIT") { Traits::COMMITS } else { Traits::empty() };
            match if then(&["WORK"]) { next() } else { second } {
                None => (Kind::End, commits),
                Some(word) if word.is("TO") && commits.is_empty() => {
                    (Kind::Savepoint, Traits::WORKS)
                }
                Some(_) => (Kind::End, commits | Traits::DIRTY),
            }
        }
        b"XA" if then(&["START", "BEGIN"]) => (Kind::Begin, Traits::DIRTY),
        b"XA" if then(&["END"]) => (Kind::End, Traits::DIRTY),
        // MariaDB's reset would drop the prepared work and still let it be committed.
        b"XA" if then(&["PREPARE"]) => (Kind::End, Traits::DIRTY | Traits::LASTING),
        b"XA" | b"KILL" | b"CHECKSUM" | b"SIGNAL" | b"HELP" => (Kind::Other, Traits::DIRTY),

        b"USE" => (Kind::SetsState, STATE),
        b"SET" => set(second, next()),
        b"GET" => (Kind::SetsState, STATE | Traits::LOOKS_BACK | Traits::READS_ROW_COUNT),
        b"LOCK" | b"BACKUP" => (Kind::SetsState, ADMINISTERS),
        b"UNLOCK" | b"PREPARE" | b"DEALLOCATE" | b"HANDLER" => (Kind::SetsState, STATE),
        b"DROP" if then(&["TEMPORARY", "PREPARE"]) => (Kind::SetsState, STATE),
        b"CREATE" if then(&["TEMPORARY"]) => (Kind::SetsState, STATE),
        b"CREATE" if then(&["OR"]) && next().and(next()).is_some_and(|it| it.is("TEMPORARY")) => {
            (Kind::SetsState, STATE)
        }

        // The server restores what a prepared statement depends on when a routine ends.
        b"CALL" => (Kind::Other, Traits::UNREADABLE | Traits::WORKS),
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
        b"STATEMENT" => (Kind::Other, Traits::UNCLEAR),
        b"RESOURCE" if third.is_some_and(|word| word.is("GROUP")) => {
            (Kind::SetsState, STATE | Traits::LASTING)
        }
        // The scanner judges each of its targets.
        _ => (Kind::SetsState, Traits::ASSIGNS),
    }
}
