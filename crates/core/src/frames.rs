//! Cutting a sealed stream into its records, in constant memory. Nothing here is verified.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use veilbus_envelope::{
    Error, Result, Token,
    batch::Header,
    error,
    frame::{FRAME_BYTES_MAX, Frame, SealedKey},
    input::Checkpoint,
};

/// The large messages that may be under way at once.
const UPLOADS_MAX: usize = 64;
/// The length of a record takes this many bytes of LEB128 at most.
const LENGTH_BYTES_MAX: u32 = 4;

/// Reads a sealed stream that arrives in pieces of any size.
///
/// Hand the bytes to [`read`](Self::read), and at the end of the input call [`finish`](Self::finish) until it
/// gives `None`. After an error the rest of the stream cannot be read.
pub struct FrameReader<S> {
    state: State,
    /// How many bytes of the stream have been taken.
    offset: u64,
    /// Where the current record began.
    record_offset: u64,
    /// The checkpoint that has come since the last record that was returned.
    checkpoint: Option<Checkpoint>,
    /// The chunks of the large messages whose batches are still to come, the least recent first.
    uploads: VecDeque<(Token, S)>,
    /// One unreadable record may be a flipped bit. After two in a row, a length was wrong and the place is lost.
    was_unreadable: bool,
}

/// Holds the chunks of one large message, which come before the key that checks them.
pub trait ChunkSpool: Default {
    fn push_chunk(&mut self, chunk: &[u8]) -> Result<()>;
}

pub enum Record<S> {
    Key(SealedKey),
    Batch(SealedBatch<S>),
    Damaged(Error),
}

/// A batch, with the records before it that belong to it.
pub struct SealedBatch<S> {
    pub header: Header,
    pub bytes: Bytes,
    pub chunks: Arc<S>,
    /// A named run has a checkpoint before each batch.
    pub checkpoint: Option<Checkpoint>,
}

enum State {
    /// The first `bytes` bytes of a record's length have come, and amount to `length`.
    Length { length: u64, bytes: u32 },
    /// A part of a record has come.
    Body { record: Vec<u8>, length: usize },
}

const BETWEEN_RECORDS: State = State::Length { length: 0, bytes: 0 };

impl<S> Default for FrameReader<S> {
    fn default() -> Self {
        Self {
            state: BETWEEN_RECORDS,
            offset: 0,
            record_offset: 0,
            checkpoint: None,
            uploads: VecDeque::new(),
            was_unreadable: false,
        }
    }
}

impl<S: ChunkSpool> FrameReader<S> {
    /// Takes bytes from the front of `input` until a record is complete. `None` means that it has taken them all.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<Record<S>>> {
        while let Some(bytes) = self.cut(input)? {
            let record = self.sort(bytes)?;
            self.record_offset = self.offset;
            if record.is_some() {
                self.checkpoint = None;
                return Ok(record);
            }
        }
        Ok(None)
    }

    /// Notes the end of the input, and reports one of the large messages that it leaves unfinished.
    pub fn finish(&mut self) -> Result<Option<Record<S>>> {
        if self.offset > self.record_offset {
            return Err(self.locate(lost(error!(Tampered: Damaged, "it is cut short"))));
        }
        let unfinished = || error!(Tampered: Gap, "the stream holds a large message that was never finished");
        Ok(self.uploads.pop_front().map(|_| Record::Damaged(unfinished())))
    }

    /// Says in which record of the stream a failure happened.
    pub fn locate(&self, cause: Error) -> Error {
        cause.during(format_args!("the record at byte {}", self.record_offset))
    }

    /// The bytes of the next record, once they have all come.
    fn cut(&mut self, input: &mut &[u8]) -> Result<Option<Bytes>> {
        loop {
            match &mut self.state {
                State::Length { length, bytes } => {
                    let Some(&byte) = input.split_off_first() else { return Ok(None) };
                    self.offset += 1;
                    *length |= u64::from(byte & 0x7f) << (7 * *bytes);
                    *bytes += 1;
                    if *length > FRAME_BYTES_MAX || *bytes > LENGTH_BYTES_MAX {
                        return Err(
                            self.locate(lost(error!(Tampered: Altered, "it claims to be over 64 MiB")))
                        );
                    }
                    if byte < 0x80 {
                        let length = *length as usize;
                        self.state = State::Body { record: Vec::with_capacity(length), length };
                    }
                }
                State::Body { record, length } => {
                    let (piece, rest) = input.split_at(input.len().min(*length - record.len()));
                    record.extend_from_slice(piece);
                    self.offset += piece.len() as u64;
                    *input = rest;
                    if record.len() < *length {
                        return Ok(None);
                    }
                    let record = std::mem::take(record);
                    self.state = BETWEEN_RECORDS;
                    return Ok(Some(record.into()));
                }
            }
        }
    }

    /// Gives `None` for a record that is kept for a later batch.
    fn sort(&mut self, bytes: Bytes) -> Result<Option<Record<S>>> {
        let frame = Frame::peek(&bytes);
        let was_unreadable = std::mem::replace(&mut self.was_unreadable, frame.is_err());
        match frame {
            Err(cause) if was_unreadable => Err(self.locate(lost(cause))),
            Err(cause) => Ok(Some(Record::Damaged(self.locate(cause)))),
            Ok(Frame::Key(key)) => Ok(Some(Record::Key(key))),
            Ok(Frame::Batch(header)) => {
                let spool = match header.contents.upload {
                    Some(upload) => self.take_spool(upload.id),
                    None => S::default(),
                };
                let checkpoint = self.checkpoint.take();
                Ok(Some(Record::Batch(SealedBatch { header, bytes, chunks: Arc::new(spool), checkpoint })))
            }
            Ok(Frame::Checkpoint(checkpoint)) => {
                self.checkpoint = Some(checkpoint);
                Ok(None)
            }
            Ok(Frame::Chunk(header)) => self.spool_chunk(header.upload, &bytes),
        }
    }

    fn spool_chunk(&mut self, upload: Token, chunk: &[u8]) -> Result<Option<Record<S>>> {
        let mut spool = self.take_spool(upload);
        spool.push_chunk(chunk)?;
        self.uploads.push_back((upload, spool));
        if self.uploads.len() <= UPLOADS_MAX {
            return Ok(None);
        }
        self.uploads.pop_front();
        let cause = error!(Tampered: Gap, "over {UPLOADS_MAX} large messages are unfinished, so the oldest is dropped");
        Ok(Some(Record::Damaged(self.locate(cause))))
    }

    fn take_spool(&mut self, upload: Token) -> S {
        let position = self.uploads.iter().position(|(id, _)| *id == upload);
        match position.and_then(|position| self.uploads.remove(position)) {
            Some((_, spool)) => spool,
            None => S::default(),
        }
    }
}

/// A spool in memory, for streams that are known to be small.
impl ChunkSpool for Vec<Bytes> {
    fn push_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        self.push(Bytes::copy_from_slice(chunk));
        Ok(())
    }
}

fn lost(cause: Error) -> Error {
    cause.with_hint(
        "give the bytes that were sealed, whole and unchanged; a carrier of text needs them in Base64",
    )
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::{
        Compression, Reason, batch::Contents, chunk::ChunkSealer, codec, frame, random::SystemRng,
    };

    use super::*;
    use crate::testing::{Zone, compact, stream::Run};

    fn stream_of(records: &[&[u8]]) -> Vec<u8> {
        let mut stream = Vec::new();
        for record in records {
            frame::append(record, &mut stream);
        }
        stream
    }

    /// Reads a whole stream that arrives `piece_bytes` at a time.
    fn read(stream: &[u8], piece_bytes: usize) -> Result<Vec<Record<Vec<Bytes>>>> {
        let mut reader = FrameReader::default();
        let mut records = Vec::new();
        for mut piece in stream.chunks(piece_bytes) {
            while let Some(record) = reader.read(&mut piece)? {
                records.push(record);
            }
        }
        while let Some(record) = reader.finish()? {
            records.push(record);
        }
        Ok(records)
    }

    fn failure(stream: &[u8]) -> Option<Reason> {
        read(stream, 7).err()?.reason()
    }

    #[test]
    fn a_large_message_gets_its_chunks_however_the_input_is_cut() {
        let mut run = Run::new(&Zone::new(compact()));
        let mut chunks = ChunkSealer::generate(&mut SystemRng);
        let chunk = chunks.seal(&[7; 300], Compression::None);
        let small = run.seal(1);
        let contents = Contents { first: 1, count: 1, upload: Some(chunks.finish().upload()) };
        let large = run.key.sealer.seal(contents, b"manifest");
        let stream = stream_of(&[&codec::encode(&SealedKey::default()), &chunk, &small, &large]);
        for piece_bytes in [1, 2, 100, stream.len()] {
            let records = read(&stream, piece_bytes).unwrap();
            let [Record::Key(_), Record::Batch(first), Record::Batch(second)] = &records[..] else {
                panic!("the records differ with pieces of {piece_bytes}")
            };
            assert_eq!(first.bytes, small);
            assert!(first.chunks.is_empty());
            assert_eq!(second.chunks[..], [&chunk]);
        }
    }

    #[test]
    fn a_large_message_that_is_never_finished_is_a_gap() {
        let chunk = ChunkSealer::generate(&mut SystemRng).seal(b"piece", Compression::None);
        let records = read(&stream_of(&[&chunk]), 7).unwrap();
        assert!(matches!(&records[..], [Record::Damaged(cause)] if cause.reason() == Some(Reason::Gap)));
    }

    #[test]
    fn one_unreadable_record_is_passed_over_and_two_in_a_row_end_the_stream() {
        let key = codec::encode(&SealedKey::default());
        let records = read(&stream_of(&[b"noise", &key, b"noise"]), 7).unwrap();
        assert!(matches!(records[..], [Record::Damaged(_), Record::Key(_), Record::Damaged(_)]));
        assert_eq!(failure(&stream_of(&[b"noise", b"noise", &key])), Some(Reason::Altered));
    }

    #[test]
    fn a_record_that_is_cut_short_or_too_long_ends_the_stream() {
        assert_eq!(failure(&[5, 1, 2]), Some(Reason::Damaged));
        assert_eq!(failure(&[0x80]), Some(Reason::Damaged));
        assert_eq!(failure(&[0xff, 0xff, 0xff, 0x7f]), Some(Reason::Altered));
        assert_eq!(failure(&[0x80; 9]), Some(Reason::Altered));
    }
}
