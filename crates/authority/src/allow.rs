//! The allow-list: the requests that a key server approves by itself.

use std::str::FromStr;

use veilbus_envelope::{
    Error, Name, Result, error, grant::Rights, ledger::Ledger, letter::Request, signature::KeyId,
};

use crate::Grantee;

/// `TOPIC:RIGHTS:WHO`, where `*` is any topic or any member.
#[derive(Clone, Debug)]
pub struct Allowance {
    topic: Option<Name>,
    rights: Rights,
    who: Option<Vec<Grantee>>,
}

/// `publish`, `subscribe`, or both with a comma or a plus between them.
pub fn parse_rights(text: &str) -> Result<Rights> {
    text.split([',', '+']).try_fold(Rights::default(), |rights, word| match &*word.trim().to_lowercase() {
        "publish" | "pub" => Ok(rights.or(Rights::PUBLISH)),
        "subscribe" | "sub" => Ok(rights.or(Rights::SUBSCRIBE)),
        _ => Err(error!(
            Invalid,
            "{word:?} is not a right: write `publish`, `subscribe` or `publish,subscribe`"
        )),
    })
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [topic, rights, who] = text.split(':').map(str::trim).collect::<Vec<_>>()[..] else {
            return Err(error!(Invalid, "write TOPIC:RIGHTS:WHO, as in vitals:subscribe:bob,@nurses"));
        };
        Ok(Self {
            topic: (topic != "*").then(|| topic.parse()).transpose()?,
            rights: parse_rights(rights)?,
            who: (who != "*")
                .then(|| who.split(',').map(|name| name.trim().parse()).collect())
                .transpose()?,
        })
    }
}

impl Allowance {
    /// What it names that would let nobody in as the zone stands.
    pub(crate) fn doubts(&self, ledger: &Ledger) -> impl Iterator<Item = String> {
        let roster = ledger.roster();
        let doubt = move |grantee: &Grantee| match grantee {
            Grantee::Team(team) => {
                (!roster.teams.contains_key(team)).then(|| format!("there is no team @{team}"))
            }
            Grantee::Member(name) => match roster.id_of(name) {
                None => Some(format!("there is no member {name}")),
                Some(id) => roster.invitees.contains_key(&id).then(|| {
                    format!("{name} came by invitation and chose that name, so only a team can stand for it")
                }),
            },
        };
        let topic = self.topic.iter().filter(|topic| ledger.topic(topic).is_none());
        topic
            .map(|topic| format!("there is no topic {topic}"))
            .chain(self.who.iter().flatten().filter_map(doubt))
    }

    fn gives(&self, ledger: &Ledger, member: &KeyId, topic: &Name) -> Rights {
        let roster = ledger.roster();
        let is_it = |grantee: &Grantee| match grantee {
            Grantee::Team(team) => roster.is_in(team, member),
            Grantee::Member(name) => {
                roster.id_of(name) == Some(*member) && !roster.invitees.contains_key(member)
            }
        };
        let applies = self.topic.as_ref().is_none_or(|name| name == topic)
            && self.who.as_ref().is_none_or(|who| who.iter().any(is_it));
        if applies { self.rights } else { Rights::default() }
    }
}

/// A right that was revoked is left to an operator, since a broker can show an old request again. So is a
/// policy, which its asker chose.
pub(crate) fn approves(list: &[Allowance], ledger: &Ledger, member: &KeyId, request: &Request) -> bool {
    let Some(topic) = ledger.topic(&request.topic) else { return false };
    let listed = list.iter().fold(Rights::default(), |all, it| all.or(it.gives(ledger, member, &topic.name)));
    let open = Rights { publish: topic.upstream.is_none(), subscribe: topic.schema().is_none() };
    let revoked = topic.revoked.get(member).copied().unwrap_or_default();
    request.policy.is_none() && !request.rights.without(listed.and(open).without(revoked)).any()
}
