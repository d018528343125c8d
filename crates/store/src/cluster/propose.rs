//! Writing this broker's changes to the journal: all that wait go into one entry.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};
use veilbus_envelope::{Error, ErrorKind, Result, codec};
use veilbus_home::now;

use super::{Journal, entry::Entry, lock, server::RETRY_PAUSE};
use crate::engine::Job;

/// Longer than JetStream takes to elect a leader. A change that fails after it may be stored all the same.
const CHANGE_TIME_MAX: Duration = Duration::from_secs(15);

impl Journal {
    pub(super) async fn propose(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        let (mut number, mut left_over) = (0, None);
        loop {
            let job = match left_over.take() {
                Some(job) => Ok(Some(job)),
                None => timeout(Duration::from_secs(1), queue.recv()).await,
            };
            self.abandon_overdue();
            let Ok(job) = job else { continue };
            let Some(job) = job else { return };
            let (deadline, part_max) = (job.queued + CHANGE_TIME_MAX, self.server.part_bytes_max());
            let (mut changes, mut replies) = (Vec::new(), Vec::new());
            for job in std::iter::once(job).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
                let before = changes.len();
                codec::encode_into(&job.change, &mut changes);
                if changes.len() > part_max && before > 0 {
                    changes.truncate(before);
                    left_over = Some(job);
                    break;
                }
                replies.push(job.reply);
            }
            let (parts, first) = (changes.chunks(part_max), number + 1);
            number += parts.len() as u64;
            lock(&self.waiting).insert(number, (deadline, replies));
            for (this, part) in (first..).zip(parts) {
                let (writer, time_ms) = (self.writer, now().as_millis() as u64);
                let entry = Entry { writer, number: this, time_ms, first, is_last: this == number, part };
                if let Err(cause) = self.write(codec::encode(&entry).into(), deadline).await {
                    let waiting = lock(&self.waiting).remove(&number);
                    fail(waiting, &cause);
                    break;
                }
            }
        }
    }

    /// Sends the entry until JetStream acknowledges it. Nothing is added to a journal that cannot be followed.
    async fn write(&self, entry: Bytes, deadline: Instant) -> Result<()> {
        let (mut status, mut refusal) = (self.status.subscribe(), None);
        while Instant::now() < deadline
            && timeout_at(deadline, status.wait_for(|status| status.trouble.is_none())).await.is_ok()
        {
            match self.server.append(entry.clone()).await {
                Err(cause) if cause.kind() == ErrorKind::Unavailable => refusal = Some(cause),
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(refusal.filter(|_| self.status.borrow().trouble.is_none()).unwrap_or_else(|| self.failure()))
    }

    /// An entry that was stored may never be applied here: NATS went away, or a snapshot took its place.
    fn abandon_overdue(&self) {
        let overdue: Vec<_> =
            lock(&self.waiting).extract_if(.., |_, (deadline, _)| *deadline < Instant::now()).collect();
        overdue.into_iter().for_each(|(_, waiting)| fail(Some(waiting), &self.failure()));
    }
}

fn fail(waiting: Option<super::Waiting>, cause: &Error) {
    // A caller that has gone away needs no answer.
    waiting
        .into_iter()
        .flat_map(|(_, replies)| replies)
        .for_each(|reply| drop(reply.send(Err(cause.clone()))));
}
