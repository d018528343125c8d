//! Copies between the host and the GPU, on a stream of their own so that they overlap the kernels.
//!
//! `cudarc` orders the two streams by each buffer's last write and last read. It remembers only one read,
//! so no buffer here is read on one stream while a read on the other may be pending.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use cudarc::driver::{CudaSlice, CudaStream, DriverError, PinnedHostSlice};
use rayon::prelude::*;
use veilbus_ring::Words;
use zeroize::Zeroize;

use crate::{circuit::Row, wide::Element};

/// Buffers that wait to be used again, oldest first. Nothing else is done under the lock: a Rayon worker that
/// waited there for a copy could take up another of the caller's evaluations, and wait for itself.
struct Spares<T>(Mutex<VecDeque<T>>);

/// The host fills one of these while the others are on their way.
const STAGES: usize = 4;
/// So many rows later, the gates that read a row have long finished, and a copy over it need not wait.
const ROWS_REUSED: usize = 16;

pub(super) struct Transfers {
    stream: Arc<CudaStream>,
    element_words: usize,
    /// Page-locked, because a copy from other memory holds the host up.
    stages: Spares<PinnedHostSlice<u32>>,
    /// Freeing a row would make this stream wait for the kernels that read it.
    recent: Spares<Arc<CudaSlice<u32>>>,
}

impl Transfers {
    pub(super) fn new(stream: Arc<CudaStream>, element_words: usize) -> Self {
        Self { stream, element_words, stages: Spares(Mutex::default()), recent: Spares(Mutex::default()) }
    }

    /// Starts the copy, and returns.
    pub(super) fn upload(&self, row: &[Element]) -> Result<Arc<CudaSlice<u32>>, DriverError> {
        let len = row.len() * self.element_words;
        let mut stage = self.stage(len)?;
        let parts = stage.as_mut_slice()?.par_chunks_mut(self.element_words).zip(row);
        parts.for_each(|(part, element)| part.copy_from_slice(&element.0));
        let oldest = self.recent.oldest_of(ROWS_REUSED);
        let mut buffer = match oldest.and_then(Arc::into_inner).filter(|buffer| buffer.len() == len) {
            Some(buffer) => buffer,
            // SAFETY: the copy fills it.
            None => unsafe { self.stream.alloc(len) }?,
        };
        self.stream.memcpy_htod(&stage, &mut buffer)?;
        self.stages.keep(stage);
        let buffer = Arc::new(buffer);
        self.recent.keep(buffer.clone());
        Ok(buffer)
    }

    /// Leaves no copy on the host, as the driver's own staging would.
    pub(super) fn upload_secret(&self, words: &[u32]) -> Result<CudaSlice<u32>, DriverError> {
        let mut stage = self.stage(words.len())?;
        stage.as_mut_slice()?.copy_from_slice(words);
        let buffer = self.stream.clone_htod(&stage);
        stage.as_mut_slice()?.zeroize();
        buffer
    }

    /// Waits for the kernel that writes the row, and for no later one.
    pub(super) fn download(&self, row: &CudaSlice<u32>) -> Result<Row, DriverError> {
        let mut stage = self.stage(row.len())?;
        self.stream.memcpy_dtoh(row, &mut stage)?;
        let parts = stage.as_slice()?.par_chunks(self.element_words);
        let row: Vec<Element> = parts.map(|part| Element(Words::from(part))).collect();
        self.stages.keep(stage);
        Ok(row.into())
    }

    fn stage(&self, len: usize) -> Result<PinnedHostSlice<u32>, DriverError> {
        let oldest = self.stages.oldest_of(STAGES);
        match oldest.filter(|stage| stage.len() == len) {
            Some(stage) => Ok(stage),
            // SAFETY: every caller writes all of it before reading it.
            None => unsafe { self.stream.context().alloc_pinned_with_flags(len, 0) },
        }
    }
}

impl<T> Spares<T> {
    fn keep(&self, buffer: T) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push_back(buffer);
    }

    /// `None` while there are fewer than `count`.
    fn oldest_of(&self, count: usize) -> Option<T> {
        let mut buffers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (buffers.len() >= count).then(|| buffers.pop_front())?
    }
}
