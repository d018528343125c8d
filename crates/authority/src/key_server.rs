//! The key server: an authority that stays connected, and does what needs no operator.
//!
//! It works in rounds and has the home open only during one, so every other command can run beside it.

use std::{convert::Infallible, fs::TryLockError, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};
use veilbus_envelope::{
    Context, Digest, Error, Result, error,
    lock::Lock,
    topic::{Settings, Topic},
    zone::Address,
};
use veilbus_home::{Home, files, now};
use veilbus_protocol::{
    Connection, all, from_status,
    wire::{TopicLog, TopicsRequest, WatchRequest},
};

use crate::{Allowance, Authority, Draft, clock::JumpDetector};

/// A broker that stalls must not keep the home from other commands. The next round goes on from there.
const ROUND_TIME_MAX: Duration = Duration::from_secs(120);
/// Letters that come in a burst share a round, and so a statement.
const ROUND_PAUSE: Duration = Duration::from_millis(100);
/// A round picks up what other commands saved and could not push.
const IDLE_S_MAX: u64 = 60;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The expiry of new topics while a key server is there to renew it.
const EXPIRY_DEFAULT_S: u64 = 7 * 24 * 3600;
/// A key server holds this file of the home for as long as it runs. A broker could lie about that.
const PRESENCE_LOCK: &str = "key-server.lock";

impl Authority {
    /// What a new topic with this lock has unless it is told otherwise. A compact topic gets no expiry, since its
    /// publishers may be out of reach for long.
    pub fn default_settings(&self, lock: &Lock) -> Result<Settings> {
        let is_served = match files::open_lock(&self.home.path.join(PRESENCE_LOCK))?.try_lock() {
            Err(TryLockError::WouldBlock) => true,
            free => free.context("cannot lock the authority's home").map(|()| false)?,
        };
        let expiry_s = (is_served && !lock.is_compact()).then_some(EXPIRY_DEFAULT_S);
        Ok(Settings { expiry_s, ..Settings::default() })
    }
}

pub struct KeyServer {
    pub home: Home,
    pub broker: Option<Address>,
    pub allowed: Vec<Allowance>,
    pub rotate_every_s: Option<u64>,
}

impl KeyServer {
    /// Serves until it is dropped, and tells `say` what it does. It fails only if the home cannot be used,
    /// or cannot catch up with a statement that a broker has shown.
    pub async fn run(self, say: impl Fn(&str)) -> Result<()> {
        let presence = files::open_lock(&self.home.path.join(PRESENCE_LOCK))?;
        presence.lock_shared().context("cannot lock the authority's home")?;
        let ledger = self.open().await?.ledger;
        for doubt in self.allowed.iter().flat_map(|allowance| allowance.doubts(&ledger)) {
            tracing::warn!("on the allow-list: {doubt}");
        }
        let (mut told, mut announced) = (None, Vec::new());
        loop {
            let mut authority = self.open().await?;
            let connection = match authority.connect(self.broker.as_ref()).await {
                Err(fork) if authority.is_outdated() => return Err(fork),
                connection => connection,
            };
            drop(authority);
            let failure = match connection {
                Ok(connection) => {
                    let Err(failure) = self.attend(&connection, &mut told, &mut announced, &say).await;
                    failure
                }
                Err(failure) => failure,
            };
            if told.replace(failure.clone()).as_ref() != Some(&failure) {
                tracing::warn!("{failure}; trying again");
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn open(&self) -> Result<Authority> {
        let home = self.home.clone();
        tokio::task::spawn_blocking(move || Authority::open(home)).await.context("cannot open the home")?
    }

    /// `told` is the last failure that was reported, and `announced` the waiting requests that were.
    async fn attend(
        &self,
        connection: &Connection,
        told: &mut Option<Error>,
        announced: &mut Vec<Digest>,
        say: &impl Fn(&str),
    ) -> Result<Infallible> {
        let watch = async |version| {
            let reply = connection.rpc().watch(WatchRequest { version, spent: Vec::new() }).await;
            reply.map(|reply| reply.into_inner().version).map_err(from_status)
        };
        let (mut version, mut is_ready) = (watch(0).await?, false);
        let mut clock = JumpDetector::new();
        loop {
            let mut authority = self.open().await?;
            let round = timeout(ROUND_TIME_MAX, self.round(&mut authority, connection, announced, say)).await;
            let idle_s =
                round.unwrap_or_else(|_| Err(error!(Unavailable, "the broker is slow to answer")))?;
            drop(authority);
            if !std::mem::replace(&mut is_ready, true) {
                *told = None;
                say("the key server is connected, and takes its requests through the broker");
                say(&format!("listening on {}", connection.address));
            }
            let (due, seen) = (Instant::now() + Duration::from_secs(idle_s), version);
            sleep(ROUND_PAUSE).await;
            while !clock.has_jumped()
                && version == seen
                && let Ok(newest) = timeout_at(due, watch(seen)).await
            {
                version = newest?;
            }
        }
    }

    /// Returns the seconds until another round is due.
    async fn round(
        &self,
        authority: &mut Authority,
        connection: &Connection,
        announced: &mut Vec<Digest>,
        say: &impl Fn(&str),
    ) -> Result<u64> {
        authority.catch_up(connection).await?;
        let (upgrades, _) = authority.commit(Draft::upgrade_topics)?;
        upgrades.iter().for_each(|news| say(news));
        authority.push(connection).await?;
        authority.settle(connection, &self.allowed).await?.iter().for_each(|news| say(news));
        let waiting = authority.requests(connection).await?;
        for new in waiting.iter().filter(|waiting| !announced.contains(&waiting.id)) {
            let (member, rights, topic) = (&new.member, new.request.rights, &new.request.topic);
            say(&format!("{member} asks for {rights} on {topic}; see `veilbus requests list`"));
        }
        *announced = waiting.iter().map(|waiting| waiting.id).collect();

        let logs = all(connection.rpc().topics(TopicsRequest {}).await).await?;
        let ((mut news, mut idle_s), topics) = ((Vec::new(), IDLE_S_MAX), authority.ledger.clone());
        let ((), has_signed) = authority.commit(|draft| {
            for topic in topics.topics() {
                let log = logs.iter().find(|log| log.topic == *topic.name);
                idle_s = idle_s.min(self.tend(draft, topic, log, &mut news)?);
            }
            Ok(())
        })?;
        if has_signed {
            authority.push(connection).await?;
        }
        news.iter().for_each(|news| say(news));
        Ok(idle_s)
    }

    /// Rotates or confirms a topic's epoch if that is due. Returns the seconds until it may be again.
    fn tend(
        &self,
        draft: &mut Draft,
        topic: &Topic,
        log: Option<&TopicLog>,
        news: &mut Vec<String>,
    ) -> Result<u64> {
        let (now_s, name) = (now().as_secs(), &topic.name);
        let age_s = now_s.abs_diff(topic.epoch_started_s());
        let budget = topic.lock()?.budget()?;
        let is_spent = budget.zip(log).is_some_and(|(budget, log)| log.deliveries >= budget.due_at());
        // Another epoch is of no use while the last one waits for the zone upstream.
        let trail = draft.ledger().topic(name).map(|topic| draft.ledger().trail(topic));
        let is_in_use = matches!(trail, Some(Ok(trail)) if trail.pending_at.is_none());
        let rotate_in_s = match self.rotate_every_s.filter(|_| is_in_use) {
            // The count is the broker's word, so it can ask for one epoch a second at most.
            _ if is_spent => 1_u64.saturating_sub(age_s),
            Some(every_s) => every_s.saturating_sub(age_s),
            None => u64::MAX,
        };
        // After a third of the time, so that publishers, who warn from half time, have no cause to.
        let confirm_in_s = match (topic.settings.expiry_s, now_s.checked_sub(topic.signed_s())) {
            (None, _) => u64::MAX,
            (Some(expiry_s), Some(since_s)) => expiry_s.div_ceil(3).saturating_sub(since_s),
            // The clock has gone back since.
            (Some(_), None) => 0,
        };
        if rotate_in_s == 0 {
            draft.rotate(name, &[])?;
            let why = if is_spent { "before its deliveries are spent" } else { "on schedule" };
            news.push(format!("started epoch {} of {name}, {why}", topic.epoch() + 1));
        } else if confirm_in_s == 0 {
            draft.confirm_epoch(topic)?;
        }
        Ok(rotate_in_s.min(confirm_in_s).max(1))
    }
}
