//! A member's home and its connection to the zone.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use tokio::runtime;
use veilbus_envelope::{
    Error, Name, Result, error,
    identity::{Identity, Role},
    ledger::Ledger,
    passphrase::Passphrase,
    random::SystemRng,
    statement::ChainId,
    zone::{Address, ZoneFile},
};
use veilbus_home::{CARD, Home, files, lock, member_db::MemberDb, now, unlock};
use veilbus_transport::{Connection, Dialer, Traffic, Wanted};

use crate::retry::{Link, Retrier};

/// One member of one zone. Clones share a connection, which is made when it is first needed.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) identity: Arc<Identity>,
    database: Arc<Mutex<MemberDb>>,
    pub(crate) link: Link,
    /// The last runtime that was dropped while a publisher could reach no broker, and that failure.
    pub(crate) outage_at_shutdown: Arc<Mutex<Option<(runtime::Id, Error)>>>,
    pub(crate) broker: Option<Address>,
    is_offline: bool,
    pub(crate) timeout: Duration,
}

impl Client {
    /// Makes a new home with new keys, for the zone whose `zone.pub` has this text. It needs no network.
    ///
    /// The member can do nothing until the authority has added the `card.pub` that this writes there, or
    /// until [`Self::redeem`] has succeeded.
    pub fn join(home: impl AsRef<Path>, zone_text: &str, name: &str) -> Result<Self> {
        Self::make(home.as_ref(), zone_text, name, unlock::known())
    }

    /// Like [`Self::join`], with the keys locked by a passphrase.
    pub fn join_locked(
        home: impl AsRef<Path>,
        zone_text: &str,
        name: &str,
        passphrase: &str,
    ) -> Result<Self> {
        Self::make(home.as_ref(), zone_text, name, Some(Passphrase::new(passphrase)?))
    }

    fn make(home: &Path, zone_text: &str, name: &str, passphrase: Option<Passphrase>) -> Result<Self> {
        let (zone, _) = ZoneFile::from_text(zone_text)?;
        let identity = Identity::member(name.parse()?, &zone.key, &mut SystemRng);
        let home = Home::create(home, identity, passphrase.as_ref(), |home| {
            MemberDb::open(home)?.save(&zone.entries())?;
            files::write_public(&home.path.join(CARD), &home.identity.card_text())
        })?;
        Self::from_home(home)
    }

    /// Opens a member's home, or the authority's. Several processes may have the same one open.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        Self::from_home(Home::open(home.as_ref())?)
    }

    /// Like [`Self::open`], for a home that has a passphrase. A wrong one is [`Denied`](crate::ErrorKind::Denied).
    pub fn open_locked(home: impl AsRef<Path>, passphrase: &str) -> Result<Self> {
        Self::from_home(Home::open_with(home.as_ref(), Some(&Passphrase::new(passphrase)?))?)
    }

    #[doc(hidden)]
    pub fn from_home(mut home: Home) -> Result<Self> {
        if home.identity.role() != Role::Authority {
            home = home.require(Role::Member)?;
        }
        Ok(Self {
            database: Arc::new(Mutex::new(MemberDb::open(&home)?)),
            identity: home.identity,
            link: Link::default(),
            outage_at_shutdown: Arc::default(),
            broker: None,
            is_offline: false,
            timeout: Duration::from_secs(30),
        })
    }

    /// Uses the broker at `HOST:PORT` in place of the zone's addresses. It must still be one of the zone's.
    pub fn with_broker(self, address: &str) -> Result<Self> {
        Ok(Self { broker: Some(address.parse()?), outage_at_shutdown: Arc::default(), ..self.disconnected() })
    }

    /// The same member, with a connection of its own.
    #[doc(hidden)]
    #[must_use]
    pub fn disconnected(self) -> Self {
        Self { link: Link::default(), ..self }
    }

    /// What has moved on the connections of this client and its clones.
    #[doc(hidden)]
    pub fn traffic(&self) -> &Traffic {
        &self.link.traffic
    }

    /// Sets how long to go on trying without progress; 30 seconds unless set. A transfer that is moving makes
    /// progress, however slowly. A subscription that follows its topic tries for ever.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Never calls a broker, so that sealing and opening use just what the home has.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { is_offline: true, ..self }
    }

    /// The member's name.
    pub fn name(&self) -> &str {
        self.identity.name()
    }

    pub(crate) fn database(&self) -> MutexGuard<'_, MemberDb> {
        lock(&self.database)
    }

    /// The database as the state machines use it, which is locked for one of their calls at a time.
    pub(crate) fn storage(&self) -> &Mutex<MemberDb> {
        &self.database
    }

    pub(crate) fn retrier(&self, for_ever: bool) -> Retrier {
        Retrier::new((!for_ever).then_some(self.timeout), self.link.clone())
    }

    /// For work that is not worth waiting for a broker that is silent.
    pub(crate) fn hasty_retrier(&self) -> Retrier {
        Retrier::new(Some(Duration::ZERO), self.link.clone())
    }

    /// A new connection in the name of `identity`.
    pub(crate) async fn dial(&self, identity: &Arc<Identity>, wanted: Wanted) -> Result<Connection> {
        let ledger = self.database().ledger(&[ChainId::Zone])?;
        let addresses = ledger.zone().addresses_or(self.broker.as_ref());
        Dialer::new(identity, None, &ledger, self.link.traffic.clone()).dial(addresses, wanted).await
    }

    pub(crate) async fn connection(&self) -> Result<Connection> {
        self.connect(Wanted::Any).await
    }

    async fn connect(&self, wanted: Wanted) -> Result<Connection> {
        if self.is_offline {
            return Err(error!(Unavailable, "the client is offline"));
        }
        let known = lock(&self.link.connection).clone();
        if let Some(known) = known
            && (wanted == Wanted::Any || !known.is_relay)
        {
            return Ok(known);
        }
        let connection = self.dial(&self.identity, wanted).await?;
        let (caught_up, skew) =
            tokio::join!(self.catch_up(&connection, ChainId::Zone), connection.clock_skew(now));
        caught_up?;
        if let Some((skew, way)) = skew {
            tracing::warn!(
                "this machine's clock is {} {way} the broker's; messages are dated, and epochs expire, by this one",
                veilbus_home::show_roughly(skew)
            );
        }
        Ok(lock(&self.link.connection).insert(connection).clone())
    }

    /// A connection, and the zone's and the topic's chains as far as this home or its broker knows them. A
    /// linked topic also has a chain in each zone that it comes through.
    pub(crate) async fn topic(&self, topic: &Name) -> Result<(Connection, Ledger)> {
        self.topic_at(topic, Wanted::Any).await
    }

    pub(crate) async fn topic_at(&self, name: &Name, wanted: Wanted) -> Result<(Connection, Ledger)> {
        let connection = self.connect(wanted).await?;
        let mut ledger = self.catch_up(&connection, ChainId::Topic(name.clone())).await?;
        let upstream_chains = match ledger.topic(name) {
            Some(topic) => topic.upstream_chains().collect(),
            None => Vec::new(),
        };
        for chain in upstream_chains {
            let newest = self.database().newest(&ledger, &chain)?;
            self.learn(&connection, &mut ledger, &chain, newest).await?;
        }
        Ok((connection, ledger))
    }

    async fn catch_up(&self, connection: &Connection, chain: ChainId) -> Result<Ledger> {
        let (mut ledger, newest) = self.database().ledger_and_newest(&chain)?;
        self.learn(connection, &mut ledger, &chain, newest).await?;
        ledger.zone().check_not_removed(&connection.broker)?;
        Ok(ledger)
    }

    async fn learn(
        &self,
        from: &Connection,
        ledger: &mut Ledger,
        chain: &ChainId,
        newest: Option<Bytes>,
    ) -> Result<()> {
        let mut entries = Vec::new();
        from.catch_up(ledger, chain, newest, &mut entries).await?;
        self.database().save(&entries)
    }
}
