//! Who is let in, which topics a caller may use, and whether this broker may serve at all.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use veilbus_envelope::{
    ErrorKind, Name, Result, error,
    generation::unsigned_restore,
    identity::Credential,
    ledger::Ledger,
    lock::LockKind,
    signature::KeyId,
    statement::ChainId,
    topic::{Topic, denied},
};
use veilbus_home::lock;
use veilbus_store::Store;

use super::{
    caller::{Caller, CallerKind},
    replica_status::ReplicaStatus,
};
use crate::signals::Signals;

const SYNC_HINT: &str = "run `veilbus sync` in the authority's home";

/// Access control, by the ledger in force.
///
/// An answer holds only until the next statement. An open stream therefore asks again whenever
/// [`Store::ledgers`] fires, which it also does when the broker drains or learns that it is behind.
pub struct Access {
    broker: KeyId,
    store: Arc<Store>,
    signals: Arc<Signals>,
    replica_status: Arc<ReplicaStatus>,
    is_draining: AtomicBool,
    /// Whether the store awaited the authority's generations at the last call. It is true until the first.
    is_restored: AtomicBool,
    /// The chains of which a caller has shown a statement that this broker lacks, each with its proven length.
    proven: Mutex<BTreeMap<ChainId, u64>>,
}

impl Access {
    pub(super) fn new(
        broker: KeyId,
        store: &Arc<Store>,
        signals: &Arc<Signals>,
        replica_status: &Arc<ReplicaStatus>,
    ) -> Self {
        Self {
            broker,
            store: store.clone(),
            signals: signals.clone(),
            replica_status: replica_status.clone(),
            is_draining: AtomicBool::new(false),
            is_restored: AtomicBool::new(true),
            proven: Mutex::default(),
        }
    }

    /// Turns strangers away. A broker that has been shut out does the same to all but the authority.
    /// Whatever another broker had acknowledged before the call holds for it.
    ///
    /// A removed relay is let in for one call, by which it gives its lease back.
    pub async fn admit(&self, key: KeyId, credential: &Credential, is_lease_call: bool) -> Result<Caller> {
        self.check_available()?;
        self.store.refresh().await?;
        if self.is_restored.load(Ordering::Relaxed) && !self.store.is_restored().await? {
            self.is_restored.store(false, Ordering::Relaxed);
        }
        let is_restored = self.is_restored.load(Ordering::Relaxed);
        match self.identify(key, credential, is_lease_call) {
            // The caller may have joined after the backup was made.
            Err(refusal) if is_restored && refusal.kind() == ErrorKind::Denied => {
                Err(error!(Unavailable, "the broker was restored, and does not know you yet")
                    .with_hint(SYNC_HINT))
            }
            outcome => outcome,
        }
    }

    fn identify(&self, key: KeyId, credential: &Credential, is_lease_call: bool) -> Result<Caller> {
        let ledger = self.store.ledger();
        let caller = |kind| Caller { kind, id: key, key };
        if key == ledger.id().key_id() {
            return Ok(caller(CallerKind::Authority));
        }
        self.check_serving(&ledger)?;
        let zone = ledger.zone();
        let roster = ledger.roster();
        if is_lease_call && zone.relays.contains(&key) {
            Ok(caller(CallerKind::Relay))
        } else if credential.appointment.is_some() {
            identify_broker(&ledger, key, credential)
        } else if roster.card(&key).is_some() || zone.brokers.contains_key(&key) {
            Ok(caller(CallerKind::Member))
        } else if roster.invitations.contains_key(&key) {
            Ok(caller(CallerKind::Invitee))
        } else {
            Err(error!(Denied, "you are not a member of this zone: your card was not added, or was removed")
                .with_hint("send your card.pub to the authority, who runs `veilbus member add`; an invitee waits for its next sync"))
        }
    }

    /// Checks what an open stream depends on, besides its grant.
    pub fn check_still_admitted(&self, caller: &Caller) -> Result<()> {
        self.check_available()?;
        let ledger = self.store.ledger();
        let callers_zone = match caller.kind {
            CallerKind::Zone => ledger.foreign(&caller.zone_id()).unwrap_or(&ledger),
            _ => &ledger,
        };
        callers_zone.zone().check_not_removed(&caller.key)?;
        if caller.kind == CallerKind::Authority { Ok(()) } else { self.check_serving(&ledger) }
    }

    /// The topic as it stands, if `is_allowed` says so. `action` words the refusal.
    pub fn topic(
        &self,
        name: &str,
        action: &str,
        is_allowed: impl FnOnce(&Topic) -> bool,
    ) -> Result<Arc<Topic>> {
        let name: Name = name.parse()?;
        let ledger = self.store.ledger();
        let topic = match ledger.topic(&name) {
            Some(topic) if is_allowed(topic) => topic,
            _ => return Err(denied(&name, action)),
        };
        self.check_caught_up(&ledger, &topic.chain())?;
        Ok(topic.clone())
    }

    pub fn topic_to_read(&self, name: &str, caller: &Caller) -> Result<Arc<Topic>> {
        self.topic(name, "subscribe to", |topic| caller.may_subscribe(topic))
    }

    pub fn topic_to_publish(&self, name: &str, member: &KeyId) -> Result<Arc<Topic>> {
        self.topic(name, "publish to", |topic| {
            topic.may_publish(member) && !topic.has_lock(LockKind::Aggregate)
        })
    }

    /// Refuses to add to a restored log, whose next numbers the lost one may have used.
    pub async fn check_has_generation(&self, topic: &Topic) -> Result<()> {
        if !self.store.awaits_generation(topic).await? {
            return Ok(());
        }
        Err(error!(
            Unavailable,
            "the broker was restored, and adds nothing to {} until the authority has signed a new generation",
            topic.name
        )
        .with_hint(SYNC_HINT))
    }

    /// Refuses further calls, and ends the open ones at their next safe point.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        self.wake_streams();
        self.signals.for_authority.notify();
        self.signals.for_relays.notify();
    }

    /// Makes every open stream check its access again.
    pub fn wake_streams(&self) {
        self.store.ledgers().send_modify(|_| ());
    }

    pub fn check_health(&self) -> Result<()> {
        self.check_available()?;
        self.check_serving(&self.store.ledger())
    }

    pub fn check_available(&self) -> Result<()> {
        if self.is_draining.load(Ordering::Relaxed) {
            return Err(error!(Unavailable, "the broker is stopping"));
        }
        self.store.check_in_touch()
    }

    pub fn check_not_relay(&self) -> Result<()> {
        if self.store.is_relay() {
            return Err(error!(Denied, "this broker is a relay, which only serves readers")
                .with_hint("use the address of the zone's main broker"));
        }
        Ok(())
    }

    /// Notes that a chain is longer than this broker's copy, and ends the streams that rely on it.
    pub fn mark_behind(&self, chain: &ChainId, length: u64) {
        if !self.store.is_relay() {
            tracing::error!(
                "this broker lacks statements of `{chain}`; run `veilbus sync` in the authority's home"
            );
            self.signals.for_authority.notify();
        }
        lock(&self.proven)
            .entry(chain.clone())
            .and_modify(|known| *known = length.max(*known))
            .or_insert(length);
        self.wake_streams();
    }

    /// A broker that knows itself to be behind may lack a revocation, so it serves nobody from that chain.
    pub fn check_caught_up(&self, ledger: &Ledger, chain: &ChainId) -> Result<()> {
        let is_behind = lock(&self.proven).get(chain).is_some_and(|proven| *proven > ledger.length(chain));
        if !is_behind {
            return Ok(());
        }
        if self.store.is_relay() {
            return Err(error!(
                Unavailable,
                "the relay has yet to get statements of `{chain}` from its parent"
            ));
        }
        if self.is_restored.load(Ordering::Relaxed) {
            return Err(unsigned_restore());
        }
        Err(error!(
            Tampered: Rollback,
            "the broker has been rolled back: it lacks statements of `{chain}` that members have seen"
        )
        .with_hint("if it was restored from a backup, run `veilbus sync` in the authority's home"))
    }

    fn check_serving(&self, ledger: &Ledger) -> Result<()> {
        ledger.zone().check_not_removed(&self.broker)?;
        if self.store.is_relay() {
            self.replica_status.check_fit_to_relay()?;
        }
        Ok(())
    }
}

/// Any zone can name any key as its broker, so the zone is the one whose appointment the caller shows.
fn identify_broker(ledger: &Ledger, key: KeyId, credential: &Credential) -> Result<Caller> {
    let shown = credential.claim()?;
    let has_appointment =
        |zone: &Ledger| zone.hash_at(&ChainId::Zone, shown.claim.index) == Some(shown.digest);
    if has_appointment(ledger) && ledger.zone().relays.contains(&key) {
        let key = ledger.admit_broker(credential)?;
        return Ok(Caller { kind: CallerKind::Relay, id: key, key });
    }
    // A broker that is newer than its zone's link has an appointment that only a signature vouches for.
    let zone = ledger.downstream().find(|zone| has_appointment(zone));
    let zone = zone.or_else(|| ledger.downstream().find(|zone| shown.check(zone.key()).is_ok()));
    match zone {
        Some(zone) if !credential.is_relay() => {
            let key = zone.admit_broker(credential)?;
            Ok(Caller { kind: CallerKind::Zone, id: zone.id().key_id(), key })
        }
        _ => Err(error!(Denied, "the broker of {} knows no such link or relay", ledger.zone().name())
            .with_hint("that zone's authority may have to run `veilbus sync`")),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use veilbus_envelope::{
        ErrorKind, Reason,
        identity::Identity,
        random::SystemRng,
        statement::{Change, RosterStep, TopicStep, ZoneStep},
    };
    use veilbus_wire::{StatementsRequest, update::Update};

    use super::*;
    use crate::rules::fixture::{NEW_EPOCH, Zone, failure, name};

    #[test]
    fn the_ledger_says_who_a_caller_is_and_a_stranger_is_turned_away() {
        let mut zone = Zone::new();
        assert_eq!(zone.admit(&zone.authority).unwrap().kind, CallerKind::Authority);
        assert_eq!(zone.admit(&zone.bob).unwrap().kind, CallerKind::Member);
        let carol = Identity::member(name("carol"), zone.authority.zone_key(), &mut SystemRng);
        assert_eq!(failure(zone.admit(&carol)).kind(), ErrorKind::Denied);
        zone.push(Change::Roster(vec![RosterStep::Add(carol.card().into())]));
        assert_eq!(zone.admit(&carol).unwrap().kind, CallerKind::Member);
        zone.push(Change::Roster(vec![RosterStep::Remove(carol.id())]));
        assert_eq!(failure(zone.admit(&carol)).kind(), ErrorKind::Denied);
    }

    #[test]
    fn each_right_needs_its_own_grant_and_ends_with_it() {
        let mut zone = Zone::new();
        let access = zone.rules.access.clone();
        let alice = zone.admit(&zone.alice).unwrap();
        let bob = zone.admit(&zone.bob).unwrap();
        assert!(access.topic_to_publish("t", &alice.id).is_ok());
        assert!(access.topic_to_read("t", &bob).is_ok());
        assert_eq!(failure(access.topic_to_read("t", &alice)).kind(), ErrorKind::Denied);
        assert_eq!(failure(access.topic_to_publish("t", &bob.id)).kind(), ErrorKind::Denied);
        zone.change(vec![TopicStep::RevokeSubscribe(bob.id), NEW_EPOCH]);
        assert_eq!(failure(access.topic_to_read("t", &bob)).kind(), ErrorKind::Denied);
    }

    #[test]
    fn a_refusal_does_not_tell_whether_the_topic_exists() {
        let mut zone = Zone::new();
        let alice = zone.admit(&zone.alice).unwrap();
        let while_it_exists = failure(zone.rules.access.topic_to_read("t", &alice));
        zone.change(vec![TopicStep::Delete]);
        assert_eq!(failure(zone.rules.access.topic_to_read("t", &alice)), while_it_exists);
    }

    #[test]
    fn a_deletion_is_shown_alone_and_only_to_those_who_knew_the_topic_before_it() {
        let mut zone = Zone::new();
        let bob = zone.admit(&zone.bob).unwrap();
        let mut append = |step| {
            let statement = zone.sign(Change::Topic(name("t"), vec![step])).bytes;
            zone.store(vec![Update::Statement(statement.clone())]).unwrap();
            statement
        };
        let known = append(NEW_EPOCH);
        append(NEW_EPOCH);
        let deletion = append(TopicStep::Delete);
        for (newest, shown) in
            [(known, vec![deletion.clone()]), (deletion, vec![]), (Default::default(), vec![])]
        {
            let request =
                StatementsRequest { chain: "topic/t".into(), newest, confirmation_s: None, deletion: true };
            let mut pages = zone.rules.statements.pages(&bob, &request).unwrap();
            let page = pages.next().now_or_never().unwrap().unwrap();
            assert_eq!(page.unwrap_or_default().statements, shown);
        }
    }

    #[test]
    fn a_broker_that_is_shown_a_statement_which_it_lacks_serves_the_topic_only_once_it_has_it() {
        let mut zone = Zone::new();
        let bob = zone.admit(&zone.bob).unwrap();
        let newest = zone.sign(Change::Topic(name("t"), vec![NEW_EPOCH])).bytes;
        let ledgers = zone.rules.store.ledgers().subscribe();
        let request =
            StatementsRequest { chain: "topic/t".into(), newest: newest.clone(), ..Default::default() };
        assert_eq!(failure(zone.rules.statements.pages(&bob, &request)).reason(), Some(Reason::Rollback));
        assert!(ledgers.has_changed().unwrap());
        assert_eq!(failure(zone.rules.access.topic_to_read("t", &bob)).reason(), Some(Reason::Rollback));
        zone.store(vec![Update::Statement(newest)]).unwrap();
        assert!(zone.rules.access.topic_to_read("t", &bob).is_ok());
    }

    #[test]
    fn a_removed_broker_lets_in_only_the_authority() {
        let mut zone = Zone::new();
        let bob = zone.admit(&zone.bob).unwrap();
        zone.push(Change::Zone(vec![ZoneStep::RemoveBroker(zone.broker.id())]));
        assert_eq!(failure(zone.admit(&zone.bob)).kind(), ErrorKind::Denied);
        assert_eq!(failure(zone.rules.access.check_still_admitted(&bob)).kind(), ErrorKind::Denied);
        assert!(zone.admit(&zone.authority).is_ok());
    }

    #[test]
    fn a_broker_that_drains_lets_in_nobody() {
        let zone = Zone::new();
        assert_eq!(zone.rules.access.check_health(), Ok(()));
        zone.rules.access.drain();
        assert_eq!(failure(zone.admit(&zone.authority)).kind(), ErrorKind::Unavailable);
        assert_eq!(failure(zone.rules.access.check_health()).kind(), ErrorKind::Unavailable);
    }
}
