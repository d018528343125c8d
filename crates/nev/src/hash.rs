//! The format's uses of SHAKE256 and SHA3-256, laid out for the parallel permutation of `keccak`.

use keccak::{BackendClosure, Keccak, ParState1600, State1600};

use crate::sample::Plane;
use crate::wipe::{Secret, wipe};

/// The bytes absorbed or squeezed by one permutation, in both functions.
const RATE: usize = 136;
/// The longest stream is that of encapsulation in NEV-1024.
const STREAM_BLOCKS_MAX: usize = 5;

/// Separates the uses of the hashes.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    KeyGeneration = 0,
    PublicKey = 1,
    Encapsulation = 2,
    Rejection = 3,
    Encryption = 4,
}

/// Hash output, from which a key or a ciphertext is sampled.
pub(crate) struct Stream(Secret<{ STREAM_BLOCKS_MAX * RATE }>);

impl Stream {
    pub(crate) fn zero() -> Self {
        Self(Secret::zero())
    }

    /// Writes `planes` planes of `Stream(purpose, attempt, head ‖ body)`, and returns them.
    pub(crate) fn fill(
        &mut self,
        set: u8,
        purpose: Purpose,
        attempt: u8,
        head: &[u8; 32],
        body: &[u8],
        planes: usize,
    ) -> &[Plane] {
        let inputs: [_; STREAM_BLOCKS_MAX] =
            core::array::from_fn(|block| Input::new(set, purpose, attempt, block as u8, head, body));
        let blocks = (planes * size_of::<Plane>()).div_ceil(RATE);
        hash_all(&inputs[..blocks], self.0.as_chunks_mut::<RATE>().0);
        &self.0.as_chunks().0[..planes]
    }
}

/// The hash H of an encoded public key.
pub(crate) fn public_key(set: u8, key: &[u8]) -> [u8; 32] {
    let mut digest = [[0; 32]];
    hash_all(&[Input::new(set, Purpose::PublicKey, 0, 0, &[], key)], &mut digest);
    digest[0]
}

/// H and then the rejection key. They take equally many permutations, which run side by side.
pub(crate) fn public_key_and_rejection(set: u8, key: &[u8], z: &[u8; 32], ciphertext: &[u8]) -> Secret<64> {
    let inputs = [
        Input::new(set, Purpose::PublicKey, 0, 0, &[], key),
        Input::new(set, Purpose::Rejection, 0, 0, z, ciphertext),
    ];
    let mut digests = Secret::zero();
    hash_all(&inputs, digests.as_chunks_mut::<32>().0);
    digests
}

/// The bytes `prefix ‖ head ‖ body`. The head is a whole number of 64-bit words.
struct Input<'a> {
    prefix: [u8; 8],
    head: &'a [u8],
    body: &'a [u8],
    /// The bits that select SHA-3 or SHAKE, and the first bit of padding (FIPS 202, appendix B.2).
    suffix: u8,
}

impl<'a> Input<'a> {
    fn new(set: u8, purpose: Purpose, attempt: u8, block: u8, head: &'a [u8], body: &'a [u8]) -> Self {
        let prefix = [b'N', b'E', b'V', b'1', set, purpose as u8, attempt, block];
        let suffix = if matches!(purpose, Purpose::PublicKey) { 0x06 } else { 0x1f };
        Self { prefix, head, body, suffix }
    }

    fn body_start(&self) -> usize {
        self.prefix.len() + self.head.len()
    }

    fn blocks(&self) -> usize {
        (self.body_start() + self.body.len()) / RATE + 1
    }

    /// XORs one block of the padded input into the state.
    #[inline]
    fn absorb(&self, block: usize, state: &mut State1600) {
        let (lanes, body) = if block == 0 {
            state[0] ^= u64::from_le_bytes(self.prefix);
            xor_words(&mut state[1..], self.head);
            (&mut state[self.body_start() / 8..RATE / 8], self.body)
        } else {
            (&mut state[..RATE / 8], &self.body[block * RATE - self.body_start()..])
        };
        xor_words(lanes, body);
        if let Some(lane) = lanes.get_mut(body.len() / 8) {
            let tail = body.as_chunks::<8>().1;
            *lane ^= tail.iter().rfold(u64::from(self.suffix), |word, &byte| (word << 8) | u64::from(byte));
            state[RATE / 8 - 1] ^= 1 << 63;
        }
    }
}

#[inline]
fn xor_words(lanes: &mut [u64], bytes: &[u8]) {
    for (lane, word) in lanes.iter_mut().zip(bytes.as_chunks().0) {
        *lane ^= u64::from_le_bytes(*word);
    }
}

/// Hashes inputs of equally many blocks, each to N bytes: whole words, and at most the rate.
fn hash_all<const N: usize>(inputs: &[Input], outputs: &mut [[u8; N]]) {
    Keccak::new().with_backend(Batch { inputs, outputs });
}

struct Batch<'a, const N: usize> {
    inputs: &'a [Input<'a>],
    outputs: &'a mut [[u8; N]],
}

impl<const N: usize> BackendClosure for Batch<'_, N> {
    fn call_once<B: keccak::Backend>(self) {
        let mut states = ParState1600::<B>::default();
        let (width, blocks) = (states.len(), self.inputs[0].blocks());
        assert!(self.inputs.iter().all(|input| input.blocks() == blocks));
        for (inputs, outputs) in self.inputs.chunks(width).zip(self.outputs.chunks_mut(width)) {
            for block in 0..blocks {
                for (input, state) in inputs.iter().zip(&mut states) {
                    input.absorb(block, state);
                }
                if inputs.len() == 1 {
                    B::get_f1600()(&mut states[0])
                } else {
                    B::get_par_f1600()(&mut states)
                }
            }
            for (output, state) in outputs[..inputs.len()].iter_mut().zip(&states) {
                for (word, lane) in output.as_chunks_mut().0.iter_mut().zip(state) {
                    *word = lane.to_le_bytes();
                }
            }
            wipe(states.as_flattened_mut(), 0);
        }
    }
}
