//! The payloads that wait, each in a file of sealed pieces.

use std::{collections::HashSet, fs, io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncWriteExt},
};
use veilbus_envelope::{Context, Error, Result, error, random::SystemRng, state_key::StateKey};
use veilbus_home::files;

use super::entry::{Id, Payload};

/// Every piece of a payload but its last has this size.
pub const PIECE_BYTES: usize = 256 << 10;
/// A sealed piece is longer by its salt and its tag.
const SEAL_BYTES: usize = 32;
/// Payloads leave this much of the disk free, so that the home can still note what becomes of them.
const RESERVE_BYTES: u64 = 16 << 20;

pub struct Spool {
    folder: PathBuf,
    key: Arc<StateKey>,
}

/// A payload on its way into the spool.
pub struct Writer<'a> {
    spool: &'a Spool,
    name: Id,
    file: File,
    offset: u64,
}

impl Spool {
    pub fn open(folder: PathBuf, key: Arc<StateKey>) -> Result<Self> {
        files::create_folder(&folder)?;
        Ok(Self { folder, key })
    }

    /// Refuses payloads of `bytes` in all, if they would take the disk's reserve.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.folder).context("cannot tell how full the home's disk is")?;
        let room = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(RESERVE_BYTES);
        // A file system without a size has no end.
        if bytes <= room || disk.f_blocks == 0 {
            return Ok(());
        }
        Err(error!(Failed, "the outbox cannot keep {bytes} bytes, since the home's disk has room for {room}")
            .with_hint("free some space there, or discard sends that have failed"))
    }

    pub async fn create(&self, payload: Payload) -> Result<Writer<'_>> {
        let mut options = File::options();
        options.write(true).create_new(true).mode(files::SECRET_MODE);
        let file = options.open(self.path(payload.file)).await.map_err(|cause| self.unwritable(cause))?;
        Ok(Writer { spool: self, name: payload.file, file, offset: 0 })
    }

    /// The payload's pieces, each of which is verified. A file that was cut short is an error, and never an end.
    pub async fn read(&self, payload: Payload) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let file = File::open(self.path(payload.file)).await.map_err(unreadable)?;
        let reader = Reader { key: self.key.clone(), payload, file, offset: 0 };
        Ok(stream::try_unfold(reader, Reader::next))
    }

    /// A file that cannot be removed now is left to [`Self::keep_only`].
    pub fn remove(&self, payload: Payload) {
        drop(fs::remove_file(self.path(payload.file)));
    }

    /// Removes what a crash has left behind. No payload may be arriving meanwhile.
    pub fn keep_only(&self, kept: impl Iterator<Item = Payload>) -> Result<()> {
        let kept: HashSet<_> = kept.map(|payload| self.path(payload.file)).collect();
        let sweep = || -> io::Result<()> {
            for file in fs::read_dir(&self.folder)? {
                let path = file?.path();
                if !kept.contains(&path) {
                    fs::remove_file(path)?;
                }
            }
            Ok(())
        };
        sweep().map_err(|cause| self.unwritable(cause))
    }

    fn path(&self, name: Id) -> PathBuf {
        self.folder.join(String::from(name))
    }

    fn unwritable(&self, cause: io::Error) -> Error {
        error!(Failed, "cannot write in {}: {cause}", self.folder.display())
            .with_hint("check the folder's permissions, and the free space on its disk")
    }
}

impl Writer<'_> {
    pub async fn write(&mut self, piece: &[u8]) -> Result<()> {
        let sealed = self.spool.key.seal(&place(self.name, self.offset), piece, &mut SystemRng);
        self.offset += piece.len() as u64;
        self.file.write_all(&sealed).await.map_err(|cause| self.spool.unwritable(cause))
    }

    /// Makes the file durable.
    pub async fn finish(mut self) -> Result<()> {
        let sync = async {
            // Only a flush reports the failure of the last write.
            self.file.flush().await?;
            self.file.sync_all().await?;
            File::open(&self.spool.folder).await?.sync_all().await
        };
        sync.await.map_err(|cause| self.spool.unwritable(cause))
    }
}

struct Reader {
    key: Arc<StateKey>,
    payload: Payload,
    file: File,
    offset: u64,
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let length = piece_bytes(self.payload, self.offset);
        if length == 0 {
            return Ok(None);
        }
        let mut sealed = vec![0; length + SEAL_BYTES];
        self.file.read_exact(&mut sealed).await.map_err(unreadable)?;
        let piece = self.key.open(&place(self.payload.file, self.offset), &sealed).ok_or_else(damaged)?;
        self.offset += length as u64;
        Ok(Some((Bytes::from_owner(piece), self)))
    }
}

/// The size of the payload's piece at `offset`, which is 0 at the end.
pub fn piece_bytes(payload: Payload, offset: u64) -> usize {
    (payload.bytes - offset).min(PIECE_BYTES as u64) as usize
}

fn place(name: Id, offset: u64) -> Vec<u8> {
    [&b"piece"[..], &name.0, &offset.to_le_bytes()].concat()
}

fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => damaged(),
        _ => error!(Failed, "cannot read the outbox's copy: {cause}"),
    }
}

fn damaged() -> Error {
    error!(Tampered: Damaged, "the outbox's copy is damaged")
        .with_hint("discard it, and send the original again")
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;
    use veilbus_envelope::Reason;

    use super::*;
    use crate::outbox::store::tests::store_in;

    async fn read_all(spool: &Spool, payload: Payload) -> Result<Vec<u8>> {
        let pieces: Vec<Bytes> = spool.read(payload).await?.try_collect().await?;
        Ok(pieces.concat())
    }

    #[tokio::test]
    async fn a_payload_comes_back_whole_or_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let spool = store_in(folder.path()).spool;
        let plaintext = b"pulse 72".repeat(PIECE_BYTES / 4 + 1);
        let payload = Payload { file: Id([1; 16]), bytes: plaintext.len() as u64 };
        let mut writer = spool.create(payload).await.unwrap();
        for piece in plaintext.chunks(PIECE_BYTES) {
            writer.write(piece).await.unwrap();
        }
        writer.finish().await.unwrap();
        assert!(read_all(&spool, payload).await.unwrap() == plaintext);

        let sealed = fs::read(spool.path(payload.file)).unwrap();
        let pieces: Vec<_> = sealed.chunks(PIECE_BYTES + SEAL_BYTES).collect();
        for altered in [pieces[..2].concat(), [pieces[1], pieces[0], pieces[2]].concat()] {
            fs::write(spool.path(payload.file), altered).unwrap();
            assert_eq!(read_all(&spool, payload).await.unwrap_err().reason(), Some(Reason::Damaged));
        }
    }
}
