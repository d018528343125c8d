//! Compression of a batch or a chunk before it is sealed, and its bounded expansion after it is opened.
//!
//! Each record is one zstd frame of its own, with no dictionary. A frame is expanded in one call, for which the output
//! is also the window. So whatever window the frame asks for, a reader allocates only the output.

use std::{cell::RefCell, fmt, io::Cursor};

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::batch::RECORD_BYTES_MAX;

/// What a compressed batch's plaintext starts with. A raw one starts with a varint, and these bytes are none.
const BATCH_MARK: [u8; 10] = [0xff; 10];
/// zstd's fastest ordinary level, since a publisher should keep up with its network.
const LEVEL: i32 = 1;

thread_local! {
    /// A context takes longer to make than a small batch takes to compress, so each thread keeps its own.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static EXPANDER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Whether a topic's publishers compress what they seal. Compressed sizes can give away content.
// The order of the variants is part of the format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Messages are sealed as they are.
    #[default]
    None,
    /// Each batch, and each chunk of a large message, is compressed with Zstandard if that makes it smaller.
    Zstd,
}

impl Compression {
    /// What to seal in place of a batch's plaintext; `None` if the batch stays raw.
    pub(crate) fn shrink_batch(self, plaintext: &[u8]) -> Option<Vec<u8>> {
        self.shrink(&BATCH_MARK, plaintext)
    }

    /// What to seal in place of a chunk; `None` if it stays raw. A reader knows each chunk's length from the
    /// manifest, so being shorter is the only mark that a compressed one needs.
    pub(crate) fn shrink_chunk(self, plaintext: &[u8]) -> Option<Vec<u8>> {
        self.shrink(&[], plaintext)
    }

    /// The mark and a frame, if together they are shorter than `plaintext`.
    fn shrink(self, mark: &[u8], plaintext: &[u8]) -> Option<Vec<u8>> {
        if self == Self::None {
            return None;
        }
        let mut shrunk = Vec::with_capacity(mark.len() + zstd_safe::compress_bound(plaintext.len()));
        shrunk.extend_from_slice(mark);
        let mut frame = Cursor::new(&mut shrunk);
        frame.set_position(mark.len() as u64);
        COMPRESSOR.with_borrow_mut(|context| context.compress(&mut frame, plaintext, LEVEL)).ok()?;
        (shrunk.len() < plaintext.len()).then_some(shrunk)
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Zstd => "zstd",
        })
    }
}

/// The frame in what a batch's seal held; `None` if the batch is raw.
pub(crate) fn batch_frame(opened: &[u8]) -> Option<&[u8]> {
    opened.strip_prefix(&BATCH_MARK)
}

/// A batch's plaintext; `None` if the frame is malformed, or holds more than a raw batch can.
pub fn expand_batch(frame: &[u8]) -> Option<Vec<u8>> {
    let length = zstd_safe::get_frame_content_size(frame).ok()??;
    if length > RECORD_BYTES_MAX as u64 {
        return None;
    }
    expand(frame, length as usize)
}

/// The `length` bytes that the frame holds; `None` if it holds any other number, or is not one whole frame.
pub fn expand(frame: &[u8], length: usize) -> Option<Vec<u8>> {
    if zstd_safe::find_frame_compressed_size(frame) != Ok(frame.len()) {
        return None;
    }
    let mut plaintext = Vec::with_capacity(length);
    let written = EXPANDER.with_borrow_mut(|context| context.decompress(&mut plaintext, frame)).ok()?;
    (written == length).then_some(plaintext)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn frame(plaintext: &[u8]) -> Vec<u8> {
        zstd::bulk::compress(plaintext, LEVEL).unwrap()
    }

    /// Noise, of which a random share repeats what came before.
    fn sample(rng: &mut StdRng) -> Vec<u8> {
        let length_max = RECORD_BYTES_MAX >> rng.random_range(0..18);
        let mut bytes = vec![0; rng.random_range(1..=length_max)];
        rng.fill_bytes(&mut bytes);
        for _ in 0..rng.random_range(0..8) {
            let to = rng.random_range(0..bytes.len());
            let length = rng.random_range(0..=to.min(bytes.len() - to));
            bytes.copy_within(..length, to);
        }
        bytes
    }

    #[test]
    fn whatever_is_compressed_is_shorter_and_comes_back_whole() {
        let rng = &mut StdRng::seed_from_u64(0);
        let mut raw = 0;
        for _ in 0..300 {
            let plaintext = sample(rng);
            assert_eq!(Compression::None.shrink_batch(&plaintext), None);
            if let Some(chunk) = Compression::Zstd.shrink_chunk(&plaintext) {
                assert!(chunk.len() < plaintext.len());
                assert!(expand(&chunk, plaintext.len()).unwrap() == plaintext);
            }
            match Compression::Zstd.shrink_batch(&plaintext) {
                Some(batch) => {
                    assert!(batch.len() < plaintext.len());
                    assert!(expand_batch(batch_frame(&batch).unwrap()).unwrap() == plaintext);
                }
                None => raw += 1,
            }
        }
        assert!((50..250).contains(&raw), "{raw} samples stayed raw");
    }

    #[test]
    fn no_raw_batch_starts_with_the_mark() {
        assert!(postcard::take_from_bytes::<u64>(&[&BATCH_MARK[..], &[0; 8]].concat()).is_err());
    }

    #[test]
    fn a_batch_expands_to_no_more_than_a_raw_one_holds() {
        assert!(expand_batch(&frame(&vec![0; RECORD_BYTES_MAX])).is_some());
        assert!(expand_batch(&frame(&vec![0; RECORD_BYTES_MAX + 1])).is_none());
    }

    #[test]
    fn a_frame_of_another_length_or_with_anything_after_it_is_refused() {
        let sound = frame(&[7; 100]);
        for length in [99, 101] {
            assert_eq!(expand(&sound, length), None);
        }
        assert_eq!(expand(&sound[..sound.len() - 1], 100), None);
        assert_eq!(expand(&sound.repeat(2), 200), None);
        assert_eq!(expand(&sound, 100).unwrap(), [7; 100], "the context outlasts the failures");
    }

    #[test]
    fn a_frame_that_asks_for_a_huge_window_gets_none() {
        // The magic number, no stated size, a window of 1 GiB, and a last block that repeats 7 a hundred times.
        let greedy = [0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 0x23, 0x03, 0, 7];
        assert_eq!(expand(&greedy, 100).unwrap(), [7; 100]);
        assert!(EXPANDER.with_borrow(DCtx::sizeof) < 1 << 20);
        assert_eq!(expand_batch(&greedy), None, "a batch must state its size");
    }
}
