//! Reads the tokens of one statement for its tables, calls and variables.
//!
//! It errs towards taking a word for a table, since one that is not known is only dirty.

use super::lexer::{Token, Upper};
use super::{Class, Dialect, Kind, Schema, Tokens, Traits, builtins, variables};

const DEEPEST: usize = 64;
const MOST_CTES: usize = 64;

pub(super) struct Scanner<'a, 'sql, S> {
    pub(super) class: Class,
    dialect: Dialect,
    schema: &'a S,
    /// The first token, in upper case.
    first: Upper,
    /// One for each open parenthesis, and one for the statement.
    levels: [Level; DEEPEST],
    pub(super) depth: usize,
    expects_table: bool,
    has_with: bool,
    ctes: Vec<&'sql [u8]>,
    /// The two tokens before the current one. A table's name shows as `Close`: what follows
    /// either is a clause, and never a call.
    last: Token<'sql>,
    earlier: Token<'sql>,
}

#[derive(Clone, Copy, Default)]
struct Level {
    /// `FROM` starts a list of tables here, as it does not in `TRIM(x FROM y)`.
    is_query: bool,
    /// A comma is followed by a table.
    in_tables: bool,
    /// The statement does not write the tables here.
    only_reads: bool,
}

impl<'a, 'sql, S: Schema> Scanner<'a, 'sql, S> {
    pub(super) fn new(class: Class, first: Token<'sql>, dialect: Dialect, schema: &'a S) -> Self {
        Self {
            class,
            dialect,
            schema,
            first: Upper::of(first),
            levels: [Level::default(); DEEPEST],
            depth: 0,
            expects_table: false,
            has_with: false,
            ctes: Vec::new(),
            last: Token::Semicolon,
            earlier: Token::Semicolon,
        }
    }

    pub(super) fn step(&mut self, token: Token<'sql>, rest: &mut Tokens<'sql>) {
        let expects_table = std::mem::take(&mut self.expects_table);
        if (expects_table && self.table(token, rest)) || self.cte(token, rest) {
            (self.earlier, self.last) = (self.last, Token::Close);
            return;
        }
        let starts_target = self.earlier == Token::Semicolon || self.last == Token::Comma;
        if starts_target
            && self.depth == 0
            && self.first.bytes() == b"SET"
            && self.last != Token::Semicolon
        {
            self.class.traits |= variables::assigning(token, rest);
        }
        match token {
            Token::Word(_) if self.last != Token::Dot => self.word(token, rest),
            Token::Word(_) if token.is_any(&["NEXTVAL", "CURRVAL"]) => {
                self.class.traits |= Traits::DIRTY;
            }
            Token::Variable([b'@', name @ ..]) => {
                let name = name.rsplit(|&byte| byte == b'.').next().unwrap_or(name);
                self.system_variable(Upper::of(Token::Word(name)).bytes());
            }
            Token::Variable(_) => {
                self.class.traits |= Traits::NAMES_VARIABLE;
                self.add_if(self.first.bytes() == b"CALL", Traits::PASSES_VARIABLE);
            }
            Token::Name(name) => self.system_variable_if_set(name),
            Token::Open { touches } => {
                self.call(touches, rest);
                let outer = self.levels[self.depth];
                self.add_if(self.depth + 1 == DEEPEST, Traits::UNCLEAR);
                self.depth = (self.depth + 1).min(DEEPEST - 1);
                self.levels[self.depth] =
                    Level { is_query: false, in_tables: expects_table, ..outer };
                self.expects_table = expects_table;
            }
            Token::Close => self.depth = self.depth.saturating_sub(1),
            Token::Comma => self.expects_table = self.levels[self.depth].in_tables,
            Token::Assign => self.class.traits |= Traits::ASSIGNS,
            Token::Unclear => self.class.traits |= Traits::UNCLEAR,
            _ => {}
        }
        (self.earlier, self.last) = (self.last, token);
    }

    fn add_if(&mut self, holds: bool, traits: Traits) {
        if holds {
            self.class.traits |= traits;
        }
    }

    /// Takes a token that stands where a table should. False if it has another meaning there.
    fn table(&mut self, token: Token<'sql>, rest: &mut Tokens<'sql>) -> bool {
        let is_call = matches!(rest.peek(), Some(Token::Open { .. }));
        match Upper::of(token).bytes() {
            _ if matches!(token, Token::Open { .. }) => return false,
            b"SELECT" | b"WITH" | b"VALUES" | b"TABLE" => return false,
            b"LOW_PRIORITY" | b"HIGH_PRIORITY" | b"IGNORE" | b"INTO" => self.expects_table = true,
            b"LATERAL" if is_call && self.levels[self.depth].in_tables => self.expects_table = true,
            b"JSON_TABLE" if is_call && self.levels[self.depth].in_tables => {}
            b"DUAL" => {}
            _ => {
                let Some(mut name) = token.name() else {
                    self.class.traits |= Traits::DIRTY;
                    return false;
                };
                let mut database = None;
                if rest.next_if_eq(&Token::Dot).is_some() {
                    database = Some(name);
                    name =
                        rest.next_if(|it| it.name().is_some()).and_then(Token::name).unwrap_or(b"");
                }
                let is_written =
                    self.class.kind == Kind::Write && !self.levels[self.depth].only_reads;
                // A table of the same name decides, as it may be meant outside the CTE's scope.
                self.class.traits |= match self.schema.table(database, name, is_written) {
                    Some(traits) => traits,
                    None if database.is_none() && self.ctes.contains(&name) => Traits::empty(),
                    None => Traits::DIRTY,
                };
            }
        }
        true
    }

    /// Takes the name in `name (columns) AS (`.
    fn cte(&mut self, token: Token<'sql>, rest: &Tokens<'sql>) -> bool {
        if !self.has_with
            || !(self.last == Token::Comma || self.last.is_any(&["WITH", "RECURSIVE"]))
        {
            return false;
        }
        let mut ahead = rest.clone();
        if ahead.next_if(|it| matches!(it, Token::Open { .. })).is_some() {
            while ahead.next_if(|it| *it == Token::Comma || it.name().is_some()).is_some() {}
            ahead.next_if_eq(&Token::Close);
        }
        let is_cte = ahead.next().is_some_and(|it| it.is("AS"))
            && matches!(ahead.next(), Some(Token::Open { .. }))
            && self.ctes.len() < MOST_CTES;
        self.ctes.extend(token.name().filter(|_| is_cte));
        is_cte && token.name().is_some()
    }

    fn word(&mut self, token: Token<'sql>, rest: &mut Tokens<'sql>) {
        let (first, last) = (self.first.bytes(), self.last);
        let (starts, after_for) = (last == Token::Semicolon, last.is("FOR"));
        let is_call = matches!(rest.peek(), Some(Token::Open { .. }));
        let level = &mut self.levels[self.depth];
        let traits = &mut self.class.traits;
        match Upper::of(token).bytes() {
            b"SELECT" => {
                *level = Level { is_query: true, in_tables: false, only_reads: true };
                *traits |= Traits::SETS_FOUND_ROWS;
            }
            b"WITH" => self.has_with = true,
            b"INSERT" | b"REPLACE" if starts => self.expects_table = true,
            b"UPDATE" | b"SHARE" if after_for || last.is("IN") => {
                level.in_tables = false;
                *traits |= Traits::LOCKS_ROWS | Traits::WORKS;
            }
            b"UPDATE" if last.is("KEY") => level.in_tables = false,
            b"UPDATE" | b"DELETE" if starts || first == b"WITH" => {
                let updates = token.is("UPDATE");
                *level = Level { is_query: true, in_tables: updates, only_reads: false };
                (self.expects_table, self.class.kind) = (updates, Kind::Write);
                traits.set(Traits::SETS_FOUND_ROWS, updates && !self.dialect.is_mariadb);
                *traits |= Traits::WORKS;
            }
            b"INSERT" | b"REPLACE" | b"UPDATE" | b"DELETE" if !is_call => *traits |= Traits::DIRTY,
            b"FROM" if level.is_query => (level.in_tables, self.expects_table) = (true, true),
            b"JOIN" if !after_for => self.expects_table = true,
            b"STRAIGHT_JOIN" => self.expects_table = level.in_tables,
            b"USING" if !level.only_reads => self.expects_table = level.in_tables,
            b"TABLE" if first != b"SHOW" => self.expects_table = true,
            b"WHERE" | b"HAVING" | b"LIMIT" | b"SET" | b"VALUES" => level.in_tables = false,
            b"GROUP" | b"ORDER" if !after_for => level.in_tables = false,
            b"RETURNING" if self.dialect.is_mariadb => level.in_tables = false,

            b"INTO" => {
                let sets = matches!(rest.peek(), Some(Token::Variable(_)));
                *traits |= if sets { Traits::ASSIGNS } else { Traits::DIRTY };
                if self.class.kind == Kind::Read {
                    self.class.kind = if sets { Kind::SetsState } else { Kind::Other };
                }
            }
            b"VALUE" if last.is("NEXT") => *traits |= Traits::DIRTY,
            b"VALUE" if last.is("PREVIOUS") => *traits |= Traits::DIRTY | Traits::LOOKS_BACK,
            name if first == b"SET" => self.system_variable(name),
            _ => {}
        }
    }

    fn system_variable_if_set(&mut self, name: &[u8]) {
        if self.first.bytes() == b"SET" {
            self.system_variable(Upper::of(Token::Word(name)).bytes());
        }
    }

    fn system_variable(&mut self, name: &[u8]) {
        let is_set = self.first.bytes() == b"SET";
        self.class.traits |= match name {
            // A reset turns these off, but keeps the statements that they have recorded.
            b"PROFILING" | b"OPTIMIZER_TRACE" if is_set => Traits::LASTING,
            b"RAND_SEED1" | b"RAND_SEED2" if is_set => Traits::LASTING,
            b"AUTOCOMMIT" if is_set => Traits::COMMITS,
            _ if is_set => return,
            b"WARNING_COUNT" | b"ERROR_COUNT" | b"IDENTITY" | b"LAST_INSERT_ID" | b"LAST_GTID" => {
                Traits::LOOKS_BACK
            }
            _ => return,
        };
    }

    /// Judges what stands before a `(`.
    fn call(&mut self, touches: bool, rest: &mut Tokens<'sql>) {
        let (Some(name), earlier) = (self.last.name(), self.earlier) else {
            // Without `ANSI_QUOTES` this is an error, but the lease may have turned that on.
            return self.add_if(self.last == Token::Text, Traits::UNREADABLE);
        };
        let upper = Upper::of(if earlier == Token::Dot { Token::Inert } else { self.last });
        let follows_value = earlier == Token::Close || earlier == Token::Text;
        self.class.traits |= match upper.bytes() {
            b"FOUND_ROWS" => Traits::READS_FOUND_ROWS | Traits::LOOKS_BACK,
            b"ROW_COUNT" => Traits::READS_ROW_COUNT | Traits::LOOKS_BACK,
            b"LAST_INSERT_ID" if rest.peek() == Some(&Token::Close) => Traits::LOOKS_BACK,
            b"LAST_INSERT_ID" => Traits::SETS_ID,
            b"LASTVAL" => Traits::DIRTY | Traits::LOOKS_BACK,
            b"GET_LOCK" => Traits::DIRTY | Traits::TAKES_LOCK,
            b"RELEASE_LOCK" | b"RELEASE_ALL_LOCKS" => Traits::DIRTY | Traits::RELEASES_LOCK,
            // A type, an alias or a clause, where it cannot be the name of a function.
            _ if earlier.is("AS") => return,
            b"OVER" | b"AGAINST" | b"COLUMNS" if follows_value => return,
            b"OF" if earlier.is("MEMBER") => return,
            b"VALUE" if follows_value => return,
            b"POINT" if has_two_arguments(rest.clone()) => return,
            b"DO" if earlier == Token::Semicolon => return,
            word if builtins::is_builtin(word, touches, self.dialect) => return,
            _ if self.schema.is_trusted_function(name) => Traits::WORKS,
            _ => Traits::UNREADABLE | Traits::WORKS,
        };
    }
}

/// With any other number, MariaDB takes `POINT` for a stored function. Reads a few tokens at most.
fn has_two_arguments(tokens: Tokens<'_>) -> bool {
    let (mut depth, mut commas) = (0, 0);
    for token in tokens.take(64) {
        match token {
            Token::Open { .. } => depth += 1,
            Token::Close if depth == 0 => return commas == 1,
            Token::Close => depth -= 1,
            Token::Comma if depth == 0 => commas += 1,
            _ => {}
        }
    }
    false
}
