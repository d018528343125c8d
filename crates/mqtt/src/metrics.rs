//! What the gateway counts, and its report of every message that it could not deliver.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use veilbus_gateway::GapCause;

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    pub received: Counter,
    pub delivered: Counter,
    pub refused_connections: Counter,
    pub refused_messages: Counter,
    pub wills: Counter,
    pub replays: Counter,
    gaps: Labelled,
    gap_messages: Labelled,
    dropped: Labelled,
    /// For each [`Dropped`], what the log has not been told of.
    unreported: [AtomicU64; Dropped::ALL.len()],
}

/// Why the gateway has let a message go.
#[derive(Clone, Copy)]
pub enum Dropped {
    Expired,
    Unfit,
    TooLargeForClient,
    Unavailable,
    Outage,
    Superseded,
    Refused,
    RetainedLimit,
}

impl Dropped {
    const ALL: [Self; 8] = [
        Self::Expired,
        Self::Unfit,
        Self::TooLargeForClient,
        Self::Unavailable,
        Self::Outage,
        Self::Superseded,
        Self::Refused,
        Self::RetainedLimit,
    ];

    /// The cause's label in the metrics, and its words in the log.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Expired => ("expired", "their expiry interval had passed"),
            Self::Unfit => ("unfit", "MQTT cannot carry them"),
            Self::TooLargeForClient => ("too_large", "they are over a client's maximum packet size"),
            Self::Unavailable => ("unavailable", "they were unacknowledged, and cannot be had again"),
            Self::Outage => ("outage", "they have QoS 0, and the broker did not confirm them in time"),
            Self::Superseded => ("superseded", "the broker is away, and newer retained values wait for it"),
            Self::Refused => ("refused", "they are wills or have QoS 0, and the member may not publish them"),
            Self::RetainedLimit => {
                ("retained_limit", "they are not kept, as the retained values are at their limit")
            }
        }
    }
}

const GAP_CAUSES: [&str; 4] = ["retention", "restore", "grant", "verification"];

impl Default for Metrics {
    /// Every series starts at 0, so that its first rise shows as one.
    fn default() -> Self {
        let labelled = |causes: &[&'static str]| {
            let family = Labelled::default();
            for cause in causes {
                family.get_or_create(&[("cause", cause)]).inc_by(0);
            }
            family
        };
        Self {
            received: Counter::default(),
            delivered: Counter::default(),
            refused_connections: Counter::default(),
            refused_messages: Counter::default(),
            wills: Counter::default(),
            replays: Counter::default(),
            gaps: labelled(&GAP_CAUSES),
            gap_messages: labelled(&["retention", "grant", "verification"]),
            dropped: labelled(&Dropped::ALL.map(|cause| cause.words().0)),
            unreported: Default::default(),
        }
    }
}

impl Metrics {
    /// Counts messages, which [`Self::log_dropped`] then reports together.
    pub fn drop_messages(&self, cause: Dropped, count: u64) {
        if count == 0 {
            return;
        }
        self.dropped.get_or_create(&[("cause", cause.words().0)]).inc_by(count);
        self.unreported[cause as usize].fetch_add(count, Ordering::Relaxed);
    }

    pub fn log_dropped(&self) {
        for cause in Dropped::ALL {
            let count = self.unreported[cause as usize].swap(0, Ordering::Relaxed);
            if count > 0 {
                tracing::warn!("dropped {count} of the messages: {}", cause.words().1);
            }
        }
    }

    /// Logs and counts a stretch of a topic's log that `reader` will not get.
    pub fn report_gap(
        &self,
        reader: impl std::fmt::Display,
        topic: &str,
        seqs: Range<u64>,
        cause: &GapCause,
    ) {
        let label = match cause {
            GapCause::Retention => "retention",
            GapCause::Restore => "restore",
            GapCause::Grant => "grant",
            GapCause::Verification(_) => "verification",
        };
        self.gaps.get_or_create(&[("cause", label)]).inc();
        let Range { start, end } = seqs;
        if let GapCause::Restore = cause {
            // Most of the numbers that a restore skips never stood for a message.
            tracing::warn!("{reader} misses any messages of {topic} from {start} on, before {end}: {cause}");
        } else if start < end {
            self.gap_messages.get_or_create(&[("cause", label)]).inc_by(end - start);
            tracing::warn!("{reader} misses messages {start} to {} of {topic}: {cause}", end - 1);
        } else {
            tracing::warn!("{reader} misses messages of {topic} before {start}: {cause}");
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("received_messages", "Messages that clients have published", &self.received),
            ("delivered_messages", "Messages sent to clients", &self.delivered),
            ("refused_connections", "Clients that were not admitted", &self.refused_connections),
            ("refused_messages", "Messages whose senders were told of a failure", &self.refused_messages),
            ("wills", "Wills that have fallen due", &self.wills),
            ("replays", "Reads of a log for a client that was behind", &self.replays),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, family) in [
            ("gaps", "Stretches of a log that the gateway or a session could not get", &self.gaps),
            (
                "gap_messages",
                "The messages in them, whether or not a filter would have matched",
                &self.gap_messages,
            ),
            ("dropped_messages", "Messages that the gateway has let go", &self.dropped),
        ] {
            registry.register(name, help, family.clone());
        }
    }
}
