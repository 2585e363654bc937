use metrics_exporter_prometheus::PrometheusBuilder;
use millpond::SlotState;

use super::*;

#[tokio::test]
async fn deadlocked_callers_are_told_who_holds_the_items() {
    let (pool, _) = pool(|pool| pool.name("orders").max_size(4));
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push((pool.acquire().await.unwrap(), line!()));
    }
    for error in join_all((0..4).map(|_| pool.acquire_within(ms(50)))).await {
        let (error, place) = (error.unwrap_err(), format!("{}:{}", file!(), held[0].1));
        let text = error.to_string();
        assert!(
            text.starts_with(r#"pool "orders": no item within 50ms, all leased: 4 of 4 leased"#),
            "{text}"
        );
        assert!(text.contains("; longest held ") && text.ends_with(&place), "{text}");
        assert_eq!((error.holders().len(), &error.holders()[0].name), (4, &place));
        assert!(error.source().is_none());
    }
}

#[tokio::test]
async fn holders_are_named_longest_first_through_every_way_in() {
    let (pool, _) = pool(|pool| pool.max_size(3).ping_window(Duration::MAX));
    fill(&pool, 3).await;
    let (_blocking, first) = (pool.acquire_blocking().unwrap(), line!());
    sleep(ms(30)).await;
    let endless = async |_: &mut Item| std::future::pending::<Result<(), _>>().await;
    let (_closure, second) = (queued(Box::pin(pool.run(endless))), line!());
    sleep(ms(30)).await;
    let labelled = pool.try_acquire().await.unwrap();
    Lease::set_holder(&labelled, "nightly export");

    let error = pool.acquire_within(ms(1)).await.unwrap_err();
    let names: Vec<_> = error.holders().iter().map(|holder| &holder.name).collect();
    let place = |line| format!("{}:{line}", file!());
    assert_eq!(names, [&place(first), &place(second), "nightly export"]);
    drop(labelled);
    let _next = pool.acquire().await.unwrap();
    assert!(!pool.report().to_string().contains("nightly export"));
}

#[tokio::test]
async fn report_lists_slots_queue_and_last_error() {
    let (pool, fake) = pool(|pool| pool.name("orders").max_size(2).create_timeout(PATIENCE));
    fake.once(Call::Create, Act::Fail(FakeError::Refused));
    let (_held, held_at) = (pool.acquire().await.unwrap(), format!("{}:{}", file!(), line!()));
    fake.always(Call::Create, Act::Hang);
    let (_waiter, waits_at) = (queued(pool.acquire()), format!("{}:{}", file!(), line!()));

    let report = pool.report();
    let states: Vec<_> = report.slots.iter().map(|slot| slot.state).collect();
    assert_eq!(states, [SlotState::Leased, SlotState::Creating]);
    let table = report.to_string();
    for words in [
        "1 of 2 leased, 1 being made, 1 waiting",
        "creating",
        &held_at,
        &waits_at,
        "connection refused",
    ] {
        assert!(table.contains(words), "{table}");
    }
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["slots"][0]["holder"]["name"], held_at);
    assert_eq!(json["slots"][1]["state"], "creating");
    assert!(json["queue"][0]["held"].is_f64());
    assert_eq!(
        (&json["stats"]["failed_creates"], &json["stats"]["closed"]["idle"]),
        (&1.into(), &0.into())
    );
}

#[tokio::test]
async fn time_waited_includes_those_who_gave_up() {
    let (pool, _) = pool(|pool| pool.max_size(1));
    let _held = pool.acquire().await.unwrap();
    assert!(within(ms(100), pool.acquire()).await.is_none());
    let stats = pool.stats();
    assert_eq!((stats.waits, stats.waiting, stats.timeouts), (2, 0, 0));
    assert!(stats.time_waited >= ms(50));
}

#[tokio::test]
async fn metrics_follow_the_pool_under_opentelemetry_names() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (pool, _) =
        metrics::with_local_recorder(&recorder, || pool(|pool| pool.name("m").max_size(1)));
    Lease::discard(pool.acquire().await.unwrap());
    let held = pool.acquire().await.unwrap();
    pool.acquire_within(ms(1)).await.unwrap_err();

    let shows = |metric: &str, label: &str, value: u32| {
        let name = r#"db_client_connection_pool_name="m""#;
        let line = format!("db_client_connection_{metric}{{{name}{label}}} {value}\n");
        recorder.handle().render().contains(&line)
    };
    let used = r#",db_client_connection_state="used""#;
    eventually!(shows("timeouts", "", 1) && shows("count", used, 1));
    assert!(shows("max", "", 1) && shows("pending_requests", "", 0) && shows("created", "", 2));
    assert!(shows("closed", r#",db_client_connection_close_reason="discarded""#, 1));
    assert!(shows("create_time_count", "", 2) && shows("wait_time_count", "", 2));
    assert!(shows("use_time_count", "", 1));
    drop(held);
    eventually!(shows("count", used, 0));
    drop(pool);
    eventually!(shows("max", "", 0));
}

#[tokio::test]
async fn report_forgets_a_holder_who_has_left_and_sums_up_a_long_queue() {
    let (pool, _) = pool(|pool| pool.max_size(1));
    Lease::discard(pool.acquire().await.unwrap());
    drop(pool.acquire().await.unwrap());
    assert_eq!(pool.report().slots[0].holder, None);
    assert!(!pool.is_closed());
    assert_eq!(pool.stats().closed.iter().collect::<Vec<_>>(), [(CloseReason::Discarded, 1)]);
    assert_eq!(pool.stats().closed.total(), 1);

    let _held = pool.acquire().await.unwrap();
    let _waiters: Vec<_> = (0..12).map(|_| queued(pool.acquire_within(PATIENCE))).collect();
    sleep(ms(50)).await;
    let report = pool.report();
    assert!(report.to_string().contains("and 2 more waiting"));
    let holder = report.slots[0].holder.as_ref().unwrap();
    assert!(
        holder.to_string().starts_with(&format!("{:?} by ", ms(holder.held.as_millis() as u64)))
    );
}

#[tokio::test]
async fn backend_error_is_told_with_its_sources_and_retried_by_default() {
    #[derive(Debug)]
    struct Terse(FakeError);
    impl std::fmt::Display for Terse {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("db error")
        }
    }
    impl std::error::Error for Terse {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let failing = millpond::from_fn(|| async { Err::<(), _>(Terse(FakeError::Refused)) });
    let error = Pool::builder(failing).build().unwrap().acquire_within(ms(500)).await.unwrap_err();
    assert!(
        error.is_timeout() && error.to_string().ends_with("db error: connection refused"),
        "{error}"
    );
}

#[tokio::test]
async fn acquires_and_resets_are_counted_in_stats_and_metrics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (pool, _) = metrics::with_local_recorder(&recorder, || pool(|pool| pool.name("m")));
    Lease::discard(pool.acquire().await.unwrap());
    for _ in 0..5 {
        drop(pool.acquire().await.unwrap());
    }
    pool.acquire().await.unwrap().condition = Some(Condition::Dirty);
    let _held = pool.acquire().await.unwrap();
    assert_eq!((pool.stats().acquires, pool.stats().resets), (8, 1));
    for (metric, value) in [("acquires", 8), ("resets", 1)] {
        let line = format!("_{metric}{{db_client_connection_pool_name=\"m\"}} {value}\n");
        eventually!(recorder.handle().render().contains(&line));
    }
}
