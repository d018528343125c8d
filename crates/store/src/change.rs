//! Changes: every write to the store, as a value that can be journalled.
//!
//! Brokers that apply the same changes in the same order must reach the same state, so a change uses no clock
//! or randomness of its own. The order of [`AnyChange`]'s variants and of their fields is a stored format.

use std::{any::Any, sync::Arc};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Name, ledger::Ledger, lock::Holder};
use veilbus_home::db::Sql;

use crate::{
    NoteTime, Swept, Trimmed, append,
    clock::{self, Timeline},
    cluster, confirmations, copy, deliveries, groups, keys, leases, mail, named_runs, receipts, retention,
    topics, windows,
};

/// What a change has done that others may be waiting for.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The statement of this chain and number is in force.
    Statement(String, u64),
    /// A topic's epoch has been confirmed.
    Confirmation,
    Key(Holder),
    /// The topic has messages that a reader or a group could not have before.
    Readable(Name),
    /// The topic's epoch has had this many deliveries.
    Delivered {
        topic: Name,
        epoch: u64,
        count: u64,
    },
    Letter,
    Answer,
    /// Retention has removed messages of the topic.
    Trimmed(Name, Trimmed),
    Swept(Swept),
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
    /// Whether a change that fails is undone by itself. If not, it ends the transaction.
    pub isolates: bool,
    pub events: Vec<Event>,
}

impl Step<'_> {
    pub fn timeline(&self) -> Sql<Timeline> {
        Ok(Timeline { now_ms: self.now_ms, ..Timeline::read(self.db)? })
    }
}

pub trait Change: Into<AnyChange> {
    type Output: Send + 'static;
    /// Whether it may delete keys, which must then leave the disk too.
    const ERASES: bool = false;

    /// An error undoes this change alone.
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

            pub fn erases(&self) -> bool {
                match self {
                    $(Self::$name(_) => $module::$name::ERASES,)*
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
    topics::Accept,
    append::PutBatch,
    append::PutChunk,
    keys::PutKey,
    keys::DropKey,
    keys::KeepKeys,
    keys::DropUnneededKeys,
    deliveries::CountDelivery,
    deliveries::CountRelayed,
    copy::BeginCopy,
    copy::CopyBatch,
    copy::CopyGap,
    copy::Rewind,
    mail::Post,
    mail::Reply,
    retention::Trim,
    retention::Sweep,
    groups::Join,
    groups::Take,
    groups::Finish,
    groups::Hold,
    cluster::ForgetBlobs,
    cluster::TakeDuty,
    windows::AddReadings,
    windows::CloseWindow,
    copy::CopyBatchWithPassage,
    deliveries::CountLinked,
    receipts::PutReceipt,
    leases::RenewLease,
    leases::HoldLease,
    leases::EndLease,
    leases::BeginLeases,
    confirmations::Confirm,
    named_runs::ClaimRun,
    named_runs::PutNamedBatch,
    named_runs::AddNamedReadings,
    groups::Refound,
    clock::NoteTime,
}
