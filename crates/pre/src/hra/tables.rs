//! The rings and conversions that a parameter set's operations use, built once.

use veilbus_ring::{Divider, Extender, Ring, Rounder};

use super::spec::{KeySwitching, Spec};
use crate::Error;

pub(super) struct Tables {
    /// Modulo `QP`.
    pub(super) keys: Ring,
    /// By number of primes, less one.
    levels: Vec<Level>,
    /// For each stage that drops primes.
    pub(super) descents: Vec<Descent>,
}

/// For ciphertexts modulo `Q'`, the product of the first few primes.
pub(super) struct Level {
    pub(super) ring: Ring,
    pub(super) rounder: Rounder,
    /// Modulo `Q'P`, where the key switch happens.
    pub(super) extended: Ring,
    pub(super) extended_rounder: Rounder,
    /// From each hybrid digit to `Q'P`.
    pub(super) digit_extenders: Vec<Extender>,
    /// From `Q'P` to `Q'`, if there is a `P`.
    pub(super) special_divider: Option<Divider>,
}

/// The modulus switch of one hop.
pub(super) struct Descent {
    pub(super) divider: Divider,
    /// Divides by `P` as well, in the same step.
    pub(super) extended_divider: Divider,
}

impl Tables {
    pub(super) fn new(spec: &Spec) -> Result<Self, Error> {
        let keys = Ring::new(spec.degree, &[&spec.primes[..], &spec.special_primes].concat())?;
        let special = spec.primes.len()..keys.limbs();
        let level = |limbs| {
            let (ring, extended) = (keys.select(0..limbs), keys.select((0..limbs).chain(special.clone())));
            let hybrid = matches!(spec.switching, KeySwitching::Hybrid { .. });
            let hybrid_digits = spec.digits(limbs).filter(|_| hybrid);
            Level {
                rounder: Rounder::new(&ring),
                extended_rounder: Rounder::new(&extended),
                digit_extenders: hybrid_digits
                    .map(|d| Extender::new(&keys.select(d.limbs), &extended))
                    .collect(),
                special_divider: hybrid.then(|| Divider::new(&keys.select(special.clone()), &ring)),
                ring,
                extended,
            }
        };
        let hops = (0..spec.stages.len() as u32).map(|done| spec.hop(done));
        let descents = hops.filter(|hop| hop.output_limbs < hop.input_limbs).map(|hop| {
            let (dropped, to) = (hop.output_limbs..hop.input_limbs, keys.select(0..hop.output_limbs));
            Descent {
                divider: Divider::new(&keys.select(dropped.clone()), &to),
                extended_divider: Divider::new(&keys.select(dropped.chain(special.clone())), &to),
            }
        });
        Ok(Self { levels: (1..=spec.primes.len()).map(level).collect(), descents: descents.collect(), keys })
    }

    pub(super) fn level(&self, limbs: usize) -> &Level {
        &self.levels[limbs - 1]
    }
}
