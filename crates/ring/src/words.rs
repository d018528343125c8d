//! The buffer under every polynomial.

use std::{
    cell::RefCell,
    collections::VecDeque,
    fmt, mem,
    ops::{Deref, DerefMut},
};

/// A fixed number of 32-bit words that start on a cache line, are wiped on drop and stay out of `Debug`.
///
/// Each thread keeps the last few buffers, 32 MiB at most, to use again.
pub struct Words(Buffer);

#[derive(Default)]
struct Buffer {
    /// Ends with the words; what comes before `start` is padding.
    padded: Vec<u32>,
    start: usize,
    /// It holds what [`Words::public`] wrote and has not been written since, so it needs no wiping.
    /// A spare that is not public is all zeros.
    public: bool,
}

const LINE_BYTES: usize = 64;

impl Words {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Buffer::obtain(len);
        if mem::take(&mut buffer.public) {
            buffer.padded.fill(0);
        }
        Self(buffer)
    }

    /// `len` words that are no secret, all of which `write` must overwrite. They are wiped on drop only if
    /// they are written again.
    pub(crate) fn public(len: usize, write: impl FnOnce(&mut [u32])) -> Self {
        let mut words = Self(Buffer::obtain(len));
        write(&mut words);
        words.0.public = true;
        words
    }

    /// The words as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Buffer {
    fn obtain(len: usize) -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().take(len));
        spare.ok().flatten().unwrap_or_else(|| {
            let mut padded = vec![0; len + LINE_BYTES / 4];
            let start = padded.as_ptr().addr().wrapping_neg() % LINE_BYTES / 4;
            padded.truncate(start + len);
            Self { padded, start, public: false }
        })
    }
}

impl From<&[u32]> for Words {
    fn from(values: &[u32]) -> Self {
        let mut words = Self::zeroed(values.len());
        words.copy_from_slice(values);
        words
    }
}

impl Clone for Words {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Words {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        &self.0.padded[self.0.start..]
    }
}

impl DerefMut for Words {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u32] {
        self.0.public = false;
        &mut self.0.padded[self.0.start..]
    }
}

/// Looks at every word, wherever the first difference is.
impl PartialEq for Words {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other.iter()).fold(0, |bits, (a, b)| bits | (a ^ b)) == 0
    }
}

impl Eq for Words {}

impl Drop for Words {
    fn drop(&mut self) {
        let mut buffer = mem::take(&mut self.0);
        if !buffer.public {
            // `Zeroize` would store one word at a time; the barrier keeps a block fill from being elided.
            buffer.padded.fill(0);
            zeroize::optimization_barrier(buffer.padded.as_slice());
        }
        // While the thread is ending there is no pool, and the buffer is simply freed.
        let _ = SPARES.try_with(|spares| spares.borrow_mut().keep(buffer));
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Words").field("len", &self.len()).finish_non_exhaustive()
    }
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { buffers: VecDeque::new(), words: 0 }) };
}

/// Dropped buffers, oldest first.
///
/// Allocators hand memory of this size back to the system, and faulting it in again costs about as
/// much as the arithmetic done in it.
struct Spares {
    buffers: VecDeque<Buffer>,
    words: usize,
}

impl Spares {
    const BUFFERS_MAX: usize = 32;
    const WORDS_MAX: usize = 8 << 20;

    fn take(&mut self, len: usize) -> Option<Buffer> {
        let newest = self.buffers.iter().rposition(|buffer| buffer.padded.len() == buffer.start + len)?;
        self.buffers.remove(newest).inspect(|buffer| self.words -= buffer.padded.len())
    }

    fn keep(&mut self, buffer: Buffer) {
        self.words += buffer.padded.len();
        self.buffers.push_back(buffer);
        while (self.buffers.len() > Self::BUFFERS_MAX || self.words > Self::WORDS_MAX)
            && let Some(oldest) = self.buffers.pop_front()
        {
            self.words -= oldest.padded.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_aligned_and_never_printed() {
        for len in [1, 17, 4096] {
            let mut words = Words::zeroed(len);
            words[len - 1] = 987_654_321;
            let copy = words.clone();
            assert_eq!((words.len(), words.as_ptr().addr() % 64, copy.as_ptr().addr() % 64), (len, 0, 0));
            assert_eq!(copy, words);
            assert_ne!(copy, Words::zeroed(len));
            assert!(!format!("{words:?}").contains("987654321"));
        }
    }

    #[test]
    fn a_dropped_buffer_comes_back_wiped() {
        let words = Words::from(&[7; 100][..]);
        let address = words.as_ptr();
        drop(words);
        let again = Words::zeroed(100);
        assert_eq!((again.as_ptr(), &*again), (address, &[0; 100][..]));
    }

    #[test]
    fn only_public_words_that_were_left_alone_outlive_a_drop() {
        let public = || Words::public(100, |words| words.fill(7));
        let newest_spare = || SPARES.with_borrow(|spares| spares.buffers.back().unwrap().padded.clone());
        drop(public());
        assert!(newest_spare().ends_with(&[7; 100]));
        assert_eq!(*Words::zeroed(100), [0; 100]);

        let (mut changed, original) = (public(), public());
        changed[0] = 8;
        for words in [changed, original.clone()] {
            drop(words);
            assert!(newest_spare().ends_with(&[0; 100]));
        }
    }

    #[test]
    fn the_spares_are_bounded() {
        let held = || SPARES.with_borrow(|spares| (spares.buffers.len(), spares.words));
        (0..100).for_each(|len| drop(Words::zeroed(len)));
        assert_eq!(held().0, Spares::BUFFERS_MAX);
        drop(Words::zeroed(Spares::WORDS_MAX + 1));
        assert_eq!(held(), (0, 0));
    }
}
