//! The counts on which the driver's speed rests.

use super::*;

/// The fewest of several tries, since on a busy machine a connection may idle and clean itself.
async fn fewest(proxy: &Proxy, work: impl AsyncFn()) -> usize {
    let mut counts = Vec::new();
    for _ in 0..10 {
        let before = proxy.round_trips();
        work().await;
        counts.push(proxy.round_trips() - before);
    }
    counts.into_iter().min().unwrap()
}

#[tokio::test]
async fn cleaning_set_up_a_tenant_and_begin_cost_no_round_trip() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    let pool = pool_of(1, at(proxy.url(&db.url)).setup("SET TIME ZONE 'Japan'"));
    let own = pool.with_tenant(Tenant::new().role(&db.name).set("app.n", 1));
    for pool in [pool, own] {
        assert_eq!(
            fewest(&proxy, async || _ = pool.execute(INSERT, &[&1]).await.unwrap()).await,
            1
        );
        assert_eq!(fewest(&proxy, async || pool.batch_execute("SELECT 1").await.unwrap()).await, 1);
        let typed = async || _ = pool.execute_typed(INSERT, &[(&1_i16, Type::INT2)]).await.unwrap();
        assert_eq!(fewest(&proxy, typed).await, 1);
        let copy = async || _ = pool.copy_out("COPY t TO STDOUT").await.unwrap().count().await;
        assert_eq!(fewest(&proxy, copy).await, 1);
        for statements in [1, 3] {
            let work = async || {
                let tx = pool.begin().await.unwrap();
                for _ in 0..statements {
                    tx.execute(INSERT, &[&1]).await.unwrap();
                }
                tx.commit().await.unwrap();
            };
            assert_eq!(fewest(&proxy, work).await, statements + 1);
        }
        assert_eq!(
            fewest(&proxy, async || pool.begin().await.unwrap().commit().await.unwrap()).await,
            0
        );
        let as_with_deadpool = async || {
            let lease = pool.acquire().await.unwrap();
            lease.execute(&lease.prepare_cached(INSERT).await.unwrap(), &[&1]).await.unwrap();
        };
        assert_eq!(fewest(&proxy, as_with_deadpool).await, 1);
    }
}

#[tokio::test]
async fn long_transaction_on_a_pools_first_lease_comes_to_use_the_cache() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    let tx = pool_of(1, at(proxy.url(&db.url))).begin().await.unwrap();
    eventually!(fewest(&proxy, async || _ = tx.execute(INSERT, &[&1]).await.unwrap()).await == 1);
    eventually!(proxy.open() == 1);
}

#[tokio::test]
async fn new_statement_costs_two_round_trips_though_it_evicts_another() {
    let (db, proxy) = (Database::new().await, Proxy::to(SERVER.port()));
    let (pool, made) =
        (pool_of(1, at(proxy.url(&db.url)).statement_cache_size(1)), AtomicUsize::new(0));
    pool.execute("SELECT", &[]).await.unwrap();
    let work = async || {
        _ = pool.execute(&format!("SELECT {}", made.fetch_add(1, SeqCst)), &[]).await.unwrap()
    };
    assert_eq!(fewest(&proxy, work).await, 2);
}

#[tokio::test]
async fn connecting_costs_one_round_trip_more_than_the_bare_client() {
    let db = Database::new().await;
    for setup in [None, Some("SET TIME ZONE 'Japan'")] {
        let (theirs, ours) = (Proxy::to(SERVER.port()), Proxy::to(SERVER.port()));
        let client = bare(&theirs.url(&db.url)).await;
        if let Some(sql) = setup {
            client.batch_execute(sql).await.unwrap();
        }
        let statement = client.prepare(INSERT).await.unwrap();
        client.execute(&statement, &[&1]).await.unwrap();

        let postgres = at(ours.url(&db.url) + "?sslmode=disable");
        let pool = pool_of(1, setup.into_iter().fold(postgres, Postgres::setup));
        let lease = pool.acquire().await.unwrap();
        lease.execute(INSERT, &[&1]).await.unwrap();
        assert_eq!(ours.round_trips(), theirs.round_trips() + 1);
    }
}
