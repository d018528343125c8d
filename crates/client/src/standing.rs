//! What a topic's signed statements say about the messages that a gateway has kept of it.

use std::{collections::BTreeMap, sync::Arc};

use veilbus_envelope::{
    ErrorKind,
    ledger::Ledger,
    signature::KeyId,
    topic::{Reader, Topic},
};

/// Who sealed a message, and under which keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sealing {
    /// The publisher's key.
    pub publisher: KeyId,
    /// The epoch in the publisher's zone.
    pub epoch: u64,
    /// The epoch in the reader's zone, which is another on a linked topic.
    pub reader_epoch: u64,
    /// The signed attribute bits, on an attribute topic.
    pub attributes: Option<u64>,
}

/// One look at a topic's statements.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Whether a link on the topic's way has been removed, so that nothing more will come.
    pub is_cut: bool,
    /// Whether the topic is a linked one that its publishers' zone has deleted.
    pub is_deleted_upstream: bool,
    /// For each member who could publish and no longer may: the first epoch in which it could not.
    former_publishers: BTreeMap<KeyId, u64>,
    grant: Option<Reader>,
}

impl Standing {
    pub(crate) fn of(ledger: &Ledger, topic: &Arc<Topic>, member: &KeyId) -> Self {
        let mut standing = Self { grant: topic.reader(member).ok().cloned(), ..Self::default() };
        match ledger.provenance(topic) {
            Ok(provenance) => {
                standing.is_cut = provenance.cut.is_some();
                standing.former_publishers = provenance.origin.former_publishers().collect();
            }
            Err(failure) => standing.is_deleted_upstream = failure.kind() == ErrorKind::Denied,
        }
        standing
    }

    /// Whether the message's publisher has lost its right since. This holds however old the standing is.
    pub fn has_revoked(&self, sealing: &Sealing) -> bool {
        self.former_publishers.get(&sealing.publisher).is_some_and(|end| sealing.epoch < *end)
    }

    /// Whether the member's grant covers the message.
    pub fn covers(&self, sealing: &Sealing) -> bool {
        let covers =
            |grant: &Reader| grant.may_read(&sealing.publisher, sealing.reader_epoch, sealing.attributes);
        self.grant.as_ref().is_some_and(covers)
    }
}
