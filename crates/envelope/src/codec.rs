//! The bytes of an object: a format version, a kind, then its fields in Postcard's wire format.
//!
//! The order of the fields and variants of every serialised type is therefore part of the format.

use serde::{Deserialize, Serialize};

use crate::{Result, error};

/// The format version that this build writes and reads.
pub const VERSION: u8 = 1;

/// The second byte of every object. Signatures cover it, so none can stand for another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Identity = 1,
    Card = 2,
    ZoneFile = 3,
    Statement = 4,
    EpochKey = 5,
    ReaderKey = 6,
    KeyRecord = 7,
    Batch = 8,
    Chunk = 9,
    Credential = 10,
    ShortKeyRecord = 11,
    SealedKey = 12,
    AttributeKeyRecord = 13,
    Offer = 14,
    LinkFile = 15,
    LinkKey = 16,
    AuthorityRequest = 17,
    InviteToken = 18,
    JournalEntry = 19,
    Change = 20,
    Blob = 21,
    Snapshot = 22,
    StoredKey = 23,
    Window = 24,
    LockedIdentity = 25,
    AuthorityBackup = 26,
    TwoLayerKeyRecord = 27,
    TwoLayerLinkKey = 28,
    Passage = 29,
    Confirmation = 30,
    Checkpoint = 31,
    RestoreReport = 32,
}

impl Kind {
    /// Whether `bytes` claim to be an object of this kind, in any format version.
    pub fn marks(self, bytes: &[u8]) -> bool {
        bytes.get(1) == Some(&(self as u8))
    }
}

/// A type that is stored or sent on its own.
pub trait Object: Serialize {
    const KIND: Kind;
    /// What error messages call the object.
    const NOUN: &'static str;
}

pub fn encode<T: Object>(object: &T) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(object, &mut out);
    out
}

pub fn encode_into<T: Object>(object: &T, out: &mut Vec<u8>) {
    out.extend_from_slice(&[VERSION, T::KIND as u8]);
    append(object, out);
}

/// Appends a value's fields, with no version or kind.
pub(crate) fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appender(out)).expect("every sequence here knows its length");
}

/// Decodes an object that fills `bytes`.
pub fn decode<'a, T: Object + Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match decode_prefix(bytes)? {
        (object, []) => Ok(object),
        (_, rest) => Err(error!(Tampered: Altered, "the {} has {} bytes too many", T::NOUN, rest.len())),
    }
}

/// Decodes the object at the start of `bytes`, and returns what follows it.
pub fn decode_prefix<'a, T: Object + Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    match bytes {
        [VERSION, kind, fields @ ..] if *kind == T::KIND as u8 => postcard::take_from_bytes(fields)
            .map_err(|_| error!(Tampered: Altered, "the {} is malformed or cut short", T::NOUN)),
        [version, kind, ..] if *kind == T::KIND as u8 => Err(error!(
            Tampered: Altered,
            "the {} has format version {version}, and this Veilbus reads version {VERSION}",
            T::NOUN
        )
        .with_hint("if a newer Veilbus wrote it, upgrade")),
        _ => Err(error!(Tampered: Altered, "the bytes are no {}", T::NOUN)),
    }
}

/// A sink that appends to a borrowed buffer. Postcard's own `Vec` sinks either own the buffer or copy a byte at a time.
struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, data: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(data);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
