//! Approving and denying the requests that wait for an operator.

use bytes::Bytes;
use veilbus_envelope::{Name, Result, error, grant::Grant, ledger::Ledger};

use crate::{
    Authority, Grantee, Outcome, Terms,
    home::{self, Waiting},
    text::{ID_DIGITS, names, short},
};

const NONE_WAITS: &str = "no request waits";

/// Which of the waiting requests to answer.
#[derive(Clone, Debug)]
pub struct Selection {
    choice: Choice,
    topic: Option<String>,
}

#[derive(Clone, Debug)]
enum Choice {
    All,
    Named(Vec<String>),
}

/// One grant, and all who get it.
struct Approval {
    topic: Name,
    grant: Grant,
    members: Vec<Grantee>,
}

impl Selection {
    /// Every request that waits.
    pub fn all() -> Self {
        Self { choice: Choice::All, topic: None }
    }

    /// These requests, each named by at least six digits of its id, or by a member who has one request.
    pub fn of(requests: &[&str]) -> Self {
        Self { choice: Choice::Named(requests.iter().map(|word| word.to_string()).collect()), topic: None }
    }

    /// Leaves out the requests for other topics.
    #[must_use]
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    fn pick(&self, mut waiting: Vec<Waiting>) -> Result<Vec<Waiting>> {
        if let Some(topic) = &self.topic {
            waiting.retain(|it| *it.request.topic == **topic);
        }
        let Choice::Named(words) = &self.choice else { return Ok(waiting) };
        let mut ids = Vec::new();
        for word in words {
            ids.push(find(&waiting, word)?.id);
        }
        waiting.retain(|it| ids.contains(&it.id));
        Ok(waiting)
    }
}

/// The one request that has this id or this sender.
fn find<'a>(waiting: &'a [Waiting], word: &str) -> Result<&'a Waiting> {
    let digits = word.to_ascii_lowercase();
    let has_id = |it: &Waiting| digits.len() >= ID_DIGITS / 2 && it.id.to_string().starts_with(&digits);
    // A member could name itself after another's request, to be approved in its place.
    let is_whole_id = word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let meant: Vec<_> =
        waiting.iter().filter(|it| has_id(it) || !is_whole_id && *it.member == *word).collect();
    match meant[..] {
        [only] => Ok(only),
        [] => Err(error!(Invalid, "no request that waits has the id or the sender {word}")
            .with_hint("it may have been withdrawn or answered")),
        _ => Err(error!(
            Invalid,
            "{word} could mean the requests {}",
            names(meant.iter().map(|it| short(&it.id)))
        )
        .with_hint("name them by their ids; `veilbus requests list` shows what each asks for")),
    }
}

/// Turns requests into grants. Those who get the same grant share a statement, and so at most one new epoch.
fn approvals(ledger: &Ledger, chosen: &[Waiting], terms: &Terms) -> Result<Vec<Approval>> {
    let mut approvals: Vec<Approval> = Vec::new();
    for Waiting { member, request, .. } in chosen {
        let mut grant = Grant { rights: request.rights, history: terms.history, ..Grant::default() };
        if request.rights.subscribe {
            let mut terms = terms.clone();
            if terms.policy.is_none() && terms.fields.is_none() {
                terms.policy = request.policy.clone();
            }
            grant.policy = terms.stored_policy(ledger, &request.topic)?;
        }
        let member = Grantee::Member(member.clone());
        match approvals.iter_mut().find(|known| known.topic == request.topic && known.grant == grant) {
            Some(known) => known.members.push(member),
            None => approvals.push(Approval { topic: request.topic.clone(), grant, members: vec![member] }),
        }
    }
    Ok(approvals)
}

fn ids(chosen: &[Waiting]) -> Vec<Bytes> {
    chosen.iter().map(|it| Bytes::copy_from_slice(&it.id.0)).collect()
}

impl Authority {
    /// Grants what was asked for, on these terms. A policy in the terms takes the place of the one that was asked for.
    ///
    /// Those who asked are told once their grants are in force. The broker holds the requests, so it must be in reach.
    pub async fn approve(&self, selection: Selection, terms: Terms) -> Result<Outcome> {
        let mut workflow = self.begin().await?;
        let connection = workflow.connection.clone()?;
        let chosen = selection.pick(home::waiting(&workflow.before, &connection).await?)?;
        let approvals = approvals(&workflow.before, &chosen, &terms)?;
        let ((), changed) = workflow.home.commit(|draft| {
            approvals.iter().try_for_each(|it| draft.grant(&it.topic, &it.members, &it.grant))
        })?;
        let status = workflow.put_in_force().await;
        if status.is_ok() {
            let answered = home::answer(&connection, ids(&chosen), None).await;
            answered.map_err(|cause| {
                cause.during("the grants are in force, but their senders have not been told")
            })?;
        }
        let mut done = Vec::new();
        for Approval { topic, grant, members } in &approvals {
            let limit = match &grant.policy {
                Some(policy) if terms.fields.is_none() => format!(", reading what meets `{policy}`"),
                Some(fields) => format!(", reading `{fields}`"),
                None => String::new(),
            };
            done.push(format!("granted {} {} on {topic}{limit}", names(members), grant.rights));
        }
        if done.is_empty() {
            done.push(NONE_WAITS.into());
        }
        Ok(Outcome { waiting_links: workflow.waiting_links(), ..Outcome::new(changed, status, done) })
    }

    /// Refuses requests, and tells those who asked this reason, which may be empty. It signs nothing.
    pub async fn deny(&self, selection: Selection, reason: &str) -> Result<Outcome> {
        let workflow = self.begin().await?;
        let connection = workflow.connection?;
        let chosen = selection.pick(home::waiting(&workflow.before, &connection).await?)?;
        home::answer(&connection, ids(&chosen), Some(reason.to_owned())).await?;
        let mut done = Vec::new();
        for Waiting { member, request, .. } in &chosen {
            done.push(format!("denied {member} {} on {}", request.rights, request.topic));
        }
        if done.is_empty() {
            done.push(NONE_WAITS.into());
        }
        Ok(Outcome::new(false, Ok(()), done))
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::{Digest, grant::Rights, request::GrantRequest};

    use super::*;
    use crate::fixture::{Zone, grantees, name};

    fn waiting(byte: u8, member: &str, topic: &str, policy: Option<&str>) -> Waiting {
        let policy = policy.map(str::to_owned);
        let request =
            GrantRequest { topic: name(topic), rights: Rights::SUBSCRIBE, policy, note: String::new() };
        Waiting {
            id: Digest([byte; 32]),
            member: name(member),
            time_s: 0,
            request,
            revoked: Rights::default(),
        }
    }

    /// The first bytes of the ids that a selection picks, among two requests of bob's and two of other members.
    fn pick(selection: Selection) -> Result<Vec<u8>> {
        let all = vec![
            waiting(0xaa, "bob", "t", None),
            waiting(0xbb, "bob", "u", None),
            waiting(0xcc, "carol", "t", None),
            waiting(0xdd, &"c".repeat(64), "t", None),
        ];
        Ok(selection.pick(all)?.iter().map(|it| it.id.0[0]).collect())
    }

    #[test]
    fn a_word_must_mean_exactly_one_request() {
        assert_eq!(pick(Selection::of(&["carol", "BBBBBB"])), Ok(vec![0xbb, 0xcc]));
        assert_eq!(pick(Selection::of(&["bob"]).topic("t")), Ok(vec![0xaa]));
        assert_eq!(pick(Selection::all().topic("u")), Ok(vec![0xbb]));
        assert_eq!(pick(Selection::of(&[])), Ok(vec![]));
        for word in ["bob", "dave", "aaaaa"] {
            assert!(pick(Selection::of(&[word])).is_err(), "{word}");
        }
    }

    #[test]
    fn a_member_named_after_a_request_is_not_approved_in_its_place() {
        assert_eq!(pick(Selection::of(&[&"c".repeat(64)])), Ok(vec![0xcc]));
    }

    #[test]
    fn the_operators_policy_replaces_those_asked_for_and_equal_grants_are_joined() {
        let zone = Zone::new().with_attribute_topic();
        let chosen =
            [waiting(1, "bob", "records", Some("true")), waiting(2, "carol", "records", Some("urgent"))];

        let as_asked = approvals(zone.ledger(), &chosen, &Terms::new()).unwrap();
        let policies: Vec<_> = as_asked.iter().map(|it| it.grant.policy.as_deref()).collect();
        assert_eq!(policies, [Some("true"), Some("urgent")]);

        let replaced = approvals(zone.ledger(), &chosen, &Terms::new().policy("dept=a")).unwrap();
        assert_eq!(replaced.len(), 1);
        assert_eq!(replaced[0].grant.policy.as_deref(), Some("dept=a"));
        assert_eq!(replaced[0].members, grantees("bob,carol"));
    }
}
