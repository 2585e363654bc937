use super::*;

#[test]
fn branch_ends_up_with_its_pools_size_whatever_races_with_it() {
    let (pool, fake) = pool(|pool| pool);
    for _ in 0..2000 {
        let start = std::sync::Barrier::new(3);
        let branch = std::thread::scope(|scope| {
            for max_size in [2, 3] {
                let (pool, start) = (&pool, &start);
                scope.spawn(move || {
                    start.wait();
                    (0..20).for_each(|turn| pool.resize(max_size + turn).unwrap());
                });
            }
            start.wait();
            pool.branch("east", fake.clone())
        });
        assert_eq!(branch.stats().max_size, pool.report().stats.max_size);
    }
}

#[tokio::test]
async fn pool_covers_its_branches_and_keeps_the_counts_of_one_that_has_gone() {
    let (pool, _) = pool(|pool| pool.name("cache").max_size(2));
    let fakes = [Fake::default(), Fake::default()];
    let (east, west) =
        (pool.branch("east", fakes[0].clone()), pool.branch("west", fakes[1].clone()));
    fill(&east, 2).await;
    let held = west.acquire().await.unwrap();
    drop(east);
    eventually!(pool.stats().size == 1 && fakes[0].is_released());
    assert_eq!((pool.stats().created, pool.stats().max_size), (3, 4));

    let error = pool.close_within(ms(10)).await.unwrap_err();
    assert!(error.to_string().starts_with(r#"pool "cache/west": not drained"#), "{error}");
    assert!(pool.branch("late", Fake::default()).is_closed());
    drop(held);
    pool.close().await;
    assert_eq!(fakes.map(|fake| fake.live()), [0, 0]);
}
