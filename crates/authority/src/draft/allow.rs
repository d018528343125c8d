//! The allow-list: the requests that a key server approves by itself.

use std::str::FromStr;

use veilbus_envelope::{
    Error, Name, Result, error, grant::Rights, ledger::Ledger, lock::LockKind, request::GrantRequest,
    signature::KeyId, topic::Source,
};

use super::{Grantee, parse_rights};
use crate::Warning;

/// Requests that a key server approves by itself.
///
/// It is parsed from `TOPIC:RIGHTS:WHO`, as in `vitals:subscribe:bob,@nurses`. `*` is any topic or any member.
#[derive(Clone, Debug)]
pub struct Allowance {
    topic: Option<Name>,
    rights: Rights,
    who: Option<Vec<Grantee>>,
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [topic, rights, who] = text.split(':').map(str::trim).collect::<Vec<_>>()[..] else {
            return Err(error!(Invalid, "write TOPIC:RIGHTS:WHO, as in vitals:subscribe:bob,@nurses"));
        };
        let topic = if topic == "*" { None } else { Some(topic.parse()?) };
        let rights = parse_rights(rights)?;
        let who = match who {
            "*" => None,
            names => Some(names.split(',').map(|name| name.trim().parse()).collect::<Result<_>>()?),
        };
        Ok(Self { topic, rights, who })
    }
}

impl Allowance {
    /// Warns of each name in it that would let nobody in as the zone stands.
    pub(crate) fn doubts(&self, ledger: &Ledger) -> Vec<Warning> {
        let roster = ledger.roster();
        let mut doubts = Vec::new();
        if let Some(topic) = &self.topic
            && ledger.topic(topic).is_none()
        {
            doubts.push(Warning::AllowsUnknownTopic(topic.clone()));
        }
        for grantee in self.who.iter().flatten() {
            match grantee {
                Grantee::Team(team) if roster.teams.contains_key(team) => {}
                Grantee::Team(_) => doubts.push(Warning::AllowsUnknownGrantee(grantee.clone())),
                Grantee::Member(name) => match roster.id_of(name) {
                    None => doubts.push(Warning::AllowsUnknownGrantee(grantee.clone())),
                    Some(id) if roster.invitees.contains(&id) => {
                        doubts.push(Warning::AllowsInvitee(name.clone()))
                    }
                    Some(_) => {}
                },
            }
        }
        doubts
    }

    /// Each way in which it lists the member for that right: `None` for the member itself, or else a team.
    fn lists(&self, ledger: &Ledger, member: &KeyId, topic: &Name, right: Rights) -> Vec<Option<Name>> {
        if self.topic.as_ref().is_some_and(|name| name != topic) || !self.rights.and(right).any() {
            return Vec::new();
        }
        let Some(who) = &self.who else { return vec![None] };
        let roster = ledger.roster();
        let mut bases = Vec::new();
        for grantee in who {
            match grantee {
                Grantee::Team(team) if roster.is_in(team, member) => bases.push(Some(team.clone())),
                Grantee::Member(name)
                    if roster.id_of(name) == Some(*member) && !roster.invitees.contains(member) =>
                {
                    bases.push(None);
                }
                _ => {}
            }
        }
        bases
    }
}

/// Each right of the request with the team that it depends on, if the list covers them all.
///
/// A right that was revoked, from this card or an earlier one of that name, is left to an operator, since a
/// broker can show an old request again. So is a policy, which its asker chose.
pub(super) fn approval(
    list: &[Allowance],
    ledger: &Ledger,
    member: &KeyId,
    request: &GrantRequest,
) -> Option<Vec<(Rights, Option<Name>)>> {
    if request.policy.is_some() {
        return None;
    }
    let topic = ledger.topic(&request.topic)?;
    let open = Rights {
        publish: topic.source() == Source::Publishers,
        subscribe: !topic.has_lock(LockKind::Attribute),
    };
    let open = open.without(ledger.revoked_from(topic, member));
    if request.rights.without(open).any() {
        return None;
    }
    let mut terms = Vec::new();
    for right in [Rights::PUBLISH, Rights::SUBSCRIBE] {
        if request.rights.and(right).any() {
            // `None` sorts first, so a member who is listed by name depends on no team.
            let bases = list.iter().flat_map(|allowance| allowance.lists(ledger, member, &topic.name, right));
            terms.push((right, bases.min()?));
        }
    }
    Some(terms)
}
