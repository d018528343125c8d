//! The decisions that an authority makes on the pages.

use serde::Deserialize;
use veilbus_authority::{Authority, Invitation, Outcome, Rights, Selection, Terms};
use veilbus_envelope::{Result, error, ledger::Ledger};

use super::{
    cards::CheckedCard,
    names,
    terms::{InvitationForm, ReaderTerms},
    topic_form::{SettingsForm, TopicForm},
};

/// A grantee is a member or a `@team`.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Grant {
        topic: String,
        grantees: Vec<String>,
        rights: Rights,
        terms: Option<ReaderTerms>,
    },
    /// The grantee first leaves `teams`, which would otherwise go on lending it the rights.
    Revoke {
        topic: String,
        grantee: String,
        rights: Rights,
        teams: Vec<String>,
    },
    Approve {
        id: String,
        terms: Option<ReaderTerms>,
    },
    Deny {
        id: String,
        reason: String,
    },
    /// Makes the authority a reader.
    Read {
        topic: String,
    },
    AddMembers {
        cards: Vec<CheckedCard>,
    },
    ReplaceCard {
        member: String,
        card: CheckedCard,
    },
    RemoveMember {
        member: String,
    },
    Invite {
        form: InvitationForm,
    },
    WithdrawInvitation {
        id: String,
    },
    AddToTeam {
        team: String,
        members: Vec<String>,
    },
    RemoveFromTeam {
        team: String,
        member: String,
    },
    DeleteTeam {
        team: String,
    },
    CreateTopic {
        topic: String,
        form: TopicForm,
    },
    SetTopic {
        topic: String,
        form: SettingsForm,
    },
    Rotate {
        topic: String,
    },
    /// The first epoch tells the topic that the operator saw from a later one of its name.
    DeleteTopic {
        topic: String,
        first_epoch: u64,
    },
    Sync,
}

impl Action {
    /// Corrects the letter case of the names that were typed, and not picked from a list.
    pub fn correct_names(&mut self, ledger: &Ledger) -> Result<()> {
        match self {
            Self::Grant { grantees, terms, .. } => {
                grantees.iter_mut().try_for_each(|grantee| names::grantee(ledger, grantee))?;
                for publisher in terms.iter_mut().flat_map(|terms| &mut terms.publishers) {
                    names::member(ledger, publisher);
                }
            }
            Self::AddToTeam { team, members } => {
                names::team(ledger, team);
                members.iter_mut().for_each(|member| names::member(ledger, member));
            }
            Self::Invite { form } => form.correct_names(ledger),
            _ => {}
        }
        Ok(())
    }

    /// An invitation goes to `keep` as soon as it is saved, since its token is stored nowhere.
    pub async fn carry_out(self, authority: &Authority, keep: impl FnOnce(&Invitation)) -> Result<Outcome> {
        match self {
            Self::Grant { rights, .. } | Self::Revoke { rights, .. } if !rights.any() => {
                Err(error!(Invalid, "choose publishing, reading or both"))
            }
            Self::Grant { topic, grantees, rights, terms } => {
                authority.grant(&topic, &strs(&grantees), ReaderTerms::grant(terms.as_ref(), rights)).await
            }
            Self::Revoke { topic, grantee, rights, teams } => {
                authority.revoke_and_remove(&topic, &[&grantee], rights, &strs(&teams)).await
            }
            Self::Approve { id, terms } => {
                let terms = terms.as_ref().map_or_else(Terms::new, ReaderTerms::terms);
                authority.approve(Selection::of(&[&id]), terms).await
            }
            Self::Deny { id, reason } => authority.deny(Selection::of(&[&id]), &reason).await,
            Self::Read { topic } => authority.grant_self(&topic).await,
            Self::AddMembers { cards } => {
                authority.add_members(&cards.iter().map(CheckedCard::open).collect::<Result<Vec<_>>>()?).await
            }
            Self::ReplaceCard { member, card } => authority.replace_member(&member, &card.open()?).await,
            Self::RemoveMember { member } => authority.remove_members(&[&member]).await,
            Self::Invite { form } => {
                let keep = |invitation: &Invitation| {
                    keep(invitation);
                    Ok(())
                };
                Ok(authority.invite_with(form.options()?, keep).await?.with_value(()))
            }
            Self::WithdrawInvitation { id } => authority.withdraw_invitation(&id).await,
            Self::AddToTeam { team, members } => authority.add_to_team(&team, &strs(&members)).await,
            Self::RemoveFromTeam { team, member } => authority.remove_from_team(&team, &[&member]).await,
            Self::DeleteTeam { team } => authority.delete_team(&team).await,
            Self::CreateTopic { topic, form } => authority.create_topic(&topic, form.options()?).await,
            Self::SetTopic { topic, form } => authority.change_topic(&topic, form.changes()?).await,
            Self::Rotate { topic } => authority.rotate(&topic).await,
            Self::DeleteTopic { topic, first_epoch } => authority.delete_topic_if(&topic, first_epoch).await,
            Self::Sync => authority.sync().await,
        }
    }
}

pub fn strs(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}
