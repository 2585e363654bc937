use mysql_async::prelude::Queryable;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn class(sql: &str) -> Class {
    classify(sql.as_bytes(), Dialect::new(true, "STRICT_TRANS_TABLES", "utf8mb4"), &Sample)
}

/// One statement to a line.
fn assert_each(holds: impl Fn(Class) -> bool, statements: &str) {
    for sql in statements.lines().map(str::trim).filter(|line| !line.is_empty()) {
        assert!(holds(class(sql)) && holds(class(&sql.to_lowercase())), "{sql}: {:?}", class(sql));
    }
}

fn assert_all(kind: Kind, statements: &str) {
    assert_each(|class| class.kind == kind && !is_dirty(class), statements);
}

fn is_dirty(class: Class) -> bool {
    class.has(Traits::DIRTY | Traits::ASSIGNS)
}

#[test]
fn plain_reads() {
    assert_all(
        Kind::Read,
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
        SELECT @a, @@read_only, COALESCE (1), ROUND (2), POINT(1, 2), 1 MEMBER OF ('[1]'), trusted(1)
        SELECT * FROM t, JSON_TABLE(t.j, '$[*]' COLUMNS (n INT PATH '$')) j, LATERAL (SELECT 1) l
        WITH a AS (SELECT 1), b (n) AS (SELECT 2) SELECT * FROM a, b
        SELECT v, EXTRACT(YEAR FROM v), REPLACE(v, 1, 2) FROM t v JOIN u USING (v) ORDER BY 1, v
        SELECT * FROM triggered, DUAL
        SHOW TABLES FROM db
        SHOW CREATE TABLE t
        EXPLAIN SELECT * FROM t
        DO 1
        SHOW COUNT(*) WARNINGS"#,
    );
}

#[test]
fn plain_writes_and_transactions() {
    assert_each(
        |class| class.has(Traits::INSERTS) && !is_dirty(class),
        "INSERT INTO t (a) VALUES (1), (NOW()) ON DUPLICATE KEY UPDATE a = VALUES(a)
        INSERT IGNORE db.t(a) SELECT 1
        INSERT t VALUE (1)
        INSERT t (a) SELECT a FROM triggered ON DUPLICATE KEY UPDATE a = 1, b = 2
        REPLACE LOW_PRIORITY INTO `db`.`t` (a) VALUES (?)",
    );
    assert_all(
        Kind::Write,
        "UPDATE t SET a = a + 1 WHERE (b)
        DELETE FROM t
        WITH old AS (SELECT 1) DELETE FROM t
        UPDATE t SET a = LAST_INSERT_ID(a + 1), b = (SELECT 1 FROM triggered)",
    );
    assert_all(Kind::Savepoint, "SAVEPOINT s \n ROLLBACK WORK TO s \n RELEASE SAVEPOINT s");
    assert_all(Kind::Begin, "BEGIN \n BEGIN WORK; \n START TRANSACTION READ ONLY");
    assert_all(Kind::End, "COMMIT; \n ROLLBACK WORK");
}

#[test]
fn everything_else_is_dirty() {
    assert_each(
        is_dirty,
        r#"
        SELECT 1 INTO OUTFILE 'f'
        SELECT 1e0INTO OUTFILE 'f'
        SELECT 0x1INTO OUTFILE 'f'
        SELECT GET_LOCK('a', 0)
        SELECT mine /* */ (1)
        SELECT a_name_that_is_longer_than_any_built_in(1)
        SELECT db.count(1)
        SELECT `count`(1)
        SELECT COUNT (1)
        SELECT against(1)
        SELECT UUID_TO_BIN(1)
        SELECT NEXT VALUE FOR s
        SELECT s.nextval
        SELECT 1 /*! , @a := 1 */
        SELECT /*+ QB_NAME(`*/`) */ 1
        SELECT 1 /* never closed
        SELECT 'never closed\'
        SELECT 1--@a := 1
        DO @a := 1
        SHOW TABLES WHERE mine()
        EXPLAIN UPDATE t SET a = 1
        SELECT value(1), columns(1)
        WITH a AS (SELECT 1) SELECT 1, mine(a) AS b
        SELECT $$'$$, @a := 1, '
        SELECT {fn f}, \N
        SELECT 1; SELECT 2
        INSERT INTO t SET a = mine(1)
        INSERT INTO t VALUES (@a := 1)
        WITH n AS (SELECT mine(1)) SELECT 1
        CALL p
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
        assert!(class(sql).traits.contains(Traits::UNCLEAR), "{sql}");
    }
    assert_each(
        |class| class.kind == Kind::SetsState && is_dirty(class),
        "SET @global = 1 \n SET NAMES latin1; USE db; \n LOCK TABLES t READ \n CREATE TEMPORARY TABLE t (a INT)",
    );
    assert_each(
        |class| class.kind == Kind::Begin && is_dirty(class),
        "XA START 'x' \n BEGIN; DELETE FROM t \n SET @a = 1; BEGIN",
    );
}

#[test]
fn no_place_for_a_table_hides_a_view_or_a_trigger() {
    assert_each(
        is_dirty,
        "SELECT 1 FROM unheard_of
        SELECT 1 FROM t, `v`
        SELECT 1 FROM t a LEFT JOIN u ON (a.x, a.y) = (1, 2), db.v
        SELECT 1 FROM ((t, (v)))
        SELECT 1 FROM t STRAIGHT_JOIN v
        SELECT 1 FROM t USE INDEX FOR ORDER BY (i), v
        SELECT 1 FROM t USE INDEX FOR JOIN (i), v
        SELECT 1 FROM t PARTITION (p, q) JOIN u ON t.where = 1, v
        SELECT 1 FROM (SELECT 1 FROM t WHERE 1) d, v
        SELECT 1 FROM `t``v`
        SELECT 1 FROM .t
        SELECT (SELECT 1 FROM v), TRIM(1 FROM 2)
        SELECT 1 UNION TABLE v
        WITH v AS (SELECT 1 FROM v) SELECT 1
        INSERT triggered SET a = 1
        INSERT INTO t SELECT * FROM v
        UPDATE LOW_PRIORITY t, triggered SET a = 1
        UPDATE (SELECT 1) d JOIN triggered SET a = 1
        WITH a AS (SELECT 1) UPDATE triggered SET a = 1
        DELETE x FROM t JOIN triggered x
        DELETE FROM t USING triggered t",
    );
}

#[test]
fn trigger_is_plain_only_if_it_writes_rows_and_nothing_else() {
    let is_plain = |body: &str| {
        let dialect = Dialect::new(true, "", "utf8mb4");
        !classify_trigger(body.as_bytes(), dialect, &Sample).contains(Traits::DIRTY)
    };
    for body in [
        "SET NEW.a = CASE WHEN 1 THEN NOW() END, NEW.b := COALESCE(NEW.b, 1)",
        "BEGIN IF NEW.a < 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no'; \
         ELSEIF (OLD.a) THEN DELETE FROM u; ELSE INSERT INTO u VALUES (NEW.a); END IF; END",
    ] {
        assert!(is_plain(body), "{body}");
    }
    for body in [
        "",
        "SET @who = 1",
        "SET time_zone = '+09:00'",
        "SET NEW.a = 1, time_zone = '+09:00'",
        "SET NEW.a = GET_LOCK('a', 0)",
        "SET NEW.a = (SELECT 1 FROM v)",
        "BEGIN IF CASE WHEN 1 THEN (1) END THEN SET time_zone = '+09:00'; END IF; END",
        "BEGIN DELETE FROM u; CALL p; END",
        "INSERT INTO triggered VALUES (1)",
    ] {
        assert!(!is_plain(body), "{body}");
    }
}

#[test]
fn what_a_text_needs_and_commits_is_known() {
    assert_each(
        |class| class.needs_lease().is_some(),
        "SELECT LAST_INSERT_ID()
        SHOW WARNINGS
        SELECT @@warning_count, @@SESSION.error_count
        GET DIAGNOSTICS @n = NUMBER
        INSERT INTO t VALUES (ROW_COUNT())
        SELECT FOUND_ROWS()
        SELECT 1 INTO @a
        SELECT * FROM t LOCK IN SHARE MODE
        FLUSH TABLES WITH READ LOCK",
    );
    assert_each(
        |class| class.needs_lease().is_none(),
        "INSERT INTO t VALUES (1); SELECT LAST_INSERT_ID()
        DO GET_LOCK('a', 1); DELETE FROM t; DO RELEASE_LOCK('a')
        INSERT INTO t SELECT * FROM u FOR UPDATE",
    );
    assert_each(
        |class| class.has(Traits::COMMITS),
        "TRUNCATE t \n /*!40000 ALTER TABLE t DISABLE KEYS */ \n SET @@session.autocommit = 1
        SELECT 1st FROM t; DROP TABLE t \n LOCK TABLES t READ",
    );
    assert!(class("DELETE FROM t; DROP TABLE u").has(Traits::COMMITS_OWN_WORK));
    assert_each(
        |class| !class.has(Traits::COMMITS_OWN_WORK),
        "DROP TABLE u; DELETE FROM t \n CREATE PROCEDURE p() BEGIN DELETE FROM t; COMMIT; END",
    );
}

#[test]
fn only_variables_that_are_fully_understood_are_put_back_by_name() {
    let undo = |sql: &str| {
        let names = variables(sql.as_bytes(), Dialect::new(true, "", "utf8mb4"));
        names.filter(|_| !class(sql).has(Traits::DIRTY)).map(|names| names.len())
    };
    assert_eq!(
        undo(
            "SET @a = (1, 2) = (1, 2), SESSION time_zone = '+01:00', @@session.sql_select_limit := 1"
        ),
        Some(3)
    );
    assert_eq!(undo("SELECT time_zone, @b := 1 INTO @a, @c FROM t"), Some(3));
    for sql in [
        "SET @a = 1, sql_mode = ''",
        "SET @'a b' = 1",
        "SET @a = 1, @@global.time_zone = 1",
        "SET NAMES latin1",
        "SET @a = mine()",
        "SET SESSION TRANSACTION READ ONLY",
        "SET `time_zone` = 1",
    ] {
        assert_eq!(undo(sql), None, "{sql}");
    }
}

#[test]
fn session_settings_decide_where_quotes_end() {
    let is_dirty = |sql: &[u8], mode, charset| {
        classify(sql, Dialect::new(false, mode, charset), &Sample)
            .has(Traits::DIRTY | Traits::ASSIGNS)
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
        class("SELECT NVL (1, 2)").has(Traits::DIRTY)
            && !class("SELECT NVL(1, 2)").has(Traits::DIRTY)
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
            .and_then(|error| crate::Error::from(error).code());
        matches!(code, Some(1305 | 1630))
    };
    assert!(is_looked_up("SELECT mine(0)") && is_looked_up("SELECT SUM (0, 0)"));

    let names = builtins::TABLE.iter().flat_map(|(_, names)| names.split_whitespace());
    let names = names.chain(["FOUND_ROWS", "ROW_COUNT", "LAST_INSERT_ID", "POINT"]);
    let calls = names.flat_map(|name| {
        ["()", "(0)", " (0)", "(0, 0)"].map(|rest| format!("SELECT {name}{rest}"))
    });
    let trusted: Vec<_> =
        calls.filter(|sql| !is_dirty(classify(sql.as_bytes(), dialect, &Sample))).collect();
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
