//! Deciding the requests that need no operator: enrolments, allowed grants, strikes and the keys of links.

use std::collections::BTreeMap;

use bytes::Bytes;
use veilbus_envelope::{
    Name, Result, ZoneId, error,
    grant::{Grant, Rights},
    identity::Card,
    ledger::Ledger,
    link::LinkTarget,
    request::{GrantRequest, RequestBody, Strike, VerifiedRequest},
    signature::KeyId,
    statement::ChainId,
    topic::Topic,
};

use super::{Allowance, Draft, Grantee, allow};
use crate::{Event, Warning};

/// A request as it came from the broker.
pub(crate) struct Received {
    /// The broker's name for it, by which it is answered.
    pub id: Bytes,
    /// The request, or why it did not verify.
    pub request: Result<VerifiedRequest>,
}

/// What is to be told to the requests' senders, and to the operator. A request without a decision goes on waiting.
#[derive(Default)]
pub(crate) struct Settlement {
    pub decisions: Vec<Decision>,
    pub events: Vec<Event>,
}

pub(crate) struct Decision {
    /// The broker's name for the request.
    pub id: Bytes,
    /// The chains that must be in force before an approval is sent.
    pub chains: Vec<ChainId>,
    /// What was done, if anything had to be, or why the request is refused.
    pub verdict: Result<Option<Event>>,
}

/// The part of a request that its sender does not have. Granting the rest again could lift a limit on it.
pub(crate) fn unmet(ledger: &Ledger, member: &KeyId, request: GrantRequest) -> Option<GrantRequest> {
    let Some(topic) = ledger.topic(&request.topic) else { return Some(request) };
    let rights = lacking(topic, member, request.rights, request.policy.as_deref());
    let policy = request.policy.filter(|_| rights.subscribe);
    rights.any().then_some(GrantRequest { rights, policy, ..request })
}

/// Those of the `asked` rights that the member does not have, or has only under a narrower policy.
pub(crate) fn lacking(topic: &Topic, member: &KeyId, asked: Rights, policy: Option<&str>) -> Rights {
    let mut held = topic.rights(member);
    held.subscribe &= policy.is_none_or(|policy| has_policy(topic, member, policy));
    asked.without(held)
}

/// Whether the member may read all that meets the policy, in the current epoch.
fn has_policy(topic: &Topic, member: &KeyId, text: &str) -> bool {
    let Some(reader) = topic.readers.get(member) else { return false };
    topic.grantable_policy(text).is_ok_and(|asked| asked.implies(&reader.policy(topic.epoch())))
}

impl Draft<'_> {
    /// Acts on every request that needs no operator. `broker_s` is the time by the broker's clock.
    pub(crate) fn settle(
        &mut self,
        requests: Vec<Received>,
        allowed: &[Allowance],
        broker_s: u64,
    ) -> Result<Settlement> {
        let mut settlement = Settlement::default();
        // Every request is judged by the roster.
        if self.is_outdated(&ChainId::Roster) {
            return Ok(settlement);
        }
        let mut applicants = BTreeMap::<_, Vec<_>>::new();
        for Received { id, request } in requests {
            let VerifiedRequest { sender, body, .. } = match request {
                Ok(request) => request,
                Err(cause) => {
                    settlement.decisions.push(Decision { id, chains: Vec::new(), verdict: Err(cause) });
                    continue;
                }
            };
            let chain = match &body {
                RequestBody::Enrol(_) => ChainId::Roster,
                RequestBody::Request(GrantRequest { topic, .. })
                | RequestBody::Strike(Strike { topic, .. })
                | RequestBody::LinkKey(topic, _) => ChainId::Topic(topic.clone()),
                RequestBody::Withdrawal(_) => ChainId::Roster,
            };
            if self.is_outdated(&chain) {
                continue;
            }
            let verdict = match body {
                RequestBody::Enrol(card) => {
                    applicants.entry(sender).or_default().push((id, card));
                    continue;
                }
                RequestBody::Request(request) => match unmet(&self.ledger, &sender, request) {
                    None => Ok(None),
                    Some(rest) => match self.decide(sender, &rest, allowed) {
                        Ok(None) => continue,
                        verdict => verdict,
                    },
                },
                RequestBody::Strike(strike) => self.attempt(|draft| draft.heed(sender, &strike)),
                RequestBody::LinkKey(topic, target) => self.rekey(sender, topic, target),
                RequestBody::Withdrawal(_) => Err(error!(Invalid, "a withdrawal is for the broker")),
            };
            settlement.decisions.push(Decision { id, chains: vec![chain], verdict });
        }
        settlement.events.extend(self.withdraw_postdated(broker_s)?);
        for (invitation, applicants) in applicants {
            if self.is_disputed(&invitation, broker_s) {
                let warning = Warning::InvitationDisputed { invitation: invitation.to_string() };
                settlement.events.push(Event::Warning(warning));
            } else {
                settlement.decisions.extend(self.admit(invitation, &applicants));
            }
        }
        Ok(settlement)
    }

    /// Decides on all who came with one invitation. Each card comes with the broker's name for its request.
    fn admit(&mut self, invitation: KeyId, applicants: &[(Bytes, Card)]) -> Vec<Decision> {
        let cards: Vec<&Card> = applicants.iter().map(|(_, card)| card).collect();
        let verdicts = self.attempt(|draft| draft.enrol(invitation, &cards));
        let verdicts = verdicts.unwrap_or_else(|cause| vec![Err(cause); cards.len()]);
        let chains = self.chains_of_invitation(&invitation);
        let mut decisions = Vec::new();
        for ((id, card), verdict) in applicants.iter().zip(verdicts) {
            let verdict = match verdict {
                Ok(is_new) => Ok(is_new.then(|| Event::Enrolled { member: card.name.clone() })),
                Err(cause) => Err(cause.during(format_args!("cannot enrol {}", card.name))),
            };
            decisions.push(Decision { id: id.clone(), chains: chains.clone(), verdict });
        }
        decisions
    }

    /// The roster, and the chains of the topics that the invitation grants.
    fn chains_of_invitation(&self, id: &KeyId) -> Vec<ChainId> {
        let mut chains = vec![ChainId::Roster];
        if let Some(invited) = self.ledger.roster().invitations.get(id) {
            let topics = invited.terms.grants.iter().filter_map(|promise| self.ledger.topic(&promise.topic));
            chains.extend(topics.map(|topic| topic.chain()));
        }
        chains
    }

    /// Refuses a request that cannot be granted, and approves one that is on the list. `None` is left to an operator.
    fn decide(
        &mut self,
        sender: KeyId,
        request: &GrantRequest,
        allowed: &[Allowance],
    ) -> Result<Option<Event>> {
        if let Err(cause) = request.check_grantable(&self.ledger, &sender) {
            let GrantRequest { topic, rights, .. } = request;
            return Err(
                cause.during(format_args!("cannot grant {} {rights} on {topic}", self.name_of(&sender)))
            );
        }
        match allow::approval(allowed, &self.ledger, &sender, request) {
            Some(terms) => self.attempt(|draft| draft.approve(sender, request, terms)).map(Some),
            None => Ok(None),
        }
    }

    fn approve(
        &mut self,
        id: KeyId,
        request: &GrantRequest,
        terms: Vec<(Rights, Option<Name>)>,
    ) -> Result<Event> {
        let member: Name = self.name_of(&id).parse()?;
        let grant = Grant { rights: request.rights, ..Grant::default() };
        self.grant(&request.topic, &[Grantee::Member(member.clone())], &grant)?;
        self.make_conditional(&request.topic, id, terms)?;
        Ok(Event::Allowed { member, topic: request.topic.clone(), rights: request.rights })
    }

    fn heed(&mut self, reader: KeyId, strike: &Strike) -> Result<Option<Event>> {
        let Some(publisher) = self.note_strike(reader, strike)? else { return Ok(None) };
        Ok(Some(Event::Warning(Warning::Strike {
            reader: self.name_of(&reader),
            topic: strike.topic.clone(),
            epoch: strike.epoch,
            publisher,
            broker: self.name_of(&strike.broker),
        })))
    }

    fn rekey(&mut self, sender: KeyId, topic: Name, target: LinkTarget) -> Result<Option<Event>> {
        let zone = self.name_of(&sender);
        match self.attempt(|draft| draft.key_link(&topic, ZoneId::founded_by(sender), target)) {
            Ok(is_new) => Ok(is_new.then_some(Event::Rekeyed { topic, zone })),
            Err(cause) => {
                Err(cause.during(format_args!("cannot re-key the link of {topic} to the zone {zone}")))
            }
        }
    }

    /// The name of a member, a broker or a zone, or else its fingerprint.
    fn name_of(&self, id: &KeyId) -> String {
        let ledger = &self.ledger;
        if let Some(name) = ledger.roster().name_of(id).or(ledger.zone().brokers.get(id)) {
            name.to_string()
        } else if let Some(foreign) = ledger.foreign(&ZoneId::founded_by(*id)) {
            foreign.zone().name().to_owned()
        } else if *id == ledger.id().key_id() {
            ledger.zone().name().to_owned()
        } else {
            id.to_string()
        }
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::{Digest, ErrorKind};

    use super::*;
    use crate::fixture::{Zone, grantees, name, names, reading};

    fn received(sender: KeyId, body: RequestBody) -> Received {
        let request = VerifiedRequest { id: Digest::default(), sender, time_s: 0, body };
        Received { id: Bytes::new(), request: Ok(request) }
    }

    fn settle(zone: &mut Zone, requests: Vec<Received>, allowed: &[Allowance]) -> Settlement {
        let broker_s = zone.now_s;
        zone.change(|draft| draft.settle(requests, allowed, broker_s)).value
    }

    /// The verdict on a member's request under an allow-list, or `None` if it waits for an operator.
    fn ask(
        zone: &mut Zone,
        member: &str,
        topic: &str,
        rights: Rights,
        list: &str,
    ) -> Option<Result<Option<Event>>> {
        let request = GrantRequest { topic: name(topic), rights, policy: None, note: String::new() };
        let requests = vec![received(zone.id(member), RequestBody::Request(request))];
        let mut settlement = settle(zone, requests, &[list.parse().unwrap()]);
        settlement.decisions.pop().map(|decision| decision.verdict)
    }

    #[test]
    fn a_request_is_approved_only_if_the_list_covers_all_of_it() {
        let mut zone = Zone::new();
        assert_eq!(ask(&mut zone, "carol", "t", Rights::SUBSCRIBE, "t:subscribe:bob"), None);
        assert_eq!(ask(&mut zone, "bob", "t", Rights::BOTH, "t:subscribe:bob"), None);
        assert_eq!(ask(&mut zone, "bob", "t", Rights::SUBSCRIBE, "other:subscribe:*"), None);
        assert!(!zone.rights("t", "bob").any());

        let allowed = Event::Allowed { member: name("bob"), topic: name("t"), rights: Rights::SUBSCRIBE };
        assert_eq!(ask(&mut zone, "bob", "t", Rights::SUBSCRIBE, "t:subscribe:bob"), Some(Ok(Some(allowed))));
        assert_eq!(zone.rights("t", "bob"), Rights::SUBSCRIBE);
    }

    #[test]
    fn a_request_that_is_shown_again_does_not_undo_a_revocation() {
        let mut zone = Zone::new();
        ask(&mut zone, "bob", "t", Rights::SUBSCRIBE, "*:subscribe:*");
        assert_eq!(ask(&mut zone, "bob", "t", Rights::SUBSCRIBE, "*:subscribe:*"), Some(Ok(None)));
        zone.change(|draft| draft.revoke(&name("t"), &grantees("bob"), Rights::BOTH));
        assert_eq!(ask(&mut zone, "bob", "t", Rights::SUBSCRIBE, "*:subscribe:*"), None);
        assert!(!zone.rights("t", "bob").any());
    }

    #[test]
    fn an_approval_for_a_team_ends_when_the_member_leaves_it() {
        let mut zone = Zone::new();
        zone.change(|draft| draft.add_to_team(&name("nurses"), &names("bob,carol")));
        ask(&mut zone, "bob", "t", Rights::SUBSCRIBE, "t:subscribe:@nurses");
        ask(&mut zone, "carol", "t", Rights::SUBSCRIBE, "t:subscribe:@nurses,carol");
        assert_eq!(zone.rights("t", "bob"), Rights::SUBSCRIBE);
        zone.change(|draft| draft.remove_from_team(&name("nurses"), &names("bob,carol")));
        assert!(!zone.rights("t", "bob").any());
        assert_eq!(zone.rights("t", "carol"), Rights::SUBSCRIBE);
    }

    #[test]
    fn a_reader_of_an_attribute_topic_is_left_to_an_operator() {
        let mut zone = Zone::new().with_attribute_topic();
        assert_eq!(ask(&mut zone, "bob", "records", Rights::SUBSCRIBE, "*:subscribe:*"), None);
    }

    #[test]
    fn a_refused_approval_leaves_nothing_signed() {
        let mut zone = Zone::new().with_aggregate_topic();
        zone.grant("load", "bob", Rights::PUBLISH);
        zone.change(|draft| draft.revoke(&name("load"), &grantees("bob"), Rights::PUBLISH));
        let signed = zone.authority.entries().len();
        assert!(matches!(ask(&mut zone, "bob", "load", Rights::SUBSCRIBE, "*:subscribe:*"), Some(Err(_))));
        assert_eq!(zone.authority.entries().len(), signed);
        assert!(!zone.rights("load", "bob").any());
    }

    /// The verdict on bob's request when there is no allow-list, or `None` if it waits for an operator.
    fn ask_unlisted(
        zone: &mut Zone,
        topic: &str,
        rights: Rights,
        policy: Option<&str>,
    ) -> Option<Result<Option<Event>>> {
        let policy = policy.map(str::to_owned);
        let request = GrantRequest { topic: name(topic), rights, policy, note: String::new() };
        let requests = vec![received(zone.id("bob"), RequestBody::Request(request))];
        settle(zone, requests, &[]).decisions.pop().map(|decision| decision.verdict)
    }

    #[test]
    fn a_request_that_nobody_could_grant_is_refused_with_its_cause_and_no_other_attribute() {
        let mut zone = Zone::new().with_attribute_topic().with_aggregate_topic();
        assert_eq!(ask_unlisted(&mut zone, "records", Rights::SUBSCRIBE, Some("dept=a")), None);
        assert_eq!(ask_unlisted(&mut zone, "load", Rights::SUBSCRIBE, None), None);
        assert!(matches!(ask_unlisted(&mut zone, "load", Rights::BOTH, None), Some(Err(_))));
        zone.grant("load", "bob", Rights::PUBLISH);
        for (topic, policy, cause) in [
            ("absent", None, "there is no topic absent"),
            ("t", Some("true"), "takes no policy"),
            ("records", Some("ward=3"), "there is no attribute `ward`"),
            ("records", Some("dept=a and"), "of the policy"),
            ("records", Some("dept=a and dept=b"), "no message can meet"),
            ("load", None, "may not both publish"),
        ] {
            let refusal = ask_unlisted(&mut zone, topic, Rights::SUBSCRIBE, policy).unwrap().unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Invalid);
            assert!(refusal.to_string().contains(cause), "{refusal}");
            assert!(!format!("{refusal:?}").contains("urgent"), "{refusal:?}");
        }
    }

    #[test]
    fn a_request_for_less_than_the_policy_that_is_held_is_met() {
        let mut zone = Zone::new().with_attribute_topic();
        let grant = Grant { policy: Some("dept=a".into()), ..reading() };
        zone.change(|draft| draft.grant(&name("records"), &grantees("bob"), &grant));
        let mut ask = |policy| ask_unlisted(&mut zone, "records", Rights::SUBSCRIBE, Some(policy));
        assert_eq!(ask("dept=a and urgent"), Some(Ok(None)));
        assert_eq!(ask("dept=a or urgent"), None);
    }

    #[test]
    fn an_invitation_admits_new_names_until_it_is_used_up() {
        let mut zone = Zone::new();
        let expires_s = zone.now_s + 60;
        let promised = vec![(name("t"), reading())];
        let token = zone.change(|draft| draft.invite(1, expires_s, promised, Vec::new())).value;
        let mut requests = Vec::new();
        for name in ["BOB", "dave", "erin"] {
            requests.push(received(token.key().id(), RequestBody::Enrol(zone.identity(name).card())));
        }
        let decisions = settle(&mut zone, requests, &[]).decisions;
        let verdicts: Vec<_> =
            decisions.into_iter().map(|it| it.verdict.map_err(|cause| cause.kind())).collect();
        let enrolled = Event::Enrolled { member: name("dave") };
        assert_eq!(verdicts, [Err(ErrorKind::Denied), Ok(Some(enrolled)), Err(ErrorKind::Denied)]);
        assert_eq!(zone.rights("t", "dave"), Rights::SUBSCRIBE);
        // An invitee chose its name, so the list does not know it by that.
        assert_eq!(ask(&mut zone, "dave", "t", Rights::PUBLISH, "t:publish:dave"), None);
    }

    #[test]
    fn a_strike_ends_its_epoch_once() {
        let mut zone = Zone::new();
        zone.grant("t", "alice,bob", Rights::BOTH);
        let strike =
            Strike { topic: name("t"), epoch: 1, publisher: zone.id("alice"), broker: Digest::default() };
        let report = || received(zone.id("bob"), RequestBody::Strike(strike.clone()));
        let requests = vec![report(), report()];
        let decisions = settle(&mut zone, requests, &[]).decisions;
        assert!(matches!(decisions[0].verdict, Ok(Some(Event::Warning(Warning::Strike { epoch: 1, .. })))));
        assert_eq!(decisions[1].verdict, Ok(None));
        assert_eq!(zone.topic("t").epoch(), 2);
    }
}
