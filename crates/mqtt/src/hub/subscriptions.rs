//! SUBSCRIBE and UNSUBSCRIBE.

use std::{collections::BTreeMap, num::NonZeroU32};

use rmqtt_codec::v5::{RetainHandling, SubscriptionOptions};

use super::{Hub, index::Index, route::Bounds};
use crate::{
    limits::SUBSCRIPTIONS_MAX,
    session::{Join, Place, SessionId, Subscription, Walk},
};

impl Index<BTreeMap<SessionId, Subscription>> {
    pub fn remove(&mut self, filter: &str, id: SessionId) {
        self.retain(filter, |sessions| {
            sessions.remove(&id);
            !sessions.is_empty()
        });
    }
}

impl Hub {
    /// Adds or replaces a subscription, which begins where each log is known to end. It returns `false` if the session
    /// has too many.
    pub fn subscribe(
        &mut self,
        id: SessionId,
        filter: &str,
        options: SubscriptionOptions,
        subscription_id: Option<NonZeroU32>,
    ) -> bool {
        let SubscriptionOptions { qos, no_local, retain_as_published, retain_handling } = options;
        let qos = qos.value();
        let queue_bytes_max = self.queue_bytes_max();
        let session = self.sessions.get_mut(id).expect("a session outlives its connection");
        let earlier = session.subscriptions.get(filter).copied();
        let is_new = earlier.is_none();
        if is_new && session.subscriptions.len() >= SUBSCRIPTIONS_MAX {
            return false;
        }
        let number = earlier.map_or(session.next_subscription, |earlier| earlier.number);
        let takes_backlog = qos > 0 || earlier.is_some_and(|earlier| earlier.takes_backlog);
        let subscription =
            Subscription { number, qos, takes_backlog, no_local, retain_as_published, id: subscription_id };
        session.next_subscription += 1;
        session.subscriptions.insert(filter.into(), subscription);
        self.present.get_or_default(filter).insert(id, subscription);

        let wants_values = match retain_handling {
            RetainHandling::AtSubscribe => true,
            RetainHandling::AtSubscribeNew => is_new,
            RetainHandling::NoAtSubscribe => false,
        };
        let walk =
            wants_values.then(|| Walk { filter: filter.into(), qos, no_local, subscription_id, after: None });
        if !is_new && !wants_values {
            return true;
        }
        for (name, topic) in self.topics.iter_mut().filter(|(name, _)| self.layout.reads(filter, name)) {
            let live_seq = topic.position.next_seq;
            let place = session.places.entry(name.clone()).or_insert_with(|| Place::at(live_seq));
            // This walk sends all that an earlier one for the same filter still would.
            place.joins.retain(|join| join.is_new || join.subscription != number);
            let seq = live_seq.max(topic.log.end).max(place.joins.back().map_or(0, |last| last.seq));
            place.joins.push_back(Join { seq, subscription: number, is_new, walk: walk.clone() });
            if session.settle(name, &Bounds { live_seq, queue_bytes_max, retained: &self.retained }) {
                topic.waiting.insert(id);
            }
        }
        true
    }

    /// Tells whether there was such a subscription.
    pub fn unsubscribe(&mut self, id: SessionId, filter: &str) -> bool {
        self.present.remove(filter, id);
        let session = self.session(id);
        let Some(subscription) = session.subscriptions.remove(filter) else { return false };
        for place in session.places.values_mut() {
            place.joins.retain(|join| join.subscription != subscription.number);
        }
        true
    }

    /// Whether any session has a filter that matches this name.
    pub fn has_subscriber(&mut self, name: &str) -> bool {
        let mut has_subscriber = self.absent.has_match(name);
        self.present.visit(name, &mut |_| has_subscriber = true);
        has_subscriber
    }
}
