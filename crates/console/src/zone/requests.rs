//! Requests for grants: their list, and a member's asking.

use serde::{Deserialize, Serialize};
use veilbus_authority::{Overview, RequestInfo};
use veilbus_client::{Client, Decision, RequestOptions};
use veilbus_envelope::{Result, error, grant::Rights};

use super::{
    list::{Page, Query},
    owner::Owner,
};

#[derive(Deserialize)]
pub struct GrantRequest {
    topic: String,
    rights: Rights,
    policy: Option<String>,
    note: String,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Pending,
    Approved,
}

/// The authority gets the oldest first, and a member its newest. It is `None` while the broker does not show them.
pub fn list<'a>(owner: &Owner, overview: &'a Overview, query: &Query) -> Option<Page<&'a RequestInfo>> {
    let mut rows: Vec<_> = overview.requests.as_ref().ok()?.iter().collect();
    query.retain(&mut rows, |it| format!("{} {} {} {}", it.member, it.topic, it.state, it.note));
    if !owner.is_authority {
        rows.reverse();
    }
    Some(query.page(rows))
}

pub async fn ask(
    client: &Client,
    GrantRequest { topic, rights, policy, note }: GrantRequest,
) -> Result<Answer> {
    let mut options = RequestOptions::new().publish(rights.publish).subscribe(rights.subscribe).note(note);
    if let Some(policy) = policy {
        options = options.policy(policy);
    }
    match client.request(&topic, options).await? {
        Decision::Approved => Ok(Answer::Approved),
        Decision::Refused(reason) => Err(error!(Denied, "the request was denied").with_hint(reason)),
        _ => Ok(Answer::Pending),
    }
}
