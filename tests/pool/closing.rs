use super::*;

#[tokio::test]
async fn close_drains_even_if_cancelled_and_a_deadline_names_the_straggler() {
    let (pool, fake) = pool(|pool| pool.max_size(3));
    fill(&pool, 3).await;
    let (straggler, line) = (pool.acquire().await.unwrap(), line!());
    drop(queued(Box::pin(pool.close())));
    assert!(pool.is_closed());
    assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(pool.warm_up().await.unwrap_err().kind(), ErrorKind::Closed);
    eventually!(fake.live() == 1);

    let error = pool.close_within(ms(20)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Draining);
    assert!(error.to_string().contains(&format!("by {}:{line}", file!())), "{error}");
    let drain = queued(Box::pin(pool.close_within(PATIENCE)));
    drop(straggler);
    drain.await.unwrap();
    let mut closed: Vec<_> = fake.closes().into_iter().map(|(id, _)| id).collect();
    closed.sort();
    assert_eq!((closed, fake.live()), (vec![0, 1, 2], 0));
}

#[tokio::test]
async fn close_fails_the_waiters_even_one_whose_item_is_on_its_way() {
    let (pool, fake) = pool(|pool| pool.max_size(1).ping_window(Duration::MAX));
    let held = pool.acquire().await.unwrap();
    let waiters: Vec<_> = (0..3).map(|_| queued(pool.acquire_within(Duration::MAX))).collect();
    drop(held);
    let drain = queued(Box::pin(pool.close()));
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap_err().kind(), ErrorKind::Closed);
    }
    drain.await;
    assert_eq!(fake.live(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_last_handle_closes_the_items_and_ends_all_work() {
    let (pool, fake) = pool(|pool| pool.min_size(3));
    pool.warm_up().await.unwrap();
    drop(pool.clone());
    let lease = pool.acquire().await.unwrap();
    std::thread::spawn(|| drop(pool)).join().unwrap();
    eventually!(fake.live() == 1);
    std::thread::spawn(|| drop(lease)).join().unwrap();
    eventually!(fake.is_released());
    eventually!(tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0);
    assert_eq!(fake.calls(Call::Close), 3);
}

#[tokio::test]
async fn close_that_has_to_connect_gets_the_time_of_a_create() {
    struct Farewell(std::sync::mpsc::Sender<CloseReason>);
    impl millpond::Resource for Farewell {
        type Item = ();
        type Error = FakeError;

        async fn create(&self) -> Result<(), FakeError> {
            Ok(())
        }

        async fn close(&self, (): (), reason: CloseReason) {
            sleep(ms(50)).await;
            self.0.send(reason).unwrap();
        }

        fn close_connects(&self, (): &()) -> bool {
            true
        }
    }

    let (said, heard) = std::sync::mpsc::channel();
    let pool = Pool::builder(Farewell(said)).ping_timeout(ms(1)).build().unwrap();
    pool.warm_up().await.unwrap();
    pool.close().await;
    assert!(heard.try_recv().unwrap().may_answer());
}
