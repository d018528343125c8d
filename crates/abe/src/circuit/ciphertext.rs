//! Ciphertexts, before and after evaluation, and their bytes.

use super::{Params, Row};
use crate::{
    Error,
    wide::Element,
    wire::{self, Kind},
};

/// A message, encrypted under attributes that anyone can read.
#[derive(Clone, PartialEq, Eq)]
pub struct Ciphertext {
    pub(super) params: Params,
    pub(super) attributes: Vec<bool>,
    /// One for each [row of the public key](super::PublicKey::row).
    pub(super) rows: Vec<Row>,
    /// `c_1`.
    pub(super) message: Element,
}

/// A ciphertext for the keys of one circuit. Its size does not depend on the number of attributes.
#[derive(Clone, PartialEq, Eq)]
pub struct Evaluated {
    pub(super) params: Params,
    /// `C_A`.
    pub(super) a: Row,
    /// `C_f`.
    pub(super) output: Row,
    pub(super) message: Element,
}

impl Ciphertext {
    /// The attributes.
    pub fn attributes(&self) -> &[bool] {
        &self.attributes
    }

    /// A byte for each attribute, the rows, and `c_1`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let attributes: Vec<u8> = self.attributes.iter().map(|&set| set.into()).collect();
        let elements = self.rows.iter().flat_map(|row| row.iter()).chain([&self.message]);
        write_elements(&self.params, Kind::Ciphertext, &attributes, elements)
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let count = params.spec().attributes;
        let (attributes, rows, message) = read_rows(params, Kind::Ciphertext, bytes, count, count + 2)?;
        let attribute =
            |byte: &u8| bool::try_from(*byte).map_err(|_| Error::Malformed("an attribute is not a bit"));
        let attributes = attributes.iter().map(attribute).collect::<Result<_, _>>()?;
        Ok(Self { params: params.clone(), attributes, rows, message })
    }

    pub(super) fn evaluated(&self, output: Row) -> Evaluated {
        Evaluated {
            params: self.params.clone(),
            a: self.rows[0].clone(),
            output,
            message: self.message.clone(),
        }
    }
}

impl Evaluated {
    /// `C_A`, `C_f` and `c_1`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let elements = self.a.iter().chain(self.output.iter()).chain([&self.message]);
        write_elements(&self.params, Kind::Evaluated, &[], elements)
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let (_, rows, message) = read_rows(params, Kind::Evaluated, bytes, 0, 2)?;
        Ok(Self { params: params.clone(), a: rows[0].clone(), output: rows[1].clone(), message })
    }
}

crate::opaque_debug!(Ciphertext, Evaluated);

pub(super) fn write_elements<'a>(
    params: &Params,
    kind: Kind,
    prefix: &[u8],
    elements: impl Iterator<Item = &'a Element>,
) -> Vec<u8> {
    let mut out = wire::start(kind, &params.name(), 0);
    out.extend_from_slice(prefix);
    elements.for_each(|element| params.shape().pack(element, &mut out));
    out
}

pub(super) fn read_elements<'a>(
    params: &Params,
    kind: Kind,
    bytes: &'a [u8],
    prefix_bytes: usize,
    count: usize,
) -> Result<(&'a [u8], Vec<Element>), Error> {
    let shape = params.shape();
    let body = wire::open_exact(bytes, kind, &params.name(), prefix_bytes + count * shape.packed_bytes())?;
    let (prefix, packed) = body.split_at(prefix_bytes);
    let elements = packed.chunks_exact(shape.packed_bytes()).map(|bytes| shape.unpack(bytes));
    Ok((prefix, elements.collect::<Result<_, _>>()?))
}

/// A prefix, rows, and one more element.
fn read_rows<'a>(
    params: &Params,
    kind: Kind,
    bytes: &'a [u8],
    prefix_bytes: usize,
    count: usize,
) -> Result<(&'a [u8], Vec<Row>, Element), Error> {
    let len = params.spec().row_len();
    let (prefix, elements) = read_elements(params, kind, bytes, prefix_bytes, count * len + 1)?;
    let mut elements = elements.into_iter();
    let rows = (0..count).map(|_| elements.by_ref().take(len).collect()).collect();
    Ok((prefix, rows, elements.next().ok_or(wire::WRONG_LENGTH)?))
}
