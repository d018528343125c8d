//! Circuits, and their plain evaluation.

use crate::Error;

/// Gates over the integers, on attributes that are 0 or 1. The last gate is the output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Circuit {
    attributes: usize,
    pub(super) steps: Vec<Step>,
}

/// An input of a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// The constant 1.
    One,
    /// The attribute at this index.
    Attribute(usize),
    /// The output of the earlier gate at this index.
    Gate(usize),
}

/// An operation on two wires. A product multiplies the noise of its second wire, and keeps that of its
/// first, so a long product is best built on the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gate {
    /// `a + b`
    Add(Wire, Wire),
    /// `a − b`
    Subtract(Wire, Wire),
    /// `a · b`
    Multiply(Wire, Wire),
    /// `1 − a · b`
    Nand(Wire, Wire),
}

/// A gate, with its wires numbered: the constant, then the attributes, then the gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// `left + sign · right`
    Sum { left: usize, right: usize, sign: i64 },
    /// `left · right`, or 1 less that.
    Product { left: usize, right: usize, is_nand: bool },
}

impl Circuit {
    /// The limit on the magnitude of a wire's value.
    pub const VALUE_MAX: i64 = 1 << 20;

    /// Takes one gate or more, each of which uses only earlier ones.
    pub fn new(attributes: usize, gates: Vec<Gate>) -> Result<Self, Error> {
        super::params::check_attributes(attributes)?;
        let mut steps = Vec::with_capacity(gates.len());
        for (index, gate) in gates.into_iter().enumerate() {
            let number = |wire| match wire {
                Wire::One => Ok(0),
                Wire::Attribute(i) if i < attributes => Ok(1 + i),
                Wire::Gate(i) if i < index => Ok(1 + attributes + i),
                _ => {
                    Err(Error::Invalid(format!("gate {index} uses {wire:?}, which does not come before it")))
                }
            };
            let (Gate::Add(a, b) | Gate::Subtract(a, b) | Gate::Multiply(a, b) | Gate::Nand(a, b)) = gate;
            let (left, right) = (number(a)?, number(b)?);
            steps.push(match gate {
                Gate::Add(..) => Step::Sum { left, right, sign: 1 },
                Gate::Subtract(..) => Step::Sum { left, right, sign: -1 },
                Gate::Multiply(..) => Step::Product { left, right, is_nand: false },
                Gate::Nand(..) => Step::Product { left, right, is_nand: true },
            });
        }
        let circuit = Self { attributes, steps };
        if circuit.steps.is_empty() || circuit.magnitudes().iter().any(|&most| most > Self::VALUE_MAX) {
            let most = Self::VALUE_MAX;
            return Err(Error::Invalid(format!("a circuit needs a gate, and no value that can pass {most}")));
        }
        Ok(circuit)
    }

    /// The paper's benchmark, Algorithm 7: a binary tree of NAND gates over a power of two of attributes.
    pub fn nand_tree(attributes: usize) -> Result<Self, Error> {
        // Depth first, so that few wires are alive at a time.
        fn subtree(first: usize, leaves: usize, gates: &mut Vec<Gate>) -> Wire {
            if leaves == 1 {
                return Wire::Attribute(first);
            }
            let gate =
                Gate::Nand(subtree(first, leaves / 2, gates), subtree(first + leaves / 2, leaves / 2, gates));
            gates.push(gate);
            Wire::Gate(gates.len() - 1)
        }
        super::params::check_attributes(attributes)?;
        if attributes < 2 || !attributes.is_power_of_two() {
            return Err(Error::Invalid(format!("a tree has 2, 4, 8, … attributes, not {attributes}")));
        }
        let mut gates = Vec::new();
        subtree(0, attributes, &mut gates);
        Self::new(attributes, gates)
    }

    /// The number of attributes.
    pub fn attributes(&self) -> usize {
        self.attributes
    }

    /// The plain evaluation: whether the output is zero.
    pub fn allows(&self, attributes: &[bool]) -> bool {
        attributes.len() == self.attributes && self.values(attributes).last() == Some(&0)
    }

    /// The value of every wire.
    pub(super) fn values(&self, attributes: &[bool]) -> Vec<i64> {
        let mut values: Vec<i64> = [true].iter().chain(attributes).map(|&set| set.into()).collect();
        for step in &self.steps {
            let (left, right) = step.wires();
            values.push(step.apply(values[left], values[right]));
        }
        values
    }

    /// A bound on the magnitude of every wire.
    pub(super) fn magnitudes(&self) -> Vec<i64> {
        let mut ranges = vec![[0, 1]; 1 + self.attributes];
        ranges[0] = [1, 1];
        for step in &self.steps {
            let (left, right) = step.wires();
            let corners = ranges[left].map(|a| ranges[right].map(|b| step.apply(a, b)));
            let corners = corners.as_flattened().iter().map(|x| *x.clamp(&-(1 << 30), &(1 << 30)));
            ranges.push(corners.fold([i64::MAX, i64::MIN], |[low, high], x| [low.min(x), high.max(x)]));
        }
        ranges.into_iter().map(|[low, high]| high.max(-low)).collect()
    }

    /// For every wire, the last step that needs it.
    pub(super) fn last_uses(&self) -> Vec<usize> {
        let mut uses = vec![0; 1 + self.attributes + self.steps.len()];
        for (index, step) in self.steps.iter().enumerate() {
            let (left, right) = step.wires();
            (uses[left], uses[right]) = (index, index);
        }
        uses[0] = usize::MAX;
        uses
    }
}

impl Step {
    pub(super) fn wires(self) -> (usize, usize) {
        let (Self::Sum { left, right, .. } | Self::Product { left, right, .. }) = self;
        (left, right)
    }

    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Sum { sign, .. } => a + sign * b,
            Self::Product { is_nand: false, .. } => a * b,
            Self::Product { is_nand: true, .. } => 1 - a * b,
        }
    }
}
