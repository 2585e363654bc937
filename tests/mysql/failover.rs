use std::sync::{Arc, Mutex};

use millpond_mysql::{Credentials, Role};

use super::*;

#[tokio::test]
async fn pool_follows_the_primary_between_two_servers() {
    let servers = [MySqlServer::start(), MySqlServer::start()];
    let ports = servers.each_ref().map(MySqlServer::port);
    let mut admins = [Database::on(&servers[0]).await, Database::on(&servers[1]).await];
    for admin in &mut admins {
        admin.run("CREATE TABLE app.t (n INT); CREATE USER u@localhost; GRANT SELECT, INSERT ON app.* TO u@localhost").await;
    }
    let mut make_primary = async |chosen: Option<usize>| {
        for (index, admin) in admins.iter_mut().enumerate() {
            admin.run(format!("SET GLOBAL read_only = {}", u8::from(chosen != Some(index)))).await;
        }
    };
    let url = |ports: &[u16]| {
        format!(
            "u@{}/app",
            ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
        )
    };
    let port_of = async |pool: &MySqlPool| {
        pool.query_first::<u16, _>("SELECT @@port").await.unwrap().unwrap()
    };
    let write = async |pool: &MySqlPool| pool.query_drop("INSERT INTO t VALUES (1)").await;

    make_primary(Some(0)).await;
    let address = Proxy::to(ports[0]);
    // One host refuses, and one accepts and then says nothing.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = [free_port(), silent.local_addr().unwrap().port(), ports[1], ports[0]];
    let followers = [pool_of(3, at(url(&hosts))), pool_of(3, at(url(&[address.port()])))];
    let replicas = [
        pool_of(1, at(url(&[ports[1], ports[1]])).role(Role::Replica)),
        pool_of(1, at(url(&ports[1..]))),
    ];
    for pool in &replicas {
        for _ in 0..3 {
            assert!(write(pool).await.is_err());
        }
        assert_eq!((port_of(pool).await, pool.pool().stats().created), (ports[1], 1));
    }
    let mut held = Vec::new();
    for pool in &followers {
        fill(pool.pool(), 3).await;
        held.push(pool.acquire().await.unwrap());
        assert_eq!(port_of(pool).await, ports[0]);
        // A reset that was still running would notice the demotion before any write did.
        eventually!(pool.pool().stats().idle == 2);
    }

    make_primary(Some(1)).await;
    address.redirect(ports[1]);
    for (pool, held) in followers.iter().zip(held) {
        assert!(write(pool).await.unwrap_err().to_string().contains("read-only"));
        write(pool).await.unwrap();
        drop(held);
        for lease in join_all((0..3).map(|_| pool.acquire())).await {
            assert_eq!(value::<u16>(&mut lease.unwrap(), "SELECT @@port").await, ports[1]);
        }
        assert_eq!(pool.pool().stats().closed[CloseReason::Invalidated], 3);
    }

    let unseen = pool_of(1, at(url(&ports)));
    let mut lease = unseen.acquire().await.unwrap();
    make_primary(Some(0)).await;
    "INSERT INTO t VALUES (1)".ignore(&mut *lease).await.unwrap_err();
    drop(lease);
    assert_eq!(port_of(&unseen).await, ports[0], "a write refused through the client's traits");

    make_primary(None).await;
    let pool = pool_of(1, at(url(&ports)));
    assert_eq!(port_of(&pool).await, ports[0], "with no primary, reads are still served");
    assert_eq!(write(&pool).await.unwrap_err().outcome(), Outcome::Refused);
    make_primary(Some(1)).await;
    eventually!(write(&pool).await.is_ok());
    let wrong = pool_of(1, at(url(&ports).replace("u@", "u:wrong@"))).acquire().await.unwrap_err();
    assert!(!wrong.is_timeout() && wrong.to_string().contains("Access denied"));
}

#[tokio::test(flavor = "multi_thread")]
async fn rotated_password_fails_no_acquire() {
    let mut db = Database::new().await;
    let user = db.name.clone();
    db.run(format!(
        "CREATE USER {user}@localhost IDENTIFIED BY 'p0'; GRANT ALL ON {user}.* TO {user}@localhost"
    ))
    .await;
    let current = Arc::new(Mutex::new(0));
    let provided = current.clone();
    let mysql = at(db.url.replace("root", &user)).credentials(move || {
        let password = format!("p{}", provided.lock().unwrap());
        async { Ok::<_, std::io::Error>(Credentials::password(password)) }
    });
    let pool = pool_of(4, mysql);
    for version in 1..10 {
        let rotate = async {
            db.run(format!("ALTER USER {user}@localhost IDENTIFIED BY 'p{version}'")).await;
            *current.lock().unwrap() = version;
        };
        pool.pool().invalidate();
        // Each also needs a reset, which must not need the old password.
        let (names, ()) = tokio::join!(
            join_all((0..8).map(|_| pool.query_first("SELECT CONCAT(USER(), @v := '')"))),
            rotate
        );
        assert!(names.into_iter().all(|name| name.unwrap() == Some(format!("{user}@localhost"))));
        assert!(pool.pool().stats().size <= 4);
    }
    assert_eq!(pool.pool().stats().closed[CloseReason::ResetFailed], 0);
}

#[tokio::test]
async fn transactions_write_again_after_a_read_only_window() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    db.run("SET GLOBAL TRANSACTION READ ONLY").await;
    let pool = db.pool_of(1);
    let write = async |tx: &mut Connection| tx.query_drop("INSERT INTO t (n) VALUES (1)").await;
    assert_eq!(pool.transaction(write).await.unwrap_err().code(), Some(1792));
    db.run("SET GLOBAL TRANSACTION READ WRITE").await;
    let recovery = async {
        while pool.transaction(write).await.is_err() {
            sleep(ms(50)).await;
        }
    };
    assert!(within(SOON, recovery).await.is_some(), "every write still fails");
}

#[tokio::test]
async fn read_only_transaction_of_the_callers_own_retires_nothing() {
    let db = Database::new().await;
    let pool = db.pool_of(1);
    let mut options = TxOpts::default();
    options.with_readonly(true);
    let write =
        async |tx: &mut Connection| tx.exec_drop("INSERT INTO t (n) VALUES (?)", (1,)).await;
    pool.transaction_with(options, write).await.unwrap_err();
    pool.transaction(write).await.unwrap();
    assert_eq!(pool.pool().stats().created, 1);
}

#[tokio::test]
async fn reset_during_a_read_only_window_does_not_outlast_it() {
    let server = MySqlServer::start();
    let mut db = Database::on(&server).await;
    let pool = db.pool_of(1);
    let mut lease = pool.acquire().await.unwrap();
    db.run("SET GLOBAL TRANSACTION READ ONLY").await;
    lease.query_drop("SET @dirty = 1").await.unwrap();
    drop(lease);
    drop(pool.acquire().await.unwrap());
    db.run("SET GLOBAL TRANSACTION READ WRITE").await;
    let write = async |tx: &mut Connection| tx.query_drop("INSERT INTO t (n) VALUES (1)").await;
    let recovery = async {
        while pool.transaction(write).await.is_err() {
            sleep(ms(50)).await;
        }
    };
    assert!(within(SOON, recovery).await.is_some(), "every write still fails");
}
