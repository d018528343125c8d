//! The machine that uses the processor's cores and vector instructions.

use std::fmt;

use rayon::prelude::*;
use veilbus_ring::{Coeff, Poly};

use super::{
    PublicKey, Row, errors,
    lanes::LANES,
    machine::{Machine, Sum},
    product::Multiplier,
};
use crate::{
    Error,
    wide::{Basis, Element},
};

pub(super) struct Cpu {
    public: PublicKey,
    multiplier: Multiplier,
}

impl Cpu {
    pub(super) fn new(public: &PublicKey) -> Self {
        let multiplier = Multiplier::new(&public.params.0.gate_basis, &public.params.0.lattice.gadget);
        Self { public: public.clone(), multiplier }
    }
}

impl Machine for Cpu {
    type Held = Row;

    fn public(&self, index: usize) -> Row {
        self.public.row(index)
    }

    fn load(&self, row: &Row) -> Result<Row, Error> {
        Ok(row.clone())
    }

    fn store(&self, row: &Row) -> Result<Row, Error> {
        Ok(row.clone())
    }

    fn gate(&self, left: Option<&Row>, sums: &[Sum<Row>]) -> Result<Vec<Row>, Error> {
        let (basis, len) = (&self.public.params.0.gate_basis, self.public.params.spec().row_len());
        let factors = sums.iter().filter_map(|sum| sum.product.as_ref());
        let pieces: Vec<_> = factors.flat_map(|(_, factor)| self.multiplier.pieces(factor)).collect();
        let finish = |column: usize, Sum { terms, product }: &Sum<Row>, value: Option<Poly<Coeff>>| {
            let terms = terms.iter().map(|(weight, row)| (*weight, basis.residues(&row[column])));
            let mut sum = Poly::zero(&basis.ring);
            for (weight, x) in terms.chain(product.as_ref().map(|(sign, _)| *sign).zip(value)) {
                sum.add_scaled(&x, |modulus| weight.rem_euclid(modulus.value().into()) as u32);
            }
            basis.reduce(&sum)
        };
        let task = |first: usize| {
            let columns = first..len.min(first + LANES);
            let products = left.map(|left| self.multiplier.products(&left[columns.clone()], &pieces));
            let mut products = products.into_iter().flatten();
            let pairs = columns.flat_map(|column| sums.iter().map(move |sum| (column, sum)));
            pairs.map(move |(column, sum)| finish(column, sum, products.next()))
        };
        let entries: Vec<Element> =
            (0..len).into_par_iter().step_by(LANES).with_max_len(1).flat_map_iter(task).collect();
        let mut rows = vec![Vec::with_capacity(len); sums.len()];
        entries.into_iter().enumerate().for_each(|(index, entry)| rows[index % sums.len()].push(entry));
        Ok(rows.into_iter().map(Row::from).collect())
    }

    fn encrypt(&self, secret: &Element, seed: &[u8; 32], set: &[bool]) -> Result<Vec<Row>, Error> {
        let (basis, gadget) = (&self.public.params.0.lattice.basis, &self.public.params.0.lattice.gadget);
        let secret = basis.transform(secret);
        let encrypt_row = |index: usize| {
            let row = self.public.row(index);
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
        let basis = &self.public.params.0.lattice.basis;
        let product = |(a, b)| basis.reduce(&(&basis.transform(a) * &basis.transform(b)).into_coeff());
        let round = || a.par_iter().zip(&**b).map(product).collect::<Vec<_>>();
        Ok((1..rounds).fold(round(), |_, _| round()).into())
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = self.public.params.0.gate_basis.ring.backend().name();
        write!(f, "CPU ({backend}, {} threads)", rayon::current_num_threads())
    }
}
