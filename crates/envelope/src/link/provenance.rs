//! A topic's way from its publishers to this zone, by the word of each authority along it.

use std::{ops::Range, sync::Arc};

use super::{Coverage, Hop, Link};
use crate::{Error, Name, Result, ZoneId, error, generation::Generation, ledger::Ledger, topic::Topic};

/// How a topic reaches this zone. A topic that is not linked is its own origin.
#[derive(Clone, Debug)]
pub struct Provenance {
    /// The topic here, which says who reads.
    pub topic: Arc<Topic>,
    /// The topic in the publishers' zone, against which records are verified.
    pub origin: Arc<Topic>,
    pub origin_zone: String,
    /// The coverage of the worst link on the way.
    pub coverage: Coverage,
    /// Whether any zone on the way ever limited the topic. If none did, a broker that says that records expired
    /// is lying.
    pub ever_had_retention: bool,
    /// Why nothing more will come, if a link on the way has been removed.
    pub cut: Option<Error>,
    /// The nearest zone that has yet to re-key its link before this zone's newest epoch is used.
    pub pending_at: Option<Name>,
}

impl Provenance {
    /// Whether the publishers' authority has signed that a restore lost the messages `seqs`.
    ///
    /// A link that began in the middle of a log has numbers of its own, which nobody signs. There it is enough that a
    /// restore lost as many, and did so after `epoch_read`, the newest of the publishers' epochs that has been read.
    pub fn is_lost(&self, seqs: &Range<u64>, epoch_read: u64) -> bool {
        let mut generations = self.origin.generations.iter();
        if self.has_origins_numbers() {
            return generations.any(|it| it.lost.start <= seqs.start && seqs.end <= it.lost.end);
        }
        let epoch_min = self.origin.first_epoch.max(epoch_read);
        let count = seqs.end.saturating_sub(seqs.start);
        generations.any(|it| it.epoch > epoch_min && count <= it.lost.end - it.lost.start)
    }

    /// Whether a restore in this zone has lost the copy of a linked topic up to `end_seq` at least. The messages are
    /// then copied again, under later numbers.
    pub fn is_copy_lost(&self, end_seq: u64) -> bool {
        self.copy_generations().any(|generation| end_seq <= generation.lost.end)
    }

    /// The generations that this zone has signed for its copy of a linked topic.
    pub fn copy_generations(&self) -> impl Iterator<Item = &Generation> {
        let is_linked = !self.topic.path().is_empty();
        self.topic.generations.iter().filter(move |it| is_linked && it.epoch >= self.topic.first_epoch)
    }

    /// Whether a record that the publishers' zone stored in `epoch` can have the number `seq`. One that is numbered
    /// before its generation would make room for a false loss.
    pub fn fits_generation(&self, seq: u64, epoch: u64) -> bool {
        if self.has_origins_numbers() {
            return self.origin.generations.iter().all(|it| epoch < it.epoch || it.lost.end <= seq);
        }
        !self.is_copy_lost(seq + 1)
    }

    /// Whether each message has the number here that it has in the publishers' zone.
    pub fn has_origins_numbers(&self) -> bool {
        let path = self.topic.path();
        path.is_empty()
            || self.coverage == Coverage::Whole
                && self.topic.first_epoch == 1
                && self.topic.generations.is_empty()
                && path.iter().all(|hop| hop.first_epoch == 1)
    }
}

/// The zone that a hop feeds, and its view of the topic.
struct Downstream<'a> {
    name: &'a str,
    id: ZoneId,
    first_epoch: u64,
    is_followed: bool,
}

impl Ledger {
    /// The topic in the zone that `topic` follows, with the link from there to here, if that is in force.
    pub fn link_into(&self, topic: &Topic) -> Option<(&Topic, &Link)> {
        let there = self.foreign(&topic.upstream.as_ref()?.zone)?.topic(&topic.name)?;
        Some((there, there.link(&self.id())?))
    }

    /// Follows the topic's links upstream, to the publishers' zone.
    pub fn provenance(&self, topic: &Arc<Topic>) -> Result<Provenance> {
        let name = &topic.name;
        let mut provenance = Provenance {
            topic: topic.clone(),
            origin: topic.clone(),
            origin_zone: topic.path().first().map_or(self.zone().name(), |hop| &hop.name).to_owned(),
            coverage: Coverage::Whole,
            ever_had_retention: topic.ever_had_retention,
            cut: None,
            pending_at: None,
        };
        let mut below = Downstream {
            name: self.zone().name(),
            id: self.id(),
            first_epoch: topic.first_epoch,
            is_followed: topic.is_followed(),
        };
        // The epoch that is to be used in the zone `below`.
        let mut wanted = topic.epoch();
        for (position, Hop { name: zone, key, first_epoch }) in topic.path().iter().enumerate().rev() {
            let behind = || {
                error!(Unavailable, "the broker lacks statements of {name} from the zone {zone}")
                    .with_hint("run `veilbus sync` in the authority's home")
            };
            let there = self.foreign(&key.zone_id()).and_then(|ledger| ledger.topic_ever(name));
            let there = there.filter(|there| there.epoch() >= *first_epoch).ok_or_else(behind)?;
            let link = there
                .links
                .get(&below.id)
                .filter(|link| link.since >= below.first_epoch)
                .ok_or_else(behind)?;
            let is_deleted = there.first_epoch != *first_epoch;
            let cut = if is_deleted {
                Some(format!("the zone {zone} has deleted {name}"))
            } else if link.ended.is_some() || link.since != below.first_epoch {
                Some(format!("the zone {zone} has removed the link that brought {name} to {}", below.name))
            } else if !below.is_followed {
                Some(format!("the zone {} has removed its link to {name} of {zone}", below.name))
            } else {
                None
            };
            if let Some(cause) = cut {
                let cut =
                    error!(Denied, "{cause}").with_hint("the authorities of the zones can link them again");
                if is_deleted && position == 0 {
                    return Err(cut);
                }
                provenance.cut.get_or_insert(cut);
            }
            match link.keyings.iter().find(|keying| keying.to_epoch >= wanted) {
                Some(keying) => wanted = keying.from_epoch,
                None => {
                    provenance.pending_at.get_or_insert_with(|| zone.clone());
                }
            }
            provenance.coverage = provenance.coverage.max(link.coverage);
            provenance.ever_had_retention |= there.ever_had_retention || is_deleted;
            provenance.origin = there.clone();
            below = Downstream {
                name: zone,
                id: key.zone_id(),
                first_epoch: *first_epoch,
                is_followed: there.is_followed(),
            };
        }
        Ok(provenance)
    }
}
