//! Answering a restored store: a new generation for each log that the lost store may have numbered further.

use std::sync::Arc;

use veilbus_envelope::{
    Result, error,
    generation::{RestoreReport, RestoredLog, numbers_to_skip},
    statement::{Change, TopicStep, ZoneStep},
    topic::{Source, Topic},
};

use super::{Draft, Plan};
use crate::{Event, Warning};

impl Draft<'_> {
    /// Signs the generations that the report calls for and the chains lack. Returns a warning for each topic that
    /// may have lost messages, since the report is only the broker's word.
    pub fn accept_restore(&mut self, report: &RestoreReport) -> Result<Vec<Event>> {
        if report.zone != self.ledger.id() {
            return Err(error!(Invalid: OtherZone, "the restore report is of another zone"));
        }
        assert!(self.knowledge.has_all_topics, "a restore concerns every topic's chain");
        let restore = report.restore;
        let mut events = Vec::new();
        for topic in Vec::from_iter(self.ledger.topics_ever().cloned()) {
            let log = report.logs.get(&topic.name);
            if topic.has_generation(&restore) || self.has_numbers_from_upstream(&topic, log) {
                continue;
            }
            let name = &topic.name;
            let end_seq = log.map_or(1, |log| log.end_seq);
            let mut lost = numbers_to_skip(&topic.generations, end_seq).ok_or_else(|| {
                error!(
                    Failed,
                    "no generation of {name} can follow message {end_seq}, where the broker says that it ends"
                )
            })?;
            if topic.exists() && topic.source() == Source::Link {
                // A copy is lost whole.
                lost.start = 1;
            }
            let step = TopicStep::NewGeneration { restore, lost: lost.clone() };
            if topic.exists() && topic.source() == Source::Publishers {
                // The store has forgotten some of the epoch's deliveries, which count against its budget.
                self.carry_out(&topic, Plan { new_epoch: true, allow: vec![step], ..Plan::default() })?;
            } else {
                self.sign(Change::Topic(name.clone(), vec![step]))?;
            }
            if topic.exists() {
                events.push(Event::Warning(Warning::NewGeneration { topic: name.clone(), lost }));
            }
        }
        if !self.ledger.zone().restores.contains_key(&restore) {
            let topics =
                self.ledger.topics_ever().filter(|topic| topic.has_generation(&restore)).count() as u64;
            self.sign(Change::Zone(vec![ZoneStep::AcceptRestore { restore, topics }]))?;
        }
        Ok(events)
    }

    /// Whether the topic is linked, and its store will copy each message again under the number that it had. Where the
    /// copy has numbers of its own, only a backup from after its beginning knows those.
    fn has_numbers_from_upstream(&self, topic: &Arc<Topic>, log: Option<&RestoredLog>) -> bool {
        if !topic.exists() || topic.source() != Source::Link {
            return false;
        }
        let has_begun = log.is_some_and(|log| log.replica_since == Some(topic.first_epoch));
        // A topic whose origin is gone has no provenance, and nothing of it is copied again.
        has_begun || self.ledger.provenance(topic).is_ok_and(|provenance| provenance.has_origins_numbers())
    }
}
