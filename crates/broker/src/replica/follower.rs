//! Following one topic's source: streams, one after another, each from where the replica ends.

use std::{convert::Infallible, ops::Range, time::Duration};

use tokio::time::{Instant, sleep};
use veilbus_core::retry::Backoff;
use veilbus_envelope::{
    Error, ErrorKind, Result,
    batch::Header,
    error,
    generation::unsigned_restore,
    random::SystemRng,
    statement::ChainId,
    topic::{Topic, denied},
};
use veilbus_store::Extent;
use veilbus_transport::Connection;
use veilbus_wire::SubscribeRequest;

use super::{
    attach::attach,
    ingest::{Ingest, Purpose},
    topic::Replica,
};

const PAUSE_FIRST: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// A source that refuses is asked again all the same, since the link may be made anew.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// A failure that the next few attempts get past is not worth a warning.
const PAUSE_BEFORE_WARNING: Duration = Duration::from_millis(100);
const REPAIR_PAUSE_FIRST: Duration = Duration::from_secs(2);
const REPAIR_PAUSE_MAX: Duration = Duration::from_secs(3600);
const GAPS_PER_REPAIR: u32 = 64;

pub struct Follower<'a> {
    replica: &'a Replica,
    backoff: Backoff,
    /// The failure that the log has told of, until the replica goes on.
    logged: Option<Error>,
}

impl<'a> Follower<'a> {
    pub fn new(replica: &'a Replica) -> Self {
        Self { replica, backoff: Backoff::new(PAUSE_FIRST, PAUSE_MAX), logged: None }
    }

    /// Returns once the topic has been deleted.
    pub async fn run(mut self) {
        let replica = self.replica;
        replica.status.set_untried(&replica.id.topic);
        while let Ok(topic) = replica.topic() {
            let began = Instant::now();
            let mut ledgers = replica.store.ledgers().subscribe();
            let hurried = replica.sources.hurry.notified();
            let Err(failure) = self.follow(&topic).await;
            replica.sources.hang_up(replica.sources.zone_of(&topic), replica.lane);
            let pause = self.note_failure(failure, began.elapsed());
            tokio::select! {
                () = sleep(pause) => {}
                () = hurried => {}
                _ = ledgers.changed() => {}
            }
        }
    }

    /// Returns the pause before the next attempt, and tells the readers and the log why the last one ended.
    fn note_failure(&mut self, mut failure: Error, lasted: Duration) -> Duration {
        let replica = self.replica;
        let name = &replica.id.topic;
        if failure.kind() == ErrorKind::Denied {
            // The statements give a better reason than the source's refusal, if they give one.
            failure = match replica.provenance() {
                Ok(provenance) => provenance.cut.unwrap_or(failure),
                Err(cause) => cause,
            };
        }
        // The first refusal ends a stream, and the attempt after it fetches the reason.
        let is_refused_again = failure.kind() == ErrorKind::Denied && replica.status.is_refused(name);
        let pause = if is_refused_again && self.backoff.level() == PAUSE_MAX {
            PAUSE_AFTER_REFUSAL
        } else if lasted > PAUSE_MAX {
            self.backoff.reset();
            Duration::ZERO
        } else {
            self.backoff.pause(&mut SystemRng)
        };
        if replica.status.set_trouble(name, &failure) {
            replica.signals.notify_log(name);
        }
        if self.backoff.level() >= PAUSE_BEFORE_WARNING && self.logged.as_ref() != Some(&failure) {
            tracing::warn!("the copy of {name} has stopped: {failure}");
            self.logged = Some(failure);
        }
        pause
    }

    async fn follow(&mut self, topic: &Topic) -> Result<Infallible> {
        let replica = self.replica;
        let name = &topic.name;
        let source = replica.source(topic).await?;
        if !replica.id.is_relay {
            for chain in foreign_chains(topic) {
                replica.sources.catch_up(&source, &chain).await?;
            }
        }
        // This comes after the statements, which a full disk must not hold up.
        replica.store.check_room()?;
        let extent = replica.store.extent(name.clone()).await?;
        // A copy with numbers of its own must begin past those that the lost store had given out.
        if !extent.is_replica()
            && replica.store.awaits_generation(topic).await?
            && !replica.provenance()?.has_origins_numbers()
        {
            return Err(unsigned_restore());
        }
        let request = self.request_from_end(topic, &extent).await?;
        let from_seq = request.from_seq();
        let (start, deliveries) = attach(&source, request).await?;
        if start.end_seq < from_seq && start.awaits_generation {
            return Err(unsigned_restore());
        }
        if start.end_seq < from_seq {
            let end_seq = start.end_seq.saturating_add_signed(extent.shift.unwrap_or(0));
            if replica.store.rewind(replica.id.clone(), end_seq).await? {
                return Err(error!(Unavailable, "the source has taken back messages that it called lost"));
            }
            return Err(error!(
                Tampered: Rollback,
                "the log at {} has been rolled back: it ends before this copy", source.address
            ));
        }
        if replica.provenance()?.cut.is_none() {
            replica.status.set_attached(name);
            if self.logged.take().is_some() {
                tracing::info!("the copy of {name} goes on");
            }
        }
        let may_start_later = self.first_epoch_there(topic) != Some(1);
        if !extent.is_replica() {
            let first_seq = if may_start_later { start.seq.max(1) } else { 1 };
            replica.store.begin_replica(replica.id.clone(), first_seq).await?;
        }
        let extent = replica.store.extent(name.clone()).await?;
        let shift = extent.shift.ok_or_else(|| denied(name, "copy"))?;
        let mut ingest =
            Ingest::new(replica, &source, shift, Purpose::Follow { from_seq: extent.end_seq }).await?;
        if may_start_later {
            ingest.withheld_before(start.seq).await?;
        }
        tokio::select! {
            taken = ingest.take_all(deliveries) => {
                taken?;
                Err(error!(Unavailable, "the stream ended"))
            }
            failed = self.keep_repairing(topic, &source, shift) => failed,
        }
    }

    /// The first of the source's epochs that this replica gets.
    fn first_epoch_there(&self, topic: &Topic) -> Option<u64> {
        if self.replica.id.is_relay {
            return Some(topic.first_epoch);
        }
        let ledger = self.replica.store.ledger();
        let there = ledger.foreign(&self.replica.sources.zone_of(topic))?.topic_ever(&topic.name)?;
        there.links.get(&topic.zone).map(|link| link.from_epoch)
    }

    fn request(&self, topic: &Topic) -> SubscribeRequest {
        let ledger = self.replica.store.ledger();
        SubscribeRequest {
            topic: topic.name.to_string(),
            statements: ledger.length(&topic.chain()),
            foreign: foreign_chains(topic).map(|chain| (chain.to_string(), ledger.length(&chain))).collect(),
            ..SubscribeRequest::default()
        }
    }

    /// Asks for all that follows the replica's end. It names the last message, so that a source which was restored or
    /// replaced refuses.
    async fn request_from_end(&self, topic: &Topic, extent: &Extent) -> Result<SubscribeRequest> {
        let Some(shift) = extent.shift else {
            return Ok(SubscribeRequest { from_seq: Some(0), ..self.request(topic) });
        };
        let last = extent.end_seq - 1;
        let mut page = self.replica.store.read(topic.name.clone(), last..extent.end_seq).await?;
        let mut request = self.request(topic);
        request.from_seq = Some(extent.end_seq.saturating_add_signed(-shift));
        if let Some(Ok(batch)) = page.batches.pop()
            && let Ok(header) = Header::peek(&batch.body)
        {
            request.read_seq = last.saturating_add_signed(-shift);
            request.read_key = header.key.to_vec().into();
        }
        Ok(request)
    }

    /// Asks again for the records that failed their checks, at once and then ever less often.
    async fn keep_repairing(&self, topic: &Topic, source: &Connection, shift: i64) -> Result<Infallible> {
        let mut backoff = Backoff::new(REPAIR_PAUSE_FIRST, REPAIR_PAUSE_MAX);
        loop {
            let gaps = self.replica.store.damage(topic.name.clone(), GAPS_PER_REPAIR).await?;
            for gap in &gaps {
                // What cannot be had now is tried again later.
                drop(self.repair(topic, source, shift, gap.seqs.clone()).await);
            }
            if gaps.is_empty() {
                backoff.reset();
                sleep(REPAIR_PAUSE_FIRST).await;
            } else {
                sleep(backoff.pause(&mut SystemRng)).await;
            }
        }
    }

    async fn repair(&self, topic: &Topic, source: &Connection, shift: i64, seqs: Range<u64>) -> Result<()> {
        let request = SubscribeRequest {
            from_seq: Some(seqs.start.saturating_add_signed(-shift)),
            end_seq: Some(seqs.end.saturating_add_signed(-shift)),
            ..self.request(topic)
        };
        let (start, deliveries) = attach(source, request).await?;
        let mut ingest = Ingest::new(self.replica, source, shift, Purpose::Repair(seqs)).await?;
        ingest.withheld_before(start.seq).await?;
        ingest.take_all(deliveries).await
    }
}

/// The other zones' chains that come with the topic.
fn foreign_chains(topic: &Topic) -> impl Iterator<Item = ChainId> {
    let zone = topic.upstream.as_ref().map(|upstream| ChainId::Zone.of(upstream.zone));
    zone.into_iter().chain(topic.upstream_chains())
}
