//! Encrypt, EvalPK and EvalCT, on the device of the caller's choice.

use std::time::{Duration, Instant};

use rand_core::CryptoRng;
use veilbus_ring::{Poly, Small};

use super::{
    Ciphertext, Circuit, Evaluated, PublicKey, Row,
    cpu::Cpu,
    errors,
    machine::{Machine, Wires, walk},
};
use crate::{Error, draw_seed, wide::Basis};

/// Where an [`Engine`] computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best that is known to work. That is the CPU, since the kernels have not yet run on a card.
    #[default]
    Auto,
    /// All the cores that Rayon's current pool has.
    Cpu,
    /// The first NVIDIA GPU that `CUDA_VISIBLE_DEVICES` shows. It needs the driver and NVRTC.
    Cuda,
}

/// Does the heavy operations for one public key. Every device gives the same bits.
pub struct Engine {
    public: PublicKey,
    machine: Chosen,
}

enum Chosen {
    Cpu(Box<Cpu>),
    #[cfg(feature = "cuda")]
    Cuda(Box<super::cuda::Gpu>),
}

macro_rules! on_machine {
    ($engine:expr, |$machine:ident| $body:expr) => {
        match &$engine.machine {
            Chosen::Cpu($machine) => $body,
            #[cfg(feature = "cuda")]
            Chosen::Cuda($machine) => $body,
        }
    };
}

/// A circuit after EvalPK. It keeps, on its engine's device, a public row for up to each product.
pub struct FixedPolicy<'a> {
    pub(super) public: &'a PublicKey,
    pub(super) circuit: Circuit,
    /// `B_f`.
    pub(super) row: Row,
    eval_ct: Box<EvalCt<'a>>,
}

type EvalCt<'a> = dyn Fn(&Circuit, &Ciphertext) -> Result<Row, Error> + Send + Sync + 'a;

impl Engine {
    /// For a GPU, this compiles the kernels and copies the public key there, which is as large as a
    /// ciphertext.
    pub fn new(public: &PublicKey, device: Device) -> Result<Self, Error> {
        let machine = match device {
            Device::Auto | Device::Cpu => Chosen::Cpu(Box::new(Cpu::new(public))),
            #[cfg(feature = "cuda")]
            Device::Cuda => Chosen::Cuda(Box::new(super::cuda::Gpu::new(public)?)),
            #[cfg(not(feature = "cuda"))]
            Device::Cuda => return Err(Error::Device("this build lacks the `cuda` feature".into())),
        };
        Ok(Self { public: public.clone(), machine })
    }

    /// The GPU's name, or the CPU's instruction set and number of threads.
    pub fn device_name(&self) -> String {
        on_machine!(self, |machine| machine.to_string())
    }

    /// Algorithm 4, with every error drawn on its own: the paper derives them all from those of `C_A`,
    /// and then anyone can decrypt. The message has [`message_bytes`](super::Params::message_bytes).
    pub fn encrypt(
        &self,
        attributes: &[bool],
        message: &[u8],
        rng: &mut (impl CryptoRng + ?Sized),
    ) -> Result<Ciphertext, Error> {
        let (params, spec) = (&self.public.params, self.public.params.spec());
        if (attributes.len(), message.len()) != (spec.attributes, params.message_bytes()) {
            let (count, bytes) = (spec.attributes, params.message_bytes());
            return Err(Error::Invalid(format!(
                "this set takes {count} attributes and a message of {bytes} bytes"
            )));
        }
        let (lattice, basis) = (&params.0.lattice, &params.0.lattice.basis);
        let (secret, seed) =
            (basis.shape.uniform(&mut lattice.sampler(&draw_seed(rng), 0, 0)), draw_seed(rng));
        let set: Vec<bool> = [false, true].iter().chain(attributes).copied().collect();
        let rows = on_machine!(self, |machine| machine.encrypt(&secret, &seed, &set))?;

        let mut masked = (&basis.transform(&self.public.beta()) * &basis.transform(&secret)).into_coeff();
        masked += &errors::draw(basis.ring.backend(), &seed, u64::MAX, spec.degree);
        let bits = Small::from_fn(spec.degree, 1, |i| (message[i / 8] >> (i % 8) & 1).into());
        Basis::add_multiple(
            &mut masked,
            &Poly::from_small(&basis.ring, &bits),
            &(&basis.shape.modulus >> 1u8),
        );
        Ok(Ciphertext {
            params: params.clone(),
            attributes: attributes.to_vec(),
            rows,
            message: basis.reduce(&masked),
        })
    }

    /// EvalPK: prepares a circuit, for issuing keys and for evaluating any number of ciphertexts.
    pub fn eval_pk(&self, circuit: &Circuit) -> Result<FixedPolicy<'_>, Error> {
        Ok(on_machine!(self, |machine| self.evaluate(&**machine, circuit, None))?.0)
    }

    /// EvalPK and EvalCT in one pass, for a policy that is new. They share the digits and their transforms.
    pub fn eval_both(
        &self,
        circuit: &Circuit,
        ciphertext: &Ciphertext,
    ) -> Result<(FixedPolicy<'_>, Evaluated), Error> {
        check(&self.public, ciphertext)?;
        let (policy, output) =
            on_machine!(self, |machine| self.evaluate(&**machine, circuit, Some(ciphertext)))?;
        Ok((policy, ciphertext.evaluated(output.expect("a ciphertext gives an output"))))
    }

    /// The mean time of one product in the set's ring, among about `count`: two transforms and one back.
    pub fn time_ring_product(&self, count: usize) -> Result<Duration, Error> {
        const BATCH: usize = 1024;
        let (entries, rounds) = (self.public.row(1), count.div_ceil(BATCH).max(1));
        let batch: Row = entries.iter().cycle().take(BATCH).cloned().collect();
        on_machine!(self, |machine| {
            let batch = machine.load(&batch)?;
            machine.multiply(&batch, &batch, 1)?;
            let started = Instant::now();
            machine.multiply(&batch, &batch, rounds)?;
            Ok(started.elapsed().div_f64((rounds * BATCH) as f64))
        })
    }

    fn evaluate<'a, M: Machine<Held: Send + Sync> + Sync>(
        &'a self,
        machine: &'a M,
        circuit: &Circuit,
        ciphertext: Option<&Ciphertext>,
    ) -> Result<(FixedPolicy<'a>, Option<Row>), Error> {
        if circuit.attributes() != self.public.params.spec().attributes {
            return Err(Error::ParamsMismatch);
        }
        let (mut sides, mut kept) = (vec![Wires::new(machine, circuit, None)], Vec::new());
        sides.extend(ciphertext.map(|ciphertext| Wires::new(machine, circuit, Some(ciphertext))));
        walk(circuit, &mut sides, &mut kept)?;
        let eval_ct = Box::new(move |circuit: &Circuit, ciphertext: &Ciphertext| {
            let mut side = [Wires::new(machine, circuit, Some(ciphertext))];
            walk(circuit, &mut side, &mut kept.clone())?;
            side[0].output()
        });
        let policy =
            FixedPolicy { public: &self.public, circuit: circuit.clone(), row: sides[0].output()?, eval_ct };
        Ok((policy, sides.get(1).map(Wires::output).transpose()?))
    }
}

impl FixedPolicy<'_> {
    /// EvalCT: the ciphertext for this circuit's keys. It needs no secret.
    pub fn eval_ct(&self, ciphertext: &Ciphertext) -> Result<Evaluated, Error> {
        check(self.public, ciphertext)?;
        Ok(ciphertext.evaluated((self.eval_ct)(&self.circuit, ciphertext)?))
    }
}

/// Two are equal if they take the same keys, whatever their devices.
impl PartialEq for FixedPolicy<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.public, &self.circuit, &self.row) == (other.public, &other.circuit, &other.row)
    }
}

crate::opaque_debug!(Engine, FixedPolicy<'_>);

fn check(public: &PublicKey, ciphertext: &Ciphertext) -> Result<(), Error> {
    (public.params == ciphertext.params).then_some(()).ok_or(Error::ParamsMismatch)
}
