//! One open `Publish` stream: what is sent next, and what each answer settles.

use std::{collections::VecDeque, time::Duration};

use veilbus_envelope::{Error, Result, Token, chunk::ChunkHeader, error, frame::SealedKey, random::Random};
use veilbus_wire::{self as wire, publish_request::Request};

use super::{
    batches::{Batch, Item},
    expiry::ExpiryWatch,
    host::Host,
    keys::DataKeys,
    queue::Queue,
    run::Run,
};

pub(super) const IN_FLIGHT_MAX: usize = 64;

/// What the broker has said about the run, and what it has yet to answer.
pub(super) struct Stream {
    pub keys: DataKeys,
    pub expiry: ExpiryWatch,
    /// The broker had the run's messages below this number when the stream opened.
    pub stored: u64,
    /// Where the newest of those went, as far as they had not been acknowledged.
    pub placements: Vec<wire::Placement>,
    /// How many of the unacknowledged items have been sent on this stream. They are the oldest.
    pub in_flight: usize,
}

/// What has been taken from the queue and is not acknowledged. It outlasts streams, and each sends it from the start.
pub(super) struct Unacknowledged<H: Host> {
    /// The oldest item is first.
    pub items: VecDeque<Item<H>>,
    /// The number of the run's first message that this process has not seen stored.
    pub first: u64,
}

impl Stream {
    /// The next request, if one is due. A small batch waits only for the batches before it.
    pub fn next_request<H: Host>(
        &mut self,
        run: &Run,
        queue: &Queue<H>,
        unacknowledged: &mut Unacknowledged<H>,
        wall: Duration,
        rng: &mut Random,
    ) -> Result<Option<Request>> {
        loop {
            if self.in_flight == unacknowledged.items.len() && self.in_flight < IN_FLIGHT_MAX {
                let is_first_batch = !unacknowledged.items.iter().any(|item| matches!(item, Item::Batch(_)));
                unacknowledged.items.extend(queue.take(is_first_batch));
            }
            let request = match unacknowledged.items.get(self.in_flight) {
                None => return Ok(None),
                Some(Item::Chunk(chunk)) => Request::Chunk(chunk.clone()),
                Some(Item::Abandon(upload)) => Request::Abandon(upload.to_vec().into()),
                Some(Item::Batch(batch)) if batch.end() <= self.stored => {
                    // The batch was stored before a break, and its acknowledgement was lost.
                    let seq = self.place_of(batch);
                    unacknowledged.settle(self.in_flight, seq, queue, wall);
                    continue;
                }
                Some(Item::Batch(batch)) => Request::Append(self.seal(run, queue, batch, wall, rng)?),
            };
            self.in_flight += 1;
            return Ok(Some(request));
        }
    }

    fn place_of<H: Host>(&self, batch: &Batch<H>) -> Option<u64> {
        let is_of_batch = |placement: &&wire::Placement| {
            placement.first == batch.contents.first && placement.count == batch.contents.count
        };
        self.placements.iter().find(is_of_batch).map(|placement| placement.seq)
    }

    fn seal<H: Host>(
        &mut self,
        run: &Run,
        queue: &Queue<H>,
        batch: &Batch<H>,
        wall: Duration,
        rng: &mut Random,
    ) -> Result<wire::Append> {
        if batch.contents.first < self.stored {
            return Err(error!(Tampered: ProtocolViolation, "the broker claims to have a part of a batch"));
        }
        if self.expiry.is_due(&self.keys.topic, wall) {
            // A new stream finds out whether the authority has confirmed the epoch since.
            return Err(error!(Unavailable, "the epoch is due to be confirmed"));
        }
        let sealed = self.keys.seal(run, batch.attributes, batch.contents, batch.plaintext(), wall, rng)?;
        let SealedKey { record, capsule } = sealed.new_key.unwrap_or_default();
        Ok(wire::Append {
            batch: sealed.batch,
            key_record: record,
            capsule,
            checkpoint: queue.checkpoint(batch),
        })
    }
}

impl<H: Host> Unacknowledged<H> {
    /// Hands the item at `position` back to the queue as stored.
    pub fn settle(&mut self, position: usize, seq: Option<u64>, queue: &Queue<H>, wall: Duration) {
        let Some(item) = self.items.remove(position) else { return };
        if let Item::Batch(batch) = &item {
            self.first = batch.end();
        }
        queue.settle(item, seq, wall);
    }

    /// Settles the chunks of the messages below `stored`. A stored message has taken its chunks over, and the broker
    /// would refuse them now.
    pub fn settle_stored_chunks(&mut self, stored: u64, queue: &Queue<H>, wall: Duration) {
        let mut stored_uploads: Vec<Token> = Vec::new();
        for item in &self.items {
            if let Item::Batch(batch) = item
                && let Some(upload) = batch.contents.upload
                && batch.end() <= stored
            {
                stored_uploads.push(upload.id);
            }
        }
        for item in std::mem::take(&mut self.items) {
            if let Item::Chunk(chunk) = &item
                && ChunkHeader::peek(chunk).is_ok_and(|header| stored_uploads.contains(&header.upload))
            {
                queue.settle(item, None, wall);
            } else {
                self.items.push_back(item);
            }
        }
    }
}

/// The failure of a `Publish` stream whose reply answers no request.
pub fn out_of_turn() -> Error {
    error!(Tampered: ProtocolViolation, "the broker answered out of turn")
}
