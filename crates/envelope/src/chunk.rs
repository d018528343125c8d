//! Large payloads: chunks under a key of their own, which travels in the message that ends them.
//!
//! The key is sealed only when the last chunk is stored. So an epoch may change during an upload, and
//! exactly the readers of the epoch in which it ended can open it.

use std::cmp::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Reason, Result, Token,
    batch::Upload,
    codec::{self, Kind, Object},
    compression::{self, Compression},
    error,
    random::{self, Random, Secret},
    seal::OneTimeKey,
    signature::{RecordSigner, RecordVerifier},
};

/// The size of every chunk but the last, and of the largest payload that stays inside a batch.
pub const CHUNK_BYTES: usize = 512 << 10;

/// The part of a chunk that the broker can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkHeader {
    pub upload: Token,
    pub index: u64,
}

impl Object for ChunkHeader {
    const KIND: Kind = Kind::Chunk;
    const NOUN: &'static str = "chunk";
}

impl ChunkHeader {
    /// Reads the header without checking the signature.
    pub fn peek(chunk: &[u8]) -> Result<Self> {
        codec::decode_prefix(chunk).map(|(header, _)| header)
    }
}

impl Upload {
    /// Checks the signature of the chunk that must come at `index`, which takes no secret.
    pub fn check(&self, index: u64, chunk: &[u8]) -> Result<()> {
        self.split(index, chunk).map(drop)
    }

    /// Checks a chunk, and returns its header's bytes and its sealed body.
    fn split<'a>(&self, index: u64, chunk: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
        let signed = RecordVerifier::new(&self.signer)?.check("chunk", chunk)?;
        let (header, sealed): (ChunkHeader, _) = codec::decode_prefix(signed)?;
        if header != (ChunkHeader { upload: self.id, index }) {
            let reason = match header.index.cmp(&index) {
                Ordering::Less => Reason::Replay,
                Ordering::Greater => Reason::Gap,
                Ordering::Equal => Reason::Altered,
            };
            return Err(error!(Tampered, "chunk {} came where chunk {index} was due", header.index)
                .with_reason(reason));
        }
        Ok(signed.split_at(signed.len() - sealed.len()))
    }
}

/// What a batch holds in place of a large payload.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    upload: Token,
    pub size: u64,
    key: Secret,
    signer: [u8; 32],
    /// Whether the topic has ever had compression. The reader sets this, and the publisher has no say in it.
    #[serde(skip)]
    pub may_expand: bool,
}

impl Manifest {
    pub fn upload(&self) -> Upload {
        Upload { id: self.upload, chunks: self.size.div_ceil(CHUNK_BYTES as u64), signer: self.signer }
    }

    /// Checks and opens the chunk that must come at `index`.
    pub fn open(&self, index: u64, chunk: &[u8]) -> Result<Bytes> {
        let (header, sealed) = self.upload().split(index, chunk)?;
        let length =
            self.size.saturating_sub(index.saturating_mul(CHUNK_BYTES as u64)).min(CHUNK_BYTES as u64)
                as usize;
        let plaintext = match self.chunk_key(index).open(header, sealed) {
            Some(raw) if raw.len() == length => Some(raw),
            Some(frame) if frame.len() < length && self.may_expand => compression::expand(&frame, length),
            _ => None,
        };
        plaintext
            .map(Bytes::from)
            .ok_or_else(|| error!(Tampered: Altered, "the publisher sealed chunk {index} wrongly"))
    }

    fn chunk_key(&self, index: u64) -> OneTimeKey {
        OneTimeKey::derive("veilbus 1 chunk key", &[&*self.key, &index.to_le_bytes()])
    }
}

/// Seals one large payload, chunk by chunk.
pub struct ChunkSealer {
    /// The manifest stays in its box, since moving it would leave a copy of its key behind.
    manifest: Box<Manifest>,
    signer: RecordSigner,
}

impl ChunkSealer {
    pub fn generate(rng: &mut Random) -> Self {
        let signer = RecordSigner::generate(rng);
        let manifest = Manifest {
            upload: random::bytes(rng),
            size: 0,
            key: random::secret(rng),
            signer: signer.public(),
            may_expand: false,
        };
        Self { manifest: manifest.into(), signer }
    }

    /// The id that each chunk carries.
    pub fn upload(&self) -> Token {
        self.manifest.upload
    }

    /// Takes [`CHUNK_BYTES`] at a time, and 1 to [`CHUNK_BYTES`] the last time.
    pub fn seal(&mut self, plaintext: &[u8], compression: Compression) -> Bytes {
        assert!(
            (1..=CHUNK_BYTES).contains(&plaintext.len())
                && self.manifest.size.is_multiple_of(CHUNK_BYTES as u64)
        );
        let Upload { id, chunks: index, .. } = self.manifest.upload();
        let shrunk = compression.shrink_chunk(plaintext);
        let body = shrunk.as_deref().unwrap_or(plaintext);
        let mut chunk = Vec::with_capacity(body.len() + 128);
        codec::encode_into(&ChunkHeader { upload: id, index }, &mut chunk);
        self.manifest.chunk_key(index).seal(body, &mut chunk);
        self.signer.finish(&mut chunk);
        self.manifest.size += plaintext.len() as u64;
        chunk.into()
    }

    pub fn finish(self) -> Box<Manifest> {
        self.manifest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SystemRng;

    #[test]
    fn a_repeated_chunk_a_missing_one_and_an_altered_one_have_different_reasons() {
        let mut sealer = ChunkSealer::generate(&mut SystemRng);
        let first = sealer.seal(&vec![1; CHUNK_BYTES], Compression::None);
        let second = sealer.seal(b"end", Compression::None);
        let manifest = sealer.finish();
        let reason = |index, chunk: &[u8]| manifest.open(index, chunk).unwrap_err().reason();
        assert_eq!(manifest.open(1, &second).unwrap(), &b"end"[..]);
        assert_eq!(reason(1, &first), Some(Reason::Replay));
        assert_eq!(reason(0, &second), Some(Reason::Gap));
        assert_eq!(reason(1, &second[1..]), Some(Reason::Altered));
    }

    #[test]
    fn chunks_open_in_any_mix_and_order_but_only_where_the_topic_has_had_compression() {
        let piece = vec![1; CHUNK_BYTES];
        let mut sealer = ChunkSealer::generate(&mut SystemRng);
        let small = sealer.seal(&piece, Compression::Zstd);
        let raw = sealer.seal(&piece, Compression::None);
        let unshrinkable = sealer.seal(b"end", Compression::Zstd);
        assert!(small.len() < 200 && raw.len() > CHUNK_BYTES);
        let mut manifest = sealer.finish();
        assert_eq!(manifest.open(0, &small).unwrap_err().reason(), Some(Reason::Altered));
        manifest.may_expand = true;
        assert_eq!(manifest.open(2, &unshrinkable).unwrap(), &b"end"[..]);
        assert!(manifest.open(1, &raw).unwrap() == piece);
        assert!(manifest.open(0, &small).unwrap() == piece);
    }
}
