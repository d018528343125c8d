//! Looking at the zone again and again, and pushing what the authority has saved and the broker lacks.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{Notify, SetOnce, watch},
    time::{Instant, sleep, timeout},
};
use veilbus_authority::{Authority, Overview, Viewer};
use veilbus_envelope::{Context, Error, Name, Result, error};
use veilbus_home::{Home, lock};

use super::{
    contact::{self, Contact},
    losses::{Losses, Notice},
    owner::Owner,
};
use crate::{admin::Jobs, off_thread::off_thread};

const PAUSE_MIN: Duration = Duration::from_secs(1);
/// Between two looks the monitor rests this many times as long as one took.
const REST_FACTOR: u32 = 3;
/// When no page has called for this long, the monitor looks only this often.
const IDLE_TIME: Duration = Duration::from_secs(15);
/// How long a call waits for a new look before it makes do with the last.
const REFRESH_TIME_MAX: Duration = Duration::from_secs(10);
const PUSH_PAUSE_MAX: Duration = Duration::from_secs(30);

/// Keeps a recent [`Snapshot`], for as long as [`Self::run`] is polled.
pub struct Monitor {
    pub owner: Owner,
    pub losses: Losses,
    viewer: Viewer,
    /// This viewer's connection carries only the probes.
    prober: Viewer,
    contact: watch::Sender<Contact>,
    /// Why no action should wait for the broker, while that is so.
    absence: watch::Sender<Option<Error>>,
    newest: watch::Sender<Option<Look>>,
    /// Ends the pause before the next look.
    wake: watch::Sender<()>,
    /// Tells the pusher that the broker has answered, and lacks a change.
    push_due: Notify,
    stopped: SetOnce<()>,
    last_call: Mutex<Instant>,
    /// Why the last push left a change out of force.
    push_failure: Mutex<Option<Error>>,
}

/// The zone at one moment.
pub struct Snapshot {
    pub overview: Overview,
    /// In a member's home, the access that it has lost.
    pub losses: Vec<Notice>,
}

struct Look {
    began: Instant,
    /// It is an error if the home cannot be read.
    outcome: Result<Arc<Snapshot>>,
}

impl Monitor {
    pub fn new(home: &Home, broker: Option<&str>) -> Result<Self> {
        let viewer = || {
            let viewer = Viewer::from_home(home.clone());
            match broker {
                Some(broker) => viewer.with_broker(broker),
                None => Ok(viewer),
            }
        };
        Ok(Self {
            owner: Owner::of(home)?,
            losses: Losses::open(home),
            viewer: viewer()?,
            prober: viewer()?,
            contact: watch::Sender::new(Contact::Untried),
            absence: watch::Sender::new(None),
            newest: watch::Sender::new(None),
            wake: watch::Sender::new(()),
            push_due: Notify::new(),
            stopped: SetOnce::new(),
            last_call: Mutex::new(Instant::now()),
            push_failure: Mutex::default(),
        })
    }

    /// With an `authority`, this also pushes its saved changes.
    pub async fn run(&self, authority: Option<&Authority>, jobs: &Jobs) -> Infallible {
        let pushing = async {
            match authority {
                Some(authority) => self.keep_pushing(authority, jobs).await,
                None => pending().await,
            }
        };
        tokio::select! {
            never = contact::probe(&self.prober, &self.contact) => never,
            never = self.keep_looking_online() => never,
            never = self.keep_looking_offline() => never,
            never = self.keep_absence() => never,
            never = pushing => never,
        }
    }

    /// The newest snapshot. After an idle time, that is a new one.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        if self.is_idle() {
            self.refresh().await;
        }
        *lock(&self.last_call) = Instant::now();
        let mut newest = self.newest.subscribe();
        let look = newest.wait_for(Option::is_some).await.context("the console is stopping")?;
        look.as_ref().expect("there is a look").outcome.clone()
    }

    /// Awaits `change`, and then a snapshot that shows it.
    pub async fn after<T>(&self, change: impl Future<Output = T>) -> T {
        let outcome = change.await;
        self.refresh().await;
        outcome
    }

    /// Whether the last look found a change that the broker lacks.
    pub fn is_push_due(&self) -> bool {
        self.newest_has(Overview::is_push_due)
    }

    fn newest_has(&self, holds: impl Fn(&Overview) -> bool) -> bool {
        matches!(&*self.newest.borrow(), Some(Look { outcome: Ok(snapshot), .. }) if holds(&snapshot.overview))
    }

    pub fn absence(&self) -> watch::Receiver<Option<Error>> {
        self.absence.subscribe()
    }

    /// Has the actions that wait for a connection save their changes now. Call it once [`Self::run`] has been dropped.
    pub fn stop(&self) {
        let _ = self.stopped.set(());
        self.absence.send_replace(Some(error!(Unavailable, "the console has stopped")));
    }

    pub fn contact(&self) -> Contact {
        self.contact.borrow().clone()
    }

    pub fn push_failure(&self) -> Option<Error> {
        lock(&self.push_failure).clone()
    }

    pub async fn publishers_behind(&self, snapshot: Arc<Snapshot>, topic: Name) -> Result<Vec<Name>> {
        if let Some(away) = self.contact().absence() {
            return Err(away.clone());
        }
        let viewer = self.viewer.clone();
        off_thread(async move { viewer.publishers_behind(&snapshot.overview, &topic).await }).await
    }

    fn is_idle(&self) -> bool {
        lock(&self.last_call).elapsed() > IDLE_TIME
    }

    async fn refresh(&self) {
        let asked = Instant::now();
        let mut newest = self.newest.subscribe();
        self.wake.send_replace(());
        let is_new = |look: &Option<Look>| look.as_ref().is_some_and(|look| look.began >= asked);
        let renewed = async { drop(newest.wait_for(is_new).await) };
        tokio::select! {
            _ = timeout(REFRESH_TIME_MAX, renewed) => {}
            _ = self.stopped.wait() => {}
        }
    }

    async fn keep_absence(&self) -> Infallible {
        let mut contact = self.contact.subscribe();
        loop {
            self.absence.send_replace(contact.borrow_and_update().absence().cloned());
            drop(contact.changed().await);
        }
    }

    async fn keep_looking_online(&self) -> Infallible {
        let mut contact = self.contact.subscribe();
        let mut wake = self.wake.subscribe();
        loop {
            drop(contact.wait_for(|contact| contact.absence().is_none()).await);
            wake.mark_unchanged();
            let began = Instant::now();
            let overview = off_thread(look_online(self.viewer.clone())).await;
            let is_push_due = overview
                .as_ref()
                .is_ok_and(|it| (it.is_push_due() || it.met_requests > 0) && it.standing.away.is_none());
            if overview.as_ref().is_ok_and(|overview| !overview.is_push_due()) {
                *lock(&self.push_failure) = None;
            }
            self.publish(began, overview);
            if is_push_due {
                self.push_due.notify_waiters();
            }
            self.rest(began, &mut contact, &mut wake).await;
        }
    }

    /// A look at a frozen broker takes long to fail. Meanwhile this shows the home's own changes.
    async fn keep_looking_offline(&self) -> Infallible {
        let mut contact = self.contact.subscribe();
        let mut wake = self.wake.subscribe();
        loop {
            drop(contact.wait_for(|contact| contact.absence().is_some()).await);
            let Some(away) = self.contact().absence().cloned() else { continue };
            wake.mark_unchanged();
            let began = Instant::now();
            let viewer = self.viewer.clone();
            self.publish(began, off_thread(async move { viewer.overview_offline(away) }).await);
            self.rest(began, &mut contact, &mut wake).await;
        }
    }

    async fn rest(
        &self,
        began: Instant,
        contact: &mut watch::Receiver<Contact>,
        wake: &mut watch::Receiver<()>,
    ) {
        let least = if self.is_idle() { IDLE_TIME } else { PAUSE_MIN };
        tokio::select! {
            () = sleep((began.elapsed() * REST_FACTOR).clamp(least, IDLE_TIME)) => {}
            _ = contact.changed() => {}
            _ = wake.changed() => {}
        }
    }

    /// A look that has been overtaken by a later one is dropped.
    fn publish(&self, began: Instant, overview: Result<Overview>) {
        if self.newest.borrow().as_ref().is_some_and(|look| look.began > began) {
            return;
        }
        let outcome = overview.map(|mut overview| {
            let losses = self.losses.reconcile(&mut overview);
            Arc::new(Snapshot { overview, losses })
        });
        self.newest.send_replace(Some(Look { began, outcome }));
    }

    async fn keep_pushing(&self, authority: &Authority, jobs: &Jobs) -> Infallible {
        let mut pause = PAUSE_MIN;
        loop {
            self.push_due.notified().await;
            // A job may be issuing the very keys that are missing. A revocation waits for no job.
            if jobs.is_busy()
                && !self.newest_has(|overview| overview.unconfirmed().any(|it| it.event.revokes()))
            {
                continue;
            }
            let authority = authority.clone();
            let pushed = off_thread(async move { authority.push().await?.in_force().map(drop) }).await;
            *lock(&self.push_failure) = pushed.clone().err();
            self.wake.send_replace(());
            pause = if pushed.is_ok() { PAUSE_MIN } else { (pause * 2).min(PUSH_PAUSE_MAX) };
            sleep(pause).await;
        }
    }
}

/// A kept connection may have died unnoticed, so a failure gets a second try, which dials afresh.
async fn look_online(viewer: Viewer) -> Result<Overview> {
    match viewer.overview().await {
        Ok(overview) if overview.standing.away.is_none() => Ok(overview),
        _ => viewer.overview().await.or_else(|cause| viewer.overview_offline(cause)),
    }
}
