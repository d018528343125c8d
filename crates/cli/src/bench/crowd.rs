//! Many live readers of one topic, each a member with a connection of its own, and one of them revoked.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use veilbus_client::{Client, ErrorKind, Labels, PublishOptions, SubscribeOptions, Subscription};
use veilbus_envelope::{Context, Result, error};

use super::{
    Figures,
    bus::{SMALL_BYTES, noise, receive},
    memory,
    timing::rounded,
};
use crate::sandbox::Sandbox;

const TOPIC: &str = "crowd";
const JOINING_AT_ONCE: usize = 16;

/// Adds members that read `topic`, with few commands however many they are.
pub async fn add_readers(zone: &Sandbox, topic: &str, count: u32) -> Result<Vec<Client>> {
    let text = std::fs::read_to_string(zone.path("hq/zone.pub")).context("cannot read zone.pub")?;
    let names: Vec<_> = (0..count).map(|number| format!("{topic}-{number}")).collect();
    let clients =
        names.iter().map(|name| Client::join(zone.path(name), &text, name)).collect::<Result<_>>()?;
    let cards: Vec<_> = names.iter().map(|name| format!("{name}/card.pub")).collect();
    let with = |words: &[&'static str], rest| {
        words.iter().copied().chain(<[_]>::iter(rest).map(String::as_str)).collect::<Vec<_>>()
    };
    zone.run("hq", &with(&["member", "add"], &cards)).await?;
    zone.run("hq", &[&["grant", topic, "--subscribe"], &*with(&[], &names)].concat()).await?;
    Ok(clients)
}

/// `names` are those of the figures: memory, the cut-off, the re-key, and a message under a known key.
pub async fn run(zone: &Sandbox, count: u32, names: [&'static str; 4], figures: &mut Figures) -> Result<()> {
    zone.run("hq", &["topic", "create", TOPIC]).await?;
    zone.run("hq", &["grant", TOPIC, "writer", "--publish"]).await?;
    let attach = |client: Client| async move {
        let attaching = tokio::spawn(async move { client.subscribe(TOPIC, SubscribeOptions::new()).await });
        attaching.await.context("a reader stopped")?
    };
    let clients = stream::iter(add_readers(zone, TOPIC, count).await?);
    let mut readers: Vec<_> = clients.map(attach).buffered(JOINING_AT_ONCE).try_collect().await?;
    let publisher = zone.client("writer")?.publisher(TOPIC, PublishOptions::new()).await?;
    let (payload, labels) = (noise(SMALL_BYTES), Labels::new());
    let mut spread = Duration::ZERO;
    // The first message brings each reader its keys.
    for _ in 0..2 {
        let started = Instant::now();
        (readers, _) =
            tokio::try_join!(all_receive(readers, &payload), publisher.publish(&payload, &labels))?;
        spread = started.elapsed();
    }

    // Both times run from the start of the `veilbus revoke` process.
    let (mut revoked, started) = (readers.remove(0), Instant::now());
    let cut_off = tokio::spawn(async move {
        match revoked.next().await {
            Err(refusal) if refusal.kind() == ErrorKind::Denied => Ok(started.elapsed()),
            other => Err(error!(Failed, "in place of its refusal the revoked reader got {other:?}")),
        }
    });
    let revoke = async { zone.run("hq", &["revoke", TOPIC, &format!("{TOPIC}-0")]).await };
    // The next message comes at once, so the readers wait for their keys while those are being issued.
    let publish = async {
        let cut_off = cut_off.await.context("a reader stopped")??;
        publisher.publish(&payload, &labels).await.map(|_| cut_off)
    };
    let (_still_attached, _, cut_off) = tokio::try_join!(all_receive(readers, &payload), revoke, publish)?;
    let rekeyed = started.elapsed();
    let milliseconds = |time: Duration| rounded(time.as_secs_f64() * 1e3);
    figures.add(names[0], zone.broker_pid().and_then(memory::peak_mb));
    figures.add(names[1], milliseconds(cut_off));
    figures.add(names[2], milliseconds(rekeyed));
    figures.add(names[3], milliseconds(spread));
    Ok(())
}

/// Each reader is in a task of its own, and is live from the moment of the call.
fn all_receive(
    readers: Vec<Subscription>,
    payload: &[u8],
) -> impl Future<Output = Result<Vec<Subscription>>> {
    try_join_all(readers.into_iter().map(|mut reader| {
        let payload = payload.to_vec();
        let task = tokio::spawn(async move { receive(&mut reader, &payload).await.map(|()| reader) });
        async { task.await.context("a reader stopped")? }
    }))
}
