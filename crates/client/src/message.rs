//! Messages as applications see them.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use veilbus_core::event::{self, LargePayload, Origin, Payload};
use veilbus_envelope::{Token, entry, policy::Value as AttributeValue};

use crate::{client::Client, sealed::Spool, standing::Sealing};

/// What a publisher says about a payload. It is sealed with it, so the broker sees none of it but the
/// attributes.
///
/// A message may have 1,024 headers, and 64 KiB of labels in all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    pub(crate) sealed: entry::Labels,
    pub(crate) attributes: Vec<(String, String)>,
}

impl Labels {
    /// No subject, no file name, no headers and no attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the subject, such as `icu/bed-3/pulse`, on which subscribers can filter.
    #[must_use]
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.sealed.subject = Some(subject.into());
        self
    }

    /// Marks the payload as a file of this name.
    #[must_use]
    pub fn file_name(mut self, name: impl Into<String>) -> Self {
        self.sealed.name = Some(name.into());
        self
    }

    /// Adds a header. Headers keep their order, and a key may repeat.
    #[must_use]
    pub fn header(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.sealed.headers.push((key.into(), value.into()));
        self
    }

    /// Sets an attribute, by which the policies of an attribute topic decide who reads the message. The
    /// broker sees it.
    ///
    /// A flag is `true` or `false`, and false unless it is set; every other attribute of the topic must be
    /// set. Each new combination of values costs a key record, of about 37 KB for each bit that they take.
    #[must_use]
    pub fn attribute(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.attributes.push((name.into(), value.to_string()));
        self
    }
}

/// A message whose publisher and contents have been verified.
#[derive(Clone)]
pub struct Message {
    pub(crate) verified: event::Message,
    /// This is `None` unless the message is large.
    pub(crate) chunks: Option<Arc<Chunks>>,
}

/// A payload that is still sealed in its chunks, and where those are.
pub(crate) struct Chunks {
    pub payload: Arc<LargePayload>,
    pub source: ChunkSource,
}

pub(crate) enum ChunkSource {
    Broker { client: Client, retries_for_ever: bool },
    Spool(Arc<Spool>),
}

impl Message {
    #[inline]
    pub(crate) fn new(verified: event::Message, source: impl FnOnce() -> ChunkSource) -> Self {
        let chunks = match verified.payload() {
            Payload::Inline(_) => None,
            Payload::Large(payload) => Some(Arc::new(Chunks { payload: payload.clone(), source: source() })),
        };
        Self { verified, chunks }
    }

    /// Its place in the topic's log, or in the sealed stream that it came in, from 1.
    #[inline]
    pub fn seq(&self) -> u64 {
        self.verified.seq
    }

    /// When it was published, by the publisher's clock.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.verified.time_us())
    }

    /// The topic that it was published on.
    pub fn topic(&self) -> &str {
        &self.verified.origin().topic
    }

    /// The name under which the authority let its sender publish.
    pub fn publisher(&self) -> &str {
        &self.verified.origin().publisher
    }

    /// The publisher's zone.
    pub fn zone(&self) -> &str {
        &self.verified.origin().zone
    }

    /// Whether it arrived after the epoch in which it was sealed had ended. Readers who were revoked at
    /// that time may have been able to open it.
    pub fn is_late(&self) -> bool {
        self.verified.is_late
    }

    #[doc(hidden)]
    pub fn sealing(&self) -> Sealing {
        let &Origin { publisher_id, epoch, reader_epoch, attributes, .. } = self.verified.origin();
        Sealing { publisher: publisher_id, epoch, reader_epoch, attributes }
    }

    /// A hash of its publisher and run, and its number in that run.
    #[doc(hidden)]
    pub fn place_in_run(&self) -> (Token, u64) {
        (self.verified.origin().run, self.verified.number())
    }

    /// How long it had been stored when it was sent to this reader, in whole seconds and by the broker's word.
    #[doc(hidden)]
    pub fn age(&self) -> Duration {
        Duration::from_secs(self.verified.age_s.into())
    }

    /// Its subject, if it has one.
    pub fn subject(&self) -> Option<&str> {
        self.verified.labels().subject.as_deref()
    }

    /// Its file name, if it is a file. The publisher chose it, so never use it as a path unchecked.
    pub fn file_name(&self) -> Option<&str> {
        self.verified.labels().name.as_deref()
    }

    /// Its headers, in the order in which they were added.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.verified.labels().headers.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The attributes that its publisher signed, in the order of the topic's definition. Only an attribute
    /// topic has any.
    pub fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &AttributeValue)> {
        self.verified.origin().values.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The size of the payload in bytes.
    pub fn size(&self) -> u64 {
        self.verified.size()
    }

    /// The payload, if it came with the message, as those of up to 512 KiB do.
    #[inline]
    pub fn inline(&self) -> Option<&[u8]> {
        match self.verified.payload() {
            Payload::Inline(bytes) => Some(bytes),
            Payload::Large(_) => None,
        }
    }
}

impl fmt::Debug for Message {
    /// Leaves out everything that was sealed.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({} {} from {}, {} bytes)", self.topic(), self.seq(), self.publisher(), self.size())
    }
}
