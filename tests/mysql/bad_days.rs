use std::time::Instant;

use millpond_mysql::Role;

use super::*;

const WRITE: &str = "INSERT INTO app.t VALUES (1)";

/// Gives a server a table, and an account that `read_only` applies to.
async fn furnish(server: &MySqlServer) -> Database {
    let mut db = Database::on(server).await;
    db.run("CREATE TABLE app.t (n INT)").await;
    db.run("CREATE USER u@localhost; GRANT SELECT, INSERT, TRIGGER ON app.* TO u@localhost").await;
    db
}

fn on_hosts(ports: &[u16]) -> MySql {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    at(format!("u@{}/app", hosts.join(",")))
}

async fn port_of(pool: &MySqlPool) -> u16 {
    pool.query_first("SELECT @@port").await.unwrap().unwrap()
}

#[tokio::test]
async fn calls_on_silent_connections_fail_and_a_long_query_is_left_alone() {
    let mut db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    let (pool, healthy) = (pool_of(4, at(proxy.url(&db.url))), db.pool_of(1));
    let mut tx = pool.begin().await.unwrap();
    tx.query_drop("INSERT INTO t VALUES (1, 1)").await.unwrap();
    let mut leases = futures::future::try_join_all((0..3).map(|_| pool.acquire())).await.unwrap();
    proxy.silence();
    let stuck = join_all(leases.iter_mut().map(|lease| lease.query_drop("SELECT 1")));
    let (stuck, in_tx, long) = tokio::join!(
        stuck,
        tx.query_drop("DELETE FROM t"),
        healthy.query_first("SELECT SLEEP(4.5)")
    );
    assert_eq!(long.unwrap(), Some(0));
    for error in stuck.into_iter().chain([in_tx]).map(Result::unwrap_err) {
        assert!(
            error.outcome() == Outcome::Unknown && error.to_string().contains("silent"),
            "{error}"
        );
    }
    drop((leases, tx));
    // This waits for the lost transaction's lock.
    pool.query_drop("INSERT INTO t VALUES (1, 2)").await.unwrap();
    assert_eq!(db.numbers().await, [2]);
}

#[tokio::test]
async fn reply_that_is_still_arriving_is_not_cut_off() {
    let (pool, proxy) = Database::new().await.proxied().await;
    proxy.delay(ms(100));
    // The server has sent it all and gone idle, long before the proxy has passed it on.
    let large: Option<Vec<u8>> = pool.query_first("SELECT REPEAT('x', 1200000)").await.unwrap();
    assert_eq!(large.unwrap().len(), 1_200_000);
}

#[tokio::test]
async fn statement_timeout_stops_a_read_and_lets_a_lone_write_end() {
    let mut db = Database::new().await;
    let pool = pool_of(1, at(&db.url).statement_timeout(ms(700)));
    let mut lease = pool.acquire().await.unwrap();
    let error = lease.query_drop("SELECT SLEEP(100)").await.unwrap_err();
    assert!(error.is_timeout() && error.outcome() == Outcome::Unknown, "{error}");
    eventually!(db.running("SLEEP(100)").await == 0);
    drop(lease);
    assert!(
        pool.query_drop("INSERT INTO t (n) VALUES (7 + SLEEP(1.2))")
            .await
            .unwrap_err()
            .is_timeout()
    );
    drop(pool.acquire().await.unwrap());
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![7], 1));
}

#[tokio::test]
async fn session_that_was_killed_while_idle_fails_no_call() {
    let mut db = Database::new().await;
    let (pool, insert) = (db.pool_of(1), "INSERT INTO t (n) VALUES (?)");
    for way in 0..5 {
        pool.exec_drop("DELETE FROM t", ()).await.unwrap();
        let id = pool.acquire().await.unwrap().id();
        db.run(format!("KILL {id}")).await;
        sleep(ms(100)).await;
        match way {
            0 => drop(pool.exec_drop(insert, (1,)).await.unwrap()),
            1 => pool.transaction(async |tx| tx.exec_drop(insert, (1,)).await).await.unwrap(),
            _ => {
                let mut lease = pool.acquire().await.unwrap();
                match way {
                    2 => lease.query_drop("BEGIN").await.unwrap(),
                    3 => assert_eq!(value::<u8>(&mut lease, "SELECT 7").await, 7),
                    _ => lease.raw().await.unwrap().ping().await.unwrap(),
                }
                lease.query_drop("INSERT INTO t (n) VALUES (1); COMMIT").await.unwrap();
            }
        }
        assert_eq!(db.numbers().await, [1], "{way}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stall_behind_a_table_lock_costs_no_connection() {
    let mut db = Database::new().await;
    let proxy = Proxy::to(SERVER.port());
    let pool = pool_of(8, at(proxy.url(&db.url)));
    fill(pool.pool(), 8).await;
    db.run("LOCK TABLES t WRITE").await;
    for _ in 0..4 {
        let reads = (0..100).map(|_| within(ms(200), pool.query_drop("SELECT * FROM t")));
        assert!(join_all(reads).await.iter().all(Option::is_none));
    }
    db.run("UNLOCK TABLES").await;
    assert!(
        join_all((0..100).map(|_| pool.query_drop("SELECT * FROM t")))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert!(pool.pool().stats().created == 8 && proxy.accepted() <= 10, "{}", proxy.accepted());
}

#[tokio::test(flavor = "multi_thread")]
async fn only_server_that_turns_read_only_keeps_serving_reads() {
    let server = MySqlServer::start();
    let (mut db, proxy) = (furnish(&server).await, Proxy::to(server.port()));
    let pool = pool_of(4, on_hosts(&[proxy.port()]));
    fill(pool.pool(), 4).await;
    db.run("SET GLOBAL read_only = 1").await;
    let started = Instant::now();
    let caller = async |_| {
        while started.elapsed() < ms(2000) {
            assert_eq!(pool.query_first("SELECT COUNT(*) FROM t").await.unwrap(), Some(0));
            assert_eq!(pool.query_drop(WRITE).await.unwrap_err().code(), Some(1290));
        }
    };
    join_all((0..8).map(caller)).await;
    assert!(
        proxy.accepted() <= 8 + 3 * started.elapsed().as_secs() as usize,
        "{}",
        proxy.accepted()
    );
    db.run("SET GLOBAL read_only = 0").await;
    pool.query_drop(WRITE).await.unwrap();
}

#[tokio::test]
async fn host_that_cannot_write_is_left_whatever_its_way_of_saying_so() {
    let (mut first, second) = (MySqlServer::start(), MySqlServer::start());
    let (mut db, _) = (furnish(&first).await, furnish(&second).await);
    let ports = [first.port(), second.port()];
    let setting = if first.is_mariadb() { "tx_read_only" } else { "transaction_read_only" };
    let connected = pool_of(1, on_hosts(&ports));
    assert_eq!(port_of(&connected).await, ports[0]);
    db.run(format!("SET GLOBAL {setting} = 1")).await;
    // A reset takes up the new default.
    connected.query_drop("SELECT @v := 1").await.unwrap();
    eventually!(connected.query_drop(WRITE).await.is_ok());
    assert_eq!(port_of(&pool_of(1, on_hosts(&ports))).await, ports[1]);

    _ = db.admin.query_drop("SHUTDOWN").await;
    first.wait_for_exit();
    first.restart_with("--innodb-read-only");
    pool_of(1, on_hosts(&ports)).query_drop(WRITE).await.unwrap();
    assert_eq!(port_of(&pool_of(1, on_hosts(&ports[..1]))).await, ports[0]);
}

#[tokio::test]
async fn galera_node_outside_its_cluster_is_left() {
    let (node, other) = (MySqlServer::galera(), MySqlServer::start());
    let (mut db, _) = (furnish(&node).await, furnish(&other).await);
    let ports = [node.port(), other.port()];
    let pool = pool_of(2, on_hosts(&ports));
    fill(pool.pool(), 2).await;
    assert_eq!(port_of(&pool).await, ports[0]);
    let nobody = format!("gcomm://127.0.0.1:{}?pc.wait_prim=no", free_port());
    db.run(format!("SET GLOBAL wsrep_cluster_address = '{nobody}'")).await;
    eventually!(pool.query_drop(WRITE).await.is_ok());
    assert_eq!(
        (port_of(&pool).await, port_of(&pool_of(1, on_hosts(&ports))).await),
        (ports[1], ports[1])
    );
    let alone = pool_of(1, on_hosts(&ports[..1]));
    eventually!(
        alone.pool().acquire_within(ms(100)).await.unwrap_err().to_string().contains("Galera")
    );
}

#[tokio::test]
async fn replicas_share_the_load_and_one_that_returns_gets_its_part_again() {
    let mut servers = [MySqlServer::start(), MySqlServer::start()];
    let ports = servers.each_ref().map(MySqlServer::port);
    join_all(servers.iter().map(furnish)).await;
    let pool = pool_of(6, on_hosts(&ports).role(Role::Replica));
    let on_first = async || {
        let mut count = 0;
        for lease in
            &mut futures::future::try_join_all((0..6).map(|_| pool.acquire())).await.unwrap()
        {
            count += usize::from(value::<u16>(lease, "SELECT @@port").await == ports[0]);
        }
        count
    };
    eventually!(on_first().await == 3);
    servers[0].kill();
    assert_eq!(on_first().await, 0);
    servers[0].restart();
    eventually!(on_first().await == 3);
}
