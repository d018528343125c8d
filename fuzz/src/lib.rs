//! What each parser must do with bad input, written once for `tests/parsers.rs` and for `scripts/fuzz`.
//!
//! No [`Parser`] may panic, or hold memory out of proportion to its input. Each adds what it knows: a lattice
//! object must encode back to the very bytes that were accepted, a signed one must say what was signed, and
//! what was accepted must be usable.
//!
//! Where a signature or checksum stands before a parser, the input is what it covers, and is signed here. A
//! publisher or another zone can sign anything.

mod languages;
mod members;
mod memory;
mod mqtt_packets;
mod records;
mod schemes;
mod statements;
mod streams;
mod users;
mod wal;
mod write_ahead;
mod zone;

use serde::de::DeserializeOwned;
use veilbus_envelope::codec::{self, Object};

/// Every target's name, and what builds its parsers.
#[allow(clippy::type_complexity)]
pub const TARGETS: &[(&str, fn() -> Vec<Parser>)] = &[
    ("parameters", schemes::parameter_sets),
    ("pre", schemes::proxy_re_encryption),
    ("checked", schemes::checked_delivery),
    ("homomorphic", schemes::homomorphic),
    ("nev", schemes::nev),
    ("abe", schemes::abe),
    ("members", members::parsers),
    ("statements", statements::chains),
    ("links", statements::links),
    ("records", records::parsers),
    ("streams", streams::parsers),
    ("mqtt-packets", mqtt_packets::parsers),
    ("policies", languages::policies),
    ("tables", languages::tables),
    ("words", languages::words),
    ("users", users::parsers),
    ("wal", wal::parsers),
    ("write-ahead", write_ahead::parsers),
];

/// A parser with its properties, and inputs that it accepts.
pub struct Parser {
    /// What it reads.
    pub name: String,
    /// Where mutation starts.
    pub samples: Vec<Vec<u8>>,
    read: Read,
    fixed_bytes_max: usize,
}

/// Says whether the bytes were accepted, and panics if a property does not hold.
type Read = Box<dyn Fn(&[u8]) -> bool>;

/// A string or a vector of two bytes on the wire takes tens of bytes in memory, and vectors double.
const GROWTH_MAX: usize = 128;
/// Room for a parameter set's tables. Those of the largest ring take a quarter of it.
const TABLES_BYTES_MAX: usize = 256 << 20;

impl Parser {
    /// Whether the parser accepts `bytes`.
    ///
    /// # Panics
    /// If it breaks a property.
    pub fn check(&self, bytes: &[u8]) -> bool {
        let (accepted, peak) = memory::peak_bytes(|| (self.read)(bytes));
        let limit = self.fixed_bytes_max + GROWTH_MAX * bytes.len();
        assert!(peak <= limit, "{}: {} bytes of input took {peak} of memory", self.name, bytes.len());
        accepted
    }

    fn new(
        name: impl Into<String>,
        samples: impl IntoIterator<Item: AsRef<[u8]>>,
        read: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        let samples = samples.into_iter().map(|sample| sample.as_ref().to_vec()).collect();
        Self { name: name.into(), samples, read: Box::new(read), fixed_bytes_max: 8 << 20 }
    }

    /// For a format with one encoding of each value. `recode` parses, and encodes what it got.
    fn canonical<B: AsRef<[u8]>, E>(
        name: impl Into<String>,
        samples: impl IntoIterator<Item: AsRef<[u8]>>,
        recode: impl Fn(&[u8]) -> Result<B, E> + 'static,
    ) -> Self {
        Self::new(name, samples, move |bytes| {
            let Ok(again) = recode(bytes) else { return false };
            assert!(again.as_ref() == bytes, "a second encoding of a value was accepted");
            true
        })
    }

    /// For text. Bytes that are not UTF-8 arrive as U+FFFD, as they do from a file.
    fn text(
        name: impl Into<String>,
        samples: impl IntoIterator<Item: AsRef<[u8]>>,
        read: impl Fn(&str) -> bool + 'static,
    ) -> Self {
        Self::new(name, samples, move |bytes| read(&String::from_utf8_lossy(bytes)))
    }

    /// Lets the parser take so much memory whatever the length of its input.
    fn taking(self, fixed_bytes_max: usize) -> Self {
        Self { fixed_bytes_max, ..self }
    }
}

/// Postcard reads an integer with needless zeros, so an object's bytes are not canonical. But what was read
/// must survive being written.
fn assert_stable<T: Object + DeserializeOwned>(object: &T) {
    let bytes = codec::encode(object);
    let again = codec::decode::<T>(&bytes).expect("what was read cannot be read again");
    assert!(codec::encode(&again) == bytes, "the {} changed on being written and read", T::NOUN);
}
