//! The broker's work on a capsule: re-encrypting it for a reader, or evaluating the reader's policy on it.
//!
//! All of this reads keys that the broker checked when it stored them.

use bytes::Bytes;
use veilbus_abe::{self as abe, Capsule, EvaluationKey, Evaluator};
use veilbus_pre::{Ciphertext, Params, Prepared, PublicKey, ReKey};

use super::{EpochKey, Issued, LinkKey, Lock, ReaderKey, Scheme, malformed};
use crate::{Error, Result, Token, codec::Kind, error, random::Secret, signature::Unverified};

/// Transforms the capsules under one epoch key.
pub struct Transformer(Epoch);

enum Epoch {
    Pre(Params, PublicKey, Secret),
    Abe(abe::PublicKey),
}

/// The part of a capsule's transformation that all its readers share.
pub struct SharedWork(Work);

enum Work {
    Pre(Prepared),
    Abe(Box<Capsule>, u64),
}

/// What turns that into one reader's capsule.
pub struct Route {
    /// Tells this key from any other, even one issued again to the same reader.
    pub id: Token,
    key: RouteKey,
}

enum RouteKey {
    Pre(ReKey),
    Link(ReKey),
    Abe(Evaluator),
}

impl Transformer {
    pub fn new(lock: &Lock, epoch_key: &Issued) -> Result<Self> {
        let public_key = Unverified::<EpochKey>::parse(&epoch_key.signed)?.claim.public_key;
        Ok(Self(match lock.scheme()? {
            Scheme::Pre(params) => {
                let key = PublicKey::from_bytes(&params, &public_key).map_err(malformed("epoch key"))?;
                let seed = <[u8; 32]>::try_from(&*epoch_key.broker_part);
                Epoch::Pre(params, key, seed.map_err(malformed("re-encryption seed"))?.into())
            }
            Scheme::Abe(bits) => {
                Epoch::Abe(abe::PublicKey::from_bytes(bits, &public_key).map_err(malformed("epoch key"))?)
            }
            Scheme::Nev(_) => return Err(other_lock()),
        }))
    }

    pub fn prepare(&self, capsule: &[u8], attributes: Option<u64>) -> Result<SharedWork> {
        Ok(SharedWork(match (&self.0, attributes) {
            (Epoch::Pre(params, key, seed), None) => {
                let capsule = Ciphertext::from_bytes(params, capsule).map_err(malformed("capsule"))?;
                Work::Pre(key.prepare(&capsule, seed).map_err(malformed("capsule"))?)
            }
            (Epoch::Abe(key), Some(attributes)) => Work::Abe(
                Capsule::from_bytes(key.bits(), capsule).map_err(malformed("capsule"))?.into(),
                attributes,
            ),
            _ => return Err(other_lock()),
        }))
    }

    pub fn route(&self, reader_key: &Issued) -> Result<Route> {
        let part = &reader_key.broker_part;
        let key = match &self.0 {
            Epoch::Pre(params, ..) => {
                let key = ReKey::from_bytes(params, part).map_err(malformed("re-encryption key"))?;
                if is_for_link(reader_key) { RouteKey::Link(key) } else { RouteKey::Pre(key) }
            }
            Epoch::Abe(public) => {
                let evaluator =
                    EvaluationKey::from_bytes(public.bits(), part).and_then(|key| public.evaluator(&key));
                RouteKey::Abe(evaluator.map_err(malformed("evaluation key"))?)
            }
        };
        Ok(Route { id: Route::id_of(reader_key)?, key })
    }
}

impl Route {
    pub fn id_of(reader_key: &Issued) -> Result<Token> {
        if is_for_link(reader_key) {
            return Ok(Unverified::<LinkKey>::parse(&reader_key.signed)?.digest.prefix());
        }
        Ok(Unverified::<ReaderKey>::parse(&reader_key.signed)?.digest.prefix())
    }

    /// The capsule as this reader gets it. The same capsule always gives the same bytes.
    pub fn deliver(&self, work: &SharedWork) -> Result<Bytes> {
        Ok(match (&self.key, &work.0) {
            (RouteKey::Pre(key), Work::Pre(work)) => {
                work.deliver(key).map_err(malformed("capsule"))?.to_bytes()
            }
            (RouteKey::Link(key), Work::Pre(work)) => {
                work.forward(key).map_err(malformed("capsule"))?.to_bytes()
            }
            (RouteKey::Abe(evaluator), Work::Abe(capsule, attributes)) => {
                evaluator.evaluate(capsule, *attributes).map_err(malformed("capsule"))?.to_bytes()
            }
            _ => return Err(other_lock()),
        }
        .into())
    }
}

fn is_for_link(key: &Issued) -> bool {
    key.signed.get(1) == Some(&(Kind::LinkKey as u8))
}

fn other_lock() -> Error {
    error!(Tampered, "the capsule does not suit the topic's lock")
}
