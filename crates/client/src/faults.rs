//! Faults that more than one way of reading can find.

use veilbus_envelope::{Error, Name, error};

pub fn replayed(publisher: &Name) -> Error {
    error!(Tampered, "the batch was replayed or reordered: {publisher}'s run is past it")
}

pub fn gap(publisher: &Name, missing: u64, seq: u64) -> Error {
    error!(Tampered, "there is a gap in {publisher}'s run: {missing} missing before message {seq}")
}

pub fn false_expiry() -> Error {
    error!(Tampered, "the broker claims expiry, but this topic has no retention")
}
