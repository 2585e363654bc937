use millpond::ErrorKind;
use redis::RedisError;

use super::*;

#[tokio::test]
async fn every_error_says_what_became_of_its_command() {
    let server = RedisServer::start();
    let pool = Pool::builder(at(server.url()).reply_timeout(ms(300))).max_size(1);
    let mut pool = RedisPool::from(pool.acquire_timeout(ms(300)).build().unwrap());
    let verdict = |outcome: RedisResult<Value>| {
        let error: RedisError = outcome.unwrap_err().clone();
        (error.outcome(), error.pool_error().map(millpond::Error::kind))
    };
    drop(pool.pool().acquire_within(PATIENCE).await);
    assert_eq!(verdict(try_run(&mut pool, "GET").await), (Outcome::Refused, None));
    assert_eq!(verdict(try_run(&mut pool, "MULTI").await), (Outcome::NotRun, None));
    let unreadable = command("ECHO text").query_async::<i64>(&mut pool).await.map(Value::Int);
    assert_eq!(verdict(unreadable), (Outcome::Unknown, None));

    let mut lease = pool.acquire().await.unwrap();
    let all_leased = (Outcome::NotRun, Some(ErrorKind::AllLeased));
    assert_eq!(verdict(try_run(&mut pool, "GET k").await), all_leased);
    assert_eq!(verdict(try_run(&mut pool, "BLPOP k 1").await), all_leased);
    server.freeze(true);
    assert_eq!(verdict(try_run(&mut lease, "INCR n").await), (Outcome::Unknown, None));
    assert_eq!(verdict(try_run(&mut lease, "INCR n").await), (Outcome::NotRun, None));
    drop((lease, server));
    let failing = (Outcome::NotRun, Some(ErrorKind::BackendFailing));
    eventually!(verdict(try_run(&mut pool, "INCR n").await) == failing);
    assert_eq!(pool.pubsub().await.err().unwrap().outcome(), Outcome::NotRun);
    assert_eq!(pool.subscribe("news").await.unwrap_err().outcome(), Outcome::NotRun);
    pool.pool().close().await;
    assert_eq!(
        verdict(try_run(&mut pool, "GET k").await),
        (Outcome::NotRun, Some(ErrorKind::Closed))
    );
}

#[tokio::test]
async fn wrong_password_is_the_clients_own_error() {
    let server = RedisServer::with_config("requirepass right");
    let url = format!("redis://:wrong@127.0.0.1:{}", server.port());
    let theirs = redis::Client::open(&*url).unwrap().get_connection().err().unwrap();
    let ours = RedisPool::connect(&url).await.unwrap_err();
    assert_eq!(
        (ours.kind(), ours.code(), ours.detail()),
        (theirs.kind(), theirs.code(), theirs.detail())
    );
    assert_eq!((ours.code(), ours.outcome()), (Some("WRONGPASS"), Outcome::NotRun));
}

#[tokio::test]
async fn aborted_transaction_lists_its_errors_as_the_client_does() {
    let server = RedisServer::start();
    let (mut pool, mut pipeline) = (pool_of(1, at(server.url())), redis::pipe());
    pipeline.atomic().set("k", 1).cmd("NONSENSE").get("k").cmd("GET");
    let theirs = pipeline.exec_async(&mut observer(server.url()).await).await.unwrap_err();
    let ours = pipeline.exec_async(&mut pool).await.unwrap_err();
    assert_eq!((&ours, ours.kind(), ours.outcome()), (&theirs, theirs.kind(), Outcome::Refused));
    let places: Vec<_> = ours.into_server_errors().unwrap().iter().map(|error| error.0).collect();
    assert_eq!(places, [1, 3]);
}

#[tokio::test]
async fn command_with_no_response_is_not_waited_for_and_keeps_its_place() {
    async fn check(on: &mut impl ConnectionLike, server: &RedisServer) {
        run::<()>(on, "DEL n").await;
        server.freeze(true);
        for line in ["INCR n", "GET", "INCR n"] {
            let reply: Value = command(line).set_no_response(true).query_async(on).await.unwrap();
            assert_eq!(reply, Value::Nil);
        }
        sleep(ms(500)).await;
        server.freeze(false);
        assert_eq!(run::<u8>(on, "GET n").await, 2);
        command("INCR total").set_no_response(true).exec_async(on).await.unwrap();
    }
    let server = RedisServer::start();
    let pool = Pool::builder(at(server.url())).ping_window(Duration::MAX).build().unwrap();
    let mut pool = RedisPool::from(pool);
    check(&mut pool.acquire().await.unwrap(), &server).await;
    check(&mut pool, &server).await;
    pool.pool().close().await;
    assert_eq!(run::<u8>(&mut observer(server.url()).await, "GET total").await, 2);
}

#[tokio::test]
async fn command_whose_connection_is_killed_stays_dead() {
    let server = RedisServer::start();
    let (mut pool, mut admin) = (default_pool(at(server.url())), observer(server.url()).await);
    let (killed, ()) = tokio::join!(try_run(&mut pool, "BLPOP q 0"), async {
        eventually!(info_has(&mut admin, "blocked_clients:1").await);
        run::<()>(&mut admin, "CLIENT KILL TYPE normal").await;
    });
    assert_eq!(killed.unwrap_err().outcome(), Outcome::Unknown);
    assert!(info_has(&mut admin, "blocked_clients:0").await);
}
