//! Changes: every write to the store, as a value that can be journalled.
//!
//! Brokers that apply the same changes in the same order must reach the same state, so a change uses no clock
//! or randomness of its own. The order of [`AnyChange`]'s variants and of their fields is a stored format.

use std::{any::Any, ops::Range, sync::Arc};

use bytes::Bytes;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Name, Token, ledger::Ledger, lock::Holder};
use veilbus_home::db::Sql;

use crate::{
    Append, DroppedUpload, NewKey, NoteTime, Swept, Trimmed, append,
    body::Staged,
    clock::{self, Timeline},
    cluster, confirmations, deliveries, generations, groups, keys, named_runs, open_uploads, purge, receipts,
    relay_leases, replica, requests, retention, statements, uploads, windows,
};

/// What a change has done that others may be waiting for.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The statement of this chain and number is in force.
    Statement(String, u64),
    /// A topic's epoch has been confirmed.
    Confirmation,
    /// The key of this holder has been stored.
    Key(Holder),
    /// The topic has messages that a reader or a group could not have before.
    Readable(Name),
    /// The topic's epoch has had this many deliveries.
    Delivered { topic: Name, epoch: u64, count: u64 },
    /// A request waits for the authority.
    Request,
    /// The authority has answered a request.
    Answer,
    /// Retention has removed messages of the topic.
    Trimmed(Name, Trimmed),
    /// A sweep has removed something.
    Swept(Swept),
    /// An abandoned upload has been dropped before the sweep would have.
    UploadDropped(DroppedUpload),
    /// A broker has stated its time.
    Time(NoteTime),
    /// A snapshot has taken the place of any number of changes.
    Anything,
}

/// What a change works on.
pub struct Step<'a> {
    pub db: &'a Connection,
    /// Steady time, or a date if the change is from a journal of a format before that.
    pub now_ms: u64,
    pub ledger: Arc<Ledger>,
    pub is_relay: bool,
    pub events: Vec<Event>,
    /// Where the body of the change's [record](Change::record) is, if it has left the change.
    pub staged: Option<Staged>,
    /// The change sets this if it has given a record its numbers.
    pub placed: Option<Placed>,
}

/// The numbers that a record has taken.
#[derive(Serialize, Deserialize)]
pub struct Placed {
    /// The topic's row.
    pub topic: i64,
    pub seqs: Range<u64>,
}

/// What a change adds to a topic's log.
pub struct Record<'a> {
    pub topic: &'a Name,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    Batch(&'a mut Append),
    Chunk { upload: Token, body: &'a mut Bytes },
    Gap,
}

impl Content<'_> {
    /// How much the change holds, but for its small fields.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.body.len() + batch.key.as_ref().map_or(0, NewKey::bytes),
            Self::Chunk { body, .. } => body.len(),
            Self::Gap => 0,
        }
    }
}

/// What the failure of one change does to the others of its transaction.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    /// The failure ends the transaction.
    None,
    /// The change is undone by itself. That costs a copy of every page that a change touches.
    EachChange,
}

impl Step<'_> {
    pub fn timeline(&self) -> Sql<Timeline> {
        Ok(Timeline { now_ms: self.now_ms, ..Timeline::read(self.db)? })
    }
}

/// One kind of write. To add one, implement this trait and name the type at the end of `changes!` below.
pub trait Change: Into<AnyChange> {
    type Output: Send + 'static;

    /// What the change adds to a log. The embedded store keeps such changes of one topic in order, takes turns between
    /// topics, refuses them on a full disk, and commits them in its write-ahead segment.
    fn record(&mut self) -> Option<Record<'_>> {
        None
    }

    /// Applies the change. An error undoes this change alone.
    fn apply(&self, step: &mut Step) -> Sql<Self::Output>;
}

pub type AnyOutput = Box<dyn Any + Send>;

macro_rules! changes {
    ($($module:ident::$name:ident,)*) => {
        #[derive(Serialize, Deserialize)]
        pub enum AnyChange {
            $($name($module::$name),)*
        }

        impl AnyChange {
            pub fn apply(&self, step: &mut Step) -> Sql<AnyOutput> {
                match self {
                    $(Self::$name(change) => Ok(Box::new(change.apply(step)?)),)*
                }
            }

            #[cfg(test)]
            const NAMES: &[&str] = &[$(stringify!($name),)*];

            pub fn record(&mut self) -> Option<Record<'_>> {
                match self {
                    $(Self::$name(change) => change.record(),)*
                }
            }
        }

        $(impl From<$module::$name> for AnyChange {
            fn from(change: $module::$name) -> Self {
                Self::$name(change)
            }
        })*
    };
}

changes! {
    statements::Accept,
    append::PutBatch,
    uploads::PutChunk,
    keys::PutKey,
    keys::DropKey,
    keys::KeepKeys,
    keys::DropUnneededKeys,
    deliveries::CountDelivery,
    deliveries::CountRelayed,
    replica::BeginReplica,
    replica::ReplicateBatch,
    replica::ReplicateGap,
    replica::Rewind,
    requests::PostRequest,
    requests::AnswerRequests,
    retention::Trim,
    retention::Sweep,
    groups::JoinGroup,
    groups::TakeLease,
    groups::Acknowledge,
    groups::HoldLeases,
    cluster::ForgetBlobs,
    cluster::TakeDuty,
    windows::AddReadings,
    windows::CloseWindow,
    replica::ReplicateBatchWithPassage,
    deliveries::CountLinked,
    receipts::PutReceipt,
    relay_leases::RenewRelayLease,
    relay_leases::HoldRelayLease,
    relay_leases::EndRelayLease,
    relay_leases::BeginRelayLeases,
    confirmations::Confirm,
    named_runs::ClaimRun,
    named_runs::PutNamedBatch,
    named_runs::AddNamedReadings,
    groups::RestartGroup,
    clock::NoteTime,
    open_uploads::RenewUpload,
    open_uploads::DropUpload,
    purge::Purge,
    generations::MarkRestored,
    requests::WithdrawRequest,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A journal names each change by its place in this list. A name may change, and a place may not.
    #[test]
    fn the_order_of_the_changes_is_pinned() {
        let pinned = "Accept PutBatch PutChunk PutKey DropKey KeepKeys DropUnneededKeys CountDelivery \
            CountRelayed BeginReplica ReplicateBatch ReplicateGap Rewind PostRequest AnswerRequests Trim Sweep \
            JoinGroup TakeLease Acknowledge HoldLeases ForgetBlobs TakeDuty AddReadings CloseWindow \
            ReplicateBatchWithPassage CountLinked PutReceipt RenewRelayLease HoldRelayLease EndRelayLease \
            BeginRelayLeases Confirm ClaimRun PutNamedBatch AddNamedReadings RestartGroup NoteTime \
            RenewUpload DropUpload Purge \
            MarkRestored WithdrawRequest";
        assert_eq!(AnyChange::NAMES.join(" "), pinned);
    }
}
