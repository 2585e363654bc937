use mysql_async::prelude::Queryable;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn class(sql: &str) -> Class {
    classify(sql.as_bytes(), Dialect::new(true, "STRICT_TRANS_TABLES", "utf8mb4"))
}

/// One statement to a line.
fn assert_all(effect: Effect, statements: &str) {
    for sql in statements.lines().map(str::trim).filter(|line| !line.is_empty()) {
        assert_eq!(class(sql).effect, effect, "{sql}");
        assert_eq!(class(&sql.to_lowercase()).effect, effect, "{sql}");
    }
}

#[test]
fn plain_reads() {
    assert_all(
        Effect::Read,
        r#"
        SELECT a, t.b, `c d` FROM db.t WHERE a IN (1, 2.5e3, 0x1f, 0b1) AND b = ? FOR UPDATE;
        SELECT COUNT(*), COALESCE(MAX(a), 0), CAST(a AS DATETIME(6)), j->>'$.a' FROM t USE INDEX (i)
        (SELECT 1) UNION ALL (SELECT -1--1, 4/2, 'é', größe)
        WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n) SELECT * FROM n FOR UPDATE
        SELECT RANK() OVER (ORDER BY a), MATCH (a) AGAINST ('x') FROM t WHERE k = :into
        SELECT LAST_INSERT_ID(), value, next FROM t
        SELECT '@a := GET_LOCK(1); --', "it's; USE x", 'a\'; USE x', 'b''; USE x', `a\`, 1
        /* SET @a = 1; */ SELECT /*+ MAX_EXECUTION_TIME(5) */ 1 # ; CALL p()
        SELECT 1; -- ; CALL p()
        SELECT 1 --
        SHOW COUNT(*) WARNINGS"#,
    );
}

#[test]
fn plain_writes_and_transactions() {
    assert_all(
        Effect::Insert,
        "INSERT INTO t (a) VALUES (1), (NOW()) ON DUPLICATE KEY UPDATE a = VALUES(a)
        INSERT IGNORE db.t(a) SELECT 1
        REPLACE LOW_PRIORITY INTO `db`.`t` (a) VALUES (?)",
    );
    assert_all(
        Effect::Write,
        "UPDATE t SET a = a + 1 WHERE (b)
        DELETE FROM t
        WITH old AS (SELECT 1) DELETE FROM t
        SAVEPOINT s
        ROLLBACK WORK TO s
        RELEASE SAVEPOINT s",
    );
    assert_all(Effect::Begin, "BEGIN \n BEGIN WORK; \n START TRANSACTION READ ONLY");
    assert_all(Effect::End, "COMMIT; \n ROLLBACK WORK");
}

#[test]
fn everything_else_is_dirty() {
    assert_all(
        Effect::Dirty,
        r#"
        SELECT @a
        SELECT @@sql_mode
        SELECT 1 INTO OUTFILE 'f'
        SELECT 1e0INTO OUTFILE 'f'
        SELECT 0x1INTO OUTFILE 'f'
        SELECT GET_LOCK('a', 0)
        SELECT mine /* */ (1)
        SELECT a_name_that_is_longer_than_any_built_in(1)
        SELECT db.count(1)
        SELECT `count`(1)
        SELECT COUNT (1)
        SELECT ROW_COUNT ()
        SELECT against(1)
        SELECT UUID_TO_BIN(1)
        SELECT LAST_INSERT_ID(7)
        SELECT NEXT VALUE FOR s
        SELECT s.nextval
        SELECT 1 /*! , @a := 1 */
        SELECT /*+ QB_NAME(`*/`) */ 1
        SELECT 1 /* never closed
        SELECT 'never closed\'
        SELECT 1--@a
        SELECT $$'$$, @a := 1, '
        SELECT {fn f}, \N
        SELECT 1; SELECT 2
        INSERT INTO t SET a = mine(1)
        INSERT INTO t VALUES (@a := 1)
        WITH n AS (SELECT mine(1)) SELECT 1
        CALL p
        DO 1
        SHOW TABLES
        START REPLICA
        XA RECOVER
        CREATE TABLE t (a INT)
        COMMIT AND CHAIN
        COMMIT TO s
        BEGIN NOT ATOMIC SELECT 1; END
        SET GLOBAL read_only = 1
        SET @@global.read_only = 1
        SET STATEMENT max_statement_time = 1 FOR SELECT 1
        SET @a = 1; SELECT @a
        ;"#,
    );
    for sql in ["", "SELECT 1 /*M! , @a */", "SELECT 1 # \0 @a", "SELECT 1 --\u{a0}'\n, @a -- '"] {
        assert_eq!(class(sql), Class::UNKNOWN, "{sql}");
    }
    assert_all(
        Effect::SetsState,
        "SET @global = 1 \n SET NAMES latin1; USE db; \n LOCK TABLES t READ \n CREATE TEMPORARY TABLE t (a INT)",
    );
    assert_all(Effect::DirtyBegin, "XA START 'x' \n BEGIN; DELETE FROM t \n SET @a = 1; BEGIN");
}

#[test]
fn statements_that_look_back_say_at_what() {
    for (sql, peek) in [
        ("SELECT LAST_INSERT_ID()", Peek::Nothing),
        ("SHOW WARNINGS", Peek::Warnings),
        ("SELECT @@warning_count, @@SESSION.error_count", Peek::Warnings),
        ("GET DIAGNOSTICS @n = NUMBER", Peek::Warnings),
        ("INSERT INTO t VALUES (ROW_COUNT())", Peek::RowCounts),
        ("SELECT FOUND_ROWS(), @@warning_count", Peek::Anything),
        ("SET @a = 1", Peek::Anything),
    ] {
        assert_eq!(class(sql).peek, peek, "{sql}");
    }
}

#[test]
fn session_settings_decide_where_quotes_end() {
    let is_dirty = |sql: &[u8], mode, charset| {
        classify(sql, Dialect::new(false, mode, charset)).effect.is_dirty()
    };
    for (sql, mode, charset) in [
        (&br"SELECT '\', @a := 1 -- '"[..], "ANSI_QUOTES,NO_BACKSLASH_ESCAPES", "utf8mb4"),
        (br#"SELECT 1 "\", @a := 1 -- ""#, "ANSI_QUOTES", "utf8mb4"),
        (b"SELECT '\xbf\\', @a := 1 -- '", "", "gbk"),
        (b"SELECT 1 a\xa0INTO\xa0b", "", "latin1"),
        (b"SELECT mine FROM dual", "ORACLE", "utf8mb4"),
        (b"SELECT mine FROM dual", "MSSQL", "utf8mb4"),
    ] {
        assert!(
            is_dirty(sql, mode, charset) && !is_dirty(sql, "", "utf8mb4"),
            "{}",
            sql.escape_ascii()
        );
    }
    assert!(!is_dirty(br"SELECT 'a\'b', UUID_TO_BIN(1)", "ANSI_QUOTES", "gbk"));
    for sql in ["SELECT NVL(1, 2)", "SELECT UUID_TO_BIN (1)"] {
        assert!(is_dirty(sql.as_bytes(), "", "utf8mb4"));
    }
    assert!(
        class("SELECT NVL (1, 2)").effect.is_dirty()
            && !class("SELECT NVL(1, 2)").effect.is_dirty()
    );
}

#[test]
fn live_server_looks_up_no_built_in_as_a_stored_function() {
    let server = testbed::MySqlServer::start();
    let dialect = Dialect::new(server.is_mariadb(), "", "utf8mb4");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut conn = runtime.block_on(mysql_async::Conn::from_url(server.url())).unwrap();
    let mut is_looked_up = |sql: &str| {
        let code = runtime
            .block_on(conn.query_drop(sql))
            .err()
            .and_then(|error| crate::error::server_code(&error));
        matches!(code, Some(1305 | 1630))
    };
    assert!(is_looked_up("SELECT mine(0)") && is_looked_up("SELECT SUM (0, 0)"));

    let names = builtins::TABLE.iter().flat_map(|(_, names)| names.split_whitespace());
    let calls = names.flat_map(|name| {
        ["()", "(0)", " (0)", "(0, 0)"].map(|rest| format!("SELECT {name}{rest}"))
    });
    let trusted: Vec<_> =
        calls.filter(|sql| !classify(sql.as_bytes(), dialect).effect.is_dirty()).collect();
    assert!(trusted.len() > 700);
    let wrong: Vec<_> = trusted.iter().filter(|sql| is_looked_up(sql)).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

const PIECES: &[&str] = &[
    "SELECT ", "INSERT ", "SET ", "BEGIN", "WITH ", " AS ", "COUNT", "t", "1", " ", "\n", "\0",
    "'", "\"", "`", "\\", "/*", "*/", "/*!", "/*+", "--", "-- ", "#", "@", ":", ";", "(", ")", ".",
    ",", "é",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn literals_and_comments_fool_it_in_neither_direction(pieces in prop::collection::vec(select(PIECES), 0..12)) {
        check_analysis(pieces.concat().as_bytes());
    }
}
