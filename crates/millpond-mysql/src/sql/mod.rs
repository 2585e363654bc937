//! Says what a statement does to its session, in one pass. Whatever is not fully understood is
//! dirty, so a mistake here costs a reset rather than a leak.

mod builtins;
mod lexer;
#[cfg(test)]
mod tests;

use std::iter::Peekable;

use lexer::{Lexer, Token};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Class {
    pub(crate) effect: Effect,
    pub(crate) peek: Peek,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Read,
    /// A write that makes no id, or a savepoint.
    Write,
    Insert,
    Begin,
    End,
    /// Dirty, and begins a transaction.
    DirtyBegin,
    /// Dirty, and does nothing that outlasts the session.
    SetsState,
    Dirty,
}

impl Effect {
    pub(crate) fn is_dirty(self) -> bool {
        matches!(self, Self::DirtyBegin | Self::SetsState | Self::Dirty)
    }
}

/// What a statement could read of those before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Peek {
    Nothing,
    Warnings,
    RowCounts,
    Anything,
}

impl Class {
    pub(crate) const UNKNOWN: Self = Self { effect: Effect::Dirty, peek: Peek::Anything };

    pub(crate) const fn plain(effect: Effect) -> Self {
        Self { effect, peek: Peek::Nothing }
    }

    fn also_peeks(&mut self, peek: Peek) {
        self.peek = if [Peek::Nothing, peek].contains(&self.peek) { peek } else { Peek::Anything };
    }

    fn make_dirty(&mut self) {
        self.peek = Peek::Anything;
        self.effect = match self.effect {
            Effect::Begin | Effect::DirtyBegin => Effect::DirtyBegin,
            Effect::SetsState => Effect::SetsState,
            _ => Effect::Dirty,
        };
    }
}

/// The session's settings that change how the server reads a statement.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    is_mariadb: bool,
    ansi_quotes: bool,
    no_backslash_escapes: bool,
    is_utf8: bool,
    /// In these character sets, a backslash or a backtick can be half of a character.
    has_ascii_tails: bool,
    /// It imitates another database's grammar.
    is_foreign: bool,
}

impl Dialect {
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
}

type Tokens<'sql> = Peekable<Lexer<'sql>>;

pub(crate) fn classify(sql: &[u8], dialect: Dialect) -> Class {
    let mut tokens = Lexer::new(sql, dialect).peekable();
    let mut class = statement(&mut tokens, dialect);
    while tokens.peek().is_some() {
        class.make_dirty();
        if class.effect != Effect::SetsState {
            break;
        }
        match statement(&mut tokens, dialect).effect {
            Effect::SetsState => {}
            Effect::Begin | Effect::DirtyBegin => class.effect = Effect::DirtyBegin,
            _ => class.effect = Effect::Dirty,
        }
    }
    if dialect.is_foreign || (dialect.has_ascii_tails && !sql.is_ascii()) {
        class.make_dirty();
    }
    class
}

/// Reads one statement, and its semicolon.
fn statement(tokens: &mut Tokens<'_>, dialect: Dialect) -> Class {
    let Some(first) = tokens.next() else { return Class::UNKNOWN };
    let mut class = opening(first, tokens);
    let is_with = first.is("WITH");
    let (mut earlier, mut last) = (Token::Inert, Token::Inert);
    while let Some(token) = tokens.next().filter(|token| *token != Token::Semicolon) {
        match token {
            Token::Unclear => class.make_dirty(),
            Token::Variable(name) if is_warning_count(name) => class.also_peeks(Peek::Warnings),
            // `GET DIAGNOSTICS` only writes its variables.
            Token::Variable(_) if first.is("GET") => {}
            Token::Variable(_) => class.make_dirty(),
            Token::Word(_) if token.is_any(&["INTO", "NEXTVAL", "CURRVAL"]) => class.make_dirty(),
            Token::Word(_) if token.is("VALUE") && last.is_any(&["NEXT", "PREVIOUS"]) => {
                class.make_dirty()
            }
            Token::Word(_)
                if is_with
                    && class.effect == Effect::Read
                    && token.is_any(&["UPDATE", "DELETE"])
                    && !last.is("FOR") =>
            {
                class.effect = Effect::Write;
            }
            Token::Open { touches } => match last {
                Token::Quoted => class.make_dirty(),
                Token::Word(_) if earlier == Token::Dot => class.make_dirty(),
                Token::Word(_) if last.is_any(&["FOUND_ROWS", "ROW_COUNT"]) && touches => {
                    class.also_peeks(Peek::RowCounts)
                }
                // With an argument, it sets the id.
                Token::Word(_)
                    if last.is("LAST_INSERT_ID") && tokens.peek() == Some(&Token::Close) => {}
                // A type or an alias.
                Token::Word(_) if earlier.is("AS") => {}
                // Clauses, where they cannot be the name of a function.
                Token::Word(_) if earlier == Token::Close && last.is_any(&["OVER", "AGAINST"]) => {}
                Token::Word(name) if !builtins::is_builtin(name, touches, dialect) => {
                    class.make_dirty()
                }
                _ => {}
            },
            _ => {}
        }
        (earlier, last) = (last, token);
    }
    class
}

fn is_warning_count(variable: &[u8]) -> bool {
    let names =
        ["@warning_count", "@error_count", "@session.warning_count", "@session.error_count"];
    names.iter().any(|name| variable.eq_ignore_ascii_case(name.as_bytes()))
}

/// Classifies by the first words, and reads past any name there that a `(` may follow.
fn opening(first: Token<'_>, tokens: &mut Tokens<'_>) -> Class {
    let effect = if first.is("SELECT") || matches!(first, Token::Open { .. }) {
        Effect::Read
    } else if first.is("WITH") {
        accept(tokens, &["RECURSIVE"]);
        accept_name(tokens);
        Effect::Read
    } else if first.is_any(&["INSERT", "REPLACE"]) {
        while accept(tokens, &["LOW_PRIORITY", "HIGH_PRIORITY", "IGNORE", "INTO"]) {}
        accept_name(tokens);
        if tokens.next_if_eq(&Token::Dot).is_some() {
            accept_name(tokens);
        }
        Effect::Insert
    } else if first.is_any(&["UPDATE", "DELETE", "SAVEPOINT", "RELEASE"]) {
        Effect::Write
    } else if first.is("START") && accept(tokens, &["TRANSACTION"]) {
        Effect::Begin
    } else if first.is_any(&["BEGIN", "COMMIT", "ROLLBACK"]) {
        accept(tokens, &["WORK"]);
        match tokens.peek() {
            None | Some(Token::Semicolon) if first.is("BEGIN") => Effect::Begin,
            None | Some(Token::Semicolon) => Effect::End,
            Some(next) if first.is("ROLLBACK") && next.is("TO") => Effect::Write,
            Some(_) => Effect::Dirty,
        }
    } else if first.is("SHOW") && accept(tokens, &["WARNINGS", "ERRORS", "COUNT"]) {
        return Class { effect: Effect::Read, peek: Peek::Warnings };
    } else if first.is("GET") {
        return Class { effect: Effect::Dirty, peek: Peek::Warnings };
    } else if first.is("XA") && accept(tokens, &["START", "BEGIN"]) {
        Effect::DirtyBegin
    } else if first.is_any(&["USE", "LOCK", "UNLOCK", "PREPARE"])
        || (first.is("CREATE") && accept(tokens, &["TEMPORARY"]))
        || (first.is("SET") && !tokens.peek().is_some_and(outlasts_session))
    {
        Effect::SetsState
    } else {
        Effect::Dirty
    };
    Class { effect, peek: if effect.is_dirty() { Peek::Anything } else { Peek::Nothing } }
}

/// Whether a `SET` that goes on with this token does more than set the session's state.
fn outlasts_session(token: &Token<'_>) -> bool {
    let scope = match *token {
        Token::Variable([b'@', name @ ..]) => {
            Token::Word(name.split(|byte| *byte == b'.').next().unwrap_or(name))
        }
        word => word,
    };
    scope.is_any(&["GLOBAL", "PERSIST", "PERSIST_ONLY", "PASSWORD", "DEFAULT", "STATEMENT"])
}

fn accept(tokens: &mut Tokens<'_>, words: &[&str]) -> bool {
    tokens.next_if(|token| token.is_any(words)).is_some()
}

fn accept_name(tokens: &mut Tokens<'_>) {
    tokens.next_if(|token| matches!(token, Token::Word(_) | Token::Quoted));
}

/// Panics unless the analysis of this text holds together. For property tests and fuzzing.
#[cfg(any(test, fuzzing))]
pub fn check_analysis(text: &[u8]) {
    for mode in ["", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES"] {
        let dialect = Dialect::new(true, mode, "utf8mb4");
        let effect = |parts: &[&[u8]]| classify(&parts.concat(), dialect).effect;

        // Nothing that comes first can hide what follows on a line of its own.
        for dirt in [&b"\n, @a := 1"[..], b"\n; SET NAMES latin1", b"\n + f(1)"] {
            assert!(effect(&[b"SELECT 1, ", text, dirt]).is_dirty());
        }
        let whole = classify(text, dialect);
        assert!(!whole.effect.is_dirty() || whole.peek != Peek::Nothing);

        // Nothing inside a literal or a comment counts.
        let escape = |&byte: &u8| {
            let is_special = byte == b'\'' || (byte == b'\\' && !dialect.no_backslash_escapes);
            std::iter::repeat_n(byte, 1 + usize::from(is_special))
        };
        let literal: Vec<u8> = text.iter().flat_map(escape).collect();
        assert_eq!(effect(&[b"SELECT '", &literal, b"'"]), Effect::Read);
        let comment: Vec<u8> =
            text.iter().copied().filter(|byte| !b"/\n\0".contains(byte)).collect();
        assert_eq!(effect(&[b"/* ", &comment, b"*/ DELETE FROM t -- ", &comment]), Effect::Write);
    }
}
