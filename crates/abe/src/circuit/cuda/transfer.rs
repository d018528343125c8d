//! Copies between the host and the GPU, on a stream of their own so that they overlap the kernels.
//!
//! `cudarc` orders the two streams by each buffer's last write and last read. It remembers only one read,
//! so no buffer here is read on one stream while a read on the other may be pending.

use std::{collections::VecDeque, sync::Arc};

use cudarc::driver::{CudaSlice, CudaStream, DriverError, PinnedHostSlice};
use rayon::prelude::*;
use veilbus_ring::Words;

use crate::{circuit::Row, wide::Element};

/// The host fills one of these while the others are on their way.
const STAGES: usize = 4;
/// So many rows later, the gates that read a row have long finished, and a copy over it need not wait.
const ROWS_REUSED: usize = 16;

pub(super) struct Transfers {
    stream: Arc<CudaStream>,
    element_words: usize,
    /// Page-locked, because a copy from other memory holds the host up.
    stages: VecDeque<PinnedHostSlice<u32>>,
    /// Freeing a row would make this stream wait for the kernels that read it.
    recent: VecDeque<Arc<CudaSlice<u32>>>,
}

impl Transfers {
    pub(super) fn new(stream: Arc<CudaStream>, element_words: usize) -> Self {
        Self { stream, element_words, stages: VecDeque::new(), recent: VecDeque::new() }
    }

    /// Starts the copy, and returns.
    pub(super) fn upload(&mut self, row: &[Element]) -> Result<Arc<CudaSlice<u32>>, DriverError> {
        let len = row.len() * self.element_words;
        let mut stage = self.stage(len)?;
        let parts = stage.as_mut_slice()?.par_chunks_mut(self.element_words).zip(row);
        parts.for_each(|(part, element)| part.copy_from_slice(&element.0));
        let oldest = (self.recent.len() == ROWS_REUSED).then(|| self.recent.pop_front()).flatten();
        let mut buffer = match oldest.and_then(Arc::into_inner).filter(|buffer| buffer.len() == len) {
            Some(buffer) => buffer,
            // SAFETY: the copy fills it.
            None => unsafe { self.stream.alloc(len) }?,
        };
        self.stream.memcpy_htod(&stage, &mut buffer)?;
        self.stages.push_back(stage);
        Ok(self.recent.push_back_mut(Arc::new(buffer)).clone())
    }

    /// Waits for the kernel that writes the row, and for no later one.
    pub(super) fn download(&mut self, row: &CudaSlice<u32>) -> Result<Row, DriverError> {
        let mut stage = self.stage(row.len())?;
        self.stream.memcpy_dtoh(row, &mut stage)?;
        let parts = stage.as_slice()?.par_chunks(self.element_words);
        let row: Vec<Element> = parts.map(|part| Element(Words::from(part))).collect();
        self.stages.push_back(stage);
        Ok(row.into())
    }

    fn stage(&mut self, len: usize) -> Result<PinnedHostSlice<u32>, DriverError> {
        let oldest = (self.stages.len() == STAGES).then(|| self.stages.pop_front()).flatten();
        match oldest.filter(|stage| stage.len() == len) {
            Some(stage) => Ok(stage),
            // SAFETY: both callers write all of it before they read it.
            None => unsafe { self.stream.context().alloc_pinned_with_flags(len, 0) },
        }
    }
}
