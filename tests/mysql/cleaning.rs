use super::*;

/// All that a session can tell about itself, apart from what differs between any two.
async fn fingerprint(lease: &mut Connection) -> Vec<String> {
    let own = "SELECT DATABASE(), CURRENT_ROLE(), CURRENT_USER(), @v, @setup, LAST_INSERT_ID(), \
        RELEASE_ALL_LOCKS(), (SELECT COUNT(*) FROM app.shared), HEX('é')";
    let mut facts = vec![format!("{:?}", value::<Row>(lease, own).await.unwrap())];
    facts.push(format!("{:?}", lease.query_drop("EXECUTE s").await.is_ok()));
    let variables: Vec<(String, Option<String>)> =
        lease.query("SHOW SESSION VARIABLES").await.unwrap();
    let varies = |name: &str| {
        ["timestamp", "pseudo_thread_id", "rand_seed", "statement_id", "_count", "gtid"]
            .iter()
            .any(|part| name.contains(part))
    };
    facts.extend(
        variables.iter().filter(|(name, _)| !varies(name)).map(|variable| format!("{variable:?}")),
    );
    facts
}

#[tokio::test]
async fn cleaned_session_equals_a_new_one() {
    let server = MySqlServer::with_options(&["--character-set-server=latin1"]);
    let mut db = Database::on(&server).await;
    db.run("CREATE TABLE app.shared (n INT); CREATE DATABASE `é``x`; CREATE ROLE extra").await;
    db.run("CREATE USER u@localhost IDENTIFIED BY 'p'; GRANT extra TO u@localhost").await;
    db.run("GRANT ALL ON app.* TO u@localhost; GRANT ALL ON `é``x`.* TO u@localhost").await;
    db.run("CREATE PROCEDURE app.p() SET @v = 1, time_zone = '+05:00'").await;
    db.run("CREATE FUNCTION app.f() RETURNS INT DETERMINISTIC RETURN (@v := 1)").await;
    let url = |login: &str, database: &str| {
        format!("mysql://{login}@127.0.0.1:{}/{database}", server.port())
    };
    let set_up = |mysql: MySql| {
        mysql
            .setup("SET @setup = 'a', time_zone = '+01:00'")
            .setup("SET @setup = CONCAT(@setup, 'b')")
    };

    for (mysql, init_connect) in [
        (at(url("u:p", "app")), ""),
        (at(url("u:p", "")), ""),
        (set_up(at(url("u:p", "é`x"))).setup("SET NAMES latin1"), ""),
        (at(url("u:p", "app")), "SET @setup = 1, sql_mode = ANSI_QUOTES"),
        (at(url("root", "app")), "SET @setup = 1, sql_mode = ANSI_QUOTES"),
    ] {
        db.run(format!("SET GLOBAL init_connect = '{init_connect}'")).await;
        let (has_database, tries_role) =
            (!format!("{mysql:?}").contains("None"), init_connect.is_empty());
        let pool = pool_of(1, mysql);
        let mut first = pool.acquire().await.unwrap();
        let new = fingerprint(&mut first).await;
        Lease::discard(first);
        for (sql, is_kept) in [
            ("SET @v = 1, @setup = 2, time_zone = '+09:00', sql_mode = '', autocommit = 0", true),
            ("SET NAMES cp1251", true),
            ("SET SESSION TRANSACTION READ ONLY", true),
            ("USE information_schema", has_database),
            ("SET ROLE extra", false),
            ("CREATE TEMPORARY TABLE app.shared AS SELECT 1 n", true),
            ("SELECT GET_LOCK('mine', 0)", true),
            ("SELECT @v := 1", true),
            ("SELECT LAST_INSERT_ID(7)", true),
            ("SELECT app.f()", true),
            ("SELECT 1 /*!, @v := 1 */", true),
            ("SELECT 1; SET @v = 1; SELECT nonsense", true),
            ("CALL app.p()", true),
            ("PREPARE s FROM 'SELECT 1'", true),
            ("XA START 'x'; INSERT INTO app.shared VALUES (1)", true),
            ("LOCK TABLES app.shared AS other READ", true),
        ] {
            if !tries_role && sql.contains("ROLE") {
                continue; // Only `u` has the role.
            }
            let mut lease = pool.acquire().await.unwrap();
            let id = lease.id();
            assert!(lease.query_iter(sql).await.is_ok(), "{sql}");
            drop(lease);
            let mut next = pool.acquire().await.unwrap();
            let seen = fingerprint(&mut next).await;
            let differences: Vec<_> =
                seen.iter().zip(&new).filter(|(seen, new)| seen != new).collect();
            assert!(differences.is_empty(), "{sql}: {differences:?}");
            assert_eq!(next.id() == id, is_kept, "{sql}");
        }
    }
}

#[tokio::test]
async fn prepared_read_in_each_of_100_leases_costs_one_prepare_and_100_round_trips() {
    let (pool, proxy) = Database::new().await.proxied().await;
    let before = proxy.round_trips();
    for n in 0..100 {
        let mut lease = pool.acquire().await.unwrap();
        let sql = "SELECT ? + COUNT(*), '; SET @a = 1' FROM t /* USE x */";
        assert_eq!(lease.exec_first::<(i64, String), _, _>(sql, (n,)).await.unwrap().unwrap().0, n);
    }
    assert_eq!(proxy.round_trips() - before, 101);
}

#[tokio::test]
async fn ended_transaction_costs_nothing_more_and_an_open_one_keeps_the_cache() {
    let (pool, proxy) = Database::new().await.proxied().await;
    let update = async |tx: &mut Connection| tx.exec_drop("UPDATE t SET n = ?", (1,)).await;
    pool.acquire().await.unwrap().transaction(update).await.unwrap();
    let before = proxy.round_trips();
    pool.acquire().await.unwrap().transaction(update).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    assert_eq!(proxy.round_trips() - before, 3);
    lease.query_drop("begin").await.unwrap();
    drop(lease);
    update(&mut pool.acquire().await.unwrap()).await.unwrap();
    assert_eq!(
        proxy.round_trips() - before,
        6,
        "a begin, a rollback and an update, with no prepare"
    );
}

#[tokio::test]
async fn open_transaction_is_rolled_back_without_another_acquire() {
    let mut db = Database::new().await;
    let manual = pool_of(1, at(&db.url).setup("SET autocommit = 0"));
    for (pool, begin) in [(db.pool_of(1), "BEGIN"), (manual, "SELECT 1")] {
        for ends_in_error in [false, true] {
            let mut lease = pool.acquire().await.unwrap();
            lease.query_drop(begin).await.unwrap();
            lease.query_drop("INSERT INTO t VALUES (1, 1)").await.unwrap();
            assert_eq!(
                lease
                    .query_drop(if ends_in_error { "SELECT nonsense" } else { "SELECT 1" })
                    .await
                    .is_err(),
                ends_in_error
            );
            drop(lease);
            // This waits for the row's lock.
            db.run("INSERT INTO t VALUES (1, 2)").await;
            pool.exec_drop("INSERT INTO t VALUES (2, 3)", ()).await.unwrap();
            assert_eq!(db.numbers().await, [2, 3]);
            db.run("DELETE FROM t").await;
        }
        assert_eq!(pool.pool().stats().created, 1);
    }
}

#[tokio::test]
async fn insert_id_does_not_reach_the_next_borrower_and_the_cache_survives() {
    let mut db = Database::new().await;
    let (pool, proxy) = db.proxied().await;
    db.run("ALTER TABLE t ADD UNIQUE (n)").await;
    for way in 0..5 {
        let mut lease = pool.acquire().await.unwrap();
        match way {
            0 => lease.exec_drop("INSERT INTO t (n) VALUES (?)", (0,)).await.unwrap(),
            1 => {
                lease.exec_batch("INSERT IGNORE INTO t (n) VALUES (?)", [(1,), (1,)]).await.unwrap()
            }
            2 => drop(lease.query_drop("INSERT INTO t (n) VALUES (2), (2)").await.unwrap_err()),
            3 => drop(lease.query_iter("INSERT INTO t (n) VALUES (3)").await.unwrap()),
            _ => assert_eq!(
                lease.query_drop("INSERT INTO t (n) VALUES (4) RETURNING id").await.is_ok(),
                SERVER.is_mariadb()
            ),
        }
        if way == 0 {
            assert_eq!((lease.last_insert_id(), lease.affected_rows()), (Some(1), 1));
            assert_eq!(lease.exec_first("SELECT LAST_INSERT_ID()", ()).await.unwrap(), Some(1));
        }
        drop(lease);
        let mut next = pool.acquire().await.unwrap();
        let before = proxy.round_trips();
        assert_eq!(next.exec_first("SELECT LAST_INSERT_ID()", ()).await.unwrap(), Some(0), "{way}");
        assert_eq!(proxy.round_trips() - before, 1);
    }
    pool.query_drop("UPDATE t SET n = n + 100").await.unwrap();
    let next = pool.acquire().await.unwrap();
    assert_eq!((next.affected_rows(), next.last_insert_id(), &*next.info()), (0, None, ""));
}

#[tokio::test]
async fn no_borrower_reads_anothers_variables_warnings_or_counts() {
    let mut db = Database::new().await;
    db.run("CREATE TRIGGER spy BEFORE INSERT ON t FOR EACH ROW SET @secret = NEW.n").await;
    let pool = db.pool_of(1);
    let warnings = async |lease: &mut Connection| {
        lease.query::<(String, u16, String), _>("SHOW WARNINGS").await.unwrap()
    };
    let leave_traces = async || {
        let mut lease = pool.acquire().await.unwrap();
        lease.query_drop("INSERT INTO t (n) VALUES (42)").await.unwrap();
        lease
            .query_drop("SELECT CAST('theirs' AS SIGNED) UNION SELECT 1 UNION SELECT 2")
            .await
            .unwrap();
        drop(lease);
        pool.acquire().await.unwrap()
    };

    let mut lease = leave_traces().await;
    let prepared = lease.prep("SELECT ?").await.unwrap();
    lease.query_drop("SELECT 1").await.unwrap();
    assert_eq!(value::<Option<i32>>(&mut lease, "SELECT @secret").await, None);
    assert_eq!(lease.exec_first(&prepared, (5,)).await.unwrap(), Some(5));
    drop(lease);
    let mut lease = leave_traces().await;
    lease.query_drop("SELECT 1").await.unwrap();
    assert_eq!(warnings(&mut lease).await, []);
    drop(lease);
    assert_ne!(value::<u8>(&mut *leave_traces().await, "SELECT FOUND_ROWS()").await, 3);

    // A borrower's own work is never wiped.
    let mut lease = leave_traces().await;
    lease.query_drop("SELECT CAST('mine' AS SIGNED) UNION SELECT 1").await.unwrap();
    for _ in 0..2 {
        assert!(warnings(&mut lease).await[0].2.contains("mine"));
    }
    lease.query_drop("SELECT 1 UNION SELECT 2").await.unwrap();
    assert_eq!(value::<u8>(&mut lease, "SELECT FOUND_ROWS()").await, 2);
    let page =
        "SELECT SQL_CALC_FOUND_ROWS * FROM (SELECT 1 UNION SELECT 2 UNION SELECT 3) n LIMIT 2";
    lease.query_drop(page).await.unwrap();
    lease.query_drop("SET @n = FOUND_ROWS()").await.unwrap();
    assert_eq!(value::<u8>(&mut lease, "SELECT @n").await, 3);
    drop(lease);
    let mut lease = leave_traces().await;
    let mut tx = lease.start_transaction(TxOpts::default()).await.unwrap();
    tx.query_drop("INSERT INTO t (n) VALUES (7)").await.unwrap();
    assert_eq!(value::<i32>(&mut tx, "SELECT @secret").await, 7);
    tx.commit().await.unwrap();
    assert_eq!((db.numbers().await.pop(), pool.pool().stats().created), (Some(7), 1));
}

#[tokio::test]
async fn reset_after_every_lease_frees_what_a_view_took_unseen() {
    let mut db = Database::new().await;
    db.run(format!("CREATE VIEW locker AS SELECT GET_LOCK('{}', 0) got", db.name)).await;
    let pool = pool_of(1, at(&db.url).reset_after_every_lease(true));
    assert_eq!(pool.query_first("SELECT got FROM locker").await.unwrap(), Some(1));
    eventually!(
        db.admin.query_first(format!("SELECT IS_FREE_LOCK('{}')", db.name)).await.unwrap()
            == Some(1)
    );
    assert_eq!(pool.pool().stats().closed.total(), 0);
}

#[tokio::test]
async fn quoting_follows_the_sessions_sql_mode() {
    let db = Database::new().await;
    let pool = pool_of(1, at(&db.url).setup("SET sql_mode = 'NO_BACKSLASH_ESCAPES'"));
    let hidden = r"SELECT '\', GET_LOCK(DATABASE(), 0) -- '";
    pool.acquire().await.unwrap().query_drop(hidden).await.unwrap();
    let _after_cleaning = pool.acquire().await.unwrap();
    let mut admin = db.admin;
    assert_eq!(admin.query_first("SELECT IS_FREE_LOCK(DATABASE())").await.unwrap(), Some(1));
}

#[tokio::test]
async fn changed_user_does_not_reach_the_next_borrower() {
    let mut db = Database::new().await;
    db.run(format!("CREATE USER {0}@localhost; GRANT ALL ON {0}.* TO {0}@localhost", db.name))
        .await;
    let pool = pool_of(1, at(db.url.replace("root", &db.name)));
    let root = mysql_async::ChangeUserOpts::new().with_user(Some("root".into()));
    pool.acquire().await.unwrap().raw().await.unwrap().change_user(root).await.unwrap();
    assert_eq!(
        pool.query_first("SELECT CURRENT_USER()").await.unwrap(),
        Some(format!("{}@localhost", db.name))
    );
}

#[tokio::test]
async fn warnings_belong_to_the_lease_that_caused_them() {
    let pool = Database::new().await.pool_of(1);
    pool.acquire().await.unwrap().prep("SELEKT 'secret'").await.unwrap_err();
    let mut lease = pool.acquire().await.unwrap();
    assert!(lease.query::<Row, _>("SHOW WARNINGS").await.unwrap().is_empty());
    lease.query_iter("SELECT CAST('x' AS SIGNED)").await.unwrap().drop_result().await.unwrap();
    assert_eq!(lease.get_warnings(), 1);
}

#[tokio::test]
async fn prepared_xa_transaction_outlives_its_lease() {
    let mut db = Database::new().await;
    let (pool, id) = (db.pool_of(1), db.name.clone());
    let script =
        format!("XA START '{id}'; INSERT INTO t (n) VALUES (1); XA END '{id}'; XA PREPARE '{id}'");
    for is_seen in [true, false] {
        let mut lease = pool.acquire().await.unwrap();
        for sql in script.split(';') {
            match is_seen {
                true => lease.query_drop(sql).await.unwrap(),
                false => lease.raw().await.unwrap().query_drop(sql).await.unwrap(),
            }
        }
        drop(lease);
        drop(pool.acquire().await.unwrap());
        eventually!(db.admin.query_drop(format!("XA COMMIT '{id}'")).await.is_ok());
    }
    assert_eq!(pool.query::<u8, _>("SELECT n FROM t").await.unwrap(), [1, 1]);
}

#[tokio::test]
async fn what_a_reset_does_not_clear_closes_the_connection() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE traces() SET optimizer_trace = 'enabled=on', profiling = 1").await;
    let pool = db.pool_of(1);
    let history = "SELECT (SELECT COUNT(*) FROM information_schema.optimizer_trace) \
        + (SELECT COUNT(*) FROM information_schema.profiling)";
    for sql in
        ["SET optimizer_trace = 'enabled=on'", "SET @@session.profiling = 1", "CALL traces()"]
    {
        let mut lease = pool.acquire().await.unwrap();
        lease.query_drop(sql).await.unwrap();
        lease.query_drop("SELECT 'secret' FROM t").await.unwrap();
        drop(lease);
        assert_eq!(pool.query_first(history).await.unwrap(), Some(0), "{sql}");
    }
    let mut lease = pool.acquire().await.unwrap();
    let id = lease.id();
    _ = lease.query_drop("SET RESOURCE GROUP USR_default").await; // MariaDB has none.
    drop(lease);
    assert_ne!(pool.acquire().await.unwrap().id(), id);
}

#[tokio::test]
async fn borrowers_own_reset_is_followed_by_the_set_up() {
    let opts = mysql_async::OptsBuilder::from_opts(&*SERVER.url()).db_name(Some(""));
    let pool = pool_of(1, MySql::from_opts(opts).setup("SET time_zone = '+04:00'"));
    for _ in 0..2 {
        let mut lease = pool.acquire().await.unwrap();
        let raw = lease.raw().await.unwrap();
        assert!(raw.reset().await.unwrap());
        let seen = raw.query_first("SELECT @@time_zone, DATABASE()").await.unwrap();
        assert_eq!(seen, Some(("+04:00".to_string(), None::<String>)));
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn number_that_ends_in_a_dot_hides_nothing() {
    let mut db = Database::new().await;
    db.run("CREATE VIEW v AS SELECT GET_LOCK(DATABASE(), 0) AS n").await;
    let (pool, mut leaks) = (db.pool_of(1), Vec::new());
    for sql in ["SELECT 7 * 100. INTO @secret", "SELECT n * 100. FROM v"] {
        pool.acquire().await.unwrap().query_drop(sql).await.unwrap();
        let left = "SELECT @secret IS NOT NULL OR IS_USED_LOCK(DATABASE()) IS NOT NULL";
        let mut lease = pool.acquire().await.unwrap();
        leaks.extend(value::<bool>(&mut lease, left).await.then_some(sql));
        lease.query_drop("SET @reset = 1").await.unwrap();
    }
    assert_eq!(leaks, [""; 0]);
}

#[tokio::test]
async fn failing_procedure_costs_no_connection() {
    let mut db = Database::new().await;
    db.run("CREATE PROCEDURE refuse() SIGNAL SQLSTATE '45000'").await;
    let pool = db.pool_of(1);
    for _ in 0..30 {
        assert_eq!(pool.query_drop("CALL refuse()").await.unwrap_err().code(), Some(1644));
    }
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn warnings_of_rows_left_unread_through_the_trait_reach_nobody() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    drop(Queryable::query_iter(&mut *lease, "SELECT 'secret' + 1").await.unwrap());
    drop(lease);
    let left: Vec<Row> = pool.acquire().await.unwrap().query("SHOW WARNINGS").await.unwrap();
    assert_eq!(left, []);
}

#[tokio::test]
async fn savepoint_made_with_autocommit_off_does_not_outlast_its_lease() {
    let db = Database::new().await;
    let pool = informed(pool_of(1, at(&db.url).setup("SET autocommit = 0"))).await;
    pool.acquire().await.unwrap().query_drop("SAVEPOINT s").await.unwrap();
    let error = pool.acquire().await.unwrap().query_drop("ROLLBACK TO s").await.unwrap_err();
    assert_eq!(error.code(), Some(1305));
}
