//! Room on the store's disk. Messages may not take the last of it, so that statements, keys and deletions find some.

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use veilbus_envelope::{Context, Error, ErrorKind, Result, error};
use veilbus_home::files::SECRET_MODE;

/// The reserve is this part of the disk, within these bounds. The upper one holds an epoch's keys for 1,700 readers,
/// and the lower one is more than is written between two looks at the disk.
const RESERVE_DIVISOR: u64 = 16;
const RESERVE_BYTES_MIN: u64 = 4 << 20;
const RESERVE_BYTES_MAX: u64 = 128 << 20;
/// Other programs ignore the reserve, so a file holds this much more, and gives it up a piece at a time.
const BALLAST: &str = "reserve";
const BALLAST_BYTES: u64 = 8 << 20;
const BALLAST_PIECE_BYTES: u64 = 512 << 10;
/// Keys leave this much of it to statements and deletions.
const BALLAST_BYTES_PAST_KEYS: u64 = BALLAST_BYTES / 2;

/// The file system of a store's folder.
pub struct Disk {
    folder: File,
    ballast: PathBuf,
}

/// The room on a store's disk.
#[derive(Clone, Copy, Debug)]
pub struct DiskUse {
    pub free_bytes: u64,
    /// Messages are refused while less than this is free.
    pub reserve_bytes: u64,
}

impl Disk {
    /// `folder` need not exist yet, and is within `home`.
    pub fn new(home: &Path, folder: &Path) -> Result<Self> {
        let nearest = if folder.exists() { folder } else { home };
        let opened = File::open(nearest).context(format_args!("cannot open {}", nearest.display()))?;
        Ok(Self { folder: opened, ballast: folder.join(BALLAST) })
    }

    pub fn usage(&self) -> Result<DiskUse> {
        let disk = fstatvfs(&self.folder).context("cannot tell how full the broker's disk is")?;
        let total_bytes = disk.f_blocks.saturating_mul(disk.f_frsize);
        Ok(DiskUse {
            // A file system without a size has no end.
            free_bytes: if total_bytes == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) },
            reserve_bytes: (total_bytes / RESERVE_DIVISOR).clamp(RESERVE_BYTES_MIN, RESERVE_BYTES_MAX),
        })
    }

    /// Fails while messages are refused.
    pub fn check_room(&self) -> Result<()> {
        let DiskUse { free_bytes, reserve_bytes } = self.usage()?;
        if free_bytes >= reserve_bytes {
            return Ok(());
        }
        let cause = error!(
            Failed: DiskFull,
            "the broker's disk is full: it takes no messages while less than {} MiB is free",
            reserve_bytes >> 20
        );
        Err(cause.with_hint("free some of that disk, shorten a topic's retention, or delete a topic"))
    }

    /// The full disk, if that may be why a message's write has failed, and otherwise `cause`.
    pub fn explain(&self, cause: Error) -> Error {
        self.check_room().err().unwrap_or(cause)
    }

    /// Does work that a full disk must not stop, and gives up ballast for it until it succeeds.
    pub fn with_room<T>(&self, work: impl FnMut() -> Result<T>) -> Result<T> {
        self.with_ballast_above(0, work)
    }

    /// Like [`Self::with_room`], but however many keys come, there is room for the next revocation.
    pub fn with_room_for_keys<T>(&self, work: impl FnMut() -> Result<T>) -> Result<T> {
        self.with_ballast_above(BALLAST_BYTES_PAST_KEYS, work).map_err(|cause| self.explain(cause))
    }

    fn with_ballast_above<T>(&self, kept_bytes: u64, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                // An error of another kind is a refusal, which more room would not change.
                Err(cause)
                    if cause.kind() == ErrorKind::Failed
                        && self.is_exhausted()
                        && self.drop_ballast(kept_bytes) => {}
                outcome => return outcome,
            }
        }
    }

    fn is_exhausted(&self) -> bool {
        self.usage().is_ok_and(|disk| disk.free_bytes < RESERVE_BYTES_MIN)
    }

    /// Returns whether there was any to give up.
    fn drop_ballast(&self, kept_bytes: u64) -> bool {
        let Ok(file) = OpenOptions::new().write(true).open(&self.ballast) else { return false };
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        length > kept_bytes
            && file.set_len(length.saturating_sub(BALLAST_PIECE_BYTES)).is_ok()
            && file.sync_all().is_ok()
    }

    /// Makes the ballast whole, unless that would take room that is needed.
    pub fn restore_ballast(&self) -> Result<()> {
        let held_bytes = self.ballast.metadata().map_or(0, |metadata| metadata.blocks() * 512);
        let missing_bytes = BALLAST_BYTES.saturating_sub(held_bytes);
        let disk = self.usage()?;
        if missing_bytes == 0 || disk.free_bytes < disk.reserve_bytes + missing_bytes {
            return Ok(());
        }
        let failed = format_args!("cannot make {}", self.ballast.display());
        let file = OpenOptions::new().append(true).create(true).mode(SECRET_MODE).open(&self.ballast);
        match fallocate(file.context(failed)?, FallocateFlags::empty(), 0, BALLAST_BYTES) {
            // Such a file system cannot set room aside.
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            allocated => allocated.context(failed),
        }
    }
}
