//! What a member could do on a topic, and no longer can.

use bytes::Bytes;
use serde::Serialize;
use veilbus_envelope::{Name, Result, grant::Rights, ledger::Ledger, signature::KeyId, topic::Topic};

use super::history::History;
use crate::{AuditEntry, AuditEvent, ReadSpan, Timestamp};

/// The newest loss of a member's access to one topic, unless that has been given back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The topic.
    pub topic: Name,
    /// The place in the topic's chain, which tells this loss from a later one.
    pub index: u64,
    /// When the authority signed it. A member with no right left is not shown the statement, so then this is `None`,
    /// the loss is the broker's word, and the topic may have been deleted.
    pub time: Option<Timestamp>,
    /// The rights that have ended.
    pub ended: Rights,
    /// If the member still reads, and less than before: what it reads now.
    pub narrowed_to: Option<Vec<ReadSpan>>,
}

impl Loss {
    /// The loss of a topic that the broker no longer lists, though the home's statements admit the member.
    pub(super) fn unlisted(ledger: &Ledger, topic: &Topic, member: &KeyId) -> Self {
        Self {
            topic: topic.name.clone(),
            index: ledger.length(&topic.chain()),
            time: None,
            ended: topic.rights(member),
            narrowed_to: None,
        }
    }

    /// The newest revocation of the member that has left it with less. `statements` gives the topic's chain.
    pub(super) fn signed(
        ledger: &Ledger,
        history: &History,
        topic: &Topic,
        (id, name): (&KeyId, &str),
        statements: impl FnOnce() -> Result<Vec<Bytes>>,
    ) -> Result<Option<Self>> {
        let chain = topic.chain();
        let is_own =
            |entry: &&AuditEntry| matches!(&entry.event, AuditEvent::Revoke { member, .. } if member == name);
        let entries = history.entries_from(&chain, topic.last_deletion.unwrap_or(0));
        let revocations: Vec<_> = entries.iter().filter(is_own).collect();
        if revocations.is_empty() {
            return Ok(None);
        }
        let statements = statements()?;
        let mut earlier = Ledger::new(ledger.key());
        let mut newest = None;
        for revocation in revocations {
            let unread = earlier.length(&chain) as usize..revocation.index as usize;
            earlier.restore(&chain, statements.get(unread).unwrap_or_default())?;
            let Some(before) = earlier.topic(&topic.name) else { continue };
            let ended = before.rights(id).without(topic.rights(id));
            let readers = topic.readers.get(id).zip(before.readers.get(id));
            let narrowed = readers.filter(|(now, before)| !now.includes(before));
            if ended.any() || narrowed.is_some() {
                newest = Some(Self {
                    topic: topic.name.clone(),
                    index: revocation.index,
                    time: Some(revocation.time),
                    ended,
                    narrowed_to: narrowed.map(|(now, _)| ReadSpan::all(topic, now)),
                });
            }
        }
        Ok(newest)
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::grant::{self, Grant};

    use super::*;
    use crate::fixture::{Zone, grantees, name, names, reading};

    fn loss(zone: &Zone, topic: &str) -> Option<Loss> {
        let topic = zone.topic(topic);
        let entries = zone.authority.entries().iter().filter(|entry| entry.chain == topic.chain());
        let statements = || Ok(entries.map(|entry| entry.bytes.clone()).collect());
        Loss::signed(zone.ledger(), &zone.history(), &topic, (&zone.id("bob"), "bob"), statements).unwrap()
    }

    fn replace_grant(zone: &mut Zone, topic: &str, grant: Grant) {
        zone.change(|draft| draft.revoke(&name(topic), &grantees("bob"), Rights::SUBSCRIBE));
        zone.change(|draft| draft.grant(&name(topic), &grantees("bob"), &grant));
    }

    #[test]
    fn a_right_that_is_taken_is_a_loss_until_it_is_given_back_and_new_keys_are_none() {
        let mut zone = Zone::new();
        zone.grant("t", "bob", Rights::BOTH);
        zone.change(|draft| draft.rotate(&name("t"), &names("bob")));
        assert_eq!(loss(&zone, "t"), None);
        zone.change(|draft| draft.revoke(&name("t"), &grantees("bob"), Rights::PUBLISH));
        assert_eq!(loss(&zone, "t").unwrap().ended, Rights::PUBLISH);
        zone.grant("t", "bob", Rights::PUBLISH);
        assert_eq!(loss(&zone, "t"), None);
    }

    #[test]
    fn less_history_a_narrower_policy_and_fewer_fields_are_losses_and_more_is_none() {
        let mut zone = Zone::new().with_attribute_topic().with_aggregate_topic();
        let limited = |limit: &str| Grant { policy: Some(limit.into()), ..reading() };
        for (topic, wide, narrow) in [
            ("t", reading(), Grant { history: grant::History::None, ..reading() }),
            ("records", limited("urgent or dept=a"), limited("urgent")),
            ("load", reading(), limited("drops")),
        ] {
            replace_grant(&mut zone, topic, narrow.clone());
            replace_grant(&mut zone, topic, wide);
            assert_eq!(loss(&zone, topic), None, "{topic}");
            replace_grant(&mut zone, topic, narrow);
            zone.change(|draft| draft.rotate(&name(topic), &names("bob")));
            assert!(loss(&zone, topic).unwrap().narrowed_to.is_some(), "{topic}");
        }
    }
}
