//! Many messages with the same labels, on their way into the queue.

use veilbus_envelope::{
    chunk::CHUNK_BYTES,
    entry::Labels,
    input::{InputKey, PayloadHash},
};

use super::batches::{BATCH_BYTES, Generation};

/// A group has at most this many messages, which bounds how far it overfills the queue, and how long it holds the lock.
const GROUP_MESSAGES_MAX: usize = 1024;

/// Messages of at most [`CHUNK_BYTES`] each, which enter the queue a group at a time.
pub struct BulkDraft<'a, P> {
    /// The payloads that are not queued yet.
    rest: &'a [P],
    /// How many of those form the next group.
    group_length: usize,
    /// The hashes of the group's payloads; none unless the run is named.
    pub(super) hashes: Vec<PayloadHash>,
    pub(super) attributes: Option<u64>,
    pub(super) labels: &'a Labels,
    /// About what the labels take in a batch, for each message.
    pub(super) label_bytes: usize,
    pub(super) began: Option<Generation>,
}

impl<'a, P: AsRef<[u8]>> BulkDraft<'a, P> {
    pub(super) fn new(
        payloads: &'a [P],
        attributes: Option<u64>,
        labels: &'a Labels,
        label_bytes: usize,
        input_key: Option<&InputKey>,
    ) -> Self {
        let mut draft = Self {
            rest: payloads,
            group_length: 0,
            hashes: Vec::new(),
            attributes,
            labels,
            label_bytes,
            began: None,
        };
        draft.next_group(input_key);
        draft
    }

    /// Whether every message has been queued.
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(super) fn group(&self) -> &'a [P] {
        &self.rest[..self.group_length]
    }

    /// Moves past the group. The next one ends with the message that fills a batch.
    pub(super) fn next_group(&mut self, input_key: Option<&InputKey>) {
        self.rest = &self.rest[self.group_length..];
        self.group_length = 0;
        self.hashes.clear();
        let mut bytes = 0;
        for payload in self.rest.iter().take(GROUP_MESSAGES_MAX) {
            let payload = payload.as_ref();
            assert!(payload.len() <= CHUNK_BYTES, "a larger payload goes in chunks");
            self.hashes.extend(input_key.map(|key| key.hash(payload)));
            self.group_length += 1;
            bytes += payload.len() + self.label_bytes;
            if bytes >= BATCH_BYTES {
                break;
            }
        }
    }
}
