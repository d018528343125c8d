//! Writing this broker's changes to the journal: all that wait go into one entry, and a few entries overlap.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::mpsc,
    time::{Instant, interval, sleep, timeout_at},
};
use veilbus_envelope::{Error, ErrorKind, Result, codec};
use veilbus_home::lock;

use super::{Journal, Waiting, entry::Entry, server::RETRY_PAUSE};
use crate::engine::{Job, Reply};

/// Longer than JetStream takes to elect a leader. A change that fails after it may be stored all the same.
const CHANGE_TIME_MAX: Duration = Duration::from_secs(15);
/// With this many entries on their way, further changes gather.
const IN_FLIGHT_MAX: usize = 3;

struct Outgoing {
    entry: Bytes,
    /// The number of the entry that completes its changes.
    last: u64,
    deadline: Instant,
}

/// The queue of changes, and one that was taken from it and did not fit.
struct Intake {
    queue: mpsc::UnboundedReceiver<Job>,
    left_over: Option<Job>,
}

impl Intake {
    /// As many changes as fit `bytes_max`, or one, encoded. `None` once the store is gone.
    async fn gather(&mut self, bytes_max: usize) -> Option<(Vec<u8>, Waiting)> {
        let first = if let Some(job) = self.left_over.take() { job } else { self.queue.recv().await? };
        let (deadline, mut changes, mut replies) = (first.queued + CHANGE_TIME_MAX, Vec::new(), Vec::new());
        for job in std::iter::once(first).chain(std::iter::from_fn(|| self.queue.try_recv().ok())) {
            let before = changes.len();
            codec::encode_into(&job.change, &mut changes);
            if changes.len() > bytes_max && before > 0 {
                changes.truncate(before);
                self.left_over = Some(job);
                break;
            }
            replies.push(job.reply);
        }
        Some((changes, (deadline, replies)))
    }
}

impl Journal {
    pub(super) async fn propose(self: Arc<Self>, queue: mpsc::UnboundedReceiver<Job>) {
        let (mut intake, mut number, mut ticks) =
            (Intake { queue, left_over: None }, 0, interval(Duration::from_secs(1)));
        let mut sent: VecDeque<(Outgoing, BoxFuture<Result<()>>)> = VecDeque::new();
        loop {
            let (part_max, has_room) = (self.server.part_bytes_max(), sent.len() < IN_FLIGHT_MAX);
            tokio::select! {
                           biased;
                           Some(outcome) = async { Some((&mut sent.front_mut()?.1).await) } => match outcome {
                               Ok(()) => drop(sent.pop_front()),
                               // An entry that is overtaken is ignored, so they go again one at a time, in order.
                               Err(_) => for (outgoing, _) in std::mem::take(&mut sent) {
                                   self.insist(outgoing).await;
                               },
                           },
                           // An entry that was stored may never be applied here: NATS went away, or a snapshot took its place.
                           _ = ticks.tick() => self.abandon(|_, deadline| deadline < Instant::now()),
                           gathered = intake.gather(part_max), if has_room => {
                               let Some((changes, waiting)) = gathered else { return };
                               let (parts, first, deadline) = (changes.chunks(part_max), number + 1, waiting.0);
                               number += parts.len() as u64;
                               lock(&self.waiting).insert(number, waiting);
                               for (this, part) in (first..).zip(parts) {
                                   let writer = self.writer;
            let time_ms = self.engine.outlet.clock.now_ms();
                                   let entry = Entry { writer, number: this, time_ms, first, is_last: this == number, part };
                                   let outgoing = Outgoing { entry: codec::encode(&entry).into(), last: number, deadline };
                                   let stored = self.send(&outgoing).await;
                                   sent.push_back((outgoing, stored));
                               }
                           }
                       }
        }
    }

    /// Sends the entry, and returns the wait for JetStream's acknowledgement. Nothing is added to a journal
    /// that cannot be followed.
    async fn send(&self, outgoing: &Outgoing) -> BoxFuture<'_, Result<()>> {
        if self.status.borrow().trouble.is_some() {
            return std::future::ready(Err(self.failure())).boxed();
        }
        self.server.append(outgoing.entry.clone()).await.boxed()
    }

    /// Sends the entry until it is acknowledged, or its callers have had an answer.
    async fn insist(&self, outgoing: Outgoing) {
        let (mut status, mut refusal) = (self.status.subscribe(), None);
        while Instant::now() < outgoing.deadline
            && timeout_at(outgoing.deadline, status.wait_for(|status| status.trouble.is_none())).await.is_ok()
            && lock(&self.waiting).contains_key(&outgoing.last)
        {
            match self.send(&outgoing).await.await {
                Ok(()) => return,
                Err(cause) if refusal.insert(cause.clone()).kind() == ErrorKind::Unavailable => {
                    sleep(RETRY_PAUSE).await
                }
                Err(_) => break,
            }
        }
        let cause =
            refusal.filter(|_| self.status.borrow().trouble.is_none()).unwrap_or_else(|| self.failure());
        let waiting = lock(&self.waiting).remove(&outgoing.last);
        fail(waiting.into_iter().flat_map(|(_, replies)| replies), &cause);
    }

    /// Fails the changes of the entries that are `hopeless`, by their numbers and deadlines.
    pub(super) fn abandon(&self, hopeless: impl Fn(u64, Instant) -> bool) {
        let waiting: Vec<_> = lock(&self.waiting)
            .extract_if(.., |number, (deadline, _)| hopeless(*number, *deadline))
            .collect();
        if !waiting.is_empty() {
            fail(waiting.into_iter().flat_map(|(_, (_, replies))| replies), &self.failure());
        }
    }
}

fn fail(replies: impl Iterator<Item = Reply>, cause: &Error) {
    // A caller that has gone away needs no answer.
    replies.for_each(|reply| drop(reply.send(Err(cause.clone()))));
}
