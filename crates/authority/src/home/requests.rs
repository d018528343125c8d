//! Reading the requests that wait at the broker, acting on them, and answering.

use std::collections::BTreeMap;

use bytes::Bytes;
use veilbus_envelope::{
    Digest, ErrorKind, Name, Result,
    grant::Rights,
    ledger::Ledger,
    request::{GrantRequest, RequestBody, VerifiedRequest},
};
use veilbus_transport::{Connection, all, from_status};
use veilbus_wire::{AnswerRequest, Letter, LettersRequest, Verdict};

use super::OpenHome;
use crate::{
    Allowance, Event,
    draft::{Decision, Received, unmet},
};

/// A request that an operator has to decide.
pub struct Waiting {
    pub id: Digest,
    pub member: Name,
    pub time_s: u64,
    pub request: GrantRequest,
    /// The rights on the topic that were taken from the member, and not given back.
    pub revoked: Rights,
}

/// The requests for what their senders do not have and could be granted, oldest first.
pub async fn waiting(ledger: &Ledger, connection: &Connection) -> Result<Vec<Waiting>> {
    let mut waiting = Vec::new();
    for received in verify(ledger, fetch(connection).await?) {
        if let Ok(VerifiedRequest { id, sender, time_s, body: RequestBody::Request(request) }) =
            received.request
            && let Some(card) = ledger.roster().card(&sender)
            && let Some(request) = unmet(ledger, &sender, request)
            && request.check_grantable(ledger, &sender).is_ok()
            && let Some(topic) = ledger.topic(&request.topic)
        {
            let revoked = ledger.revoked_from(topic, &sender);
            waiting.push(Waiting { id, member: card.name.clone(), time_s, request, revoked });
        }
    }
    Ok(waiting)
}

/// What waits at the broker, and needs no decision.
#[derive(Default)]
pub struct Unattended {
    /// How many invitees wait to be let in.
    pub invitees: usize,
    /// The requests for what their senders have already.
    pub met: Vec<Bytes>,
}

pub async fn unattended(ledger: &Ledger, connection: &Connection) -> Result<Unattended> {
    let mut unattended = Unattended::default();
    for Received { id, request } in verify(ledger, fetch(connection).await?) {
        let Ok(VerifiedRequest { sender, body, .. }) = request else { continue };
        match body {
            RequestBody::Enrol(_) => unattended.invitees += 1,
            RequestBody::Request(request) => {
                unattended.met.extend(unmet(ledger, &sender, request).is_none().then_some(id))
            }
            RequestBody::Strike(_) | RequestBody::LinkKey(..) | RequestBody::Withdrawal(_) => {}
        }
    }
    Ok(unattended)
}

/// Tells the senders of these requests that they were approved, or why not.
pub async fn answer(connection: &Connection, ids: Vec<Bytes>, refusal: Option<String>) -> Result<()> {
    let verdict = Some(Verdict { approved: refusal.is_none(), reason: refusal.unwrap_or_default() });
    connection.rpc().answer(AnswerRequest { ids, verdict }).await.map(drop).map_err(from_status)
}

impl OpenHome {
    /// Acts on every request that needs no operator, pushes that, and says what was done. A request whose change is
    /// held up goes on waiting.
    pub async fn settle(&mut self, connection: &Connection, allowed: &[Allowance]) -> Result<Vec<Event>> {
        let fetched = fetch(connection).await?;
        let broker_s = connection.time().await?.as_secs();
        // A request may be from a member whom another command has just added.
        self.refresh()?;
        let requests = verify(&self.ledger, fetched);
        let (settlement, has_signed) = self.commit(|draft| draft.settle(requests, allowed, broker_s))?;
        if has_signed || !settlement.decisions.is_empty() {
            self.push(connection).await?;
        }
        let mut events = settlement.events;
        // The requests by the reason for their refusal, or `None` for those that were approved.
        let mut answers = BTreeMap::<_, Vec<_>>::new();
        for Decision { id, chains, verdict } in settlement.decisions {
            match verdict {
                Ok(done) if chains.iter().any(|chain| self.is_refused(chain)) => {
                    events.extend(done.map(|done| Event::NotYetInForce(done.into())));
                }
                Ok(done) => {
                    events.extend(done);
                    answers.entry(None).or_default().push(id);
                }
                // The home has yet to catch up on a chain that the request would change.
                Err(cause) if cause.kind() == ErrorKind::Unavailable => {}
                Err(cause) => {
                    answers.entry(Some(cause.to_string())).or_default().push(id);
                    events.push(Event::Refused(cause));
                }
            }
        }
        for (refusal, ids) in answers {
            answer(connection, ids, refusal).await?;
        }
        Ok(events)
    }
}

async fn fetch(connection: &Connection) -> Result<Vec<Letter>> {
    all(connection.rpc().letters(LettersRequest::default()).await).await
}

fn verify(ledger: &Ledger, fetched: Vec<Letter>) -> Vec<Received> {
    let mut requests = Vec::new();
    for stored in fetched {
        let sender = Digest(stored.sender[..].try_into().unwrap_or_default());
        requests.push(Received {
            id: stored.id,
            request: VerifiedRequest::verify(ledger, sender, &stored.letter),
        });
    }
    requests
}
