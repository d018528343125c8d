//! The admin SDK as jobs. Each job ends with the call's value and the texts of its warnings.

use std::{
    mem,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use pyo3::prelude::*;
use serde::Serialize;
use tokio::{runtime::Handle, sync::oneshot, task::spawn_blocking};
use veilbus::options;
use veilbus_authority::{
    self as sdk, AuditFilter, Event, GrantOptions, History, LinkFile, LinkOffer, Listing, Outcome,
    RequestInfo, Rights, Selection, SyncFileOptions, Terms, Warning, check_fingerprint, read_card,
};
use veilbus_envelope::{Context, Result, error, zone::ZoneFile};
use veilbus_home::lock;
use zeroize::Zeroizing;

use crate::{
    engine::Engine,
    errors::{invalid, raise},
    fork::during_authority_call,
    job::{Job, Value},
};

/// How to reach an authority's home and its broker. Each call opens the home afresh, so a fork inherits nothing open.
#[pyclass(frozen, module = "veilbus._native")]
#[derive(Clone)]
pub struct Authority {
    home: PathBuf,
    passphrase: Option<Zeroizing<String>>,
    broker: Option<String>,
}

/// What a reader gets: its history, its policy and its fields.
#[derive(FromPyObject)]
struct ReaderTerms(Option<String>, Option<String>, Option<Vec<String>>);

/// Which requests are meant: those that are named or else all, and only those for a topic if one is given.
#[derive(FromPyObject)]
struct Requests(Option<Vec<String>>, Option<String>);

/// The warnings of one call.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

#[pymethods]
impl Authority {
    #[new]
    fn new(home: PathBuf, passphrase: Option<String>, broker: Option<String>) -> Self {
        Self { home, passphrase: passphrase.map(Zeroizing::new), broker }
    }

    fn found(&self, py: Python, zone: String, addresses: Vec<String>) -> PyResult<Job> {
        let Self { home, passphrase, .. } = self.clone();
        spawn(py, async move |_| {
            let addresses = strs(&addresses);
            match passphrase {
                Some(passphrase) => sdk::Authority::found_locked(home, &zone, &addresses, &passphrase)?,
                None => sdk::Authority::found(home, &zone, &addresses)?,
            };
            Ok(())
        })
    }

    fn add_broker(&self, py: Python, folder: PathBuf, flags: Vec<String>) -> PyResult<Job> {
        let options = options::new_broker(flags).map_err(raise)?;
        self.call(py, async move |hq, _| hq.add_broker(folder, options).await.map(drop))
    }

    fn remove_broker(&self, py: Python, name: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.remove_broker(&name).await)
    }

    fn add_address(&self, py: Python, address: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.add_address(&address).await)
    }

    fn remove_address(&self, py: Python, address: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.remove_address(&address).await)
    }

    fn add_members(&self, py: Python, cards: Vec<PathBuf>, fingerprints: Vec<String>) -> PyResult<Job> {
        if !fingerprints.is_empty() && fingerprints.len() != cards.len() {
            return Err(invalid(format!(
                "there are {} cards and {} fingerprints",
                cards.len(),
                fingerprints.len()
            )));
        }
        self.change(py, async move |hq| {
            let cards: Result<Vec<_>> =
                cards.into_iter().map(|path| checked_card(path, &fingerprints)).collect();
            hq.add_members(&cards?).await
        })
    }

    fn remove_members(&self, py: Python, members: Vec<String>) -> PyResult<Job> {
        self.change(py, async move |hq| hq.remove_members(&strs(&members)).await)
    }

    fn replace_member(
        &self,
        py: Python,
        member: String,
        card: PathBuf,
        fingerprint: Option<String>,
    ) -> PyResult<Job> {
        self.change(py, async move |hq| {
            hq.replace_member(&member, &checked_card(card, fingerprint.as_slice())?).await
        })
    }

    fn add_to_team(&self, py: Python, team: String, members: Vec<String>) -> PyResult<Job> {
        self.change(py, async move |hq| hq.add_to_team(&team, &strs(&members)).await)
    }

    fn remove_from_team(&self, py: Python, team: String, members: Vec<String>) -> PyResult<Job> {
        self.change(py, async move |hq| hq.remove_from_team(&team, &strs(&members)).await)
    }

    fn delete_team(&self, py: Python, team: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.delete_team(&team).await)
    }

    fn invite(&self, py: Python, flags: Vec<String>) -> PyResult<Job> {
        let options = options::invite(flags).map_err(raise)?;
        self.call(py, async move |hq, _| Ok(hq.invite(options).await?.in_force()?.value.token.to_string()))
    }

    fn withdraw_invitation(&self, py: Python, id: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.withdraw_invitation(&id).await)
    }

    fn create_topic(&self, py: Python, topic: String, flags: Vec<String>) -> PyResult<Job> {
        let options = options::create_topic(flags).map_err(raise)?;
        self.change(py, async move |hq| hq.create_topic(&topic, options).await)
    }

    fn change_topic(&self, py: Python, topic: String, flags: Vec<String>) -> PyResult<Job> {
        let changes = options::set_topic(flags).map_err(raise)?;
        self.change(py, async move |hq| hq.change_topic(&topic, changes).await)
    }

    fn rotate(&self, py: Python, topic: String, reissue: Vec<String>) -> PyResult<Job> {
        self.change(py, async move |hq| hq.reissue(&topic, &strs(&reissue)).await)
    }

    fn delete_topic(&self, py: Python, topic: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.delete_topic(&topic).await)
    }

    fn grant(
        &self,
        py: Python,
        topic: String,
        grantees: Vec<String>,
        rights: (bool, bool),
        publishers: Option<Vec<String>>,
        terms: ReaderTerms,
    ) -> PyResult<Job> {
        let (publish, subscribe) = rights;
        let mut options = GrantOptions::new().publish(publish).subscribe(subscribe).terms(terms.parse()?);
        if let Some(publishers) = publishers {
            options = options.publishers(&strs(&publishers));
        }
        self.change(py, async move |hq| hq.grant(&topic, &strs(&grantees), options).await)
    }

    fn revoke(
        &self,
        py: Python,
        topic: String,
        grantees: Vec<String>,
        rights: (bool, bool),
    ) -> PyResult<Job> {
        let rights = match rights {
            (false, false) => Rights::BOTH,
            (publish, subscribe) => Rights { publish, subscribe },
        };
        self.change(py, async move |hq| hq.revoke(&topic, &strs(&grantees), rights).await)
    }

    fn approve(&self, py: Python, requests: Requests, terms: ReaderTerms) -> PyResult<Job> {
        let terms = terms.parse()?;
        self.change(py, async move |hq| hq.approve(requests.into(), terms).await)
    }

    fn deny(&self, py: Python, requests: Requests, reason: String) -> PyResult<Job> {
        self.change(py, async move |hq| hq.deny(requests.into(), &reason).await)
    }

    fn offer_link(
        &self,
        py: Python,
        topic: String,
        zone_text: String,
        out: PathBuf,
        fingerprint: Option<String>,
    ) -> PyResult<Job> {
        self.call(py, async move |hq, _| {
            let (_, upstream) = ZoneFile::from_text(&zone_text)?;
            let what = format!("zone {}", upstream.zone().name());
            check_fingerprint(&what, &upstream.id().to_string(), fingerprint.as_slice())?;
            hq.offer_link(&topic, &zone_text, out).await
        })
    }

    fn accept_link(
        &self,
        py: Python,
        offer: PathBuf,
        out: PathBuf,
        fingerprint: Option<String>,
        history: Option<String>,
    ) -> PyResult<Job> {
        let history = parse_history(history)?;
        self.change(py, async move |hq| {
            let offer = LinkOffer::read(offer)?;
            check_fingerprint(
                &format!("zone {}", offer.zone()),
                &offer.fingerprint(),
                fingerprint.as_slice(),
            )?;
            hq.accept_link(&offer, history, out).await
        })
    }

    fn import_link(&self, py: Python, file: PathBuf, fingerprint: Option<String>) -> PyResult<Job> {
        self.change(py, async move |hq| {
            let file = LinkFile::read(file)?;
            let what = format!("publishers' zone {}", file.origin());
            check_fingerprint(&what, &file.origin_fingerprint(), fingerprint.as_slice())?;
            hq.import_link(&file).await
        })
    }

    fn remove_link(&self, py: Python, topic: String, zone: Option<String>) -> PyResult<Job> {
        self.change(py, async move |hq| hq.remove_link(&topic, zone.as_deref()).await)
    }

    fn sync(&self, py: Python) -> PyResult<Job> {
        self.change(py, async |hq| hq.sync().await)
    }

    fn write_sync_file(
        &self,
        py: Python,
        path: PathBuf,
        member: Option<String>,
        keys_from: Vec<(String, u64)>,
        restore_report: Option<PathBuf>,
    ) -> PyResult<Job> {
        let mut options = SyncFileOptions::new();
        if let Some(member) = member {
            options = options.member(member);
        }
        if let Some(report) = restore_report {
            options = options.restore_report(report);
        }
        for (topic, epoch) in keys_from {
            options = options.keys_from(topic, epoch);
        }
        self.call(py, async move |hq, _| {
            match hq.write_sync_file(path, options).await?.missing_keys.first() {
                Some(cause) => Err(cause.clone()),
                None => Ok(()),
            }
        })
    }

    fn backup(&self, py: Python, path: PathBuf) -> PyResult<Job> {
        self.call(py, async move |hq, _| hq.backup(path).map(drop))
    }

    fn members(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| warnings.listed(hq.viewer().members().await?))
    }

    fn teams(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| warnings.listed(hq.viewer().teams().await?))
    }

    fn brokers(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| warnings.listed(hq.viewer().brokers().await?))
    }

    fn invitations(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| warnings.listed(hq.viewer().invitations().await?))
    }

    fn topics(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| {
            let listing = hq.viewer().topics().await?;
            warnings.add(listing.value.iter().filter_map(|topic| topic.warning()));
            warnings.listed(listing)
        })
    }

    fn topic(&self, py: Python, name: String) -> PyResult<Job> {
        self.call(py, async move |hq, warnings| {
            let listing = hq.viewer().topic(&name).await?;
            warnings.add(listing.value.info.warning());
            warnings.listed(listing)
        })
    }

    fn links(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| warnings.listed(hq.viewer().links().await?))
    }

    fn requests(&self, py: Python) -> PyResult<Job> {
        self.call(py, async |hq, warnings| {
            let mut listing = hq.viewer().requests().await?;
            listing.value = listing.value.into_iter().map(RequestInfo::abbreviated).collect();
            warnings.listed(listing)
        })
    }

    fn audit(&self, py: Python, member: Option<String>, topic: Option<String>) -> PyResult<Job> {
        let mut filter = AuditFilter::new();
        if let Some(member) = member {
            filter = filter.member(member);
        }
        if let Some(topic) = topic {
            filter = filter.topic(topic);
        }
        self.call(py, async move |hq, warnings| warnings.listed(hq.viewer().audit(filter).await?))
    }
}

impl Authority {
    /// Makes a change, and fails unless it is then in force.
    fn change(
        &self,
        py: Python,
        change: impl AsyncFnOnce(sdk::Authority) -> Result<Outcome> + Send + 'static,
    ) -> PyResult<Job> {
        self.call(py, async |hq, _| change(hq).await?.in_force().map(drop))
    }

    fn call<T: Value>(
        &self,
        py: Python,
        call: impl AsyncFnOnce(sdk::Authority, Warnings) -> Result<T> + Send + 'static,
    ) -> PyResult<Job> {
        let this = self.clone();
        spawn(py, async move |warnings| call(this.open(warnings.clone())?, warnings).await)
    }

    fn open(&self, warnings: Warnings) -> Result<sdk::Authority> {
        let mut authority = match &self.passphrase {
            Some(passphrase) => sdk::Authority::open_locked(&self.home, passphrase)?,
            None => sdk::Authority::open(&self.home)?,
        };
        if let Some(address) = &self.broker {
            authority = authority.with_broker(address)?;
        }
        Ok(authority.on_event(move |event| {
            if let Event::Warning(warning) = event {
                warnings.add([warning]);
            }
        }))
    }
}

/// Runs `call` on a thread of its own, since it signs, waits for the disk, and keeps forks away until it ends. Closing
/// the job, as Ctrl-C does, stops the call at its next wait.
fn spawn<T: Value>(
    py: Python,
    call: impl AsyncFnOnce(Warnings) -> Result<T> + Send + 'static,
) -> PyResult<Job> {
    let (is_wanted, unwanted) = oneshot::channel::<()>();
    let run = async || {
        let warnings = Warnings::default();
        let value = tokio::select! {
            value = call(warnings.clone()) => value?,
            _ = unwanted => return Err(error!(Failed, "the call was interrupted")),
        };
        Ok((value, mem::take(&mut *lock(&warnings.0))))
    };
    Engine::current(py)?.spawn(async move {
        let _is_wanted = is_wanted;
        let thread = spawn_blocking(|| during_authority_call(|| Handle::current().block_on(run())));
        thread.await.context("the call did not finish, and its outcome is unknown")?
    })
}

impl Warnings {
    fn add(&self, warnings: impl IntoIterator<Item = Warning>) {
        lock(&self.0).extend(warnings.into_iter().map(|warning| warning.to_string()));
    }

    /// Notes what the listing may lack, and returns it as JSON.
    fn listed(&self, listing: Listing<impl Serialize>) -> Result<String> {
        self.add(listing.standing.warnings());
        listing.standing.check()?;
        serde_json::to_string(&listing.value).context("cannot pass the listing on")
    }
}

impl ReaderTerms {
    fn parse(self) -> PyResult<Terms> {
        let Self(history, policy, fields) = self;
        let mut terms = Terms::new().history(parse_history(history)?);
        if let Some(fields) = fields {
            terms = terms.fields(&strs(&fields));
        }
        Ok(match policy {
            Some(policy) => terms.policy(policy),
            None => terms,
        })
    }
}

impl From<Requests> for Selection {
    fn from(Requests(named, topic): Requests) -> Self {
        let selection = match named {
            Some(named) => Self::of(&strs(&named)),
            None => Self::all(),
        };
        match topic {
            Some(topic) => selection.topic(topic),
            None => selection,
        }
    }
}

fn parse_history(word: Option<String>) -> PyResult<History> {
    match word.map(|word| word.to_ascii_lowercase()).as_deref() {
        None | Some("all") => Ok(History::All),
        Some("none") => Ok(History::None),
        Some(other) => Err(invalid(format!("history is 'all' or 'none', not {other:?}"))),
    }
}

fn checked_card(path: PathBuf, fingerprints: &[String]) -> Result<sdk::Card> {
    let card = read_card(path)?;
    check_fingerprint(&format!("card of {}", card.name), &card.id().to_string(), fingerprints)?;
    Ok(card)
}

fn strs(strings: &[String]) -> Vec<&str> {
    strings.iter().map(String::as_str).collect()
}
