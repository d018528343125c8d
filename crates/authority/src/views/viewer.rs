//! The handle that makes listings.

use std::{
    collections::BTreeMap,
    fmt,
    path::Path,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use veilbus_client::Client;
use veilbus_envelope::{
    ErrorKind, Name, Result,
    identity::Role,
    ledger::Ledger,
    passphrase::Passphrase,
    topic::{Topic, denied},
    zone::Address,
};
use veilbus_home::{Home, lock, member_db::MemberDb, now};
use veilbus_wire::ReadyReply;

use super::{
    access::AccessFacts, history::History, in_force::InForce, link_state::LinkReport, overview::Remembered,
    topics::Log,
};
use crate::{
    Access, AuditEntry, AuditFilter, BrokerEntry, Event, InvitationInfo, LaggingRelay, LinkInfo, Listing,
    MemberInfo, RequestInfo, Standing, TeamInfo, TopicDetails, TopicInfo, Warning, event::Observer,
    home::OpenHome, lookout::Lookout, text::unknown,
};

/// Lists what a home knows, after bringing it up to date with the broker. It signs nothing.
///
/// The authority's home shows the whole zone, even while the broker is away: each [`Listing`] says how far it can be
/// relied on. A member's home shows its own topics, links, requests and audit, and is
/// [`Denied`](ErrorKind::Denied) the rest. Clones share a connection, and what has been read of the home.
#[derive(Clone)]
pub struct Viewer {
    pub(super) home: Home,
    broker: Option<Address>,
    observer: Observer,
    pub(super) lookout: Arc<Lookout>,
    /// The client by which a member asks, and by which the authority asks a relay.
    client: Arc<OnceLock<Client>>,
    pub(super) remembered: Arc<Mutex<Remembered>>,
}

/// What a home knows, and what the broker says of the logs.
pub(super) struct Survey {
    pub ledger: Ledger,
    pub standing: Standing,
    logs: BTreeMap<String, Log>,
    is_authority: bool,
}

impl Viewer {
    /// Opens a member's home, or the authority's.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        Home::open(home.as_ref()).map(Self::from_home)
    }

    /// Like [`Self::open`], for a home that has a passphrase.
    pub fn open_locked(home: impl AsRef<Path>, passphrase: &str) -> Result<Self> {
        Home::open_with(home.as_ref(), Some(&Passphrase::new(passphrase)?)).map(Self::from_home)
    }

    #[doc(hidden)]
    pub fn from_home(home: Home) -> Self {
        Self::new(home, None, Observer::default())
    }

    pub(crate) fn new(home: Home, broker: Option<Address>, observer: Observer) -> Self {
        let lookout = Arc::new(Lookout::new(home.identity.clone(), broker.clone()));
        Self { home, broker, observer, lookout, client: Arc::default(), remembered: Arc::default() }
    }

    /// Uses the broker at `HOST:PORT` in place of the zone's addresses. It must still be one of the zone's.
    pub fn with_broker(self, address: &str) -> Result<Self> {
        Ok(Self::new(self.home, Some(address.parse()?), self.observer))
    }

    /// Hands warnings to `observe` as they happen. Without this they are logged through `tracing`.
    #[must_use]
    pub fn on_event(self, observe: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(observe), ..self }
    }

    /// The zone's members, with their grants.
    pub async fn members(&self) -> Result<Listing<Vec<MemberInfo>>> {
        self.list(MemberInfo::all).await
    }

    /// The zone's teams, with their members and grants.
    pub async fn teams(&self) -> Result<Listing<Vec<TeamInfo>>> {
        self.list(TeamInfo::all).await
    }

    /// The zone's addresses, and then its brokers and relays.
    pub async fn brokers(&self) -> Result<Listing<Vec<BrokerEntry>>> {
        self.list(BrokerEntry::all).await
    }

    /// The zone's invitations, in the order of their expiry.
    pub async fn invitations(&self) -> Result<Listing<Vec<InvitationInfo>>> {
        self.list(|ledger| InvitationInfo::all(ledger, now().as_secs())).await
    }

    /// The zone's topics, or those on which the member has a grant.
    pub async fn topics(&self) -> Result<Listing<Vec<TopicInfo>>> {
        let survey = self.survey(None).await?;
        self.listing(survey.topic_infos(), survey.standing)
    }

    /// One topic. The authority also learns which publishers and relays may lack its last revocation.
    pub async fn topic(&self, name: &str) -> Result<Listing<TopicDetails>> {
        let name: Name = name.parse()?;
        let survey = self.survey(Some(&name)).await?;
        let details = self.details(&survey, &name).await;
        self.listing(details, survey.standing)
    }

    /// The links from and to this zone, on the topics that [`Self::topics`] lists.
    pub async fn links(&self) -> Result<Listing<Vec<LinkInfo>>> {
        let survey = self.survey(None).await?;
        self.listing(survey.links(), survey.standing)
    }

    /// The requests that wait for the authority, or a member's own with their answers. The broker must be in reach.
    pub async fn requests(&self) -> Result<Listing<Vec<RequestInfo>>> {
        if !self.is_authority() {
            return Ok(Listing { value: self.own_requests().await?, standing: Standing::default() });
        }
        let (ledger, standing) = self.compare(None).await?;
        Ok(Listing { value: self.waiting_requests(&ledger, &standing).await?, standing })
    }

    /// The signed, dated history of members, grants and links, oldest first. A member's comes from its home alone.
    ///
    /// Reading a chain checks its hashes and its last signature, which vouches for all of it.
    pub async fn audit(&self, filter: AuditFilter) -> Result<Listing<Vec<AuditEntry>>> {
        let topic = filter.parsed_topic()?;
        let (ledger, standing) = if self.home.identity.role() == Role::Member {
            (self.member_ledger()?, Standing::default())
        } else {
            self.compare(topic.as_ref()).await?
        };
        let mut history = History::default();
        let entries = history.read(&self.home, &ledger).and_then(|()| {
            let mut entries = history.entries().into_iter().cloned().collect();
            filter.apply(&ledger, &mut entries)?;
            Ok(entries)
        });
        self.listing(entries, standing)
    }

    /// Asks the broker about its clock and its disk, which also shows that it answers.
    #[doc(hidden)]
    pub async fn broker_health(&self) -> Result<ReadyReply> {
        if !self.is_authority() {
            return self.client()?.broker_health().await;
        }
        self.lookout
            .look(&self.home.zone_ledger()?, |connection| async move { connection.health().await })
            .await
    }

    pub(super) fn is_authority(&self) -> bool {
        self.home.identity.role() == Role::Authority
    }

    /// A client that reports an absent broker at once.
    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let mut client = Client::from_home(self.home.clone())?.with_timeout(Duration::ZERO);
        if let Some(address) = &self.broker {
            client = client.with_broker(address.as_str())?;
        }
        Ok(self.client.get_or_init(|| client))
    }

    /// The authority's ledger, once it has caught up with the broker. With a `topic`, it has no other.
    async fn compare(&self, topic: Option<&Name>) -> Result<(Ledger, Standing)> {
        let mut home = match topic {
            Some(_) => OpenHome::open_for(self.home.clone(), self.observer.clone(), topic)?,
            None => self.open_home()?,
        };
        let standing = Standing::compare(&self.lookout, &mut home).await?;
        Ok((home.ledger().clone(), standing))
    }

    /// Opens the authority's home, and reads the statements that no earlier call has.
    pub(super) fn open_home(&self) -> Result<OpenHome> {
        let read = lock(&self.remembered).chains.clone();
        let home = match read {
            Some(read) => OpenHome::reopen(self.home.clone(), self.observer.clone(), read)?,
            None => OpenHome::open(self.home.clone(), self.observer.clone())?,
        };
        lock(&self.remembered).chains = Some(home.read_chains());
        Ok(home)
    }

    /// What a member's home knows. This too reads only the statements that no earlier call has.
    pub(super) fn member_ledger(&self) -> Result<Ledger> {
        let known = lock(&self.remembered).member_ledger.clone();
        let mut ledger = known.unwrap_or_else(|| Ledger::new(self.home.identity.zone_key()));
        MemberDb::open(&self.home)?.extend(&mut ledger)?;
        lock(&self.remembered).member_ledger = Some(ledger.clone());
        Ok(ledger)
    }

    async fn list<T>(&self, view: impl FnOnce(&Ledger) -> T) -> Result<Listing<T>> {
        let (ledger, standing) = self.compare(None).await?;
        Ok(Listing { value: view(&ledger), standing })
    }

    /// If there is no value, the standing may be why, so it is told before the error.
    fn listing<T>(&self, value: Result<T>, standing: Standing) -> Result<Listing<T>> {
        if value.is_err() {
            for warning in standing.warnings() {
                self.observer.warn(warning);
            }
            standing.check()?;
        }
        Ok(Listing { value: value?, standing })
    }

    pub(super) async fn survey(&self, topic: Option<&Name>) -> Result<Survey> {
        if !self.is_authority() {
            let logs = self.logs_by_client().await?;
            let ledger = self.member_ledger()?;
            return Ok(Survey { ledger, standing: Standing::default(), logs, is_authority: false });
        }
        let (ledger, mut standing) = self.compare(topic).await?;
        let logs = match &standing.away {
            None => self.lookout.logs(&ledger, topic).await.map(Log::by_topic),
            // A relay shows the authority its logs, and not its chains.
            Some(refusal) if refusal.kind() == ErrorKind::Denied => self.logs_by_client().await,
            Some(away) => Err(away.clone()),
        };
        let logs = match logs {
            Ok(logs) => logs,
            Err(cause) if cause.kind() == ErrorKind::Tampered => return Err(cause),
            Err(away) => {
                standing.away = Some(away);
                BTreeMap::new()
            }
        };
        Ok(Survey { ledger, standing, logs, is_authority: true })
    }

    async fn logs_by_client(&self) -> Result<BTreeMap<String, Log>> {
        let mut logs = BTreeMap::new();
        for it in self.client()?.topics().await? {
            logs.insert(
                it.name,
                Log {
                    seqs: it.seqs,
                    messages: it.messages,
                    lost: it.lost,
                    bytes: it.bytes,
                    upload_bytes: it.upload_bytes,
                    key_bytes: it.key_bytes,
                    deliveries: it.deliveries,
                    links: LinkReport { trouble: it.trouble, status: it.links },
                },
            );
        }
        Ok(logs)
    }

    async fn details(&self, survey: &Survey, name: &Name) -> Result<TopicDetails> {
        let Some((topic, log)) = survey.topics().find(|(topic, _)| topic.name == *name) else {
            return Err(if self.is_authority() {
                unknown("topic", name, "topic list")
            } else {
                denied(name, "use")
            });
        };
        let info = TopicInfo::new(&survey.ledger, topic, log, now())?;
        let mut details = TopicDetails { info, publishers_behind: None, relays_behind: None, access: None };
        if self.is_authority()
            && survey.standing.away.is_none()
            && let Err(cause) = self.ask_reach(&survey.ledger, topic, &mut details).await
        {
            self.observer.warn(Warning::ReachUnknown(cause));
        }
        if self.is_authority() {
            details.access =
                Some(self.access(survey, topic, details.relays_behind.clone().unwrap_or_default())?);
        }
        Ok(details)
    }

    fn access(
        &self,
        survey: &Survey,
        topic: &Topic,
        relays_behind: Vec<LaggingRelay>,
    ) -> Result<Vec<Access>> {
        let Survey { ledger, standing, .. } = survey;
        let mut history = History::default();
        history.read(&self.home, ledger)?;
        let mut in_force = InForce::default();
        in_force.note_relays(relays_behind, standing);
        in_force.note_chains(ledger, standing);
        let unconfirmed = in_force.unconfirmed(ledger, &history).remove(&topic.chain()).unwrap_or_default();
        Ok(AccessFacts::new(ledger, &history, topic, &unconfirmed).all())
    }

    async fn ask_reach(&self, ledger: &Ledger, topic: &Topic, details: &mut TopicDetails) -> Result<()> {
        let publishers = self.lookout.publishers_behind(ledger, topic).await?;
        details.relays_behind = Some(self.lookout.lagging_relays(ledger).await?);
        details.publishers_behind = Some(publishers);
        Ok(())
    }

    pub(super) async fn waiting_requests(
        &self,
        ledger: &Ledger,
        standing: &Standing,
    ) -> Result<Vec<RequestInfo>> {
        if let Some(away) = &standing.away {
            return Err(away.clone());
        }
        Ok(self.lookout.requests(ledger).await?.into_iter().map(RequestInfo::waiting).collect())
    }

    pub(super) async fn own_requests(&self) -> Result<Vec<RequestInfo>> {
        RequestInfo::own(self.client()?, &self.home.identity.id()).await
    }
}

impl fmt::Debug for Viewer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Viewer")
            .field("home", &self.home)
            .field("broker", &self.broker)
            .finish_non_exhaustive()
    }
}

impl Survey {
    fn topics(&self) -> impl Iterator<Item = (&Arc<Topic>, Option<&Log>)> {
        let topics = self.ledger.topics().map(|topic| (topic, self.logs.get(&*topic.name)));
        // A member's home also remembers topics on which its grant has ended.
        topics.filter(|(_, log)| self.is_authority || log.is_some())
    }

    pub fn topic_infos(&self) -> Result<Vec<TopicInfo>> {
        self.topics().map(|(topic, log)| TopicInfo::new(&self.ledger, topic, log, now())).collect()
    }

    fn links(&self) -> Result<Vec<LinkInfo>> {
        let mut links = Vec::new();
        for (topic, log) in self.topics() {
            links.extend(LinkInfo::of(&self.ledger, topic, log.map(|log| &log.links))?);
        }
        Ok(links)
    }
}
