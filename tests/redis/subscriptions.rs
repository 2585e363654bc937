use futures::StreamExt;
use millpond_redis::{Event, Subscription};

use super::*;

pub async fn next(subscription: &mut Subscription) -> String {
    match within(PATIENCE, subscription.next()).await.unwrap() {
        Some(Event::Message(message)) => message.get_payload().unwrap(),
        Some(Event::Interrupted(_)) => "interrupted".into(),
        Some(Event::Resumed) => "resumed".into(),
        other => format!("{other:?}"),
    }
}

#[test]
fn subscription_survives_a_restart_and_says_so_on_any_runtime() {
    let mut server = RedisServer::with_config("requirepass secret");
    let mut pool = pool_of(1, at(format!(":secret@127.0.0.1:{}?protocol=3", server.port())));
    smol::block_on(async {
        let mut news = pool.subscribe(&["a", "dropped"]).await.unwrap();
        news.psubscribe("p*").await.unwrap();
        news.ssubscribe("s").await.unwrap();
        news.unsubscribe("dropped");
        server.kill();
        assert_eq!(next(&mut news).await, "interrupted");
        // Long enough for several attempts to fail.
        sleep(ms(1300)).await;
        server.restart();
        assert_eq!(next(&mut news).await, "resumed");
        assert_eq!(run::<u8>(&mut pool, "PUBLISH dropped 0").await, 0);
        for line in ["PUBLISH a 1", "PUBLISH pq 2", "SPUBLISH s 3"] {
            run::<()>(&mut pool, line).await;
            assert!(line.ends_with(&next(&mut news).await));
        }
        let mut empty = pool.subscription();
        assert!(futures::join!(empty.next(), pool.close()).0.is_none());
        assert!(news.next().await.is_none() && news.next().await.is_none());
    });
}

#[tokio::test]
async fn silent_subscription_is_replaced_and_a_dropped_one_hangs_up() {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let mut news = pool_of(1, at(proxy.url(&server.url()))).subscribe("news").await.unwrap();
    proxy.silence();
    assert_eq!([next(&mut news).await, next(&mut news).await], ["interrupted", "resumed"]);
    run::<()>(&mut observer(server.url()).await, "PUBLISH news hello").await;
    assert_eq!(next(&mut news).await, "hello");
    drop(news);
    eventually!(proxy.open() == 0);
}

#[tokio::test]
async fn subscriber_that_lags_loses_nothing_and_can_still_subscribe() {
    let server = RedisServer::with_config("user default on nopass ~* resetchannels &a &b +@all");
    let mut pool = pool_of(1, at(server.url()));
    let (mut news, mut burst) = (pool.subscribe("a").await.unwrap(), redis::pipe());
    (0..2000).for_each(|number| _ = burst.publish("a", number));
    burst.exec_async(&mut pool).await.unwrap();
    assert_eq!(news.subscribe("forbidden").await.unwrap_err().code(), Some("NOPERM"));
    news.subscribe("b").await.unwrap();
    for number in 0..2000 {
        assert_eq!(next(&mut news).await, number.to_string());
    }
}

/// rueidis 621: a program subscribes, and only then looks whether it has missed the event.
#[tokio::test]
async fn subscribing_again_after_a_cancelled_try_still_waits_for_the_server() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()));
    let mut news = pool.subscription();
    server.freeze(true);
    for _ in 0..2 {
        assert!(within(ms(50), news.subscribe("done")).await.is_none());
    }
    server.freeze(false);
    news.subscribe("done").await.unwrap();
    assert_eq!(run::<u8>(&mut pool, "PUBLISH done 1").await, 1);
    assert_eq!(next(&mut news).await, "1");
}

/// StackExchange.Redis 517 and 1110.
#[tokio::test]
async fn many_channels_all_come_back_though_their_return_is_cut_short() {
    let server = RedisServer::start();
    let (proxy, mut admin) = (Proxy::to(server.port()), observer(server.url()).await);
    let channels: Vec<_> = (0..1000).collect();
    let mut news = pool_of(1, at(proxy.url(&server.url()))).subscribe(&channels).await.unwrap();
    let mut subscribed = async || run::<Vec<u16>>(&mut admin, "PUBSUB CHANNELS").await.len();
    proxy.delay(ms(100));
    for _ in 0..2 {
        proxy.cut();
        eventually!(subscribed().await == 0);
        news.unsubscribe(&[0, 1]);
        eventually!(subscribed().await > 0);
    }
    news.subscribe(1).await.unwrap();
    eventually!(subscribed().await == 999);
}

#[tokio::test]
async fn channels_that_are_now_forbidden_do_not_keep_back_the_news_of_the_rest() {
    let server = RedisServer::start();
    let mut pool = pool_of(1, at(server.url()));
    let mut news = pool.subscribe((0..50).collect::<Vec<_>>()).await.unwrap();
    run::<()>(&mut pool, "ACL SETUSER default resetchannels &0").await;
    assert_eq!([next(&mut news).await, next(&mut news).await], ["interrupted", "resumed"]);
}

#[tokio::test]
async fn crowd_of_subscribers_does_not_flood_a_dead_server() {
    let mut server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let (pool, mut crowd) = (pool_of(1, at(proxy.url(&server.url()))), Vec::new());
    for _ in 0..150 {
        crowd.push(pool.subscribe("news").await.unwrap());
    }
    let (before, started) = (proxy.accepted(), Instant::now());
    server.kill();
    sleep(ms(2000)).await;
    let dials = proxy.accepted() - before;
    assert!(dials < 75 * started.elapsed().as_secs() as usize, "{dials} dials");
    server.restart();
    for news in &mut crowd {
        assert_eq!([next(news).await, next(news).await], ["interrupted", "resumed"]);
    }
}
