//! The body of a batch or a chunk, which lies in its row or in a segment.
//!
//! A working copy and a backup keep every body in its row. The embedded store keeps there only the small ones.

use bytes::Bytes;
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Result, batch::RECORD_BYTES_MAX};

use crate::{
    checksum,
    files::{Location, Segments},
};

/// A body that is smaller stays in its row, since the row is not much smaller without it.
pub const PACKED_BYTES_MIN: usize = 1 << 10;
/// The columns that [`Body::from_row`] reads.
pub const BODY_COLUMNS: &str = "body, segment, position, length";

/// A body that has gone to a segment ahead of its change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub location: Location,
    /// The CRC-32 of the body alone.
    pub checksum: u32,
}

/// A body that is about to get its row.
#[derive(Clone, Copy)]
pub enum NewBody<'a> {
    InRow(&'a [u8]),
    Staged(Staged),
}

impl<'a> NewBody<'a> {
    /// `in_change` is what the change holds, which is empty if the body is `staged`.
    pub fn of(in_change: &'a [u8], staged: Option<Staged>) -> Self {
        staged.map_or(Self::InRow(in_change), Self::Staged)
    }

    pub fn length(self) -> u64 {
        match self {
            Self::InRow(body) => body.len() as u64,
            Self::Staged(staged) => staged.location.length,
        }
    }

    /// The checksum of a row whose other fields have the checksum `head`.
    pub fn checksum(self, head: u32) -> u32 {
        match self {
            Self::InRow(body) => checksum::extend(head, body),
            Self::Staged(staged) => checksum::join(head, staged.checksum, staged.location.length),
        }
    }

    pub fn in_row(self) -> &'a [u8] {
        match self {
            Self::InRow(body) => body,
            Self::Staged(_) => &[],
        }
    }

    pub fn location(self) -> Option<Location> {
        match self {
            Self::InRow(_) => None,
            Self::Staged(staged) => Some(staged.location),
        }
    }

    /// How much of the row will move to a segment.
    pub fn unpacked_bytes(self) -> usize {
        let bytes = self.in_row().len();
        if bytes >= PACKED_BYTES_MIN { bytes } else { 0 }
    }
}

/// A body as its row has it. Nothing has been checked.
#[derive(Clone)]
pub enum Body {
    InRow(Bytes),
    InSegment(Location),
}

impl Body {
    /// Reads [`BODY_COLUMNS`], which start at the row's column `first`.
    pub fn from_row(row: &Row, first: usize) -> rusqlite::Result<Self> {
        let Some(segment) = row.get(first + 1)? else {
            return Ok(Self::InRow(row.get::<_, Vec<u8>>(first)?.into()));
        };
        let position = row.get::<_, u32>(first + 2)?.into();
        // A damaged length must not size a buffer.
        let length = row.get::<_, u64>(first + 3)?.min(RECORD_BYTES_MAX as u64);
        Ok(Self::InSegment(Location { segment, position, length }))
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::InRow(body) => body.len() as u64,
            Self::InSegment(location) => location.length,
        }
    }

    /// The bytes, if no disk is needed for them.
    pub fn at_hand(&self, segments: Option<&Segments>) -> Option<Bytes> {
        match (self, segments) {
            (Self::InRow(body), _) => Some(body.clone()),
            (Self::InSegment(location), Some(segments)) => segments.cached(location),
            (Self::InSegment(_), None) => Some(Bytes::new()),
        }
    }

    /// The bytes, which are empty if they are lost.
    pub fn load(&self, segments: Option<&Segments>) -> Result<Bytes> {
        match (self, segments) {
            (Self::InSegment(location), Some(segments)) => segments.read(location),
            _ => Ok(self.at_hand(None).unwrap_or_default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_does_not_depend_on_where_the_body_lies() {
        for length in [0, 1, 4096, 300_001] {
            let body: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let location = Location { segment: 1, position: 2, length };
            let staged = Staged { location, checksum: crc32fast::hash(&body) };
            let head = checksum::checksum(&[3, 4], &[b"publisher"]);
            let whole = checksum::checksum(&[3, 4], &[b"publisher", &body]);
            assert_eq!(NewBody::InRow(&body).checksum(head), whole);
            assert_eq!(NewBody::Staged(staged).checksum(head), whole);
        }
    }
}
