//! The inside of a batch: a time, then one entry for each message.
//!
//! On an attribute topic, a run's messages with the same attributes form a *substream*, and the batch starts with
//! the sequence number of its first message in that substream. A reader who is shown only some of a run can tell by
//! that number whether a message that it may read is missing.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use crate::{
    Result,
    batch::{Contents, malformed},
    chunk::Manifest,
    codec, error,
};

/// The limit on a message's subject, file name and headers together.
pub const LABEL_BYTES_MAX: usize = 64 << 10;
/// The limit on the number of a message's headers.
pub const HEADERS_MAX: usize = 1024;
/// The last microsecond of the year 9999, beyond which RFC 3339 has no dates.
pub(crate) const TIME_US_MAX: u64 = 253_402_300_799_999_999;

/// What a publisher says about a payload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub subject: Option<String>,
    pub name: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl Labels {
    /// Checks the limits, and returns the length of the text.
    pub fn checked_bytes(&self) -> Result<usize> {
        let texts = self
            .subject
            .iter()
            .chain(&self.name)
            .chain(self.headers.iter().flat_map(|(key, value)| [key, value]));
        let bytes = texts.map(String::len).sum();
        if bytes > LABEL_BYTES_MAX || self.headers.len() > HEADERS_MAX {
            return Err(error!(
                Invalid,
                "a message may have {HEADERS_MAX} headers, and {LABEL_BYTES_MAX} bytes of subject, file \
                 name and headers together; this one has {} and {bytes}",
                self.headers.len()
            )
            .with_hint("move the long text into the payload"));
        }
        Ok(bytes)
    }
}

/// Labels as they are read. Neighbouring messages with the same labels share them, and empty ones take no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SharedLabels(Option<Arc<Labels>>);

impl From<Labels> for SharedLabels {
    fn from(labels: Labels) -> Self {
        Self((labels != Labels::default()).then(|| Arc::new(labels)))
    }
}

impl Deref for SharedLabels {
    type Target = Labels;

    fn deref(&self) -> &Labels {
        static EMPTY: Labels = Labels { subject: None, name: None, headers: Vec::new() };
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

/// A message's payload, or the manifest of its chunks.
#[derive(Serialize, Deserialize)]
pub enum Body<'a> {
    Inline(#[serde(with = "serde_bytes")] &'a [u8]),
    Large(Box<Manifest>),
}

/// One message.
pub struct Entry<'a> {
    /// The publisher's clock, in microseconds since 1970.
    pub time_us: u64,
    pub labels: SharedLabels,
    pub body: Body<'a>,
}

/// Writes a batch's plaintext.
pub struct Writer {
    time_us: u64,
    bytes: Vec<u8>,
}

impl Writer {
    /// Starts a batch. A buffer that does not outgrow `capacity` is never moved, and so can be wiped.
    pub fn new(substream_seq: Option<u64>, time_us: u64, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        if let Some(seq) = substream_seq {
            codec::append(&seq, &mut bytes);
        }
        codec::append(&time_us, &mut bytes);
        Self { time_us, bytes }
    }

    #[inline]
    pub fn push(&mut self, time_us: u64, labels: &Labels, body: &Body) {
        codec::append(&(time_us.saturating_sub(self.time_us), labels, body), &mut self.bytes);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn wipe(&mut self) {
        self.bytes.zeroize();
    }
}

/// Reads a batch's plaintext, and checks that it holds just what the header says. Returns the substream's sequence
/// number too, on a topic that has substreams.
pub fn read<'a>(
    plaintext: &'a [u8],
    contents: &Contents,
    has_substreams: bool,
) -> Result<(Option<u64>, Vec<Entry<'a>>)> {
    let mut rest = plaintext;
    let substream_seq: Option<u64> = if has_substreams { Some(take(&mut rest)?) } else { None };
    let start_us: u64 = take(&mut rest)?;
    let mut entries = Vec::with_capacity(contents.count as usize);
    let mut label_reader = LabelReader::default();
    for _ in 0..contents.count {
        let delay_us: u64 = take(&mut rest)?;
        let labels = label_reader.take(&mut rest)?;
        let body: Body = take(&mut rest)?;
        let time_us = start_us.saturating_add(delay_us);
        let upload = match &body {
            Body::Inline(_) => None,
            Body::Large(manifest) => Some(manifest.upload()),
        };
        if time_us > TIME_US_MAX || upload != contents.upload {
            return Err(malformed());
        }
        entries.push(Entry { time_us, labels, body });
    }
    if !rest.is_empty() || substream_seq.is_some_and(|seq| seq > contents.first) {
        return Err(malformed());
    }
    Ok((substream_seq, entries))
}

/// Decodes labels, and checks their limits, unless their bytes repeat those of the last.
#[derive(Default)]
struct LabelReader<'a> {
    /// The bytes of `last`; none before the first labels.
    last_bytes: &'a [u8],
    last: SharedLabels,
}

impl<'a> LabelReader<'a> {
    #[inline]
    fn take(&mut self, rest: &mut &'a [u8]) -> Result<SharedLabels> {
        if !self.last_bytes.is_empty()
            && let Some(after) = rest.strip_prefix(self.last_bytes)
        {
            *rest = after;
        } else {
            let before = *rest;
            let labels: Labels = take(rest)?;
            labels.checked_bytes().map_err(|_| malformed())?;
            self.last = labels.into();
            self.last_bytes = &before[..before.len() - rest.len()];
        }
        Ok(self.last.clone())
    }
}

/// Decodes the value at the start of `rest`, and moves `rest` past it.
#[inline]
fn take<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T> {
    let (value, after) = postcard::take_from_bytes(rest).map_err(|_| malformed())?;
    *rest = after;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_back(all_labels: &[Labels]) -> Result<Vec<SharedLabels>> {
        let mut writer = Writer::new(None, 0, 0);
        for labels in all_labels {
            writer.push(0, labels, &Body::Inline(b"payload"));
        }
        let contents = Contents { first: 0, count: all_labels.len() as u32, upload: None };
        let (_, entries) = read(writer.bytes(), &contents, false)?;
        Ok(entries.into_iter().map(|entry| entry.labels).collect())
    }

    #[test]
    fn neighbours_share_their_labels_only_if_those_are_the_same() {
        let subject = Labels { subject: Some("a".into()), ..Labels::default() };
        let with_header = Labels { headers: vec![("k".into(), "v".into())], ..subject.clone() };
        let written =
            [Labels::default(), subject.clone(), subject.clone(), with_header, subject, Labels::default()];
        let labels = read_back(&written).unwrap();
        assert!(labels.iter().map(Deref::deref).eq(&written));
        assert!(std::ptr::eq::<Labels>(&*labels[1], &*labels[2]));
    }

    #[test]
    fn labels_past_the_limit_are_refused_after_sound_ones() {
        let long = Labels { subject: Some("a".repeat(LABEL_BYTES_MAX + 1)), ..Labels::default() };
        assert_eq!(read_back(&[Labels::default(), long]), Err(malformed()));
    }
}
