//! A member's requests for grants.

use serde::{Deserialize, Serialize};
use veilbus_client::{Client, Decision, RequestOptions};
use veilbus_envelope::{Result, error, grant::Rights};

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
