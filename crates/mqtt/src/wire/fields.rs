//! MQTT's data types, read from the front of a packet. Each method is told what to call its field in a refusal.

use std::num::NonZeroU16;

use bytes::{Buf, Bytes};
use bytestring::ByteString;
use rmqtt_codec::v5::DisconnectReasonCode as Code;

use super::{Refusal, limits::ITEMS_MAX};

/// The part of a packet that has yet to be read.
pub struct Fields(pub Bytes);

/// A Variable Byte Integer.
#[derive(Clone, Copy)]
pub struct Varint {
    pub value: u32,
    pub bytes: usize,
    is_minimal: bool,
}

impl Fields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn end(&self, packet: &str) -> Result<(), Refusal> {
        if self.is_empty() {
            return Ok(());
        }
        Err(Refusal::malformed(format!("{packet} has bytes after its last field")))
    }

    pub fn u8(&mut self, what: &str) -> Result<u8, Refusal> {
        self.0.try_get_u8().map_err(|_| cut_short(what))
    }

    pub fn u16(&mut self, what: &str) -> Result<u16, Refusal> {
        self.0.try_get_u16().map_err(|_| cut_short(what))
    }

    pub fn u32(&mut self, what: &str) -> Result<u32, Refusal> {
        self.0.try_get_u32().map_err(|_| cut_short(what))
    }

    pub fn flag(&mut self, what: &str) -> Result<bool, Refusal> {
        match self.u8(what)? {
            0 => Ok(false),
            1 => Ok(true),
            other => Err(Refusal::forbidden(format!("{what} is {other}, and must be 0 or 1"))),
        }
    }

    pub fn varint(&mut self, what: &str) -> Result<u32, Refusal> {
        let varint = Varint::peek(&self.0, what)?.ok_or_else(|| cut_short(what))?;
        varint.check_minimal(what)?;
        self.0.advance(varint.bytes);
        Ok(varint.value)
    }

    pub fn packet_id(&mut self) -> Result<NonZeroU16, Refusal> {
        let what = "the packet identifier";
        NonZeroU16::new(self.u16(what)?).ok_or_else(|| zero(what))
    }

    pub fn take(&mut self, bytes: usize, what: &str) -> Result<Bytes, Refusal> {
        if bytes > self.0.len() {
            return Err(cut_short(what));
        }
        Ok(self.0.split_to(bytes))
    }

    pub fn binary(&mut self, what: &str) -> Result<Bytes, Refusal> {
        let bytes = self.u16(what)?;
        self.take(bytes.into(), what)
    }

    pub fn text(&mut self, what: &str) -> Result<ByteString, Refusal> {
        let bytes = self.binary(what)?;
        if bytes.contains(&0) {
            return Err(Refusal::malformed(format!("{what} contains U+0000")));
        }
        ByteString::try_from(bytes).map_err(|_| Refusal::malformed(format!("{what} is not UTF-8")))
    }

    /// A topic name, which may be empty.
    pub fn name(&mut self, what: &str) -> Result<ByteString, Refusal> {
        let name = self.text(what)?;
        if name.bytes().any(|byte| matches!(byte, b'+' | b'#')) {
            return Err(Refusal::forbidden(format!("{what} contains a wildcard, + or #")));
        }
        Ok(name)
    }
}

impl Varint {
    /// The integer at the start of `bytes`, or `None` if it goes on past their end.
    pub fn peek(bytes: &[u8], what: &str) -> Result<Option<Self>, Refusal> {
        let mut value = 0;
        for index in 0..4 {
            let Some(&byte) = bytes.get(index) else { return Ok(None) };
            value |= u32::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                return Ok(Some(Self { value, bytes: index + 1, is_minimal: byte != 0 || index == 0 }));
            }
        }
        Err(Refusal::malformed(format!("{what} takes more than four bytes")))
    }

    pub fn check_minimal(self, what: &str) -> Result<(), Refusal> {
        if self.is_minimal {
            return Ok(());
        }
        Err(Refusal::malformed(format!("{what} takes more bytes than its value needs")))
    }
}

/// Adds to a list whose length the client chooses.
pub fn push_bounded<T>(list: &mut Vec<T>, item: T, plural: &str) -> Result<(), Refusal> {
    if list.len() == ITEMS_MAX {
        return Err(Refusal::new(Code::QuotaExceeded, format!("a packet may have {ITEMS_MAX} {plural}")));
    }
    list.push(item);
    Ok(())
}

#[cold]
pub fn zero(what: &str) -> Refusal {
    Refusal::forbidden(format!("{what} must not be 0"))
}

#[cold]
fn cut_short(what: &str) -> Refusal {
    Refusal::malformed(format!("{what} is missing or cut short"))
}
