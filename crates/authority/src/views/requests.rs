//! Requests for grants.

use std::{fmt, time::SystemTime};

use serde::Serialize;
use veilbus_client::{Client, Decision, RequestStatus};
use veilbus_envelope::{
    Result,
    grant::Rights,
    signature::KeyId,
    topic::{Reader, Topic},
};

use crate::{
    ReadSpan, Timestamp,
    draft::lacking,
    home::Waiting,
    text::{ID_DIGITS, names},
};

/// A member's request for a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RequestInfo {
    /// Its identifier: 64 hexadecimal digits, of which the first few will do.
    pub id: String,
    /// When it was made, by its sender's clock.
    pub time: Timestamp,
    /// The member who asks.
    pub member: String,
    /// The topic.
    pub topic: String,
    /// Whether it asks to publish.
    pub publish: bool,
    /// Whether it asks to subscribe.
    pub subscribe: bool,
    /// The policy that it asks for.
    pub policy: Option<String>,
    /// The words that went with it.
    pub note: String,
    /// What has become of it.
    pub state: RequestState,
    /// The reason that was given for a denial.
    pub reason: Option<String>,
    /// For the authority: the rights on the topic that were taken from this member, or from an earlier card of its
    /// name, and not given back.
    pub revoked_before: Option<Rights>,
    /// For the member, once the request was approved: what it holds of it now, if that is something, and is not what
    /// it asked for.
    pub granted: Option<String>,
}

/// What has become of a request. The answer is the broker's word, and what a member holds is the authority's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RequestState {
    /// It waits at the broker.
    Pending,
    /// The authority has approved it, and the member still has each right that it asked for.
    Approved,
    /// The authority approved it, and a right has been revoked since, or the topic deleted.
    Ended,
    /// The authority has refused it.
    Denied,
}

impl RequestInfo {
    /// The same request, with its identifier cut to the 12 digits that the command shows.
    #[must_use]
    pub fn abbreviated(mut self) -> Self {
        self.id.truncate(ID_DIGITS);
        self
    }

    pub(super) fn waiting(Waiting { id, member, time_s, request, revoked }: Waiting) -> Self {
        Self {
            id: id.to_string(),
            time: Timestamp(time_s),
            member: member.to_string(),
            topic: request.topic.to_string(),
            publish: request.rights.publish,
            subscribe: request.rights.subscribe,
            policy: request.policy,
            note: request.note,
            state: RequestState::Pending,
            reason: None,
            revoked_before: revoked.any().then_some(revoked),
            granted: None,
        }
    }

    /// The requests of the client's member, whose key is `member`. Each that was not denied is held against its topic's chain.
    pub(super) async fn own(client: &Client, member: &KeyId) -> Result<Vec<Self>> {
        let mut requests = Vec::new();
        for status in client.requests().await? {
            let mut request = Self::answered(client.name(), status);
            if request.state != RequestState::Denied {
                let topic = client.granted_topic(&request.topic).await?;
                // A grant can meet a request that the authority has not answered, and no longer lists.
                if topic.as_ref().is_some_and(|topic| {
                    !lacking(topic, member, request.rights(), request.policy.as_deref()).any()
                }) {
                    request.state = RequestState::Approved;
                }
                match (request.state, topic) {
                    (RequestState::Approved, Some(topic)) => request.compare_with_grant(&topic, member),
                    (RequestState::Approved, None) => request.state = RequestState::Ended,
                    _ => {}
                }
            }
            requests.push(request);
        }
        Ok(requests)
    }

    fn answered(member: &str, request: RequestStatus) -> Self {
        let mut info = Self {
            id: request.id,
            time: Timestamp(
                request.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            ),
            member: member.to_owned(),
            topic: request.topic,
            publish: request.publish,
            subscribe: request.subscribe,
            policy: request.policy,
            note: request.note,
            state: RequestState::Pending,
            reason: None,
            revoked_before: None,
            granted: None,
        };
        match request.decision {
            Decision::Approved => info.state = RequestState::Approved,
            Decision::Refused(reason) => {
                info.state = RequestState::Denied;
                info.reason = (!reason.is_empty()).then_some(reason);
            }
            _ => {}
        }
        info
    }

    fn rights(&self) -> Rights {
        Rights { publish: self.publish, subscribe: self.subscribe }
    }

    fn compare_with_grant(&mut self, topic: &Topic, member: &KeyId) {
        let asked = self.rights();
        let held = asked.and(topic.rights(member));
        if held != asked {
            self.state = RequestState::Ended;
        }
        let limits = match topic.readers.get(member) {
            Some(reader) if held.subscribe => limits(topic, reader, self.policy.as_deref()),
            _ => Vec::new(),
        };
        let rights = if held == asked { held.to_string() } else { format!("only {held}") };
        if !limits.is_empty() {
            self.granted = Some(format!("{rights} ({})", limits.join("; ")));
        } else if held.any() && held != asked {
            self.granted = Some(rights);
        }
    }
}

/// Each way in which a reader's grant differs from all that meets the policy `asked`, or from the whole topic.
fn limits(topic: &Topic, reader: &Reader, asked: Option<&str>) -> Vec<String> {
    let ReadSpan { policy, fields, publishers, .. } = ReadSpan::in_epoch(topic, reader, topic.epoch());
    let mut limits = Vec::new();
    if let Some(policy) = policy
        && !is_policy_as_asked(topic, reader, asked.unwrap_or("true"))
    {
        limits.push(format!("policy `{policy}`"));
    }
    if let Some(fields) = fields {
        limits.push(format!("fields {}", names(fields)));
    }
    if let Some(publishers) = publishers {
        limits.push(format!("from {}", names(publishers)));
    }
    if reader.first_epoch() > topic.first_epoch {
        limits.push("no history".into());
    } else if ReadSpan::all(topic, reader).len() > 1 {
        limits.push("part of the history".into());
    }
    limits
}

fn is_policy_as_asked(topic: &Topic, reader: &Reader, asked: &str) -> bool {
    let held = reader.policy(topic.epoch());
    topic.grantable_policy(asked).is_ok_and(|asked| asked.implies(&held) && held.implies(&asked))
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Ended => "ended",
            Self::Denied => "denied",
        })
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::{
        Digest,
        grant::{Grant, History},
        request::GrantRequest,
    };

    use super::*;
    use crate::fixture::{Zone, grantees, name, reading};

    fn grant(zone: &mut Zone, topic: &str, policy: &str, history: History) {
        let grant = Grant { policy: Some(policy.into()), history, ..reading() };
        zone.change(|draft| draft.grant(&name(topic), &grantees("bob"), &grant));
    }

    /// What bob is told that it holds, of an approved request to subscribe.
    fn granted(zone: &Zone, topic: &str, policy: Option<&str>) -> Option<String> {
        let policy = policy.map(str::to_owned);
        let request =
            GrantRequest { topic: name(topic), rights: Rights::SUBSCRIBE, policy, note: String::new() };
        let revoked = Rights::default();
        let waiting = Waiting { id: Digest::default(), member: name("bob"), time_s: 0, request, revoked };
        let mut info = RequestInfo::waiting(waiting);
        info.compare_with_grant(&zone.topic(topic), &zone.id("bob"));
        info.granted
    }

    #[test]
    fn a_policy_is_shown_unless_it_means_what_was_asked_for() {
        let mut zone = Zone::new().with_attribute_topic();
        grant(&mut zone, "records", "dept=a", History::All);
        assert_eq!(granted(&zone, "records", Some("dept not in (b, c)")), None);
        for asked in [None, Some("dept=a or urgent"), Some("dept=a and urgent")] {
            assert_eq!(granted(&zone, "records", asked).unwrap(), "subscribe (policy `dept=a`)");
        }
        grant(&mut zone, "records", "true", History::None);
        assert_eq!(granted(&zone, "records", None).unwrap(), "subscribe (part of the history)");
    }

    #[test]
    fn fields_and_a_missing_history_are_shown() {
        let mut zone = Zone::new().with_aggregate_topic();
        grant(&mut zone, "load", "drops", History::None);
        assert_eq!(granted(&zone, "load", None).unwrap(), "subscribe (fields drops; no history)");
    }
}
