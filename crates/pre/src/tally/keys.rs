//! The keys, and the encryption of a reading.

use veilbus_ring::Poly;

use super::{Params, encoding};

crate::leveled::key_types!();

impl SecretKey {
    /// Makes the key that the first hop needs in a set with products. Other sets have none.
    pub fn relinearisation_key(&self, rng: &mut impl CryptoRng) -> Option<RelinKey> {
        self.params.spec().shape.multiplies().then(|| self.encrypt_square(rng))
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
}
