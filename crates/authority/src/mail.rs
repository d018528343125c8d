//! Reading the letters that wait at the broker, acting on them, and answering.

use std::collections::BTreeMap;

use bytes::Bytes;
use veilbus_envelope::{
    Digest, Name, Result, error,
    grant::Grant,
    identity::Card,
    ledger::Ledger,
    letter::{Mail, Matter, Request},
    signature::KeyId,
};
use veilbus_protocol::{
    Connection, all, from_status,
    wire::{AnswerRequest, LettersRequest, Verdict},
};

use crate::{Allowance, Authority, Draft, Grantee, allow};

/// A request that an operator has to decide.
pub struct Waiting {
    pub id: Digest,
    pub member: Name,
    pub time_s: u64,
    pub request: Request,
}

/// What is to be told to the letters' senders, and to the operator.
#[derive(Default)]
struct Outcome {
    /// The letters by the reason for their refusal, or `None` for those that were approved.
    answers: BTreeMap<Option<String>, Vec<Bytes>>,
    news: Vec<String>,
}

impl Outcome {
    fn note(&mut self, id: Bytes, verdict: Result<Option<String>>) {
        let reason = verdict.as_ref().err().map(ToString::to_string);
        self.news.extend(verdict.unwrap_or_else(|cause| Some(format!("refused a letter: {cause}"))));
        self.answers.entry(reason).or_default().push(id);
    }
}

impl Authority {
    /// The letters that wait, each with the broker's name for it.
    async fn letters(&mut self, connection: &Connection) -> Result<Vec<(Bytes, Result<Mail>)>> {
        let letters = all(connection.rpc().letters(LettersRequest::default()).await).await?.into_iter();
        let sender = |bytes: &[u8]| Digest(bytes.try_into().unwrap_or_default());
        Ok(letters.map(|it| (it.id, Mail::verify(&self.ledger, sender(&it.sender), &it.letter))).collect())
    }

    /// The requests for what their senders do not have, oldest first.
    pub async fn requests(&mut self, connection: &Connection) -> Result<Vec<Waiting>> {
        let letters = self.letters(connection).await?.into_iter().filter_map(|(_, mail)| mail.ok());
        let waiting = |Mail { id, sender, time_s, matter }| match matter {
            Matter::Request(request) if !is_met(&self.ledger, &sender, &request) => Some(Waiting {
                id,
                member: self.ledger.roster().card(&sender)?.name.clone(),
                time_s,
                request,
            }),
            _ => None,
        };
        Ok(letters.filter_map(waiting).collect())
    }

    /// Tells the senders of these requests that they were approved, or why not.
    pub async fn answer(connection: &Connection, ids: Vec<Bytes>, refusal: Option<String>) -> Result<()> {
        let verdict = Some(Verdict { approved: refusal.is_none(), reason: refusal.unwrap_or_default() });
        connection.rpc().answer(AnswerRequest { ids, verdict }).await.map(drop).map_err(from_status)
    }

    /// Acts on every letter that needs no operator, puts that in force, and says what was done.
    pub async fn settle(&mut self, connection: &Connection, allowed: &[Allowance]) -> Result<Vec<String>> {
        let letters = self.letters(connection).await?;
        let (outcome, has_signed) = self.commit(|draft| draft.settle(letters, allowed))?;
        if has_signed || !outcome.answers.is_empty() {
            self.push(connection).await?;
        }
        for (refusal, ids) in outcome.answers {
            Self::answer(connection, ids, refusal).await?;
        }
        Ok(outcome.news)
    }
}

fn is_met(ledger: &Ledger, member: &KeyId, request: &Request) -> bool {
    let held = ledger.topic(&request.topic).map(|topic| topic.rights(member)).unwrap_or_default();
    request.policy.is_none() && !request.rights.without(held).any()
}

impl Draft {
    fn settle(&mut self, letters: Vec<(Bytes, Result<Mail>)>, allowed: &[Allowance]) -> Result<Outcome> {
        let (mut outcome, mut applicants) = (Outcome::default(), BTreeMap::<_, Vec<_>>::new());
        for (id, mail) in letters {
            let verdict = match mail {
                Err(cause) => Err(cause),
                Ok(Mail { sender, matter: Matter::Enrol(card), .. }) => {
                    applicants.entry(sender).or_default().push((id, card));
                    continue;
                }
                Ok(Mail { sender, matter: Matter::Request(request), .. })
                    if !is_met(self.ledger(), &sender, &request)
                        && !allow::approves(allowed, self.ledger(), &sender, &request) =>
                {
                    continue;
                }
                Ok(Mail { sender, matter, .. }) => self.attempt(|draft| draft.act(sender, matter)),
            };
            outcome.note(id, verdict);
        }
        for (invitation, applicants) in applicants {
            let cards: Vec<&Card> = applicants.iter().map(|(_, card)| card).collect();
            let verdicts = self.attempt(|draft| draft.enrol(invitation, &cards));
            let verdicts = verdicts.unwrap_or_else(|cause| vec![Err(cause); cards.len()]);
            for ((id, card), verdict) in applicants.into_iter().zip(verdicts) {
                let verdict =
                    verdict.map_err(|cause| cause.during(format_args!("cannot enrol {}", card.name)));
                outcome.note(id, verdict.map(|is_new| is_new.then(|| format!("enrolled {}", card.name))));
            }
        }
        Ok(outcome)
    }

    /// Says what was done, unless it had been done before.
    fn act(&mut self, sender: KeyId, matter: Matter) -> Result<Option<String>> {
        let ledger = self.ledger().clone();
        let zone = ledger.abroad(&sender).unwrap_or(&ledger).zone().name();
        let who = ledger.roster().name_of(&sender).map_or(zone, |name| name);
        Ok(match matter {
            Matter::LinkKey(topic, target) => self
                .key_link(&topic, sender, target)?
                .then(|| format!("re-keyed the link of {topic} to the zone {who}")),
            Matter::Strike(strike) => self.note_strike(sender, &strike)?.map(|publisher| {
                let (topic, epoch) = (&strike.topic, strike.epoch);
                let broker = ledger.zone().brokers.get(&strike.broker).map_or("?", |name| name);
                format!(
                    "warning: {who} reports a strike in epoch {epoch} of {topic}, against the publisher \
                     {publisher} or the broker {broker}; that epoch has ended"
                )
            }),
            Matter::Request(request) if is_met(&ledger, &sender, &request) => None,
            Matter::Request(Request { topic, rights, .. }) => {
                self.grant(&topic, &[Grantee::Member(who.parse()?)], &Grant { rights, ..Grant::default() })?;
                Some(format!("granted {who} {rights} on {topic}, by the allow-list"))
            }
            Matter::Enrol(_) => return Err(error!(Invalid, "enrolments are taken together")),
        })
    }
}
