//! Telling a damaged write-ahead log from one that a crash cut short.
//!
//! SQLite takes the first frame with a wrong checksum for the end of the log, and drops every later commit in
//! silence. But a crash can tear only the last transaction: the next is written once that one is synced. The layout
//! is in section 4 of <https://sqlite.org/fileformat2.html>.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
};

use veilbus_envelope::{Context, Result, error};

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
const PAGE_BYTES_MAX: usize = 1 << 16;

/// Where the damage begins, and the header of the log that has it.
type Damage = (usize, [u8; HEADER_BYTES]);

/// Call it before the database is opened, since closing that deletes the log.
pub fn check(log: &Path) -> Result<()> {
    let look = || match File::open(log).and_then(|file| find_damage(BufReader::new(file))) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => {
            Ok(None)
        }
        found => found.context(format_args!("cannot read {}", log.display())),
    };
    // A frame that another process was just writing is whole at the second look.
    match look()? {
        Some(damage @ (offset, _)) if look()? == Some(damage) => {
            let log = log.display();
            Err(error!(Tampered, "{log} is damaged after byte {offset}, and has later changes").with_hint(
                format!("restore this home from a backup, or give those changes up with `truncate -s {offset} {log}`"),
            ))
        }
        _ => Ok(()),
    }
}

/// A log that ends without damage may also give `UnexpectedEof`.
fn find_damage(mut log: impl Read) -> io::Result<Option<Damage>> {
    let mut header = [0; HEADER_BYTES];
    log.read_exact(&mut header)?;
    let (is_big_endian, page_bytes) = (header[3] & 1 == 1, word(&header[8..], true) as usize);
    let mut before = stored_sums(&header);
    if sums([0; 2], &header[..24], is_big_endian) != before || page_bytes > PAGE_BYTES_MAX {
        // The header is synced before any frame is written.
        log.read_exact(&mut [0; FRAME_HEADER_BYTES])?;
        return Ok(Some((0, header)));
    }
    let mut frame = vec![0; FRAME_HEADER_BYTES + page_bytes];
    let (mut offset, mut first_bad, mut follows_late_commit) = (HEADER_BYTES, None, false);
    loop {
        log.read_exact(&mut frame)?;
        let (own, page) = frame.split_at(FRAME_HEADER_BYTES);
        // Frames from before the log was last restarted have other salts.
        let is_sound = own[8..16] == header[16..24]
            && sums(sums(before, &own[..8], is_big_endian), page, is_big_endian) == stored_sums(own);
        if is_sound && follows_late_commit {
            return Ok(first_bad.map(|offset| (offset, header)));
        }
        first_bad = first_bad.or((!is_sound).then_some(offset));
        follows_late_commit = is_sound && first_bad.is_some() && own[4..8] != [0; 4];
        (before, offset) = (stored_sums(own), offset + frame.len());
    }
}

/// A header ends with the checksum of all that comes before, its frame's page included.
fn stored_sums(header: &[u8]) -> [u32; 2] {
    [8, 4].map(|back| word(&header[header.len() - back..], true))
}

fn sums(start: [u32; 2], bytes: &[u8], is_big_endian: bool) -> [u32; 2] {
    bytes.as_chunks::<8>().0.iter().fold(start, |[first, second], pair| {
        let first = first.wrapping_add(word(pair, is_big_endian)).wrapping_add(second);
        [first, second.wrapping_add(word(&pair[4..], is_big_endian)).wrapping_add(first)]
    })
}

fn word(bytes: &[u8], is_big_endian: bool) -> u32 {
    let word = [bytes[0], bytes[1], bytes[2], bytes[3]];
    if is_big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
}
