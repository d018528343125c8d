//! Direct I/O, which spares the kernel a copy and the page cache: files opened for it, and the buffers that it needs.

use std::{
    fs::{File, OpenOptions},
    io,
    ops::{Deref, DerefMut, Range},
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use veilbus_home::lock;

/// Direct I/O needs addresses, positions and lengths that are multiples of this.
pub const BLOCK_BYTES: usize = 4096;
/// A buffer this large is used again, since each fresh page of memory costs a fault.
const POOLED_BYTES_MIN: usize = 64 << 10;
/// How much the idle buffers hold together at most.
const POOL_BYTES_MAX: usize = 8 << 20;

pub fn block_start(position: u64) -> u64 {
    position - position % BLOCK_BYTES as u64
}

pub fn block_end(position: u64) -> u64 {
    position.next_multiple_of(BLOCK_BYTES as u64)
}

/// Opens a file for direct I/O. A file system that lacks it serves the same calls through its cache.
pub fn open(options: &OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.open(path)?;
    #[cfg(target_os = "linux")]
    let _unsupported = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
    Ok(file)
}

/// Fills `buffer` from `position`, as far as the file reaches, and returns the number of bytes read.
pub fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    let mut filled = 0;
    // A read that ends within a block has met the file's end.
    while filled < buffer.len() && filled.is_multiple_of(BLOCK_BYTES) {
        match file.read_at(&mut buffer[filled..], position + filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(filled)
}

/// Gives the whole blocks within `range` back to the file system, where that can punch holes.
pub fn punch(file: &File, range: Range<u64>) -> io::Result<()> {
    let blocks = block_end(range.start)..block_start(range.end);
    if blocks.is_empty() {
        return Ok(());
    }
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{FallocateFlags, fallocate};
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match fallocate(file, flags, blocks.start, blocks.end - blocks.start) {
            Ok(()) | Err(rustix::io::Errno::OPNOTSUPP) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

/// The buffers that are not in use.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

/// Whole blocks of memory at an aligned address. They may hold what an earlier use left.
pub struct Buffer {
    memory: Vec<u8>,
    used: Range<usize>,
    pool: Pool,
}

impl Pool {
    /// A buffer of the fewest blocks that hold `bytes`.
    pub fn take(&self, bytes: usize) -> Buffer {
        let length = bytes.next_multiple_of(BLOCK_BYTES);
        let memory = if length < POOLED_BYTES_MIN {
            vec![0; length + BLOCK_BYTES]
        } else {
            let needed = length.next_multiple_of(POOLED_BYTES_MIN) + BLOCK_BYTES;
            self.take_idle(needed).unwrap_or_else(|| vec![0; needed])
        };
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        Buffer { memory, used: start..start + length, pool: self.clone() }
    }

    fn take_idle(&self, needed: usize) -> Option<Vec<u8>> {
        let mut idle = lock(&self.0);
        let place = idle.iter().rposition(|memory| (needed..=2 * needed).contains(&memory.len()))?;
        Some(idle.remove(place))
    }
}

impl Buffer {
    /// The memory that the buffer takes up.
    pub fn capacity(&self) -> usize {
        self.memory.len()
    }

    /// Shares the first `length` bytes. The buffer returns to its pool when the last of them is dropped.
    pub fn freeze(self, length: usize) -> Bytes {
        Bytes::from_owner(self).slice(..length)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.used.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.used.clone()]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.used.len() < POOLED_BYTES_MIN {
            return;
        }
        let mut idle = lock(&self.pool.0);
        idle.push(std::mem::take(&mut self.memory));
        while idle.iter().map(Vec::len).sum::<usize>() > POOL_BYTES_MAX {
            idle.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_and_used_again_within_a_bound() {
        let pool = Pool::default();
        for bytes in [1, BLOCK_BYTES, POOLED_BYTES_MIN + 1, 1 << 20] {
            let buffer = pool.take(bytes);
            assert_eq!(buffer.as_ptr().addr() % BLOCK_BYTES, 0);
            assert_eq!(buffer.len() as u64, block_end(bytes as u64));
        }
        let address = pool.take(1 << 20).as_ptr();
        assert_eq!(pool.take(1 << 20).freeze(5).as_ptr(), address);
        drop((0..20).map(|_| pool.take(1 << 20)).collect::<Vec<_>>());
        assert_eq!(lock(&pool.0).len(), 7);
    }
}
