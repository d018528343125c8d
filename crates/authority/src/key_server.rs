//! The key server: an authority that stays connected, and does what needs no operator.
//!
//! It works in rounds, each of which reads the home afresh, so every other command can run beside it.

use std::{convert::Infallible, fs::TryLockError, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};
use veilbus_core::retry::Backoff;
use veilbus_envelope::{CLOCK_SKEW_MAX, Context, Digest, Error, Result, random::SystemRng};
use veilbus_home::{Home, files, now};
use veilbus_transport::{Connection, all, from_status, unanswered};
use veilbus_wire::{TopicsRequest, WatchRequest};

use crate::{
    Allowance, Authority, Event, Warning,
    draft::Draft,
    home::{self, OpenHome},
};

/// A broker that stalls is hung up on. The next round goes on from there.
const STALL_TIME_MAX: Duration = Duration::from_secs(120);
/// Requests that come in a burst share a round, and so a statement.
const ROUND_PAUSE: Duration = Duration::from_millis(100);
/// A round picks up what other commands saved and could not push.
const IDLE_S_MAX: u64 = 60;
/// How long a key server that is told to stop waits for a silent broker.
const FINISH_TIME_MAX: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A key server holds this file of the home for as long as it runs. A broker could lie about that.
const PRESENCE_LOCK: &str = "key-server.lock";

/// An authority that stays connected: it lets invitees in, re-keys links, acts on strikes, approves what its
/// allow-list covers, and confirms and rotates epochs.
///
/// Get one from [`Authority::key_server`], and [`run`](Self::run) it. It tells what it does through the
/// authority's [`on_event`](Authority::on_event). Other calls and commands can use the home meanwhile.
#[derive(Clone, Debug)]
pub struct KeyServer {
    authority: Authority,
    allowed: Vec<Allowance>,
    rotate_every_s: Option<u64>,
}

/// What the operator has been told, and is not told again while it lasts.
#[derive(Default)]
struct Told {
    failure: Option<Error>,
    /// The requests that wait for a decision.
    requests: Vec<Digest>,
    holdups: Vec<Error>,
}

impl Authority {
    /// A key server for this zone, which approves no request and rotates on no schedule unless it is told to.
    pub fn key_server(&self) -> KeyServer {
        KeyServer { authority: self.clone(), allowed: Vec::new(), rotate_every_s: None }
    }
}

/// Whether a key server is running in this home.
pub(crate) fn is_running(home: &Home) -> Result<bool> {
    match files::open_lock(&home.path.join(PRESENCE_LOCK))?.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(true),
        free => free.context("cannot lock the authority's home").map(|()| false),
    }
}

impl KeyServer {
    /// The time that [`Self::run`] should be given to return once it is told to stop.
    pub const STOP_TIME_MAX: Duration = FINISH_TIME_MAX.saturating_mul(2);

    /// Adds requests that the server approves by itself.
    #[must_use]
    pub fn allow(mut self, allowance: Allowance) -> Self {
        self.allowed.push(allowance);
        self
    }

    /// Starts a new epoch on each topic when its current one is this old. The least is one second.
    #[must_use]
    pub fn rotate_every(self, age: Duration) -> Self {
        Self { rotate_every_s: Some(age.as_secs().max(1)), ..self }
    }

    /// Serves until `stop` resolves, and then pushes what it had left to do. It reconnects by itself, and fails only
    /// if the home cannot be used.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            biased;
            () = stop => {}
            failed = self.serve() => {
                let Err(cause) = failed;
                return Err(cause);
            }
        }
        if let Err(cause) = self.finish().await {
            self.authority.observer.warn(Warning::KeyServerLeftWork(cause));
        }
        Ok(())
    }

    async fn serve(&self) -> Result<Infallible> {
        let Authority { home, broker, observer, .. } = &self.authority;
        let presence = files::open_lock(&home.path.join(PRESENCE_LOCK))?;
        presence.lock_shared().context("cannot lock the authority's home")?;
        self.check_allowed(self.open().await?);
        let mut told = Told::default();
        let mut backoff = Backoff::steady(RETRY_PAUSE);
        loop {
            let connection = self.open().await?.connect(broker.as_ref()).await;
            let Err(failure) = match connection {
                Ok(connection) => self.attend(&connection, &mut told).await,
                Err(failure) => Err(failure),
            };
            if told.failure.as_ref() != Some(&failure) {
                told.failure = Some(failure.clone());
                observer.warn(Warning::KeyServerRetries(failure));
            }
            sleep(backoff.pause(&mut SystemRng)).await;
        }
    }

    fn check_allowed(&self, home: OpenHome) {
        for doubt in self.allowed.iter().flat_map(|allowance| allowance.doubts(home.ledger())) {
            self.authority.observer.warn(doubt);
        }
    }

    /// Pushes what [`Self::serve`] had left to do when it was dropped.
    async fn finish(&self) -> Result<()> {
        let mut home = self.open().await?;
        if home.unpushed()?.is_empty() {
            return Ok(());
        }
        let connection = timeout(FINISH_TIME_MAX, home.connect(self.authority.broker.as_ref())).await;
        let connection = connection.map_err(|_| unanswered())??;
        connection.traffic().unless_stalled(FINISH_TIME_MAX, home.push(&connection)).await?;
        home.check_all_in_force()
    }

    async fn open(&self) -> Result<OpenHome> {
        let authority = self.authority.clone();
        tokio::task::spawn_blocking(move || authority.open_home(None))
            .await
            .context("cannot open the home")?
    }

    /// Does a round whenever the broker has news or one is due, until the connection fails.
    async fn attend(&self, connection: &Connection, told: &mut Told) -> Result<Infallible> {
        let observer = &self.authority.observer;
        if timeout(STALL_TIME_MAX, connection.restore_report()).await.map_err(|_| unanswered())??.is_some() {
            observer.warn(Warning::RestoreWaits);
        }
        let mut version = watch(connection, 0).await?;
        let mut is_ready = false;
        let mut clock = JumpDetector::new();
        loop {
            home::await_other_pushes(&self.authority.home).await?;
            let round = self.round(self.open().await?, connection, told);
            let idle_s = connection.traffic().unless_stalled(STALL_TIME_MAX, round).await?;
            if !is_ready {
                is_ready = true;
                told.failure = None;
                observer.tell(Event::KeyServerReady);
                observer.tell(Event::Listening(connection.address.clone()));
            }
            let due = Instant::now() + Duration::from_secs(idle_s);
            let seen = version;
            sleep(ROUND_PAUSE).await;
            loop {
                if let Some(jump) = clock.jump() {
                    observer.warn(jump);
                    break;
                }
                if version != seen {
                    break;
                }
                let Ok(newest) = timeout_at(due, watch(connection, seen)).await else { break };
                version = newest?;
            }
        }
    }

    /// Returns the seconds until another round is due.
    async fn round(&self, mut home: OpenHome, connection: &Connection, told: &mut Told) -> Result<u64> {
        let observer = &self.authority.observer;
        home.allow_postponing();
        home.catch_up(connection).await?;
        let (upgrades, _) = home.commit(|draft| draft.upgrade_topics())?;
        observer.tell_all(upgrades);
        home.push(connection).await?;
        observer.tell_all(home.settle(connection, &self.allowed).await?);

        let ledger = home.ledger().clone();
        let waiting = home::waiting(&ledger, connection).await?;
        for new in waiting.iter().filter(|waiting| !told.requests.contains(&waiting.id)) {
            observer.tell(Event::RequestWaits {
                member: new.member.clone(),
                topic: new.request.topic.clone(),
                rights: new.request.rights,
            });
        }
        told.requests = waiting.iter().map(|waiting| waiting.id).collect();

        let logs = all(connection.rpc().topics(TopicsRequest::default()).await).await?;
        let refused: Vec<_> = ledger.chains().filter(|chain| home.is_refused(chain)).collect();
        let keep_up =
            |draft: &mut Draft| draft.keep_up(&logs, self.rotate_every_s, |chain| refused.contains(&chain));
        let (upkeep, has_signed) = home.commit(keep_up)?;
        if has_signed {
            home.push(connection).await?;
        }
        observer.tell_all(upkeep.events);

        let holdups = home.holdups();
        for holdup in holdups.iter().filter(|holdup| !told.holdups.contains(holdup)) {
            observer.warn(Warning::HeldUp(holdup.clone()));
        }
        told.holdups = holdups;
        Ok(if home.has_postponed() { 1 } else { upkeep.due_in_s.min(IDLE_S_MAX) })
    }
}

/// Waits a while for the broker's requests to differ from that version, and returns their present one.
async fn watch(connection: &Connection, version: u64) -> Result<u64> {
    let reply = connection.rpc().watch(WatchRequest { version, spent: Vec::new() }).await;
    Ok(reply.map_err(from_status)?.into_inner().version)
}

/// Compares the wall clock with one that cannot be set.
struct JumpDetector {
    wall: Duration,
    monotonic: std::time::Instant,
}

impl JumpDetector {
    fn new() -> Self {
        Self { wall: now(), monotonic: std::time::Instant::now() }
    }

    /// The wall clock's jump since the last call, if it has made one.
    fn jump(&mut self) -> Option<Warning> {
        let expected = self.wall + self.monotonic.elapsed();
        *self = Self::new();
        let jump = self.wall.abs_diff(expected);
        (jump > CLOCK_SKEW_MAX).then_some(Warning::ClockJumped { jump, is_forward: self.wall > expected })
    }
}
