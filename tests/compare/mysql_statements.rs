//! The schema and the statements of the MySQL comparison. Where a server lacks one, both sides
//! must give the same error.

/// `owner` has all rights on the two databases, and `clerk` may only read, write and call.
pub const SCHEMA: &str = "
    CREATE DATABASE other; CREATE TABLE other.t (id INT PRIMARY KEY AUTO_INCREMENT, n INT UNIQUE);
    CREATE TABLE t LIKE other.t; CREATE TABLE audit (n INT); CREATE TABLE loose (n INT) ENGINE = MyISAM;
    CREATE TABLE duel (id INT PRIMARY KEY, n INT);
    INSERT INTO duel VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0), (9, 0);
    CREATE TABLE audited (n INT); CREATE TABLE spied (n INT); CREATE TABLE zoned (n INT); CREATE TABLE relayed (n INT);
    CREATE TRIGGER audited AFTER INSERT ON audited FOR EACH ROW INSERT INTO audit VALUES (NEW.n);
    CREATE TRIGGER spied BEFORE INSERT ON spied FOR EACH ROW SET @v = NEW.n;
    CREATE TRIGGER zoned BEFORE INSERT ON zoned FOR EACH ROW SET time_zone = '+09:00';
    CREATE TRIGGER relayed AFTER INSERT ON relayed FOR EACH ROW INSERT INTO spied VALUES (NEW.n + 1);
    CREATE FUNCTION bump() RETURNS INT DETERMINISTIC RETURN (@v := COALESCE(@v, 0) + 1);
    CREATE FUNCTION peek() RETURNS INT DETERMINISTIC RETURN @v;
    CREATE PROCEDURE meddle() BEGIN SET @v = 7, time_zone = '+05:00'; SELECT 1; SELECT 2, 3; END;
    CREATE PROCEDURE counts() SELECT ROW_COUNT();
    CREATE PROCEDURE opens() BEGIN START TRANSACTION; UPDATE t SET n = n + 100; END;
    CREATE PROCEDURE profile() SET profiling = 1;
    CREATE VIEW plain AS SELECT id, n FROM t; CREATE VIEW locker AS SELECT GET_LOCK('l', 0) got;
    CREATE VIEW nested AS SELECT got FROM locker; CREATE VIEW bumper AS SELECT bump() n;
    CREATE VIEW peeker AS SELECT peek() n; CREATE VIEW other.through AS SELECT n FROM spied;
    CREATE ROLE extra; CREATE USER owner@localhost, clerk@localhost;
    GRANT extra TO owner@localhost, clerk@localhost;
    GRANT ALL ON app.* TO owner@localhost; GRANT ALL ON other.* TO owner@localhost;
    GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON app.* TO clerk@localhost;
    GRANT SELECT, INSERT, UPDATE, DELETE ON other.* TO clerk@localhost";

pub const TABLES: &[&str] =
    &["t", "other.t", "audit", "loose", "audited", "spied", "zoned", "relayed"];

/// Undoes what a script may have done.
pub const RESTORE: &str = "
    DROP TABLE IF EXISTS made, other.made; DROP VIEW IF EXISTS shown, other.shown;
    DROP TRIGGER IF EXISTS late; DROP TRIGGER IF EXISTS other.late;
    DELETE FROM audit; DELETE FROM loose; DELETE FROM audited; DELETE FROM spied; DELETE FROM zoned;
    DELETE FROM relayed; TRUNCATE t; TRUNCATE other.t; INSERT INTO t (n) VALUES (1), (2), (3)";

/// Statements that belong together, one to a line. A script draws on a few of these groups.
pub const GROUPS: &[&str] = &[
    "SET @v = 5
     SET @v = 'text'
     SET @v = ?
     SET @v = 1.5, @w = NULL
     SELECT @v := 3
     SELECT n INTO @v FROM t ORDER BY id LIMIT 1
     SELECT @v, @w
     SELECT COALESCE(@v, 1), COERCIBILITY(@v), @w = 1
     SELECT @v + 1, CHARSET(@v)
     SELECT bump()
     SELECT n FROM bumper
     SELECT n FROM peeker
     INSERT INTO audit VALUES (@v)",
    "SET @v = COALESCE(@w, 1)
     SET @w = @v, time_zone = '+01:00'
     SET @v = nonsense
     SET @w = ROW_COUNT()
     SET div_precision_increment = 1
     SELECT @v, @w := 2, @@time_zone, 1 / 3
     SELECT @v := n FROM t WHERE FALSE
     SELECT @v, @w",
    "SET insert_id = 70
     INSERT INTO t (n) VALUES (NULL)
     SET timestamp = 1
     SELECT YEAR(NOW()) > 1970",
    "USE other
     USE app
     USE nowhere
     /*!40101 USE other */
     SELECT DATABASE()
     INSERT INTO t (n) VALUES (?)
     SELECT * FROM t ORDER BY id",
    "SET time_zone = '+03:00'
     SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT'
     SET sql_mode = 'NO_BACKSLASH_ESCAPES'
     SET NAMES latin1
     SET div_precision_increment = 1
     SET sql_select_limit = 1
     SET @@time_zone = '+02:00', foreign_key_checks = 0, @v = 1
     SET max_execution_time = 9000
     SET SESSION group_concat_max_len = 4, lc_time_names = 'de_DE'
     SELECT \"n\", 1 || 0, LENGTH('a\\\\b') FROM t ORDER BY id
     SELECT HEX('é'), CHARSET('a'), COLLATION(?), 1 / 3
     SELECT FROM_UNIXTIME(0), MONTHNAME('2000-03-01'), GROUP_CONCAT(n ORDER BY id) FROM t
     SELECT @@time_zone, @@sql_mode, @@autocommit, @@foreign_key_checks, @@sql_select_limit",
    "SELECT SQL_CALC_FOUND_ROWS n FROM t ORDER BY id LIMIT 2
     SET @n = FOUND_ROWS(); SELECT @n
     SELECT n FROM t ORDER BY id
     SELECT 1 FROM t WHERE FALSE
     SELECT FOUND_ROWS()
     SELECT ROW_COUNT()
     CALL counts()
     UPDATE t SET n = n + 10
     DELETE FROM t WHERE n = ?
     SELECT nonsense",
    "SELECT CAST('x' AS SIGNED)
     SELECT 1 / 0 FROM t
     SELECT nonsense
     SELEKT
     INSERT IGNORE INTO t (n) VALUES (1)
     DO 1
     SELECT 1
     SELECT n FROM t ORDER BY id
     SHOW WARNINGS
     SHOW ERRORS
     SELECT @@warning_count, @@error_count
     GET DIAGNOSTICS @n = NUMBER
     SELECT @n",
    "INSERT INTO t (n) VALUES (?)
     INSERT INTO t (n) VALUES (NULL), (NULL)
     INSERT INTO t (n) VALUES (NULL), (1)
     INSERT INTO t VALUES (50, 50)
     INSERT INTO t (n) VALUES (1) ON DUPLICATE KEY UPDATE id = LAST_INSERT_ID(id)
     INSERT INTO t (n) VALUES (NULL) RETURNING id
     REPLACE INTO t (n) VALUES (2)
     UPDATE t SET n = LAST_INSERT_ID(n + 20) WHERE id = 1
     SELECT LAST_INSERT_ID(9)
     SELECT LAST_INSERT_ID()
     SELECT @@last_insert_id
     INSERT INTO audit VALUES (LAST_INSERT_ID())",
    "BEGIN
     START TRANSACTION READ ONLY
     COMMIT
     COMMIT AND CHAIN
     ROLLBACK
     SAVEPOINT s
     ROLLBACK TO s
     RELEASE SAVEPOINT s
     SET autocommit = 0
     SET TRANSACTION READ ONLY
     SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED
     XA START 'x'
     CALL opens()
     SELECT n FROM t WHERE id = 1 FOR UPDATE
     INSERT INTO t (n) VALUES (?)
     INSERT INTO loose VALUES (?)
     UPDATE t SET n = n + 10",
    "INSERT INTO audited VALUES (?)
     INSERT INTO spied VALUES (?)
     INSERT INTO zoned VALUES (1)
     INSERT INTO relayed VALUES (?)
     INSERT INTO other.through VALUES (?)
     UPDATE plain SET n = n + 10
     SELECT * FROM plain ORDER BY id
     CALL meddle()
     SELECT @v, FROM_UNIXTIME(0)
     SELECT n FROM peeker",
    "SELECT GET_LOCK('l', 0)
     SELECT got FROM locker
     SELECT 1 FROM t, nested LIMIT 1
     SELECT RELEASE_LOCK('l')
     SELECT IS_FREE_LOCK('l')
     LOCK TABLES t READ
     UNLOCK TABLES
     HANDLER t OPEN
     HANDLER t READ FIRST
     INSERT INTO audit VALUES (?)",
    "CREATE TABLE made (n INT)
     ALTER TABLE made ADD m INT DEFAULT 4
     DROP TABLE made
     INSERT INTO made (n) VALUES (?)
     SELECT * FROM made
     CREATE TEMPORARY TABLE t (id INT, n CHAR(3))
     DROP TEMPORARY TABLE t
     CREATE TRIGGER late BEFORE INSERT ON t FOR EACH ROW SET @v = 8
     CREATE OR REPLACE VIEW shown AS SELECT 1 n
     CREATE OR REPLACE VIEW shown AS SELECT bump() n
     SELECT n FROM shown
     INSERT INTO t (n) VALUES (?)
     SELECT * FROM t ORDER BY id
     SELECT @v",
    "PREPARE s FROM 'SET @v = 6'
     EXECUTE s
     DEALLOCATE PREPARE s
     SET ROLE extra
     SELECT CURRENT_ROLE(), CURRENT_USER(), @v
     SET profiling = 1
     CALL profile()
     SET optimizer_trace = 'enabled=on'
     SELECT COUNT(*) > 0 FROM information_schema.profiling
     SELECT COUNT(*) > 0 FROM information_schema.optimizer_trace
     SELECT n FROM t ORDER BY id",
    "SELECT 1; SELECT 2
     INSERT INTO t (n) VALUES (NULL); SELECT LAST_INSERT_ID()
     INSERT INTO audit VALUES (1); SELECT nonsense; INSERT INTO audit VALUES (2)
     SELECT 1; SET @v = 4; INSERT INTO audit VALUES (@v)
     SELECT (SELECT n FROM t) FROM t
     SELECT ?
     SELECT ? + 1, CONCAT(?)
     SELECT * FROM t WHERE n = ?
     SHOW TABLES LIKE 'a%'
     SELECT @v",
];

/// What may stand in a transaction that is made through the API.
pub const IN_TRANSACTIONS: &[&str] = &[
    "INSERT INTO t (n) VALUES (NULL)",
    "INSERT INTO t (n) VALUES (1)",
    "INSERT INTO spied VALUES (3)",
    "UPDATE t SET n = n + 10",
    "SELECT * FROM t ORDER BY id",
    "SELECT nonsense",
    "SIGNAL SQLSTATE '45000'",
    "SHOW WARNINGS",
];
