//! The keys, and the encryption of a reading.

use rand_core::CryptoRng;
use veilbus_ring::Poly;

use super::{Params, encoding};
use crate::{
    Error,
    leveled::{Public, Rows, Secret, SwitchKey},
    seed::draw_seed,
    wire::Kind,
};

/// Opens deliveries, and makes the other keys. It is wiped on drop and left out of `Debug`.
#[derive(Clone)]
pub struct SecretKey {
    pub(super) params: Params,
    pub(super) secret: Secret,
}

/// Encrypts readings, and prepares their sums for re-encryption.
#[derive(Clone)]
pub struct PublicKey {
    pub(super) params: Params,
    pub(super) public: Public,
}

/// Re-encrypts from a source key to a target key at any hop, and opens nothing by itself.
///
/// With the target's secret key it gives away the source's, so keep it from the target.
#[derive(Clone)]
pub struct ReKey {
    pub(super) params: Params,
    pub(super) key: SwitchKey,
}

/// Turns a sum of products back into an ordinary ciphertext. It is an encryption of `s²` under `s`.
#[derive(Clone)]
pub struct RelinKey {
    pub(super) params: Params,
    pub(super) key: SwitchKey,
}

impl SecretKey {
    /// The key for a secret, uniformly random seed. Every release derives the same one, and one seed
    /// gives unrelated keys in different parameter sets.
    pub fn from_seed(params: &Params, seed: &[u8; 32]) -> Self {
        Self { params: params.clone(), secret: Secret::from_seed(params.chain(), seed) }
    }

    /// The matching public key, which is the same every time.
    pub fn public_key(&self) -> PublicKey {
        PublicKey { params: self.params.clone(), public: self.secret.public(self.params.chain()) }
    }

    /// Makes the key that re-encrypts from this key to `target`.
    pub fn rekey(&self, target: &PublicKey, rng: &mut impl CryptoRng) -> Result<ReKey, Error> {
        let params = &self.params;
        params.check_same(&target.params)?;
        let key =
            SwitchKey::to_public(params.chain(), params.spec().rekey, &self.secret, &target.public, rng);
        Ok(ReKey { params: params.clone(), key })
    }

    /// Makes the key that the first hop needs in a set with products. Other sets have none.
    pub fn relinearisation_key(&self, rng: &mut impl CryptoRng) -> Option<RelinKey> {
        let (params, s) = (&self.params, &self.secret.s);
        params.spec().shape.multiplies().then(|| RelinKey {
            params: params.clone(),
            key: SwitchKey::to_secret(params.chain(), params.spec().relin, &(s * s), &self.secret, rng),
        })
    }
}

impl PublicKey {
    /// Encrypts one reading, for [`Sum::add_reading`](super::Sum::add_reading).
    pub fn encrypt(&self, entries: &[i64], rng: &mut impl CryptoRng) -> Result<Vec<u8>, Error> {
        let (params, seed) = (&self.params, draw_seed(rng));
        let (chain, layout, ring) = (params.chain(), params.layout(), params.fresh());
        if entries.len() != params.entries() {
            return Err(Error::InvalidPlaintext("a reading needs exactly the entries of its parameter set"));
        }
        let row = encoding::encode(ring, &layout.scales, entries.iter().map(|&entry| entry.into()));
        let mut out = chain.start(Kind::Reading, params.reading_bytes());
        if params.spec().shape.multiplies() {
            let mut message = Poly::zero(ring);
            for (index, (_, limb)) in message.limbs_mut().enumerate() {
                layout.inputs.iter().zip(row.limb(index)).for_each(|(&position, &x)| limb[position] = x);
            }
            self.public.encrypt(chain, message, &seed).iter().for_each(|half| half.pack(&mut out));
        } else {
            let mut pair = self.public.encrypt_zero(chain, ring.limbs(), &layout.inputs, &seed);
            pair.c0 += &row;
            pair.write(layout.inputs.len(), &mut out);
        }
        Ok(out)
    }

    /// A header, the seed of `a`, and `b`.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.public.to_bytes(self.params.chain())
    }

    /// Reads what [`Self::to_bytes`] wrote under `params`.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        Ok(Self { params: params.clone(), public: Public::from_bytes(params.chain(), bytes)? })
    }
}

impl ReKey {
    /// A header, and two polynomials for each digit.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.key.to_bytes(self.params.chain(), Kind::ReKey)
    }

    /// Reads what [`Self::to_bytes`] wrote under `params`.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = params.chain().open(bytes, Kind::ReKey)?;
        let key = SwitchKey::read(&mut reader, params.chain(), params.spec().rekey, Rows::Public)?;
        reader.finish().map(|()| Self { params: params.clone(), key })
    }
}

impl RelinKey {
    /// A header, a seed, and a polynomial for each digit.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.key.to_bytes(self.params.chain(), Kind::RelinKey)
    }

    /// Reads what [`Self::to_bytes`] wrote under `params`.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = params.chain().open(bytes, Kind::RelinKey)?;
        let key = SwitchKey::read(&mut reader, params.chain(), params.spec().relin, Rows::Secret)?;
        reader.finish().map(|()| Self { params: params.clone(), key })
    }
}
