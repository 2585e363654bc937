//! What a statement's words say about it.
//!
//! Cleaning does not rest on this: it follows every lease, whatever ran. The words decide what may
//! be cached, stopped or run without a lease, and show the few things that no cleaning undoes.

mod effects;
mod lexer;

pub(crate) use effects::{BUILT_IN, Effects, statements_words, words};
use lexer::Sentence;
pub(crate) use lexer::{is_among, sentences};

/// The settings by which the server reads a literal. It does that once, when it prepares.
const READING_SETTINGS: &str = "timezone zone datestyle intervalstyle timezone_abbreviations \
    standard_conforming_strings array_nulls lc_monetary xmloption";
/// Others that it looks at only then. The role is among them, for its rights to schemas.
const PREPARING_SETTINGS: &str = "role authorization session_authorization transform_null_equals";
/// It decides which tables the names mean, and so which types the parameters get. A tenant's is
/// part of the cache's key.
const SEARCH_PATH: &str = "search_path schema";
/// The server reads these literals by its clock.
const MOMENTS: &str = "now today tomorrow yesterday";
const CODE: &str = "function procedure view rule trigger extension";
const TRANSACTION_LOCKS: &str = "pg_advisory_xact_lock pg_advisory_xact_lock_shared \
    pg_try_advisory_xact_lock pg_try_advisory_xact_lock_shared";
const SESSION_LOCKS: &str =
    "pg_advisory_lock pg_advisory_lock_shared pg_try_advisory_lock pg_try_advisory_lock_shared";
const UNLOCKS: &str = "pg_advisory_unlock pg_advisory_unlock_shared pg_advisory_unlock_all";
/// The first words of statements that give no rows and may write. They can follow a query in a text.
const OTHER_WRITES: &str = "create alter drop truncate refresh grant revoke comment do notify";
/// The first words of statements that call no function.
const WITHOUT_CODE: &str = "begin start commit end abort rollback savepoint release set reset show lock listen unlisten notify close";

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) struct Traits: u32 {
        /// Not a query, a change of rows or a `COPY`. The server checks only those again when they
        /// are reused: a `FETCH`, for one, would keep the columns of an earlier cursor.
        const UTILITY = 1;
        /// It has a string literal, which the server reads when it prepares.
        const HAS_LITERAL = 1 << 1;
        /// It has a literal such as `'now'`, whose value is fixed when it is prepared.
        const HAS_MOMENT = 1 << 2;
        const WRITES = 1 << 3;
        /// It may change what a name or a type means to this session.
        const RESHAPES = 1 << 4;
        /// The same, to other sessions too.
        const MIGRATES = 1 << 5;
        /// It may change how the server reads literals.
        const CHANGES_READING = 1 << 6;
        /// It may change how the server prepares any statement.
        const CHANGES_PREPARING = 1 << 7;
        /// It makes a temporary table or view.
        const MAKES_TEMP = 1 << 8;
        const DEALLOCATES = 1 << 9;
        const ENDS_TRANSACTION = 1 << 10;
        /// Outside a transaction it may commit in parts, so that stopping it leaves it half done.
        const HAS_PARTS = 1 << 11;
        /// It leaves state in the session, past its transaction.
        const SETS_SESSION = 1 << 12;
        /// It may call a function.
        const RUNS_CODE = 1 << 13;
        /// It may make or change a function or a view.
        const DEFINES_CODE = 1 << 14;
        const COPIES = 1 << 15;
        const BEGINS = 1 << 16;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Class {
    pub(crate) traits: Traits,
    pub(crate) effects: Effects,
    /// Why it would mislead without a lease, if it would.
    pub(crate) needs_lease: Option<&'static str>,
}

pub(crate) fn classify(sql: &str) -> Class {
    let (mut class, mut is_open, mut holds_lock) = (Class::default(), false, false);
    for (index, sentence) in sentences(sql).enumerate() {
        let traits = traits_of(&sentence);
        let ends = traits.contains(Traits::ENDS_TRANSACTION);
        // Whatever comes before the last statement may be there for the sake of that one.
        class.needs_lease = if ends && index == 0 {
            Some("ends a transaction")
        } else if sentence.is(0, "savepoint release lock fetch move close declare rollback")
            && !ends
        {
            Some("belongs in a transaction")
        } else if sentence.is(0, "set reset discard listen unlisten prepare deallocate load")
            && !ends
            || makes_temporary(&sentence)
            || (sentence.is(0, "select") && (1..3).any(|at| sentence.is(at, "set_config")))
        {
            (index == 0 || class.needs_lease.is_some()).then_some("only sets session state")
        } else if selects_to_lock(&sentence) {
            (index == 0 || class.needs_lease.is_some())
                .then_some("takes a lock, which would be freed at once")
        } else {
            None
        };
        is_open =
            sentence.is(0, "begin start") || (is_open && !ends) || (ends && is_chained(&sentence));
        holds_lock = (holds_lock || sentence.has(SESSION_LOCKS)) && !sentence.has(UNLOCKS);
        class.traits |= traits;
        class.effects |= effects_of(&sentence, traits);
    }
    if is_open {
        class.needs_lease = Some("leaves a transaction open");
    } else if holds_lock {
        class.needs_lease = Some("takes a lock that ends with the lease");
    }
    class
}

/// Those that show in the statement itself, with any code that it holds in a literal.
fn effects_of(sentence: &Sentence<'_>, traits: Traits) -> Effects {
    let holds_code = sentence.is(0, "do")
        || traits.contains(Traits::DEFINES_CODE)
        || (traits.contains(Traits::MAKES_TEMP) && sentence.has("view"));
    if holds_code && sentence.has("language") && !sentence.has("sql plpgsql") {
        Effects::of_other_language(sentence.text)
    } else if holds_code && sentence.has("immutable") {
        // No reading has checked that claim yet.
        Effects::of_sql(sentence.text) | Effects::SPOILS_PLANS
    } else if holds_code || sentence.is(0, "set prepare load") || sentence.has("set_config") {
        Effects::of_sql(sentence.text)
    } else {
        Effects::empty()
    }
}

fn traits_of(sentence: &Sentence<'_>) -> Traits {
    let starts = |choices| sentence.is(0, choices);
    let is_utility = !starts("select insert update delete merge with values table copy");
    // A temporary function counts as a block, since it is gone before the catalogue is searched.
    let names_temporary =
        |at| sentence.is(at, "function procedure") && sentence.is(at + 1, "pg_temp");
    let is_block = starts("do") || (starts("create") && (1..4).any(names_temporary));
    // A block's code is in a literal, and so is the name that `set_config` is given.
    let reads_literals = is_block || sentence.has("set_config");
    let mentions = |choices: &str| {
        let mut quoted = sentence.literals.iter().flat_map(|literal| words(literal));
        sentence.has(choices) || (reads_literals && quoted.any(|word| is_among(word, choices)))
    };
    let sets = starts("set reset") || reads_literals;
    let sets_unknown = sentence.has("set_config") && names_setting_by_value(sentence.text);
    let defines = |choices| starts(choices) || (is_block && mentions(choices));
    let is_temporary = makes_temporary(sentence);
    let selects_into = starts("select") && sentence.has("into");
    let is_two_phase = sentence.is(1, "transaction prepared");
    let has_moment = |literal: &&str| {
        literal.len() < 40
            && literal.split(|c: char| !c.is_alphabetic()).any(|it| is_among(it, MOMENTS))
    };
    [
        (Traits::UTILITY, is_utility || selects_into),
        (Traits::HAS_LITERAL, !sentence.literals.is_empty()),
        (Traits::HAS_MOMENT, sentence.literals.iter().any(has_moment)),
        (Traits::WRITES, sentence.has("insert update delete merge") || starts(OTHER_WRITES)),
        (Traits::RESHAPES, defines("create alter drop discard") || selects_into),
        (Traits::MIGRATES, defines("alter revoke") || (starts("create") && !is_temporary)),
        (Traits::RUNS_CODE, !starts(WITHOUT_CODE)),
        (
            Traits::DEFINES_CODE,
            if is_block {
                defines("create alter") && mentions(CODE)
            } else {
                starts("create alter") && !is_temporary && (1..5).any(|at| sentence.is(at, CODE))
            },
        ),
        (Traits::COPIES, starts("copy")),
        (Traits::BEGINS, starts("begin start")),
        (Traits::CHANGES_READING, sets && mentions(READING_SETTINGS)),
        (
            Traits::CHANGES_PREPARING,
            sets_unknown || (sets && (mentions(PREPARING_SETTINGS) || mentions(SEARCH_PATH))),
        ),
        (Traits::MAKES_TEMP, is_temporary),
        (
            Traits::DEALLOCATES,
            defines("deallocate") || (starts("discard") && sentence.is(1, "all")),
        ),
        (
            Traits::ENDS_TRANSACTION,
            (starts("commit end abort rollback")
                && !sentence.has("to")
                && !sentence.is(1, "prepared"))
                || (starts("prepare") && is_two_phase),
        ),
        (
            Traits::HAS_PARTS,
            starts("call") || defines("commit") || (is_utility && sentence.has("concurrently")),
        ),
        (
            Traits::SETS_SESSION,
            (starts("set") && !sentence.is(1, "local transaction constraints"))
                || (starts("listen prepare load") && !is_two_phase)
                || (is_temporary && !sentence.has("drop"))
                || (starts("declare") && sentence.has("hold") && !sentence.has("without"))
                || (sentence.has("set_config") && sentence.has("false"))
                || (!is_utility && sentence.has("setseed dblink_connect"))
                || sentence.has(SESSION_LOCKS),
        ),
    ]
    .into_iter()
    .filter_map(|(found, holds)| holds.then_some(found))
    .collect()
}

/// Whether a `set_config` gets its setting's name from anything but a literal.
fn names_setting_by_value(sql: &str) -> bool {
    let starts_with_literal = |rest: &str| {
        rest.trim_start().strip_prefix('(').map(|it| it.trim_start().starts_with('\''))
    };
    sql.to_ascii_lowercase()
        .split("set_config")
        .skip(1)
        .any(|rest| starts_with_literal(rest) == Some(false))
}

fn makes_temporary(sentence: &Sentence<'_>) -> bool {
    let is_marked = |at| sentence.is(at, "temp temporary");
    (sentence.is(0, "create")
        && (1..4).any(|at| is_marked(at) && !sentence.is(at - 1, "table view")))
        || (sentence.is(0, "select")
            && (1..sentence.words.len()).any(|at| sentence.is(at, "into") && is_marked(at + 1)))
}

fn selects_to_lock(sentence: &Sentence<'_>) -> bool {
    let first_call = 1 + usize::from(sentence.is(1, "pg_catalog"));
    let locks_rows = |at| sentence.is(at, "for") && sentence.is(at + 1, "update share no key");
    sentence.is(0, "select")
        && !sentence.has("into")
        && (sentence.is(first_call, TRANSACTION_LOCKS) || (1..sentence.words.len()).any(locks_rows))
}

fn is_chained(sentence: &Sentence<'_>) -> bool {
    sentence.has("chain") && !sentence.has("no")
}

/// What giving this setting a value does to the statements that were prepared before.
pub(crate) fn traits_of_setting(name: &str) -> Traits {
    let mut traits = Traits::empty();
    traits.set(Traits::CHANGES_READING, is_among(name, READING_SETTINGS));
    traits.set(Traits::CHANGES_PREPARING, is_among(name, PREPARING_SETTINGS));
    traits
}

/// A name as SQL, which means exactly that name.
pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The first word, for a trace.
pub(crate) fn operation(sql: &str) -> String {
    sentences(sql).next().map_or(String::new(), |sentence| sentence.words[0].to_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_inside_quotes_comments_and_function_bodies_end_no_transaction() {
        for sql in [
            "SELECT '; COMMIT', \"; COMMIT\" -- ; COMMIT",
            r"SELECT E'\'; COMMIT', 'a''; COMMIT'",
            "SELECT /* /* */ ; COMMIT */ $a$ $$; COMMIT $a$",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END",
            "ROLLBACK TO SAVEPOINT a",
        ] {
            assert!(!classify(sql).traits.contains(Traits::ENDS_TRANSACTION), "{sql}");
            let ended = format!("{sql}\n; commit");
            assert!(classify(&ended).traits.contains(Traits::ENDS_TRANSACTION), "{ended}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn any_text_is_split_without_losing_its_place(sql in r#"([eé$'";()\\/*1 -]|begin atomic|end){0,24}"#) {
            classify(&sql);
            Effects::of_sql(&sql);
            let lengths = sentences(&sql).map(|sentence| sentence.text.len());
            assert!(lengths.sum::<usize>() <= sql.len());
        }
    }
}
