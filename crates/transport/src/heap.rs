//! Keeping the memory of batches in the heap between one use and the next.

use std::{hint::black_box, sync::Once};

/// The heap then keeps up to twice this much free memory, which is about what a stream has in flight.
const BLOCK_BYTES: usize = 8 << 20;

/// Keeps glibc from giving each batch's buffers back to the kernel, and faulting them in again for the next, which
/// costs more than sealing them. Its limit for that follows the largest block that has been freed (`mallopt(3)`, on
/// `M_MMAP_THRESHOLD`), so this frees one, untouched. Other allocators take no notice.
pub fn keep_buffers() {
    static FREED: Once = Once::new();
    FREED.call_once(|| drop(black_box(Vec::<u8>::with_capacity(BLOCK_BYTES))));
}
