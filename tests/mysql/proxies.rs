use super::*;

async fn behind(rules: Imitating) -> (Database, MySqlProxy, MySqlPool) {
    let (db, proxy) = (Database::new().await, MySqlProxy::to(SERVER.port(), rules));
    let pool =
        pool_of(1, at(db.url.replace(&SERVER.port().to_string(), &proxy.port().to_string())));
    (db, proxy, informed(pool).await)
}

#[tokio::test]
async fn behind_proxysql_nobody_is_killed_and_resets_work() {
    let (mut db, proxy, pool) = behind(Imitating::ProxySql).await;
    cancel_when_running(&mut db, "SLEEP(0.8)", pool.query_drop("SELECT SLEEP(0.8)")).await;
    let mut lease = pool.acquire().await.unwrap();
    lease.query_drop("SET @v = 1").await.unwrap();
    lease.query_drop("USE mysql").await.unwrap();
    drop(lease);
    assert_eq!(
        pool.query_first("SELECT @v IS NULL, DATABASE()").await.unwrap(),
        Some((true, db.name))
    );
    assert_eq!(pool.pool().stats().created, 1);
    assert!(!proxy.queries().iter().any(|sql| sql.contains("KILL")));
}

#[tokio::test]
async fn behind_vitess_commits_work_and_a_reset_that_keeps_variables_is_not_trusted() {
    let (mut db, _proxy, pool) = behind(Imitating::Vitess).await;
    pool.transaction(async |tx| tx.query_drop("INSERT INTO t (n) VALUES (1)").await).await.unwrap();
    pool.begin().await.unwrap().query_drop("INSERT INTO t (n) VALUES (2)").await.unwrap();
    for _ in 0..2 {
        let mut lease = pool.acquire().await.unwrap();
        assert_eq!(value::<String>(&mut lease, "SELECT @@time_zone").await, "SYSTEM");
        lease.query_drop("SET time_zone = '+01:00'").await.unwrap();
        lease.query_drop("CREATE TEMPORARY TABLE needs_a_reset (n INT)").await.unwrap();
    }
    assert_eq!((db.numbers().await, pool.pool().stats().created), (vec![1], 2));
}

#[tokio::test]
async fn behind_haproxy_neither_its_idle_limit_nor_a_failover_fails_a_later_write() {
    let mut servers = [MySqlServer::start(), MySqlServer::start()];
    for server in &servers {
        Database::on(server).await.run("CREATE TABLE app.t (n INT)").await;
    }
    let front = Front::haproxy_for_mysql(&servers[0], &servers[1], ms(1000));
    let pool = pool_of(4, at(format!("root@127.0.0.1:{}/app", front.port())));
    let write = async || {
        pool.exec_drop("INSERT INTO t VALUES (?)", (1,)).await.unwrap();
        pool.query_first::<(u16, u8), _>("SELECT @@port, COUNT(*) FROM t").await.unwrap().unwrap()
    };
    for count in 1..=2 {
        assert_eq!(write().await, (servers[0].port(), count));
        sleep(ms(1500)).await;
    }
    fill(pool.pool(), 4).await;
    servers[0].kill();
    eventually!(pool.query_first("SELECT @@port").await.ok() == Some(Some(servers[1].port())));
    for count in 1..=8 {
        assert_eq!(write().await, (servers[1].port(), count));
    }
}
