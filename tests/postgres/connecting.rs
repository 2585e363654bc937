//! Logins, sockets and TLS.

use super::*;

/// The error of a pool that would wait for [`PATIENCE`], had it not seen that waiting cannot help.
async fn refusal(postgres: Postgres) -> String {
    let error = pool_of(1, postgres).acquire().await.unwrap_err();
    assert!(!error.is_timeout(), "{error}");
    error.to_string()
}

#[tokio::test]
async fn every_form_of_address_connects() {
    let (port, folder) = (SERVER.port(), SERVER.socket_folder());
    let mut config = tokio_postgres::Config::new();
    config.host("127.0.0.1").port(port).user("postgres");
    for (postgres, is_tcp) in [
        (at(format!("DATABASE_URL=\"{}\"\n", SERVER.url())), true),
        (
            at(format!(
                "host=localhost port={port} user='postgres' connect_timeout=20 keepalives_idle=30"
            )),
            true,
        ),
        (at(format!("postgresql://postgres@127.0.0.1:{},127.0.0.1:{port}", free_port())), true),
        (
            at(format!("postgres://postgres@/postgres?host={folder}&port={port}&sslmode=require")),
            false,
        ),
        (at(format!("postgres://postgres@{}:{port}", folder.replace('/', "%2F"))), false),
        (Postgres::from_config(config).unwrap(), true),
    ] {
        assert_eq!(
            value::<bool>(&pool_of(1, postgres), "SELECT inet_client_addr() IS NOT NULL").await,
            is_tcp
        );
    }
    let sized = PostgresPool::connect(SERVER.url() + "?connection_limit=3").await.unwrap();
    assert_eq!(sized.pool().stats().max_size, 3);
}

#[tokio::test]
async fn faults_that_waiting_cannot_mend_fail_at_once() {
    let db = Database::new().await;
    db.run("ALTER ROLE $role NOLOGIN").await;
    for (postgres, expected) in [
        (at(db.url_of_role()), "not permitted to log in"),
        (at(db.url.replace("postgres@", "guarded:secret@")), "password authentication failed"),
        (at(db.url.replace("postgres@", "guarded@")), "password missing"),
        (at(db.url.clone() + "_missing"), "does not exist"),
        (at(db.url.clone() + "?options=-c%20no_such=1"), "no_such"),
        (at(db.url.clone() + "?sslmode=require"), "has no TLS"),
        (at(&db.url).setup("TABLE missing"), "a set-up statement failed"),
    ] {
        assert!(!format!("{postgres:?}").contains("secret"));
        let message = refusal(postgres).await;
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
}

#[tokio::test]
async fn rotating_password_is_asked_for_at_each_connect() {
    let db = Database::new().await;
    db.run("CREATE ROLE guarded LOGIN PASSWORD 'token 1'").await;
    let asked = AtomicUsize::new(0);
    let provider = move || {
        let login = Credentials::new("guarded", format!("token {}", asked.fetch_add(1, SeqCst)));
        async { Ok::<_, std::io::Error>(login) }
    };
    let pool = pool_of(1, at(&db.url).credentials(provider));
    assert_eq!(text(&pool, "current_user").await, "guarded");
    db.run("ALTER ROLE guarded PASSWORD 'token 2'").await;
    pool.pool().invalidate();
    assert_eq!(text(&pool, "current_user").await, "guarded");
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises() {
    let (own, other) = (Certificates::generate(), Certificates::generate());
    let server = PostgresServer::with_tls(&own);
    let db = Database::on(&server).await;
    db.run("CREATE ROLE guarded LOGIN PASSWORD 'secret'; CREATE ROLE plain LOGIN").await;
    let url = |login: &str, query: &str| {
        let query = query.replace("OWN", &own.authority()).replace("OTHER", &other.authority());
        at(format!("postgres://{login}:{}/{}?{query}", server.port(), db.name))
    };
    let (by_name, by_address) = ("guarded:secret@localhost", "guarded:secret@127.0.0.1");
    let pem = |path| Some(std::fs::read(path).unwrap());
    let trusting = |path| millpond_postgres::Certificates { authority: pem(path), client: None };
    for (postgres, has_tls) in [
        (url(by_address, ""), true),
        (url(by_address, "sslmode=disable"), false),
        (url(by_address, "sslmode=allow"), true),
        (url("plain@127.0.0.1", "sslmode=prefer"), false),
        (url(by_address, "sslmode=require&channel_binding=require"), true),
        (url(by_address, "sslmode=verify-ca&sslrootcert=OWN"), true),
        (url(by_name, "sslmode=verify-full&sslrootcert=OWN&hostaddr=127.0.0.1"), true),
        (url(by_name, "").tls(trusting(own.authority())), true),
    ] {
        let pool = pool_of(1, postgres);
        assert_eq!(
            value::<bool>(&pool, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await,
            has_tls
        );
    }
    for (postgres, expected) in [
        (url(by_name, "sslmode=require&sslrootcert=OTHER"), "certificate"),
        (url(by_name, "sslmode=prefer&sslrootcert=OTHER"), "certificate"),
        (url(by_name, "sslrootcert=system"), "certificate"),
        (url(by_address, "sslmode=verify-full&sslrootcert=OWN"), "certificate"),
        (url(by_address, "sslmode=verify-full").tls(trusting(own.authority())), "certificate"),
        (url(by_name, "sslmode=disable&channel_binding=require"), "channel binding"),
        (url("plain@127.0.0.1", "sslmode=require"), "rejects"),
    ] {
        let message = refusal(postgres).await;
        assert!(message.contains(expected), "{message}");
    }

    let pool = pool_of(1, url(by_name, "sslmode=verify-full&sslrootcert=OWN"));
    db.cancel_asleep(pool.batch_execute(SLEEP)).await;
    assert_eq!(text(&pool, "repeat('x', 1000000)").await.len(), 1_000_000);
    assert_eq!(pool.pool().stats().created, 1);
}
