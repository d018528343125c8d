//! The byte format, one coefficient at a time and with no regard for speed. It shares no code with the crate.

use sha3::{Digest, Sha3_256};
use shake::{ExtendableOutput, Shake256};
use veilbus_nev::ParameterSet;

pub const Q: i64 = 769;

/// Coefficients, or NTT values in the order of the encoding.
pub type Values = Vec<i64>;

pub struct Model {
    id: u8,
    prime: bool,
    pub n: usize,
}

pub struct Secrets {
    pub z: Vec<u8>,
    pub f: Values,
    pub g: Values,
}

impl Model {
    pub fn of<P: ParameterSet>() -> Self {
        let names = ["NEV-512", "NEV-1024", "NEV'-512", "NEV'-1024"];
        let index = names.iter().position(|&name| name == P::NAME).unwrap();
        Self { id: index as u8 + 1, prime: index >= 2, n: 512 << (index % 2) }
    }

    /// Those of the first attempt, which a random seed all but never gets past.
    pub fn secrets(&self, seed: &[u8]) -> Secrets {
        let stream = self.stream(0, seed);
        let small = self.binomial(&stream[32..]);
        let f = if self.prime {
            (0..self.n).map(|i| small[i] + if i % 256 == 0 { 385 } else { 0 }).collect()
        } else {
            let mut v = vec![0; self.n];
            (v[0], v[256]) = (1, -1);
            let mut f = self.multiply(&v, &small);
            f[0] += 1;
            f
        };
        Secrets { z: stream[..32].to_vec(), f, g: self.binomial(&stream[32 + self.n / 4..]) }
    }

    /// The ciphertext and the shared key.
    pub fn encapsulate(&self, h: &[i64], message: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let hash = Sha3_256::digest([self.prefix(1, 0), encode(&self.transform(h))].concat());
        self.encrypt(2, h, message, &hash)
    }

    pub fn encrypt(&self, purpose: u8, h: &[i64], message: &[u8], salt: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let stream = self.stream(purpose, &[message, salt].concat());
        let (r, rest) = (self.binomial(&stream[32..]), &stream[32 + self.n / 4..]);
        let e = if self.prime {
            let shares = &rest[..self.n / 4 - 32];
            let last = (0..32).map(|i| shares.chunks(32).fold(message[i], |sum, share| sum ^ share[i]));
            self.binomial(&shares.iter().copied().chain(last).collect::<Vec<_>>())
        } else {
            (0..self.n)
                .map(|i| ternary(&rest[i / 256 * 96..], i % 256) + 385 * entry(message, i % 256))
                .collect()
        };
        let c: Values = self.multiply(h, &r).iter().zip(e).map(|(product, e)| product + e).collect();
        (encode(&self.transform(&c)), stream[..32].to_vec())
    }

    pub fn decrypt(&self, f: &[i64], c: &[i64]) -> [u8; 32] {
        let (w, mut message) = (self.multiply(f, c), [0; 32]);
        for j in 0..256 {
            let distance: i64 = w[j..].iter().step_by(256).map(|w| ((w - 1).rem_euclid(Q) - 384).abs()).sum();
            message[2 * (j % 16) + j / 128] |= u8::from(distance < 192 * self.n as i64 / 256) << (j / 16 % 8);
        }
        message
    }

    pub fn rejection_key(&self, z: &[u8], ciphertext: &[u8]) -> [u8; 32] {
        shake(&[&self.prefix(3, 0), z, ciphertext].concat())
    }

    pub fn multiply(&self, a: &[i64], b: &[i64]) -> Values {
        let term = |t: usize, i: usize| if i <= t { a[i] * b[t - i] } else { -a[i] * b[self.n + t - i] };
        (0..self.n).map(|t| (0..self.n).map(|i| term(t, i)).sum::<i64>().rem_euclid(Q)).collect()
    }

    pub fn transform(&self, a: &[i64]) -> Values {
        let (d, mut values) = (self.n / 128, vec![0; self.n]);
        for slot in 0..128 {
            let zeta = zeta(slot);
            for t in 0..d {
                values[self.position(slot, t)] =
                    a[t..].iter().step_by(d).rfold(0, |sum, a| (sum * zeta + a).rem_euclid(Q));
            }
        }
        values
    }

    pub fn interpolate(&self, values: &[i64]) -> Values {
        let (d, mut a) = (self.n / 128, vec![0; self.n]);
        for slot in 0..128 {
            let (mut weight, over_zeta) = (power(128, 767), power(zeta(slot), 767));
            for piece in a.chunks_mut(d) {
                for (t, a) in piece.iter_mut().enumerate() {
                    *a = (*a + weight * values[self.position(slot, t)]) % Q;
                }
                weight = weight * over_zeta % Q;
            }
        }
        a
    }

    fn position(&self, slot: usize, t: usize) -> usize {
        16 * (self.n / 128 * (slot / 16) + t) + slot % 16
    }

    fn prefix(&self, purpose: u8, block: u8) -> Vec<u8> {
        [*b"NEV1", [self.id, purpose, 0, block]].concat()
    }

    fn stream(&self, purpose: u8, data: &[u8]) -> Vec<u8> {
        (0..5).flat_map(|block| shake::<136>(&[&self.prefix(purpose, block), data].concat())).collect()
    }

    fn binomial(&self, bytes: &[u8]) -> Values {
        let bit = |plane: usize, j: usize| entry(&bytes[32 * plane..], j);
        (0..self.n).map(|i| bit(i / 256 * 2, i % 256) - bit(i / 256 * 2 + 1, i % 256)).collect()
    }
}

/// Takes values up to 775, so that it can also write encodings that must be refused.
pub fn encode(mut values: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while values.len() >= 5 {
        let lanes = (values.len() / 5).min(16);
        let block = values.split_off(..5 * lanes).unwrap();
        let lane = |l: usize| {
            let digits = block[l..].iter().step_by(lanes);
            let (low, high) = digits.rfold((0, 0), |(low, high), c| (8 * low + c % 8, 97 * high + c / 8));
            low + (high << 15)
        };
        for shift in [0, 16, 32] {
            bytes.extend((0..lanes).flat_map(|l| ((lane(l) >> shift) as u16).to_le_bytes()));
        }
    }
    let last = values.iter().rfold(0, |last, c| 1024 * last + c);
    bytes.extend(&last.to_le_bytes()[..values.len() + 1]);
    bytes
}

/// The values, if the bytes are canonical.
pub fn decode(mut bytes: &[u8]) -> Option<Values> {
    let mut values = Vec::new();
    while bytes.len() >= 6 {
        let lanes = (bytes.len() / 6).min(16);
        let block = bytes.split_off(..6 * lanes).unwrap();
        let lane = |l: usize| (0..3).map(|i| word(block, i * lanes + l) << (16 * i)).sum::<i64>();
        if (0..lanes).any(|l| lane(l) >> 15 >= 97i64.pow(5)) {
            return None;
        }
        for j in 0..5 {
            values.extend(
                (0..lanes).map(|l| (lane(l) >> (3 * j)) % 8 + 8 * ((lane(l) >> 15) / 97i64.pow(j) % 97)),
            );
        }
    }
    let (last, count) = (bytes.iter().rfold(0, |last, &byte| 256 * last + i64::from(byte)), bytes.len() - 1);
    values.extend((0..count).map(|j| (last >> (10 * j)) % 1024));
    (last >> (10 * count) == 0 && values.iter().all(|&value| value < Q)).then_some(values)
}

fn ternary(chunk: &[u8], j: usize) -> i64 {
    let u = word(&chunk[32..], j / 128 * 16 + j % 16) * 3i64.pow(j as u32 / 16 % 8) % 65536;
    if 3 * u >= 65536 { 0 } else { 1 - 2 * entry(chunk, j) }
}

fn entry(plane: &[u8], j: usize) -> i64 {
    (word(plane, j % 16) >> (j / 16)) & 1
}

fn word(bytes: &[u8], i: usize) -> i64 {
    u16::from_le_bytes([bytes[2 * i], bytes[2 * i + 1]]).into()
}

fn zeta(slot: usize) -> i64 {
    power(7, usize::from((slot as u8).reverse_bits()) + 1)
}

fn power(base: i64, exponent: usize) -> i64 {
    (0..exponent).fold(1, |product, _| product * base % Q)
}

fn shake<const N: usize>(input: &[u8]) -> [u8; N] {
    let mut output = [0; N];
    Shake256::digest_xof(input, &mut output);
    output
}
