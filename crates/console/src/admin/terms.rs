//! The terms of grants and invitations, as their forms send them.

use serde::Deserialize;
use veilbus_authority::{GrantOptions, History, InviteGrant, InviteOptions, Rights, Terms, typed};
use veilbus_envelope::{Result, error, ledger::Ledger};

use super::{
    action::strs,
    names,
    topic_form::{parsed, whole},
};

/// What a reader gets.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReaderTerms {
    with_history: bool,
    policy: Option<String>,
    /// The fields of an aggregate topic. An empty list means all of them.
    fields: Vec<String>,
    /// On a topic with a key for each publisher, those that may be read. An empty list means all of them.
    pub publishers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InvitationForm {
    uses: String,
    lifetime: String,
    teams: Vec<String>,
    grants: Vec<PromisedGrant>,
    with_history: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PromisedGrant {
    topic: String,
    rights: Rights,
    /// A policy, or fields with commas between them.
    limit: Option<String>,
}

impl ReaderTerms {
    /// Without `terms`, the grant is one to publish only.
    pub fn grant(terms: Option<&Self>, rights: Rights) -> GrantOptions {
        let options = GrantOptions::new().publish(rights.publish).subscribe(rights.subscribe);
        let Some(terms) = terms else { return options };
        let options = options.terms(terms.terms());
        if terms.publishers.is_empty() { options } else { options.publishers(&strs(&terms.publishers)) }
    }

    pub fn terms(&self) -> Terms {
        let mut terms = Terms::new().history(history(self.with_history));
        if !self.fields.is_empty() {
            terms = terms.fields(&strs(&self.fields));
        }
        match &self.policy {
            Some(policy) => terms.policy(policy),
            None => terms,
        }
    }
}

impl InvitationForm {
    pub fn correct_names(&mut self, ledger: &Ledger) {
        self.teams.iter_mut().for_each(|team| names::team(ledger, team));
        self.grants.iter_mut().for_each(|grant| names::topic(ledger, &mut grant.topic));
    }

    pub fn options(&self) -> Result<InviteOptions> {
        let mut options = InviteOptions::new()
            .uses(parsed("the number of members", &self.uses, whole)?)
            .lifetime(parsed("the lifetime", &self.lifetime, typed::duration)?)
            .history(history(self.with_history));
        for team in &self.teams {
            options = options.team(team);
        }
        for PromisedGrant { topic, rights, limit } in &self.grants {
            if !rights.any() {
                return Err(error!(Invalid, "choose publishing, reading or both for {topic}"));
            }
            options = options.grant(InviteGrant::new(topic, *rights, limit.as_deref())?);
        }
        Ok(options)
    }
}

fn history(with_history: bool) -> History {
    if with_history { History::All } else { History::None }
}
