//! Situations in which other PostgreSQL pools and clients have been reported to fail. Each
//! test names its reports, as GitHub repositories and numbers.

use super::*;

/// pgbouncer/pgbouncer#1470, porsager/postgres#1173
#[tokio::test]
async fn copy_that_fails_while_data_still_flows_leaves_no_session_stuck() {
    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "transaction", 1);
    for url in [db.url.clone(), bouncer.url(&db.url) + "?pgbouncer=true"] {
        let (pool, rows) = (pool_of(2, at(url)), "x\n".repeat(100_000));
        for _ in 0..3 {
            let import = pool.transaction(async |tx| {
                let mut sink = tx.copy_in("COPY t FROM STDIN").await?;
                sink.send_all(&mut futures::stream::repeat(rows.as_bytes()).take(20).map(Ok))
                    .await?;
                sink.finish().await
            });
            assert_eq!(code(within(PATIENCE, import).await.unwrap()), "22P02");
            let both = async { tokio::join!(text(&pool, "1"), text(&pool, "2")) };
            assert_eq!(within(PATIENCE, both).await.unwrap(), ("1".into(), "2".into()));
        }
    }
}

/// pgjdbc/pgjdbc#362
#[tokio::test]
async fn copy_whose_session_is_ended_fails_and_so_does_its_rollback() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut tx = pool.begin().await.unwrap();
    let mut sink = tx.copy_in("COPY t FROM STDIN").await.unwrap();
    db.end_sessions().await;
    let rows = "1\n".repeat(5000);
    let mut endless = futures::stream::repeat(rows.as_bytes()).map(Ok);
    assert!(within(PATIENCE, sink.send_all(&mut endless)).await.unwrap().is_err());
    drop(sink);
    assert!(tx.rollback().await.is_err());
    assert_eq!(text(&pool, "SELECT count(*) FROM t").await, "0");
}

/// pgjdbc/pgjdbc#194, with a copy in the place of its batch
#[tokio::test]
async fn copy_goes_on_while_a_trigger_floods_it_with_notices() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION chat() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', repeat('x', 8000); RETURN NEW; END $$;
        CREATE TRIGGER chat BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION chat()",
    )
    .await;
    let (pool, row) = (db.pool_of(1), format!("{:>8000}\n", 1));
    let mut sink = pool.copy_in("COPY t FROM STDIN").await.unwrap();
    sink.send_all(&mut futures::stream::repeat(row.as_bytes()).take(2000).map(Ok)).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 2000);
}

/// postgresql-interfaces/psqlodbc#200
#[tokio::test]
async fn copy_through_the_wrong_method_fails_and_leaves_the_lease_usable() {
    let db = Database::new().await;
    db.run("INSERT INTO t SELECT generate_series(1, 100000)").await;
    let mut lease = db.pool_of(1).acquire().await.unwrap();
    assert!(lease.execute("COPY t TO STDOUT", &[]).await.is_err());
    assert!(lease.batch_execute("COPY t TO STDOUT; SELECT 1").await.is_err());
    assert!(lease.copy_out("COPY t FROM STDIN").await.is_err());
    assert!(lease.copy_in::<_, &[u8]>("COPY t TO STDOUT").await.is_err());
    assert!(lease.copy_in::<_, &[u8]>("TABLE t").await.is_err());
    assert_eq!(text(&mut lease, "SELECT count(*) FROM t").await, "100000");
}

/// yandex/odyssey#488, postgresml/pgcat#427
#[tokio::test]
async fn role_that_the_account_takes_at_its_login_survives_cleaning() {
    let db = Database::new().await;
    db.run("GRANT pg_monitor TO $role; ALTER ROLE $role SET ROLE pg_monitor").await;
    let pool = pool_of(1, at(db.url_of_role()));
    for _ in 0..2 {
        assert_eq!(text(&pool, "current_user").await, "pg_monitor");
        pool.acquire().await.unwrap().batch_execute("SET ROLE NONE").await.unwrap();
    }
}

/// multigres/multigres#729
#[tokio::test]
async fn next_borrower_is_unharmed_when_the_last_ones_role_is_dropped() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut lease = pool.with_tenant(Tenant::new().role(&db.name)).acquire().await.unwrap();
    let process = text(&mut lease, PROCESS).await;
    db.run("DROP OWNED BY $role; DROP ROLE $role").await;
    drop(lease);
    assert_eq!(text(&pool, "current_user || pg_backend_pid()").await, format!("postgres{process}"));
}

/// transact-rs/sqlx#3062, with the server's idle limit ending the quiet connection
#[tokio::test]
async fn quiet_subscription_outlasts_the_servers_idle_limit_and_holds_up_no_close() {
    let db = Database::new().await;
    let pool = pool_of(1, at(db.url.clone() + "?options=-c%20idle_session_timeout%3D2500"));
    let mut subscription = pool.listen(["news"]).await.unwrap();
    assert!(within(ms(3000), subscription.recv()).await.is_none());
    let (ended, ()) = tokio::join!(within(PATIENCE, subscription.recv()), pool.close());
    assert!(ended.unwrap().is_none());
    eventually!(db.sessions("true").await == 0);
}

/// transact-rs/sqlx#1250
#[tokio::test(flavor = "multi_thread")]
async fn no_call_fails_while_migrations_run_beside_a_busy_pool() {
    let db = Database::new().await;
    db.run("INSERT INTO t VALUES (1)").await;
    let (pool, done) = (db.pool_of(4), AtomicUsize::new(0));
    let reads = [0; 4].map(AtomicUsize::new);
    let migrate = async {
        for n in 0..100 {
            db.run(&format!("ALTER TABLE t ADD c{n} int")).await;
            // Bursts, with room between them for each reader to end its call.
            if n % 4 == 3 {
                let before = reads.each_ref().map(|count| count.load(SeqCst));
                eventually!((0..4).all(|reader| reads[reader].load(SeqCst) > before[reader]));
            }
        }
        done.store(1, SeqCst);
    };
    let readers = join_all((0..4).map(async |reader| {
        while done.load(SeqCst) == 0 {
            let lease = pool.acquire().await.unwrap();
            if reader % 2 == 0 {
                lease.batch_execute("BEGIN").await.unwrap();
            }
            assert_eq!(lease.query_one("TABLE t", &[]).await.unwrap().get::<_, i32>(0), 1);
            reads[reader].fetch_add(1, SeqCst);
        }
    }));
    tokio::join!(migrate, readers);
}

/// npgsql/npgsql#637
#[tokio::test]
async fn stop_that_is_never_confirmed_costs_the_connection_rather_than_a_later_statement() {
    let db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    // A port that takes connections and never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let pool = pool_of(1, at(proxy.url(&db.url) + "?sslmode=disable"));
    let process = text(&pool, PROCESS).await;
    proxy.redirect(mute.local_addr().unwrap().port());
    let before = proxy.accepted();
    db.cancel_asleep(pool.batch_execute("SELECT pg_sleep(0.9)")).await;
    eventually!(proxy.accepted() > before && db.sleepers().await == 0);
    proxy.redirect(SERVER.port());
    assert_ne!(text(&pool, PROCESS).await, process);
}

/// Effect-TS/effect#8306, pgbouncer/pgbouncer#245
#[tokio::test(flavor = "multi_thread")]
async fn stop_that_a_pooler_confirms_before_it_passes_it_on_hits_no_later_statement() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let db = Database::new().await;
    let bouncer = PgBouncer::start(&SERVER, "session", 2);
    let proxy = Proxy::to(bouncer.port());
    let pool = pool_of(1, at(proxy.url(&bouncer.url(&db.url)) + "?sslmode=disable"));
    db.run("SELECT pg_advisory_lock(1), pg_advisory_lock(2)").await;
    let is_waiting = async || db.sessions("wait_event = 'advisory'").await == 1;
    let lease = pool.acquire().await.unwrap();
    tokio::select! {
        _ = lease.batch_execute("SELECT pg_advisory_xact_lock(1)") => panic!("it ended by itself"),
        () = async { eventually!(is_waiting().await) } => {}
    }

    // The cancel request is taken and kept, and the statement ends by itself.
    let hasty = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    proxy.redirect(hasty.local_addr().unwrap().port());
    drop(lease);
    let mut request = [0; 16];
    hasty.accept().await.unwrap().0.read_exact(&mut request).await.unwrap();
    db.run("SELECT pg_advisory_unlock(1)").await;
    proxy.redirect(bouncer.port());
    drop(hasty);
    eventually!(!is_waiting().await);

    let pass_on = async {
        eventually!(is_waiting().await);
        let mut late = tokio::net::TcpStream::connect(("127.0.0.1", bouncer.port())).await.unwrap();
        late.write_all(&request).await.unwrap();
        _ = late.read_u8().await;
        sleep(ms(100)).await;
        db.run("SELECT pg_advisory_unlock(2)").await;
    };
    let next =
        async { pool.acquire().await?.batch_execute("SELECT pg_advisory_xact_lock(2)").await };
    tokio::join!(next, pass_on).0.unwrap();
}

/// pgjdbc/pgjdbc#496, npgsql/npgsql#2055
#[tokio::test]
async fn statement_that_is_cached_for_one_search_path_is_not_used_for_another() {
    let db = Database::new().await;
    db.run(
        "CREATE SCHEMA a; CREATE TABLE a.name AS SELECT 'x '::text word;
        CREATE SCHEMA b; CREATE TABLE b.name AS SELECT 'x'::char(5) word",
    )
    .await;
    // Spaces at the end count only if the parameter is taken for `text`.
    let (pool, find) = (db.pool_of(1), "SELECT FROM name WHERE word = $1");
    for schema in ["a", "b", "a"] {
        let own = pool.with_tenant(Tenant::new().set("search_path", schema));
        assert_eq!(own.execute(find, &[&"x "]).await.unwrap(), 1, "{schema}");
    }
    for (set, schema) in [("search_path =", "a"), ("search_path =", "b"), ("SCHEMA", "'b'")] {
        let lease = pool.acquire().await.unwrap();
        lease.batch_execute(&format!("SET {set} {schema}")).await.unwrap();
        assert_eq!(lease.execute(find, &[&"x "]).await.unwrap(), 1, "{set} {schema}");
    }
}

/// rust-postgres/rust-postgres#753, eclipse-vertx/vertx-sql-client#1321
#[tokio::test]
async fn types_that_another_client_changes_are_noticed_though_no_statement_fails() {
    use tokio_postgres::types::Kind;

    let db = Database::new().await;
    db.run("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE name AS SELECT 'x'::text word").await;
    let pool = db.pool_of(1);
    let moods = async || {
        let row = pool.query_one("SELECT 'sad'::mood", &[]).await.unwrap();
        let Kind::Enum(moods) = row.columns()[0].type_().kind() else { panic!("{row:?}") };
        moods.len()
    };
    let found = async || pool.execute("SELECT FROM name WHERE word = $1", &[&"x "]).await.unwrap();
    assert_eq!((moods().await, found().await), (1, 0));
    db.run("ALTER TYPE mood ADD VALUE 'glad'").await;
    eventually!(moods().await == 2);
    assert_eq!(found().await, 0);
    db.run("ALTER TABLE name ALTER word TYPE char(5)").await;
    eventually!(found().await == 1);
    assert_eq!(pool.pool().stats().created, 1);
}

/// zalando/postgres-operator#2354, hasura/graphql-engine#660
#[tokio::test(flavor = "multi_thread")]
async fn pool_leaves_a_standby_that_refuses_to_begin_its_transactions() {
    let primary = PostgresServer::start();
    let (db, standby) = (Database::on(&primary).await, primary.standby());
    for options in [
        TransactionOptions::new().read_only(false),
        TransactionOptions::new().isolation_level(IsolationLevel::Serializable),
    ] {
        let proxy = Proxy::to(primary.port());
        let pool = pool_of(1, at(proxy.url(&db.url)));
        proxy.redirect(standby.port());
        let write = async || {
            pool.transaction_with(options, async |tx| tx.execute(INSERT, &[&1]).await).await
        };
        assert_eq!(code(write().await), "0A000");
        for _ in 0..2 {
            assert_eq!(text(&pool, "pg_is_in_recovery()").await, "true");
        }
        proxy.redirect(primary.port());
        eventually!(write().await.is_ok());
    }
}

/// PostgREST/postgrest#3533, zoolutions/pgbus#237
#[tokio::test(flavor = "multi_thread")]
async fn subscription_waits_out_a_standby_without_using_up_the_pools_connections() {
    let primary = PostgresServer::start();
    let (standby, proxy) = (primary.standby(), Proxy::to(primary.port()));
    let pool = pool_of(1, at(proxy.url(&primary.url())));
    let mut subscription = pool.listen(["news"]).await.unwrap();
    proxy.redirect(standby.port());
    proxy.cut();
    assert!(within(ms(1500), subscription.recv()).await.is_none());
    assert_eq!(code(pool.listen(["news"]).await), "25006");
    assert_eq!(pool.pool().stats().created, 2);
    proxy.redirect(primary.port());
    assert!(matches!(within(PATIENCE, subscription.recv()).await, Some(Some(Event::Reconnected))));
}

/// transact-rs/sqlx#4393, transact-rs/sqlx#4409
#[tokio::test]
async fn transaction_that_nobody_tracks_does_not_reach_the_next_borrower() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    for sql in ["BEGIN", "BEGIN; SELECT 1 / 0"] {
        let lease = pool.acquire().await.unwrap();
        _ = poll_once(&mut Box::pin(lease.batch_execute(sql)));
        drop(lease);
        pool.execute(INSERT, &[&1]).await.unwrap();
    }
    let tx = pool.begin().await.unwrap();
    _ = poll_once(&mut Box::pin(tx.execute(INSERT, &[&2])));
    drop(tx);
    pool.execute(INSERT, &[&1]).await.unwrap();
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![1; 3], 1));
}

/// jackc/pgx#2007
#[tokio::test]
async fn setting_that_an_immutable_function_reads_does_not_stay_in_a_plan() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION shop() RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT current_setting('app.shop') $$;
        CREATE FUNCTION wrapped() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT shop()); END'",
    )
    .await;
    let pool = db.pool_of(1);
    for shop in ["1", "2", "3"] {
        let own = pool.with_tenant(Tenant::new().set("app.shop", shop));
        assert_eq!(text(&own, "shop() || wrapped()").await, shop.repeat(2));
    }
    let mut lease = pool.acquire().await.unwrap();
    for shop in ["4", "5"] {
        lease.batch_execute(&format!("SET app.shop = {shop}")).await.unwrap();
        assert_eq!(text(&mut lease, "shop()").await, shop);
    }
}

/// transact-rs/sqlx#1370, jackc/pgx#570
#[tokio::test]
async fn deferred_constraint_fails_its_statement_though_the_scope_is_shown_in_between() {
    let db = Database::new().await;
    db.run(
        "ALTER TABLE t ADD UNIQUE (n) INITIALLY DEFERRED; INSERT INTO t VALUES (1);
        CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'RESET ROLE'",
    )
    .await;
    let (mut lease, again) =
        (db.pool_of(1).acquire().await.unwrap(), "INSERT INTO t VALUES ($1) RETURNING n");
    assert_eq!(code(lease.query_one(again, &[&1]).await), "23505");
    let rows = lease.query_raw(again, [1]).await.unwrap();
    assert_eq!(code(rows.try_collect::<Vec<_>>().await), "23505");
}

/// ged/ruby-pg#430, lib/pq#1001
#[tokio::test]
async fn token_hits_no_later_statement_or_commit() {
    let db = Database::new().await;
    db.run(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.4); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    .await;
    let bouncers = ["session", "transaction"].map(|mode| PgBouncer::start(&SERVER, mode, 2));
    for url in
        [db.url.clone(), bouncers[0].url(&db.url), bouncers[1].url(&db.url) + "?pgbouncer=true"]
    {
        let pool = informed(at(&url)).await;
        let mut lease = pool.acquire().await.unwrap();
        let token = lease.cancel_token();
        let tx = lease.transaction().await.unwrap();
        tx.execute(INSERT, &[&1]).await.unwrap();
        token.cancel_query();
        tx.commit().await.unwrap();
        let tx = lease.transaction().await.unwrap();
        let cancel = async {
            eventually!(db.sleepers().await > 0);
            token.cancel_query();
        };
        assert_eq!(code(tokio::join!(tx.execute(SLEEP, &[]), cancel).0), "57014");
        drop(tx);
        lease.batch_execute("SELECT pg_sleep(0.3)").await.unwrap();
        drop(lease);
        for near in 200..208 {
            let mut lease = pool.acquire().await.unwrap();
            let (token, sql) = (lease.cancel_token(), format!("SELECT pg_sleep(0.{near})"));
            _ = tokio::join!(biased; lease.batch_execute(&sql), async { token.cancel_query() });
            drop(lease);
            pool.batch_execute("SELECT pg_sleep(0.05)").await.unwrap();
        }
    }
}

/// brianc/node-postgres#3712, #2148 and #2468, transact-rs/sqlx#406, rust-postgres/rust-postgres#552
#[tokio::test]
async fn portals_survive_errors_type_look_ups_copies_and_being_left() {
    let db = Database::new().await;
    db.run("CREATE TYPE mood AS ENUM ('glad')").await;
    let bouncers = ["session", "transaction"].map(|mode| PgBouncer::start(&SERVER, mode, 2));
    let count = "SELECT 6 / (4 - generate_series(1, 5))";
    for url in
        [db.url.clone(), bouncers[0].url(&db.url), bouncers[1].url(&db.url) + "?pgbouncer=true"]
    {
        let pool = informed(at(&url)).await;
        let tx = pool.begin().await.unwrap();
        let portal = tx.bind(count, &[]).await.unwrap();
        assert_eq!(tx.query_portal(&portal, 2).await.unwrap().len(), 2);
        let moods = tx.bind("SELECT ARRAY['glad'::mood]", &[]).await.unwrap();
        for rows in [1, 0, 0] {
            assert_eq!(tx.query_portal(&moods, 5).await.unwrap().len(), rows);
        }
        assert_eq!(code(tx.query_portal(&portal, 2).await), "22012");
        assert!(tx.commit().await.is_err());
        for sql in ["COPY t FROM STDIN", "COPY t TO STDOUT", "", "SELECT pg_sleep(100)"] {
            let tx = pool.begin().await.unwrap();
            let portal = tx.bind(sql, &[]).await.unwrap();
            within(ms(300), tx.query_portal(&portal, 1)).await;
            drop(tx);
            assert_eq!(text(&pool, "1").await, "1");
        }
        let tx = pool.begin().await.unwrap();
        let left = tx.bind(count, &[]).await.unwrap();
        tx.query_portal(&left, 1).await.unwrap();
        drop(tx);
        assert_eq!(text(&pool, "SELECT count(*) FROM pg_cursors WHERE name <> ''").await, "0");
        assert_eq!(pool.pool().stats().created, 1, "{url}");
        let tx = pool.begin().await.unwrap();
        let portal = tx.bind(count, &[]).await.unwrap();
        drop(left);
        tx.query_portal(&portal, 1).await.unwrap();
        db.end_sessions().await;
        assert!(within(ms(5000), tx.query_portal(&portal, 1)).await.unwrap().is_err());
    }
}

/// jackc/pgx#2053, graphile/crystal#1699
#[tokio::test]
async fn immutable_function_in_a_policy_gives_each_tenant_its_own_rows() {
    let db = Database::new().await;
    db.run(&format!(
        "{SHOP}; INSERT INTO t VALUES (1), (2), (3); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON t USING (n::text = shop())"
    ))
    .await;
    let pool = pool_of(1, at(db.url_of_role()));
    for _ in 0..3 {
        assert_eq!(by_tenant(&pool, "TABLE t").await, ["1", "2", "3"]);
    }
}
