//! The machine that uses the processor's cores and vector instructions.

use std::fmt;

use rayon::prelude::*;
use veilbus_ring::{Ntt, Poly};

use super::{
    PublicKey, Row, errors,
    machine::{Machine, Sum},
};
use crate::{
    Error,
    wide::{Basis, Element},
};

/// A gate's digits are multiplied this many at a time, which is how many products share a reduction.
const DIGITS_ABREAST: usize = 12;
/// Columns take turns with the same few entries of the factors, while those are in the second-level cache.
const COLUMNS_ABREAST: usize = 8;

pub(super) struct Cpu(pub(super) PublicKey);

impl Machine for Cpu {
    type Held = Row;

    fn public(&self, index: usize) -> Row {
        self.0.row(index)
    }

    fn load(&self, row: &Row) -> Result<Row, Error> {
        Ok(row.clone())
    }

    fn store(&self, row: &Row) -> Result<Row, Error> {
        Ok(row.clone())
    }

    fn gate(&self, left: Option<&Row>, sums: &[Sum<Row>]) -> Result<Vec<Row>, Error> {
        let (basis, len) = (&self.0.params.0.gate_basis, self.0.params.spec().row_len());
        // The last two entries of G are zero, and so are the last two rows of Ψ.
        let transform =
            |(_, row): &(i64, Row)| row[..len - 2].par_iter().map(|x| basis.transform(x)).collect();
        let factors: Vec<Vec<_>> =
            sums.iter().filter_map(|sum| sum.product.as_ref()).map(transform).collect();
        let finish = |column: usize, Sum { terms, product }: &Sum<Row>, value: Option<Poly<Ntt>>| {
            let mut sum = Poly::zero(&basis.ring);
            let product = product.as_ref().zip(value).map(|((sign, _), value)| (*sign, value.into_coeff()));
            for (weight, x) in
                terms.iter().map(|(weight, row)| (*weight, basis.residues(&row[column]))).chain(product)
            {
                sum.add_scaled(&x, |modulus| weight.rem_euclid(modulus.value().into()) as u32);
            }
            basis.reduce(&sum)
        };
        let tasks = len.div_ceil(COLUMNS_ABREAST).next_multiple_of(rayon::current_num_threads()).min(len);
        let task = |task: usize| {
            let columns = task * len / tasks..(task + 1) * len / tasks;
            let products = left.map(|left| self.products(&left[columns.clone()], &factors));
            let mut products = products.into_iter().flatten();
            let pairs = columns.flat_map(|column| sums.iter().map(move |sum| (column, sum)));
            pairs.map(move |(column, sum)| finish(column, sum, products.next()))
        };
        let entries: Vec<Element> = (0..tasks).into_par_iter().with_max_len(1).flat_map_iter(task).collect();
        let mut rows = vec![Vec::with_capacity(len); sums.len()];
        entries.into_iter().enumerate().for_each(|(index, entry)| rows[index % sums.len()].push(entry));
        Ok(rows.into_iter().map(Row::from).collect())
    }

    fn encrypt(&self, secret: &Element, seed: &[u8; 32], set: &[bool]) -> Result<Vec<Row>, Error> {
        let (basis, gadget) = (&self.0.params.0.lattice.basis, &self.0.params.0.lattice.gadget);
        let secret = basis.transform(secret);
        let encrypt_row = |index: usize| {
            let row = self.0.row(index);
            let entry = |column: usize| {
                let mut product = &basis.transform(&row[column]) * &secret;
                if set[index] && column < gadget.count {
                    Basis::add_multiple(&mut product, &secret, &gadget.power(column));
                }
                let (mut sum, stream) = (product.into_coeff(), (index * row.len() + column) as u64);
                sum += &errors::draw(basis.ring.backend(), seed, stream, basis.shape.degree);
                basis.reduce(&sum)
            };
            (0..row.len()).into_par_iter().map(entry).collect::<Vec<_>>().into()
        };
        Ok((0..set.len()).into_par_iter().map(encrypt_row).collect())
    }

    fn multiply(&self, a: &Row, b: &Row, rounds: usize) -> Result<Row, Error> {
        let basis = &self.0.params.0.lattice.basis;
        let product = |(a, b)| basis.reduce(&(&basis.transform(a) * &basis.transform(b)).into_coeff());
        let round = || a.par_iter().zip(&**b).map(product).collect::<Vec<_>>();
        Ok((1..rounds).fold(round(), |_, _| round()).into())
    }
}

impl Cpu {
    /// `factor·G⁻¹(column)`, for each column and then each factor. A digit is cut out, transformed and
    /// multiplied for one prime at a time, so `Ψ` never exists as a whole.
    fn products(&self, columns: &[Element], factors: &[Vec<Poly<Ntt>>]) -> Vec<Poly<Ntt>> {
        let (ring, gadget) = (&self.0.params.0.gate_basis.ring, &self.0.params.0.lattice.gadget);
        let splits: Vec<_> = columns.iter().map(|column| gadget.split(ring.backend(), column)).collect();
        let mut products = vec![Poly::zero(ring); columns.len() * factors.len()];
        for limb in 0..ring.limbs() {
            let prime = ring.select([limb]);
            let mut sums = vec![Poly::zero(&prime); products.len()];
            for first in (0..gadget.count).step_by(DIGITS_ABREAST) {
                let indices = first..gadget.count.min(first + DIGITS_ABREAST);
                for (split, sums) in splits.iter().zip(sums.chunks_exact_mut(factors.len())) {
                    let digits: Vec<_> =
                        indices.clone().map(|index| split.digit(&prime, index).into_ntt()).collect();
                    for (sum, factor) in sums.iter_mut().zip(factors) {
                        sum.add_products(digits.iter().zip(&factor[first..]));
                    }
                }
            }
            for (product, sum) in products.iter_mut().zip(&sums) {
                product.limbs_mut().skip(limb).take(1).for_each(|(_, out)| out.copy_from_slice(sum.limb(0)));
            }
        }
        products
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = self.0.params.0.gate_basis.ring.backend().name();
        write!(f, "CPU ({backend}, {} threads)", rayon::current_num_threads())
    }
}
