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
        pool.pool().close().await;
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
