//! Granting and revoking.

use veilbus_envelope::{
    ErrorKind, Name, Result, error,
    grant::{Grant, History, Rights},
    statement::ChainId,
};
use veilbus_home::member_db::MemberDb;

use super::{parse_all, parse_team, require_any};
use crate::{Authority, Grantee, Outcome, Terms, draft::Draft, text::names, workflow::AwaitRelays};

/// What a grant allows.
#[derive(Clone, Debug, Default)]
pub struct GrantOptions {
    rights: Rights,
    /// `None` is every publisher.
    publishers: Option<Vec<String>>,
    terms: Terms,
}

impl GrantOptions {
    /// Nothing yet: add [`Self::publish`], [`Self::subscribe`] or both.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether they may publish.
    #[must_use]
    pub fn publish(self, publish: bool) -> Self {
        Self { rights: Rights { publish, ..self.rights }, ..self }
    }

    /// Sets whether they may subscribe.
    #[must_use]
    pub fn subscribe(self, subscribe: bool) -> Self {
        Self { rights: Rights { subscribe, ..self.rights }, ..self }
    }

    /// On a topic with a key for each publisher: lets them read these publishers alone. An empty list is refused.
    #[must_use]
    pub fn publishers(self, publishers: &[&str]) -> Self {
        Self { publishers: Some(publishers.iter().map(|name| name.to_string()).collect()), ..self }
    }

    /// Sets the history, the policy and the fields at once.
    #[must_use]
    pub fn terms(self, terms: Terms) -> Self {
        Self { terms, ..self }
    }

    /// See [`Terms::history`].
    #[must_use]
    pub fn history(self, history: History) -> Self {
        Self { terms: self.terms.history(history), ..self }
    }

    /// See [`Terms::policy`].
    #[must_use]
    pub fn policy(self, policy: impl Into<String>) -> Self {
        Self { terms: self.terms.policy(policy), ..self }
    }

    /// See [`Terms::fields`].
    #[must_use]
    pub fn fields(self, fields: &[&str]) -> Self {
        Self { terms: self.terms.fields(fields), ..self }
    }

    fn check(&self) -> Result<()> {
        check_rights(self.rights)?;
        if self.publishers.as_ref().is_some_and(Vec::is_empty) {
            return Err(error!(Invalid, "the list of publishers is empty; leave it out to grant them all"));
        }
        let Terms { history, policy, fields } = &self.terms;
        let limits_reading =
            *history == History::None || policy.is_some() || fields.is_some() || self.publishers.is_some();
        if limits_reading && !self.rights.subscribe {
            return Err(error!(
                Invalid,
                "a history, a policy, fields and publishers go with the right to subscribe"
            ));
        }
        Ok(())
    }

    /// The words for what the readers are limited to.
    fn limit(&self) -> String {
        if let Some(policy) = &self.terms.policy {
            format!(", reading what meets `{}`", policy.split_whitespace().collect::<Vec<_>>().join(" "))
        } else if let Some(fields) = &self.terms.fields {
            format!(", reading {}", names(fields))
        } else if let Some(publishers) = &self.publishers {
            format!(", for what {} may publish", names(publishers))
        } else {
            String::new()
        }
    }
}

impl Authority {
    /// Lets members, or `@teams`, publish to a topic or subscribe to it. A grant never takes anything away.
    pub async fn grant(&self, topic: &str, grantees: &[&str], options: GrantOptions) -> Result<Outcome> {
        require_any(grantees, "member or team")?;
        options.check()?;
        let topic: Name = topic.parse()?;
        let grantees: Vec<Grantee> = parse_all(grantees)?;
        let publishers = parse_all(options.publishers.as_deref().unwrap_or_default())?;
        let GrantOptions { rights, terms, .. } = &options;
        let done = format!("{} may {} {topic}{}", names(&grantees), verbs(*rights, "and"), options.limit());
        let mut workflow = self.begin_topic(&topic).await?;
        workflow
            .change(done, |draft| {
                let policy = terms.stored_policy(draft.ledger(), &topic)?;
                draft.grant(
                    &topic,
                    &grantees,
                    &Grant { rights: *rights, history: terms.history, publishers, policy },
                )
            })
            .await
    }

    /// Takes rights away from members or `@teams`, and starts a new epoch.
    ///
    /// It waits, for up to 35 seconds, until no relay can be serving without the revocation.
    pub async fn revoke(&self, topic: &str, grantees: &[&str], rights: Rights) -> Result<Outcome> {
        self.revoke_and_remove(topic, grantees, rights, &[]).await
    }

    /// Like [`Self::revoke`], but in the same change the members first leave `teams`, which would otherwise go on
    /// lending them the rights. They lose what those teams lend on every topic.
    pub async fn revoke_and_remove(
        &self,
        topic: &str,
        grantees: &[&str],
        rights: Rights,
        teams: &[&str],
    ) -> Result<Outcome> {
        require_any(grantees, "member or team")?;
        check_rights(rights)?;
        let topic: Name = topic.parse()?;
        let teams = teams.iter().map(|team| parse_team(team)).collect::<Result<Vec<_>>>()?;
        let leaving: Vec<Name> = if teams.is_empty() { Vec::new() } else { parse_all(grantees)? };
        let grantees: Vec<Grantee> = parse_all(grantees)?;
        let has_team = grantees.iter().any(|grantee| matches!(grantee, Grantee::Team(_)));
        let rest = if has_team { "members keep what they have otherwise" } else { "a new epoch has started" };
        let done = format!("{} may no longer {} {topic}; {rest}", names(&grantees), verbs(rights, "or"));
        let mut workflow =
            if teams.is_empty() { self.begin_topic(&topic).await? } else { self.begin().await? };
        let change = |draft: &mut Draft| {
            teams.iter().try_for_each(|team| draft.remove_from_team(team, &leaving))?;
            draft.revoke(&topic, &grantees, rights)
        };
        let mut outcome = workflow.take_away(done, change).await?;
        outcome.notes.extend(teams.iter().map(|team| format!("removed {} from @{team}", names(&leaving))));
        if outcome.is_in_force() {
            outcome.publishers_behind = workflow.publishers_behind(&topic).await;
        }
        Ok(outcome)
    }

    /// Makes the authority a reader of the topic's whole history, so that a client can subscribe in its home. The
    /// grant is on record like any other.
    pub async fn grant_self(&self, topic: &str) -> Result<Outcome> {
        let topic: Name = topic.parse()?;
        let done = format!("the authority now reads {topic}");
        self.begin_topic(&topic).await?.change(done, |draft| draft.grant_self(&topic)).await
    }

    /// Does [`Self::grant_self`] unless the home shows that grant, in which case it calls no broker and gives `None`.
    /// If the chosen broker is a relay, the grant goes to the zone's main broker.
    pub async fn ensure_reader(&self, topic: &str) -> Result<Option<Outcome>> {
        let name: Name = topic.parse()?;
        let ledger = MemberDb::open(&self.home)?.ledger(&[ChainId::Topic(name.clone())])?;
        if ledger.topic(&name).is_some_and(|topic| topic.reader(&ledger.id().key_id()).is_ok()) {
            return Ok(None);
        }
        let direct = Self { broker: None, ..self.clone() };
        let mut workflow = self.begin_topic(&name).await?;
        if workflow.connection.as_ref().is_err_and(|refusal| refusal.kind() == ErrorKind::Denied) {
            workflow = direct.begin_topic(&name).await?;
        }
        let ((), changed) = workflow.home.commit(|draft| draft.grant_self(&name))?;
        Ok(Some(
            workflow.conclude(changed, format!("the authority now reads {name}"), AwaitRelays::Never).await,
        ))
    }
}

fn check_rights(rights: Rights) -> Result<()> {
    if rights.any() {
        Ok(())
    } else {
        Err(error!(Invalid, "name the right to publish, to subscribe, or both"))
    }
}

fn verbs(rights: Rights, conjunction: &str) -> String {
    match rights {
        Rights::BOTH => format!("publish {conjunction} subscribe to"),
        Rights::PUBLISH => "publish to".into(),
        _ => "subscribe to".into(),
    }
}
