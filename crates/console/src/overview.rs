//! What the pages are drawn from: whose home this is, and what it knows of its zone.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use veilbus_envelope::{
    Name, Result,
    grant::{Rights, TeamGrant},
    identity::Role,
    ledger::Ledger,
    signature::KeyId,
};
use veilbus_home::Home;

use crate::{Listings, http::Failure};

#[derive(Serialize)]
pub struct Owner {
    name: Name,
    zone: String,
    is_authority: bool,
    #[serde(skip)]
    id: KeyId,
}

impl Owner {
    pub fn of(home: &Home) -> Result<Self> {
        Ok(Self {
            name: home.identity.name().clone(),
            zone: home.zone_ledger()?.zone().name().into(),
            is_authority: home.identity.role() == Role::Authority,
            id: home.identity.id(),
        })
    }
}

#[derive(Serialize)]
pub struct Overview<'a> {
    topics: &'a Value,
    /// The owner's.
    rights: BTreeMap<&'a Name, Rights>,
    requests: Option<&'a Value>,
    /// Why there are no requests.
    trouble: Option<Failure>,
    /// How the broker differs from what is shown.
    difference: Option<Failure>,
    /// For the authority.
    zone: Option<Zone<'a>>,
}

#[derive(Serialize)]
struct Zone<'a> {
    fingerprint: String,
    brokers: Vec<&'a Name>,
    members: Vec<Member<'a>>,
    teams: Vec<Team<'a>>,
}

#[derive(Serialize)]
struct Member<'a> {
    name: &'a Name,
    teams: Vec<&'a Name>,
    rights: BTreeMap<&'a Name, Rights>,
}

#[derive(Serialize)]
struct Team<'a> {
    name: &'a Name,
    /// Each with its topic.
    grants: Vec<(&'a Name, &'a TeamGrant)>,
}

impl<'a> Overview<'a> {
    pub fn new(owner: &Owner, Listings { ledger, topics, requests, difference }: &'a Listings) -> Self {
        Self {
            topics,
            rights: rights(ledger, &owner.id),
            requests: requests.as_ref().ok(),
            trouble: requests.as_ref().err().map(Failure::from),
            difference: difference.as_ref().map(Failure::from),
            zone: owner.is_authority.then(|| Zone::of(ledger)),
        }
    }
}

impl<'a> Zone<'a> {
    fn of(ledger: &'a Ledger) -> Self {
        let roster = ledger.roster();
        let member =
            |(name, id)| Member { name, teams: roster.teams_of(id).collect(), rights: rights(ledger, id) };
        let team = |name: &'a Name| {
            let all =
                ledger.topics().flat_map(|topic| topic.team_grants.iter().map(|given| (&topic.name, given)));
            Team { name, grants: all.filter(|(_, given)| given.team == *name).collect() }
        };
        Self {
            fingerprint: ledger.id().to_string(),
            brokers: ledger.zone().brokers.values().collect(),
            members: roster.members().map(member).collect(),
            teams: roster.teams.keys().map(team).collect(),
        }
    }
}

fn rights<'a>(ledger: &'a Ledger, id: &KeyId) -> BTreeMap<&'a Name, Rights> {
    ledger.topics().map(|topic| (&topic.name, topic.rights(id))).filter(|(_, rights)| rights.any()).collect()
}
