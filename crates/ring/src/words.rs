//! The buffer under every polynomial.

use std::{
    cell::RefCell,
    collections::VecDeque,
    fmt, mem,
    ops::{Deref, DerefMut},
};

/// A fixed number of 32-bit words that start on a cache line, are wiped on drop and stay out of `Debug`.
///
/// Each thread keeps the last few wiped buffers, 32 MiB at most, to use again.
pub struct Words {
    /// Ends with the words; what comes before `start` is padding.
    padded: Vec<u32>,
    start: usize,
}

const LINE_BYTES: usize = 64;

impl Words {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().take(len));
        let (padded, start) = spare.ok().flatten().unwrap_or_else(|| {
            let mut padded = vec![0; len + LINE_BYTES / 4];
            let start = padded.as_ptr().addr().wrapping_neg() % LINE_BYTES / 4;
            padded.truncate(start + len);
            (padded, start)
        });
        Self { padded, start }
    }

    /// The words as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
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
        &self.padded[self.start..]
    }
}

impl DerefMut for Words {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.padded[self.start..]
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
        // `Zeroize` would store one word at a time; the barrier keeps a block fill from being elided.
        self.padded.fill(0);
        zeroize::optimization_barrier(self.padded.as_slice());
        // While the thread is ending there is no pool, and the buffer is simply freed.
        let _ = SPARES.try_with(|spares| spares.borrow_mut().keep(mem::take(&mut self.padded), self.start));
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

/// Wiped buffers and their starts, oldest first.
///
/// Allocators hand memory of this size back to the system, and faulting it in again costs about as
/// much as the arithmetic done in it.
struct Spares {
    buffers: VecDeque<(Vec<u32>, usize)>,
    words: usize,
}

impl Spares {
    const BUFFERS_MAX: usize = 32;
    const WORDS_MAX: usize = 8 << 20;

    fn take(&mut self, len: usize) -> Option<(Vec<u32>, usize)> {
        let newest = self.buffers.iter().rposition(|(padded, start)| padded.len() == start + len)?;
        self.buffers.remove(newest).inspect(|(padded, _)| self.words -= padded.len())
    }

    fn keep(&mut self, padded: Vec<u32>, start: usize) {
        self.words += padded.len();
        self.buffers.push_back((padded, start));
        while (self.buffers.len() > Self::BUFFERS_MAX || self.words > Self::WORDS_MAX)
            && let Some((oldest, _)) = self.buffers.pop_front()
        {
            self.words -= oldest.len();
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
    fn the_spares_are_bounded() {
        let held = || SPARES.with_borrow(|spares| (spares.buffers.len(), spares.words));
        (0..100).for_each(|len| drop(Words::zeroed(len)));
        assert_eq!(held().0, Spares::BUFFERS_MAX);
        drop(Words::zeroed(Spares::WORDS_MAX + 1));
        assert_eq!(held(), (0, 0));
    }
}
