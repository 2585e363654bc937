//! What a piece of code can do to a session, beyond what every cleaning undoes.
//!
//! A false alarm costs only time, so these rules lean towards one.

use super::MOMENTS;
use super::lexer::{Token, is_among, tokens};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) struct Effects: u16 {
        /// It sets the search path or the role, under which a statement is prepared differently.
        const SETS_SCOPE = 1;
        /// It does so at the commit, after the server has shown them.
        const SETS_SCOPE_LATE = 1 << 1;
        const PREPARES = 1 << 2;
        const SEEDS = 1 << 3;
        /// It opens a `dblink` connection.
        const LINKS = 1 << 4;
        /// It makes a temporary table, which may hide a lasting one from a plan.
        const MAKES_TEMP = 1 << 5;
        /// It reads a setting, the user, the time or a table.
        const READS_STATE = 1 << 6;
        /// It does so and claims to be immutable, so a plan keeps its result.
        const SPOILS_PLANS = 1 << 7;
        /// It leaves something that only closing the connection undoes.
        const LASTS = 1 << 8;
        /// It runs SQL that is not in its source, and so may call any function.
        const RUNS_ANY = 1 << 9;
        /// It has a literal that may be a date, which a plan keeps as the settings then read it.
        const HAS_DATE = 1 << 10;
    }
}

/// The effects of what the server or an extension has written in C, by name.
pub(crate) const BUILT_IN: [(&str, Effects); 5] = [
    ("setseed", Effects::SEEDS),
    ("dblink_connect dblink_connect_u", Effects::LINKS),
    (
        "current_setting current_user current_role session_user current_schema current_schemas now \
         current_date current_time current_timestamp localtime localtimestamp clock_timestamp \
         statement_timestamp transaction_timestamp timeofday random gen_random_uuid uuidv4 uuidv7 \
         uuid_generate_v4 gen_random_bytes nextval currval lastval execute",
        Effects::READS_STATE,
    ),
    (
        "pg_backup_start pg_start_backup pg_replication_origin_session_setup isn_weak pgv_set \
         pgv_insert pg_create_physical_replication_slot pg_create_logical_replication_slot",
        Effects::LASTS,
    ),
    ("query_to_xml query_to_xml_and_xmlschema ts_stat ts_rewrite crosstab", Effects::ANY),
];

/// Where PL/Python, PL/Tcl, PL/Perl and PLV8 keep values from one call to the next.
const LASTING_VARIABLES: [&str; 4] = ["GD", "SD", "_SHARED", "globalThis"];
/// Perl and Python also declare such variables with these.
const DECLARATIONS: [&str; 5] = ["our $", "our %", "our @", "state $", "global "];
const BEFORE_STATEMENT: &str = "begin then else loop in for query";
const SCOPE_SETTINGS: &str = "search_path schema role authorization session_authorization all";
/// How far literals within literals are read as code, as in a block that makes a function.
const DEPTH: usize = 4;

impl Effects {
    /// What SQL that nobody has seen can do without the database's own functions.
    const ANY: Self = Self::RUNS_ANY
        .union(Self::SETS_SCOPE)
        .union(Self::PREPARES)
        .union(Self::SEEDS)
        .union(Self::MAKES_TEMP);

    /// Those of SQL or PL/pgSQL, without those of the functions that it calls.
    pub(crate) fn of_sql(source: &str) -> Self {
        let shown = read(source, DEPTH);
        if shown.contains(Self::RUNS_ANY) { shown | Self::ANY } else { shown }
    }

    /// The same, for code that is trusted with the SQL that it puts together.
    pub(crate) fn of_shown_sql(source: &str) -> Self {
        read(source, DEPTH) - Self::RUNS_ANY
    }

    /// Those of a language whose calls to the server the driver cannot follow.
    pub(crate) fn of_other_language(source: &str) -> Self {
        let declares = |part: &str| DECLARATIONS.iter().any(|it| part.trim_start().starts_with(it));
        let lasts = words(source).any(|word| LASTING_VARIABLES.contains(&word))
            || source.split(['\n', ';', '{']).any(declares);
        if lasts { Self::ANY | Self::LASTS } else { Self::ANY }
    }
}

/// All that could be a name, even in a literal or a comment.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

/// The same for each statement of SQL or PL/pgSQL, without comments. Literals count only if the
/// source can run them.
pub(crate) fn statements_words(source: &str) -> impl Iterator<Item = Vec<&str>> {
    let runs_literals = tokens(source).any(|(token, _)| token.is("execute do"));
    let mut tokens = tokens(source).map(|(token, _)| token).peekable();
    std::iter::from_fn(move || {
        tokens.peek()?;
        let statement = tokens.by_ref().take_while(|&token| token != Token::Mark(b';'));
        let texts = statement.filter_map(|token| match token {
            Token::Word(text) | Token::Name(text) => Some(text),
            Token::Literal(text) => runs_literals.then_some(text),
            Token::Mark(_) => None,
        });
        Some(texts.flat_map(words).collect())
    })
}

fn read(source: &str, depth: usize) -> Effects {
    let tokens: Vec<_> = tokens(source).map(|(token, _)| token).collect();
    let (mut effects, mut is_first) = (Effects::empty(), true);
    for (at, &token) in tokens.iter().enumerate() {
        effects |= match token {
            Token::Word(word) => of_word(word, is_first, &tokens[at + 1..]),
            Token::Literal(text) if depth > 0 => {
                of_literal(text) | read(&text.replace("''", "'"), depth - 1)
            }
            _ => Effects::empty(),
        };
        is_first = token == Token::Mark(b';') || token.is(BEFORE_STATEMENT);
    }
    effects
}

/// `is_first` says whether a statement can start with the word.
fn of_word(word: &str, is_first: bool, rest: &[Token<'_>]) -> Effects {
    use Token::{Literal, Mark, Name, Word};
    let is = |choices| is_among(word, choices);
    match rest {
        [next, ..] if is_first && is("prepare") && !next.is("transaction") => Effects::PREPARES,
        [Literal(_), ..] | [Mark(b'%'), Word("L"), ..] if is_first && is("load") => Effects::LASTS,
        [_, ..] if is_first && is("execute") && !shows_its_sql(rest) => Effects::RUNS_ANY,
        [Word(name) | Name(name), ..] if is("set local session reset") => of_setting(name),
        [Mark(b'%'), ..] if is("local session") || (is_first && is("set reset")) => {
            Effects::SETS_SCOPE | Effects::SEEDS
        }
        [Mark(b'('), Literal(name), ..] if is("set_config") => of_setting(name),
        [Mark(b'('), ..] if is("set_config") => Effects::SETS_SCOPE | Effects::SEEDS,
        [next, ..] if is("temp temporary") && next.is("table view recursive sequence") => {
            Effects::MAKES_TEMP
        }
        [next, ..] if is("into table view") && next.is("temp temporary pg_temp") => {
            Effects::MAKES_TEMP
        }
        _ => Effects::empty(),
    }
}

fn of_literal(text: &str) -> Effects {
    if text.len() > 40 {
        return Effects::empty();
    }
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    match text.split_whitespace().next() {
        Some(first) if is_among(first, MOMENTS) && (first.len() == text.len() || digits > 0) => {
            Effects::SPOILS_PLANS
        }
        _ if digits >= 4 => Effects::HAS_DATE,
        _ => Effects::empty(),
    }
}

fn of_setting(name: &str) -> Effects {
    let mut effects = Effects::empty();
    effects.set(Effects::SETS_SCOPE, is_among(name, SCOPE_SETTINGS));
    effects.set(Effects::SEEDS, is_among(name, "seed"));
    effects
}

/// Whether what follows an `EXECUTE` is one literal, or a `format` that fills in only values and
/// names that are not called.
fn shows_its_sql(rest: &[Token<'_>]) -> bool {
    use Token::{Literal, Mark};
    let ends = |next: &Token<'_>| *next == Mark(b';') || next.is("into using loop");
    match rest {
        [Literal(_), next, ..] => ends(next),
        [format, Mark(b'('), Literal(sql), Mark(b','), values @ ..] if format.is("format") => {
            let mut open = 1;
            let close = values.iter().position(|&token| {
                open += i32::from(token == Mark(b'(')) - i32::from(token == Mark(b')'));
                open == 0 || token == Mark(b';')
            });
            let mut places = sql.match_indices('%').map(|(at, _)| (&sql[..at], &sql[at + 1..]));
            close.and_then(|at| values.get(at + 1)).is_some_and(ends)
                && places.all(|(before, after)| is_harmless_place(before, after))
        }
        _ => false,
    }
}

/// The texts are those on each side of a `%`.
fn is_harmless_place(before: &str, after: &str) -> bool {
    let after = after.trim_start_matches(|c: char| c.is_ascii_digit() || c == '$');
    // Columns in parentheses follow a table's name too.
    let is_table = || {
        let mut earlier = before.split_whitespace().rev();
        let schema = usize::from(before.ends_with('.'));
        earlier.nth(schema).is_some_and(|word| is_among(word, "into table exists on copy"))
    };
    after.starts_with('L')
        || after.strip_prefix('I').is_some_and(|it| !it.trim_start().starts_with('(') || is_table())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_that_is_put_together_may_do_anything() {
        for sql in [
            "given",
            "'SELECT ' || given",
            "format('SELECT %s', given)",
            "format('SELECT %1$I.%2$I (1)', a, b)",
            "format('TABLE %I', lower(a)) || given",
            "format('TABLE %I' || given, a)",
        ] {
            for start in ["BEGIN", "x := 1; /* why */", "RETURN QUERY", "FOR r IN", "OPEN c FOR"] {
                assert_eq!(
                    Effects::of_sql(&format!("{start} EXECUTE {sql};")),
                    Effects::ANY,
                    "{sql}"
                );
            }
        }
    }

    #[test]
    fn variables_of_other_languages_last_only_if_they_are_shared() {
        let lasts = |source| Effects::of_other_language(source).contains(Effects::LASTS);
        assert!(
            ["$_SHARED{a}++", "if (1) { our $a }", "SD['a'] = 1", "\n  global a"]
                .into_iter()
                .all(lasts)
        );
        assert!(!["my $a; # our global hour $b", "sd = 1"].into_iter().any(lasts));
    }

    #[test]
    fn everyday_code_has_no_effects() {
        for source in [
            "BEGIN EXECUTE 'SELECT $1' INTO a USING b; END",
            "BEGIN EXECUTE format('INSERT INTO %I.%I (a) VALUES (%L)', a, lower(b), c); END",
            "BEGIN RAISE 'cannot load ''%'' or execute it', a; END -- prepare for more",
            "SELECT role, seed, temp FROM users WHERE step IN ('load', 'prepare', 'execute')",
            "SELECT set_config('app.' || key, 'role', true)",
            "CREATE TRIGGER a AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
        ] {
            assert_eq!(Effects::of_sql(source), Effects::empty(), "{source}");
        }
    }
}
