//! From a condition to a branching program.
//!
//! The *direct* program makes the tests in the order of the text. It is about as large as the text, and
//! may test a bit many times. The *ordered* one is the reduced decision diagram of the same function: no
//! path is longer than the attributes, but some functions make it huge. It is used unless it is.

use std::collections::HashMap;

use super::{Condition, Mistake, Test};
use crate::{Next, Node, Program, program::longest_paths};

/// Steps of either construction. It keeps a refusal within a fraction of a second.
const WORK_MAX: usize = 1 << 18;

pub(super) fn program(condition: &Condition) -> Result<Program, Mistake> {
    let mut direct = Diagram::default();
    let start =
        direct.condition(condition, [Next::Deny, Next::Allow]).ok_or_else(|| too_large(direct.column))?;
    let (direct, start) = direct.reachable(start);
    if let Some(program) = direct.ordered(start, &ranks(condition)) {
        return Ok(program);
    }
    let lengths = longest_paths(&direct.nodes);
    let longer = |at: &Next| direct.nodes[at.index()?].next.into_iter().max_by_key(|to| to.steps(&lengths));
    if let Some(Next::Node(index)) = std::iter::successors(Some(start), longer).nth(Program::STEPS_MAX) {
        let cause = format!(
            "it becomes too long for the noise budget: it can take {} steps, and {} is the limit",
            start.steps(&lengths),
            Program::STEPS_MAX
        );
        return Err(Mistake::new(cause, SHORTEN).at(direct.columns[index as usize]));
    }
    let excess = direct.nodes.len().saturating_sub(Program::NODES_MAX + 1);
    Program::new(direct.nodes, start).map_err(|_| too_large(direct.columns[excess]))
}

/// Each bit's place in the order of tests.
type Ranks = [usize; 64];

/// Attributes come as the text first names them, each from its highest bit.
fn ranks(condition: &Condition) -> Ranks {
    let (mut ranks, mut places, mut pending) = ([usize::MAX; 64], 0.., vec![condition]);
    while let Some(condition) = pending.pop() {
        match condition {
            Condition::Constant(_) => {}
            Condition::Test(Test { field, .. }) => {
                let bits = ranks[field.lowest as usize..][..field.bits as usize].iter_mut().rev();
                bits.zip(&mut places).for_each(|(rank, place)| *rank = place.min(*rank));
            }
            Condition::Not(inner) => pending.push(inner),
            Condition::AtLeast(_, parts) => pending.extend(parts.iter().rev()),
        }
    }
    ranks
}

const SHORTEN: &str = "a test takes a step for each bit of its attribute; name each attribute fewer times, or \
                       keep the tests of related attributes together";

fn too_large(column: usize) -> Mistake {
    let cause = format!("it becomes too large: a policy may compile to {} decisions", Program::NODES_MAX);
    Mistake::new(cause, SHORTEN).at(column.max(1))
}

/// Nodes without repeats, each after those that it leads to. A method gives `None` past [`WORK_MAX`].
#[derive(Default)]
struct Diagram {
    nodes: Vec<Node>,
    /// The position of the test that each node came from, and of the one in hand.
    columns: Vec<usize>,
    column: usize,
    /// What each decision that was asked for came to.
    known: HashMap<Node, Next>,
    work: usize,
}

impl Diagram {
    /// Where to start, to end at `exits[1]` if the condition holds and at `exits[0]` if not.
    fn condition(&mut self, condition: &Condition, exits @ [no, yes]: [Next; 2]) -> Option<Next> {
        self.spend()?;
        match condition {
            Condition::Constant(value) => Some(exits[usize::from(*value)]),
            Condition::Test(test) => {
                self.column = test.column;
                self.test(test, 0, test.field.bits, exits)
            }
            Condition::Not(inner) => self.condition(inner, [yes, no]),
            Condition::AtLeast(count, parts) => {
                // Where to go from the part in hand, by the number of parts that are still needed.
                let mut entries = vec![no; count + 1];
                entries[0] = yes;
                for (index, part) in parts.iter().enumerate().rev() {
                    for needed in
                        (count.saturating_sub(index).max(1)..=*count.min(&(parts.len() - index))).rev()
                    {
                        entries[needed] = self.condition(part, [entries[needed], entries[needed - 1]])?;
                    }
                }
                Some(entries[*count])
            }
        }
    }

    /// Decides on the codes that differ from `low` in the lowest `bits` bits alone.
    fn test(&mut self, test: &Test, low: u64, bits: u32, exits: [Next; 2]) -> Option<Next> {
        let high = low | u64::MAX.unbounded_shr(64 - bits);
        match test.codes.get(test.codes.partition_point(|codes| *codes.end() < low)) {
            Some(codes) if codes.contains(&low) && codes.contains(&high) => Some(exits[1]),
            Some(codes) if *codes.start() <= high => {
                let bit = bits - 1;
                let next = [self.test(test, low, bit, exits)?, self.test(test, low | 1 << bit, bit, exits)?];
                self.node(Node { bit: (test.field.lowest + bit) as u8, next })
            }
            _ => Some(exits[0]),
        }
    }

    /// The ordered program, if it is small enough.
    fn ordered(&self, start: Next, ranks: &Ranks) -> Option<Program> {
        let (mut ordered, mut twins) = (Self::default(), Vec::new());
        for &Node { bit, next } in &self.nodes {
            let next = next.map(|to| to.moved(&twins));
            twins.push(ordered.in_order(Node { bit, next }, ranks)?);
        }
        let (ordered, start) = ordered.reachable(start.moved(&twins));
        Program::new(ordered.nodes, start).ok()
    }

    /// The ordered diagram of a decision between two ordered ones.
    fn in_order(&mut self, decision: Node, ranks: &Ranks) -> Option<Next> {
        if let Some(&known) = self.known.get(&decision) {
            return Some(known);
        }
        let below = decision.next.map(|to| to.index().map(|index| self.nodes[index]));
        let bits = below.iter().flatten().map(|node| node.bit).chain([decision.bit]);
        let first = bits.min_by_key(|&bit| ranks[bit as usize])?;
        let given = |side: usize, value: usize| {
            below[side].filter(|node| node.bit == first).map_or(decision.next[side], |node| node.next[value])
        };
        let next = if first == decision.bit {
            [given(0, 0), given(1, 1)]
        } else {
            let part = |value| Node { bit: decision.bit, next: [given(0, value), given(1, value)] };
            [self.in_order(part(0), ranks)?, self.in_order(part(1), ranks)?]
        };
        let result = self.node(Node { bit: first, next })?;
        self.known.insert(decision, result);
        Some(result)
    }

    fn node(&mut self, node: Node) -> Option<Next> {
        self.spend()?;
        Some(if node.next[0] == node.next[1] { node.next[0] } else { self.add(node) })
    }

    fn add(&mut self, node: Node) -> Next {
        *self.known.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.columns.push(self.column);
            Next::Node(self.nodes.len() as u32 - 1)
        })
    }

    fn spend(&mut self) -> Option<()> {
        self.work += 1;
        (self.work <= WORK_MAX).then_some(())
    }

    /// The part that `start` leads to.
    fn reachable(&self, start: Next) -> (Self, Next) {
        let mut is_reached = vec![false; self.nodes.len()];
        start.index().into_iter().for_each(|index| is_reached[index] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            for to in node.next.iter().filter_map(|to| to.index()) {
                is_reached[to] |= is_reached[index];
            }
        }
        let (mut kept, mut twins) = (Self::default(), Vec::new());
        for (index, &Node { bit, next }) in self.nodes.iter().enumerate() {
            kept.column = self.columns[index];
            let next = next.map(|to| to.moved(&twins));
            twins.push(if is_reached[index] { kept.add(Node { bit, next }) } else { Next::Deny });
        }
        (kept, start.moved(&twins))
    }
}
