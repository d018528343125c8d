//! Putting saved changes in force, over the network or through a file.

use std::{
    fs,
    io::BufWriter,
    path::{Path, PathBuf},
};

use veilbus_envelope::{Context, Error, Name, Result, codec, error, generation::RestoreReport};
use veilbus_home::{
    files::{SECRET_MODE, unreadable},
    outfile::Outfile,
};
use veilbus_wire::bundle;

use crate::{
    Authority, Outcome, Pending, WaitingLink, Warning,
    home::{self, Exported, OpenHome, await_other_pushes},
    text::unknown,
    workflow::Workflow,
};

/// What a sync file holds. Unless something is set it is for the zone's broker, and has every statement and the keys
/// of the epochs of which that broker may have messages.
#[derive(Clone, Debug, Default)]
pub struct SyncFileOptions {
    member: Option<String>,
    /// Topics, each with the first epoch whose keys are wanted in any case.
    keys_from: Vec<(String, u64)>,
    restore_report: Option<PathBuf>,
}

/// A sync file that has been written.
#[derive(Clone, Debug)]
#[must_use = "the file may lack keys; look at `missing_keys`"]
#[non_exhaustive]
pub struct SyncFile {
    /// For each topic whose keys could not be issued, the cause. The file has everything else.
    pub missing_keys: Vec<Error>,
}

impl SyncFileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes just what this member needs to seal and open with no broker.
    #[must_use]
    pub fn member(self, member: impl Into<String>) -> Self {
        Self { member: Some(member.into()), ..self }
    }

    /// Adds a topic's keys from this epoch on, when the broker has asked for them.
    #[must_use]
    pub fn keys_from(mut self, topic: impl Into<String>, epoch: u64) -> Self {
        self.keys_from.push((topic.into(), epoch));
        self
    }

    /// First signs the new generations that a restored broker has asked for in this file.
    #[must_use]
    pub fn restore_report(self, file: impl Into<PathBuf>) -> Self {
        Self { restore_report: Some(file.into()), ..self }
    }
}

impl Authority {
    /// Puts every saved change in force at the main broker. Unlike [`Self::sync`] it signs no statement and waits
    /// for no relay, so a program can call it unattended whenever the broker is back. It also answers the requests
    /// for what their senders have.
    pub async fn push(&self) -> Result<Outcome> {
        await_other_pushes(&self.home).await?;
        let mut workflow = self.begin().await?;
        let status = workflow.put_in_force().await;
        if status.is_ok() {
            let connection = workflow.connection?;
            let met = home::unattended(workflow.home.ledger(), &connection).await?.met;
            if !met.is_empty() {
                home::answer(&connection, met, None).await?;
            }
        }
        Ok(Outcome::new(false, status, vec!["the main broker has every change".into()]))
    }

    /// Puts every saved change in force. It also does one round of a key server's work: it upgrades topics, confirms
    /// epochs, lets invitees in, re-keys links and acts on strikes.
    ///
    /// If the broker says that it was restored, this signs a new generation of each log, and tells of it with
    /// [`Warning::NewGeneration`].
    pub async fn sync(&self) -> Result<Outcome> {
        let mut workflow = self.begin().await?;
        self.renew(&mut workflow).await?;
        let done = vec!["every change is in force".into()];
        let mut pushed = workflow.push().await;
        if pushed.is_ok()
            && let Some(report) = workflow.restore_report().await?
        {
            self.accept_restore(&mut workflow.home, &report)?;
            pushed = workflow.push().await;
        }
        if let Err(cause) = pushed {
            return Ok(Outcome::new(workflow.home.has_signed(), Err(Pending::NotPushed(cause)), done));
        }
        let connection = workflow.connection.clone()?;
        let settled = workflow.home.settle(&connection, &[]).await;
        let changed = workflow.home.has_signed();
        let settled = settled.map(|events| self.observer.tell_all(events));
        if let Err(cause) = workflow.home.check_all_in_force() {
            return Ok(Outcome::new(changed, Err(Pending::HeldUp(cause)), done));
        }
        settled?;
        let status = workflow.await_relays().await;
        let waiting_links = WaitingLink::find(workflow.home.ledger(), |_| true);
        Ok(Outcome { waiting_links, ..Outcome::new(changed, status, done) })
    }

    /// Writes the changes to a file, to carry across an air gap. A file for the broker holds re-encryption keys, so
    /// guard it like the broker's home.
    pub async fn write_sync_file(
        &self,
        file: impl AsRef<Path>,
        options: SyncFileOptions,
    ) -> Result<SyncFile> {
        let file = file.as_ref();
        if options.member.is_some() && !options.keys_from.is_empty() {
            return Err(error!(Invalid, "only a file for the broker takes the keys of further epochs"));
        }
        let out = BufWriter::new(Outfile::replacing(file, SECRET_MODE, bundle::is_bundle)?);
        if let Some(report) = &options.restore_report {
            self.accept_restore_file(report)?;
        }
        let Exported { out, unissued } = match &options.member {
            Some(member) => self.export_for_member(out, member.parse()?).await?,
            None => self.export_for_broker(out, &options.keys_from).await?,
        };
        let written = out.into_inner().map_err(|cause| cause.into_error());
        written.context(format_args!("cannot write {}", file.display()))?.finish()?;
        Ok(SyncFile { missing_keys: unissued })
    }

    async fn export_for_member(
        &self,
        out: BufWriter<Outfile>,
        member: Name,
    ) -> Result<Exported<BufWriter<Outfile>>> {
        // A member who is ahead of the broker takes it for rolled back, so the broker hears first.
        let mut workflow = self.begin().await?;
        self.renew(&mut workflow).await?;
        if let Err(cause) = workflow.push().await.and_then(|()| workflow.home.check_all_in_force()) {
            self.observer.warn(Warning::BrokerBehindMember { member: member.clone(), cause });
        }
        workflow.home.export_for(&member, out)
    }

    async fn export_for_broker(
        &self,
        out: BufWriter<Outfile>,
        keys_from: &[(String, u64)],
    ) -> Result<Exported<BufWriter<Outfile>>> {
        let mut home = self.open_home(None)?;
        // A broker in reach says which epochs it needs. Across an air gap, the home goes by what it has sent.
        let mut epochs = self.lookout().live_epochs(&mut home).await.unwrap_or_default();
        for cause in home.outdated().into_values() {
            self.observer.warn(Warning::Outdated(cause));
        }
        self.refresh_topics(&mut home)?;
        for (name, first) in keys_from {
            let topic = home.ledger().topic(name).ok_or_else(|| unknown("topic", name, "topic list"))?;
            epochs.entry(topic.name.clone()).or_default().extend(*first..topic.epoch());
        }
        home.export(out, &epochs)
    }

    fn accept_restore_file(&self, file: &Path) -> Result<()> {
        let bytes = fs::read(file).map_err(|cause| unreadable(file, cause))?;
        let report: RestoreReport = codec::decode(&bytes)
            .map_err(|_| error!(Invalid, "{} is no restore report of a broker", file.display()))?;
        let mut home = self.open_home(None)?;
        // A report that has been answered is out of date, and would give up the messages of newer topics.
        if home.ledger().zone().restores.contains_key(&report.restore) {
            return Ok(());
        }
        self.accept_restore(&mut home, &report)
    }

    fn accept_restore(&self, home: &mut OpenHome, report: &RestoreReport) -> Result<()> {
        let (events, _) = home.commit(|draft| draft.accept_restore(report))?;
        self.observer.tell_all(events);
        Ok(())
    }

    /// Refreshes the topics, after learning of any confirmation that only the broker has.
    async fn renew(&self, workflow: &mut Workflow<'_>) -> Result<()> {
        if let Ok(connection) = &workflow.connection {
            // A failure must not hold up the push that follows, which meets it again.
            drop(workflow.home.exchange_confirmations(connection).await);
        }
        self.refresh_topics(&mut workflow.home)
    }

    fn refresh_topics(&self, home: &mut OpenHome) -> Result<()> {
        let (events, _) = home.commit(|draft| draft.refresh_topics())?;
        self.observer.tell_all(events);
        Ok(())
    }
}
