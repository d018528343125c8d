//! The subscriptions of the sessions whose clients are away.
//!
//! Such a session needs to hear only of the first message for it in each topic, where it then stays. So the cost of a
//! message does not grow with the number of absent sessions that it is for.

use std::collections::{HashMap, HashSet};

use super::index::Index;
use crate::{
    message::Message,
    names::TopicName,
    session::{Session, SessionId},
};

#[derive(Default)]
pub struct Absent {
    by_filter: Index<Absentees>,
}

/// The sessions that have one filter.
#[derive(Default)]
struct Absentees {
    sessions: HashSet<SessionId>,
    matches: HashMap<TopicName, Match>,
}

/// The newest message of one topic that a filter has matched.
struct Match {
    /// The topic's first epoch, which tells it from a deleted one.
    first_epoch: u64,
    end_seq: u64,
    /// Whether all the filter's sessions have a place in the topic.
    is_known: bool,
}

impl Absent {
    pub fn insert(&mut self, id: SessionId, session: &Session) {
        for (filter, _) in session.subscriptions.iter().filter(|(_, subscription)| subscription.takes_backlog)
        {
            let absentees = self.by_filter.get_or_default(filter);
            absentees.sessions.insert(id);
            for newest in absentees.matches.values_mut() {
                newest.is_known = false;
            }
        }
    }

    /// Takes a session out, and extends its places over all that has matched its filters meanwhile.
    pub fn remove(&mut self, id: SessionId, session: &mut Session) {
        for filter in session.subscriptions.keys() {
            self.by_filter.retain(filter, |absentees| {
                if absentees.sessions.remove(&id) {
                    for (topic, newest) in &absentees.matches {
                        if let Some(place) = session.places.get_mut(topic) {
                            place.end_seq = place.end_seq.max(newest.end_seq);
                        }
                    }
                }
                !absentees.sessions.is_empty()
            });
        }
    }

    /// Notes a message that the gateway has just read, and calls `fall_behind` for the sessions that may have had no
    /// place in its topic.
    pub fn note(&mut self, message: &Message, first_epoch: u64, mut fall_behind: impl FnMut(SessionId)) {
        self.by_filter.visit(&message.name, &mut |absentees| {
            let newest = Match { first_epoch, end_seq: message.seq + 1, is_known: true };
            let earlier = absentees.matches.insert(message.topic.clone(), newest);
            if !earlier.is_some_and(|earlier| earlier.is_known && earlier.first_epoch == first_epoch) {
                absentees.sessions.iter().copied().for_each(&mut fall_behind);
            }
        });
    }

    pub fn has_match(&mut self, name: &str) -> bool {
        let mut has_match = false;
        self.by_filter.visit(name, &mut |_| has_match = true);
        has_match
    }
}
