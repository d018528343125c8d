//! The checks before a feed starts, and where it starts.

use veilbus_envelope::{
    Result,
    batch::Header,
    error,
    ledger::Ledger,
    topic::{Reader, Topic},
};
use veilbus_store::{Extent, StoredBatch};
use veilbus_wire::{self as wire, SubscribeRequest};

use super::{keys::unkeyed, parts::Feeds};
use crate::rules::caller::Caller;

/// Where a feed starts.
pub struct Opening {
    /// The first item of the stream.
    pub start: wire::Start,
    /// Where the caller's grant begins.
    pub granted_seq: u64,
}

impl Opening {
    /// Brings the log up to date, and checks that it is the one that the caller has read before.
    pub async fn find(
        parts: &Feeds,
        ledger: &Ledger,
        topic: &Topic,
        caller: &Caller,
        request: &SubscribeRequest,
    ) -> Result<Self> {
        let store = &parts.store;
        let name = &topic.name;
        if let Some(link) = topic.link_of(&caller.id)
            && let Some(epoch) = topic.first_unkeyed_epoch(link)
        {
            let keyed_before = store.epoch_start(name.clone(), epoch).await?;
            if link.keyings.is_empty() || request.from_seq.is_none_or(|seq| seq >= keyed_before) {
                return Err(unkeyed(ledger, link));
            }
        }
        store.close_window(topic).await?;
        store.trim(topic).await?;
        // This is asked first, so that a log which is still short is never said to await nothing.
        let awaits_generation = store.awaits_generation(topic).await?;
        let extent = check_last_read(parts, topic, caller, request).await?;
        if store.is_relay() && !extent.is_replica() && topic.first_epoch > 1 {
            return Err(error!(Unavailable, "the relay has yet to learn where the log of {name} begins"));
        }
        let first_epoch = topic.readers.get(&caller.id).map_or(topic.first_epoch, Reader::first_epoch);
        let granted_seq = store.epoch_start(name.clone(), first_epoch).await?;
        let mut start = wire::Start {
            seq: request.from_seq.unwrap_or(extent.end_seq).max(granted_seq),
            end_seq: extent.end_seq,
            awaits_generation,
            ..wire::Start::default()
        };
        for (publisher, bytes) in store.unfinished(name.clone()).await? {
            start.unfinished.push(wire::Unfinished { publisher: publisher.0.to_vec().into(), bytes });
        }
        if parts.replica_status.follows(topic)
            && let Some(trouble) = parts.replica_status.trouble(name)
        {
            start.trouble = trouble.to_string();
        }
        Ok(Self { start, granted_seq })
    }
}

/// Fails if the log holds another message where the caller's last one was. Returns where the log stands.
async fn check_last_read(
    parts: &Feeds,
    topic: &Topic,
    caller: &Caller,
    request: &SubscribeRequest,
) -> Result<Extent> {
    let seq = request.read_seq;
    let page = parts.store.read(topic.name.clone(), seq..seq.saturating_add(1)).await?;
    let is_other = |batch: &StoredBatch| {
        caller.may_read(topic, &batch.publisher, batch.epoch, batch.attributes)
            && Header::peek(&batch.body).is_ok_and(|header| header.key != *request.read_key)
    };
    if page.batches.iter().flatten().any(is_other) {
        return Err(error!(
            Tampered: Rollback,
            "the log of {} has been rolled back: message {seq} is not the one that was read",
            topic.name
        )
        .with_hint(
            "the broker has used these numbers twice; subscribe afresh, under a new durable name if you used one",
        ));
    }
    Ok(page.extent)
}
