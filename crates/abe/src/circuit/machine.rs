//! What a CPU and a GPU each compute, and the walk through a circuit that they share.
//!
//! A wire with the value `x` has a public row `B` and a ciphertext `C = s·(B + x·G) + e`. Sums are taken row
//! by row. With `Ψ = G⁻¹(B_1)`, a product has `B = −B_2·Ψ` and `C = x_2·C_1 − C_2·Ψ`, as in the paper's
//! §VI, whose `Ψ` has the other sign.

use super::{Ciphertext, Circuit, Row, gates::Step};
use crate::{Error, wide::Element};

/// Every result is the canonical one, so all machines give the same bits.
pub(super) trait Machine {
    /// A row, wherever this machine keeps it.
    type Held: Clone;

    /// A [row of the public key](super::PublicKey::row).
    fn public(&self, index: usize) -> Self::Held;
    fn load(&self, row: &Row) -> Result<Self::Held, Error>;
    fn store(&self, row: &Self::Held) -> Result<Row, Error>;

    /// One or two sums, which share the digits of `left`. It is given just if they have a product.
    fn gate(&self, left: Option<&Self::Held>, sums: &[Sum<Self::Held>]) -> Result<Vec<Self::Held>, Error>;

    /// `secret·(row + G) + e` for each public row that is `set`, and the same without `G` for the others.
    /// Entry `j` of row `i` has the errors of stream `i·m + j` of the seed.
    fn encrypt(&self, secret: &Element, seed: &[u8; 32], set: &[bool]) -> Result<Vec<Row>, Error>;

    /// The products of the two rows' entries, computed `rounds` times over.
    fn multiply(&self, a: &Self::Held, b: &Self::Held, rounds: usize) -> Result<Self::Held, Error>;
}

/// `Σ weight·row + sign·factor·G⁻¹(left)`, with two terms at most.
pub(super) struct Sum<H> {
    pub(super) terms: Vec<(i64, H)>,
    pub(super) product: Option<(i64, H)>,
}

/// The public rows that EvalCT needs and cannot get from the key: by gate, the first wire of each product.
pub(super) type Kept<H> = Vec<Option<H>>;

/// The rows that a walk has reached: the public ones, or those of a ciphertext.
pub(super) struct Wires<'a, M: Machine> {
    machine: &'a M,
    /// With the value of every wire.
    ciphertext: Option<(&'a Ciphertext, Vec<i64>)>,
    rows: Vec<Option<M::Held>>,
}

impl<'a, M: Machine> Wires<'a, M> {
    pub(super) fn new(machine: &'a M, circuit: &Circuit, ciphertext: Option<&'a Ciphertext>) -> Self {
        Self {
            machine,
            ciphertext: ciphertext.map(|ciphertext| (ciphertext, circuit.values(&ciphertext.attributes))),
            rows: vec![None; 1 + circuit.attributes()],
        }
    }

    pub(super) fn output(&self) -> Result<Row, Error> {
        self.machine.store(self.rows.last().and_then(Option::as_ref).expect("a circuit has a gate"))
    }

    /// An input is fetched when it is first needed, which a GPU overlaps with the gates before.
    fn get(&mut self, wire: usize) -> Result<M::Held, Error> {
        let row = match (&self.rows[wire], &self.ciphertext) {
            (Some(row), _) => row.clone(),
            (None, Some((ciphertext, _))) => self.machine.load(&ciphertext.rows[1 + wire])?,
            (None, None) => self.machine.public(1 + wire),
        };
        Ok(self.rows[wire].insert(row).clone())
    }

    fn sum(&mut self, step: Step) -> Result<Sum<M::Held>, Error> {
        let (weights, sign) = match step {
            Step::Sum { left, right, sign } => ([(1, left), (sign, right)], None),
            Step::Product { left, right, is_nand } => {
                let sign = if is_nand { 1 } else { -1 };
                let value = self.ciphertext.as_ref().map_or(0, |(_, values)| values[right]);
                ([(is_nand.into(), 0), (-sign * value, left)], Some((sign, right)))
            }
        };
        let mut fetch = |(weight, wire): (i64, usize)| Ok((weight, self.get(wire)?));
        let terms = weights.into_iter().filter(|(weight, _)| *weight != 0).map(&mut fetch);
        Ok(Sum { terms: terms.collect::<Result<_, Error>>()?, product: sign.map(fetch).transpose()? })
    }
}

/// Takes each set of wires through the circuit. If the first is the public one, this fills `kept`;
/// otherwise it relies on it.
pub(super) fn walk<M: Machine>(
    circuit: &Circuit,
    sides: &mut [Wires<M>],
    kept: &mut Kept<M::Held>,
) -> Result<(), Error> {
    let (machine, last_uses) = (sides[0].machine, circuit.last_uses());
    for (index, &step) in circuit.steps.iter().enumerate() {
        let (left, right) = step.wires();
        let digits_of = match step {
            Step::Sum { .. } => None,
            Step::Product { .. } if sides[0].ciphertext.is_none() => Some(sides[0].get(left)?),
            Step::Product { .. } => Some(kept[index].clone().unwrap_or_else(|| machine.public(1 + left))),
        };
        if kept.len() == index {
            kept.push(digits_of.clone().filter(|_| left > circuit.attributes()));
        }
        let sums = sides.iter_mut().map(|side| side.sum(step)).collect::<Result<Vec<_>, _>>()?;
        for (side, row) in sides.iter_mut().zip(machine.gate(digits_of.as_ref(), &sums)?) {
            side.rows.push(Some(row));
            for wire in [left, right].into_iter().filter(|&wire| last_uses[wire] == index) {
                side.rows[wire] = None;
            }
        }
    }
    Ok(())
}
