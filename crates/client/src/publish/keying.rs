//! A run's data keys under one epoch key: when to draw the next.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use veilbus_envelope::{
    Name, Result, Token,
    batch::Sealer,
    error,
    frame::SealedKey,
    identity::Identity,
    key_record::DataKey,
    ledger::Ledger,
    lock::Wrapper,
    topic::{Topic, denied},
};
use veilbus_home::now;

use super::queue::Batch;

pub const KEY_AGE_MAX: Duration = Duration::from_secs(3600);

/// One publisher process on one topic.
#[derive(Clone)]
pub struct Run {
    pub topic: Name,
    pub token: Token,
    pub key_per_message: bool,
}

pub struct Keying {
    pub topic: Arc<Topic>,
    wrapper: Wrapper,
    /// The data key in use, and when it was drawn.
    key: Option<(Sealer, Duration)>,
}

impl Keying {
    pub fn new(topic: Arc<Topic>, wrapper: Wrapper) -> Self {
        Self { topic, wrapper, key: None }
    }

    /// The sealed batch, after its key record if that is new.
    pub fn seal(
        &mut self,
        identity: &Identity,
        run: &Run,
        batch: &Batch,
    ) -> Result<(Option<SealedKey>, Bytes)> {
        let usable =
            |(sealer, drawn): &(Sealer, Duration)| !sealer.is_spent() && now().abs_diff(*drawn) < KEY_AGE_MAX;
        let (new, (mut sealer, drawn)) = match self.key.take().filter(usable) {
            Some(key) => (None, key),
            None => {
                let DataKey { record, capsule, sealer } =
                    DataKey::draw(identity, &self.topic, &self.wrapper, run.token)?;
                (Some(SealedKey { record, capsule }), (sealer, now()))
            }
        };
        let sealed = sealer.seal(batch.contents, batch.writer.bytes());
        self.key = (!run.key_per_message).then_some((sealer, drawn));
        Ok((new, sealed))
    }
}

/// The topic, if the member may publish to it now.
pub fn publishable(ledger: &Ledger, name: &Name, member: &Identity) -> Result<Arc<Topic>> {
    let topic = ledger.topic(name).filter(|topic| topic.may_publish(&member.id()));
    let topic = topic.ok_or_else(|| denied(name, "publish to"))?;
    if topic.has_expired(now()) {
        return Err(error!(
            Denied,
            "the epoch of {name} has expired: the authority has not confirmed it in time"
        )
        .with_hint(format!("ask the authority to run `veilbus sync` or `veilbus topic rotate {name}`")));
    }
    Ok(topic.clone())
}
