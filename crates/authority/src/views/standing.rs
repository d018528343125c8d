//! How the authority's home differs from the broker, and so how far a listing can be relied on.

use std::{collections::BTreeMap, fmt};

use veilbus_envelope::{Error, ErrorKind, Result, statement::ChainId};

use crate::{
    Warning,
    home::{OpenHome, list_chains},
    lookout::Lookout,
};

/// What a home shows, and how far that can be relied on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing<T> {
    /// What was asked for.
    pub value: T,
    /// What the listing may lack, or show too early.
    pub standing: Standing,
}

/// How the authority's home differs from the broker. In a member's home it is always empty, since there a broker that
/// is away is an error.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Standing {
    /// Why the broker could not be asked.
    pub away: Option<Error>,
    /// The changes that the listing shows, and that are not known to be in force.
    pub unpushed: Option<Unpushed>,
    /// Why the home lacks statements that the broker has shown, as after a fork.
    pub outdated: Vec<Error>,
    /// How many statements of each chain the broker has, if it was asked.
    pub(super) lengths: Option<BTreeMap<ChainId, u64>>,
    /// How far each chain has been pushed with all its keys, unless that is to its end.
    pub(super) pushed: BTreeMap<ChainId, u64>,
}

/// Saved changes that are not known to be in force. `Display` says so in one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unpushed {
    /// The chains that have such changes, such as `roster` or `topic/vitals`.
    pub chains: Vec<String>,
    /// Whether the broker has said that it lacks them. Otherwise no broker has confirmed them.
    pub is_certain: bool,
}

impl Standing {
    /// Takes in what a copy of the home has signed, and finds how the home and the broker then differ.
    pub(super) async fn compare(lookout: &Lookout, home: &mut OpenHome) -> Result<Self> {
        let ledger = home.ledger().clone();
        let catching_up = &mut *home;
        let lengths =
            lookout.look(&ledger, |connection| async move { catching_up.catch_up(&connection).await }).await;
        let outdated = home.outdated();
        let mut chains = match &lengths {
            Ok(lengths) => home.lacking(lengths),
            Err(cause) if cause.kind() == ErrorKind::Tampered => return Err(cause.clone()),
            Err(_) => home.unpushed()?,
        };
        chains.retain(|chain| home.ledger().length(chain) > 0 && !outdated.contains_key(chain));
        let chains: Vec<_> = chains.iter().map(ToString::to_string).collect();
        let unpushed =
            if chains.is_empty() { None } else { Some(Unpushed { chains, is_certain: lengths.is_ok() }) };
        let away = lengths.as_ref().err().cloned();
        let pushed = home.pushed_lengths()?;
        let mut lengths = lengths.ok();
        if let Some(lengths) = &mut lengths {
            // Past a fork, the broker's statements are not this home's.
            lengths.extend(pushed.clone().into_iter().filter(|(chain, _)| outdated.contains_key(chain)));
        }
        Ok(Self { away, unpushed, outdated: outdated.into_values().collect(), lengths, pushed })
    }

    /// What to tell whoever reads the listing, besides the error of [`Self::check`].
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        warnings.extend(self.away.clone().map(Warning::BrokerAway));
        warnings.extend(self.unpushed.clone().map(Warning::Unpushed));
        warnings.extend(self.outdated.iter().skip(1).cloned().map(Warning::Outdated));
        warnings
    }

    /// Fails if the broker has statements that the listing lacks.
    pub fn check(&self) -> Result<()> {
        match self.outdated.first() {
            Some(cause) => Err(cause.clone().during("this leaves out statements that the broker has")),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Unpushed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chains = list_chains(self.chains.iter());
        if self.is_certain {
            write!(f, "the changes to {chains} are saved but not yet in force; run `veilbus sync`")
        } else {
            write!(f, "no broker has confirmed the changes to {chains}, so they may not be in force")
        }
    }
}
