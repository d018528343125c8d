//! The messages for one topic, in the order in which the broker must store them.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::Notify;
use veilbus_client::{Error, ErrorKind, Labels, Publisher, Reason, Receipt, Result};
use veilbus_envelope::{Token, chunk::CHUNK_BYTES};

use super::{
    Books,
    entry::{Duty, Obligation, Placement, Ticket},
};
use crate::{
    clock::{Ms, Step},
    limits::LANE_BYTES_MAX,
    message::Outgoing,
    metrics::Dropped,
    names::Layout,
    session::Line,
};

/// No more is numbered while this much is, so that the rest can still be dropped if the broker is away.
const NUMBERED_BYTES_MAX: usize = LANE_BYTES_MAX / 4;
/// A lane whose oldest message has waited this long is taken to be in an outage.
const STALL_MS: u64 = 2000;

#[derive(Default)]
pub struct Lane {
    /// What the run's publisher has been given, and the broker has not confirmed.
    handed: VecDeque<(Entry, Receipt)>,
    waiting: VecDeque<Entry>,
    run: Option<Run>,
    pub(super) bytes: usize,
    /// The part of that which is in `handed`.
    handed_bytes: usize,
    /// Why the last run has ended, until the next has begun.
    pub(super) trouble: Option<Error>,
    /// Tells the courier that messages wait.
    pub wake: Arc<Notify>,
}

struct Run {
    publisher: Arc<Publisher>,
    token: Token,
    next_number: u64,
    /// The numbers of the newest messages that were sent at once at QoS 0, so that their loss can be counted.
    unanswered: VecDeque<u64>,
}

pub(super) struct Entry {
    pub obligation: Obligation,
    duty: Duty,
    /// Its row in the store, if it must outlive the process.
    row: Option<u64>,
    ticket: Ticket,
    /// The connection to end if the message is refused.
    pub line: Option<Arc<Line>>,
}

/// A message that has its number, as a publisher takes it.
pub struct Parcel {
    pub payload: Bytes,
    pub labels: Labels,
    /// Whether its number must be on disk before it is sent.
    pub needs_save: bool,
}

/// How an entry leaves its lane.
enum Fate<'a> {
    Stored,
    Superseded,
    /// The broker did not answer, or cannot take messages for now.
    GivenUp(&'a Error),
    Refused(&'a Error),
}

impl Entry {
    pub fn new(obligation: Obligation, duty: Duty, row: Option<u64>) -> Self {
        Self { obligation, duty, row, ticket: Ticket::default(), line: None }
    }

    /// Whether nobody would send the message again, or it may be stored already.
    fn is_obligation(&self) -> bool {
        self.duty == Duty::Unrepeatable
            || self.duty == Duty::ExactlyOnce && self.obligation.placement.is_some()
    }

    fn mark_unsaved(&self, books: &mut Books) {
        if let Some(row) = self.row {
            books.unsaved.insert(row, Some(self.obligation.clone()));
        }
    }
}

impl Lane {
    pub(super) fn is_empty(&self) -> bool {
        self.handed.is_empty() && self.waiting.is_empty()
    }

    pub(super) fn publisher(&self) -> Option<&Arc<Publisher>> {
        Some(&self.run.as_ref()?.publisher)
    }

    pub(super) fn last_ticket(&self) -> Option<Ticket> {
        let last = self.waiting.back().or_else(|| Some(&self.handed.back()?.0))?;
        Some(last.ticket.clone())
    }

    /// Gives a message to the publisher, if none waits before it and that needs no wait.
    pub(super) fn send_at_once(
        &mut self,
        message: &Outgoing,
        duty: Duty,
        layout: &Layout,
    ) -> Result<Option<Receipt>> {
        let is_free = self.waiting.is_empty() && message.payload.len() <= CHUNK_BYTES;
        let Some(run) = self.run.as_mut().filter(|_| is_free) else { return Ok(None) };
        let labels = message.labels(layout, 0);
        let receipt = match run.publisher.send(&message.payload, &labels).now_or_never() {
            Some(Ok(receipt)) => receipt,
            // Any other failure has ended the run, which is for the courier to deal with.
            Some(Err(_)) => return run.publisher.check(&labels).map(|()| None),
            None => return Ok(None),
        };
        if duty == Duty::AtMostOnce {
            if run.unanswered.len() == run.unanswered.capacity() {
                run.forget_stored();
            }
            run.unanswered.push_back(run.next_number);
        }
        run.next_number += 1;
        Ok(Some(receipt))
    }

    pub(super) fn push(&mut self, entry: Entry, books: &mut Books) -> Ticket {
        let bytes = entry.obligation.message.bytes();
        self.bytes += bytes;
        books.bytes += bytes;
        books.count += 1;
        entry.mark_unsaved(books);
        // A courier that has a run saves the entry when it numbers it.
        if entry.row.is_some() && self.run.is_none() {
            books.signals.urgent_change.notify_one();
        }
        self.wake.notify_one();
        self.waiting.push_back_mut(entry).ticket.clone()
    }

    pub(super) fn carry(&mut self, step: &Step, books: &mut Books) {
        for entry in self.waiting.iter_mut().chain(self.handed.iter_mut().map(|(entry, _)| entry)) {
            if step.carry(&mut entry.obligation.accepted_ms) {
                entry.mark_unsaved(books);
            }
        }
    }

    /// A run that has ended, and of which it is not known which messages are stored.
    pub fn doubtful_run(&self) -> Option<Token> {
        self.waiting.iter().find_map(|entry| entry.obligation.placement).map(|placement| placement.run)
    }

    /// Takes the broker's word that it has `stored_count` messages of a doubtful run. The others are to be sent again.
    pub fn resolve(&mut self, run: Token, stored_count: u64, books: &mut Books) {
        for mut entry in std::mem::take(&mut self.waiting) {
            match entry.obligation.placement.take_if(|placement| placement.run == run) {
                Some(placement) if placement.number < stored_count => self.remove(entry, Fate::Stored, books),
                _ => self.waiting.push_back(entry),
            }
        }
    }

    pub fn begin_run(&mut self, publisher: Arc<Publisher>, token: Token, books: &mut Books) {
        self.run = Some(Run { publisher, token, next_number: 0, unanswered: VecDeque::new() });
        self.trouble = None;
        books.signals.room.notify_waiters();
    }

    /// Gives the first waiting messages their numbers in the run. The courier must send exactly these, in order, and pass
    /// each receipt to [`Self::hand_over`], before it calls this again.
    pub fn number(&mut self, now_ms: Ms, books: &mut Books) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        let mut numbered = Vec::new();
        let mut numbered_bytes = self.handed_bytes;
        while numbered_bytes < NUMBERED_BYTES_MAX
            && let Some(mut entry) = self.waiting.pop_front()
        {
            let run = self.run.as_mut().expect("the courier has begun a run");
            let Obligation { message, accepted_ms, placement, .. } = &mut entry.obligation;
            let labels = message.labels(&books.layout, now_ms.saturating_sub(*accepted_ms));
            if let Err(refusal) = run.publisher.check(&labels) {
                self.remove(entry, Fate::Refused(&refusal), books);
                continue;
            }
            *placement = Some(Placement { run: run.token, number: run.next_number });
            run.next_number += 1;
            numbered_bytes += message.bytes();
            parcels.push(Parcel {
                payload: message.payload.clone(),
                labels,
                needs_save: entry.row.is_some(),
            });
            entry.mark_unsaved(books);
            numbered.push(entry);
        }
        for entry in numbered.into_iter().rev() {
            self.waiting.push_front(entry);
        }
        parcels
    }

    pub fn hand_over(&mut self, receipt: Receipt) {
        let entry = self.waiting.pop_front().expect("each parcel has its entry");
        self.handed_bytes += entry.obligation.message.bytes();
        self.handed.push_back((entry, receipt));
    }

    /// Lets go of the messages that are stored, and returns the receipt of the next.
    pub fn settle(&mut self, books: &mut Books) -> Option<Receipt> {
        let is_stored =
            |(_, receipt): &mut (Entry, Receipt)| matches!(receipt.stored().now_or_never(), Some(Ok(_)));
        while let Some((entry, _)) = self.handed.pop_front_if(is_stored) {
            self.handed_bytes -= entry.obligation.message.bytes();
            self.remove(entry, Fate::Stored, books);
            if !self.waiting.is_empty() {
                self.wake.notify_one();
            }
        }
        self.handed.front().map(|(_, receipt)| receipt.clone())
    }

    /// Whether a message waits that nobody would send again.
    pub fn has_obligations(&self) -> bool {
        self.waiting.iter().chain(self.handed.iter().map(|(entry, _)| entry)).any(Entry::is_obligation)
    }

    /// Takes the failure of the run, or of the attempt to begin one, and tells whether it is a new one. With
    /// `may_be_granted`, the member is not known to lack the right, so obligations outlast a refusal.
    pub fn fail(&mut self, failure: &Error, may_be_granted: bool, books: &mut Books) -> bool {
        self.settle(books);
        let is_refusal = match (failure.kind(), failure.reason()) {
            (_, Some(Reason::EpochExpired | Reason::Fenced)) => false,
            (kind, _) => matches!(kind, ErrorKind::Denied | ErrorKind::Invalid),
        };
        if let Some(mut run) = self.run.take() {
            run.forget_stored();
            let cause = if is_refusal { Dropped::Refused } else { Dropped::Outage };
            books.metrics.drop_messages(cause, run.unanswered.len() as u64);
            // This reports the loss, which the publisher would otherwise write to standard error.
            drop(run.publisher.flush().now_or_never());
        }
        self.handed_bytes = 0;
        let handed = std::mem::take(&mut self.handed).into_iter().map(|(entry, _)| entry);
        for entry in handed.chain(std::mem::take(&mut self.waiting)) {
            if is_refusal && !(may_be_granted && entry.is_obligation()) {
                self.remove(entry, Fate::Refused(failure), books);
            } else if entry.duty.outlasts_time_outs() {
                self.waiting.push_back(entry);
            } else {
                self.remove(entry, Fate::GivenUp(failure), books);
            }
        }
        let earlier = self.trouble.replace(failure.clone());
        earlier.is_none_or(|earlier| (earlier.kind(), earlier.reason()) != (failure.kind(), failure.reason()))
    }

    /// Makes room in an outage. Of the retained values that nobody waits for, only the newest under each name stays.
    /// After a time-out, the other messages at QoS 0 go too.
    pub(super) fn make_room(&mut self, now_ms: Ms, books: &mut Books) {
        let oldest = self.handed.front().map(|(entry, _)| entry).or(self.waiting.front());
        if self.trouble.is_none()
            && oldest.is_none_or(|oldest| now_ms < oldest.obligation.accepted_ms + STALL_MS)
        {
            return;
        }
        let trouble = self.trouble.clone();
        let mut names = HashSet::new();
        for entry in std::mem::take(&mut self.waiting).into_iter().rev() {
            let Obligation { message, placement, .. } = &entry.obligation;
            // A message at QoS 1 may yet be given up, so it supersedes nothing.
            let has_newer = entry.duty.outlasts_time_outs()
                && message.is_retained()
                && !names.insert(message.name.clone());
            match (entry.duty, &trouble) {
                _ if placement.is_some() => self.waiting.push_front(entry),
                (Duty::Unrepeatable, _) if has_newer => self.remove(entry, Fate::Superseded, books),
                (Duty::AtMostOnce, Some(trouble)) => self.remove(entry, Fate::GivenUp(trouble), books),
                _ => self.waiting.push_front(entry),
            }
        }
    }

    fn remove(&mut self, entry: Entry, fate: Fate, books: &mut Books) {
        let bytes = entry.obligation.message.bytes();
        self.bytes -= bytes;
        books.bytes -= bytes;
        books.count -= 1;
        books.signals.room.notify_waiters();
        if let Some(row) = entry.row {
            books.unsaved.insert(row, None);
        }
        let (outcome, dropped) = match fate {
            Fate::Stored => (Ok(()), None),
            Fate::Superseded => (Ok(()), Some(Dropped::Superseded)),
            Fate::GivenUp(failure) => (Err(failure.clone()), Some(Dropped::Outage)),
            Fate::Refused(refusal) => {
                books.refused.extend(entry.obligation.sender);
                if let Some(line) = &entry.line {
                    line.end(refusal.clone().into());
                }
                (Err(refusal.clone()), Some(Dropped::Refused))
            }
        };
        if let Some(cause) = dropped.filter(|_| !entry.duty.is_answered()) {
            books.metrics.drop_messages(cause, 1);
        }
        entry.ticket.settle(outcome);
    }
}

impl Run {
    fn forget_stored(&mut self) {
        let stored_count = self.publisher.acknowledged();
        self.unanswered.drain(..self.unanswered.partition_point(|number| *number < stored_count));
    }
}
