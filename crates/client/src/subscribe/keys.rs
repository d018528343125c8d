//! The keys of one stream: the reader's receiving key, and the data keys that it has unwrapped.

use std::{collections::VecDeque, sync::Arc};

use veilbus_envelope::{
    Digest, Error, Result, Token, batch::Opener, error, key_record::VerifiedKeyRecord, lock::Unwrapper,
    topic::Topic,
};
use veilbus_protocol::{STREAM_KEYS_MAX, wire};

use crate::{
    Client,
    memory::{ReceivingKey, STRIKES_MAX, Unwrapped},
    message::Origin,
};

pub struct Keys {
    /// How a strike names the broker.
    broker: String,
    zone: String,
    unwrapper: Option<Unwrapper>,
    /// The last key records of the stream, as the broker counts them: each with its identifier, if it has
    /// a genuine one, and its key or the reason that there is none.
    recent: VecDeque<(Option<Token>, Result<DataKey>)>,
}

pub struct DataKey {
    pub opener: Opener,
    pub origin: Arc<Origin>,
    pub epoch: u64,
    /// Stands for the publisher and its run together.
    pub run: Token,
}

impl Keys {
    pub fn new(broker: String, zone: String) -> Self {
        Self { broker, zone, unwrapper: None, recent: VecDeque::new() }
    }

    pub fn set_receiving_key(&mut self, client: &Client, topic: &Topic, signed: &[u8]) -> Result<()> {
        self.unwrapper = Some(Unwrapper::new(&client.identity, topic, signed)?);
        Ok(())
    }

    /// A bad key record is no error here: it is reported with each batch that needs it.
    pub fn add(&mut self, client: &Client, topic: &Topic, key: &wire::Key) -> Result<()> {
        let entry = match VerifiedKeyRecord::new(topic, &key.record) {
            Ok(record) => (Some(record.id), self.unwrap(client, topic, &record, &key.capsule)?),
            Err(cause) => (None, Err(cause)),
        };
        if self.recent.len() == STREAM_KEYS_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
        Ok(())
    }

    pub fn get(&mut self, id: &Token) -> Result<&mut DataKey> {
        let newest = |wanted: Option<Token>| self.recent.iter().rposition(|(known, _)| *known == wanted);
        match newest(Some(*id)).or_else(|| newest(None)) {
            Some(position) => self.recent[position].1.as_mut().map_err(|cause| cause.clone()),
            None => Err(error!(
                Tampered,
                "the batch names a key record that was not delivered: it was altered or forged"
            )),
        }
    }

    /// The outer error means that the home could not be read or written.
    fn unwrap(
        &self,
        client: &Client,
        topic: &Topic,
        record: &VerifiedKeyRecord,
        capsule: &[u8],
    ) -> Result<Result<DataKey>> {
        let (epoch, publisher, broker) = (record.epoch, &record.publisher_name, &self.broker);
        let Some(unwrapper) = self.unwrapper.as_ref().filter(|unwrapper| unwrapper.epoch == epoch) else {
            return Ok(Err(error!(
                Tampered,
                "the key record is of epoch {epoch}, which is out of place in the log"
            )));
        };
        let key = ReceivingKey { topic: &topic.name, epoch, serial: unwrapper.serial };
        let cause: Error = match client
            .memory()
            .unwrap(key, &record.publisher, || record.open(unwrapper, capsule))?
        {
            Unwrapped::Opened(opener) => {
                let origin = Origin {
                    topic: topic.name.clone(),
                    zone: self.zone.clone(),
                    publisher: publisher.clone(),
                };
                let run =
                    Digest::of("veilbus 1 run of publisher", &[&record.publisher.0, &record.run]).token();
                return Ok(Ok(DataKey { opener, origin: Arc::new(origin), epoch, run }));
            }
            Unwrapped::Strike(count) => error!(
                Tampered,
                "strike {count} of {STRIKES_MAX}: a capsule does not hold the key that was signed, so either the publisher \
                 {publisher} or the broker {broker} is at fault; no more of {publisher}'s capsules of epoch {epoch} will be unwrapped"
            ),
            Unwrapped::Barred => {
                error!(Tampered, "{publisher}'s capsules of epoch {epoch} are not unwrapped since a strike")
            }
            Unwrapped::Retired => {
                error!(Tampered, "your key for epoch {epoch} is retired after {STRIKES_MAX} strikes")
            }
        };
        let (topic, reader) = (&topic.name, client.name());
        Ok(Err(cause.with_hint(format!(
            "tell the authority; once the fault is found, `veilbus topic rotate {topic} --reissue {reader}` gives you new keys"
        ))))
    }
}
