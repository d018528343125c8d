//! Branching programs: the form in which the practical set evaluates a policy.

use crate::{Error, wire::WRONG_LENGTH};

/// A decision diagram over the bits of the attributes. A bit may be tested more than once on a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub(crate) nodes: Vec<Node>,
    pub(crate) start: Next,
}

/// One test of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// Which bit of the attributes it looks at, from the lowest.
    pub bit: u8,
    /// Where to go if that is 0, and if it is 1.
    pub next: [Next; 2],
}

/// Where a [`Program`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Next {
    /// To its end, refusing.
    Deny,
    /// To its end, accepting.
    Allow,
    /// To the node at this index.
    Node(u32),
}

impl Program {
    /// The most nodes on any path. Each adds noise, and the failure bound is for this many.
    pub const STEPS_MAX: usize = 128;
    /// The most nodes. Each takes 48 KiB in an [`Evaluator`](crate::Evaluator).
    pub const NODES_MAX: usize = 2048;

    /// Takes nodes that lead only to earlier ones.
    pub fn new(nodes: Vec<Node>, start: Next) -> Result<Self, Error> {
        let precedes = |next: Next, index: usize| !matches!(next, Next::Node(to) if to as usize >= index);
        let is_sound = |(index, node): (usize, &Node)| {
            node.bit < 64 && node.next.iter().all(|next| precedes(*next, index))
        };
        if !precedes(start, nodes.len()) || !nodes.iter().enumerate().all(is_sound) {
            return Err(Error::Invalid(
                "each node must test one of 64 bits, and lead to earlier ones".into(),
            ));
        }
        let steps = start.steps(&longest_paths(&nodes));
        if steps > Self::STEPS_MAX || nodes.len() > Self::NODES_MAX {
            return Err(Error::Invalid(format!(
                "a program may have {} nodes, and the noise budget allows {} on a path; this one has {} and \
                 {steps}",
                Self::NODES_MAX,
                Self::STEPS_MAX,
                nodes.len()
            )));
        }
        Ok(Self { nodes, start })
    }

    /// The plain evaluation.
    pub fn allows(&self, attributes: u64) -> bool {
        self.path(attributes).last() == Some(Next::Allow)
    }

    /// The number of nodes on the longest path.
    pub fn steps(&self) -> usize {
        self.start.steps(&longest_paths(&self.nodes))
    }

    /// The nodes that these attributes lead through, and then the end.
    pub(crate) fn path(&self, attributes: u64) -> impl Iterator<Item = Next> {
        std::iter::successors(Some(self.start), move |at| {
            let Node { bit, next } = self.nodes[at.index()?];
            Some(next[(attributes >> bit & 1) as usize])
        })
    }

    /// The start in two bytes, then five bytes for each node.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.start.to_bytes());
        for Node { bit, next } in &self.nodes {
            out.extend([*bit].into_iter().chain(next.iter().flat_map(|next| next.to_bytes())));
        }
    }

    pub(crate) fn read(bytes: &[u8]) -> Result<Self, Error> {
        let (&start, rest) = bytes.split_first_chunk().ok_or(WRONG_LENGTH)?;
        let (nodes, []) = rest.as_chunks() else { return Err(WRONG_LENGTH) };
        let node = |&[bit, a, b, c, d]: &[u8; 5]| Node { bit, next: [[a, b], [c, d]].map(Next::from_bytes) };
        Self::new(nodes.iter().map(node).collect(), Next::from_bytes(start))
    }
}

impl Next {
    pub(crate) fn index(self) -> Option<usize> {
        if let Self::Node(index) = self { Some(index as usize) } else { None }
    }

    /// This node's entry, or the one for this end.
    pub(crate) fn look_up<'a, T>(self, entries: &'a [T], deny: &'a T, allow: &'a T) -> &'a T {
        match self {
            Self::Deny => deny,
            Self::Allow => allow,
            Self::Node(index) => &entries[index as usize],
        }
    }

    /// The number of nodes on the longest path from here, given [`longest_paths`].
    pub(crate) fn steps(self, lengths: &[usize]) -> usize {
        *self.look_up(lengths, &0, &0)
    }

    /// The same place in another diagram, given where each node went.
    pub(crate) fn moved(self, twins: &[Self]) -> Self {
        *self.look_up(twins, &self, &self)
    }

    fn to_bytes(self) -> [u8; 2] {
        self.index().map_or(u16::from(self == Self::Allow), |index| index as u16 + 2).to_le_bytes()
    }

    fn from_bytes(bytes: [u8; 2]) -> Self {
        match u16::from_le_bytes(bytes) {
            0 => Self::Deny,
            1 => Self::Allow,
            number => Self::Node(u32::from(number) - 2),
        }
    }
}

/// For each node, the number of nodes on the longest path from it.
pub(crate) fn longest_paths(nodes: &[Node]) -> Vec<usize> {
    let mut lengths = Vec::with_capacity(nodes.len());
    for Node { next: [a, b], .. } in nodes {
        lengths.push(1 + a.steps(&lengths).max(b.steps(&lengths)));
    }
    lengths
}
