//! Each re-encryption operation on a 256-bit capsule, with its randomness, on one thread.

use std::{convert::Infallible, time::Duration};

use clap::Args;
use veilbus_envelope::{
    Result, error,
    random::{self, SystemRng},
};
use veilbus_pre::{Ciphertext, Demand, Mode, Params, Prepared, Published, ReKey, SecretKey};

use super::{
    Figures,
    timing::{failed, median_us},
};
use crate::{
    strength::{ModeName, refusal},
    values,
};

#[derive(Args)]
pub struct Options {
    /// Hops that the set allows; the first is timed
    #[arg(long, value_name = "N", default_value_t = 1)]
    hops: u32,
    /// `flooding` is the set that topics use; the others take OpenFHE's ring degree and modulus
    #[arg(long, default_value = "flooding", ignore_case = true)]
    mode: ModeName,
    /// How long to repeat each operation
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = values::duration)]
    time: Duration,
}

impl Options {
    fn params(&self) -> Result<Params, veilbus_pre::Error> {
        let mode = Mode::from(self.mode);
        if mode == Mode::Flooding {
            let mut demand = Demand::default();
            demand.hops = self.hops;
            return Params::generate(&demand);
        }
        // OpenFHE's own choice: narrower digits once many hops must fit in the modulus.
        let window = if self.hops >= 13 && mode == Mode::FixedNoise { 7 } else { 9 };
        Params::published(Published::OpenFhe { mode, hops: self.hops, window })
    }

    pub fn run(self) -> Result<Figures> {
        let params = self.params().map_err(refusal)?;
        let key = random::bytes::<32>();
        let keygen = || {
            let secret = SecretKey::generate(&params, &mut SystemRng);
            let public = secret.public_key();
            (secret, public)
        };
        let ((source, source_public), (_, target_public)) = (keygen(), keygen());
        let rekey = source.rekey(&target_public, &mut SystemRng).map_err(failed)?;
        let fresh = source_public.encapsulate(&key, &mut SystemRng).map_err(failed)?;
        let prepared = source_public.prepare(&fresh, &random::bytes()).map_err(failed)?;
        let last = self.hops == 1;

        let mut figures = Figures::default();
        figures.add("backend", veilbus_pre::backend().map_err(failed)?);
        figures.add("set", params.to_string());
        figures.add("hops", params.hops());
        figures.add("degree", params.degree());
        figures.add("keygen_us", median_us(self.time, || Ok::<_, Infallible>(keygen()))?);
        figures.add("rekeygen_us", median_us(self.time, || source.rekey(&target_public, &mut SystemRng))?);
        figures.add("encrypt_us", median_us(self.time, || source_public.encapsulate(&key, &mut SystemRng))?);
        let whole = || hop(&source_public.prepare(&fresh, &random::bytes())?, &rekey, last);
        figures.add("reencrypt_us", median_us(self.time, whole)?);
        figures.add("fanout_us", median_us(self.time, || hop(&prepared, &rekey, last))?);

        let (mut holder, mut public, mut capsule) = (source, source_public, fresh);
        for left in (0..self.hops).rev() {
            let (next, next_public) = keygen();
            let rekey = holder.rekey(&next_public, &mut SystemRng).map_err(failed)?;
            let prepared = public.prepare(&capsule, &random::bytes()).map_err(failed)?;
            capsule = hop(&prepared, &rekey, left == 0).map_err(failed)?;
            (holder, public) = (next, next_public);
        }
        if *holder.decapsulate(&capsule).map_err(failed)? != key {
            return Err(error!(Failed, "the delivered capsule does not hold the key that was sent"));
        }
        figures.add("decrypt_us", median_us(self.time, || holder.decapsulate(&capsule))?);
        figures.add("delivered_bytes", capsule.to_bytes().len());
        Ok(figures)
    }
}

fn hop(prepared: &Prepared, rekey: &ReKey, last: bool) -> Result<Ciphertext, veilbus_pre::Error> {
    if last { prepared.deliver(rekey) } else { prepared.forward(rekey) }
}
