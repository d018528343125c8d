//! Compression of a batch or a chunk before it is sealed, and its bounded expansion after it is opened.
//!
//! Each record is one zstd frame of its own, with no dictionary. A frame is expanded in one call, for which the output
//! is also the window. So whatever window the frame asks for, a reader allocates only the output.

use std::{cell::RefCell, fmt, io::Cursor, str::FromStr};

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::{Error, Result, batch::RECORD_BYTES_MAX, error};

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

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "zstd" => Ok(Self::Zstd),
            _ => Err(error!(Invalid, "there is no compression {text:?}; the choices are zstd and none")),
        }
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
