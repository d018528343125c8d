//! One look at a whole zone, for a program that keeps it on show.

use std::{collections::BTreeMap, fmt, sync::Arc};

use veilbus_envelope::{Error, Name, Result, ledger::Ledger, statement::ChainId, topic::Topic};
use veilbus_home::{lock, member_db::MemberDb, now};

use super::{access::AccessFacts, history::History, in_force::InForce, viewer::Survey};
use crate::{
    Access, AuditEntry, AuditEvent, Direction, InvitationInfo, LaggingRelay, Loss, RequestInfo, Standing,
    TopicInfo, Viewer,
    home::{ReadChains, Unattended},
};

/// What a home knows of its zone, and how much of that is known to be in force.
#[derive(Clone)]
#[non_exhaustive]
pub struct Overview {
    /// The list that [`Viewer::topics`] gives.
    pub topics: Vec<TopicInfo>,
    /// The list that [`Viewer::requests`] gives, or why the broker did not show it.
    pub requests: Result<Vec<RequestInfo>>,
    /// What the lists may lack, or show too early.
    pub standing: Standing,
    /// The relays that lack a revocation, by the broker's last word.
    pub relays_behind: Vec<LaggingRelay>,
    /// How many invitees wait for a [`sync`](crate::Authority::sync) or a key server to let them in.
    pub invitees: usize,
    /// How many requests ask for what their senders have. A [`push`](crate::Authority::push) answers them.
    pub met_requests: usize,
    /// Whether the broker was restored, and takes no messages until a [`sync`](crate::Authority::sync) has signed that.
    pub awaits_restore: bool,
    /// In a member's home: the access that it has lost.
    pub losses: Vec<Loss>,
    #[doc(hidden)]
    pub ledger: Ledger,
    history: History,
    is_push_due: bool,
    /// For each chain that has any, the entries that are not known to be in force.
    unconfirmed: BTreeMap<ChainId, Vec<AuditEntry>>,
}

/// What a [`Viewer`] keeps between its calls.
#[derive(Default)]
pub(super) struct Remembered {
    /// The authority's chains.
    pub chains: Option<ReadChains>,
    pub member_ledger: Option<Ledger>,
    /// A member's signed loss on each topic, and the length of the chain from which it follows.
    losses: BTreeMap<Name, (u64, Option<Loss>)>,
    history: History,
    in_force: InForce,
}

impl Viewer {
    /// Brings the home up to date with the broker, and shows all that it knows. A later call reads only the
    /// statements that are new.
    pub async fn overview(&self) -> Result<Overview> {
        if self.is_authority() { self.authority_overview().await } else { self.member_overview().await }
    }

    /// Shows what the home knows without calling the broker, which is `away` for that cause. In a member's home the
    /// topics are those that its statements admit it to, so they may include one that it has lost.
    pub fn overview_offline(&self, away: Error) -> Result<Overview> {
        let mut standing = Standing { away: Some(away.clone()), ..Standing::default() };
        let ledger = if self.is_authority() {
            let mut home = self.open_home()?;
            standing.pushed = home.pushed_lengths()?;
            home.ledger().clone()
        } else {
            self.member_ledger()?
        };
        let id = self.home.identity.id();
        let shown = ledger.topics().filter(|topic| self.is_authority() || topic.admits(&id));
        let topics = shown.map(|topic| TopicInfo::new(&ledger, topic, None, now())).collect::<Result<_>>()?;
        self.assemble(ledger, topics, Err(away), standing)
    }

    /// The publishers from which a broker could be hiding a revocation on the topic: they have signed nothing in its
    /// current epoch. Only the authority learns that.
    pub async fn publishers_behind(&self, overview: &Overview, topic: &str) -> Result<Vec<Name>> {
        let Some(topic) = overview.ledger.topic(topic) else { return Ok(Vec::new()) };
        let ends_reading = |entry: &AuditEntry| match entry.event {
            AuditEvent::Revoke { rights, .. } => rights.subscribe,
            AuditEvent::RemoveLink { direction, .. } => direction == Direction::Downstream,
            _ => false,
        };
        let entries = overview.history.entries_from(&topic.chain(), topic.last_deletion.unwrap_or(0));
        if !entries.iter().any(ends_reading) {
            return Ok(Vec::new());
        }
        self.lookout.publishers_behind(&overview.ledger, topic).await
    }

    async fn authority_overview(&self) -> Result<Overview> {
        let survey = self.survey(None).await?;
        let requests = self.waiting_requests(&survey.ledger, &survey.standing).await;
        let topics = survey.topic_infos()?;
        let Survey { ledger, mut standing, .. } = survey;
        let mut unattended = Unattended::default();
        let mut awaits_restore = false;
        if standing.away.is_none() {
            let questions = async {
                let relays = self.lookout.lagging_relays(&ledger).await?;
                lock(&self.remembered).in_force.note_relays(relays, &standing);
                unattended = self.lookout.unattended(&ledger).await?;
                awaits_restore = self.lookout.awaits_restore(&ledger).await?;
                Ok(())
            };
            standing.away = questions.await.err();
        }
        let Unattended { invitees, met } = unattended;
        Ok(Overview {
            invitees,
            met_requests: met.len(),
            awaits_restore,
            ..self.assemble(ledger, topics, requests, standing)?
        })
    }

    async fn member_overview(&self) -> Result<Overview> {
        // A topic that another process learns of during the survey would otherwise pass for a lost one.
        let before = self.member_ledger()?;
        let survey = self.survey(None).await?;
        let topics = survey.topic_infos()?;
        let mut overview =
            self.assemble(survey.ledger, topics, self.own_requests().await, survey.standing)?;
        let id = self.home.identity.id();
        for topic in before.topics().filter(|topic| topic.admits(&id)) {
            if overview.topic(&topic.name).is_none() {
                overview.losses.retain(|loss| loss.topic != topic.name);
                overview.losses.push(Loss::unlisted(&before, topic, &id));
            }
        }
        Ok(overview)
    }

    /// Adds what follows from the home's statements.
    fn assemble(
        &self,
        ledger: Ledger,
        topics: Vec<TopicInfo>,
        requests: Result<Vec<RequestInfo>>,
        standing: Standing,
    ) -> Result<Overview> {
        let history = {
            let mut remembered = lock(&self.remembered);
            remembered.history.read(&self.home, &ledger)?;
            remembered.history.clone()
        };
        let mut overview = Overview {
            topics,
            requests,
            standing,
            relays_behind: Vec::new(),
            invitees: 0,
            met_requests: 0,
            awaits_restore: false,
            losses: Vec::new(),
            ledger,
            history,
            is_push_due: false,
            unconfirmed: BTreeMap::new(),
        };
        if self.is_authority() {
            let in_force = &mut lock(&self.remembered).in_force;
            overview.is_push_due = in_force.note_chains(&overview.ledger, &overview.standing);
            overview.unconfirmed = in_force.unconfirmed(&overview.ledger, &overview.history);
            overview.relays_behind = in_force.relays_behind.clone();
        } else {
            overview.losses = self.signed_losses(&overview)?;
        }
        Ok(overview)
    }

    fn signed_losses(&self, Overview { ledger, history, .. }: &Overview) -> Result<Vec<Loss>> {
        let identity = &self.home.identity;
        let member = (&identity.id(), &**identity.name());
        let known = &mut lock(&self.remembered).losses;
        let mut losses = Vec::new();
        for topic in ledger.topics() {
            let length = ledger.length(&topic.chain());
            let (known_length, loss) = known.entry(topic.name.clone()).or_default();
            if *known_length != length {
                let statements = || MemberDb::open(&self.home)?.statements(&topic.chain());
                *loss = Loss::signed(ledger, history, topic, member, statements)?;
                *known_length = length;
            }
            losses.extend(loss.clone());
        }
        Ok(losses)
    }
}

impl Overview {
    /// One of [`Self::topics`].
    pub fn topic(&self, name: &str) -> Option<&TopicInfo> {
        let place = self.topics.binary_search_by(|topic| (*topic.name).cmp(name)).ok()?;
        Some(&self.topics[place])
    }

    /// Whether a [`push`](crate::Authority::push) is due.
    pub fn is_push_due(&self) -> bool {
        self.is_push_due
    }

    /// The saved changes that are not known to be in force, chain by chain. While a relay is behind, they include the
    /// revocations since this viewer last saw that none was, or else since that relay's lease began.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &AuditEntry> {
        self.unconfirmed.values().flatten()
    }

    /// The list that [`Viewer::audit`] gives, unfiltered.
    pub fn audit(&self) -> Vec<&AuditEntry> {
        self.history.entries()
    }

    /// The list that [`Viewer::invitations`] gives.
    pub fn invitations(&self) -> Vec<InvitationInfo> {
        InvitationInfo::all(&self.ledger, now().as_secs())
    }

    /// In the authority's home: who may use a topic, and who still may until a revocation is in force.
    pub fn access_to(&self, topic: &str) -> Vec<Access> {
        self.ledger.topic(topic).map(|topic| self.access_facts(topic).all()).unwrap_or_default()
    }

    /// In the authority's home: the same for each of these members or `@teams`, on every topic.
    pub fn access_of(&self, holders: &[&str]) -> Vec<Access> {
        let mut access = Vec::new();
        for topic in self.ledger.topics() {
            let facts = self.access_facts(topic);
            access.extend(holders.iter().filter_map(|holder| facts.of(holder)));
        }
        access
    }

    fn access_facts<'a>(&'a self, topic: &'a Arc<Topic>) -> AccessFacts<'a> {
        let unconfirmed = self.unconfirmed.get(&topic.chain()).map_or(&[][..], Vec::as_slice);
        AccessFacts::new(&self.ledger, &self.history, topic, unconfirmed)
    }
}

impl fmt::Debug for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overview")
            .field("topics", &self.topics.len())
            .field("standing", &self.standing)
            .finish_non_exhaustive()
    }
}
