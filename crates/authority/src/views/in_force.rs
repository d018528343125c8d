//! Which of the authority's statements are known to be in force, at the main broker and at the relays.

use std::collections::BTreeMap;

use veilbus_envelope::{ledger::Ledger, statement::ChainId};

use super::history::History;
use crate::{AuditEntry, LaggingRelay, Standing, Timestamp};

/// What the broker has said so far. Note each look's relays and chains, and then ask for [`Self::unconfirmed`].
#[derive(Default)]
pub struct InForce {
    /// For each chain that is not all in force at the main broker, how far it is.
    reach: BTreeMap<ChainId, Reach>,
    /// The relays that lacked a revocation when the broker last answered.
    pub relays_behind: Vec<LaggingRelay>,
    /// The lengths of the broker's chains when no relay last lacked one.
    relayed: Option<BTreeMap<ChainId, u64>>,
}

/// How many of a chain's statements are known to have reached the main broker.
#[derive(Clone, Copy)]
struct Reach {
    /// Those that it has. A revocation among them is in force there.
    stored: u64,
    /// Those that a push has left with it, with all their keys.
    pushed: u64,
}

impl InForce {
    /// The broker must have named the `relays` after it gave the `standing`.
    pub fn note_relays(&mut self, relays: Vec<LaggingRelay>, standing: &Standing) {
        if relays.is_empty() {
            self.relayed = standing.lengths.clone();
        }
        self.relays_behind = relays;
    }

    /// Returns whether the main broker may lack anything. While it is away, its last answer holds for each chain that
    /// has not been pushed since.
    pub fn note_chains(&mut self, ledger: &Ledger, standing: &Standing) -> bool {
        let mut reach = BTreeMap::new();
        for chain in ledger.chains() {
            let length = ledger.length(chain);
            let pushed = standing.pushed.get(chain).copied().unwrap_or(length);
            let stored = match (&standing.lengths, self.reach.get(chain)) {
                (Some(lengths), _) => lengths.get(chain).copied().unwrap_or(0),
                (None, Some(last)) if last.pushed == pushed => last.stored,
                (None, _) => pushed,
            };
            if stored.min(pushed) < length {
                reach.insert(chain.clone(), Reach { stored, pushed });
            }
        }
        self.reach = reach;
        !self.reach.is_empty()
    }

    /// For each chain that has any, the entries that are not known to be in force.
    pub fn unconfirmed(&self, ledger: &Ledger, history: &History) -> BTreeMap<ChainId, Vec<AuditEntry>> {
        let lease_start = oldest_lease_start(ledger, &self.relays_behind);
        let mut unconfirmed = BTreeMap::new();
        for chain in ledger.chains() {
            let length = ledger.length(chain);
            let reach = self.reach.get(chain).copied().unwrap_or(Reach { stored: length, pushed: length });
            let relayed = match (&self.relayed, lease_start) {
                _ if self.relays_behind.is_empty() => length,
                (Some(lengths), _) => lengths.get(chain).copied().unwrap_or(0),
                (None, Some(start)) => {
                    let later = history.entries_from(chain, 0).iter().find(|entry| entry.time >= start);
                    later.map_or(length, |entry| entry.index)
                }
                (None, None) => length,
            };
            let first_revocation = reach.stored.min(relayed);
            let first_other = reach.stored.min(reach.pushed);
            let mut entries = history.entries_from(chain, first_revocation.min(first_other)).to_vec();
            entries.retain(|entry| {
                entry.index >= if entry.event.revokes() { first_revocation } else { first_other }
            });
            if !entries.is_empty() {
                unconfirmed.insert(chain.clone(), entries);
            }
        }
        unconfirmed
    }
}

/// When the oldest of these relays' leases began. A relay that got one had every revocation that was in force then.
fn oldest_lease_start(ledger: &Ledger, relays: &[LaggingRelay]) -> Option<Timestamp> {
    let zone = ledger.zone();
    let start = |relay: &LaggingRelay| {
        let (id, _) = zone.brokers.iter().chain(&zone.removed).find(|(_, name)| **name == relay.name)?;
        // The lease's end is rounded up, and a statement's time down.
        Some(Timestamp(relay.lease_ends?.0.saturating_sub(zone.lease(id).as_secs() + 2)))
    };
    relays.iter().filter_map(start).min()
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::grant::Rights;

    use super::*;
    use crate::fixture::{Zone, grantees, name};

    /// A zone whose chain `topic/t` ends with its statement 2, which revokes bob.
    fn revoked() -> Zone {
        let mut zone = Zone::new();
        zone.grant("t", "bob", Rights::SUBSCRIBE);
        zone.change(|draft| draft.revoke(&name("t"), &grantees("bob"), Rights::BOTH));
        zone
    }

    /// `stored` and `pushed` are of the topic's chain. Without `stored`, the broker is away.
    fn standing(zone: &Zone, stored: Option<u64>, pushed: u64) -> Standing {
        let ledger = zone.ledger();
        let topic = zone.topic("t").chain();
        let whole = || ledger.chains().map(|chain| (chain.clone(), ledger.length(chain)));
        let lengths = stored.map(|stored| whole().chain([(topic.clone(), stored)]).collect());
        Standing { lengths, pushed: [(topic, pushed)].into(), ..Standing::default() }
    }

    fn actions(in_force: &mut InForce, zone: &Zone, standing: &Standing) -> Vec<&'static str> {
        in_force.note_chains(zone.ledger(), standing);
        let unconfirmed = in_force.unconfirmed(zone.ledger(), &zone.history());
        unconfirmed.values().flatten().map(|entry| entry.event.action()).collect()
    }

    #[test]
    fn a_revocation_needs_only_its_statement_and_an_absent_broker_keeps_its_last_word() {
        let zone = revoked();
        let mut in_force = InForce::default();
        let mut look = |stored, pushed| actions(&mut in_force, &zone, &standing(&zone, stored, pushed));
        assert_eq!(look(None, 2), ["revoke", "new epoch"]);
        assert_eq!(look(Some(3), 2), ["new epoch"]);
        assert_eq!(look(None, 2), ["new epoch"]);
        assert!(look(None, 3).is_empty());
        // The broker has been restored.
        assert_eq!(look(Some(2), 3), ["revoke", "new epoch"]);
        assert_eq!(look(None, 3), ["revoke", "new epoch"]);
    }

    #[test]
    fn a_relay_that_is_behind_keeps_a_revocation_out_of_force_also_while_the_broker_is_away() {
        let zone = revoked();
        let mut in_force = InForce::default();
        in_force.note_relays(Vec::new(), &standing(&zone, Some(2), 2));
        let pushed = standing(&zone, Some(3), 3);
        in_force.note_relays(vec![LaggingRelay { name: name("edge"), lease_ends: None }], &pushed);
        assert_eq!(actions(&mut in_force, &zone, &standing(&zone, None, 3)), ["revoke"]);
        in_force.note_relays(Vec::new(), &pushed);
        assert!(actions(&mut in_force, &zone, &pushed).is_empty());
    }
}
