//! Locks: how a data key gets from a publisher to a reader.
//!
//! The authority keeps one secret for each epoch. From it come the topic's lattice keys, each reader's
//! receiving key, and the seed that makes the broker's re-encryptions repeatable. A policy's key is the
//! exception: it is drawn afresh each time, and only the broker stores it.

mod capsule;
mod compact;
mod issued;
mod transform;

use std::sync::Arc;

use bytes::Bytes;
pub use capsule::{Unwrapper, Wrapper};
pub use compact::NevSet;
pub use issued::{EpochKey, Holder, Issued, Issuer, Label, LinkKey, ReaderKey, first_secret, linked_key};
use serde::{Deserialize, Serialize};
pub use transform::{Route, SharedWork, Transformer};
use veilbus_pre::{Ciphertext, Params, tally};

use crate::{Error, Result, aggregate::Layout, error, policy::Schema};

/// A topic's scheme, with its parameter set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lock {
    /// Proxy re-encryption. With `publisher_keys`, each publisher encrypts to a key of its own.
    Delegated { params: Bytes, publisher_keys: bool },
    /// The NEV KEM, whose secret key every reader of the epoch is given.
    Compact(NevSet),
    /// Key-policy ABE in its practical set, over these attributes.
    Attribute(#[serde(with = "definitions")] Arc<Schema>),
    /// Readings that the broker sums, and re-encrypts a window at a time.
    Aggregate { params: Bytes, layout: Arc<Layout> },
}

/// A schema is stored as the list of its definitions.
mod definitions {
    use serde::{Deserializer, Serializer, de::Error};

    use super::*;

    pub fn serialize<S: Serializer>(schema: &Schema, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(schema.definitions())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Schema>, D::Error> {
        Schema::parse(Vec::<String>::deserialize(deserializer)?).map(Arc::new).map_err(D::Error::custom)
    }
}

/// A lock's parameter set, parsed.
enum Scheme {
    Pre(Params),
    Nev(NevSet),
    /// With the number of attribute bits.
    Abe(u32),
    Tally(tally::Params),
}

impl Lock {
    /// Refuses a set that is too weak for a topic.
    pub fn delegated(params: &Params, publisher_keys: bool) -> Result<Self> {
        Self::Delegated { params: params.to_bytes().into(), publisher_keys }.if_fit()
    }

    /// Refuses a set that is too weak for a topic.
    pub fn aggregate(params: &tally::Params, layout: Layout) -> Result<Self> {
        Self::Aggregate { params: params.to_bytes().into(), layout: layout.into() }.if_fit()
    }

    /// The lock of a topic that follows one with this lock.
    pub fn linked(&self) -> Result<Self> {
        match self.clone() {
            Self::Delegated { params, .. } => Self::Delegated { params, publisher_keys: false }.if_fit(),
            other => other.if_fit(),
        }
    }

    fn if_fit(self) -> Result<Self> {
        let is_fit = match self.scheme()? {
            Scheme::Pre(params) => params.is_fit_for_topics(),
            Scheme::Tally(params) => params.is_fit_for_topics(),
            Scheme::Nev(_) | Scheme::Abe(_) => true,
        };
        if is_fit {
            return Ok(self);
        }
        Err(error!(Invalid, "the parameter set {} is too weak for a topic", self.parameters()?)
            .with_hint("leave out the options that weaken it; `veilbus params` shows what a choice gives"))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Delegated { .. } => "delegated",
            Self::Compact(_) => "compact",
            Self::Attribute(_) => "attribute",
            Self::Aggregate { .. } => "aggregate",
        }
    }

    pub fn is_compact(&self) -> bool {
        matches!(self, Self::Compact(_))
    }

    pub fn schema(&self) -> Option<&Arc<Schema>> {
        if let Self::Attribute(schema) = self { Some(schema) } else { None }
    }

    pub fn layout(&self) -> Option<&Arc<Layout>> {
        if let Self::Aggregate { layout, .. } = self { Some(layout) } else { None }
    }

    pub fn has_publisher_keys(&self) -> bool {
        matches!(self, Self::Delegated { publisher_keys: true, .. })
    }

    /// The name of the parameter set.
    pub fn parameters(&self) -> Result<String> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => params.to_string(),
            Scheme::Tally(params) => params.to_string(),
            Scheme::Nev(set) => set.name().into(),
            Scheme::Abe(bits) => format!("KP-ABE, N=2048, {bits} attribute bits, experimental"),
        })
    }

    /// The length of a capsule or a reading, as a publisher makes it.
    pub fn capsule_bytes(&self) -> Result<usize> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => params.sizes().fresh,
            Scheme::Tally(params) => params.reading_bytes(),
            Scheme::Nev(set) => set.capsule_bytes(),
            Scheme::Abe(bits) => veilbus_abe::Capsule::bytes(bits),
        })
    }

    /// The parameter set as chains and offers name it, if the lock re-encrypts.
    pub fn params_bytes(&self) -> Option<&Bytes> {
        if let Self::Delegated { params, .. } | Self::Aggregate { params, .. } = self {
            Some(params)
        } else {
            None
        }
    }

    /// Whether a capsule that came over a link is well formed, with that many hops left.
    pub fn is_forwarded(&self, capsule: &[u8], hops_left: u32) -> Result<bool> {
        let Scheme::Pre(params) = self.scheme()? else { return Ok(false) };
        Ok(Ciphertext::from_bytes(&params, capsule).is_ok_and(|capsule| capsule.hops_left() == hops_left))
    }

    pub fn hops(&self) -> Result<u32> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => params.hops(),
            Scheme::Tally(params) => params.hops(),
            Scheme::Nev(_) | Scheme::Abe(_) => 1,
        })
    }

    /// `None` if the lock does not flood, and so has nothing to spend.
    pub fn budget(&self) -> Result<Option<Budget>> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => params.delivery_budget().map(Budget),
            Scheme::Tally(params) => Some(Budget(params.delivery_budget())),
            Scheme::Nev(_) | Scheme::Abe(_) => None,
        })
    }

    pub(crate) fn tally(&self) -> Result<tally::Params> {
        match self.scheme()? {
            Scheme::Tally(params) => Ok(params),
            _ => Err(error!(Invalid, "only an aggregate topic takes readings")),
        }
    }

    fn scheme(&self) -> Result<Scheme> {
        match self {
            Self::Delegated { params, .. } => {
                Params::from_bytes(params).map(Scheme::Pre).map_err(malformed("parameter set"))
            }
            Self::Compact(set) => Ok(Scheme::Nev(*set)),
            Self::Attribute(schema) => Ok(Scheme::Abe(schema.bits())),
            Self::Aggregate { params, layout } => {
                let params = tally::Params::from_bytes(params).map_err(malformed("parameter set"))?;
                let scheme = layout.suits(&params).then_some(Scheme::Tally(params));
                scheme.ok_or_else(|| error!(Tampered, "the parameter set does not suit the topic's fields"))
            }
        }
    }
}

/// τ: the number of distinct deliveries in one epoch that the flooding noise is sized for.
#[derive(Clone, Copy, Debug)]
pub struct Budget(pub u64);

impl Budget {
    /// The count from which a rotation is due: nine tenths.
    pub fn due_at(self) -> u64 {
        self.0 - self.0 / 10
    }
}

pub(crate) fn malformed<E: std::fmt::Display>(noun: &'static str) -> impl Fn(E) -> Error {
    move |cause| error!(Tampered, "the {noun} is unusable: {cause}")
}

fn other_lock() -> Error {
    error!(Tampered, "the capsule does not suit the topic's lock")
}
