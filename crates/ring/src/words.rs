//! The buffer under every polynomial.

use std::{
    fmt,
    ops::{Deref, DerefMut},
};

/// A fixed number of 32-bit words that start on a cache line, are wiped on drop and stay out of `Debug`.
pub struct Words {
    /// Ends with the words; what comes before `start` is padding.
    padded: Vec<u32>,
    start: usize,
}

const LINE_BYTES: usize = 64;

impl Words {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut words = Self::with_capacity(len);
        words.padded.resize(words.start + len, 0);
        words
    }

    /// The words as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn with_capacity(len: usize) -> Self {
        let mut padded = Vec::<u32>::with_capacity(len + LINE_BYTES / 4);
        let start = padded.as_ptr().addr().wrapping_neg() % LINE_BYTES / 4;
        padded.resize(start, 0);
        Self { padded, start }
    }
}

impl From<&[u32]> for Words {
    fn from(values: &[u32]) -> Self {
        let mut words = Self::with_capacity(values.len());
        words.padded.extend_from_slice(values);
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
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Words").field("len", &self.len()).finish_non_exhaustive()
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
}
