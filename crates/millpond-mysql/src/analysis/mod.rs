//! Says what a statement does to its session, in one pass. Whatever is not fully understood is
//! dirty, so a mistake here costs a reset rather than a leak.

mod builtins;
mod class;
mod dialect;
mod lexer;
mod opening;
mod scanner;
mod stored;
#[cfg(test)]
mod tests;
mod variables;

use std::iter::Peekable;

pub(crate) use class::{Class, Kind, Traits};
pub(crate) use dialect::Dialect;
use lexer::{Lexer, Token};
use scanner::Scanner;
pub(crate) use stored::classify_trigger;
pub(crate) use variables::variables;

/// What is known of the names in a statement.
pub(crate) trait Schema {
    /// What reading or writing this table adds to a statement, or `None` if it is not known.
    fn table(&self, database: Option<&[u8]>, name: &[u8], is_written: bool) -> Option<Traits>;

    fn is_trusted_function(&self, name: &[u8]) -> bool;
}

type Tokens<'sql> = Peekable<Lexer<'sql>>;

pub(crate) fn classify(sql: &[u8], dialect: Dialect, schema: &impl Schema) -> Class {
    let mut tokens = Lexer::new(sql, dialect).peekable();
    let (mut class, mut in_body) = statement(&mut tokens, dialect, schema);
    while tokens.peek().is_some() {
        let (next, has_body) = statement(&mut tokens, dialect, schema);
        if in_body {
            // Where a body ends is not known, so this may or may not run now.
            class.traits |= Traits::UNCLEAR | (next.traits & Traits::LASTING);
        } else {
            class = followed_by(class, next);
        }
        in_body |= has_body;
    }
    if dialect.may_be_misread(sql) {
        class.traits |= Traits::UNCLEAR;
    }
    class
}

/// The statement's first word in upper case, for a trace. It is never a value.
pub(crate) fn operation(sql: &[u8], dialect: Dialect) -> String {
    let first = Lexer::new(sql, dialect).find(|token| !matches!(token, Token::Open { .. }));
    String::from_utf8_lossy(lexer::Upper::of(first.unwrap_or(Token::Inert)).bytes()).into_owned()
}

/// Reads one statement and its semicolon, and says whether it defines a stored program.
fn statement(tokens: &mut Tokens<'_>, dialect: Dialect, schema: &impl Schema) -> (Class, bool) {
    let mut is_unclear = false;
    while tokens.next_if_eq(&Token::Unclear).is_some() {
        is_unclear = true;
    }
    let first = tokens.peek().copied().unwrap_or(Token::Inert);
    let has_body = opening::has_body(tokens.clone());
    let mut scanner = Scanner::new(opening::opening(tokens.clone()), first, dialect, schema);
    while let Some(token) = tokens.next().filter(|&token| token != Token::Semicolon) {
        scanner.step(token, tokens);
    }
    if is_unclear {
        scanner.class.traits |= Traits::UNCLEAR;
    }
    (scanner.class, has_body)
}

/// The server shows only the last statement's status, so a text of several is dirty.
fn followed_by(mut first: Class, mut next: Class) -> Class {
    first.traits -= Traits::PASSES_VARIABLE;
    next.traits -= Traits::LOOKS_BACK | Traits::READS_ROW_COUNT;
    if first.has(Traits::SETS_FOUND_ROWS) {
        next.traits -= Traits::READS_FOUND_ROWS;
    }
    if first.has(Traits::WORKS) && next.has(Traits::COMMITS) {
        next.traits |= Traits::COMMITS_OWN_WORK;
    }
    let kind = match (first.kind, next.kind) {
        (Kind::Begin, _) | (Kind::SetsState, Kind::Begin) => Kind::Begin,
        (Kind::SetsState, Kind::SetsState) => Kind::SetsState,
        (Kind::Read, Kind::Read) => Kind::Read,
        _ => Kind::Other,
    };
    Class { kind, traits: first.traits | next.traits | Traits::DIRTY }
}

/// Has the tables `t`, `u` and `triggered`, and dirty views whose names start with `v`.
#[cfg(any(test, fuzzing))]
struct Sample;

#[cfg(any(test, fuzzing))]
impl Schema for Sample {
    fn table(&self, _: Option<&[u8]>, name: &[u8], is_written: bool) -> Option<Traits> {
        match name {
            [b'v', ..] => Some(Traits::DIRTY),
            b"triggered" if is_written => Some(Traits::DIRTY),
            b"t" | b"u" | b"triggered" => Some(Traits::empty()),
            _ => None,
        }
    }

    fn is_trusted_function(&self, name: &[u8]) -> bool {
        name == b"trusted"
    }
}

/// Panics unless the analysis of this text holds together. For property tests and fuzzing.
#[cfg(any(test, fuzzing))]
pub fn check_analysis(text: &[u8]) {
    for mode in ["", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES"] {
        let dialect = Dialect::new(true, mode, "utf8mb4");
        let class = |parts: &[&[u8]]| classify(&parts.concat(), dialect, &Sample);

        // Nothing that comes first can hide what follows on a line of its own.
        for dirt in [&b"\n, @a := 1"[..], b"\n; SET NAMES latin1", b"\n + f(1)", b"\n, (TABLE v)"] {
            assert!(class(&[b"SELECT 1, ", text, dirt]).has(Traits::DIRTY | Traits::ASSIGNS));
        }
        classify_trigger(text, dialect, &Sample);

        // Nothing inside a literal or a comment counts.
        let escape = |&byte: &u8| {
            let is_special = byte == b'\'' || (byte == b'\\' && !dialect.no_backslash_escapes);
            std::iter::repeat_n(byte, 1 + usize::from(is_special))
        };
        let literal: Vec<u8> = text.iter().flat_map(escape).collect();
        assert_eq!(class(&[b"SELECT '", &literal, b"'"]), class(&[b"SELECT 1"]));
        let comment: Vec<u8> =
            text.iter().copied().filter(|byte| !b"/\n\0".contains(byte)).collect();
        let commented = class(&[b"/* ", &comment, b"*/ DELETE FROM t -- ", &comment]);
        assert_eq!(commented, class(&[b"DELETE FROM t"]));
    }
}
