//! Getting the sends of one topic's track stored, one at a time and each once.
//!
//! Each send has a run of its own, which follows from its id. It is therefore stored once however often it is sent,
//! also from a copy of the home, and readers drop a second copy that a lying broker has coaxed out of the console.
//! Opening a message's run again shuts out what is still on its way. Nothing shuts out a reading.

use std::{convert::Infallible, fs::File, future::pending, io, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::watch, time::sleep};
use tokio_util::io::StreamReader;
use veilbus_client::{AttendedRun, Client, PublishOptions, Reading};
use veilbus_core::{contribute::layout_of, publish::check_not_remade, retry::Backoff};
use veilbus_envelope::{
    Error, ErrorKind, Reason, Result, error,
    random::SystemRng,
    topic::{Topic, denied},
};

use super::{
    Shared,
    entry::{Content, Departure, Entry, Id, Message, State, Trouble, parse_reading},
    now_s,
    store::Store,
};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
/// A broker remembers a run for 30 days at least. After this long, its silence about one proves nothing.
const DOUBT_TIME_MAX_S: u64 = 29 * 24 * 3600;
/// A reading that has waited for longer than this, and than a window, is not sent unless the user asks again.
const READING_WAIT_MAX_S: u64 = 3600;

/// The send that a lane is to work on. When this changes, the lane drops what it is doing.
#[derive(Clone, Copy, PartialEq)]
pub struct Turn {
    pub id: Id,
    position: u64,
    wants_cancel: bool,
}

pub struct Lane {
    shared: Arc<Shared>,
    client: Client,
    /// No other console may open a run while this lane could still write to it.
    _courier_lock: Arc<File>,
}

impl Turn {
    pub fn of(entry: &Entry) -> Self {
        Self { id: entry.id, position: entry.position, wants_cancel: entry.wants_cancel }
    }
}

impl Lane {
    pub fn new(shared: Arc<Shared>, client: Client, courier_lock: Arc<File>) -> Self {
        Self { shared, client, _courier_lock: courier_lock }
    }

    pub async fn run(self, mut turns: watch::Receiver<Option<Turn>>) {
        loop {
            let turn = *turns.borrow_and_update();
            tokio::select! {
                biased;
                changed = turns.changed() => if changed.is_err() {
                    return;
                },
                never = self.serve(turn) => match never {},
            }
        }
    }

    async fn serve(&self, turn: Option<Turn>) -> Infallible {
        if let Some(turn) = turn {
            self.deliver(turn).await;
        }
        pending().await
    }

    /// Makes attempts for as long as the send waits.
    async fn deliver(&self, turn: Turn) {
        let mut backoff = BACKOFF;
        loop {
            let attempted = match self.shared.store.entry(turn.id) {
                Ok(Some(entry)) if entry.state == State::Waiting && Turn::of(&entry) == turn => {
                    self.attempt(&entry).await
                }
                Ok(_) => return,
                Err(failure) => Err(failure),
            };
            let Err(failure) = attempted else { continue };
            // If the failure cannot be noted, the next attempt meets it again.
            drop(self.shared.store.update(turn.id, |entry| match is_final(&failure) {
                true => entry.refuse(&failure),
                false => entry.delay(&failure),
            }));
            sleep(backoff.pause(&mut SystemRng)).await;
        }
    }

    async fn attempt(&self, entry: &Entry) -> Result<()> {
        // Nothing leaves for a broker that is away or would refuse it, so such a send can be cancelled at once.
        let topic = self.client.current_publishable(&entry.topic.parse()?).await;
        let topic = topic.map_err(|failure| hint_at_grant(&entry.topic, failure))?;
        check_not_remade(&topic, entry.first_epoch)
            .map_err(|refusal| refusal.with_hint("a retry sends it to the new topic"))?;
        match &entry.content {
            Content::Message(message) => self.publish(entry, message, &topic).await,
            Content::Reading(values) => self.contribute(entry, &parse_reading(values)?, &topic).await,
            Content::Damaged => unreachable!("a damaged send never waits"),
        }
    }

    /// Opening the run gives the broker's last word on whether an earlier attempt has stored the message.
    async fn publish(&self, entry: &Entry, message: &Message, topic: &Topic) -> Result<()> {
        let id = entry.id;
        let mut run = self.client.attended_run(topic, entry.run_token()).await?;
        if run.stored_count() > 0 {
            return self.note(id, |entry| entry.store(run.inherited_seq(), now_s()));
        }
        if let Some(departure) = &entry.departure {
            return match may_be_forgotten(departure, now_s()) {
                Some(trouble) => self.note(id, |entry| entry.stop(trouble)),
                None => self.note(id, |entry| entry.come_back(now_s())),
            };
        }
        let seq = send_in(&self.shared, &mut run, id, message).await?;
        self.note(id, |entry| entry.store(seq, now_s()))
    }

    async fn contribute(&self, entry: &Entry, reading: &Reading, topic: &Topic) -> Result<()> {
        let name = format!("console/{}", String::from(entry.id));
        let options = PublishOptions::new().id(name).made_in(entry.first_epoch);
        let mut contributor = self.client.contributor(&topic.name, options).await?;
        if contributor.acknowledged() > 0 {
            // The run has only ever had this reading, so there is nothing to compare.
            drop(contributor.finish());
            return self.note(entry.id, |entry| entry.store(None, now_s()));
        }
        if let Some(trouble) = hold_reading(entry, layout_of(topic)?.window_s, now_s()) {
            return self.note(entry.id, |entry| entry.stop(trouble));
        }
        contributor.check(reading)?;
        if contributor.room() == 0 {
            return Err(error!(Unavailable, "the open window is full, so the reading waits for the next"));
        }
        depart(&self.shared.store, entry.id)?;
        contributor.send(reading).await?;
        self.note(entry.id, |entry| entry.store(None, now_s()))
    }

    fn note(&self, id: Id, change: impl FnOnce(&mut Entry)) -> Result<()> {
        self.shared.store.update(id, change).map(drop)
    }
}

/// Notes the departure only at the payload's end, since until then a cancel needs no answer from the broker.
async fn send_in(shared: &Shared, run: &mut AttendedRun, id: Id, message: &Message) -> Result<Option<u64>> {
    let meter = shared.progress.meter(id);
    let pieces = shared.store.spool.read(message.payload).await?;
    let end = stream::once(async { depart(&shared.store, id).map(|()| Bytes::new()) });
    let mut own_failure = None;
    let source = pieces.inspect_ok(|piece| meter.add(piece.len())).chain(end).map_err(|failure| {
        own_failure = Some(failure);
        io::Error::from(io::ErrorKind::Other)
    });
    let stored = run.publish(pin!(StreamReader::new(source)), &message.labels()).await;
    stored.map_err(|failure| own_failure.unwrap_or(failure))
}

fn depart(store: &Store, id: Id) -> Result<()> {
    match store.update(id, |entry| entry.depart(now_s()))? {
        Some(true) => Ok(()),
        _ => Err(error!(Failed, "the send is being cancelled")),
    }
}

/// The client's hint for a missing grant names commands, and the page has its own way.
fn hint_at_grant(topic: &str, failure: Error) -> Error {
    if failure.hint() == denied(topic, "use").hint() {
        failure.with_hint("ask for a grant, and then retry")
    } else {
        failure
    }
}

/// Whether a failure lasts until the user, or the authority, does something about this send.
fn is_final(failure: &Error) -> bool {
    match failure.reason() {
        Some(Reason::EpochExpired | Reason::Fenced | Reason::WindowFull | Reason::Rollback) => false,
        _ => matches!(failure.kind(), ErrorKind::Denied | ErrorKind::Invalid | ErrorKind::Tampered),
    }
}

fn may_be_forgotten(departure: &Departure, now_s: u64) -> Option<Trouble> {
    (now_s > departure.at_s + DOUBT_TIME_MAX_S).then(|| Trouble {
        cause: "it left so long ago that the broker may have forgotten it".into(),
        hint: Some("ask a reader whether it arrived".into()),
    })
}

/// Why a reading that the broker does not have is left to the user, if it is.
fn hold_reading(entry: &Entry, window_s: u64, now_s: u64) -> Option<Trouble> {
    if entry.wants_cancel {
        return Some(Trouble {
            cause: "the broker has not counted it, but a copy that is on its way cannot be called back"
                .into(),
            hint: Some("it is not sent again".into()),
        });
    }
    if let Some(departure) = &entry.departure
        && let Some(trouble) = departure.refusal.clone().or_else(|| may_be_forgotten(departure, now_s))
    {
        return Some(trouble);
    }
    (now_s > entry.accepted_s + window_s.max(READING_WAIT_MAX_S)).then(|| Trouble {
        cause: "it has waited so long that it would count in a much later window".into(),
        hint: Some("a retry counts it in the window that is open then".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading() -> Entry {
        Entry::new(Id([1; 16]), "load", 1, Content::Reading(Vec::new()), 0)
    }

    #[test]
    fn a_reading_that_has_waited_long_goes_only_when_it_is_retried() {
        let late_s = READING_WAIT_MAX_S + 1;
        let mut entry = reading();
        assert!(hold_reading(&entry, 60, READING_WAIT_MAX_S).is_none());
        assert!(hold_reading(&entry, late_s, late_s).is_none());
        entry.stop(hold_reading(&entry, 60, late_s).unwrap());
        assert_eq!(entry.state, State::Failed);
        entry.retry(1, late_s);
        assert!(hold_reading(&entry, 60, late_s).is_none());
    }

    #[test]
    fn a_reading_that_has_left_is_never_called_cancelled() {
        let mut entry = reading();
        entry.depart(0);
        assert!(hold_reading(&entry, 60, 1).is_none());
        entry.cancel(1);
        entry.stop(hold_reading(&entry, 60, 1).unwrap());
        assert_eq!(entry.state, State::Unknown);
    }

    #[test]
    fn a_retry_does_not_repeat_a_reading_that_the_broker_may_have_forgotten() {
        let mut entry = reading();
        entry.depart(0);
        entry.accepted_s = DOUBT_TIME_MAX_S;
        assert!(hold_reading(&entry, 60, DOUBT_TIME_MAX_S).is_none());
        assert!(hold_reading(&entry, 60, DOUBT_TIME_MAX_S + 1).is_some());
    }
}
