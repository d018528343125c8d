//! Ciphertexts and their stored form.

use std::fmt;

use veilbus_ring::{Coeff, Poly, Words, pack};

use super::Params;
use crate::{
    Error,
    wire::{self, Kind, Reader},
};

/// An encrypted message: fresh, forwarded or delivered.
#[derive(Clone, PartialEq, Eq)]
pub struct Ciphertext {
    pub(super) params: Params,
    pub(super) body: Body,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Body {
    /// With at least one hop left, over the primes that its next hop takes.
    Live { hops_left: u32, pair: Pair },
    /// Rounded to the set's delivered widths.
    Delivered { c0: Words, c1: Words },
}

/// `c0 + c1·s` is the scaled message plus noise. `c0` has only the coefficients that carry the message.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Pair {
    pub(super) c0: Poly<Coeff>,
    pub(super) c1: Poly<Coeff>,
}

impl Ciphertext {
    /// How often it can still be re-encrypted; zero once it is delivered.
    pub fn hops_left(&self) -> u32 {
        match self.body {
            Body::Live { hops_left, .. } => hops_left,
            Body::Delivered { .. } => 0,
        }
    }

    /// A header, the hops left, `c0` and `c1`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let sizes = self.params.sizes();
        let capacity = if self.hops_left() == 0 { sizes.delivered } else { sizes.fresh };
        let mut out = wire::start(Kind::Ciphertext, self.params.id(), capacity);
        out.extend(self.hops_left().to_le_bytes());
        match &self.body {
            Body::Live { pair, .. } => {
                pair.c0.pack(&mut out);
                pair.c1.pack(&mut out);
            }
            Body::Delivered { c0, c1 } => {
                let [c0_bits, c1_bits] = self.params.spec().delivered_bits;
                pack(c0, c0_bits, &mut out);
                pack(c1, c1_bits, &mut out);
            }
        }
        out
    }

    /// Reads what [`Self::to_bytes`] wrote under `params`.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let (mut reader, spec) = (Reader::open(bytes, Kind::Ciphertext, params.id())?, params.spec());
        let body = match reader.u32()? {
            0 => {
                let [c0_bits, c1_bits] = spec.delivered_bits;
                Body::Delivered {
                    c0: reader.packed(c0_bits, spec.slots)?,
                    c1: reader.packed(c1_bits, spec.degree)?,
                }
            }
            hops_left if hops_left <= spec.hops => {
                let ring = &params.tables().level(spec.hop(spec.hops - hops_left).input_limbs).ring;
                let pair = Pair { c0: reader.poly(&ring.subring(spec.slots))?, c1: reader.poly(ring)? };
                Body::Live { hops_left, pair }
            }
            _ => return Err(Error::Malformed("they claim more hops than the parameter set has")),
        };
        reader.finish().map(|()| Self { params: params.clone(), body })
    }
}

impl fmt::Debug for Ciphertext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Ciphertext");
        fields.field("params", &self.params).field("hops_left", &self.hops_left()).finish_non_exhaustive()
    }
}
