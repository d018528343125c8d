//! The checksum that every record carries.

use veilbus_envelope::{Result, error};

/// CRC-32 over a record and the numbers that place it.
pub fn checksum(place: &[u64], parts: &[&[u8]]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    for number in place {
        crc.update(&number.to_le_bytes());
    }
    for part in parts {
        crc.update(part);
    }
    crc.finalize()
}

/// The checksum of what has the checksum `head`, followed by `body`.
pub fn extend(head: u32, body: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(head);
    crc.update(body);
    crc.finalize()
}

/// Like [`extend`], for a body of which only the checksum and the length are at hand.
pub fn join(head: u32, body: u32, body_bytes: u64) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(head);
    crc.combine(&crc32fast::Hasher::new_with_initial_len(body, body_bytes));
    crc.finalize()
}

/// A batch's attributes count as one more of the numbers that place it.
pub fn batch_place(place: [u64; 5], attributes: Option<u64>) -> Vec<u64> {
    place.into_iter().chain(attributes).collect()
}

pub fn verify(noun: &str, stored: u32, place: &[u64], parts: &[&[u8]]) -> Result<()> {
    if stored == checksum(place, parts) {
        return Ok(());
    }
    Err(error!(Tampered: Damaged, "the broker's copy of the {noun} is damaged: its checksum is wrong"))
}
