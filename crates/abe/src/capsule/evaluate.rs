//! EvalPK and EvalCT, along a branching program.
//!
//! A node that tests bit `x` has `Ψ = G⁻¹(B_0 − B_1)`, from the rows of the two places that it leads to, and
//! the row `B = B_0 + B_x·Ψ`. Allowing has the row 0 and denying has `−G`. The capsule has
//! `C_x = s·(B_x + x·G)`, so `C_x·Ψ` is `s` times the node's row less that of the next on the path. The sum
//! along the path is `s·B_start` if it ends by allowing, and `s·(B_start + G)` if not. Its noise is a sum
//! too, however deep the policy is.

use veilbus_ring::{Ntt, Poly};

use super::{
    Capsule, Delivered, EvaluationKey, PublicKey, check_attributes,
    set::{COLUMNS, KEY_BITS, Row, Set},
};
use crate::{Error, Next, Program};

/// Turns capsules into short ones for one [`PolicyKey`](crate::PolicyKey). It holds no secret.
pub struct Evaluator {
    set: &'static Set,
    bits: u32,
    program: Program,
    /// `Ψ·α_B`, for each node.
    factors: Vec<Row>,
}

impl Evaluator {
    pub(super) fn new(public: &PublicKey, key: &EvaluationKey) -> Result<Self, Error> {
        let (_, factors) = evaluate_public(public, key)?;
        Ok(Self { set: public.set, bits: key.bits, program: key.program.clone(), factors })
    }

    /// The capsule as the key's holder needs it. If the policy denies the capsule's attributes, the result
    /// opens to a wrong key and gives no error, whichever `attributes` are claimed for it.
    pub fn evaluate(&self, capsule: &Capsule, attributes: u64) -> Result<Delivered, Error> {
        let sum = self.sum(capsule, attributes)?;
        let tops = self.set.rounder.round(&sum.into_spaced_coeff(KEY_BITS), 16);
        let top_byte =
            |i: usize| (u32::from(capsule.key_top(i)).wrapping_sub(tops[i]).wrapping_add(128) >> 8) as u8;
        Ok(Delivered {
            bits: self.bits,
            rounded: capsule.rounded().into(),
            key: std::array::from_fn(top_byte),
        })
    }

    /// `C_f·α_B`.
    pub(super) fn sum(&self, capsule: &Capsule, attributes: u64) -> Result<Poly<Ntt>, Error> {
        check_attributes(self.bits, attributes)?;
        if capsule.bits != self.bits {
            return Err(Error::ParamsMismatch);
        }
        let mut sum = Poly::zero(&self.set.ring);
        for node in self.program.path(attributes).filter_map(Next::index) {
            let row = capsule.row(self.set, self.program.nodes[node].bit.into());
            sum.add_products(self.factors[node].iter().zip(&row));
        }
        Ok(sum)
    }
}

crate::opaque_debug!(Evaluator);

/// `B_start·α_B`, and `Ψ·α_B` for each node.
pub(super) fn evaluate_public(
    public: &PublicKey,
    key: &EvaluationKey,
) -> Result<(Poly<Ntt>, Vec<Row>), Error> {
    let (Set { lattice, ring, powers, .. }, Program { nodes, start }) = (public.set, &key.program);
    if key.bits != public.bits() || nodes.iter().any(|node| u32::from(node.bit) >= key.bits) {
        return Err(Error::ParamsMismatch);
    }
    let weights = key.weights.each_ref().map(|weight| lattice.basis.transform_small(weight));
    let allow: Row = std::array::from_fn(|_| Poly::zero(ring));
    let deny: Row = std::array::from_fn(|column| difference(&allow[column], &powers[column]));
    let (mut rows, mut factors) = (Vec::<Row>::new(), Vec::new());
    for node in nodes {
        let [zero, one] = node.next.map(|to| to.look_up(&rows, &deny, &allow));
        let columns: [Row; COLUMNS] = std::array::from_fn(|column| {
            let element = lattice.basis.reduce(&difference(&zero[column], &one[column]).into_coeff());
            let split = lattice.gadget.split(ring.backend(), &element);
            std::array::from_fn(|digit| split.digit(ring, 1 + digit).into_ntt())
        });
        let factor = |digit| Poly::dot(ring, columns.iter().map(move |column| &column[digit]).zip(&weights));
        factors.push(std::array::from_fn(factor));
        let mut row = zero.clone();
        for (entry, column) in row.iter_mut().zip(&columns) {
            entry.add_products(public.rows[node.bit as usize].iter().zip(column));
        }
        rows.push(row);
    }
    Ok((Poly::dot(ring, start.look_up(&rows, &deny, &allow).iter().zip(&weights)), factors))
}

fn difference(a: &Poly<Ntt>, b: &Poly<Ntt>) -> Poly<Ntt> {
    let mut difference = a.clone();
    difference -= b;
    difference
}
