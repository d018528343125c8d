//! Topic aliases. Each direction of a connection has its own.
//!
//! Both tables copy their names, since a slice would keep alive the whole buffer that it came in.

use std::{collections::HashMap, num::NonZeroU16};

use bytestring::ByteString;
use rmqtt_codec::{types::Publish, v5::DisconnectReasonCode as Code};

use super::{
    Refusal,
    limits::{ALIASED_NAME_BYTES_MAX, INCOMING_ALIASES_MAX, OUTGOING_ALIASES_MAX},
};

/// The size of the Topic Alias property. A name that is no longer gains nothing from one.
const ALIAS_BYTES: usize = 3;

/// The aliases that the client has defined.
#[derive(Default)]
pub struct Incoming {
    /// The name of alias `n` is at `n - 1`.
    names: Vec<Option<ByteString>>,
}

/// The aliases that the gateway has defined. They go to the first names that are sent, and are not reassigned.
#[derive(Default)]
pub struct Outgoing {
    aliases: HashMap<Box<str>, NonZeroU16>,
    count_max: usize,
}

impl Incoming {
    /// Removes any alias from `publish`, and either learns its name or fills it in.
    pub fn resolve(&mut self, publish: &mut Publish) -> Result<(), Refusal> {
        let alias = publish.properties.as_mut().and_then(|properties| properties.topic_alias.take());
        let Some(alias) = alias else { return Ok(()) };
        if alias.get() > INCOMING_ALIASES_MAX {
            let text = format!("the Topic Alias is {alias}, and the limit is {INCOMING_ALIASES_MAX}");
            return Err(Refusal::new(Code::TopicAliasInvalid, text));
        }
        let index = usize::from(alias.get() - 1);
        if self.names.len() <= index {
            self.names.resize(index + 1, None);
        }
        let name = &mut self.names[index];
        if publish.topic.is_empty() {
            let unknown =
                || Refusal::forbidden(format!("Topic Alias {alias} has no name on this connection"));
            publish.topic = name.clone().ok_or_else(unknown)?;
        } else if name.as_ref() != Some(&publish.topic) {
            *name = Some(publish.topic.to_string().into());
        }
        Ok(())
    }
}

impl Outgoing {
    pub fn new(offered: u16) -> Self {
        Self { aliases: HashMap::new(), count_max: offered.min(OUTGOING_ALIASES_MAX).into() }
    }

    pub fn get(&self, name: &str) -> Option<NonZeroU16> {
        self.aliases.get(name).copied()
    }

    /// An unused alias, if there is one and `name` is worth it.
    pub fn free_for(&self, name: &str) -> Option<NonZeroU16> {
        let is_worth_it = name.len() > ALIAS_BYTES && name.len() <= ALIASED_NAME_BYTES_MAX;
        if self.count() == self.count_max || !is_worth_it {
            return None;
        }
        NonZeroU16::new(self.count() as u16 + 1)
    }

    /// Records the alias that [`Self::free_for`] gave, once a packet has carried it with its name.
    pub fn define(&mut self, name: &str, alias: NonZeroU16) {
        self.aliases.insert(name.into(), alias);
    }

    pub fn count(&self) -> usize {
        self.aliases.len()
    }

    /// Forgets all but the first `count` aliases.
    pub fn truncate(&mut self, count: usize) {
        self.aliases.retain(|_, alias| usize::from(alias.get()) <= count);
    }
}
