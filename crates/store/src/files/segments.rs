//! Segment files: bodies end to end, each where its row in the index says, and covered by that row's checksum.
//!
//! A segment is written once, from its start, by one process. So whatever a crash tears is past all that a row names.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File, OpenOptions, TryLockError},
    io,
    num::NonZero,
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use lru::LruCache;
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Context, Result, error};
use veilbus_home::{files::SECRET_MODE, lock};

use super::{
    cache::Cache,
    direct::{self, Pool, block_end, block_start},
    read_ahead::UnderWay,
};

const EXTENSION: &str = "segment";
const OPEN_FILES_MAX: NonZero<usize> = NonZero::new(128).unwrap();
/// A read takes this much, for the pages that follow, unless the cache is small.
const STRETCH_BYTES_MAX: usize = 2 << 20;
const STRETCHES_PER_CACHE: usize = 16;

/// Where a body lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub segment: u64,
    pub position: u64,
    pub length: u64,
}

impl Location {
    pub fn range(&self) -> Range<u64> {
        self.position..self.position + self.length
    }

    /// The body, if it is within `stretch`, which begins at `start` in the body's segment.
    fn within(&self, start: u64, stretch: &Bytes) -> Option<Bytes> {
        let offset = self.position.checked_sub(start)?;
        let end = offset + self.length;
        (end <= stretch.len() as u64).then(|| stretch.slice(offset as usize..end as usize))
    }
}

/// The segments of one folder. An [`Appender`](super::Appender) adds to them.
pub struct Segments {
    folder: PathBuf,
    is_writable: bool,
    files: Mutex<LruCache<u64, Arc<File>>>,
    pub(super) pool: Pool,
    pub(super) cache: Mutex<Cache>,
    pub(super) activity: Mutex<Activity>,
    pub(super) under_way: UnderWay,
}

/// What the index does not know of the segments.
#[derive(Default)]
pub(super) struct Activity {
    /// Where the next body goes in each segment that may still grow.
    pub ends: HashMap<u64, u64>,
    /// The segment and position of each body that is being written, or waits for its row.
    pub unsettled: BTreeSet<(u64, u64)>,
    /// Bodies that will never have a row.
    pub refused: Vec<Location>,
    /// Segments that may have room to give back, though none of their rows has been deleted.
    pub stale: BTreeSet<u64>,
}

/// How far a segment was settled before its rows were looked up. [`Segments::shrink`] needs it.
#[derive(Clone, Copy, PartialEq)]
pub struct Settled {
    /// Where the segment may grow; `None` if it is complete.
    end: Option<u64>,
    first_unsettled: Option<u64>,
}

impl Activity {
    fn settled(&self, segment: u64) -> Settled {
        let first = self.unsettled.range((segment, 0)..=(segment, u64::MAX)).next();
        Settled {
            end: self.ends.get(&segment).copied(),
            first_unsettled: first.map(|(_, position)| *position),
        }
    }
}

impl Segments {
    pub fn new(folder: &Path, cache_bytes: usize) -> Self {
        Self {
            folder: folder.to_owned(),
            is_writable: true,
            files: Mutex::new(LruCache::new(OPEN_FILES_MAX)),
            pool: Pool::default(),
            cache: Mutex::new(Cache::new(cache_bytes)),
            activity: Mutex::default(),
            under_way: UnderWay::default(),
        }
    }

    /// The segments of a store that another process may be serving, and a lock under which none of them shrinks.
    pub fn borrow(folder: &Path, cache_bytes: usize) -> Result<(Self, File)> {
        let share = || {
            let lock = File::open(folder)?;
            lock.lock_shared().map(|()| lock)
        };
        let lock = share().context(format_args!("cannot read {}", folder.display()))?;
        Ok((Self { is_writable: false, ..Self::new(folder, cache_bytes) }, lock))
    }

    /// The lock under which segments may shrink, or `None` while they are [borrowed](Self::borrow).
    pub fn lock_for_shrinking(&self) -> io::Result<Option<File>> {
        let lock = File::open(&self.folder)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    pub fn set_cache_bytes(&self, bytes: usize) {
        *lock(&self.cache) = Cache::new(bytes);
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.folder.join(format!("{segment:010}.{EXTENSION}"))
    }

    pub(super) fn file(&self, segment: u64) -> io::Result<Arc<File>> {
        // The lock is held while the file opens, so that one which is removed meanwhile does not stay open.
        let mut files = lock(&self.files);
        let open =
            || direct::open(OpenOptions::new().read(true).write(self.is_writable), &self.path(segment));
        files.try_get_or_insert(segment, || open().map(Arc::new)).cloned()
    }

    pub(super) fn create(&self, segment: u64) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(SECRET_MODE);
        let file = direct::open(&options, &self.path(segment))?;
        lock(&self.files).put(segment, Arc::new(file));
        Ok(())
    }

    /// The body, if no disk is needed for it.
    pub fn cached(&self, location: &Location) -> Option<Bytes> {
        let parts = lock(&self.cache).get(location)?;
        Some(match parts.as_slice() {
            [whole] => whole.clone(),
            parts => parts.concat().into(),
        })
    }

    /// Reads a body. It is empty if the segment has lost it, so that its checksum fails.
    pub fn read(&self, location: &Location) -> Result<Bytes> {
        self.under_way.wait_for(location);
        if let Some(body) = self.cached(location) {
            return Ok(body);
        }
        let Location { segment, position, .. } = *location;
        let ahead = self.settled_end(segment).min(block_start(position) + self.stretch_bytes());
        let read = self.read_stretch(segment, position..ahead.max(location.range().end));
        match read.or_else(|_| self.read_stretch(segment, location.range())) {
            Ok(stretch) => Ok(location.within(block_start(position), &stretch).unwrap_or_default()),
            Err(cause) if is_lost(&cause) => Ok(Bytes::new()),
            Err(cause) => Err(error!(Failed, "cannot read {}: {cause}", self.path(segment).display())),
        }
    }

    /// How much one read takes, in whole blocks.
    pub(super) fn stretch_bytes(&self) -> u64 {
        block_start(STRETCH_BYTES_MAX.min(lock(&self.cache).bytes_max() / STRETCHES_PER_CACHE) as u64)
    }

    /// What lies past this position may be half written.
    pub(super) fn settled_end(&self, segment: u64) -> u64 {
        let settled = self.settled(segment);
        settled.first_unsettled.or(settled.end).unwrap_or(u64::MAX)
    }

    /// Reads the blocks that hold `range`, as far as the file reaches, and caches them.
    pub(super) fn read_stretch(&self, segment: u64, range: Range<u64>) -> io::Result<Bytes> {
        let start = block_start(range.start);
        let mut buffer = self.pool.take((range.end - start) as usize);
        let length = direct::read_at(&*self.file(segment)?, &mut buffer, start)?;
        let memory_bytes = buffer.capacity();
        let stretch = buffer.freeze(length);
        if length > 0 {
            lock(&self.cache).insert((segment, start), stretch.clone(), memory_bytes);
        }
        Ok(stretch)
    }

    /// Marks every segment in the folder as [stale](Self::take_stale), since a crash may have left bodies without rows.
    pub fn suspect_all(&self) -> io::Result<()> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION) {
                found.extend(path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok()));
            }
        }
        self.suspect(&found);
        Ok(())
    }

    pub fn suspect(&self, segments: &[u64]) {
        lock(&self.activity).stale.extend(segments);
    }

    pub fn has_stale(&self) -> bool {
        !lock(&self.activity).stale.is_empty()
    }

    /// Up to `count` segments that should be [shrunk](Self::shrink), though none of their rows has been deleted.
    pub fn take_stale(&self, count: usize) -> Vec<u64> {
        let mut activity = lock(&self.activity);
        std::iter::from_fn(|| activity.stale.pop_first()).take(count).collect()
    }

    /// Gives back the room of bodies that were written and then refused.
    pub fn punch_refused(&self) -> io::Result<()> {
        let mut refused = std::mem::take(&mut lock(&self.activity).refused);
        while let Some(location) = refused.last() {
            let punched = self.file(location.segment).and_then(|file| direct::punch(&file, location.range()));
            ignore_absent(punched).inspect_err(|_| lock(&self.activity).refused.extend(&refused))?;
            refused.pop();
        }
        Ok(())
    }

    pub fn settled(&self, segment: u64) -> Settled {
        lock(&self.activity).settled(segment)
    }

    /// Gives back all of a segment but `live`, which spans the bodies that had rows after it was `settled`.
    pub fn shrink(&self, segment: u64, settled: Settled, live: Option<Range<u64>>) -> io::Result<()> {
        let mut activity = lock(&self.activity);
        let is_quiet = settled.first_unsettled.is_none() && activity.settled(segment) == settled;
        if is_quiet && live.is_none() {
            activity.ends.remove(&segment);
            drop(activity);
            ignore_absent(fs::remove_file(self.path(segment)))?;
            // The room comes back when the file is closed, which takes too long to do under the lock.
            let file = lock(&self.files).pop(&segment);
            drop(file);
            return Ok(());
        }
        if live.is_none() {
            activity.stale.insert(segment);
        }
        drop(activity);
        let starts = [live.as_ref().map(|live| live.start), settled.first_unsettled, settled.end];
        let first_kept = starts.into_iter().flatten().min().unwrap_or(0);
        ignore_absent(self.file(segment).and_then(|file| {
            direct::punch(&file, 0..first_kept)?;
            match live {
                Some(live) if is_quiet && settled.end.is_none() => cut_tail(&file, block_end(live.end)),
                _ => Ok(()),
            }
        }))
    }
}

fn cut_tail(file: &File, length: u64) -> io::Result<()> {
    if file.metadata()?.len() > length { file.set_len(length) } else { Ok(()) }
}

/// Whether the file is gone or the disk cannot read its sectors. Other faults say nothing of the body.
fn is_lost(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::NotFound
        || cause.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}

fn ignore_absent(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
