//! Telling an upload that is being written from one that is abandoned, and dropping the second kind if its room is
//! wanted.
//!
//! A stream holds the uploads that it is writing. An upload is abandoned once it has been neither held nor touched
//! for a grace period, in which a publisher can reconnect. A broker renews what its streams hold, which the other
//! brokers of a cluster see as a touch.
//!
//! Those periods are counted in rounds. Time in which the broker was stopped, frozen or out of touch therefore does not
//! count against a publisher, who could not have reached it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::try_join_all;
use veilbus_envelope::{Name, Result};
use veilbus_home::lock;
use veilbus_store::{DropCause, Store, UnfinishedUpload, UploadId, UploadVersion};

use crate::room::is_disk_full;

const ROUND: Duration = Duration::from_secs(1);
const RENEWAL_ROUNDS: u32 = 5;
const GRACE_ROUNDS: u32 = 10;
/// In a cluster, the last renewal may precede a broker's failure, which its publishers then have to notice.
const CLUSTER_GRACE_ROUNDS: u32 = 20;

/// The part of the broker that looks after unfinished uploads. Call [`Self::tend`] again after each pause that it returns.
pub struct Uploads {
    store: Arc<Store>,
    /// An entry outlasts its holds until the next round, so that a short stream counts too.
    holds: Mutex<HashMap<UploadId, UploadHold>>,
    quiet: Mutex<HashMap<UploadVersion, Quiet>>,
}

/// Keeps an upload from being taken for abandoned, for as long as it lives.
#[derive(Clone, Default)]
pub struct UploadHold(Arc<()>);

/// For how many rounds nothing has happened to an upload.
#[derive(Clone, Copy, Default)]
struct Quiet {
    untouched_rounds: u32,
    unheld_rounds: u32,
}

impl Uploads {
    pub(super) fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), holds: Mutex::default(), quiet: Mutex::default() }
    }

    pub fn hold(&self, upload: UploadId) -> UploadHold {
        lock(&self.holds).entry(upload).or_default().clone()
    }

    /// Does one round, logs what fails, and returns the pause before the next.
    pub async fn tend(&self) -> Duration {
        if self.store.check_in_touch().is_err() {
            lock(&self.quiet).clear();
        } else if let Err(cause) = self.renew_and_drop().await {
            tracing::error!("cannot look after unfinished uploads: {cause}");
        }
        ROUND
    }

    async fn renew_and_drop(&self) -> Result<()> {
        let unfinished = self.store.unfinished_uploads().await?;
        let quiet = self.count_round(&unfinished);
        let grace_rounds = if self.store.is_cluster() { CLUSTER_GRACE_ROUNDS } else { GRACE_ROUNDS };
        let mut renewals = Vec::new();
        let mut abandoned: HashMap<Name, Vec<UnfinishedUpload>> = HashMap::new();
        for upload in unfinished {
            let Quiet { untouched_rounds, unheld_rounds } = quiet[&upload.version];
            if unheld_rounds == 0 && untouched_rounds >= RENEWAL_ROUNDS {
                renewals.push(self.store.renew_upload(upload.version));
            } else if unheld_rounds > grace_rounds {
                abandoned.entry(upload.id.topic.clone()).or_default().push(upload);
            }
        }
        for (topic, uploads) in abandoned {
            self.drop_excess(topic, uploads).await?;
        }
        try_join_all(renewals).await.map(drop)
    }

    fn count_round(&self, unfinished: &[UnfinishedUpload]) -> HashMap<UploadVersion, Quiet> {
        let held = self.take_held();
        let mut quiet = lock(&self.quiet);
        let before = std::mem::take(&mut *quiet);
        for upload in unfinished {
            let mut rounds = before.get(&upload.version).copied().unwrap_or_default();
            rounds.untouched_rounds += 1;
            rounds.unheld_rounds = if held.contains(&upload.id) { 0 } else { rounds.unheld_rounds + 1 };
            quiet.insert(upload.version, rounds);
        }
        quiet.clone()
    }

    /// The uploads that have been held at any time since the last call.
    fn take_held(&self) -> HashSet<UploadId> {
        let mut holds = lock(&self.holds);
        let held = holds.keys().cloned().collect();
        holds.retain(|_, hold| Arc::strong_count(&hold.0) > 1);
        held
    }

    /// Drops as many of a topic's abandoned uploads as its limits call for, in the order given. A full disk takes all.
    async fn drop_excess(&self, topic: Name, abandoned: Vec<UnfinishedUpload>) -> Result<()> {
        let Some(settings) = self.store.ledger().topic(&topic).map(|topic| topic.settings) else {
            return Ok(());
        };
        let size = self.store.topic_size(topic).await?;
        let mut bytes = size.message_bytes + size.upload_bytes;
        let is_full = self.store.check_room().is_err_and(|cause| is_disk_full(&cause));
        let mut drops = Vec::new();
        for upload in abandoned {
            let cause = if settings.retain_s.is_some_and(|limit| upload.idle > Duration::from_secs(limit)) {
                DropCause::AgeLimit
            } else if settings.retain_bytes.is_some_and(|limit| bytes > limit) {
                DropCause::SizeLimit
            } else if is_full {
                DropCause::DiskFull
            } else {
                continue;
            };
            bytes = bytes.saturating_sub(upload.bytes);
            drops.push(self.store.drop_upload(upload.version, cause));
        }
        try_join_all(drops).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use veilbus_envelope::{
        Compression, ErrorKind, Token,
        chunk::{CHUNK_BYTES, ChunkHeader, ChunkSealer},
        random::SystemRng,
        statement::TopicStep,
        topic::Settings,
    };
    use veilbus_wire::{self as wire, PublishRequest, publish_request::Request};

    use super::*;
    use crate::rules::{
        Stop,
        fixture::{Publisher, Zone, failure, name, ready},
    };

    const RUN: Token = [1; 16];
    const CHUNK: u64 = CHUNK_BYTES as u64;

    /// A stream of Alice's that has stored the first chunk of an upload.
    struct Writer {
        publisher: Publisher,
        sealer: ChunkSealer,
        upload: Bytes,
    }

    impl Writer {
        fn begin(zone: &Zone) -> Self {
            let mut sealer = ChunkSealer::generate(&mut SystemRng);
            let chunk = sealer.seal(&vec![0; CHUNK_BYTES], Compression::None);
            let upload = ChunkHeader::peek(&chunk).unwrap().upload.to_vec().into();
            let mut writer = Self { publisher: zone.publisher(zone.opening(RUN)).unwrap(), sealer, upload };
            writer.send(Request::Chunk(chunk)).unwrap();
            writer
        }

        fn send(&mut self, request: Request) -> Result<(), Stop> {
            ready(self.publisher.stream.take(PublishRequest { request: Some(request) }))?;
            self.publisher.reply().map(drop)
        }

        fn go_on(&mut self) -> Result<(), Stop> {
            let chunk = self.sealer.seal(&vec![0; CHUNK_BYTES], Compression::None);
            self.send(Request::Chunk(chunk))
        }

        fn reconnect(&mut self, zone: &Zone, uploads: Vec<Bytes>) {
            self.publisher = zone.publisher(wire::Open { uploads, ..zone.opening(RUN) }).unwrap();
        }
    }

    fn zone_with(settings: Settings) -> Zone {
        let mut zone = Zone::new();
        zone.change(vec![TopicStep::Configure(settings)]);
        zone
    }

    fn size_limit(bytes: u64) -> Settings {
        Settings { retain_bytes: Some(bytes), ..Settings::default() }
    }

    /// Lets so many rounds pass, and returns how many chunks of unfinished uploads are left.
    fn chunks_after(zone: &Zone, rounds: u32) -> u64 {
        for _ in 0..rounds {
            zone.pass(1);
            ready(zone.rules.uploads.tend());
        }
        ready(zone.rules.store.topic_size(name("t"))).unwrap().upload_bytes / CHUNK
    }

    #[test]
    fn abandoned_uploads_go_after_the_grace_until_the_topic_fits_and_no_message_goes() {
        let zone = zone_with(size_limit(CHUNK * 5 / 2));
        zone.publish(1);
        zone.publish(1);
        for _ in 0..5 {
            Writer::begin(&zone);
        }
        assert_eq!(chunks_after(&zone, GRACE_ROUNDS), 5);
        ready(zone.rules.upkeep.apply_retention());
        assert_eq!(chunks_after(&zone, 2), 2);
        assert_eq!(chunks_after(&zone, 100), 2);
        let extent = ready(zone.rules.store.extent(name("t"))).unwrap();
        assert_eq!(extent.first_seq..extent.end_seq, 1..3);
    }

    #[test]
    fn an_abandoned_upload_goes_at_the_age_limit() {
        let zone = zone_with(Settings { retain_s: Some(60), ..Settings::default() });
        Writer::begin(&zone);
        assert_eq!(chunks_after(&zone, 59), 1);
        assert_eq!(chunks_after(&zone, 3), 0);
    }

    #[test]
    fn an_upload_with_an_open_stream_stays_and_is_renewed() {
        let zone = zone_with(Settings { retain_s: Some(1), ..size_limit(1) });
        let mut writer = Writer::begin(&zone);
        assert_eq!(chunks_after(&zone, 100), 1);
        assert!(ready(zone.rules.store.unfinished_uploads()).unwrap()[0].idle <= ROUND * RENEWAL_ROUNDS);
        assert_eq!(writer.go_on(), Ok(()));
    }

    #[test]
    fn a_new_stream_holds_the_uploads_that_it_names_even_after_a_crash() {
        let mut zone = zone_with(size_limit(1));
        let mut writer = Writer::begin(&zone);
        zone.crash();
        zone.pass(100);
        assert_eq!(chunks_after(&zone, GRACE_ROUNDS), 1);
        writer.reconnect(&zone, vec![writer.upload.clone()]);
        assert_eq!(chunks_after(&zone, 100), 1);
        assert_eq!(writer.go_on(), Ok(()));
    }

    #[test]
    fn a_publisher_that_comes_back_too_late_is_told() {
        let zone = zone_with(size_limit(1));
        let mut writer = Writer::begin(&zone);
        writer.reconnect(&zone, Vec::new());
        assert_eq!(chunks_after(&zone, GRACE_ROUNDS + 2), 0);
        assert_eq!(failure(writer.go_on()).kind(), ErrorKind::Gone);
    }

    #[test]
    fn an_upload_that_its_stream_gives_up_goes_though_the_stream_stays() {
        let zone = zone_with(size_limit(1));
        let mut writer = Writer::begin(&zone);
        writer.send(Request::Abandon(writer.upload.clone())).unwrap();
        assert_eq!(chunks_after(&zone, GRACE_ROUNDS + 2), 0);
        assert_eq!(writer.publisher.send(1), Ok(1));
    }

    #[test]
    fn a_drop_that_a_chunk_has_overtaken_does_nothing() {
        let zone = Zone::new();
        let mut writer = Writer::begin(&zone);
        let listed = ready(zone.rules.store.unfinished_uploads()).unwrap().remove(0);
        zone.pass(1);
        writer.go_on().unwrap();
        ready(zone.rules.store.drop_upload(listed.version, DropCause::SizeLimit)).unwrap();
        assert_eq!(chunks_after(&zone, 0), 2);
    }
}
