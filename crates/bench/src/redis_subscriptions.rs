//! Subscriptions, beside the client's own pub/sub connection and fred.

use std::cell::LazyCell;
use std::sync::Arc;

use fred::interfaces::{ClientLike, EventInterface, PubsubInterface};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use millpond_redis::{Event, RedisPool};
use testbed::RedisServer;

use crate::harness::{Bench, Entrant, On, TOKIO};

/// The length of each message.
type Lengths = BoxStream<'static, usize>;

async fn ours(url: &str, channel: &str) -> Lengths {
    let subscription = RedisPool::connect(url).await.unwrap().subscribe(channel).await.unwrap();
    let length = |event| match event {
        Event::Message(message) => message.get_payload_bytes().len(),
        other => panic!("{other:?}"),
    };
    subscription.map(length).boxed()
}

async fn clients(url: &str, channel: &str) -> Lengths {
    let mut pubsub = redis::Client::open(url).unwrap().get_async_pubsub().await.unwrap();
    pubsub.subscribe(channel).await.unwrap();
    pubsub.into_on_message().map(|message| message.get_payload_bytes().len()).boxed()
}

async fn freds(url: &str, channel: &str) -> Lengths {
    let mut builder =
        fred::types::Builder::from_config(fred::types::config::Config::from_url(url).unwrap());
    // With less room, it would drop messages of a burst.
    let fred =
        builder.with_performance_config(|it| it.broadcast_channel_capacity = 1024).build().unwrap();
    fred.init().await.unwrap();
    fred.subscribe(channel).await.unwrap();
    let messages = stream::unfold((fred.message_rx(), fred), async |(mut messages, fred)| {
        let length = messages.recv().await.unwrap().value.as_bytes().unwrap().len();
        Some((length, (messages, fred)))
    });
    messages.boxed()
}

/// Each operation publishes `count` messages at once, with the bare client, and receives them.
fn field(url: &str, count: usize, length: usize) -> Vec<Entrant> {
    let entrant = |name: &str, subscribe: &dyn Fn(&str) -> Lengths| {
        let channel = format!("{name} {count} {length}");
        let client = redis::Client::open(url).unwrap();
        let publisher = TOKIO.block_on(client.get_multiplexed_async_connection()).unwrap();
        let mut burst = redis::pipe();
        (0..count).for_each(|_| _ = burst.publish(&channel, vec![1_u8; length]).ignore());
        let ends = (subscribe(&channel), publisher, Arc::new(burst), length);
        Entrant::each_with(name, (On::Tokio, 1), vec![ends], |mut ends, rounds| {
            async move {
                let (lengths, publisher, burst, length) = &mut ends;
                for _ in 0..rounds {
                    let receiving =
                        lengths.take(burst.len()).all(|it| std::future::ready(it == *length));
                    let (sent, are_whole) = tokio::join!(burst.exec_async(publisher), receiving);
                    assert!(sent.is_ok() && are_whole);
                }
                ends
            }
            .boxed()
        })
    };
    vec![
        entrant("", &|channel| TOKIO.block_on(ours(url, channel))),
        entrant("PubSub", &|channel| TOKIO.block_on(clients(url, channel))),
        entrant("fred", &|channel| TOKIO.block_on(freds(url, channel))),
    ]
}

pub fn run(bench: &mut Bench) {
    let server = LazyCell::new(RedisServer::start);
    bench.section("Redis subscriptions");
    for (title, count, length) in [
        ("one message of 16 bytes", 1, 16),
        ("a burst of 1,000 messages of 16 bytes", 1000, 16),
        ("one message of 1 MB", 1, 1 << 20),
    ] {
        bench.row(title, None, || field(&server.url(), count, length));
    }
}
