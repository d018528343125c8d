//! A revoked reader, helped by a broker that kept its keys. It skips every check that honest programs make.

use rusqlite::{Connection, params};
use veilbus_envelope::{
    aggregate::ALL_FIELDS,
    key_record::VerifiedKeyRecord,
    lock::{Holder, Issued, SourceKeys, Transformer, Unwrapper},
    topic::Topic,
};
use veilbus_home::{Home, member_db::MemberDb};
use veilbus_testkit::stored;

use crate::site::Site;

pub struct StolenKey {
    pub reader: &'static str,
    epoch: u64,
    issued: Issued,
    unwrapper: Unwrapper,
    /// Where the log ended when the revocation was confirmed.
    revoked_at_seq: u64,
}

impl StolenKey {
    /// The reader's keys of the current epoch.
    pub fn take(site: &Site, reader: &'static str) -> Self {
        let topic = topic(site);
        let identity = Home::open(&site.zone.path(reader)).unwrap().identity;
        let serial = topic.reader(&identity.id()).unwrap().serial;
        let issued =
            issued(site, topic.epoch(), Holder { publisher: None, reader: Some((identity.id(), serial)) });
        let epoch_key = self::issued(site, topic.epoch(), Holder { publisher: None, reader: None }).signed;
        let unwrapper =
            Unwrapper::new(&identity, &topic, &issued.signed, &SourceKeys { epoch_key, passage: None })
                .unwrap();
        Self { reader, epoch: topic.epoch(), issued, unwrapper, revoked_at_seq: 0 }
    }

    pub fn revoked_by_now(self, site: &Site) -> Self {
        let end_seq = store(site).query_row("SELECT end_seq FROM topics", [], |row| row.get(0));
        Self { revoked_at_seq: end_seq.unwrap(), ..self }
    }

    /// Tries one record of each epoch that has any since the revocation.
    pub fn opens_a_later_record(&self, site: &Site) -> bool {
        let topic = topic(site);
        let store = store(site);
        let sql = "SELECT epoch, record, capsule FROM batches JOIN key_records ON key = id
                   WHERE epoch = ?1 OR seq >= ?2 GROUP BY epoch, seq >= ?2 HAVING (seq >= ?2) = ?3";
        let mut select = store.prepare(sql).unwrap();
        let mut attempts = |are_later: bool| -> Vec<bool> {
            let rows =
                select.query_map(params![self.epoch, self.revoked_at_seq, are_later], |row| row.try_into());
            rows.unwrap().map(|row| self.opens(site, &topic, row.unwrap())).collect()
        };
        assert!(!attempts(false).contains(&false), "the stolen key fails even in its own epoch");
        attempts(true).contains(&true)
    }

    fn opens(&self, site: &Site, topic: &Topic, (epoch, record, capsule): (u64, Vec<u8>, Vec<u8>)) -> bool {
        let lock = topic.lock().unwrap();
        let record = VerifiedKeyRecord::new(topic, &record, &capsule).unwrap();
        if lock.is_compact() {
            return record.open(&self.unwrapper, &capsule).is_some();
        }
        let epoch_key = issued(site, epoch, Holder { publisher: None, reader: None });
        let transformer = Transformer::new(lock, &epoch_key).unwrap();
        let work = transformer.prepare(&capsule, None).unwrap();
        let delivered = transformer.route(&self.issued).unwrap().deliver(&work, ALL_FIELDS).unwrap();
        record.open(&self.unwrapper, &delivered).is_some()
    }
}

pub fn store(site: &Site) -> Connection {
    stored::database(&site.zone.path("srv"))
}

fn topic(site: &Site) -> Topic {
    let ledger = MemberDb::open(&Home::open(&site.zone.path("hq")).unwrap()).unwrap().whole_ledger().unwrap();
    Topic::clone(ledger.topic("t").unwrap())
}

fn issued(site: &Site, epoch: u64, holder: Holder) -> Issued {
    let mut keys = stored::issued_keys(&site.zone.path("srv")).into_iter();
    keys.find(|issued| issued.epoch == epoch && issued.holder == holder).unwrap().key
}
