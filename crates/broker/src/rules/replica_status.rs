//! How this broker's replicas are faring, and whether it may serve as a relay.
//!
//! Replication writes this state, and access control and the readers' streams read it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use veilbus_core::Now;
use veilbus_envelope::{Error, ErrorKind, Name, Reason, Result, error, signature::KeyId, topic::Topic};
use veilbus_home::lock;
use veilbus_store::{Absence, Gap, Store};
use veilbus_wire::Obstacle;

use crate::time::Time;

/// How a source's error begins when it has no key for the link.
pub const PENDING_UPSTREAM: &str = "pending upstream";

pub struct ReplicaStatus {
    broker: KeyId,
    store: Arc<Store>,
    time: Time,
    /// How each topic's source is being followed.
    sources: Mutex<HashMap<Name, Contact>>,
    /// How a relay's last exchange with its parent ended.
    parent: Mutex<Contact>,
    /// A relay's lease. It has none before its first, and after it has given one back.
    lease: Mutex<Option<Lease>>,
}

/// How this broker stands with one that it copies from.
#[derive(Clone, PartialEq)]
enum Contact {
    Untried,
    Attached,
    Lost(Error),
}

/// A lease counts from when the relay asked for it. The monotonic clock stands still while a machine sleeps, and the
/// wall clock can be set back, so both count.
#[derive(Clone, Copy)]
struct Lease {
    counted_from: Now,
    /// How old the lease was then, if an earlier process asked for it.
    earlier_age: Duration,
}

impl ReplicaStatus {
    pub(super) fn new(broker: KeyId, store: &Arc<Store>) -> Self {
        Self {
            broker,
            store: store.clone(),
            time: Time::of(store),
            sources: Mutex::default(),
            parent: Mutex::new(Contact::Untried),
            lease: Mutex::default(),
        }
    }

    /// Whether this broker's log of the topic follows another broker's.
    pub fn follows(&self, topic: &Topic) -> bool {
        self.store.is_relay() || topic.is_followed()
    }

    /// Whether a stream of the topic from its source is open.
    pub fn is_attached(&self, topic: &Name) -> bool {
        lock(&self.sources).get(topic) == Some(&Contact::Attached)
    }

    /// Why the topic's source is not being followed.
    pub fn trouble(&self, topic: &Name) -> Option<Error> {
        match lock(&self.sources).get(topic) {
            Some(Contact::Lost(trouble)) => Some(trouble.clone()),
            _ => None,
        }
    }

    /// Whether the source has said that it has nothing more for this broker.
    pub fn is_refused(&self, topic: &Name) -> bool {
        self.trouble(topic).is_some_and(|trouble| trouble.kind() == ErrorKind::Denied)
    }

    pub fn set_untried(&self, topic: &Name) {
        lock(&self.sources).insert(topic.clone(), Contact::Untried);
    }

    pub fn set_attached(&self, topic: &Name) {
        lock(&self.sources).insert(topic.clone(), Contact::Attached);
    }

    /// Returns whether that is a change.
    pub fn set_trouble(&self, topic: &Name, trouble: &Error) -> bool {
        let lost = Contact::Lost(trouble.clone());
        lock(&self.sources).insert(topic.clone(), lost.clone()) != Some(lost)
    }

    /// What lies behind the trouble that [`Self::describe`] tells of. A refused record is the source's doing.
    pub async fn obstacle(&self, topic: &Topic) -> Result<Obstacle> {
        if self.store.is_relay() {
            return Ok(Obstacle::Broker);
        }
        let Some(trouble) = self.trouble(&topic.name) else { return Ok(Obstacle::Source) };
        let is_rollback = trouble.reason() == Some(Reason::Rollback);
        Ok(if trouble.to_string().starts_with(PENDING_UPSTREAM) {
            Obstacle::LinkKey
        } else if trouble.kind() == ErrorKind::Failed {
            Obstacle::Broker
        } else if is_rollback && self.store.awaits_generation(topic).await? {
            Obstacle::Authority
        } else if is_rollback || trouble.kind() == ErrorKind::Denied {
            Obstacle::SourceAuthority
        } else {
            Obstacle::Source
        })
    }

    /// Says what is wrong with the topic's replica, or nothing.
    pub async fn describe(&self, topic: &Name) -> Result<String> {
        if !self.store.ledger().topic(topic).is_some_and(|topic| self.follows(topic)) {
            return Ok(String::new());
        }
        if let Some(trouble) = self.trouble(topic) {
            return Ok(trouble.to_string());
        }
        match self.store.damage(topic.clone(), 1).await?.pop() {
            Some(Gap { seqs, why: Absence::Damaged(cause) }) => {
                Ok(format!("message {} was refused: {cause}", seqs.start))
            }
            _ => Ok(String::new()),
        }
    }

    /// Notes how a relay's exchange with its parent ended, and returns whether that is a change.
    pub fn set_parent(&self, outcome: Result<()>) -> bool {
        let newest = match outcome {
            Ok(()) => Contact::Attached,
            Err(cause) => Contact::Lost(cause),
        };
        let mut parent = lock(&self.parent);
        let is_change = *parent != newest;
        *parent = newest;
        is_change
    }

    /// Relays that name each other as parents never pass this check, so no call goes round among them.
    pub fn check_attached(&self) -> Result<()> {
        match &*lock(&self.parent) {
            Contact::Attached => Ok(()),
            _ => Err(error!(Unavailable, "the relay is out of touch with the zone's main broker")),
        }
    }

    /// A relay serves nobody without a lease. Whatever its lease, one that has just started first tries to catch up,
    /// and one that its parent refuses will hear of no more revocations.
    pub fn check_fit_to_relay(&self) -> Result<()> {
        match &*lock(&self.parent) {
            Contact::Untried => return Err(error!(Unavailable, "the relay is starting")),
            Contact::Lost(cause) if cause.kind() == ErrorKind::Denied => {
                return Err(error!(Unavailable, "this relay's parent refuses it: {cause}"));
            }
            Contact::Lost(_) | Contact::Attached => {}
        }
        match self.lease_left() {
            None => Err(error!(Unavailable, "the relay has yet to get a lease from the zone's main broker")),
            Some(Duration::ZERO) => Err(error!(
                Unavailable,
                "the relay's lease has ended: it is out of touch with the zone's main broker or cannot store its changes, and may lack a revocation"
            )),
            Some(_) => Ok(()),
        }
    }

    pub fn lease_length(&self) -> Duration {
        self.store.ledger().zone().lease(&self.broker)
    }

    /// What is left of the relay's lease, or `None` if it holds none.
    pub fn lease_left(&self) -> Option<Duration> {
        let Lease { counted_from, earlier_age } = (*lock(&self.lease))?;
        let now = self.time.now();
        let since = (now.steady - counted_from.steady).max(now.wall.saturating_sub(counted_from.wall));
        Some(self.lease_length().saturating_sub(earlier_age + since))
    }

    /// Notes that the lease which the relay asked for at that time was granted.
    pub fn hold_lease(&self, asked: Now) {
        *lock(&self.lease) = Some(Lease { counted_from: asked, earlier_age: Duration::ZERO });
    }

    /// Takes up what is left of the lease that an earlier process asked for at `asked_wall`. One that is dated in the
    /// future counts for nothing.
    pub fn resume_lease(&self, asked_wall: Duration) {
        let now = self.time.now();
        if let Some(earlier_age) = now.wall.checked_sub(asked_wall) {
            *lock(&self.lease) = Some(Lease { counted_from: now, earlier_age });
        }
    }

    /// Returns whether the relay held a lease.
    pub fn drop_lease(&self) -> bool {
        lock(&self.lease).take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::generation::unsigned_restore;

    use super::*;
    use crate::rules::fixture::{SECOND, Zone, failure, name, ready};

    fn leased_relay() -> Zone {
        let zone = Zone::at_relay();
        zone.rules.replica_status.set_parent(Ok(()));
        zone.rules.replica_status.hold_lease(zone.now());
        zone
    }

    #[test]
    fn a_relay_serves_only_with_a_lease_and_a_parent_that_has_not_refused_it() {
        let zone = Zone::at_relay();
        let status = &zone.rules.replica_status;
        let serves = || zone.admit(&zone.bob).is_ok();
        status.hold_lease(zone.now());
        assert!(!serves());
        status.set_parent(Err(error!(Unavailable, "the parent is away")));
        assert!(serves());
        status.set_parent(Err(error!(Denied, "the relay was removed")));
        assert!(!serves());
        status.set_parent(Ok(()));
        assert!(serves());
        assert!(status.drop_lease());
        assert!(!serves());
    }

    #[test]
    fn a_replica_is_attached_only_between_its_stream_opening_and_failing() {
        let zone = Zone::new();
        let status = &zone.rules.replica_status;
        let topic = name("t");
        status.set_untried(&topic);
        assert!(!status.is_attached(&topic));
        status.set_attached(&topic);
        assert!(status.is_attached(&topic));
        status.set_trouble(&topic, &error!(Unavailable, "the stream ended"));
        assert!(!status.is_attached(&topic));
    }

    #[test]
    fn a_full_disk_here_is_not_laid_at_the_sources_door() {
        let zone = Zone::new();
        let status = &zone.rules.replica_status;
        let topic = zone.rules.store.ledger().topic("t").unwrap().clone();
        for (trouble, obstacle) in [
            (error!(Failed: DiskFull, "the disk is full"), Obstacle::Broker),
            (error!(Unavailable, "no broker answers"), Obstacle::Source),
            (unsigned_restore(), Obstacle::SourceAuthority),
        ] {
            status.set_trouble(&topic.name, &trouble);
            assert_eq!(ready(status.obstacle(&topic)), Ok(obstacle));
        }
    }

    #[test]
    fn a_lease_runs_out_by_whichever_clock_has_gone_further() {
        let set_back = leased_relay();
        let length = set_back.rules.replica_status.lease_length();
        set_back.set_wall_clock(Duration::ZERO);
        set_back.pass(length.as_secs() as u32 - 1);
        assert!(set_back.admit(&set_back.bob).is_ok());
        set_back.pass(1);
        assert_eq!(failure(set_back.admit(&set_back.bob)).kind(), ErrorKind::Unavailable);

        let slept = leased_relay();
        slept.set_wall_clock(slept.now().wall + length);
        assert_eq!(failure(slept.admit(&slept.bob)).kind(), ErrorKind::Unavailable);
    }

    #[test]
    fn an_earlier_process_leaves_what_was_left_of_its_lease_unless_that_is_dated_ahead() {
        let zone = Zone::at_relay();
        let status = &zone.rules.replica_status;
        status.resume_lease(zone.now().wall + SECOND);
        assert_eq!(status.lease_left(), None);
        status.resume_lease(zone.now().wall - 7 * SECOND);
        zone.pass(1);
        assert_eq!(status.lease_left(), Some(status.lease_length() - 8 * SECOND));
    }
}
