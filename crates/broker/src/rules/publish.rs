//! One publisher's stream. It lasts for one epoch: when that ends, the publisher opens another.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::{FutureExt, future::join3};
use veilbus_envelope::{
    Error, ErrorKind, Result, Token,
    batch::{Header, KeyTag, RECORD_BYTES_MAX, RUN_LENGTH_MAX},
    chunk::ChunkHeader,
    error,
    input::CHECKPOINT_BYTES_MAX,
    key_record::VerifiedKeyRecord,
    random::{self, Random},
    signature::KeyId,
    topic::Topic,
};
use veilbus_store::{Append, NewKey, Refusal, Resumed, RunId, Store, UploadId};
use veilbus_wire::{
    self as wire, PublishReply, PublishRequest, STREAM_KEYS_MAX, publish_reply::Reply,
    publish_request::Request,
};

use super::{
    access::Access,
    keys::{Halt, Keys},
    stop::Stop,
    uploads::{UploadHold, Uploads},
};
use crate::{
    compute::Compute,
    in_flight::InFlight,
    metrics::{Metrics, OpenStream},
    room::is_disk_full,
};

/// The part of the broker that opens publishers' streams.
pub struct Publishing {
    store: Arc<Store>,
    access: Arc<Access>,
    keys: Arc<Keys>,
    uploads: Arc<Uploads>,
    compute: Compute,
    metrics: Arc<Metrics>,
}

/// An open stream of a publisher.
///
/// Until it [is over](Self::is_over), hand it each request with [`Self::take`] while it [has room](Self::has_room),
/// and send what [`Self::next_reply`] gives. Call [`Self::check_access`] at first and whenever the ledger changes.
/// An error from any of these ends the stream at once. Otherwise [`Self::finish`] says how it ends.
pub struct PublishStream {
    parts: Arc<Publishing>,
    topic: Arc<Topic>,
    run: RunId,
    naming: Naming,
    /// The number of the run's first message that was not acknowledged when the stream opened.
    acknowledged: u64,
    /// The epoch of the stream's keys: the current one, unless the records are late.
    sealed_in: u64,
    keys: CurrentKeys,
    /// The uploads that the stream is writing.
    uploads: HashMap<Token, UploadHold>,
    /// Each write gives the sequence number of its batch's first message, or 0 for any other request.
    in_flight: InFlight<Result<Result<u64, Refusal>>>,
    is_reading: bool,
    /// The error to end with, once all that was taken is acknowledged.
    failure: Option<Error>,
    _open: OpenStream,
}

#[derive(Clone, Copy)]
enum Naming {
    Unnamed,
    /// The run has an id, and this stream has claimed it under that token.
    Claimed(Token),
}

impl Publishing {
    pub(super) fn new(
        store: &Arc<Store>,
        access: &Arc<Access>,
        keys: &Arc<Keys>,
        uploads: &Arc<Uploads>,
        compute: &Compute,
        metrics: &Arc<Metrics>,
    ) -> Self {
        Self {
            store: store.clone(),
            access: access.clone(),
            keys: keys.clone(),
            uploads: uploads.clone(),
            compute: compute.clone(),
            metrics: metrics.clone(),
        }
    }

    /// Checks a stream's first request, and returns the stream with its first reply.
    pub async fn open(
        self: &Arc<Self>,
        publisher: KeyId,
        first: &PublishRequest,
        rng: &mut Random,
    ) -> Result<(PublishStream, PublishReply), Halt> {
        let Some(Request::Open(open)) = &first.request else {
            return Err(error!(Invalid, "a publisher's stream starts with `Open`").into());
        };
        self.access.check_not_relay()?;
        let topic = self.access.topic_to_publish(&open.topic, &publisher)?;
        if open.epoch != topic.epoch() {
            return Err(Stop::EPOCH_ENDED.into());
        }
        self.access.check_has_generation(&topic).await?;
        let token = match Token::try_from(&*open.run) {
            Ok(token) if open.unacknowledged < RUN_LENGTH_MAX => token,
            _ => return Err(error!(Invalid, "the run is malformed").into()),
        };
        let run = RunId { topic: topic.name.clone(), publisher, token };
        let mut uploads = HashMap::new();
        for upload in &open.uploads {
            let upload = upload_token(upload)?;
            uploads.insert(upload, self.hold(&run, upload));
        }
        let naming = if open.is_named { Naming::Claimed(random::bytes(rng)) } else { Naming::Unnamed };
        // Each of the three may write, and they share a commit if they do.
        let (epoch_key, (), claimed) = join3(
            self.keys.hand_out(&topic, &publisher),
            self.keys.keep_receipt(&topic, publisher, open.receipt.clone()),
            self.claim(&run, naming),
        )
        .await;
        claimed?;
        let epoch_key = epoch_key?;
        let mut sealed_in = open.epoch;
        if open.late_from != 0 {
            self.admit_late(&topic, &publisher, open.late_from).await?;
            sealed_in = open.late_from;
        }
        let Resumed { next, placements, checkpoint } =
            self.store.resume(run.clone(), open.unacknowledged).await?;
        let placements =
            placements.iter().map(|at| wire::Placement { first: at.first, count: at.count, seq: at.seq });
        let opened = wire::Opened { epoch_key, next, placements: placements.collect(), checkpoint };
        let stream = PublishStream {
            parts: self.clone(),
            topic,
            run,
            naming,
            acknowledged: open.unacknowledged,
            sealed_in,
            keys: CurrentKeys::default(),
            uploads,
            in_flight: InFlight::new(),
            is_reading: true,
            failure: None,
            _open: self.metrics.publishers.open(),
        };
        Ok((stream, PublishReply { reply: Some(Reply::Opened(opened)) }))
    }

    fn hold(&self, run: &RunId, token: Token) -> UploadHold {
        self.uploads.hold(UploadId { topic: run.topic.clone(), publisher: run.publisher, token })
    }

    async fn claim(&self, run: &RunId, naming: Naming) -> Result<()> {
        match naming {
            Naming::Claimed(stream) => self.store.claim_run(run.clone(), stream).await,
            Naming::Unnamed => Ok(()),
        }
    }

    async fn admit_late(&self, topic: &Arc<Topic>, publisher: &KeyId, epoch: u64) -> Result<()> {
        if epoch >= topic.epoch() || topic.tenure(publisher, epoch).is_none() {
            return Err(error!(Denied, "you could not publish to {} in an ended epoch {epoch}", topic.name));
        }
        self.keys.keep_for_late_records(topic, epoch).await
    }
}

impl PublishStream {
    /// How many records of one stream may wait for the store. Past that the stream is not read, which holds the
    /// publisher back.
    pub const IN_FLIGHT_MAX: usize = 32;

    pub fn has_room(&self) -> bool {
        self.is_reading && self.in_flight.len() < Self::IN_FLIGHT_MAX
    }

    /// Whether the stream takes no more requests, and has answered all that it took.
    pub fn is_over(&self) -> bool {
        !self.is_reading && self.in_flight.is_empty()
    }

    /// Checks a batch or a chunk, and hands it to the store.
    pub async fn take(&mut self, request: PublishRequest) -> Result<(), Stop> {
        let queued = match request.request {
            Some(Request::Append(append)) => self.queue_batch(append).await,
            Some(Request::Chunk(chunk)) if chunk.len() <= RECORD_BYTES_MAX => self.queue_chunk(chunk),
            Some(Request::Abandon(upload)) => self.abandon(&upload),
            _ => Err(error!(
                Invalid,
                "the request is neither a batch nor a chunk of at most {RECORD_BYTES_MAX} bytes"
            )),
        };
        Ok(queued.map_err(blame_publisher)?)
    }

    /// The reply to the oldest unanswered record, once that is stored, or `None` if all are answered. Cancelling the
    /// call loses nothing.
    pub async fn next_reply(&mut self) -> Result<Option<PublishReply>, Stop> {
        let Some(stored) = self.in_flight.next().await else { return Ok(None) };
        // A full disk is logged once, and not for each of its publishers' attempts.
        if let Err(cause) = &stored
            && !is_disk_full(cause)
        {
            tracing::error!("cannot store a record: {cause}");
        }
        Ok(Some(PublishReply { reply: Some(Reply::Stored(stored??)) }))
    }

    /// Ends the stream if its epoch or the publisher's grant has ended.
    pub fn check_access(&mut self) -> Result<(), Stop> {
        let topic = self.parts.access.topic_to_publish(&self.topic.name, &self.run.publisher)?;
        if topic.epoch() != self.topic.epoch() {
            return Err(Stop::EPOCH_ENDED);
        }
        // A broker that drains still acknowledges what it has taken.
        if let Err(cause) = self.parts.access.check_available() {
            self.stop_reading(Some(cause));
        }
        Ok(self.parts.store.check_in_touch()?)
    }

    /// Notes that no more requests will be taken, with the failure if one is the cause.
    pub fn stop_reading(&mut self, failure: Option<Error>) {
        self.is_reading = false;
        if self.failure.is_none() {
            self.failure = failure;
        }
    }

    pub fn finish(self) -> Result<(), Stop> {
        match self.failure {
            Some(cause) => Err(cause.into()),
            None => Ok(()),
        }
    }

    async fn queue_batch(&mut self, append: wire::Append) -> Result<()> {
        let wire::Append { batch, key_record, capsule, checkpoint } = append;
        let header = Header::peek(&batch)?;
        check_checkpoint(&checkpoint)?;
        let mut key = None;
        if !key_record.is_empty() {
            key = Some(self.check_key(&header.key, key_record, capsule).await?);
        }
        let attributes = *self.keys.attributes.get(&header.key).ok_or_else(under_no_key)?;
        if let Some(upload) = header.contents.upload {
            self.uploads.remove(&upload.id);
        }
        let count = header.contents.count.into();
        let bytes = batch.len();
        let append = Append {
            epoch: self.topic.epoch(),
            sealed_in: self.sealed_in,
            acknowledged: self.acknowledged,
            contents: header.contents,
            tag: header.key,
            attributes,
            key,
            body: batch,
        };
        let Publishing { store, metrics, .. } = &*self.parts;
        let run = self.run.clone();
        let stored = match self.naming {
            Naming::Claimed(stream) => store.append_named(run, append, stream, checkpoint).left_future(),
            Naming::Unnamed => store.append(run, append).right_future(),
        };
        self.in_flight.push(metrics.count_stored(count, bytes, stored));
        Ok(())
    }

    fn queue_chunk(&mut self, chunk: Bytes) -> Result<()> {
        let header = ChunkHeader::peek(&chunk)?;
        self.uploads.entry(header.upload).or_insert_with(|| self.parts.hold(&self.run, header.upload));
        let bytes = chunk.len();
        let stored = self.parts.store.put_chunk(self.run.clone(), Some(self.topic.epoch()), header, chunk);
        let stored = self.parts.metrics.count_stored(0, bytes, stored);
        self.in_flight.push(async { Ok(stored.await?.map(|()| 0)) });
        Ok(())
    }

    fn abandon(&mut self, upload: &[u8]) -> Result<()> {
        self.uploads.remove(&upload_token(upload)?);
        self.in_flight.push(async { Ok(Ok(0)) });
        Ok(())
    }

    /// Readers never see the original capsule, so this is where its signed hash is compared. Batch
    /// signatures are left to them: the connection already shows who sent each batch.
    async fn check_key(&mut self, named: &KeyTag, record: Bytes, capsule: Bytes) -> Result<NewKey> {
        let topic = self.topic.clone();
        let run = self.run.clone();
        let epoch = self.sealed_in;
        let check = move || {
            let verified = VerifiedKeyRecord::new(&topic, &record, &capsule)?;
            let claim = verified.claim();
            let is_ours = claim.publisher == run.publisher && claim.run == run.token && claim.epoch == epoch;
            if !is_ours || !verified.covers(&capsule) {
                return Err(error!(
                    Invalid,
                    "the key record is not for this publisher, run, epoch and capsule"
                ));
            }
            Ok((verified, NewKey { record, capsule }))
        };
        let (verified, key) = self.parts.compute.run(check).await?;
        // A key record comes with its own first batch.
        if verified.tag != *named {
            return Err(under_no_key());
        }
        self.keys.insert(verified.tag, verified.attributes())?;
        Ok(key)
    }
}

/// The key records that a stream's batches may name: the newest for each set of attributes.
#[derive(Default)]
struct CurrentKeys {
    tags: HashMap<Option<u64>, KeyTag>,
    attributes: HashMap<KeyTag, Option<u64>>,
}

impl CurrentKeys {
    fn insert(&mut self, tag: KeyTag, attributes: Option<u64>) -> Result<()> {
        if let Some(replaced) = self.tags.insert(attributes, tag) {
            self.attributes.remove(&replaced);
        }
        self.attributes.insert(tag, attributes);
        if self.tags.len() > STREAM_KEYS_MAX {
            return Err(error!(Unavailable, "a stream may use {STREAM_KEYS_MAX} sets of attributes"));
        }
        Ok(())
    }
}

pub fn check_checkpoint(checkpoint: &[u8]) -> Result<()> {
    if checkpoint.len() > CHECKPOINT_BYTES_MAX {
        return Err(error!(Invalid, "a run's checkpoint may have {CHECKPOINT_BYTES_MAX} bytes"));
    }
    Ok(())
}

fn upload_token(bytes: &[u8]) -> Result<Token> {
    Token::try_from(bytes).map_err(|_| error!(Invalid, "the id of an upload is malformed"))
}

fn under_no_key() -> Error {
    error!(Invalid, "the batch is not under a current key record of the stream")
}

/// A record that fails a check on its way in is the publisher's mistake, and not damage at the broker.
fn blame_publisher(cause: Error) -> Error {
    match cause.kind() {
        ErrorKind::Tampered => error!(Invalid, "the broker refused the record: {cause}"),
        _ => cause,
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::statement::TopicStep;

    use super::*;
    use crate::rules::fixture::{NEW_EPOCH, Zone, failure, ready, stop};

    const RUN: Token = [1; 16];

    #[test]
    fn batches_are_acknowledged_in_order_with_their_sequence_numbers() {
        let zone = Zone::new();
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        for count in [2, 3] {
            let append = publisher.seal(count);
            publisher.take(append).unwrap();
        }
        publisher.stream.stop_reading(None);
        assert_eq!(publisher.reply(), Ok(Some(1)));
        assert!(!publisher.stream.is_over());
        assert_eq!(publisher.reply(), Ok(Some(3)));
        assert!(publisher.stream.is_over());
        assert_eq!(publisher.stream.finish(), Ok(()));
    }

    #[test]
    fn after_a_crash_a_new_stream_learns_where_the_unacknowledged_messages_went() {
        let mut zone = Zone::new();
        zone.publish(4);
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        let append = publisher.seal(3);
        publisher.take(append).unwrap();
        zone.crash();
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        assert_eq!(publisher.opened.next, 3);
        assert_eq!(publisher.opened.placements, [wire::Placement { first: 0, count: 3, seq: 5 }]);
        assert_eq!(publisher.send(1), Ok(8));
    }

    #[test]
    fn a_full_stream_has_room_again_once_a_reply_is_taken() {
        let zone = Zone::new();
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        for _ in 0..PublishStream::IN_FLIGHT_MAX {
            assert!(publisher.stream.has_room());
            let append = publisher.seal(1);
            publisher.take(append).unwrap();
        }
        assert!(!publisher.stream.has_room());
        publisher.reply().unwrap();
        assert!(publisher.stream.has_room());
    }

    #[test]
    fn the_end_of_an_epoch_ends_the_stream_and_refuses_a_batch_that_comes_before_it_is_noticed() {
        let mut zone = Zone::new();
        let stale = zone.opening(RUN);
        let mut publisher = zone.publisher(stale.clone()).unwrap();
        assert_eq!(publisher.stream.check_access(), Ok(()));
        zone.change(vec![NEW_EPOCH]);
        assert_eq!(publisher.send(1), Err(Stop::EPOCH_ENDED));
        assert_eq!(publisher.stream.check_access(), Err(Stop::EPOCH_ENDED));
        assert_eq!(stop(zone.publisher(stale)), Stop::EPOCH_ENDED);
    }

    #[test]
    fn a_revocation_ends_the_stream_for_good() {
        let mut zone = Zone::new();
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        zone.change(vec![TopicStep::RevokePublish(zone.alice.id()), NEW_EPOCH]);
        assert_eq!(failure(publisher.stream.check_access()).kind(), ErrorKind::Denied);
        assert_eq!(failure(zone.publisher(zone.opening(RUN))).kind(), ErrorKind::Denied);
    }

    #[test]
    fn a_broker_that_drains_acknowledges_what_it_has_taken_and_then_fails() {
        let zone = Zone::new();
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        let append = publisher.seal(1);
        publisher.take(append).unwrap();
        zone.rules.access.drain();
        assert_eq!(publisher.stream.check_access(), Ok(()));
        assert!(!publisher.stream.has_room());
        assert_eq!(publisher.reply(), Ok(Some(1)));
        assert_eq!(failure(publisher.stream.finish()).kind(), ErrorKind::Unavailable);
    }

    #[test]
    fn a_new_stream_of_a_named_run_shuts_out_the_older() {
        let zone = Zone::new();
        let named = wire::Open { is_named: true, ..zone.opening(RUN) };
        let mut older = zone.publisher(named.clone()).unwrap();
        let mut newer = zone.publisher(named).unwrap();
        assert!(matches!(older.send(1), Err(Stop::Reopen(_))));
        assert_eq!(newer.send(1), Ok(1));
    }

    #[test]
    fn a_batch_needs_its_own_key_record_of_this_run_with_the_capsule_that_was_signed() {
        let zone = Zone::new();
        let mut publisher = zone.publisher(zone.opening(RUN)).unwrap();
        let sound = publisher.seal(1);
        let of_other_run = zone.publisher(zone.opening([2; 16])).unwrap().seal(1);
        let under_other_key = zone.publisher(zone.opening(RUN)).unwrap().seal(1);
        for unsound in [
            wire::Append { key_record: Bytes::new(), ..sound.clone() },
            wire::Append { capsule: under_other_key.capsule.clone(), ..sound.clone() },
            wire::Append { batch: under_other_key.batch.clone(), ..sound.clone() },
            of_other_run,
        ] {
            assert_eq!(failure(publisher.take(unsound)).kind(), ErrorKind::Invalid);
        }
        let extent = ready(zone.rules.store.extent("t".parse().unwrap())).unwrap();
        assert_eq!(extent.end_seq, extent.first_seq);
        assert_eq!(publisher.take(sound), Ok(()));
    }
}
