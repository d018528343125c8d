//! Batches: messages sealed under one key of a one-way chain, with one signature.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result, Token,
    codec::{self, Kind, Object},
    compression::{self, Compression},
    digest::derive,
    error,
    random::Secret,
    seal::OneTimeKey,
    signature::{RecordSigner, RecordVerifier},
};

/// A data key seals this many batches at most, which bounds the work of a reader who joins late.
pub const BATCHES_PER_KEY_MAX: u32 = 1 << 20;
/// The size limit of a sealed batch or chunk.
pub const RECORD_BYTES_MAX: usize = 640 << 10;
/// The limit on the number of messages in a batch.
pub const MESSAGES_MAX: u32 = 8192;

/// No batch of a run starts at this number or later, so a number plus a count fits a store's `i64`.
pub const RUN_LENGTH_MAX: u64 = 1 << 62;

/// How a batch names its key record: the start of its hash. It only finds the key; the signature decides.
pub type KeyTag = [u8; 10];

/// The part of a batch that the broker can read. The seal and the signature both cover it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The tag of the key record whose data key seals the batch.
    pub key: KeyTag,
    /// The batch's place in that key's chain.
    pub index: u32,
    pub contents: Contents,
}

/// Which of the publisher's messages a batch holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Contents {
    /// The number of the first message within the publisher's run, from 0.
    pub first: u64,
    pub count: u32,
    /// The chunks of the batch's one message, if that message is large.
    pub upload: Option<Upload>,
}

/// The stored chunks of one large message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub id: Token,
    pub chunks: u64,
    /// The key that signs the chunks.
    pub(crate) signer: [u8; 32],
}

impl Object for Header {
    const KIND: Kind = Kind::Batch;
    const NOUN: &'static str = "batch";
}

impl Header {
    /// Reads the header without checking the signature.
    pub fn peek(batch: &[u8]) -> Result<Self> {
        let (header, _): (Self, _) = codec::decode_prefix(batch)?;
        let Contents { first, count, upload } = header.contents;
        let count_max = if upload.is_some() { 1 } else { MESSAGES_MAX };
        if batch.len() > RECORD_BYTES_MAX
            || header.index >= BATCHES_PER_KEY_MAX
            || !(1..=count_max).contains(&count)
            || first >= RUN_LENGTH_MAX
        {
            return Err(error!(Tampered: Altered, "the batch is outside the format's limits"));
        }
        Ok(header)
    }
}

/// The chain of batch keys. Stepping forward erases the link before.
struct Chain {
    link: Secret,
    index: u32,
}

impl Chain {
    fn step(&mut self) {
        self.link = derive("veilbus 1 chain step", &[&*self.link]);
        self.index += 1;
    }

    fn next_key(&mut self) -> OneTimeKey {
        let key = OneTimeKey::derive("veilbus 1 batch key", &[&*self.link]);
        self.step();
        key
    }
}

/// Seals the batches of one data key.
pub struct Sealer {
    key: KeyTag,
    chain: Chain,
    signer: RecordSigner,
    compression: Compression,
}

impl Sealer {
    pub(crate) fn new(key: KeyTag, link: Secret, signer: RecordSigner, compression: Compression) -> Self {
        Self { key, chain: Chain { link, index: 0 }, signer, compression }
    }

    /// Whether a new data key must be drawn before the next batch.
    pub fn is_spent(&self) -> bool {
        self.chain.index >= BATCHES_PER_KEY_MAX
    }

    /// Seals and signs the next batch. The caller checks [`Self::is_spent`] first.
    pub fn seal(&mut self, contents: Contents, plaintext: &[u8]) -> Bytes {
        // A large message's batch holds a key, which must neither affect a size nor stay in zstd's buffers.
        let shrunk = if contents.upload.is_some() { None } else { self.compression.shrink_batch(plaintext) };
        let plaintext = shrunk.as_deref().unwrap_or(plaintext);
        let mut batch = Vec::with_capacity(plaintext.len() + 160);
        codec::encode_into(&Header { key: self.key, index: self.chain.index, contents }, &mut batch);
        self.chain.next_key().seal(plaintext, &mut batch);
        self.signer.finish(&mut batch);
        batch.into()
    }
}

/// Opens the batches of one data key, each at most once and in order.
pub struct Opener {
    chain: Chain,
    verifier: RecordVerifier,
    /// Whether the topic has ever had compression. Otherwise nothing that a publisher seals is expanded.
    pub may_expand: bool,
}

impl Opener {
    pub(crate) fn new(link: Secret, verifier: RecordVerifier, may_expand: bool) -> Self {
        Self { chain: Chain { link, index: 0 }, verifier, may_expand }
    }

    /// Returns the plaintext. The signature is checked first, so only the publisher can move the chain on.
    pub fn open(&mut self, batch: &[u8]) -> Result<Vec<u8>> {
        let Header { index, contents, .. } = Header::peek(batch)?;
        let signed = self.verifier.check("batch", batch)?;
        let (_, sealed): (Header, _) = codec::decode_prefix(signed)?;
        if index < self.chain.index {
            return Err(error!(Tampered: Replay, "the batch was replayed or reordered"));
        }
        while self.chain.index < index {
            self.chain.step();
        }
        let plaintext = self.chain.next_key().open(&signed[..signed.len() - sealed.len()], sealed);
        let plaintext = plaintext
            .ok_or_else(|| error!(Tampered: Altered, "the publisher sealed the batch with another key"))?;
        match compression::batch_frame(&plaintext) {
            None => Ok(plaintext),
            Some(frame) if self.may_expand && contents.upload.is_none() => {
                compression::expand_batch(frame).ok_or_else(malformed)
            }
            Some(_) => Err(malformed()),
        }
    }
}

/// The failure of a batch whose seal is sound and whose inside is not.
pub(crate) fn malformed() -> Error {
    error!(Tampered: Altered, "the publisher sealed a malformed batch")
}
