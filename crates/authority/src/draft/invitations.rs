//! Inviting, and letting in those who come with a token.

use std::{collections::BTreeSet, sync::Arc};

use veilbus_envelope::{
    Name, Result, error,
    grant::{Grant, Rights},
    grantable::both_roles,
    identity::Card,
    invitation::{Invitation, InviteToken, Promise},
    lock::LockKind,
    signature::KeyId,
    statement::RosterStep,
};

use super::{Draft, Grantee};
use crate::{Event, text::unknown};

impl Draft<'_> {
    /// Signs an invitation, and returns its token. Each invitee gets the `promised` grants and joins the `teams`.
    pub fn invite(
        &mut self,
        uses: u64,
        expires_s: u64,
        promised: Vec<(Name, Grant)>,
        teams: Vec<Name>,
    ) -> Result<InviteToken> {
        let mut grants = Vec::new();
        for (name, grant) in promised {
            let topic = self.topic(&name)?;
            self.check_grant(&topic, &grant)?;
            grants.push(Promise { topic: name, first_epoch: topic.first_epoch, grant });
        }
        // A second policy could be refused when it is too late to say so.
        let mut reading = BTreeSet::new();
        if let Some(twice) = grants.iter().find(|it| it.grant.rights.subscribe && !reading.insert(&it.topic))
        {
            return Err(error!(Invalid, "the invitation grants reading {} twice", twice.topic)
                .with_hint("give it once; join two policies with `or`"));
        }
        for team in &teams {
            self.team(team)?;
        }
        for topic in self.ledger.topics().filter(|topic| topic.has_lock(LockKind::Aggregate)) {
            let lent =
                topic.team_grants.iter().filter(|it| teams.contains(&it.team)).map(|it| it.grant.rights);
            let promised = grants.iter().filter(|it| it.topic == topic.name).map(|it| it.grant.rights);
            if lent.chain(promised).reduce(Rights::or) == Some(Rights::BOTH) {
                return Err(both_roles(&topic.name, "an invitee"));
            }
        }
        let token = InviteToken::generate(self.ledger.id(), self.rng);
        let invitation = Invitation { key: token.key(), uses, expires_s, grants, teams };
        self.sign_roster(vec![RosterStep::Invite(invitation.into())])?;
        Ok(token)
    }

    /// Lets nobody else in by the invitation whose identifier starts with `id`.
    pub fn withdraw(&mut self, id: &str) -> Result<()> {
        let invitations = self.ledger.roster().invitations.iter();
        let named: Vec<_> = invitations.filter(|(known, _)| known.to_string().starts_with(id)).collect();
        match named[..] {
            [] => Err(unknown("invitation", id, "invite list")),
            [(_, invited)] if invited.is_withdrawn => Ok(()),
            [(id, _)] => self.sign_roster(vec![RosterStep::Withdraw(*id)]),
            _ => Err(error!(Invalid, "several invitations start with {id}").with_hint("give more digits")),
        }
    }

    /// Withdraws the invitations that a wrong clock has made, which would open when their date came, and says which.
    /// The broker's clock must agree, since this one may be the wrong one.
    pub(crate) fn withdraw_postdated(&mut self, broker_s: u64) -> Result<Vec<Event>> {
        let latest_s = self.now_s.max(broker_s);
        let invitations = self.ledger.roster().invitations.iter();
        let postdated =
            invitations.filter(|(_, it)| it.closure(latest_s).is_none() && it.is_postdated(latest_s));
        let ids: Vec<_> = postdated.map(|(id, _)| *id).collect();
        self.sign_roster(ids.iter().copied().map(RosterStep::Withdraw).collect())?;
        Ok(ids.iter().map(|id| Event::WithdrewPostdated { invitation: id.to_string() }).collect())
    }

    /// Whether the invitation is closed by this machine's clock, and open by the broker's. Its invitees then wait,
    /// since this clock may be the wrong one.
    pub(crate) fn is_disputed(&self, id: &KeyId, broker_s: u64) -> bool {
        self.ledger.roster().invitations.get(id).is_some_and(|invited| {
            invited.strict_closure(self.now_s).is_some() && invited.strict_closure(broker_s).is_none()
        })
    }

    /// Adds the cards that the invitation lets in, all in one statement, and says for each whether it is
    /// new or why it is refused.
    pub(crate) fn enrol(&mut self, id: KeyId, cards: &[&Card]) -> Result<Vec<Result<bool>>> {
        let roster = self.ledger.roster();
        // An invitee chooses its name, so it may have none that could be taken for someone else's.
        let names = roster.members().map(|(name, _)| name).chain(roster.former.values());
        let mut taken: BTreeSet<_> = names.map(|name| name.to_ascii_lowercase()).collect();
        let invited = roster.invitations.get(&id).cloned();
        let mut invited = invited.ok_or_else(|| error!(Denied, "there is no such invitation"))?;
        let mut steps = Vec::new();
        let mut admitted = Vec::new();
        let mut keys = BTreeSet::new();
        let admit = |&card: &&Card| {
            if roster.card(&card.id()) == Some(card) {
                return Ok(false);
            }
            if let Some(closure) = invited.strict_closure(self.now_s) {
                return Err(error!(Denied, "the invitation is {closure}"));
            }
            self.check_new(card)?;
            if roster.former.contains_key(&card.id()) || !keys.insert(card.id()) {
                return Err(error!(Denied, "this card's key has been a member's"));
            }
            if !taken.insert(card.name.to_ascii_lowercase()) {
                return Err(error!(Denied, "the name {} is taken, or has been", card.name));
            }
            invited.used += 1;
            steps.push(RosterStep::Redeem(id, Arc::new(card.clone())));
            admitted.push(card.name.clone());
            Ok(true)
        };
        let verdicts = cards.iter().map(admit).collect();
        self.sign_roster(steps)?;
        self.keep_promises(&invited.terms, &admitted)?;
        Ok(verdicts)
    }

    fn keep_promises(&mut self, terms: &Invitation, names: &[Name]) -> Result<()> {
        let grantees: Vec<_> = names.iter().cloned().map(Grantee::Member).collect();
        for Promise { topic, first_epoch, grant } in &terms.grants {
            if self.ledger.topic(topic).is_some_and(|topic| topic.first_epoch == *first_epoch) {
                self.grant(topic, &grantees, grant)?;
            }
        }
        for team in &terms.teams {
            self.add_to_team(team, names)?;
        }
        Ok(())
    }
}
