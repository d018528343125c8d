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
use veilbus_pre::{Ciphertext, Params};

use crate::{Error, Result, error, policy::Schema};

/// A topic's scheme, with its parameter set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lock {
    /// Proxy re-encryption. With `publisher_keys`, each publisher encrypts to a key of its own.
    Delegated { params: Bytes, publisher_keys: bool },
    /// The NEV KEM, whose secret key every reader of the epoch is given.
    Compact(NevSet),
    /// Key-policy ABE in its practical set, over these attributes.
    Attribute(#[serde(with = "definitions")] Arc<Schema>),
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
}

impl Lock {
    /// Refuses a set that is too weak for a topic.
    pub fn delegated(params: &Params, publisher_keys: bool) -> Result<Self> {
        if !params.is_fit_for_topics() {
            return Err(error!(Invalid, "the parameter set {params} is too weak for a topic").with_hint(
                "leave out the options that weaken it; `veilbus params` shows what a choice gives",
            ));
        }
        Ok(Self::Delegated { params: params.to_bytes().into(), publisher_keys })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Delegated { .. } => "delegated",
            Self::Compact(_) => "compact",
            Self::Attribute(_) => "attribute",
        }
    }

    pub fn is_compact(&self) -> bool {
        matches!(self, Self::Compact(_))
    }

    pub fn schema(&self) -> Option<&Arc<Schema>> {
        if let Self::Attribute(schema) = self { Some(schema) } else { None }
    }

    pub fn has_publisher_keys(&self) -> bool {
        matches!(self, Self::Delegated { publisher_keys: true, .. })
    }

    /// The name of the parameter set.
    pub fn parameters(&self) -> Result<String> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => params.to_string(),
            Scheme::Nev(set) => set.name().into(),
            Scheme::Abe(bits) => format!("KP-ABE, N=2048, {bits} attribute bits, experimental"),
        })
    }

    /// The length of a capsule as a publisher makes it.
    pub(crate) fn capsule_bytes(&self) -> Result<usize> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => params.sizes().fresh,
            Scheme::Nev(set) => set.capsule_bytes(),
            Scheme::Abe(bits) => veilbus_abe::Capsule::bytes(bits),
        })
    }

    /// The parameter set as chains and offers name it, if the lock re-encrypts.
    pub fn params_bytes(&self) -> Option<&Bytes> {
        if let Self::Delegated { params, .. } = self { Some(params) } else { None }
    }

    /// Whether a capsule that came over a link is well formed, with that many hops left.
    pub fn is_forwarded(&self, capsule: &[u8], hops_left: u32) -> Result<bool> {
        let capsule = self.params()?.and_then(|params| Ciphertext::from_bytes(&params, capsule).ok());
        Ok(capsule.is_some_and(|capsule| capsule.hops_left() == hops_left))
    }

    pub fn hops(&self) -> Result<u32> {
        Ok(self.params()?.map_or(1, |params| params.hops()))
    }

    /// `None` if the lock does not flood, and so has nothing to spend.
    pub fn budget(&self) -> Result<Option<Budget>> {
        Ok(self.params()?.and_then(|params| params.delivery_budget()).map(Budget))
    }

    /// `None` if the lock does not re-encrypt.
    pub fn params(&self) -> Result<Option<Params>> {
        Ok(match self.scheme()? {
            Scheme::Pre(params) => Some(params),
            Scheme::Nev(_) | Scheme::Abe(_) => None,
        })
    }

    fn scheme(&self) -> Result<Scheme> {
        match self {
            Self::Delegated { params, .. } => {
                Params::from_bytes(params).map(Scheme::Pre).map_err(malformed("parameter set"))
            }
            Self::Compact(set) => Ok(Scheme::Nev(*set)),
            Self::Attribute(schema) => Ok(Scheme::Abe(schema.bits())),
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

fn malformed<E: std::fmt::Display>(noun: &'static str) -> impl Fn(E) -> Error {
    move |cause| error!(Tampered, "the {noun} is unusable: {cause}")
}
