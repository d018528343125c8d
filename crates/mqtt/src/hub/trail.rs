//! What a topic's feed has verified, for as far back as any session may have to read again.
//!
//! The newest spans are in memory, and the store has them all, in pages.

use std::collections::HashMap;

use veilbus_gateway::Span;

use super::Hub;
use crate::names::TopicName;

/// At least this many spans stay in memory, and a page that has twice as many is closed.
const PAGE_SPANS: usize = 16;

pub struct Trail {
    /// The spans from this number on are in memory.
    pub first_seq: u64,
    pub spans: Vec<Span>,
    is_changed: bool,
}

/// The spans from `first_seq` to the next page's.
#[derive(Clone)]
pub struct Page {
    pub topic: TopicName,
    pub first_seq: u64,
    pub spans: Vec<Span>,
}

impl Trail {
    pub fn starting_at(first_seq: u64) -> Self {
        Self { first_seq, spans: Vec::new(), is_changed: false }
    }

    pub fn extend(&mut self, spans: &[Span]) {
        for span in spans {
            span.clone().append_to(&mut self.spans);
            self.is_changed = true;
        }
    }

    /// Adds the pages that the store must write or replace.
    pub fn take_changes(&mut self, topic: &TopicName, pages: &mut Vec<Page>) {
        if !std::mem::take(&mut self.is_changed) {
            return;
        }
        if self.spans.len() >= 2 * PAGE_SPANS {
            let kept = self.spans.split_off(self.spans.len() - PAGE_SPANS);
            let first_seq = std::mem::replace(&mut self.first_seq, kept[0].seqs.start);
            pages.push(Page {
                topic: topic.clone(),
                first_seq,
                spans: std::mem::replace(&mut self.spans, kept),
            });
        }
        pages.push(Page { topic: topic.clone(), first_seq: self.first_seq, spans: self.spans.clone() });
    }
}

impl Hub {
    /// Has the next save delete the pages that no session can need.
    pub fn shorten_trails(&mut self) {
        let mut needed: HashMap<&str, u64> = HashMap::new();
        for (_, session) in self.sessions.iter() {
            for (topic, seq) in session.log_references() {
                needed.entry(topic).and_modify(|first| *first = seq.min(*first)).or_insert(seq);
            }
        }
        for (name, topic) in &mut self.topics {
            let needed_seq = needed.get(&**name).copied().unwrap_or(topic.position.next_seq);
            let first_seq = needed_seq.max(topic.log.start).min(topic.trail.first_seq);
            if first_seq > std::mem::replace(&mut topic.trail_start, first_seq) {
                self.shortened.push((name.clone(), first_seq));
            }
        }
    }
}
