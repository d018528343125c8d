//! The handle, and its calls by subject.

mod aggregate;
mod brokers;
mod grants;
mod invitations;
mod links;
mod members;
mod requests;
mod sync;
mod topic_options;
mod topics;

use std::{
    borrow::Borrow,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use tokio::sync::watch;
use veilbus_envelope::{
    Error, Name, Result, error,
    identity::{Card, Role},
    passphrase::Passphrase,
    statement::ChainId,
    zone::Address,
};
use veilbus_home::{Home, ZONE, files::SECRET_MODE, outfile::Outfile, unlock};
use zeroize::Zeroizing;

pub use self::{
    aggregate::Aggregate,
    brokers::{BrokerOptions, NewBroker},
    grants::GrantOptions,
    invitations::{Invitation, InviteGrant, InviteOptions},
    links::{LinkFile, LinkOffer},
    requests::Selection,
    sync::{SyncFile, SyncFileOptions},
    topic_options::{Lock, Retention, TopicChanges, TopicOptions},
};
use crate::{
    Event, Viewer,
    draft::Draft,
    event::Observer,
    files::{read_file, unusable},
    home::OpenHome,
    lookout::Lookout,
    workflow::Workflow,
};

const BACKUP_BYTES_MAX: u64 = 4 << 30;

/// A zone's authority: it decides who may publish and read, signs that, and issues the keys.
///
/// Each call that changes something catches up with the broker, saves the change in the home, pushes it, and returns
/// an [`Outcome`](crate::Outcome). A broker that is away therefore delays a change and never loses it. Nothing stays
/// open between calls, so any number of handles, commands and key servers can share one home.
///
/// Signing and storing are done on the calling task, and can take from milliseconds to seconds.
#[derive(Clone)]
pub struct Authority {
    pub(crate) home: Home,
    pub(crate) broker: Option<Address>,
    pub(crate) observer: Observer,
    /// Holds a cause while no change should wait for the broker.
    pub(crate) absence: Option<watch::Receiver<Option<Error>>>,
    /// The passphrase that the home was opened with, which also locks its backups.
    passphrase: Option<Passphrase>,
}

/// A backup that has been written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Backup {
    /// Whether it has a passphrase. If it has none, whoever reads it owns the zone.
    pub is_locked: bool,
}

impl Authority {
    /// Founds a zone whose broker will be at these `HOST:PORT` addresses, and makes its home. It needs no network.
    pub fn found(home: impl AsRef<Path>, zone: &str, addresses: &[&str]) -> Result<Self> {
        Self::found_with(home.as_ref(), zone, addresses, unlock::known())
    }

    /// Like [`Self::found`], with the keys locked by a passphrase.
    pub fn found_locked(
        home: impl AsRef<Path>,
        zone: &str,
        addresses: &[&str],
        passphrase: &str,
    ) -> Result<Self> {
        Self::found_with(home.as_ref(), zone, addresses, Some(Passphrase::new(passphrase)?))
    }

    fn found_with(
        home: &Path,
        zone: &str,
        addresses: &[&str],
        passphrase: Option<Passphrase>,
    ) -> Result<Self> {
        if addresses.is_empty() {
            return Err(error!(Invalid, "a zone needs an address at which members will find its broker"));
        }
        let home = OpenHome::found(home, zone.parse()?, &parse_all(addresses)?, passphrase.as_ref())?;
        Self::new(home, passphrase)
    }

    /// Opens the authority's home.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        Self::new(Home::open(home.as_ref())?, None)
    }

    /// Like [`Self::open`], for a home that has a passphrase. A wrong one is [`Denied`](crate::ErrorKind::Denied).
    pub fn open_locked(home: impl AsRef<Path>, passphrase: &str) -> Result<Self> {
        let passphrase = Passphrase::new(passphrase)?;
        Self::new(Home::open_with(home.as_ref(), Some(&passphrase))?, Some(passphrase))
    }

    #[doc(hidden)]
    pub fn from_home(home: Home) -> Result<Self> {
        Self::new(home, None)
    }

    /// Makes a new home from a backup. Call [`Self::catch_up`] before any change, or the zone's history may fork.
    pub fn restore(home: impl AsRef<Path>, backup: impl AsRef<Path>) -> Result<Self> {
        Self::restore_with(home.as_ref(), backup.as_ref(), None)
    }

    /// Like [`Self::restore`], for a backup that has a passphrase. The new home has the same one.
    pub fn restore_locked(
        home: impl AsRef<Path>,
        backup: impl AsRef<Path>,
        passphrase: &str,
    ) -> Result<Self> {
        Self::restore_with(home.as_ref(), backup.as_ref(), Some(Passphrase::new(passphrase)?))
    }

    fn restore_with(home: &Path, backup: &Path, passphrase: Option<Passphrase>) -> Result<Self> {
        let bytes = Zeroizing::new(read_file(backup, "backup", BACKUP_BYTES_MAX)?);
        let home =
            OpenHome::restore(home, &bytes, passphrase.as_ref()).map_err(|cause| unusable(backup, cause))?;
        Self::new(home, passphrase)
    }

    fn new(home: Home, passphrase: Option<Passphrase>) -> Result<Self> {
        Ok(Self {
            home: home.require(Role::Authority)?,
            broker: None,
            observer: Observer::default(),
            absence: None,
            passphrase,
        })
    }

    /// Uses the broker at `HOST:PORT` in place of the zone's addresses. It must still be one of the zone's.
    pub fn with_broker(self, address: &str) -> Result<Self> {
        Ok(Self { broker: Some(address.parse()?), ..self })
    }

    /// Hands warnings and other events to `observe` as they happen. Without this they are logged through `tracing`.
    #[must_use]
    pub fn on_event(self, observe: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(observe), ..self }
    }

    /// For a program that watches the broker itself. Once `absence` holds a cause, a change stops waiting for a
    /// connection, and is saved as pending.
    #[doc(hidden)]
    #[must_use]
    pub fn unless_absent(self, absence: watch::Receiver<Option<Error>>) -> Self {
        Self { absence: Some(absence), ..self }
    }

    /// The zone's name.
    pub fn zone(&self) -> &str {
        self.home.identity.name()
    }

    /// The 64 hexadecimal digits by which others check that a file is this zone's.
    pub fn fingerprint(&self) -> String {
        self.home.identity.id().to_string()
    }

    /// The path of `zone.pub`, with which members join.
    pub fn zone_file(&self) -> PathBuf {
        self.home.path.join(ZONE)
    }

    /// Lists the zone's members, topics, links and more, through the same broker.
    pub fn viewer(&self) -> Viewer {
        Viewer::new(self.home.clone(), self.broker.clone(), self.observer.clone())
    }

    /// Writes the keys, secrets and statements to one new file. It has the passphrase that the home was opened with.
    ///
    /// A backup lacks the secrets of later epochs, so make another after each change that starts one.
    pub fn backup(&self, file: impl AsRef<Path>) -> Result<Backup> {
        let outfile = Outfile::new(file.as_ref(), SECRET_MODE)?;
        let passphrase = self.passphrase.clone().or_else(unlock::known);
        if passphrase.is_none() && self.home.is_locked()? {
            return Err(error!(
                Invalid,
                "the home has a passphrase, and this handle lacks it to lock the backup"
            ));
        }
        outfile.finish_with(&self.open_home(None)?.backup(passphrase.as_ref())?)?;
        Ok(Backup { is_locked: passphrase.is_some() })
    }

    /// Takes from the broker the statements that this home lacks, as one restored from a backup does. If the broker
    /// cannot be asked, it returns why.
    pub async fn catch_up(&self) -> Result<Option<Error>> {
        let workflow = self.begin().await?;
        match workflow.home.outdated().into_values().next() {
            Some(cause) => Err(cause),
            None => Ok(workflow.connection.err()),
        }
    }

    /// Saves a change without any broker, for tests that need many statements at once.
    #[doc(hidden)]
    pub fn commit(&self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Result<()> {
        self.open_home(None)?.commit(change).map(drop)
    }

    pub(crate) fn open_home(&self, topic: Option<&Name>) -> Result<OpenHome> {
        OpenHome::open_for(self.home.clone(), self.observer.clone(), topic)
    }

    pub(crate) fn lookout(&self) -> Lookout {
        Lookout::new(self.home.identity.clone(), self.broker.clone())
    }

    /// Begins a change that may touch any chain.
    async fn begin(&self) -> Result<Workflow<'_>> {
        Ok(Workflow::begin(self, self.open_home(None)?).await)
    }

    /// Begins a change to one topic, which costs the same however many others there are.
    async fn begin_topic(&self, topic: &Name) -> Result<Workflow<'_>> {
        let workflow = Workflow::begin(self, self.open_home(Some(topic))?).await;
        // Nothing short of the authority's own signature may stop it, or a broker could veto a revocation.
        match workflow.home.outdated().remove(&ChainId::Topic(topic.clone())) {
            Some(cause) => Err(cause),
            None => Ok(workflow),
        }
    }

    /// Begins a change to the roster alone, which may name these `topics` and add these `cards`.
    async fn begin_roster(&self, topics: &[Name], cards: &[Card]) -> Result<Workflow<'_>> {
        let home = OpenHome::open_roster(self.home.clone(), self.observer.clone(), topics, cards)?;
        Ok(Workflow::begin(self, home).await)
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority")
            .field("home", &self.home)
            .field("broker", &self.broker)
            .finish_non_exhaustive()
    }
}

fn parse_all<T: FromStr<Err = Error>>(texts: &[impl Borrow<str>]) -> Result<Vec<T>> {
    texts.iter().map(|text| text.borrow().parse()).collect()
}

/// Reads a team's name, with or without its `@`.
fn parse_team(text: &str) -> Result<Name> {
    text.strip_prefix('@').unwrap_or(text).parse()
}

/// Refuses an empty list, for which a call would report success and do nothing.
fn require_any<T>(list: &[T], noun: &str) -> Result<()> {
    if list.is_empty() { Err(error!(Invalid, "name at least one {noun}")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use tempfile::TempDir;
    use tokio::net::TcpSocket;
    use veilbus_client::Client;
    use veilbus_envelope::ErrorKind;

    use super::*;
    use crate::{AuditEvent, AuditFilter, History, Pending, Rights, Status, Warning, read_card};

    /// An address that refuses connections for as long as the socket lives.
    fn absent_broker() -> (TcpSocket, String) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        (socket, address)
    }

    /// Adds bob and the compact topic `t`, and lets him read it.
    async fn set_up(authority: Authority, bob: PathBuf) -> Result<Vec<Status>> {
        Client::join(&bob, &std::fs::read_to_string(authority.zone_file()).unwrap(), "bob")?;
        Ok(vec![
            authority.add_members(&[read_card(bob.join("card.pub"))?]).await?.status,
            authority.create_topic("t", TopicOptions::new().lock(Lock::Compact)).await?.status,
            authority.grant("t", &["bob"], GrantOptions::new().subscribe(true)).await?.status,
        ])
    }

    #[tokio::test]
    async fn without_a_broker_changes_are_saved_and_pending_and_listings_say_so() -> Result<()> {
        let folder = TempDir::new().unwrap();
        let (_socket, address) = absent_broker();
        let events = Arc::new(Mutex::new(Vec::new()));
        let seen = events.clone();
        let authority = Authority::found(folder.path().join("hq"), "plant", &[&address])?
            .on_event(move |event| seen.lock().unwrap().push(event));
        for status in tokio::spawn(set_up(authority.clone(), folder.path().join("bob"))).await.unwrap()? {
            assert!(matches!(status, Status::Pending(Pending::NotPushed(_))), "{status:?}");
        }

        let narrower = GrantOptions::new().subscribe(true).history(History::None);
        let repeat = authority.grant("t", &["bob"], narrower).await?;
        assert!(!repeat.changed);
        assert_eq!(
            *events.lock().unwrap(),
            [Event::Warning(Warning::KeepsHistory { member: "bob".parse()? })]
        );

        let revoked = authority.revoke("t", &["bob"], Rights::BOTH).await?;
        assert!(revoked.changed);
        assert_eq!(revoked.in_force().unwrap_err().kind(), ErrorKind::Failed);
        assert!(revoked.summary()[0].contains("not yet in force"), "{:?}", revoked.summary());

        let audit = authority.viewer().audit(AuditFilter::new().member("bob").topic("t")).await?;
        let revocation = AuditEvent::Revoke { member: "bob".into(), rights: Rights::SUBSCRIBE };
        assert_eq!(audit.value.last().unwrap().event, revocation);
        assert!(audit.standing.away.is_some());
        assert!(audit.standing.unpushed.unwrap().chains.contains(&"topic/t".to_owned()));
        Ok(())
    }

    #[tokio::test]
    async fn a_call_that_names_nobody_or_no_right_is_refused() -> Result<()> {
        let folder = TempDir::new().unwrap();
        let (_socket, address) = absent_broker();
        let authority = Authority::found(folder.path().join("hq"), "plant", &[&address])?;
        set_up(authority.clone(), folder.path().join("bob")).await?;
        for refused in [
            authority.revoke("t", &[], Rights::BOTH).await,
            authority.revoke("t", &["bob"], Rights::default()).await,
            authority.grant("t", &["bob"], GrantOptions::new()).await,
            authority.grant("t", &["bob"], GrantOptions::new().publish(true).policy("true")).await,
            authority.grant("t", &["bob"], GrantOptions::new().subscribe(true).publishers(&[])).await,
            authority.remove_members(&[]).await,
        ] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
        }
        Ok(())
    }

    #[test]
    fn the_backup_of_a_locked_home_is_locked() -> Result<()> {
        let folder = TempDir::new().unwrap();
        let path = |name: &str| folder.path().join(name);
        let authority = Authority::found_locked(path("hq"), "plant", &["127.0.0.1:7420"], "sesame")?;
        assert!(authority.backup(path("backup"))?.is_locked);
        assert_eq!(Authority::restore(path("thief"), path("backup")).unwrap_err().kind(), ErrorKind::Denied);

        let restored = Authority::restore_locked(path("heir"), path("backup"), "sesame")?;
        assert_eq!(restored.fingerprint(), authority.fingerprint());
        assert_eq!(Authority::open(path("heir")).unwrap_err().kind(), ErrorKind::Denied);
        Ok(())
    }

    /// The compiler checks this function, and nothing calls it: a server must be able to spawn each call.
    #[expect(dead_code)]
    fn every_call_can_be_spawned(authority: Authority, card: Card, offer: LinkOffer, file: LinkFile) {
        tokio::spawn(async move {
            let viewer = authority.viewer();
            drop(authority.replace_member("", &card).await);
            drop(authority.remove_members(&[]).await);
            drop(authority.add_to_team("", &[]).await);
            drop(authority.remove_from_team("", &[]).await);
            drop(authority.delete_team("").await);
            drop(authority.change_topic("", TopicChanges::new()).await);
            drop(authority.rotate("").await);
            drop(authority.delete_topic("").await);
            drop(authority.delete_topic_if("", 1).await);
            drop(authority.first_epoch("").await);
            drop(authority.revoke("", &[], Rights::BOTH).await);
            drop(authority.grant_self("").await);
            drop(authority.ensure_reader("").await);
            drop(authority.invite(InviteOptions::new()).await);
            drop(authority.withdraw_invitation("").await);
            drop(authority.approve(Selection::all(), crate::Terms::new()).await);
            drop(authority.deny(Selection::all(), "").await);
            drop(authority.add_broker("", BrokerOptions::new()).await);
            drop(authority.remove_broker("").await);
            drop(authority.add_address("").await);
            drop(authority.remove_address("").await);
            drop(authority.offer_link("", "", "").await);
            drop(authority.accept_link(&offer, History::All, "").await);
            drop(authority.import_link(&file).await);
            drop(authority.remove_link("", None).await);
            drop(authority.sync().await);
            drop(authority.push().await);
            drop(authority.catch_up().await);
            drop(authority.write_sync_file("", SyncFileOptions::new()).await);
            drop(authority.key_server().run(async {}).await);
            drop(viewer.members().await);
            drop(viewer.invitations().await);
            drop(viewer.topics().await);
            drop(viewer.topic("").await);
            drop(viewer.links().await);
            drop(viewer.requests().await);
            drop(viewer.audit(AuditFilter::new()).await);
            drop(viewer.overview().await);
        });
    }
}
